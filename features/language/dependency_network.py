"""The network of CoreNLP's dependency parser (Chen and Manning 2014), on batches of sentences.

Its first layer is a sum of one vector for each of 48 features. Moves are scored in float32, and
close calls again with CoreNLP's own rounding, so that they go the same way.
"""

from collections.abc import Sequence
from itertools import islice

import numpy as np
from scipy.sparse import csr_array

from wayword.features.geometry import Floats, Ints
from wayword.features.language.transitions import Allowed, parse_greedily

MOST_SENTENCES = 500
"""The largest batch."""
_KEPT_VECTORS = 40_000
"""At 4 KB each. One step of the largest batch needs 24,000 at most."""
_PRECOMPUTED = 20_000
"""CoreNLP sums this many of the features that the model lists in float64, and others in float32."""
_CLOSE_CALL = 0.002
"""Moves whose scores are this near are a close call. float32 errs by about a hundredth of it."""
_UNKNOWN, _NULL, _ROOT = "-UNKNOWN-", "-NULL-", "-ROOT-"

Arcs = list[tuple[int, str]]
"""Each word's head (from 1; 0 for the root) and relation."""


class DependencyNetwork:
    """Reads the text of a CoreNLP model. A feature is ``token * 48 + place``, as it is there."""

    def __init__(self, model: str) -> None:
        lines = iter(model.split("\n"))
        size = {name: int(value) for name, value in (row.split("=") for row in islice(lines, 7))}
        first_tag, first_label = size["dict"], size["dict"] + size["pos"]
        rows = [row.split(" ", 1) for row in islice(lines, first_label + size["label"])]
        self._words = {rows[i][0]: i for i in range(first_tag)}
        self._tags = {rows[i][0]: i for i in range(first_tag, first_label)}
        self._no_label, self._labels = first_label, [name for name, _ in rows[first_label + 1 :]]
        self._embeddings = np.loadtxt([numbers for _, numbers in rows], np.float32)
        self._places, hidden = size["numTokens"], size["hiddenSize"]
        first = np.loadtxt(islice(lines, self._places * size["embeddingSize"]), np.float32)
        self._first = first.reshape(self._places, -1, hidden)
        self._bias = np.loadtxt(islice(lines, 1), np.float32)
        self._second = np.loadtxt(islice(lines, hidden), np.float32)
        self._precomputed = set(map(int, " ".join(lines).split()[:_PRECOMPUTED]))

        # Most features are null. Their sum joins the bias, and others keep how they differ from it.
        self._nulls = np.repeat([self._words[_NULL], self._tags[_NULL], first_label], [18, 18, 12])
        self._all_null = self._exact_hidden(self._nulls).astype(np.float32)
        self._vectors, self._kept = np.empty((_KEPT_VECTORS, hidden), np.float32), 0
        self._rows = np.full(len(rows) * self._places, -1, np.int32)

    def _exact_hidden(self, tokens: Ints) -> Floats:
        """Return one state's first layer as CoreNLP rounds it, from the token in each place."""
        hidden = np.zeros(len(self._bias))
        for place, token in enumerate(tokens.tolist()):
            kind = np.float64 if token * self._places + place in self._precomputed else np.float32
            hidden += (self._first[place] * self._embeddings[token, :, None]).sum(0, dtype=kind)
        return hidden + self._bias

    def _keep_vectors(self, features: Ints) -> None:
        if self._kept + len(features) > _KEPT_VECTORS:
            self._rows.fill(-1)
            self._kept = 0
        for feature in np.unique(features[self._rows[features] < 0]).tolist():
            token, place = divmod(feature, self._places)
            difference = self._embeddings[token] - self._embeddings[self._nulls[place]]
            self._vectors[self._kept] = difference @ self._first[place]
            self._rows[feature] = self._kept
            self._kept += 1

    def _scores(self, tokens: Ints) -> Floats:
        """Return (states, moves) in float32, from the tokens in each state's places."""
        present = tokens != self._nulls
        features = (tokens * self._places + np.arange(self._places))[present]
        self._keep_vectors(features)
        starts = np.append(0, np.cumsum(present.sum(axis=1)))
        ones, shape = np.ones(len(features), np.float32), (len(tokens), _KEPT_VECTORS)
        hidden = csr_array((ones, self._rows[features], starts), shape) @ self._vectors
        hidden += self._all_null
        hidden *= np.square(hidden)
        return np.asarray(hidden @ self._second)

    def _best_moves(self, tokens: Ints, allowed: Allowed) -> Ints:
        scores = np.where(allowed, self._scores(tokens), -np.inf)
        moves, near = scores.argmax(axis=1), scores > scores.max(1, keepdims=True) - _CLOSE_CALL
        for state in np.flatnonzero(near.sum(axis=1) > 1):
            exact = self._exact_hidden(tokens[state]) ** 3 @ self._second
            moves[state] = np.where(near[state], exact, -np.inf).argmax()
        return np.asarray(moves)

    def parse(self, words: Sequence[Sequence[str]], tags: Sequence[Sequence[str]]) -> list[Arcs]:
        """Parse a batch of tagged sentences."""
        lengths = np.array([len(sentence) for sentence in words])

        def numbered(sentences: Sequence[Sequence[str]], known: dict[str, int]) -> Ints:
            table = np.full((len(lengths), lengths.max() + 2), known[_NULL])
            for row, sentence in zip(table, sentences, strict=True):
                tokens = [known.get(token, known[_UNKNOWN]) for token in (_ROOT, *sentence)]
                row[: len(tokens)] = tokens
            return table

        word_ids, tag_ids = numbered(words, self._words), numbered(tags, self._tags)

        def choose(rows: Ints, view: Ints, labels: Ints, allowed: Allowed) -> Ints:
            at = rows[:, None], view
            tokens = np.hstack([word_ids[at], tag_ids[at], self._no_label + 1 + labels])
            return self._best_moves(tokens, allowed)

        heads, labels = map(np.ndarray.tolist, parse_greedily(lengths, len(self._labels), choose))
        return [
            [(heads[i][word], self._labels[labels[i][word]]) for word in range(1, length + 1)]
            for i, length in enumerate(lengths)
        ]
