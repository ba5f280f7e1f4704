"""The map policy: a transformer over the visited and the seen viewpoints.

It keeps the map, the frontier and the demonstrator of DUET (Chen et al., 2022). Unlike DUET, it
encodes an option once, when it is first seen, from the instruction and the options before it. So a
walk needs one cached step for each visit, and all its decisions are then trained in one pass.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from wayword.features.text import PAD, Vocabulary
from wayword.training.engine.batches import round_up
from wayword.training.layers.transformer import MASKED, Block, attention_mask
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import Batch
from wayword.training.policy.interface import Policy
from wayword.training.policy.map import MapSettings
from wayword.training.policy.map.chart import Chart, Options
from wayword.training.policy.map.inputs import OptionVectors, Reader
from wayword.training.policy.map.losses import demonstrator_losses
from wayword.training.policy.map.pretrained import PretrainedText
from wayword.training.policy.observation import Decision, Observation, State

_POINTER = 32
_CUES = 4
_SPENT, _FLOOR = 30, -40
"""What the frontier's scores lose after the last visit, and the least that an action can score.

Both are finite for the sake of those who ask how likely a given route is.
"""


@dataclass
class Memory:
    """A batch's chart, and what the network made of each option. Steps change it in place."""

    chart: Chart
    keys_values: Tensor
    """(layers, B, W + L, 2 size): keys and values, the words' first."""
    heads: Tensor
    """(B, L, ...): the last layer's outputs."""


class MapPolicy(Policy):
    Settings, forgets = MapSettings, False
    slopes: Tensor

    def __init__(self, settings: MapSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        del self.eyes  # Its options carry their own views.
        size, layers = settings.hidden_size, range(settings.layers)
        self.pretrained = None
        if encoder := settings.text_encoder:
            longest = round_up(settings.max_length, 4) + 1
            self.pretrained = PretrainedText(encoder, words, longest, self.words.size)
        self.reader = Reader(self.words.size, size)
        self.options = OptionVectors(settings, width)
        self.blocks = nn.ModuleList(Block(size, settings.heads, settings.dropout) for _ in layers)
        self.text_pairs = nn.Linear(size, 2 * size * settings.layers, bias=False)
        self.norm = nn.LayerNorm(size)
        self.head = nn.Linear(size, 2 * _POINTER + _CUES + 1)
        # What a metre back, and a metre off the way from the start, cost each head's scores.
        nearness = torch.linspace(0, 1, settings.heads)
        slopes = torch.stack([0.6 * nearness**2, nearness.sqrt()])
        self.register_buffer("slopes", slopes, persistent=False)

    def prepare(self, vocabulary: Vocabulary) -> None:
        if self.pretrained is not None:
            self.pretrained.load(vocabulary.words)

    def begin(self, tokens: Tensor, steps: int) -> tuple[State, State]:
        """The text is a term that hides its padding, and each layer's keys and values."""
        mask, words = tokens != PAD, self.words(tokens)
        if self.pretrained is not None:
            words = words + self.pretrained(tokens)
        words = self.drop(self.reader(words, mask))
        keys_values = self.text_pairs(words)
        return (attention_mask(mask), *keys_values.chunk(len(self.blocks), dim=2)), ()

    def _bias(self, text: State, chart: Chart, visit: Tensor) -> Tensor:
        """Return (B, heads, T, W + L): what the visits (B, T) may read, and how readily."""
        known, agents = chart.options, torch.arange(len(visit), device=visit.device)[:, None]
        with torch.autocast(visit.device.type, enabled=False):
            costs = -(chart.behind[agents, visit] @ self.slopes).permute(0, 3, 1, 2)
        options = costs.gather(3, known.visit[:, None, None].expand(*costs.shape[:3], -1))
        earlier = known.real[:, None] & (known.visit[:, None] <= visit[..., None])
        words = text[0][:, None, None].expand(*costs.shape[:3], -1)
        return torch.cat([words, options + attention_mask(earlier)[:, None]], dim=3)

    def _layers(
        self,
        states: Tensor,
        place: Tensor,
        bias: Tensor,
        count: int,
        keys_values: Callable[[int, Tensor], Tensor],
    ) -> Tensor:
        """Run packed options (C, size), which are padded only for attention, to ``count`` each.

        ``keys_values`` maps a layer's number and new keys and values to all that it reads.
        """
        block: Any
        for number, block in enumerate(self.blocks):
            queries, own = block.project(states)
            padded = _padded(queries, place, len(bias), count)
            found = block.attend(padded, keys_values(number, own), bias)
            states = block.finish(states, found.flatten(0, 1).index_select(0, place))
        heads: Tensor = self.head(self.norm(states))
        return heads.float()

    def encode(self, text: State, chart: Chart, features: Tensor, gains: Tensor | None) -> Tensor:
        """Return the outputs (B, L, ...) of all the options of finished walks, in one pass."""
        count, width = chart.options.real.shape
        agent, slot = chart.options.real.nonzero().unbind(dim=1)
        options, place = Options(*(f[agent, slot] for f in chart.options)), agent * width + slot
        # A visit's options lie together, with its stop first.
        stops, of = options.stop.nonzero()[:, 0], options.stop.cumsum(dim=0) - 1
        gains = None if gains is None else gains[agent[stops]]
        states = self.options(options, features, options.target[stops], of, gains)

        def keys_values(number: int, own: Tensor) -> Tensor:
            return torch.cat([text[number + 1], _padded(own, place, count, width)], dim=1)

        visits = torch.arange(chart.rows.shape[1], device=agent.device).expand(count, -1)
        bias = self._bias(text, chart, visits).transpose(1, 2)
        bias = bias[torch.arange(count, device=agent.device)[:, None], chart.options.visit]
        bias = bias.transpose(1, 2)
        return _padded(self._layers(states, place, bias, width, keys_values), place, count, width)

    def remember(self, text: State, memory: Memory | None, seen: Observation) -> Memory:
        """Enter the agents' viewpoints on the chart, and encode the options that are new."""
        if memory is None:
            chart = Chart(seen, self.settings.max_visits)
            keys_values = nn.functional.pad(torch.stack(text[1:]), (0, 0, 0, chart.capacity + 1))
            heads = text[0].new_zeros((len(seen.row), chart.capacity + 1, self.head.out_features))
            memory = Memory(chart, keys_values, heads)
        chart, agent = memory.chart, seen.agent
        slot = chart.enter(seen)[agent, seen.action]
        width = chart.options.real.shape[1]
        options = Options(*(field[agent, slot.clamp(max=width - 1)] for field in chart.options))
        states = self.options(options, seen.features, seen.row, agent, seen.gains)

        def cached(number: int, own: Tensor) -> Tensor:
            words = text[0].shape[1]
            memory.keys_values[number, agent, words + slot] = own
            return memory.keys_values[number, :, : words + width]

        count = int(seen.action.max()) + 1 if agent.is_cpu else seen.valid.shape[1]
        bias = self._bias(text, chart, chart.here[:, None])
        place = agent * count + seen.action
        memory.heads[agent, slot] = self._layers(states, place, bias, count, cached)
        return memory

    def scores(self, heads: Tensor, known: Options, latest: Tensor, reach: Tensor) -> Tensor:
        """Return each option's score (B, T, L), as judged at the visits ``latest`` (B, T).

        It is the option's own worth, plus what that visit makes of it and of ``reach`` (B, T, L).
        """
        worth, keys, queries, weights = heads.split([1, _POINTER, _POINTER, _CUES], dim=2)
        offered = known.visit[:, None] == latest[..., None]
        judge = (offered & (known.stop & known.real)[:, None]).float()
        stop, far = known.stop[:, None], reach.nan_to_num(posinf=0).log1p()
        cues = torch.stack([far, offered, offered & stop, stop.expand_as(offered)], dim=3)
        with torch.autocast(heads.device.type, enabled=False):
            fit = (judge @ queries) @ keys.mT / _POINTER
            total: Tensor = worth.mT + fit + (cues * (judge @ weights)[:, :, None]).sum(dim=3)
        return total.masked_fill(reach.isinf(), MASKED)

    def current_scores(self, memory: Memory, reach: Tensor) -> Tensor:
        """Return (B, L), as judged at each agent's latest visit."""
        chart, latest = memory.chart, memory.chart.visits[:, None] - 1
        heads = memory.heads[:, : reach.shape[1]]
        return self.scores(heads, chart.options, latest, reach[:, None])[:, 0]

    def decide(self, text: State, state: Any, seen: Observation) -> Decision:
        """An action is worth the best viewpoint that it leads towards.

        The scores change only at a new viewpoint, so a greedy agent keeps to its choice until then.
        """
        memory = self.remember(text, state[0] if state else None, seen)
        chart, known = memory.chart, memory.chart.options
        at_latest = chart.reach(chart.visits.clamp(min=1) - 1)
        scores = self.current_scores(memory, at_latest)
        same = known.target[..., None] == known.target[:, None]
        scores = (scores[:, None] + attention_mask(same)).logsumexp(dim=2)
        spent = (chart.visits == self.settings.max_visits)[:, None] & ~known.stop
        scores = scores - _SPENT * spent
        scores = scores.masked_fill(chart.reach(chart.here).isinf(), MASKED)
        best = scores.amax(dim=1, keepdim=True)
        table = scores.new_full(seen.valid.shape, _FLOOR)
        table.scatter_reduce_(1, chart.first_moves(seen), scores - best, "amax")
        pending: Any = (memory,)
        return Decision(seen.log_probabilities(table[seen.agent, seen.action]), pending)

    def forward(
        self, environment: Environment, batch: Batch, pretraining: bool = False
    ) -> dict[str, Tensor]:
        return demonstrator_losses(self, environment, batch, self.settings)


def _padded(values: Tensor, place: Tensor, count: int, width: int) -> Tensor:
    """Arrange (C, size) as (count, width, size), with zeros elsewhere."""
    table = values.new_zeros((count * width, values.shape[1]))
    return table.index_copy_(0, place, values).view(count, width, -1)
