"""The sections of a recipe that describe models and their training."""

from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from wayword.features.splits import is_held_out
from wayword.features.support.registry import load_class
from wayword.features.support.settings import Settings
from wayword.features.text import MAX_TOKENS
from wayword.training.baseline import POLICY, SPEAKER

Rate = Annotated[float, Field(ge=0, lt=1)]
RunName = Annotated[str, Field(pattern=r"^\w[\w .+=@-]*$", max_length=100)]
TeacherName = Literal["shortest", "supervised", "fidelity"]
Precision = Literal["auto", "bf16", "fp32"]


def is_stored(info: ValidationInfo) -> bool:
    """Say whether settings are a trained model's, which must open whatever new runs may ask."""
    return bool(info.context and info.context.get("stored"))


class LoopSettings(Settings):
    """What the training loop needs, whatever the model."""

    name: RunName
    """Of the run, in the scores and under ``runs/``."""
    iterations: PositiveInt = 80_000
    batch_size: PositiveInt = 64
    optimizer: Literal["adam", "muon"] = "adam"
    """``muon`` updates the inner matrices by Muon, and the rest by Adam."""
    learning_rate: float = Field(2e-4, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    warmup: NonNegativeInt = 0
    """Iterations over which the learning rate rises from 0."""
    weight_decay: NonNegativeFloat = 0
    """Adam's L2 term. With muon, its matrices alone shrink, by this times the learning rate."""
    clip: float | None = Field(40, gt=0)
    """The greatest gradient norm of each part of the model."""
    average: Rate = 0
    """Above 0, validate and keep a moving average of the weights that has this decay."""
    seed: NonNegativeInt = 0
    validate_every: PositiveInt = 1_000
    log_every: PositiveInt = 100
    train_split: str = "train"
    select_split: str = "val_seen"
    """The split that chooses the checkpoint."""
    init: str | None = None
    """A checkpoint whose weights training starts from."""
    device: str = "auto"
    precision: Precision = "auto"
    """``auto`` is bf16 where the hardware has it."""
    cuda_graphs: bool = False
    """On CUDA, replay the speaker's iterations as graphs. Off until it has been measured there."""

    @model_validator(mode="after")
    def _check_training(self, info: ValidationInfo) -> Self:
        if is_stored(info):
            return self
        if is_held_out(self.select_split):
            raise ValueError(
                "select_split must not be held out: choosing on a split inflates its scores"
            )
        if self.cuda_graphs and self.optimizer == "muon":
            raise ValueError("cuda_graphs cannot replay muon's changing rate: use adam")
        return self


class ModelSettings(LoopSettings):
    """The settings of a speaker or a policy. Their class stands for the model in the registry."""

    kind: ClassVar[str]
    """Names the model in recipes and checkpoints."""
    network: ClassVar[Any]
    """Its torch module's class, or ``module:Class`` so that torch is loaded only when needed."""
    role: ClassVar[str]
    rank: ClassVar[int] = 100
    """Models are listed from the lowest rank up."""
    baseline: ClassVar[Mapping[str, Any]]
    """The values that a run's identity leaves unsaid. See ``features.support.settings``."""

    def build(self, words: int, width: int, glove_width: int) -> Any:
        """Make the network, for a vocabulary's size and the widths of views and word vectors."""
        network = type(self).network
        return (load_class(network) if isinstance(network, str) else network)(
            self, words, width, glove_width
        )


class MetricWeights(Settings):
    """A weighted sum of CIDEr-D, BLEU-4 and the F1 of the things that a text names."""

    cider: NonNegativeFloat = 1
    bleu: NonNegativeFloat = 1
    things: NonNegativeFloat = 1


class RewardSettings(Settings):
    """A second stage of the speaker's training, on its own samples' scores."""

    iterations: PositiveInt = 1_000
    batch_size: PositiveInt = 32
    learning_rate: float = Field(default=1e-4, gt=0)
    validate_every: PositiveInt = 250
    samples: int = Field(default=5, ge=2, le=64)
    """For each route."""
    likelihood: NonNegativeFloat = 1
    """The weight of the usual loss, which keeps the language natural."""
    weights: MetricWeights = MetricWeights()


class DecodingSettings(Settings):
    """How a speaker's instruction is found: candidates, and a choice among them."""

    beams: int = Field(default=1, ge=0, le=256)
    length_penalty: NonNegativeFloat = 1
    """Beams compete by log-probability / length to this power."""
    samples: int = Field(default=0, ge=0, le=1024)
    temperature: float = Field(default=1, ge=0.01)
    seed: NonNegativeInt = 0
    references: int = Field(default=0, ge=0, le=1024)
    """Above 0, choose the candidate that agrees best with this many further samples."""
    weights: MetricWeights = MetricWeights()
    turns: NonNegativeFloat = 0
    """What a candidate loses for each of R2R's turn phrases that the route does not bear out."""
    follow: NonNegativeFloat = 0
    """The weight, in the choice, of a policy's log-probability of the route given the text."""
    follower: str = "discriminative"
    """Which of a recipe's policies that is."""
    shortlist: int = Field(default=16, ge=2, le=1024)
    """How many candidates the policy is asked about."""

    @property
    def greedy(self) -> bool:
        return (self.beams, self.samples) == (1, 0)

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        count, chooses = self.beams + self.samples, self.references or self.turns or self.follow
        if not count:
            raise ValueError("beams and samples cannot both be 0")
        if count == 1 and chooses:
            raise ValueError("references, turns and follow choose: raise beams or samples")
        if self.samples and count > 1 and not chooses:
            raise ValueError(
                "set references to choose among the samples, or draw a single text "
                "with samples = 1 and beams = 0"
            )
        return self


class SpeakerSettings(ModelSettings):
    """What all speakers share."""

    role: ClassVar[str] = "speaker"
    baseline: ClassVar[Mapping[str, Any]] = SPEAKER
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named groups of settings."""
    tuned: ClassVar[Collection[str]] = ()
    """Keys of the presets that do not make a row of an ablation what it is."""
    rows: ClassVar[tuple[str, ...]] = ()
    """The presets that an ablation trains by default."""

    name: RunName = "speaker"
    preset: str | None = None
    """One of ``presets``. A key that the recipe sets itself wins over it."""
    select_metric: Literal["cider", "bleu_4", "spice", "spice_d"] = "cider"
    standardise: bool = False
    """Centre and scale each channel of the view features, as seen along the training routes."""

    facts: PositiveInt = 3
    """How many facts about each object are read: K of KEFA Eq. 3."""
    min_score: float = Field(0.5, ge=0, le=1)
    """A detection counts when its score is above this."""
    max_entities: PositiveInt | None = None

    min_count: PositiveInt = 5
    """A training word that is seen less often reads as UNK."""
    max_length: int = Field(80, ge=3, le=MAX_TOKENS)
    """Positions of a training target, BOS and EOS included. A longer one is cut."""
    max_generated: int = Field(120, ge=1, le=MAX_TOKENS)

    reward: RewardSettings | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _apply_preset(cls, values: Any, build: Callable[[Any], Self]) -> Self:
        if not isinstance(values, dict) or values.get("preset") is None:
            return build(values)
        if str(values["preset"]) not in cls.presets:
            raise ValueError(f"preset must be one of {', '.join(cls.presets)}")
        settings = build({**cls.presets[values["preset"]], **values})
        # An ablation keeps what the recipe said itself, and must be able to tell that.
        settings.model_fields_set.intersection_update(values)
        return settings

    @property
    def reads_facts(self) -> bool:
        """Whether the model is given the detected objects and their facts."""
        return False

    @property
    def aligns(self) -> bool:
        """Whether its training texts come with their sub-instructions."""
        return False

    def aligns_at(self, iteration: int) -> bool:
        return self.aligns

    @property
    def tables(self) -> tuple[str, ...]:
        """The tables that describing a route reads."""
        return "graphs", "views", *(("detections", "facts", "vectors") * self.reads_facts)

    def rewarded(self, start: str) -> Self:
        """Return the settings of the reward stage, which goes on from the checkpoint ``start``."""
        assert self.reward is not None
        stage = self.reward.model_dump(include=set(LoopSettings.model_fields))
        return self.model_copy(update=stage | {"init": start})


class AblationSettings(Settings):
    """Train the speaker under each preset and seed, in place of once."""

    presets: tuple[str, ...] | None = Field(None, min_length=1)
    """By default, the rows of the speaker's paper."""
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    fgr2r: str | None = None
    """A validation split of FGR2R, to measure each speaker's alignment against."""

    def speakers(self, base: SpeakerSettings) -> list[SpeakerSettings]:
        """Return each row: the recipe's own keys under that row's preset, and under no other."""
        own, rows = base.model_dump(exclude_unset=True), self.presets or base.rows
        if not rows or not base.presets.keys() >= set(rows):
            raise ValueError(f"ablation.presets must be among {', '.join(base.presets)}")
        prefix = "" if base.name == "speaker" else f"{base.name}-"
        return [
            base.model_validate(
                own
                | {key: v for key, v in base.presets[preset].items() if key not in base.tuned}
                | {"preset": preset, "seed": seed, "name": f"{prefix}{preset}-seed{seed}"}
            )
            for seed in self.seeds
            for preset in rows
        ]


class PolicySettings(ModelSettings):
    """What all policies share."""

    role: ClassVar[str] = "policy"
    baseline: ClassVar[Mapping[str, Any]] = POLICY

    iterations: PositiveInt = 100_000
    batch_size: PositiveInt = 25
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: NonNegativeFloat = 5e-4
    clip: float | None = Field(None, gt=0)
    select_metric: Literal["sr", "spl", "cls", "sdtw"] = "sr"

    hidden_size: PositiveInt = 512
    projection_size: PositiveInt = 256
    embedding_size: PositiveInt | None = None
    """If set, word vectors are projected to this size. The paper reads GloVe as it is."""
    learned_words: Literal["missing", "all"] = "missing"
    """``all`` adds a learned vector to each GloVe one, in which left and right are much alike."""
    angle_size: int = Field(128, gt=0, multiple_of=4)
    feature_scale: NonNegativeFloat = 1
    dropout: Rate = 0.5
    feature_dropout: Rate = 0
    """Of the views' channels, for a whole episode."""
    word_dropout: Rate = 0
    """The share of an instruction's words that are read as UNK."""
    mirror: bool = False
    """Train half the episodes in the house's mirror image, with left and right swapped."""

    teacher: TeacherName = "shortest"
    eta: float = Field(1 / 3, ge=0, le=1)
    """The chance, at each step of each episode, of sampling from the policy (Eq. 6)."""
    average_over: Literal["step", "batch"] = "step"
    """``step`` averages over each step's unfinished episodes, as the paper's code does."""
    max_steps: int = Field(20, ge=1, le=1000)

    augmented: tuple[str, ...] = ()
    """Splits of [episodes] to train on as well at first, besides the routes of [augmentation]."""
    augmented_iterations: NonNegativeInt = 0
    train_repeats: PositiveInt = 1
    """How many times each training instruction stands among the augmented ones."""

    min_count: PositiveInt = 5
    max_length: int = Field(100, ge=2, le=MAX_TOKENS)
    """Tokens of an instruction, EOS included. A longer one is cut."""

    @property
    def pretraining(self) -> LoopSettings | None:
        """The loop of a first stage, on the policy's ``pretraining_losses``, if there is one."""
        return None


class CombinedSettings(Settings):
    name: RunName = "combined"
    policies: tuple[str, str] | None = None
    """The sections of the two policies. By default, the recipe's first two."""
    betas: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field((0.5,), min_length=1)
    """Weights of the second policy. The best on the split that chooses checkpoints is used."""
    backtracking: bool = True
    """Also evaluate with backtracking, as the run ``<name>-backtracking``."""


class AugmentationSettings(Settings):
    """Routes for the speaker to label. The defaults are those of Fried et al. (2018)."""

    count: PositiveInt = 178_000
    min_steps: int = Field(4, ge=2)
    max_steps: int = Field(7, ge=2)
    min_metres: NonNegativeFloat = 5
    seed: NonNegativeInt = 0
    temperature: NonNegativeFloat = 0
    """Above 0, instructions are sampled, and so vary as people's do. At 0 they are greedy."""
    routes: str | None = None
    """A split of [episodes] to label, in place of sampled routes."""
