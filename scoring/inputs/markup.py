"""What decoders and chat templates leave in a text, which no metric should count as words.

Markup is known by its form, and by the references' lack of it. It is removed where that leaves only
one text that can be meant. Otherwise the predictions are refused.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, cached_property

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
_SPECIAL = re.compile(r"</s>|\[.*|<\W[^/].*\W>|.*[_▁].*")
"""Tags that only a tokeniser has, where others might be the text's own."""
_THOUGHT = re.compile(r"[<\[](/?)(think(ing)?|thoughts?|reasoning|analysis|scratchpad).", re.I)
_ROLE = re.compile(r"\s*(assistant|model)[ \t]*(\n|$)")

_PIECES: tuple[tuple[str, re.Pattern[str], dict[str, str]], ...] = (
    ("▁", re.compile(r"\s"), {"▁": " "}),
    ("Ġ", re.compile(r"\s"), {"Ġ": " ", "Ċ": " "}),
    ("</w>", re.compile(r"\s"), {"</w>": " "}),
    (" ##", re.compile(r"(?<=\S) ##(?=\w)"), {}),
    ("@@ ", re.compile(r"(?<=\w)@@ "), {}),
)
"""For each tokeniser of word pieces: its mark, what stands between pieces, and between words."""

_PRINTED = re.compile(
    r"""\[\s*['"][^'"]*['"]\s*[,\]]|['"],\s*['"][^'"]*['"]\s*\]|\{\s*['"]\w+['"]\s*:"""
)
_SIGN = re.compile(r"&#?\w{1,10};|\[[a-z ]{1,30}\]|[^\w\s.,;:!?'\"()/%&°-]|_")


@cache
def _is_markup(sign: str) -> bool:
    """Tell the signs of code from prose's punctuation, in any script, and a transcriber's [sic]."""
    if len(sign) > 1:
        return sign[0] == "&"
    return sign in "*#_@\\{}[]" or unicodedata.category(sign)[0] in "SC"


def _signs(text: str) -> set[str]:
    text = _TAG.sub(lambda tag: "" if _UNKNOWN_WORD.fullmatch(tag[0]) else tag[0], text)
    joiners = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
    return {sign for sign in _SIGN.findall(text) if _is_markup(sign) and sign not in joiners}


class Markup:
    """Cleans predictions of the markup that some references do not have."""

    def __init__(self, references: Iterable[str]) -> None:
        self._references = list(references)
        self._has = cache(lambda mark: any(mark in text for text in self._references))

    @cached_property
    def _own_tags(self) -> set[str]:
        """Such as CVDN's tags for who is speaking."""
        return {tag.lower() for text in self._references for tag in _TAG.findall(text)}

    def _joined(self, text: str) -> str:
        for mark, between, spaces in _PIECES:
            if mark in text and not self._has(mark) and between.search(text):
                if spaces and mark not in text.partition(" ")[2] + text[:1]:
                    continue
                text = between.sub("", text)
                for sign, space in spaces.items():
                    text = text.replace(sign, space)
                text = " ".join(text.split())
        return text

    def _untagged(self, text: str, where: str) -> str:
        """Return the one stretch of text that stands between tags, and is no thought."""
        parts, tags, thinking, at = [""], [], False, 0
        for found in _TAG.finditer(text):
            tag = found[0]
            if _UNKNOWN_WORD.fullmatch(tag) or tag.lower() in self._own_tags:
                continue
            parts[-1] += text[at : found.start()]
            at = found.end()
            if _END.fullmatch(tag):
                at = len(text)
                break
            if _FILLER.fullmatch(tag):
                parts[-1] += " "
                continue
            if thought := _THOUGHT.fullmatch(tag):
                # A template may have opened the thought in the prompt.
                if thought[1]:
                    parts.pop()
                thinking = not thought[1]
            tags.append(tag)
            parts.append("")
        if not at:
            return text
        parts[-1] += text[at:]
        if thinking:
            raise WaywordError(
                f"{where} opens a thought and never closes it: {excerpt(text, 100)}. {_WAY_ON}"
            )
        after_tags = (
            part[role.end() :] if (role := _ROLE.match(part)) else part for part in parts[1:]
        )
        said = [part for part in (parts[0], *after_tags) if part.strip()]
        if len(said) < 2:
            return " ".join("".join(said).split())
        if not any(map(_SPECIAL.fullmatch, tags)) and not any(map(_THOUGHT.fullmatch, tags)):
            return text
        raise WaywordError(
            f"{where} has text on both sides of a separator ({listing(dict.fromkeys(tags), 3)}), "
            f"and either could be the prediction: {excerpt(text, 100)}. {_WAY_ON}"
        )

    def cleaned(self, text: str, where: str) -> str:
        """Return what a decoder said, with no special token or thought, and in whole words."""
        if ("[" in text or "{" in text) and _PRINTED.search(text):
            raise WaywordError(
                f"{where} looks like a printed list or object that is nested, cut short or "
                f"damaged: {excerpt(text, 100)}. Write it as plain text."
            )
        text = self._joined(text)
        return self._untagged(text, where) if "<" in text or "[" in text else text

    def checked(self, texts: Mapping[str, str], source: str) -> list[str]:
        """Refuse cleaned texts that are mostly markup or all empty. Return remarks on a few."""
        if len(texts) > 1 and not any(text.strip() for text in texts.values()):
            raise WaywordError(
                f"Every text of {source} is empty. Check that it was written to the end, choose "
                "another field with --field, or score them as they are with --verbatim."
            )
        signs = {item: _signs(text) for item, text in texts.items() if _SIGN.search(text)}
        counts = Counter(sign for own in signs.values() for sign in own)
        # People type an odd sign now and then, so one reference among many does not excuse it.
        foreign = {
            sign
            for sign in counts
            if 20 * sum(sign in text for text in self._references) <= len(self._references)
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
