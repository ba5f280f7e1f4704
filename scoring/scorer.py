"""The scorer of one split: make it once, and call it on each set of predictions."""

import copy
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, cast

from wayword.features.errors import WaywordError, listing
from wayword.features.files import fingerprint
from wayword.features.locations import Place, locate
from wayword.features.navgraph import GraphFolder
from wayword.scoring.directions import load_lexicon
from wayword.scoring.inputs.fields import Kind
from wayword.scoring.inputs.pairing import by_instruction_id, languages_of, pair_routes, pair_texts
from wayword.scoring.inputs.predictions import (
    Predictions,
    ReadOptions,
    parse_predictions,
    read_predictions,
)
from wayword.scoring.inputs.references import References, read_references
from wayword.scoring.metrics import ROUTE, TEXT, metric_names
from wayword.scoring.protocols import Protocol
from wayword.scoring.result import Result, fields_read, id_order, item_table, predictions_digest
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
        self._languages: dict[str, References] = {}
        self._texts: dict[str, TextScorer] = {}
        self._routes: dict[str, RouteScorer] = {}

    def _references_for(self, given: Predictions) -> tuple[str, References]:
        """Return the references in the predictions' languages, under a key for their scorers."""
        whole = self.references
        if len(whole.languages) < 2:
            return "", whole
        if (key := "+".join(languages_of(given, whole))) not in self._languages:
            self._languages[key] = whole.in_languages(key.split("+"))
        return key, self._languages[key]

    def _text_scorer(self, key: str, references: References) -> TextScorer:
        if key not in self._texts:
            lexicon = load_lexicon(self._lexicon, self._protocol)
            self._texts[key] = TextScorer(references, self._protocol, lexicon, self._graphs)
        return self._texts[key]

    def _route_scorer(self, key: str, references: References) -> RouteScorer:
        if self._graphs is None:
            raise WaywordError(
                "Routes need the navigation graphs. Name their folder with --graphs."
            )
        if key not in self._routes:
            self._routes[key] = RouteScorer(references, self._graphs)
        return self._routes[key]

    def _read(self, given: Scorable, options: ReadOptions | None, kind: Kind | None) -> Predictions:
        how = options or ReadOptions(), self.references, kind
        if isinstance(given, str | os.PathLike) or hasattr(given, "read_bytes"):
            found = read_predictions(locate(cast(Place, given)), *how)
        else:
            found = parse_predictions(given, "The input", *how)
        return by_instruction_id(found, self.references) if self.references.instructions else found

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
        """Score predictions, giving items in their order. Without ``partial`` none may be missing.

        A metric that does not apply, or whose tool is missing, such as SPICE without Java, is
        logged and left out of ``Result.metrics``, with its reason in ``Result.skipped``.
        """
        kind: Kind | None = None
        if self._metrics:
            kind = "routes" if self._metrics[0] in ROUTE else "instructions"
        given = self._read(predictions, options, kind)
        wanted, (key, references) = self._wanted(given), self._references_for(given)
        items, missing = (pair_routes if given.routes else pair_texts)(given, references, partial)
        scorer = (self._route_scorer if given.routes else self._text_scorer)(key, references)
        skipped = {name: why for name, why in scorer.inapplicable.items() if name in wanted}
        columns, unavailable = scorer.score(given, items, [n for n in wanted if n not in skipped])
        skipped |= unavailable
        for reason in dict.fromkeys(skipped.values()):
            names = [name for name in wanted if skipped.get(name) == reason]
            log.warning("Not computed: %s. %s", ", ".join(names), reason)
        signature = scorer.signature(columns)
        if missing:
            signature += f"|partial:{fingerprint(sorted(missing))[:8]}"
        columns |= {"item": list(items), "path_id": list(items.values())}
        if references.episodes:
            episodes = [references.episodes[path] for path in items.values()]
            columns |= {"scan": [e.scan for e in episodes], "path": [e.path for e in episodes]}
        remarks = scorer.remarks(columns)
        if key and references.languages != self.references.languages:
            remarks.append(f"Only the dataset's instructions in {key} count.")
        for remark in remarks:
            log.warning("%s: %s", given.source, remark)
        return Result(
            references.dataset,
            references.split,
            signature,
            predictions_digest(items, columns["route" if given.routes else "text"]),
            item_table(columns),
            len(missing),
            skipped,
            unavailable=tuple(unavailable),
            fields={"id": given.id_field, "prediction": given.field},
            remarks=tuple(remarks),
        )

    def following(self, instructions: Scorable, *, options: ReadOptions | None = None) -> "Scorer":
        """Return a scorer of routes, for the same paths with these instructions as their own."""
        given = self._read(instructions, options, "instructions")
        _, references = self._references_for(given)
        if given.routes or not references.episodes:
            raise WaywordError(
                f"To be followed, {given.source} must hold instructions, and {references.file} "
                "their routes."
            )
        texts: dict[str, tuple[str, ...]] = dict.fromkeys(references.texts, ())
        paths = pair_texts(given, references, partial=False).paths
        for item in sorted(paths, key=id_order):
            texts[paths[item]] += (given.texts[item],)
        episodes = {p: replace(e, instructions=texts[p]) for p, e in references.episodes.items()}
        log.info("%s", fields_read({"id": given.id_field, "prediction": given.field}))
        other = copy.copy(self)
        other.references = replace(references, texts=texts, episodes=episodes, instructions={})
        other._languages, other._texts, other._routes = {}, {}, {}
        return other

    def submission(
        self, routes: Scorable, *, options: ReadOptions | None = None
    ) -> list[dict[str, Any]]:
        """Check routes as the leaderboard does, and return them in its layout."""
        given = self._read(routes, options, "routes")
        if not given.routes:
            raise WaywordError(
                f"{given.source} holds instructions, and the leaderboard takes routes."
            )
        if self.references.benchmark != "R2R":
            raise WaywordError(
                f"{self.references.file} is {self.references.benchmark}'s, and R2R's leaderboard "
                "layout would lose its chosen objects. Submit the file as it is."
            )
        key, references = self._references_for(given)
        items = pair_routes(given, references, partial=False).paths
        log.info("%s", fields_read({"id": given.id_field, "prediction": given.field}))
        return self._route_scorer(key, references).submission(given, items)

    def close(self) -> None:
        """Stop SPICE's JVM, which otherwise waits for the next call."""
        for scorer in self._texts.values():
            scorer.spice.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
