"""The part of a split that a recipe is scored on, and the file of its references."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wayword.features.episodes import Episode
from wayword.features.holdout import ASIDE
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.files import fingerprint
from wayword.features.support.locations import locate
from wayword.scoring.inputs.references import read_references, references_of
from wayword.scoring.subsets import read_subset, split_rows, wanted_ids
from wayword.workflows.recipe import Recipe


def sample_paths(episodes: Sequence[Episode], count: int, seed: int) -> list[str]:
    """Draw paths' ids, one from each scan in turn. A greater ``count`` only adds to them.

    The order is that of hashes, so it depends on neither the file's order nor the machine.
    """
    drawn: Counter[str] = Counter()
    places = {}
    for episode in sorted(episodes, key=lambda e: fingerprint(seed, e.scan, e.path_id)):
        places[episode.path_id] = drawn[episode.scan], fingerprint(seed, episode.scan)
        drawn[episode.scan] += 1
    return sorted(places, key=places.__getitem__)[:count]


def chosen_paths(recipe: Recipe, snapshot: Snapshot, split: str) -> list[str] | None:
    """Return the ids of a split's sample, or of what the store keeps of its file. None is all."""
    if sample := recipe.evaluate.sample:
        return sample_paths(load_split(snapshot, split), sample, recipe.evaluate.seed)
    if recipe.holdout.aside or snapshot.partition("episodes", split).meta.get("left_out"):
        return [episode.path_id for episode in load_split(snapshot, split)]
    return None


def split_file(
    recipe: Recipe, split: str, data: Path | None, snapshot: Snapshot | None = None
) -> Path:
    """Return the file that holds a split. That of the scans kept aside is the training split's.

    A derived split's is in the ``snapshot``.
    """
    if split in recipe.derived:
        assert snapshot is not None
        return snapshot.open("episodes", split) / recipe.derived[split].file
    if split == ASIDE and recipe.holdout.aside:
        split = recipe.holdout.train
    return locate(recipe.episodes[split], data)


def check_subset(recipe: Recipe, data: Path) -> None:
    """Refuse an ``evaluate.subset`` that would shrink, having items in no evaluated split."""
    if recipe.evaluate.subset is None or recipe.urbanwalk:  # whose splits are not files
        return
    file, splits = locate(recipe.evaluate.subset, data), recipe.evaluate.splits
    if recipe.derived.keys() & set(splits):
        raise WaywordError("evaluate.subset cannot cut a derived split. Set that split's count.")
    files = list(dict.fromkeys(split_file(recipe, split, data) for split in splits))
    if not all(path.exists() for path in (file, *files)):
        return  # The build and the evaluation say how to get them.
    subset = read_subset(file)
    rows = [row for path in files for row in split_rows(read_references(path))]
    if strays := subset.match(rows, of_routes=True).unmatched:
        whole = recipe.evaluate.subset if subset.references else "FILE"
        raise WaywordError(
            f"{strays:,} of the {len(subset.ids):,} items of {file} are not in {listing(splits)}. "
            "To score them all, leave out evaluate.subset, and make a split of a dataset's file "
            f"that has them: --set episodes.subset={whole} --set evaluate.splits=subset. Or add "
            "their splits to evaluate.splits, or take them out of the file."
        )


def chosen_items(
    recipe: Recipe, snapshot: Snapshot, split: str, data: Path | None
) -> dict[str, list[int]]:
    """Map each path that is scored to the places of its stored instructions that are."""
    episodes = load_split(snapshot, split)
    if recipe.evaluate.subset is None:
        paths = set(chosen_paths(recipe, snapshot, split) or (e.path_id for e in episodes))
        return {e.path_id: list(range(len(e.instructions))) for e in episodes if e.path_id in paths}
    file = locate(recipe.evaluate.subset, data)
    if recipe.urbanwalk:
        references = references_of(episodes)
    else:
        references = read_references(split_file(recipe, split, data))
    wanted, _ = wanted_ids(read_subset(file), references, of_routes=True)
    # A dataset's own ids are not in the store, so its instructions are found by their texts.
    texts: dict[str, set[str]] = {}
    for item in wanted:
        texts.setdefault(references.instruction_paths[item], set()).add(
            references.instruction_texts[item]
        )
    if lost := sorted(texts.keys() - {episode.path_id for episode in episodes}):
        raise WaywordError(
            f"{file} has the paths {listing(lost)}, which graphs.scans or holdout.aside leaves out "
            f"of {split}. Remove them."
        )
    # Where a path has one text twice, the subset may have only one of the two.
    unwanted = {pair for pair in references.instruction_texts.items() if pair[0] not in wanted}
    return {
        e.path_id: [
            k
            for k, text in enumerate(e.instructions)
            if text in texts[e.path_id] and (f"{e.path_id}_{k}", text) not in unwanted
        ]
        for e in episodes
        if e.path_id in texts
    }
