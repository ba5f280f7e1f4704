"""An instruction stays true in a house's mirror image, once left and right are swapped."""

from wayword.features.support.errors import WaywordError
from wayword.features.text import UNK, Vocabulary


def mirrored_words(vocabulary: Vocabulary) -> list[int]:
    """Return the id of each word's mirror image: its own, but for left, leftmost and their like."""
    if UNK in vocabulary.encode(["left", "right"]):
        raise WaywordError(
            "mirror swaps the words left and right, and this vocabulary lacks one of them. "
            "Set mirror to false."
        )
    images = list(range(len(vocabulary)))
    turned = vocabulary.encode([word.replace("left", "right") for word in vocabulary.words])
    for i, j in enumerate(turned):
        if j not in (i, UNK):
            images[i], images[j] = j, i
    return images
