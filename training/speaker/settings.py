"""The sections of a recipe that all speakers share: training, decoding and back-translation."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from wayword.features.support.errors import WaywordError
from wayword.features.support.settings import Settings, Was
from wayword.features.text import MAX_TOKENS
from wayword.training.engine.settings import ModelSettings, RunName, is_stored


@dataclass(frozen=True)
class Tokenizer:
    """A speaker's own tokeniser, in place of the vocabulary of the training instructions."""

    encode: Callable[[str], Sequence[int]]
    """Maps a text to its ids, with no BOS or EOS."""
    decode: Callable[[list[int]], str]
    """Maps such ids back to a text."""
    bos: int
    """The id that is read before a text's first. It may be ``eos`` or ``pad``."""
    eos: int
    """The id that ends a text."""
    pad: int
    """The id that fills a batch's shorter texts. No text may hold it."""
    unspoken: Sequence[int] = ()
    """Further ids that are never generated, such as that of an unknown word."""

    def __post_init__(self) -> None:
        if self.pad == self.eos:
            raise WaywordError(
                "A Tokenizer's pad must not be its eos, or the speaker would never learn to end a "
                "text. Give it the id of any token that no instruction has."
            )


class MetricWeights(Settings):
    """A weighted sum of CIDEr-D, BLEU-4 and entity F1."""

    cider: NonNegativeFloat = 1
    """The weight of CIDEr-D."""
    bleu: NonNegativeFloat = 1
    """The weight of smoothed BLEU-4."""
    things: NonNegativeFloat = 1
    """The weight of entity F1, a fast proxy for SPICE."""


class RewardSettings(Settings):
    """RL fine-tuning of a speaker, by self-critical sequence training (SCST)."""

    iterations: PositiveInt = 1_000
    """How many batches are trained on."""
    batch_size: PositiveInt = 32
    """The routes in a batch."""
    learning_rate: float = Field(default=1e-4, gt=0)
    """The learning rate."""
    validate_every: PositiveInt = 250
    """Iterations between two validations."""
    samples: int = Field(default=5, ge=2, le=64)
    """The texts that are drawn for each route."""
    temperature: Annotated[float, Was(1)] = Field(default=0.7, ge=0.01)
    """The sampling temperature. Below 1, samples stay near the greedy text."""
    likelihood: NonNegativeFloat = 1
    """The weight of the cross-entropy loss, which keeps the language natural."""
    weights: MetricWeights = MetricWeights()
    """What a text's reward is made of."""
    turns: Annotated[NonNegativeFloat, Was(0)] = 0.4
    """The penalty for each turn that the route does not make. At 0, it learns to invent them."""


class DecodingSettings(Settings):
    """How a speaker's instruction is found: beam search, sampling, MBR decoding and reranking."""

    version: ClassVar[int] = 2
    """Raised when the same model and settings would give other texts."""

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
    """The samples that minimum Bayes risk (MBR) decoding compares candidates with. 0 is no MBR."""
    weights: MetricWeights = MetricWeights()
    """The metrics of MBR's utility."""
    turns: NonNegativeFloat = 0
    """The reranking penalty for each of R2R's turn phrases that the route does not make."""
    check: NonNegativeFloat = 0
    """The reranking penalty for each hallucination, or early stop, that a checker expects."""
    checker: str = "checker"
    """The section of that checker."""
    spice: NonNegativeFloat = 0
    """The reranking weight of SPICE against some of those samples. It needs Java."""
    spice_references: PositiveInt = 9
    """How many of them are parsed for that, at most. They count in groups of three."""
    follow: NonNegativeFloat = 0
    """The reranking weight of a policy's log-probability of the route, given the text."""
    follower: str = "discriminative"
    """The section of that policy."""
    shortlist: int = Field(default=16, ge=2, le=1024)
    """How many of the best candidates SPICE and the policy rerank."""
    margin: NonNegativeFloat | None = None
    """If set, only those whose score is this near to the best are reranked, which saves time."""

    @property
    def greedy(self) -> bool:
        return (self.beams, self.samples) == (1, 0)

    @property
    def helpers(self) -> dict[str, str]:
        """The sections of the other models that it asks, by role: ``follower`` and ``checker``."""
        asked = {"follower": self.follow, "checker": self.check}
        return {role: getattr(self, role) for role, weight in asked.items() if weight}

    @model_validator(mode="after")
    def _check_choice(self) -> Self:
        count = self.beams + self.samples
        chooses = self.references or self.turns or self.check or self.follow
        if not count:
            raise ValueError("beams and samples cannot both be 0")
        if self.spice and not self.references:
            raise ValueError("spice compares candidates with samples: set references")
        if self.margin is not None and not (self.spice or self.follow):
            raise ValueError("margin limits what spice and follow rerank: set one of them")
        if count == 1 and chooses:
            raise ValueError("references, turns, check and follow choose: raise beams or samples")
        if self.samples and count > 1 and not chooses:
            raise ValueError(
                "set references to choose among the samples, or draw a single text "
                "with samples = 1 and beams = 0"
            )
        return self


class SpeakerSettings(ModelSettings):
    """What all speakers share."""

    role: ClassVar[str] = "speaker"
    loaded: ClassVar[str] = "wayword.training.speaker.inference:LoadedSpeaker"
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Named groups of settings."""
    tuned: ClassVar[Collection[str]] = ()
    """Keys of the presets that do not make a row of an ablation what it is."""
    rows: ClassVar[tuple[str, ...]] = ()
    """The presets that an ablation trains by default."""

    reads_text: ClassVar[bool] = False
    """Whether each route also comes in words, as ``routes.text``."""

    name: RunName = "speaker"
    preset: str | None = None
    """A named group of settings. A key that the recipe sets itself wins over it."""
    select_metric: str = "cider"
    """The metric of instructions for model selection, or ``module:Class``. Not ``faithfulness``."""
    standardise: Annotated[bool | None, Was(False)] = None
    """Centre and scale each channel of the view features. By default, those of images are."""

    max_length: Annotated[int | None, Was(80)] = Field(None, ge=3, le=MAX_TOKENS + 2)
    """Cut training texts to this many positions, BOS and EOS included. By default, all fit."""
    max_generated: Annotated[int | None, Was(120)] = Field(None, ge=1, le=MAX_TOKENS)
    """The most tokens that are generated. By default 120, or the longest training text's."""

    reward: RewardSettings | None = None
    """RL fine-tuning, by self-critical sequence training (SCST)."""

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

    @model_validator(mode="after")
    def _check_graphs(self, info: ValidationInfo) -> Self:
        if not self.cuda_graphs or is_stored(info):
            return self
        if self.reads_text:
            raise ValueError("cuda_graphs cannot replay a speaker that reads routes as text")
        network = getattr(type(self), "network", None)
        # Our own are named by strings, so that reading a recipe loads no torch. They all replay.
        if isinstance(network, type) and not getattr(network, "replayable", False):
            raise ValueError(
                f"cuda_graphs needs a speaker that sets replayable = True, and "
                f"{network.__name__} does not"
            )
        return self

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

    def tables(self, stored: Collection[str]) -> tuple[str, ...]:
        found = list(super().tables(stored))
        if self.reads_facts:
            found += "detections", "facts", "vectors"
        if self.reads_text:  # the table that words the views
            found += [table for table in ("captions", "detections") if table in stored][:1]
        return tuple(dict.fromkeys(found))

    def place_reader(self, world: Any) -> Any:
        """Return the ``PlaceReader`` of a speaker that copies names. Others have none."""
        return None

    def tokenizer(self) -> Tokenizer | None:
        """Return the speaker's own tokeniser. By default it has none, and uses the vocabulary."""
        return None


class KnowledgeSettings(SpeakerSettings):
    """The settings of a speaker that is given the detected objects and their facts."""

    facts: PositiveInt = 3
    """How many facts about each object are read: K of KEFA Eq. 3."""
    min_score: float = Field(0.5, ge=0, le=1)
    """A detection counts when its score is above this."""
    max_entities: PositiveInt | None = None
    """The most objects that are read in a view, best first. By default, all."""

    @property
    def reads_facts(self) -> bool:
        return True


class AlignedSettings(KnowledgeSettings):
    """KEFA's knowledge and alignment, which do not depend on the network that uses them."""

    knowledge: Literal["none", "conv", "gru", "attention"] = "conv"
    """How facts are summed up (Eq. 4): ``conv``, ``gru`` or ``attention``; or ``none``."""
    knowledge_size: PositiveInt = 100
    """The width of that summary."""

    forcing: Literal["teacher", "student"] = "teacher"
    """``teacher`` forcing reads people's words, and ``student`` forcing its own."""
    grounding: Annotated[bool, Was(False)] = True
    """Let each step predict words on its own. The decoder reads that, and alignment goes by it."""
    grounding_size: PositiveInt = 64
    """The width of a step's summary."""
    grounding_weight: NonNegativeFloat = 0.5
    """The weight of the steps' own predictions in the loss."""
    attention_loss: bool = True
    """Teach the attention to follow the alignment (Eq. 10)."""
    attention_weight: Annotated[NonNegativeFloat, Was(0.9)] = 0.1
    """That loss's weight in Eq. 12."""
    contrastive_loss: Annotated[bool, Was(True)] = False
    """Draw each word's state towards its aligned steps (Eq. 11)."""
    contrastive_weight: NonNegativeFloat = 0.1
    """That loss's weight in Eq. 12."""
    alignment_start: NonNegativeInt = 10_000
    """The iteration after which the two alignment losses count."""
    alignment_margin: Annotated[NonNegativeInt, Was(1)] = 0
    """Viewpoints added on each side of a sub-instruction's run."""

    @property
    def reads_facts(self) -> bool:
        return self.knowledge != "none"

    @property
    def aligns(self) -> bool:
        return self.attention_loss or self.contrastive_loss

    def aligns_at(self, iteration: int) -> bool:
        return self.aligns and iteration >= self.alignment_start


class AugmentationSettings(Settings):
    """Back-translation (speaker augmentation). The defaults are those of Fried et al. (2018)."""

    version: ClassVar[int] = 2
    """Raised when the same settings would give other routes."""

    count: PositiveInt = 178_000
    """How many different shortest routes are sampled in the training scans."""
    min_steps: int = Field(default=4, ge=2)
    """The fewest viewpoints in a route."""
    max_steps: int = Field(default=7, ge=2)
    """The most viewpoints in a route."""
    min_metres: NonNegativeFloat = 5
    """The least length of a route."""
    towards_objects: bool = False
    """Draw routes, with repeats, in proportion to the objects at their goals, as REVERIE's are."""
    seed: NonNegativeInt = 0
    """Seeds the routes, and any sampled instructions."""
    temperature: NonNegativeFloat = 0
    """Above 0, instructions are sampled, and so vary as people's do. At 0 they are greedy."""
    instructions: int = Field(default=1, ge=1, le=100)
    """How many are sampled for each route. More than one needs a ``temperature``."""
    min_faithfulness: float = Field(default=0, ge=0, le=1)
    """Above 0, keep only the instructions that a checker finds this faithful."""
    checker: str = "checker"
    """The section of that checker."""
    joined: float = Field(default=0, ge=0, le=1)
    """The share of the back-translated routes that are joined to a second, as in R4R."""
    routes: str | None = None
    """A split of [episodes] to back-translate, in place of sampled routes."""

    @property
    def filter(self) -> str | None:
        """The section of the checker that it asks, if it asks one."""
        return self.checker if self.min_faithfulness else None

    @model_validator(mode="after")
    def _check_instructions(self) -> Self:
        if self.instructions > 1 and not self.temperature:
            raise ValueError("greedy instructions would all be the same: set temperature above 0")
        return self
