"""Writing a trained speaker's instructions to files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from wayword.features.datasets.reading import listed_items, parse_episodes
from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.files import publish_json
from wayword.features.support.records import fields, id_as_given, read_json
from wayword.training.speaker.settings import DecodingSettings
from wayword.workflows.extras import require


def _ids(item: dict[str, Any]) -> dict[str, Any]:
    """Return an item's ids as its file gave them, numbers as numbers."""
    names = {"path_id": "path_id", "id": "id", "objid": "objId"}
    return {spelt: item[name] for name, spelt in names.items() if name in item}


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
        from wayword.training.speaker.decoding.trained import TrainedSpeaker

        where = self.snapshot, {episode.scan for episode in episodes}, self.device
        follower = Follower(self.follower, *where) if self.follower else None
        texts = TrainedSpeaker(self.checkpoint, *where).describe(episodes, self.decoding, follower)
        return list(zip(episodes, texts, strict=True))

    def generate(self, split: str, out: Path) -> int:
        """Write an instruction for each path of a split, and return how many there are."""
        described = self._describe(load_split(self.snapshot, split))
        publish_json(out, [{"path_id": id_as_given(e.path_id), "text": t} for e, t in described])
        return len(described)

    def label(self, routes: Path, out: Path) -> int:
        """Write a file's routes again, each with an instruction, and return how many there are."""
        items = [fields(item, routes) for item in listed_items(read_json(routes))]
        described = self._describe(parse_episodes(items, routes))
        key = "id" if "objid" in items[0] or "path_id" not in items[0] else "path_id"
        ids = {str(item.get(key)): _ids(item) for item in items}
        written = [
            asdict(episode) | ids.get(episode.path_id, {}) | {"instructions": [text]}
            for episode, text in described
        ]
        publish_json(out, written)
        return len(described)
