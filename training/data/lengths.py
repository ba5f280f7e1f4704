"""Limits on the length of texts: what the data needs, and what a user's own limit cuts."""

import logging
from collections.abc import Iterable, Sequence

from wayword.features.text import tokenize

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
