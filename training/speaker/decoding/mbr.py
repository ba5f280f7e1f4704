"""The utilities of minimum Bayes risk (MBR) decoding, and of SCST, for many routes at once.

Against the speaker's own samples, a utility is a text's expected score, which MBR
decoding maximises. Against people's instructions, it is a reward.
"""

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from wayword.features.episodes import Episode
from wayword.features.geometry import Floats, Ints
from wayword.features.navgraph import NavGraph
from wayword.features.text import UNK, Vocabulary, is_word, tokenize
from wayword.scoring.directions import Lexicon, load_lexicon
from wayword.scoring.metrics.spice.matching import spice_scores
from wayword.scoring.metrics.spice.parser import SpiceParser
from wayword.scoring.metrics.turns import heading_changes, match_turns, route_turns
from wayword.scoring.ngrams import ORDERS, NgramIndex, NgramWeights, cider_d, cosine, gram_keys
from wayword.training.speaker.settings import MetricWeights

Groups = Sequence[Sequence[Sequence[int]]]
"""For each route, some texts as the ids of their words."""

_REFERENCES = 3
"""How many instructions a route is expected to be scored against."""
_DETERMINERS = ("the", "a", "an", "your")
_LEAST_AFTER_DETERMINER = 0.2
_GROUP = 3
"""SPICE merges a route's references, of which R2R has this many."""


class Utilities(NamedTuple):
    """Each is (N, C): a value for each of each route's candidates."""

    cider: Floats
    """CIDEr-D."""
    bleu: Floats
    """Smoothed BLEU-4, against three references drawn from those given."""
    things: Floats
    """Entity F1, likewise. It is a fast proxy for SPICE on all the many candidates."""

    def weighted(self, weights: MetricWeights) -> Floats:
        return weights.cider * self.cider + weights.bleu * self.bleu + weights.things * self.things


class _FlatTexts:
    """N routes' texts, end to end. Each has C candidates, then R references or empty texts."""

    def __init__(self, candidates: Groups, references: Groups) -> None:
        self.candidates = len(candidates[0])
        self.references = np.array([len(group) for group in references])
        most = self.references.max()
        texts = [
            text
            for own, theirs in zip(candidates, references, strict=True)
            for text in (*own, *theirs, *[()] * (most - len(theirs)))
        ]
        lengths = np.array([len(text) for text in texts])
        self.words = np.fromiter(chain.from_iterable(texts), np.int64)
        self.owner = np.repeat(np.arange(len(texts)), lengths)
        self.remaining = np.cumsum(lengths)[self.owner] - np.arange(len(self.words))
        self.lengths = lengths.reshape(len(references), -1)

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """Cut values (N, C + R, ...) into the candidates' and the references'."""
        return np.split(values, [self.candidates], axis=1)

    def expected_matches(self, has: np.ndarray) -> tuple[Floats, Floats]:
        """Return how many features each candidate shares with three drawn references (N, C), and
        how many those have (N, 1), as expected values. ``has`` (N, C + R, F) is 1 for a feature.
        """
        own, theirs = self.split(has)
        chance = 1 - (1 - theirs.sum(axis=1) / self.references[:, None]) ** _REFERENCES
        return np.einsum("ncf,nf->nc", own, chance), chance.sum(axis=1, keepdims=True)

    def closest_lengths(self) -> Floats:
        """Return (N, C): the closest length in a group of three references, on average."""
        own, theirs = self.split(self.lengths)
        counts = -(-self.references[:, None] // _REFERENCES)
        drawn = np.arange(_REFERENCES * counts.max()) % self.references[:, None]
        groups = np.take_along_axis(theirs, drawn, axis=1).reshape(len(own), 1, -1, _REFERENCES)
        nearest = abs(groups - own[..., None, None]).argmin(axis=3, keepdims=True)
        closest = np.take_along_axis(groups, nearest, axis=3)[..., 0]
        return np.asarray(closest.mean(axis=2, where=np.arange(counts.max()) < counts[..., None]))


@dataclass(frozen=True)
class MbrScorer:
    """Scores candidates by the n-gram weights and entity words of the training instructions."""

    ngrams: NgramWeights
    things: np.ndarray
    """(words,): true for a word of the vocabulary that names an entity."""

    @classmethod
    def count(cls, episodes: Sequence[Episode], vocabulary: Vocabulary) -> "MbrScorer":
        encode = cache(lambda text: vocabulary.encode(tokenize(text)))
        index = NgramIndex([episode.instructions for episode in episodes], encode)
        texts = _FlatTexts([[encode(text) for e in episodes for text in e.instructions]], [[]])
        # Nouns and their adjectives, without a tagger: words that often follow a determiner.
        determiners = [i for i in vocabulary.encode(_DETERMINERS) if i != UNK]
        places = np.flatnonzero(np.isin(texts.words, determiners) & (texts.remaining > 1))
        after = np.bincount(texts.words[places + 1], minlength=len(vocabulary))
        anywhere = np.bincount(texts.words, minlength=len(vocabulary))
        things = after > _LEAST_AFTER_DETERMINER * anywhere
        things &= [is_word(word) for word in vocabulary.words]
        things[UNK] = False
        return cls(index.weights, things)

    def __call__(self, candidates: Groups, references: Groups) -> Utilities:
        """Compare each route's candidates, of which all have as many, with its references."""
        texts = _FlatTexts(candidates, references)
        own, theirs = texts.split(texts.lengths)
        cosines = np.zeros((*own.shape, theirs.shape[1]))
        log_precision = np.zeros(own.shape)
        for order in range(1, ORDERS + 1):
            similarity, matches = self._overlap(texts, order)
            cosines += similarity
            log_precision += np.log((matches + 0.1) / (np.maximum(own - order + 1, 0) + 0.1))
        pairs = cider_d(cosines, own[..., None], theirs[:, None])
        brevity = np.minimum(1 - texts.closest_lengths() / np.maximum(own, 1e-9), 0)
        return Utilities(
            cider=pairs.sum(axis=2) / texts.references[:, None],
            bleu=np.exp(log_precision / ORDERS + brevity),
            things=self._things(texts),
        )

    def _things(self, texts: _FlatTexts) -> Floats:
        is_thing = self.things[texts.words]
        names, column = np.unique(texts.words[is_thing], return_inverse=True)
        named = np.zeros((*texts.lengths.shape, len(names)), np.float32)
        route, place = np.divmod(texts.owner[is_thing], texts.lengths.shape[1])
        named[route, place, column] = 1
        shared, expected = texts.expected_matches(named)
        said, _ = texts.split(named.sum(axis=2))
        return np.asarray(2 * shared / np.maximum(said + expected, 1e-9))

    def _overlap(self, texts: _FlatTexts, order: int) -> tuple[Floats, Floats]:
        """Return CIDEr's cosines (N, C, R), and each candidate's expected clipped matches (N, C).

        The k-th occurrence of an n-gram in a text is a feature of its own. A clipped count is
        then a number of shared features, so one matrix product gives all of a route's pairs.
        """
        starts = np.flatnonzero(texts.remaining >= order)
        names, gram = np.unique(gram_keys(texts.words, starts, order), return_inverse=True)
        kinds = max(len(names), 1)
        keys, counts = np.unique(texts.owner[starts] * kinds + gram, return_counts=True)
        text, gram = np.divmod(np.repeat(keys, counts), kinds)
        occurrence = np.arange(len(text)) - np.repeat(np.cumsum(counts) - counts, counts)
        weight = np.repeat(counts, counts) * self.ngrams.idf(names, order)[gram] ** 2
        norms = np.sqrt(np.bincount(text, weight, texts.lengths.size))

        route, place = np.divmod(text, texts.lengths.shape[1])
        per_route = kinds * counts.max(initial=1)
        feature = route * per_route + occurrence * kinds + gram
        kept, column = _shared_columns(feature, place < texts.candidates, per_route)
        has, weights = np.zeros((2, *texts.lengths.shape, column.max(initial=0) + 1), np.float32)
        has[route[kept], place[kept], column] = 1
        weights[route[kept], place[kept], column] = weight[kept]
        products = texts.split(has)[0] @ texts.split(weights)[1].swapaxes(1, 2)
        own, theirs = texts.split(norms.reshape(texts.lengths.shape))
        return cosine(products, own[..., None], theirs[:, None]), texts.expected_matches(has)[0]


def _shared_columns(feature: Ints, ours: np.ndarray, per_route: int) -> tuple[np.ndarray, Ints]:
    """Return which features both sides have, and those features' numbers within their route."""
    names, number = np.unique(feature, return_inverse=True)
    shared = np.ones(len(names), bool)
    for side in (ours, ~ours):
        shared &= np.bincount(number[side], minlength=len(names)) > 0
    route = names[shared] // per_route
    column = np.zeros(len(names), np.int64)
    column[shared] = np.arange(len(route)) - np.searchsorted(route, route)
    kept = shared[number]
    return kept, column[number[kept]]


@cache
def _lexicon() -> Lexicon:
    return load_lexicon("r2r", "r2r")


def wrong_turns(texts: Iterable[str], episode: Episode, graph: NavGraph) -> Ints:
    """Return, for each text, how many of R2R's turn phrases fail ``turn_accuracy``'s test."""
    turns = route_turns(heading_changes(episode, graph))
    return np.array([match_turns(_lexicon().find(text), turns).count(False) for text in texts])


def expected_spice(
    candidates: Sequence[Sequence[str]], samples: Sequence[Sequence[str]]
) -> list[Floats]:
    """Return each route's candidates' mean SPICE against groups of that route's samples."""
    sizes = [len(texts) for texts in candidates]
    flat = [[text] for texts in candidates for text in texts]
    firsts = range(0, len(samples[0]), _GROUP)
    groups = [texts[first : first + _GROUP] for first in firsts for texts in samples]
    route = np.repeat(np.arange(len(sizes)), sizes)
    # Each candidate stands once for each group of its route.
    against = np.concatenate([route + number * len(sizes) for number in range(len(firsts))])
    no_phrases = np.zeros((len(against), 3), np.int64)
    with closing(SpiceParser()) as parser:
        names = ["a candidate"] * len(flat) + ["a sample"] * len(groups)
        graphs = parser.graphs([*flat, *groups], names)
        ours, theirs = graphs[: len(flat)] * len(firsts), graphs[len(flat) :]
        spice = spice_scores(ours, against, theirs, parser.synsets, no_phrases).metrics["spice"]
    return np.split(spice.reshape(len(firsts), -1).mean(axis=0), np.cumsum(sizes)[:-1])
