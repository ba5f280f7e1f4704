"""Choosing the device and the precision."""

from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import torch

from wayword.features.support.errors import WaywordError

Record = TypeVar("Record")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of matrix products. Weights and losses stay in float32."""

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)


def has_bf16(device: torch.device) -> bool:
    """Say whether bf16 is native. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


def choose_hardware(name: str = "auto", precision: str = "auto") -> Hardware:
    """Resolve ``auto``, ``cpu``, ``cuda`` or ``cuda:N``. A GPU that is asked for must exist."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdigit()):
        raise WaywordError(f"The device must be auto, cpu, cuda or cuda:N, not {name!r}.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise WaywordError(
            f"The device {name} was asked for, and torch finds {torch.cuda.device_count()} GPUs. "
            "Check the driver and the torch build, or choose cpu."
        )
    device = torch.device(name)
    half = precision == "bf16" or (precision == "auto" and has_bf16(device))
    return Hardware(device, torch.bfloat16 if half else torch.float32)


def to_device(record: Record, device: torch.device) -> Record:
    """Move the tensors of a dataclass, without waiting for a GPU to catch up."""
    if device.type == "cpu":
        return record
    source: Any = record
    moved = {
        field.name: value.pin_memory().to(device, non_blocking=True)
        for field in fields(source)
        if isinstance(value := getattr(source, field.name), torch.Tensor)
    }
    result: Record = replace(source, **moved)
    return result
