"""What decoders and chat templates leave in a text, which no metric should count as words.

Markup is known by its form, and by the references' lack of it. It is removed where that leaves only
one text that can be meant. Otherwise the predictions are refused.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from wayword.features.episodes import check_text
from wayword.features.support.errors import WaywordError, excerpt, listing
from wayword.features.text import wording
from wayword.scoring.inputs.values import TOKEN_IDS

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
_TURN = re.compile(r"assistant(?:final|\r?\n)|A(?:ssistant|SSISTANT):|\nmodel\r?\n")
"""What is left of a chat's separator when it is decoded without its special tokens."""
_QUOTED = re.compile(r'\s*+["“](.*)["”]\s*', re.DOTALL)

_WORD_ENDS = ("▁", "Ġ", "</w>")
"""Tokenisers that mark the spaces between words, and put bare ones between pieces."""
_WORD_JOINS = {" ##": re.compile(r"(?<=\S) ##(?=\w)"), "@@ ": re.compile(r"(?<=\w)@@ ")}
"""Those that mark the spaces inside words."""

_PRINTED = re.compile(
    r"""\[\s*['"][^'"]*['"]\s*[,\]]|['"],\s*['"][^'"]*['"]\s*\]|\{\s*['"]\w+['"]\s*:"""
)
_BYTES = re.compile(r"""b(['"]).*\1""", re.DOTALL)
_SIGN = re.compile(r"&#?\w{1,10};|:(?=[ \t]*+\r?\n)|[^\w\s.,;:!?'\"()/%&°-]|_")
_ASIDE = re.compile(r"\[[a-z ]{1,30}\]|\(/\w{1,30}\)")
_FIRST = re.compile(r"[^.:!?\n]{1,200}[.:!?\n](?=\s*\S)")
_LAST = re.compile(r"(?<=[^A-Z]\s)[A-Z]{3,30}\Z")
"""These three are prose in one text, as [sic] is, and a template's if most texts have the same."""


@cache
def _is_markup(sign: str) -> bool:
    """Tell the signs of code from the punctuation of prose, in any script."""
    if sign in "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}":
        return False
    return sign[0] in "&*#_@\\{}[]:" or unicodedata.category(sign)[0] in "SC"


def _signs(text: str) -> set[str]:
    turns = {turn.strip() for turn in _TURN.findall(text)}
    if not _SIGN.search(text):
        return {"token ids"} if TOKEN_IDS.fullmatch(text) else turns
    text = _TAG.sub(lambda tag: "" if _UNKNOWN_WORD.fullmatch(tag[0]) else tag[0], text)
    return turns.union(filter(_is_markup, _SIGN.findall(_ASIDE.sub("", text))))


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

    def __init__(self, references: Iterable[str], verbatim: str = "--verbatim") -> None:
        """``verbatim`` is the option that messages name, for taking texts as they are."""
        self._references = list(references)
        self._has = cache(lambda mark: any(mark in text for text in self._references))
        self._way_on = f"Remove it, or take the texts as they are with {verbatim}."

    @cached_property
    def _words(self) -> set[str]:
        return {word for text in self._references for word in wording(text).split()}

    @cached_property
    def _kept(self) -> set[str]:
        """The references' own tags, such as CVDN's for who is speaking, and the ends of words."""
        own = {tag.lower() for text in self._references for tag in _TAG.findall(text)}
        return own | set(_WORD_ENDS)

    def _refusal(self, fault: str, text: str) -> WaywordError:
        return WaywordError(f"{fault}: {excerpt(text, 100)}. {self._way_on}")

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
            raise self._refusal(f"{where} opens a thought and never closes it", text)
        said = [own for part in parts if (own := _ROLE.sub("", part)).strip()]
        special = [tag for tag in tags if _SPECIAL.fullmatch(tag) or _THOUGHT.fullmatch(tag)]
        if len(said) > 1 and special:
            fault = f"has text on both sides of a separator ({listing(dict.fromkeys(tags), 3)})"
            raise self._refusal(f"{where} {fault}, and either could be the prediction", text)
        plain = {tag for tag in tags if tag not in special and tag not in common}
        if parts == [text] or len(said) > 1 or (plain and not special):
            return text
        return " ".join("".join(said).split())

    def cleaned(self, texts: Sequence[str], places: Iterable[str]) -> list[str]:
        """Return what a decoder said, with no special token or thought, and in whole words.

        A tag of no known form is the decoder's if most of the texts have it, and so are quotes.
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
        quoted = list(map(_QUOTED.fullmatch, found))
        if 2 * sum(map(bool, quoted)) <= len(found):
            return found
        return [inner[1] if inner else text for inner, text in zip(quoted, found, strict=True)]

    def _is_foreign(self, sign: str) -> bool:
        """People type an odd sign now and then, so one reference among many does not excuse it."""
        if len(sign) > 1 and sign[-1] in ".!?\n":
            # A weak speaker repeats an opening too, but in the references' words.
            words = filter(str.isalpha, wording(sign).split())
            return bool(self._words) and not self._words.issuperset(words)
        held = sum(sign.lower() in text.lower() for text in self._references)
        return 20 * held <= len(self._references)

    def refuse_echoes(
        self, texts: Sequence[Any], records: Sequence[Mapping[str, Any]], source: str
    ) -> None:
        """Refuse texts of which most repeat another field of their own record, and then go on."""
        references = set(self._references)
        echoes = Counter(
            name
            for text, record in zip(texts, records, strict=True)
            for name, value in record.items()
            if type(text) is type(value) is str and " " in value.strip() and value not in references
            if text.strip() != value.strip() and text.lstrip().startswith(value.strip())
        )
        for name, count in echoes.most_common(1):
            if 2 * count > len(texts):
                raise self._refusal(f"{source}: {count:,} texts begin with their {name}", texts[0])

    def read(self, given: Mapping[str, str], source: str) -> tuple[dict[str, str], list[str]]:
        """Return texts cleaned, by id, and remarks. Refuse them if most have other markup."""
        places = (f"{source}, id {item}" for item in given)
        texts = dict(zip(given, self.cleaned(list(given.values()), places), strict=True))
        if len(texts) > 1 and not any(text.strip() for text in texts.values()):
            raise WaywordError(
                f"Every text of {source} is empty. Check that it was written to the end, and that "
                f"the right field is read. {self._way_on}"
            )
        # One text for every route is a baseline, and no template.
        frames = {text: _frames(text) for text in texts.values()}
        counts = Counter(frame for own in frames.values() for frame in own)
        usual = {frame for frame, count in counts.items() if count > max(len(frames) / 2, 1)}
        signs = {item: _signs(text) | (frames[text] & usual) for item, text in texts.items()}
        foreign = set(filter(self._is_foreign, set().union(*signs.values())))
        marked = [item for item, own in signs.items() if own & foreign]
        if not marked:
            return texts, []
        shown = " ".join(" ".join(sorted(foreign)[:10]).split())
        found = f"{len(marked):,} of {len(texts):,} texts have markup or a preamble ({shown})"
        if 2 * len(marked) > len(texts):
            raise self._refusal(f"{source}: {found}, as id {marked[0]} does", texts[marked[0]])
        return texts, [f"{found}, which counts as words: {listing(marked, 3)}."]

    def clean_reply(self, reply: str) -> str:
        """Clean one text. Raise ``WaywordError`` if a file of such texts would be refused."""
        [text] = self.cleaned([check_text(reply, "The reply")], ["The reply"])
        labels = {frame for frame in _frames(text) if frame.endswith(":") and len(frame) <= 30}
        if not text.strip() or any(map(self._is_foreign, _signs(text) | labels)):
            raise WaywordError(f"The reply is empty, or has markup: {excerpt(reply, 100)}.")
        return text
