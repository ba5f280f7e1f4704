"""METEOR 1.5: the official jar aligns, and its counts are turned into scores here."""

import gzip
import tempfile
from collections.abc import Collection, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from wayword.features.geometry import Floats
from wayword.features.support.java.runtime import JavaWorker
from wayword.features.support.progress import progress
from wayword.scoring.jars import coco_file
from wayword.scoring.storage.cache import TextCache

# A row of statistics holds the lengths and function words of the two texts (4); content and
# function matches of each, by exact word, stem, synonym and paraphrase (16); chunks; and matched
# words of each (2).

# METEOR 1.5's parameters for English.
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_MATCH_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])
_BATCH = 200


def meteor(statistics: Floats) -> Floats:
    """Return METEOR of statistics (..., 23). Sum them first for a corpus."""
    lengths, function_words = statistics[..., 0:2], statistics[..., 2:4]
    matches = statistics[..., 4:20].reshape(*statistics.shape[:-1], 4, 2, 2)
    weighted = np.einsum("...mks,m,k->...s", matches, _MATCH_WEIGHTS, [_DELTA, 1 - _DELTA])
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = weighted / (_DELTA * (lengths - function_words) + (1 - _DELTA) * function_words)
        mean = 1 / ((1 - _ALPHA) / ratios[..., 0] + _ALPHA / ratios[..., 1])
        fragmentation = statistics[..., 20] / statistics[..., 21:23].mean(axis=-1)
        return np.asarray(np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA)))


def write_paraphrases(words: Collection[str], path: Path) -> None:
    """Write the paraphrases that are made of ``words`` alone, in their order.

    No other can match, and loading all five million is most of METEOR's running time.
    """
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    known = pa.array(list(words), pa.string())

    def usable(phrases: pa.Array) -> np.ndarray:
        split = pc.split_pattern(phrases, " ")
        found = pc.is_in(split.flatten(), known).to_numpy(zero_copy_only=False)
        return np.logical_and.reduceat(found, split.offsets.to_numpy()[:-1])

    # Each entry is three lines: a probability and the two phrases.
    lines = csv.read_csv(
        coco_file("meteor/data/paraphrase-en.gz"),
        csv.ReadOptions(column_names=["line"], block_size=1 << 22),
        csv.ParseOptions(delimiter="\x01", quote_char=False, ignore_empty_lines=False),
        csv.ConvertOptions(column_types={"line": pa.string()}),
    )["line"].combine_chunks()
    entries = np.arange(0, len(lines), 3)
    # The table is sorted by its first phrase, so each run of one is tested once.
    runs = pc.run_end_encode(lines.take(entries + 1))
    entries = entries[np.repeat(usable(runs.values), np.diff(runs.run_ends.to_numpy(), prepend=0))]
    if len(entries):
        entries = entries[usable(lines.take(entries + 2))]
    kept = lines.take((entries[:, None] + np.arange(3)).ravel()).to_pylist()
    path.write_bytes(gzip.compress("".join(line + "\n" for line in kept).encode(), compresslevel=1))


def _align(keys: list[str]) -> list[list[float]]:
    groups = [key.split("\n") for key in keys]
    service = "wayword.scoring.metrics.meteor.service:MeteorService"
    with (
        closing(JavaWorker(service, [coco_file("meteor/meteor-1.5.jar")], ["-Xmx2g"])) as worker,
        tempfile.TemporaryDirectory() as scratch,
    ):
        table = Path(scratch, "paraphrases.gz").absolute()
        write_paraphrases(
            worker.call("words", sorted({t for group in groups for t in group})), table
        )
        worker.call("load", str(table))
        counts: list[list[float]] = []
        with progress("METEOR", len(groups), "item") as bar:
            for start in range(0, len(groups), _BATCH):
                counts += worker.call("statistics", groups[start : start + _BATCH])
                bar.update(len(counts) - bar.n)
    return counts


def meteor_statistics(candidates: Sequence[str], references: Sequence[Sequence[str]]) -> Floats:
    """Return (N, 23) for tokenised candidates, each with its own references."""
    keys = ["\n".join([text, *group]) for text, group in zip(candidates, references, strict=True)]
    counts = TextCache("meteor-1.5").fill(keys, _align)
    statistics = np.array([counts[key] for key in keys], dtype=np.float64)
    # A text that matches whole, in one chunk, has no fragmentation, alone or in a corpus.
    whole = (statistics[:, 21:23] == statistics[:, 0:2]).all(axis=1) & (statistics[:, 20] == 1)
    statistics[whole, 20] = 0
    return statistics
