"""The map policy: a transformer over a topological map of the visited and the seen viewpoints.

It keeps the map, the frontier and the teacher of DUET (Chen et al., 2022). Unlike DUET, it encodes
a candidate once, when it is first seen, from the instruction and the candidates before it. So a
walk needs one cached step for each visit, and all its decisions are then trained in one pass.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.support.devices import uncached_autocast
from wayword.features.text import PAD, tokenize
from wayword.training.engine.losses import Losses, Mean
from wayword.training.engine.shapes import Packing, fixed_shapes, largest, round_up
from wayword.training.layers.attention import MASKED, Block, attention_mask
from wayword.training.layers.basic import Dropout, without_autocast
from wayword.training.layers.pretrained import TextEncoder
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import PolicyBatch
from wayword.training.policy.interface import BasePolicy, Samples, summed_losses
from wayword.training.policy.map.inputs import CandidateVectors, ObjectCount, Reader, StoredBert
from wayword.training.policy.map.settings import MapSettings
from wayword.training.policy.map.topological_map import Candidates, TopologicalMap
from wayword.training.policy.map.walks import Walks, routes_walked, shared_label, walk
from wayword.training.policy.observation import Decision, Observation, Perturbation

_POINTER = 32
_CUES = 4
_SPENT, _FLOOR = 30, -40
"""What the frontier's scores lose after the last visit, and the least that an action can score.

Both are finite for the sake of those who ask how likely a given route is.
"""
_GROUP = 32
"""Walks are trained in groups of about this many that are of like size, and need little padding."""


class Text(NamedTuple):
    """Instructions, as the layers attend to them."""

    mask: Tensor
    """(B, W): a term for attention's scores that hides the padding."""
    keys_values: Sequence[Tensor]
    """For each layer, keys beside values (B, W, ...)."""


class Memory(NamedTuple):
    """What the network made of the words, and of each slot of the map. Steps fill it in place."""

    mask: Tensor
    """(B, W): the words' attention mask."""
    cache: Tensor
    """(layers, B, W + slots, ...): the key-value cache. Slots that are not filled hold junk."""
    outputs: Tensor
    """(B, slots, ...): the last layer's."""
    agents: Tensor
    """(N,): the agents whose maps are still kept."""


class MapPolicy(BasePolicy[Text, tuple[TopologicalMap, Memory] | None]):
    Settings = MapSettings
    replayable = True
    slopes: Tensor

    def __init__(self, settings: MapSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        size, layers = settings.hidden_size, range(settings.layers)
        self.drop = Dropout(settings.dropout)
        self.pretrained = self.text_encoder = None
        if (encoder := settings.text_encoder) and encoder.width:
            longest = round_up(settings.max_length, 4) + 1
            self.pretrained = StoredBert(encoder, words, longest, self.words.size)
        elif encoder:
            self.text_encoder, self.reads_text = TextEncoder(encoder, self.words.size), True
        self.reader = Reader(self.words.size, size)
        self.options = CandidateVectors(settings, width)
        self.object_count = None if settings.objects == "none" else ObjectCount(size)
        heads, shared = settings.heads, settings.multi_query
        blocks = [Block(size, heads, settings.dropout, shared) for _ in layers]
        self.blocks = nn.ModuleList(blocks)
        self.text_pairs = nn.Linear(size, blocks[0].key_value_size * settings.layers, bias=False)
        self.norm = nn.LayerNorm(size)
        self.head = nn.Linear(size, 2 * _POINTER + _CUES + 1)
        # What a metre back, and a metre off the way from the start, cost each head's scores.
        nearness = torch.linspace(0, 1, settings.heads)
        slopes = torch.stack([0.6 * nearness**2, nearness.sqrt()])
        self.register_buffer("slopes", slopes, persistent=False)

    def knows_word(self, word: str) -> bool:
        return self.text_encoder is not None and self.text_encoder.knows_word(word)

    def begin(self, tokens: Tensor, steps: int, texts: Sequence[str] = ()) -> tuple[Text, None]:
        """There is no map until the first observation."""
        mask, words = tokens != PAD, self.words(tokens)
        if self.pretrained is not None:
            words = words + self.pretrained(tokens)
        if self.text_encoder is not None:
            cut = [tokenize(text)[: self.settings.max_length - 1] for text in texts]
            words = words + self.text_encoder(cut, tokens.shape[1])
        keys_values = self.text_pairs(self.drop(self.reader(words, mask)))
        # On a CPU, attention in bf16 takes twice as long as in float32 once it has gradients.
        keys_values = keys_values.float() if self.training else keys_values
        return Text(attention_mask(mask), keys_values.chunk(len(self.blocks), dim=2)), None

    def _bias(self, known: TopologicalMap, agents: Tensor, visit: Tensor, words: Tensor) -> Tensor:
        """Return (N, T, heads, W + L): what some agents' visits (N, T) may read, and how readily.

        ``words`` (N, W) is their instructions' attention mask.
        """
        added, real = known.candidates.visit[agents], known.candidates.real[agents]
        with without_autocast(visit.device):
            costs = -(known.behind[agents[:, None], visit] @ self.slopes).mT
        costs = costs.gather(3, added[:, None, None].expand(*costs.shape[:3], -1))
        costs += attention_mask(real[:, None] & (added[:, None] <= visit[..., None]))[:, :, None]
        return torch.cat([words[:, None, None].expand(*costs.shape[:3], -1), costs], dim=3)

    def _encode(
        self,
        states: Tensor,
        packing: Packing,
        bias: Tensor,
        readable: Callable[[int, Tensor], Tensor],
    ) -> Tensor:
        """Map packed candidates (C, size) to outputs (N, Q, ...). Only attention pads them.

        ``readable`` is given a layer's number and the candidates' keys and values (N, Q, ...),
        and returns all that they attend to.
        """
        for number, block in enumerate(cast(Sequence[Block], self.blocks)):
            queries, own = block.project(states)
            if self.training:
                queries, own = queries.float(), own.float()
            with without_autocast(states.device):
                keys_values = readable(number, packing.spread(own))
                found = block.attend(packing.spread(queries), keys_values, bias.transpose(1, 2))
            states = block.finish(states, packing.take(found))
        return packing.spread(self.head(self.norm(states)).float())

    def encode_walks(
        self, text: Text, known: TopologicalMap, features: Tensor, perturbation: Perturbation | None
    ) -> Tensor:
        """Return the outputs (B, L, ...) of all the candidates of finished walks, in one pass."""
        candidates, rows = known.candidates, known.rows[:, :-1]
        packing = Packing(candidates.real, multiple=64)
        states = self.options(candidates, packing, rows, features, perturbation)
        if self.object_count:
            states = states + self.object_count(candidates, packing, known.object_counts)
        agents, visits = (torch.arange(count, device=rows.device) for count in rows.shape)
        bias = self._bias(known, agents, visits.expand_as(rows), text.mask)
        by_visit = (agents[:, None] * len(visits) + candidates.visit).flatten()
        bias = bias.flatten(0, 1).index_select(0, by_visit).unflatten(0, candidates.visit.shape)

        def readable(number: int, own: Tensor) -> Tensor:
            return torch.cat([text.keys_values[number], own], dim=1)

        return self._encode(states, packing, bias, readable)

    def _new_memory(self, text: Text, slots: int) -> Memory:
        count, words, size = text.keys_values[0].shape
        cache = text.keys_values[0].new_empty((len(self.blocks), count, words + slots, size))
        for layer, keys_values in zip(cache, text.keys_values, strict=True):
            layer[:, :words] = keys_values
        outputs = text.mask.new_zeros((count, slots, self.head.out_features))
        return Memory(text.mask, cache, outputs, torch.arange(count, device=cache.device))

    def _remember(
        self, memory: Memory, known: TopologicalMap, seen: Observation, fresh: Tensor
    ) -> None:
        """Encode the candidates that the ``fresh`` agents' latest visits added."""
        agents = Packing(fresh).index
        if not len(agents):
            return
        visit, size = known.visits[agents, None] - 1, known.size[agents, None]
        added = known.candidates.real[agents] & (known.candidates.visit[agents] == visit)
        count = added.sum(dim=1, keepdim=True).masked_fill(~fresh[agents, None], 0)
        place = torch.arange(largest(count, seen.valid.shape[1]), device=agents.device)
        slots = torch.where(place < count, size - count + place, known.capacity)
        candidates = known.at(agents, slots)
        packing = Packing(candidates.real, multiple=32)
        perturbation = seen.perturbation.of(agents) if seen.perturbation else None
        rows = seen.row[agents, None]
        states = self.options(candidates, packing, rows, seen.features, perturbation)
        if self.object_count:
            counts = None if known.object_counts is None else known.object_counts[agents]
            states = states + self.object_count(candidates, packing, counts)

        agents_in_batch, words = memory.agents[agents], memory.mask.shape[1]
        first = agents_in_batch[:, None] * memory.cache.shape[2]
        # In place of junk, which may be NaN, a masked slot reads the agent's last key and value.
        read = torch.arange(words + known.width, device=agents.device).minimum(words + size - 1)
        written, read = (first + words + slots).flatten(), first + read

        def readable(number: int, own: Tensor) -> Tensor:
            cache = memory.cache[number].flatten(0, 1).index_copy_(0, written, own.flatten(0, 1))
            return cache.index_select(0, read.flatten()).view(*read.shape, -1)

        bias = self._bias(known, agents, visit, memory.mask[agents_in_batch])
        outputs = self._encode(states, packing, bias, readable)
        memory.outputs[agents_in_batch[:, None], slots] = outputs

    def scores(self, outputs: Tensor, known: Candidates, latest: Tensor, reach: Tensor) -> Tensor:
        """Return each candidate's score (B, T, L), as of the visits ``latest`` (B, T).

        It is its own worth, plus what that visit makes of it and of ``reach`` (B, T, L).
        """
        worth, keys, queries, weights = outputs.split([1, _POINTER, _POINTER, _CUES], dim=2)
        added, stop = known.visit[:, None] == latest[..., None], known.stop[:, None]
        current = (added & stop & known.real[:, None]).float()
        far = reach.nan_to_num(posinf=0).log1p()
        cues = torch.stack([far, added, added & stop, stop.expand_as(added)], dim=2)
        with without_autocast(outputs.device):
            fit = (current @ queries) @ keys.mT / _POINTER
            total: Tensor = worth.mT + fit + (cues * (current @ weights)[..., None]).sum(dim=2)
        return total.masked_fill(reach == math.inf, MASKED)

    def current_scores(
        self, memory: Memory, known: TopologicalMap, seen: Observation, fresh: Tensor, reach: Tensor
    ) -> Tensor:
        """Remember what is new. Return the scores (B, L), as of the latest visits."""
        self._remember(memory, known, seen, fresh)
        outputs = memory.outputs[:, : known.width].index_select(0, memory.agents)
        latest = known.visits[:, None] - 1
        return self.scores(outputs, known.candidates, latest, reach[:, None])[:, 0]

    def _action_scores(self, memory: Memory, known: TopologicalMap, seen: Observation) -> Tensor:
        """Return (B, A): an action is worth the best viewpoint that it leads towards.

        The scores change only at a new viewpoint, so a greedy agent keeps to its choice until then.
        """
        fresh = known.enter(seen)
        candidates, reach = known.candidates, known.reach(known.visits.clamp(min=1) - 1)
        scores = self.current_scores(memory, known, seen, fresh, reach)
        if self.settings.travel_cost:
            scores = scores - self.settings.travel_cost * reach.nan_to_num(posinf=0)
        scores = _pooled(scores, candidates.group)
        spent = (known.visits == self.settings.max_visits)[:, None] & ~candidates.stop
        scores = torch.where(spent, scores - _SPENT, scores)
        scores = scores.masked_fill(known.reach(known.here) == math.inf, MASKED)
        scores = scores - scores.amax(dim=1, keepdim=True)
        table = scores.new_full(seen.valid.shape, _FLOOR)
        return table.scatter_reduce_(1, known.first_moves(seen), scores, "amax")

    def decide(
        self, text: Text, state: tuple[TopologicalMap, Memory] | None, seen: Observation
    ) -> Decision:
        if state is None:
            known = TopologicalMap(seen, self.settings.max_visits)
            state = known, self._new_memory(text, known.capacity + 1)
        known, memory = state
        # A few agents walk for several times as long as most, so the others' maps are dropped.
        walking = Packing(~seen.done[memory.agents]).index
        if 0 < len(walking) < 0.7 * len(memory.agents):
            known, memory = known.of(walking), memory._replace(agents=memory.agents[walking])
        table = text.mask.new_zeros(seen.valid.shape)
        table[memory.agents] = self._action_scores(memory, known, seen.of(memory.agents))
        logs = table.masked_fill(~seen.valid, -math.inf).log_softmax(dim=1)
        return Decision(logs, (known, memory))

    def draw_eta(self) -> float:
        return super().draw_eta() if torch.rand(()) < self.settings.own_walks else 0

    def walks(
        self, text: Text, environment: Environment, batch: PolicyBatch, spare: int | None = None
    ) -> Walks:
        """Walk a training batch, without gradients. ``spare`` is as ``spare_visits``."""
        if not batch.eta:
            return walk(environment, batch, self.settings, None)
        with torch.no_grad(), uncached_autocast(environment.device):
            slots = self.settings.max_visits * environment.valid.shape[1] + 1
            score = partial(self.current_scores, self._new_memory(text, slots))
            return walk(environment, batch, self.settings, score, spare)

    def _scored_walks(
        self, environment: Environment, batch: PolicyBatch, spare: int | None = None
    ) -> tuple[Walks, Tensor]:
        """Walk a batch, and then score every visit's candidates (B, T, L) with gradients."""
        text, _ = batch.begin(self, 0)
        walks = self.walks(text, environment, batch, spare)
        order = walks.map.size.argsort(stable=True)
        visits = torch.arange(walks.reach.shape[1], device=order.device)[None]
        groups = 1 if fixed_shapes(order.device) else math.ceil(len(order) / _GROUP)
        texts = [part.index_select(0, order).tensor_split(groups) for part in text.keys_values]
        found = []
        for agents, *keys_values in zip(order.tensor_split(groups), *texts, strict=True):
            known, own_text = walks.map.of(agents), Text(text.mask[agents], keys_values)
            perturbation = batch.perturbation.of(agents) if batch.perturbation else None
            outputs = self.encode_walks(own_text, known, environment.world.features, perturbation)
            reach = walks.reach[agents, :, : known.width]
            scores = self.scores(outputs, known.candidates, visits, reach)
            found.append(F.pad(scores, (0, walks.map.width - known.width), value=MASKED))
        return walks, torch.cat(found).index_select(0, order.argsort())

    def _taught(
        self, environment: Environment, batch: PolicyBatch, walks: Walks, scores: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return (B, T): each visit's log-likelihood of the teacher's label, and if it had one."""
        if not self.settings.tolerance or (batch.teacher or self.settings.teacher) != "shortest":
            return _log_probabilities(walks, scores, walks.label)
        known, goal = walks.map.candidates, batch.paths[:, -1]
        shares = shared_label(known, walks.reach, goal, environment, self.settings.tolerance)
        each = _pooled(scores.log_softmax(dim=2), known.group[:, None].expand_as(scores))
        _, decided = _on_offer(walks, walks.label)
        return (shares * each).sum(dim=2).masked_fill(~decided, 0), decided

    def losses(self, environment: Environment, batch: PolicyBatch) -> Losses:
        """Return the cross-entropy of the teacher's viewpoints, summed along each walk."""
        walks, scores = self._scored_walks(environment, batch, self.settings.spare_visits)
        logs, decided = self._taught(environment, batch, walks, scores)
        return summed_losses(-logs.sum(), decided)

    def sample(self, environment: Environment, batch: PolicyBatch) -> Samples:
        # The blocks run twice. With dropout, a walk would be drawn and credited by two models.
        self.blocks.eval()
        walks, scores = self._scored_walks(environment, batch)
        self.blocks.train(self.training)
        taught, _ = self._taught(environment, batch, walks, scores)
        # After its last visit, an agent chooses among its stops.
        spent = (
            torch.arange(1, scores.shape[1] + 1, device=scores.device) == self.settings.max_visits
        )
        scores = scores.masked_fill(spent[:, None] & ~walks.map.candidates.stop[:, None], MASKED)
        logs, _ = _log_probabilities(walks, scores, walks.chosen)
        imitation = Mean(-taught.sum(), walks.decided[:, 0].sum())
        return Samples(routes_walked(environment, walks), logs.sum(dim=1), imitation)


def _on_offer(walks: Walks, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the candidates (B, T, L) that offered each visit a row (B, T), and if any did."""
    right = (walks.map.candidates.target[:, None] == rows[..., None]) & (walks.reach < math.inf)
    # Past a one-way edge, the teacher's choice may be out of reach.
    return right, walks.decided & right.any(dim=2)


def _log_probabilities(walks: Walks, scores: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return (B, T): each visit's of choosing a row, or 0, and whether there was such a choice."""
    right, decided = _on_offer(walks, rows)
    logs = scores.masked_fill(~right, MASKED).logsumexp(dim=2) - scores.logsumexp(dim=2)
    return logs.masked_fill(~decided, 0), decided


def _pooled(scores: Tensor, group: Tensor) -> Tensor:
    """Replace each score (..., L) by the log-sum-exp of its group's."""
    peak = scores.detach().scatter_reduce(-1, group, scores.detach(), "amax").gather(-1, group)
    total = torch.zeros_like(scores).scatter_add(-1, group, (scores - peak).exp())
    return peak + total.gather(-1, group).log()
