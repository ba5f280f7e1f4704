"""``wayword.load``: a trained model from a checkpoint, a packed folder or the hub."""

from typing import Any

from wayword.features.support.locations import Place
from wayword.workflows.extras import require


def load(path: Place, device: str = "auto", recipe: Place | None = None) -> Any:
    """Return a speaker, a follower or a checker.

    Args:
        path: A checkpoint, a run's folder, a packed model's folder, or ``hf://owner/name``.
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        recipe: For a model of your own class, the recipe that names the class. A model's files
            never name code to import.
    """
    require("training")
    from wayword.training.engine.packs import find_model
    from wayword.training.loaded import load_model

    if recipe is not None:
        from wayword.workflows.recipe_files import load_recipe

        load_recipe(str(recipe))
    return load_model(find_model(path), device)
