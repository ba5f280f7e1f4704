"""The files inside each Parquet partition: their schemas, and how to write and read them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice, pairwise
from pathlib import Path
from sys import intern
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wayword.features.episodes import Episode
from wayword.features.navgraph import NavGraph
from wayword.features.store.partitions import HOW_TO_MEND, Meta
from wayword.features.store.snapshots import Snapshot
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.places import Places
from wayword.features.support.errors import DamageError
from wayword.features.support.records import read_parquet

_TEXT = pa.string()

SCHEMAS = {
    "viewpoints": pa.schema(
        {"viewpoint": _TEXT, "included": pa.bool_(), "pose": pa.list_(pa.float64(), 16)}
    ),
    "moves": pa.schema(
        {
            "viewpoint": _TEXT,
            "neighbour": _TEXT,
            "view": pa.int8(),
            "heading": pa.float64(),
            "elevation": pa.float64(),
            "distance": pa.float64(),
        }
    ),
    "places": pa.schema({"name": _TEXT, "kind": _TEXT, "points": pa.list_(pa.list_(pa.float64()))}),
    "episodes": pa.schema(
        {
            "path_id": _TEXT,
            "scan": _TEXT,
            "path": pa.list_(_TEXT),
            "heading": pa.float64(),
            "instructions": pa.list_(_TEXT),
        }
    ),
    "detections": pa.schema(
        {
            "viewpoint": _TEXT,
            "view": pa.int8(),
            "label": _TEXT,
            "score": pa.float32(),
            "box": pa.list_(pa.float32()),
        }
    ),
    "captions": pa.schema(
        {
            "viewpoint": _TEXT,
            "view": pa.int8(),
            "caption": _TEXT,
            "boxes": pa.list_(
                pa.struct({"label": _TEXT, "score": pa.float32(), "box": pa.list_(pa.float32())})
            ),
        }
    ),
    "instruction_ids": pa.schema({"path_id": _TEXT, "ids": pa.list_(_TEXT)}),
    "objects": pa.schema(
        {
            "scan": _TEXT,
            "viewpoint": _TEXT,
            "object": _TEXT,
            "name": _TEXT,
            "view": pa.int8(),
            "box": pa.list_(pa.float32()),
        }
    ),
    "targets": pa.schema({"path_id": _TEXT, "object": _TEXT}),
    "view_words": pa.schema({"viewpoint": _TEXT, "view": pa.int8(), "words": pa.list_(_TEXT)}),
    "terms": pa.schema({"word": _TEXT}),
    "examined": pa.schema({"viewpoint": _TEXT, "view": pa.int8()}),
    "facts": pa.schema(
        {
            "label": _TEXT,
            "concept": _TEXT,
            "rank": pa.int16(),
            "relation": _TEXT,
            "entity": _TEXT,
            "weight": pa.float64(),
        }
    ),
    "vectors": pa.schema({"word": _TEXT, "vector": pa.list_(pa.float32())}),
    "subinstructions": pa.schema(
        {"path_id": _TEXT, "instruction": pa.int16(), "spans": pa.list_(pa.list_(pa.int16(), 2))}
    ),
}


def write_parquet(folder: Path, name: str, table: pa.Table) -> None:
    pq.write_table(table, folder / f"{name}.parquet", compression="zstd", write_page_checksum=True)


def write_table(folder: Path, name: str, table: pa.Table) -> None:
    write_parquet(folder, name, table.cast(SCHEMAS[name]))


def write_columns(folder: Path, name: str, /, **columns: Any) -> None:
    write_table(folder, name, pa.table(columns, SCHEMAS[name]))


def write_rows(folder: Path, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
    write_table(folder, name, pa.Table.from_pylist(list(rows), SCHEMAS[name]))


def read_table(folder: Path, name: str, columns: Sequence[str] | None = None) -> pa.Table:
    path = folder / f"{name}.parquet"
    try:
        return read_parquet(path, columns)
    except (pa.ArrowException, OSError) as error:
        raise DamageError(f"{path} is damaged ({error}). {HOW_TO_MEND}") from None


def write_graph(folder: Path, graph: NavGraph) -> Meta:
    names = np.array(graph.viewpoints, dtype=object)
    poses = graph.poses.reshape(-1, 16).tolist()
    write_columns(folder, "viewpoints", viewpoint=names, included=graph.included, pose=poses)
    moves = graph.moves
    write_columns(
        folder,
        "moves",
        viewpoint=names[moves.source],
        neighbour=names[moves.target],
        view=moves.view,
        heading=moves.heading,
        elevation=moves.elevation,
        distance=moves.distance,
    )
    if isinstance(graph, StreetGraph):  # which this file, though it be empty, says that it is
        places = graph.places or Places((), (), np.zeros((0, 2)), np.zeros(0, np.int64))
        starts = np.searchsorted(places.owner, np.arange(len(places.names) + 1))
        points = [places.points[first:end].tolist() for first, end in pairwise(starts)]
        write_columns(folder, "places", name=places.names, kind=places.kinds, points=points)
    return {"viewpoints": len(graph.index), "moves": len(moves.source)}


def _load_places(folder: Path) -> Places | None:
    names, kinds, points = read_table(folder, "places").to_pydict().values()
    owner = np.repeat(np.arange(len(points)), list(map(len, points)))
    return Places(tuple(names), tuple(kinds), np.concatenate(points), owner) if names else None


def load_graph(folder: Path, scan: str) -> NavGraph:
    nodes, moves = read_table(folder, "viewpoints"), read_table(folder, "moves")
    index = {name: i for i, name in enumerate(nodes["viewpoint"].to_pylist())}
    source, target = (
        np.array([index[name] for name in moves[end].to_pylist()], np.int64)
        for end in ("viewpoint", "neighbour")
    )
    poses = np.array(nodes["pose"].combine_chunks().values).reshape(-1, 4, 4)
    if (folder / "places.parquet").exists():
        links = source, target, moves["heading"].to_numpy()
        return StreetGraph(scan, tuple(index), poses, links, _load_places(folder))
    adjacent = np.zeros((len(index), len(index)), dtype=bool)
    adjacent[source, target] = True
    return NavGraph(scan, tuple(index), poses, np.array(nodes["included"]), adjacent)


def write_episodes(folder: Path, episodes: Iterable[Episode]) -> Meta:
    """Write episodes as they come, since an augmentation file can hold a million."""
    paths = instructions = 0
    scans: set[str] = set()
    schema, remaining = SCHEMAS["episodes"], iter(episodes)
    with pq.ParquetWriter(
        folder / "episodes.parquet", schema, compression="zstd", write_page_checksum=True
    ) as writer:
        while group := list(islice(remaining, 16_384)):
            writer.write_table(pa.Table.from_pylist([vars(episode) for episode in group], schema))
            paths += len(group)
            instructions += sum(len(episode.instructions) for episode in group)
            scans.update(episode.scan for episode in group)
    return {"paths": paths, "instructions": instructions, "scans": sorted(scans)}


def load_episodes(folder: Path) -> list[Episode]:
    # Interned, a million routes share their few thousand viewpoint ids.
    return [
        Episode(
            r["path_id"],
            intern(r["scan"]),
            tuple(map(intern, r["path"])),
            r["heading"],
            tuple(r["instructions"]),
        )
        for batch in read_table(folder, "episodes").to_batches(16_384)
        for r in batch.to_pylist()
    ]


def load_split(snapshot: Snapshot, split: str) -> list[Episode]:
    if split in snapshot.held:
        return list(snapshot.held[split])
    return load_episodes(snapshot.open("episodes", split))


def count_objects(snapshot: Snapshot) -> Counter[tuple[str, str]] | None:
    """Count the candidate objects in sight at each scan and viewpoint, if the store has any."""
    if "objects" not in snapshot.tables:
        return None
    place = ["scan", "viewpoint"]
    boxes = read_table(snapshot.open("objects", "all"), "objects", [*place, "object"])
    rows = boxes.group_by(place).aggregate([("object", "count_distinct")]).to_pylist()
    return Counter({(row["scan"], row["viewpoint"]): row["object_count_distinct"] for row in rows})


def own_ids(snapshot: Snapshot, split: str) -> dict[str, list[str]] | None:
    """Return a dataset's ids of each path's instructions, if the recipe chose its languages."""
    if "instruction_ids.parquet" not in (partition := snapshot.partition("episodes", split)).files:
        return partition.meta.get("ids")  # which only a split in memory has
    table = read_table(snapshot.open("episodes", split), "instruction_ids").to_pydict()
    return dict(zip(table["path_id"], table["ids"], strict=True))
