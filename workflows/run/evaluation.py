"""Scoring a recipe's predictions, unless a cache entry shows that they have been scored."""

import logging
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from wayword.features.navgraph import graph_files
from wayword.features.perturbations.interface import BasePerturbation
from wayword.features.support.errors import UnavailableError, WaywordError, listing
from wayword.features.support.files import file_digest, fingerprint, publish_json, publish_json_list
from wayword.features.support.locations import files_under, locate
from wayword.scoring import Result, Scorer
from wayword.scoring.benchmarks.interface import benchmark_named
from wayword.scoring.directions import load_lexicon
from wayword.scoring.inputs.predictions import ReadOptions
from wayword.scoring.metrics.interface import Kind, metric_names, metric_registry
from wayword.scoring.signatures import perturbed_split
from wayword.scoring.storage.cache_entries import CacheEntry
from wayword.scoring.storage.traces import attach_traces
from wayword.training.engine.keys import cache_key, digests
from wayword.workflows.run import steps
from wayword.workflows.run.checkers import RecipeChecker
from wayword.workflows.run.job import Job, Predicted, Predictor
from wayword.workflows.run.parts import chosen_paths, split_file

log = logging.getLogger(__name__)

_WAY_ON = "Or name only other metrics in evaluate.metrics."


@dataclass(frozen=True)
class Scored:
    run: str
    checkpoint: Path
    """See ``Predicted.model``."""
    predictions: Path
    result: Result
    split: str
    """With any other benchmark before it and any perturbation after: ``CVDN val_seen+typos``."""
    breaches: tuple[str, ...] = ()
    """The ways in which it is worse than [guard] allows."""


class Evaluation:
    """The scorers of a job's splits. Only the last one that was used keeps its JVM.

    ``benchmark`` names one that is not the recipe's own. ``scores`` replaces the work folder's.
    """

    def __init__(self, job: Job, benchmark: str = "", scores: Path | None = None) -> None:
        self.job, self._recipe = job, job.recipe
        self._benchmark, self.scores = benchmark, scores or job.work / "scores"
        self._data = data = job.data
        self._settings = settings = job.recipe.evaluate
        self._scorers: dict[tuple[str, Kind], Scorer] = {}
        self._files: dict[str, Any] = {key: locate(f, data) for key, f in settings.files.items()}
        self._subset = locate(settings.subset, data) if settings.subset else None
        self._paths = cache(partial(chosen_paths, job.recipe, job.snapshot))
        named = filter(None, (*self._files.values(), self._subset))
        if lost := [file for file in named if not file.exists()]:
            raise WaywordError(
                f"[evaluate] names {listing(lost)}, which `wayword fetch` may supply."
            )
        own = locate(settings.lexicon, data)
        self._lexicon = own if own.is_file() else settings.lexicon
        self._lexicon_name = load_lexicon(self._lexicon, settings.protocol).name

    def _references(self, split: str) -> Path:
        """Return a split's dataset file. UrbanWalk's routes are sampled, so it is written here."""
        if not self._recipe.urbanwalk:
            return split_file(self._recipe, split, self._data, self.job.snapshot)
        partition = self.job.snapshot.partition("episodes", split)
        path = self.job.work / "references" / partition.digest[:12] / f"UrbanWalk_{split}.json"
        if not path.exists():
            publish_json_list(path, steps.r2r_items(self.job.snapshot, [partition]))
        return path

    def _metrics(self, gives: Kind) -> list[str] | None:
        """Return the metrics that the recipe names for texts or for routes, if it names any."""
        named = metric_names(self._settings.metrics) if self._settings.metrics else ()
        return [name for name in named if name in metric_registry(gives)] or None

    def _checker(self, gives: Kind) -> RecipeChecker | None:
        """Return the recipe's checker, if such predictions are scored by it."""
        names = self._metrics(gives) or metric_registry(gives)
        if self._recipe.scored_by and "faithfulness" in names:
            return RecipeChecker(self.job, self._recipe.checkers[self._recipe.scored_by])
        return None

    def _graphs(self, gives: Kind) -> Path | None:
        folder = locate(self._recipe.graphs.folder, self._data)
        if self._recipe.urbanwalk or self._recipe.building:
            if gives == "instructions":
                return None
            graph_files(folder)  # routes are scored on connectivity files, which these may lack
        return folder

    def _new_scorer(self, split: str, gives: Kind) -> Scorer:
        paths = self._paths(split)
        scorer = Scorer(
            self._references(split),
            graphs=self._graphs(gives),
            metrics=self._metrics(gives),
            protocol=self._settings.protocol,
            lexicon=self._lexicon,
            split=split,
            benchmark=self._settings.benchmark,
            subset=self._subset or paths,
            rule=self._settings.rule,
            checker=self._checker(gives),
            **self._files,
        )
        if self._settings.sample and not self.job.journal.dry_run:
            file = self.job.work / "references" / fingerprint(paths)[:12] / f"{split}-sample.json"
            publish_json(file, paths)
            log.info("The sample of %s is listed in %s.", split, file)
        elif self._subset and paths:
            self.job.items(split)  # which refuses those of the subset that the store lacks
        return scorer

    def scorer(self, split: str, gives: Kind) -> Scorer:
        if (split, gives) not in self._scorers:
            self._scorers[split, gives] = self._new_scorer(split, gives)
        for key, scorer in self._scorers.items():
            if key != (split, gives):
                scorer.close()
        return self._scorers[split, gives]

    def check(self, gives: Kind) -> None:
        """Refuse now what scoring such predictions would refuse."""
        for split in self._settings.splits:
            try:
                self.scorer(split, gives).check(gives)
            except UnavailableError as error:
                raise UnavailableError(f"{split} could not be scored. {error} {_WAY_ON}") from None

    def close(self) -> None:
        for scorer in self._scorers.values():
            scorer.close()

    def label(self, split: str, perturbation: BasePerturbation | None = None) -> str:
        """See ``Scored.split``."""
        name = perturbed_split(split, perturbation.kind if perturbation else None)
        return f"{self._benchmark} {name}".lstrip()

    def _key(self, split: str, gives: Kind, predicted: Predicted, **more: object) -> str:
        """Hash the predictions and all that scoring them reads."""
        settings, known, checker = self._settings, metric_registry(gives), self._checker(gives)
        names = self._metrics(gives) or known.keys() - (set() if checker else {"faithfulness"})
        files = self._files.values() if gives == "routes" else ()
        return cache_key(
            checker=checker and checker.key(split),
            predictions=file_digest(predicted.file),
            traced=predicted.trace is not None,
            reads=digests(self.job.snapshot.seen_by([split], ["graphs"])),
            references=[self._recipe.episodes.get(split), file_digest(self._references(split))],
            part=file_digest(self._subset) if self._subset else self._paths(split),
            metrics={name: known[name].code_version() for name in names},
            protocol=[settings.protocol, self._lexicon_name] if gives == "instructions" else None,
            rule=settings.rule if gives == "routes" else None,
            files=[sorted(files_under(file).items()) or file_digest(file) for file in files],
            benchmark=(name := settings.benchmark) and [name, benchmark_named(name).code_version()],
            **more,
        )

    def score(
        self,
        predictor: Predictor,
        split: str,
        predicted: Predicted,
        perturbation: BasePerturbation | None = None,
        plain: Result | None = None,
    ) -> Scored:
        """Score a split's predictions, unless that is up to date.

        If they were made under a perturbation, ``plain`` is the same model's result without it.
        """
        folder, label = predicted.file.parents[2], self.label(split, perturbation)
        paired = {"plain": plain.predictions} if plain else {}
        made = {
            "folder": f"{folder.parent.name}/{folder.name}",
            "settings": predicted.settings,
            "snapshot": self.job.snapshot.id,
            "system": predicted.system,
        }
        cached = CacheEntry(
            predicted.file,
            key=self._key(
                split,
                predictor.gives,
                predicted,
                perturbation=perturbation and perturbation.label,
                **paired,
            ),
            scores=self.scores,
            run=predictor.name,
            split=perturbed_split(split, perturbation.kind if perturbation else None),
            origin={
                "model": predicted.digest,
                # Without a recipe there is no run folder, and no telling which runs are seeds.
                **(made if predicted.settings else {}),
                **paired,
                # Until it has passed, no later result is held against this one.
                **({"passed": False} if self._recipe.guard else {}),
            },
            traced=predicted.trace is not None,
        )
        result = cached.look_up(self.job.journal.dry_run)

        def work() -> None:
            nonlocal result
            # A trained speaker writes no markup, and its <UNK> is a word like another.
            options = ReadOptions(verbatim=predicted.digest is not None)
            scorer = self.scorer(split, predictor.gives)
            scorer = scorer.perturbed(perturbation) if perturbation else scorer
            result = scorer(predicted.file, options=options)
            if predicted.trace:
                result = attach_traces(result, predicted.trace)
            cached.publish(result)
            if lost := result.unavailable:
                raise UnavailableError(
                    f"{predictor.name} has no {listing(lost)}. {result.skipped[lost[0]]} {_WAY_ON}"
                )

        why = None if result else cached.why_stale
        self.job.journal.do("score", f"{predictor.name} {label}", why, work)
        assert result is not None
        return Scored(predictor.name, predicted.model, predicted.file, result, label)
