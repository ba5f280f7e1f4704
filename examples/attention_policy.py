"""A policy for `wayword run`: a GRU that attends to the instruction and scores each move.

Run `wayword demo` first, and then, in this folder:

    wayword run demo --work ../work/demo --data ../work/demo/demo-data \\
        --set words.glove=glove.txt --set models.attentive.class=attention_policy:AttentionPolicy
"""

import torch
from torch import nn

import wayword


class AttentionPolicy(wayword.BasePolicy):
    class Settings(wayword.BasePolicySettings):
        size: int = 48
        iterations: int = 500
        batch_size: int = 32
        learning_rate: float = 6e-3
        weight_decay: float = 0
        schedule: str = "cosine"
        teacher: str = "fidelity"
        learned_words: str = "all"

    # Its state is a tuple of tensors, so backtracking can restore it.
    forgets = True

    def __init__(self, settings, words, width, glove_width):
        super().__init__(settings, words, width, glove_width)
        size = settings.size
        self.reader = nn.GRU(self.words.size, size, batch_first=True)
        self.view = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, size))
        self.move = nn.Linear(4, size)
        self.memory = nn.GRUCell(2 * size, size)
        self.judge = nn.Sequential(nn.Linear(2 * size, size), nn.ReLU(), nn.Linear(size, 1))
        self.register_buffer("full_stop", torch.tensor(0))

    def prepare(self, vocabulary):
        self.full_stop.fill_(vocabulary.encode(["."])[0])

    def begin(self, tokens, steps):
        words = self.reader(self.words(tokens))[0].float()
        sentence = (tokens == self.full_stop).cumsum(dim=1)
        return (words, sentence, tokens == 0), (torch.zeros_like(words[:, 0]),)

    def decide(self, text, state, seen):
        (words, sentence, padding), (hidden,) = text, state
        # Attention starts out on the sentence of this step's number, and may learn otherwise.
        focus = (words @ hidden[..., None])[..., 0] / hidden.shape[1]
        focus = (focus - 4 * (sentence - seen.step).abs()).masked_fill(padding, -torch.inf)
        read = (focus.softmax(dim=1)[..., None] * words).sum(dim=1)
        moves = self.move(seen.angles) + 0.1 * self.view(seen.image)
        scores = self.judge(torch.cat([moves, read[seen.agent]], dim=1))[:, 0]
        return wayword.Decision(seen.log_probabilities(scores), (hidden, read, seen.spread(moves)))

    def advance(self, pending, action):
        hidden, read, moves = pending
        taken = moves[torch.arange(len(action), device=action.device), action]
        return (self.memory(torch.cat([taken, read], dim=1), hidden).float(),)
