"""BLEU, CIDEr-D and ROUGE-L as the COCO caption scorers define them, on tokenised text."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from wayword.features.geometry import Floats, Ints

ORDERS = 4
BLEU_STATISTICS = 2 + 2 * ORDERS

CIDER_SIGMA = 6.0
_ROUGE_BETA = 1.2
_TOKENS_AT_ONCE = 1 << 18
_MIX = 0x9E3779B97F4A7C15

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


class _Texts:
    """Token ids end to end, in 32 bits, which is all that is kept of a large corpus."""

    def __init__(self, texts: Iterable[str]) -> None:
        words: dict[str, int] = defaultdict(count().__next__)
        tokens, ends = array("i"), array("q", [0])
        for text in texts:
            tokens.extend(map(words.__getitem__, text.split()))
            ends.append(len(tokens))
        self.tokens, self.first = np.array(tokens), np.array(ends)
        self.lengths = np.diff(self.first)
        # Four ids of 16 bits make an exact key. More words than that need a hash.
        self._base = np.uint64(1 << 16 if len(words) <= 1 << 16 else _MIX)

    def grams(self, chosen: Ints, order: int) -> tuple[Ints, Keys]:
        """Return each n-gram of some texts: its text's place in ``chosen``, and its key."""
        owner, starts = _expand(self.first[chosen], np.maximum(self.lengths[chosen] - order + 1, 0))
        keys = np.zeros(len(starts), np.uint64)
        for offset in range(order):
            keys = keys * self._base + self.tokens[starts + offset].astype(np.uint64)
        return owner, keys


def _blocks(sizes: Ints) -> list[Ints]:
    """Cut items into runs of about ``_TOKENS_AT_ONCE`` in size."""
    ends = np.flatnonzero(np.diff(np.cumsum(sizes) // _TOKENS_AT_ONCE)) + 1
    return np.split(np.arange(len(sizes)), ends)


def _spread(texts: _Texts, first: Ints, sizes: Ints, order: int) -> tuple[Keys, Ints]:
    """Return the sorted n-grams that more than one path's references have, and how many do."""
    tokens = texts.first[first + sizes] - texts.first[first]
    found, filled = np.empty(tokens.sum(), np.uint64), 0
    for paths in _blocks(tokens):
        path, chosen = _expand(first[paths], sizes[paths])
        owner, keys = texts.grams(chosen, order)
        names, gram = np.unique(keys, return_inverse=True)
        pairs = np.sort(gram * len(paths) + path[owner])
        once = names[pairs[np.diff(pairs, prepend=-1) > 0] // len(paths)]
        found[filled : filled + len(once)] = once
        filled += len(once)
    (found := found[:filled]).sort()
    # One path gives the same weight as none, so only repeats need keeping.
    repeated, repeats = np.unique(found[1:][found[1:] == found[:-1]], return_counts=True)
    return repeated, repeats + 1


def _overlap(
    texts: _Texts,
    candidates: Ints,
    first: Ints,
    sizes: Ints,
    order: int,
    idf: Callable[[Keys], Floats],
) -> tuple[Floats, Floats]:
    """Return, for one order, each candidate's clipped matches and its summed CIDEr-D cosines.

    Candidate i has ``sizes[i]`` references, from text ``first[i]`` on.
    """
    pair_candidate, pair_text = _expand(first, sizes)
    references, pair_reference = np.unique(pair_text, return_inverse=True)
    pair_reference += (ours := len(candidates))
    chosen, first_pair = np.concatenate([candidates, references]), np.cumsum(sizes) - sizes
    owner, hashes = texts.grams(chosen, order)
    names, grams = np.unique(hashes, return_inverse=True)
    kinds = max(len(names), 1)
    keys, frequency = np.unique(owner * kinds + grams, return_counts=True)
    text, gram = np.divmod(keys, kinds)
    own, weight = int(np.searchsorted(text, ours)), idf(names)[gram]
    norms = np.sqrt(np.bincount(text, (frequency * weight) ** 2, len(chosen)))

    # Each n-gram of each candidate, against each of its references.
    row, pair = _expand(first_pair[text[:own]], sizes[text[:own]])
    theirs = _look_up(keys, frequency, pair_reference[pair] * kinds + gram[row])
    clipped = np.minimum(frequency[row], theirs)
    best = np.zeros(own, np.int64)
    np.maximum.at(best, row, clipped)

    products = np.bincount(pair, clipped * theirs * weight[row] ** 2, len(pair_text))
    both = norms[pair_candidate] * norms[pair_reference]
    # COCO's CIDEr takes a text's length to be its number of bigrams.
    bigrams = np.maximum(texts.lengths[chosen] - 1, 0)
    gaps = bigrams[pair_candidate] - bigrams[pair_reference]
    cosines = products / np.where(both > 0, both, 1) * np.exp(-(gaps**2) / 2 / CIDER_SIGMA**2)
    sums = np.bincount(text[:own], best, ours), np.bincount(pair_candidate, cosines, ours)
    return np.asarray(sums[0], np.float64), np.asarray(sums[1], np.float64)


def _idf(spread: tuple[Keys, Ints], paths: int, names: Keys) -> Floats:
    return np.asarray(np.log(paths) - np.log(np.maximum(_look_up(*spread, names), 1)))


def ngram_scores(
    candidates: Sequence[str], paths: Sequence[int], references: Sequence[Sequence[str]]
) -> NgramScores:
    """Score candidate i against ``references[paths[i]]``, a block of candidates at a time.

    CIDEr's document frequencies come from all of ``references``, one document for each path, so
    a candidate's score does not depend on which others are scored with it.
    """
    texts, total = _Texts(chain(candidates, *references)), len(candidates)
    group_sizes = np.array([len(group) for group in references])
    group_first = total + np.cumsum(group_sizes) - group_sizes
    path = np.asarray(paths, np.int64)
    first, sizes, lengths = group_first[path], group_sizes[path], texts.lengths

    statistics = np.zeros((total, BLEU_STATISTICS))
    statistics[:, 0] = lengths[:total]
    # The closest reference length; the shorter of two that are as close.
    candidate, reference = _expand(first, sizes)
    scale = lengths.max() + 1
    gaps = abs(lengths[reference] - lengths[candidate]) * scale + lengths[reference]
    statistics[:, 1] = np.minimum.reduceat(gaps, np.cumsum(sizes) - sizes) % scale

    similarity = np.zeros(total)
    blocks = _blocks(lengths[:total] * sizes + texts.first[first + sizes] - texts.first[first])
    for n in range(ORDERS):
        idf = partial(_idf, _spread(texts, group_first, group_sizes, n + 1), len(references))
        statistics[:, 2 + n] = np.maximum(lengths[:total] - n, 0)
        for block in blocks:
            matches, cosines = _overlap(texts, block, first[block], sizes[block], n + 1, idf)
            statistics[block, 2 + ORDERS + n] = matches
            similarity[block] += cosines
    return NgramScores(statistics, 10 * similarity / ORDERS / sizes)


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
