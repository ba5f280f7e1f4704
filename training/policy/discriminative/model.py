"""The discriminative policy, p(a | h, X): the follower of Fried et al. (2018)."""

import torch
from torch import Tensor, nn

from wayword.features.text import PAD
from wayword.training.layers.attention import Attention
from wayword.training.layers.basic import Lstm, lstm_cell
from wayword.training.policy.interface import Policy
from wayword.training.policy.observation import Decision, Observation, State
from wayword.training.policy.settings import PolicySettings


class DiscriminativePolicy(Policy):
    replayable = True

    def __init__(self, settings: PolicySettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        hidden, projected = settings.hidden_size, settings.projection_size
        self.reader = Lstm(self.words.size, hidden, batch_first=True)
        self.to_hidden = nn.Linear(hidden, hidden)
        self.cell = nn.Linear(2 * self.eyes.size + hidden, 4 * hidden)
        self.attention = Attention(hidden)
        self.intent = nn.Linear(hidden, projected)
        self.action = nn.Linear(self.eyes.size, projected)
        self.readout = nn.Linear(projected, 1, bias=False)
        # A score is a product of three factors. With all three small, learning starts very slowly.
        nn.init.ones_(self.readout.weight)

    def begin(self, tokens: Tensor, steps: int) -> tuple[State, State]:
        """The words are read last to first, and then EOS, so the first action's are freshest."""
        tokens = tokens[:, 1:]
        mask = tokens != PAD
        last = mask.sum(dim=1, keepdim=True) - 1
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        words = self.words(
            tokens.gather(1, torch.where(positions < last, last - 1 - positions, positions))
        )
        outputs, _ = self.reader(words)
        final = outputs.gather(1, last[..., None].expand(-1, 1, outputs.shape[2]))[:, 0]
        memory = self.drop(outputs)
        hidden = self.to_hidden(final).float().tanh()
        cell = self._last_cell(words, outputs, last[:, 0])
        no_action = hidden.new_zeros(len(tokens), self.eyes.size)
        return (memory, mask, self.attention.key(memory)), (hidden, cell, no_action)

    def _last_cell(self, words: Tensor, outputs: Tensor, last: Tensor) -> Tensor:
        """Return the cell state at each text's EOS, which a padded ``nn.LSTM`` call does not give.

        The outputs fix every gate, and the cell is a sum of updates decayed by later forget gates.
        That costs one more product, where packing would leave the fast CPU kernel.
        """
        size = 3 * self.hidden_size
        weight_in, weight_back, bias_in, bias_back = (p[:size] for p in self.reader.parameters())
        before = nn.functional.pad(outputs[:, :-1], (0, 0, 1, 0))
        gates = nn.functional.linear(words, weight_in, bias_in + bias_back) + nn.functional.linear(
            before, weight_back
        )
        enter, forget, value = gates.float().chunk(3, dim=2)
        padding = (torch.arange(words.shape[1], device=words.device) > last[:, None])[..., None]
        decay = nn.functional.logsigmoid(forget).masked_fill(padding, 0).cumsum(dim=1)
        updates = enter.sigmoid() * value.tanh() * (decay[:, -1:] - decay).exp()
        return updates.masked_fill(padding, 0).sum(dim=1)

    def decide(self, text: State, state: State, seen: Observation) -> Decision:
        memory, mask, keys = text
        hidden, cell, previous = state
        inputs = self.drop(torch.cat([previous, self.eyes.panorama(seen, hidden)], dim=1))
        hidden, cell = lstm_cell(self.cell(torch.cat([inputs, hidden], dim=1)), cell)
        attended, _ = self.attention(self.drop(hidden)[:, None], memory, mask, keys)
        intent = self.intent(self.attention.mix(attended[:, 0]).tanh())
        actions = self.eyes.actions(seen)
        scores = (
            intent.index_select(0, seen.agent).float() * self.action(actions) * self.readout.weight
        ).sum(dim=1)
        return Decision(seen.log_probabilities(scores), (hidden, cell, seen.spread(actions)))

    def advance(self, pending: State, action: Tensor) -> State:
        hidden, cell, actions = pending
        return hidden, cell, actions[torch.arange(len(action), device=action.device), action]
