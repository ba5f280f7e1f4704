"""Top-K ConceptNet facts of labels (KEFA Eq. 3)."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import decode, starts_with
from wayword.features.support.locations import local_copies
from wayword.knowledge.blocks import MAX_LINE, line_blocks, too_long
from wayword.knowledge.extracts import Digest, look_up
from wayword.knowledge.labels import concepts, relation_name

_ENGLISH = "/c/en/"
_COLUMNS, _ENDS = ["relation", "start", "end", "details"], ["start", "end"]

_EDGES_OF_CONCEPT = """
SELECT relation.name, other.text, edge.etc
FROM label AS own
JOIN concept AS sense ON sense.label_id = own.id
JOIN edge ON edge.{near}_id = sense.id
JOIN relation ON relation.id = edge.relation_id
JOIN concept AS far ON far.id = edge.{far}_id
JOIN label AS other ON other.id = far.label_id
WHERE own.text = :text AND own.language_id = :english AND other.language_id = :english
"""


class ConceptEdge(NamedTuple):
    label: str
    concept: str
    """The alias of the label that the fact is about."""
    rank: int
    """From 0, heaviest first."""
    relation: str
    entity: str
    weight: float


class _Edge(NamedTuple):
    concept: str
    relation: str
    entity: str
    weight: float


def _weight(details: str | bytes, where: object) -> float:
    try:
        weight = float(json.loads(details)["weight"])
    except (KeyError, TypeError, ValueError, RecursionError):
        weight = math.nan
    if not math.isfinite(weight):
        raise WaywordError(
            f'{where}: expected JSON such as {{"weight": 1.0}} in the last column. '
            "Use the assertions file as it was downloaded."
        )
    return weight


def _no_edges(path: Path) -> WaywordError:
    return WaywordError(
        f"{path} holds no English ConceptNet edge. Use conceptnet-assertions-5.7.0.csv.gz, or a "
        "conceptnet-lite database that was loaded from it."
    )


def _cells(block: bytes) -> pa.Table:
    """Return a row for each line. That of an empty line has empty cells."""
    return csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(
            column_names=["uri", *_COLUMNS], block_size=len(block) + 1, use_threads=False
        ),
        csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(
            include_columns=_COLUMNS, column_types=dict.fromkeys(_COLUMNS, pa.binary())
        ),
    )


def _checked(block: bytes, first: int, path: Path) -> bytes:
    """Refuse a block's first wrong line by its number, or else empty its blank lines."""
    lines = [line if line.strip() else b"" for line in block.split(b"\n")]
    for number, line in enumerate(lines, first):
        if len(line) > MAX_LINE:
            raise too_long(f"{path}, line {number}")
        if line and (cells := line.count(b"\t") + 1) != 5:
            raise WaywordError(
                f"{path}, line {number}: found {cells} of the 5 tab-separated columns of "
                "ConceptNet's assertions file. Use that file as it was downloaded."
            )
    # Arrow would end a line at a carriage return.
    return b"\n".join(lines).replace(b"\r", b"")


def _english_edges(path: Path) -> Iterator[pa.Table]:
    """Yield the lines whose ends are both English, with the ends' terms and the lines' numbers."""
    first, english = 1, 0
    for block in line_blocks(path, "ConceptNet"):
        try:
            cells = _cells(block)
        except pa.ArrowInvalid:
            cells = _cells(_checked(block, first, path))
        ends = [pc.starts_with(cells[end], _ENGLISH) for end in _ENDS]
        rows = np.flatnonzero(pc.and_(*ends).to_numpy())
        if len(rows):
            edges = cells.take(rows)
            terms = {end: pc.list_element(pc.split_pattern(edges[end], "/"), 3) for end in _ENDS}
            yield pa.table(
                {name: edges[name] for name in _COLUMNS} | terms | {"line": first + rows}
            )
        first, english = first + len(cells), english + len(rows)
    if not english:
        raise _no_edges(path)


def _assertion_edges(path: Path, wanted: Collection[str], digest: Digest | None) -> Iterator[_Edge]:
    names = {concept.encode() for concept in wanted}
    relations: dict[bytes, str] = {}
    for table in look_up(path, "conceptnet", _english_edges, _ENDS, wanted, digest):
        weights: dict[bytes, float] = {}
        for relation, start, end, details, number in zip(*table.to_pydict().values(), strict=True):
            where = f"{path}, line {number}"
            if relation not in relations:
                relations[relation] = relation_name(decode(relation, where))
            if details not in weights:
                weights[details] = _weight(details, where)
            for near, far in ((start, end), (end, start)):
                if near in names:
                    yield _Edge(
                        near.decode(), relations[relation], decode(far, where), weights[details]
                    )


def check_assertions(path: Path, digest: Digest | None = None) -> None:
    """Check a whole assertions file, which also spares later look-ups the reading of it."""
    list(_assertion_edges(path, [], digest))


def _database_edges(path: Path, wanted: Collection[str]) -> Iterator[_Edge]:
    # Plain SQL is 100 times faster than conceptnet-lite's ORM, and can be read-only.
    try:
        with (
            local_copies(path) as (local,),
            closing(sqlite3.connect(f"{local.absolute().as_uri()}?mode=ro", uri=True)) as database,
        ):
            english = database.execute("SELECT id FROM language WHERE name = 'en'").fetchone()
            if english is None or database.execute("SELECT 1 FROM edge").fetchone() is None:
                raise _no_edges(path)
            for near, far in (("start", "end"), ("end", "start")):
                query = _EDGES_OF_CONCEPT.format(near=near, far=far)
                for concept in wanted:
                    rows = database.execute(query, {"text": concept, "english": english[0]})
                    for relation, entity, details in rows:
                        yield _Edge(
                            concept, relation_name(relation), entity, _weight(details, path)
                        )
    except sqlite3.DatabaseError as error:
        raise WaywordError(
            f"{path} is not a whole conceptnet-lite database ({error}). Load or download it again."
        ) from None


def top_facts(
    path: Path, labels: Collection[str], keep: int, digest: Digest | None = None
) -> list[ConceptEdge]:
    """Return each label's heaviest facts, from an assertions file or a conceptnet-lite database.

    Edges count in both directions, and both ends must be English. Senses are pooled: an edge
    that repeats keeps its greatest weight, and one from a word to itself is dropped. Ties sort
    by relation and then entity. A label uses the first of its aliases that has any fact.
    """
    wanted = {concept for label in labels for concept in concepts(label)}
    if starts_with(path, b"SQLite format 3\0"):
        edges = _database_edges(path, wanted)
    else:
        edges = _assertion_edges(path, wanted, digest)
    weights: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for concept, relation, entity, weight in edges:
        if entity != concept and relation != "external_url":
            known = weights[concept]
            known[relation, entity] = max(weight, known.get((relation, entity), -math.inf))
    facts = []
    for label in sorted(labels):
        if alias := next((c for c in concepts(label) if c in weights), None):
            ranked = sorted(weights[alias].items(), key=lambda fact: (-fact[1], fact[0]))
            for rank, ((relation, entity), weight) in enumerate(ranked[:keep]):
                facts.append(ConceptEdge(label, alias, rank, relation, entity, weight))
    return facts
