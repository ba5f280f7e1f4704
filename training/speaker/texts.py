"""Between a speaker's texts and its token ids, with the sub-instruction of each training word."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints
from wayword.features.store.snapshots import Snapshot
from wayword.features.store.tables import read_table
from wayword.features.support.errors import WaywordError
from wayword.features.text import EOS, PAD, Vocabulary, tokenize
from wayword.training.data.texts import report_cut
from wayword.training.engine.shapes import round_up
from wayword.training.speaker.settings import Tokenizer

Spans = Mapping[tuple[str, int], Sequence[Sequence[int]]]
"""By path id and instruction number."""

_WIDTH_QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.92, 0.98, 1)
"""Seven widths and an epoch's last batch, with and without alignment, make 16 sets of shapes."""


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
        """Return each route's texts in the vocabulary's ids, which MBR decoding compares."""
        if not self.own:
            return groups
        encode = self.vocabulary.encode
        return [[encode(tokenize(self.decode(ids))) for ids in group] for group in groups]


@dataclass(frozen=True)
class TextBatch:
    inputs: Tensor
    """(B, W): BOS and the words."""
    targets: Tensor
    """(B, W): the words and EOS, then PAD."""
    chunks: Tensor
    """(B, M, W): 1 where the position predicts a word of sub-instruction m."""


@dataclass(frozen=True)
class Texts:
    route: Ints
    """(E,): the episode of each instruction."""
    length: Ints
    """(E,): words and EOS."""
    tokens: Ints
    """(E, longest + 1): BOS, words, EOS, PAD."""
    chunk: Ints
    """(E, longest): the sub-instruction of the word that a position predicts, or -1."""

    @cached_property
    def most_chunks(self) -> int:
        return int(self.chunk.max()) + 1

    @cached_property
    def fixed_widths(self) -> list[int]:
        """The few widths to which batches are padded for a CUDA graph. The last fits every text."""
        lengths = np.quantile(self.length, _WIDTH_QUANTILES, method="higher")
        return [min(round_up(length, 4), self.chunk.shape[1]) for length in lengths]

    def of_route(self, route: int) -> list[list[int]]:
        """Return the ids of the words of a route's instructions."""
        first, end = np.searchsorted(self.route, [route, route + 1])
        return [self.tokens[i, 1 : self.length[i]].tolist() for i in range(first, end)]

    def batch(self, chosen: Ints, fixed_width: int | None = None) -> TextBatch:
        """Gather some texts. With ``fixed_width``, the shapes depend only on it and their count."""
        width = fixed_width or min(round_up(self.length[chosen].max(), 4), self.chunk.shape[1])
        chunk = self.chunk[chosen, None, :width]
        count = self.most_chunks if fixed_width else chunk.max() + 1
        chunks = chunk == np.arange(max(count, 1))[:, None]
        return TextBatch(
            inputs=torch.from_numpy(self.tokens[chosen, :width]),
            targets=torch.from_numpy(self.tokens[chosen, 1 : width + 1]),
            chunks=torch.from_numpy(chunks.astype(np.float32)),
        )


def load_spans(snapshot: Snapshot, split: str) -> Spans:
    rows = read_table(snapshot.open("subinstructions", split), "subinstructions").to_pylist()
    return {(row["path_id"], row["instruction"]): row["spans"] for row in rows}


def encode_texts(
    episodes: Sequence[Episode], codec: Codec, max_length: int, spans: Spans | None
) -> Texts:
    """Encode every instruction. One past ``max_length`` positions is cut, and ends in EOS."""
    if spans and codec.own:
        raise WaywordError(
            "Sub-instructions are spans of words, so a speaker with its own tokeniser has no "
            "alignment."
        )
    items = [
        (route, (episode.path_id, number), codec.encode(text))
        for route, episode in enumerate(episodes)
        for number, text in enumerate(episode.instructions)
    ]
    report_cut("max_length", max_length, [len(words) + 2 for _, _, words in items])
    items = [(route, key, words[: max_length - 2]) for route, key, words in items]
    length = np.array([len(words) + 1 for _, _, words in items])
    bos, eos, pad = codec.special
    tokens = np.full((len(items), length.max() + 1), pad)
    chunk = np.full((len(items), length.max()), -1)
    for i, (_, key, words) in enumerate(items):
        tokens[i, : len(words) + 2] = bos, *words, eos
        for number, (start, end) in enumerate(spans[key] if spans else ()):
            chunk[i, start : min(end, len(words))] = number
    return Texts(np.array([route for route, _, _ in items]), length, tokens, chunk)
