"""How well texts agree with others for the same route, for many pairs at once.

Against the speaker's own samples, that is a text's expected score, which minimum Bayes risk
decoding maximises. Against people's instructions, it is a reward.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats, Ints
from wayword.features.text import EOS, UNK, Vocabulary, is_word, tokenize
from wayword.scoring.ngrams import ORDERS, NgramIndex, gram_keys, length_penalty
from wayword.training.speaker.settings import MetricWeights

_REFERENCES = 3
"""How many instructions a route is expected to be scored against."""
_DETERMINERS = ("the", "a", "an", "your")
_LEAST_AFTER_DETERMINER = 0.2


class Agreement(NamedTuple):
    """Each is (C,), a value for each candidate."""

    cider: Floats
    """CIDEr-D."""
    bleu: Floats
    """Smoothed BLEU-4, against three references drawn from those given."""
    things: Floats
    """F1 of the things named, likewise. It stands in for SPICE on all the many candidates."""

    def weighted(self, weights: MetricWeights) -> Floats:
        return weights.cider * self.cider + weights.bleu * self.bleu + weights.things * self.things


def pad_texts(texts: Sequence[Sequence[int]]) -> Ints:
    """Return (N, longest + 1) token ids, filled with EOS."""
    padded = np.full((len(texts), max(map(len, texts)) + 1), EOS)
    for row, text in zip(padded, texts, strict=True):
        row[: len(text)] = text
    return padded


def _lengths(texts: Ints) -> Ints:
    return np.asarray(np.logical_and.accumulate(texts != EOS, axis=1).sum(axis=1))


def _grams(texts: Ints, lengths: Ints, order: int) -> tuple[Ints, np.ndarray]:
    """Return the text and a 64-bit hash of every n-gram."""
    text, start = np.nonzero(np.arange(texts.shape[1]) + order <= lengths[:, None])
    return text, gram_keys(texts.ravel(), text * texts.shape[1] + start, order)


class Consensus:
    """Learns from training instructions which n-grams are rare, and which words name things."""

    def __init__(self, episodes: Sequence[Episode], vocabulary: Vocabulary) -> None:
        texts = pad_texts(
            [vocabulary.encode(tokenize(text)) for e in episodes for text in e.instructions]
        )
        self._index = NgramIndex(
            [e.instructions for e in episodes], lambda text: vocabulary.encode(tokenize(text))
        )
        # Nouns and their adjectives, without a tagger: words that often follow a determiner.
        determiners = [i for i in vocabulary.encode(_DETERMINERS) if i != UNK]
        after = texts[:, 1:][np.isin(texts[:, :-1], determiners)]
        counts = [np.bincount(ids, minlength=len(vocabulary)) for ids in (after, texts.ravel())]
        self.things = counts[0] > _LEAST_AFTER_DETERMINER * counts[1]
        self.things &= [is_word(word) for word in vocabulary.words]
        self.things[[UNK, EOS]] = False

    def __call__(self, candidates: Ints, references: Ints) -> Agreement:
        """Compare one route's candidates (C, W) with references (R, W'), as token ids."""
        own, theirs = _lengths(candidates), _lengths(references)
        count, lengths = len(own), np.concatenate([own, theirs])
        width = lengths.max()
        texts = np.full((len(lengths), width), EOS)
        texts[:count, : own.max()] = candidates[:, : own.max()]
        texts[count:, : theirs.max()] = references[:, : theirs.max()]
        similarity, log_precision = np.zeros((count, len(references))), np.zeros(count)
        for order in range(1, ORDERS + 1):
            products, matches = self._overlap(texts, lengths, count, order)
            similarity += products
            log_precision += np.log((matches + 0.1) / (np.maximum(own - order + 1, 0) + 0.1))
        cider = 10 / ORDERS * (similarity * length_penalty(own[:, None], theirs)).mean(axis=1)

        groups = np.resize(theirs, (-(-len(theirs) // _REFERENCES), _REFERENCES))
        nearest = abs(groups - own[:, None, None]).argmin(axis=2)
        closest = groups[np.arange(len(groups)), nearest].mean(axis=1)
        brevity = np.minimum(1 - closest / np.maximum(own, 1e-9), 0)

        named = np.zeros((len(texts), len(self.things)), bool)
        text, place = np.nonzero(np.arange(width) < lengths[:, None])
        named[text, texts[text, place]] = True
        named = named[:, self.things]
        chance = 1 - (1 - named[count:].mean(axis=0)) ** _REFERENCES
        sizes = named[:count].sum(axis=1) + chance.sum()
        things = 2 * (named[:count] @ chance) / np.maximum(sizes, 1e-9)
        return Agreement(cider, np.exp(log_precision / ORDERS + brevity), things)

    def _overlap(self, texts: Ints, lengths: Ints, count: int, order: int) -> tuple[Floats, Floats]:
        """Return CIDEr's cosines (C, R), and each candidate's expected clipped matches.

        The k-th occurrence of an n-gram in a text is a feature of its own. A clipped count is
        then a number of shared features, so one matrix product gives all pairs.
        """
        text, hashes = _grams(texts, lengths, order)
        names, gram = np.unique(hashes, return_inverse=True)
        keys, frequency = np.unique(text * len(names) + gram, return_counts=True)
        text, gram = np.divmod(np.repeat(keys, frequency), max(len(names), 1))
        occurrence = np.arange(len(text)) - np.repeat(np.cumsum(frequency) - frequency, frequency)
        weight = np.repeat(frequency, frequency) * self._index.idf(names, order)[gram] ** 2
        norms = np.sqrt(np.bincount(text, weight, len(texts)))
        _, feature = np.unique(occurrence * len(names) + gram, return_inverse=True)
        ours = text < count
        shared = np.intersect1d(feature[ours], feature[~ours])
        kept = np.isin(feature, shared)
        at = text[kept], np.searchsorted(shared, feature[kept])
        has, weights = np.zeros((2, len(texts), len(shared)), np.float32)
        has[at], weights[at] = 1, weight[kept]
        both = norms[:count, None] * norms[count:]
        chance = 1 - (1 - has[count:].mean(axis=0)) ** _REFERENCES
        return has[:count] @ weights[count:].T / np.where(both > 0, both, 1), has[:count] @ chance
