"""Whether a step's tensors may take their shapes from the data.

Padding to fixed shapes is several times the work, and can be several times the memory. A CUDA graph
repays that, since it replays one set of shapes with no wait for the host. Nothing else does.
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
    return device.type == "meta" or _forced.get()


@contextmanager
def forcing_fixed_shapes() -> Iterator[None]:
    """Take the path that a CUDA graph can capture, on any device."""
    token = _forced.set(True)
    try:
        yield
    finally:
        _forced.reset(token)
