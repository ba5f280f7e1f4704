"""The steps of a recipe that concern the navigation policies."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split, own_ids
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import publish_json, read_record
from wayword.features.support.locations import locate
from wayword.scoring import Scorer
from wayword.scoring.benchmarks.interface import benchmark_named
from wayword.training.policy.rules import BY_PATH_ALONE, Rules
from wayword.training.policy.settings import BasePolicySettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.families.interface import Fitted, Job
from wayword.workflows.run.parts import split_file
from wayword.workflows.run.predictions import made_from

log = logging.getLogger(__name__)


def navigate(
    checkpoints: Sequence[Path],
    snapshot: Snapshot,
    split: str,
    out: Path,
    trace: Path | None,
    beta: float,
    backtrack: bool,
    device: str,
    by_rank: bool = False,
) -> int:
    """Write a route for each instruction of a split, and return how many there are.

    Of two policies, ``beta`` weighs the second, or with ``by_rank`` the one that is listed last.
    """
    from wayword.scoring.storage.traces import write_traces
    from wayword.training.policy.trained import Navigator

    navigator = Navigator(
        checkpoints, snapshot, load_split(snapshot, split), device, own_ids(snapshot, split)
    )
    beta = navigator.by_rank(beta) if by_rank else beta
    walks = navigator.walk(beta, backtrack, traced=trace is not None)
    if trace:
        write_traces(trace, navigator.traces(walks, beta))
    publish_json(out, navigator.submission(walks), indent=None)
    return len(walks)


def scan_from_data(model: Path, data: Path, scan: str, sets: Sequence[str]) -> Snapshot:
    """Build what a policy needs of one scan, with no work folder."""
    from wayword.training.policy.loaded import LoadedFollower
    from wayword.workflows.run.standalone import snapshot_from_data

    return snapshot_from_data(LoadedFollower(model, "cpu"), data, {scan}, sets, detections=False)


def follow(
    checkpoints: Sequence[Path],
    snapshot: Snapshot,
    item: tuple[str, str, float, str],
    beta: float,
    backtrack: bool,
    device: str,
) -> list[str]:
    """Return the route for one scan, start, heading and instruction."""
    from wayword.training.loaded import given_episodes
    from wayword.training.policy.loaded import ITEM
    from wayword.training.policy.trained import Navigator

    episodes = given_episodes(StoreReader(snapshot), [item], ITEM)
    navigator = Navigator(checkpoints, snapshot, episodes, device)
    (entry,) = navigator.submission(navigator.walk(navigator.by_rank(beta), backtrack))
    return [viewpoint for viewpoint, _, _ in entry["trajectory"]]


def _benchmarks_record(snapshot: Snapshot) -> Path:
    return snapshot.store.root / "source" / snapshot.id / "benchmarks"


def record_benchmarks(recipe: Recipe, snapshot: Snapshot, data: Path) -> None:
    """Note whose splits choose checkpoints, for `wayword fit` on a machine without the files."""
    if not (recipe.policies or recipe.words):
        return
    record = read_record(file := _benchmarks_record(snapshot)) or {}
    splits = dict(record.get("splits", {}))
    choosing = {"val_seen", *(policy.select_split for policy in recipe.policies.values())}
    for split in choosing.intersection(recipe.splits):
        with suppress(WaywordError):  # which training will raise again
            splits[split] = _benchmark(recipe, split, data)
    if (found := {"data": str(data.absolute()), "splits": splits}) != record:
        publish_json(file, found)


def _benchmark(recipe: Recipe, split: str, data: Path) -> str | None:
    """Name a split's benchmark, if its file is at hand."""
    if recipe.urbanwalk or not (file := split_file(recipe, split, data)).is_file():
        return None
    return Scorer(file).benchmark


def rules_of(recipe: Recipe, snapshot: Snapshot, split: str, data: Path | None) -> Rules:
    """Return the rules that `wayword run` scores a split's routes by.

    A store that version 0.2 built records no benchmark. Without the split's file, R2R's are taken.
    """
    record, wanted = read_record(_benchmarks_record(snapshot)) or {}, recipe.evaluate
    data = data or locate(record.get("data", "data"))
    benchmark = wanted.benchmark or _benchmark(recipe, split, data)
    benchmark = benchmark or record.get("splits", {}).get(split) or "R2R"
    if (kind := benchmark_named(benchmark).kind) in BY_PATH_ALONE:
        return Rules(kind, wanted.rule)
    files = {key: locate(name, data) for key, name in wanted.files.items()}
    dataset, graphs = split_file(recipe, split, data), locate(recipe.graphs.folder, data)
    if lost := [file for file in (dataset, graphs, *files.values()) if not file.exists()]:
        raise WaywordError(
            f"Choosing a checkpoint by the benchmark's rules needs {listing(lost)}. Name the "
            "folder of the recipe's sources with --data."
        )
    return Rules(benchmark, wanted.rule, dataset, graphs, files)


def combined_beta(job: Job, fitted: Sequence[Fitted]) -> tuple[Path, float]:
    """Return two policies' folder, and the second's best weight where its checkpoint was chosen."""
    combined, checkpoints = job.recipe.combined, [member.checkpoint for member in fitted]
    settings = [cast(BasePolicySettings, member.settings) for member in fitted]
    assert combined is not None
    split, metric = settings[-1].select_split, settings[-1].select_metric
    how: list[object] = [combined.betas, metric]
    if max(versions := [member.navigation_version for member in settings]) > 1:
        how.append(versions)
    name = made_from(checkpoints, job.snapshot.seen_by([split], ("graphs", "views")), *how)
    folder = job.runs / combined.name / name
    if len(combined.betas) == 1:
        return folder, combined.betas[0]
    record = folder / "beta.json"

    def choose() -> None:
        from wayword.training.policy.trained import Navigator

        episodes = load_split(job.snapshot, split)
        navigator = Navigator(checkpoints, job.snapshot, episodes, settings[-1].device)
        rules = rules_of(job.recipe, job.snapshot, split, job.data)
        values = navigator.try_betas(combined.betas, rules, metric)
        best = next(iter(values))
        log.info("Chose beta %g by %s on %s.", best, metric, split)
        publish_json(record, {"beta": best, "split": split, metric: values})

    job.journal.do("choose", "beta", None if read_record(record) else "not chosen yet", choose)
    return folder, float(read_record(record)["beta"])
