"""The part of a split that a recipe is scored on."""

from collections import Counter
from collections.abc import Sequence

from wayword.features.episodes import Episode
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import load_split
from wayword.features.support.files import fingerprint
from wayword.workflows.recipe import Recipe


def sample_paths(episodes: Sequence[Episode], count: int, seed: int) -> list[str]:
    """Draw paths' ids, one from each house in turn. A greater ``count`` only adds to them.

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
