"""Where `wayword run` keeps predictions, and how it knows that they are whole."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from wayword.features.support.files import file_digest, publish_json, read_record
from wayword.features.support.locations import files_under
from wayword.scoring.storage.traces import is_trace

_TRACE = ".trace.parquet"


def trace_of(file: Path) -> Path:
    return file.with_suffix(_TRACE)


def _checksum_file(file: Path) -> Path:
    return file.with_name(f"{file.name}.sha256")


def write_checksums(files: Sequence[Path]) -> None:
    """Record the hash of each file, once all of them are written."""
    for file in files:
        publish_json(_checksum_file(file), file_digest(file))


def why_stale(files: Sequence[Path]) -> str | None:
    """Say why predictions must be made. None if they are there, and as they were written."""
    if not all(file.exists() and _checksum_file(file).exists() for file in files):
        return "none from this model and data yet"
    return None if all(map(is_whole, files)) else "damaged"


def is_whole(file: Path) -> bool:
    """Check a file by its hash. One without a hash must at least be readable to its end."""
    if _checksum_file(file).exists():
        return bool(read_record(_checksum_file(file)) == file_digest(file))
    return is_trace(file) if file.name.endswith(_TRACE) else read_record(file) is not None


def stored_predictions(runs: Path) -> Iterator[Path]:
    for name in sorted(files_under(runs)):
        if name.split("/")[2:3] == ["predictions"] and name.endswith((".json", ".jsonl", _TRACE)):
            yield runs / name
