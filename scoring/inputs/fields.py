"""Which field of a file's records is the prediction.

Files often carry the references, a prompt or the true route beside it, and scoring one of those
gives a wrong number that looks right. So a field is chosen only when every other one is ruled out.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from wayword.features.support.errors import WaywordError, listing
from wayword.features.text import wording
from wayword.scoring.inputs.references import References
from wayword.scoring.inputs.values import is_route, is_tokens, route_or_none
from wayword.scoring.metrics.interface import Kind

Records = Sequence[Mapping[str, Any]]

ID_FIELDS = ("instr_id", "instruction_id", "inst_idx", "image_id", "path_id", "id", "item")
"""The first that a record has is its id."""

TWO_WORDS = re.compile(r"\w\W*\s\W*\w")

_PREDICTED = re.compile(
    r"trajectory|test|(.*_)?(pred|gen(?!der)|hyp|infer|output|response|candidate|answer|complet).*"
)
"""Names which say that a system wrote the field."""
_OF_DATASET = ("instruction", "instructions", "path")
_ROUTES = re.compile(r"(.*_)?(traj|trajectory|path|route)")
_PLAIN = (*_OF_DATASET, "text", "caption", "sentence", "words", "tokens", "word_indices", "route")
_BESIDE = re.compile(
    r"(.*_)?(gt|gold|true|truth|groundtruth|refs?|references?|targets?|prompt)(_.*)?|"
    r"scan|heading|language|split|model|system|run|date|time|notes?|comments?|remarks?|"
    r"instr_encodings?|new_instructions|instructions_l|timed_instruction|chunk_view|shortest_path|"
    r"objid|pred_?(obj_?id|landmark)"
)
"""Names of references and of labels, which are never the prediction."""
_ANSWER = re.compile(r"(pred|gen).*_(ref|target|prompt).*")
"""Such as ``pred_target``, which is a prediction whatever its name goes on to say."""
_NUMERIC = re.compile(r"[-+\d.,e%\s]*|nan|true|false", re.IGNORECASE)


def _parts(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list) else value.values() if type(value) is dict else [value]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | None) or bool(
        isinstance(value, str) and _NUMERIC.fullmatch(value)
    )


def _kind(name: str, values: Sequence[Any], references: References) -> Kind | None:
    """Say what a field could be scored as, by its values and then by its name."""
    present = [value for value in values if value not in (None, "", [])]
    if any(is_route(value, references) for value in present):
        return "routes"
    texts = [text for value in present for text in _parts(value) if isinstance(text, str)]
    if any(map(TWO_WORDS.search, texts)) and name not in ("trajectory", "path", "route"):
        return "instructions"
    if name not in _PLAIN and not _PREDICTED.fullmatch(name):
        return "instructions" if any(is_tokens(value, str) for value in present) else None
    if _ROUTES.fullmatch(name):
        return "routes"
    worded = not all(map(_NUMERIC.fullmatch, texts)) or any(is_tokens(v, int) for v in present)
    return "instructions" if worded or not present else None


def _copies(kind: Kind, values: Sequence[Any], references: References) -> bool:
    """Say whether a field holds nothing but the dataset's own instructions or paths."""
    if kind == "routes":
        routes = map(route_or_none, values)
        return all(route in references.routes for route in routes)
    texts = (text for value in values for text in _parts(value))
    return all(isinstance(t, str) and hash(wording(t)) in references.wordings for t in texts)


def _narrowed(found: dict[str, Kind], copies: Callable[[str], bool]) -> list[str]:
    """Rule out the fields that the others, or the dataset, show not to be the prediction."""
    names = [name for name in found if not (name == "word_indices" and "words" in found)]
    said = [name for name in names if _PREDICTED.fullmatch(name)]
    if len(said) == 1 and not copies(said[0]):
        names = [n for n in names if n == said[0] or not (n in _OF_DATASET or copies(n))]
    elif len(said) == 1:
        names = [n for n in names if n == said[0] or not copies(n)]
    # An agent's log holds its thoughts and observations too, and those are not instructions.
    if found.get("trajectory") == "routes" and not copies("trajectory"):
        spoken = re.compile("instr(?!uctions?$)|text|caption|^pred(iction)?$")
        names = [n for n in names if found[n] == "routes" or spoken.search(n)]
        names = [n for n in names if n == "trajectory" or not copies(n)]
    if len(names) > 1 and not said:
        others = [n for n in names if not (n in _OF_DATASET and copies(n))]
        if len(others) == 1 and others[0] in _PLAIN:
            return others
    return names


def content_field(
    records: Records, skipped: str | None, source: str, references: References, wanted: Kind | None
) -> tuple[str, Kind]:
    """Return the one field, apart from ids and ``skipped``, that can be the prediction."""
    names = dict.fromkeys(name for record in records for name in record)
    values = {
        name: [record.get(name) for record in records]
        for name in names
        if name not in (*ID_FIELDS, skipped)
        and (_ANSWER.fullmatch(name) or not _BESIDE.fullmatch(name))
    }
    found = {name: kind for name in values if (kind := _kind(name, values[name], references))}
    if not found and len(names) == 2 and values:
        found = dict.fromkeys(values, "instructions")

    @cache
    def copies(name: str) -> bool:
        return _copies(found[name], values[name], references)

    left = _narrowed(found, copies)
    asked = [name for name in left if found[name] == (wanted or "instructions")]
    # The dataset's own items are scored as instructions. Otherwise what was asked for tells a text
    # from a route, but never makes a copy the prediction.
    if len(asked) == 1 and (all(map(copies, left)) or (wanted and not copies(asked[0]))):
        left = asked
    if len(left) == 1 and left[0] in _OF_DATASET and copies(left[0]):
        # The prediction may then be in a form that is not known here.
        left += (n for n in values if n not in found and not all(map(_is_number, values[n])))
    if len(left) == 1:
        return left[0], found[left[0]]
    if left:
        raise WaywordError(
            f"{source} has {'both ' * (len(left) == 2)}{' and '.join(left[:10])}, and each could "
            "be the prediction. Choose with --field."
        )
    raise WaywordError(
        f"{source} has no field for the prediction, such as text or trajectory. It has "
        f"{listing(names)}. Choose one with --field."
    )


def kind_of(name: str, values: Sequence[Any], references: References) -> Kind:
    """Say what the field that the user chose holds."""
    return _kind(name, values, references) or "instructions"
