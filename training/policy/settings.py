"""The sections of a recipe that all policies share."""

from collections.abc import Collection
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from wayword.features.support.errors import listing
from wayword.features.support.settings import Settings
from wayword.features.text import MAX_TOKENS
from wayword.training.engine.settings import (
    LoopSettings,
    ModelSettings,
    Rate,
    RunName,
    is_stored,
    selecting_metric,
)

TeacherName = Literal["shortest", "supervised", "fidelity"]
ObjectInputs = Literal["none", "views", "detections", "names"]

TRUE_NAMES = "+true-names"
"""Goes into the name of any run that reads the objects' names, and so beside all its scores."""
AUGMENTATION = "augmentation"
"""Stands for the back-translated routes among a policy's ``splits``."""
MAX_STEPS = 20
"""The decisions that an episode is allowed, unless its data has longer routes."""


class PolicyRewardSettings(Settings):
    """RL fine-tuning of a policy, by REINFORCE with a group baseline."""

    iterations: PositiveInt = 500
    """How many batches are trained on."""
    batch_size: PositiveInt = 16
    """The instructions in a batch."""
    learning_rate: float = Field(default=1e-4, gt=0)
    """The learning rate."""
    validate_every: PositiveInt = 100
    """Iterations between two validations."""
    samples: int = Field(default=8, ge=2, le=64)
    """The rollouts for each instruction: the size of a group."""
    metric: str = "spl"
    """A rollout's reward: any metric of routes."""
    imitation: NonNegativeFloat = 0.1
    """The weight of the imitation loss along those rollouts."""

    @field_validator("metric")
    @classmethod
    def _check_metric(cls, name: str, info: ValidationInfo) -> str:
        return name if is_stored(info) else selecting_metric(name, "routes")


class BasePolicySettings(ModelSettings):
    """What all policies share."""

    role: ClassVar[str] = "policy"
    loaded: ClassVar[str] = "wayword.training.policy.inference:LoadedFollower"
    adjustable: ClassVar[tuple[str, ...]] = (
        "max_steps", "max_length", "feature_scale", "inference_batch_size",
    )  # fmt: skip
    reads_text: ClassVar[bool] = False
    """Whether it is also given the instructions and the views' captions as text."""
    navigation_version: ClassVar[int] = 1
    """Raised when a checkpoint would walk other routes. Its predictions then go stale."""

    iterations: PositiveInt = 100_000
    batch_size: PositiveInt = 25
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: NonNegativeFloat = 5e-4
    clip: float | None = Field(None, gt=0)
    select_metric: str = "sr"
    """The metric for model selection, or ``module:Class``. By default, the benchmark's main one."""

    inference_batch_size: PositiveInt = 128
    """How many instructions it follows at once, in validation and afterwards."""

    embedding_size: PositiveInt | None = None
    """If set, GloVe is projected to this size. Without [words], vectors of this size, or of 128,
    are learned."""
    learned_words: Literal["missing", "all"] = "missing"
    """Which words get a learned vector: those ``missing`` from GloVe, or ``all``."""
    feature_dropout: Rate = 0
    """The dropout rate of view features, for a whole episode."""
    word_dropout: Rate = 0
    """The share of an instruction's words that are read as UNK."""
    mirror: bool = False
    """Mirror half the training episodes, swapping left and right."""

    teacher: TeacherName = "shortest"
    """``shortest``, ``supervised`` or ``fidelity``: whose actions are imitated."""
    eta: float = Field(1 / 3, ge=0, le=1)
    """The DAgger ratio: each step's chance of student forcing, and not teacher forcing (Eq. 6)."""
    max_steps: int = Field(MAX_STEPS, ge=1, le=1000)
    """The most decisions in an episode. By default, it grows to fit the data."""

    splits: dict[str, PositiveFloat] = Field(default_factory=dict)
    """Several splits to train on, each with its weight: its share of the batches. ``train_split``
    must be one, and ``augmentation`` stands for the back-translated routes."""
    teachers: dict[str, TeacherName] = Field(default_factory=dict)
    """Another teacher for some of those splits."""
    select_also: tuple[str, ...] = ()
    """More validation splits. The checkpoint is selected by the mean of ``select_metric`` over
    these and ``select_split``, each under its own benchmark's rules."""

    augmented: tuple[str, ...] = ()
    """Splits of [episodes] that are added to the back-translated routes."""
    augmented_iterations: NonNegativeInt = 0
    """For this many first iterations, the augmented routes are trained on too."""
    train_repeats: PositiveInt = 1
    """How often each training instruction is repeated among the augmented ones."""

    max_length: int = Field(100, ge=2, le=MAX_TOKENS)
    """The most tokens of an instruction, EOS included. By default, it grows to fit the data."""

    objects: ObjectInputs = "none"
    """What it sees of an object besides its box and view: ``views`` for no more, ``detections``, or
    the true ``names``. By default, it follows the store."""
    reward: PolicyRewardSettings | None = None
    """RL fine-tuning, by REINFORCE with a group baseline."""

    @model_validator(mode="before")
    @classmethod
    def _say_true_names(cls, values: Any) -> Any:
        if not isinstance(values, dict) or values.get("objects") != "names":
            return values
        name = str(values.get("name", getattr(cls, "kind", "policy")))
        return values | {"name": name if TRUE_NAMES in name else name + TRUE_NAMES}

    @model_validator(mode="after")
    def _check_splits(self) -> Self:
        if self.splits and self.train_split not in self.splits:
            raise ValueError(f"splits must give {self.train_split} a weight, as the train_split")
        if self.splits and (self.augmented or self.augmented_iterations or self.train_repeats > 1):
            raise ValueError(
                "splits takes the place of augmented, augmented_iterations and train_repeats. "
                "Leave those out"
            )
        if self.splits and self.reward:
            raise ValueError("RL fine-tuning walks one split, so reward cannot go with splits")
        if lost := self.teachers.keys() - self.splits.keys():
            raise ValueError(f"teachers names {listing(sorted(lost))}, which splits lacks")
        return self

    @field_validator("select_metric")
    @classmethod
    def _check_metric(cls, name: str, info: ValidationInfo) -> str:
        # A stored model must open without the code of the metric that chose it.
        return name if is_stored(info) or ":" in name else selecting_metric(name, "routes")

    @property
    def select_splits(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((self.select_split, *self.select_also)))

    @property
    def extra_splits(self) -> tuple[str, ...]:
        """The store's splits that it trains on besides its ``train_split``."""
        weighted = (split for split in self.splits if split not in (self.train_split, AUGMENTATION))
        return *self.augmented, *weighted

    @property
    def back_translates(self) -> bool:
        """Whether it trains on the routes of [augmentation], if the recipe has that section."""
        return bool(self.augmented_iterations) or AUGMENTATION in self.splits

    def tables(self, stored: Collection[str]) -> tuple[str, ...]:
        tables = ["graphs", "views"]
        if self.objects != "none" and "objects" in stored:
            tables += ["objects", "detections"] if self.objects == "detections" else ["objects"]
        if self.reads_text:  # a view's words are its caption, or else its detections
            tables += [table for table in ("captions", "detections") if table in stored][:1]
        return tuple(dict.fromkeys(tables))

    def limits_for(self, longest: int) -> dict[str, int]:
        """Say what the limits on a walk should be, for routes of ``longest`` viewpoints."""
        return {"max_steps": longest}

    @property
    def pretraining(self) -> LoopSettings | None:
        """The loop of a first stage, on the policy's ``pretraining_losses``, if there is one."""
        return None


class PolicySettings(BasePolicySettings):
    """The settings of a policy that keeps a hidden state and chooses among its neighbours."""

    hidden_size: PositiveInt = 512
    """The width of the LSTMs."""
    projection_size: PositiveInt = 256
    """The width in which views, actions and the state are compared."""
    angle_size: int = Field(128, gt=0, multiple_of=4)
    """How many values a move's four angle features are repeated to fill."""
    feature_scale: NonNegativeFloat = 1
    """Multiplies the view features."""
    dropout: Rate = 0.5
    """The dropout rate."""
    average_over: Literal["step", "batch"] = "step"
    """``step`` averages each step's loss, as the paper's code does. ``batch`` sums them first."""


class CombinedSettings(Settings):
    name: RunName = "combined"
    """The run's name in the scores."""
    policies: tuple[str, str] | None = None
    """The sections of the two policies. By default, the recipe's first two."""
    betas: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field((0.5,), min_length=1)
    """Weights of the second policy. The best on the validation split is used."""
    backtracking: bool = True
    """Also evaluate with backtracking, as the run ``<name>-backtracking``."""
