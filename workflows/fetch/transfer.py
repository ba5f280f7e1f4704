"""Receiving a file's bytes over HTTP, through refusals that pass and connections that break."""

import logging
import re
import time
from pathlib import Path
from typing import IO, Any

from requests import RequestException, Response, Session
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publish_json, read_record, starts_with_archive
from wayword.features.support.progress import progress
from wayword.workflows.fetch.catalogue import WEB_PAGE, PublicFile

log = logging.getLogger(__name__)

_BLOCK = 1 << 16
_TIMEOUT_SECONDS = 60.0
_TRIES = 6
_BACKOFF_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 900


class InterruptedDownloadError(WaywordError):
    """The bytes that have arrived are good, so a later try goes on from them."""


class _Retry(Retry):
    """Says why it waits, and gives up at once where the server asks for a wait of hours."""

    def sleep(self, response: Any = None) -> None:
        if response is not None:
            asked = self.get_retry_after(response) or 0
            if asked > _LONGEST_WAIT_SECONDS:
                raise InterruptedDownloadError(f"the server asks for a wait of {asked:,.0f} s")
            wait = asked or self.get_backoff_time()
            log.info("The server answered %d. Trying again in %.0f s.", response.status, wait)
        super().sleep(response)


def open_session() -> Session:
    retry = _Retry(
        total=_TRIES,
        connect=2,
        read=2,
        status_forcelist=(429, *range(500, 600)),
        backoff_factor=_BACKOFF_SECONDS,
        raise_on_status=False,
    )
    session = Session()
    # A range counts the bytes as they are sent, so by default they are not compressed on the way.
    session.headers["Accept-Encoding"] = "identity"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


def _resuming(file: PublicFile, target: Path, note: Path) -> dict[str, str]:
    """Return the headers that ask for the rest, if a splice of two versions would be noticed."""
    if not (target.exists() and (size := target.stat().st_size)):
        return {}
    if version := read_record(note):
        return {"Range": f"bytes={size}-", "If-Range": version}
    return {"Range": f"bytes={size}-"} if file.sha256 or starts_with_archive(target) else {}


def _copy(response: Response, stream: IO[bytes], file: PublicFile) -> None:
    total = _whole_size(response)
    with progress(file.path, total, "B", initial=stream.tell(), unit_scale=True) as bar:
        for block in response.iter_content(_BLOCK):
            if not stream.tell() and WEB_PAGE.match(block):
                raise WaywordError("the server sent a web page, perhaps about a quota or a login")
            if stream.tell() + len(block) > file.limit:
                raise WaywordError(f"the server sent more than {file.limit:,} bytes")
            stream.write(block)
            bar.update(len(block))


def _whole_size(response: Response) -> int | None:
    """Return the size of the whole file, if the server states it."""
    if response.status_code == 206:
        stated = response.headers["Content-Range"].rpartition("/")[2]
    else:
        stated = response.headers.get("Content-Length", "")
    # An encoded body is longer once it has been decoded.
    return (
        int(stated) if stated.isdecimal() and "Content-Encoding" not in response.headers else None
    )


def _request(session: Session, file: PublicFile, url: str, target: Path, note: Path) -> bool:
    asked = _resuming(file, target, note)
    # JSON packs well. Its hash vouches for it, even if the rest later comes unpacked.
    packs = file.sha256 and file.path.endswith(".json")
    headers = asked or ({"Accept-Encoding": "gzip"} if packs else {})
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        status = response.status_code
        start = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
        goes_on = bool(asked and status == 206 and start and int(start[1]) == target.stat().st_size)
        if asked and status in (206, 416) and not goes_on:
            target.unlink()
            return _request(session, file, url, target, note)
        if status != 200 and not goes_on:
            raise InterruptedDownloadError(f"the server answered {status}")
        with target.open("ab" if goes_on else "wb") as stream:
            if not goes_on:
                tag = response.headers.get("ETag", "W/")  # If-Range takes no weak tag
                dated = response.headers.get("Last-Modified")
                publish_json(note, dated if tag.startswith("W/") else tag)
            _copy(response, stream, file)
    size, whole = target.stat().st_size, _whole_size(response)
    if whole is None:
        return not goes_on and (response.raw.chunked or "Content-Length" in response.headers)
    if size > whole:
        target.unlink()
    if size != whole:
        raise RequestException("The range was not the rest of the file.")
    return True


def receive(session: Session, file: PublicFile, url: str, target: Path, note: Path) -> bool:
    """Fill ``target``, going on from what it holds. ``note`` keeps the server's version of it.

    Returns whether the server marked the end, and did not merely close the connection.
    """
    furthest = fruitless = 0
    while True:
        try:
            return _request(session, file, url, target, note)
        except RequestException as error:
            size = target.stat().st_size if target.exists() else 0
            fruitless = 0 if size > furthest else fruitless + 1
            furthest = max(size, furthest)
            # The client's own messages quote the address, and a mirror's may hold a password.
            if error.request is not None:
                reason = f"there was no answer ({type(error).__name__})"
                raise InterruptedDownloadError(reason) from None
            if fruitless >= _TRIES // 2:
                raise InterruptedDownloadError("the connection broke before the end") from None
        log.info("The connection broke at %.1f MB of %s. Trying again.", size / 1e6, file.path)
        time.sleep(_BACKOFF_SECONDS * fruitless)
