"""BLEU, CIDEr-D and ROUGE-L as the COCO caption scorers define them, on tokenised text."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from wayword.features.geometry import Floats, Ints

ORDERS = 4
BLEU_STATISTICS = 2 + 2 * ORDERS

_CIDER_SIGMA = 6.0
_ROUGE_BETA = 1.2
_TOKENS_AT_ONCE = 1 << 18
_MIX = np.uint64(0x9E3779B97F4A7C15)

Keys = NDArray[np.uint64]


@dataclass(frozen=True)
class NgramScores:
    bleu_statistics: Floats
    """(N, 10): candidate length, closest reference length, 4 n-gram counts, 4 clipped matches."""
    cider: Floats
    """(N,)"""


def _look_up(keys: Ints | Keys, values: Ints, wanted: Ints | Keys) -> Ints:
    """Return the values at sorted ``keys``, and 0 for a key that is not there."""
    if not len(keys):
        return np.zeros(len(wanted), np.int64)
    place = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[place] == wanted, values[place], 0)


def _expand(first: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Return all pairs (i, j) with first[i] <= j < first[i] + counts[i]."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (first - (np.cumsum(counts) - counts))[rows]


def gram_keys(tokens: NDArray[Any], starts: Ints, order: int) -> Keys:
    """Return a 64-bit hash of the n-gram of token ids that begins at each of ``starts``."""
    keys = np.zeros(len(starts), np.uint64)
    for offset in range(order):
        keys = keys * _MIX + tokens[starts + offset].astype(np.uint64)
    return keys


class _TokenIds:
    """Token ids end to end, in 32 bits, which is all that is kept of a large corpus."""

    def __init__(self, texts: Iterable[Iterable[int]]) -> None:
        tokens, ends = array("i"), array("q", [0])
        for text in texts:
            tokens.extend(text)
            ends.append(len(tokens))
        self.tokens, self.first = np.array(tokens), np.array(ends)
        self.lengths = np.diff(self.first)

    def grams(self, chosen: Ints, order: int) -> tuple[Ints, Keys]:
        """Return each n-gram of some texts: its text's place in ``chosen``, and its key."""
        owner, starts = _expand(self.first[chosen], np.maximum(self.lengths[chosen] - order + 1, 0))
        return owner, gram_keys(self.tokens, starts, order)


def _blocks(sizes: Ints) -> list[Ints]:
    """Cut items into runs of about ``_TOKENS_AT_ONCE`` in size."""
    ends = np.flatnonzero(np.diff(np.cumsum(sizes) // _TOKENS_AT_ONCE)) + 1
    return np.split(np.arange(len(sizes)), ends)


class NgramWeights(NamedTuple):
    """CIDEr's document frequencies, which are all that it needs of the other paths' references."""

    paths: int
    spreads: list[tuple[Keys, Ints]]
    """For each order, the sorted n-grams that several paths' references have, and how many do."""

    def idf(self, keys: Keys, order: int) -> Floats:
        """Return the weight of each n-gram."""
        paths = _look_up(*self.spreads[order - 1], keys)
        return np.asarray(np.log(self.paths) - np.log(np.maximum(paths, 1)))


class NgramIndex:
    """Each path's references, ready to score any number of candidates against.

    CIDEr's document frequencies come from all of them, one document for each path, so a
    candidate's score does not depend on which others are scored with it. ``encode`` turns a text
    into token ids, and by default numbers the words between its spaces.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        encode: Callable[[str], Iterable[int]] | None = None,
    ) -> None:
        words: dict[str, int] = defaultdict(count().__next__)
        self._encode = encode or (lambda text: map(words.__getitem__, text.split()))
        self._texts = _TokenIds(map(self._encode, chain(*references)))
        self._sizes = np.array([len(group) for group in references])
        self._first = np.cumsum(self._sizes) - self._sizes
        self._tokens = np.diff(self._texts.first[np.append(self._first, self._sizes.sum())])
        spreads = [self._spread(order) for order in range(1, ORDERS + 1)]
        self.weights = NgramWeights(len(self._sizes), spreads)

    def _spread(self, order: int) -> tuple[Keys, Ints]:
        """Return the sorted n-grams that more than one path's references have, and how many do."""
        found, filled = np.empty(self._tokens.sum(), np.uint64), 0
        for paths in _blocks(self._tokens):
            path, chosen = _expand(self._first[paths], self._sizes[paths])
            owner, keys = self._texts.grams(chosen, order)
            names, gram = np.unique(keys, return_inverse=True)
            pairs = np.sort(gram * len(paths) + path[owner])
            once = names[pairs[np.diff(pairs, prepend=-1) > 0] // len(paths)]
            found[filled : filled + len(once)] = once
            filled += len(once)
        (found := found[:filled]).sort()
        # One path gives the same weight as none, so only repeats need keeping.
        repeated, repeats = np.unique(found[1:][found[1:] == found[:-1]], return_counts=True)
        return repeated, repeats + 1

    def _block(self, said: _TokenIds, chosen: Ints, paths: Ints) -> tuple[Floats, Floats]:
        """Return BLEU's statistics and CIDEr-D of some candidates, each for its own path."""
        sizes, ours = self._sizes[paths], len(chosen)
        candidate, texts = _expand(self._first[paths], sizes)
        references, reference = np.unique(texts, return_inverse=True)
        reference, first_pair = reference + ours, np.cumsum(sizes) - sizes
        lengths = np.concatenate([said.lengths[chosen], self._texts.lengths[references]])

        statistics = np.zeros((ours, BLEU_STATISTICS))
        statistics[:, 0] = lengths[:ours]
        # The closest reference length; the shorter of two that are as close.
        scale = lengths.max() + 1
        gaps = abs(lengths[reference] - lengths[candidate]) * scale + lengths[reference]
        statistics[:, 1] = np.minimum.reduceat(gaps, first_pair) % scale

        similarity = np.zeros(len(candidate))
        for order in range(1, ORDERS + 1):
            (a, own_keys), (b, their_keys) = (
                said.grams(chosen, order),
                self._texts.grams(references, order),
            )
            names, grams = np.unique(np.concatenate([own_keys, their_keys]), return_inverse=True)
            kinds, owner = max(len(names), 1), np.concatenate([a, b + ours])
            keys, frequency = np.unique(owner * kinds + grams, return_counts=True)
            text, gram = np.divmod(keys, kinds)
            own, weight = int(np.searchsorted(text, ours)), self.weights.idf(names, order)[gram]
            norms = np.sqrt(np.bincount(text, (frequency * weight) ** 2, len(lengths)))

            # Each n-gram of each candidate, against each of its references.
            row, pair = _expand(first_pair[text[:own]], sizes[text[:own]])
            theirs = _look_up(keys, frequency, reference[pair] * kinds + gram[row])
            clipped = np.minimum(frequency[row], theirs)
            best = np.zeros(own, np.int64)
            np.maximum.at(best, row, clipped)
            statistics[:, 1 + order] = np.maximum(lengths[:ours] - order + 1, 0)
            statistics[:, 1 + ORDERS + order] = np.bincount(text[:own], best, ours)

            products = np.bincount(pair, clipped * theirs * weight[row] ** 2, len(candidate))
            similarity += cosine(products, norms[candidate], norms[reference])
        pairs = cider_d(similarity, lengths[candidate], lengths[reference])
        return statistics, np.bincount(candidate, pairs, ours) / sizes

    def score(self, candidates: Sequence[str], paths: Sequence[int]) -> NgramScores:
        """Score candidate i against the references of ``paths[i]``, a block at a time."""
        said, path = _TokenIds(map(self._encode, candidates)), np.asarray(paths, np.int64)
        blocks = _blocks(said.lengths * self._sizes[path] + self._tokens[path])
        found = (self._block(said, block, path[block]) for block in blocks)
        return NgramScores(*map(np.concatenate, zip(*found, strict=True)))


def length_penalty(ours: Ints, theirs: Ints) -> Floats:
    """Return CIDEr-D's factor for texts of two lengths. COCO counts a length in bigrams."""
    gaps = np.maximum(ours - 1, 0) - np.maximum(theirs - 1, 0)
    return np.asarray(np.exp(-(gaps**2) / 2 / _CIDER_SIGMA**2))


def cosine(products: NDArray[Any], our_norms: Floats, their_norms: Floats) -> Floats:
    """Return CIDEr's similarity in one order of n-grams, which is 0 for a text that has none."""
    both = our_norms * their_norms
    return np.asarray(products / np.where(both > 0, both, 1))


def cider_d(cosines: Floats, our_lengths: Ints, their_lengths: Ints) -> Floats:
    """Return CIDEr-D of pairs of texts, from their cosines summed over the orders."""
    return np.asarray(10 / ORDERS * cosines * length_penalty(our_lengths, their_lengths))


def ngram_scores(
    candidates: Sequence[str], paths: Sequence[int], references: Sequence[Sequence[str]]
) -> NgramScores:
    """Score candidate i against ``references[paths[i]]``."""
    return NgramIndex(references).score(candidates, paths)


def bleu(statistics: Floats, order: int) -> Floats:
    """Return BLEU-``order`` of statistics (..., 10). Sum them first for a corpus."""
    # COCO's constants, which keep an empty candidate at 0.
    tiny, small = 1e-15, 1e-9
    matches = statistics[..., 2 + ORDERS : 2 + ORDERS + order]
    precision = ((matches + tiny) / (statistics[..., 2 : 2 + order] + small)).prod(axis=-1)
    ratio = (statistics[..., 0] + tiny) / (statistics[..., 1] + small)
    return np.asarray(precision ** (1 / order) * np.exp(np.minimum(1 - 1 / ratio, 0)))


def common_lengths(sequence: Sequence[Hashable], others: Sequence[Sequence[Hashable]]) -> list[int]:
    """Return the longest common subsequence's length with each other, a row at a time in bits."""
    places: dict[Hashable, int] = {}
    for i, symbol in enumerate(sequence):
        places[symbol] = places.get(symbol, 0) | 1 << i
    full = (1 << len(sequence)) - 1
    lengths = []
    for other in others:
        row = full
        for place in filter(None, map(places.get, other)):
            match = row & place
            row = (row + match) | (row - match)
        lengths.append(len(sequence) - (row & full).bit_count())
    return lengths


def rouge_l(candidate: str, references: Sequence[str]) -> float:
    """Return the F-measure of the best precision and the best recall over the references."""
    # As in COCO, only the space character separates tokens here.
    words, others = candidate.split(" "), [text.split(" ") for text in references]
    common = common_lengths(words, others)
    precision = max(common) / len(words)
    recall = max(length / len(other) for length, other in zip(common, others, strict=True))
    if not precision:
        return 0.0
    return (1 + _ROUGE_BETA**2) * precision * recall / (recall + _ROUGE_BETA**2 * precision)
