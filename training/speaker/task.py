"""The speaker with its training data."""

import logging
from functools import cache, partial

import numpy as np
from torch import nn

from wayword.features.geometry import Ints
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError, listing
from wayword.features.text import tokenize
from wayword.scoring.scorer import Scorer
from wayword.training.data.narration import RouteNarrator
from wayword.training.data.texts import report_cut
from wayword.training.data.world import load_world
from wayword.training.engine import distributed
from wayword.training.engine.losses import Losses
from wayword.training.engine.shapes import fixed_shapes
from wayword.training.engine.task import Arguments, LengthBatches, Task
from wayword.training.speaker.decoding.consensus import Consensus
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.fit import fitted
from wayword.training.speaker.interface import Speaker
from wayword.training.speaker.knowledge import load_entities, load_facts
from wayword.training.speaker.routes import RouteBatch, walk_routes
from wayword.training.speaker.settings import SpeakerSettings
from wayword.training.speaker.texts import TextBatch, encode_texts, load_spans
from wayword.training.speaker.tokenizer import Codec

log = logging.getLogger(__name__)


class SpeakerTask(Task):
    """Training by likelihood, and validation by the scorer's own metrics."""

    settings: SpeakerSettings
    model: Speaker

    def __init__(
        self, snapshot: Snapshot, settings: SpeakerSettings, hardware: Hardware | None = None
    ) -> None:
        super().__init__(snapshot, fitted(settings, snapshot), hardware)
        snapshot, settings, both = self.snapshot, self.settings, self.training + self.checking
        if silent := [episode.path_id for episode in both if not episode.instructions]:
            raise WaywordError(
                f"Paths {listing(silent)} have no instruction to learn from. Remove them."
            )
        self.world = load_world(snapshot, (e.scan for e in both), self.device, self.hardware.dtype)
        self.entities = None
        if settings.reads_facts:
            facts = load_facts(snapshot, settings)
            self.entities = load_entities(snapshot, self.world, settings, facts)
        self.facts = self.entities.facts if self.entities else None
        self._narrator = RouteNarrator(snapshot) if settings.reads_text else None
        self.routes = walk_routes(self.world, self.training, self.entities, self._narrator)
        # So that a route that cannot be described is refused before any training.
        walk_routes(self.world, self.checking, self.entities, self._narrator)

        metrics = {"bleu_4", "cider", settings.select_metric}
        # Where all routes have the same references, CIDEr is 0 for any text. The scorer refuses to
        # report that, and training keeps the latest of checkpoints that tie.
        if len({frozenset(tuple(tokenize(t)) for t in e.instructions) for e in self.checking}) == 1:
            metrics.remove("cider")
        self._scorer = Scorer(self.checking, graphs=self.world.graphs, metrics=metrics)
        self._scorer.check("instructions")

        self.consensus = cache(partial(Consensus.count, self.training, self.vocabulary))
        self.codec = Codec(self.vocabulary, settings.tokenizer())
        assert settings.max_length and settings.max_generated
        spans = load_spans(snapshot, settings.train_split) if settings.aligns else None
        self.texts = encode_texts(self.training, self.codec, settings.max_length, spans)
        report_cut("max_generated", settings.max_generated, (self.texts.length - 1).tolist())
        self.batches = LengthBatches(self.texts.length, settings.batch_size, settings.seed)

        self.build(self.facts.width if self.facts else 0)
        self.model.prepare(self.vocabulary)
        self.start()
        if (standardiser := self.model.standardiser) is not None:
            if not settings.init:
                standardiser.measure(self.world.features, np.unique(self.routes.row).tolist())
            standardiser.apply_to(self.world.features)
        self.replayable = self.model.replayable and not settings.reward
        log.info(
            "Training the speaker on %d instructions, %d words and features %d wide (%s, %s).",
            len(self.texts.route), len(self.vocabulary), self.card.features["width"],
            self.device, self.hardware.dtype,
        )  # fmt: skip

    @property
    def parts(self) -> list[nn.Module]:
        return self.model.parts

    def _fixed_width(self, chosen: Ints) -> int:
        share = range(distributed.rank(), self.settings.batch_size, distributed.world_size())
        # An epoch's short last batch would otherwise need a graph at each width.
        lengths = self.texts.length[chosen] if len(chosen) == len(share) else self.texts.length
        return min(width for width in self.texts.fixed_widths if width >= lengths.max())

    def batch(self, iteration: int) -> Arguments:
        chosen, fixed = self.batches[iteration], fixed_shapes(self.device)
        routes = self.routes.batch(self.texts.route[chosen], fixed)
        texts = self.texts.batch(chosen, self._fixed_width(chosen) if fixed else None)
        return routes, texts, self.settings.aligns_at(iteration)

    def losses(self, routes: RouteBatch, texts: TextBatch, align: bool) -> Losses:
        losses: Losses = self.model(routes, texts, self.world.features, self.facts, align)
        return losses

    def validate(self, model: Speaker) -> dict[str, float]:
        describer = Describer(
            model,
            self.vocabulary,
            self.hardware,
            self.world,
            self.entities,
            self.consensus,
            self._narrator,
        )
        ids = [episode.path_id for episode in self.checking]
        scores = self._scorer.corpus(ids, describer.describe(self.checking))
        scores.setdefault("cider", 0.0)
        return scores

    def close(self) -> None:
        """Stop Java, if a metric started it."""
        self._scorer.close()
