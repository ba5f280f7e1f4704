"""An LSTM for many sequences that read few texts, each from a start of its own.

A step's candidates all decode their agent's instruction. ``nn.LSTM`` would multiply the same words
by the same weights for each of them, forwards and twice backwards. At the paper's sizes, sharing
them makes an iteration on one CPU core 1.2 times as fast.
"""

from typing import Any

import torch
from torch import Tensor, nn

from wayword.training.layers.basic import without_autocast

aten = torch.ops.aten


class _SharedLstm(torch.autograd.Function):
    """Time is the first axis, so that each word's work is contiguous and stays in cache."""

    @staticmethod
    def forward(
        ctx: Any, words: Tensor, text: Tensor, first: Tensor, cell: Tensor, weight: Tensor
    ) -> Tensor:
        length, (count, size) = len(words), cell.shape
        gates = words.new_empty((length, count, 4 * size))
        hidden, cells = words.new_empty((2, length + 1, count, size)).unbind()
        squashed = torch.empty_like(hidden[1:])
        hidden[0], cells[0] = first, cell
        for k in range(length):
            now = torch.index_select(words[k], 0, text, out=gates[k]).addmm_(hidden[k], weight.T)
            enter, forget, value, leave = now.chunk(4, dim=1)
            now[:, : 2 * size].sigmoid_()
            # The running cell stays in float32, so rounding its stored copy never accumulates.
            cells[k + 1] = cell = torch.addcmul(enter * value.tanh_(), forget, cell)
            torch.tanh(cells[k + 1], out=squashed[k])
            torch.mul(leave.sigmoid_(), squashed[k], out=hidden[k + 1])
        ctx.save_for_backward(text, weight, gates, hidden, cells, squashed)
        ctx.texts = words.shape[1]
        return hidden[1:]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, Tensor, Tensor, Tensor]:
        text, weight, gates, hidden, cells, squashed = ctx.saved_tensors
        of_gates = torch.empty_like(gates)
        of_hidden, of_cell = torch.zeros_like(hidden[:2])
        for k in reversed(range(len(gates))):
            enter, forget, value, leave = gates[k].chunk(4, dim=1)
            of_enter, of_forget, of_value, of_leave = of_gates[k].chunk(4, dim=1)
            of_hidden += gradients[0][k]
            aten.sigmoid_backward(of_hidden * squashed[k], leave, grad_input=of_leave)
            of_cell += aten.tanh_backward(of_hidden * leave, squashed[k])
            aten.sigmoid_backward(of_cell * value, enter, grad_input=of_enter)
            aten.sigmoid_backward(of_cell * cells[k], forget, grad_input=of_forget)
            aten.tanh_backward(of_cell * enter, value, grad_input=of_value)
            of_cell *= forget
            of_hidden = of_gates[k] @ weight
        # As a product, the sum over a text's readers is accumulated in float32.
        readers = (text == torch.arange(ctx.texts, device=text.device)[:, None]).to(gates.dtype)
        of_weight = of_gates.flatten(0, 1).T @ hidden[:-1].flatten(0, 1)
        return readers @ of_gates, None, of_hidden, of_cell, of_weight


def word_gates(lstm: nn.LSTM, words: Tensor) -> Tensor:
    """Return what words (B, W, input) and the biases add to an LSTM's gates: (B, W, 4H)."""
    weight, _, bias_in, bias_back = lstm.parameters()
    return nn.functional.linear(words, weight, bias_in + bias_back)


def shared_lstm(lstm: nn.LSTM, gates: Tensor, text: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
    """Return outputs (C, W, H). Sequence c reads ``gates[text[c]]``, from :func:`word_gates`."""
    weight = [*lstm.parameters()][1].to(gates.dtype)
    with without_autocast(gates.device):
        outputs: Tensor = _SharedLstm.apply(gates.transpose(0, 1), text, hidden, cell, weight)
    return outputs.transpose(0, 1).contiguous()
