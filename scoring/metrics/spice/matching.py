"""SPICE and SPICE-D from scene graphs, computed in DuckDB."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wayword.features.geometry import Floats, Ints
from wayword.scoring.metrics.spice.graph import LEMMAS, SceneTuple
from wayword.scoring.storage.database import connect, packaged_sql

Graph = Sequence[SceneTuple]


class SpiceScores(NamedTuple):
    metrics: dict[str, Floats]
    """(N,) each; NaN where a sub-score is undefined."""
    candidate_tuples: pa.Array
    """For each item, a list of {words, matched}."""
    reference_tuples: pa.Array


class _Flat(NamedTuple):
    graph: Ints
    first: Ints
    """Each graph's first tuple, and the number of tuples."""
    columns: dict[str, Ints]


def _flatten(graphs: Sequence[Graph], concepts: dict[str, int]) -> _Flat:
    counts = [len(graph) for graph in graphs]
    size = np.array([len(item) for graph in graphs for item in graph], np.int64)
    ids = [
        concepts.setdefault(c, len(concepts)) for graph in graphs for item in graph for c in item
    ]
    flat, start = np.array(ids, np.int64), np.cumsum(size) - size
    slots = {name: flat[start + np.minimum(i, size - 1)] for i, name in enumerate("abc")}
    columns = {"id": np.arange(len(size)), "size": size, **slots}
    return _Flat(np.repeat(np.arange(len(graphs)), counts), np.cumsum([0, *counts]), columns)


def _senses(
    concepts: Iterable[str], synsets: Callable[[set[str]], Mapping[str, Sequence[int]]]
) -> dict[str, Ints]:
    lemmas = [concept.split(LEMMAS) for concept in concepts]
    known = synsets({lemma for group in lemmas for lemma in group})
    # A lemma is a sense of its own, numbered below the synsets.
    senses = {lemma: [-number, *ids] for number, (lemma, ids) in enumerate(known.items(), 1)}
    groups = [[sense for lemma in group for sense in senses[lemma]] for group in lemmas]
    return {
        "concept": np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
        "sense": np.array([sense for group in groups for sense in group], np.int64),
    }


def _listed(
    tuples: _Flat, rows: Ints, first: Ints, matched: np.ndarray, names: np.ndarray
) -> pa.Array:
    """Return the tuples at ``rows`` as lists that begin at ``first``."""
    size = tuples.columns["size"][rows]
    slots = np.stack([tuples.columns[name][rows] for name in "abc"], axis=1)
    words = pa.array(names[slots[np.arange(3) < size[:, None]]], pa.string())
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(size)), words)
    return pa.ListArray.from_arrays(
        first, pa.StructArray.from_arrays([lists, matched], ["words", "matched"])
    )


def spice_scores(
    candidates: Sequence[Graph],
    paths: Ints,
    references: Sequence[Graph],
    synsets: Callable[[set[str]], Mapping[str, Sequence[int]]],
    directions: Ints,
) -> SpiceScores:
    """Score candidate i against ``references[paths[i]]``.

    ``directions`` (N, 3) counts the direction phrases of the candidate, of its best reference,
    and of their longest common subsequence.
    """
    concepts: dict[str, int] = {}
    ours, theirs = _flatten(candidates, concepts), _flatten(references, concepts)
    phrases = dict(zip(("said", "expected", "in_order"), directions.T, strict=True))
    tables = {
        "senses": _senses(concepts, synsets),
        "candidate_tuples": ours.columns | {"item": ours.graph, "path": paths[ours.graph]},
        "reference_tuples": theirs.columns | {"path": theirs.graph},
        "items": phrases | {"item": np.arange(len(paths)), "path": paths},
    }
    with connect() as database:
        for name, columns in tables.items():
            database.register(name, pa.table(columns))
        database.execute(f"CREATE TABLE matches AS {packaged_sql(__file__, 'match.sql')}")
        pairs = database.execute("FROM matches").fetchnumpy()
        scores = database.execute(packaged_sql(__file__, "scores.sql")).fetchnumpy()

    # Each item gets its own copy of its path's reference tuples, with its own marks.
    first = np.append(0, np.cumsum(np.diff(theirs.first)[paths]))
    shift = theirs.first[paths] - first[:-1]
    rows = np.arange(first[-1]) + np.repeat(shift, np.diff(first))
    hit, found = np.zeros(len(ours.graph), bool), np.zeros(len(rows), bool)
    candidate, reference = np.asarray(pairs["candidate"]), np.asarray(pairs["reference"])
    hit[candidate] = found[reference - shift[ours.graph[candidate]]] = True
    names = np.array([concept.replace(LEMMAS, "/") for concept in concepts], dtype=object)
    return SpiceScores(
        {name: np.ma.filled(np.ma.asarray(values), np.nan) for name, values in scores.items()},
        _listed(ours, ours.columns["id"], ours.first, hit, names),
        _listed(theirs, rows, first, found, names),
    )
