"""The generative policy written straight from its equations, as a yardstick for speed and results.

It computes in float32, encodes the whole history again for each candidate action, projects all 36
views at each of those steps, and decodes a fixed number of positions.
"""

import math

import torch
from plain_speaker import linear_layer
from torch import nn
from torch.nn import functional as F

from wayword.features.text import PAD
from wayword.training.layers.panorama import panorama_angles
from wayword.training.policy.environment import STOP
from wayword.training.policy.observation import Observation
from wayword.training.policy.rollout import Teacher


class PlainGenerativePolicy(nn.Module):
    """Starts from the weights of a task's policy."""

    def __init__(self, task) -> None:
        super().__init__()
        fast, self.settings, self.environment = task.model, task.settings, task.environment
        size, hidden = fast.eyes.size, fast.hidden_size
        self.register_buffer(
            "words",
            fast.words(
                torch.arange(len(fast.words.glove), device=fast.words.glove.device)
            ).detach(),
        )
        self.query, self.key = (
            linear_layer(*fast.eyes.query.parameters()),
            linear_layer(fast.eyes.to_views.weight.T),
        )
        self.cell = nn.LSTMCell(2 * size, hidden)
        of_views, of_hidden = fast.from_history.weight.split([size, hidden], dim=1)
        bias = fast.from_history.bias
        inputs = torch.cat([fast.from_action.weight, of_views], dim=1)
        self.cell.load_state_dict(
            {"weight_ih": inputs, "weight_hh": of_hidden, "bias_ih": bias, "bias_hh": 0 * bias}
        )
        self.to_hidden = linear_layer(*fast.to_hidden.parameters())
        self.decoder = nn.LSTM(fast.words.size, hidden, batch_first=True)
        self.decoder.load_state_dict(fast.decoder.state_dict())
        keys, values = fast.to_memory.weight.chunk(2)
        self.score, self.mix = (
            linear_layer(keys.T),
            linear_layer(torch.cat([values, fast.mix.weight], dim=1)),
        )
        self.output, self.drop = (
            linear_layer(*fast.output.parameters()),
            nn.Dropout(self.settings.dropout),
        )

    def _tiled(self, image, angles):
        repeats = [1] * (angles.dim() - 1) + [self.settings.angle_size // 4]
        return torch.cat(
            [image.float() * self.settings.feature_scale, angles.repeat(*repeats)], dim=-1
        )

    def log_probabilities(self, history, seen, tokens):
        """Return (B, actions), and each candidate's step for the history: views and action."""
        views = self._tiled(
            seen.features[seen.row], panorama_angles().to(seen.row.device)[seen.column]
        )
        count = int(seen.valid[~seen.done].sum())  # the rest are spare rows
        agent, actions = seen.agent[:count], self._tiled(seen.image, seen.angles)[:count]
        hidden = cell = views.new_zeros((len(agent), self.cell.hidden_size))
        memory = []
        for panorama, action in [*((v, a[agent]) for v, a in history), (views, actions)]:
            own = panorama[agent]
            weights = (self.key(own) @ self.query(hidden)[..., None]).softmax(dim=1)
            hidden, cell = self.cell(
                self.drop(torch.cat([action, (weights.mT @ own)[:, 0]], dim=1)), (hidden, cell)
            )
            memory.append(hidden)
        memory = self.drop(torch.stack(memory, dim=1))
        tokens = F.pad(tokens, (0, self.settings.max_length + 1 - tokens.shape[1]))[agent]
        states = self.drop(
            self.decoder(
                self.words[tokens[:, :-1]], (self.to_hidden(hidden).tanh()[None], cell[None])
            )[0]
        )
        context = (self.score(states) @ memory.mT).softmax(dim=2) @ memory
        logits = self.output(self.mix(torch.cat([context, states], dim=2)).tanh())
        losses = F.cross_entropy(
            logits.flatten(0, 1), tokens[:, 1:].flatten(), ignore_index=PAD, reduction="none"
        )
        scores = seen.spread(-losses.view(len(agent), -1).sum(dim=1), -math.inf)
        scores[:, STOP] = scores[:, STOP].masked_fill(seen.done, 0)
        return scores.log_softmax(dim=1), views, seen.spread(actions)

    def forward(self, batch, choose):
        """Return the loss and each step's scores. Actions come from ``choose(step)``."""
        teacher = Teacher(self.settings.teacher, self.environment, batch.paths, batch.lengths)
        agents, history, loss, steps = batch.agents, [], 0, []
        while len(history) < self.settings.max_steps and not agents.done.all():
            scores, views, actions = self.log_probabilities(
                history, Observation(self.environment, agents), batch.tokens
            )
            loss = loss + F.nll_loss(scores[~agents.done], teacher(agents)[~agents.done])
            action = choose(len(history))
            history.append((views, actions[torch.arange(len(action)), action]))
            agents = self.environment.move(agents, action)
            steps.append(scores)
        return loss, steps


def record_actions(policy) -> list:
    """Return a list that gains each batch of actions that a fast policy takes."""
    taken, advance = [], policy.advance
    policy.advance = lambda pending, action: taken.append(action) or advance(pending, action)
    return taken
