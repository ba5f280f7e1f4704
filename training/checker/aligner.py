"""The checker's HMM aligner, which says how much a route supports each word.

It is a hidden Markov model whose states follow the route's steps. In state s and topic k,

    p(word v) is proportional to  exp(fluency[v | the words so far] + support[v | s, k]).

Fluency is trained as a language model that never sees the route, so the ratio of the two models is
the route's own evidence. The normaliser of every word, state and topic is one matrix product.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.text import PAD
from wayword.training.checker.routes import GEOMETRY, SECTORS, StepBatch
from wayword.training.checker.settings import CheckerSettings
from wayword.training.layers.basic import Dropout, Lstm, without_autocast

_JUMPS = 8
"""A move by more states than this is as likely as a move by this many."""
_STAY = 20
"""At first, the next word is this much likelier to stay in a state than to go to a given other."""
_FLOOR = 1e-3
"""The share of words that are taken to ignore the route, so that no word rules out a state."""


def forwards(moves: Tensor, fits: Tensor) -> Tensor:
    """Return (W, S, B): the chance of each state at a word, given the words before it.

    This and :func:`backwards` are the forward-backward algorithm, for W words that each come from
    one of S states in order. ``moves`` (W, S, S, B) is the chance of going from one state to
    another before each word, starting from state 0. ``fits`` (W, S, B) is each word's likelihood
    in each state, up to a factor. The texts are the last axis, since S is too short to vectorise.
    """
    state = torch.eye(fits.shape[1], 1, device=fits.device)
    expected = []
    for move, fit in zip(moves.unbind(), fits.unbind(), strict=True):
        expected.append((state[:, None] * move).sum(dim=0))
        state = expected[-1] * fit
        state = state / state.sum(dim=0)
    return torch.stack(expected)


def backwards(moves: Tensor, fits: Tensor) -> Tensor:
    """Return (W, S, B): the likelihood of the words after a word, by its state, up to a factor.

    Padding changes nothing if its fits are 1.
    """
    later = [torch.ones_like(fits[0])]
    for move, fit in zip(moves.unbind()[:0:-1], fits.unbind()[:0:-1], strict=True):
        state = (move * (later[-1] * fit)).sum(dim=1)
        later.append(state / state.detach().amax(dim=0))
    return torch.stack(later[::-1])


class Scene(NamedTuple):
    """B routes of S states, with K topics and a vocabulary of V."""

    support: Tensor
    """(B, S x K, V): the exponential of each word's support."""
    entry: Tensor
    """(B, S, 2): the odds of staying in each state and of moving to it. They are 0 at padding."""
    geometry: Tensor
    """(B, S, GEOMETRY)"""
    sights: Tensor
    """(B, T, SECTORS, D)"""

    def rows(self, index: Tensor) -> "Scene":
        return Scene(*(part.index_select(0, index) for part in self))


class Reading(NamedTuple):
    """B texts of W tokens, each against its scene."""

    fluency: Tensor
    """(B, W, V): each word's chance with no route."""
    weights: Tensor
    """(B, W, S, K): each topic's chance over its normaliser."""
    moves: Tensor
    """(W, S, S, B)"""

    def surprise(self, tokens: Tensor) -> Tensor:
        """Return (B, W): minus each token's log-probability with no route."""
        return -(self.fluency.gather(2, tokens[..., None])[..., 0].float() + 1e-9).log()


class Alignment(NamedTuple):
    """Where on its route each token belongs. The tensors are (B, W, S)."""

    reading: Reading
    fits: Tensor
    """How many times likelier the token is in each state than with no route."""
    before: Tensor
    """The chance of each state, given the tokens before."""
    apart: Tensor
    """The chance of each state, given all the other tokens."""


def _odds(scores: Tensor) -> Tensor:
    return scores.float().clamp(-15, 15).exp()


def at_words(values: Tensor, tokens: Tensor) -> Tensor:
    """Map (B, N, V) to (B, W, N), at the tokens (B, W)."""
    return values.gather(2, tokens[:, None].expand(-1, values.shape[1], -1)).mT


class HmmAligner(nn.Module):
    channels: Tensor
    """(V,): the channel of the views that has each word's sense, or -1."""
    weighted: Tensor
    """(D,): 0 at the rarer words of captions, by which a viewpoint could be remembered."""

    def __init__(self, settings: CheckerSettings, words: int, width: int) -> None:
        super().__init__()
        size, reduced = settings.hidden_size, settings.projection_size
        self.phases, self.topics = settings.phases, settings.topics
        self.feature_dropout, self.drop = settings.feature_dropout, Dropout(settings.dropout)
        kinds = self.phases * self.topics
        self.embedding = nn.Embedding(words, size)
        nn.init.normal_(self.embedding.weight, std=0.5)
        self.lstm = Lstm(size, size, batch_first=True)
        self.fluency_output = nn.Linear(size, words)
        self.choice_output = nn.Linear(size, kinds + self.phases * (_JUMPS + 1))

        self.view = nn.Linear(width, reduced, bias=False)
        self.around = nn.Linear((SECTORS + 2) * reduced, size, bias=False)
        self.geometry = nn.Linear(GEOMETRY, size)
        self.norm = nn.LayerNorm(size)
        self.widen = nn.Linear(size, 4 * size)
        self.narrow = nn.Linear(3 * size, kinds * size // 2)
        self.support_output = nn.Linear(size // 2, words, bias=False)
        self.entry_output = nn.Linear(3 * size, 2 * self.phases)
        self.sector_weights = nn.Parameter(torch.full((kinds, SECTORS), 0.3))
        self.word_gains = nn.Parameter(torch.ones(words))
        self.register_buffer("channels", torch.full((words,), -1))
        self.register_buffer("weighted", torch.ones(width))

    def _by_name(self, sights: Tensor) -> Tensor:
        """Return (B, T, phases x K, V): the support of captions that use a word themselves."""
        # A CPU does both of these several times as fast in float32.
        with without_autocast(sights.device):
            named = sights.flatten(0, 2).index_select(1, self.channels.clamp(min=0))
            weights = self.sector_weights.expand(*sights.shape[:2], -1, -1)
            mixed: Tensor = weights @ named.unflatten(0, sights.shape[:3])
        return mixed * self.word_gains.masked_fill(self.channels < 0, 0)

    def survey(self, routes: StepBatch) -> Scene:
        """Score every word at each step. A step sees only its neighbours, so order matters."""
        count, steps = routes.mask.shape
        sights = routes.sights.float()
        named = self._by_name(sights)
        if self.training and self.feature_dropout:
            sights = sights * F.dropout(torch.ones_like(sights[:, :1, :1]), self.feature_dropout)
        views = F.linear(sights, self.view.weight * self.weighted)
        whole = F.pad(views.mean(dim=2), (0, 0, 1, 1))
        seen = torch.cat([views.flatten(2), whole[:, :-2], whole[:, 2:]], dim=2)
        states = self.norm(self.drop(self.around(seen)) + self.geometry(routes.geometry))
        gate, value = self.widen(states).chunk(2, dim=2)
        states = self.drop(torch.cat([states, F.silu(gate) * value], dim=2))
        topics = self.narrow(states).view(count, steps, self.phases * self.topics, -1)
        support = self.support_output(topics)
        support = support + named.to(support)
        entry = _odds(self.entry_output(states)).masked_fill(~routes.mask[..., None], 0)
        return Scene(
            support.flatten(1, 2).clamp(max=30).exp(),
            entry.view(count, -1, 2),
            routes.geometry.repeat_interleave(self.phases, dim=1),
            routes.sights,
        )

    def read(self, scene: Scene, tokens: Tensor) -> Reading:
        """Read tokens (B, W) that end in EOS, and then PAD."""
        before = F.pad(tokens[:, :-1], (1, 0), value=self.embedding.num_embeddings - 1)
        states = self.drop(self.lstm(self.drop(self.embedding(before)))[0].contiguous())
        fluency = self.fluency_output(states).softmax(dim=2)
        totals = (fluency @ scene.support.mT).float()
        odds = _odds(self.choice_output(states)).unflatten(2, (self.phases, -1))
        topics, jumps = odds[..., : self.topics], odds[..., self.topics :]
        topics = (topics / topics.sum(dim=3, keepdim=True)).repeat(1, 1, scene.sights.shape[1], 1)
        return Reading(fluency, topics / totals.view(topics.shape), self._moves(scene, jumps))

    def _moves(self, scene: Scene, jumps: Tensor) -> Tensor:
        """Weigh the odds of each length of jump (B, W, phases, ...) by where it would land."""
        order = torch.arange(scene.entry.shape[1], device=jumps.device)
        ahead = order - order[:, None]
        stay, enter = scene.entry.permute(2, 1, 0).contiguous()
        landing = torch.where(ahead[..., None] == 0, _STAY * stay, enter) * (ahead[..., None] >= 0)
        lengths = (order % self.phases)[:, None] * (_JUMPS + 1) + ahead.clamp(0, _JUMPS)
        odds = jumps.flatten(2).permute(1, 2, 0).contiguous().index_select(1, lengths.flatten())
        odds = odds.unflatten(1, ahead.shape) * landing
        chances: Tensor = odds / (odds.sum(dim=2, keepdim=True) + 1e-20)
        return chances

    def fits(self, scene: Scene, reading: Reading, tokens: Tensor) -> Tensor:
        """Return (B, W, S): how many times likelier each token is in a state than with no route."""
        support = at_words(scene.support, tokens).view(reading.weights.shape)
        fits: Tensor = _FLOOR + (1 - _FLOOR) * (support * reading.weights).sum(dim=3)
        return fits.masked_fill((tokens == PAD)[..., None], 1)

    def forward(self, scene: Scene, tokens: Tensor) -> Alignment:
        reading = self.read(scene, tokens)
        fits = self.fits(scene, reading, tokens)
        by_word = fits.permute(1, 2, 0).contiguous()
        before = forwards(reading.moves, by_word)
        apart = before * backwards(reading.moves, by_word)
        apart = apart / apart.sum(dim=1, keepdim=True).clamp(min=1e-30)
        return Alignment(reading, fits, *(p.permute(2, 0, 1).contiguous() for p in (before, apart)))
