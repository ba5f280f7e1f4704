"""Opening a built store from Python."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from wayword.features.store.inventory import require_store
from wayword.features.store.partitions import Store
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import (
    current_id,
    current_ids,
    current_snapshot,
    open_snapshot,
)
from wayword.features.support.errors import WaywordError
from wayword.features.support.job_log import read_records
from wayword.features.support.locations import Place, reach
from wayword.training.policy.settings import TeacherName
from wayword.workflows.extras import require
from wayword.workflows.recipe_files import load_recipe

if TYPE_CHECKING:
    import torch

    from wayword.training.data.dataset import RouteDataset
    from wayword.training.policy.split_environment import NavigationEnvironment


class FeatureStore(StoreReader):
    """One snapshot of a store: its tables by the field's own ids, and its splits for torch."""

    def dataset(self, split: str) -> "RouteDataset":
        """Return a torch ``Dataset`` of a split's routes with their features."""
        require("training")
        from wayword.training.data.dataset import RouteDataset

        return RouteDataset(self.snapshot, split)

    def environment(
        self,
        split: str,
        device: str = "cpu",
        *,
        features: bool = True,
        max_steps: int | None = None,
        teacher: TeacherName = "fidelity",
        dtype: "str | torch.dtype" = "float32",
    ) -> "NavigationEnvironment":
        """Return a batched environment for a split's instructions.

        Args:
            device: Where its tensors are kept, such as ``cuda``.
            features: Whether observations hold view features. Without them it needs no views.
            max_steps: After this many actions, an agent is stopped where it stands. By default 20,
                or as many as the split's longest route needs.
            teacher: ``fidelity`` and ``supervised`` keep to the reference path, and ``shortest``
                heads for the goal.
            dtype: Of the features in observations. They are stored as ``float16``.
        """
        require("training")
        from wayword.training.policy.split_environment import NavigationEnvironment

        return NavigationEnvironment(
            self.snapshot, split, device, features, max_steps, teacher, dtype
        )


def _choices(work: Path, snapshots: Collection[str]) -> list[str]:
    """Name the recipes that were last built in a work folder, as far as its records tell."""
    store, named = Store(work / "store"), {}
    for record in read_records(work / "scores"):
        with suppress(WaywordError):
            key = load_recipe(record["recipe"], record["sets"]).store_key
            sets = f", sets={record['sets']}" if record["sets"] else ""
            named[current_id(store, key)] = f"recipe={record['recipe']!r}{sets}"
    return [named.get(name, f"snapshot={name!r}") for name in snapshots]


def open_store(
    work: Place,
    recipe: Place | None = None,
    sets: Sequence[str] = (),
    *,
    snapshot: str | None = None,
) -> FeatureStore:
    """Open what `wayword build` made in a work folder.

    Args:
        recipe: Its name or file. It is needed if the folder holds several recipes' builds.
        sets: The ``key=value`` assignments that it was built with.
        snapshot: A snapshot's id, in place of the recipe's current one.
    """
    require_store(store := Store((folder := reach(work)) / "store"))
    if snapshot is not None:
        return FeatureStore(open_snapshot(store, snapshot))
    if recipe is not None:
        return FeatureStore(current_snapshot(store, load_recipe(str(recipe), sets).store_key))
    keys = {name: key for key, name in current_ids(store).items() if name}
    if len(keys) != 1 or sets:
        choices = "".join(f"\n  {choice}" for choice in _choices(folder, keys))
        raise WaywordError(
            f"{folder} holds {len(keys)} builds. "
            + (f"Name one to open_store:{choices}" if keys else "Run `wayword build` first.")
        )
    return FeatureStore(current_snapshot(store, *keys.values()))
