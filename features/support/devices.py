"""Choosing the device and the precision."""

import logging
import math
from dataclasses import dataclass, fields, replace
from types import SimpleNamespace
from typing import Any, TypeVar

import torch

from wayword.features.support.errors import WaywordError

log = logging.getLogger(__name__)

Record = TypeVar("Record")

_HOST = torch.device("cpu")
_GPU_SHARE = 0.6
"""The most of a GPU's free memory that a table may take. Training needs the rest."""


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype
    """Of matrix products. Weights and losses stay in float32."""

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16)


def uncached_autocast(device: torch.device) -> torch.autocast:
    """Keep autocast as it is, for work without gradients in the middle of an iteration.

    Weights that autocast caches without gradients would get none in the pass that follows.
    """
    enabled = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)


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


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """Put host values on a device. From pinned memory, that does not wait for a GPU to catch up."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor if device == _HOST else tensor.pin_memory().to(device, non_blocking=True)


def to_device(record: Record, device: torch.device) -> Record:
    """Upload the tensors of a dataclass."""
    source: Any = record
    moved = {
        field.name: upload(value, device)
        for field in fields(source)
        if isinstance(value := getattr(source, field.name), torch.Tensor)
    }
    result: Record = replace(source, **moved)
    return result


def large_table(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """Return an empty tensor for a device. One that would crowd a GPU lies in pinned host memory.

    CUDA's unified addressing lets kernels read pinned memory in place. So the result is a CUDA
    tensor either way, and only the rows that a batch gathers cross the bus.
    """
    size = math.prod(shape) * dtype.itemsize
    if device.type != "cuda" or size <= _GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
        return torch.empty(shape, dtype=dtype, device=device)
    log.info("The features' %.1f GB stay in pinned host memory, to spare the GPU's.", size / 1e9)
    with torch.cuda.device(device):
        pinned = torch.empty(size, dtype=torch.uint8, pin_memory=True)
        layout = {"shape": (size,), "typestr": "|u1", "data": (pinned.data_ptr(), False)}
        # The new tensor keeps this object alive, and with it the memory.
        owner = SimpleNamespace(pinned=pinned, __cuda_array_interface__=layout | {"version": 2})
        return torch.as_tensor(owner, device=device).view(dtype).view(shape)
