"""A convolution and its max pooling as one operation of autograd.

Only the largest pixel of a window has a gradient, so the backward pass visits a quarter of them or fewer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.core.training.convolution import kernels
from waflnet.core.training.convolution.geometry import Geometry


class PooledConvolution(torch.autograd.Function):
    """`plain(x, weight, bias)` is the same function in torch's terms. The result's channels are last."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        g: Geometry,
        relu: bool,
        plain: Callable[..., Tensor],
    ) -> Tensor:
        channels, groups = len(weight), -(-len(weight) // g.lanes)
        rows, start = np.zeros((groups * g.lanes, len(g.taps)), "f"), np.zeros(groups * g.lanes, "f")
        rows[:channels] = _last(weight).reshape(channels, -1)
        if bias is not None:
            start[:channels] = bias.numpy(force=True)
        packed = torch.empty(groups, len(g.taps), g.lanes).numpy()
        packed[:] = rows.reshape(groups, g.lanes, -1).transpose(0, 2, 1)
        out = torch.empty(len(x), channels, *g.size, memory_format=torch.channels_last)
        flat = _last(out).reshape(len(x), -1)
        chosen = np.empty((len(x), flat.shape[1] + 8), np.int32)
        kernels.forward(_planes(x), g.frame, g.corners, g.taps, packed, start, g.windows, relu, flat, chosen)
        ctx.save_for_backward(x, weight, bias)
        ctx.rest = g, plain, chosen, rows[:channels]
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, _), (g, plain, chosen, rows) = ctx.saved_tensors, ctx.rest
        if torch.is_grad_enabled() or not torch._C._has_storage(gradient):  # second order, or under vmap
            return _by_autograd(plain, ctx.saved_tensors, ctx.needs_input_grad, gradient)
        (channels, inputs, height, width), (for_x, for_weight, for_bias) = (
            weight.shape,
            ctx.needs_input_grad[:3],
        )
        patches, sums = torch.zeros(2, channels, height * g.run).numpy()
        lines = np.s_[..., : width * inputs]
        if for_x:
            patches.reshape(channels, height, -1)[lines] = rows.reshape(channels, height, -1)
        of_x = torch.empty(len(x) * for_x, *x.shape[1:], memory_format=torch.channels_last)
        of_weight, of_bias = torch.empty(weight.shape), torch.zeros(channels)
        kernels.backward(
            *(gradient.flatten(2).numpy(), chosen, _planes(x), patches, g.frame, g.corners, g.pieces),
            _last(of_x).reshape(-1, x.shape[2], x.shape[3] * inputs),
            *(sums[: channels * for_weight], of_bias.numpy()),
        )
        _last(of_weight)[:] = sums.reshape(channels, height, -1)[lines].reshape(
            channels, height, width, inputs
        )
        return of_x if for_x else None, of_weight, of_bias if for_bias else None, None, None, None


def _by_autograd(
    plain: Callable[..., Tensor], inputs: Any, needed: tuple[bool, ...], gradient: Tensor
) -> tuple[Tensor | None, ...]:
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [each.view_as(each) if need else each for each, need in zip(inputs, needed, strict=False)]
        wanted = [each for each, need in zip(own, needed, strict=False) if need]
        found = iter(torch.autograd.grad(plain(*own), wanted, gradient, create_graph=again))
    return tuple(next(found) if need else None for need in needed)


def _last(tensor: Tensor) -> Array:
    """A view with the channels as its last axis."""
    return tensor.numpy(force=True).transpose(0, 2, 3, 1)


def _planes(x: Tensor) -> Array:
    if x.is_contiguous(memory_format=torch.channels_last):
        return _last(x).reshape(len(x), 1, x.shape[2], -1)
    return np.ascontiguousarray(x.numpy(force=True))
