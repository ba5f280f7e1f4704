"""Whether a step's tensors may take their shapes from the data.

A CPU is fastest on exactly the values that count. A GPU is fastest on a few fixed shapes, since
learning a size makes the host wait for it, and a CUDA graph replays one set of shapes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

MAX_SHAPES = 16
"""The most sets of shapes that a run of one of Wayword's own models meets."""

_forced = ContextVar("fixed shapes", default=False)


def fixed_shapes(device: torch.device) -> bool:
    """Say whether work on a device must keep to fixed shapes, and read no value on the host."""
    return device.type != "cpu" or _forced.get()


@contextmanager
def forcing_fixed_shapes() -> Iterator[None]:
    """Have a CPU take a GPU's path, so that the two can be compared."""
    token = _forced.set(True)
    try:
        yield
    finally:
        _forced.reset(token)
