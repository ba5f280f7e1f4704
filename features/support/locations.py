"""Places of files: local paths, and fsspec addresses, such as ``s3://``, that behave like them.

Credentials come from where the clouds' own libraries look, and never from an address, so no
message, manifest or checkpoint that names a place can hold one.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

from wayword.features.support.errors import StorageError, UnavailableError, WaywordError

Place = str | os.PathLike[str]

_UNFIT = ("file", "ftp", "http", "https", "local")
"""These name local files, or servers that cannot replace a file whole."""


class FileStatus(NamedTuple):
    size: int
    modified: float
    """Seconds since 1970."""


def is_remote(path: Path) -> bool:
    return not isinstance(cast(object, path), Path)


def filesystem(path: Path) -> Any:
    """Return the fsspec file system of a remote path."""
    return cast(Any, path).fs


def locate(place: Place, root: Path | None = None) -> Path:
    """Return a path or address. A relative path starts at ``root``."""
    if not isinstance(place, str):
        return Path(place) if isinstance(place, os.PathLike) else place
    scheme, marked, rest = place.partition("://")
    if not (marked and scheme.isalnum()):
        # UPath would keep an absolute path inside the bucket.
        return root / place if root and not Path(place).is_absolute() else Path(place)
    check_address(place)
    try:
        from fsspec import available_protocols, get_filesystem_class
        from upath import UPath

        scheme = scheme.lower()
        if scheme in _UNFIT or scheme not in available_protocols() or not rest.partition("/")[0]:
            raise WaywordError(f"{place} is neither a path nor an address like s3://bucket/folder.")
        get_filesystem_class(scheme)
    except ImportError as error:
        extra = {"s3": "s3", "gs": "gcs", "gcs": "gcs"}.get(scheme.lower())
        raise UnavailableError(
            f"An address with {scheme}:// needs the {extra} extra. In the Wayword checkout run: "
            f'pip install ".[{extra}]"'
            if extra
            else f"{place} needs universal-pathlib, and fsspec's driver for {scheme}: {error}"
        ) from None
    # The cache of listings would hide what other processes write.
    return cast(Path, UPath(f"{scheme}://{rest}", use_listings_cache=False))


def check_address(text: str) -> None:
    """Refuse, without repeating it, an address that may hold a secret."""
    if re.match(r"\s*\w+://([^/]*[@:]|.*\?|[^@]*:[^@]*@)", text):
        raise WaywordError(
            "An address must not hold credentials, a port or a query. Write s3://bucket/folder, "
            "and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if needed, AWS_ENDPOINT_URL."
        )


def reach(place: Place) -> Path:
    """Return :func:`locate`'s path, once its storage has answered.

    fsspec reports a file as missing on any error, which would hide a wrong key or endpoint.
    """
    if is_remote(path := locate(place)):
        try:
            with suppress(FileNotFoundError):
                filesystem(path).ls(str(path))
        except Exception as error:
            on_s3 = str(path).startswith("s3:")
            what = "AWS credentials and AWS_ENDPOINT_URL" if on_s3 else "storage's credentials"
            raise StorageError(f"Cannot reach {path}: {error}. Check the {what}.") from None
    return path


def status_of(info: Mapping[str, Any]) -> FileStatus:
    """Read fsspec's description of an object. Each storage names the time in its own way."""
    from upath._stat import UPathStatResult

    status = UPathStatResult.from_info(info)
    return FileStatus(status.st_size, status.st_mtime or getattr(status, "st_birthtime", 0))


def files_under(folder: Path) -> dict[str, FileStatus]:
    """List the files below a folder, by relative name. On S3 that is one request."""
    if is_remote(folder):
        prefix = cast(Any, folder).path.rstrip("/") + "/"
        return {
            name.removeprefix(prefix): status_of(info)
            for name, info in filesystem(folder).find(prefix, detail=True).items()
            if name.startswith(prefix) and not name.endswith("/")
        }
    found = {}
    for parent, _, names in os.walk(folder):
        above = parent[len(str(folder)) + 1 :].replace(os.sep, "/")
        for name in names:
            with suppress(FileNotFoundError):  # another process may be clearing up
                status = os.lstat(os.path.join(parent, name))
                found[f"{above}/{name}".lstrip("/")] = FileStatus(status.st_size, status.st_mtime)
    return found


def remove(path: Path) -> None:
    """Delete a file, or a folder with all that is in it, if it exists."""
    with suppress(FileNotFoundError):
        if is_remote(path):
            # By name, since fsspec's own removal reads names as patterns.
            for name in files_under(path) or [""]:
                filesystem(path).rm_file(f"{path}/{name}".rstrip("/"))
        elif path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


def upload(file: Path, address: Path) -> None:
    """Copy a local file to an object, which appears whole or not at all."""
    filesystem(address).put_file(str(file), str(address))


@contextmanager
def local_copies(*paths: Path) -> Iterator[list[Path]]:
    """Yield local paths, for a library that opens files itself. Copies share one folder."""
    if not any(map(is_remote, paths)):
        yield list(paths)
        return
    with tempfile.TemporaryDirectory(prefix="wayword-") as folder:
        copies = [Path(folder, path.name) if is_remote(path) else path for path in paths]
        for path, copy in zip(paths, copies, strict=True):
            if is_remote(path):
                filesystem(path).get_file(str(path), str(copy))
        yield copies
