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
    firsts = range(0, len(samples[0]), _GROUP)
    groups = [texts[first : first + _GROUP] for first in firsts for texts in samples]
    route = np.repeat(np.arange(len(sizes)), sizes)
    # Each candidate stands once for each group of its route.
    against = np.concatenate([route + number * len(sizes) for number in range(len(firsts))])
    no_phrases = np.zeros((len(against), 3), np.int64)
    with closing(SpiceParser()) as parser:
        names = ["a candidate"] * len(flat) + ["a sample"] * len(groups)
        graphs = parser.graphs([*flat, *groups], names)
        ours, theirs = graphs[: len(flat)] * len(firsts), graphs[len(flat) :]
        spice = spice_scores(ours, against, theirs, parser.synsets, no_phrases).metrics["spice"]
    return np.split(spice.reshape(len(firsts), -1).mean(axis=0), np.cumsum(sizes)[:-1])
