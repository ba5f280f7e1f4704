"""Checking and tidying a whole work folder: its store, its runs and its scores."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from wayword.features.store.garbage import Garbage, find_garbage, partial_files
from wayword.features.store.inventory import require_store
from wayword.features.store.leases import Lease, live_leases, reader_lease
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import current_ids
from wayword.features.store.verification import Fault, verify_store
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import files_under, is_remote, remove
from wayword.training.engine.record import check_intact, read_model_record


def _checkpoints(work: Path) -> list[Path]:
    """Find checkpoints wherever in the work folder users have put them."""
    return [work / name for name in sorted(files_under(work)) if name.endswith(".pt")]


def _run_faults(work: Path) -> Iterator[Fault | None]:
    """Yield a fault or None for each checkpoint that training wrote."""
    names = files_under(runs := work / "runs")
    finished = (n.removesuffix("done.json") + "best.pt" for n in names if n.endswith("/done.json"))
    for name in sorted(
        {*finished, *(n for n in names if n.endswith(("/best.pt", "/last.pt", "/newest.pt")))}
    ):
        try:
            with (runs / name).open("rb") as stream:
                check_intact(stream, runs / name)
            yield None
        except (WaywordError, FileNotFoundError):
            problem = "is damaged" if name in names else "is missing"
            # The folder of a name's newest checkpoint holds all of that name's runs.
            what = "it" if name.endswith("/newest.pt") else "its folder"
            yield Fault(str(runs / name), problem, f"delete {what}, and run `wayword run`")


def _prediction_faults(runs: Path) -> Iterator[Fault | None]:
    from wayword.workflows.run.predictions import is_whole, stored_predictions

    fix = "delete it, and run `wayword run`"
    for file in stored_predictions(runs):
        yield None if is_whole(file) else Fault(str(file), "is damaged", fix)


def _score_faults(scores: Path) -> Iterator[Fault | None]:
    from wayword.scoring.storage.tables import read_header

    for file in sorted(scores.glob("scoring-*.parquet")):
        try:
            read_header(file).check()
            yield None
        except WaywordError:
            yield Fault(str(file), "is damaged", "delete it, and score that run again")


def verify(work: Path) -> tuple[int, list[Fault]]:
    """Return how many files were read, and the faults."""
    require_store(store := Store(work / "store"))
    with reader_lease(store.leases, None) or nullcontext():
        count, faults = verify_store(store)
    others = [
        *_run_faults(work),
        *_prediction_faults(work / "runs"),
        *_score_faults(work / "scores"),
    ]
    return count + len(others), faults + [fault for fault in others if fault]


class Collected(NamedTuple):
    garbage: list[Garbage]
    """Named relative to the work folder."""
    busy: bool
    """Whether the store was left alone, because a build or a check is running."""


def _pinned_by_checkpoints(work: Path) -> Iterator[str]:
    for path in _checkpoints(work):
        try:
            yield read_model_record(path).snapshot
        except WaywordError:
            # Another program's file pins nothing. One of ours might.
            if path.name in ("best.pt", "last.pt"):
                raise


def _is_free(lock: Path) -> bool:
    try:
        with FileLock(lock, blocking=False):
            return True
    except OSError:  # which filelock's Timeout is
        return False


def _writer_has_ended(top: Path, name: str) -> bool:
    """Say whether a file lies where only training or an agent writes, and none is at work."""
    if is_remote(top):
        return False
    if top.name == "replies":
        return all(map(_is_free, top.glob("*.lock")))
    folder = (top / name).parent
    run = folder.parent if folder.name == "pretraining" else folder
    return (run / "settings.json").exists() and _is_free(run / "lock")


def _find(work: Path, store: Store, forgotten: set[str]) -> Collected:
    users = [lease for lease in live_leases(store.leases).values() if lease["purpose"] != "gc"]
    busy = any(lease["snapshot"] is None for lease in users)
    garbage = [
        item._replace(name=f"{folder}/{item.name}")
        for folder in ("runs", "scores", "replies")
        for item in partial_files(
            files_under(work / folder).items(), partial(_writer_has_ended, work / folder)
        )
    ]
    if not busy:
        pinned = {*(lease["snapshot"] for lease in users), *_pinned_by_checkpoints(work)}
        found = find_garbage(store, pinned, forgotten)
        garbage += [item._replace(name=f"store/{item.name}") for item in found]
    return Collected(garbage, busy)


def _gc_lease(store: Store) -> Lease | None:
    """Return None if there is no room to write one."""
    try:
        return Lease(store.leases, "gc")
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            return None
        raise


def collect(work: Path, delete: bool, forget: Sequence[str] = ()) -> Collected:
    """List what nothing needs, and remove it if ``delete`` is set."""
    require_store(store := Store(work / "store"))
    keys = current_ids(store)
    forgotten = [[key for key in keys if key.startswith(start)] for start in forget]
    if unclear := [
        start for start, found in zip(forget, forgotten, strict=True) if len(found) != 1
    ]:
        raise WaywordError(
            f"--forget {listing(unclear)} must begin exactly one of the keys that `wayword status` "
            f"shows: {listing(keys, 30)}."
        )
    given_up = {key for (key,) in forgotten}
    if not delete:
        return _find(work, store, given_up)
    removed: list[Garbage] = []
    # Whoever starts from here on waits, and whoever started before has a lease.
    if not (lease := _gc_lease(store)):
        # While the disk is too full for a lease, no build can start either.
        garbage, busy = _find(work, store, given_up)
        for item in garbage:
            if lease := _gc_lease(store):
                break
            remove(work / item.name)
            removed.append(item)
        if not lease:
            return Collected(removed, busy)
    with lease:
        garbage, busy = _find(work, store, given_up & current_ids(store).keys())
        for item in garbage:
            remove(work / item.name)
    return Collected(removed + garbage, busy)
