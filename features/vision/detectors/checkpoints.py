"""Reading published detector checkpoints without running the code that a pickle can hold."""

import codecs
import io
import pickle
from collections import OrderedDict
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch

from wayword.features.support.errors import WaywordError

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
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    # torch's own function of this name would unpickle its argument with no limits.
    "torch.storage._load_from_bytes": lambda data: _load_torch(io.BytesIO(data)),
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _DATA_ONLY.get(f"{module}.{name}".replace("numpy._core", "numpy.core"))
        if found is None:
            raise pickle.UnpicklingError(f"{module}.{name}")
        return found


def _load_pickle(stream: IO[bytes], **_: Any) -> Any:
    return _DataUnpickler(stream, encoding="latin1").load()


def _load_torch(stream: IO[bytes]) -> Any:
    """``weights_only`` refuses files from before torch 1.6, as grid-feats-vqa's may be."""
    module = SimpleNamespace(__name__=__name__, Unpickler=_DataUnpickler, load=_load_pickle)
    is_zip = stream.read(2) == b"PK"
    stream.seek(0)
    if is_zip:  # with any other loader, torch would run a TorchScript archive
        return torch.load(stream, "cpu", weights_only=True)
    return torch.load(io.BytesIO(stream.read()), "cpu", module, weights_only=False)


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return ``model``, and the hints that detectron2 reads beside it, from a .pth or .pkl file."""
    try:
        with path.open("rb") as stream:
            content = _load_pickle(stream) if path.suffix.lower() == ".pkl" else _load_torch(stream)
    except (
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        OSError,
        LookupError,
        ValueError,
        TypeError,
    ):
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
