"""Writing a trained speaker's instructions to files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from wayword.features.episodes import Episode, read_episodes
from wayword.features.files import publish_json
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.training.settings import DecodingSettings
from wayword.workflows.extras import require


@dataclass(frozen=True)
class Speaking:
    checkpoint: Path
    snapshot: Snapshot
    device: str
    decoding: DecodingSettings
    follower: Path | None
    """The policy's checkpoint, for ``decoding.follow``."""

    def _describe(self, episodes: Sequence[Episode]) -> list[tuple[Episode, str]]:
        require("training")
        from wayword.training.policy.follower import Follower
        from wayword.training.speaker.generation import TrainedSpeaker

        where = self.snapshot, {episode.scan for episode in episodes}, self.device
        follower = Follower(self.follower, *where) if self.follower else None
        texts = TrainedSpeaker(self.checkpoint, *where).describe(episodes, self.decoding, follower)
        return list(zip(episodes, texts, strict=True))

    def generate(self, split: str, out: Path) -> int:
        """Write an instruction for each path of a split, and return how many there are."""
        described = self._describe(load_split(self.snapshot, split))
        publish_json(out, [{"path_id": e.path_id, "text": text} for e, text in described])
        return len(described)

    def label(self, routes: Path, out: Path) -> int:
        """Write a file's routes again, each with an instruction, and return how many there are."""
        described = self._describe(read_episodes(routes))
        publish_json(out, [asdict(e) | {"instructions": [text]} for e, text in described])
        return len(described)
