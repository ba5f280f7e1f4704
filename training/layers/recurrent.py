"""LSTMs that attend to a memory. No attention feeds an LSTM's past, so all steps run at once."""

from typing import Any

import torch
from torch import Tensor, nn

from wayword.training.layers.attention import Block, attention_mask
from wayword.training.layers.basic import Lstm


class AttendingLstms(nn.Module):
    """Each layer is an LSTM and a transformer's block, whose attention reads the memory alone."""

    def __init__(self, size: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.lstms = nn.ModuleList(Lstm(size, size, batch_first=True) for _ in range(layers))
        self.blocks = nn.ModuleList(Block(size, heads, dropout) for _ in range(layers))
        self.norm = nn.LayerNorm(size)

    def keys_values(self, memory: Tensor) -> tuple[Tensor, ...]:
        """Return what each layer reads of a memory (B, M, size)."""
        blocks: Any = self.blocks
        return tuple(block.pair(memory) for block in blocks)

    def first_state(self, memory: Tensor) -> Tensor:
        """Return (B, layers, 2, size): each LSTM's hidden and cell state."""
        shape = len(memory), len(self.lstms), 2, self.norm.normalized_shape[0]
        return torch.zeros(shape, device=memory.device)

    def forward(
        self, inputs: Tensor, state: Tensor, mask: Tensor, keys_values: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor]:
        """Read steps (B, T, size) that follow ``state``. ``mask`` (B, M) is true at the memory."""
        bias, last = attention_mask(mask)[:, None, None], []
        block: Any
        for i, (lstm, block) in enumerate(zip(self.lstms, self.blocks, strict=True)):
            before = tuple(state[:, i, part][None].contiguous() for part in (0, 1))
            outputs, after = lstm(inputs.float(), before)
            inputs = inputs + outputs
            found = block.attend(block.query(block.norms[0](inputs)), keys_values[i], bias)
            inputs = block.finish(inputs, found)
            last.append(torch.stack([part[0].float() for part in after], dim=1))
        return self.norm(inputs), torch.stack(last, dim=1)
