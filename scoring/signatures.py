"""Signatures, which name all that a score's metrics read. Their parts are joined by bars."""

TURNS = "turns:"
"""Begins the part that only ``turn_accuracy`` depends on."""


def turns_apart(signature: str) -> tuple[str, str | None]:
    """Return what all other metrics depend on, and the routes' turns if any were judged."""
    parts = signature.split("|")
    turns = next((part for part in parts if part.startswith(TURNS)), None)
    return "|".join(part for part in parts if part != turns), turns


def agree(first: str, second: str) -> bool:
    """Say whether two signatures are the same, but that one of them may judge no turns."""
    (ours, our_turns), (theirs, their_turns) = turns_apart(first), turns_apart(second)
    return ours == theirs and (our_turns == their_turns or None in (our_turns, their_turns))
