"""A language model's folder, and the record in it of the prompts that it was tuned on."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import check_format, file_digest, fingerprint, read_record
from wayword.features.support.locations import Place
from wayword.features.support.records import read_json
from wayword.features.support.weights import TEXT_FILES, captioner_files, hub_file, hub_model
from wayword.training.engine.packs import CONFIG, find_model

RECORD = "wayword_agent.json"
"""Its name in a model's folder."""
_FORMAT = 1


class TuningRecord(BaseModel):
    """`wayword export-chats` writes it beside the chats."""

    format: int = _FORMAT
    role: Literal["follower", "speaker"]
    template: str
    """Its whole text, so that a later release's wording cannot take its place."""
    scans: list[str]
    """Those that the chats lie in."""
    sources: dict[str, Any]
    """The sections of a recipe that put the views into words."""


def tuning_record(folder: Path) -> TuningRecord | None:
    if not os.path.isfile(file := folder / RECORD):
        return None
    try:
        record = TuningRecord.model_validate(read_json(file))
    except ValidationError:
        raise WaywordError(f"{file} is not as `wayword export-chats` wrote it.") from None
    check_format(record.format, _FORMAT, file)
    return record


def is_language_model(place: Place) -> bool:
    """Say whether a folder, or a name on the hub, holds a model of transformers, and no pack."""
    name = str(place)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.pt)", name) and not Path(name).parent.exists():
        folder = hub_file(name, CONFIG).parent
    else:
        folder = find_model(place)
    config = read_record(folder / CONFIG) if folder.is_dir() else None
    return isinstance(config, dict) and "model_type" in config


def _model_files(folder: Path) -> list[Path]:
    if not (folder / "tokenizer_config.json").is_file():
        raise FileNotFoundError(f"{folder} lacks tokenizer_config.json.")
    return [file for file in captioner_files(folder) if file.name != RECORD]


def weights_folder(name: str) -> Path:
    """Return a language model's own folder, or download the hub's of that name."""
    try:
        if (folder := Path(name).expanduser()).is_dir():
            _model_files(folder)
            return folder
        found = hub_model(name.removeprefix("hf://"), True, _model_files, TEXT_FILES)
    except FileNotFoundError as error:
        raise WaywordError(f"{error} Save the model with its tokeniser.") from None
    assert found is not None
    return found


@cache
def _digest(file: Path, *stamp: int) -> str:
    return file_digest(file)


def weights_digest(name: str) -> str:
    """Hash all that a language model's replies depend on, wherever its folder lies."""
    files = _model_files(weights_folder(name))
    return fingerprint([_digest(f, f.stat().st_size, f.stat().st_ctime_ns) for f in files])
