"""The generative policy: Bayes' rule over a language model p(X | a, h) (Eqs. 2 and 3).

All of a step's candidates share the history's state and memory, and the visual attention. A
candidate costs one cell update and the decoding of the instruction, and the chosen candidate's
state is the next history.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from wayword.features.text import PAD
from wayword.training.engine.losses import Losses, Mean
from wayword.training.engine.shapes import round_up
from wayword.training.layers.basic import Lstm, lstm_cell, without_autocast
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import PolicyBatch
from wayword.training.policy.generative.settings import GenerativeSettings
from wayword.training.policy.interface import Policy
from wayword.training.policy.observation import Decision, Observation, State
from wayword.training.policy.rollout import NoOpActor, along_references
from wayword.training.policy.settings import PolicySettings

aten = torch.ops.aten
_WIDE = 256
"""Above this hidden size, a CPU's time goes to products, and no longer to starting kernels."""


class _SharedLstm(torch.autograd.Function):
    """An LSTM for many sequences that read few texts, each from a start of its own.

    A step's candidates all decode their agent's instruction. ``nn.LSTM`` would multiply the same
    words by the same weights for each of them, forwards and twice backwards. At the paper's sizes,
    sharing them makes an iteration on one CPU core 1.2 times as fast. Time is the first axis, so
    that each word's work is contiguous and stays in cache.
    """

    @staticmethod
    def forward(
        ctx: Any, words: Tensor, text: Tensor, first: Tensor, cell: Tensor, weight: Tensor
    ) -> Tensor:
        length, (count, size) = len(words), cell.shape
        gates = words.new_empty((length, count, 4 * size))
        hidden, cells = words.new_empty((2, length + 1, count, size)).unbind()
        squashed = torch.empty_like(hidden[1:])
        hidden[0], cells[0] = first, cell
        for k in range(length):
            now = torch.index_select(words[k], 0, text, out=gates[k]).addmm_(hidden[k], weight.T)
            enter, forget, value, leave = now.chunk(4, dim=1)
            now[:, : 2 * size].sigmoid_()
            # The running cell stays in float32, so rounding its stored copy never accumulates.
            cells[k + 1] = cell = torch.addcmul(enter * value.tanh_(), forget, cell)
            torch.tanh(cells[k + 1], out=squashed[k])
            torch.mul(leave.sigmoid_(), squashed[k], out=hidden[k + 1])
        ctx.save_for_backward(text, weight, gates, hidden, cells, squashed)
        ctx.texts = words.shape[1]
        return hidden[1:]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor, Tensor, Tensor]:
        text, weight, gates, hidden, cells, squashed = ctx.saved_tensors
        of_gates = torch.empty_like(gates)
        of_hidden, of_cell = torch.zeros_like(hidden[:2])
        for k in reversed(range(len(gates))):
            enter, forget, value, leave = gates[k].chunk(4, dim=1)
            of_enter, of_forget, of_value, of_leave = of_gates[k].chunk(4, dim=1)
            of_hidden += gradients[0][k]
            aten.sigmoid_backward(of_hidden * squashed[k], leave, grad_input=of_leave)
            of_cell += aten.tanh_backward(of_hidden * leave, squashed[k])
            aten.sigmoid_backward(of_cell * value, enter, grad_input=of_enter)
            aten.sigmoid_backward(of_cell * cells[k], forget, grad_input=of_forget)
            aten.tanh_backward(of_cell * enter, value, grad_input=of_value)
            of_cell *= forget
            of_hidden = of_gates[k] @ weight
        # As a product, the sum over a text's readers is accumulated in float32.
        readers = (text == torch.arange(ctx.texts, device=text.device)[:, None]).to(gates.dtype)
        of_weight = of_gates.flatten(0, 1).T @ hidden[:-1].flatten(0, 1)
        return readers @ of_gates, None, of_hidden, of_cell, of_weight


def word_gates(lstm: nn.LSTM, words: Tensor) -> Tensor:
    """Return what words (B, W, input) and the biases add to an LSTM's gates: (B, W, 4H)."""
    weight, _, bias_in, bias_back = lstm.parameters()
    return nn.functional.linear(words, weight, bias_in + bias_back)


def shared_lstm(lstm: nn.LSTM, gates: Tensor, text: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
    """Return outputs (C, W, H). Sequence c reads ``gates[text[c]]``, from :func:`word_gates`."""
    weight = [*lstm.parameters()][1].to(gates.dtype)
    with without_autocast(gates.device):
        outputs: Tensor = _SharedLstm.apply(gates.transpose(0, 1), text, hidden, cell, weight)
    return outputs.transpose(0, 1).contiguous()


class GenerativePolicy(Policy):
    """Its state is the history's hidden and cell state, its memory (B, steps, 2H) and its depth.

    The memory holds each step as the attention's key and as its share of the mixing layer, so that
    neither is computed for each word.
    """

    Settings = GenerativeSettings
    scores_tokens = True
    replayable = True

    def __init__(self, settings: PolicySettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        hidden = settings.hidden_size
        self.from_action = nn.Linear(self.eyes.size, 4 * hidden, bias=False)
        self.from_history = nn.Linear(self.eyes.size + hidden, 4 * hidden)
        self.to_hidden = nn.Linear(hidden, hidden)
        self.to_memory = nn.Linear(hidden, 2 * hidden, bias=False)
        self.decoder = Lstm(self.words.size, hidden, batch_first=True)
        self.mix = nn.Linear(hidden, hidden, bias=False)
        self.output = nn.Linear(hidden, words)

    def begin(self, tokens: Tensor, steps: int) -> tuple[State, State]:
        zeros = torch.zeros((len(tokens), self.hidden_size), device=tokens.device)
        memory = zeros.new_zeros((len(tokens), round_up(steps, 4), 2 * self.hidden_size))
        words = self.words(tokens[:, :-1])
        text = word_gates(self.decoder, words) if self._shares_words else words, tokens[:, 1:]
        return text, (zeros, zeros, memory, torch.zeros_like(tokens[:, 0]))

    @property
    def _shares_words(self) -> bool:
        return self.hidden_size > _WIDE and self.mix.weight.is_cpu

    def _decode(self, words: Tensor, agent: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
        """Return the decoder's states (C, W, H) on each candidate's instruction."""
        if self._shares_words:
            return shared_lstm(self.decoder, words, agent, hidden, cell)
        start = hidden[None].to(words.dtype), cell[None].to(words.dtype)
        states: Tensor = self.decoder(words.index_select(0, agent), start)[0]
        return states

    def _drop_alike(self, values: Tensor, agent: Tensor, agents: int) -> Tensor:
        """Apply dropout to candidates' values (C, ...), with one mask for each agent.

        Candidates differ by little in a sum over all words. Masks of their own would drown that.
        """
        if not (self.training and self.drop.p):
            return values
        masks: Tensor = self.drop(values.new_ones((agents, *values.shape[1:])))
        return values * masks.index_select(0, agent)

    def extend(self, state: State, seen: Observation) -> State:
        """Return the hidden state, cell state and memory entry of each candidate: (C, ...)."""
        hidden, cell = state[:2]
        shared = self.from_history(
            torch.cat([self.drop(self.eyes.panorama(seen, hidden)), hidden], dim=1)
        )
        owners = seen.agent, len(hidden)
        actions = self.from_action(self._drop_alike(self.eyes.actions(seen), *owners))
        gates = actions + shared.index_select(0, seen.agent)
        hidden, cell = lstm_cell(gates, cell.index_select(0, seen.agent))
        return hidden, cell, self.to_memory(self._drop_alike(hidden, *owners)).float()

    def token_scores(
        self, text: State, agent: Tensor, hidden: Tensor, cell: Tensor, memory: Tensor, mask: Tensor
    ) -> Tensor:
        """Return log p(w_k | a, h, w_<k) as (C, W), 0 at padding, given memory and its mask."""
        words, targets = text[0], text[1].index_select(0, agent)
        states = self._decode(words, agent, self.to_hidden(hidden).tanh(), cell)
        states = self._drop_alike(states, agent, len(words))
        # In bf16 a CPU compiles each of these many shapes, which only a wide model repays.
        dtype = states.dtype if self.hidden_size > _WIDE else torch.float32
        keys, values = memory.to(dtype).chunk(2, dim=2)
        with without_autocast(states.device):
            scores = torch.bmm(states.to(dtype), keys.mT).float()
            weights = scores.masked_fill(~mask[:, None], -math.inf).softmax(dim=2)
            context = torch.bmm(weights.to(dtype), values)
        mixed = (self.mix(states) + context.to(states.dtype)).tanh()
        # In bf16 a probability keeps more of its logarithm than a log-softmax would.
        chances = self.output(mixed).softmax(dim=2).gather(2, targets[..., None])[..., 0]
        logs: Tensor = chances.float().clamp(min=torch.finfo(torch.float32).tiny).log()
        return logs.masked_fill(targets == PAD, 0)

    def decide(self, text: State, state: State, seen: Observation) -> Decision:
        _, _, memory, depth = state
        hidden, cell, entry = self.extend(state, seen)
        depths = depth[seen.agent]
        slots = torch.arange(round_up(seen.step + 1, 4) - 1, device=depth.device)
        own = torch.cat(
            [entry[:, None], memory[:, : len(slots)].index_select(0, seen.agent)], dim=1
        )
        mask = nn.functional.pad(slots < depths[:, None], (1, 0), value=True)
        tokens = self.token_scores(text, seen.agent, hidden, cell, own, mask)
        pending = seen.spread(torch.cat([hidden, cell, entry], dim=1)), memory, depth
        return Decision(
            seen.log_probabilities(tokens.sum(dim=1)),
            pending,
            seen.spread(tokens.detach(), -math.inf),
        )

    def advance(self, pending: State, action: Tensor) -> State:
        candidates, memory, depth = pending
        chosen = candidates.gather(1, action[:, None, None].expand(-1, 1, candidates.shape[2]))
        hidden, cell, entry = chosen.split(
            [self.hidden_size, self.hidden_size, memory.shape[2]], dim=2
        )
        memory = memory.scatter(1, depth[:, None, None].expand_as(entry), entry)
        return hidden[:, 0], cell[:, 0], memory, depth + 1

    def pretraining_losses(self, environment: Environment, batch: PolicyBatch) -> Losses:
        """Return the cross-entropy of each instruction, given its whole reference and its STOP."""
        text, (hidden, cell, *_) = self.begin(batch.tokens, 0)
        walk, entries = along_references(NoOpActor(), environment, batch), []
        for step in walk:
            new_hidden, new_cell, entry = self.extend((hidden, cell), step.seen.only(step.action))
            hidden = torch.where(step.seen.done[:, None], hidden, new_hidden)
            cell = torch.where(step.seen.done[:, None], cell, new_cell)
            entries.append(entry)
        memory = torch.stack(entries, dim=1)
        mask = ~torch.stack([step.seen.done for step in walk], dim=1)
        agent = torch.arange(len(hidden), device=hidden.device)
        total = -self.token_scores(text, agent, hidden, cell, memory, mask).sum()
        return {
            "loss": Mean(total, mask[:, 0].sum()),
            "cross_entropy": Mean(total, (text[1] != PAD).sum()),
        }
