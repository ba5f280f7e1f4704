"""How a speaker's learned alignment agrees with the path ranges that people gave in FGR2R."""

from collections.abc import Sequence

import numpy as np

from wayword.features.datasets.fgr2r import Chunked, reference_spans
from wayword.features.geometry import Floats, Ints
from wayword.training.speaker.decoding.describer import Describer
from wayword.training.speaker.explain import explain


def range_overlaps(firsts: Ints, steps: int, human: Ints) -> Floats:
    """Return each chunk's intersection over union with its range in ``human`` (M, 2), from 0.

    A chunk runs from its first viewpoint to the next chunk's, since people's ranges share ends.
    """
    lasts = np.append(firsts[1:], steps - 1)
    shared = np.minimum(lasts, human[:, 1]) - np.maximum(firsts, human[:, 0]) + 1
    shared = np.maximum(shared, 0)
    return np.asarray(shared / (lasts - firsts + human[:, 1] - human[:, 0] + 2 - shared))


def measure_alignment(speaker: Describer, items: Sequence[Chunked]) -> dict[str, float]:
    """Read people's instructions, cut into FGR2R's own chunks, and compare three things.

    ``overlap`` is of the ranges that dynamic time warping gives, as a mean over chunks.
    ``attention`` is the share of a word's attention inside its chunk's range, over words.
    ``diagonal_`` gives both for an alignment that moves evenly along the route, word by word.
    """
    spans = [reference_spans(item) for item in items]
    explained = explain(speaker, [i.episode for i in items], [i.text for i in items], spans)
    found: dict[str, list[Floats]] = {}
    for item, cuts, seen in zip(items, spans, explained, strict=True):
        steps, human, (starts, ends) = len(seen.views), np.array(item.ranges) - 1, np.array(cuts).T
        chunk, words = np.repeat(np.arange(len(cuts)), ends - starts), ends[-1]
        inside = (human[:, :1] <= np.arange(steps)) & (np.arange(steps) <= human[:, 1:])
        even = np.rint(np.arange(words) / words * (steps - 1)).astype(np.int64)
        measures = {
            "overlap": range_overlaps(np.array([run[0] for run in seen.aligned]), steps, human),
            "attention": (seen.attention * inside).sum(axis=1)[chunk],
            "diagonal_overlap": range_overlaps(even[starts], steps, human),
            "diagonal_attention": inside[chunk, even],
        }
        for name, values in measures.items():
            found.setdefault(name, []).append(values)
    return {name: float(np.concatenate(values).mean()) for name, values in found.items()}
