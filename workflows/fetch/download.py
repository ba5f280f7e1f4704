"""Downloading one file: it takes its name only when it is whole and has been checked."""

import logging
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from wayword.features.errors import WaywordError
from wayword.features.files import file_digest, open_source, sync
from wayword.features.progress import progress
from wayword.workflows.fetch.catalogue import PublicFile

log = logging.getLogger(__name__)

_BLOCK = 1 << 20
_LOG_SECONDS = 30.0
_TIMEOUT_SECONDS = 60.0
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|html|head|body)", re.IGNORECASE)


class _Sink:
    """Takes what pooch receives, and stops a wrong download at once rather than at its end."""

    def __init__(self, stream: IO[bytes], file: PublicFile, bar: Any) -> None:
        self._stream, self._file, self._bar = stream, file, bar
        self._logged = time.monotonic()
        self._total = ""
        self.flush = stream.flush

    def expect(self, response: Any, **_: object) -> None:
        if response.ok and (length := response.headers.get("content-length", "")).isdecimal():
            self._bar.total = int(length)
            self._total = f" of {int(length) / 1e6:,.0f}"

    def write(self, block: bytes) -> None:
        size = self._stream.tell()
        if not size and _WEB_PAGE.match(block):
            raise WaywordError("the server sent a web page, perhaps about a quota or a login")
        if size + len(block) > self._file.limit:
            raise WaywordError(f"the server sent more than {self._file.limit:,} bytes")
        self._stream.write(block)
        self._bar.update(len(block))
        if self._bar.disable and time.monotonic() - self._logged >= _LOG_SECONDS:
            log.info("%s: %s%s MB.", self._file.path, f"{size / 1e6:,.0f}", self._total)
            self._logged = time.monotonic()


def _receive(file: PublicFile, url: str, target: Path) -> None:
    # Not pooch.retrieve, which overwrites a file that differs, and makes one only its owner's.
    from pooch import HTTPDownloader
    from requests import HTTPError, RequestException
    from requests.exceptions import ChunkedEncodingError

    with target.open("wb") as stream, progress(file.path, None, "B", unit_scale=True) as bar:
        sink = _Sink(stream, file, bar)
        get = HTTPDownloader(
            chunk_size=_BLOCK, timeout=_TIMEOUT_SECONDS, hooks={"response": sink.expect}
        )
        # The client's own messages quote the address, and a mirror's may hold a password.
        try:
            get(url, sink, None)
        except HTTPError as error:
            assert error.response is not None
            raise WaywordError(f"the server answered {error.response.status_code}") from None
        except ChunkedEncodingError:
            raise WaywordError("the connection broke before the end") from None
        except RequestException as error:
            raise WaywordError(f"there was no answer ({type(error).__name__})") from None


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
    log.info("%s %s.", "Unpacking" if file.unpack else "Checking", file.path)
    with open(unpacked if file.unpack else os.devnull, "wb") as stream:
        stream.writelines(_content(file, packed))


def download(file: PublicFile, url: str, path: Path) -> None:
    """Put a file at ``path``. The caller holds the data folder's lock."""
    # Fixed names, so that what a killed download left is replaced and does not pile up.
    packed, unpacked = (path.with_name(f".{path.name}.{end}") for end in ("download", "unpacked"))
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        _receive(file, url, packed)
        _check(file, packed, unpacked)
        whole = unpacked if file.unpack else packed
        sync(whole)
        if os.path.lexists(path):
            raise WaywordError("another file took its place meanwhile, and was kept")
        whole.replace(path)
    except WaywordError as error:
        reason = str(error).replace(str(packed), "it").rstrip(".")
        raise WaywordError(
            f"Cannot fetch {path} from {urlsplit(url).hostname}: {reason}. Try again, name a "
            f"--mirror, or save {file.url} there yourself."
        ) from None
    finally:
        packed.unlink(missing_ok=True)
        unpacked.unlink(missing_ok=True)


def objection(file: PublicFile, path: Path) -> str | None:
    """Say what is wrong with the file that is already at ``path``, if anything."""
    if not path.is_file():
        return "is not a file"
    if file.sha256:
        return None if file_digest(path) == file.sha256 else "differs from the published file"
    with path.open("rb") as stream:
        start = stream.read(1024)
    return None if start and not _WEB_PAGE.match(start) else "is empty or a web page"
