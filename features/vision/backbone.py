"""View features from a frozen timm model (KEFA's F)."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wayword.features.support.devices import Hardware
from wayword.features.support.errors import WaywordError
from wayword.features.vision.fusion import fuse_layers
from wayword.features.vision.images import Camera


def load_timm(name: str, weights: Path, camera: Camera) -> Any:
    """Return a model without its classifier, in float32. Every weight must come from the file."""
    import timm
    from safetensors import SafetensorError

    config = timm.get_pretrained_cfg(name)
    # Transformers are built for one size, and timm resamples their position embeddings.
    sized: dict[str, Any] = (
        {"img_size": (camera.height, camera.width)} if config and config.fixed_input_size else {}
    )
    try:
        # Asked for another number of classes than the file has, timm stops checking for missing
        # weights. So the classifier is loaded too, and removed afterwards.
        head = config.classifier if config else None
        head = head if isinstance(head, str) else next(iter(head or ()), "")
        state = timm.models.load_state_dict(str(weights))
        classes = len(state.get(f"{head}.weight", ()))
        source = {
            "state_dict": state,
            "custom_load": False,
            "num_classes": classes,
            "label_offset": 0,
        }
        model: Any = timm.create_model(
            name, pretrained=True, pretrained_cfg_overlay=source, num_classes=classes, **sized
        )
    except (
        RuntimeError,
        pickle.UnpicklingError,
        SafetensorError,
        EOFError,
        OSError,
        LookupError,
        AssertionError,
        TypeError,
    ) as error:
        reason = (
            "it holds more than tensors"
            if isinstance(error, pickle.UnpicklingError)
            else " ".join(str(error).split())[:300]
        )
        raise WaywordError(
            f"{weights} does not load as {name} at {camera.width} x {camera.height} ({reason}). "
            "Check that it is whole, and holds that model's weights."
        ) from None
    model.reset_classifier(0)
    model.pretrained_cfg.pop("state_dict", None)  # a second copy of the weights
    return model.eval()


class Backbone:
    """Pools whole views, with no resizing or cropping."""

    def __init__(self, name: str, weights: Path, camera: Camera, hardware: Hardware) -> None:
        model = load_timm(name, weights, camera)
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
