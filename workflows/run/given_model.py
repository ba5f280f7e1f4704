"""Evaluating a model that no recipe trains: a checkpoint, a pack, or a language model."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from wayword.features.holdout import HoldoutSettings, unseen_scans
from wayword.features.store.partitions import Store
from wayword.features.store.tables import load_split
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import Place
from wayword.pipelines.raw_data import build_scans, portable
from wayword.scoring.benchmarks.navigation import Navigation
from wayword.scoring.metrics.interface import Kind, metric_names, metric_registry
from wayword.training.agent.prompts import template_name
from wayword.training.agent.settings import AgentSettings
from wayword.training.agent.tuning_record import is_language_model, tuning_record, weights_folder
from wayword.training.data.leaks import trained_scans
from wayword.training.engine.keys import cache_key, digests, overrides
from wayword.training.engine.packs import config_file, find_model, is_pack
from wayword.training.engine.record import model_digest
from wayword.training.engine.settings import ModelSettings
from wayword.workflows.extras import require
from wayword.workflows.model_source import ModelSource
from wayword.workflows.recipe import Recipe
from wayword.workflows.recipe_files import assign
from wayword.workflows.run.agents import LlmAgents
from wayword.workflows.run.benchmarks import BenchmarkSplit
from wayword.workflows.run.conditions import Conditions, Predictors, named_splits
from wayword.workflows.run.evaluation import Evaluation, Scored
from wayword.workflows.run.job import Job, Predicted, Predictor
from wayword.workflows.run.journal import Journal
from wayword.workflows.run.policies import write_walks
from wayword.workflows.run.speakers import described, write_predictions

_GIVES: dict[str, Kind] = {"policy": "routes", "speaker": "instructions"}


def _own_name(given: Place, source: ModelSource) -> str:
    """Name a pack by its folder or repository, since many packs hold a model of one name."""
    if str(given).lower().startswith("hf://"):
        return str(given).strip("/").rpartition("/")[2].partition("@")[0]
    path = source.model.path
    return config_file(path).absolute().parent.name if is_pack(path) else source.model.settings.name


def _refuse_leaks(source: ModelSource, splits: Sequence[BenchmarkSplit], trust: bool) -> None:
    """Refuse a model that was trained or chosen in the scans of a held-out split."""
    path = source.model.path
    known = trained_scans(path, Store(source.work / "store"))
    for split in splits:
        scans = {episode.scan for episode in split.episodes}
        held_out = scans if split.split in HoldoutSettings().splits else scans & unseen_scans()
        if held_out and known is None and not trust:
            raise WaywordError(
                f"{path} does not say which scans trained it, so it may have seen those of "
                f"{split.file}. Pack it again in its own work folder, which records them. If you "
                "know that it never saw those scans, give --trust."
            )
        if shared := held_out.intersection(known or ()):
            raise WaywordError(
                f"{split.file} is held out, and {path} was trained or chosen in its scans "
                f"{listing(sorted(shared))}. That would inflate the scores. Train it without them."
            )


def _predict(source: ModelSource, name: str, job: Job, split: str) -> Predicted:
    model, snapshot, decoding = source.model, job.snapshot, source.decoding
    helpers = source.helpers(snapshot, None, None) if decoding else {}
    digest = model_digest(model.path)
    system = cache_key(
        models=[digest, *map(model_digest, helpers.values())],
        settings=overrides(model.settings),
        decoding=decoding and overrides(decoding),
        version=getattr(model.settings, "navigation_version", None),
    )
    key = cache_key(reads=digests(snapshot.seen_by([split], snapshot.tables.keys() - {"episodes"})))
    file = job.runs / "evaluated" / system / "predictions" / key / f"{split}.json"

    def write() -> None:
        from wayword.training.policy.inference import Navigator

        routes = load_split(snapshot, split)
        if decoding:
            texts = model.instructions(snapshot, routes, decoding, helpers)
            write_predictions(file, described(routes, texts))
        else:
            write_walks(Navigator([model], snapshot, routes), file, None, 0.5, backtrack=False)

    job.predict(name, split, [file], write)
    return Predicted(model.path, file, settings={}, system=system, digest=digest)


def find_splits(
    sections: dict[str, Any], settings: dict[str, Any], data: Path
) -> tuple[Recipe, list[BenchmarkSplit]]:
    """Return a recipe that only evaluates a model, and the splits that it names."""
    from wayword.training.loaded import faults_of

    folders = {key: sections.get(key, {}).get("folder") for key in ("graphs", "captions")}
    try:
        given = {key: {"folder": folder} for key, folder in folders.items() if folder}
        asked = Recipe.model_validate(given | {"evaluate": settings})
    except ValidationError as error:
        raise WaywordError(f"It cannot be evaluated with {faults_of(error)}.") from None
    if not (splits := named_splits(asked, data)):
        raise WaywordError("Name a benchmark and a split, as in --on r2r --split val_unseen.")
    if lost := set(asked.evaluate.splits) - {"val_unseen", *(found.split for found in splits)}:
        raise WaywordError(f"A file is one split, whatever its name. Leave out {listing(lost)}.")
    return asked, splits


def _score(
    job: Job, splits: Sequence[BenchmarkSplit], runs: Predictors, scores: Path | None
) -> list[Scored]:
    (predictor,) = runs(job)
    with closing(Evaluation(job, scores=scores)) as evaluation:
        conditions = Conditions(evaluation, splits)
        conditions.refuse([predictor.gives])
        conditions.check([predictor.gives])
        return conditions.score(predictor, runs)


def _as_agent(
    agent: dict[str, Any], settings: dict[str, Any], data: Path, work: Path, sets: Sequence[str]
) -> tuple[Job, list[BenchmarkSplit]]:
    """Return the job of a language model, on the sources and in the role that it records."""
    from wayword.training.loaded import faults_of

    require("tuning")
    record = tuning_record(weights_folder(agent["weights"]))
    sections: dict[str, Any] = portable(record.sources) if record else {}
    sections["agent"] = agent | ({"role": record.role} if record else {})
    for assignment in sets:
        assign(sections, assignment)
    try:
        chosen = AgentSettings.model_validate(sections.pop("agent"))
    except ValidationError as error:
        raise WaywordError(f"It cannot be evaluated with {faults_of(error)}.") from None
    template_name(chosen)  # which refuses, before anything is built, weights that record none
    tables = sections.keys() & {"captions", "detections", "objects"}
    if "detections" not in tables:
        tables.add("captions")
    elif tables == {"captions", "detections"}:
        tables = {"captions"}  # beside captions, detections only tell of objects
    asked, splits = find_splits(sections, settings, data)
    changed = {re.split("[.=]", assignment)[0].strip() for assignment in sets} - {"agent"}
    scans = {episode.scan for split in splits for episode in split.episodes}
    snapshot = build_scans(sections, data, scans, tables, changed)
    return Job(asked.model_copy(update={"agent": chosen}), snapshot, work, Journal(), data), splits


def _refuse_unused(metrics: Sequence[str], gives: Kind, splits: Sequence[BenchmarkSplit]) -> None:
    """Refuse a metric that none of the benchmarks has."""
    offered = {name for split in splits for name in split.rules.names}
    had = metric_registry(gives).keys() - (set(Navigation.names) - offered)
    if lost := [name for name in metric_names(metrics) if name not in had]:
        raise WaywordError(f"These {gives} would have no {listing(lost)}. Leave that out.")


def evaluate_model(
    model: Place,
    settings: dict[str, Any],
    data: Path,
    work: Path,
    scores: Path | None = None,
    name: str | None = None,
    recipe: str | None = None,
    sets: Sequence[str] = (),
    device: str = "auto",
    trust: bool = False,
) -> list[Scored]:
    """Predict and score a model as a recipe's [evaluate] with these ``settings`` would."""
    if is_language_model(model):
        if recipe:
            raise WaywordError("A language model needs no --recipe. Leave it out.")
        own = re.sub(r"[^\w.+-]", "-", Path(model).absolute().name).lstrip(".+-")
        agent = {"weights": str(model), "name": own if name is None else name, "device": device}
        job, splits = _as_agent(agent, settings, data, work, sets)
        return _score(job, splits, lambda there: LlmAgents(there).predictors(), scores)
    source = ModelSource([find_model(model)], ModelSettings, data, None, recipe, sets, device)
    if (gives := _GIVES.get(source.model.settings.role)) is None:
        raise WaywordError(f"{model} is neither a follower nor a speaker. Use `wayword check`.")
    asked, splits = find_splits(source.sections(), settings, data)
    _refuse_leaks(source, splits, trust)
    if asked.evaluate.metrics:
        _refuse_unused(asked.evaluate.metrics, gives, splits)
    snapshot = source.snapshot(lambda: {e.scan for split in splits for e in split.episodes})
    run = _own_name(model, source) if name is None else name

    def runs(job: Job) -> Iterator[Predictor]:
        yield Predictor(run, "", gives, partial(_predict, source, run, job))

    return _score(Job(asked, snapshot, work, Journal(), data), splits, runs, scores)
