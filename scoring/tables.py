"""A folder of scores. Each scoring is one immutable Parquet file, so jobs need no lock."""

import json
import logging
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wayword.features.errors import DamageError, WaywordError
from wayword.features.files import check_format, fingerprint, publishing
from wayword.features.locations import Place, locate
from wayword.features.records import read_parquet
from wayword.scoring.result import SCHEMA, Result, item_table

log = logging.getLogger(__name__)

FORMAT = 1
_HEADER = b"wayword"
LABELS = ("run", "dataset", "split", "signature")
"""Columns that a file repeats on each row, so that it can be queried without Wayword."""


@dataclass(frozen=True)
class Scoring:
    """A file's header."""

    run: str
    dataset: str
    split: str
    signature: str
    predictions: str
    missing: int
    traced: bool
    metrics: dict[str, float]
    counts: dict[str, int]
    time: int
    """Nanoseconds since 1970."""
    file: Path

    @property
    def slot(self) -> tuple[str, str, str]:
        return self.run, self.dataset, self.split

    def covers(self, predictions: str, signature: str, metrics: Iterable[str]) -> bool:
        """Say whether this scored the same predictions in the same way, by all these metrics."""
        same = (self.predictions, self.signature) == (predictions, signature)
        return same and self.metrics.keys() >= set(metrics)

    def check(self) -> None:
        """Read every page, and compare the header, which has no checksum, with the rows."""
        result = self.load()
        agree = result.counts == self.counts and [*result.metrics] == [*self.metrics]
        named = self.file.name.startswith(f"{_prefix(self.slot)}{self.time}-")
        if not (
            agree
            and named
            and np.allclose([*result.metrics.values()], [*self.metrics.values()], 1e-12, 0, True)
        ):
            raise _damaged(self.file, "its header and its rows disagree")

    def load(self) -> Result:
        try:
            table = read_parquet(self.file)
        except (pa.ArrowException, OSError) as error:
            raise _damaged(self.file, error) from None
        items = item_table({name: table[name] for name in table.column_names})
        return Result(
            self.dataset, self.split, self.signature, self.predictions, items, self.missing
        )


def _damaged(file: Path, error: object) -> WaywordError:
    return DamageError(
        f"The score file {file} is damaged ({error}). Delete it and score that run again."
    )


def read_header(file: Path) -> Scoring:
    try:
        with file.open("rb") as stream:
            header = json.loads(pq.read_metadata(stream).metadata[_HEADER])
        check_format(header.pop("format"), FORMAT, file)
        return Scoring(**header, file=file)
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise _damaged(file, error) from None


def _prefix(slot: tuple[str, str, str]) -> str:
    # A hash, since a run's name may hold anything.
    return f"scoring-{fingerprint(slot)[:16]}-"


def list_scorings(folder: Path, prefix: str = "scoring-") -> list[Scoring]:
    """Return a folder's scorings, oldest first."""
    headers = map(read_header, folder.glob(f"{prefix}*.parquet"))
    return sorted(headers, key=lambda scoring: (scoring.time, scoring.file.name))


def last_scoring(folder: Path, slot: tuple[str, str, str]) -> Scoring | None:
    """Return a run's latest scoring of a dataset's split."""
    return next(reversed(list_scorings(folder, _prefix(slot))), None)


def latest(scorings: Iterable[Scoring]) -> list[Scoring]:
    """Keep each run's last scoring of each split."""
    return list({scoring.slot: scoring for scoring in scorings}.values())


def read_folder(folder: Path) -> list[Scoring]:
    """List the scorings of a folder that must exist."""
    if not folder.is_dir():
        raise WaywordError(f"{folder} does not exist. Name the folder of scores with --scores.")
    return list_scorings(folder)


def _add_to(old: Result, new: Result) -> Result:
    """Keep what an earlier scoring of the same predictions computed and this one did not."""
    kept = [n for n in SCHEMA.names if new.items[n].null_count == len(new.items)]
    if "turns" in kept:
        kept.append("candidate_phrases")  # with their marks against the route
    columns = {name: (old if name in kept else new).items[name] for name in SCHEMA.names}
    return replace(new, items=item_table(columns))


def publish(result: Result, run: str, folder: Place) -> None:
    """Record a result as a run's scoring of its split. Recording it again changes nothing."""
    if not run.strip():
        raise WaywordError("The run's name is empty. Give one with --name.")
    prefix = _prefix((run, result.dataset, result.split))
    previous = last_scoring(locate(folder), (run, result.dataset, result.split))
    if previous and previous.covers(result.predictions, result.signature, ()):
        if result.metrics.items() <= previous.metrics.items() and result.traced <= previous.traced:
            return
        result = _add_to(previous.load(), result)
    elif previous:
        log.info("This replaces the earlier scoring of %s on %s.", run, result.split)
    # Later than the one before, even if another machine's clock wrote that.
    now = max(time.time_ns(), previous.time + 1 if previous else 0)
    file = locate(folder) / f"{prefix}{now}-{os.urandom(3).hex()}.parquet"
    scoring = Scoring(
        run, result.dataset, result.split, result.signature, result.predictions, result.missing,
        result.traced, result.metrics, result.counts, now, file,
    )  # fmt: skip
    header = {key: value for key, value in vars(scoring).items() if key != "file"}
    table = result.items
    for place, name in enumerate(LABELS):
        table = table.add_column(place, name, pa.repeat(header[name], len(table)))
    table = table.replace_schema_metadata({_HEADER: json.dumps({"format": FORMAT, **header})})
    with publishing(file) as temporary:
        pq.write_table(table, temporary, write_page_checksum=True)
