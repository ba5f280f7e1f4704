"""Reading users' files, compressed or not, and publishing ours whole or not at all."""

import errno
import hashlib
import io
import json
import os
import tempfile
import zipfile
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from isal import igzip, isal_zlib

from wayword.features.support.errors import StorageError, WaywordError, listing
from wayword.features.support.locations import is_remote, upload

MAX_FILE_BYTES = 1 << 30
"""The most that is read into memory at once, after decompression."""

MAX_EXPANSION = 200
"""How many times its packed size an archive may give, beyond the first 64 MiB."""

WATCHERS: dict[Path, Callable[[Path], None]] = {}
"""By path, what :func:`publishing` shows the finished file to, just before it takes that path."""

_FREE_BYTES = 64 << 20
_MAX_BLANK_LINES = 100_000
_BLOCK = 1 << 20
_DAMAGED = (EOFError, cast(type[Exception], isal_zlib.error), igzip.BadGzipFile, zipfile.BadZipFile)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"


def check_expansion(unpacked: int, packed: int, path: Path, fix: str) -> None:
    if unpacked > _FREE_BYTES + MAX_EXPANSION * packed:
        raise WaywordError(
            f"{path} unpacks to more than {MAX_EXPANSION} times its size. If it is the right "
            f"file, {fix}."
        )


class _Bounded(io.RawIOBase):
    """Unpacked content, refused as soon as it outgrows the packed bytes read so far."""

    def __init__(self, content: io.BufferedIOBase, packed: IO[bytes], path: Path) -> None:
        self._content, self._packed, self._path = content, packed, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(buffer)
        fix = "unpack it yourself and name the result"
        check_expansion(self._content.tell(), self._packed.tell(), self._path, fix)
        return count


def open_member(archive: zipfile.ZipFile, name: str, path: Path) -> io.BufferedIOBase:
    """Open a zip's member, unless zipfile would unpack it with no bound on memory."""
    member = archive.getinfo(name)
    if member.flag_bits & 1 or member.compress_type not in (
        zipfile.ZIP_STORED,
        zipfile.ZIP_DEFLATED,
    ):
        raise WaywordError(
            f"{path} is encrypted, or packed by another method than Deflate. Unpack it yourself."
        )
    return cast(io.BufferedIOBase, archive.open(member))


@contextmanager
def open_source(path: Path) -> Iterator["io.BufferedReader[Any]"]:
    """Open a plain, gzip or one-member zip file. Errors inside the block are blamed on it."""
    try:
        with io.BufferedReader(path.open("rb"), _BLOCK) as raw:
            magic = raw.peek(4)[:4]
            if magic[:2] == b"\x1f\x8b":
                content = igzip.IGzipFile(fileobj=raw)  # type: ignore[no-untyped-call]
                yield io.BufferedReader(_Bounded(content, raw, path), _BLOCK)
            elif magic == b"PK\x03\x04":
                archive = zipfile.ZipFile(raw)
                member = open_member(archive, name := _only_member(path, archive), path)
                if archive.getinfo(name).compress_type == zipfile.ZIP_DEFLATED:
                    # ISA-L unpacks three times as fast as zlib, and zipfile has no option for it.
                    vars(member)["_decompressor"] = isal_zlib.decompressobj(-isal_zlib.MAX_WBITS)
                yield io.BufferedReader(_Bounded(member, raw, path), _BLOCK)
            elif raw.peek().startswith(_LFS_POINTER):
                raise WaywordError(
                    f"{path} is a Git LFS pointer, and not the file itself. Run `git lfs pull` in "
                    "its repository, or download the file by its own link."
                )
            else:
                yield raw
    except FileNotFoundError:
        raise WaywordError(f"{path} does not exist. Check the path.") from None
    except _DAMAGED as error:
        raise WaywordError(
            f"{path} is a damaged or incomplete archive ({error}). Download or copy it again."
        ) from error
    except OSError as error:
        # An object store's errors have a message and no strerror, and may pass.
        kind = StorageError if is_remote(path) else WaywordError
        raise kind(f"Cannot read {path}: {str(error.strerror or error).rstrip('.')}.") from error


def _only_member(path: Path, archive: zipfile.ZipFile) -> str:
    # macOS adds hidden companions to the archives that it makes.
    names = [n for n in archive.namelist() if n[-1] != "/" and not Path(n).name.startswith(".")]
    if "[Content_Types].xml" in names:
        raise WaywordError(f"{path} is an Office document. Save it as CSV UTF-8.")
    if len(names) != 1:
        raise WaywordError(
            f"{path} holds {len(names)} files ({listing(names)}). Unpack it and name one of them."
        )
    return names[0]


def read_bytes(path: Path) -> bytes:
    """Return the content of a plain, gzip or one-member zip file."""
    blocks: list[bytes] = []
    size = 0
    with open_source(path) as stream:
        while block := stream.read(_BLOCK):
            blocks.append(block)
            size += len(block)
            if size > MAX_FILE_BYTES:
                raise WaywordError(
                    f"{path} holds more than the limit of {MAX_FILE_BYTES >> 20:,} MiB. Split it."
                )
    return b"".join(blocks)


def decode(data: bytes, where: object) -> str:
    """Decode UTF-8, with or without a byte-order mark."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        near = f" near line {line}" if line > 1 else ""
        raise WaywordError(f"{where} is not UTF-8 text{near}. Save it as UTF-8.") from None
    return text


def read_text(path: Path) -> str:
    """Return the text of a plain, gzip or one-member zip file."""
    return decode(read_bytes(path), path)


def read_lines(path: Path, max_line: int) -> Iterator[tuple[int, bytes]]:
    """Stream the lines that are not blank, without their ends, with numbers counted from 1."""
    last = 0
    with open_source(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(max_line + 1), b""), 1):
            if len(line) > max_line:
                raise WaywordError(
                    f"{path}, line {number}: longer than the limit of {max_line:,} bytes. "
                    "Check that this is the right file, and that its lines end in LF or CRLF."
                )
            if number - last > _MAX_BLANK_LINES:
                raise WaywordError(
                    f"{path} has more than {_MAX_BLANK_LINES:,} blank lines after line {last}. "
                    "Check that this is the right file."
                )
            if not line.isspace():
                last = number
                yield number, line.removeprefix(BOM_UTF8).rstrip(b"\r\n")


def starts_with(path: Path, magic: bytes) -> bool:
    """Say whether a file's content begins with these bytes."""
    with open_source(path) as stream:
        return stream.read(len(magic)) == magic


def starts_with_archive(path: Path) -> bool:
    """Say whether a file is gzip or zip, and so carries a checksum of its content."""
    with path.open("rb") as stream:
        return stream.read(4).startswith((b"\x1f\x8b", b"PK\x03\x04"))


def sync(path: Path) -> None:
    """Wait until a file is on disk."""
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())


@contextmanager
def publishing(path: Path) -> Iterator[Path]:
    """Yield a temporary local path that becomes ``path`` once the block has succeeded."""
    watch = WATCHERS.get(path, lambda _: None)
    if is_remote(path):
        with tempfile.TemporaryDirectory(prefix="wayword-") as folder:
            yield Path(folder, "partial")
            watch(Path(folder, "partial"))
            upload(Path(folder, "partial"), path)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        yield temporary
        sync(temporary)
        watch(temporary)
        temporary.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):  # which name no file
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise
    finally:
        temporary.unlink(missing_ok=True)


def publish_json(path: Path, value: Any, indent: int | None = 1) -> None:
    """Write JSON so that readers see the old file or the whole new one."""
    with publishing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=indent) + "\n", encoding="utf-8")


def publish_json_list(path: Path, items: Iterable[Any]) -> None:
    """Write a JSON list an item at a time."""
    with publishing(path) as temporary, temporary.open("w", encoding="utf-8") as file:
        file.write("[")
        for number, item in enumerate(items):
            file.write((",\n" if number else "\n") + json.dumps(item))
        file.write("\n]\n")


def read_record(path: Path) -> Any:
    """Read one of Wayword's own JSON files; ``None`` if it is missing or damaged."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fingerprint(*values: Any) -> str:
    """Return 96 bits of the SHA-256 of JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def cache_folder() -> Path:
    """Where jars and parses are kept: ``WAYWORD_CACHE``, or the user's cache folder."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("WAYWORD_CACHE") or user_cache_path("wayword")).absolute()


def check_format(found: object, supported: int, what: object) -> None:
    """Refuse something that was stored in a format that this release does not know."""
    if found != supported:
        raise WaywordError(
            f"{what} has format version {found}, and this release reads version {supported}. "
            "Upgrade Wayword."
        )
