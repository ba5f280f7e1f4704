"""The regions of a map, which take the part of scans in holding out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.holdout import ASIDE, UNSEEN, Box
from wayword.features.navgraph import STREETS
from wayword.features.streets.files import NODE, read_columns, read_streets
from wayword.features.streets.graph import StreetGraph
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import read_text

SEEN = "seen"
_ORDER = SEEN, ASIDE, UNSEEN
"""A route belongs to the last of these that it enters."""
_MARGIN = 70
"""The links that a follower may walk beyond a held-out region, so that no border guides it."""


@dataclass(frozen=True)
class StreetMap:
    """A map's files, and what divides it. Its scans are the whole of it, and each region."""

    files: Mapping[str, Path]
    """As ``street_files`` gives them."""
    marked: Path | None
    """Nodes with ``seen`` or ``unseen`` as a fifth column. By default the map's, if they have."""
    aside: Box | None

    @cached_property
    def _regions(self) -> dict[str, str]:
        """Each node's region, in the order of the map's file."""
        nodes, marked = self.files["nodes"], self.marked
        names, _, *position = read_columns(nodes, NODE)
        if not marked and read_text(nodes).rstrip('\r\n",;\t ').lower().endswith(SEEN):
            marked = nodes
        found = dict.fromkeys(names, SEEN) if marked or self.aside else {}
        if marked:
            listed, *_, marks = read_columns(marked, {**NODE, "seen or unseen": str.lower})
            given = dict(zip(listed, marks, strict=True))
            if lost := [name for name in names if given.get(name) not in (SEEN, UNSEEN)]:
                raise WaywordError(f"{marked} must mark {listing(lost)} as seen or unseen.")
            found = {name: given[name] for name in names}
        if self.aside:
            south, west, north, east = self.aside
            for name, latitude, longitude in zip(names, *position, strict=True):
                if south <= latitude <= north and west <= longitude <= east and found[name] == SEEN:
                    found[name] = ASIDE
            if not {SEEN, ASIDE} <= set(found.values()):
                raise WaywordError(
                    f"holdout.aside must hold some of the seen nodes of {nodes}, and not all. "
                    "Give [south, west, north, east], as latitudes and longitudes."
                )
        return found

    @property
    def scans(self) -> list[str]:
        return [*sorted(set(self._regions.values())), STREETS]

    def placed(self, episode: Episode) -> Episode:
        """Return an episode with its region as its scan."""
        entered = {self._regions.get(name) for name in episode.path}
        return replace(episode, scan=next((r for r in _ORDER[::-1] if r in entered), episode.scan))

    def graph(self, scan: str) -> StreetGraph:
        """Return a scan. No link leaves the seen region, and no other leads into the unseen."""
        whole = read_streets(self.files)
        if scan == STREETS:
            return whole
        ranks = np.array([_ORDER.index(region) for region in self._regions.values()])
        kept, moves = ranks == _ORDER.index(scan), whole.moves
        allowed = ranks[moves.target] <= _ORDER.index(scan)
        for _ in range(_MARGIN):
            kept[moves.target[kept[moves.source] & allowed]] = True
        return whole.only(scan, kept)
