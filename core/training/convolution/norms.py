"""Batch norm and group norm for images whose channels are last.

In that layout, torch's are slow, above all with few channels, and less exact. As torch does with the
channels first, this adds up the statistics in float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba import types
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.core.training.convolution.gradients import by_autograd, is_plain_gradient
from waflnet.core.training.convolution.kernels import CUBE
from waflnet.core.training.convolution.layout import new_image, pixels
from waflnet.core.training.kernels import compiled

SUMS = types.float64[:, :, ::1]


@compiled((CUBE, CUBE, SUMS))
def _add_means(a: Array, b: Array, out: Array) -> None:
    """The means of a and of a·b, for each image and channel. A row holds whole pixels."""
    (count, height, width), channels = a.shape, out.shape[2]
    plain, product, share = np.empty(width), np.empty(width), channels / (height * width)
    for n in range(count):
        plain[:], product[:] = 0, 0
        for row in range(height):
            for k in range(width):
                value = np.float64(a[n, row, k])
                plain[k] += value
                product[k] += value * b[n, row, k]
        for k in range(width):
            out[0, n, k % channels] += plain[k] * share
            out[1, n, k % channels] += product[k] * share


@compiled((CUBE, CUBE, SUMS, CUBE))
def _combine(x: Array, other: Array, numbers: Array, out: Array) -> None:
    """out = (x − centre)·scale + shift, and if a fourth number is given, plus that times the other."""
    (count, height, width), (kinds, _, channels) = x.shape, numbers.shape
    own = np.empty((kinds, width), np.float32)
    for n in range(count):
        for kind in range(kinds):
            for k in range(width):
                own[kind, k] = numbers[kind, n, k] if k < channels else own[kind, k - channels]
        for row in range(height):
            if kinds == 3:
                for k in range(width):
                    out[n, row, k] = (x[n, row, k] - own[0, k]) * own[1, k] + own[2, k]
            else:
                for k in range(width):
                    value = (x[n, row, k] - own[0, k]) * own[1, k] + own[2, k]
                    out[n, row, k] = value + other[n, row, k] * own[3, k]


def statistics(x: Tensor, groups: int | None) -> tuple[Array, Array]:
    """The mean and the variance: of a channel in the whole batch, or of a group of channels in an image."""
    rows = _rows(x)
    mean, square = (_pooled(each, groups) for each in _means(rows, rows, x.shape[1]))
    return mean, np.maximum(square - mean**2, 0)


class Normalization(torch.autograd.Function):
    """With `live`, the mean and the variance are x's own. `plain` is the same function in torch's terms."""

    @staticmethod
    @np.errstate(all="ignore")
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        moments: tuple[Array, Array],
        groups: int | None,
        live: bool,
        plain: Callable[..., Tensor],
    ) -> Tensor:
        mean, inverse = moments[0], moments[1] ** -0.5
        scale = 1 if weight is None else weight.numpy()
        ctx.save_for_backward(x, weight, bias)
        ctx.rest = mean, inverse, scale, groups, live, plain
        rows = _rows(x)
        return _combined(x.shape, rows, rows, mean, scale * inverse, 0 if bias is None else bias.numpy())

    @staticmethod
    @np.errstate(all="ignore")
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (mean, inverse, scale, groups, live, plain), needed = ctx.rest, ctx.needs_input_grad
        if not is_plain_gradient(gradient):
            return by_autograd(plain, ctx.saved_tensors, needed, gradient)
        shape, rows, errors, of_x = gradient.shape, _rows(ctx.saved_tensors[0]), _rows(gradient), None
        level, slope = _means(errors, rows, shape[1])
        slope = (slope - mean * level) * inverse
        if needed[0] and live:
            tilt, shift = (
                -_pooled(scale * slope, groups) * inverse**2,
                -_pooled(scale * level, groups) * inverse,
            )
            of_x = _combined(shape, rows, errors, mean, tilt, shift, scale * inverse)
        elif needed[0]:
            of_x = _combined(shape, errors, errors, 0, scale * inverse, 0)
        of_weight, of_bias = (
            torch.from_numpy((means.sum(0) * shape[2:].numel()).astype("f")) if need else None
            for means, need in zip((slope, level), needed[1:3], strict=True)
        )
        return of_x, of_weight, of_bias, None, None, None, None


def _rows(image: Tensor) -> Array:
    """With few channels, a row is a whole line, so that it fills the vector registers."""
    count, channels, height, _ = image.shape
    return pixels(image).reshape(count, height, -1) if channels < 64 else pixels(image)


def _means(a: Array, b: Array, channels: int) -> Array:
    _add_means(a, b, means := np.zeros((2, len(a), channels)))
    return means


def _pooled(means: Array, groups: int | None) -> Array:
    """Of (images, channels), the mean over all that share their statistics."""
    if groups is None:
        return np.asarray(means.sum(0) / len(means))
    size = means.shape[1] // groups
    return np.asarray(means.reshape(len(means), groups, size).sum(2) / size).repeat(size, 1)


def _combined(shape: torch.Size, x: Array, other: Array, *numbers: Any) -> Tensor:
    table, out = np.empty((len(numbers), *shape[:2])), new_image(*shape)
    for row, number in zip(table, numbers, strict=True):
        row[:] = number
    _combine(x, other, table, _rows(out))
    return out
