"""BLEU, CIDEr-D and ROUGE-L as the COCO caption scorers define them, on tokenised text."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from wayword.features.geometry import Floats, Ints

ORDERS = 4
BLEU_STATISTICS = 2 + 2 * ORDERS

CIDER_SIGMA = 6.0
_ROUGE_BETA = 1.2


@dataclass(frozen=True)
class NgramScores:
    bleu_statistics: Floats
    """(N, 10): candidate length, closest reference length, 4 n-gram counts, 4 clipped matches."""
    cider: Floats
    """(N,)"""


def _look_up(keys: Ints, values: Ints, wanted: Ints) -> Ints:
    """Return the values at sorted ``keys``, and 0 for a key that is not there."""
    keys, values = np.append(keys, np.iinfo(np.int64).max), np.append(values, 0)
    place = np.searchsorted(keys, wanted)
    return np.where(keys[place] == wanted, values[place], 0)


def _expand(first: Ints, counts: Ints) -> tuple[Ints, Ints]:
    """Return all pairs (i, j) with first[i] <= j < first[i] + counts[i]."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) + (first - (np.cumsum(counts) - counts))[rows]


def ngram_scores(
    candidates: Sequence[str], paths: Sequence[int], references: Sequence[Sequence[str]]
) -> NgramScores:
    """Score candidate i against ``references[paths[i]]``.

    CIDEr's document frequencies come from all of ``references``, one document for each path, so
    a candidate's score does not depend on which others are scored with it.
    """
    texts = [text.split() for text in chain(candidates, *references)]
    words: dict[str, int] = {}
    tokens = np.array([words.setdefault(w, len(words)) for text in texts for w in text], np.int64)
    lengths = np.array([len(text) for text in texts])
    owner = np.repeat(np.arange(len(texts)), lengths)
    remaining = np.cumsum(lengths)[owner] - np.arange(len(tokens))

    count = len(candidates)
    sizes = np.array([len(group) for group in references])
    path_of = np.concatenate([paths, np.repeat(np.arange(len(sizes)), sizes)]).astype(np.int64)
    first_reference = (count + np.cumsum(sizes) - sizes)[path_of[:count]]
    choices = sizes[path_of[:count]]
    first_pair = np.cumsum(choices) - choices
    pair_candidate, pair_reference = _expand(first_reference, choices)

    statistics = np.zeros((count, BLEU_STATISTICS))
    statistics[:, 0] = lengths[:count]
    # The closest reference length; the shorter of two that are as close.
    scale = lengths.max() + 1
    gaps = abs(lengths[pair_reference] - lengths[pair_candidate]) * scale + lengths[pair_reference]
    statistics[:, 1] = np.minimum.reduceat(gaps, first_pair) % scale

    similarity = np.zeros(len(pair_candidate))
    starts = np.arange(len(tokens))
    grams = np.zeros(len(tokens), np.int64)
    for n in range(ORDERS):
        kept = remaining[starts] > n
        starts = starts[kept]
        names, grams = np.unique(grams[kept] * len(words) + tokens[starts + n], return_inverse=True)
        kinds = max(len(names), 1)
        keys, frequency = np.unique(owner[starts] * kinds + grams, return_counts=True)
        text, gram = np.divmod(keys, kinds)
        own = int(np.searchsorted(text, count))

        documents = np.sort(path_of[text[own:]] * kinds + gram[own:])
        documents = documents[np.diff(documents, prepend=-1) > 0]
        spread = np.bincount(documents % kinds, minlength=kinds)
        idf = (np.log(len(sizes)) - np.log(np.maximum(spread, 1)))[gram]
        norms = np.sqrt(np.bincount(text, (frequency * idf) ** 2, len(texts)))

        # Each n-gram of each candidate, against each of its references.
        row, reference = _expand(first_reference[text[:own]], choices[text[:own]])
        theirs = _look_up(keys, frequency, reference * kinds + gram[row])
        clipped = np.minimum(frequency[row], theirs)
        best = np.zeros(own, np.int64)
        np.maximum.at(best, row, clipped)
        statistics[:, 2 + n] = np.maximum(lengths[:count] - n, 0)
        statistics[:, 2 + ORDERS + n] = np.bincount(text[:own], best, count)

        pair = (first_pair - first_reference)[text[row]] + reference
        products = np.bincount(pair, clipped * theirs * idf[row] ** 2, len(similarity))
        both = norms[pair_candidate] * norms[pair_reference]
        similarity += products / np.where(both > 0, both, 1)

    # COCO's CIDEr takes a text's length to be its number of bigrams.
    bigrams = np.maximum(lengths - 1, 0)
    penalty = np.exp(
        -((bigrams[pair_candidate] - bigrams[pair_reference]) ** 2) / 2 / CIDER_SIGMA**2
    )
    total = np.bincount(pair_candidate, similarity * penalty, count)
    return NgramScores(statistics, 10 * total / ORDERS / choices)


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
