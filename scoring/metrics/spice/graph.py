"""Merging raw tuples into a scene graph, in which synonyms share a node."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

LEMMAS = "\t"
"""Joins the lemmas of one concept. A lemma can hold a space or a slash, but never this."""

SceneTuple = list[str]
"""Concepts: (object), (object, attribute) or (subject, relation, object)."""


@dataclass(eq=False)
class _Concept:
    lemmas: frozenset[str]
    synsets: frozenset[int]
    attributes: list["_Concept"] = field(default_factory=list)

    def similarity(self, other: "_Concept") -> float:
        if not self.lemmas.isdisjoint(other.lemmas):
            return 1
        shared = len(self.synsets & other.synsets)
        return shared and shared / (len(self.synsets) + len(other.synsets) - shared)

    def __str__(self) -> str:
        return LEMMAS.join(sorted(self.lemmas))


def concept_words(raw: Sequence[str]) -> list[str]:
    """Return a raw tuple's words as SPICE looks them up: a relation loses a leading "be"."""
    return [*raw[:2], *(relation.removeprefix("be ") for relation in raw[2:])]


def _join(new: _Concept, known: list[_Concept], closest: bool) -> _Concept:
    """Unite a concept with an equal one, else with the closest or the first that is similar."""
    similar = [(concept, score) for concept in known if (score := new.similarity(concept))]
    if not similar:
        known.append(new)
        return new
    for concept, _ in similar:
        if concept.lemmas == new.lemmas:
            return concept
    concept = max(similar, key=lambda pair: pair[1])[0] if closest else similar[0][0]
    concept.lemmas |= new.lemmas
    concept.synsets |= new.synsets
    return concept


def merge_tuples(
    tuples: Iterable[Sequence[str]], synsets: Mapping[str, frozenset[int]]
) -> list[SceneTuple]:
    """Merge raw tuples in order. A raw relation is (subject, object, predicate).

    Where several concepts fit equally, the oldest is taken. The official jar takes one by the
    order of objects' identity hashes, which no other program can repeat.
    """
    objects: list[_Concept] = []
    relations: dict[tuple[_Concept, _Concept], list[_Concept]] = {}
    for raw in tuples:
        first, *rest = (_Concept(frozenset([word]), synsets[word]) for word in concept_words(raw))
        subject = _join(first, objects, closest=True)
        if len(rest) == 1:
            _join(rest[0], subject.attributes, closest=False)
        elif rest:
            ends = subject, _join(rest[0], objects, closest=True)
            _join(rest[1], relations.setdefault(ends, []), closest=False)
    return [
        *([str(node)] for node in objects),
        *([str(node), str(attribute)] for node in objects for attribute in node.attributes),
        *([str(a), str(link), str(b)] for (a, b), links in relations.items() for link in links),
    ]
