"""Opening a store and loading a model from Python."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Literal

from wayword.features.perturbations.interface import perturbation_named
from wayword.features.store.inventory import require_store
from wayword.features.store.partitions import Store
from wayword.features.store.perturbed import perturbed, with_split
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
    from matplotlib.figure import Figure

    from wayword.scoring import Result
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

    def perturbed(self, split: str, perturbation: str, seed: int = 0) -> "FeatureStore":
        """Return the store with one split under a perturbation. See ``Scorer.perturbed``."""
        if self.snapshot.perturbation:
            raise WaywordError(f"This store is already under {self.snapshot.perturbation.kind}.")
        return FeatureStore(perturbed(self.snapshot, split, perturbation_named(perturbation, seed)))

    def plot(
        self, scan: str, path: Sequence[str], heading: float = 0.0, instruction: str = ""
    ) -> "Figure":
        """Draw a path of viewpoint ids from above, with each step's caption, as for a notebook."""
        from wayword.features.episodes import parse_episode
        from wayword.workflows.figures.described_routes import stored_route_figure

        given = {"scan": scan, "path": list(path), "heading": heading, "instructions": instruction}
        route = parse_episode({"path_id": "given"} | given, "The route")
        self.graph(route.scan).walk(route.path, "The route")
        return stored_route_figure(self.snapshot, route, {})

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
    data: Place,
    model: Any,
    scans: Collection[str] | None = None,
    sets: Sequence[str] = (),
    *,
    on: str | None = None,
    split: str | Sequence[str] = "val_unseen",
) -> FeatureStore:
    """Build what a model reads of some scans from a data folder, as ``--data`` does.

    The result is kept in the user's cache. It needs no recipe or work folder.

    Args:
        model: What :func:`load` returned, or what it takes.
        scans: By default, all that the folder has.
        sets: ``key=value`` changes to the model's sources, such as ``captions.folder=mine``.
        on: A benchmark, as :func:`evaluate` takes it. The store then has its ``split``, or several,
            and their scans. Without one it has no splits.
    """
    from wayword.workflows.model_source import ModelSource
    from wayword.workflows.run.given_model import find_splits

    if (on and scans) or (on is None and split != "val_unseen"):
        raise WaywordError("Give scans, or else a benchmark and its split, as in on='r2r'.")
    if other := set(sets) - set(of_the_store(sets)):
        raise WaywordError(f"{listing(other)} is no key of a store's sources. Leave it out.")
    path = getattr(model, "path", None) if hasattr(model, "card") else None
    source = ModelSource(
        [path or find_model(model)], ModelSettings, reach(data), sets=sets, device="cpu"
    )
    if on is None:
        return FeatureStore(source.snapshot(lambda: [scans] if isinstance(scans, str) else scans))
    _, splits = find_splits(source.sections(), {"on": [on], "splits": split}, reach(data))
    snapshot = source.snapshot(lambda: {e.scan for found in splits for e in found.episodes})
    for found in splits:
        files = {"dataset": str(found.file), "objects": found.objects and str(found.objects)}
        snapshot = with_split(snapshot, found.split, found.episodes, found.meta | {"files": files})
    return FeatureStore(snapshot)


def evaluate(
    model: Place,
    data: Place = "data",
    on: str | Sequence[str] = "r2r",
    *,
    split: str | Sequence[str] = "val_unseen",
    perturb: str | Sequence[str] = (),
    sample: int | None = None,
    seed: int = 0,
    metrics: str | Sequence[str] | None = None,
    rule: str | None = None,
    benchmark: str | None = None,
    work: Place = "work",
    **options: Any,
) -> list["Result"]:
    """Do as `wayword evaluate` does, and return each result, a plain one before its perturbed.

    ``options`` are ``name``, ``recipe``, ``sets``, ``device`` and ``trust``, as in the command.
    """
    require("pipelines", "training")
    from wayword.workflows.run.given_model import evaluate_model

    settings = {"on": on, "splits": split, "perturb": perturb, "sample": sample, "seed": seed}
    settings |= {"metrics": metrics, "rule": rule, "benchmark": benchmark}
    scored = evaluate_model(model, settings, reach(data), reach(work), **options)
    return [one.result for one in scored]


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
