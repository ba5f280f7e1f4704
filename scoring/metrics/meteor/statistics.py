"""METEOR 1.5: the official jar aligns, and its counts are turned into scores here."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from wayword.features.geometry import Floats
from wayword.features.support.java.runtime import SHORT_RUN, JavaWorker
from wayword.features.support.progress import progress
from wayword.scoring.jars import coco_file
from wayword.scoring.metrics.meteor.paraphrases import write_paraphrases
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


def _align(keys: list[str]) -> list[list[float]]:
    texts = list(dict.fromkeys(text for key in keys for text in key.split("\n")))
    jar, options = coco_file("meteor/meteor-1.5.jar"), ["-Xmx2g", *SHORT_RUN]
    service = "wayword.scoring.metrics.meteor.service:MeteorService"
    with (
        closing(JavaWorker(service, [jar], options)) as worker,
        tempfile.TemporaryDirectory() as scratch,
    ):
        table = Path(scratch, "paraphrases.gz").absolute()
        normalised = dict(zip(texts, worker.call("normalised", texts), strict=True))
        groups = [[normalised[text] for text in key.split("\n")] for key in keys]
        write_paraphrases(normalised.values(), table)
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
