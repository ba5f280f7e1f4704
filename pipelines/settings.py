"""The sections of a recipe that say what the store is built from.

Paths are relative to the data folder, unless they are absolute.
"""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from wayword.features.datasets.commands import KINDS
from wayword.features.holdout import ASIDE, HoldoutSettings
from wayword.features.store.partitions import TABLE
from wayword.features.support.files import fingerprint
from wayword.features.support.settings import Settings, Was

TEMPLATES = "templates"
"""The split that [templates] makes."""


def _refuse_keys(settings: Settings, keys: Collection[str], reason: str) -> None:
    if given := sorted(
        key for key in settings.model_fields_set & set(keys) if getattr(settings, key) is not None
    ):
        raise ValueError(f"{', '.join(given)} cannot be used {reason}")


class GraphSettings(Settings):
    folder: str = "connectivity"
    """The folder of ``<scan>_connectivity.json`` files, or outdoors of ``nodes.txt``."""
    regions: str | None = None
    """Outdoors, a file of nodes whose fifth column is ``seen`` or ``unseen``."""
    scans: tuple[str, ...] | None = None
    """The scans to build, to which every split is cut. By default, all of the folder's."""


class BuildingSettings(Settings):
    table: str
    """A table of positions and links, in place of connectivity files."""
    name: str = Field("building", pattern=r"^\w[\w .-]*$")
    """The scan name of your own building."""


class UrbanWalkSettings(Settings):
    annotations: dict[str, str] = Field(min_length=1)
    """A file for each split, in place of graphs and episodes."""
    shares: dict[str, PositiveFloat] = Field(default_factory=dict)
    """How splits that name the same file divide it. Equally by default."""
    seed: NonNegativeInt = 0
    """Seeds the sampling of routes along the streets."""


class TemplateSettings(Settings):
    """The split ``templates``: street routes in the seen region, with instructions by rule."""

    count: int = Field(100_000, ge=1, le=2_000_000)
    """How many different shortest routes are sampled."""
    steps: tuple[PositiveInt, PositiveInt] = (35, 45)
    """The fewest and the most viewpoints in a route."""
    seed: NonNegativeInt = 0
    """Seeds the routes and their wording."""


class TextSettings(Settings):
    """How the instructions of one split's file are read."""

    field: str | None = None
    """The field that holds the instructions, if the file has a system's beside people's."""
    verbatim: bool = False
    """Store the instructions as they are, with any special tokens or other markup."""


class ImageSettings(Settings):
    folder: str
    """The folder of skyboxes, panoramas or frames."""
    width: int = Field(640, ge=16, le=4096)
    """The width of each view, in pixels."""
    height: int = Field(480, ge=16, le=4096)
    """The height of each view, in pixels."""
    vfov: float = Field(60, ge=10, le=150)
    """Each view's vertical field of view, in degrees."""


class CaptionSettings(Settings):
    folder: str = "captions"
    """The folder of ``<scan>.json`` files of captions and boxes."""
    also: tuple[str, ...] = ()
    """Further folders of captions, such as NavGPT's. A view's captions are joined."""
    places: bool = False
    """Outdoors, list the map's places in each view, in place of reading ``folder``."""
    images: bool = False
    """Caption the views of [images] with ``model``, in place of reading ``folder``."""
    model: str = "Salesforce/blip-image-captioning-base"
    """A Hugging Face image-to-text model: its name, or its folder."""
    prompt: str | None = None
    """The captioner's prompt, which is cut from the caption. By default BLIP's is "a picture of",
    and a chat model is asked for one sentence."""
    beams: int | None = Field(None, ge=1, le=16)
    """The beam width. By default 3 for BLIP, otherwise 1."""
    min_tokens: int | None = Field(None, ge=1, le=512)
    """The fewest tokens in a caption. By default 6 for BLIP, otherwise 2."""
    max_tokens: int | None = Field(None, ge=2, le=512)
    """The most tokens in a caption. By default 26 for BLIP, otherwise 30."""
    detector: str = "SenseTime/deformable-detr"
    """The Hugging Face object detector that gives the boxes, if ``detections.captions`` asks."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.places and (self.images or self.also or self.folder != "captions"):
            raise ValueError("folder, also and images cannot be used with places = true")
        if not self.images:
            keys = "model", "prompt", "beams", "min_tokens", "max_tokens", "detector"
            _refuse_keys(self, keys, "without images = true")
        elif self.also:
            raise ValueError("also cannot be used with images = true")
        if self.min_tokens and self.max_tokens and self.min_tokens > self.max_tokens:
            raise ValueError("min_tokens must not be above max_tokens")
        return self


class ExtractionSettings(Settings):
    """Where the models run. No partition depends on these."""

    device: str = "auto"
    """Where the image and text models run: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``."""
    batch_size: PositiveInt | None = None
    """The views in a batch. By default it suits the device."""


class ViewSettings(Settings):
    file: str | None = None
    """Features to import: the field's base64 TSV (plain, gzip or zip), or HDF5."""
    columns: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The first column to keep and one past the last. All of them by default."""
    captions: bool = False
    """Make features from each view's caption. With ``file`` or ``images``, the two are joined."""
    images: bool = False
    """Beside the captions, encode the images with ``backbone``."""
    words: int = Field(320, ge=1, le=65_536)
    """The bag of words' vocabulary size: the captions' commonest content words."""
    encoder: str | None = None
    """A sentence encoder's hub name or folder, in place of the bag of words."""
    backbone: str = "resnet152.tv_in1k"
    """Without ``file`` or ``captions``, this timm model encodes the images."""
    weights: str | None = None
    """A file of the backbone's weights, in place of the hub's."""
    projection: bool = True
    """Keep the last layer of a backbone such as CLIP's, which embeds and does not classify."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """The backbone's arithmetic: ``bf16``, ``fp32``, or ``auto`` for bf16 where it is native."""

    @property
    def from_images(self) -> bool:
        return self.images or not (self.file or self.captions)

    @property
    def has_bag(self) -> bool:
        return self.captions and not self.encoder

    @property
    def joined(self) -> bool:
        """Whether each view's bag of words follows the features of its image."""
        return self.captions and bool(self.file or self.images)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.file and self.images:
            raise ValueError("give file or images, not both")
        if not self.from_images:
            keys = "backbone", "weights", "projection", "precision"
            _refuse_keys(self, keys, "with file or captions")
        if not self.captions:
            _refuse_keys(self, ("words", "encoder", "images"), "without captions")
        if self.joined:
            _refuse_keys(self, ("encoder",), "with file or images")
        if self.encoder:
            _refuse_keys(self, ("words",), "with encoder")
        if not self.file:
            _refuse_keys(self, ("columns",), "without file")
        if self.columns and self.columns[0] >= self.columns[1]:
            raise ValueError("columns must be [first, end] with first below end")
        return self


class DetectionSettings(Settings):
    file: str | None = None
    """Detections to import: JSON Lines or Parquet."""
    examined: Literal["all", "listed"] = "all"
    """``all``: a view with no row is empty. ``listed``: it was never looked at."""
    captions: Literal["boxes", "nouns", "both"] | None = None
    """Take the objects from [captions]: its detector's boxes, its captions' nouns, or both."""
    detector: Literal["grid-r50", "grid-x101", "grid-x152", "bottom-up-r101"] | None = None
    """A Visual Genome Faster R-CNN, such as ``grid-r50``. It needs ``weights`` and ``labels``."""
    weights: str | None = None
    """That detector's checkpoint."""
    labels: str | None = None
    """The file that lists that detector's classes."""
    short_side: int = Field(600, ge=32, le=4096)
    """The pixels to which that detector scales the short side of a view."""
    proposals: PositiveInt | None = None
    """That detector's region proposals. By default, as published."""
    model: str | None = None
    """A Hugging Face object detector: its name, or its folder."""
    views: Literal["actions", "all"] = "actions"
    """Which views are examined: ``actions``, those that a move faces, or ``all``."""
    min_score: float = Field(0.1, ge=0, lt=1)
    """The lowest score that is stored. A model applies its own threshold when it reads."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.file, self.captions, self.detector, self.model))) != 1:
            raise ValueError("give exactly one of file, captions, detector and model")
        if self.detector and not (self.weights and self.labels):
            raise ValueError("detector needs weights and labels")
        if not self.detector:
            _refuse_keys(self, ("weights", "labels", "short_side", "proposals"), "without detector")
        if self.file or self.captions:
            _refuse_keys(self, ("views", "min_score"), "with file or captions")
        if not self.file:
            _refuse_keys(self, ("examined",), "without file")
        return self


class ConceptNetSettings(Settings):
    conceptnet: str
    """ConceptNet's assertions file, or a conceptnet-lite database."""
    glove: str
    """The GloVe file, for the facts' words."""
    keep: int = Field(20, ge=1, le=1000)
    """Facts stored for each label. A model reads the first few."""


class ObjectSettings(Settings):
    """REVERIE's candidate objects, of which a policy then learns to name one."""

    file: str
    """The BBox folder, an archive of it, or BBoxes.json."""


class WordSettings(Settings):
    """GloVe vectors of the instructions' own words, for the policies."""

    glove: str
    """The GloVe file, for the instructions' words."""
    splits: tuple[str, ...] = ("train",)
    """The splits whose words are looked up."""


class SubinstructionSettings(Settings):
    parser: Annotated[Literal["stanza", "corenlp"], Was("stanza")] = "corenlp"
    """The dependency parser: ``corenlp`` or ``stanza``."""
    splits: tuple[str, ...] = ("train",)
    """The splits whose instructions are cut into sub-instructions."""


class DerivedSettings(Settings):
    """A split that the build makes from another, for routes of other lengths than R2R's."""

    make: Literal["parts", "joined", "commands"]
    """``parts`` of instructions, routes that are ``joined`` as R4R's are, or ``commands``."""
    of: str = "train"
    """The split that is cut or joined, or in whose scans the commands are given."""
    count: int | None = Field(None, ge=1, le=1_000_000)
    """The most routes. By default, all parts or joined routes, and 2,000 commands."""
    seed: NonNegativeInt = 0
    """Seeds the choice of routes and words."""
    kinds: tuple[str, ...] = Field(KINDS, min_length=1)
    """The kinds of command, of which equally many are made."""
    wordings: Literal["train", "test"] = "train"
    """The commands' set of wordings. No model may train on ``test``."""

    @property
    def file(self) -> str:
        """What its partition calls the split's file, in R2R's layout."""
        return f"{self.make.title()}.json"

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.make != "commands":
            _refuse_keys(self, ("kinds", "wordings"), 'without make = "commands"')
        if len(set(self.kinds) & set(KINDS)) < len(self.kinds):
            raise ValueError(f"kinds must be different ones of {', '.join(KINDS)}")
        return self


class StoreSettings(Settings):
    graphs: GraphSettings = GraphSettings()
    building: BuildingSettings | None = None
    urbanwalk: UrbanWalkSettings | None = None
    episodes: dict[str, str] = Field(default_factory=dict)
    """An R2R file for each split."""
    templates: TemplateSettings | None = None
    languages: tuple[str, ...] | None = Field(None, min_length=1)
    """Which of RxR's languages are kept, among ``en``, ``hi`` and ``te``. By default, English."""
    texts: dict[str, TextSettings] = Field(default_factory=dict)
    """How each split's instructions are read, as ``--field`` and ``--verbatim`` say for `score`."""
    derived: dict[str, DerivedSettings] = Field(default_factory=dict)
    """Splits that the build makes, by name."""
    holdout: HoldoutSettings = HoldoutSettings()
    images: ImageSettings | None = None
    captions: CaptionSettings | None = None
    extraction: ExtractionSettings = ExtractionSettings()
    views: ViewSettings | None = None
    detections: DetectionSettings | None = None
    knowledge: ConceptNetSettings | None = None
    words: WordSettings | None = None
    objects: ObjectSettings | None = None
    subinstructions: SubinstructionSettings | None = None
    stages: dict[Annotated[str, Field(pattern=f"^{TABLE}$")], dict[str, Any]] = Field(
        default_factory=dict
    )
    """Users' own tables, by name: the ``class`` that makes each, its ``source``, its options."""

    @property
    def splits(self) -> list[str]:
        return [*self.source_splits, *self.derived]

    @property
    def source_splits(self) -> list[str]:
        """The splits that are not derived from another."""
        named = list(self.urbanwalk.annotations if self.urbanwalk else self.episodes)
        named += [TEMPLATES] if self.templates else []
        return [*named, ASIDE] if self.holdout.aside else named

    @property
    def reads_images(self) -> bool:
        detects = self.detections and not (self.detections.file or self.detections.captions)
        return bool(self.writes_captions or detects or (self.views and self.views.from_images))

    @property
    def writes_captions(self) -> bool:
        return bool(self.captions and self.captions.images)

    @property
    def store_key(self) -> str:
        """Names the current snapshot, so recipes that differ only in their models share it."""
        sections = set(StoreSettings.model_fields) - {"extraction"}
        own = StoreSettings.model_construct(**{name: getattr(self, name) for name in sections})
        return fingerprint(own.overrides(without={"extraction"}))

    @field_validator("languages")
    @classmethod
    def _as_codes(cls, languages: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return languages and tuple(sorted({name.lower() for name in languages}))

    @model_validator(mode="after")
    def _check_aside(self) -> Self:
        if self.holdout.aside and self.holdout.train not in self.episodes:
            raise ValueError(f"holdout.aside needs the split {self.holdout.train} in [episodes]")
        if self.holdout.aside and ASIDE in self.episodes:
            raise ValueError(f"holdout.aside makes the split {ASIDE}, so rename episodes.{ASIDE}")
        if self.templates and TEMPLATES in self.episodes:
            raise ValueError(f"[templates] makes that split, so rename episodes.{TEMPLATES}")
        return self

    @model_validator(mode="after")
    def _check_derived(self) -> Self:
        parsed = self.subinstructions.splits if self.subinstructions else ()
        for name, own in self.derived.items():
            if name in self.source_splits:
                raise ValueError(f"derived.{name} has the name of another split")
            if own.of not in self.source_splits:
                raise ValueError(f"derived.{name}.of is {own.of}, which [episodes] lacks")
            if own.make == "parts" and own.of not in parsed:
                raise ValueError(f"derived.{name} needs {own.of} in subinstructions.splits")
            if own.make == "commands" and not self.captions:
                raise ValueError(f"derived.{name} finds rooms by [captions], so it needs them")
        return self

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if self.urbanwalk:
            _refuse_keys(self, ("graphs", "building", "episodes", "captions"), "with [urbanwalk]")
            if self.views and self.views.file:
                raise ValueError("[urbanwalk] has single frames, so its views cannot be imported")
            if lost := self.urbanwalk.shares.keys() - set(self.splits):
                raise ValueError(f"urbanwalk.shares names {sorted(lost)}, which has no annotations")
        if self.building:
            _refuse_keys(self, ("graphs",), "with [building]")
        if self.writes_captions and not self.images:
            raise ValueError("captions.images needs [images]")
        if self.reads_images and not self.images:
            raise ValueError("[views] or [detections] without a file to import needs [images]")
        if not self.captions and any(s and s.captions for s in (self.views, self.detections)):
            raise ValueError("views.captions and detections.captions need [captions]")
        if self.knowledge and not self.detections:
            raise ValueError("[knowledge] looks up detected labels, so it needs [detections]")
        for name, stage in (("words", self.words), ("subinstructions", self.subinstructions)):
            if stage and (lost := set(stage.splits) - set(self.source_splits)):
                raise ValueError(f"{name}.splits names {sorted(lost)}, which [episodes] lacks")
        if lost := self.texts.keys() - self.episodes.keys():
            raise ValueError(f"[texts] names {sorted(lost)}, which [episodes] lacks")
        return self
