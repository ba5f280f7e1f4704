"""Fitting a policy, as far as can be done without loading torch."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.errors import WaywordError
from wayword.training.data.lengths import longest_text
from wayword.training.engine.runs import Run
from wayword.training.policy.rules import Rules
from wayword.training.policy.settings import BasePolicySettings, route_metric

_ROOM = 1.5
"""A default that is too small becomes this many times what the training data needs."""


def _column(snapshot: Snapshot, routes: Sequence[Partition], name: str) -> Iterator[pa.Array]:
    return (read_table(snapshot.store.open(p), "episodes", [name])[name] for p in routes)


def _fitted(
    settings: BasePolicySettings, needs: dict[str, int], rules: Rules
) -> BasePolicySettings:
    """Fill in what follows from the data, so that a run is named by what it does.

    A default that meets its need is kept, so all data that fits it gives the same value.
    """
    given, found = settings.model_fields_set, dict[str, object]()
    if "select_metric" in given:
        found["select_metric"] = route_metric(settings.select_metric)
    else:
        found["select_metric"] = rules.main_metric()
    for key, needed in needs.items():
        if key not in given and getattr(settings, key) < needed:
            bounds = type(settings).model_fields[key].metadata
            most = (bound.le for bound in bounds if hasattr(bound, "le"))
            found[key] = min([math.ceil(_ROOM * needed), *most])
    return settings.model_copy(update=found)


def policy_run(
    snapshot: Snapshot,
    settings: BasePolicySettings,
    augmented: Sequence[Partition],
    runs: Path,
    rules: Rules | None = None,
) -> Run:
    """Return a policy's run. ``rules`` choose its checkpoint, and are by default R2R's."""
    rules = rules or Rules()
    training = [snapshot.partition("episodes", settings.train_split), *augmented]
    lengths = (pc.list_value_length(paths) for paths in _column(snapshot, training, "path"))
    longest = max(pc.max(each).as_py() or 1 for each in lengths)
    needs = settings.limits_for(longest)
    if "max_length" not in settings.model_fields_set:
        lists = _column(snapshot, training, "instructions")
        texts = (text for each in lists for text in pc.list_flatten(each).unique().to_pylist())
        needs["max_length"] = longest_text(texts, settings.max_length - 1) + 1
    settings = _fitted(settings, needs, rules)
    routes = [*training, snapshot.partition("episodes", settings.select_split)]
    scans = {scan for partition in routes for scan in partition.meta["scans"]}
    seen = snapshot.of_scans(scans, ("graphs", "views"))

    def work(folder: Path) -> None:
        from wayword.features.support.devices import choose_hardware
        from wayword.training.engine.checkpoints import load_weights
        from wayword.training.engine.loop import train
        from wayword.training.policy.task import PolicyTask, PretrainingTask

        hardware = choose_hardware(settings.device, settings.precision)
        task = PolicyTask(snapshot, settings, augmented, hardware, rules)
        if first := settings.pretraining:
            pretraining = folder / "pretraining"
            train(PretrainingTask(task, first), first, hardware, pretraining, "log_likelihood")
            load_weights(pretraining, task.card, task.model)
        train(task, settings, hardware, folder, settings.select_metric)

    words = snapshot.partition("words", settings.train_split)
    also = rules.identity(settings.select_metric)
    run = Run(runs, settings, [*routes, *seen, words], work, also)
    for key in settings.limits_for(longest):
        if getattr(settings, key) < longest and run.why_stale():
            raise WaywordError(
                f"{settings.name}.{key} is {getattr(settings, key)}, and the longest training "
                f"route has {longest} viewpoints. Raise it, or leave it out to have it fit."
            )
    return run
