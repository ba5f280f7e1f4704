"""A model's record, which says where it came from. It is read without loading torch.

A checkpoint is a zip archive, and the record is a JSON member beside those that torch wrote.
"""

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import IO, Any

from wayword.features.support.errors import DamageError, WaywordError
from wayword.features.support.files import check_format, publishing
from wayword.training.engine.packs import is_pack, read_config

FORMAT = 1
_RECORD = "/wayword.json"
_PICKLED = re.compile(rb"format.{0,5}?K(.).*?snapshot.{0,10}?([0-9a-f]{24})", re.DOTALL)


@dataclass(frozen=True)
class ModelRecord:
    """Where a model came from, and how it was last run. None stands for what is not known."""

    snapshot: str
    """The id of the snapshot that it was trained on."""
    scans: list[str] | None = None
    """The scans that trained it or chose its checkpoint, with those of its ``init``."""
    benchmark: str | None = None
    """That of its training split, such as R2R."""
    training: str | None = None
    """The digest of its training split."""
    tables: list[str] | None = None
    """The tables that it reads of a scan."""
    validation: dict[str, float] | None = None
    """Its scores on the split that chose this checkpoint."""
    sources: dict[str, Any] | None = None
    """The sections of a recipe that build its inputs from a data folder."""
    store_key: str | None = None
    """Names the build that the last recipe to use it read."""
    decoding: dict[str, Any] | None = None
    """How a speaker decoded when it was last scored or packed."""
    helpers: dict[str, list[str]] | None = None
    """The models that this decoding asks, by role: each one's folder under runs/, and digest."""

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "ModelRecord":
        return cls(**{f.name: values[f.name] for f in fields(cls) if f.name in values})


def checkpoint_file(path: Path) -> Path:
    """Return a checkpoint's file. A run's folder stands for its best."""
    path = path / "best.pt" if path.is_dir() else path
    if not path.is_file():
        raise WaywordError(f"{path} does not exist. Give the path that training printed.")
    return path


def not_a_checkpoint(path: Path) -> WaywordError:
    # Under these names it was ours.
    kind = DamageError if path.name in ("best.pt", "last.pt") else WaywordError
    return kind(
        f"{path} is not a whole Wayword checkpoint. Give the path that training printed. If it "
        "was that, delete its folder to train again."
    )


@contextmanager
def _archive(stream: IO[bytes], path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(stream) as archive:
            # torch compresses nothing, so this also bounds what reading can take.
            if any(m.compress_type != zipfile.ZIP_STORED for m in archive.infolist()):
                raise not_a_checkpoint(path)
            yield archive
    except (zipfile.BadZipFile, EOFError, LookupError, RuntimeError, ValueError):
        raise not_a_checkpoint(path) from None


def check_intact(stream: IO[bytes], path: Path) -> None:
    """Test the archive's checksums, which torch writes and does not read."""
    with _archive(stream, path) as archive:
        if archive.testzip() is not None:
            raise not_a_checkpoint(path)


def add_record(content: IO[bytes], record: ModelRecord) -> None:
    """Add a record to what torch saved."""
    with zipfile.ZipFile(content, "a") as archive:
        # torch refuses an archive whose members do not all lie in one folder.
        folder = archive.namelist()[0].partition("/")[0]
        values = {"format": FORMAT, **asdict(record)}
        archive.writestr(zipfile.ZipInfo(folder + _RECORD), json.dumps(values, sort_keys=True))


def read_model_record(path: Path) -> ModelRecord:
    """Return the record of a checkpoint, of a run's best one, or of a packed model."""
    if is_pack(path):
        config = read_config(path)
        return ModelRecord.from_json(config["inputs"] | {"snapshot": config["card"]["snapshot"]})
    with (path := checkpoint_file(path)).open("rb") as stream, _archive(stream, path) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        if folder + _RECORD in archive.namelist():
            values = json.loads(archive.read(folder + _RECORD))
        else:  # version 0.2 wrote no record, and has these two among the bytes of its pickle
            found = _PICKLED.search(archive.read(f"{folder}/data.pkl"))
            values = {"format": ord(found[1]), "snapshot": found[2].decode()} if found else {}
        check_format(values["format"], FORMAT, path)
        return ModelRecord.from_json(values)


def _saved_by_torch(path: Path) -> Iterator[tuple[str, bytes]]:
    with path.open("rb") as stream, _archive(stream, path) as archive:
        names = (name for name in archive.namelist() if not name.endswith(_RECORD))
        yield from ((name, archive.read(name)) for name in names)


def model_digest(path: Path) -> str:
    """Hash a model's weights and card. Updating a checkpoint's record leaves this as it is."""
    if is_pack(path):
        return str(read_config(path)["digest"])
    digest = hashlib.sha256()
    for _, content in _saved_by_torch(checkpoint_file(path)):
        digest.update(content)
    return digest.hexdigest()


def update_record(path: Path, **changes: Any) -> None:
    """Replace a checkpoint, atomically, by the same model with some of its record changed."""
    old = read_model_record(path)
    if (new := replace(old, **changes)) == old:
        return
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in _saved_by_torch(path):
            archive.writestr(zipfile.ZipInfo(name), member)
    add_record(content, new)
    with publishing(path) as temporary:
        temporary.write_bytes(content.getbuffer())
