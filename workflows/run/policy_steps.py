"""The steps of a recipe that concern the navigation policies."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.files import publish_json, read_record
from wayword.workflows.recipe import Recipe
from wayword.workflows.run.journal import Journal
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

    navigator = Navigator(checkpoints, snapshot, load_split(snapshot, split), device)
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


def combined_folder(
    checkpoints: Sequence[Path], snapshot: Snapshot, recipe: Recipe, work: Path
) -> Path:
    """Name the two policies' folder by all that the choice of beta reads."""
    assert recipe.combined is not None
    last = recipe.pair[-1]
    read = snapshot.seen_by([last.select_split], ("graphs", "views"))
    name = made_from(checkpoints, read, recipe.combined.betas, last.select_metric)
    return work / "runs" / recipe.combined.name / name


def choose_beta(
    checkpoints: Sequence[Path], snapshot: Snapshot, recipe: Recipe, folder: Path, journal: Journal
) -> float:
    """Return the second policy's weight that does best where its checkpoint was chosen."""
    assert recipe.combined is not None
    last = recipe.pair[-1]
    betas, record, device = recipe.combined.betas, folder / "beta.json", last.device
    split, metric = last.select_split, last.select_metric
    if len(betas) == 1:
        return betas[0]

    def choose() -> None:
        from wayword.training.policy.trained import Navigator

        navigator = Navigator(checkpoints, snapshot, load_split(snapshot, split), device)
        values = {beta: navigator.metrics(navigator.walk(beta))[metric] for beta in betas}
        best = max(values, key=values.__getitem__)
        log.info("Chose beta %g by %s on %s.", best, metric, split)
        publish_json(record, {"beta": best, "split": split, metric: values})

    journal.do("choose", "beta", None if read_record(record) else "not chosen yet", choose)
    return float(read_record(record)["beta"])
