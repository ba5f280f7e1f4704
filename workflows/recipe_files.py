"""Reading a recipe: its file, the ``--set`` assignments, and the classes that it names."""

import os
import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.locations import check_address
from wayword.features.support.registry import load_class
from wayword.training.agent.settings import TEMPLATES
from wayword.training.registry import MODELS
from wayword.training.speaker.settings import DecodingSettings
from wayword.workflows.recipe import Recipe
from wayword.workflows.recipe_inheritance import read_merged, recipe_file

__all__ = ["assign", "load_decoding", "load_recipe", "recipe_file", "revised"]


def assign(table: dict[str, Any], assignment: str) -> None:
    """Change a table as ``--set key=value`` says."""
    key, equals, text = assignment.partition("=")
    if not equals:
        raise WaywordError(
            f"--set takes key=value, such as speaker.iterations=100, not {assignment!r}."
        )
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = text.strip()
    value = None if value == "null" else value
    *sections, last = key.strip().split(".")
    if key.strip() in ("extends", "without"):
        raise WaywordError(f"{key} stands only in a recipe's file. KEY=null removes a section.")
    if last in ("name", "note") and not isinstance(value, str | None):
        value = text.strip()  # a label such as 1e-3 or 2026-01-31 stays as it was typed
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise WaywordError(f"--set {key}: {section} is a value, and has no keys.")
    table[last] = value


def _unset_nulls(table: dict[str, Any]) -> None:
    """TOML has no null, so a file writes it as a string."""
    tables = [table]
    for own in tables:
        own.update({key: None for key, value in own.items() if value == "null"})
        tables += (value for value in own.values() if isinstance(value, dict))


def _known_keys(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    for part in location:
        if (field := model.model_fields.get(str(part))) is not None:
            kinds = (field.annotation, *get_args(field.annotation))
            model = next(
                (k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), model
            )
    others = [*MODELS.ours, "extends", "without"] if model is Recipe else []
    return [*model.model_fields, *others]


def _explain(error: ValidationError, model: type[BaseModel], *section: str) -> str:
    """Return a line for each fault in a section's values."""
    lines = []
    for fault in error.errors():
        place, message = fault["loc"], fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "extra_forbidden":
            close = get_close_matches(str(place[-1]).lower(), _known_keys(model, place[:-1]), 1)
            message = "unknown key" + (f"; did you mean {close[0]}?" if close else "")
            if place[-1] in ("extends", "without"):
                message = "write it at the top of the file, above every section"
        key = ".".join(map(str, (*section, *place)))
        lines.append(f"\n  {key}: {message}" if key else f"\n  {message}")
    return "".join(lines)


def load_recipe(name: str, assignments: Sequence[str] = ()) -> Recipe:
    """Read a recipe and apply ``key=value`` assignments. The value ``null`` means none."""
    table, files = read_merged(recipe_file(name))
    _unset_nulls(table)
    folders = [Path(), *(file.parent for file in files)]
    return _validated(table, assignments, f"The recipe {name}", folders)


def revised(recipe: Recipe, assignments: Sequence[str]) -> Recipe:
    """Return a recipe under further assignments, without its [ablation]."""
    table = recipe.model_dump(exclude_unset=True, exclude={"models", "ablation"})
    for section, model in recipe.models.items():
        values = model.model_dump(exclude_unset=True)
        if section in MODELS.ours:
            table[section] = values
        else:
            table.setdefault("models", {})[section] = values | {"class": model.kind}
    return _validated(table, assignments, f"The recipe with {listing(assignments)}", ())


def _check_addresses(value: Any) -> None:
    if isinstance(value, str):
        check_address(value)
    for part in value.values() if isinstance(value, dict) else ():
        _check_addresses(part)


def _section(table: dict[str, Any], name: str) -> dict[str, Any]:
    """Return a section's values, or none where there is no such section. Validation says why."""
    return table[name] if isinstance(table.get(name), dict) else {}


def _import_classes(table: dict[str, Any], folders: Sequence[Path]) -> None:
    """Import the parts other than models that a recipe names, while its folder is known."""
    stages = _section(table, "stages")
    named = [_section(stages, name).get("class") for name in stages]
    named += [_section(table, "evaluate").get(key) for key in ("metrics", "benchmark", "perturb")]
    named += [_section(table, "agent").get("function")]
    for sections in (table, _section(table, "models")):
        named += [_section(sections, name).get("select_metric") for name in sections]
    for reference in re.findall(r"[\w.]+:\w+", str(named)):
        load_class(reference, folders)


def _find_agents_files(agent: dict[str, Any], folders: Sequence[Path]) -> None:
    """Look for an LLM agent's template, and its function's data, where modules are looked for."""
    for key in ("template", "server") if agent.get("function") else ("template",):
        if isinstance(name := agent.get(key), str) and name not in TEMPLATES:
            found = (folder / name for folder in folders if os.path.isfile(folder / name))
            agent[key] = str(next(found, name))


def _take_models(table: dict[str, Any], folders: Sequence[Path]) -> tuple[dict[str, Any], str]:
    """Remove the models' sections from a table, and return their settings and their faults."""
    sections = {kind: (kind, table.pop(kind)) for kind in MODELS.ours if kind in table}
    own, models, faults = table.pop("models", None) or {}, {}, ""
    if not isinstance(own, dict) or not all(isinstance(v, dict | None) for v in own.values()):
        return {}, "\n  models: write a section [models.NAME] for each"
    for name, values in own.items():
        if name in (*MODELS.ours, "combined", "agent"):
            faults += f"\n  models.{name}: that is the name of [{name}]; choose another"
        elif values is not None:
            sections[name] = str(values.pop("class", name)), values
    for name, (kind, values) in sections.items():
        member = MODELS.get(kind, folders)
        if values is None:
            continue
        try:
            named = {"name": name} | values if isinstance(values, dict) else values
            models[name] = member.model_validate(named)
        except ValidationError as error:
            faults += _explain(error, member, f"models.{name}" if name in own else name)
    return dict(sorted(models.items(), key=lambda model: model[1].rank)), faults


def _validated(
    table: dict[str, Any], assignments: Sequence[str], what: str, folders: Sequence[Path]
) -> Recipe:
    for assignment in assignments:
        assign(table, assignment)
    try:
        # An agent's server is no storage, and its settings check that address themselves.
        agent = _section(table, "agent") | {"base_url": None}
        _check_addresses(table | {"note": None, "agent": agent})
        # A note is prose, and may well link to a page.
        for secret in re.findall(r"\w+://[^\s/]*:[^\s/]*@", str(table.get("note"))):
            check_address(secret)
        _import_classes(table, folders)
        _find_agents_files(_section(table, "agent"), folders)
        models, faults = _take_models(table, folders)
        recipe = Recipe(**table, models=models)
    except RecursionError:
        raise WaywordError(f"{what} is nested too deeply. Check that it is a recipe.") from None
    except ValidationError as error:
        # Without a faulty model, the checks across sections would blame the wrong thing.
        if not faults or error.errors()[0]["loc"]:
            faults += _explain(error, Recipe)
    if faults:
        raise WaywordError(f"{what} is not valid:{faults}")
    return recipe


def load_decoding(assignments: Sequence[str], default: DecodingSettings) -> DecodingSettings:
    """Return a way of decoding under some assignments to ``decoding``."""
    table = {"decoding": default.model_dump()}
    for assignment in assignments:
        assign(table, assignment)
    try:
        return DecodingSettings(**table["decoding"] or {})
    except ValidationError as error:
        faults = _explain(error, DecodingSettings, "decoding")
        raise WaywordError(f"The decoding is not valid:{faults}") from None
