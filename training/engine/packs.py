"""Packed models: a folder, in the Hugging Face hub's conventions, that needs no work folder.

``config.json`` holds the model's card and the hash of each other file, so its own hash names the
whole model. Nothing in the folder is code or a pickle.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wayword.features.support.errors import DamageError, UnavailableError, WaywordError
from wayword.features.support.files import check_format, fingerprint, publish_json, publishing
from wayword.features.support.locations import Place, reach
from wayword.features.support.versions import versions

FORMAT = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
INPUTS = "inputs.safetensors"
CARD = "README.md"
_LIBRARY = "wayword"
_HUB = "hf://"
_MAX_CONFIG_BYTES = 64 << 20


def _damaged(file: Path, fault: str) -> DamageError:
    return DamageError(
        f"The packed model's {file} {fault}. Copy or download the whole folder again. If it came "
        "by git, run `git lfs pull`."
    )


def is_pack(path: Path) -> bool:
    """Say whether a path is a model's folder, or its ``config.json``, and no run's folder."""
    return path.name == CONFIG or any((path / name).is_file() for name in (CONFIG, WEIGHTS))


def config_file(pack: Path) -> Path:
    file = pack if pack.name == CONFIG else pack / CONFIG
    if not file.is_file():
        raise _damaged(file, "is missing")
    return file


def read_config(pack: Path) -> dict[str, Any]:
    """Return a pack's ``config.json``, refusing one that is another library's, newer or changed."""
    with (file := config_file(pack)).open("rb") as stream:
        try:
            config = json.loads(stream.read(_MAX_CONFIG_BYTES))
        except (ValueError, RecursionError):
            raise _damaged(file, "is not whole JSON") from None
    if not isinstance(config, dict) or config.get("library_name") != _LIBRARY:
        raise WaywordError(f"{file} is not Wayword's. Give a folder that `wayword pack` wrote.")
    check_format(config.get("format"), FORMAT, file)
    if config.get("digest") != fingerprint({k: v for k, v in config.items() if k != "digest"}):
        raise _damaged(file, "has changed since it was packed")
    return config


def _checked(pack: Path, config: Mapping[str, Any], name: str) -> bytes:
    file = config_file(pack).parent / name
    if not file.is_file():
        raise _damaged(file, "is missing")
    content = file.read_bytes()
    if name.endswith(CONFIG):  # whose line ends Git for Windows changes
        content = content.replace(b"\r\n", b"\n")
    if hashlib.sha256(content).hexdigest() != config["files"].get(name):
        raise _damaged(file, "is cut short or changed")
    return content


def read_pack(pack: Path) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Return the card, the weights and the bundled inputs that :func:`write_pack` was given."""
    from safetensors.torch import load

    config = read_config(pack)
    weights, tensors = (load(_checked(pack, config, name)) for name in (WEIGHTS, INPUTS))
    return config["card"], weights, config["inputs"] | tensors


def packed_helper(pack: Path, name: str) -> Path | None:
    """Return the model that a pack's decoding asks, such as its ``follower``, if it has one."""
    config = read_config(pack)
    if f"{name}/{CONFIG}" not in config["files"]:
        return None
    _checked(pack, config, f"{name}/{CONFIG}")
    return config_file(pack).parent / name


def write_pack(
    folder: Path,
    card: Mapping[str, Any],
    weights: Mapping[str, Any],
    inputs: Mapping[str, Any],
    helpers: list[str],
) -> None:
    """Write a model's files. ``inputs`` are tensors and JSON values, by name.

    ``helpers`` name the folders inside it that other models have been packed in.
    """
    import torch
    from safetensors.torch import save

    tensors = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor)}
    contents = {f"{name}/{CONFIG}": (folder / name / CONFIG).read_bytes() for name in helpers}
    for name, values in ((WEIGHTS, weights), (INPUTS, tensors)):
        # safetensors refuses tensors that share memory, as tied weights do.
        copies = {key: tensor.cpu().contiguous().clone() for key, tensor in values.items()}
        contents[name] = save(copies, {"format": "pt"})
        with publishing(folder / name) as temporary:
            temporary.write_bytes(contents[name])
    config = {
        "library_name": _LIBRARY,
        "format": FORMAT,
        "versions": versions(),
        "files": {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()},
        "card": card,
        "inputs": {name: value for name, value in inputs.items() if name not in tensors},
    }
    publish_json(folder / CONFIG, config | {"digest": fingerprint(config)})


def find_model(place: Place) -> Path:
    """Return a model's path. ``hf://owner/name``, with an optional ``@revision``, is downloaded."""
    if not (isinstance(place, str) and place.lower().startswith(_HUB)):
        return reach(place)
    from huggingface_hub import snapshot_download

    from wayword.features.support.weights import hub_errors

    name, _, revision = place[len(_HUB) :].strip("/").partition("@")
    patterns = [f"*{file}" for file in (CONFIG, WEIGHTS, INPUTS)]
    try:
        return Path(snapshot_download(name, revision=revision or None, allow_patterns=patterns))
    except hub_errors() as error:
        raise UnavailableError(
            f"Cannot download {place} ({type(error).__name__}). Write hf://owner/name, and check "
            "the network. For a private model, run `hf auth login`."
        ) from error
