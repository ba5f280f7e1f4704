"""The steps of a recipe that concern the navigation policies."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from wayword.features.files import fingerprint, publish_json
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_episodes
from wayword.training.settings import CombinedSettings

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
) -> int:
    """Write a route for each instruction of a split, and return how many there are."""
    from wayword.scoring.traces import write_traces
    from wayword.training.policy.navigator import Navigator

    episodes = load_episodes(snapshot.open("episodes", split))
    navigator = Navigator(checkpoints, snapshot, episodes, device)
    walks = navigator.walk(beta, backtrack, traced=trace is not None)
    if trace:
        has_goals = any(len(episode.path) > 1 for episode in episodes)
        reference = navigator.walk(beta, traced=True, on_reference=True) if has_goals else None
        write_traces(trace, navigator.traces(walks, reference))
    publish_json(out, navigator.submission(walks), indent=None)
    return len(walks)


def combined_folder(checkpoints: Sequence[Path], settings: CombinedSettings, work: Path) -> Path:
    return (
        work
        / "runs"
        / settings.name
        / fingerprint([c.parent.name for c in checkpoints], settings.betas)[:12]
    )


def choose_beta(
    checkpoints: Sequence[Path],
    snapshot: Snapshot,
    settings: CombinedSettings,
    split: str,
    metric: str,
    folder: Path,
    device: str,
) -> float:
    """Return the generative policy's weight that does best by ``metric`` on ``split``."""
    record = folder / "beta.json"
    if len(settings.betas) == 1:
        return settings.betas[0]
    if not record.exists():
        from wayword.training.policy.navigator import Navigator

        navigator = Navigator(
            checkpoints, snapshot, load_episodes(snapshot.open("episodes", split)), device
        )
        values = {beta: navigator.metrics(navigator.walk(beta))[metric] for beta in settings.betas}
        best = max(values, key=values.__getitem__)
        log.info("Chose beta %g by %s on %s.", best, metric, split)
        publish_json(record, {"beta": best, "split": split, metric: values})
    return float(json.loads(record.read_bytes())["beta"])
