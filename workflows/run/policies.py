"""The policies' steps: back-translation, training, and walking a split."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from wayword.features.holdout import held_out_splits
from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split, own_ids
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import publish_json, read_record
from wayword.features.support.locations import locate
from wayword.scoring import Scorer
from wayword.scoring.benchmarks.interface import benchmark_named
from wayword.training.augmentation import BackTranslation
from wayword.training.data.leaks import scans_by_split
from wayword.training.engine import distributed
from wayword.training.engine.keys import cache_key, overrides
from wayword.training.engine.record import model_digest
from wayword.training.engine.runs import Fitted
from wayword.training.policy.fit import policy_run
from wayword.training.policy.rules import BY_PATH_ALONE, Rules
from wayword.training.policy.settings import BasePolicySettings, CombinedSettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.condition_job import ConditionJob
from wayword.workflows.run.job import ModelType, Predicted, Predictor
from wayword.workflows.run.parts import split_file
from wayword.workflows.run.predictions import trace_of
from wayword.workflows.run.speakers import Speakers

if TYPE_CHECKING:
    from wayword.training.policy.inference import Navigator

log = logging.getLogger(__name__)


def write_walks(
    navigator: "Navigator", out: Path, trace: Path | None, beta: float, backtrack: bool
) -> None:
    """Write a route for each instruction. Of two policies, ``beta`` weighs the second."""
    from wayword.scoring.storage.traces import write_traces

    walks = navigator.walk(beta, backtrack, traced=trace is not None)
    if trace:
        write_traces(trace, navigator.traces(walks, beta))
    publish_json(out, navigator.submission(walks), indent=None)


def _benchmarks_record(snapshot: Snapshot) -> Path:
    return snapshot.store.root / "source" / snapshot.id / "benchmarks"


def record_benchmarks(recipe: Recipe, snapshot: Snapshot, data: Path) -> None:
    """Note whose splits choose checkpoints, for `wayword fit` on a machine without the files."""
    if not (recipe.policies or recipe.words):
        return
    record = read_record(file := _benchmarks_record(snapshot)) or {}
    splits = dict(record.get("splits", {}))
    choosing = {
        "val_seen",
        *(s for policy in recipe.policies.values() for s in policy.select_splits),
    }
    for split in choosing.intersection(recipe.splits):
        with suppress(WaywordError):  # which training will raise again
            splits[split] = _benchmark(recipe, snapshot, split, data)
    if (found := {"data": str(data.absolute()), "splits": splits}) != record:
        publish_json(file, found)


def _benchmark(recipe: Recipe, snapshot: Snapshot, split: str, data: Path) -> str | None:
    """Name a split's benchmark, if its file is at hand."""
    if recipe.urbanwalk or not (file := split_file(recipe, split, data, snapshot)).is_file():
        return None
    return Scorer(file).benchmark


def rules_of(recipe: Recipe, snapshot: Snapshot, split: str, data: Path | None) -> Rules:
    """Return the rules that `wayword run` scores a split's routes by.

    A store that version 0.2 built records no benchmark. Without the split's file, R2R's are taken.
    """
    record, wanted = read_record(_benchmarks_record(snapshot)) or {}, recipe.evaluate
    data = data or locate(record.get("data", "data"))
    benchmark = wanted.benchmark or _benchmark(recipe, snapshot, split, data)
    benchmark = benchmark or record.get("splits", {}).get(split) or "R2R"
    if (kind := benchmark_named(benchmark).kind) in BY_PATH_ALONE:
        return Rules(kind, wanted.rule)
    files = {key: locate(name, data) for key, name in wanted.files.items()}
    dataset = split_file(recipe, split, data, snapshot)
    graphs = locate(recipe.graphs.folder, data)
    if lost := [file for file in (dataset, graphs, *files.values()) if not file.exists()]:
        raise WaywordError(
            f"Choosing a checkpoint by the benchmark's rules needs {listing(lost)}. Name the "
            "folder of the recipe's sources with --data."
        )
    return Rules(benchmark, wanted.rule, dataset, graphs, files)


class Policies(ModelType):
    kind = "policy"
    rank = 2

    @classmethod
    def inputs(cls, recipe: Recipe) -> dict[str, set[str]]:
        read = {section: {section} for section in recipe.policies}
        for section, settings in recipe.policies.items():
            if settings.back_translates and recipe.augmentation:
                read[section] |= {"augmentation", next(iter(recipe.speakers))}
                if checker := recipe.augmentation.filter:
                    read[section].add(checker)
        if recipe.combined:
            first, second = (read[recipe.section_of(policy)] for policy in recipe.pair)
            read["combined"] = {"combined", *first, *second}
        return read

    def predictors(self) -> Iterator[Predictor]:
        for section, settings in self.recipe.policies.items():
            yield self._predictor(settings.name, section, [settings])
        if combined := self.recipe.combined:
            yield self._predictor(combined.name, "combined", self.recipe.pair)
            if combined.backtracking:
                name = f"{combined.name}-backtracking"
                yield self._predictor(name, "combined", self.recipe.pair, backtrack=True)

    def _predictor(
        self, name: str, section: str, members: list[BasePolicySettings], backtrack: bool = False
    ) -> Predictor:
        return Predictor(name, section, "routes", partial(self._walk, name, members, backtrack))

    def extra_splits(self, settings: BasePolicySettings) -> Sequence[str]:
        augmentation = self.recipe.augmentation
        if settings.back_translates and augmentation and augmentation.routes:
            return *settings.extra_splits, augmentation.routes
        return settings.extra_splits

    def back_translate(self) -> tuple[list[Partition], str]:
        """Return the routes of [augmentation], and a digest of all that made them but a seed."""
        recipe, speaker, augmentation = self.recipe, self.recipe.speaker, self.recipe.augmentation
        assert speaker and augmentation
        # RL fine-tuning narrows a speaker's language, and a policy learns best from varied text.
        fitted = Speakers(self.job).fit_likelihood(speaker)
        scans = scans_by_split(self.snapshot)
        unreserved = {speaker.train_split, recipe.holdout.train, augmentation.routes}
        unreserved |= recipe.derived.keys()
        unreserved |= held_out_splits(scans, recipe.holdout)
        for policy in recipe.policies.values():
            unreserved |= {policy.train_split, *policy.extra_splits}
        reserved = [split for split in scans if split not in unreserved]
        checker = self.job.fit(recipe.models[augmentation.filter]) if augmentation.filter else None
        translation = BackTranslation(self.snapshot, augmentation, fitted, reserved, checker)
        why = None if translation.shards() else "not back-translated by this speaker yet"
        if distributed.rank() == 0:
            self.job.journal.do("label", "routes", why, partial(translation.finish, speaker.device))
        distributed.barrier()
        source = self.snapshot.partition("episodes", augmentation.routes or speaker.train_split)
        return translation.shards(), cache_key(
            speaker=fitted.system,
            checker=checker and checker.system,
            settings=overrides(augmentation),
            routes=source.digest,
        )

    def fit(self, settings: BasePolicySettings) -> Fitted:
        augmented = [self.snapshot.partition("episodes", split) for split in settings.extra_splits]
        rules = cache(partial(rules_of, self.recipe, self.snapshot, data=self.job.data))
        for split in settings.select_splits:
            rules(split)  # so that a missing file is refused before back-translation
        translated = None
        if settings.back_translates and self.recipe.augmentation:
            shards, translated = self.back_translate()
            augmented += shards
        plain = settings.model_copy(update={"reward": None})
        run = policy_run(self.snapshot, plain, augmented, self.job.runs, rules)
        first = self.job.train(settings.name, run)
        system = cache_key(policy=first.system, labels=translated)
        if (reward := settings.reward) is None:
            return first._replace(system=system)
        stage = cast(BasePolicySettings, first.settings).rewarded(reward, str(first.checkpoint))
        run = policy_run(self.snapshot, stage, [], self.job.runs, rules)
        return Fitted(
            self.job.train(f"{settings.name} reward", run).checkpoint,
            first.settings.model_copy(update={"reward": reward}),
            cache_key(first=system, reward=overrides(reward)),
        )

    def _navigator(self, fitted: Sequence[Fitted], split: str) -> "Navigator":
        from wayword.training.policy.inference import LoadedFollower, Navigator

        device, snapshot = fitted[-1].settings.device, self.snapshot
        policies = [LoadedFollower(member.checkpoint, device) for member in fitted]
        return Navigator(policies, snapshot, load_split(snapshot, split), own_ids(snapshot, split))

    def _beta(
        self, combined: CombinedSettings, fitted: Sequence[Fitted], versions: Sequence[int]
    ) -> tuple[Path, float]:
        """Return two policies' folder, and the second's best weight on its validation split."""
        last = cast(BasePolicySettings, fitted[-1].settings)
        split, metric = last.select_split, last.select_metric
        rules = rules_of(self.recipe, self.snapshot, split, self.job.data)
        key = self.job.key_of(
            fitted, split, betas=combined.betas, rules=rules.identity(metric), versions=versions
        )
        record = self.job.runs / combined.name / key / "beta.json"
        if len(combined.betas) == 1:
            return record.parent, combined.betas[0]

        def choose() -> None:
            values = self._navigator(fitted, split).try_betas(combined.betas, rules, metric)
            best = next(iter(values))
            log.info("Chose beta %g by %s on %s.", best, metric, split)
            publish_json(record, {"beta": best, "split": split, metric: values})

        why = None if read_record(record) else "not chosen yet"
        self.job.journal.do("choose", "beta", why, choose)
        return record.parent, float(read_record(record)["beta"])

    def _walk(
        self, name: str, members: Sequence[BasePolicySettings], backtrack: bool, split: str
    ) -> Predicted:
        fitted = [self.job.fit(settings) for settings in members]
        combined = self.recipe.combined if len(members) > 1 else None
        versions = [settings.navigation_version for settings in members]
        model = fitted[0].checkpoint
        # Beta is chosen once, on the recipe's own validation split as it is.
        home = Policies(self.job.home) if isinstance(self.job, ConditionJob) else self
        folder, beta = home._beta(combined, fitted, versions) if combined else (model.parent, 0.5)
        key = self.job.key_of(fitted, split, beta=beta, backtrack=backtrack, versions=versions)
        file = folder / "predictions" / key / f"{split}{'-backtracking' if backtrack else ''}.json"
        trace = trace_of(file) if self.recipe.evaluate.traces and not backtrack else None

        def write() -> None:
            write_walks(self._navigator(fitted, split), file, trace, beta, backtrack)

        self.job.predict(name, split, [file, trace] if trace else [file], write)
        return Predicted(
            folder if combined else model,
            file,
            settings=self.recipe.settings_of([member.settings for member in fitted]),
            system=cache_key(
                models=[member.system for member in fitted],
                betas=combined and combined.betas,
                backtrack=backtrack,
                versions=versions,
            ),
            trace=trace,
            digest=None if combined else model_digest(model),
        )
