"""Whether a step's tensors may take their shapes from the data.

Padding to fixed shapes is several times the work, and can be several times the memory. A CUDA graph
repays that, since it replays one set of shapes with no wait for the host. Nothing else does.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_forced = ContextVar("fixed shapes", default=False)


def fixed_shapes(device: torch.device) -> bool:
    """Say whether work on a device must keep to fixed shapes, and read no value on the host."""
    return device.type == "meta" or _forced.get()


@contextmanager
def forcing_fixed_shapes() -> Iterator[None]:
    """Take the path that a CUDA graph can capture, on any device."""
    token = _forced.set(True)
    try:
        yield
    finally:
        _forced.reset(token)


def round_up(size: int, multiple: int) -> int:
    """Return a padded size for one axis of a batch.

    On a CPU, oneDNN compiles a bf16 kernel for each new shape and keeps 1,024 of them. Without
    rounding, few shapes repeat, and compiling takes as long as computing.
    """
    return -(-int(size) // multiple) * multiple


class Packing:
    """Lays the entries where a mask is true end to end, as C rows, so that padding costs no work.

    Further rows may follow or lie among them, and :meth:`spread` ignores those. Under fixed shapes
    there is a row for every entry of the mask, which is the one capacity that can never overflow.

    Args:
        multiple: C is rounded up to this, so that a CPU meets its compiled kernels again.
    """

    def __init__(self, mask: Tensor, multiple: int = 1) -> None:
        self.mask, self._fixed = mask, fixed_shapes(mask.device)
        if self._fixed:
            self.index = torch.arange(mask.numel(), device=mask.device)
            return
        flat = mask.flatten()
        self.index, self._places = flat.nonzero()[:, 0], flat.cumsum(dim=0) * flat
        if extra := round_up(len(self.index), multiple) - len(self.index):
            self.index = torch.cat([self.index, self.index[:1].expand(extra)])

    def take(self, table: Tensor) -> Tensor:
        """Map a table (*mask.shape, ...) to rows (C, ...)."""
        return table.flatten(0, self.mask.ndim - 1).index_select(0, self.index)

    def spread(self, rows: Tensor, fill: float = 0) -> Tensor:
        """Map rows (C, ...) to a table (*mask.shape, ...) that has ``fill`` outside the mask."""
        if self._fixed:
            table = rows.masked_fill(~self.mask.reshape(-1, *[1] * (rows.ndim - 1)), fill)
        else:
            # A CPU gathers whole rows several times faster than it scatters them.
            filled = torch.cat([rows.new_full((1, *rows.shape[1:]), fill), rows])
            table = filled.index_select(0, self._places)
        return table.reshape(*self.mask.shape, *rows.shape[1:])


def largest(counts: Tensor, bound: int) -> int:
    """Return a width that holds all the counts: their greatest, or under fixed shapes ``bound``."""
    return bound if fixed_shapes(counts.device) else max(int(counts.max()), 1)
