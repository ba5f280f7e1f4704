"""What the training loop needs of a model and its data, and which examples it trains on when."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from wayword.features.geometry import Ints
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.store.view_source import view_source
from wayword.features.support.devices import Hardware, choose_hardware
from wayword.features.support.locations import locate
from wayword.features.text import Vocabulary
from wayword.training.engine import distributed
from wayword.training.engine.checkpoints import ModelCard, load_checkpoint, load_weights, read_by
from wayword.training.engine.losses import Losses
from wayword.training.engine.settings import ModelSettings

# Sorting within pools, not the whole epoch, keeps each batch's members changing.
_POOL_BATCHES = 32
Arguments = tuple[Any, ...]
"""Records of tensors on the host, and plain values that a step may branch on."""


class LengthBatches:
    """Each epoch covers every example once, in batches of like length that need little padding.

    A batch depends on the seed and the iteration alone. Each process, and each pass of gradient
    accumulation, is given its share of it.
    """

    def __init__(self, lengths: Ints, batch_size: int, seed: int) -> None:
        self._lengths, self._size, self._seed = lengths, batch_size, seed
        self._per_epoch = -(-len(lengths) // batch_size)
        self._epoch = -1
        self._batches: list[Ints] = []

    def __getitem__(self, iteration: int) -> Ints:
        epoch, number = divmod(iteration, self._per_epoch)
        if epoch != self._epoch:
            random = np.random.default_rng([self._seed, epoch])
            order = random.permutation(len(self._lengths))
            pool = np.arange(len(order)) // (_POOL_BATCHES * self._size)
            order = order[np.lexsort((self._lengths[order], pool))]
            batches = np.split(order, range(self._size, len(order), self._size))
            self._epoch = epoch
            self._batches = [batches[i] for i in random.permutation(len(batches))]
        whole, (own, shares) = self._batches[number], distributed.share()
        # An epoch's last batch may be too small to give every share an example.
        return np.resize(whole, max(len(whole), shares))[own::shares]


class Task:
    """A model with its data. A subclass reads its own inputs, and then builds and starts it."""

    settings: Any
    replayable = False
    """Whether, under fixed shapes, ``losses`` never waits for the device, uploads nothing, and
    launches the same kernels for all batches of the same shapes and plain values."""

    def __init__(
        self, snapshot: Snapshot, settings: ModelSettings, hardware: Hardware | None
    ) -> None:
        self.settings, self.snapshot = settings, snapshot
        self.hardware = hardware or choose_hardware(settings.device, settings.precision)
        self.device = self.hardware.device
        if settings.init:  # it then reads the views that the checkpoint was trained on
            init = locate(settings.init)
            self.snapshot = read_by(init, load_checkpoint(init)[0], snapshot)
        self.training = load_split(snapshot, settings.train_split)
        self.checking = load_split(snapshot, settings.select_split)
        instructions = (text for episode in self.training for text in episode.instructions)
        self.vocabulary = Vocabulary.count(instructions, settings.min_count)

    def build(self, glove_width: int) -> None:
        """Make the model's card, and its network with the seed's first weights."""
        settings, words = self.settings, list(self.vocabulary.words)
        values, views = settings.model_dump(mode="json"), view_source(self.snapshot)
        self.card = ModelCard(settings.kind, values, self.snapshot.id, words, views, glove_width)
        torch.manual_seed(settings.seed)
        self.model = settings.build(len(words), views["width"], glove_width)

    def start(self, load: Callable[[Path, ModelCard, Any], None] = load_weights) -> None:
        """Have ``load`` give the network the weights of any ``init``, and move it to its device."""
        if self.settings.init:
            load(locate(self.settings.init), self.card, self.model)
        self.model.to(self.device)

    @property
    def parts(self) -> list[nn.Module]:
        """Those whose gradients are clipped separately."""
        return [self.model]

    def batch(self, iteration: int) -> Arguments:
        """Return the arguments of ``losses`` for an iteration counted from 0."""
        raise NotImplementedError

    def losses(self, *batch: Any, **_: Any) -> Losses:
        """Return ``loss``, and other values to log."""
        raise NotImplementedError

    def validate(self, model: Any) -> dict[str, float]:
        """Return metrics on the validation split."""
        raise NotImplementedError
