"""What a CUDA graph would hold, found on meta tensors.

A meta tensor has a shape and no values, so torch itself refuses a host read, and any shape that
depends on data. :class:`Capture` refuses what else a graph cannot hold, and lists the launches.
"""

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from wayword.features.support.devices import Hardware

MAX_SHAPES = 16
"""The most sets of shapes that a run of one of Wayword's own models may meet."""
META = Hardware(torch.device("meta"), torch.float32)

# This updates its arguments in place and returns nothing, and torch has no meta kernel for it.
torch.library.impl("aten::_fused_adam_.tensor_lr", "meta", lambda *arguments, **options: None)


class NotCapturable(RuntimeError):
    pass


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


class _NoUploads(TorchFunctionMode):
    """Refuses Python's values where CUDA would copy them from the host."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = function.__name__
        if name in ("tensor", "as_tensor", "new_tensor") and not isinstance(arguments[-1], Tensor):
            raise NotCapturable(f"{name} uploads values")
        if name in ("__getitem__", "__setitem__"):
            index = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            if any(isinstance(part, list | np.ndarray) for part in index):
                raise NotCapturable("a list or an array, as an index, is uploaded")
            masks = [part.dtype == torch.bool for part in _tensors(index)]
            if name == "__setitem__" and masks:
                is_number = not isinstance(arguments[2], Tensor)
                # One mask and a number make a masked_fill_.
                if is_number and masks != [True]:
                    raise NotCapturable("a number that is assigned by indices is uploaded")
                if any(masks) and not is_number:
                    raise NotCapturable("assigning by a mask counts its elements on the host")
        return function(*arguments, **(options or {}))


class Capture(TorchDispatchMode):
    """Lists each operator with its arguments' shapes and plain values, in ``launches``."""

    def __enter__(self):
        self.launches = []
        self._uploads = _NoUploads().__enter__()
        return super().__enter__()

    def __exit__(self, *failure):
        self._uploads.__exit__(*failure)
        return super().__exit__(*failure)

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        result = operator(*arguments, **(options or {}))
        on_host = [tensor for tensor in _tensors((arguments, options, result)) if tensor.is_cpu]
        # A kernel takes a single number from the host as an argument, but a graph draws none anew.
        is_random = torch.Tag.nondeterministic_seeded in operator.tags
        if any(tensor.ndim or is_random for tensor in on_host):
            raise NotCapturable(f"{operator} works on the host")
        if operator.namespace != "profiler":
            given = [getattr(a, "shape", a) for a in tree_leaves((arguments, options))]
            self.launches.append((operator, given))
        return result
