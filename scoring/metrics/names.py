"""Name accuracy: the share of the places that an instruction names which lie on its route."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from wayword.features.navgraph import STREETS
from wayword.features.streets.graph import StreetGraph
from wayword.features.streets.names import find_names, proper_names
from wayword.features.streets.places import Places
from wayword.features.support.files import fingerprint
from wayword.features.text import tokenize
from wayword.scoring.metrics.interface import Columns, MeanMetric
from wayword.scoring.signatures import OWN_PART
from wayword.scoring.split import Batch


class NameAccuracy(MeanMetric):
    """A name is said if the text holds the whole of one that any place on the map has."""

    kind = "name_accuracy"
    rank = 61
    reads_references = False
    why_no_value = "No text names a place of the map."

    def needs(self) -> str | None:
        graphs = self.split.graphs or {}
        scans = {episode.scan for episode in self.split.references.episodes.values()}
        # A folder's indoor graphs need not be read to know that they have no places.
        known = isinstance(graphs, Mapping) or scans == {STREETS}
        found = [graphs[scan] if scan in graphs else None for scan in scans if known]  # noqa: SIM401
        if found and all(isinstance(graph, StreetGraph) and graph.places for graph in found):
            return None
        return "routes outdoors, and their streets with the places (--graphs)"

    def _places(self, path: str) -> Places:
        graph = self.split.graph(path)
        assert isinstance(graph, StreetGraph)
        return graph.known_places(self.kind)

    @cached_property
    def _names(self) -> dict[Places, list[str]]:
        each = dict.fromkeys(map(self._places, self.split.references.episodes))
        return {places: proper_names(places) for places in each}

    def signature(self) -> list[str]:
        maps = sorted((names, places.points.tolist()) for places, names in self._names.items())
        return [f"{OWN_PART}names:{fingerprint(self.version, maps)[:12]}"]

    def compute(self, batch: Batch) -> Columns:
        known, shares = {name for names in self._names.values() for name in names}, []
        for path, text in zip(batch.paths, batch.texts, strict=True):
            places = self._places(path)
            seen = places.around(self.split.graph(path).positions[self.split.nodes[path]]).place
            passed = [self._names[places][place] for place in set(seen.tolist())]
            # A map may call one chain both "CVS" and "CVS Pharmacy".
            right = [
                any(own.startswith(said) or said.startswith(own) for own in passed if own)
                for _, said in find_names(tokenize(text), known)
            ]
            shares.append(np.mean(right) if right else np.nan)
        return {self.kind: shares}
