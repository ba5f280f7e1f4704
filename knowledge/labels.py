"""From detector labels and ConceptNet names to concepts and GloVe words."""

import re


def concepts(label: str) -> list[str]:
    """Return a label's aliases as concepts: ``Stop sign,stopsign`` gives stop_sign, stopsign."""
    aliases = ("_".join(re.split(r"[\s_-]+", alias.strip())) for alias in label.lower().split(","))
    return list(dict.fromkeys(alias for alias in aliases if alias)) or [label]


def entity_word(concept: str) -> str:
    """Return the word whose vector stands for a concept: its last, usually the head noun."""
    return concept.rstrip("_").rpartition("_")[2]


def relation_name(name: str) -> str:
    """Spell a relation one way: ``/r/AtLocation`` and ``at_location`` give ``at_location``."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.rpartition("/")[2]).lower()


def relation_words(relation: str) -> list[str]:
    """Return the words whose mean vector stands for a relation."""
    return relation.split("_")
