"""The settings that every model has: those of the training loop."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    model_validator,
)

from wayword.features.support.errors import WaywordError
from wayword.features.support.registry import load_class
from wayword.features.support.settings import Settings
from wayword.scoring.metrics.interface import Kind, metric_names, metric_registry
from wayword.training.engine import distributed

if TYPE_CHECKING:
    from wayword.features.store.partitions import Partition
    from wayword.features.store.snapshots import Snapshot

Rate = Annotated[float, Field(ge=0, lt=1)]
RunName = Annotated[str, Field(pattern=r"^\w[\w .+=@-]*$", max_length=100)]
Precision = Literal["auto", "bf16", "fp32"]


def is_stored(info: ValidationInfo) -> bool:
    """Say whether settings are a trained model's, which must open whatever new runs may ask."""
    return bool(info.context and info.context.get("stored"))


class LoopSettings(Settings):
    """What the training loop needs, whatever the model."""

    graphs_by_default: ClassVar[bool] = False
    """Whether its CUDA graphs have passed on a GPU, and need little memory for their padding."""

    name: RunName
    """The run's name, in the scores and under ``runs/``."""
    iterations: PositiveInt = 80_000
    """How many batches are trained on."""
    batch_size: PositiveInt = 64
    """The instructions in a batch. They are of like length."""
    accumulate: PositiveInt = 1
    """Gradient accumulation: each batch is cut into this many passes, which need less memory."""
    optimizer: Literal["adam", "muon"] = "adam"
    """``adam``, or ``muon``, which updates the inner matrices by Muon and the rest by Adam."""
    learning_rate: float = Field(2e-4, gt=0)
    """The peak learning rate."""
    schedule: Literal["constant", "cosine"] = "constant"
    """The learning-rate schedule: ``constant`` or ``cosine``."""
    warmup: NonNegativeInt = 0
    """Iterations of learning-rate warm-up."""
    weight_decay: NonNegativeFloat = 0
    """Adam's L2 term. With muon, its matrices alone shrink, by this times the learning rate."""
    clip: float | None = Field(40, gt=0)
    """The greatest gradient norm of each part of the model."""
    average: Rate = 0
    """The EMA decay. Above 0, the weights' exponential moving average is validated and kept."""
    seed: NonNegativeInt = 0
    """Seeds the weights, batches and dropout."""
    validate_every: PositiveInt = 1_000
    """Iterations between validations, which save checkpoints."""
    log_every: PositiveInt = 100
    """Iterations between points of the training curves."""
    train_split: str = "train"
    """The split to train on."""
    select_split: str = "val_seen"
    """The validation split, for model selection. It must not be held out."""
    min_count: PositiveInt = 5
    """A training word that is seen less often reads as UNK."""
    init: str | None = None
    """A checkpoint whose weights training starts from."""
    trust_init: bool = False
    """Accept an ``init`` that may leak, as it records no scans (version 0.3 or earlier)."""
    device: str = "auto"
    """``auto``, ``cpu``, ``cuda`` or ``cuda:N``."""
    precision: Precision = "auto"
    """``bf16``, ``fp32``, or ``auto`` for bf16 where the hardware has it."""
    cuda_graphs: bool | None = None
    """Replay iterations as CUDA graphs, on one GPU. By default, Wayword's models do where they can,
    except the generative policy. A model with a text encoder cannot."""

    @model_validator(mode="after")
    def _check_accumulate(self) -> Self:
        if self.accumulate > self.batch_size:
            raise ValueError("accumulate cuts a batch into parts, so it cannot exceed batch_size")
        if self.accumulate > 1 and self.cuda_graphs:
            raise ValueError("cuda_graphs cannot replay gradient accumulation. Leave one out")
        return self

    @property
    def select_splits(self) -> tuple[str, ...]:
        """All the splits that select its checkpoint."""
        return (self.select_split,)

    def asks_for_graphs(self, kind: str, replayable: bool) -> bool:
        """Say whether a stage is to be replayed, on a ``kind`` of device."""
        if self.cuda_graphs is not None:
            return self.cuda_graphs
        alone = kind == "cuda" and distributed.world_size() == 1
        return self.graphs_by_default and replayable and alone and self.accumulate == 1

    def check_device(self, kind: str | None = None) -> None:
        """Refuse a GPU or graphs that cannot be had. ``kind`` is the device's, if it is chosen."""
        if kind is None and (self.cuda_graphs or self.device not in ("auto", "cpu")):
            from wayword.features.support.devices import choose_hardware

            kind = choose_hardware(self.device).device.type
        if self.cuda_graphs and kind != "cuda":
            raise WaywordError(
                f"cuda_graphs needs a GPU, and {self.name} would train on the {kind}. Check the "
                "driver and the device, or set cuda_graphs to false."
            )
        if self.cuda_graphs and distributed.world_size() > 1:
            raise WaywordError(
                f"cuda_graphs cannot replay the exchanges between {self.name}'s processes. Train "
                "in one process, or set cuda_graphs to false."
            )


class ModelSettings(LoopSettings):
    """The settings of a speaker or a policy. Their class stands for the model in the registry."""

    kind: ClassVar[str]
    """Names the model in recipes and checkpoints."""
    network: ClassVar[Any]
    """Its torch module's class, or ``module:Class`` so that torch is loaded only when needed."""
    role: ClassVar[str]
    loaded: ClassVar[str]
    """``module:Class`` of its model type's ``LoadedModel``, which ``wayword.load`` returns."""
    version: ClassVar[int] = 1
    """Raised when the same settings and data would train another model. Old runs then go stale."""
    adjustable: ClassVar[tuple[str, ...]] = ()
    """The settings that also act when a trained model predicts, which ``--set`` may then change."""
    rank: ClassVar[int] = 100
    """Models are listed from the lowest rank up."""
    outdoors: ClassVar[bool] = False
    """Whether it works on streets alone."""

    @model_validator(mode="after")
    def _check_reward(self, info: ValidationInfo) -> Self:
        if self.cuda_graphs and getattr(self, "reward", None) and not is_stored(info):
            raise ValueError(
                "cuda_graphs cannot replay RL fine-tuning, which scores its samples on the host. "
                "Leave it unset, or fit with reward = null first: that stage is kept"
            )
        return self

    def rewarded(self, reward: Settings, start: str) -> Self:
        """Return the settings of RL fine-tuning that goes on from the checkpoint ``start``."""
        stage = reward.model_dump(include=set(LoopSettings.model_fields))
        return self.model_copy(update=stage | {"reward": reward, "init": start})

    @property
    def extras(self) -> tuple[str, ...]:
        """The parts of Wayword that must be installed to train it."""
        return ("training",)

    def tables(self, stored: Collection[str]) -> tuple[str, ...]:
        """Return the tables that the model reads of a scan, given those that a store has."""
        return "graphs", "views"

    def inputs(self, snapshot: "Snapshot", scans: Iterable[str]) -> list["Partition"]:
        """Return every partition that the model reads of some scans. All its keys hold these."""
        tables = self.tables(snapshot.tables)
        if self.init and "captions" in snapshot.tables:  # under the words of that checkpoint
            tables += ("captions",)
        return snapshot.of_scans(scans, tables)

    def pretrained_files(self, download: bool) -> list[Path] | None:
        """List others' weights that training starts from, or None if they are not downloaded."""
        return []

    def build(self, words: int, width: int, glove_width: int) -> Any:
        """Make the network, for a vocabulary's size and the widths of views and word vectors."""
        network = type(self).network
        make = load_class(network) if isinstance(network, str) else network
        return make(self, words, width, glove_width)


def selecting_metric(name: str, scores: Kind) -> str:
    """Return the scorer's name for one metric of instructions or of routes, or refuse."""
    names, known = metric_names([name]), dict(metric_registry(scores))
    # Training has no checker to ask.
    known.pop("faithfulness", None)
    if len(names) > 1 or names[0] not in known:
        raise WaywordError(
            f"This model's select_metric cannot be {name}. Choose one of {', '.join(known)}."
        )
    return names[0]
