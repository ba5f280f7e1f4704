"""Training texts: the lengths that they need, what a limit cuts, and their mirror images."""

import logging
from collections.abc import Iterable, Sequence

from wayword.features.support.errors import WaywordError
from wayword.features.text import UNK, Vocabulary, tokenize

log = logging.getLogger(__name__)


def longest_text(texts: Iterable[str], at_least: int) -> int:
    """Return the number of tokens in the longest text, or ``at_least`` if that is more."""
    longest = at_least
    for text in texts:
        # A token has a character that is no space, so most texts need not be tokenised.
        if len(text) - text.count(" ") > longest:
            longest = max(longest, len(tokenize(text)))
    return longest


def report_cut(setting: str, limit: int, lengths: Sequence[int]) -> None:
    """Say what share of the texts a limit cuts, if any. ``lengths`` are in the limit's unit."""
    if cut := sum(length > limit for length in lengths):
        log.warning(
            "%s = %d cuts %s of %s texts (%.3g%%). The longest needs %d.",
            setting, limit, f"{cut:,}", f"{len(lengths):,}", 100 * cut / len(lengths), max(lengths),
        )  # fmt: skip


def mirrored_words(vocabulary: Vocabulary) -> list[int]:
    """Return the id of each word's mirror image: its own, but for left, leftmost and their like.

    An instruction stays true in a scan's mirror image, once left and right are swapped.
    """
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
