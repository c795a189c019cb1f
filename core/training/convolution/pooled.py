"""Max pooling, alone or with the convolution before it, as one operation of autograd.

Only the largest pixel of a window has a gradient, so the backward pass visits a quarter of them or fewer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.core.training.convolution import kernels, winograd
from waflnet.core.training.convolution.geometry import Geometry, Pooling
from waflnet.core.training.convolution.gradients import by_autograd
from waflnet.core.training.convolution.layout import LAST, last, new_image, pixels
from waflnet.core.training.eager import is_plain_gradient
from waflnet.core.training.kernels import round_up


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
        channels, windows = weight.shape[0], g.pooling.windows
        out, flat, chosen = _outputs(x.shape[0], channels, g.pooling)
        if winograd.suits(x, weight, g.stride, g.padding):
            kernels.pool(pixels(winograd.convolve(x, weight, bias, g.padding)), windows, relu, flat, chosen)
        else:
            start = np.zeros(round_up(channels, g.lanes), "f")
            if bias is not None:
                start[:channels] = bias.numpy()
            tables = g.frame, g.corners, g.taps, g.lanes, windows
            kernels.forward(_planes(x), _array(weight), start, *tables, relu, flat, chosen)
        ctx.save_for_backward(x, weight, bias)
        ctx.rest = g, plain, chosen
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight, bias), (g, plain, chosen), needed = ctx.saved_tensors, ctx.rest, ctx.needs_input_grad
        if not is_plain_gradient(gradient):
            return by_autograd(plain, (x, weight, bias), needed, gradient)
        count, inputs, height, width = x.shape
        of_x = new_image(count * needed[0], inputs, height, width)
        of_weight, of_bias = weight.new_empty(weight.shape), weight.new_empty(weight.shape[0])
        kernels.backward(
            *(gradient.numpy().reshape(count, weight.shape[0], -1), chosen, _planes(x), _array(weight)),
            *(g.frame, g.corners, g.pieces, g.run, needed[1]),
            *(last(of_x).reshape(-1, height, width * inputs), of_weight.numpy(), of_bias.numpy()),
        )
        return of_x if needed[0] else None, of_weight, of_bias if needed[2] else None, None, None, None


class MaxPooling(torch.autograd.Function):
    """With `relu`, a ReLU follows."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, pooling: Pooling, relu: bool, plain: Callable[..., Tensor]) -> Tensor:
        out, flat, chosen = _outputs(x.shape[0], x.shape[1], pooling)
        kernels.pool(pixels(x), pooling.windows, relu, flat, chosen)
        ctx.save_for_backward(x)
        ctx.rest = plain, chosen
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,), (plain, chosen) = ctx.saved_tensors, ctx.rest
        if not is_plain_gradient(gradient):
            return by_autograd(plain, [x], ctx.needs_input_grad, gradient)
        kernels.unpool(pixels(gradient), chosen, pixels(of_x := new_image(*x.shape)))
        return of_x.contiguous() if x.is_contiguous() else of_x, None, None, None


def _outputs(count: int, channels: int, pooling: Pooling) -> tuple[Tensor, Array, Array]:
    """The result, the same with a row for each image, and room for the pixels that are chosen."""
    out = new_image(count, channels, *pooling.size)
    flat = last(out).reshape(count, -1)
    return out, flat, np.empty((count, flat.shape[1] + 8), np.int32)


def _array(tensor: Tensor) -> Array:
    return np.ascontiguousarray(tensor.numpy())


def _planes(x: Tensor) -> Array:
    if x.is_contiguous(memory_format=LAST):
        return last(x).reshape(x.shape[0], 1, x.shape[2], -1)
    return _array(x)
