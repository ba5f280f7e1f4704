"""Opening a built store from Python."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from wayword.features.store.inventory import require_store
from wayword.features.store.partitions import Store
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import (
    open_snapshot,
)
from wayword.features.support.locations import Place, reach
from wayword.training.policy.settings import TeacherName
from wayword.workflows.builds import chosen_build
from wayword.workflows.extras import require

if TYPE_CHECKING:
    import torch

    from wayword.training.policy.split_environment import NavigationEnvironment
    from wayword.training.speaker.dataset import RouteDataset


class FeatureStore(StoreReader):
    """One snapshot of a store: its tables by the field's own ids, and its splits for torch."""

    def dataset(self, split: str) -> "RouteDataset":
        """Return a torch ``Dataset`` of a split's routes with their features."""
        require("training")
        from wayword.training.speaker.dataset import RouteDataset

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


def _as_arguments(recipe: str, sets: Sequence[str]) -> str:
    return f"recipe={recipe!r}, sets={sets}" if sets else f"recipe={recipe!r}"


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
    if snapshot is None:
        name = None if recipe is None else str(recipe)
        return FeatureStore(chosen_build(reach(work), name, sets, _as_arguments))
    require_store(store := Store(reach(work) / "store"))
    return FeatureStore(open_snapshot(store, snapshot))
