"""Bringing a data folder up to a list of public files, without touching what it holds."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from wayword.features.errors import WaywordError
from wayword.workflows.fetch.catalogue import PublicFile
from wayword.workflows.fetch.download import download, objection

log = logging.getLogger(__name__)

STATES = ("fetched", "present", "differs", "missing")


@dataclass
class Survey:
    data: Path
    states: dict[PublicFile, str] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)

    @property
    def missing(self) -> list[PublicFile]:
        return [file for file, state in self.states.items() if state == "missing"]

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """Files by input and state."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for file, state in self.states.items():
            counts[file.input][state] += 1
        return {name: {state: found[state] for state in STATES} for name, found in counts.items()}

    def look(self, file: PublicFile) -> str:
        path = self.data / file.path
        if not os.path.lexists(path):
            self.states[file] = "missing"
        elif wrong := objection(file, path):
            self.states[file] = "differs"
            self.errors.append(f"{path} {wrong}, and was kept. Move it away to fetch it.")
        else:
            self.states[file] = "present"
        return self.states[file]


def survey(files: Sequence[PublicFile], data: Path) -> Survey:
    found = Survey(data)
    for file in files:
        found.look(file)
    return found


def check_mirror(mirror: str) -> None:
    try:
        parts = urlsplit(mirror)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise WaywordError("--mirror is not an address such as https://example.org/wayword.")


def fetch_missing(found: Survey, mirror: str | None) -> None:
    """Download what is missing. An input stops at its first failure, and the others go on."""
    from filelock import FileLock

    found.data.mkdir(parents=True, exist_ok=True)
    lock = FileLock(found.data / ".fetch.lock")
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        log.info("Waiting for another fetch into %s.", found.data)
        lock.acquire()
    try:
        for name in dict.fromkeys(file.input for file in found.missing):
            log.info("Fetching %s.", name)
            try:
                for file in found.missing:
                    if file.input == name and found.look(file) == "missing":
                        url = f"{mirror.rstrip('/')}/{file.path}" if mirror else file.url
                        download(file, url, found.data / file.path)
                        found.states[file] = "fetched"
            except WaywordError as error:
                found.errors.append(str(error))
    finally:
        lock.release()
