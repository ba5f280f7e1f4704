"""What can be learnt of a checkpoint without loading torch. The file is a zip archive."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from wayword.features.support.errors import DamageError, WaywordError
from wayword.features.support.files import check_format
from wayword.training.engine.packs import config_file, is_pack, read_config

FORMAT = 1
_FACTS = "/wayword.json"
_PICKLED = re.compile(rb"format.{0,5}?K(.).*?snapshot.{0,10}?([0-9a-f]{24})", re.DOTALL)


def checkpoint_file(path: Path) -> Path:
    """Return a checkpoint's file. A run's folder stands for its best.

    For a packed model it is the file that holds the hashes of all the others.
    """
    if is_pack(path):
        return config_file(path)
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


def add_facts(content: IO[bytes], kind: str, snapshot: str) -> None:
    """Add to what torch saved a member that says which model it is, and of which snapshot."""
    with zipfile.ZipFile(content, "a") as archive:
        # torch refuses an archive whose members do not all lie in one folder.
        folder = archive.namelist()[0].partition("/")[0]
        facts = {"format": FORMAT, "kind": kind, "snapshot": snapshot}
        archive.writestr(zipfile.ZipInfo(folder + _FACTS), json.dumps(facts))


def _migrated_facts(pickled: bytes) -> dict[str, Any]:
    """Find the facts in a pickle's bytes, since version 0.2 did not record them beside it."""
    found = _PICKLED.search(pickled)
    return {"format": ord(found[1]), "snapshot": found[2].decode()} if found else {}


def trained_on(path: Path) -> str:
    """Return the id of a checkpoint's or a packed model's snapshot."""
    if is_pack(path):
        return str(read_config(path)["card"]["snapshot"])
    with (path := checkpoint_file(path)).open("rb") as stream, _archive(stream, path) as archive:
        folder = archive.namelist()[0].partition("/")[0]
        if folder + _FACTS in archive.namelist():
            facts = json.loads(archive.read(folder + _FACTS))
        else:
            facts = _migrated_facts(archive.read(f"{folder}/data.pkl"))
        check_format(facts["format"], FORMAT, path)
        return str(facts["snapshot"])
