"""The KEFA speaker: from a route to an instruction."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from wayword.features.geometry import COLUMNS, VIEWS, adjacent_views
from wayword.features.text import PAD
from wayword.training.layers.attention import Attention
from wayword.training.layers.basic import Dropout, Linear, Lstm, RouteLstm, without_autocast
from wayword.training.layers.panorama import attend_views, panorama_angles
from wayword.training.speaker.alignment import AlignedSpeaker, Grounding, panorama_means
from wayword.training.speaker.interface import State
from wayword.training.speaker.kefa.settings import KefaSettings
from wayword.training.speaker.knowledge import FactTable, KnowledgeSummary
from wayword.training.speaker.routes import RouteBatch

LstmState = tuple[Tensor, Tensor]


class RouteEncoder(nn.Module):
    """The speaker's route encoder (KEFA section 3.2).

    Eq. 5 is left out: it adds one entity vector to all 36 keys, and the softmax cancels it.
    """

    angles: Tensor
    gains: Tensor

    def __init__(self, settings: KefaSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__()
        hidden, view_size = settings.hidden_size, width + settings.angle_size
        self.repeats, self.feature_scale = settings.angle_size // 4, settings.feature_scale
        self.action_lstm = RouteLstm(view_size, hidden)
        self.to_views = Linear(hidden, view_size, bias=False)
        self.query: nn.Module = nn.Identity()
        self.scale = 1.0
        if settings.panorama_attention == "scaled":
            self.query, self.scale = Linear(hidden, hidden, bias=False), 1 / math.sqrt(hidden)
            # This is the transpose of the key layer, so it starts as that layer would.
            nn.init.uniform_(self.to_views.weight, -(view_size**-0.5), view_size**-0.5)
        self.knowledge = KnowledgeSummary(settings, glove_width) if settings.reads_facts else None
        known = self.knowledge.size if self.knowledge else 0
        self.merge = Linear(view_size + hidden + known, hidden, bias=False)
        self.panorama_lstm = RouteLstm(hidden, hidden)
        self.grounding = None
        if settings.grounding:
            self.grounding = Grounding(
                view_size + width + known, settings.grounding_size, words, settings.dropout
            )
        self.drop, self.drop_features = Dropout(settings.dropout), Dropout(settings.feature_dropout)
        gains = np.ones((VIEWS, VIEWS))
        if settings.neighbour_mask:
            gains = np.where(adjacent_views(), 0.95, 0.05)
        self.register_buffer("gains", torch.tensor(gains, dtype=torch.float32), persistent=False)
        self.register_buffer("angles", panorama_angles(), persistent=False)

    def forward(self, routes: RouteBatch, features: Tensor, facts: FactTable | None) -> Tensor:
        """Encode ``features`` (N, 36, width) as memory (B, T, hidden + grounding channels)."""
        ahead = features[routes.row, routes.action_view]
        image = self.drop_features(ahead) * routes.moving[:, None]
        bearing = routes.action_angles.repeat(1, self.repeats)
        actions = torch.cat([image.float() * self.feature_scale, bearing], dim=1)
        action_states = self.drop(self.action_lstm(actions, routes.order, routes.slot))  # Eq. 2

        query = self.to_views(self.query(action_states) * self.scale)
        angles, gains = self.angles[routes.column], self.gains[routes.action_view]
        if features.shape[1] == 1:  # a street frame, which looks straight ahead
            angles, gains = angles[:, COLUMNS, None], torch.ones_like(gains[:, :1])
        dropout = self.drop_features.p if self.training else 0
        parts = [
            attend_views(features, routes.row, angles, query, gains, self.feature_scale, dropout),
            action_states,
        ]
        if self.knowledge is not None:
            parts.append(self.knowledge(facts, routes.labels, routes.present))
        merged = self.drop(self.merge(torch.cat(parts, dim=1)).tanh())
        memory = self.drop(self.panorama_lstm(merged, routes.order, routes.slot))  # Eq. 6
        if self.grounding is not None:
            # Doubled, since a mean over views is much smaller than one of them.
            seen = torch.cat([ahead, 2 * panorama_means(features, routes.row)], dim=1)
            step = [self.drop_features(seen).float() * self.feature_scale, bearing, *parts[2:]]
            memory = torch.cat([memory, self.grounding(torch.cat(step, dim=1))], dim=1)
        return routes.padded(memory)


class InstructionDecoder(nn.Module):
    """An LSTM language model that attends to a route's memory.

    The memory's last ``grounded`` channels, which say what a step shows, also reach the output
    layer directly. That lets the decoder name a thing that its own state has no room for.
    """

    def __init__(self, settings: KefaSettings, words: int) -> None:
        super().__init__()
        embedding, hidden = settings.embedding_size, settings.hidden_size
        grounded = settings.grounding_size if settings.grounding else 0
        self.embedding = nn.Embedding(words, embedding, padding_idx=PAD)
        self.lstm = Lstm(embedding, hidden, batch_first=True)
        self.attention = Attention(hidden, grounded)
        self._grounded = slice(hidden, hidden + grounded) if grounded else None
        self.output = Linear(hidden + grounded, words)
        self.drop = Dropout(settings.dropout)
        self.dropconnect = settings.dropconnect
        self.lstm.weight_hh_l0.requires_grad_(not self.dropconnect)

    def read(
        self, tokens: Tensor, dtype: torch.dtype, state: LstmState | None = None
    ) -> tuple[Tensor, LstmState]:
        """Return the LSTM's outputs (B, W, H) after dropout, and its last state."""
        words = self.drop(self.embedding(tokens).to(dtype))
        if self.training and self.dropconnect:
            states, last = self._with_dropconnect(words, state)
        else:
            states, last = self.lstm(words, state)
        return self.drop(states.to(dtype)), last

    def _with_dropconnect(self, words: Tensor, state: LstmState | None) -> tuple[Tensor, LstmState]:
        """Call the LSTM's kernel itself. The module would move its weights to a new buffer."""
        of_words, recurrent, *biases = self.lstm.parameters()
        weights = [of_words, nn.functional.dropout(recurrent, self.dropconnect), *biases]
        zeros = words.new_zeros((1, len(words), self.lstm.hidden_size))
        first = state or (zeros, zeros)
        with without_autocast(words.device):
            states, hidden, cell = torch.lstm(
                words.float(), [part.float() for part in first], weights, has_biases=True,
                num_layers=1, dropout=0, train=True, bidirectional=False, batch_first=True,
            )  # fmt: skip
        return states, (hidden, cell)

    def logits(self, attended: Tensor) -> Tensor:
        """Map [context; state] to scores of words."""
        mixed = self.drop(self.attention.mix(attended).tanh())
        if self._grounded:
            mixed = torch.cat([mixed, attended[..., self._grounded]], dim=-1)
        scores: Tensor = self.output(mixed)
        return scores

    def attend(self, tokens: Tensor, memory: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Read whole texts, and return the LSTM's states, [context; state] and the weights."""
        states, _ = self.read(tokens, memory.dtype)
        attended, weights = self.attention(states, memory, mask, self.attention.key(memory))
        return states, attended, weights


class KefaSpeaker(AlignedSpeaker):
    """LSTMs read the route and write the words. Its state is the decoder LSTM's."""

    Settings = KefaSettings

    def __init__(self, settings: KefaSettings, words: int, width: int, glove_width: int) -> None:
        super().__init__(settings, words, width, glove_width)
        self.encoder = RouteEncoder(settings, words, width, glove_width)
        self.decoder = InstructionDecoder(settings, words)

    def begin(self, context: State) -> tuple[State, State]:
        return (*context, self.decoder.attention.key(context[0])), ()

    def step(self, context: State, state: State, word: Tensor) -> tuple[Tensor, State]:
        before = (state[0][None], state[1][None]) if state else None
        states, (hidden, cell) = self.decoder.read(word[:, None], context[0].dtype, before)
        scores = self.decoder.logits(self.decoder.attention(states, *context)[0])
        return scores[:, 0], (hidden[0], cell[0])
