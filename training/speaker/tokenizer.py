"""Between a speaker's token ids, its texts, and the words that metrics compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wayword.features.support.errors import WaywordError
from wayword.features.text import EOS, PAD, Vocabulary, tokenize


@dataclass(frozen=True)
class Tokenizer:
    """A speaker's own tokeniser, in place of the vocabulary of the training instructions."""

    encode: Callable[[str], Sequence[int]]
    """Maps a text to its ids, with no BOS or EOS."""
    decode: Callable[[list[int]], str]
    """Maps such ids back to a text."""
    bos: int
    """The id that is read before a text's first. It may be ``eos`` or ``pad``."""
    eos: int
    """The id that ends a text."""
    pad: int
    """The id that fills a batch's shorter texts. No text may hold it."""
    unspoken: Sequence[int] = ()
    """Further ids that are never generated, such as that of an unknown word."""

    def __post_init__(self) -> None:
        if self.pad == self.eos:
            raise WaywordError(
                "A Tokenizer's pad must not be its eos, or the speaker would never learn to end a "
                "text. Give it the id of any token that no instruction has."
            )


@dataclass(frozen=True)
class Codec:
    """A speaker's ids: those of its own tokeniser if it has one, and else the vocabulary's."""

    vocabulary: Vocabulary
    own: Tokenizer | None = None

    @property
    def special(self) -> tuple[int, int, int]:
        """The ids of BOS, EOS and PAD."""
        if self.own:
            return self.own.bos, self.own.eos, self.own.pad
        return self.vocabulary.bos, EOS, PAD

    def encode(self, text: str) -> Sequence[int]:
        return self.own.encode(text) if self.own else self.vocabulary.encode(tokenize(text))

    def decode(self, ids: list[int]) -> str:
        return self.own.decode(ids) if self.own else self.vocabulary.decode(ids)

    def tokenised(self, text: str) -> str:
        """Return a decoded text as R2R's tokens, joined by spaces."""
        return " ".join(tokenize(text)) if self.own else text

    def as_words(self, groups: Sequence[list[list[int]]]) -> Sequence[list[list[int]]]:
        """Return each route's texts in the vocabulary's ids, which consensus compares."""
        if not self.own:
            return groups
        encode = self.vocabulary.encode
        return [[encode(tokenize(self.decode(ids))) for ids in group] for group in groups]
