"""The speaker with its training data, for each stage of its training."""

import logging
from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from torch import nn

from wayword.features.geometry import Floats, Ints
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.devices import Hardware, upload
from wayword.features.support.errors import WaywordError, listing
from wayword.features.text import tokenize
from wayword.scoring.scorer import Scorer
from wayword.training.data.texts import report_cut
from wayword.training.data.verbaliser import RouteVerbaliser
from wayword.training.data.world import load_world
from wayword.training.engine import distributed
from wayword.training.engine.losses import Losses
from wayword.training.engine.shapes import fixed_shapes
from wayword.training.engine.task import Arguments, LengthBatches, Task
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.decoding.mbr import MbrScorer, wrong_turns
from wayword.training.speaker.decoding.search import own_words, until_eos
from wayword.training.speaker.fit import fitted
from wayword.training.speaker.interface import Speaker, repeated
from wayword.training.speaker.knowledge import load_entities, load_facts
from wayword.training.speaker.routes import RouteBatch, walk_routes
from wayword.training.speaker.settings import RewardSettings, SpeakerSettings
from wayword.training.speaker.texts import Codec, TextBatch, encode_texts, load_spans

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
        self._verbaliser = RouteVerbaliser(snapshot) if settings.reads_text else None
        if reader := settings.place_reader(self.world):
            self.training, self.vocabulary = reader.training(self.training, settings)
        self.routes = walk_routes(
            self.world, self.training, self.entities, reader or self._verbaliser
        )
        # So that a route that cannot be described is refused before any training.
        walk_routes(self.world, self.checking, self.entities, self._verbaliser)

        metrics = {"bleu_4", "cider", settings.select_metric}
        # Where all routes have the same references, CIDEr is 0 for any text. The scorer refuses to
        # report that, and training keeps the latest of checkpoints that tie.
        if len({frozenset(tuple(tokenize(t)) for t in e.instructions) for e in self.checking}) == 1:
            metrics.remove("cider")
        self._scorer = Scorer(self.checking, graphs=self.world.graphs, metrics=metrics)
        self._scorer.check("instructions")

        self.mbr = cache(partial(MbrScorer.count, self.training, self.vocabulary))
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
            self.mbr,
            self._verbaliser,
        )
        ids = [episode.path_id for episode in self.checking]
        scores = self._scorer.corpus(ids, describer.describe(self.checking))
        scores.setdefault("cider", 0.0)
        return scores

    def close(self) -> None:
        """Stop Java, if a metric started it."""
        self._scorer.close()


def _without_dropout(model: nn.Module) -> None:
    """Until the next iteration. cuDNN's recurrent layers give gradients only in training mode."""
    for layer in model.modules():
        layer.training = isinstance(layer, nn.RNNBase)


class ScstTask(SpeakerTask):
    """RL fine-tuning by self-critical sequence training (SCST; Rennie et al. 2017).

    It samples several texts for each route, and favours those that beat the others' mean.
    """

    @property
    def reward(self) -> RewardSettings:
        assert self.settings.reward is not None
        return self.settings.reward

    def batch(self, iteration: int) -> Arguments:
        chosen = self.batches[iteration]
        numbers = self.texts.route[chosen]
        return self.routes.batch(numbers), self.texts.batch(chosen), tuple(numbers.tolist())

    def rewards(self, samples: Sequence[list[list[int]]], numbers: Sequence[int]) -> Floats:
        """Return (B, samples): what the texts that were drawn for some training routes earn."""
        references = [self.texts.of_route(number) for number in numbers]
        compared = self.codec.as_words(samples), self.codec.as_words(references)
        rewards = self.mbr()(*compared).weighted(self.reward.weights)
        if self.reward.turns:
            for earned, texts, number in zip(rewards, samples, numbers, strict=True):
                episode = self.training[number]
                said = (self.codec.tokenised(self.codec.decode(text)) for text in texts)
                wrong = wrong_turns(said, episode, self.world.graphs[episode.scan])
                earned -= self.reward.turns * wrong
        return rewards

    def losses(self, routes: RouteBatch, texts: TextBatch, numbers: Sequence[int]) -> Losses:  # type: ignore[override]
        model, count, temperature = self.model, self.reward.samples, self.reward.temperature
        usual = model(routes, texts, self.world.features, self.facts)["loss"]
        # With dropout, the texts would be drawn from one model and credited to another.
        _without_dropout(model)
        context = repeated(model.encode(routes, self.world.features, self.facts), count)
        steps = model.settings.max_length - 1
        draws = torch.rand((len(numbers) * count, steps), device=self.device)
        words = own_words(model, context, steps, draws, temperature)
        said = until_eos(words, model.eos)
        rewards = self.rewards([said[i : i + count] for i in range(0, len(said), count)], numbers)
        advantages = (rewards - rewards.mean(axis=1, keepdims=True)) * count / (count - 1)

        inputs = nn.functional.pad(words[:, :-1], (1, 0), value=model.bos)
        scores = model.word_scores(context, inputs).float() / temperature
        logs = model.speakable(scores).log_softmax(dim=2).gather(2, words[..., None])[..., 0]
        ends = (words == model.eos).long()
        totals = logs.where(ends.cumsum(dim=1) - ends == 0, 0).sum(dim=1)
        loss = -(totals * upload(advantages.ravel(), self.device, totals.dtype)).mean()
        return {
            "loss": usual * self.reward.likelihood + loss,
            "reward": upload(rewards.mean(), self.device, totals.dtype),
            "usual_loss": usual,
        }
