"""Which reference each prediction belongs to, and whether any is missing."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from wayword.features.support.errors import WaywordError, listing
from wayword.features.text import script_of
from wayword.scoring.inputs.ids import Ids, Reading, Target
from wayword.scoring.inputs.predictions import Predictions
from wayword.scoring.inputs.references import References


@dataclass(frozen=True)
class Pairing:
    """Predictions with what each is for. Routes are named by the dataset's own ids."""

    predictions: Predictions
    targets: Reading
    """In the order given. An id that the dataset lacks has none."""

    @property
    def unknown(self) -> list[str]:
        given = self.predictions.routes or self.predictions.texts
        return [item for item in given if item not in self.targets]

    def only(self, items: Collection[str]) -> "Pairing":
        given, kept = self.predictions, set(items)
        texts = {item: text for item, text in given.texts.items() if item in kept}
        routes = {item: route for item, route in given.routes.items() if item in kept}
        targets = {item: target for item, target in self.targets.items() if item in kept}
        return Pairing(replace(given, texts=texts, routes=routes), targets)


def _reading(predictions: Predictions, ids: Ids) -> Reading:
    """Return the way of reading the ids that finds the most, if no other one differs from it."""
    items = predictions.routes or predictions.texts
    best, *others = ids.readings(items, predictions.id_field, bool(predictions.routes))
    differ = (not other[item].agrees(best[item]) for other in others for item in other)
    if len(best) == len(items) and any(differ):
        kinds = "episodes" if predictions.routes else "paths"
        field = "episode_id" if predictions.routes else "path_id"
        raise WaywordError(
            f"The ids of {predictions.source} are ambiguous: in {ids.references.file} they could "
            f"be {kinds} or instructions. Give them in a field named {field} or instruction_id."
        )
    for item, named in predictions.paths.items():
        if item in best and not f"{best[item].path}_".startswith(f"{named}_"):
            raise WaywordError(
                f"{predictions.source}: the id {item} belongs to path {best[item].path}, and its "
                f"path_id is {named}. Say which is right with --id-column."
            )
    return best


def pair(predictions: Predictions, ids: Ids) -> Pairing:
    """A route's id is an instruction's. A text's may be a path's, or any ``<path_id>_<k>``."""
    references = ids.references
    if predictions.routes and not (references.episodes or references.instructions):
        raise WaywordError(
            f"{predictions.source} holds routes, and {references.file} has none to compare."
        )
    found = _reading(predictions, ids)
    if not predictions.routes:
        return Pairing(predictions, found)
    names = {item: item for item in predictions.routes}
    names |= {item: str(target.instruction) for item, target in found.items()}
    if repeated := [name for name, count in Counter(names.values()).items() if count > 1]:
        raise WaywordError(
            f"{predictions.source} has two routes for instruction {listing(repeated)}. Keep one."
        )
    remarks = predictions.remarks
    if ids.numbered and any(item != name for item, name in names.items()):
        remarks += ("The ids number each path's rows from 0, and are not the dataset's own.",)
    renamed = replace(
        predictions,
        routes={names[item]: route for item, route in predictions.routes.items()},
        records={names[item]: record for item, record in predictions.records.items()},
        remarks=remarks,
        renamed={item: name for item, name in names.items() if item != name},
    )
    return Pairing(renamed, {names[item]: target for item, target in found.items()})


def language_of(target: Target, text: str | None, references: References) -> str:
    """Return its instruction's language. A text for a whole path goes by its script."""
    if len(references.languages) == 1:
        return references.languages[0]
    if target.instruction:
        return references.instruction_languages[target.instruction]
    script = script_of(text or "")
    found = [language for language, own in references.scripts.items() if own == script]
    if len(found) == 1:
        return found[0]
    if "en" in references.languages and script in (None, references.scripts["en"]):
        return "en"
    raise WaywordError(
        f"The text for path {target.path} could be in {' or '.join(references.languages)}, and is "
        f"scored against one language of {references.file}. Put the ids under instruction_id."
    )


def by_language(pairing: Pairing, references: References) -> dict[str, list[str]]:
    """Return the ids of the predictions in each language."""
    found: dict[str, list[str]] = {}
    for item, target in pairing.targets.items():
        language = language_of(target, pairing.predictions.texts.get(item), references)
        found.setdefault(language, []).append(item)
    return dict(sorted(found.items()))


def missing_ids(
    pairing: Pairing, references: References, wanted: Collection[str] | None, partial: bool
) -> list[str]:
    """Return what has no prediction, among the ``wanted`` instructions or paths if any are named.

    That is an error unless the score may be ``partial``, and an unknown id always is.
    """
    if pairing.predictions.routes:
        noun, covered = "instruction", pairing.targets.keys() | references.optional
        known: Collection[str] = references.instruction_paths
    else:
        noun, covered = "path", {target.path for target in pairing.targets.values()}
        known = references.texts
    missing = [name for name in known if name not in covered and (wanted is None or name in wanted)]
    unknown, faults = pairing.unknown, []
    if not unknown and (partial or not missing):
        return missing
    if unknown:
        faults.append(f"{len(unknown):,} ids name no {noun} there: {listing(unknown)}.")
    if missing:
        faults.append(f"{len(missing):,} {noun}s have no prediction: {listing(missing)}.")
    if not unknown:
        fix = "Add them, or ask for a partial score with --partial."
    elif pairing.predictions.routes and all(item in references.texts for item in unknown):
        fix = "Those are paths' ids. A route follows one instruction, so give it that one's id."
    elif missing:
        fix = "Check that the split is the right one."
    else:
        fix = f"To score a larger run on these {noun}s alone, give that file as --subset too."
    raise WaywordError(
        f"{pairing.predictions.source} does not match {references.file}. {' '.join(faults)} {fix}"
    )
