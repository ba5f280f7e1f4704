"""Recipes: TOML files that name sources, stages, models and evaluations."""

import re
import tomllib
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ValidationError, field_validator, model_validator

from wayword.features.errors import WaywordError, listing
from wayword.features.files import read_text
from wayword.features.locations import check_address
from wayword.features.settings import Settings
from wayword.features.splits import dataset_and_split, is_held_out
from wayword.pipelines.settings import StoreSettings
from wayword.training.settings import (
    AblationSettings,
    AugmentationSettings,
    CombinedSettings,
    DecodingSettings,
    DiscriminativeSettings,
    GenerativeSettings,
    LoopSettings,
    PolicySettings,
    SpeakerSettings,
)

PACKAGED = Path(__file__).parent / "recipes"


class EvaluationSettings(Settings):
    splits: tuple[str, ...] = ("val_seen", "val_unseen")
    metrics: tuple[str, ...] | None = None
    """For instructions. All of them by default."""
    protocol: Literal["r2r", "coco"] = "r2r"
    lexicon: str = "r2r"
    greedy: bool = False
    """Also score each speaker's greedy instructions, as the run ``<name>-greedy``."""
    traces: bool = True
    """Keep the policies' decisions for SQL. It takes a second walk, along the references."""

    @field_validator("metrics")
    @classmethod
    def _check_metrics(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """A wrong name is refused now, and not after hours of training."""
        from wayword.scoring.metrics import TEXT, metric_names

        if names is not None and (wrong := set(metric_names(names)) - set(TEXT)):
            raise ValueError(f"instructions have no {listing(sorted(wrong))}")
        return names


class Recipe(StoreSettings):
    note: str = ""
    """Printed with the recipe's scores."""
    speaker: SpeakerSettings | None = None
    decoding: DecodingSettings = DecodingSettings()
    ablation: AblationSettings | None = None
    augmentation: AugmentationSettings | None = None
    discriminative: DiscriminativeSettings | None = None
    generative: GenerativeSettings | None = None
    combined: CombinedSettings | None = None
    evaluate: EvaluationSettings = EvaluationSettings()

    @property
    def models(self) -> dict[str, LoopSettings]:
        return {name: value for name, value in self if isinstance(value, LoopSettings)}

    @property
    def speakers(self) -> list[SpeakerSettings]:
        """Those that a run trains: the recipe's own, or its ablation's."""
        if self.speaker is None:
            return []
        return self.ablation.speakers(self.speaker) if self.ablation else [self.speaker]

    @property
    def follower(self) -> LoopSettings:
        return self.models[self.decoding.follower]

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        for name, model in self.models.items():
            splits = {model.train_split, model.select_split, *self.evaluate.splits}
            if lost := sorted(splits - set(self.splits)):
                raise ValueError(
                    f"[{name}] and [evaluate] use {listing(lost)}, which [episodes] lacks"
                )
            _, named = dataset_and_split(Path(self.episodes.get(model.select_split, "")))
            if is_held_out(named):
                raise ValueError(
                    f"{name}.select_split must not be held out, and its file is of {named}"
                )
            if not self.views:
                raise ValueError(f"[{name}] needs [views]")
        if any(speaker.knowledge != "none" for speaker in self.speakers) and not self.knowledge:
            raise ValueError(
                'the speaker needs [knowledge] and [detections], or knowledge = "none"'
            )
        parsed = self.subinstructions.splits if self.subinstructions else ()
        if any(speaker.aligns and speaker.train_split not in parsed for speaker in self.speakers):
            raise ValueError(
                "the speaker's alignment losses need [subinstructions] of its training split"
            )
        if self.ablation and not self.speaker:
            raise ValueError("[ablation] needs a [speaker] to vary")
        if self.decoding.follow and self.decoding.follower not in self.models:
            raise ValueError(f"decoding.follow needs [{self.decoding.follower}]")
        return self

    @model_validator(mode="after")
    def _check_policies(self) -> Self:
        runs = *self.speakers, self.discriminative, self.generative, self.combined
        names = [run.name for run in runs if run]
        names += [f"{speaker.name}-greedy" for speaker in self.speakers if self.evaluate.greedy]
        names += [f"{run.name}-backtracking" for run in [self.combined] if run and run.backtracking]
        if len(set(names)) < len(names):
            raise ValueError(f"the runs need different names, not {listing(names)}")
        if self.combined and not (self.discriminative and self.generative):
            raise ValueError("[combined] needs [discriminative] and [generative]")
        if self.augmentation and self.augmentation.routes not in (None, *self.splits):
            raise ValueError("augmentation.routes must name a split of [episodes]")
        if self.augmentation and not self.speaker:
            raise ValueError("[augmentation] needs a [speaker] to label its routes")
        for name, policy in self.models.items():
            if not isinstance(policy, PolicySettings):
                continue
            if not self.words or policy.train_split not in self.words.splits:
                raise ValueError(f"[{name}] needs [words] of its training split")
            if lost := set(policy.augmented) - set(self.splits):
                raise ValueError(f"{name}.augmented names {listing(lost)}, which [episodes] lacks")
            if policy.augmented_iterations and not (policy.augmented or self.augmentation):
                raise ValueError(
                    f"{name}.augmented_iterations needs [augmentation] or {name}.augmented"
                )
            if policy.augmented and not policy.augmented_iterations:
                raise ValueError(
                    f"{name}.augmented is used only for {name}.augmented_iterations, which is 0"
                )
        return self


def recipe_file(name: str) -> Path:
    """Find a recipe file, or a packaged recipe by name."""
    packaged = {path.stem: path for path in sorted(PACKAGED.glob("*.toml"))}
    path = Path(name) if Path(name).is_file() else packaged.get(name)
    if path is None:
        raise WaywordError(f"The recipe {name} is not a file, nor one of {listing(packaged, 20)}.")
    return path


def _override(table: dict[str, Any], assignment: str) -> None:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise WaywordError(
            f"--set takes key=value, such as speaker.iterations=100, not {assignment!r}."
        )
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        value = None if text.strip() == "null" else text.strip()
    *sections, last = key.strip().split(".")
    if last in ("name", "note") and not isinstance(value, str | None):
        value = text.strip()  # a label such as 1e-3 or 2026-01-31 stays as it was typed
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise WaywordError(f"--set {key}: {section} is a value, and has no keys.")
    table[last] = value


def _known_keys(location: Sequence[int | str]) -> list[str]:
    model: type[BaseModel] = Recipe
    for part in location:
        if (field := model.model_fields.get(str(part))) is not None:
            kinds = (field.annotation, *get_args(field.annotation))
            model = next(
                (k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), model
            )
    return list(model.model_fields)


def _explain(error: Any) -> str:
    place, message = error["loc"], error["msg"].removeprefix("Value error, ")
    if error["type"] == "extra_forbidden":
        close = get_close_matches(place[-1].lower(), _known_keys(place[:-1]), 1)
        message = "unknown key" + (f"; did you mean {close[0]}?" if close else "")
    return f"\n  {'.'.join(map(str, place))}: {message}" if place else f"\n  {message}"


def load_recipe(name: str, assignments: Sequence[str] = ()) -> Recipe:
    """Read a recipe and apply ``key=value`` assignments. The value ``null`` means none."""
    path = recipe_file(name)
    try:
        table = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise WaywordError(f"{path} is not valid TOML: {error}.") from None
    return _validated(table, assignments, f"The recipe {name}")


def _check_addresses(value: Any) -> None:
    if isinstance(value, str):
        check_address(value)
    for part in value.values() if isinstance(value, dict) else ():
        _check_addresses(part)


def _validated(table: dict[str, Any], assignments: Sequence[str], what: str) -> Recipe:
    for assignment in assignments:
        _override(table, assignment)
    try:
        _check_addresses(table | {"note": None})
        # A note is prose, and may well link to a page.
        for secret in re.findall(r"\w+://[^\s/]*:[^\s/]*@", str(table.get("note"))):
            check_address(secret)
        return Recipe(**table)
    except RecursionError:
        raise WaywordError(f"{what} is nested too deeply. Check that it is a recipe.") from None
    except ValidationError as error:
        raise WaywordError(
            f"{what} is not valid:" + "".join(map(_explain, error.errors()))
        ) from None


def load_decoding(
    name: str | None, assignments: Sequence[str]
) -> tuple[DecodingSettings, list[str]]:
    """Return how to decode, by a recipe or by assignments alone, and the other assignments."""
    own = [text for text in assignments if re.match(r"\s*decoding\s*[.=]", text)]
    others = [text for text in assignments if text not in own]
    base = load_recipe(name, others).decoding if name else DecodingSettings()
    table = {"decoding": base.model_dump()}
    for assignment in own:
        _override(table, assignment)
    try:
        return DecodingSettings(**table["decoding"] or {}), others
    except ValidationError as error:
        faults = (_explain(e | {"loc": ("decoding", *e["loc"])}) for e in error.errors())
        raise WaywordError("The decoding is not valid:" + "".join(faults)) from None
