"""The sections of a recipe that all policies share."""

from typing import Annotated, ClassVar, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from wayword.features.support.errors import WaywordError
from wayword.features.support.settings import Settings
from wayword.features.text import MAX_TOKENS
from wayword.training.engine.settings import (
    LoopSettings,
    ModelSettings,
    Rate,
    RunName,
    is_stored,
)

TeacherName = Literal["shortest", "supervised", "fidelity"]

MAX_STEPS = 20
"""The decisions that an episode is allowed, unless its data has longer routes."""


def route_metric(name: str) -> str:
    """Return the scorer's name for one metric of routes, or refuse."""
    from wayword.scoring.metrics.interface import families, metric_names

    names, known = metric_names([name]), families("routes")
    if len(names) > 1 or names[0] not in known:
        raise WaywordError(
            f"A policy's select_metric must be one metric of routes, and not {name}. "
            f"Those are {', '.join(known)}."
        )
    return names[0]


class BasePolicySettings(ModelSettings):
    """What all policies share."""

    role: ClassVar[str] = "policy"
    loaded: ClassVar[str] = "wayword.training.policy.loaded:LoadedFollower"
    navigation_version: ClassVar[int] = 1
    """Raised when a checkpoint would walk other routes. Its predictions then go stale."""

    iterations: PositiveInt = 100_000
    batch_size: PositiveInt = 25
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: NonNegativeFloat = 5e-4
    clip: float | None = Field(None, gt=0)
    select_metric: str = "sr"
    """What chooses the checkpoint: any metric of routes, or ``module:Class`` for your own. Unless
    it is set, it is the benchmark's main one."""

    embedding_size: PositiveInt | None = None
    """If set, word vectors are projected to this size. The paper reads GloVe as it is."""
    learned_words: Literal["missing", "all"] = "missing"
    """Which words get a learned vector: those ``missing`` from GloVe, or ``all``."""
    feature_dropout: Rate = 0
    """The share of the views' channels that is dropped, for a whole episode."""
    word_dropout: Rate = 0
    """The share of an instruction's words that are read as UNK."""
    mirror: bool = False
    """Train half the episodes in the house's mirror image, with left and right swapped."""

    teacher: TeacherName = "shortest"
    """``shortest``, ``supervised`` or ``fidelity``: whose actions are imitated."""
    eta: float = Field(1 / 3, ge=0, le=1)
    """The chance, at each step of each episode, of sampling from the policy (Eq. 6)."""
    max_steps: int = Field(MAX_STEPS, ge=1, le=1000)
    """The most decisions in an episode. Unless it is set, it grows to fit the training routes."""

    augmented: tuple[str, ...] = ()
    """Splits of [episodes] to train on as well at first, besides the routes of [augmentation]."""
    augmented_iterations: NonNegativeInt = 0
    """For this many first iterations, the augmented routes are trained on too."""
    train_repeats: PositiveInt = 1
    """How many times each training instruction stands among the augmented ones."""

    min_count: PositiveInt = 5
    """A training word that is seen less often reads as UNK."""
    max_length: int = Field(100, ge=2, le=MAX_TOKENS)
    """The most tokens of an instruction, EOS included. Unless it is set, it grows to fit the
    training texts. The share of texts that it cuts is logged."""

    @field_validator("select_metric")
    @classmethod
    def _check_metric(cls, name: str, info: ValidationInfo) -> str:
        # A stored model must open without the code of the metric that chose it.
        return name if is_stored(info) or ":" in name else route_metric(name)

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
    """The share of the states that is dropped."""
    average_over: Literal["step", "batch"] = "step"
    """``step`` averages each step's loss, as the paper's code does. ``batch`` sums them first."""


class CombinedSettings(Settings):
    name: RunName = "combined"
    """The run's name in the scores."""
    policies: tuple[str, str] | None = None
    """The sections of the two policies. By default, the recipe's first two."""
    betas: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field((0.5,), min_length=1)
    """Weights of the second policy. The best on the split that chooses checkpoints is used."""
    backtracking: bool = True
    """Also evaluate with backtracking, as the run ``<name>-backtracking``."""
