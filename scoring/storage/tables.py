"""A folder of scores. Each scoring is one immutable Parquet file, so jobs need no lock."""

import json
import logging
import math
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wayword.features.support.errors import DamageError, WaywordError
from wayword.features.support.files import check_format, fingerprint, publishing
from wayword.features.support.locations import Place, locate
from wayword.features.support.records import read_parquet
from wayword.features.support.versions import versions
from wayword.scoring.metrics.interface import Kind, metric_registry
from wayword.scoring.provenance import Provenance
from wayword.scoring.result import Result, item_table
from wayword.scoring.signatures import agree, merged, perturbation_in, shared_part
from wayword.scoring.storage.evaluation_protocol import languages_in, settings_in

log = logging.getLogger(__name__)

FORMAT = 1
_HEADER, _ORIGIN, _REFERENCES = b"wayword", b"wayword.origin", b"wayword.references"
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
    origin: dict[str, Any] = field(default_factory=dict)
    """The ``versions`` of the software that scored it. `wayword score` adds the predictions'
    ``file``. `wayword run` adds the run's ``folder``, ``snapshot`` and ``settings``, and its
    ``system``: a digest of all that made the run but its seed. ``fields`` and ``cleaned`` are the
    result's. A perturbed result has ``plain``, the digest of the same model's unperturbed
    predictions. Older files have fewer."""
    references: Provenance | None = None
    """What it was scored against. Files from before version 0.3 do not say."""

    @property
    def tag(self) -> str:
        """Tells the different results of one name apart."""
        return fingerprint(self.predictions, self.signature)[:6]

    @property
    def name(self) -> str:
        """The name that it was scored under, which is its label without any tag."""
        return self.run.removesuffix(f"@{self.tag}")

    @property
    def slot(self) -> tuple[str, str, str]:
        return self.run, self.dataset, self.split

    @property
    def kind(self) -> Kind:
        return "routes" if self.signature.startswith("routes") else "instructions"

    @property
    def perturbation(self) -> str | None:
        return perturbation_in(self.signature)

    @property
    def about_references(self) -> str:
        """What a reader of its scores must know of what they were measured on, in sentences."""
        notes = [self.references.note] if self.references else []
        if not notes and "subset" in settings_in(self.signature):
            notes.append(f"The scores are of a subset: {max(self.counts.values()):,} items.")
        if self.missing:
            notes.append(f"The score is partial: {self.missing:,} have no prediction.")
        if self.perturbation:
            notes.append(f"The model's inputs were perturbed, by {self.perturbation}.")
        return " ".join(notes)

    @property
    def cider_note(self) -> str:
        if "subset" in settings_in(self.signature):
            return "CIDEr keeps the n-gram weights of the whole split."
        return ""

    def is_sparse(self, metric: str) -> bool:
        """Say whether a metric may lack a value for some items, so that its count matters."""
        return metric == "turn_accuracy" or self.counts[metric] < max(self.counts.values())

    def covers(self, predictions: str, signature: str, metrics: Iterable[str]) -> bool:
        """Say whether this scored the same predictions in the same way, by all these metrics."""
        same = self.predictions == predictions and agree(self.signature, signature)
        return same and self.metrics.keys() >= set(metrics)

    def check(self) -> None:
        """Read every page, and compare the header, which has no checksum, with the rows."""
        result = self.load()
        same = result.counts == self.counts and result.metrics.keys() == self.metrics.keys()
        named = self.file.name.startswith(f"{_prefix(self.slot)}{self.time}-")
        if not (
            same
            and named
            and np.allclose(
                [result.metrics[n] for n in self.metrics], [*self.metrics.values()], 1e-12, 0, True
            )
        ):
            raise _damaged(self.file, "its header and its rows disagree")

    def load(self) -> Result:
        try:
            table = read_parquet(self.file)
        except (pa.ArrowException, OSError) as error:
            raise _damaged(self.file, error) from None
        items = item_table({n: table[n] for n in table.column_names if n not in LABELS})
        known = metric_registry()
        others = {name: value for name, value in self.metrics.items() if name not in known}
        labels = self.dataset, self.split, self.signature, self.predictions
        return Result(
            *labels,
            items,
            self.missing,
            fields=self.origin.get("fields", {}),
            recorded=others,
            references=self.references,
            cleaned=self.origin.get("cleaned"),
        )


def _damaged(file: Path, error: object) -> WaywordError:
    return DamageError(
        f"The score file {file} is damaged ({error}). Delete it and score that run again."
    )


def read_header(file: Path) -> Scoring:
    try:
        with file.open("rb") as stream:
            metadata = pq.read_metadata(stream).metadata
        header = json.loads(metadata[_HEADER])
        check_format(header.pop("format"), FORMAT, file)
        origin = json.loads(metadata.get(_ORIGIN, "{}"))
        about = json.loads(metadata.get(_REFERENCES, "null"))
        return Scoring(**header, file=file, origin=origin, references=about and Provenance(**about))
    except (pa.ArrowException, OSError, KeyError, TypeError, ValueError) as error:
        raise _damaged(file, error) from None


def _prefix(slot: tuple[str, str, str]) -> str:
    # A hash, since a run's name may hold anything.
    return f"scoring-{fingerprint(slot)[:16]}-"


def list_scorings(folder: Path, prefix: str = "scoring-") -> list[Scoring]:
    """Return a folder's scorings, oldest first."""
    headers = map(read_header, folder.glob(f"{prefix}*.parquet"))
    return sorted(headers, key=lambda scoring: (scoring.time, scoring.file.name))


def _breadth(scored: Scoring | Result) -> tuple[bool, int]:
    """Order results by how much of a split they cover. A narrower one takes no name."""
    is_whole = not scored.missing and "subset" not in settings_in(scored.signature)
    return is_whole, len(languages_in(scored.signature))


def active(scorings: Iterable[Scoring]) -> list[Scoring]:
    """Keep the active scorings: the last of each different result, under its label.

    A run's name alone is the label of the last of its results that cover the most of a split. Its
    other results are labelled ``name@tag``. ``scorings`` are oldest first.
    """
    results: dict[tuple[object, ...], list[Scoring]] = {}
    for new in scorings:
        alike = results.setdefault((new.slot, new.predictions, shared_part(new.signature)), [])
        alike[:] = [*(old for old in alike if not agree(old.signature, new.signature)), new]
    kept = sorted(chain(*results.values()), key=lambda s: (_breadth(s), s.time, s.file.name))
    named = {scoring.slot: scoring for scoring in kept}
    return [s if named[s.slot] is s else replace(s, run=f"{s.run}@{s.tag}") for s in kept]


def results_of(folder: Path, slot: tuple[str, str, str]) -> list[Scoring]:
    """Return what :func:`active` keeps of one run's scorings of a dataset's split."""
    return active(list_scorings(folder, _prefix(slot)))


def read_folder(folder: Path) -> list[Scoring]:
    """List the scorings of a folder that must exist."""
    if not folder.is_dir():
        raise WaywordError(f"{folder} does not exist. Name the folder of scores with --scores.")
    return list_scorings(folder)


def _add_to(old: Result, new: Result) -> Result:
    """Keep what an earlier scoring of the same predictions computed and this one did not."""
    ours = {n: new.items[n] for n in new.items.column_names}
    ours = {name: column for name, column in ours.items() if column.null_count < len(column)}
    if "turns" not in ours:
        ours.pop("candidate_phrases", None)  # the earlier ones may be marked against the route
    place = {item: i for i, item in enumerate(old.items["item"].to_pylist())}
    earlier = old.items.take([place[item] for item in new.items["item"].to_pylist()])
    items = item_table({name: earlier[name] for name in earlier.column_names} | ours)
    signature = merged(old.signature, new.signature)
    recorded, references = old.recorded | new.recorded, new.references or old.references
    return replace(new, items=items, signature=signature, recorded=recorded, references=references)


def _adds_nothing(result: Result, old: Scoring) -> bool:
    same = (math.isclose(old.metrics.get(n, math.nan), v) for n, v in result.metrics.items())
    signed = merged(old.signature, result.signature) == merged(old.signature)
    if not (all(same) and signed and result.references in (None, old.references)):
        return False
    if (transcript := result.items["transcript"]).null_count < len(transcript):
        return bool(transcript.equals(old.load().items["transcript"]))
    return old.traced or not result.traced


def _write(scoring: Scoring, table: pa.Table) -> None:
    # What later versions record has entries of its own, since an unknown key spoils the header.
    apart = ("file", "origin", "references")
    header = {key: value for key, value in vars(scoring).items() if key not in apart}
    metadata = {
        _HEADER: {"format": FORMAT, **header},
        _ORIGIN: scoring.origin,
        _REFERENCES: scoring.references and vars(scoring.references),
    }
    for place, name in enumerate(LABELS):
        table = table.add_column(place, name, pa.repeat(header[name], len(table)))
    table = table.replace_schema_metadata({k: json.dumps(value) for k, value in metadata.items()})
    with publishing(scoring.file) as temporary:
        pq.write_table(table, temporary, write_page_checksum=True)


def publish(
    result: Result, run: str, folder: Place, origin: Mapping[str, Any] | None = None
) -> str:
    """Record a result under a run's name, and return its label. Doing so again changes nothing."""
    if not run.strip():
        raise WaywordError("The run's name is empty. Give one with --name.")
    root, slot = locate(folder), (run, result.dataset, result.split)
    if result.fields:
        origin = {**(origin or {}), "fields": result.fields, "cleaned": result.cleaned}
    others = results_of(root, slot)
    holder = next((s for s in others if s.run == run), None)
    takes_name = holder is None or _breadth(result) >= _breadth(holder)
    same = [s for s in others if s.covers(result.predictions, result.signature, ())]
    if same:
        known = (origin or {}).items() <= same[-1].origin.items()
        if known and _adds_nothing(result, same[-1]) and (same[-1] is holder or not takes_name):
            return same[-1].run
        result = _add_to(same[-1].load(), result)
    # Later than those before, even if another machine's clock wrote them.
    now = max([time.time_ns(), *(s.time + 1 for s in others)])
    file = root / f"{_prefix(slot)}{now}-{os.urandom(3).hex()}.parquet"
    scoring = Scoring(
        run, result.dataset, result.split, result.signature, result.predictions, result.missing,
        result.traced, result.metrics, result.counts, now, file,
    )  # fmt: skip
    made = {**(same[-1].origin if same else {}), **(origin or {}), "versions": versions()}
    _write(replace(scoring, origin=made, references=result.references), result.items)
    if not takes_name:
        label = f"{run}@{scoring.tag}"
        log.info("%s has a score of more of the split, so this one is kept as %s.", run, label)
        return label
    if holder and not (same and same[-1] is holder):
        log.info(
            "The earlier %s on %s is superseded, and kept as %s@%s.",
            run,
            result.split,
            run,
            holder.tag,
        )
    return run
