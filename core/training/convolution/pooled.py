"""A convolution and its max pooling as one operation of autograd.

Only the largest pixel of a window has a gradient, so the backward pass visits a quarter of them or fewer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.core.training.convolution import kernels, winograd
from waflnet.core.training.convolution.geometry import Geometry
from waflnet.core.training.convolution.layout import LAST, last, pixels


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
        out = torch.empty(len(x), len(weight), *g.size, memory_format=LAST)
        flat = last(out).reshape(len(x), -1)
        chosen = np.empty((len(x), flat.shape[1] + 8), np.int32)
        if winograd.suits(x, weight, g.stride, g.padding):
            dense = pixels(winograd.convolve(x, weight, bias, g.padding))
            kernels.pool(dense.reshape(len(x), -1), g.windows, relu, flat, chosen)
        else:
            start = np.zeros(len(weight) + -len(weight) % g.lanes, "f")
            if bias is not None:
                start[: len(weight)] = bias.numpy(force=True)
            tables = g.frame, g.corners, g.taps, g.lanes, g.windows
            kernels.forward(_planes(x), _array(weight), start, *tables, relu, flat, chosen)
        ctx.save_for_backward(x, weight, bias)
        ctx.rest = g, plain, chosen
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, _), (g, plain, chosen), needed = ctx.saved_tensors, ctx.rest, ctx.needs_input_grad
        if not winograd.is_plain_gradient(gradient):
            return _by_autograd(plain, ctx.saved_tensors, needed, gradient)
        count, inputs, height, width = x.shape
        of_x = torch.empty(count * needed[0], inputs, height, width, memory_format=LAST)
        of_weight, of_bias = torch.empty(weight.shape), torch.empty(len(weight))
        kernels.backward(
            *(gradient.numpy().reshape(count, len(weight), -1), chosen, _planes(x), _array(weight)),
            *(g.frame, g.corners, g.pieces, g.run, needed[1]),
            *(last(of_x).reshape(-1, height, width * inputs), of_weight.numpy(), of_bias.numpy()),
        )
        return of_x if needed[0] else None, of_weight, of_bias if needed[2] else None, None, None, None


def _by_autograd(
    plain: Callable[..., Tensor], inputs: Any, needed: tuple[bool, ...], gradient: Tensor
) -> tuple[Tensor | None, ...]:
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [each.view_as(each) if need else each for each, need in zip(inputs, needed, strict=False)]
        wanted = [each for each, need in zip(own, needed, strict=False) if need]
        found = iter(torch.autograd.grad(plain(*own), wanted, gradient, create_graph=again))
    return tuple(next(found) if need else None for need in needed)


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy(force=True))


def _planes(x: Tensor) -> Array:
    if x.is_contiguous(memory_format=LAST):
        return last(x).reshape(len(x), 1, x.shape[2], -1)
    return _array(x)
