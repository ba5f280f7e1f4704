"""Which reference each prediction belongs to, and whether any is missing."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from wayword.features.support.errors import WaywordError, listing
from wayword.scoring.inputs.predictions import Predictions
from wayword.scoring.inputs.references import References


class Pairing(NamedTuple):
    paths: dict[str, str]
    """The path of each item, in the order given."""
    missing: list[str]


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


def _checked(predictions: Predictions, paths: dict[str, str], missing: list[str]) -> Pairing:
    """Refuse a record whose id belongs to one path, while its path_id names another."""
    for item, named in predictions.paths.items():
        if item in paths and not f"{paths[item]}_".startswith(f"{named}_"):
            raise WaywordError(
                f"{predictions.source}: the id {item} belongs to path {paths[item]}, and its "
                f"path_id is {named}. Say which is right with --id-column."
            )
    return Pairing(paths, missing)


def by_instruction_id(predictions: Predictions, references: References) -> Predictions:
    """Rename the routes that have HAMT's ids for RxR, ``<path_id>_<instruction_id>``."""
    joined = {f"{path}_{name}": name for name, path in references.instructions.items()}
    names = [
        item if item in references.instructions else joined.get(item, item)
        for item in predictions.routes
    ]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise WaywordError(
            f"{predictions.source} has two routes for instruction {listing(repeated)}. Keep one."
        )
    renamed = dict(zip(predictions.routes, names, strict=True))
    return replace(
        predictions,
        routes={renamed[item]: route for item, route in predictions.routes.items()},
        records={renamed[item]: record for item, record in predictions.records.items()},
    )


def by_language(predictions: Predictions, references: References) -> list[Predictions]:
    """Divide texts that are named by instruction among their languages. Others stay whole."""
    parts: dict[str | None, dict[str, str]] = {}
    if predictions.id_field == "instruction_id":
        for item, text in predictions.texts.items():
            parts.setdefault(references.instruction_languages.get(item), {})[item] = text
    if len(parts) < 2 or None in parts:
        return [predictions]
    return [replace(predictions, texts=parts[language]) for language in sorted(map(str, parts))]


def languages_of(predictions: Predictions, references: References) -> list[str]:
    """Return the languages of RxR that predictions are for. A text has references in only one."""
    given = predictions.routes or predictions.texts
    found = sorted({e.language for e in references.entries if e.instruction_id in given})
    if predictions.routes:
        return found or references.languages
    if predictions.id_field != "instruction_id" or not found:
        found = ["en"] if "en" in references.languages else references.languages
    if len(found) > 1:
        raise WaywordError(
            f"{predictions.source} could be in {' or '.join(found)}, and a text is scored against "
            "one language. Put the ids under instruction_id, and use `wayword score` or "
            "Scorer.by_language."
        )
    return found


def pair_texts(predictions: Predictions, references: References, partial: bool) -> Pairing:
    """An id is a path's, or ``<path_id>_<k>`` for any k, or an RxR instruction's."""
    items = predictions.texts
    paths = _by_prefix(items, {path: path for path in references.texts})
    if references.instructions and predictions.id_field != "path_id":
        other = _by_prefix(items, references.instructions)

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
    return _checked(predictions, paths, missing)


def pair_routes(predictions: Predictions, references: References, partial: bool) -> Pairing:
    """An id is an instruction's. As on the leaderboard, R2R's fourth instructions are optional."""
    if not (references.episodes or references.instructions):
        raise WaywordError(
            f"{predictions.source} holds routes, and {references.file} has none to compare."
        )
    known = references.instruction_paths
    fourths = references.texts.items() if references.layout.fourth_optional else ()
    optional = {f"{path}_3" for path, texts in fourths if len(texts) == 4}
    unknown = [item for item in predictions.routes if item not in known]
    missing = [item for item in known if item not in predictions.routes and item not in optional]
    if unknown or (missing and not partial):
        raise _refuse(predictions, references, unknown, missing, "instruction")
    return _checked(predictions, {item: known[item] for item in predictions.routes}, missing)


def paths_of(items: Sequence[str], references: References) -> list[str]:
    """Return the path of each id, be that a path's or an instruction's."""
    own, texts, found = references.instructions, references.texts, []
    for item in items:
        path = next((p for p in (item, item.rpartition("_")[0]) if p in texts), None)
        if path and own.get(item, path) != path:
            raise WaywordError(
                f"In {references.file}, {item} is a path and another path's instruction. Give "
                "the ids as <path_id>_0."
            )
        if (path := path or own.get(item)) is None:
            raise WaywordError(f"{references.file} has no path or instruction {item}.")
        found.append(path)
    return found
