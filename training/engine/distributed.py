"""Several processes that train one model, as ``torchrun`` starts them.

Each takes a share of every batch, and their gradients are averaged. Rank 0 alone validates and
writes. In a single process, every function here does the obvious thing and loads no torch.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_PATIENCE = timedelta(hours=12)
"""The others wait while rank 0 validates, labels routes, or waits for a run's lock."""
_pass = ContextVar("pass", default=(0, 1))


def _group() -> Any:
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_initialized() else None


def rank() -> int:
    return int(group.get_rank()) if (group := _group()) else 0


def world_size() -> int:
    return int(group.get_world_size()) if (group := _group()) else 1


@contextmanager
def in_pass(number: int, passes: int) -> Iterator[None]:
    """Under gradient accumulation, say which part of this process's share is being taken."""
    token = _pass.set((number, passes))
    try:
        yield
    finally:
        _pass.reset(token)


def share() -> tuple[int, int]:
    """Return which share of a batch is to be taken now, and how many shares there are."""
    number, passes = _pass.get()
    return rank() + number * world_size(), passes * world_size()


@contextmanager
def joined() -> Iterator[None]:
    """Join the other processes, if the environment says that there are any."""
    if os.environ.get("WORLD_SIZE", "1") == "1" or _group():
        yield
        return
    import torch

    if os.environ.get("LOCAL_WORLD_SIZE") == os.environ["WORLD_SIZE"] and sys.platform == "linux":
        for library in ("GLOO", "NCCL"):
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", "lo")
    # Flags always go by gloo, so that agreeing on one never waits for a GPU. NCCL takes no GPU
    # until it is given a tensor on one.
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    torch.distributed.init_process_group(backend, timeout=_PATIENCE)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


def any_process(flag: bool) -> bool:
    """Wait for all the processes, and say whether any of them raised a flag."""
    if world_size() == 1:
        return flag
    import torch

    _group().all_reduce(flags := torch.tensor(int(flag)))
    return bool(flags)


def barrier() -> None:
    """Wait for all the processes."""
    any_process(False)


def as_leader_sees(reason: str | None) -> str | None:
    """Give all processes rank 0's verdict on whether a step is stale. They look at other times."""
    return (reason or "stale") if any_process(rank() == 0 and reason is not None) else None


def all_reduce(own: "Tensor") -> "Tensor":
    """Return a tensor's sum over the processes."""
    if world_size() == 1:
        return own
    total = own.detach().float().clone()
    _group().all_reduce(total)
    return total
