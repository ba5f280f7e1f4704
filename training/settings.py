"""The sections of a recipe that describe models and their training."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from wayword.features.settings import Settings
from wayword.features.splits import is_held_out
from wayword.features.text import MAX_TOKENS

Rate = Annotated[float, Field(ge=0, lt=1)]
RunName = Annotated[str, Field(pattern=r"^\w[\w .+=@-]*$", max_length=100)]
TeacherName = Literal["shortest", "supervised", "fidelity"]
Precision = Literal["auto", "bf16", "fp32"]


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
        if info.context and info.context.get("stored"):
            return self  # a model that is already trained must open
        if is_held_out(self.select_split):
            raise ValueError(
                "select_split must not be held out: choosing on a split inflates its scores"
            )
        if self.cuda_graphs and vars(self).get("dropconnect"):
            raise ValueError(
                "cuda_graphs cannot replay dropconnect, which moves the LSTM's weights at each call"
            )
        if self.cuda_graphs and self.optimizer == "muon":
            raise ValueError("cuda_graphs cannot replay muon's changing rate: use adam")
        return self


_PAPER_WEIGHTS = {"attention_weight": 0.9, "contrastive_weight": 0.1, "alignment_margin": 1}
"""The released code's, and our guess at the second lambda. They do not make a row what it is."""


def _row(
    knowledge: str, attention: bool = False, contrastive: bool = False, forcing: str = "teacher"
) -> dict[str, Any]:
    return {
        "forcing": forcing,
        "knowledge": knowledge,
        "attention_loss": attention,
        "contrastive_loss": contrastive,
        "grounding": False,
        **_PAPER_WEIGHTS,
    }


PRESETS: dict[str, dict[str, Any]] = {
    "grounded": {
        "forcing": "teacher",
        "knowledge": "conv",
        "attention_loss": True,
        "contrastive_loss": False,
        "grounding": True,
    },
    "row1": _row("none", forcing="student"),
    "row2": _row("none"),
    "row3": _row("gru"),
    "row4": _row("attention"),
    "row5": _row("conv"),
    "row6": _row("none", attention=True),
    "row7": _row("none", contrastive=True),
    "row8": _row("none", attention=True, contrastive=True),
    "row9": _row("conv", attention=True, contrastive=True),
    "kefa": _row("conv", attention=True, contrastive=True),
    "plain": _row("none") | {"panorama_attention": "plain", "neighbour_mask": False},
    "release": _row("conv", attention=True) | {"dropconnect": 0.95, "max_entities": 3},
}
"""The default, the rows of KEFA's Table 3, its whole model, the plain one and the released one."""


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
    follower: Literal["discriminative", "generative"] = "discriminative"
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


class SpeakerSettings(LoopSettings):
    name: RunName = "speaker"
    preset: str | None = None
    """One of :data:`PRESETS`. A key that the recipe sets itself wins over it."""
    select_metric: Literal["cider", "bleu_4"] = "cider"

    hidden_size: int = Field(512, gt=0, multiple_of=2)
    embedding_size: PositiveInt = 256
    angle_size: int = Field(128, gt=0, multiple_of=4)
    standardise: bool = False
    """Centre and scale each channel of the view features, as seen along the training routes."""
    feature_scale: NonNegativeFloat = 1
    """Multiplies the view features: sparse ones are drowned by the angles. 0 blanks the views."""
    dropout: Rate = 0.55
    feature_dropout: Rate = 0.3
    dropconnect: Rate = 0
    """Above 0, the decoder's recurrent matrix is dropped at this rate, and is not trained."""
    panorama_attention: Literal["scaled", "plain"] = "scaled"
    neighbour_mask: bool = True
    """Weigh the views around the action view by 0.95, and the others by 0.05."""

    knowledge: Literal["none", "conv", "gru", "attention"] = "conv"
    knowledge_size: PositiveInt = 100
    facts: PositiveInt = 3
    """K of Eq. 3."""
    min_score: float = Field(0.5, ge=0, le=1)
    """A detection counts when its score is above this."""
    max_entities: PositiveInt | None = None

    forcing: Literal["teacher", "student"] = "teacher"
    grounding: bool = True
    """Let each step predict words on its own. The decoder reads that, and alignment goes by it."""
    grounding_size: PositiveInt = 64
    grounding_weight: NonNegativeFloat = 0.5
    attention_loss: bool = True
    attention_weight: NonNegativeFloat = 0.1
    contrastive_loss: bool = False
    contrastive_weight: NonNegativeFloat = 0.1
    alignment_start: NonNegativeInt = 10_000
    """The iteration after which the two alignment losses count."""
    alignment_margin: NonNegativeInt = 0
    """Viewpoints added on each side of a sub-instruction's run."""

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
        if str(values["preset"]) not in PRESETS:
            raise ValueError(f"preset must be one of {', '.join(PRESETS)}")
        settings = build(PRESETS[values["preset"]] | values)
        # An ablation keeps what the recipe said itself, and must be able to tell that.
        settings.model_fields_set.intersection_update(values)
        return settings

    @property
    def tables(self) -> tuple[str, ...]:
        """Those that describing a route reads."""
        known = ("detections", "facts", "vectors") if self.knowledge != "none" else ()
        return "graphs", "views", *known

    def rewarded(self, start: str) -> "SpeakerSettings":
        """Return the settings of the reward stage, which goes on from the checkpoint ``start``."""
        assert self.reward is not None
        stage = self.reward.model_dump(include=set(LoopSettings.model_fields))
        return self.model_copy(update=stage | {"init": start})

    @property
    def aligns(self) -> bool:
        return self.attention_loss or self.contrastive_loss


class AblationSettings(Settings):
    """Train the speaker under each preset and seed, in place of once."""

    presets: tuple[str, ...] = Field(tuple(f"row{n}" for n in range(1, 10)), min_length=1)
    seeds: tuple[NonNegativeInt, ...] = Field((0, 1, 2), min_length=1)
    fgr2r: str | None = None
    """A validation split of FGR2R, to measure each speaker's alignment against."""

    @model_validator(mode="after")
    def _check_presets(self) -> Self:
        if not PRESETS.keys() >= set(self.presets):
            raise ValueError(f"presets must be among {', '.join(PRESETS)}")
        return self

    def speakers(self, base: SpeakerSettings) -> list[SpeakerSettings]:
        """Return each row: the recipe's own keys under that row's preset, and under no other."""
        own = base.model_dump(exclude_unset=True)
        prefix = "" if base.name == "speaker" else f"{base.name}-"
        return [
            SpeakerSettings.model_validate(
                own
                | {key: v for key, v in PRESETS[preset].items() if key not in _PAPER_WEIGHTS}
                | {"preset": preset, "seed": seed, "name": f"{prefix}{preset}-seed{seed}"}
            )
            for seed in self.seeds
            for preset in self.presets
        ]


class PolicySettings(LoopSettings):
    """What the two policies share."""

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


class DiscriminativeSettings(PolicySettings):
    name: RunName = "discriminative"


class GenerativeSettings(PolicySettings):
    name: RunName = "generative"
    pretrain_iterations: NonNegativeInt = 20_000
    """As a language model of whole routes, before ``iterations`` as a policy."""
    pretrain_batch_size: PositiveInt = 100
    pretrain_learning_rate: float = Field(1e-4, gt=0)

    @property
    def pretraining(self) -> LoopSettings | None:
        if not self.pretrain_iterations or self.init:
            return None
        own = {
            key: getattr(self, f"pretrain_{key}")
            for key in ("iterations", "batch_size", "learning_rate")
        }
        return self.model_copy(update=own)


POLICY_SETTINGS: dict[str, type[PolicySettings]] = {
    "discriminative": DiscriminativeSettings,
    "generative": GenerativeSettings,
}


class CombinedSettings(Settings):
    name: RunName = "combined"
    betas: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field((0.5,), min_length=1)
    """Weights of the generative policy. The best on the split that chooses checkpoints is used."""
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
