"""Which reference each prediction belongs to, and whether any is missing."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from wayword.features.errors import WaywordError, listing
from wayword.scoring.inputs.predictions import Predictions
from wayword.scoring.inputs.references import References


class Pairing(NamedTuple):
    paths: dict[str, str]
    """The path of each item, in an order that does not depend on the file's."""
    missing: list[str]


def _ordered(paths: dict[str, str]) -> dict[str, str]:
    return dict(
        sorted(paths.items(), key=lambda pair: (len(pair[1]), pair[1], len(pair[0]), pair[0]))
    )


def _refuse(
    predictions: Predictions,
    references: References,
    unknown: Collection[str],
    missing: Collection[str],
    noun: str,
) -> WaywordError:
    faults = []
    if unknown:
        faults.append(f"{len(unknown):,} ids name no {noun} there: {listing(unknown)}.")
    if missing:
        faults.append(f"{len(missing):,} {noun}s have no prediction: {listing(missing)}.")
    fix = (
        "Check that the split is the right one."
        if unknown
        else "Add them, or ask for a partial score with --partial."
    )
    return WaywordError(
        f"{predictions.source} does not match {references.file}. {' '.join(faults)} {fix}"
    )


def _by_prefix(items: Iterable[str], owners: dict[str, str]) -> dict[str, str]:
    found = {}
    for item in items:
        key = item
        # REVERIE's ids have three parts.
        while key not in owners and "_" in key:
            key = key.rpartition("_")[0]
        if key in owners:
            found[item] = owners[key]
    return found


def pair_texts(predictions: Predictions, references: References, partial: bool) -> Pairing:
    """An id is a path's, or ``<path_id>_<k>`` for any k, or an RxR instruction's."""
    items = predictions.texts
    paths = _by_prefix(items, {path: path for path in references.texts})
    if references.instruction_paths and predictions.id_field != "path_id":
        other = _by_prefix(items, references.instruction_paths)

        def fit(reading: dict[str, str]) -> tuple[int, bool]:
            return len(reading), len(set(reading.values())) == len(references.texts)

        if predictions.id_field == "instruction_id" or fit(other) > fit(paths):
            paths = other
        elif fit(other) == fit(paths) and other != paths and len(paths) == len(items):
            raise WaywordError(
                f"The ids of {predictions.source} are ambiguous: in {references.file} they could "
                "be paths or instructions. Name their field path_id or instruction_id."
            )
    covered = set(paths.values())
    unknown = [item for item in items if item not in paths]
    missing = [path for path in references.texts if path not in covered]
    if unknown or (missing and not partial):
        raise _refuse(predictions, references, unknown, missing, "path")
    return Pairing(_ordered(paths), missing)


def pair_routes(predictions: Predictions, references: References, partial: bool) -> Pairing:
    """An id is an instruction's. As on the leaderboard, R2R's fourth instructions are optional."""
    if not references.episodes:
        raise WaywordError(
            f"{predictions.source} holds routes, and {references.file} has none to compare."
        )
    known, optional = dict(references.instruction_paths), set()
    if not known:
        for path, texts in references.texts.items():
            known.update({f"{path}_{k}": path for k in range(len(texts))})
            if len(texts) == 4:
                optional.add(f"{path}_3")
    unknown = [item for item in predictions.routes if item not in known]
    missing = [item for item in known if item not in predictions.routes and item not in optional]
    if unknown or (missing and not partial):
        raise _refuse(predictions, references, unknown, missing, "instruction")
    return Pairing(_ordered({item: known[item] for item in predictions.routes}), missing)
