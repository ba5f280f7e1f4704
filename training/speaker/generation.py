"""Instructions from a trained speaker."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from wayword.features.devices import choose_hardware, to_device
from wayword.features.episodes import Episode
from wayword.features.errors import WaywordError
from wayword.features.store.snapshots import Snapshot
from wayword.features.text import Vocabulary
from wayword.training.checkpoint import check_inputs, load_checkpoint
from wayword.training.models.speaker import Speaker
from wayword.training.settings import SpeakerSettings
from wayword.training.speaker.entities import load_entities
from wayword.training.speaker.routes import Routes, walk_routes
from wayword.training.world import World, feature_kind, load_world

_BATCH = 1024


@torch.no_grad()
def describe(
    model: Speaker, world: World, routes: Routes, vocabulary: Vocabulary, most: int
) -> list[str]:
    """Decode each route greedily, in float32. A text that reaches ``most`` tokens is cut there."""
    facts = routes.entities.facts if routes.entities else None
    texts = []
    for start in range(0, len(routes.first), _BATCH):
        chosen = np.arange(start, min(start + _BATCH, len(routes.first)))
        batch = to_device(routes.batch(chosen), world.features.device)
        words = model.decoder.greedy(model.encoder(batch, world.features, facts), batch.mask, most)
        texts += [vocabulary.decode(row) for row in words.tolist()]
    return texts


class TrainedSpeaker:
    """A checkpoint, ready to describe routes in some scans of a snapshot."""

    def __init__(
        self, checkpoint: Path, snapshot: Snapshot, scans: set[str], device: str = "auto"
    ) -> None:
        card, state = load_checkpoint(checkpoint)
        if card.kind != "speaker":
            raise WaywordError(
                f"{checkpoint} holds a {card.kind} model. Give a speaker's checkpoint."
            )
        self.settings = SpeakerSettings(**card.settings)
        self.vocabulary = Vocabulary(tuple(card.vocabulary))
        place = choose_hardware(device).device
        self.world = load_world(snapshot, scans, place, torch.float16)
        self.entities = load_entities(snapshot, self.world, self.settings)
        glove_width = self.entities.facts.width if self.entities else 0
        check_inputs(checkpoint, card, feature_kind(snapshot), glove_width)
        self.model = Speaker(
            self.settings, len(self.vocabulary), card.features["width"], glove_width
        )
        self.model.load_state_dict(state["model"])
        self.model.to(place).eval()
        if self.model.standardiser is not None:
            self.model.standardiser.apply_to(self.world.features)

    def describe(self, episodes: Sequence[Episode]) -> list[str]:
        routes = walk_routes(self.world, episodes, self.entities)
        return describe(
            self.model, self.world, routes, self.vocabulary, self.settings.max_generated
        )
