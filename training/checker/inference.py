"""A trained checker, on any store with the kind of views that it was trained on."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

from wayword.features.episodes import Episode
from wayword.features.store.reader import StoreReader
from wayword.features.store.snapshots import Snapshot
from wayword.features.support.errors import WaywordError, listing
from wayword.features.text import tokenize
from wayword.scoring.verdicts import Verdict
from wayword.training.checker.judging import Judge
from wayword.training.checker.routes import Scenery
from wayword.training.checker.settings import CheckerSettings
from wayword.training.loaded import LoadedModel, given_episodes

_ROUTES = 1024
"""The most routes whose views are held at once."""


class StoreChecker:
    """A checker with the store that it reads. It is the scorer's ``Checking``."""

    def __init__(self, checker: "TrainedChecker", snapshot: Snapshot) -> None:
        self._checker, self._snapshot = checker, checker.reads(snapshot)
        self._scenery = Scenery(self._snapshot)
        self._judge = Judge(checker.model, checker.vocabulary)

    def identity(self, scans: Collection[str]) -> str:
        return self._checker.identity(self._snapshot, sorted(scans))

    def __call__(
        self, routes: Sequence[Episode], texts: Sequence[Sequence[str]], suggest: bool = True
    ) -> list[list[Verdict]]:
        """Judge each route's texts. A route is read once, and so is each different text."""
        if len(texts) != len(routes) or any(isinstance(group, str) for group in texts):
            raise WaywordError('Give a list of texts for each route, as in [["Turn left."]].')
        if routes and all(len(route.path) == 1 for route in routes):
            raise WaywordError(
                f"Paths {listing(route.path_id for route in routes)} have only their starts, as in "
                "a test split. Give whole routes to check instructions against."
            )
        verdicts = []
        for first in range(0, len(routes), _ROUTES):
            groups = texts[first : first + _ROUTES]
            steps = [self._scenery.steps(route) for route in routes[first : first + _ROUTES]]
            distinct = [list(dict.fromkeys(group)) for group in groups]
            judged = self._judge(steps, [list(map(tokenize, own)) for own in distinct], suggest)
            for group, own, found in zip(groups, distinct, judged, strict=True):
                of_text = dict(zip(own, found, strict=True))
                verdicts.append([of_text[text] for text in group])
        return verdicts


class TrainedChecker(LoadedModel[CheckerSettings]):
    """What ``wayword.load`` gives for a checker. It computes in float32."""

    family = CheckerSettings

    @cached_property
    def _on(self) -> dict[tuple[str, str], StoreChecker]:
        return {}

    def on(self, store: StoreReader | Snapshot) -> StoreChecker:
        """Return what a ``Scorer`` takes as its checker. It also judges many texts of a route."""
        snapshot = store.snapshot if isinstance(store, StoreReader) else store
        key = str(snapshot.store.root), snapshot.id
        if key not in self._on:
            self._on[key] = StoreChecker(self, snapshot)
        return self._on[key]

    def check_many(self, store: StoreReader, items: Iterable[Any]) -> list[Verdict]:
        """Judge items that are each a tuple of :meth:`check`'s arguments, or a mapping of them."""
        names = "scan", "path", "heading", "instruction"
        episodes = given_episodes(store, items, names, empty=True)
        return [found for (found,) in self.on(store)(episodes, [e.instructions for e in episodes])]

    def check(
        self, store: StoreReader, scan: str, path: Sequence[str], heading: float, instruction: str
    ) -> Verdict:
        """Judge an instruction for a route. ``heading`` is the first one, in radians."""
        return self.check_many(store, [(scan, path, heading, instruction)])[0]
