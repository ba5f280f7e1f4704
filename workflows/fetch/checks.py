"""Whether a file is the published one: by its hash, or without one by reading all of it."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wayword.features.formats.object_files import archived_files
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import (
    cache_folder,
    file_digest,
    fingerprint,
    open_source,
    starts_with_archive,
)
from wayword.features.support.progress import progress
from wayword.workflows.fetch.catalogue import WEB_PAGE, PublicFile

log = logging.getLogger(__name__)

_BLOCK = 1 << 20
_LARGE_BYTES = 1 << 24
"""A smaller file is quick to check again."""


def _content(file: PublicFile, path: Path) -> Iterator[bytes]:
    """Read to the end, which checks an archive's own CRC, and no further than the limit."""
    size, last = 0, b""
    with (
        open_source(path) as stream,
        progress(f"unpacking {file.path}", None, "B", unit_scale=True) as bar,
    ):
        block = stream.read(_BLOCK)
        if not re.match(file.begins, block):
            raise WaywordError(f"it does not begin as the {file.input} file does")
        while block:
            if (size := size + len(block)) > file.limit:
                raise WaywordError(f"it unpacks to more than {file.limit:,} bytes")
            yield block
            bar.update(len(block))
            last, block = block, stream.read(_BLOCK)
    if not (file.id_field or last.endswith(b"\n") or starts_with_archive(path)):
        raise WaywordError("it ends within a line")


def _is_list(file: PublicFile) -> bool:
    return file.path.endswith(".json")


def _check_items(file: PublicFile, path: Path) -> None:
    with open_source(path) as stream:
        try:
            lines = (line for line in stream if not line.isspace())
            items = json.load(stream) if _is_list(file) else map(json.loads, lines)
            named = [isinstance(item, dict) and file.id_field in item for item in items]
        except (RecursionError, ValueError):
            raise WaywordError("it is not whole JSON") from None
    if not (named and all(named)):
        raise WaywordError(f"it does not hold items with an {file.id_field}")


def _check_knowledge(file: PublicFile, path: Path) -> None:
    """Read to the end as a build would, so that no build has to."""
    from wayword.knowledge.conceptnet import check_assertions
    from wayword.knowledge.glove import check_glove

    next(_content(file, path))
    if file.input == "glove":
        check_glove(path)
    else:
        check_assertions(path)


def _check_content(file: PublicFile, path: Path, unpacked: Path | None = None) -> None:
    if file.blob:
        with open_source(path) as stream:
            data = stream.read(file.limit)
        if hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest() != file.blob:
            raise WaywordError("it has the wrong Git hash")
        return
    if file.objects:
        joined = b"".join(data for _, data in sorted(archived_files(path, lambda _: True)))
        if hashlib.sha256(joined).hexdigest() != file.objects:
            raise WaywordError("its objects have the wrong SHA-256")
        return
    if path.stat().st_size > _LARGE_BYTES:
        log.info("%s %s.", "Unpacking" if unpacked else "Checking", file.path)
        if file.input in ("conceptnet", "glove") and starts_with_archive(path):
            _check_knowledge(file, path)
            return
    with open(unpacked or os.devnull, "wb") as stream:
        stream.writelines(_content(file, path))
    if file.id_field:
        _check_items(file, path)


def check_download(file: PublicFile, path: Path, unpacked: Path | None, ended: bool) -> None:
    """Refuse what a server sent, unless it is the whole file. ``ended``: it marked the end."""
    if file.sha256:
        if file_digest(path) != file.sha256:
            raise WaywordError("it has the wrong SHA-256")
        return
    _check_content(file, path, unpacked)
    if not (ended or _is_list(file) or starts_with_archive(path)):
        raise WaywordError("it has no checksum, and the server does not say where it ends")


def _marker(file: PublicFile, path: Path) -> Path:
    status = path.stat()
    stamp = str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return cache_folder() / "fetched" / fingerprint(file.path, stamp)


def remember_checked(file: PublicFile, path: Path) -> None:
    """Spare later fetches the reading of a large file, for as long as it stays as it is."""
    if not file.sha256 and path.stat().st_size > _LARGE_BYTES:
        with suppress(OSError):  # without a cache it is only read again
            (marker := _marker(file, path)).parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def objection(file: PublicFile, path: Path) -> str | None:
    """Say what is wrong with the file that is already at ``path``, if anything."""
    if not path.is_file():
        return "is not a file"
    if file.sha256:
        try:
            with path.open("rb") if file.path.endswith(".gz") else open_source(path) as stream:
                digest = hashlib.sha256(stream.read(file.limit + 1)).hexdigest()
        except WaywordError:
            return "cannot be read"
        return None if digest == file.sha256 else "differs from the published file"
    with path.open("rb") as stream:
        start = stream.read(1024)
    if not start or WEB_PAGE.match(start):
        return "is empty or a web page"
    if not _marker(file, path).exists():
        try:
            _check_content(file, path)
        except WaywordError as error:
            return f"is not the published file ({str(error).replace(str(path), 'it').rstrip('.')})"
        remember_checked(file, path)
    return None
