"""The scorer of one split: make it once, and call it on each set of predictions."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from wayword.features.datasets.interface import Entry
from wayword.features.episodes import check_text
from wayword.features.geometry import Floats
from wayword.features.navgraph import GraphFolder
from wayword.features.support.errors import UnavailableError, WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.locations import Place, locate
from wayword.features.support.records import as_id
from wayword.scoring.benchmarks.interface import RouteOptions
from wayword.scoring.inputs.pairing import (
    by_instruction_id,
    by_language,
    languages_of,
    pair_routes,
    pair_texts,
    paths_of,
)
from wayword.scoring.inputs.predictions import (
    Predictions,
    ReadOptions,
    parse_predictions,
    read_content,
)
from wayword.scoring.inputs.references import read_references
from wayword.scoring.inputs.values import plain, spoken_text
from wayword.scoring.metrics.interface import Columns, Kind, Metric, families, metric_names
from wayword.scoring.protocols import Protocol
from wayword.scoring.result import Result, fields_read, id_order, item_table, predictions_digest
from wayword.scoring.signatures import merged
from wayword.scoring.split import Batch, Split

log = logging.getLogger(__name__)

Scorable = Place | Mapping[Any, Any] | Sequence[Mapping[str, Any]]
"""A file, a mapping from id to text or route, or a list of records."""


def _route_batch(
    split: Split, source: str, items: list[str], paths: list[str], steps: list[Any], records: Any
) -> Batch:
    batch = Batch(split, items, paths, steps=steps, records=[records.get(i, {}) for i in items])
    return replace(batch, routes=split.benchmark.checked(batch, source))


def _batch(split: Split, given: Predictions, paths: Mapping[str, str]) -> Batch:
    lists = list(paths), list(paths.values())
    if not given.routes:
        return Batch(split, *lists, texts=[given.texts[item] for item in paths])
    steps = [given.routes[item] for item in paths]
    return _route_batch(split, given.source, *lists, steps, given.records)


def _inapplicable(wanted: Mapping[str, Metric], batch: Batch) -> dict[str, str]:
    reasons = (metric.inapplicable(batch) for metric in dict.fromkeys(wanted.values()))
    return {name: reason for found in reasons for name, reason in found.items() if name in wanted}


def _compute(wanted: Mapping[str, Metric], batch: Batch) -> tuple[Columns, dict[str, str]]:
    """Return the wanted metrics' columns, and the reason for each metric whose tool is missing."""
    columns: Columns = {}
    unavailable: dict[str, str] = {}

    def attempt(metric: Metric) -> None:
        names = [name for name in metric.given() if name in wanted]
        try:
            found = metric.compute(batch)
        except UnavailableError as error:
            unavailable.update(dict.fromkeys(names, str(error)))
            return
        if wrong := [name for name in names if len(found.get(name, ())) != len(batch.items)]:
            raise WaywordError(f"{type(metric).__name__} must give each item a {listing(wrong)}.")
        columns.update((n, v) for n, v in found.items() if n in names or n not in metric.given())

    metrics = dict.fromkeys(wanted.values())
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(attempt, metric) for metric in metrics if metric.waits]
        for metric in (metric for metric in metrics if not metric.waits):
            attempt(metric)
        for future in waiting:
            future.result()
    return columns, unavailable


class Scorer:
    """Scores instructions or routes against the references in ``dataset``.

    Args:
        dataset: The split's file, such as ``R2R_val_unseen.json``.
        graphs: The folder of connectivity files. Routes and ``turn_accuracy`` need it.
        metrics: Names, as a list or joined by commas. By default, all that apply.
            ``module:Class`` names a metric of your own.
        protocol: How texts are tokenised: ``r2r`` or ``coco``.
        lexicon: The direction phrases: ``r2r``, ``urbanwalk`` or a TOML file.
        split: The split's name, if the file's name does not give it.
        rule: Another definition of the benchmark's metrics than the default, such as ``duet``.
        objects: REVERIE's ``BBox`` folder, an archive of it, or ``BBoxes.json``.
        object_positions: ``objpos.json``, for REVERIE's 2022 release.
        ground_truth: The ``_gt`` file of a split of R2R-CE or RxR-CE.
    """

    def __init__(
        self,
        dataset: Place,
        *,
        graphs: Place | None = None,
        metrics: str | Iterable[str] | None = None,
        protocol: Protocol = "r2r",
        lexicon: Place = "r2r",
        split: str | None = None,
        rule: str | None = None,
        objects: Place | None = None,
        object_positions: Place | None = None,
        ground_truth: Place | None = None,
    ) -> None:
        if protocol not in ("r2r", "coco"):
            raise WaywordError(f"The protocol is r2r or coco, not {protocol!r}.")
        self._names = None if metrics is None else metric_names(metrics)
        references = read_references(locate(dataset))
        self.references = replace(references, split=split or references.split)
        self._setup = (
            protocol,
            str(locate(lexicon)),
            GraphFolder(locate(graphs)) if graphs else None,
            RouteOptions(
                rule, *(locate(f) if f else None for f in (objects, object_positions, ground_truth))
            ),
        )
        self._splits: dict[tuple[str, ...], Split] = {}
        self._metrics: dict[tuple[int, type[Metric]], Metric] = {}

    @property
    def _kind(self) -> Kind | None:
        return families()[self._names[0]].scores if self._names else None

    @property
    def _whole(self) -> Split:
        if (key := tuple(self.references.languages)) not in self._splits:
            self._splits[key] = Split(self.references, *self._setup)
        return self._splits[key]

    def _split(self, given: Predictions) -> Split:
        """Return the references in the predictions' languages."""
        whole = self.references
        key = tuple(languages_of(given, whole) if len(whole.languages) > 1 else whole.languages)
        if key not in self._splits:
            references = whole if list(key) == whole.languages else whole.in_languages(key)
            self._splits[key] = Split(references, *self._setup)
        return self._splits[key]

    def _read(self, given: Scorable, options: ReadOptions | None, kind: Kind | None) -> Predictions:
        options, content, source = options or ReadOptions(), given, "The input"
        if isinstance(given, str | os.PathLike) or hasattr(given, "read_bytes"):
            source = str(path := locate(cast(Place, given)))
            content = read_content(path, options, self.references)
        found = self._whole.benchmark.own_layout(content, source) or parse_predictions(
            content, source, options, self.references, kind
        )
        return by_instruction_id(found, self.references) if self.references.instructions else found

    def _wanted(self, split: Split, kind: Kind, source: str) -> dict[str, Metric]:
        """Return what computes each metric that was asked for, or by default each that can be."""
        known, found = families(kind), {}
        if wrong := [name for name in self._names or () if name not in known]:
            raise WaywordError(f"{source} holds {kind}, which have no {listing(wrong)}.")
        for name in self._names or known:
            if (key := (id(split), known[name])) not in self._metrics:
                self._metrics[key] = known[name](split)
            if name not in (offered := self._metrics[key].offered()):
                if self._names:
                    raise WaywordError(
                        f"{split.benchmark.kind} has no {name}, but {listing(offered)}."
                    )
            elif not (lack := self._metrics[key].needs()):
                found[name] = self._metrics[key]
            elif self._names:
                raise WaywordError(f"{name} needs {lack}.")
        return found

    def __call__(
        self, predictions: Scorable, *, partial: bool = False, options: ReadOptions | None = None
    ) -> Result:
        """Score predictions, giving items in their order. Without ``partial`` none may be missing.

        A metric that does not apply, or whose tool is missing, such as SPICE without Java, is
        logged and left out of ``Result.metrics``, with its reason in ``Result.skipped``.
        """
        return self._score(self._read(predictions, options, self._kind), partial)

    def by_language(
        self, predictions: Scorable, *, partial: bool = False, options: ReadOptions | None = None
    ) -> list[Result]:
        """Score as a call does, but give a result for each language if texts are in several."""
        given = self._read(predictions, options, self._kind)
        return [self._score(part, partial) for part in by_language(given, self.references)]

    def _score(self, given: Predictions, partial: bool) -> Result:
        split = self._split(given)
        wanted = self._wanted(split, "routes" if given.routes else "instructions", given.source)
        pair = pair_routes if given.routes else pair_texts
        items, missing = pair(given, references := split.references, partial)
        batch = _batch(split, given, items)
        skipped = _inapplicable(wanted, batch)
        columns = batch.columns()
        computed, unavailable = _compute(
            {n: m for n, m in wanted.items() if n not in skipped}, batch
        )
        skipped |= unavailable
        for reason in dict.fromkeys(skipped.values()):
            names = [name for name in wanted if skipped.get(name) == reason]
            log.warning("Not computed: %s. %s", ", ".join(names), reason)

        parts = split.benchmark.signature() if given.routes else [split.text_signature]
        parts += [f"partial:{fingerprint(sorted(missing))[:8]}"] * bool(missing)
        used = dict.fromkeys(metric for name, metric in wanted.items() if name not in skipped)
        parts += (part for metric in used for part in metric.signature())
        remarks = batch.remarks()
        if references.languages != self.references.languages:
            languages = listing(references.languages)
            remarks.append(f"Only the dataset's instructions in {languages} count.")
        for remark in remarks:
            log.warning("%s: %s", given.source, remark)
        content = columns["route" if given.routes else "text"]
        if "answer" in columns:
            content = list(zip(content, columns["answer"], strict=True))
        # Each language's texts have their own place on the leaderboard.
        foreign = bool(given.texts) and references.languages != ["en"]
        return Result(
            references.dataset,
            references.split + f"-{references.languages[0]}" * foreign,
            merged("|".join(parts)),
            predictions_digest(items, content),
            item_table(columns | computed),
            len(missing),
            skipped,
            unavailable=tuple(unavailable),
            fields=given.fields,
            remarks=tuple(remarks),
        )

    def rewards(self, ids: Iterable[Any], predictions: Iterable[Any]) -> dict[str, Floats]:
        """Return each prediction's value of each metric, in the order given. Ids may repeat.

        Predictions are texts, with the ids of their paths, or routes, with those of their
        instructions or paths. A metric that cannot be computed is an error, and an item without a
        value is NaN. Nothing is recorded.
        """
        items = [as_id(plain(item), "An id of the rewards") for item in ids]
        values = [value if isinstance(value, str) else plain(value) for value in predictions]
        if len(items) != len(values) or not items:
            raise WaywordError(
                f"Give a prediction for each id, not {len(values)} for {len(items)}."
            )
        kind: Kind = "instructions" if isinstance(values[0], str) else "routes"
        named = dict.fromkeys(items, "")
        shaped = ({}, named) if kind == "routes" else (named, {})
        split = self._split(Predictions("The input", *shaped, "instruction_id", None, {}))
        paths = paths_of(items, split.references)
        if kind == "routes":
            steps = [*map(split.benchmark.parse, values, (f"The route for {i}" for i in items))]
            batch = _route_batch(split, "The input", items, paths, steps, {})
        else:
            places = (f"The text for {item}" for item in items)
            said = [spoken_text(check_text(v, p), p) for v, p in zip(values, places, strict=True)]
            batch = Batch(split, items, paths, said)
        wanted = self._wanted(split, kind, "The input")
        skipped = _inapplicable(wanted, batch)
        columns, unavailable = _compute(
            {n: m for n, m in wanted.items() if n not in skipped}, batch
        )
        for name, reason in ((skipped if self._names else {}) | unavailable).items():
            raise WaywordError(f"There is no reward by {name}. {reason}")
        return {name: np.asarray(columns[name], np.float64) for name in wanted if name in columns}

    def following(self, instructions: Scorable, *, options: ReadOptions | None = None) -> "Scorer":
        """Return a scorer of routes, for the same paths with these instructions as their own."""
        given = self._read(instructions, options, "instructions")
        references = self._split(given).references
        if given.routes or not references.episodes:
            raise WaywordError(
                f"To be followed, {given.source} must hold instructions, and {references.file} "
                "their routes."
            )
        texts: dict[str, tuple[str, ...]] = dict.fromkeys(references.texts, ())
        paths = pair_texts(given, references, partial=False).paths
        for item in sorted(paths, key=id_order):
            texts[paths[item]] += (given.texts[item],)
        extras = {entry.episode.path_id: entry.extra for entry in references.entries}
        entries = (
            Entry(replace(episode, instructions=texts[path]), extra=extras[path])
            for path, episode in references.episodes.items()
        )
        log.info("%s", fields_read(given.fields))
        other = copy.copy(self)
        other.references = replace(references, entries=tuple(entries))
        other._splits, other._metrics = {}, {}
        return other

    def submission(self, routes: Scorable, *, options: ReadOptions | None = None) -> Any:
        """Check routes as the benchmark's leaderboard does, and return them in its layout."""
        given = self._read(routes, options, "routes")
        if not given.routes:
            raise WaywordError(
                f"{given.source} holds instructions, and the leaderboard takes routes."
            )
        split = self._split(given)
        batch = _batch(split, given, pair_routes(given, split.references, partial=False).paths)
        log.info("%s", fields_read(given.fields))
        return split.benchmark.submission(batch)

    @property
    def submits_lines(self) -> bool:
        """Whether the leaderboard wants a submission's entries as JSON Lines."""
        return self._whole.benchmark.in_lines

    def close(self) -> None:
        """Stop SPICE's JVM, which otherwise waits for the next call."""
        for metric in self._metrics.values():
            metric.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
