"""Winograd's F(2×2, 3×3) and F(2×2, 5×5), which need 16 products in place of 36, and 36 in place of 100.

A tile of 2×2 outputs is Aᵀ[Σ (GwGᵀ) ⊙ (BᵀxB)]A, summed over the input channels (Lavin and Gray, 2016).
Larger tiles would save more, but these keep what ReLUs and poolings depend on: an output reads its own patch
alone, so zeros give exactly the bias, and a flat region gives outputs that are exactly equal.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from waflnet.core.data.store import Array
from waflnet.core.training.convolution.kernels import CUBE, IMAGES, OFFSETS, TILE, WIDE, WINDOWS, U, multiply
from waflnet.core.training.convolution.simd import instructions
from waflnet.core.training.kernels import ROW, blank, compiled
from waflnet.core.training.vectors import WORD, Vectors

#: The channels that are transformed at once, and the tiles that are multiplied at once.
LANES, BLOCK = 16 if WIDE else 8, TILE
#: f(k, a, b) is k·a + b.
Add = Callable[[float, Any, Any], Any]


def _from_inputs(f: Add, x: list[Any]) -> list[Any]:
    """Bᵀx, for the points 0, 1, −1, perhaps 2 and −2, and ∞. Equal values cancel exactly."""
    even, odd = f(-1, x[0], x[2]), f(-1, x[1], x[3])
    if len(x) == 4:
        return [even, f(1, x[1], x[2]), f(-1, x[1], x[2]), odd]
    a, b, c = f(-4, x[2], x[4]), f(-4, x[1], x[3]), f(-1, x[2], x[4])
    return [
        f(-4, even, c),
        f(1, b, a),
        f(-1, b, a),
        f(2, odd, c),
        f(-2, odd, c),
        f(-4, odd, f(-1, x[3], x[5])),
    ]


def _to_outputs(f: Add, m: list[Any]) -> list[Any]:
    """Aᵀm."""
    first, second = f(1, m[0], f(1, m[2], m[1])), f(1, m[-1], f(-1, m[2], m[1]))
    return (
        [first, second] if len(m) == 4 else [f(1, f(1, m[4], m[3]), first), f(2, f(-1, m[4], m[3]), second)]
    )


def _transform(line: Callable[[Add, list[Any]], list[Any]], size: int, reads_image: bool) -> Any:
    """Along both axes, from an image's pixels to Winograd's points or back. Pixel −1 is outside the image."""

    def write(v: Vectors, image: Any, step: Any, pixels: Any, outside: Any, points: Any, stride: Any) -> None:
        build = v.build

        def f(factor: float, a: Any, b: Any) -> Any:
            if abs(factor) == 1:
                return build.fadd(b, a) if factor == 1 else build.fsub(b, a)
            return v.multiply_add(v.floats([factor] * LANES), a, b)

        def place(index: int, in_image: bool) -> Any:
            if not in_image:
                return v.at(points, build.mul(stride, WORD(index)))
            pixel = v.item(pixels, index)
            return build.select(
                build.icmp_signed("<", pixel, WORD(0)), outside, v.at(image, build.mul(pixel, step))
            )

        rows = [line(f, [v.load(place(i * size + j, reads_image)) for j in range(size)]) for i in range(size)]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, value in enumerate(line(f, list(column))):
                v.store(value, place(i * len(rows[0]) + j, not reads_image))

    return instructions(write, LANES)


_inputs_4, _inputs_6 = (_transform(_from_inputs, size, True) for size in (4, 6))
_outputs_4, _outputs_6 = (_transform(_to_outputs, size, False) for size in (4, 6))


def convolve(images: Array, sources: Array, targets: Array, weight: Array, bias: Array, out: Array) -> None:
    """Images are (pixels, channels). The weight is (points, groups of outputs, inputs, outputs of a group).

    `sources` and `targets` have the pixels that each tile reads and writes.
    """
    points, _, inputs, lanes = weight.shape
    # A gap after each tile keeps tiles from evicting each other from the cache.
    rows = np.arange(BLOCK) * (points * inputs + 16)
    room = blank(BLOCK * rows[1]), blank(points * BLOCK * lanes), *blank(2, lanes)
    _convolve(images, sources, targets, weight, bias, out, rows, np.arange(inputs), room)


@compiled(
    (CUBE, WINDOWS, WINDOWS, IMAGES, ROW, CUBE, OFFSETS, OFFSETS, types.UniTuple(ROW, 4)), allocates=False
)
def _convolve(
    images: Array,
    sources: Array,
    targets: Array,
    weight: Array,
    bias: Array,
    out: Array,
    rows: Array,
    terms: Array,
    room: Any,
) -> None:
    (points, groups, inputs, lanes), tiles, outputs = weight.shape, len(images) * len(sources), out.shape[2]
    (seen, sums, zeros, unused), plane = room, BLOCK * lanes
    for first in range(0, tiles, BLOCK):
        count = min(BLOCK, tiles - first)
        for tile in range(count):
            n, own = divmod(U(first + tile), U(len(sources)))
            for channel in range(0, inputs, LANES):
                image, part = images[n, 0, U(channel) :], seen[U(rows[tile] + channel) :]
                if points == 16:
                    _inputs_4(image, inputs, sources[own], zeros, part, inputs)
                else:
                    _inputs_6(image, inputs, sources[own], zeros, part, inputs)
        for group in range(groups):
            for point in range(points):  # every output has the point (1, 1) once, so it carries the bias
                start = bias[group * lanes :] if point == (5 if points == 16 else 7) else zeros
                to, a = sums[U(point * plane) :], seen[U(point * inputs) :]
                multiply(to, lanes, start, a, rows[:count], terms, weight[point, group, 0], lanes)
            for tile in range(count):
                n, own = divmod(U(first + tile), U(len(sources)))
                for lane in range(0, lanes, LANES):
                    image, part = out[n, 0, U(group * lanes + lane) :], sums[U(tile * lanes + lane) :]
                    if points == 16:
                        _outputs_4(image, outputs, targets[own], unused, part, plane)
                    else:
                        _outputs_6(image, outputs, targets[own], unused, part, plane)
