"""A scoring's evaluation protocol: what its signature says of the rules, whatever the split."""

import re

from wayword.scoring.signatures import shared_part

_OF_DATA = re.compile(r"[^:]*:[0-9a-f]{8,}")
"""A part that is a digest, such as that of the references."""


def protocol_of(signature: str) -> str:
    """Return the parts of a signature that name the rule, protocol, languages and so on."""
    return "|".join(part for part in signature.split("|") if not _OF_DATA.fullmatch(part))


def settings_in(signature: str) -> dict[str, str]:
    """Return a signature's parts by their keys."""
    return dict(part.split(":", 1) for part in signature.split("|") if ":" in part)


def languages_in(signature: str) -> list[str]:
    return settings_in(signature).get("languages", "en").split("+")


def protocol_in_words(signature: str) -> str:
    """Say by which rule or protocol, and in which languages, a run was scored."""
    settings = settings_in(shared_part(protocol_of(signature)))
    # No user chooses these.
    chosen = (f"{k} {v}" for k, v in settings.items() if k not in ("parser", "benchmark"))
    # Only a user's own lexicon needs its digest, to tell it from another.
    return re.sub(r"(?<!own)@\w+", "", ", ".join(chosen))
