"""A speaker of your own, which `wayword run` trains, resumes, decodes and scores as it does ours.

Run `wayword demo` first, and then, in this folder:

    wayword run demo --work ../work/demo --data ../work/demo/demo-data \\
        --set models.gru.class=gru_speaker:GruSpeaker
"""

import torch
from torch import nn

import wayword


class GruSpeaker(wayword.Speaker):
    """One GRU reads the route's moves, and another writes while it attends to them."""

    class Settings(wayword.SpeakerSettings):
        size: int = 64
        iterations: int = 400
        batch_size: int = 32
        learning_rate: float = 5e-3
        validate_every: int = 200

    def __init__(self, settings, words, width, glove_width):
        super().__init__(settings, words, width, glove_width)
        size = settings.size
        self.view = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, size))
        self.reader = nn.GRU(size + 4, size, batch_first=True)
        self.embedding = nn.Embedding(words, size)
        self.writer = nn.GRUCell(2 * size, size)
        self.output = nn.Linear(2 * size, words)

    def encode(self, routes, features, facts):
        ahead = self.view(features[routes.row, routes.action_view].float())
        steps = routes.padded(torch.cat([0.1 * ahead, routes.action_angles], dim=1))
        return self.reader(steps)[0], routes.mask

    def begin(self, context):
        zeros = torch.zeros_like(context[0][:, 0])
        return context, (zeros, zeros)

    def step(self, context, state, word):
        (memory, mask), (hidden, seen) = context, state
        hidden = self.writer(torch.cat([self.embedding(word), seen], dim=1), hidden)
        scores = (memory * hidden[:, None]).sum(dim=2).masked_fill(~mask, -torch.inf)
        seen = (scores.softmax(dim=1)[..., None] * memory).sum(dim=1)
        return self.output(torch.cat([hidden, seen], dim=1)), (hidden, seen)
