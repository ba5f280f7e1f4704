"""What a policy is shown at each step, and what it answers."""

import math
from typing import NamedTuple

from torch import Tensor

State = tuple[Tensor, ...]
"""Tensors whose first axis is the agent. Their shapes never change, so a search can keep them."""


class Neighbours(NamedTuple):
    """Where each action leads. STOP, and an action that an agent lacks, lead to where it stands."""

    row: Tensor
    """(B, actions): names the viewpoint, so that one that is seen twice can be recognised."""
    view: Tensor
    """(B, actions): the view that faces it."""
    position: Tensor
    """(B, actions, 3): in the scan's metres."""


class Observation(NamedTuple):
    """B agents, and the C candidate actions that they have between them."""

    features: Tensor
    """(N, 36, D): the views of all viewpoints."""
    row: Tensor
    """(B,): each agent's viewpoint, as a row of ``features``."""
    column: Tensor
    """(B,): which of the 12 headings each agent faces."""
    valid: Tensor
    """(B, actions): which actions each agent has. Action 0 is STOP."""
    real: int
    """Candidates past this many are repeats, which round C up."""
    agent: Tensor
    """(C,): the agent that each candidate belongs to."""
    action: Tensor
    """(C,): each candidate's number among its agent's actions."""
    image: Tensor
    """(C, D): the view that faces the move. Zeros for STOP."""
    angles: Tensor
    """(C, 4): sine and cosine of the move's relative heading, then of its elevation."""
    gains: Tensor | None = None
    """(B, D + 4): factors on the features and angles that each agent sees."""
    position: Tensor | None = None
    """(B, 3): where each agent stands, in the scan's metres."""
    neighbours: Neighbours | None = None
    """What a policy needs to draw a map."""

    def spread(self, values: Tensor, fill: float = 0) -> Tensor:
        """Arrange (C, ...) as (B, actions, ...)."""
        table = values.new_full((*self.valid.shape, *values.shape[1:]), fill)
        return table.index_put(
            (self.agent[: self.real], self.action[: self.real]), values[: self.real]
        )

    def log_probabilities(self, scores: Tensor) -> Tensor:
        """Normalise scores (C,) over each agent's actions. An agent with none stops."""
        table = self.spread(scores.float(), -math.inf)
        table[:, 0] = table[:, 0].masked_fill(~self.valid[:, 0], 0)
        return table.log_softmax(dim=1)


class Decision(NamedTuple):
    log_probabilities: Tensor
    """(B, actions): of each action, and minus infinity where there is none."""
    pending: State
    """What ``advance`` needs, whichever action is taken."""
    tokens: Tensor | None = None
    """(B, actions, W): the generative policy's log-probability of each token."""
