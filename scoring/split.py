"""One split's references, and predictions for it, in the forms that metrics read."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import numpy as np

from wayword.features.episodes import BlockedEpisode, Episode
from wayword.features.navgraph import GraphFolder, NavGraph
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.text import is_unspaced
from wayword.scoring.directions import (
    Directions,
    Lexicon,
    load_lexicon,
    match_directions,
    phrase_rows,
)
from wayword.scoring.inputs.references import References
from wayword.scoring.jars import PARSER
from wayword.scoring.ngrams import NgramIndex, NgramScores
from wayword.scoring.protocols import Protocol, prepare
from wayword.scoring.verdicts import Checking


@dataclass(frozen=True)
class Split:
    """Each form of the references is computed when a metric first asks for it, and kept."""

    references: References
    protocol: Protocol
    lexicon_source: str
    graphs: GraphFolder | Mapping[str, NavGraph] | None
    checker: Checking | None = None
    """The hallucination detector, for ``faithfulness``."""
    blocked: Mapping[str, BlockedEpisode] = field(default_factory=dict)
    """The paths that have a blocked edge. They are judged in the graph that is left."""

    @cached_property
    def episodes(self) -> dict[str, Episode]:
        """The routes by path id. One that has a blocked edge goes round it."""
        return self.references.episodes | dict(self.blocked)

    @cached_property
    def described(self) -> bool:
        """Whether it has reference instructions, and not just routes."""
        return any(self.references.texts.values())

    @cached_property
    def lexicon(self) -> Lexicon:
        return load_lexicon(self.lexicon_source, self.protocol)

    @cached_property
    def tokenised(self) -> dict[str, list[str]]:
        """Each path's instructions, as tokens joined by spaces."""
        texts = self.references.texts
        if self.described and (bare := [path for path, group in texts.items() if not group]):
            raise WaywordError(
                f"{self.references.file} has no reference for paths {listing(bare)}."
            )
        flat = iter(prepare([text for group in texts.values() for text in group], self.protocol))
        return {path: [next(flat) for _ in group] for path, group in texts.items()}

    @cached_property
    def ngrams(self) -> NgramIndex:
        return NgramIndex(list(self.tokenised.values()))

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each path's place in the file."""
        return {path: i for i, path in enumerate(self.references.texts)}

    @cached_property
    def _graph_of(self) -> dict[str, NavGraph]:
        return {}

    def scan_graph(self, scan: str) -> NavGraph:
        if self.graphs is None:
            raise WaywordError(
                "Routes need the navigation graphs. Name their folder with --graphs."
            )
        if isinstance(self.graphs, Mapping) and scan not in self.graphs:
            raise WaywordError(f"The graphs lack scan {scan}, in which the split has paths.")
        return self.graphs[scan]

    @cached_property
    def _without(self) -> Callable[..., NavGraph]:
        return cache(lambda scan, *edge: self.scan_graph(scan).without(*edge))

    def graph(self, path: str) -> NavGraph:
        if path not in self._graph_of:
            scan, blocked = self.episodes[path].scan, self.blocked.get(path)
            self._graph_of[path] = (
                self._without(scan, *sorted(blocked.blocked)) if blocked else self.scan_graph(scan)
            )
        return self._graph_of[path]

    @cached_property
    def nodes(self) -> dict[str, list[int]]:
        """Each path's viewpoints, as positions in its graph."""
        where = f"{self.references.file}, path"
        return {
            path: self.graph(path).walk([name for name, _ in groupby(e.path)], f"{where} {path}")
            for path, e in self.episodes.items()
        }

    @cached_property
    def metres(self) -> dict[str, float]:
        """The length of each path that is shown. A test split shows only the starts."""
        nodes = self.nodes if self.graphs else {}
        return {path: self.graph(path).length(n) for path, n in nodes.items() if len(n) > 1}

    @cached_property
    def climbs(self) -> dict[str, float]:
        """How many metres above its start each of those paths ends."""
        found = {}
        for path in self.metres:
            poses, nodes = self.graph(path).poses, self.nodes[path]
            found[path] = float(poses[nodes[-1], 2, 3] - poses[nodes[0], 2, 3])
        return found

    @cached_property
    def text_signature(self) -> str:
        refs = fingerprint(self.tokenised)[:12]
        rules = f"protocol:{self.protocol}|parser:{PARSER}|lexicon:{self.lexicon.name}"
        if any(is_unspaced(text) for texts in self.references.texts.values() for text in texts):
            rules += "|unspaced:characters"
        return f"{rules}|refs:{refs}"

    @cached_property
    def route_signature(self) -> str:
        episodes, languages = self.references.episodes, self.references.languages
        routes = {path: (e.scan, e.path, len(e.instructions)) for path, e in episodes.items()}
        graphs = {episode.scan: self.scan_graph(episode.scan) for episode in episodes.values()}
        layout = [
            (graph.positions.tolist(), graph.edge_numbers)
            for graph in map(graphs.__getitem__, sorted(graphs))
        ]
        signature = f"routes|graphs:{fingerprint(layout)[:12]}|refs:{fingerprint(routes)[:12]}"
        return signature if languages == ["en"] else f"{signature}|languages:{'+'.join(languages)}"


@dataclass(frozen=True)
class Batch:
    """Predictions to be scored. Every list has an entry for each, in the order given."""

    split: Split
    items: list[str]
    """Their ids, which may repeat."""
    paths: list[str]
    """The id of the path that each is for."""
    texts: list[str] = field(default_factory=list)
    """The instructions as they were given, if they are instructions."""
    routes: list[list[int]] = field(default_factory=list)
    """The routes, if they are routes, as positions in their graphs and with no turn in place."""
    steps: list[Any] = field(default_factory=list)
    """The same routes, step by step as they were given."""
    records: list[Mapping[str, Any]] = field(default_factory=list)
    """The other fields that came with each route, such as the object that it names."""

    @cached_property
    def candidates(self) -> list[str]:
        """The instructions, as tokens joined by spaces."""
        return prepare(self.texts, self.split.protocol)

    @cached_property
    def references(self) -> list[list[str]]:
        """The reference instructions of each item's path, tokenised likewise."""
        return [self.split.tokenised[path] for path in self.paths]

    @cached_property
    def ngrams(self) -> NgramScores:
        return self.split.ngrams.score(self.candidates, [self.split.numbers[p] for p in self.paths])

    @cached_property
    def directions(self) -> list[Directions]:
        """The direction phrases of each instruction, matched with its best reference's."""
        find = self.split.lexicon.find
        theirs = {path: list(map(find, self.split.tokenised[path])) for path in set(self.paths)}
        return [
            match_directions(find(text), theirs[path] or [[]])
            for text, path in zip(self.candidates, self.paths, strict=True)
        ]

    def columns(self) -> dict[str, Any]:
        """Return what a score file keeps of the predictions, whichever metrics are computed."""
        references, paths = self.split.references, self.paths
        found: dict[str, Any] = {"item": self.items, "path_id": paths}
        if references.episodes:
            episodes = [self.split.episodes[path] for path in paths]
            found |= {"scan": [e.scan for e in episodes], "path": [e.path for e in episodes]}
            found["heading"] = [episode.heading for episode in episodes]
            found["path_length"] = [self.split.metres.get(path) for path in paths]
            found["climb"] = [self.split.climbs.get(path) for path in paths]
        if self.routes:
            found["language"] = [references.instruction_languages.get(i, "en") for i in self.items]
            found["instruction"] = [references.instruction_texts.get(i) for i in self.items]
            return found | {"weight": np.ones(len(paths))}
        share = Counter(paths)
        return found | {
            "weight": [1 / share[path] for path in paths],
            "text": self.texts,
            "language": references.languages[:1] * len(paths),
            "tokens": self.candidates,
            "reference_texts": [references.texts[path] for path in paths],
            "candidate_phrases": [phrase_rows(d.said, d.matches) for d in self.directions],
            "reference_phrases": [phrase_rows(d.best, d.matches.values()) for d in self.directions],
        }

    def remarks(self) -> list[str]:
        """Say if predictions equal their references, which is seldom what was meant."""
        if self.routes:
            exact = self.split.metres and self.routes == [self.split.nodes[p] for p in self.paths]
            return ["Every route equals its reference path."] if exact else []
        copies = sum(map(list.__contains__, self.references, self.candidates))
        verb = "equals" if copies == 1 else "equal"
        return (
            [f"{copies:,} of {len(self.texts):,} candidates {verb} a reference."] if copies else []
        )
