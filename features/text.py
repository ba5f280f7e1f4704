"""The R2R tokeniser and the speaker's vocabulary."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice

MAX_TOKENS = 5_000
"""The longest instruction that is read. R2R's longest has under 200 tokens."""

PAD, UNK, EOS = 0, 1, 2
SPECIAL_WORDS = ("<PAD>", "<UNK>", "<EOS>")
BOS_WORD = "<BOS>"

# A word, or what lies between two words without the white space around it.
_RUN = re.compile(r"\w+|[^\w\s](?:\W*[^\w\s])?")
_WORD = re.compile(r"\w+")
_PUNCTUATION = frozenset(string.punctuation)
_UNSPACED = re.compile(
    "(?=\\w)[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3005-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff66-\uff9f\U00020000-\U000323af]"
)
"""A letter of Thai, Lao, Tibetan, Burmese, Khmer, Japanese or Chinese, which have no spaces."""
_ENGLISH = re.compile(r"the|and|of|to|with|you|is|go|turn|walk|stop|wait|left|right")
_LATIN_END = "\u024f"


@cache
def _marked_run() -> re.Pattern[str]:
    """Return ``_RUN`` for other scripts. Python counts Hindi's vowel signs as no letter."""
    marks = "".join(c for c in map(chr, range(0x20000)) if unicodedata.category(c)[0] == "M")
    inside = rf"\w{marks}\N{{ZERO WIDTH NON-JOINER}}\N{{ZERO WIDTH JOINER}}"
    alone = _UNSPACED.pattern
    word = rf"{alone}[{marks}]*|\w(?:(?!{alone})[{inside}])*+"
    return re.compile(rf"{word}|[^\w\s](?:\W*[^\w\s])?")


def is_unspaced(text: str) -> bool:
    """Say whether a text has letters of a script that puts no spaces between its words."""
    return not text.isascii() and bool(_UNSPACED.search(text))


def _splits(run: str) -> bool:
    return len(run) > 1 and _PUNCTUATION.issuperset(run) and bool(run.strip("."))


Span = tuple[int, int]
"""First token, and one past the last. An instruction's spans cover it with no gap or overlap."""


def tokenize(text: str) -> list[str]:
    """Cut text into R2R's lower-case tokens.

    A run of ASCII punctuation becomes single characters, unless it is all full stops or holds a
    space: ``Don't... ok?!`` gives ``don ' t ... ok ? !``. Any white space counts as one space.
    In a script without spaces, such as Chinese, each character is a token.
    """
    tokens: list[str] = []
    for run in (_RUN if text.isascii() else _marked_run()).findall(" ".join(text.split())):
        if run[0] in _PUNCTUATION and _splits(run):
            tokens.extend(run)
        else:
            tokens.append(run.lower())
    return tokens


def is_word(token: str) -> bool:
    """Say whether a token holds a letter or digit."""
    return token.isalnum() or any(character.isalnum() for character in token)


def wording(text: str) -> str:
    """Return a text's words alone, which are the same however it was spaced or punctuated."""
    if text.isascii() and "_" not in text:
        return " ".join(_WORD.findall(text.lower()))
    return " ".join(run for run in _marked_run().findall(text.lower()) if run[0].isalnum())


def script_of(text: str) -> str | None:
    """Return the script that most of a text's words begin in, such as LATIN or DEVANAGARI."""
    initials = (word[0] for word in wording(text).split() if word[0].isalpha())
    counts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in initials)
    return counts.most_common(1)[0][0] if counts else None


def is_english(texts: Iterable[str]) -> bool:
    """Judge the first 1,000 texts by their script, and if long enough by the commonest words."""
    words = [word for text in islice(texts, 1000) for word in wording(text).split()]
    if 2 * sum(word[0] > _LATIN_END for word in words) > len(words):
        return False
    return len(words) < 50 or sum(bool(_ENGLISH.fullmatch(w)) for w in words) > len(words) / 50


@dataclass(frozen=True)
class Vocabulary:
    """PAD, UNK and EOS, then the training words from most to least frequent, then BOS."""

    words: tuple[str, ...]

    @classmethod
    def count(cls, instructions: Iterable[str], min_count: int) -> "Vocabulary":
        counts = Counter(token for text in instructions for token in tokenize(text))
        kept = sorted(
            (w for w, n in counts.items() if n >= min_count), key=lambda w: (-counts[w], w)
        )
        return cls((*SPECIAL_WORDS, *kept, BOS_WORD))

    def __len__(self) -> int:
        return len(self.words)

    @property
    def bos(self) -> int:
        return len(self.words) - 1

    @cached_property
    def _index(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words)}

    def encode(self, tokens: Sequence[str]) -> list[int]:
        return [self._index.get(token, UNK) for token in tokens]

    def decode(self, indices: Sequence[int]) -> str:
        """Join the words before the first EOS."""
        end = indices.index(EOS) if EOS in indices else len(indices)
        return " ".join(self.words[index] for index in indices[:end])
