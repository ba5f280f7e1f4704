"""The KEFA speaker written straight from its equations, as a yardstick for speed and results.

It computes in float32, pads text to a fixed length, projects all 36 views, draws dropout for
every value and warps one sample at a time.
"""

import math

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from wayword.features.geometry import adjacent_views
from wayword.features.text import PAD
from wayword.training.layers.panorama import panorama_angles


def plain_warp(cost: np.ndarray) -> np.ndarray:
    """Return the cheapest monotone path through costs (M, T)."""
    total = np.full((cost.shape[0] + 1, cost.shape[1] + 1), np.inf)
    total[0, 0] = 0
    for i, j in np.ndindex(cost.shape):
        total[i + 1, j + 1] = cost[i, j] + min(total[i, j], total[i, j + 1], total[i + 1, j])
    path = np.zeros(cost.shape, bool)
    i, j = cost.shape
    while i:
        path[i - 1, j - 1] = True
        i, j = min([(i - 1, j - 1), (i - 1, j), (i, j - 1)], key=total.__getitem__)
    return path


def _bidirectional(fast: nn.Module) -> nn.LSTM:
    lstm = nn.LSTM(
        fast.project.in_features, fast.recurrent.shape[1], batch_first=True, bidirectional=True
    )
    state = {}
    for side, suffix in enumerate(("l0", "l0_reverse")):
        state[f"weight_ih_{suffix}"] = fast.project.weight.chunk(2)[side]
        state[f"weight_hh_{suffix}"] = fast.recurrent[side].T
        state[f"bias_ih_{suffix}"] = fast.project.bias.chunk(2)[side]
        state[f"bias_hh_{suffix}"] = torch.zeros_like(state[f"bias_ih_{suffix}"])
    lstm.load_state_dict(state)
    return lstm


def linear_layer(weight: torch.Tensor, bias: torch.Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(*weight.shape[::-1], bias=bias is not None)
    layer.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return layer


class PlainSpeaker(nn.Module):
    """Table 3's row 9, starting from the weights of a task's speaker."""

    def __init__(self, task, packed: bool) -> None:
        super().__init__()
        encoder, decoder = task.model.encoder, task.model.decoder
        self.task, self.settings, self.packed = task, task.settings, packed
        self.features = task.world.features.float()
        self.action_lstm = _bidirectional(encoder.action_lstm)
        self.panorama_lstm = _bidirectional(encoder.panorama_lstm)
        self.query, self.key = (
            linear_layer(encoder.query.weight),
            linear_layer(encoder.to_views.weight.T),
        )
        self.convolution = linear_layer(*encoder.knowledge.convolution.parameters())
        self.unknown = nn.Parameter(encoder.knowledge.unknown.detach().clone())
        self.merge = linear_layer(encoder.merge.weight)
        self.embedding = nn.Embedding.from_pretrained(
            decoder.embedding.weight.detach().clone(), freeze=False
        )
        self.lstm = nn.LSTM(decoder.lstm.input_size, decoder.lstm.hidden_size, batch_first=True)
        self.lstm.load_state_dict(decoder.lstm.state_dict())
        self.score, self.mix = (
            linear_layer(decoder.attention.key.weight.T),
            linear_layer(decoder.attention.mix.weight),
        )
        self.output = linear_layer(*decoder.output.parameters())
        self.drop, self.drop_features = (
            nn.Dropout(self.settings.dropout),
            nn.Dropout(self.settings.feature_dropout),
        )

    def _read(self, lstm, steps, lengths):
        # The released code reads padding, which is faster than packing, and gives other results.
        if not self.packed:
            return self.drop(lstm(steps)[0])
        packed = pack_padded_sequence(steps, lengths.cpu(), batch_first=True, enforce_sorted=False)
        return self.drop(pad_packed_sequence(lstm(packed)[0], batch_first=True)[0])

    def _knowledge(self, routes):
        table = self.task.facts
        pairs = table.pairs[routes.labels]
        facts = self.convolution(pairs[..., :-1] + pairs[..., -1:] * self.unknown).mean(dim=2)
        counted = (routes.present[:, :, None] * table.real[routes.labels]).flatten(1)
        return counted @ facts.flatten(0, 1) / counted.sum(dim=1, keepdim=True).clamp(min=1)

    def encode(self, routes):
        at, lengths, repeats = (
            routes.order[0],
            routes.mask.sum(dim=1),
            self.settings.angle_size // 4,
        )
        rows, action_view, scale = (
            routes.row[at],
            routes.action_view[at],
            self.settings.feature_scale,
        )
        image = (
            self.drop_features(self.features[rows, action_view]) * routes.moving[at, None] * scale
        )
        actions = torch.cat([image, routes.action_angles[at].repeat(1, 1, repeats)], dim=2)
        states = self._read(self.action_lstm, actions, lengths)
        angles = panorama_angles().to(rows.device)[routes.column[at]].repeat(1, 1, 1, repeats)
        images = self.features[rows] if scale == 1 else self.features[rows] * scale
        views = torch.cat([self.drop_features(images), angles], dim=3)
        scores = (self.key(views) @ self.query(states)[..., None])[..., 0] / math.sqrt(
            states.shape[2]
        )
        near = torch.from_numpy(adjacent_views()).to(rows.device)[action_view]
        seen = ((scores.softmax(dim=2) * torch.where(near, 0.95, 0.05))[:, :, None] @ views)[
            :, :, 0
        ]
        merged = self.merge(torch.cat([seen, states, self._knowledge(routes)[at]], dim=2))
        return self._read(self.panorama_lstm, self.drop(merged.tanh()), lengths)

    def _targets(self, states, memory, lengths, chunks):
        targets = torch.zeros(
            (*states.shape[:2], memory.shape[1]), dtype=torch.bool, device=states.device
        )
        for b, length in enumerate(lengths.tolist()):
            spans = [row.nonzero()[:, 0] for row in chunks[b] if row.any()]
            means = torch.stack([states[b, span].mean(dim=0) for span in spans])
            cost = 1 - F.cosine_similarity(means[:, None], memory[b, None, :length], dim=2)
            for span, run in zip(spans, plain_warp(cost.detach().cpu().numpy()), strict=True):
                first, last = np.flatnonzero(run)[[0, -1]]
                targets[b, span, max(first - 1, 0) : min(last + 2, length)] = True
        return targets

    def forward(self, routes, texts):
        padding = (0, self.settings.max_length - texts.inputs.shape[1])
        inputs, words = F.pad(texts.inputs, padding), F.pad(texts.targets, padding)
        memory = self.encode(routes)
        states = self.drop(self.lstm(self.drop(self.embedding(inputs)))[0])
        hidden = ~routes.mask[:, None]
        weights = (self.score(states) @ memory.mT).masked_fill(hidden, -math.inf).softmax(dim=2)
        mixed = self.drop(self.mix(torch.cat([weights @ memory, states], dim=2)).tanh())
        entropy = F.cross_entropy(
            self.output(mixed).flatten(0, 1), words.flatten(), ignore_index=PAD
        )
        targets = self._targets(states, memory, routes.mask.sum(dim=1), texts.chunks)
        real = targets.any(dim=2)
        coverage = -2 * ((weights * targets).sum(dim=2)[real] + 1e-6).log().mean()
        similar = (states @ memory.mT).masked_fill(hidden, -math.inf).softmax(dim=2)
        contrastive = -(similar * targets).sum(dim=2)[real].log().mean()
        aligned = (
            self.settings.attention_weight * coverage
            + self.settings.contrastive_weight * contrastive
        )
        return {
            "loss": entropy + aligned,
            "cross_entropy": entropy,
            "coverage": coverage,
            "contrastive": contrastive,
        }
