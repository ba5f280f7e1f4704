"""Rewriting a frozen convolutional network into fewer, fused layers that give the same features."""

import operator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, fx, nn


class _FusedConvolution(nn.Module):
    """A convolution with its residual sum and ReLU, as one oneDNN call on weights packed once."""

    def __init__(self, layer: nn.Conv2d, relu: bool) -> None:
        super().__init__()
        self._weight, self._bias, self._packed = layer.weight.data, layer.bias, False
        self._shape = layer.padding, layer.stride, layer.dilation, layer.groups
        self._activation = "relu" if relu else "none"

    def forward(self, images: Tensor, residual: Tensor | None = None) -> Any:
        operations, images = torch.ops.mkldnn, images.to(self._weight.dtype)
        if not self._packed:
            self._weight = operations._reorder_convolution_weight(
                self._weight, *self._shape, images.shape
            )
            self._packed = True
        arguments = self._weight, self._bias, *self._shape
        if residual is None:
            return operations._convolution_pointwise(images, *arguments, self._activation, [], "")
        residual = residual.to(images.dtype)
        if residual.is_contiguous():  # a 1 x 1 map is in both layouts, which torch 2.10 refuses
            plain = operations._convolution_pointwise(images, *arguments, "none", [], "")
            return (plain + residual).relu_()
        add = operations._convolution_pointwise.binary
        return add(images, residual, *arguments, "add", 1.0, "relu", [], "")


def _fuse_for_cpu(model: fx.GraphModule) -> None:
    def layer(node: fx.Node | None) -> Any:
        return model.get_submodule(str(node.target)) if node and node.op == "call_module" else None

    def only_user(node: fx.Node | None) -> fx.Node | None:
        return next(iter(node.users)) if node and len(node.users) == 1 else None

    graph = model.graph
    for node in list(graph.nodes):
        if type(layer(node)) is nn.Identity:
            node.replace_all_uses_with(node.args[0])
            graph.erase_node(node)
    for node in list(graph.nodes):
        convolution = layer(node)
        if (
            type(convolution) is not nn.Conv2d
            or convolution.padding_mode != "zeros"
            or isinstance(convolution.padding, str)
        ):
            continue
        replaced, inputs, user = [node], node.all_input_nodes, only_user(node)
        others = [other for other in user.all_input_nodes if other is not node] if user else []
        is_sum = user and user.target is operator.add and len(others) == 1
        if user and is_sum and type(layer(only_user(user))) is nn.ReLU:
            inputs += others
            replaced += [user, *user.users]
        elif user and type(layer(user)) is nn.ReLU:
            replaced.append(user)
        name = f"fused_{node.name}"
        model.add_submodule(name, _FusedConvolution(convolution, relu=len(replaced) > 1))
        with graph.inserting_before(replaced[-1]):
            replaced[-1].replace_all_uses_with(graph.call_module(name, tuple(inputs)))
        for old in reversed(replaced):
            graph.erase_node(old)
    model.delete_all_unused_submodules()
    model.recompile()


def fuse_layers(model: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """Return a model for inference under autocast, in channels-last order, with norms folded in."""
    from torch.fx.experimental.optimization import fuse

    if any(type(module) is nn.BatchNorm2d for module in model.modules()):
        # A model that branches on its input cannot be traced. Unfused, it is only slower.
        with suppress(fx.proxy.TraceError, TypeError, RuntimeError):
            model = fuse(model, inplace=True)
    model.requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in model.modules():
        if type(module) is nn.Conv2d:
            module.to(dtype)  # once, where autocast would do it at every call
    # Measured on x86, where these operators are the ones that torch's own compiler emits.
    on_x86 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    # oneDNN has no bf16 convolution on AVX2, where torch's plain one stands in.
    supported = on_x86 and (dtype != torch.bfloat16 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    if supported and isinstance(model, fx.GraphModule):
        _fuse_for_cpu(model)
    return model
