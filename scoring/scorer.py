"""The scorer of one split: make it once, and call it on each set of predictions."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

from wayword.features.errors import WaywordError, listing
from wayword.features.files import fingerprint
from wayword.features.locations import Place, locate
from wayword.features.navgraph import GraphFolder
from wayword.scoring.directions import load_lexicon
from wayword.scoring.inputs.pairing import pair_routes, pair_texts
from wayword.scoring.inputs.predictions import (
    Predictions,
    ReadOptions,
    parse_predictions,
    read_predictions,
)
from wayword.scoring.inputs.references import read_references
from wayword.scoring.metrics import ROUTE, TEXT, metric_names
from wayword.scoring.protocols import Protocol
from wayword.scoring.result import Result, item_table
from wayword.scoring.route_scorer import RouteScorer
from wayword.scoring.text_scorer import TextScorer

log = logging.getLogger(__name__)

Scorable = Place | Mapping[Any, Any] | Sequence[Mapping[str, Any]]
"""A file, a mapping from id to text or route, or a list of records."""


class Scorer:
    """Scores instructions or routes against the references in ``dataset``.

    Args:
        dataset: The split's file, such as ``R2R_val_unseen.json``.
        graphs: The folder of connectivity files. Routes and ``turn_accuracy`` need it.
        metrics: Names, as a list or joined by commas. By default, all that apply.
        protocol: How texts are tokenised: ``r2r`` or ``coco``.
        lexicon: The direction phrases: ``r2r``, ``urbanwalk`` or a TOML file.
        split: The split's name, if the file's name does not give it.
    """

    def __init__(
        self,
        dataset: Place,
        *,
        graphs: Place | None = None,
        metrics: str | Iterable[str] | None = None,
        protocol: Protocol = "r2r",
        lexicon: Place = "r2r",
        split: str | None = None,
    ) -> None:
        if protocol not in ("r2r", "coco"):
            raise WaywordError(f"The protocol is r2r or coco, not {protocol!r}.")
        self._metrics = None if metrics is None else metric_names(metrics)
        references = read_references(locate(dataset))
        self.references = replace(references, split=split or references.split)
        self._graphs = None if graphs is None else GraphFolder(locate(graphs))
        self._protocol, self._lexicon = protocol, str(locate(lexicon))

    @cached_property
    def _texts(self) -> TextScorer:
        lexicon = load_lexicon(self._lexicon, self._protocol)
        return TextScorer(self.references, self._protocol, lexicon, self._graphs)

    @cached_property
    def _routes(self) -> RouteScorer:
        if self._graphs is None:
            raise WaywordError(
                "Routes need the navigation graphs. Name their folder with --graphs."
            )
        return RouteScorer(self.references, self._graphs)

    def _read(self, given: Scorable, options: ReadOptions | None) -> Predictions:
        options = options or ReadOptions()
        if isinstance(given, str | os.PathLike) or hasattr(given, "read_bytes"):
            return read_predictions(locate(cast(Place, given)), options, self.references)
        return parse_predictions(given, "The input", options, self.references)

    def _wanted(self, predictions: Predictions) -> list[str]:
        kind, names = ("routes", ROUTE) if predictions.routes else ("instructions", TEXT)
        judges_turns = self._graphs is not None and bool(self.references.episodes)
        if self._metrics is None:
            return [name for name in names if name != "turn_accuracy" or judges_turns]
        if wrong := [name for name in self._metrics if name not in names]:
            raise WaywordError(
                f"{predictions.source} holds {kind}, which have no {listing(wrong)}."
            )
        if "turn_accuracy" in self._metrics and not judges_turns:
            raise WaywordError(
                "turn_accuracy needs a dataset with routes, and their graphs (--graphs)."
            )
        return list(self._metrics)

    def __call__(
        self, predictions: Scorable, *, partial: bool = False, options: ReadOptions | None = None
    ) -> Result:
        """Score predictions. They must cover the split, unless ``partial`` is set.

        A metric whose tool is missing, such as SPICE without Java, is logged and left out of
        ``Result.metrics``, with its reason in ``Result.skipped``.
        """
        given = self._read(predictions, options)
        wanted = self._wanted(given)
        references = self.references
        content: list[Any]
        if given.routes:
            items, missing = pair_routes(given, references, partial)
            columns, signature = self._routes.score(given, items), self._routes.signature
            columns = {k: v for k, v in columns.items() if k in wanted or k not in ROUTE}
            reason = f"{references.file} holds no goals. The routes are valid, and can be exported."
            skipped = {} if self._routes.has_goals else {n: reason for n in wanted if n != "pl"}
            content = columns["route"]
        else:
            items, missing = pair_texts(given, references, partial)
            columns, skipped = self._texts.score(given.texts, items, wanted)
            signature, content = self._texts.signature, columns["text"]
        for reason in dict.fromkeys(skipped.values()):
            names = [name for name in wanted if skipped.get(name) == reason]
            log.warning("Not computed: %s. %s", ", ".join(names), reason)
        if missing:
            signature += f"|partial:{fingerprint(sorted(missing))[:8]}"
        columns |= {"item": list(items), "path_id": list(items.values())}
        if references.episodes:
            episodes = [references.episodes[path] for path in items.values()]
            columns |= {"scan": [e.scan for e in episodes], "path": [e.path for e in episodes]}
        digest = fingerprint(list(items), content)
        table = item_table(columns)
        return Result(
            references.dataset, references.split, signature, digest, table, len(missing), skipped
        )

    def following(self, instructions: Scorable, *, options: ReadOptions | None = None) -> "Scorer":
        """Return a scorer of routes, for the same paths with these instructions as their own."""
        given, references = self._read(instructions, options), self.references
        if given.routes or not references.episodes:
            raise WaywordError(
                f"To be followed, {given.source} must hold instructions, and {references.file} "
                "their routes."
            )
        texts: dict[str, tuple[str, ...]] = dict.fromkeys(references.texts, ())
        for item, path in pair_texts(given, references, partial=False).paths.items():
            texts[path] += (given.texts[item],)
        episodes = {p: replace(e, instructions=texts[p]) for p, e in references.episodes.items()}
        other = copy.copy(self)
        other.references = replace(references, texts=texts, episodes=episodes, instruction_paths={})
        for cached in ("_texts", "_routes"):
            vars(other).pop(cached, None)
        return other

    def submission(
        self, routes: Scorable, *, options: ReadOptions | None = None
    ) -> list[dict[str, Any]]:
        """Check routes as the leaderboard does, and return them in its layout."""
        given = self._read(routes, options)
        if not given.routes:
            raise WaywordError(
                f"{given.source} holds instructions, and the leaderboard takes routes."
            )
        items = pair_routes(given, self.references, partial=False).paths
        return self._routes.submission(given, items)

    def close(self) -> None:
        """Stop SPICE's JVM, which otherwise waits for the next call."""
        if "_texts" in vars(self):
            self._texts.spice.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
