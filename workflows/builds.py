"""Choosing among the builds that a work folder holds."""

import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from wayword.features.store.inventory import require_store
from wayword.features.store.partitions import Store
from wayword.features.store.snapshots import Snapshot, current_id, current_ids, current_snapshot
from wayword.features.support.errors import WaywordError
from wayword.features.support.job_log import read_records
from wayword.pipelines.settings import StoreSettings
from wayword.workflows.recipe_files import load_recipe

Spelling = Callable[[str, Sequence[str]], str]
"""Writes a recipe and its assignments as the user would give them."""


def of_the_store(sets: Sequence[str]) -> list[str]:
    """Return the assignments that change a store, and not only its models or their scores."""
    return [s for s in sets if re.split("[.=]", s)[0].strip() in StoreSettings.model_fields]


def _as_options(recipe: str, sets: Sequence[str]) -> str:
    return shlex.join(["--recipe", recipe, *(f"--set={assignment}" for assignment in sets)])


def _recipes(work: Path, spell: Spelling) -> dict[str | None, str]:
    """Name the recipe that last built each snapshot, as far as the folder's records tell."""
    store, named = Store(work / "store"), {}
    for record in read_records(work / "scores"):
        with suppress(Exception):  # a recorded recipe may name a module that now fails to import
            key = load_recipe(record["recipe"], record["sets"]).store_key
            named[current_id(store, key)] = spell(record["recipe"], of_the_store(record["sets"]))
    return named


def chosen_build(
    work: Path, recipe: str | None, sets: Sequence[str], spell: Spelling = _as_options
) -> Snapshot:
    """Open a recipe's build, or else the only one that a work folder has."""
    require_store(store := Store(work / "store"))
    if recipe is not None:
        return current_snapshot(store, load_recipe(recipe, sets).store_key)
    keys = {name: key for key, name in current_ids(store).items() if name}
    if not keys:
        raise WaywordError(f"{work} holds 0 builds. Run `wayword build` first.")
    if len(keys) > 1 or sets:
        named = _recipes(work, spell)
        choices = "".join(f"\n  {named.get(name, f'snapshot={name!r}')}" for name in keys)
        raise WaywordError(f"{work} holds {len(keys)} builds. Name one:{choices}")
    return current_snapshot(store, *keys.values())
