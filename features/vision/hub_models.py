"""Loading a Hugging Face model from a folder, with every weight and none of the folder's code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wayword.features.support.errors import WaywordError, listing


@contextmanager
def loading(folder: Path, what: str) -> Iterator[None]:
    """Blame the folder for what transformers raises in the block. ``what`` it should hold."""
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        reason = " ".join(str(error).split())[:200]
        raise WaywordError(f"{folder} does not load as {what} ({reason}).") from None


def load_whole(auto_class: Any, folder: Path, dtype: object = "float32") -> Any:
    """Return a model. transformers only warns of missing weights, and draws them."""
    model, report = auto_class.from_pretrained(
        folder, dtype=dtype, trust_remote_code=False, output_loading_info=True
    )
    # An encoder's pooler is often left out of a checkpoint, and is never run here.
    missing = (key for key in report["missing_keys"] if ".pooler." not in key)
    if lost := [*missing, *map(str, report["mismatched_keys"])]:
        raise WaywordError(
            f"{folder} lacks weights of the model: {listing(sorted(lost), 3)}. Use a trained one."
        )
    return model
