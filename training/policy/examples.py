"""Instructions with their routes, as arrays that batches are cut from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints
from wayword.features.support.devices import upload
from wayword.features.text import EOS, PAD, UNK, Vocabulary, tokenize
from wayword.training.engine.batches import round_up
from wayword.training.policy.environment import Agents, Environment


class Batch(NamedTuple):
    agents: Agents
    tokens: Tensor
    """(B, W + 1): BOS, words, EOS, PAD."""
    paths: Tensor
    """(B, R): the reference's rows, padded with its goal."""
    lengths: Tensor
    """(B,)"""
    gains: Tensor | None = None
    """In training, those of each observation."""


@dataclass(frozen=True)
class Examples:
    """A row for each instruction. Texts lie end to end, since a million padded ones are large."""

    words: np.ndarray
    first: Ints
    length: Ints
    """Of the words alone."""
    route: Ints
    paths: np.ndarray
    steps: Ints
    headings: np.ndarray
    bos: int

    def __len__(self) -> int:
        return len(self.route)

    def unknown_share(self, chosen: slice) -> float:
        """Return the share of some instructions' words that the vocabulary lacks."""
        before = np.append(0, np.cumsum(self.words == UNK))
        first, length = self.first[chosen], self.length[chosen]
        return float((before[first + length] - before[first]).sum() / max(length.sum(), 1))

    def batch(self, chosen: Ints, environment: Environment) -> Batch:
        length, route = self.length[chosen][:, None], self.route[chosen]
        place = np.arange(-1, round_up(length.max() + 1, 4))
        tokens = np.where(
            place < length, self.words.take(self.first[chosen][:, None] + place, mode="clip"), PAD
        )
        tokens[:, 0], tokens[place == length] = self.bos, EOS
        paths = self.paths[route, : self.steps[route].max()].astype(np.int64)
        arrays = tokens, paths, self.steps[route]
        words, rows, lengths = (upload(array, environment.device, torch.long) for array in arrays)
        return Batch(environment.start(paths[:, 0], self.headings[route]), words, rows, lengths)


def encode_examples(
    episodes: Sequence[Episode], environment: Environment, vocabulary: Vocabulary, max_length: int
) -> Examples:
    """Encode every instruction, in order. One past ``max_length`` tokens, with EOS, is cut."""
    # A speaker's instructions repeat a great deal.
    spans: dict[str, tuple[int, int]] = {}
    words = [PAD]
    for text in (text for episode in episodes for text in episode.instructions):
        if text not in spans:
            ids = vocabulary.encode(tokenize(text)[: max_length - 1])
            spans[text] = len(words), len(ids)
            words += ids
    first, length = np.array([spans[text] for e in episodes for text in e.instructions]).T
    route = np.repeat(np.arange(len(episodes)), [len(episode.instructions) for episode in episodes])
    headings = np.array([episode.heading for episode in episodes])
    return Examples(
        np.array(words, np.int32),
        first,
        length,
        route,
        *environment.references(episodes),
        headings,
        vocabulary.bos,
    )
