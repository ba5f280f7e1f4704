"""Which examples each iteration trains on. It depends on the seed and the iteration alone."""

import numpy as np

from wayword.features.geometry import Ints
from wayword.training.engine import distributed

# Sorting within pools, not the whole epoch, keeps each batch's members changing.
_POOL_BATCHES = 32


def round_up(size: int, multiple: int) -> int:
    """Return a padded size for one axis of a batch.

    On a CPU, oneDNN compiles a bf16 kernel for each new shape and keeps 1,024 of them. Without
    rounding, few shapes repeat, and compiling takes as long as computing.
    """
    return -(-int(size) // multiple) * multiple


class LengthBatches:
    """Each epoch covers every example once, in batches of like length that need little padding.

    With several processes, each is given its share of a batch.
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
        whole, processes = self._batches[number], distributed.world_size()
        # An epoch's last batch may be too small to give every process an example.
        return np.resize(whole, max(len(whole), processes))[distributed.rank() :: processes]
