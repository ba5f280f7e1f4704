"""A stand-in for a GPU that computes on the CPU, and keeps a GPU's rules about where tensors are.

Inside :class:`SimulatedGpu`, tensors made for ``DEVICE`` say that they are not on the CPU, so code
takes its GPU branches. Mixing them with the host's raises, as CUDA would. Calls that would make the
host wait are counted, and so are the operators, each of which launches at least one kernel.
"""

from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.nn.utils import clip_grad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

DEVICE = torch.device("cpu", 1)
"""torch takes it for the CPU, so autocast and the optimisers work as they are."""

_READS = {
    *("item", "tolist", "cpu", "__bool__", "__int__", "__float__", "__index__", "equal"),
    *("nonzero", "argwhere", "unique", "masked_select", "bincount"),
}
_INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as"}


class WrongDevice(RuntimeError):
    pass


def _tensors(values) -> list[Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _on_host(tensor: Tensor) -> bool:
    # What autograd makes is never seen here, so it is the host's tensors that carry a mark.
    with torch._C.DisableTorchFunction():
        return hasattr(tensor.untyped_storage(), "host")


def _to_host(values):
    with torch._C.DisableTorchFunction():
        for tensor in _tensors(values):
            tensor.untyped_storage().host = True
    return values


class SimulatedGpu(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.waits: Counter[str] = Counter()

    def __enter__(self):
        from_numpy, load, backward = torch.from_numpy, torch.load, BackwardCFunction.apply

        def watched_backward(*arguments):
            # A mode is off inside a call that it has intercepted, as all of a backward pass is.
            with torch.overrides._enable_torch_function():
                torch.overrides._push_mode(self)
                try:
                    return backward(*arguments)
                finally:
                    torch.overrides._pop_mode()

        def by_device(*given):
            return {(DEVICE, dtype): found for (_, dtype), found in grouped(*given).items()}

        # Clipping asks C++ where its tensors are, which does not know of the stand-in.
        grouped, self._patches = clip_grad._group_tensors_by_device_and_dtype, ExitStack()
        for owner, name, new in (
            (torch, "from_numpy", lambda array: _to_host(from_numpy(array))),
            (torch, "load", lambda *given, **options: _to_host(load(*given, **options))),
            (clip_grad, "_group_tensors_by_device_and_dtype", by_device),
            (BackwardCFunction, "apply", watched_backward),
        ):
            self._patches.enter_context(patch.object(owner, name, new))
        return super().__enter__()

    def __exit__(self, *failure):
        self._patches.close()
        return super().__exit__(*failure)

    def _moved(self, function, arguments, options) -> Tensor:
        source, result = arguments[0], function(*arguments, **options)
        places = [a for a in (*arguments[1:], options.get("device")) if isinstance(a, _PLACES)]
        was = _on_host(source)
        host = was if not places else _is_host(places[0])
        if host != was:
            result = result.clone()
            self.waits["to"] += host or not options.get("non_blocking")
        return _to_host(result) if host else result

    def _check(self, name: str, arguments, given: list[Tensor]) -> None:
        # CUDA takes a single number from the host, and also indices, which it waits to upload.
        strays = [tensor for tensor in given if _on_host(tensor) and tensor.ndim]
        if name in _INDEXING and not (indices := _tensors(arguments[1])):
            # Assigning to a slice is a copy, which may come from the host.
            self.waits[name] += bool(strays)
            return
        if name in _INDEXING:
            self.waits[name] += any(i.dtype == torch.bool or _on_host(i) for i in indices)
            strays = [tensor for tensor in strays if all(tensor is not i for i in indices)]
        if name in ("numpy", "__array__") or (strays and name not in _MAY_MIX):
            raise WrongDevice(f"{name} was given tensors on the wrong device.")
        self.waits[name] += name in _READS or (name == "new_tensor")

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.__name__
        if name == "__get__":
            asked = function.__self__.__name__ if hasattr(function.__self__, "__name__") else ""
            if asked in ("device", "is_cpu") and not _on_host(arguments[0]):
                return DEVICE if asked == "device" else False
            return function(*arguments)
        if name == "pin_memory":
            return arguments[0]
        if name == "to":
            return self._moved(function, arguments, options)
        given = _tensors((arguments, options))
        host = all(map(_on_host, given))
        if not host:
            self._check(name, arguments, given)
        if options.get("device") is not None:
            host = _is_host(options["device"])
            self.waits[name] += not host and name in ("tensor", "as_tensor")
        result = function(*arguments, **options)
        if name == "cpu":
            return _to_host(result.clone())
        return _to_host(result) if host else result


_PLACES = torch.device, Tensor


def _is_host(place) -> bool:
    return _on_host(place) if isinstance(place, Tensor) else torch.device(place) != DEVICE


class Launches(TorchDispatchMode):
    """Counts operators, without those that only view or allocate a tensor."""

    count = 0

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name = operator.__name__
        self.count += not (operator.is_view or "empty" in name or "_unsafe_view" in name)
        return operator(*arguments, **(options or {}))
