"""The sections of a recipe that describe models and their training."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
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
from wayword.features.support.settings import Settings, Was
from wayword.features.text import MAX_TOKENS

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
    """The run's name, in the scores and under ``runs/``."""
    iterations: PositiveInt = 80_000
    """How many batches are trained on."""
    batch_size: PositiveInt = 64
    """The instructions in a batch. They are of like length."""
    optimizer: Literal["adam", "muon"] = "adam"
    """``adam``, or ``muon``, which updates the inner matrices by Muon and the rest by Adam."""
    learning_rate: float = Field(2e-4, gt=0)
    """The optimiser's greatest step size."""
    schedule: Literal["constant", "cosine"] = "constant"
    """``constant``, or ``cosine`` to let the learning rate fall over the run."""
    warmup: NonNegativeInt = 0
    """Iterations over which the learning rate rises from 0."""
    weight_decay: NonNegativeFloat = 0
    """Adam's L2 term. With muon, its matrices alone shrink, by this times the learning rate."""
    clip: float | None = Field(40, gt=0)
    """The greatest gradient norm of each part of the model."""
    average: Rate = 0
    """Above 0, validate and keep a moving average of the weights that has this decay."""
    seed: NonNegativeInt = 0
    """Seeds the first weights, the order of the batches and dropout."""
    validate_every: PositiveInt = 1_000
    """Iterations between two validations, at each of which a checkpoint is saved."""
    log_every: PositiveInt = 100
    """Iterations between two points of the training curves."""
    train_split: str = "train"
    """The split to train on."""
    select_split: str = "val_seen"
    """The split that chooses the checkpoint. It must not be held out."""
    init: str | None = None
    """A checkpoint whose weights training starts from."""
    device: str = "auto"
    """``auto``, ``cpu``, ``cuda`` or ``cuda:N``."""
    precision: Precision = "auto"
    """``bf16``, ``fp32``, or ``auto`` for bf16 where the hardware has it."""
    cuda_graphs: bool = False
    """On CUDA, replay the speaker's iterations as graphs, with Adam. It has never run on a GPU."""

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

    @property
    def extras(self) -> tuple[str, ...]:
        """The parts of Wayword that must be installed to train it."""
        return ("training",)

    def pretrained_files(self, download: bool) -> list[Path] | None:
        """List others' weights that training starts from, or None if they are not downloaded."""
        return []

    def build(self, words: int, width: int, glove_width: int) -> Any:
        """Make the network, for a vocabulary's size and the widths of views and word vectors."""
        network = type(self).network
        return (load_class(network) if isinstance(network, str) else network)(
            self, words, width, glove_width
        )


class MetricWeights(Settings):
    """A weighted sum of CIDEr-D, BLEU-4 and the F1 of the things that a text names."""

    cider: NonNegativeFloat = 1
    """The weight of CIDEr-D."""
    bleu: NonNegativeFloat = 1
    """The weight of smoothed BLEU-4."""
    things: NonNegativeFloat = 1
    """The weight of the F1 of the things that a text names, which stands in for SPICE."""


class RewardSettings(Settings):
    """A second stage of the speaker's training, on its own samples' scores."""

    iterations: PositiveInt = 1_000
    """How many batches the stage trains on."""
    batch_size: PositiveInt = 32
    """The routes in a batch."""
    learning_rate: float = Field(default=1e-4, gt=0)
    """The stage's step size."""
    validate_every: PositiveInt = 250
    """Iterations between two validations."""
    samples: int = Field(default=5, ge=2, le=64)
    """The texts that are drawn for each route."""
    temperature: Annotated[float, Was(1)] = Field(default=0.7, ge=0.01)
    """Of those samples. Below 1 they stay near the greedy text, which is what must improve."""
    likelihood: NonNegativeFloat = 1
    """The weight of the usual loss, which keeps the language natural."""
    weights: MetricWeights = MetricWeights()
    """What a text's reward is made of."""
    turns: Annotated[NonNegativeFloat, Was(0)] = 0.4
    """What it loses for each turn that the route does not make. At 0, it learns to invent them."""


class DecodingSettings(Settings):
    """How a speaker's instruction is found: candidates, and a choice among them."""

    beams: int = Field(default=1, ge=0, le=256)
    """The width of beam search. Every beam is a candidate, and 1 is greedy."""
    length_penalty: NonNegativeFloat = 1
    """Beams compete by log-probability / length to this power."""
    samples: int = Field(default=0, ge=0, le=1024)
    """Further candidates, drawn at random. For one sampled text, set ``beams`` to 0."""
    temperature: float = Field(default=1, ge=0.01)
    """Below 1, those samples keep closer to the likeliest words."""
    seed: NonNegativeInt = 0
    """Seeds the samples. A route's draws do not depend on the other routes."""
    references: int = Field(default=0, ge=0, le=1024)
    """Above 0, choose the candidate that agrees best with this many further samples."""
    weights: MetricWeights = MetricWeights()
    """What that agreement is made of."""
    turns: NonNegativeFloat = 0
    """What a candidate loses for each of R2R's turn phrases that the route does not bear out."""
    spice: NonNegativeFloat = 0
    """The weight, on the shortlist, of true SPICE against nine of those samples. It needs Java."""
    follow: NonNegativeFloat = 0
    """The weight, in the choice, of a policy's log-probability of the route given the text."""
    follower: str = "discriminative"
    """The section of that policy."""
    shortlist: int = Field(default=16, ge=2, le=1024)
    """How many of the best candidates SPICE and the policy are asked about."""

    @property
    def greedy(self) -> bool:
        return (self.beams, self.samples) == (1, 0)

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        count, chooses = self.beams + self.samples, self.references or self.turns or self.follow
        if not count:
            raise ValueError("beams and samples cannot both be 0")
        if self.spice and not self.references:
            raise ValueError("spice compares candidates with samples: set references")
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
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named groups of settings."""
    tuned: ClassVar[Collection[str]] = ()
    """Keys of the presets that do not make a row of an ablation what it is."""
    rows: ClassVar[tuple[str, ...]] = ()
    """The presets that an ablation trains by default."""

    name: RunName = "speaker"
    preset: str | None = None
    """A named group of settings. A key that the recipe sets itself wins over it."""
    select_metric: Literal["cider", "bleu_4", "spice", "spice_d"] = "cider"
    """What chooses the checkpoint: ``cider``, ``bleu_4``, or with Java ``spice`` or ``spice_d``."""
    standardise: bool = False
    """Centre and scale each channel of the view features, as seen along the training routes."""

    facts: PositiveInt = 3
    """How many facts about each object are read: K of KEFA Eq. 3."""
    min_score: float = Field(0.5, ge=0, le=1)
    """A detection counts when its score is above this."""
    max_entities: PositiveInt | None = None
    """The most objects that are read in a view, best first. By default, all."""

    min_count: PositiveInt = 5
    """A training word that is seen less often reads as UNK."""
    max_length: int = Field(80, ge=3, le=MAX_TOKENS)
    """Positions of a training target, BOS and EOS included. A longer one is cut."""
    max_generated: int = Field(120, ge=1, le=MAX_TOKENS)
    """The most tokens of a generated instruction. A longer one is cut."""

    reward: RewardSettings | None = None
    """A second stage of training, on its own samples' scores."""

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
    """The presets to train. By default, the rows of the speaker's paper."""
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    """The seeds to train each preset with."""
    fgr2r: str | None = None
    """A validation split of FGR2R, to measure each speaker's alignment against."""

    def speakers(self, base: SpeakerSettings) -> list[SpeakerSettings]:
        """Return each row: the recipe's own keys under that row's preset, and under no other."""
        own, rows = base.model_dump(exclude_unset=True), self.presets or base.rows
        if not base.presets:
            raise ValueError(f"[ablation] varies a speaker's presets, and {base.name} has none")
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

    iterations: PositiveInt = 100_000
    batch_size: PositiveInt = 25
    learning_rate: float = Field(1e-4, gt=0)
    weight_decay: NonNegativeFloat = 5e-4
    clip: float | None = Field(None, gt=0)
    select_metric: Literal["sr", "spl", "cls", "sdtw"] = "sr"
    """What chooses the checkpoint: ``sr``, ``spl``, ``cls`` or ``sdtw``, as R2R defines them."""

    hidden_size: PositiveInt = 512
    """The width of the LSTMs."""
    projection_size: PositiveInt = 256
    """The width in which views, actions and the state are compared."""
    embedding_size: PositiveInt | None = None
    """If set, word vectors are projected to this size. The paper reads GloVe as it is."""
    learned_words: Literal["missing", "all"] = "missing"
    """Which words get a learned vector: those ``missing`` from GloVe, or ``all``."""
    angle_size: int = Field(128, gt=0, multiple_of=4)
    """How many values a move's four angle features are repeated to fill."""
    feature_scale: NonNegativeFloat = 1
    """Multiplies the view features."""
    dropout: Rate = 0.5
    """The share of the states that is dropped."""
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
    average_over: Literal["step", "batch"] = "step"
    """``step`` averages each step's loss, as the paper's code does. ``batch`` sums them first."""
    max_steps: int = Field(20, ge=1, le=1000)
    """The most decisions in an episode."""

    augmented: tuple[str, ...] = ()
    """Splits of [episodes] to train on as well at first, besides the routes of [augmentation]."""
    augmented_iterations: NonNegativeInt = 0
    """For this many first iterations, the augmented routes are trained on too."""
    train_repeats: PositiveInt = 1
    """How many times each training instruction stands among the augmented ones."""

    min_count: PositiveInt = 5
    """A training word that is seen less often reads as UNK."""
    max_length: int = Field(100, ge=2, le=MAX_TOKENS)
    """The most tokens of an instruction, EOS included. A longer one is cut."""

    @property
    def pretraining(self) -> LoopSettings | None:
        """The loop of a first stage, on the policy's ``pretraining_losses``, if there is one."""
        return None


class CombinedSettings(Settings):
    name: RunName = "combined"
    """The run's name in the scores."""
    policies: tuple[str, str] | None = None
    """The sections of the two policies. By default, the recipe's first two."""
    betas: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field((0.5,), min_length=1)
    """Weights of the second policy. The best on the split that chooses checkpoints is used."""
    backtracking: bool = True
    """Also evaluate with backtracking, as the run ``<name>-backtracking``."""


class AugmentationSettings(Settings):
    """Routes for the speaker to label. The defaults are those of Fried et al. (2018)."""

    count: PositiveInt = 178_000
    """How many different shortest routes are sampled in the training scans."""
    min_steps: int = Field(4, ge=2)
    """The fewest viewpoints in a route."""
    max_steps: int = Field(7, ge=2)
    """The most viewpoints in a route."""
    min_metres: NonNegativeFloat = 5
    """The least length of a route."""
    seed: NonNegativeInt = 0
    """Seeds the routes, and any sampled instructions."""
    temperature: NonNegativeFloat = 0
    """Above 0, instructions are sampled, and so vary as people's do. At 0 they are greedy."""
    routes: str | None = None
    """A split of [episodes] to label, in place of sampled routes."""
