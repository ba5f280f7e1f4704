"""Recorded scorings, cut down to a subset so that tables and comparisons can take them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from wayword.features.support.errors import WaywordError
from wayword.features.support.files import fingerprint
from wayword.scoring.result import Result
from wayword.scoring.signatures import OWN_PART
from wayword.scoring.storage.evaluation_protocol import protocol_of, settings_in
from wayword.scoring.storage.tables import Scoring
from wayword.scoring.subsets import read_subset, restricted

log = logging.getLogger(__name__)

_SHOWN_BY_ITEMS = {"refs", "graphs", "instructions", "subset"}
_SHOWN_BY_ITEMS |= {f"{OWN_PART}turns", f"{OWN_PART}instructions"}
"""The digests of a signature for which the items themselves can stand. Goals are not among them."""


@dataclass(frozen=True, kw_only=True)
class _SubsetScoring(Scoring):
    """A scoring that has its file's name and origin, and the values of a subset."""

    whole: Scoring
    result: Result = field(compare=False)

    @property
    def tag(self) -> str:
        return self.whole.tag

    @property
    def about_references(self) -> str:
        return " ".join(filter(None, (super().about_references, *self.result.remarks)))

    def load(self) -> Result:
        return self.result


def _cut(whole: Scoring, result: Result) -> _SubsetScoring:
    own = ("dataset", "split", "signature", "missing", "metrics", "counts", "references")
    values = vars(whole) | {name: getattr(result, name) for name in own}
    return _SubsetScoring(**values, whole=whole, result=result)


def _task(cut: _SubsetScoring) -> str:
    """Digest what a scoring's items were asked and judged by, whichever file they came from."""
    protocol = protocol_of(cut.signature)
    digests = settings_in(cut.signature).items() - settings_in(protocol).items()
    unseen = sorted(part for part in digests if part[0] not in _SHOWN_BY_ITEMS)
    asked = ["item", "instruction"] if cut.kind == "routes" else ["reference_texts", "turns"]
    rows = cut.result.items.select(["path_id", "scan", "path", "path_length", *asked]).to_pylist()
    return fingerprint(protocol, unseen, sorted(set(map(fingerprint, rows))))


def _as_if_cut_from(cut: _SubsetScoring, widest: _SubsetScoring) -> _SubsetScoring:
    """Label a scoring of another file of references as one that holds the very same items."""
    if settings_in(cut.signature).get("refs") == settings_in(widest.signature).get("refs"):
        return cut
    items = cut.result.items
    if "cider" in cut.metrics:
        log.warning("The CIDEr of %s has another file's weights, and is left out.", cut.run)
        items = items.drop_columns("cider")
    labels = {n: getattr(widest, n) for n in ("dataset", "split", "signature", "references")}
    return _cut(cut.whole, replace(cut.result, items=items, **labels))


def on_subset(sides: Sequence[Sequence[Scoring]], file: Path) -> list[list[Scoring]]:
    """Cut each list of scorings down to a file's subset, leaving out those of other splits.

    A list of which nothing would be left is refused.
    """
    subset = read_subset(file)
    cuts: list[list[_SubsetScoring]] = []
    for side in sides:
        cuts.append(kept := [])
        refusals = []
        for scoring in side:
            try:
                kept.append(_cut(scoring, restricted(scoring.load(), subset)))
            except WaywordError as error:
                refusals.append(f"{scoring.run} on {scoring.split}: {error}")
        if not kept:
            raise WaywordError(refusals[0])
        for refusal in refusals:
            log.info("Left out %s", refusal)
    tasks = {cut.file: _task(cut) for side in cuts for cut in side}
    by_size = sorted(chain(*cuts), key=lambda cut: max(cut.whole.counts.values(), default=0))
    widest = {tasks[cut.file]: cut for cut in by_size}
    return [[_as_if_cut_from(cut, widest[tasks[cut.file]]) for cut in side] for side in cuts]
