"""Judging candidates by the turns that their route does not make, and by true SPICE."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import cache

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats, Ints
from wayword.features.navgraph import NavGraph
from wayword.scoring.directions import Lexicon, load_lexicon
from wayword.scoring.metrics.spice.matching import spice_scores
from wayword.scoring.metrics.spice.parser import SpiceParser
from wayword.scoring.metrics.turns import heading_changes, match_turns, route_turns

_GROUP = 3
"""SPICE merges a route's references, of which R2R has this many."""
SAMPLES = 3 * _GROUP
"""How many of a route's samples are parsed."""


@cache
def _lexicon() -> Lexicon:
    return load_lexicon("r2r", "r2r")


def wrong_turns(texts: Iterable[str], episode: Episode, graph: NavGraph) -> Ints:
    """Return, for each text, how many of R2R's turn phrases fail ``turn_accuracy``'s test."""
    turns = route_turns(heading_changes(episode, graph))
    return np.array([match_turns(_lexicon().find(text), turns).count(False) for text in texts])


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
