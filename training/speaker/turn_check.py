"""Counting the turns that an instruction names and its route does not make."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints
from wayword.features.navgraph import NavGraph
from wayword.scoring.directions import Lexicon, load_lexicon
from wayword.scoring.metrics.turns import heading_changes, match_turns, route_turns


@cache
def _lexicon() -> Lexicon:
    return load_lexicon("r2r", "r2r")


def wrong_turns(texts: Iterable[str], episode: Episode, graph: NavGraph) -> Ints:
    """Return, for each text, how many of R2R's turn phrases fail ``turn_accuracy``'s test."""
    turns = route_turns(heading_changes(episode, graph))
    return np.array([match_turns(_lexicon().find(text), turns).count(False) for text in texts])
