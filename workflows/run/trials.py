"""Trials: a recipe under each of some variants and seeds, for a sweep or for an ablation."""

import json
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.workflows.recipe import Recipe
from wayword.workflows.recipe_files import load_recipe, revised
from wayword.workflows.run.job import sections_of

log = logging.getLogger(__name__)

MAX_RUNS = 10_000
_LONGEST_LABEL = 60

Load = Callable[[Sequence[str]], Recipe]
"""Gives the recipe under some further assignments."""


class Variant(NamedTuple):
    sets: list[str]
    names: dict[str, str]
    """The sections that are run, each with its runs' name before the seed is added."""


class Trial(NamedTuple):
    """One variant with one seed."""

    sets: list[str]
    """The further assignments with which `wayword run` does the same."""
    recipe: Recipe
    sections: Collection[str] | None = None
    """The sections that are run. By default, all."""


def _uses_seed(recipe: Recipe, section: str) -> bool:
    return section != "agent" or recipe.section(section).uses_seed


def _trials(load: Load, variants: Sequence[Variant], seeds: Sequence[int]) -> list[Trial]:
    """Return every trial, so that a wrong value is refused before anything trains."""
    trials = {}
    chosen: Sequence[int | None] = seeds
    for seed, variant in product(chosen or [None], variants):
        sets, recipe = list(variant.sets), load(variant.sets)
        for section, name in variant.names.items():
            key = recipe.key_of(section)
            # Seeds that change nothing would repeat one result, and give it an interval of 0.
            if seed is None or not _uses_seed(recipe, section):
                sets.append(f"{key}.name={name}")
                continue
            sets.append(f"{key}.name={name}-seed{seed}")
            if hasattr(recipe.section(section), "seed"):
                sets.append(f"{key}.seed={seed}")
        trials[tuple(sets)] = Trial(sets, load(sets), variant.names.keys())
    return list(trials.values())


def plan_recipe(recipe: Recipe) -> list[Trial]:
    """Return a recipe as its one trial, or its ablation's rows and then its other models."""
    if recipe.ablation is None:
        return [Trial([], recipe)]
    section, speaker = next(iter(recipe.speakers.items()))
    variants = []
    for preset in recipe.ablation.presets or speaker.rows:
        # A row keeps the recipe's own keys, apart from those that make the row what it is.
        values = {k: v for k, v in speaker.presets[preset].items() if k not in speaker.tuned}
        values["preset"] = preset
        sets = [f"{recipe.key_of(section)}.{k}={json.dumps(v)}" for k, v in values.items()]
        name = preset if speaker.name == speaker.role else f"{speaker.name}-{preset}"
        variants.append(Variant(sets, {section: name}))
    rows = _trials(partial(revised, recipe), variants, recipe.ablation.seeds)
    others = [other for other in sections_of(recipe) if other != section]
    return [*rows, Trial([], recipe, others)] if others else rows


def _axis(text: str) -> tuple[str, list[str]]:
    """Read ``key=a,b``. A comma inside brackets or quotes belongs to its value."""
    key, equals, listed = text.partition("=")
    parts = re.findall(r"""(?:"[^"]*"|'[^']*'|\[[^\]]*\]|\{[^}]*\}|[^,])+""", listed)
    values = list(dict.fromkeys(filter(None, map(str.strip, parts))))
    if not (equals and values):
        raise WaywordError(f"--over takes key=a,b, such as speaker.dropout=0.1,0.3, not {text!r}.")
    return key.strip(), values


def _label(chosen: Mapping[str, str], keys: Collection[str]) -> str:
    """Name some settings by the last part of each key, where that is enough, and by its value."""
    ends = Counter(key.rpartition(".")[2] for key in keys)
    said = ""
    for key, value in chosen.items():
        end = key.rpartition(".")[2]
        said += f"-{end if ends[end] == 1 else key}={value}"
    label = re.sub(r"[^\w.+=-]+", "_", said)
    if label == said and len(label) <= _LONGEST_LABEL:
        return label
    # Two values must not come to the same name.
    return f"{label[:_LONGEST_LABEL].rstrip('_')}-{fingerprint(said)[:6]}"


def _names(recipe: Recipe, varied: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Name each section's runs by the varied settings that can change them."""
    inputs = sections_of(recipe)
    sections = set().union(*inputs.values())

    def under(key: str, some: Iterable[str]) -> bool:
        return key.startswith(tuple(f"{recipe.key_of(section)}." for section in some))

    for section, read in inputs.items():
        own = {key: value for key, value in varied.items() if not under(key, sections - read)}
        yield section, recipe.section(section).name + _label(own, varied)


def plan_sweep(
    name: str, sets: Sequence[str], over: Sequence[str], seeds: Sequence[int]
) -> list[Trial]:
    """Return a trial for each combination of the values in ``over``, with each seed."""
    axes = dict(map(_axis, over))
    if len(axes) < len(over) or any(key.endswith(".name") for key in axes):
        raise WaywordError("Give each key to --over once, and no name: a sweep names its runs.")
    if math.prod(map(len, axes.values())) * max(len(seeds), 1) > MAX_RUNS:
        raise WaywordError(f"The sweep is past the limit of {MAX_RUNS:,} runs. Give fewer values.")

    def load(further: Sequence[str]) -> Recipe:
        return load_recipe(name, [*sets, *further])

    variants = []
    for values in product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        assignments = [f"{key}={value}" for key, value in chosen.items()]
        recipe = load(assignments)
        varied = {key: value for key, value in chosen.items() if len(axes[key]) > 1}
        names = dict(_names(recipe, varied))
        if recipe.ablation or not names:
            raise WaywordError(
                f"A sweep needs a recipe with a model and no [ablation], unlike {name}."
            )
        for key in (f"{recipe.key_of(section)}.seed" for section in names):
            if seeds and key in axes:
                raise WaywordError(f"Give --seeds or --over {key}, and not both.")
        if recipe.agent and not recipe.agent.uses_seed:
            if "agent.seed" in varied:
                raise WaywordError("agent.seed changes nothing at agent.temperature 0. Raise that.")
            if len(seeds) > 1:
                log.warning(
                    "%s is run once: seeds change nothing at temperature 0.", names["agent"]
                )
        variants.append(Variant(assignments, names))
    return _trials(load, variants, seeds)
