"""Jars by Maven coordinates, kept in the user's cache and checked against pinned hashes."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from wayword.features.support.errors import UnavailableError
from wayword.features.support.files import cache_folder, file_digest, publishing
from wayword.features.support.progress import progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Jar:
    """One artefact, without its dependencies."""

    group: str
    artifact: str
    version: str
    sha256: str
    size: int
    """Bytes."""
    classifier: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.artifact, self.version, self.classifier))) + ".jar"


def central_mirror(settings: Path) -> str | None:
    """Return the address that a Maven ``settings.xml`` gives in place of Central, if any."""
    if not settings.is_file():
        return None
    try:
        mirrors = ElementTree.parse(settings).findall("{*}mirrors/{*}mirror")
    except ElementTree.ParseError as error:
        raise UnavailableError(f"{settings} is not valid XML ({error}). Mend it.") from None
    found = []
    for mirror in mirrors:
        targets = {name.strip() for name in mirror.findtext("{*}mirrorOf", "").split(",")}
        if "!central" not in targets and targets & {"central", "*", "external:*"}:
            found.append((targets != {"central"}, mirror.findtext("{*}url", "").strip()))
    # As in Maven, a mirror of Central by name comes before one by pattern.
    return min(found, key=lambda pair: pair[0])[1] if found else None


@contextmanager
def _download_bar(name: str, size: int) -> Iterator[Callable[[int], None]]:
    with progress(name, size, "B", unit_scale=True) as bar:
        yield bar.update


def _download(jar: Jar, repository: Path) -> Path:
    from jgo.maven import MavenContext, PythonResolver

    home = Path.home() / ".m2"
    local = home.joinpath("repository", *jar.group.split("."), jar.artifact, jar.version, jar.name)
    mirror = os.environ.get("WAYWORD_MAVEN_MIRROR") or central_mirror(home / "settings.xml")
    if local.is_file() and file_digest(local) == jar.sha256:
        return Path(shutil.copy(local, repository))
    log.info("Downloading %s (%.0f MB), once.", jar.name, jar.size / 1e6)
    maven = MavenContext(
        repo_cache=repository,
        local_repos=[],
        remote_repos={"central": mirror.rstrip("/")} if mirror else None,
        resolver=PythonResolver(progress_callback=_download_bar),
    )
    component = maven.project(jar.group, jar.artifact).at_version(jar.version)
    return Path(component.artifact(classifier=jar.classifier).resolve())


def fetch(jar: Jar) -> Path:
    """Return the path of a jar, downloading it if the cache lacks it."""
    from filelock import FileLock

    path = cache_folder() / "jars" / jar.name

    def cached() -> bool:
        # The hash is checked on arrival: hashing 400 MB at each start would cost a second.
        return path.is_file() and path.stat().st_size == jar.size

    if cached():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"), tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        if cached():
            return path
        fix = (
            "Check the network, name a Maven mirror in ~/.m2/settings.xml or "
            f"WAYWORD_MAVEN_MIRROR, or copy the jar to {path}."
        )
        try:
            arrived = _download(jar, Path(scratch))
        except (OSError, RuntimeError) as error:
            # The client's own message may quote a mirror address that holds a password.
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise UnavailableError(f"Cannot download {jar.name} ({reason}). {fix}") from None
        if file_digest(arrived) != jar.sha256:
            raise UnavailableError(f"The download of {jar.name} has the wrong SHA-256. {fix}")
        with publishing(path) as temporary:
            arrived.replace(temporary)
    return path
