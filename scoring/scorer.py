"""The scorer of one split: make it once, and call it on each set of predictions."""

import copy
import logging
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple, Self, cast

import numpy as np

from wayword.features.datasets.interface import Entry
from wayword.features.episodes import BlockedEpisode, Episode, check_text
from wayword.features.geometry import Floats
from wayword.features.navgraph import GraphFolder, NavGraph
from wayword.features.perturbations.interface import (
    BasePerturbation,
    GraphPerturbation,
    TextPerturbation,
    UnfitError,
    perturbation_named,
)
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.java.runtime import find_java
from wayword.features.support.locations import Place, locate
from wayword.features.support.records import as_id, fields
from wayword.scoring.benchmarks.interface import RouteOptions, benchmark_named
from wayword.scoring.benchmarks.recognition import benchmark_of, result_names
from wayword.scoring.evaluator import Computed, Evaluator
from wayword.scoring.inputs.ids import Ids
from wayword.scoring.inputs.pairing import Pairing, by_language, language_of, missing_ids, pair
from wayword.scoring.inputs.predictions import (
    Predictions,
    ReadOptions,
    parse_predictions,
    read_content,
)
from wayword.scoring.inputs.references import References, read_references, references_of
from wayword.scoring.inputs.values import is_file, is_tokens, plain
from wayword.scoring.metrics.interface import Kind, additive, metric_names, metric_registry
from wayword.scoring.protocols import Protocol
from wayword.scoring.provenance import Provenance
from wayword.scoring.result import Result, fields_read, id_order, item_table, predictions_digest
from wayword.scoring.signatures import PERTURBED, merged, perturbed_split
from wayword.scoring.split import Batch, Split
from wayword.scoring.subsets import as_subset, read_subset, wanted_ids
from wayword.scoring.verdicts import Checking

log = logging.getLogger(__name__)

Scorable = Place | Mapping[Any, Any] | Sequence[Mapping[str, Any]]
"""A file or a folder of files, a mapping from id to text or route, or a list of records."""

_IN_MEMORY = "The input"


class _Followed(NamedTuple):
    """The texts that a scorer's routes follow. They are what is scored, so they label results."""

    texts: Predictions
    provenance: Provenance
    missing: list[str]
    """The paths that have no text."""
    of_subset: bool


def _listed(ids: Iterable[Any], predictions: Iterable[Any]) -> tuple[list[str], list[Any]]:
    """Return ids and a prediction for each, from two sequences or from a mapping by those ids."""
    for given in (ids, predictions):
        if isinstance(given, str | bytes) or (
            isinstance(given, Set) and not hasattr(given, "mapping")
        ):
            raise WaywordError("Give the ids and the predictions as two lists, in the same order.")
    items = [as_id(plain(item), "An id of the rewards") for item in ids]
    if isinstance(predictions, Mapping):
        by_id = {
            as_id(plain(key), "A prediction's key"): value for key, value in predictions.items()
        }
        if lost := [item for item in items if item not in by_id]:
            raise WaywordError(f"Give a prediction for each id. There is none for {listing(lost)}.")
        predictions = [by_id[item] for item in items]
    values = [value if isinstance(value, str) else plain(value) for value in predictions]
    if len(items) != len(values) or not items:
        raise WaywordError(f"Give a prediction for each id, not {len(values)} for {len(items)}.")
    return items, values


class Scorer:
    """Scores instructions or routes against the references in ``dataset``.

    Args:
        dataset: The split's file, such as ``R2R_val_unseen.json``, or a sequence of episodes.
        graphs: The folder of connectivity files, or graphs by scan. Routes and ``turn_accuracy``
            need them.
        metrics: Names, as a list or joined by commas. By default, all that apply.
            ``module:Class`` names a metric of your own.
        protocol: How texts are tokenised: ``r2r`` or ``coco``.
        lexicon: The direction phrases: ``r2r``, ``urbanwalk`` or a TOML file.
        split: The split's name, if the file's name does not give it.
        benchmark: Whose rules judge routes, if the file leaves a doubt: a name or ``module:Class``.
        subset: The part of the split that counts: a dataset's file, or ids in a file or a list.
        rule: Another definition of the benchmark's metrics than the default, such as ``duet``.
        objects: REVERIE's ``BBox`` folder, an archive of it, or ``BBoxes.json``.
        object_positions: ``objpos.json``, for REVERIE's 2022 release.
        ground_truth: The ``_gt`` file of a split of R2R-CE or RxR-CE.
        checker: A hallucination detector, for ``faithfulness``.
    """

    def __init__(
        self,
        dataset: Place | Sequence[Episode],
        *,
        graphs: Place | Mapping[str, NavGraph] | None = None,
        metrics: str | Iterable[str] | None = None,
        protocol: Protocol = "r2r",
        lexicon: Place = "r2r",
        split: str | None = None,
        benchmark: str | None = None,
        subset: Place | Iterable[Any] | None = None,
        rule: str | None = None,
        objects: Place | None = None,
        object_positions: Place | None = None,
        ground_truth: Place | None = None,
        checker: Checking | None = None,
    ) -> None:
        if protocol not in ("r2r", "coco"):
            raise WaywordError(f"The protocol is r2r or coco, not {protocol!r}.")
        chosen = benchmark_named(benchmark) if benchmark else None
        self._names = None if metrics is None else metric_names(metrics)
        layout = chosen.layout if chosen else None
        if is_file(dataset):
            references = read_references(locate(cast(Place, dataset)), layout)
        elif layout:
            raise WaywordError(f"Episodes do not hold {layout}'s goals. Give the split's file.")
        else:
            references = references_of(cast(Sequence[Episode], dataset))
        self._rules, self._chosen = chosen or benchmark_of(references), chosen is not None
        self._protocol, self._lexicon, self._split_name = protocol, str(locate(lexicon)), split
        self._graphs: GraphFolder | Mapping[str, NavGraph] | None = None
        if graphs:
            self._graphs = graphs if isinstance(graphs, Mapping) else GraphFolder(locate(graphs))
        files = (locate(f) if f else None for f in (objects, object_positions, ground_truth))
        self._options = RouteOptions(rule, *files)
        self._checker = checker
        self._subset = None if subset is None else read_subset(subset)
        self._followed: _Followed | None = None
        self._perturbation: BasePerturbation | None = None
        self._use(references)

    def __repr__(self) -> str:
        paths = len(self.references.texts)
        return f"<Scorer of {self.references.file}: {paths:,} paths, by {self.benchmark}'s rules>"

    def _use(self, references: References) -> None:
        self.references, self._ids = references, Ids(references)
        self._evaluators: dict[tuple[str, ...], Evaluator] = {}

    def _evaluator(self, languages: Iterable[str] = ()) -> Evaluator:
        """Return the evaluator of the references in some languages, or by default in all."""
        whole = self.references
        key = tuple(languages) or tuple(whole.languages)
        if key not in self._evaluators:
            references = whole if list(key) == whole.languages else whole.in_languages(key)
            split = Split(references, self._protocol, self._lexicon, self._graphs, self._checker)
            if isinstance(self._perturbation, GraphPerturbation):
                given = self._perturbation.episodes([*split.episodes.values()], split.scan_graph)
                blocked = {e.path_id: e for e in given if isinstance(e, BlockedEpisode)}
                split = replace(split, blocked=blocked)
            self._evaluators[key] = Evaluator(
                self._rules(split, self._options), self._names, self._chosen
            )
        return self._evaluators[key]

    def perturbed(self, perturbation: str | BasePerturbation, seed: int = 0) -> "Scorer":
        """Return a scorer of predictions that were made under a perturbation, with that seed.

        Its results say so in their split's name and their signature. Where an edge is blocked, a
        route is judged in the graph that is left, against a reference that goes round the edge.
        """
        if self._perturbation:
            raise WaywordError(f"This scorer is already under {self._perturbation.kind}.")
        if isinstance(perturbation, str):
            perturbation = perturbation_named(perturbation, seed)
        other = copy.copy(self)
        other._perturbation = perturbation
        if isinstance(perturbation, GraphPerturbation):
            if not self._rules.detours:
                raise UnfitError(f"The routes of {self.benchmark} may not go round an edge.")
            other._use(self.references)
        return other

    def _as_given(self, batch: Batch) -> dict[str, list[str | None]]:
        """Return the instructions as a follower had them, if a perturbation changed them."""
        split, perturbation = batch.split, self._perturbation
        if batch.texts and isinstance(perturbation, TextPerturbation | GraphPerturbation):
            raise WaywordError(f"{perturbation.kind} is for followers, and these are instructions.")
        if not isinstance(perturbation, TextPerturbation):
            return {}
        changed = perturbation.episodes([*split.episodes.values()], split.scan_graph)
        texts: dict[str, str] = {}
        for episode in changed:
            path = episode.path_id
            ids = [e.instruction_id for e in split.references.groups[path] if e.instruction_id]
            numbered = (f"{path}_{k}" for k in range(len(episode.instructions)))
            texts |= dict(zip(ids or numbered, episode.instructions, strict=False))
        return {"instruction": list(map(texts.get, batch.items))}

    @property
    def benchmark(self) -> str:
        """The name of the benchmark whose rules judge routes."""
        return self._rules.kind

    @property
    def main_metric(self) -> str:
        """The benchmark's main metric, among those of routes that come with no other answer."""
        evaluator = self._evaluator()
        lacking = evaluator.benchmark.lacking(Batch(evaluator.split, [], []))
        names = self._rules.main_metrics or self._rules.names[:1]
        for name in names:
            if name not in lacking:
                return name
        raise WaywordError(f"There is no {names[-1]}. {lacking[names[-1]]}")

    def check(self, kind: Kind) -> None:
        """Raise now what would keep predictions of this kind from being scored by every metric."""
        evaluator = self._evaluator()
        if kind == "routes":
            evaluator.settle_task()
            evaluator.benchmark.signature()
        self._counted(kind == "routes")
        wanted = evaluator.wanted(kind, "The run")
        inapplicable = evaluator.inapplicable(wanted, Batch(evaluator.split, [], []))
        for name, reason in inapplicable.items() if self._names else ():
            raise WaywordError(f"There is no {name}. {reason}")
        for metric in {metric for name, metric in wanted.items() if name not in inapplicable}:
            metric.check_tools()
        if kind == "instructions" and self._protocol == "coco":
            find_java()

    def _counted(self, of_routes: bool) -> set[str] | None:
        """Return the subset's instructions, or for texts its paths. None stands for all."""
        return wanted_ids(self._subset, self.references, of_routes)[0] if self._subset else None

    def _read(self, given: Scorable, options: ReadOptions | None, kind: Kind | None) -> Pairing:
        """Read predictions, and keep those that count, with their texts cleaned."""
        options, content, source = options or ReadOptions(), given, _IN_MEMORY
        if is_file(given):
            source = str(path := locate(cast(Place, given)))
            content = read_content(path, options, self.references)
        evaluator = self._evaluator()
        readers = self._ids, evaluator.benchmark, evaluator.markup
        found = parse_predictions(content, source, options, *readers, kind)
        pairing = pair(found, self._ids)
        if self._subset is None:
            return pairing
        wanted, unmatched = wanted_ids(self._subset, self.references, bool(found.routes))
        if unmatched:
            remark = f"{unmatched:,} items of {self._subset.source} are not in this split."
            remarks = (*pairing.predictions.remarks, remark)
            pairing = replace(pairing, predictions=replace(pairing.predictions, remarks=remarks))
        targets = pairing.targets.items()
        kept = [item for item, t in targets if (item if found.routes else t.path) in wanted]
        if not kept:
            raise WaywordError(f"{source} has no prediction for any item of {self._subset.source}.")
        return pairing.only(kept)

    @property
    def _kind(self) -> Kind | None:
        return metric_registry()[self._names[0]].scores if self._names else None

    def _evaluator_of(self, pairing: Pairing) -> Evaluator:
        """Return the evaluator of the predictions' languages. A text has references in one."""
        if len(self.references.languages) == 1:
            return self._evaluator()
        languages = by_language(pairing, self.references)
        if pairing.predictions.texts and len(languages) > 1:
            raise WaywordError(
                f"{pairing.predictions.source} is in {' and '.join(languages)}, and a text is "
                "scored against one language. Use `wayword score` or Scorer.by_language."
            )
        return self._evaluator(languages)

    def _batch(self, pairing: Pairing, evaluator: Evaluator) -> Batch:
        given, items = pairing.predictions, list(pairing.targets)
        paths = [target.path for target in pairing.targets.values()]
        if given.texts:
            return Batch(evaluator.split, items, paths, texts=[given.texts[item] for item in items])
        steps, records = [given.routes[i] for i in items], [given.records[i] for i in items]
        return evaluator.route_batch(given.source, items, paths, steps, records)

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
        pairing = self._read(predictions, options, self._kind)
        if pairing.predictions.routes or len(self.references.languages) == 1:
            return [self._score(pairing, partial)]
        if pairing.unknown:
            missing_ids(pairing, self.references, None, partial)
        parts = by_language(pairing, self.references).values()
        return [self._score(pairing.only(items), partial) for items in parts]

    def _labels(self, evaluator: Evaluator, of_texts: bool) -> tuple[str, str, Provenance]:
        """Return a result's dataset and split, and what its references are."""
        references, provenance = (
            evaluator.split.references,
            (self._followed or evaluator).provenance,
        )
        dataset, split = result_names(references, provenance)
        split = self._split_name or split
        if references.languages != self.references.languages:
            provenance = replace(provenance, part="+".join(references.languages))
        # Each language's texts have their own place on the leaderboard.
        if of_texts and references.languages != ["en"]:
            split += f"-{references.languages[0]}"
        return dataset, split, provenance

    def _score(self, pairing: Pairing, partial: bool) -> Result:
        given, evaluator = pairing.predictions, self._evaluator_of(pairing)
        references, remarks = evaluator.split.references, list(given.remarks)
        wanted = evaluator.wanted("routes" if given.routes else "instructions", given.source)
        counted = self._counted(bool(given.routes))
        every = references.instruction_paths if given.routes else references.texts
        missing = missing_ids(pairing, references, counted, partial)
        followed = self._followed
        read = followed.texts if followed else given
        if followed:
            missing, remarks = [*followed.missing, *missing], [*read.remarks, *remarks]
        batch = self._batch(pairing, evaluator)
        columns = batch.columns() | (evaluator.benchmark.columns(batch) if given.routes else {})
        columns |= self._as_given(batch)
        computed = evaluator.compute(wanted, batch)
        items = item_table(columns | computed.columns)
        skipped = computed.inapplicable | computed.unavailable
        for name, metric in computed.metrics.items():
            if items[name].null_count == len(items):
                skipped[name] = metric.why_no_value
        for reason in dict.fromkeys(skipped.values()):
            names = [name for name in wanted if skipped.get(name) == reason]
            log.warning("Not computed: %s. %s", ", ".join(names), reason)
        remarks += batch.remarks()
        if references.languages != self.references.languages:
            remarks.append(
                f"Only the dataset's instructions in {listing(references.languages)} count."
            )
        for remark in remarks:
            log.warning("%s: %s", read.source, remark)

        dataset, split, provenance = self._labels(evaluator, bool(given.texts))
        parts = (
            [evaluator.split.text_signature]
            if given.texts
            else evaluator.route_signature(provenance)
        )
        if self._perturbation:
            split = perturbed_split(split, self._perturbation.kind)
            parts.append(PERTURBED + self._perturbation.label)
        if missing:
            parts.append(f"partial:{fingerprint(sorted(missing))[:8]}")
        for metric in dict.fromkeys(computed.metrics.values()):
            parts += metric.signature()
        result = Result(
            dataset,
            split,
            merged("|".join(parts)),
            predictions_digest(columns),
            items,
            len(missing),
            skipped,
            unavailable=tuple(computed.unavailable),
            fields=read.fields,
            remarks=tuple(remarks),
            references=provenance,
            renamed=given.renamed,
            cleaned=read.count_cleaned(),
        )
        whole = counted is None or counted.issuperset(every)
        return result if whole and not (followed and followed.of_subset) else as_subset(result)

    def _computed(self, ids: Iterable[Any], predictions: Iterable[Any], clean: bool) -> Computed:
        """Compute the metrics of predictions in memory, whose ids may repeat."""
        items, values = _listed(ids, predictions)
        first = values[0]
        if is_tokens(first, str) or is_tokens(first, int):
            walked = self._kind == "routes" or self._evaluator().benchmark.is_route(first)
            if self._kind == "instructions" or not walked:
                raise WaywordError(
                    f"The prediction for {items[0]} is {excerpt(first)}. Give each text as one "
                    "string, with its tokens joined by spaces, or each route as its viewpoints."
                )
        if isinstance(first, str) or self._kind == "instructions":
            targets = list(map(self._ids.of_text, items))
            texts = [check_text(v, f"The text for {i}") for i, v in zip(items, values, strict=True)]
            languages = {*map(language_of, targets, texts, [self.references] * len(items))}
            if len(languages) > 1:
                raise WaywordError(
                    f"Give texts in one language, not in {listing(sorted(languages))}."
                )
            evaluator = self._evaluator(languages)
            if clean:
                texts = evaluator.markup.cleaned(texts, (f"The text for {item}" for item in items))
            batch = Batch(evaluator.split, items, [target.path for target in targets], texts)
        else:
            targets, evaluator = list(map(self._ids.of_route, items)), self._evaluator()
            names = [t.instruction or item for t, item in zip(targets, items, strict=True)]
            records: list[Mapping[str, Any]] = [
                fields(value, _IN_MEMORY) if isinstance(value, dict) else {} for value in values
            ]
            routes = (r.get("trajectory", value) for r, value in zip(records, values, strict=True))
            steps = list(
                map(evaluator.benchmark.parse, routes, (f"The route for {i}" for i in items))
            )
            paths = [target.path for target in targets]
            batch = evaluator.route_batch(_IN_MEMORY, names, paths, steps, records)
        wanted = evaluator.wanted("routes" if batch.routes else "instructions", _IN_MEMORY)
        computed = evaluator.compute(wanted, batch)
        lacking = (computed.inapplicable if self._names else {}) | computed.unavailable
        for name, reason in lacking.items():
            raise WaywordError(f"There is no reward by {name}. {reason}")
        return computed

    def rewards(self, ids: Iterable[Any], predictions: Iterable[Any]) -> dict[str, Floats]:
        """Return each prediction's value of each metric, in the order given. Ids may repeat.

        Predictions are texts, with the ids of their paths, or routes, with those of their
        instructions or paths. A route may be the ``trajectory`` of a record with other answers.
        They are listed as the ids are, or mapped from them. A metric that cannot be computed is an
        error, and an item without a value is NaN. Nothing is recorded.
        """
        columns, metrics, *_ = self._computed(ids, predictions, clean=True)
        return {name: np.asarray(columns[name], np.float64) for name in metrics}

    def corpus(self, ids: Iterable[Any], predictions: Iterable[Any]) -> dict[str, float]:
        """Return each metric over what :meth:`rewards` takes, as for validation during training.

        Each prediction has the same weight, and texts are taken as they are.
        """
        columns, metrics, *_ = self._computed(ids, predictions, clean=False)
        if not metrics:
            return {}
        count = len(columns[next(iter(metrics))])
        items = item_table({"item": [""] * count, "weight": np.ones(count), **columns})
        return {name: additive(items, name).corpus() for name in metrics}

    def following(
        self, instructions: Scorable, *, partial: bool = False, options: ReadOptions | None = None
    ) -> "Scorer":
        """Return a scorer of routes, for the same paths with these instructions as their own."""
        pairing = self._read(instructions, options, "instructions")
        given, evaluator = pairing.predictions, self._evaluator_of(pairing)
        references = evaluator.split.references
        if given.routes or not references.episodes:
            raise WaywordError(
                f"To be followed, {given.source} must hold instructions, and {references.file} "
                "their routes."
            )
        counted = self._counted(of_routes=False)
        missing = missing_ids(pairing, references, counted, partial)
        texts: dict[str, tuple[str, ...]] = dict.fromkeys(references.texts, ())
        for item in sorted(pairing.targets, key=id_order):
            texts[pairing.targets[item].path] += (given.texts[item],)
        entries = (
            Entry(
                replace(episode, instructions=texts[path]), extra=references.groups[path][0].extra
            )
            for path, episode in references.episodes.items()
            if texts[path]
        )
        other = copy.copy(self)
        other._subset = None
        other._use(replace(references, entries=tuple(entries)))
        of_subset = counted is not None and not counted.issuperset(references.texts)
        other._followed = _Followed(given, evaluator.provenance, missing, of_subset)
        return other

    def submission(self, routes: Scorable, *, options: ReadOptions | None = None) -> Any:
        """Check routes as the benchmark's leaderboard does, and return them in its layout."""
        pairing = self._read(routes, options, "routes")
        given = pairing.predictions
        if not given.routes:
            raise WaywordError(
                f"{given.source} holds instructions, and the leaderboard takes routes."
            )
        evaluator = self._evaluator_of(pairing)
        missing_ids(
            pairing, evaluator.split.references, self._counted(of_routes=True), partial=False
        )
        log.info("%s", fields_read(given.fields))
        return evaluator.benchmark.submission(self._batch(pairing, evaluator))

    @property
    def submits_lines(self) -> bool:
        """Whether the leaderboard wants a submission's entries as JSON Lines."""
        return self._evaluator().benchmark.in_lines

    def close(self) -> None:
        """Stop SPICE's JVM, which otherwise waits for the next call."""
        for evaluator in self._evaluators.values():
            evaluator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
