"""Sweeps: a run of a recipe for each combination of some settings, and for each seed."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.training.policy.settings import BasePolicySettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.recipe_files import load_recipe

MAX_RUNS = 10_000
_LONGEST_LABEL = 60


class Trial(NamedTuple):
    """One combination with one seed."""

    sets: list[str]
    """All the assignments, with which `wayword run` does the same."""
    recipe: Recipe


def _axis(text: str) -> tuple[str, list[str]]:
    """Read ``key=a,b``. A comma inside brackets or quotes belongs to its value."""
    key, equals, listed = text.partition("=")
    parts = re.findall(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\{[^}]*\}|[^,])+""", listed)
    values = list(dict.fromkeys(filter(None, map(str.strip, parts))))
    if not (equals and values):
        raise WaywordError(f"--over takes key=a,b, such as speaker.dropout=0.1,0.3, not {text!r}.")
    return key.strip(), values


def _section(recipe: Recipe, name: str) -> str:
    """Return what the keys of a model's settings begin with."""
    return name if recipe.is_packaged(name) else f"models.{name}"


def _affects(recipe: Recipe, key: str, name: str) -> bool:
    """Say whether a setting can change the results of a model, or of the combined policies."""
    if name == "combined":
        voters = (n for n, policy in recipe.policies.items() if policy in recipe.pair)
        return key.startswith("combined.") or any(_affects(recipe, key, n) for n in voters)
    model = recipe.models[name]
    owner = next((n for n in recipe.models if key.startswith(f"{_section(recipe, n)}.")), None)
    if isinstance(model, BasePolicySettings):
        labelled = bool(model.augmented_iterations and recipe.augmentation)
        if owner or key.startswith("augmentation."):
            teaches = owner is None or recipe.models[owner] is recipe.speaker
            return owner == name or (labelled and teaches)
        return not key.startswith(("decoding.", "combined."))
    follower = recipe.decoding.follower if recipe.decoding.follow else None
    if follower and not key.startswith("decoding.") and _affects(recipe, key, follower):
        return True
    return owner == name if owner else not key.startswith(("augmentation.", "combined."))


def _label(chosen: Mapping[str, str], keys: Collection[str]) -> str:
    """Name some settings by the last part of each key, where that is enough, and by its value."""
    ends = Counter(key.rpartition(".")[2] for key in keys)
    said = "".join(
        f"-{end if ends[end := key.rpartition('.')[2]] == 1 else key}={value}"
        for key, value in chosen.items()
    )
    label = re.sub(r"[^\w.+=-]+", "_", said)
    if label == said and len(label) <= _LONGEST_LABEL:
        return label
    # Two values must not come to the same name.
    return f"{label[:_LONGEST_LABEL].rstrip('_')}-{fingerprint(said)[:6]}"


def plan_sweep(
    name: str, sets: Sequence[str], over: Sequence[str], seeds: Sequence[int]
) -> list[Trial]:
    """Return every trial, so that a wrong value is refused before anything trains."""
    axes = dict(map(_axis, over))
    if len(axes) < len(over) or any(key.endswith(".name") for key in axes):
        raise WaywordError("Give each key to --over once, and no name: a sweep names its runs.")
    if math.prod(map(len, axes.values())) * max(len(seeds), 1) > MAX_RUNS:
        raise WaywordError(f"The sweep is past the limit of {MAX_RUNS:,} runs. Give fewer values.")
    varied, trials = [key for key, values in axes.items() if len(values) > 1], []
    for seed, values in product([*seeds] or [-1], product(*axes.values())):
        chosen = dict(zip(axes, values, strict=True))
        own = [*sets, *(f"{key}={value}" for key, value in chosen.items())]
        recipe = load_recipe(name, own)
        if recipe.ablation or not recipe.models:
            raise WaywordError(
                f"A sweep needs a recipe with a model and no [ablation], unlike {name}."
            )
        runs: dict[str, Any] = {**recipe.models, "combined": recipe.combined}
        for run, settings in ((run, settings) for run, settings in runs.items() if settings):
            section = run if run == "combined" else _section(recipe, run)
            label = _label({k: chosen[k] for k in varied if _affects(recipe, k, run)}, varied)
            if seeds:
                if f"{section}.seed" in axes:
                    raise WaywordError(f"Give --seeds or --over {section}.seed, and not both.")
                label += f"-seed{seed}"
                own += [f"{section}.seed={seed}"] * (run != "combined")
            own.append(f"{section}.name={settings.name}{label}")
        trials.append(Trial(own, load_recipe(name, own)))
    return trials
