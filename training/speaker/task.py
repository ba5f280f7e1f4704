"""The speaker with its training data."""

import logging

import torch
from torch import nn

from wayword.features.geometry import Ints
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import locate
from wayword.features.text import Vocabulary
from wayword.training.data.leaks import refuse_leak
from wayword.training.data.world import load_world
from wayword.training.engine import distributed
from wayword.training.engine.batches import LengthBatches
from wayword.training.engine.checkpoints import ModelCard, load_weights
from wayword.training.engine.losses import Losses
from wayword.training.engine.replay import Batch
from wayword.training.engine.shapes import fixed_shapes
from wayword.training.speaker.decoding.trained import describe
from wayword.training.speaker.entities import load_entities
from wayword.training.speaker.interface import Speaker
from wayword.training.speaker.routes import RouteBatch, walk_routes
from wayword.training.speaker.settings import SpeakerSettings
from wayword.training.speaker.texts import TextBatch, encode_texts, load_spans
from wayword.training.speaker.validation import Validation

log = logging.getLogger(__name__)


class SpeakerTask:
    def __init__(self, snapshot: Snapshot, settings: SpeakerSettings, hardware: Hardware) -> None:
        self.settings, self.device = settings, hardware.device
        self.episodes = training = load_split(snapshot, settings.train_split)
        checking = load_split(snapshot, settings.select_split)
        refuse_leak(snapshot, training, f"The split {settings.train_split}")
        refuse_leak(snapshot, checking, f"Choosing a checkpoint on {settings.select_split}")
        if silent := [e.path_id for e in training + checking if not e.instructions]:
            raise WaywordError(
                f"Paths {listing(silent)} have no instruction to learn from. Remove them."
            )
        scans = (episode.scan for episode in training + checking)
        self.world = load_world(snapshot, scans, hardware.device, hardware.dtype)
        entities = load_entities(snapshot, self.world, settings)
        self.facts = entities.facts if entities else None
        self.routes = walk_routes(self.world, training, entities)
        self.check_routes = walk_routes(self.world, checking, entities)
        self._judge = Validation(checking, settings.select_split, settings.select_metric)

        instructions = (text for episode in training for text in episode.instructions)
        self.vocabulary = Vocabulary.count(instructions, settings.min_count)
        spans = load_spans(snapshot, settings.train_split) if settings.aligns else None
        self.texts = encode_texts(training, self.vocabulary, settings.max_length, spans)
        self.batches = LengthBatches(self.texts.length, settings.batch_size, settings.seed)

        self.card = ModelCard(
            kind=settings.kind,
            settings=settings.model_dump(mode="json"),
            snapshot=snapshot.id,
            vocabulary=list(self.vocabulary.words),
            features=snapshot.feature_kind(),
            glove_width=self.facts.width if self.facts else 0,
        )
        torch.manual_seed(settings.seed)
        width = self.card.features["width"]
        self.model: Speaker = settings.build(len(self.vocabulary), width, self.card.glove_width)
        self.model.prepare(self.vocabulary)
        self.replayable = self.model.replayable
        if self.model.standardiser is not None:
            self.model.standardiser.measure(
                self.world.features, sorted(set(self.routes.row.tolist()))
            )
        if settings.init:
            load_weights(locate(settings.init), self.card, self.model)
        self.model.to(self.device)
        if self.model.standardiser is not None:
            self.model.standardiser.apply_to(self.world.features)
        log.info(
            "Training the speaker on %d instructions, %d words and features %d wide (%s, %s).",
            len(self.texts.route), len(self.vocabulary), width, self.device, hardware.dtype,
        )  # fmt: skip

    @property
    def parts(self) -> list[nn.Module]:
        return self.model.parts

    def _fixed_width(self, chosen: Ints) -> int:
        share = range(distributed.rank(), self.settings.batch_size, distributed.world_size())
        # An epoch's short last batch would otherwise need a graph at each width.
        lengths = self.texts.length[chosen] if len(chosen) == len(share) else self.texts.length
        return min(width for width in self.texts.fixed_widths if width >= lengths.max())

    def batch(self, iteration: int) -> Batch:
        chosen, fixed = self.batches[iteration], fixed_shapes(self.device)
        routes = self.routes.batch(self.texts.route[chosen], fixed)
        texts = self.texts.batch(chosen, self._fixed_width(chosen) if fixed else None)
        return routes, texts, self.settings.aligns_at(iteration)

    def losses(self, routes: RouteBatch, texts: TextBatch, align: bool) -> Losses:
        losses: Losses = self.model(routes, texts, self.world.features, self.facts, align)
        return losses

    def validate(self, model: Speaker) -> dict[str, float]:
        texts = describe(
            model, self.world, self.check_routes, self.vocabulary, self.settings.max_generated
        )
        return self._judge(texts)
