"""The second half of ``wayword run``: fit each model, predict each split, and score it."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from wayword.features.navgraph import graph_files
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import (
    file_digest,
    fingerprint,
    publish_json,
    publish_json_list,
    read_record,
)
from wayword.features.support.locations import files_under, locate
from wayword.scoring import Result, Scorer, publish
from wayword.scoring.directions import load_lexicon
from wayword.scoring.metrics.interface import families, metric_names
from wayword.scoring.storage.tables import results_of
from wayword.scoring.storage.traces import attach_traces
from wayword.training.engine.identity import departures
from wayword.training.engine.settings import ModelSettings
from wayword.training.policy.settings import BasePolicySettings
from wayword.training.speaker.settings import DecodingSettings, SpeakerSettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.run import policy_steps, predictions, speaker_steps, steps
from wayword.workflows.run.journal import Journal, Waiting

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scored:
    run: str
    checkpoint: Path
    """For two policies combined, the folder that holds their routes."""
    predictions: Path
    result: Result


class _Predicted(NamedTuple):
    checkpoint: Path
    file: Path
    settings: dict[str, Any]
    trace: Path | None = None


class _Evaluation:
    def __init__(
        self, recipe: Recipe, snapshot: Snapshot, data: Path, work: Path, journal: Journal
    ) -> None:
        self.recipe, self.snapshot, self.journal = recipe, snapshot, journal
        self.data, self.work = data, work
        self._fitted: dict[str, Path] = {}
        self._scorers: dict[tuple[str, bool], Scorer] = {}
        wanted = recipe.evaluate
        self._files: dict[str, Any] = {key: locate(f, data) for key, f in wanted.files.items()}
        if lost := [file for file in self._files.values() if not file.exists()]:
            raise WaywordError(
                f"[evaluate] names {listing(lost)}, which `wayword fetch` may supply."
            )
        own = locate(wanted.lexicon, data)
        self._lexicon = own if own.is_file() else wanted.lexicon
        self._lexicon_name = load_lexicon(self._lexicon, wanted.protocol).name
        if (recipe.building or recipe.urbanwalk) and recipe.policies:
            # Routes are scored on connectivity files. Their lack must not show only after training.
            graph_files(locate(recipe.graphs.folder, data))

    def _fit(self, model: ModelSettings) -> Path:
        if model.name not in self._fitted:
            where = self.snapshot, self.work, self.journal
            self._fitted[model.name] = steps.fit(self.recipe, model, *where)
        return self._fitted[model.name]

    def _references(self, split: str) -> Path:
        """Return a split's dataset file. UrbanWalk's routes are sampled, so it is written here."""
        if not self.recipe.urbanwalk:
            return locate(self.recipe.episodes[split], self.data)
        partition = self.snapshot.partition("episodes", split)
        path = self.work / "references" / partition.digest[:12] / f"UrbanWalk_{split}.json"
        if not path.exists():
            publish_json_list(path, steps.r2r_items(self.snapshot, [partition]))
        return path

    def _metrics(self, texts: bool) -> list[str] | None:
        """Return the metrics that the recipe names for texts or for routes, if it names any."""
        known, named = families("instructions" if texts else "routes"), self.recipe.evaluate.metrics
        return [name for name in (metric_names(named) if named else ()) if name in known] or None

    def _scorer(self, split: str, texts: bool) -> Scorer:
        recipe, wanted = self.recipe, self.recipe.evaluate
        if (split, texts) not in self._scorers:
            self.close()
            plain = recipe.urbanwalk or recipe.building
            self._scorers[split, texts] = Scorer(
                self._references(split),
                graphs=None if plain and texts else locate(recipe.graphs.folder, self.data),
                metrics=self._metrics(texts),
                protocol=wanted.protocol,
                lexicon=self._lexicon,
                split=split,
                rule=wanted.rule,
                **self._files,
            )
        return self._scorers[split, texts]

    def close(self) -> None:
        for scorer in self._scorers.values():
            scorer.close()

    def _predict(
        self, run: str, split: str, files: Sequence[Path], work: Callable[[], object]
    ) -> None:
        def predict() -> None:
            log.info("Predicting %s with %s.", split, run)
            work()
            predictions.seal(files)

        self.journal.do("predict", f"{run} {split}", predictions.why_stale(files), predict)

    def _speak(
        self, settings: SpeakerSettings, decoding: DecodingSettings, split: str
    ) -> _Predicted:
        checkpoint, snapshot = self._fit(settings), self.snapshot
        follower = self._fit(self.recipe.follower) if decoding.follow else None
        read = snapshot.seen_by([split], settings.tables)
        if decoding.references:  # consensus weighs n-grams by the training instructions
            read.append(snapshot.partition("episodes", settings.train_split))
        key = predictions.made_from(
            filter(None, (checkpoint, follower)), read, departures(decoding)
        )
        file = checkpoint.parent / "predictions" / key / f"{split}.json"
        speaker = speaker_steps.Speaking(checkpoint, snapshot, settings.device, decoding, follower)
        name = self._speaker_name(settings, decoding)
        self._predict(name, split, [file], partial(speaker.generate, split, file))
        return _Predicted(checkpoint, file, self.recipe.settings_of([settings], decoding=decoding))

    def _speaker_name(self, settings: SpeakerSettings, decoding: DecodingSettings) -> str:
        return settings.name + "-greedy" * (decoding != self.recipe.decoding)

    def _navigate(
        self, run: str, models: Sequence[BasePolicySettings], backtrack: bool, split: str
    ) -> _Predicted:
        checkpoints, last = [self._fit(settings) for settings in models], models[-1]
        named, folder, beta = checkpoints[0], checkpoints[0].parent, 0.5
        if len(models) > 1:
            named = folder = policy_steps.combined_folder(
                checkpoints, self.snapshot, self.recipe, self.work
            )
            beta = policy_steps.choose_beta(
                checkpoints, self.snapshot, self.recipe, folder, self.journal
            )
        read = self.snapshot.seen_by([split], ("graphs", "views"))
        key = predictions.made_from(checkpoints, read, beta, backtrack)
        file = folder / "predictions" / key / f"{split}{'-backtracking' * backtrack}.json"
        traced = self.recipe.evaluate.traces and not backtrack
        trace = predictions.trace_of(file) if traced else None
        how = split, file, trace, beta, backtrack, last.device
        walk = partial(policy_steps.navigate, checkpoints, self.snapshot, *how)
        self._predict(run, split, [file, trace] if trace else [file], walk)
        return _Predicted(named, file, self.recipe.settings_of(models), trace)

    def runs(self) -> Iterator[tuple[str, bool, Callable[[str], _Predicted]]]:
        """Yield each run's name, whether it gives texts, and how to predict a split."""
        for speaker in self.recipe.speakers:
            greedy = [DecodingSettings()] * self.recipe.evaluate.greedy
            for decoding in dict.fromkeys([self.recipe.decoding, *greedy]):
                name = self._speaker_name(speaker, decoding)
                yield name, True, partial(self._speak, speaker, decoding)
        pair = self.recipe.pair
        walks = [(policy.name, [policy], False) for policy in self.recipe.policies.values()]
        if combined := self.recipe.combined:
            walks.append((combined.name, pair, False))
            walks += [(f"{combined.name}-backtracking", pair, True)] * combined.backtracking
        for name, voters, backtrack in walks:
            yield name, False, partial(self._navigate, name, voters, backtrack)

    def _judged_by(self, split: str) -> list[Any]:
        """Name what routes are judged by and the store does not hold, such as their targets."""
        listed = (sorted(files_under(f).items()) or file_digest(f) for f in self._files.values())
        return [self.recipe.evaluate.rule, file_digest(self._references(split)), *listed]

    def score(self, run: str, split: str, texts: bool, predicted: _Predicted) -> Scored:
        """Score predictions, unless the run has a scoring of them by these settings."""
        checkpoint, file, settings, trace = predicted
        read = [p.digest for p in self.snapshot.seen_by([split], ["graphs"])]
        known = families("instructions" if texts else "routes")
        editions = {name: known[name].edition() for name in self._metrics(texts) or known}
        wanted = editions, self.recipe.evaluate.protocol * texts
        source = (
            self.recipe.episodes.get(split),
            self._lexicon_name,
            texts or self._judged_by(split),
        )
        key = fingerprint(file_digest(file), trace is None, read, wanted, source)
        folder = checkpoint.parent if checkpoint.suffix == ".pt" else checkpoint
        origin = {"folder": "/".join(folder.parts[-2:]), "settings": settings}
        receipt_file, scores = file.with_suffix(".scored"), self.work / "scores"
        receipt, result = read_record(receipt_file) or {}, None
        if receipt.get("key") == key:
            asked = receipt["predictions"], receipt["signature"], receipt["metrics"]
            for kept in results_of(scores, (run, receipt["dataset"], split)):
                if kept.covers(*asked) and (kept.traced or not trace):
                    result = kept.load()
                    # The name goes to the result that was last asked for.
                    if kept.run != run and not self.journal.dry_run:
                        publish(result, run, scores, origin)

        def work() -> None:
            nonlocal result
            result = self._scorer(split, texts)(file)
            result = attach_traces(result, trace) if trace else result
            publish(result, run, scores, origin)
            names = ("dataset", "signature", "predictions")
            # A metric that was skipped, say for want of Java, is tried again next time.
            asked = [*result.metrics, *result.unavailable]
            kept = {"key": key, "metrics": asked, "snapshot": self.snapshot.id}
            publish_json(receipt_file, kept | {name: getattr(result, name) for name in names})

        why = "the settings or the recorded scores changed" if receipt else "not scored yet"
        self.journal.do("score", f"{run} {split}", None if result else why, work)
        assert result is not None
        return Scored(run, checkpoint, file, result)


def run_models(
    recipe: Recipe, snapshot: Snapshot, data: Path, work: Path, journal: Journal | None = None
) -> list[Scored]:
    """Do whatever is not up to date, and record each result as soon as it is known."""
    journal, scored = journal or Journal(), []
    evaluation = _Evaluation(recipe, snapshot, data, work, journal)
    try:
        for run, texts, predict in evaluation.runs():
            for split in recipe.evaluate.splits:
                try:
                    scored.append(evaluation.score(run, split, texts, predict(split)))
                except Waiting as cause:
                    journal.put_off("score", f"{run} {split}", cause)
    finally:
        evaluation.close()
    return scored
