"""Fitting a policy, as far as can be done without loading torch."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from wayword.features.store.partitions import Partition
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.errors import WaywordError
from wayword.training.data.texts import longest_text
from wayword.training.engine.record import ModelRecord
from wayword.training.engine.runs import Run
from wayword.training.engine.settings import selecting_metric
from wayword.training.policy.rules import Rules
from wayword.training.policy.settings import BasePolicySettings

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
        found["select_metric"] = selecting_metric(settings.select_metric, "routes")
    else:
        found["select_metric"] = rules.main_metric(settings.objects != "none")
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
    rules_of: Callable[[str], Rules] = lambda split: Rules(),
) -> Run:
    """Return a policy's run, or its RL fine-tuning's. ``rules_of`` gives a split's rules."""
    rules = rules_of(settings.select_split)
    rewarding = rules_of(settings.train_split) if settings.reward else None
    targets = snapshot.tables.get("targets", {}).get(settings.train_split)
    if "objects" not in settings.model_fields_set and targets and targets.meta["targets"]:
        inputs = "detections" if "detections" in snapshot.tables else "views"
        settings = settings.model_copy(update={"objects": inputs})
    training = [snapshot.partition("episodes", settings.train_split), *augmented]
    lengths = (pc.list_value_length(paths) for paths in _column(snapshot, training, "path"))
    longest = max(pc.max(each).as_py() or 1 for each in lengths)
    needs = settings.limits_for(longest)
    if "max_length" not in settings.model_fields_set:
        lists = _column(snapshot, training, "instructions")
        texts = (text for each in lists for text in pc.list_flatten(each).unique().to_pylist())
        needs["max_length"] = longest_text(texts, settings.max_length - 1) + 1
    settings = _fitted(settings, needs, rules)
    also_reads = list(augmented)
    if settings.objects != "none":
        also_reads.append(snapshot.partition("targets", settings.train_split))
    if "words" in snapshot.tables:
        also_reads.append(snapshot.partition("words", settings.train_split))

    def work(folder: Path, record: ModelRecord) -> None:
        from wayword.training.engine.checkpoints import load_weights
        from wayword.training.engine.loop import train
        from wayword.training.policy.task import PolicyTask, PretrainingTask, ReinforceTask

        task = PolicyTask(snapshot, settings, augmented, rules_of=rules_of)
        if first := settings.pretraining:
            train(PretrainingTask(task, first), folder / "pretraining", record, "log_likelihood")
            load_weights(folder / "pretraining", task.card, task.model)
        stage = ReinforceTask(task, rewarding) if rewarding else task
        mean = "/mean" if settings.select_splits[1:] else ""
        train(stage, folder, record, settings.select_metric + mean)

    protocols = {"choice": rules.identity(settings.select_metric)}
    for split in settings.select_splits[1:]:
        protocols[f"choice on {split}"] = rules_of(split).identity(settings.select_metric)
    if rewarding and settings.reward:
        protocols["reward"] = rewarding.identity(settings.reward.metric)
    run = Run(runs, settings, snapshot, work, also_reads, protocols)
    for key in settings.limits_for(longest):
        if getattr(settings, key) < longest and run.why_stale():
            raise WaywordError(
                f"{settings.name}.{key} is {getattr(settings, key)}, and the longest training "
                f"route has {longest} viewpoints. Raise it, or leave it out to have it fit."
            )
    return run
