"""Bringing a data folder up to a list of public files, without touching what it holds."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import publishing
from wayword.features.support.processes import waiting_for_lock
from wayword.features.support.progress import progress
from wayword.workflows.fetch.catalogue import PublicFile
from wayword.workflows.fetch.checks import objection
from wayword.workflows.fetch.download import download
from wayword.workflows.fetch.transfer import open_session

log = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 3
STATES = ("fetched", "present", "differs", "missing")


def _place(file: PublicFile, data: Path) -> Path:
    """Say where a file is, or belongs. The build reads a scan's files either plain or packed."""
    path = data / file.path
    packed = path.with_name(f"{path.name}.gz")
    return packed if file.scan and not os.path.lexists(path) and packed.exists() else path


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
        path = _place(file, self.data)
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


def _fetch_input(found: Survey, name: str, mirror: str | None) -> None:
    """One file's failure spares the others. Several in a row mean that the server is gone."""
    files, failures = [file for file in found.missing if file.input == name], 0
    with open_session() as session:
        for file in progress(name, unit="file", iterable=files):
            if found.look(file) != "missing":
                continue
            url = f"{mirror.rstrip('/')}/{file.path}" if mirror else file.url
            try:
                download(session, file, url, found.data / file.path)
                found.states[file], failures = "fetched", 0
            except WaywordError as error:
                found.errors.append(str(error))
                failures += 1
            if failures == _FAILURES_IN_A_ROW and (left := len(files) - 1 - files.index(file)):
                found.errors.append(f"The other {left} files of {name} were not tried.")
                return


def fetch_missing(found: Survey, mirror: str | None) -> None:
    """Download what is missing, one process at a time."""
    found.data.mkdir(parents=True, exist_ok=True)
    with waiting_for_lock(found.data / ".fetch.lock", f"another fetch into {found.data}"):
        for name in dict.fromkeys(file.input for file in found.missing):
            log.info("Fetching %s.", name)
            _fetch_input(found, name, mirror)


def list_scans(files: Sequence[PublicFile], data: Path) -> None:
    """Write ``scans.txt`` beside the graphs, once all are there. Others' pre-training reads it."""
    graphs = [file for file in files if file.input == "graphs"]
    if not graphs or not all(_place(file, data).exists() for file in graphs):
        return
    listed = (data / graphs[0].path).with_name("scans.txt")
    # A lab's shared folder may be one that this user can only read.
    if not os.path.lexists(listed) and os.access(listed.parent, os.W_OK):
        with publishing(listed) as temporary:
            temporary.write_bytes("".join(sorted(f"{file.scan}\n" for file in graphs)).encode())
