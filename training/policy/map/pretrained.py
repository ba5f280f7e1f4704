"""The first layers of a pretrained BERT, made to read the policy's own words.

A word starts as the mean of its pieces' vectors. The checkpoint then holds all the weights, and
opens with neither the original model nor the transformers library.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from wayword.features.support.errors import WaywordError
from wayword.features.text import EOS, PAD, UNK
from wayword.training.policy.map.settings import TextEncoderSettings

_EPSILON = 1e-12


class PretrainedText(nn.Module):
    def __init__(self, settings: TextEncoderSettings, words: int, longest: int, size: int) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(longest, width)
        self.norm = nn.LayerNorm(width, _EPSILON)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, settings.heads, 4 * width, 0, "gelu", _EPSILON, batch_first=True
            )
            for _ in range(settings.layers)
        )
        self.requires_grad_(settings.tune)
        self.project = nn.Linear(width, size, bias=False)

    def _check(self, config: Any) -> None:
        own, name = self.settings, self.settings.model
        if (
            config.model_type != "bert"
            or config.hidden_act != "gelu"
            or config.intermediate_size != 4 * config.hidden_size
        ):
            raise WaywordError(
                f"{name} does not have BERT's layers. Use one that has, as MiniLM does."
            )
        width, heads = config.hidden_size, config.num_attention_heads
        layers = config.num_hidden_layers
        if (width, heads) != (own.width, own.heads) or layers < own.layers:
            raise WaywordError(
                f"{name} needs text_encoder.width = {width}, heads = {heads}, "
                f"and at most {layers} layers."
            )
        if config.max_position_embeddings < self.places.num_embeddings:
            raise WaywordError(
                f"{name} reads {config.max_position_embeddings} tokens at most. Lower max_length."
            )

    @torch.no_grad()
    def load(self, words: Sequence[str]) -> None:
        """Copy a model's weights, for a vocabulary whose last word is BOS."""
        from wayword.features.language.sentences import load_encoder

        folder = self.settings.folder()
        assert folder is not None
        tokenizer, model = load_encoder(folder)
        self._check(model.config)
        pieces = tokenizer(list(words), add_special_tokens=False)["input_ids"]
        marks = {PAD: "pad", UNK: "unk", EOS: "sep", len(words) - 1: "cls"}
        for number, mark in marks.items():
            pieces[number] = [getattr(tokenizer, f"{mark}_token_id")]
        given = model.embeddings
        vectors = [given.word_embeddings.weight[ids or pieces[UNK]].mean(dim=0) for ids in pieces]
        self.words.weight.copy_(torch.stack(vectors) + given.token_type_embeddings.weight[0])
        self.places.weight.copy_(given.position_embeddings.weight[: self.places.num_embeddings])
        self.norm.load_state_dict(given.LayerNorm.state_dict())
        ours: Any
        for ours, theirs in zip(self.layers, model.encoder.layer, strict=False):
            attention = theirs.attention.self
            heads = attention.query, attention.key, attention.value
            ours.self_attn.in_proj_weight.copy_(torch.cat([part.weight for part in heads]))
            ours.self_attn.in_proj_bias.copy_(torch.cat([part.bias for part in heads]))
            for mine, original in (
                (ours.self_attn.out_proj, theirs.attention.output.dense),
                (ours.norm1, theirs.attention.output.LayerNorm),
                (ours.linear1, theirs.intermediate.dense),
                (ours.linear2, theirs.output.dense),
                (ours.norm2, theirs.output.LayerNorm),
            ):
                mine.load_state_dict(original.state_dict())

    def read(self, tokens: Tensor) -> Tensor:
        """Return the last layer's states (B, W, width) for tokens (B, W)."""
        states: Tensor = self.norm(self.words(tokens) + self.places.weight[: tokens.shape[1]])
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=tokens == PAD)
        return states

    def forward(self, tokens: Tensor) -> Tensor:
        """Return (B, W, size), to be added to the policy's own word vectors."""
        vectors: Tensor = self.project(self.read(tokens))
        return vectors
