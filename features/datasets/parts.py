"""Parts of people's instructions, with the parts of the routes that they describe."""

import re

from wayword.features.text import Span, tokenize

_OPENING = re.compile(r"^(\W|(and|then|next|now|finally|after that)\b(?! to\b))+", re.IGNORECASE)
_ENDING = re.compile(r"(\W|\b(and|then)\b)+$", re.IGNORECASE)


def part_text(text: str, span: Span) -> str:
    """Return some of a text's tokens as they were typed, without what joins them to the rest."""
    text, at, places = " ".join(text.split()), 0, []
    lower = "".join(letter.lower()[0] for letter in text)
    for token in tokenize(text):
        places.append(at := max(lower.find(token, at), at))
        at += len(token)
    part = text[places[span[0]] : [*places, None][span[1]]]
    return _ENDING.sub("", _OPENING.sub("", part))
