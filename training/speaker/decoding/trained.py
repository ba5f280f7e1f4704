"""A speaker's checkpoint, with what it reads from a store."""

from functools import cache, partial
from pathlib import Path

import torch

from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.devices import choose_hardware
from wayword.features.support.errors import WaywordError
from wayword.features.text import Vocabulary
from wayword.training.data.world import load_world
from wayword.training.engine.checkpoints import (
    check_word_vectors,
    load_checkpoint,
    load_state,
    read_by,
)
from wayword.training.registry import stored_model
from wayword.training.speaker.decoding.consensus import Consensus
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.entities import stored_entities
from wayword.training.speaker.interface import Speaker
from wayword.training.speaker.route_text import RouteNarrator
from wayword.training.speaker.settings import SpeakerSettings


def stored_consensus(snapshot: Snapshot, split: str, vocabulary: Vocabulary) -> Consensus:
    """Count the n-grams of the split that a speaker was trained on."""
    if split not in snapshot.tables.get("episodes", {}):
        raise WaywordError(
            f"Choosing by consensus needs the instructions of {split}, which this store lacks. "
            "Add that split to [episodes], or decode with beams alone."
        )
    return Consensus.count(load_split(snapshot, split), vocabulary)


class TrainedSpeaker(Describer):
    """A checkpoint, ready to describe routes in some scans of a snapshot."""

    def __init__(
        self, checkpoint: Path, snapshot: Snapshot, scans: set[str], device: str = "auto"
    ) -> None:
        card, state = load_checkpoint(checkpoint)
        settings = stored_model(card.kind, card.settings, SpeakerSettings, checkpoint)
        snapshot = read_by(checkpoint, card, snapshot)
        vocabulary = Vocabulary(tuple(card.vocabulary))
        hardware = choose_hardware(device, settings.precision)
        world = load_world(snapshot, scans, hardware.device, torch.float16)
        entities = stored_entities(snapshot, world, settings)
        check_word_vectors(checkpoint, card, entities.facts.width if entities else 0)
        model: Speaker = settings.build(len(vocabulary), card.features["width"], card.glove_width)
        load_state(checkpoint, model, state)
        model.to(hardware.device).eval()
        if model.standardiser is not None:
            model.standardiser.apply_to(world.features)
        consensus = cache(partial(stored_consensus, snapshot, settings.train_split, vocabulary))
        narrator = RouteNarrator(snapshot) if settings.reads_text else None
        super().__init__(model, vocabulary, hardware, world, entities, consensus, narrator)
