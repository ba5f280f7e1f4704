"""What a recipe holds: sources, stages, models and evaluations, and how they must fit."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import (
    Field,
    InstanceOf,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from wayword.features.datasets.rows import OWN_FIELDS
from wayword.features.perturbations.interface import (
    PERTURBATIONS,
    BasePerturbation,
    perturbation_named,
)
from wayword.features.support.errors import listing
from wayword.features.support.records import field_name
from wayword.features.support.settings import Settings
from wayword.pipelines.settings import StoreSettings
from wayword.training.agent.settings import AgentSettings
from wayword.training.checker.settings import CheckerSettings
from wayword.training.engine.settings import ModelSettings
from wayword.training.policy.settings import (
    AUGMENTATION,
    TRUE_NAMES,
    BasePolicySettings,
    CombinedSettings,
)
from wayword.training.registry import MODELS
from wayword.training.speaker.settings import (
    AugmentationSettings,
    DecodingSettings,
    SpeakerSettings,
)
from wayword.workflows.run.settings import AblationSettings, GuardSettings


class EvaluationSettings(Settings):
    splits: tuple[str, ...] = ("val_seen", "val_unseen")
    """The splits that each model is scored on."""
    on: tuple[str, ...] = ()
    """Further benchmarks, on whose splits of the same names each model is scored too: among
    ``r2r``, ``r4r``, ``reverie``, ``cvdn``, ``rxr`` and ``commands``, or a dataset's file."""
    perturb: tuple[str, ...] = ()
    """Perturbations that each model is also scored under: names, ``module:Class`` or ``all``."""
    metrics: tuple[str, ...] | None = None
    """The metrics. Instructions, or routes, get all of theirs if none of these is for them."""
    protocol: Literal["r2r", "coco"] = "r2r"
    """How texts are tokenised: ``r2r`` or ``coco``."""
    lexicon: str = "r2r"
    """The direction phrases: ``r2r``, ``urbanwalk`` or a TOML file."""
    sample: PositiveInt | None = None
    """Score only this many paths of each split, drawn evenly from its scans."""
    seed: NonNegativeInt = 0
    """Seeds that sample, and the perturbations."""
    subset: str | None = None
    """Score only this file's items: a dataset's file, or a list of ids."""
    benchmark: str | None = None
    """The benchmark, if the files do not show it: a name, or ``module:Class``."""
    rule: str | None = None
    """Another evaluation protocol of the benchmark, such as ``duet``."""
    objects: str | None = None
    """REVERIE's objects, without which its routes get only their length."""
    object_positions: str | None = None
    """``objpos.json``, which REVERIE's 2022 release also needs."""
    checker: str | None = None
    """The section of the hallucination detector for ``faithfulness``. By default, the only one."""
    greedy: bool = False
    """Also score each speaker's greedy instructions, as the run ``<name>-greedy``."""
    traces: bool = True
    """Keep the policies' decisions for SQL. It takes a second walk, along the references."""

    @property
    def files(self) -> dict[str, str]:
        """The files that scoring routes reads besides the split's own, by key."""
        named = {"objects": self.objects, "object_positions": self.object_positions}
        return {key: name for key, name in named.items() if name}

    @field_validator("metrics")
    @classmethod
    def _check_metrics(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """A wrong name is refused now, and not after hours of training."""
        if names is not None:
            from wayword.scoring.metrics.interface import metric_names

            metric_names(names)
        return names

    @property
    def perturbations(self) -> list[BasePerturbation]:
        """Those that ``perturb`` names. ``all`` stands for Wayword's own."""
        ours = sorted(PERTURBATIONS.ours, key=lambda name: PERTURBATIONS.get(name).rank)
        names = (n for name in self.perturb for n in (ours if name.lower() == "all" else [name]))
        return list(dict.fromkeys(perturbation_named(name, self.seed) for name in names))

    @model_validator(mode="after")
    def _check_part(self) -> Self:
        if self.sample and self.subset:
            raise ValueError("give sample or subset, not both")
        if self.on and self.subset:
            raise ValueError("a subset is of one benchmark, so with on give sample")
        kinds = [perturbation.kind for perturbation in self.perturbations]
        if len(set(kinds)) < len(kinds):
            raise ValueError(f"the perturbations need different kinds, not {listing(kinds)}")
        return self


class Recipe(StoreSettings):
    note: str = ""
    """Printed with the recipe's scores."""
    models: dict[str, InstanceOf[ModelSettings]] = Field(default_factory=dict)
    """By section: first those such as [speaker] that name a model of ours, then [models.NAME]."""
    decoding: DecodingSettings = DecodingSettings()
    ablation: AblationSettings | None = None
    augmentation: AugmentationSettings | None = None
    combined: CombinedSettings | None = None
    agent: AgentSettings | None = None
    evaluate: EvaluationSettings = EvaluationSettings()
    guard: GuardSettings | None = None

    @property
    def speakers(self) -> dict[str, SpeakerSettings]:
        return {name: m for name, m in self.models.items() if isinstance(m, SpeakerSettings)}

    @property
    def speaker(self) -> SpeakerSettings | None:
        """The first speaker, which does the back-translation and which an ablation varies."""
        return next(iter(self.speakers.values()), None)

    @property
    def policies(self) -> dict[str, BasePolicySettings]:
        return {name: m for name, m in self.models.items() if isinstance(m, BasePolicySettings)}

    @property
    def pair(self) -> list[BasePolicySettings]:
        """The two policies of [combined], in its order. Beta weighs the second."""
        names = (self.combined and self.combined.policies) or list(self.policies)[:2]
        return [self.policies[name] for name in names if name in self.policies]

    @property
    def checkers(self) -> dict[str, CheckerSettings]:
        return {name: m for name, m in self.models.items() if isinstance(m, CheckerSettings)}

    @property
    def scored_by(self) -> str | None:
        """The section of the checker that scores instructions, if there is one."""
        return self.evaluate.checker or next(iter(self.checkers), None)

    @property
    def extras(self) -> list[str]:
        """The parts of Wayword that must be installed to run it."""
        found = ["pipelines", *(extra for model in self.models.values() for extra in model.extras)]
        if self.agent:
            asks = "tuning" if self.agent.weights else "agents"
            found += ["training"] if self.agent.function else ["training", asks]
        return list(dict.fromkeys(found))

    def section(self, name: str) -> Any:
        """Return the settings of a section that has runs."""
        return self.models.get(name) or getattr(self, name)

    def section_of(self, model: ModelSettings) -> str:
        return next(section for section, own in self.models.items() if own.name == model.name)

    def key_of(self, section: str) -> str:
        """Return what a section's keys begin with: ``speaker``, say, or ``models.NAME``."""
        return f"models.{section}" if section in self.models.keys() - MODELS.ours else section

    def settings_of(self, models: Sequence[ModelSettings], **changed: Settings) -> dict[str, Any]:
        """Return all that one run was made with, nested as the keys of ``--set`` are."""
        recipe = self.model_copy(update=changed)
        found = recipe.model_dump(mode="json", exclude={"models", "note", "guard"})
        if models:
            del found["agent"]
        for model in models:
            section = self.section_of(model)
            place = found if section in MODELS.ours else found.setdefault("models", {})
            place[section] = model.model_dump(mode="json")
        return found

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        for name, model in self.models.items():
            splits = {model.train_split, *model.select_splits, *self.evaluate.splits}
            if lost := sorted(splits - set(self.splits)):
                raise ValueError(
                    f"[{name}] and [evaluate] use {listing(lost)}, which [episodes] lacks"
                )
            if set(model.select_splits) & set(self.holdout.splits) - set(self.holdout.seen):
                raise ValueError(
                    f"{name}.select_split must not be held out: choosing on a split inflates its "
                    "scores"
                )
            if MODELS.get(model.kind) is not type(model):
                raise ValueError(f"[{name}] and another model have different classes of one name")
            if not self.views:
                raise ValueError(f"[{name}] needs [views]")
        for key in sorted({"splits", "seen", "trained"} & self.holdout.model_fields_set):
            if lost := sorted(set(getattr(self.holdout, key)) - set(self.splits)):
                raise ValueError(f"holdout.{key} names {listing(lost)}, which [episodes] lacks")
        names = [model.name for model in self.models.values()]
        if self.evaluate.greedy:
            names += [f"{speaker.name}-greedy" for speaker in self.speakers.values()]
        if self.agent:
            names.append(self.agent.name)
        if self.combined:
            names.append(self.combined.name)
            if self.combined.backtracking:
                names.append(f"{self.combined.name}-backtracking")
        if len(set(names)) < len(names):
            raise ValueError(f"the runs need different names, not {listing(names)}")
        return self

    @model_validator(mode="after")
    def _check_select_metrics(self) -> Self:
        for model in (self.speakers | self.policies).values():
            if model.select_metric and "select_metric" in model.model_fields_set:
                from wayword.scoring.metrics.interface import metric_names

                metric_names([model.select_metric])
        return self

    @model_validator(mode="after")
    def _check_scored_by(self) -> Self:
        if self.evaluate.checker not in (None, *self.checkers):
            raise ValueError(f"evaluate.checker names {self.evaluate.checker}, which is no checker")
        speaks = self.speakers or (self.agent and self.agent.role == "speaker")
        if speaks and len(self.checkers) > 1 and not self.evaluate.checker:
            raise ValueError(f"name one of {listing(self.checkers)} in evaluate.checker")
        return self

    @model_validator(mode="after")
    def _check_agent(self) -> Self:
        if self.agent is None:
            return self
        if not (self.captions or self.detections):
            raise ValueError(
                "[agent] reads the views as words, and needs [captions] or [detections]"
            )
        if lost := sorted(set(self.evaluate.splits) - set(self.splits)):
            raise ValueError(f"[evaluate] uses {listing(lost)}, which [episodes] lacks")
        if self.agent.examples and self.holdout.train not in self.splits:
            raise ValueError(
                f"agent.examples come from {self.holdout.train}, which [episodes] lacks"
            )
        return self

    @model_validator(mode="after")
    def _check_texts(self) -> Self:
        """The scorer takes a split's own instructions, so a follower must be given no others."""
        follows = self.policies or (self.agent and self.agent.role != "speaker")
        for split in self.texts.keys() & set(self.evaluate.splits if follows else ()):
            if field_name(self.texts[split].field or "instructions") not in OWN_FIELDS:
                raise ValueError(
                    f"texts.{split}.field would have a follower scored on other texts than that "
                    "split's own. Take it out of evaluate.splits, and use `score --follower`"
                )
        return self

    @model_validator(mode="after")
    def _check_guard(self) -> Self:
        if self.guard and (lost := set(self.guard.splits or ()) - set(self.evaluate.splits)):
            raise ValueError(f"guard.splits names {listing(lost)}, which evaluate.splits lacks")
        return self

    @model_validator(mode="after")
    def _check_speakers(self) -> Self:
        parsed = self.subinstructions.splits if self.subinstructions else ()
        for speaker in self.speakers.values():
            if speaker.reads_facts and not self.knowledge:
                raise ValueError(
                    'the speaker needs [knowledge] and [detections], or knowledge = "none"'
                )
            if speaker.aligns and speaker.train_split not in parsed:
                raise ValueError(
                    "the speaker's alignment losses need [subinstructions] of its training split"
                )
        if self.ablation:
            self.ablation.check(self.speaker)
        if self.decoding.follow and self.decoding.follower not in self.policies:
            raise ValueError(f"decoding.follow needs [{self.decoding.follower}]")
        if self.decoding.check and self.decoding.checker not in self.checkers:
            raise ValueError(f"decoding.check needs [{self.decoding.checker}]")
        return self

    @model_validator(mode="after")
    def _check_policies(self) -> Self:
        if self.combined and len({policy.kind for policy in self.pair}) != 2:
            raise ValueError(
                "[combined] needs two policies of different kinds, and the recipe has "
                f"{listing(self.policies) or 'none'}"
            )
        reads_names = any(policy.objects == "names" for policy in self.pair)
        if self.combined and reads_names and TRUE_NAMES not in self.combined.name:
            raise ValueError(f"combined.name must end in {TRUE_NAMES}, since a policy reads those")
        if self.languages and (self.speakers or self.agent):
            raise ValueError("languages is for policies: give others a file of one language")
        if self.augmentation and self.augmentation.routes not in (None, *self.splits):
            raise ValueError("augmentation.routes must name a split of [episodes]")
        if self.augmentation and not self.speaker:
            raise ValueError("[augmentation] needs a [speaker] to label its routes")
        if self.augmentation and self.augmentation.filter not in (None, *self.checkers):
            raise ValueError(f"augmentation.min_faithfulness needs [{self.augmentation.filter}]")
        if self.augmentation and self.augmentation.towards_objects and not self.objects:
            raise ValueError("augmentation.towards_objects needs [objects]")
        for name, policy in self.policies.items():
            if self.words and policy.train_split not in self.words.splits:
                raise ValueError(f"[{name}] needs its training split in words.splits")
            if policy.objects != "none" and not self.objects:
                raise ValueError(f"{name}.objects needs [objects]")
            if policy.objects == "detections" and not self.detections:
                raise ValueError(f'{name}.objects = "detections" needs [detections]')
            if policy.mirror and self.languages not in (None, ("en",)):
                raise ValueError(f"{name}.mirror swaps only English words: leave it out")
            if lost := set(policy.extra_splits) - set(self.splits):
                key = "splits" if policy.splits else "augmented"
                raise ValueError(f"{name}.{key} names {listing(lost)}, which [episodes] lacks")
            if AUGMENTATION in policy.splits and (
                not self.augmentation or AUGMENTATION in self.splits
            ):
                raise ValueError(
                    f"{name}.splits.{AUGMENTATION} needs [augmentation], and no split of that name"
                )
            if policy.augmented_iterations and not (policy.augmented or self.augmentation):
                raise ValueError(
                    f"{name}.augmented_iterations needs [augmentation] or {name}.augmented"
                )
            if policy.augmented and not policy.augmented_iterations:
                raise ValueError(
                    f"{name}.augmented is used only for {name}.augmented_iterations, which is 0"
                )
        return self
