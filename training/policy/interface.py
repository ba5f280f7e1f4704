"""What a policy must provide. Training, rollouts and backtracking know policies only by this."""

from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wayword.features.text import Vocabulary
from wayword.training.engine.losses import Losses, Mean
from wayword.training.layers.basic import Dropout
from wayword.training.policy.environment import Environment, routes_of
from wayword.training.policy.examples import PolicyBatch
from wayword.training.policy.layers import ObjectNamer, ViewEncoder, WordVectors
from wayword.training.policy.objects import VisibleObjects
from wayword.training.policy.observation import Decision, Observation, State
from wayword.training.policy.rollout import Choice, RolloutStep, rollout, student_or_teacher
from wayword.training.policy.settings import BasePolicySettings, PolicySettings

Text = TypeVar("Text")
History = TypeVar("History")


class Samples(NamedTuple):
    """B walks that a policy drew."""

    routes: list[list[int]]
    """The rows that each walked through."""
    log_probability: Tensor
    """(B,): of all the choices of each."""
    imitation: Mean
    """The teacher's cross-entropy, summed along a walk."""


def summed_losses(total: Tensor, decided: Tensor) -> dict[str, Mean | Tensor]:
    """Return a cross-entropy's mean over episodes as the ``loss``, and over decisions to log.

    ``decided`` (B, T) says at which steps each agent made a decision.
    """
    episodes, decisions = decided[:, 0].sum(), decided.sum()
    return {
        "loss": Mean(total, episodes),
        "cross_entropy": Mean(total, decisions),
        "steps": Mean(decisions, episodes),
    }


def _walk(
    policy: "BasePolicy[Any, Any]", environment: Environment, batch: PolicyBatch
) -> tuple[list[RolloutStep], Tensor, Tensor]:
    """Return the steps, the teacher's total cross-entropy at each, and who decided (B, T)."""

    def choose(seen: Observation, decision: Decision, label: Tensor | None) -> Choice:
        assert label is not None
        return Choice(student_or_teacher(decision.log_probabilities, label, batch.eta))

    teacher = batch.teacher or policy.settings.teacher
    walk = rollout(policy, environment, batch, choose, policy.settings.max_steps, teacher)
    totals = -torch.stack([s.log_probability(s.label).sum() for s in walk if s.label is not None])
    return walk, totals, ~torch.stack([step.seen.done for step in walk], dim=1)


class BasePolicy(nn.Module, Generic[Text, History]):
    """A model of p(action | history, instruction): :meth:`begin`, :meth:`decide`, :meth:`advance`.

    It starts with ``words``, which embeds tokens.

    Args:
        settings: An instance of the class's ``Settings``.
        words: The size of the vocabulary.
        width: The width of a view's features.
        glove_width: The width of a word's vector.
    """

    Settings: ClassVar[type[BasePolicySettings]] = BasePolicySettings
    scores_tokens: ClassVar[bool] = False
    """Whether its decisions give each token's log-probability, from which TENT is found."""
    forgets: ClassVar[bool] = False
    """Whether backtracking restores its earlier state, which must then be a tuple of tensors."""
    replayable: ClassVar[bool] = False
    """Whether, under fixed shapes, its losses read no value on the host. CUDA graphs need that."""

    def __init__(self, settings: Any, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        self.settings = settings
        self.reads_text: bool = settings.reads_text
        """Whether :meth:`begin` is also given the instructions as text."""
        self.words = WordVectors(settings, words, glove_width)
        if settings.objects != "none":
            self.namer = ObjectNamer(self.words.size, width)

    def prepare(self, vocabulary: Vocabulary) -> None:
        """Set up what depends on the words themselves, before training. Keep it in the weights."""

    def knows_word(self, word: str) -> bool:
        """Say whether it can read a word that its vocabulary lacks."""
        return self.reads_text

    def begin(self, tokens: Tensor, steps: int) -> tuple[Text, History]:
        """Read instructions (B, W + 1): BOS, words, EOS, PAD. Return them, and the first state.

        With ``reads_text`` it has a third argument, ``texts``: the B instructions as written.
        """
        raise NotImplementedError

    def decide(self, text: Text, state: History, seen: Observation) -> Decision:
        """Give each agent's actions their log-probabilities."""
        raise NotImplementedError

    def advance(self, pending: Any, action: Tensor) -> History:
        """Return the state after each agent's action (B,). By default it is what was pending."""
        state: History = pending
        return state

    def object_scores(self, tokens: Tensor, objects: VisibleObjects) -> Tensor:
        """Score the objects (B, O) that can be seen where each instruction's walk ended."""
        scores: Tensor = self.namer(self.words, tokens, objects)
        return scores

    def sample(self, environment: Environment, batch: PolicyBatch) -> Samples:
        """Walk a batch whose ``eta`` is 1 by the policy's own samples, for RL fine-tuning."""
        walk, totals, decided = _walk(self, environment, batch)
        return Samples(
            routes_of([batch.agents, *(step.moved for step in walk)]),
            torch.stack([step.log_probability(step.action) for step in walk]).sum(dim=0),
            Mean(totals.sum(), decided[:, 0].sum()),
        )

    def draw_eta(self) -> float:
        """Return the next training batch's ``eta``."""
        return float(self.settings.eta)

    def losses(self, environment: Environment, batch: PolicyBatch) -> Losses:
        """Return a training batch's ``loss``, and other values to log.

        By default it is the cross-entropy to the teacher (Eq. 3), on routes with samples (Eq. 6).
        """
        _, totals, decided = _walk(self, environment, batch)
        return summed_losses(totals.sum(), decided)

    def pretraining_losses(self, environment: Environment, batch: PolicyBatch) -> Losses:
        """Return the losses of a first stage, for settings that ask for one."""
        raise NotImplementedError

    def forward(
        self, environment: Environment, batch: PolicyBatch, pretraining: bool = False
    ) -> Losses:
        if pretraining:
            return self.pretraining_losses(environment, batch)
        return self.losses(environment, batch)


class Policy(BasePolicy[State, State]):
    """A policy with a hidden state. It also has ``eyes``, a view encoder, and ``drop``."""

    Settings: ClassVar[type[BasePolicySettings]] = PolicySettings
    forgets: ClassVar[bool] = True

    def __init__(self, settings: Any, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        self.eyes = ViewEncoder(settings, width)
        self.drop = Dropout(settings.dropout)
        self.hidden_size = settings.hidden_size

    def losses(self, environment: Environment, batch: PolicyBatch) -> Losses:
        """By ``step``, each step's loss is averaged over the agents that are still walking."""
        walk, totals, decided = _walk(self, environment, batch)
        losses = summed_losses(totals.sum(), decided)
        if self.settings.average_over == "step":
            # Another process's episodes may have gone on for longer.
            rest = 0, self.settings.max_steps - len(walk)
            losses["loss"] = Mean(F.pad(totals, rest), F.pad(decided.sum(dim=0), rest))
        return losses
