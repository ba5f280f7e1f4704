"""Opening a store and loading a model from Python."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal

from wayword.features.store.inventory import require_store
from wayword.features.store.partitions import Store
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import (
    open_snapshot,
)
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import Place, reach
from wayword.training.engine.packs import find_model
from wayword.training.engine.settings import ModelSettings
from wayword.training.policy.settings import TeacherName
from wayword.workflows.builds import chosen_build, of_the_store
from wayword.workflows.extras import require
from wayword.workflows.recipe_files import load_recipe

if TYPE_CHECKING:
    import torch

    from wayword.training.agent.chat import Chats
    from wayword.training.policy.split_environment import NavigationEnvironment
    from wayword.training.speaker.routes import RouteDataset


class FeatureStore(StoreReader):
    """One snapshot of a store: its tables by the field's own ids, and its splits for torch."""

    def __repr__(self) -> str:
        splits = ", ".join(self.snapshot.tables.get("episodes", ())) or "none"
        return (
            f"<FeatureStore at {self.snapshot.store.root}: {len(self.scans)} scans; "
            f"splits {splits}; tables {', '.join(self.tables)}>"
        )

    def dataset(self, split: str) -> "RouteDataset":
        """Return a torch ``Dataset`` of a split's routes with their features."""
        require("training")
        from wayword.training.speaker.routes import RouteDataset

        return RouteDataset(self.snapshot, split)

    def chats(
        self,
        split: str,
        template: Place | None = None,
        *,
        role: Literal["follower", "speaker"] = "follower",
        max_steps: int | None = None,
        examples: int = 0,
        **scoring: Any,
    ) -> "Chats":
        """Return a split's episodes as an LLM agent has them, each to be stepped by its replies.

        Args:
            template: As ``agent.template``, or a tuned model's folder for the one that it records.
            max_steps: As ``agent.max_steps``. By default 15, or what the longest route needs.
            scoring: Keywords of the ``Scorer`` that gives an episode's metrics.
        """
        from wayword.workflows.chats import store_chats

        settings = {"template": template and str(template), "role": role, "examples": examples}
        return store_chats(self.snapshot, split, settings, max_steps, scoring)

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
    if snapshot is not None and (recipe or sets):
        raise WaywordError("Name a build by its recipe or by its snapshot, and not by both.")
    if snapshot is None:
        name = None if recipe is None else str(recipe)
        return FeatureStore(chosen_build(reach(work), name, sets, _as_arguments))
    require_store(store := Store(reach(work) / "store"))
    return FeatureStore(open_snapshot(store, snapshot))


def open_data(
    data: Place, model: Any, scans: Collection[str] | None = None, sets: Sequence[str] = ()
) -> FeatureStore:
    """Build what a model reads of some scans from a data folder, as ``--data`` does.

    The result is kept in the user's cache. It needs no recipe or work folder, and has no splits.

    Args:
        model: What :func:`load` returned, or what it takes.
        scans: By default, all that the folder has.
        sets: ``key=value`` changes to the model's sources, such as ``captions.folder=mine``.
    """
    from wayword.workflows.model_source import ModelSource

    if other := set(sets) - set(of_the_store(sets)):
        raise WaywordError(f"{listing(other)} is no key of a store's sources. Leave it out.")
    path = getattr(model, "path", None) if hasattr(model, "card") else None
    source = ModelSource(
        [path or find_model(model)], ModelSettings, reach(data), sets=sets, device="cpu"
    )
    return FeatureStore(source.snapshot(lambda: [scans] if isinstance(scans, str) else scans))


def load(path: Place, device: str = "auto", recipe: Place | None = None, **changes: Any) -> Any:
    """Return a speaker, a follower or a checker.

    Args:
        path: A checkpoint, a run's folder, a packed model's folder, or ``hf://owner/name``.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        recipe: For a model of your own class, the recipe that names the class. A model's files
            never name code to import.
        changes: New values of the settings that act when it predicts, such as ``max_steps``.
    """
    require("training")
    from wayword.training.loaded import load_model

    if recipe is not None:
        load_recipe(str(recipe))
    return load_model(find_model(path), device, **changes)
