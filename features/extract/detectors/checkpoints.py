"""Reading published detector checkpoints without running the code that a pickle can hold."""

import codecs
import io
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wayword.features.errors import WaywordError

_REBUILD_ARRAY = np.empty(0).__reduce__()[0]
_REBUILD_SCALAR = np.float32(0).__reduce__()[0]
_REBUILD_FROM_BUFFER = np.empty(1).__reduce_ex__(5)[0]

_DATA_ONLY: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": codecs.encode,
    "numpy.ndarray": np.ndarray,
    "numpy.dtype": np.dtype,
    "numpy.core.multiarray._reconstruct": _REBUILD_ARRAY,
    "numpy.core.multiarray.scalar": _REBUILD_SCALAR,
    "numpy.core.numeric._frombuffer": _REBUILD_FROM_BUFFER,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
    # torch's own function of this name would unpickle its argument with no limits.
    "torch.storage._load_from_bytes": lambda data: torch.load(
        io.BytesIO(data), "cpu", weights_only=True
    ),
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (
            found := _DATA_ONLY.get(f"{module}.{name}".replace("numpy._core", "numpy.core"))
        ) is None:
            raise pickle.UnpicklingError(f"{module}.{name}")
        return found


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return ``model``, and the hints that detectron2 reads beside it, from a .pth or .pkl file."""
    try:
        if path.suffix.lower() == ".pkl":
            with path.open("rb") as stream:
                content = _DataUnpickler(stream, encoding="latin1").load()
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, TypeError):
        content = None
    if not isinstance(content, dict):
        raise WaywordError(
            f"{path} is cut short, or holds more than arrays and plain values, and Wayword never "
            "runs code from a checkpoint. Download it again, or save its weights alone."
        )
    if isinstance(content.get("model"), dict):
        return content
    if path.suffix.lower() != ".pkl":
        return {"model": content}
    # A bare pickle of arrays is in Caffe2's naming.
    blobs = {k: v for k, v in content.get("blobs", content).items() if not k.endswith("_momentum")}
    return {"model": blobs, "__author__": "Caffe2", "matching_heuristics": True}
