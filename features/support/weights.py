"""Model weights by name, from the Hugging Face cache or hub."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from wayword.features.support.errors import UnavailableError, WaywordError

TEXT_FILES = ("*.json", "*.txt", "*.model", "*.jinja")
"""What the settings, tokeniser and chat template of a model that writes text are kept in."""


def hub_errors() -> tuple[type[Exception], ...]:
    """Return what a failed download from the hub raises.

    Its client lets some errors of its HTTP library through, such as a proxy's refusal. Which
    library that is depends on its release, but its own HTTP error derives from that one's.
    """
    from huggingface_hub.errors import HfHubHTTPError, XetDownloadError

    return OSError, ValueError, XetDownloadError, *HfHubHTTPError.__bases__


def _cached_or_fetched(fetch: Callable[[bool], Any], name: str, download: bool) -> Path | None:
    """Prefer the cache, so that a build needs no network and its weights never change unasked."""
    with suppress(OSError, ValueError):
        return Path(fetch(True))
    if not download:
        return None
    try:
        return Path(fetch(False))
    except hub_errors() as error:
        raise UnavailableError(
            f"Cannot download {name} from huggingface.co ({type(error).__name__}). Check its name "
            "and the network, or name a local copy in the recipe."
        ) from error


def hub_file(name: str, file: str) -> Path:
    """Return one file of a model on the hub."""
    from huggingface_hub import hf_hub_download

    found = _cached_or_fetched(
        lambda local: hf_hub_download(name, file, local_files_only=local), name, True
    )
    assert found is not None
    return found


def timm_name(name: str) -> str:
    """Return a timm model's name with its exact tag: the default tag changes between releases."""
    import timm

    name = name.removeprefix("timm/")
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None:
        raise WaywordError(f"timm has no model named {name}. Use a name such as resnet152.tv_in1k.")
    return f"{config.architecture}.{config.tag}" if config.tag else name


def timm_projects(name: str) -> bool:
    """Say whether a timm model's last layer is a projection to an embedding, as CLIP's is.

    timm records such a layer as a classifier. Its real ones have ImageNet's classes, or thousands.
    """
    import timm
    from timm.data.imagenet_info import infer_imagenet_subset

    config = timm.get_pretrained_cfg(name)
    assert config is not None
    classifies = config.label_names or infer_imagenet_subset(config.to_dict())
    return 0 < config.num_classes <= 2048 and not classifies


def timm_weights(name: str, download: bool) -> Path | None:
    """Return the weights file of a timm model. None if it is still to be downloaded."""
    import timm
    from huggingface_hub import hf_hub_download

    config = timm.get_pretrained_cfg(name)
    if config is None or not (repository := config.hf_hub_id):
        raise WaywordError(f"The hub has no weights for {name}. Name a file with views.weights.")
    file = (config.hf_hub_filename or "model.safetensors").replace(
        "pytorch_model.bin", "model.safetensors"
    )
    return _cached_or_fetched(
        lambda local: hf_hub_download(repository, file, local_files_only=local), name, download
    )


def _weights(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))


def model_files(folder: Path) -> list[Path]:
    """List the settings and weights in a Hugging Face model's folder."""
    weights = _weights(folder)
    settings = [folder / "config.json", folder / "preprocessor_config.json"]
    if not weights or not all(path.is_file() for path in settings):
        raise FileNotFoundError(f"{folder} lacks config.json, preprocessor_config.json or weights.")
    return settings + weights


def captioner_files(folder: Path) -> list[Path]:
    """List the settings, processor, tokeniser and weights in an image-to-text model's folder."""
    weights = _weights(folder)
    if not weights or not (folder / "config.json").is_file():
        raise FileNotFoundError(f"{folder} lacks config.json or weights.")
    return sorted(file for pattern in TEXT_FILES for file in folder.glob(pattern)) + weights


def encoder_files(folder: Path) -> list[Path]:
    """List the settings, tokeniser and weights in a sentence encoder's folder."""
    weights = _weights(folder)
    needed = [folder / "config.json", folder / "tokenizer.json"]
    if not weights or not all(path.is_file() for path in needed):
        raise FileNotFoundError(f"{folder} lacks config.json, tokenizer.json or weights.")
    others = folder / "tokenizer_config.json", folder / "1_Pooling/config.json"
    return [*needed, *(path for path in others if path.is_file()), *weights]


def hub_model(
    name: str,
    download: bool,
    files: Callable[[Path], list[Path]] = model_files,
    patterns: Sequence[str] = ("*.json",),
) -> Path | None:
    """Return the folder of a Hugging Face model. None if it is still to be downloaded.

    Its weights are downloaded, and the files that match ``patterns``. ``files`` must accept them.
    """
    from huggingface_hub import snapshot_download

    def fetch(local: bool) -> Path:
        folder = Path(
            snapshot_download(
                name, allow_patterns=[*patterns, "*.safetensors"], local_files_only=local
            )
        )
        if not local and not any(folder.glob("*.safetensors")):
            snapshot_download(name, allow_patterns=["pytorch_model*.bin"])
        files(folder)
        return folder

    return _cached_or_fetched(fetch, name, download)
