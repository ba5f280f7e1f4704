"""Downloading one file: it takes its name only when it is whole and has been checked."""

import logging
import os
from pathlib import Path
from urllib.parse import urlsplit

from requests import Session

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import sync
from wayword.workflows.fetch.catalogue import PublicFile
from wayword.workflows.fetch.checks import check_download, remember_checked
from wayword.workflows.fetch.transfer import InterruptedDownloadError, receive

log = logging.getLogger(__name__)


def _arrive(session: Session, file: PublicFile, url: str, scratch: list[Path]) -> None:
    packed, unpacked, note = scratch
    resumed = packed.exists()
    ended = receive(session, file, url, packed, note)
    try:
        check_download(file, packed, unpacked if file.unpack else None, ended)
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
    packed, unpacked, _ = scratch
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _arrive(session, file, url, scratch)
        sync(whole := unpacked if file.unpack else packed)
        if os.path.lexists(path):
            raise WaywordError("another file took its place meanwhile, and was kept")
        whole.replace(path)
        remember_checked(file, path)
    except KeyboardInterrupt:
        scratch = [unpacked]
        raise
    except WaywordError as error:
        reason = str(error).replace(str(packed), "it").rstrip(".")
        if isinstance(error, InterruptedDownloadError) and packed.exists():
            scratch = [unpacked]
        raise WaywordError(
            f"Cannot fetch {path} from {urlsplit(url).hostname}: {reason}. Try again, name a "
            f"--mirror, or save {file.url} there yourself."
        ) from None
    finally:
        for leftover in scratch:
            leftover.unlink(missing_ok=True)
