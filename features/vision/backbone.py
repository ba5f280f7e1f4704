"""View features from a frozen timm model (KEFA's F)."""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError
from wayword.features.vision.fusion import fuse_layers
from wayword.features.vision.images import Camera

_LOAD_ERRORS = (
    RuntimeError,
    pickle.UnpicklingError,
    SafetensorError,
    EOFError,
    OSError,
    LookupError,
    AssertionError,
    TypeError,
    ValueError,
)


def _reason(error: Exception) -> str:
    if isinstance(error, pickle.UnpicklingError):
        return "it holds more than tensors"
    return " ".join(str(error).split())[:300]


def _create(name: str, config: Any, weights: Path, **size: Any) -> Any:
    import timm

    # Asked for another number of classes than the file has, timm stops checking for missing
    # weights. So the classifier is loaded too, and removed afterwards.
    head = config.classifier
    head = head if isinstance(head, str) else next(iter(head or ()), "")
    state = timm.models.load_state_dict(str(weights))
    classes = len(state.get(f"{head}.weight", ()))
    source = {"state_dict": state, "custom_load": False, "num_classes": classes, "label_offset": 0}
    model: Any = timm.create_model(
        name, pretrained=True, pretrained_cfg_overlay=source, num_classes=classes, **size
    )
    model.pretrained_cfg.pop("state_dict", None)  # a second copy of the weights
    return model.eval()


def _create_for(name: str, config: Any, weights: Path, camera: Camera) -> Any:
    if config.fixed_input_size:
        # timm resamples a transformer's position embeddings as it loads them. CLIP's ResNets load
        # only at their own size, and resample theirs as they run.
        with suppress(*_LOAD_ERRORS):
            return _create(name, config, weights, img_size=(camera.height, camera.width))
    return _create(name, config, weights)


def load_timm(name: str, weights: Path, camera: Camera, projected: bool = False) -> Any:
    """Return a float32 model, without its last layer unless ``projected``.

    Every weight must come from the file.
    """
    import timm

    config: Any = timm.get_pretrained_cfg(name)
    try:
        model = _create_for(name, config, weights, camera)
    except _LOAD_ERRORS as error:
        raise WaywordError(
            f"{weights} does not load as {name} ({_reason(error)}). Check that it is whole, and "
            "holds that model's weights."
        ) from None
    if not projected:
        model.reset_classifier(0)
    elif not model.num_classes:
        raise WaywordError(f"{weights} lacks {name}'s projection. Set views.projection = false.")
    if config.fixed_input_size:
        try:
            with torch.no_grad():
                model(torch.zeros(1, 3, camera.height, camera.width))
        except (AssertionError, RuntimeError, ValueError) as error:
            _, height, width = config.input_size
            raise WaywordError(
                f"{name} cannot look at views of {camera.width} x {camera.height} "
                f"({_reason(error)}). Set images.width = {width} and images.height = {height}."
            ) from None
    return model


class Backbone:
    """Pools whole views, with no resizing or cropping."""

    def __init__(
        self, name: str, weights: Path, camera: Camera, hardware: Hardware, projected: bool = False
    ) -> None:
        model = load_timm(name, weights, camera, projected)
        self.hardware = hardware
        self._mean, self._std = (
            255 * torch.tensor(model.pretrained_cfg[key], device=hardware.device).view(3, 1, 1)
            for key in ("mean", "std")
        )
        self._model = fuse_layers(model, hardware.device, hardware.dtype)

    @torch.inference_mode()
    def __call__(self, views: Tensor) -> Tensor:
        """Map 8-bit RGB views (n, 3, height, width) to float32 features (n, width)."""
        images = (views.contiguous(memory_format=torch.channels_last) - self._mean) / self._std
        with self.hardware.autocast():
            features: Tensor = self._model(images)
        return features.float()
