"""A store of random scans with R2R's sizes. It is written directly, so it needs no Beam or Java.

Nothing in it can be learnt. Its shapes are R2R's: 125 viewpoints a scan with about four
neighbours each and 13 at most, 77 paths a scan, and three instructions of about 30 words a path.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pyarrow as pa

from wayword.features.episodes import Episode
from wayword.features.formats.detection_files import write_detections
from wayword.features.geometry import VIEWS
from wayword.features.navgraph import NavGraph
from wayword.features.sampling import sample_routes
from wayword.features.store import tables
from wayword.features.store.partitions import Meta, Store
from wayword.features.store.snapshots import Snapshot, Tables, make_snapshot
from wayword.features.store.views import write_views
from wayword.features.text import tokenize

SCANS = 61
_COLUMNS, _ROWS = 25, 5
_SPACING = 2.2
"""Metres between neighbouring viewpoints."""
_MOST_NEIGHBOURS = 13
_PATHS = {"train": 77, "val_seen": 6}
"""In each scan."""
_WORDS = ["left", "right", *map("".join, product(ascii_lowercase, repeat=3))][:990]
_LABELS = _WORDS[2:402]
_OBJECTS_IN_VIEW = 3
_FACTS = 3
_VECTOR_WIDTH = 300
_CHUNK_WORDS = 8


def _graph(scan: str, random: np.random.Generator) -> NavGraph:
    """Make a jittered grid with some links missing, some diagonal ones, and one hub."""
    cells = np.array(list(product(range(_COLUMNS), range(_ROWS))))
    poses = np.tile(np.eye(4), (len(cells), 1, 1))
    poses[:, :2, 3] = _SPACING * cells + random.normal(0, 0.25, cells.shape)
    steps = np.abs(cells[:, None] - cells)
    beside = steps.sum(axis=2) == 1
    diagonal = (steps == 1).all(axis=2)
    # Each column, and the first row, keep their links, so that the scan stays connected.
    kept = beside & ((steps[..., 0] == 0) | (cells[:, 1] == 0))
    drawn = random.random(beside.shape) < 0.8 * beside + 0.25 * diagonal
    adjacent = np.triu(kept | drawn, 1)
    hub = len(cells) // 2
    nearest = np.argsort(np.square(steps[hub]).sum(axis=1))
    adjacent[hub, nearest[1 : _MOST_NEIGHBOURS + 1]] = True
    names = tuple(f"v{number}" for number in range(len(cells)))
    return NavGraph(scan, names, poses, np.ones(len(cells), bool), adjacent | adjacent.T)


def _splits(graphs: Sequence[NavGraph], random: np.random.Generator) -> dict[str, list[Episode]]:
    chances = 1 / np.arange(10, 10 + len(_WORDS))
    chances /= chances.sum()

    def instruction() -> str:
        length = int(np.clip(random.lognormal(3.35, 0.42), 4, 150))
        return " ".join(_WORDS[word] for word in random.choice(len(_WORDS), length, p=chances))

    count = len(graphs) * sum(_PATHS.values())
    episodes = [
        replace(route, instructions=(instruction(), instruction(), instruction()))
        for route in sample_routes(graphs, count, (5, 7), 5, seed=0)
    ]
    first = len(graphs) * _PATHS["train"]
    return {"train": episodes[:first], "val_seen": episodes[first:]}


def _write_views(graph: NavGraph, panoramas: np.ndarray, folder: Path) -> Meta:
    return write_views(folder, graph.viewpoints, panoramas)


def _write_objects(graph: NavGraph, random: np.random.Generator, folder: Path) -> Meta:
    sources = np.repeat(graph.moves.source, _OBJECTS_IN_VIEW)
    columns = {
        "viewpoint": [graph.viewpoints[source] for source in sources],
        "view": np.repeat(graph.moves.view, _OBJECTS_IN_VIEW),
        "label": random.choice(_LABELS, len(sources)),
        "score": random.uniform(0.5, 1, len(sources)),
        "box": [None] * len(sources),
    }
    return write_detections(folder, pa.table(columns), examined_all=True)


def _write_facts(folder: Path) -> Meta:
    rows = [
        {"label": label, "concept": label, "rank": rank, "weight": 1}
        | {"relation": _WORDS[rank], "entity": _WORDS[-number - rank]}
        for number, label in enumerate(_LABELS)
        for rank in range(_FACTS)
    ]
    tables.write_rows(folder, "facts", rows)
    return {"keep": _FACTS}


def _write_vectors(random: np.random.Generator, folder: Path) -> Meta:
    vectors = random.normal(0, 0.4, (len(_WORDS), _VECTOR_WIDTH))
    tables.write_columns(folder, "vectors", word=_WORDS, vector=list(vectors))
    return {}


def _write_chunks(episodes: Sequence[Episode], folder: Path) -> Meta:
    def spans(text: str) -> list[tuple[int, int]]:
        length = len(tokenize(text))
        return list(pairwise([*range(0, length, _CHUNK_WORDS), length]))

    rows = (
        {"path_id": episode.path_id, "instruction": number, "spans": spans(text)}
        for episode in episodes
        for number, text in enumerate(episode.instructions)
    )
    tables.write_rows(folder, "subinstructions", rows)
    return {}


def generated_store(folder: Path, width: int, scan_count: int = SCANS) -> Snapshot:
    """Write every table that a built-in model trains on, with views of ``width`` channels."""
    random = np.random.default_rng(0)
    store = Store(folder)
    store.create()
    written: Tables = {}

    def write(table: str, key: str, writer: Callable[[Path], Meta]) -> None:
        written.setdefault(table, {})[key] = store.write(
            table, key, f"{scan_count}x{width}", writer
        )

    graphs = [_graph(f"house{number}", random) for number in range(scan_count)]
    panoramas = random.random((_COLUMNS * _ROWS, VIEWS, width), np.float32).astype(np.float16)
    for graph in graphs:
        write("graphs", graph.scan, partial(tables.write_graph, graph=graph))
        write("views", graph.scan, partial(_write_views, graph, random.permutation(panoramas)))
        write("detections", graph.scan, partial(_write_objects, graph, random))
    splits = _splits(graphs, random)
    for split, episodes in splits.items():
        write("episodes", split, partial(tables.write_episodes, episodes=episodes))
    write("facts", "all", _write_facts)
    write("vectors", "all", partial(_write_vectors, random))
    write("words", "train", partial(_write_vectors, random))
    write("subinstructions", "train", partial(_write_chunks, splits["train"]))
    return make_snapshot(store, written)
