"""A convolution with a 3×3 or 5×5 kernel and stride 1, by Winograd's fewer products."""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.core.training.convolution import winograd_kernels as kernels
from waflnet.core.training.convolution.geometry import Pair, lanes_for
from waflnet.core.training.convolution.layout import new_image, pixels
from waflnet.core.training.eager import is_plain_gradient
from waflnet.core.training.kernels import blank


def suits(x: Tensor, weight: Tensor, stride: Pair, padding: Pair) -> bool:
    """Whether it can, and has enough channels and pixels to pay for its transforms."""
    (outputs, inputs, kernel, width), (count, channels, *image) = weight.shape, x.shape
    if inputs != channels or inputs % 16 or outputs % 16 or inputs * outputs < 512 or stride != (1, 1):
        return False
    height, breadth = (size + 2 * pad - kernel + 1 for size, pad in zip(image, padding, strict=True))
    enough = min(height, breadth) >= 4 and count * height * breadth >= 4 * max(inputs, outputs)
    return kernel == width and kernel in (3, 5) and 0 <= min(padding) <= max(padding) < kernel and enough


class WinogradConvolution(torch.autograd.Function):
    """The input's gradient is a convolution too. The weight's gains too little, and is left to torch."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.padding = padding
        return convolve(x, weight, bias, padding)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, *others, _) = ctx.saved_tensors, ctx.needs_input_grad
        own = for_x and is_plain_gradient(gradient) and 2 * gradient.shape[2:].numel() > x.shape[2:].numel()
        geometry = (1, 1), ctx.padding, (1, 1), False, (0, 0), 1
        of_x, *rest = torch.ops.aten.convolution_backward(
            gradient, x, weight, weight.shape[:1], *geometry, (for_x and not own, *others)
        )
        if own:
            down, across = (weight.shape[2] - 1 - pad for pad in ctx.padding)
            of_x = convolve(gradient, weight.flip(2, 3).transpose(0, 1), None, (down, across))
        return of_x, *(each if need else None for each, need in zip(rest, others, strict=True)), None


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, padding: Pair) -> Tensor:
    outputs, inputs, kernel, _ = weight.shape
    sources, targets, size = _tiles(x.shape[2:], kernel, padding)
    lanes = lanes_for(outputs)
    taps = weight.numpy().reshape(-1, lanes, inputs, kernel**2).swapaxes(1, 2).reshape(-1, kernel**2)
    count, points = x.shape[0], sources.shape[1]
    spread = blank(points, outputs // lanes, inputs, lanes)
    with np.errstate(all="ignore"):
        np.dot(_spreading(kernel), taps.T, out=spread.reshape(points, -1))
    start = np.zeros(outputs, "f") if bias is None else np.ascontiguousarray(bias.numpy())
    kernels.convolve(
        pixels(x), sources, targets, spread, start, pixels(out := new_image(count, outputs, *size))
    )
    return out


@cache
def _spreading(kernel: int) -> Array:
    """G ⊗ G. A row of G has a point's powers, over the product of its distances to the other points."""
    at = np.array([0.0, 1, -1, 2, -2][:kernel])
    finite = np.vander(at, increasing=True) / (at[:, None] - at + np.eye(kernel)).prod(1, keepdims=True)
    matrix = np.vstack([finite, np.eye(kernel)[-1]])
    return np.kron(matrix, matrix).astype("f")


@lru_cache(256)
def _tiles(image: Pair, kernel: int, padding: Pair) -> tuple[Array, Array, Pair]:
    """The pixels that each tile reads and writes, or −1 outside the image, and the output's size."""
    size = image[0] + 2 * padding[0] - kernel + 1, image[1] + 2 * padding[1] - kernel + 1

    def table(shape: Pair, shift: Pair, width: int) -> Array:
        ys, xs = (
            np.add.outer(np.arange(0, n, 2) - s, np.arange(width)) for n, s in zip(size, shift, strict=True)
        )
        y, x = ys[:, None, :, None], xs[:, None]
        inside = (y >= 0) & (y < shape[0]) & (x >= 0) & (x < shape[1])
        return np.where(inside, y * shape[1] + x, -1).reshape(-1, width**2)

    return table(image, padding, kernel + 1), table(size, (0, 0), 2), size
