"""The speaker with its training data."""

import logging
from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints
from wayword.features.navgraph import NavGraph
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.store.view_source import view_source
from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import locate
from wayword.features.text import Vocabulary, tokenize
from wayword.scoring.scorer import Scorer
from wayword.training.data.lengths import report_cut
from wayword.training.data.world import load_world
from wayword.training.engine import distributed
from wayword.training.engine.batches import LengthBatches
from wayword.training.engine.checkpoints import ModelCard, load_weights, starting_from
from wayword.training.engine.losses import Losses
from wayword.training.engine.shapes import fixed_shapes
from wayword.training.engine.task import Arguments
from wayword.training.speaker.decoding.consensus import Consensus
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.entities import load_entities, load_facts
from wayword.training.speaker.fit import fitted
from wayword.training.speaker.interface import Speaker
from wayword.training.speaker.route_text import RouteNarrator
from wayword.training.speaker.routes import RouteBatch, walk_routes
from wayword.training.speaker.settings import SpeakerSettings
from wayword.training.speaker.texts import TextBatch, Texts, encode_texts, load_spans
from wayword.training.speaker.tokenizer import Codec

log = logging.getLogger(__name__)


class Validation:
    """Scores a text for each of some routes by BLEU-4, CIDEr and the metric that chooses."""

    def __init__(
        self, episodes: Sequence[Episode], graphs: Mapping[str, NavGraph], chooses: str
    ) -> None:
        self._ids = [episode.path_id for episode in episodes]
        metrics = {"bleu_4", "cider", chooses}
        # Where all routes have the same references, CIDEr is 0 for any text. The scorer refuses to
        # report that, and training keeps the latest of checkpoints that tie.
        if len({frozenset(tuple(tokenize(t)) for t in e.instructions) for e in episodes}) == 1:
            metrics.remove("cider")
        self._scorer = Scorer(episodes, graphs=graphs, metrics=metrics)
        self._scorer.check("instructions")

    def __call__(self, texts: Sequence[str]) -> dict[str, float]:
        scores = self._scorer.corpus(self._ids, texts)
        scores.setdefault("cider", 0.0)
        return scores

    def close(self) -> None:
        self._scorer.close()


class SpeakerTask:
    """Training by likelihood, and validation by the scorer's own metrics."""

    def __init__(self, snapshot: Snapshot, settings: SpeakerSettings, hardware: Hardware) -> None:
        snapshot = starting_from(settings.init, snapshot)
        self.settings = settings = fitted(settings, snapshot)
        self.hardware, self.device = hardware, hardware.device
        self.episodes = load_split(snapshot, settings.train_split)
        self._checking = load_split(snapshot, settings.select_split)
        both = self.episodes + self._checking
        if silent := [episode.path_id for episode in both if not episode.instructions]:
            raise WaywordError(
                f"Paths {listing(silent)} have no instruction to learn from. Remove them."
            )
        self.world = load_world(snapshot, (e.scan for e in both), hardware.device, hardware.dtype)
        self.entities = None
        if settings.reads_facts:
            facts = load_facts(snapshot, settings)
            self.entities = load_entities(snapshot, self.world, settings, facts)
        self.facts = self.entities.facts if self.entities else None
        self._narrator = RouteNarrator(snapshot) if settings.reads_text else None
        self.routes = walk_routes(self.world, self.episodes, self.entities, self._narrator)
        # So that a route that cannot be described is refused before any training.
        walk_routes(self.world, self._checking, self.entities, self._narrator)
        self._validation = Validation(self._checking, self.world.graphs, settings.select_metric)

        instructions = (text for episode in self.episodes for text in episode.instructions)
        self.vocabulary = Vocabulary.count(instructions, settings.min_count)
        self.consensus = cache(partial(Consensus.count, self.episodes, self.vocabulary))
        self.codec = Codec(self.vocabulary, settings.tokenizer())
        self.texts = self._read_texts(snapshot)
        self.batches = LengthBatches(self.texts.length, settings.batch_size, settings.seed)
        self.card = ModelCard(
            kind=settings.kind,
            settings=settings.model_dump(mode="json"),
            snapshot=snapshot.id,
            vocabulary=list(self.vocabulary.words),
            features=view_source(snapshot),
            glove_width=self.facts.width if self.facts else 0,
        )
        self.model = self._first_model()
        self.replayable = self.model.replayable
        log.info(
            "Training the speaker on %d instructions, %d words and features %d wide (%s, %s).",
            len(self.texts.route), len(self.vocabulary), self.card.features["width"],
            self.device, hardware.dtype,
        )  # fmt: skip

    def _read_texts(self, snapshot: Snapshot) -> Texts:
        settings = self.settings
        assert settings.max_length and settings.max_generated
        spans = load_spans(snapshot, settings.train_split) if settings.aligns else None
        texts = encode_texts(self.episodes, self.codec, settings.max_length, spans)
        report_cut("max_generated", settings.max_generated, (texts.length - 1).tolist())
        return texts

    def _first_model(self) -> Speaker:
        settings, card, features = self.settings, self.card, self.world.features
        torch.manual_seed(settings.seed)
        model: Speaker = settings.build(len(self.vocabulary), features.shape[2], card.glove_width)
        model.prepare(self.vocabulary)
        if settings.init:
            load_weights(locate(settings.init), card, model)
        model.to(self.device)
        if model.standardiser is not None:
            if not settings.init:
                model.standardiser.measure(features, np.unique(self.routes.row).tolist())
            model.standardiser.apply_to(features)
        return model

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
        return self._validation(describer.describe(self._checking))

    def close(self) -> None:
        """Stop Java, if a metric started it."""
        self._validation.close()
