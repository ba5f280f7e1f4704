"""Finding what nothing needs any more. A file that Wayword did not write is never among it."""

import re
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from wayword.features.store.inventory import HOME, Inventory, take_inventory
from wayword.features.store.leases import is_held_open, live_leases
from wayword.features.store.partitions import COMMIT, SCRATCH, Store
from wayword.features.store.snapshots import current_ids, snapshot_file
from wayword.features.support.errors import DamageError
from wayword.features.support.locations import FileStatus

UNPUBLISHED_SECONDS = 30 * 86_400
"""How long the finished partitions of a failed or killed build wait for the next one."""
_PARTIAL_SECONDS = 3_600

_PARTIAL = re.compile(r"(.*/)?\.[0-9a-f]{16}\.partial")
_IN_HOME = re.compile(rf"({HOME})/([0-9a-f]{{12}}(?=/)|{re.escape(COMMIT)}$)")
_IN_SCRATCH = re.compile(rf"{SCRATCH}/[0-9a-f]{{12}}(?=/)")
_PROVENANCE = re.compile(r"source/([0-9a-f]{24})(?=/)")
_LEASE = re.compile(r"leases/([0-9a-f]{16}\.json)")


class Garbage(NamedTuple):
    name: str
    """Of a file or folder, relative to the folder that was searched."""
    kind: str
    size: int


def partial_files(
    files: Iterable[tuple[str, FileStatus]], abandoned: Callable[[str], bool] = lambda _: False
) -> list[Garbage]:
    """Pick the temporary files that killed writers left.

    A recent one may be in use, unless ``abandoned`` says of its name that its writer is gone.
    """
    return [
        Garbage(name, "unfinished files", status.size)
        for name, status in files
        if _PARTIAL.fullmatch(name)
        and (time.time() - status.modified > _PARTIAL_SECONDS or abandoned(name))
    ]


def _needed_folders(store: Store, found: Inventory, kept: Collection[str]) -> set[str]:
    needed = {
        (store.active_version(partition) or partition).folder
        for name, snapshot in found.snapshots.items()
        if snapshot and name in kept
        for partition in snapshot.partitions
    }
    homes = {folder.rpartition("/")[0] for folder in needed}
    published = {partition.folder.rpartition("/")[0] for partition in found.named()}
    for home, commit in found.commits.items():
        age = time.time() - found.files[f"{home}/{COMMIT}"].modified
        waiting = home not in published and age < UNPUBLISHED_SECONDS
        # A policy's run folder is named by its back-translated routes, which no snapshot lists.
        if commit and (home in homes or waiting or commit.table == "labelled"):
            needed.add(commit.folder)
    return needed


def find_garbage(
    store: Store, pinned: Collection[str], forgotten: Collection[str]
) -> list[Garbage]:
    """List, in an order that is safe to delete in, what no current or ``pinned`` snapshot needs.

    No build may be running. The pointers under the ``forgotten`` keys go too.
    """
    found, current = take_inventory(store), current_ids(store)
    kept = {*pinned, *(name for key, name in current.items() if key not in forgotten)}
    kept |= {name for name in found.snapshots if is_held_open(snapshot_file(store, name))}
    lost = [key for key, name in current.items() if name not in found.snapshots]
    if set(lost) - set(forgotten) or any(found.snapshots.get(str(n), True) is None for n in kept):
        raise DamageError(
            f"A snapshot in {store.root} is damaged, so what it needs is not known. Run `wayword "
            "verify` first."
        )
    needed = _needed_folders(store, found, [str(name) for name in kept])
    homes = {folder.rpartition("/")[0] for folder in needed}
    live = live_leases(store.leases)
    sizes: Counter[tuple[str, str]] = Counter()
    for key in forgotten:
        sizes[f"current/{key}.json", "snapshots"] += found.files[f"current/{key}.json"].size
    for name in (f"snapshots/{name}.json" for name in found.snapshots if name not in kept):
        sizes[name, "snapshots"] += found.files[name].size
    for name, status in found.files.items():
        if match := _IN_HOME.match(name):
            if match[1] not in homes:
                sizes[match[1], "partitions"] += status.size
            elif match[2] != COMMIT and match[0] not in needed:
                sizes[match[0], "replaced attempts"] += status.size
        elif (match := _PROVENANCE.match(name)) and match[1] not in kept:
            sizes[match[0], "build records"] += status.size
        elif match := _IN_SCRATCH.match(name):
            sizes[match[0], "unfinished files"] += status.size
        elif (match := _LEASE.fullmatch(name)) and match[1] not in live:
            sizes[name, "unfinished files"] += status.size
    whole = [Garbage(name, kind, size) for (name, kind), size in sizes.items()]
    inside = tuple(f"{item.name}/" for item in whole)
    return whole + [p for p in partial_files(found.files.items()) if not p.name.startswith(inside)]
