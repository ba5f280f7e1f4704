"""An LSTM language model that attends to a route's memory."""

import torch
from torch import Tensor, nn

from wayword.features.text import PAD
from wayword.training.layers.attention import Attention
from wayword.training.layers.basic import Dropout, Linear, Lstm, without_autocast
from wayword.training.speaker.kefa.settings import KefaSettings

LstmState = tuple[Tensor, Tensor]


class InstructionDecoder(nn.Module):
    """The memory's last ``grounded`` channels, which say what a step shows, also reach the output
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
