"""Downloading one file: it takes its name only when it is whole and has been checked."""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from requests import Session

from wayword.features.formats.object_files import archived_files
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, open_source, sync
from wayword.features.support.progress import progress
from wayword.workflows.fetch.catalogue import WEB_PAGE, PublicFile
from wayword.workflows.fetch.transfer import InterruptedDownloadError, receive

log = logging.getLogger(__name__)

_BLOCK = 1 << 20


def _content(file: PublicFile, packed: Path) -> Iterator[bytes]:
    """Read to the end, which checks an archive's own CRC, and no further than the limit."""
    size = 0
    with (
        open_source(packed) as stream,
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
            block = stream.read(_BLOCK)


def _check(file: PublicFile, packed: Path, unpacked: Path) -> None:
    if file.sha256:
        if file_digest(packed) != file.sha256:
            raise WaywordError("it has the wrong SHA-256")
        return
    if file.objects:
        joined = b"".join(data for _, data in sorted(archived_files(packed, lambda _: True)))
        if hashlib.sha256(joined).hexdigest() != file.objects:
            raise WaywordError("its objects have the wrong SHA-256")
        return
    log.info("%s %s.", "Unpacking" if file.unpack else "Checking", file.path)
    with open(unpacked if file.unpack else os.devnull, "wb") as stream:
        stream.writelines(_content(file, packed))


def _arrive(session: Session, file: PublicFile, url: str, scratch: list[Path]) -> None:
    packed, unpacked, note = scratch
    resumed = packed.exists()
    receive(session, file, url, packed, note)
    try:
        _check(file, packed, unpacked)
    except WaywordError:
        if not resumed:
            raise
        log.info("What an earlier fetch left of %s does not fit. Starting again.", file.path)
        packed.unlink()
        _arrive(session, file, url, scratch)


def download(session: Session, file: PublicFile, url: str, path: Path) -> None:
    """Put a file at ``path``. The caller holds the data folder's lock."""
    # Fixed names, so that a later fetch goes on from what a stopped one left.
    scratch = [path.with_name(f".{path.name}.{end}") for end in ("download", "unpacked", "version")]
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _arrive(session, file, url, scratch)
        sync(whole := scratch[file.unpack])
        if os.path.lexists(path):
            raise WaywordError("another file took its place meanwhile, and was kept")
        whole.replace(path)
    except KeyboardInterrupt:
        scratch = scratch[1:2]
        raise
    except WaywordError as error:
        reason = str(error).replace(str(scratch[0]), "it").rstrip(".")
        if isinstance(error, InterruptedDownloadError) and scratch[0].exists():
            scratch = scratch[1:2]
        raise WaywordError(
            f"Cannot fetch {path} from {urlsplit(url).hostname}: {reason}. Try again, name a "
            f"--mirror, or save {file.url} there yourself."
        ) from None
    finally:
        for leftover in scratch:
            leftover.unlink(missing_ok=True)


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
    return None if start and not WEB_PAGE.match(start) else "is empty or a web page"
