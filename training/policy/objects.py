"""The candidate objects at each viewpoint, as a policy is shown them when it must name one."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import COLUMNS, VIEWS, Ints
from wayword.features.store.candidates import Row, candidate_objects
from wayword.features.store.snapshots import Snapshot
from wayword.features.text import PAD, Vocabulary
from wayword.training.policy.environment import Environment
from wayword.training.policy.settings import ObjectInputs

BOX = 7
"""How many numbers describe an object's box."""
_WORDS = 4
_WIDTH, _HEIGHT = 640, 480
"""The pixels of the views in which the boxes were drawn."""


class VisibleObjects(NamedTuple):
    """The up to O objects that each of B agents can see from where it stands."""

    valid: Tensor
    """(B, O): false at padding."""
    box: Tensor
    """(B, O, 7): in the view where each is largest, its centre's x and y from -1 to 1, its shares
    of the width and height, the root of its area, the view's row less 1, and log(its views)."""
    image: Tensor
    """(B, O, D): that view's features."""
    words: Tensor
    """(B, O, 4): tokens of the labels detected over its box, or of its true name. 0 is padding."""
    weights: Tensor
    """(B, O, 4): each detection's score times its overlap with the box, or 1 for a true name."""


def _box_features(largest: Row, views: int) -> list[float]:
    x1, y1, x2, y2 = largest["box"]
    width, height = (x2 - x1) / _WIDTH, (y2 - y1) / _HEIGHT
    centre = [(x1 + x2) / _WIDTH - 1, (y1 + y2) / _HEIGHT - 1]
    size = [width, height, math.sqrt(width * height)]
    return [*centre, *size, largest["view"] // COLUMNS - 1, math.log(views)]


def _weighted_words(labels: Sequence[tuple[str, float]]) -> list[tuple[str, float]]:
    """Return the words of weighted labels, weightiest first. A label's aliases are left out."""
    words: dict[str, float] = {}
    for label, weight in sorted(labels, key=lambda pair: -pair[1]):
        for word in re.findall(r"[^\W_]+", label.lower().partition(",")[0]) if weight else ():
            words.setdefault(word, weight)
    return list(words.items())[:_WORDS]


class ObjectTable:
    """The objects of an environment's viewpoints. ``ids`` lists each row's, by their slots."""

    def __init__(
        self,
        snapshot: Snapshot,
        environment: Environment,
        vocabulary: Vocabulary,
        inputs: ObjectInputs,
    ) -> None:
        self._world = world = environment.world
        found = candidate_objects(snapshot, world.graphs, inputs == "detections")
        seen = [found.get(place, []) for place in world.rows]
        self.ids = [[candidate.id for candidate in own] for own in seen]

        shape = len(self.ids), max(1, *map(len, self.ids))
        valid, views = np.zeros(shape, bool), np.zeros(shape, np.int64)
        boxes, weights = (np.zeros((*shape, size), np.float32) for size in (BOX, _WORDS))
        words = np.full((*shape, _WORDS), PAD)
        for row, own in enumerate(seen):
            for slot, (_, largest, count, detected) in enumerate(own):
                at = row, slot
                valid[at], views[at] = True, largest["view"]
                boxes[at] = _box_features(largest, count)
                labels = [(largest["name"], 1.0)] if inputs == "names" else detected
                for place, (word, weight) in enumerate(_weighted_words(labels)):
                    words[at][place], weights[at][place] = vocabulary.encode([word])[0], weight
        tables = valid, boxes, views, words, weights
        self._tables = [torch.from_numpy(values).to(environment.device) for values in tables]

    def at(self, row: Tensor, sign: Tensor | None = None) -> VisibleObjects:
        """Return the objects at some rows (B,). ``sign`` (B,) is -1 in a mirror."""
        valid, box, view, words, weights = (table.index_select(0, row) for table in self._tables)
        if sign is not None:
            box[..., 0] *= sign[:, None]
        views = (VIEWS * row[:, None] + view).flatten()
        image = self._world.features.flatten(0, 1).index_select(0, views).unflatten(0, view.shape)
        return VisibleObjects(valid, box, image.float(), words, weights)

    def slots(self, episodes: Sequence[Episode], targets: Mapping[str, str]) -> Ints:
        """Return each target's slot at its route's end, or -1 if none is seen there."""
        slots = np.full(len(episodes), -1)
        for number, episode in enumerate(episodes):
            seen = self.ids[self._world.rows[episode.scan, episode.path[-1]]]
            if targets.get(episode.path_id) in seen:
                slots[number] = seen.index(targets[episode.path_id])
        return slots
