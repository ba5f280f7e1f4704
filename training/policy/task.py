"""A policy with its training data."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_episodes, load_split, read_table
from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import locate
from wayword.features.text import PAD, Vocabulary
from wayword.training.data.leaks import refuse_leak
from wayword.training.data.world import load_world
from wayword.training.engine.batches import LengthBatches
from wayword.training.engine.checkpoints import ModelCard, load_weights
from wayword.training.engine.settings import LoopSettings
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import Batch, encode_examples
from wayword.training.policy.interface import Policy
from wayword.training.policy.perturbation import Perturbation
from wayword.training.policy.rollout import Plan, Voter, navigate, walk_metrics
from wayword.training.policy.settings import PolicySettings

log = logging.getLogger(__name__)


class PolicyTask:
    """Trains on the training and augmented routes together, and then on the training routes."""

    replayable = False

    def __init__(
        self,
        snapshot: Snapshot,
        settings: PolicySettings,
        augmented: Sequence[Partition],
        hardware: Hardware,
    ) -> None:
        self.settings, self.hardware = settings, hardware
        training, checking = (
            load_split(snapshot, settings.train_split),
            load_split(snapshot, settings.select_split),
        )
        extra = [episode for p in augmented for episode in load_episodes(snapshot.store.open(p))]
        refuse_leak(snapshot, training, f"The split {settings.train_split}")
        refuse_leak(snapshot, extra, "The augmentation")
        refuse_leak(snapshot, checking, f"Choosing a checkpoint on {settings.select_split}")
        if silent := [e.path_id for e in training + checking + extra if not e.instructions]:
            raise WaywordError(
                f"Paths {listing(silent)} have no instruction. To have the speaker write them, "
                "name their split in augmentation.routes."
            )
        scans = (episode.scan for episode in training + checking + extra)
        self.environment = Environment(load_world(snapshot, scans, hardware.device, hardware.dtype))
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
            snapshot.feature_kind(),
            len(table["vector"][0]),
        )
        width = self.card.features["width"]
        self._perturb = Perturbation(settings, vocabulary, width, hardware.device)
        torch.manual_seed(settings.seed)
        self.model: Policy = settings.build(len(vocabulary), width, self.card.glove_width)
        known = [i for i, word in enumerate(vocabulary.words) if word in vectors]
        self.model.words.known[known] = True
        self.model.words.glove[known] = torch.tensor(
            [vectors[vocabulary.words[i]] for i in known]
        ).view(len(known), self.card.glove_width)
        self.model.prepare(vocabulary)
        if settings.init:
            load_weights(locate(settings.init), self.card, self.model)
        self.model.to(hardware.device)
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

    @property
    def parts(self) -> list[Policy]:
        return [self.model]

    def batch(self, iteration: int) -> tuple[Batch]:
        mixing = iteration < self.settings.augmented_iterations
        chosen = self._mixed[self._mixed_batches[iteration]] if mixing else self.batches[iteration]
        return (self.perturbed(chosen),)

    def perturbed(self, chosen: np.ndarray) -> Batch:
        return self._perturb(self.examples.batch(chosen, self.environment))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = self.model(self.environment, batch)
        return losses

    def validate(self, model: Policy) -> dict[str, float]:
        voters = {self.card.kind: Voter(model, self.check_examples, 1)}
        walks = navigate(self.environment, voters, Plan(self.settings.max_steps), self.hardware)
        return walk_metrics(self.environment, self.check_examples, walks)


class PretrainingTask:
    """A policy's first stage on the training split, such as being a language model of routes."""

    replayable = False

    def __init__(self, task: PolicyTask, settings: LoopSettings) -> None:
        self.model, self.card, self.parts, self._task = task.model, task.card, task.parts, task
        self._batches = LengthBatches(
            task.examples.length[: task.own], settings.batch_size, settings.seed
        )

    def batch(self, iteration: int) -> tuple[Batch]:
        return (self._task.perturbed(self._batches[iteration]),)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = self.model(self._task.environment, batch, pretraining=True)
        return losses

    @torch.no_grad()
    def validate(self, model: Policy) -> dict[str, float]:
        environment, examples = self._task.environment, self._task.check_examples
        total = tokens = 0.0
        for chosen in np.array_split(np.argsort(examples.length), -(-len(examples) // 128)):
            batch = examples.batch(chosen, environment)
            with self._task.hardware.autocast():
                total += model.pretraining_losses(environment, batch)["loss"].item() * len(chosen)
            tokens += (batch.tokens[:, 1:] != PAD).sum().item()
        return {"log_likelihood": -total / tokens}
