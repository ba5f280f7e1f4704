"""The street policy. It knows a name by its spelling, and so needs never to have seen it."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.geometry import COLUMNS, STEP
from wayword.features.text import PAD
from wayword.training.data.streets import KINDS
from wayword.training.engine.losses import Losses
from wayword.training.layers.attention import sinusoids
from wayword.training.layers.basic import Dropout, Lstm, read_backwards
from wayword.training.layers.recurrent import AttendingLstms
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import PolicyBatch
from wayword.training.policy.interface import BasePolicy, summed_losses
from wayword.training.policy.observation import Decision, Observation, State
from wayword.training.policy.street.settings import StreetSettings

_PLACE, _MOVE, _HEADS, _FREQUENCIES = 32, 48, 4, 4
_ZONES = (-40.0, -22.0, -10.0, 0.0, 10.0, 22.0, 40.0)
"""Metres ahead. Each has a zone on the left and one on the right."""


class StreetSteps(NamedTuple):
    """T steps of B agents."""

    row: Tensor
    heading: Tensor
    """Of the link that each came along."""
    turned: Tensor
    """The turn that it made to take that link."""
    step: Tensor


def _first_heading(environment: Environment, row: Tensor, view: Tensor) -> Tensor:
    """Return the heading of a link in the view that each agent faces, or else that view's."""
    faced = (environment.view[row] == view[:, None]) & environment.valid[row]
    own = environment.heading[row].gather(1, faced.long().argmax(dim=1, keepdim=True))[:, 0]
    return torch.where(faced.any(dim=1), own, STEP * (view % COLUMNS))


class StreetPolicy(BasePolicy[State, State]):
    forgets = True
    zones: Tensor

    def __init__(self, settings: StreetSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        size = settings.hidden_size
        self.readers = nn.ModuleList(
            Lstm(self.words.size, size // 2, batch_first=True) for _ in range(2)
        )
        self.text = nn.Linear(size + self.words.size + 2 * _FREQUENCIES, size)
        self.text_norm, self.drop = nn.LayerNorm(size), Dropout(settings.dropout)
        self.mention, self.kinds = nn.Linear(size, _PLACE), nn.Embedding(KINDS, _PLACE)
        nn.init.zeros_(self.kinds.weight)
        self.place = nn.Sequential(nn.Linear(2 * _PLACE + 3, _PLACE), nn.GELU())
        self.move = nn.Sequential(nn.Linear(20, _MOVE), nn.GELU())
        self.sight = nn.Linear(2 * len(_ZONES) * _PLACE + 3 * _MOVE + 7 + 2 * _FREQUENCIES, size)
        self.core = AttendingLstms(size, settings.layers, _HEADS, settings.dropout)
        self.output = nn.Linear(size, _MOVE + 1)
        self.register_buffer("zones", torch.tensor(_ZONES), persistent=False)

    def begin(self, tokens: Tensor, steps: int) -> tuple[State, State]:
        mask, words = tokens != PAD, self.words(tokens).float()
        length, at = mask.sum(dim=1, keepdim=True), torch.arange(mask.shape[1], device=mask.device)
        forwards = self.readers[0](words)[0]
        backwards = read_backwards(self.readers[1], words, mask)
        parts = [forwards, backwards, words, sinusoids(at / length, _FREQUENCIES)]
        memory = self.drop(self.text_norm(self.text(torch.cat(parts, dim=2))))
        nothing = torch.zeros(len(tokens), device=tokens.device)
        text = mask, self.mention(memory).float(), *self.core.keys_values(memory)
        return text, (self.core.first_state(memory), nothing, nothing, nothing)

    def _places(
        self, environment: Environment, seen: Tensor, mentions: Tensor, spelling: Tensor
    ) -> Tensor:
        """Describe the places ``seen`` (B, T, K) by their kinds and by the words that name them."""
        sight, agents = environment.streets, torch.arange(len(seen), device=seen.device)
        count = len(sight.kind)
        pairs, which = (agents[:, None, None] * count + seen.clamp(min=0)).unique(
            return_inverse=True
        )
        agent, place = pairs // count, pairs % count
        same = sight.words[place][:, :, None] == spelling[agent, None, : mentions.shape[1]]
        pair, token = same.any(dim=1).nonzero(as_tuple=True)
        said = same.any(dim=2).float()
        times = torch.bincount(pair, minlength=len(pairs))[:, None]
        context = mentions.new_zeros(len(pairs), _PLACE).index_add(
            0, pair, mentions[agent[pair], token]
        )
        share = said.sum(dim=1) / (sight.words[place] >= 0).sum(dim=1).clamp(min=1)
        evidence = torch.stack([said[:, 0], share, said.amax(dim=1)], dim=1)
        parts = [context / times.clamp(min=1), self.kinds(sight.kind[place]), 2 * evidence]
        found = self.place(torch.cat(parts, dim=1)).float()
        if self.training:
            found = found * (torch.rand_like(found[:, :1]) >= self.settings.feature_dropout)
        return F.embedding(which, found)

    def _zoned(self, offset: Tensor, heading: Tensor, sign: Tensor) -> Tensor:
        """Return (B, T, K, zones): how far each place lies in each zone around the agent."""
        (east, north), sine, cosine = offset.unbind(dim=3), heading.sin(), heading.cos()
        right, ahead = (east * cosine - north * sine) * sign, east * sine + north * cosine
        along = (-(((ahead[..., None] - self.zones) / (7 + self.zones.abs() / 5)) ** 2)).exp()
        along = along * (-right.abs() / 40).exp()[..., None]
        side = (right / 2).sigmoid()[..., None]
        return torch.cat([along * side, along * (1 - side)], dim=3)

    def _scores(
        self,
        environment: Environment,
        text: State,
        state: Tensor,
        walk: StreetSteps,
        spelling: Tensor | None,
        sign: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the actions' scores (B, T, A) along a walk, and the state after it."""
        sight, (mask, mentions, *keys_values) = environment.streets, text
        assert spelling is not None
        row, heading = walk.row, walk.heading[..., None]
        sign = torch.ones_like(heading[:, :1]) if sign is None else sign[:, None, None]
        seen = sight.place[row]
        zones = self._zoned(sight.offset[row], heading, sign) * (seen >= 0)[..., None]
        places = zones.mT @ self._places(environment, seen, mentions, spelling)

        direction, links, share, lit = sight.street[row][:, :, 1:].unbind(dim=3)
        turn, bend = (
            (environment.heading[row][..., 1:] - heading) * sign,
            (direction - heading) * sign,
        )
        angles = [f(k * a) for a in (turn, bend) for k in (1, 2, 3) for f in (torch.sin, torch.cos)]
        near = [(links <= most).float() for most in (1, 2, 3, 5)]
        block = [*near, (links / 8).tanh(), 4 * share - 2, (math.tau * share).cos(), lit]
        exists = environment.valid[row][..., 1:]
        moves = self.move(torch.stack(angles + block, dim=3)).float() * exists[..., None]
        ways = torch.stack([torch.ones_like(turn), turn.cos().relu(), (-turn.cos()).relu()], dim=2)
        turned, exits = walk.turned * sign[..., 0], exists.sum(dim=2)
        own = [
            *(2 * turned.sin(), 2 * (1 - turned.cos()), sight.light[row], exits > 2, exits > 3),
            *(((walk.step - 40) / 5).tanh(), walk.step == 0),
        ]
        parts = [places.flatten(2), (ways @ moves).flatten(2), torch.stack(own, dim=2)]
        inputs = self.sight(torch.cat([*parts, sinusoids(walk.step / 50, _FREQUENCIES)], dim=2))
        states, state = self.core(inputs, state, mask, tuple(keys_values))
        wanted = self.output(states).float()
        stop = wanted[..., :1] + (0 if self.training else self.settings.stop_bias)
        return torch.cat([stop, (moves * wanted[:, :, None, 1:]).sum(dim=3)], dim=2), state

    def decide(self, text: State, state: State, seen: Observation) -> Decision:
        environment, (hidden, heading, turned, step) = seen.environment, state
        heading = torch.where(step == 0, _first_heading(environment, seen.row, seen.view), heading)
        walk = StreetSteps(*(each[:, None] for each in (seen.row, heading, turned, step)))
        sign = seen.perturbation and seen.perturbation.sign
        scores, hidden = self._scores(environment, text, hidden, walk, seen.spelling, sign)
        logs = scores[:, 0].masked_fill(~seen.valid, -math.inf).log_softmax(dim=1)
        return Decision(logs, (hidden, heading, environment.heading[seen.row], step))

    def advance(self, pending: Any, action: Tensor) -> State:
        hidden, before, headings, step = pending
        heading = headings.gather(1, action[:, None])[:, 0]
        return hidden, heading, heading - before, step + 1

    def losses(self, environment: Environment, batch: PolicyBatch) -> Losses:
        """Under teacher forcing every step is known beforehand, so all are scored in one pass."""
        if batch.eta:
            return super().losses(environment, batch)
        row = batch.paths
        # A path is padded with its goal, to which only STOP leads.
        onward = torch.cat([row[:, 1:], row[:, -1:]], dim=1)
        action = (environment.target[row] == onward[..., None]).long().argmax(dim=2)
        first = _first_heading(environment, row[:, 0], batch.view)[:, None]
        heading = torch.cat([first, environment.heading[row, action][:, :-1]], dim=1)
        step = torch.arange(row.shape[1], device=row.device).expand_as(row)
        walk = StreetSteps(row, heading, heading.diff(prepend=first), step.float())
        text, state = self.begin(batch.tokens, row.shape[1])
        sign = batch.perturbation and batch.perturbation.sign
        scores, _ = self._scores(environment, text, state[0], walk, batch.spelling, sign)
        logs = scores.masked_fill(~environment.valid[row], -math.inf).log_softmax(dim=2)
        decided = step < batch.lengths[:, None]
        return summed_losses(-(logs.gather(2, action[..., None])[..., 0] * decided).sum(), decided)
