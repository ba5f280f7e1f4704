"""Log-probabilities of given words under a linear output layer, with few passes over the logits."""

from typing import Any

import torch
from torch import Tensor

from wayword.training.layers.basic import without_autocast

# On a CPU, this many rows of logits stay in cache, and one shape means one compiled kernel.
_CPU_ROWS = 512
_LEAST = torch.finfo(torch.float32).tiny


class _WordScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, words: Tensor) -> Tensor:
        size = _CPU_ROWS if states.is_cpu else len(states)
        chances, residuals = [], []
        for part, wanted in zip(states.split(size), words[:, None].split(size), strict=True):
            # In bf16 a probability keeps more of its logarithm than the logits did.
            softmax = torch.addmm(bias, part, weight.T).softmax(dim=1)
            chances.append(softmax.gather(1, wanted))
            if any(ctx.needs_input_grad):
                # The softmax less the one-hot word: minus the gradient of the logits.
                residuals.append(softmax.scatter_(1, wanted, chances[-1] - 1))
        ctx.save_for_backward(states, weight, *residuals)
        return torch.cat(chances)[:, 0].float().clamp(min=_LEAST).log()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        states, weight, *residuals = ctx.saved_tensors
        size, factor = len(residuals[0]), -gradients[0][:, None].to(states.dtype)
        # A row's factor goes on the narrow side of each product. The last column gives the bias.
        scaled = torch.cat([states * factor, factor], dim=1)
        of_layer = torch.zeros((len(weight), scaled.shape[1]), device=weight.device)
        for residual, part in zip(residuals, scaled.split(size), strict=True):
            of_layer += residual.T @ part
        of_states = torch.cat([residual @ weight for residual in residuals]) * factor
        return of_states, of_layer[:, :-1].to(weight.dtype), of_layer[:, -1].to(weight.dtype), None


def word_scores(states: Tensor, layer: torch.nn.Linear, words: Tensor) -> Tensor:
    """Return log softmax(layer(states))[words] as (K,), for states (K, H)."""
    parameters = layer.weight.to(states.dtype), layer.bias.to(states.dtype)
    with without_autocast(states.device):
        scores: Tensor = _WordScores.apply(states, *parameters, words)
    return scores
