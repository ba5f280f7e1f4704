"""The stages that read captions: the text itself, and view features and detections made from it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from wayword.features.formats.detection_files import write_detections
from wayword.features.geometry import VIEWS
from wayword.features.holdout import held_out_splits
from wayword.features.language.caption_words import (
    commonest_words,
    nouns,
    words_by_view,
)
from wayword.features.language.captions import caption_file, read_captions
from wayword.features.store import tables
from wayword.features.store.partitions import Meta
from wayword.features.store.snapshots import BAG
from wayword.features.store.views import Halves, write_views
from wayword.features.support import weights
from wayword.features.support.errors import WaywordError
from wayword.features.support.files import file_digest, fingerprint
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import FailedJob, Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage, once_per_worker
from wayword.pipelines.stages.vision import CaptionBoxes


def _write_text(sources: Sequence[Path], scan: str, graph: Path, folder: Path) -> Meta:
    viewpoints = tables.load_graph(graph, scan).index
    each = zip(*(read_captions(source, scan, viewpoints) for source in sources), strict=True)
    rows = (views[0] | {"caption": "; ".join(view["caption"] for view in views)} for views in each)
    tables.write_rows(folder, "captions", rows)
    return {"captions": VIEWS * len(viewpoints)}


class Captions(Stage):
    """Stores each view's caption and boxes."""

    kind, rank, needs = "captions", 2, ("graphs",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool((asked := settings.captions) and not (asked.images or asked.places))

    def jobs(self, build: Context) -> Iterator[Job]:
        assert build.settings.captions is not None
        names = build.settings.captions.folder, *build.settings.captions.also
        folders = [build.sources.path(name) for name in names]
        for scan, graph in build.tables["graphs"].items():
            try:
                sources = [build.sources.get(caption_file(folder, scan)) for folder in folders]
            except WaywordError as error:
                yield FailedJob("captions", scan, str(error))
                continue
            origin: dict[str, Any] = {"the captions file": sources[0].digest}
            origin["the graph"] = graph.digest
            if sources[1:]:
                origin["captions.also"] = [source.digest for source in sources[1:]]
            paths = [source.path for source in sources]
            writer = partial(_write_text, paths, scan, build.folder("graphs", scan))
            yield self.job(scan, origin, writer, *sources)


def _captions(folder: Path) -> list[str]:
    return list(tables.read_table(folder, "captions", ["caption"])["caption"].to_pylist())


def _write_terms(captions: Sequence[Path], count: int, folder: Path) -> Meta:
    words = commonest_words((text for scan in captions for text in _captions(scan)), count)
    if not words:
        raise WaywordError("The captions hold no content word. Check captions.folder.")
    tables.write_columns(folder, "terms", word=words)
    return {"words": len(words)}


class Terms(Stage):
    """Counts words outside the held-out scans, so that nothing of those shapes the features."""

    kind, rank, needs = "terms", 3, ("captions", "episodes")

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool(settings.views and settings.views.has_bag)

    def keys(self, build: Context) -> list[str]:
        return ["all"]

    def jobs(self, build: Context) -> Iterator[Job]:
        assert build.settings.views is not None
        captions, count = build.tables["captions"], build.settings.views.words
        episodes = build.tables["episodes"]
        split_scans = {
            split: episodes[split].meta["scans"] for split in build.settings.source_splits
        }
        held_out = held_out_splits(split_scans, build.settings.holdout)
        named = {scan for split in split_scans.keys() - held_out for scan in split_scans[split]}
        scans = sorted(named & captions.keys() or captions)
        origin = {"the captions": [captions[scan].digest for scan in scans], "views.words": count}
        writer = partial(_write_terms, [build.folder("captions", scan) for scan in scans], count)
        yield self.job("all", origin, writer)


@once_per_worker
def _encoder(name: str, local: Path | None, digest: str, device: str) -> Any:
    """Load an encoder once for each worker. It must be the one that the driver hashed."""
    from wayword.features.language.sentences import SentenceEncoder
    from wayword.features.support.devices import choose_hardware

    folder = local or weights.hub_model(name, True, weights.encoder_files)
    assert folder is not None
    files = weights.encoder_files(folder)
    if fingerprint([file_digest(file) for file in files]) != digest:
        raise WaywordError(
            f"This worker's files for {name} differ from the driver's. Clear both Hugging Face "
            "caches, or put the model in the data folder and name it in views.encoder."
        )
    with TemporaryDirectory(prefix="wayword-") as copy:
        # transformers opens only local folders, and must read nothing that was not hashed.
        for file in files:
            (target := Path(copy, *file.relative_to(folder).parts)).parent.mkdir(exist_ok=True)
            target.write_bytes(file.read_bytes())
        return SentenceEncoder(Path(copy), choose_hardware(device).device)


def _sentences(model: tuple[str, Path | None, str, str], captions: Sequence[str]) -> Halves:
    vectors: Halves = _encoder(*model)(captions)
    return vectors


def _write_features(
    encode: Callable[[Sequence[str]], Halves], meta: Meta, captions: Path, folder: Path
) -> Meta:
    rows = tables.read_table(captions, "captions", ["viewpoint", "caption"]).to_pydict()
    names = rows["viewpoint"][::VIEWS]
    return write_views(folder, names, encode(rows["caption"]).reshape(len(names), VIEWS, -1)) | meta


def _write_words(captions: Path, folder: Path) -> Meta:
    rows = tables.read_table(captions, "captions", ["viewpoint", "view", "caption"])
    tables.write_table(folder, "view_words", words_by_view(rows))
    return {"viewpoints": len(rows) // VIEWS, "views": VIEWS, "captions": BAG}


class BagViews(Stage):
    """Keeps each view's content words. A reader makes bags of them, under the words that it wants.

    So a scan's partition depends on no other scan.
    """

    kind, table, rank, needs = "bag_views", "views", 4, ("terms",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool(settings.views and settings.views.has_bag and not settings.views.joined)

    def jobs(self, build: Context) -> Iterator[Job]:
        for scan, captions in build.tables["captions"].items():
            writer = partial(_write_words, build.folder("captions", scan))
            yield self.job(scan, {"the captions": captions.digest}, writer)


class SentenceViews(Stage):
    """Describes each view by a sentence encoder's vector of its caption."""

    kind, table, rank, needs = "sentence_views", "views", 4, ("captions",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return bool(settings.views and settings.views.encoder)

    def jobs(self, build: Context) -> Iterator[Job]:
        assert build.settings.views and build.settings.views.encoder
        name = build.settings.views.encoder
        local = path if (path := build.sources.path(name)).is_dir() else None
        folder = local or weights.hub_model(name, not build.dry_run, weights.encoder_files)
        files = weights.encoder_files(folder) if folder else []
        digest = fingerprint([build.sources.get(file).digest for file in files])
        encode = partial(_sentences, (name, local, digest, build.settings.extraction.device))
        meta = {"captions": "sentence vectors", "weights": digest}
        for scan, captions in build.tables["captions"].items():
            origin = {"the captions": captions.digest, "the encoder or its words": meta}
            writer = partial(_write_features, encode, meta, build.folder("captions", scan))
            yield self.job(scan, origin, writer)


def _nouns(view: Mapping[str, Any]) -> list[dict[str, Any]]:
    place = {"viewpoint": view["viewpoint"], "view": view["view"]}
    return [place | {"label": label, "score": 1} for label in nouns(view["caption"])]


def _boxes(view: Mapping[str, Any], scan: str) -> list[dict[str, Any]]:
    if view["boxes"] is None:
        raise WaywordError(
            f"View {view['view']} of {scan}/{view['viewpoint']} has no dense_cap. Give each view "
            'a list of boxes, empty if there are none, or use detections.captions = "nouns".'
        )
    return [{"viewpoint": view["viewpoint"], "view": view["view"]} | box for box in view["boxes"]]


def _write_objects(kind: str, scan: str, captions: Path, folder: Path) -> Meta:
    rows = []
    views = tables.read_table(captions, "captions")
    if kind == "boxes":  # Along streets, most of a million views have none.
        views = views.filter(pc.list_value_length(views["boxes"]).fill_null(1).cast(pa.bool_()))
    for view in (row for batch in views.to_batches(16_384) for row in batch.to_pylist()):
        if kind != "nouns":
            rows += _boxes(view, scan)
        if kind != "boxes":
            rows += _nouns(view)
    table = pa.Table.from_pylist(rows, tables.SCHEMAS["detections"])
    return write_detections(folder, table, examined_all=True)


class CaptionDetections(Stage):
    """Takes each view's objects from its boxes, its caption's nouns, or both."""

    kind, table, rank, needs = "caption_detections", "detections", 5, ("captions",)

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        chosen = settings.detections and settings.detections.captions
        return bool(chosen) and not CaptionBoxes.wanted(settings)

    def jobs(self, build: Context) -> Iterator[Job]:
        assert build.settings.detections and build.settings.detections.captions
        kind = build.settings.detections.captions
        for scan, captions in build.tables["captions"].items():
            origin = {"the captions": captions.digest, "detections.captions": kind}
            writer = partial(_write_objects, kind, scan, build.folder("captions", scan))
            yield self.job(scan, origin, writer)


def _write_boxed_objects(kind: str, captions: Path, boxes: Path, folder: Path) -> Meta:
    examined = tables.read_table(boxes, "examined").to_pylist()
    rows = examined + tables.read_table(boxes, "detections").to_pylist()
    if kind == "both":
        places = {(view["viewpoint"], view["view"]) for view in examined}
        for view in tables.read_table(captions, "captions").to_pylist():
            if (view["viewpoint"], view["view"]) in places:
                rows += _nouns(view)
    table = pa.Table.from_pylist(rows, tables.SCHEMAS["detections"])
    return write_detections(folder, table, examined_all=False)


class BoxedCaptionDetections(Stage):
    """Does the same for a model's captions, in the views where a detector looked for boxes."""

    kind, table, rank = "boxed_caption_detections", "detections", 5
    needs = ("captions", "caption_boxes")

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return CaptionBoxes.wanted(settings)

    def jobs(self, build: Context) -> Iterator[Job]:
        assert build.settings.detections and build.settings.detections.captions
        kind = build.settings.detections.captions
        for scan, captions in build.tables["captions"].items():
            origin = {
                "the captions": captions.digest,
                "the boxes": build.tables["caption_boxes"][scan].digest,
                "detections.captions": kind,
            }
            read = (build.folder(table, scan) for table in self.needs)
            yield self.job(scan, origin, partial(_write_boxed_objects, kind, *read))
