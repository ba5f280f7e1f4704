"""What each step of a route says on its own: the words that its views, move and objects suggest.

KEFA's warping compares the decoder's states with the memory. Nothing ties those two spaces
together, and the easiest thing for them to agree on is position. Here steps and words meet in the
vocabulary instead: a step gives a distribution over words, from inputs that do not hold its place.
"""

import torch
from torch import Tensor, nn

from wayword.training.layers.basic import Dropout, Linear


def panorama_means(features: Tensor, rows: Tensor) -> Tensor:
    """Return (S, D): the mean view of each of ``rows`` of features (N, V, D), copying no view."""
    count = features.shape[1]
    views = count * rows[:, None] + torch.arange(count, device=rows.device)
    return nn.functional.embedding_bag(views, features.flatten(0, 1), mode="mean")


class Grounding(nn.Module):
    def __init__(self, step_size: int, size: int, words: int, dropout: float) -> None:
        super().__init__()
        self.size = size
        self.describe = Linear(step_size, size)
        self.output = Linear(size, words)
        self.drop = Dropout(dropout)

    def forward(self, steps: Tensor) -> Tensor:
        """Map what is seen and done at each step (S, step_size) to a summary (S, size)."""
        summary: Tensor = self.drop(self.describe(steps).tanh())
        return summary

    def word_scores(self, memory: Tensor, words: Tensor) -> Tensor:
        """Return log p(word | step) as (B, W, T), for words (B, W).

        The summaries are the last channels of ``memory`` (B, T, ...).
        """
        logs = self.output(memory[..., -self.size :]).float().log_softmax(dim=2)
        return torch.gather(logs, 2, words[:, None].expand(-1, logs.shape[1], -1)).mT
