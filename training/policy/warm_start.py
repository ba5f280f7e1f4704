"""Starting a policy from one that was trained on other instructions."""

from pathlib import Path
from typing import Any

import torch

from wayword.training.engine.checkpoints import (
    ModelCard,
    another_shape,
    check_word_vectors,
    load_checkpoint,
)
from wayword.training.policy.interface import BasePolicy

_FOR_OBJECTS = "namer.", "object_count."


def start_from(path: Path, card: ModelCard, model: BasePolicy[Any, Any]) -> None:
    """Give a new policy a checkpoint's weights.

    A word that both know takes its trained rows, and a new word keeps its first ones. So do the
    layers for objects, if the checkpoint lacks them.
    """
    theirs, state = load_checkpoint(path)
    check_word_vectors(path, theirs, card.glove_width)
    old_ids = {word: number for number, word in enumerate(theirs.vocabulary)}
    shared = [(new, old_ids[word]) for new, word in enumerate(card.vocabulary) if word in old_ids]
    new_rows, old_rows = torch.tensor(shared).unbind(dim=1)
    # An axis runs over the words if it grows with the vocabulary.
    with torch.device("meta"):
        larger = model.settings.build(
            len(card.vocabulary) + 1, card.features["width"], card.glove_width
        ).state_dict()
    ours, given = model.state_dict(), dict(state["model"])
    if any(not name.startswith(_FOR_OBJECTS) for name in given.keys() ^ ours.keys()):
        raise another_shape(path, theirs, card)
    for name in given.keys() & ours.keys():
        weights, shape = ours[name], list(ours[name].shape)
        axes = [axis for axis, size in enumerate(shape) if larger[name].shape[axis] != size]
        if axes:
            shape[axes[0]] = len(theirs.vocabulary)
        if list(given[name].shape) != shape:
            raise another_shape(path, theirs, card)
        if axes:
            weights.index_copy_(axes[0], new_rows, given[name].index_select(axes[0], old_rows))
        else:
            weights.copy_(given[name])
