"""Instructions with their routes, as arrays that batches are cut from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wayword.features.episodes import Episode
from wayword.features.geometry import Ints, snap
from wayword.features.text import EOS, PAD, UNK, Vocabulary, tokenize
from wayword.training.data.streets import spelling
from wayword.training.data.texts import report_cut
from wayword.training.engine.shapes import round_up
from wayword.training.policy.environment import Environment, EnvState
from wayword.training.policy.observation import Perturbation
from wayword.training.policy.settings import TeacherName


@dataclass(frozen=True)
class PolicyBatch:
    """B instructions, with their reference routes."""

    tokens: Tensor
    """(B, W + 1): BOS, words, EOS, PAD."""
    paths: Tensor
    """(B, R): the reference's rows, padded with its goal."""
    lengths: Tensor
    """(B,): the viewpoints in each reference."""
    view: Tensor
    """(B,): the view that each agent starts out facing."""
    perturbation: Perturbation | None = None
    target: Tensor | None = None
    """(B,): for a policy that names objects, the target's slot at the goal, or else -1."""
    eta: float = 0
    """In training, the chance that a step takes the policy's own sample, and not the teacher's."""
    texts: tuple[str, ...] = ()
    """For a policy that ``reads_text``, the instructions as written."""
    teacher: TeacherName | None = None
    """In training, the teacher of this batch's split, if it is not the policy's own."""
    blocked: Tensor | None = None
    """(B, 2): the rows at the ends of each agent's blocked edge, or -1."""
    spelling: Tensor | None = None
    """(B, W + 1): on streets, each token's ``spelling``, by which any name can be matched."""

    def begin(self, actor: Any, steps: int) -> tuple[Any, Any]:
        """Have an actor read the instructions. Return what its ``begin`` does."""
        texts = [self.texts] if self.texts else []
        begun: tuple[Any, Any] = actor.begin(self.tokens, steps, *texts)
        return begun

    @property
    def agents(self) -> EnvState:
        """The agents before their first action."""
        return EnvState(self.paths[:, 0], self.view, torch.zeros_like(self.view, dtype=torch.bool))

    def repeated(self, times: int) -> "PolicyBatch":
        """Return a batch in which each instruction is repeated in a row."""
        each = torch.arange(len(self.view), device=self.view.device).repeat_interleave(times)
        tensors: dict[str, Any] = {k: v[each] for k, v in vars(self).items() if torch.is_tensor(v)}
        perturbation = self.perturbation.of(each) if self.perturbation else None
        texts = tuple(text for text in self.texts for _ in range(times))
        return replace(self, **tensors, perturbation=perturbation, texts=texts)


@dataclass(frozen=True)
class Examples:
    """A row for each instruction. Texts lie end to end, since a million padded ones are large."""

    words: np.ndarray
    first: Ints
    length: Ints
    """The words of each instruction, without BOS and EOS."""
    route: Ints
    """Each instruction's row of ``paths``, ``steps`` and ``views``."""
    paths: np.ndarray
    steps: Ints
    views: Ints
    bos: int
    blocked: Ints | None = None
    """By route, see ``PolicyBatch.blocked``."""
    texts: Sequence[str] = ()
    """Each instruction as written, for a policy that ``reads_text``."""
    spelling: np.ndarray | None = None
    """Of each of ``words``, on streets."""

    def __len__(self) -> int:
        return len(self.route)

    def read_by(self, policy: Any, episodes: Sequence[Episode]) -> "Examples":
        """Add the texts of the episodes that these were made from, if a policy reads those."""
        texts = (text for episode in episodes for text in episode.instructions)
        return replace(self, texts=list(texts)) if policy.reads_text else self

    def unknown_share(self, chosen: slice) -> float:
        """Return the share of some instructions' words that the vocabulary lacks."""
        before = np.append(0, np.cumsum(self.words == UNK))
        first, length = self.first[chosen], self.length[chosen]
        return float((before[first + length] - before[first]).sum() / max(length.sum(), 1))

    def by_length(self, size: int) -> Iterator[Ints]:
        """Cut all the instructions into groups of like length."""
        order = np.argsort(self.length, kind="stable")
        return (order[start : start + size] for start in range(0, len(order), size))

    def batch(self, chosen: Ints, width: int | None = None) -> PolicyBatch:
        """Return some instructions, on the host.

        With a ``width`` W, which must hold them, the batch's shapes depend on its size alone.
        """
        length, route = self.length[chosen][:, None], self.route[chosen]
        place = np.arange(-1, width or round_up(length.max() + 1, 4))
        words = self.words.take(self.first[chosen][:, None] + place, mode="clip")
        tokens = np.where(place < length, words, PAD)
        tokens[:, 0], tokens[place == length] = self.bos, EOS
        paths = self.paths[route] if width else self.paths[route, : self.steps[route].max()]
        spelled = None
        if self.spelling is not None:
            found = self.spelling.take(self.first[chosen][:, None] + place, mode="clip")
            spelled = torch.from_numpy(np.where((place >= 0) & (place < length), found, 0)).long()
        return PolicyBatch(
            spelling=spelled,
            tokens=torch.from_numpy(tokens).long(),
            paths=torch.from_numpy(paths).long(),
            lengths=torch.from_numpy(self.steps[route]).long(),
            view=torch.from_numpy(self.views[route]).long(),
            texts=tuple(self.texts[i] for i in chosen) if self.texts else (),
            blocked=None if self.blocked is None else torch.from_numpy(self.blocked[route]),
        )


def encode_examples(
    episodes: Sequence[Episode], environment: Environment, vocabulary: Vocabulary, max_length: int
) -> Examples:
    """Encode every instruction, in order. One past ``max_length`` tokens, with EOS, is cut."""
    # A speaker's instructions repeat a great deal.
    spans: dict[str, tuple[int, int]] = {}
    words, spelled = [PAD], [0]
    for text in (text for episode in episodes for text in episode.instructions):
        if text not in spans:
            tokens = tokenize(text)
            spans[text] = len(words), len(tokens)
            words += vocabulary.encode(tokens[: max_length - 1])
            if environment.outdoors:
                spelled += map(spelling, tokens[: max_length - 1])
    first, length = np.array([spans[text] for e in episodes for text in e.instructions]).T
    report_cut("max_length", max_length, (length + 1).tolist())
    paths, steps = environment.references(episodes)
    return Examples(
        words=np.array(words, np.int32),
        first=first,
        length=np.minimum(length, max_length - 1),
        route=np.repeat(np.arange(len(episodes)), [len(e.instructions) for e in episodes]),
        paths=paths,
        steps=steps,
        views=snap(np.array([episode.heading for episode in episodes])),
        bos=vocabulary.bos,
        blocked=environment.blocked_edges(episodes),
        spelling=np.array(spelled, np.int32) if environment.outdoors else None,
    )
