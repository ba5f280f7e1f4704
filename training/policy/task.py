"""A policy with its training data."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints
from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import count_objects, load_episodes, load_split, read_table
from wayword.features.store.view_source import view_source
from wayword.features.support.devices import Hardware, to_device
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import locate
from wayword.features.text import PAD, Vocabulary
from wayword.training.data.world import load_world
from wayword.training.engine.batches import LengthBatches, round_up
from wayword.training.engine.checkpoints import ModelCard, starting_from
from wayword.training.engine.losses import Losses, values
from wayword.training.engine.settings import LoopSettings
from wayword.training.engine.shapes import fixed_shapes
from wayword.training.policy.environment import Environment, items_of
from wayword.training.policy.examples import Batch, encode_examples
from wayword.training.policy.interface import BasePolicy
from wayword.training.policy.naming import name_objects, naming_loss
from wayword.training.policy.navigation import Member, Plan, navigate
from wayword.training.policy.objects import ObjectTable
from wayword.training.policy.perturbation import Perturber
from wayword.training.policy.rules import Rules
from wayword.training.policy.settings import BasePolicySettings
from wayword.training.policy.warm_start import start_from

log = logging.getLogger(__name__)

_WIDTHS = 6
"""Under fixed shapes, how many widths a batch of text may have. With the short last batches of two
kinds of epoch, and a policy's two values of eta, that makes 16 sets of shapes."""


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


class PolicyTask:
    """Trains on the training and augmented routes together, and then on the training routes."""

    def __init__(
        self,
        snapshot: Snapshot,
        settings: BasePolicySettings,
        augmented: Sequence[Partition],
        hardware: Hardware,
        rules: Rules | None = None,
    ) -> None:
        self.settings, self.hardware = settings, hardware
        snapshot = starting_from(settings.init, snapshot)
        training, checking = (
            load_split(snapshot, settings.train_split),
            load_split(snapshot, settings.select_split),
        )
        extra = [episode for p in augmented for episode in load_episodes(snapshot.store.open(p))]
        if silent := [e.path_id for e in training + checking + extra if not e.instructions]:
            raise WaywordError(
                f"Paths {listing(silent)} have no instruction. To have the speaker write them, "
                "name their split in augmentation.routes."
            )
        scans = (episode.scan for episode in training + checking + extra)
        world = load_world(snapshot, scans, hardware.device, hardware.dtype)
        names_objects = settings.objects != "none"
        self.environment = Environment(world, count_objects(snapshot) if names_objects else None)
        self.training, self._check_items = training, items_of(checking)
        self._judge = (rules or Rules()).judge(
            checking, world.graphs, settings.select_metric, names_objects
        )
        vocabulary = Vocabulary.count(
            (text for e in training for text in e.instructions), settings.min_count
        )
        self.examples = encode_examples(
            training + extra, self.environment, vocabulary, settings.max_length
        )
        self.check_examples = encode_examples(
            checking, self.environment, vocabulary, settings.max_length
        )
        self.own = sum(len(episode.instructions) for episode in training)
        """The training split's instructions, which come first."""
        self.batches = LengthBatches(
            self.examples.length[: self.own], settings.batch_size, settings.seed
        )
        self._widest = round_up(self.examples.length.max() + 1, 4)
        repeats = np.ones(len(self.examples), np.int64)
        repeats[: self.own] = settings.train_repeats
        self._mixed = np.repeat(np.arange(len(repeats)), repeats)
        self._mixed_batches = LengthBatches(
            self.examples.length[self._mixed], settings.batch_size, settings.seed
        )

        self._objects = None
        if names_objects:
            self._objects = ObjectTable(snapshot, self.environment, vocabulary, settings.objects)
            self._targets = np.full(len(training) + len(extra), -1)
            self._targets[: len(training)] = _target_slots(
                snapshot, settings.train_split, training, self._objects
            )

        vectors = {}
        if "words" in snapshot.tables:
            table = read_table(snapshot.open("words", settings.train_split), "vectors").to_pydict()
            vectors = dict(zip(table["word"], table["vector"], strict=True))
        self.card = ModelCard(
            settings.kind,
            settings.model_dump(mode="json"),
            snapshot.id,
            list(vocabulary.words),
            view_source(snapshot),
            len(next(iter(vectors.values()), ())),
        )
        width = self.card.features["width"]
        self._perturb = Perturber(settings, vocabulary, width)
        torch.manual_seed(settings.seed)
        self.model: BasePolicy[Any, Any] = settings.build(
            len(vocabulary), width, self.card.glove_width
        )
        known = [i for i, word in enumerate(vocabulary.words) if word in vectors]
        if known:
            self.model.words.known[known] = True
            self.model.words.glove[known] = torch.tensor(
                [vectors[vocabulary.words[i]] for i in known]
            )
        self.model.prepare(vocabulary)
        if settings.init:
            start_from(locate(settings.init), self.card, self.model)
        self.model.to(hardware.device)
        self.parts, self.replayable = [self.model], self.model.replayable
        log.info(
            "Training the %s policy on %d instructions and %d augmented ones; "
            "%d of %d words have GloVe vectors (%s, %s).",
            settings.kind, self.own, len(self.examples) - self.own, len(known), len(vocabulary),
            hardware.device, hardware.dtype,
        )  # fmt: skip
        if extra:
            log.info(
                "Words outside the vocabulary are read as UNK: %.1f%% of those in the training "
                "instructions, and %.1f%% in the augmented ones.",
                *(100 * self.examples.unknown_share(p) for p in np.s_[: self.own, self.own :]),
            )

    def batch(self, iteration: int) -> tuple[Batch]:
        mixing = iteration < self.settings.augmented_iterations
        chosen = self._mixed[self._mixed_batches[iteration]] if mixing else self.batches[iteration]
        batch = self.perturbed(chosen, self.settings.batch_size)
        return (replace(batch, eta=self.model.draw_eta()),)

    def perturbed(self, chosen: Ints, batch_size: int) -> Batch:
        """Return some instructions as they are trained on, in a stage that has a ``batch_size``."""
        width = None
        if fixed_shapes(self.hardware.device):
            width = self._widest
            # An epoch's short last batch would otherwise need a graph at each width.
            if len(chosen) == batch_size:
                grain = round_up(width, 4 * _WIDTHS) // _WIDTHS
                width = min(width, round_up(self.examples.length[chosen].max() + 1, grain))
        batch = self._perturb(self.examples.batch(chosen, width))
        if self._objects is None:
            return batch
        return replace(batch, target=torch.from_numpy(self._targets[self.examples.route[chosen]]))

    def with_naming(self, losses: Losses, batch: Batch) -> Losses:
        """Add the loss of naming the targets, for a policy that does."""
        if self._objects is None:
            return losses
        naming = naming_loss(self.model, self._objects, batch)
        return {**losses, "loss": naming + losses["loss"], "naming": naming}

    def losses(self, batch: Batch) -> Losses:
        return self.with_naming(self.model(self.environment, batch), batch)

    def validate(self, model: BasePolicy[Any, Any]) -> dict[str, float]:
        member, plan = Member(model, self.check_examples), Plan(self.settings.max_steps)
        walks = navigate(self.environment, {self.card.kind: member}, plan, self.hardware)
        entries = self.environment.submission(self._check_items, [walk.route for walk in walks])
        if self._objects:
            name_objects(entries, member, self._objects, walks, self.hardware)
        return dict(self._judge(entries))


class PretrainingTask:
    """A policy's first stage on the training split, such as being a language model of routes."""

    def __init__(self, task: PolicyTask, settings: LoopSettings) -> None:
        self.model, self.card, self.parts, self._task = task.model, task.card, task.parts, task
        self.replayable, self._size = task.replayable, settings.batch_size
        self._batches = LengthBatches(
            task.examples.length[: task.own], settings.batch_size, settings.seed
        )

    def batch(self, iteration: int) -> tuple[Batch]:
        return (self._task.perturbed(self._batches[iteration], self._size),)

    def losses(self, batch: Batch) -> Losses:
        losses: Losses = self.model(self._task.environment, batch, pretraining=True)
        return losses

    @torch.no_grad()
    def validate(self, model: BasePolicy[Any, Any]) -> dict[str, float]:
        environment, examples = self._task.environment, self._task.check_examples
        total = tokens = 0.0
        for chosen in examples.by_length(128):
            batch = to_device(examples.batch(chosen), environment.device)
            with self._task.hardware.autocast():
                loss = values(model.pretraining_losses(environment, batch))["loss"]
            total += loss.item() * len(chosen)
            tokens += (batch.tokens[:, 1:] != PAD).sum().item()
        return {"log_likelihood": -total / tokens}
