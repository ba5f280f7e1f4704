"""REVERIE's candidate objects, and which of them each path is meant to end at."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from wayword.features.datasets.reading import layout_of, read_entries, read_records
from wayword.features.formats.object_files import object_boxes
from wayword.features.store.partitions import Meta
from wayword.features.store.tables import write_columns, write_rows
from wayword.features.support.locations import files_under
from wayword.features.support.records import stream_json_items
from wayword.pipelines.context import Context
from wayword.pipelines.jobs import Job
from wayword.pipelines.settings import StoreSettings
from wayword.pipelines.stages.interface import Stage


def _write_objects(source: Path, folder: Path) -> Meta:
    rows = sorted(object_boxes(source), key=lambda row: list(row.values()))
    write_rows(folder, "objects", rows)
    return {"boxes": len(rows)}


class ObjectsStage(Stage):
    """Keeps every box of the source in one partition, since an archive is read in one pass."""

    kind, rank = "objects", 9

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return settings.objects is not None

    def keys(self, build: Context) -> Iterable[str]:
        return ["all"]

    def jobs(self, build: Context) -> Iterable[Job]:
        assert build.settings.objects is not None
        path = build.sources.path(build.settings.objects.file)
        files = [path / name for name in sorted(files_under(path))] if path.is_dir() else [path]
        sources = [build.sources.get(file) for file in files]
        origin = {"objects.file": [source.digest for source in sources]}
        yield self.job("all", origin, partial(_write_objects, path), *sources)


def _write_targets(source: Path, folder: Path) -> Meta:
    first, records = read_records(stream_json_items(source), source)
    entries = (entry for _, entry in read_entries(layout_of(first), records, source))
    targets = {e.episode.path_id: e.extra["object"] for e in entries if e.extra.get("object")}
    write_columns(folder, "targets", path_id=list(targets), object=list(targets.values()))
    return {"targets": len(targets)}


class Targets(Stage):
    """Keeps the target of each path of each split's file. A path that has none has no row."""

    kind, rank = "targets", 10

    @classmethod
    def wanted(cls, settings: StoreSettings) -> bool:
        return settings.objects is not None

    def keys(self, build: Context) -> Iterable[str]:
        return build.settings.episodes

    def jobs(self, build: Context) -> Iterable[Job]:
        for split, name in build.settings.episodes.items():
            source = build.sources.get(name)
            origin = {f"the file of episodes.{split}": source.digest}
            yield self.job(split, origin, partial(_write_targets, source.path), source)
