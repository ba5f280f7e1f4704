"""A policy with its training data."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from wayword.features.geometry import Ints
from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_episodes, load_split, read_table
from wayword.features.store.view_source import view_source
from wayword.features.support.devices import Hardware, to_device
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import locate
from wayword.features.text import PAD, Vocabulary
from wayword.training.data.world import load_world
from wayword.training.engine.batches import LengthBatches, round_up
from wayword.training.engine.checkpoints import ModelCard, load_weights, starting_from
from wayword.training.engine.losses import Losses, values
from wayword.training.engine.settings import LoopSettings
from wayword.training.engine.shapes import fixed_shapes
from wayword.training.policy.environment import Environment, items_of
from wayword.training.policy.examples import Batch, encode_examples
from wayword.training.policy.interface import BasePolicy
from wayword.training.policy.navigation import Member, Plan, navigate
from wayword.training.policy.perturbation import Perturber
from wayword.training.policy.rules import Rules
from wayword.training.policy.settings import BasePolicySettings

log = logging.getLogger(__name__)

_WIDTHS = 6
"""Under fixed shapes, how many widths a batch of text may have. With the short last batches of two
kinds of epoch, and a policy's two values of eta, that makes 16 sets of shapes."""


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
        self.environment = Environment(load_world(snapshot, scans, hardware.device, hardware.dtype))
        self._check_ids = [item.id for item in items_of(checking)]
        graphs = self.environment.world.graphs
        self._judge = (rules or Rules()).judge(checking, graphs, settings.select_metric)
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

        table = read_table(snapshot.open("words", settings.train_split), "vectors").to_pydict()
        vectors = dict(zip(table["word"], table["vector"], strict=True))
        self.card = ModelCard(
            settings.kind,
            settings.model_dump(mode="json"),
            snapshot.id,
            list(vocabulary.words),
            view_source(snapshot),
            len(table["vector"][0]),
        )
        width = self.card.features["width"]
        self._perturb = Perturber(settings, vocabulary, width)
        torch.manual_seed(settings.seed)
        self.model: BasePolicy[Any, Any] = settings.build(
            len(vocabulary), width, self.card.glove_width
        )
        known = [i for i, word in enumerate(vocabulary.words) if word in vectors]
        self.model.words.known[known] = True
        self.model.words.glove[known] = torch.tensor(
            [vectors[vocabulary.words[i]] for i in known]
        ).view(len(known), self.card.glove_width)
        self.model.prepare(vocabulary)
        if settings.init:
            load_weights(locate(settings.init), self.card, self.model)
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
        return self._perturb(self.examples.batch(chosen, width))

    def losses(self, batch: Batch) -> Losses:
        losses: Losses = self.model(self.environment, batch)
        return losses

    def validate(self, model: BasePolicy[Any, Any]) -> dict[str, float]:
        members = {self.card.kind: Member(model, self.check_examples)}
        walks = navigate(self.environment, members, Plan(self.settings.max_steps), self.hardware)
        routes = [self.environment.names[walk.route].tolist() for walk in walks]
        return self._judge(self._check_ids, routes)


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
