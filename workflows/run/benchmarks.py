"""The benchmarks that ``evaluate.on`` names: where their files lie in a data folder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from wayword.features.datasets.commands.files import command_items
from wayword.features.datasets.r4r import join_paths
from wayword.features.datasets.reading import episodes_of, read_episodes
from wayword.features.episodes import Episode
from wayword.features.language.captions import caption_file
from wayword.features.navgraph import GraphFolder, graph_files
from wayword.features.splits import dataset_and_split
from wayword.features.store.partitions import Meta
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import cache_folder, file_digest, fingerprint, publish_json_list
from wayword.features.support.locations import locate
from wayword.features.support.versions import versions
from wayword.scoring.benchmarks.interface import Benchmark, benchmark_named
from wayword.scoring.benchmarks.recognition import benchmark_of
from wayword.scoring.inputs.predictions import ReadOptions
from wayword.scoring.inputs.references import read_references
from wayword.scoring.routed_texts import RoutedTexts

_OBJECTS = ("BBox.tar.gz", "BBox", "BBoxes.json")
_PUBLIC = {
    "r2r": ("episodes", "r2r/R2R_{}.json"),
    "reverie": ("reverie", "reverie/REVERIE_{}.json"),
    "cvdn": ("cvdn", "cvdn/{}.json"),
    "rxr": ("rxr", "rxr/rxr_{}_guide.jsonl.gz"),
    "map2seq": ("map2seq", "outdoor/map2seq_unseen/{}.json"),
    "touchdown": ("touchdown", "outdoor/touchdown_unseen/{}.json"),
}
"""What `wayword fetch --only` calls each, and where it puts a split."""


def _public_name(benchmark: str, split: str) -> str:
    name = _PUBLIC[benchmark][1].format(split).replace("_unseen/val_unseen.", "_unseen/dev.")
    return name.replace("cvdn/test.", "cvdn/test_cleaned.")


@dataclass(frozen=True)
class Folders:
    data: Path
    graphs: Path
    captions: Path

    def find(self, *names: str) -> Path | None:
        """Look for a file, plain or gzip, as `wayword fetch` lays it out or under benchmarks/."""
        roots = self.data, self.data / "benchmarks"
        files = (root / f"{name}{end}" for name in names for root in roots for end in ("", ".gz"))
        return next((file for file in files if file.exists()), None)

    def fetched(self, benchmark: str, split: str) -> Path:
        name = _public_name(benchmark, split)
        return self.find(name.removesuffix(".gz")) or self.missing(name, _PUBLIC[benchmark][0])

    def missing(self, name: str, only: str) -> NoReturn:
        raise WaywordError(
            f"{self.data} has no {name}. `wayword fetch --only {only}` gets the public splits."
        )

    def make(self, name: str, read: Sequence[Path], items: Callable[[], Iterable[Any]]) -> Path:
        """Return a file of items that come from the graphs and some files. The cache keeps it."""
        digests = list(map(file_digest, (*read, *graph_files(self.graphs).values())))
        file = cache_folder() / "benchmarks" / fingerprint(digests, versions())[:12] / name
        if not file.exists():
            publish_json_list(file, items())
        return file


def _r4r(folders: Folders, split: str) -> Path:
    if file := folders.find(f"r4r/R4R_{split}.json"):
        return file
    source, graphs = folders.fetched("r2r", split), GraphFolder(folders.graphs)
    return folders.make(
        f"R4R_{split}.json", [source], lambda: join_paths(read_episodes(source), graphs)
    )


def _commands(folders: Folders, split: str) -> Path:
    source = folders.find(f"fgr2r/FGR2R_{split}.json") or folders.fetched("r2r", split)
    scans = sorted({episode.scan for episode in read_episodes(source)})
    read = [source, *(caption_file(folders.captions, scan) for scan in scans)]
    items = partial(command_items, source, folders.graphs, folders.captions)
    return folders.make(f"Commands_{split}.json", read, items)


_MADE = {"r4r": _r4r, "commands": _commands}
"""These are made from R2R's split of the same name."""


def public_sources(names: Iterable[str], splits: Sequence[str]) -> list[str]:
    """List the files that `wayword fetch` must supply for some benchmarks."""
    read = {"r2r" if name in _MADE else name for name in map(str.lower, names)} & _PUBLIC.keys()
    files = [_public_name(name, split) for name in sorted(read) for split in splits]
    return [*files, f"reverie/{_OBJECTS[0]}"] if "reverie" in read else files


@dataclass(frozen=True)
class BenchmarkSplit:
    name: str
    """As the user gave it."""
    split: str
    file: Path
    folders: Folders
    benchmark: str | None = None
    """Whose rules judge it, if the user said so."""

    @cached_property
    def _texts(self) -> RoutedTexts:
        return RoutedTexts(self.file, ReadOptions(), "texts.SPLIT.", prefer_systems=False)

    @property
    def meta(self) -> Meta:
        return {"benchmark": self._texts.layout.instructions_of}

    @cached_property
    def episodes(self) -> list[Episode]:
        """The routes and instructions, as a build would store them."""
        return list(episodes_of(self._texts.layout, self._texts, self.file))

    @cached_property
    def rules(self) -> type[Benchmark]:
        if self.benchmark:
            return benchmark_named(self.benchmark)
        return benchmark_of(read_references(self.file))

    @property
    def objects(self) -> Path | None:
        """The file of the objects, if its routes are judged by those."""
        if "objects" not in self.rules.takes:
            return None
        beside = (file for name in _OBJECTS if (file := self.file.parent / name).exists())
        usual = self.folders.find(*(f"reverie/{name}" for name in _OBJECTS))
        return next(beside, usual) or self.folders.missing(f"reverie/{_OBJECTS[0]}", "reverie")


def benchmark_splits(
    names: Sequence[str], splits: Sequence[str], folders: Folders
) -> list[BenchmarkSplit]:
    """Find each named benchmark's splits. A dataset's file is one split, whatever ``splits`` is."""
    found: dict[Path, BenchmarkSplit] = {}
    for name in names:
        files = (file for file in (locate(name, folders.data), locate(name)) if file.is_file())
        if name.lower() in _PUBLIC:
            own = {split: folders.fetched(name.lower(), split) for split in splits}
        elif make := _MADE.get(name.lower()):
            own = {split: make(folders, split) for split in splits}
        elif file := next(files, None):
            name, split = dataset_and_split(file)
            own = {split: file}
        else:
            raise WaywordError(
                f"{name} is no dataset's file, and none of {listing(_PUBLIC | _MADE)}."
            )
        for split, file in own.items():
            found[file.absolute()] = BenchmarkSplit(name, split, file.absolute(), folders)
    return list(found.values())
