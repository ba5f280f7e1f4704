"""What can be learnt of a checkpoint without loading torch. The file is a zip archive."""

import pickletools
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO

from wayword.features.support.errors import DamageError, WaywordError
from wayword.features.support.files import check_format

FORMAT = 1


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
    except (zipfile.BadZipFile, EOFError, RuntimeError, StopIteration, ValueError):
        raise not_a_checkpoint(path) from None


def check_intact(stream: IO[bytes], path: Path) -> None:
    """Test the archive's checksums, which torch writes and does not read."""
    with _archive(stream, path) as archive:
        if archive.testzip() is not None:
            raise not_a_checkpoint(path)


def trained_on(path: Path) -> str:
    """Return the id of a checkpoint's snapshot. Its pickle is scanned, and never run."""
    with (path := checkpoint_file(path)).open("rb") as stream, _archive(stream, path) as archive:
        pickled = archive.read(next(n for n in archive.namelist() if n.endswith("/data.pkl")))
        # A PUT only numbers the value before it, for later reference.
        operations = pickletools.genops(pickled)
        pairs = pairwise(value for code, value, _ in operations if "PUT" not in code.name)
        check_format(next(value for key, value in pairs if key == "format"), FORMAT, path)
        return next(
            str(value)
            for key, value in pairs
            if key == "snapshot" and re.fullmatch("[0-9a-f]{24}", str(value))
        )
