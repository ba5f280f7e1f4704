"""Which of a policy's training instructions each iteration takes, and who teaches them."""

import math
from collections.abc import Sequence

import numpy as np

from wayword.features.geometry import Ints
from wayword.features.support.errors import WaywordError
from wayword.training.engine.task import LengthBatches
from wayword.training.policy.settings import BasePolicySettings, TeacherName


class Mixture:
    """The batches of a policy that trains on several splits.

    Args:
        lengths: (E,) the words of each instruction.
        sizes: Each part's split and its number of instructions, in the order of ``lengths``.
    """

    def __init__(
        self, settings: BasePolicySettings, lengths: Ints, sizes: Sequence[tuple[str, int]]
    ) -> None:
        names = list(dict.fromkeys(split for split, _ in sizes))
        split_of = np.repeat([names.index(split) for split, _ in sizes], [n for _, n in sizes])
        pools = [np.flatnonzero(split_of == number) for number in range(len(names))]
        if settings.splits:
            if empty := [name for name, pool in zip(names, pools, strict=True) if not len(pool)]:
                raise WaywordError(f"{settings.name}.splits has {empty[0]}, which is empty.")
            order = _interleaved([settings.splits[name] for name in names], settings.iterations)
            self._teachers = [settings.teachers.get(name) for name in names]
        else:
            repeats = np.where(split_of == 0, settings.train_repeats, 1)
            pools = [pools[0], np.repeat(np.arange(len(lengths)), repeats)]
            order = (np.arange(settings.iterations) < settings.augmented_iterations).astype(int)
            self._teachers = [None, None]
        self._pools, self._order = pools, order
        size, seed = settings.batch_size, settings.seed
        self._batches = [LengthBatches(lengths[pool], size, seed) for pool in pools]
        self._numbers = np.arange(len(order))
        """The number of each iteration's batch in its pool."""
        for pool in range(len(pools)) if settings.splits else ():
            self._numbers[order == pool] = np.arange(np.count_nonzero(order == pool))

    def __getitem__(self, iteration: int) -> tuple[Ints, TeacherName | None]:
        """Return an iteration's instructions, and their teacher if it is not the policy's own."""
        iteration %= len(self._order)  # a timing may run for longer than the recipe
        pool = self._order[iteration]
        chosen = self._batches[pool][int(self._numbers[iteration])]
        return self._pools[pool][chosen], self._teachers[pool]


def _interleaved(weights: Sequence[float], count: int) -> Ints:
    """Return ``count`` places in ``weights``. Each recurs at even intervals, by its weight."""
    shares = [weight / sum(weights) for weight in weights]
    times = [(np.arange(math.ceil(share * count) + 1) + 0.5) / share for share in shares]
    places = np.repeat(np.arange(len(times)), [len(each) for each in times])
    return places[np.concatenate(times).argsort(kind="stable")[:count]]
