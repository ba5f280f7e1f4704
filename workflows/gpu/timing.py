"""How long an iteration takes, and for what share of that time the GPU works."""

import time
from typing import NamedTuple

import torch
from torch.profiler import DeviceType, ProfilerActivity, profile

from wayword.training.engine.trainer import Trainer

_PROFILED = 10
"""The iterations whose kernels are summed."""


class Pace(NamedTuple):
    seconds: float
    """Of one iteration."""
    busy: float | None
    """The share of that time in which a kernel runs. None on a CPU."""
    gigabytes: float | None
    """The most of the GPU's memory that torch held, the features included. None on a CPU."""


def _seconds_per_iteration(trainer: Trainer, seconds: float) -> float:
    """Train for about this long, and at least once."""
    began = time.perf_counter()
    first = trainer.iteration
    loss = trainer.step()["loss"]
    while time.perf_counter() - began < seconds:
        loss = trainer.step()["loss"]
    loss.item()  # waits for the GPU to catch up
    return (time.perf_counter() - began) / (trainer.iteration - first)


def _kernel_seconds(trainer: Trainer) -> float:
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(_PROFILED):
            trainer.step()
        torch.cuda.synchronize(trainer.hardware.device)
    microseconds = sum(
        event.time_range.elapsed_us()
        for event in profiler.events() or ()
        if event.device_type == DeviceType.CUDA and not event.is_user_annotation
    )
    return float(microseconds) / 1e6 / _PROFILED


def pace(trainer: Trainer, seconds: float) -> Pace:
    """Time iterations for ``seconds``, after as long a warm-up, in which graphs are captured.

    The kernels are profiled afterwards, since profiling slows the host.
    """
    device = trainer.hardware.device
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    _seconds_per_iteration(trainer, seconds)
    each = _seconds_per_iteration(trainer, seconds)
    if device.type != "cuda":
        return Pace(each, None, None)
    return Pace(each, _kernel_seconds(trainer) / each, torch.cuda.max_memory_reserved(device) / 1e9)
