"""What a policy must provide. Training, rollouts and search know policies only by this."""

from typing import Any, ClassVar

from torch import Tensor, nn

from wayword.features.text import Vocabulary
from wayword.training.layers.basic import Dropout
from wayword.training.policy.environment import Environment
from wayword.training.policy.examples import Batch
from wayword.training.policy.layers import VisualAttention, WordVectors
from wayword.training.policy.losses import imitation_losses
from wayword.training.policy.observation import Decision, Observation, State
from wayword.training.policy.settings import PolicySettings


class Policy(nn.Module):
    """A model of p(action | history, instruction): :meth:`begin`, :meth:`decide`, :meth:`advance`.

    It starts with ``words``, which embeds tokens, and ``eyes``, which reads the views.

    Args:
        settings: An instance of the class's ``Settings``.
        words: The size of the vocabulary.
        width: The width of a view's features.
        glove_width: The width of a word's vector.
    """

    Settings: ClassVar[type[PolicySettings]] = PolicySettings
    scores_tokens: ClassVar[bool] = False
    """Whether its decisions give each token's log-probability, from which TENT is found."""
    forgets: ClassVar[bool] = True
    """Whether backtracking restores its earlier state. If not, its state may be anything."""

    def __init__(self, settings: Any, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        self.words = WordVectors(settings, words, glove_width)
        self.eyes = VisualAttention(settings, width)
        self.drop = Dropout(settings.dropout)
        self.settings, self.hidden_size = settings, settings.hidden_size

    def prepare(self, vocabulary: Vocabulary) -> None:
        """Set up what depends on the words themselves, before training. Keep it in the weights."""

    def begin(self, tokens: Tensor, steps: int) -> tuple[State, State]:
        """Read instructions (B, W + 1): BOS, words, EOS, PAD. Return them, and the first state."""
        raise NotImplementedError

    def decide(self, text: State, state: State, seen: Observation) -> Decision:
        """Give each agent's actions their log-probabilities."""
        raise NotImplementedError

    def advance(self, pending: State, action: Tensor) -> State:
        """Return the state after each agent's action (B,). By default it is what was pending."""
        return pending

    def pretraining_losses(self, environment: Environment, batch: Batch) -> dict[str, Tensor]:
        """Return the losses of a first stage, for settings that ask for one."""
        raise NotImplementedError

    def forward(
        self, environment: Environment, batch: Batch, pretraining: bool = False
    ) -> dict[str, Tensor]:
        """Return a training batch's ``loss``, and other values to log."""
        if pretraining:
            return self.pretraining_losses(environment, batch)
        return imitation_losses(self, environment, batch, self.settings)
