"""Top-K ConceptNet facts of labels (KEFA Eq. 3)."""

import json
import math
import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import decode, read_lines, starts_with
from wayword.features.support.locations import local_copies
from wayword.features.support.progress import progress
from wayword.knowledge.labels import concepts, relation_name

_ENGLISH = b"/c/en/"
_MAX_LINE = 1 << 20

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


class Fact(NamedTuple):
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


def _assertion_edges(path: Path, wanted: Collection[str]) -> Iterator[_Edge]:
    names = {concept.encode() for concept in wanted}
    english = 0
    for number, line in progress("ConceptNet", unit="edge", iterable=read_lines(path, _MAX_LINE)):
        cells = line.split(b"\t")
        if len(cells) != 5:
            raise WaywordError(
                f"{path}, line {number}: found {len(cells)} of the 5 tab-separated columns of "
                "ConceptNet's assertions file. Use that file as it was downloaded."
            )
        if not (cells[2].startswith(_ENGLISH) and cells[3].startswith(_ENGLISH)):
            continue
        english += 1
        start, end = cells[2].split(b"/")[3], cells[3].split(b"/")[3]
        for near, far in ((start, end), (end, start)):
            if near in names:
                where = f"{path}, line {number}"
                relation = relation_name(decode(cells[1], where))
                yield _Edge(near.decode(), relation, decode(far, where), _weight(cells[4], where))
    if not english:
        raise _no_edges(path)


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


def top_facts(path: Path, labels: Collection[str], keep: int) -> list[Fact]:
    """Return each label's heaviest facts, from an assertions file or a conceptnet-lite database.

    Edges count in both directions, and both ends must be English. Senses are pooled: an edge
    that repeats keeps its greatest weight, and one from a word to itself is dropped. Ties sort
    by relation and then entity. A label uses the first of its aliases that has any fact.
    """
    wanted = {concept for label in labels for concept in concepts(label)}
    read = _database_edges if starts_with(path, b"SQLite format 3\0") else _assertion_edges
    weights: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for concept, relation, entity, weight in read(path, wanted):
        if entity != concept and relation != "external_url":
            known = weights[concept]
            known[relation, entity] = max(weight, known.get((relation, entity), -math.inf))
    facts = []
    for label in sorted(labels):
        if alias := next((c for c in concepts(label) if c in weights), None):
            ranked = sorted(weights[alias].items(), key=lambda fact: (-fact[1], fact[0]))
            for rank, ((relation, entity), weight) in enumerate(ranked[:keep]):
                facts.append(Fact(label, alias, rank, relation, entity, weight))
    return facts
