"""How much of a training step is matrix products, and how near it runs to the machine's peak."""

import math
from collections.abc import Callable, Iterator
from functools import cache

import torch
from measure import Figure, seconds_per_call

from wayword.features.support.devices import Hardware

_PRODUCTS = {"aten::mm": 0, "aten::bmm": 0, "aten::addmm": 1, "aten::addmm_": 1, "aten::baddbmm": 1}
"""The place of each operator's first factor among its arguments."""
_LSTMS = {"aten::mkldnn_rnn_layer": 1, "aten::mkldnn_rnn_layer_backward": 2}
_LSTMS |= {"aten::_cudnn_rnn": 1, "aten::_cudnn_rnn_backward": 2}
"""Fused LSTM kernels, with how many times they multiply by the weights."""


@cache
def peak_flops(hardware: Hardware) -> float:
    """Return the best rate of a few large products, in the precision that training uses."""
    rates = []
    for size in (8192,) if hardware.device.type == "cuda" else (1024, 2048, 4096):
        a, b = torch.randn((2, size, size), dtype=hardware.dtype, device=hardware.device)
        for right in (b, b.T):
            seconds = seconds_per_call(lambda a=a, b=right: (a @ b)[0, 0].item(), 2, 6)
            rates.append(2 * size**3 / seconds)
    return max(rates)


def _flops(name: str, shapes: list) -> int:
    if name in _PRODUCTS:
        left, right = shapes[_PRODUCTS[name] : _PRODUCTS[name] + 2]
        return 2 * math.prod(left) * right[-1]
    hidden = shapes[2][-1] if "mkldnn" in name else shapes[4][-1]
    *tokens, inputs = shapes[0]
    return _LSTMS[name] * 2 * math.prod(tokens) * 4 * hidden * (inputs + hidden)


def product_figures(
    name: str, step: Callable[[], object], calls: int, seconds: float, hardware: Hardware
) -> Iterator[Figure]:
    """Profile ``calls`` steps, like those that took ``seconds`` each without the profiler."""
    with torch.profiler.profile(record_shapes=True) as profile:
        for _ in range(calls):
            step()
    events = profile.key_averages(group_by_input_shape=True)
    products = [event for event in events if event.key in _PRODUCTS | _LSTMS]
    flops = sum(event.count * _flops(event.key, event.input_shapes) for event in products) / calls
    rate, peak = flops / seconds, peak_flops(hardware)
    yield Figure(
        f"{name}_of_peak", rate / peak, "", f"{rate / 1e9:.0f} of {peak / 1e9:.0f} GFLOP/s"
    )
    if hardware.device.type == "cpu":
        times = [sum(event.self_cpu_time_total for event in part) for part in (products, events)]
        yield Figure(f"{name}_in_products", times[0] / times[1], "> 0.5", "of the profile's time")
