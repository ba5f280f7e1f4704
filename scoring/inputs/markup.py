"""What decoders and chat templates leave in a text, which no metric should count as words.

Markup is known by its form, and by the references' lack of it. It is removed where that leaves only
one text that can be meant. Otherwise the predictions are refused.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from wayword.features.support.errors import WaywordError, excerpt, listing

_WAY_ON = "Remove it, or score the texts as they are with --verbatim."

_TAG = re.compile(
    r"<[^<>\s]{1,60}>|<[a-z]{1,20}(?: [\w-]{1,20}=[^<>]{0,60}| ?/)>|"
    r"\[/?[A-Z][A-Z_0-9]{1,30}\]|\[(?:cls|sep|pad|bos|eos)\]"
)
_UNKNOWN_WORD = re.compile(r".(unk|unknown|oov).", re.IGNORECASE)
"""A word that the model could not say, which counts as a wrong one."""
_FILLER = re.compile(r".(pad|bos|sos|start|s|cls|\|startoftext\|).", re.IGNORECASE)
_END = re.compile(r".(eos|end).", re.IGNORECASE)
"""A decoder that fills a whole array goes on writing after these."""
_SPECIAL = re.compile(r"</s>|\[(sep|/?inst)\]|<\W[^/].*\W>|.*[_▁].*", re.IGNORECASE)
"""Tags that only a tokeniser has. Others, such as <sofa> or [EXIT], might be the text's own."""
_THOUGHT = re.compile(r"[<\[](/?)(think(ing)?|thoughts?|reasoning|analysis|scratchpad).", re.I)
_ROLE = re.compile(r"\A\s*(?:assistant|model)[ \t]*+(?:[\n:]|\Z)", re.IGNORECASE)

_WORD_ENDS = ("▁", "Ġ", "</w>")
"""Tokenisers that mark the spaces between words, and put bare ones between pieces."""
_WORD_JOINS = {" ##": re.compile(r"(?<=\S) ##(?=\w)"), "@@ ": re.compile(r"(?<=\w)@@ ")}
"""Those that mark the spaces inside words."""

_PRINTED = re.compile(
    r"""\[\s*['"][^'"]*['"]\s*[,\]]|['"],\s*['"][^'"]*['"]\s*\]|\{\s*['"]\w+['"]\s*:"""
)
_BYTES = re.compile(r"""b(['"]).*\1""", re.DOTALL)
_SIGN = re.compile(r"&#?\w{1,10};|[^\w\s.,;:!?'\"()/%&°-]|_")
_ASIDE = re.compile(r"\[[a-z ]{1,30}\]|\(/\w{1,30}\)")
_FIRST = re.compile(r"""\w{1,30}:|"(?=.*"\Z)""", re.DOTALL)
_LAST = re.compile(r"(?<=[^A-Z]\s)[A-Z]{3,30}\Z")
"""These three are prose in one text, as [sic] is, and a template's if most texts have the same."""


@cache
def _is_markup(sign: str) -> bool:
    """Tell the signs of code from the punctuation of prose, in any script."""
    if sign in "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}":
        return False
    return sign[0] in "&*#_@\\{}[]" or unicodedata.category(sign)[0] in "SC"


def _signs(text: str) -> set[str]:
    if not _SIGN.search(text):
        return set()
    text = _TAG.sub(lambda tag: "" if _UNKNOWN_WORD.fullmatch(tag[0]) else tag[0], text)
    return set(filter(_is_markup, _SIGN.findall(_ASIDE.sub("", text))))


def _frames(text: str) -> set[str]:
    text = text.strip()
    ends = _FIRST.match(text), _LAST.search(text[-40:])
    return {*_ASIDE.findall(text), *(end[0] for end in ends if end)}


class _Cut(NamedTuple):
    parts: list[str]
    """The stretches of text between the tags, without thoughts."""
    tags: list[str]
    thinking: bool
    """Whether the text ends inside a thought."""


def _cut(text: str, kept: Collection[str]) -> _Cut:
    """Cut a text at its tags, apart from those ``kept``. Start and padding tokens just go."""
    parts = [""]
    tags: list[str] = []
    thinking, at = False, 0
    for found in _TAG.finditer(text):
        tag = found[0]
        if _UNKNOWN_WORD.fullmatch(tag) or tag.lower() in kept:
            continue
        parts[-1] += f"{text[at : found.start()]} "
        at = found.end()
        if _END.fullmatch(tag):
            return _Cut(parts, tags, thinking)
        if thought := _THOUGHT.fullmatch(tag):
            # A template may have opened the thought in the prompt, so only its end counts.
            thinking = not thought[1]
            if not thinking:
                parts.pop()
        if not _FILLER.fullmatch(tag):
            tags.append(tag)
            parts.append("")
    parts[-1] += text[at:]
    return _Cut(parts, tags, thinking)


class Markup:
    """Cleans predictions of the markup that some references do not have."""

    def __init__(self, references: Iterable[str]) -> None:
        self._references = list(references)
        self._has = cache(lambda mark: any(mark in text for text in self._references))

    @cached_property
    def _kept(self) -> set[str]:
        """The references' own tags, such as CVDN's for who is speaking, and the ends of words."""
        own = {tag.lower() for text in self._references for tag in _TAG.findall(text)}
        return own | set(_WORD_ENDS)

    def _joined(self, text: str) -> str:
        """Join word pieces."""
        for mark in _WORD_ENDS:
            if mark in text and not self._has(mark):
                pieces = text.split()
                if 3 * sum(mark in piece for piece in pieces) >= len(pieces):
                    text = " ".join("".join(pieces).replace(mark, " ").replace("Ċ", " ").split())
        for mark, join in _WORD_JOINS.items():
            if mark in text and not self._has(mark):
                text = join.sub("", text)
        return text

    def _untagged(self, text: str, where: str, common: Collection[str]) -> str:
        """Return the one stretch of text that stands between tags, and is no thought."""
        parts, tags, thinking = _cut(text, self._kept)
        if thinking:
            raise WaywordError(
                f"{where} opens a thought and never closes it: {excerpt(text, 100)}. {_WAY_ON}"
            )
        said = [own for part in parts if (own := _ROLE.sub("", part)).strip()]
        special = [tag for tag in tags if _SPECIAL.fullmatch(tag) or _THOUGHT.fullmatch(tag)]
        if len(said) > 1 and special:
            raise WaywordError(
                f"{where} has text on both sides of a separator ({listing(dict.fromkeys(tags), 3)})"
                f", and either could be the prediction: {excerpt(text, 100)}. {_WAY_ON}"
            )
        plain = {tag for tag in tags if tag not in special and tag not in common}
        if parts == [text] or len(said) > 1 or (plain and not special):
            return text
        return " ".join("".join(said).split())

    def cleaned(self, texts: Sequence[str], places: Iterable[str]) -> list[str]:
        """Return what a decoder said, with no special token or thought, and in whole words.

        A tag of no known form is the decoder's if most of the texts have it.
        """
        tags = [set(_TAG.findall(text)) if "<" in text or "[" in text else set() for text in texts]
        counts = Counter(tag for own in tags for tag in own)
        common = {tag for tag, count in counts.items() if 2 * count > len(texts)}
        found = []
        for text, where, own in zip(texts, places, tags, strict=True):
            if _BYTES.fullmatch(text) or (("[" in text or "{" in text) and _PRINTED.search(text)):
                raise WaywordError(
                    f"{where} looks like a printed list, object or string of bytes: "
                    f"{excerpt(text, 100)}. Write it as plain text, or as a whole list of tokens."
                )
            said = self._untagged(text, where, common) if own else _ROLE.sub("", text) or text
            found.append(self._joined(said))
        return found

    def checked(self, texts: Mapping[str, str], source: str) -> list[str]:
        """Refuse cleaned texts that are mostly markup or all empty. Return remarks on a few."""
        if len(texts) > 1 and not any(text.strip() for text in texts.values()):
            raise WaywordError(
                f"Every text of {source} is empty. Check that it was written to the end, choose "
                "another field with --field, or score them as they are with --verbatim."
            )
        frames = {item: _frames(text) for item, text in texts.items()}
        counts = Counter(frame for own in frames.values() for frame in own)
        usual = {frame for frame, count in counts.items() if count > max(len(texts) / 2, 1)}
        signs = {item: _signs(text) | (frames[item] & usual) for item, text in texts.items()}
        # People type an odd sign now and then, so one reference among many does not excuse it.
        foreign = {
            sign
            for sign in set().union(*signs.values())
            if 20 * sum(sign.lower() in text.lower() for text in self._references)
            <= len(self._references)
        }
        marked = [item for item, own in signs.items() if own & foreign]
        if not marked:
            return []
        shown = " ".join(sorted(foreign)[:10])
        found = f"{len(marked):,} of {len(texts):,} texts have markup ({shown})"
        if 2 * len(marked) > len(texts):
            raise WaywordError(
                f"{source}: {found} that the references do not, as id {marked[0]} does: "
                f"{excerpt(texts[marked[0]], 100)}. {_WAY_ON}"
            )
        return [f"{found}, which counts as words: {listing(marked, 3)}."]
