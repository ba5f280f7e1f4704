"""Which field of a file's records is the prediction.

Files often carry the references, a prompt or the true route beside it, and scoring one of those
gives a wrong number that looks right. So a field is chosen only when every other one is ruled out.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from wayword.features.datasets import hear
from wayword.features.support.errors import WaywordError, listing
from wayword.features.support.records import leaves
from wayword.features.text import wording
from wayword.scoring.inputs.ids import ID_FIELDS
from wayword.scoring.inputs.references import References
from wayword.scoring.inputs.values import Kind, RouteReader, is_tokens

TWO_WORDS = re.compile(r"\w[^\w\s]*+\s\W*+\w")

PREDICTED = re.compile(
    r"trajectory|agent_pano_path|test|"
    r"(.*_)?(pred|gen(?!der)|hyp|infer|output|response|candidate|answer|complet).*"
)
"""Names which say that a system wrote the field."""
_OF_DATASET = ("instruction", "instructions", "path")
_ROUTES = re.compile(r"(.*_)?(traj|trajectory|path|route)")
_PLAIN = (*_OF_DATASET, "text", "caption", "sentence", "words", "tokens", "word_indices", "route")
_SPOKEN = re.compile("instr(?!uctions?$)|text|caption|^pred(iction)?$")

IGNORED = re.compile(
    r"scan|heading|instr_encodings?|new_instructions|instructions_l|timed_instruction|chunk_view|"
    r"shortest_path|objid|pred_?(obj|landmark).*"
)
"""The datasets' own fields, and answers that are neither a text nor a route."""
GIVEN = re.compile(
    r"(.*_)?(gt|gold|true|truth|groundtruth|refs?|references?|oracle|teacher|expert|"
    r"prompts?|inputs?|question|query)(_.*)?"
)
"""Names of what a system is given, or is judged by."""
_LABEL = re.compile(
    r"(.*_)?targets?(_.*)?|language|split|model|system|run|date|time|notes?|comments?|remarks?"
)
"""Names that are mostly a label's or a reference's, and sometimes the prediction's."""
_SYSTEM = re.compile(r"model|system|run")
"""Labels that stay the same from row to row, unless they head a system's output."""
_PROMPT = re.compile(r"prompt|input|question|query")
_TOKEN_IDS = re.compile(r"ids$|tokens$|indices$")
_ANSWER = re.compile(r"(pred|gen).*_(ref|target|prompt).*")
"""Such as ``pred_target``, which is a prediction whatever its name goes on to say."""
_NUMERIC = re.compile(r"[-+\d.,e%\s]*|nan|true|false", re.IGNORECASE)

SENTENCE_WORDS = 4
_NESTED_SAMPLE = 200
"""How many records are searched for texts and viewpoints inside lists and objects."""


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | None) or bool(
        isinstance(value, str) and _NUMERIC.fullmatch(value)
    )


@dataclass(frozen=True, eq=False)
class Field:
    """One field of every record, and what its values show about it."""

    name: str
    values: Sequence[Any]
    references: References
    reader: RouteReader

    @cached_property
    def present(self) -> list[Any]:
        return [value for value in self.values if value not in (None, "", [])]

    @cached_property
    def _strings(self) -> list[str]:
        nested = [value for value in self.present if isinstance(value, list | dict)]
        strings = [*self.present, *leaves(nested[:_NESTED_SAMPLE])]
        return [value for value in strings if isinstance(value, str)]

    @cached_property
    def routed(self) -> bool:
        """Whether it holds routes in a form that the benchmark reads."""
        return any(map(self.reader.is_route, self.present))

    @cached_property
    def nested(self) -> bool:
        """Whether it holds objects, such as a chat's messages, and not a text or a route itself."""
        first = self.present[0] if self.present else None
        inner = first[0] if isinstance(first, list) else first
        return isinstance(inner, dict) and not self.routed

    @cached_property
    def kind(self) -> Kind | None:
        """What it could be scored as, by its values and then by its name."""
        if self.routed:
            return "routes"
        name, strings = self.name, self._strings
        if any(map(TWO_WORDS.search, strings)) and name not in ("trajectory", "path", "route"):
            return "instructions"
        if self.nested and not self.references.viewpoints.isdisjoint(strings):
            return "routes"
        if name not in _PLAIN and not PREDICTED.fullmatch(name):
            return "instructions" if any(is_tokens(value, str) for value in self.present) else None
        if _ROUTES.fullmatch(name):
            return "routes"
        worded = not all(map(_NUMERIC.fullmatch, strings))
        if worded or not self.present or any(is_tokens(value, int) for value in self.present):
            return "instructions"
        return None

    @cached_property
    def copy(self) -> bool:
        """Whether it holds nothing but the dataset's own instructions or paths."""
        if self.kind == "routes":
            return all(map(self.reader.is_reference, self.values))
        known, seen = self.references.wordings, set()
        for text in leaves(self.values):
            if text not in seen and not (isinstance(text, str) and hash(wording(text)) in known):
                return False
            seen.add(text)
        return True

    @cached_property
    def constant(self) -> bool:
        return len(self.values) > 1 and all(value == self.values[0] for value in self.values)

    @property
    def varies(self) -> bool:
        return len(self.values) > 1 and not self.constant

    @cached_property
    def substantial(self) -> bool:
        """Whether it holds more than a label would: a sentence, or a route that goes somewhere."""
        if self.kind == "routes":
            return any(not isinstance(v, str) or TWO_WORDS.search(v) for v in self.present)
        texts = (" ".join(v) if is_tokens(v, str) else v for v in (*self.present, *self._strings))
        return any(isinstance(text, str) and len(text.split()) >= SENTENCE_WORDS for text in texts)

    @property
    def set_aside(self) -> bool:
        """Whether its name says that it is something else, so that only the user can choose it."""
        named = GIVEN.fullmatch(self.name) or _LABEL.fullmatch(self.name)
        return bool(named) and not _ANSWER.fullmatch(self.name)

    @property
    def predicted(self) -> bool:
        return bool(PREDICTED.fullmatch(self.name))

    @property
    def trusted(self) -> bool:
        """Whether its name says that it is a prediction, and its values do not say otherwise."""
        return self.predicted and bool(self.present) and not self.copy


def _gives_way(field: Field, prediction: Field) -> bool:
    """Say whether a field is ruled out by another that is named as the prediction."""
    both_routes = field.kind == prediction.kind == "routes"
    if not field.present:
        return prediction.kind == "routes" or prediction.trusted
    if field.copy or (both_routes and not field.substantial):
        return True
    if not prediction.trusted:
        return False
    if field.name in _OF_DATASET:
        return not both_routes
    # An agent's log holds its thoughts and observations too, and those are not instructions.
    in_a_log = prediction.name == "trajectory" and prediction.routed
    logged = in_a_log and not both_routes and not _SPOKEN.search(field.name)
    return field.nested or logged


def _narrowed(found: list[Field]) -> list[Field]:
    """Rule out the fields that the others, or the dataset, show not to be the prediction."""
    if any(field.name == "words" for field in found):
        found = [field for field in found if field.name != "word_indices"]
    if len(found) < 2:
        return found
    named = [field for field in found if field.predicted and field.present]
    walked = [field for field in named if field.name == "trajectory" and field.routed]
    if len(named) == 1 or (walked and walked[0].trusted):
        prediction = (walked or named)[0]
        return [
            field for field in found if field is prediction or not _gives_way(field, prediction)
        ]
    others = [field for field in found if not (field.name in _OF_DATASET and field.copy)]
    if not named and len(others) == 1 and others[0].name in _PLAIN:
        return others
    return found


def _could_be_instead(field: Field, chosen: Field) -> bool:
    """Say whether a field that was no candidate casts doubt on the one that is left."""
    if not field.present:
        return False
    # Chat data calls its prompt the instruction, so that name says little.
    weak = chosen.name in _OF_DATASET
    if field.kind is None:
        # The prediction may then be in a form that is not known here.
        if chosen.predicted or field.set_aside or all(map(_is_number, field.values)):
            return False
        if chosen.copy:
            return weak or chosen.kind == "routes" or chosen.name not in _PLAIN
        return weak and chosen.kind == "instructions" and bool(_TOKEN_IDS.search(field.name))
    if field.kind != chosen.kind and (chosen.predicted or not chosen.copy):
        return False
    if chosen.trusted:
        return bool(_SYSTEM.fullmatch(field.name)) and field.substantial and field.varies
    if field.copy or (field.constant and not chosen.constant):
        return False
    if _LABEL.fullmatch(field.name):
        return field.substantial or (weak and field.varies)
    doubtful = chosen.constant or chosen.copy or field.predicted
    doubtful = doubtful or (weak and not _PROMPT.search(field.name))
    return doubtful and field.kind == chosen.kind and field.substantial and not field.constant


def content_field(
    records: Sequence[Mapping[str, Any]],
    id_fields: Collection[str | None],
    source: str,
    references: References,
    reader: RouteReader,
    wanted: Kind | None,
) -> tuple[str, Kind]:
    """Return the one field, apart from the ids, that can be the prediction."""
    names = dict.fromkeys(name for record in records for name in record)
    of_hear = hear.MARKS.issubset(names)
    skipped = {*ID_FIELDS, *id_fields, *reader.answers, *(hear.ANNOTATIONS if of_hear else ())}
    fields = [
        Field(name, [record.get(name) for record in records], references, reader)
        for name in names
        if name not in skipped and not IGNORED.fullmatch(name)
    ]
    found = [field for field in fields if not field.set_aside and field.kind]
    if not found and len(names) == 2 and fields and not fields[0].set_aside:
        return fields[0].name, "instructions"
    candidates = [field for field in found if not (of_hear and field.name in _OF_DATASET)]
    left = _narrowed(candidates)
    if wanted and all(field.kind != wanted for field in left):
        left = left + [f for f in candidates if f.kind == wanted and f.name not in _OF_DATASET]
    asked = [field for field in left if field.kind == (wanted or "instructions")]
    # The dataset's own items are scored as instructions. Otherwise what was asked for tells a text
    # from a route, but never makes a copy the prediction.
    choice = len(left) > 1 and len(asked) == 1
    if choice and (all(field.copy for field in left) or (wanted and not asked[0].copy)):
        left = asked
    if len(left) == 1:
        left += [f for f in fields if f not in found and _could_be_instead(f, left[0])]
    if len(left) == 1:
        return left[0].name, left[0].kind or "instructions"
    if left:
        rivals = " and ".join(field.name for field in left[:10])
        raise WaywordError(
            f"{source} has {'both ' if len(left) == 2 else ''}{rivals}, and each could be the "
            "prediction. Choose with --field."
        )
    raise WaywordError(
        f"{source} has no field for the prediction, such as text or trajectory. It has "
        f"{listing(names)}. Choose one with --field."
    )
