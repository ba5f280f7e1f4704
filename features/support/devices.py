"""Choosing the device and the precision."""

import os
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, TypeVar, cast

import torch

from wayword.features.support.errors import WaywordError

Record = TypeVar("Record")


def _kind(device: torch.device) -> str:
    """Name a device as autocast does. It does not know meta, on which it has nothing to do."""
    return "cpu" if device.type == "meta" else device.type


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of matrix products. Weights and losses stay in float32."""

    def autocast(self) -> torch.autocast:
        return torch.autocast(_kind(self.device), torch.bfloat16, self.dtype == torch.bfloat16)


def uncached_autocast(device: torch.device) -> torch.autocast:
    """Keep autocast as it is, for work without gradients in the middle of an iteration.

    Weights that autocast caches without gradients would get none in the pass that follows.
    """
    enabled = torch.is_autocast_enabled(_kind(device))
    return torch.autocast(_kind(device), torch.bfloat16, enabled, cache_enabled=False)


def has_bf16(device: torch.device) -> bool:
    """Say whether bf16 is native. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


def choose_hardware(name: str = "auto", precision: str = "auto") -> Hardware:
    """Resolve ``auto``, ``cpu``, ``cuda`` or ``cuda:N``. A GPU that is asked for must exist.

    Under ``torchrun``, ``cuda`` is the process's own GPU.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdigit()):
        raise WaywordError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise WaywordError(
            f"The device {name} was asked for, and torch finds {torch.cuda.device_count()} GPUs. "
            "Check the driver and the torch build, or choose cpu."
        )
    device = torch.device(name)
    if kind == "cuda" and "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(device)
    half = precision == "bf16" or (precision == "auto" and has_bf16(device))
    return Hardware(device, torch.bfloat16 if half else torch.float32)


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Put host values on a device. From pinned memory, that does not wait for a GPU to catch up."""
    tensor = torch.as_tensor(values, dtype=dtype)
    if device.type == "cuda" and tensor.is_cpu:
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def leaves(record: Any) -> list[Any]:
    """List the tensors and plain values in nested dataclasses and tuples."""
    if is_dataclass(record):
        record = tuple(getattr(record, field.name) for field in fields(record))
    if isinstance(record, tuple):
        return [leaf for part in record for leaf in leaves(part)]
    return [record]


def to_device(record: Record, device: torch.device) -> Record:
    """Upload the tensors in nested dataclasses and tuples."""
    moved: Any = record
    if isinstance(moved, torch.Tensor):
        moved = upload(moved, device)
    elif is_dataclass(moved) and not isinstance(moved, type):
        names = [field.name for field in fields(moved)]
        moved = replace(moved, **{name: to_device(getattr(moved, name), device) for name in names})
    elif isinstance(moved, tuple):
        # A named tuple is made by its class's own method.
        make = getattr(type(moved), "_make", tuple)
        moved = make(to_device(part, device) for part in moved)
    return cast(Record, moved)
