"""Pretrained models as layers: frozen ones that checkpoints leave out, and a text encoder."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from wayword.features.support.devices import upload
from wayword.features.support.errors import WaywordError
from wayword.training.layers.settings import TextEncoderSettings

_GRAIN = 4
"""Batches are padded to a multiple of this many pieces, so that their shapes recur."""


def weights_digest(weights: Mapping[str, Tensor]) -> bytes:
    """Hash the values of a ``state_dict``."""
    digest = hashlib.sha256()
    for _, tensor in sorted(weights.items()):
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.digest()


class Frozen(nn.Module):
    """A pretrained ``module`` that is never trained, and that checkpoints do not hold.

    They hold a digest of its weights, and are refused if the model is built with other ones.
    """

    digest: Tensor

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.requires_grad_(False).eval()
        digest = list(weights_digest(module.state_dict()))
        self.register_buffer("digest", torch.tensor(digest, dtype=torch.uint8))
        self.register_state_dict_post_hook(_drop_frozen)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_restore_frozen)  # type: ignore[no-untyped-call]

    def train(self, mode: bool = True) -> Self:
        return self

    def forward(self, *inputs: Any, **named: Any) -> Any:
        return self.module(*inputs, **named)


def _drop_frozen(frozen: Frozen, state: dict[str, Tensor], prefix: str, _: Any) -> None:
    for name in [name for name in state if name.startswith(f"{prefix}module.")]:
        del state[name]


def _restore_frozen(frozen: Frozen, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    if not state.get(f"{prefix}digest", frozen.digest).cpu().equal(frozen.digest.cpu()):
        raise WaywordError(
            f"The frozen weights of {prefix.removesuffix('.')} are not those that the checkpoint "
            "was trained with. Put back that version of the pretrained model, or train again."
        )
    state.update(frozen.module.state_dict(prefix=f"{prefix}module."))


class TextEncoder(nn.Module):
    """A pretrained encoder and its tokeniser, which give a vector for any word in its context.

    A word's vector is the mean of its pieces' last states, projected to any ``size``.
    """

    def __init__(self, settings: TextEncoderSettings, size: int | None) -> None:
        from wayword.features.language.sentences import load_encoder

        super().__init__()
        folder = settings.folder()
        assert folder is not None
        self._tokenizer, encoder = load_encoder(folder, settings.layers)
        # RoBERTa's first two positions are spare.
        self._longest = (encoder.config.max_position_embeddings - 2) // _GRAIN * _GRAIN
        encoder.learning_rate = settings.learning_rate
        self.encoder = encoder.float() if settings.tune else Frozen(encoder.float())
        self.width: int = encoder.config.hidden_size
        self.project = nn.Linear(self.width, size, bias=False) if size else nn.Identity()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def knows_word(self, word: str) -> bool:
        """Say whether the tokeniser has a word whole."""
        pieces = self._tokenizer.tokenize(f" {word}")
        return len(pieces) == 1 and pieces[0] != self._tokenizer.unk_token

    def states(self, texts: Sequence[Sequence[str]], width: int) -> Tensor:
        """Return (B, width, the encoder's width): each text's BOS, words and EOS, and then zeros.

        A text that is too long for the encoder is read in several windows.
        """
        pieces = self._tokenizer(
            [" ".join(words) for words in texts],
            padding=True,
            pad_to_multiple_of=_GRAIN,
            truncation=True,
            max_length=self._longest,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
            return_tensors="np",
        )
        ends, real = pieces["offset_mapping"][..., 1], pieces["attention_mask"] == 1
        places = np.zeros_like(ends)
        for row, number in enumerate(pieces["overflow_to_sample_mapping"]):
            starts = np.cumsum([0, *(len(word) + 1 for word in texts[number])])
            # The tokeniser's own marks cover no character. The first is BOS, and any other EOS.
            place = np.where(ends[row] > 0, np.searchsorted(starts, ends[row]), len(starts))
            place[0] *= ends[row, 0] > 0
            places[row] = number * width + place
        device = self.device
        ids, mask, slots = (upload(x, device) for x in (pieces["input_ids"], real, places[real]))
        found = self.encoder(ids, attention_mask=mask).last_hidden_state[mask].float()
        sums: Tensor = found.new_zeros((len(texts) * width, found.shape[1]))
        counts = slots.bincount(minlength=len(sums)).clamp(min=1)
        return (sums.index_add(0, slots, found) / counts[:, None]).view(len(texts), width, -1)

    def forward(self, texts: Sequence[Sequence[str]], width: int) -> Tensor:
        """Return (B, width, size) for B lists of words, each two or more short of ``width``."""
        vectors: Tensor = self.project(self.states(texts, width))
        return vectors
