"""A policy with its training data, for each stage of its training."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints
from wayword.features.perturbations.texts import swap_sides
from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import count_objects, load_episodes, load_split, read_table
from wayword.features.support.devices import Hardware, to_device, upload
from wayword.features.support.errors import WaywordError, listing
from wayword.features.text import PAD, Vocabulary
from wayword.scoring.metrics.interface import metric_registry
from wayword.training.data.texts import mirrored_words
from wayword.training.data.verbaliser import view_texts
from wayword.training.data.world import load_world
from wayword.training.engine.checkpoints import (
    ModelCard,
    another_shape,
    check_word_vectors,
    load_checkpoint,
)
from wayword.training.engine.losses import Losses, Mean, values
from wayword.training.engine.settings import LoopSettings
from wayword.training.engine.shapes import fixed_shapes, round_up
from wayword.training.engine.task import LengthBatches, Task
from wayword.training.layers.attention import MASKED
from wayword.training.policy.environment import Environment, items_of
from wayword.training.policy.examples import Examples, PolicyBatch, encode_examples
from wayword.training.policy.interface import BasePolicy
from wayword.training.policy.mixture import Mixture
from wayword.training.policy.navigation import Member, Plan, name_objects, navigate
from wayword.training.policy.objects import ObjectTable
from wayword.training.policy.observation import Perturbation
from wayword.training.policy.rules import Rules
from wayword.training.policy.settings import AUGMENTATION, BasePolicySettings

_FOR_OBJECTS = "namer.", "object_count."
log = logging.getLogger(__name__)

_WIDTHS = 6
"""Under fixed shapes, how many widths a batch of text may have. With the short last batches of two
kinds of epoch, and a policy's two values of eta, that makes 16 sets of shapes."""


def start_from(path: Path, card: ModelCard, model: BasePolicy[Any, Any]) -> None:
    """Give a new policy the weights of one that may have been trained on other instructions.

    A word that both know takes its trained rows, and a new word keeps its first ones. So do the
    layers for objects, if the checkpoint lacks them.
    """
    theirs, state = load_checkpoint(path)
    check_word_vectors(path, theirs, card.glove_width)
    old_ids = {word: number for number, word in enumerate(theirs.vocabulary)}
    shared = [(new, old_ids[word]) for new, word in enumerate(card.vocabulary) if word in old_ids]
    new_rows, old_rows = torch.tensor(shared).unbind(dim=1)
    # An axis runs over the words if it grows with the vocabulary.
    sizes = len(card.vocabulary) + 1, card.features["width"], card.glove_width
    larger = model.settings.build(*sizes).state_dict()
    ours, given = model.state_dict(), dict(state["model"])
    if any(not name.startswith(_FOR_OBJECTS) for name in given.keys() ^ ours.keys()):
        raise another_shape(path, theirs, card)
    for name in given.keys() & ours.keys():
        weights, shape = ours[name], list(ours[name].shape)
        axes = [axis for axis, size in enumerate(shape) if larger[name].shape[axis] != size]
        if axes:
            shape[axes[0]] = len(theirs.vocabulary)
        if list(given[name].shape) != shape:
            raise another_shape(path, theirs, card)
        if axes:
            weights.index_copy_(axes[0], new_rows, given[name].index_select(axes[0], old_rows))
        else:
            ours[name] = given[name]
    model.load_state_dict(ours)


def _target_slots(
    snapshot: Snapshot, split: str, episodes: Sequence[Episode], objects: ObjectTable
) -> Ints:
    table = read_table(snapshot.open("targets", split), "targets").to_pydict()
    slots = objects.slots(episodes, dict(zip(table["path_id"], table["object"], strict=True)))
    if (slots < 0).all():
        raise WaywordError(
            f"No path of {split} ends in sight of its target. Give objects.file of the same "
            'release, or set the policy\'s objects to "none".'
        )
    if lost := int((slots < 0).sum()):
        log.warning(
            "%d of %d paths end out of sight of a target, and teach no naming.", lost, len(slots)
        )
    return slots


class PolicyTask(Task):
    """Imitation learning, on the training split and on the ``augmented`` routes beside it."""

    settings: BasePolicySettings
    model: BasePolicy[Any, Any]

    def __init__(
        self,
        snapshot: Snapshot,
        settings: BasePolicySettings,
        augmented: Sequence[Partition],
        hardware: Hardware | None = None,
        rules_of: Callable[[str], Rules] = lambda split: Rules(),
    ) -> None:
        super().__init__(snapshot, settings, hardware)
        snapshot, training = self.snapshot, self.training
        checking = {settings.select_split: self.checking}
        checking |= {split: load_split(snapshot, split) for split in settings.select_splits[1:]}
        parts = [(settings.train_split, training)]
        for partition in augmented:
            split = partition.key if partition.table == "episodes" else AUGMENTATION
            parts.append((split, load_episodes(snapshot.store.open(partition))))
        extra = [episode for _, episodes in parts[1:] for episode in episodes]
        every = [*training, *(e for episodes in checking.values() for e in episodes), *extra]
        if silent := [episode.path_id for episode in every if not episode.instructions]:
            raise WaywordError(
                f"Paths {listing(silent)} have no instruction. To have the speaker write them, "
                "name their split in augmentation.routes."
            )
        scans = (episode.scan for episode in every)
        world = load_world(snapshot, scans, self.device, self.hardware.dtype)
        names_objects = settings.objects != "none"
        counts = count_objects(snapshot) if names_objects else None
        captions = partial(view_texts, snapshot) if settings.reads_text else None
        self.environment = Environment(world, counts, captions)
        if settings.splits:  # a speaker's words are all in its own training split
            written = (e for split, episodes in parts if split != AUGMENTATION for e in episodes)
            texts = (text for episode in written for text in episode.instructions)
            self.vocabulary = Vocabulary.count(texts, settings.min_count)
        vocabulary, limit = self.vocabulary, settings.max_length
        vectors = {}
        if "words" in snapshot.tables:
            table = read_table(snapshot.open("words", settings.train_split), "vectors").to_pydict()
            vectors = dict(zip(table["word"], table["vector"], strict=True))
        self.build(len(next(iter(vectors.values()), ())))

        def encoded(episodes: Sequence[Episode]) -> Examples:
            examples = encode_examples(episodes, self.environment, vocabulary, limit)
            return examples.read_by(self.model, episodes)

        self.examples = encoded(training + extra)
        self._validations = {
            split: (
                items_of(episodes),
                encoded(episodes),
                rules_of(split).evaluator(
                    episodes, world.graphs, settings.select_metric, names_objects
                ),
            )
            for split, episodes in checking.items()
        }
        self.check_examples = self._validations[settings.select_split][1]
        self.own = sum(len(episode.instructions) for episode in training)
        """The training split's instructions, which come first."""
        lengths, size = self.examples.length, settings.batch_size
        self.batches = LengthBatches(lengths[: self.own], size, settings.seed)
        self._widest = round_up(lengths.max() + 1, 4)
        sizes = [(split, sum(len(e.instructions) for e in episodes)) for split, episodes in parts]
        self._mixture = Mixture(settings, lengths, sizes)
        self._images = torch.tensor(mirrored_words(vocabulary)) if settings.mirror else None

        self._objects = None
        if names_objects:
            self._objects = ObjectTable(snapshot, self.environment, vocabulary, settings.objects)
            self._targets = np.full(len(training) + len(extra), -1)
            self._targets[: len(training)] = _target_slots(
                snapshot, settings.train_split, training, self._objects
            )

        known = {i: vectors[word] for i, word in enumerate(vocabulary.words) if word in vectors}
        if known:
            self.model.words.known[list(known)] = True
            self.model.words.glove[list(known)] = torch.tensor(list(known.values()))
        self.model.prepare(vocabulary)
        self.start(start_from)
        self.replayable = self.model.replayable and not self.model.reads_text
        log.info(
            "Training the %s policy on %d instructions and %d augmented ones; "
            "%d of %d words have GloVe vectors (%s, %s).",
            settings.kind, self.own, len(self.examples) - self.own, len(known), len(vocabulary),
            self.device, self.hardware.dtype,
        )  # fmt: skip
        if extra:
            log.info(
                "Words outside the vocabulary are read as UNK: %.1f%% of those in the training "
                "instructions, and %.1f%% in the augmented ones.",
                *(100 * self.examples.unknown_share(p) for p in np.s_[: self.own, self.own :]),
            )

    def batch(self, iteration: int) -> tuple[PolicyBatch]:
        chosen, teacher = self._mixture[iteration]
        batch = self.perturbed(chosen, self.settings.batch_size)
        return (replace(batch, eta=self.model.draw_eta(), teacher=teacher),)

    def _perturb(self, batch: PolicyBatch) -> PolicyBatch:
        """Drop channels of the views (Tan et al., 2019), and mirror half the episodes.

        A policy that can tell which scan it is in learns that scan's routes, and stops reading.
        Each choice holds for a whole episode, so its steps agree and its instruction stays true.
        """
        rate, width = self.settings.feature_dropout, self.card.features["width"]
        if not rate and self._images is None:
            return batch
        tokens, sign = batch.tokens, torch.ones(len(batch.tokens))
        channels = torch.dropout(torch.ones(len(tokens), width), rate, train=True)
        if self._images is not None:
            mirrored = torch.rand(len(tokens)) < 0.5
            tokens = torch.where(mirrored[:, None], self._images[tokens], tokens)
            sign[mirrored] = -1
            flipped = zip(batch.texts, mirrored.tolist(), strict=False)
            batch = replace(batch, texts=tuple(swap_sides(t) if m else t for t, m in flipped))
        return replace(batch, tokens=tokens, perturbation=Perturbation(channels, sign))

    def perturbed(self, chosen: Ints, batch_size: int) -> PolicyBatch:
        """Return some instructions as they are trained on, in a stage that has a ``batch_size``."""
        width = None
        if fixed_shapes(self.device):
            width = self._widest
            # An epoch's short last batch would otherwise need a graph at each width.
            if len(chosen) == batch_size:
                grain = round_up(width, 4 * _WIDTHS) // _WIDTHS
                width = min(width, round_up(self.examples.length[chosen].max() + 1, grain))
        batch = self._perturb(self.examples.batch(chosen, width))
        if self._objects is None:
            return batch
        return replace(batch, target=torch.from_numpy(self._targets[self.examples.route[chosen]]))

    def with_naming(self, losses: Losses, batch: PolicyBatch) -> Losses:
        """Add the cross-entropy of any target, among the objects at its reference's end."""
        if self._objects is None or batch.target is None:
            return losses
        sign = batch.perturbation.sign if batch.perturbation else None
        objects = self._objects.at(batch.paths[:, -1], sign)
        scores = self.model.object_scores(batch.tokens, objects).float()
        scores = scores.masked_fill(~objects.valid, MASKED)
        total = F.cross_entropy(scores, batch.target, ignore_index=-1, reduction="sum")
        naming = Mean(total, (batch.target >= 0).sum())
        return {**losses, "loss": naming + losses["loss"], "naming": naming}

    def losses(self, batch: PolicyBatch) -> Losses:
        return self.with_naming(self.model(self.environment, batch), batch)

    def _scores(self, model: BasePolicy[Any, Any], split: str) -> dict[str, float]:
        items, examples, evaluate = self._validations[split]
        member, plan = Member(model, examples), Plan(self.settings.max_steps)
        walks = navigate(self.environment, {self.card.kind: member}, plan, self.hardware)
        entries = self.environment.submission(items, [walk.route for walk in walks])
        if self._objects:
            name_objects(entries, member, self._objects, walks, self.hardware)
        return dict(evaluate(entries))

    def validate(self, model: BasePolicy[Any, Any]) -> dict[str, float]:
        """With several splits, add ``<metric>/<split>`` for the others, and ``<metric>/mean``."""
        scores, *others = (self._scores(model, split) for split in self._validations)
        metric, splits = self.settings.select_metric, self.settings.select_splits[1:]
        for split, found in zip(splits, others, strict=True):
            scores[f"{metric}/{split}"] = found[metric]
        if others:
            scores[f"{metric}/mean"] = float(np.mean([each[metric] for each in (scores, *others)]))
        return scores


class PretrainingTask(Task):
    """A policy's first stage on the training split, such as being a language model of routes."""

    def __init__(self, task: PolicyTask, settings: LoopSettings) -> None:
        self._task, self.settings, self.hardware = task, settings, task.hardware
        self.model, self.card, self.replayable = task.model, task.card, task.replayable
        lengths = task.examples.length[: task.own]
        self._batches = LengthBatches(lengths, settings.batch_size, settings.seed)

    def batch(self, iteration: int) -> tuple[PolicyBatch]:
        return (self._task.perturbed(self._batches[iteration], self.settings.batch_size),)

    def losses(self, batch: PolicyBatch) -> Losses:
        losses: Losses = self.model(self._task.environment, batch, pretraining=True)
        return losses

    @torch.no_grad()
    def validate(self, model: BasePolicy[Any, Any]) -> dict[str, float]:
        environment, examples = self._task.environment, self._task.check_examples
        total = tokens = 0.0
        for chosen in examples.by_length(128):
            batch = to_device(examples.batch(chosen), environment.device)
            with self.hardware.autocast():
                loss = values(model.pretraining_losses(environment, batch))["loss"]
            total += loss.item() * len(chosen)
            tokens += (batch.tokens[:, 1:] != PAD).sum().item()
        return {"log_likelihood": -total / tokens}


class ReinforceTask(Task):
    """RL fine-tuning of a policy, by REINFORCE with a group baseline.

    Each training instruction is rolled out several times. A rollout's reward is a metric under
    ``rules``, and its baseline is the mean of its own group.
    """

    def __init__(self, task: PolicyTask, rules: Rules) -> None:
        assert task.settings.reward is not None
        self._task, self.settings, self.hardware = task, task.settings, task.hardware
        self.model, self.card = task.model, task.card
        self._stage, self._metric = task.settings.reward, task.settings.reward.metric
        self._ids = [item.id for item in items_of(task.training)]
        self._scorer = rules.scorer(task.training, task.environment.world.graphs, [self._metric])
        self._sign = -1 if self._metric in metric_registry()[self._metric].lower_is_better else 1

    def batch(self, iteration: int) -> tuple[PolicyBatch, tuple[str, ...]]:
        chosen, samples = self._task.batches[iteration], self._stage.samples
        # A group's walks share their perturbation, so that only their choices tell them apart.
        batch = self._task.perturbed(chosen, len(chosen)).repeated(samples)
        return replace(batch, eta=1), tuple(self._ids[i] for i in np.repeat(chosen, samples))

    def losses(self, batch: PolicyBatch, ids: tuple[str, ...]) -> Losses:
        environment = self._task.environment
        routes, log_probability, imitation = self.model.sample(environment, batch)
        named = [environment.names[route].tolist() for route in routes]
        values = self._scorer.rewards(ids, named)[self._metric]
        rewards = upload(values, environment.device, torch.float32).view(-1, self._stage.samples)
        # A group in which some walk has no value teaches nothing.
        advantage = self._sign * (rewards - rewards.mean(dim=1, keepdim=True)).nan_to_num()
        walks = log_probability.new_full((), len(ids))
        loss = Mean(-(advantage.flatten() * log_probability).sum(), walks)
        loss += self._stage.imitation * imitation
        return self._task.with_naming({"loss": loss, "reward": rewards.nanmean()}, batch)

    def validate(self, model: BasePolicy[Any, Any]) -> dict[str, float]:
        return self._task.validate(model)
