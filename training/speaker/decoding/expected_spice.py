"""True SPICE between a route's few best candidates and the speaker's own samples."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from wayword.features.geometry import Floats
from wayword.scoring.metrics.spice.matching import spice_scores
from wayword.scoring.metrics.spice.parser import SpiceParser

_GROUP = 3
"""SPICE merges a route's references, of which R2R has this many."""
SAMPLES = 3 * _GROUP
"""How many of a route's samples are parsed."""


def expected_spice(
    candidates: Sequence[Sequence[str]], samples: Sequence[Sequence[str]]
) -> list[Floats]:
    """Return each route's candidates' mean SPICE against groups of that route's samples."""
    sizes = [len(texts) for texts in candidates]
    flat = [[text] for texts in candidates for text in texts]
    route, no_phrases = np.repeat(np.arange(len(sizes)), sizes), np.zeros((len(flat), 3), np.int64)
    with closing(SpiceParser()) as parser:
        ours, scores = parser.graphs(flat, ["a candidate"] * len(flat)), []
        for first in range(0, len(samples[0]), _GROUP):
            groups = [texts[first : first + _GROUP] for texts in samples]
            theirs = parser.graphs(groups, ["a sample"] * len(groups))
            found = spice_scores(ours, route, theirs, parser.synsets, no_phrases)
            scores.append(found.metrics["spice"])
    return np.split(np.mean(scores, axis=0), np.cumsum(sizes)[:-1])
