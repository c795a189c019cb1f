"""The tables that tell the kernels where a convolution and its pooling read."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from waflnet.core.data.store import Array
from waflnet.core.training.convolution.kernels import TILE, WIDE

Pair = tuple[int, int]
#: A max pooling's size, stride and padding.
Pool = tuple[Pair, Pair, Pair]
#: The kernels read all weights for each image, and the image for each channel, so both must fit the cache.
MOST_WEIGHTS, MOST_VALUES = 160_000, 200_000


class Pooling(NamedTuple):
    #: The pixels of each window, and the output's size.
    windows: Array
    size: Pair


@dataclass(frozen=True)
class Geometry:
    """Offsets count the values of one padded image whose channels are last.

    A pixel is a position in the convolution's output, and its patch is the part of the image that it sees.
    """

    stride: Pair
    padding: Pair
    #: The padded image's size, the offset of the image in it, the length of its lines, and the pixels.
    frame: tuple[int, int, int, int]
    #: Where each pixel's patch starts, counting from pixel −1, and from there, the offsets of its values.
    corners: Array
    taps: Array
    #: The offsets of vectors that cover a patch, and how many values they hold for each of its lines.
    pieces: Array
    run: int
    pooling: Pooling
    #: The output channels that are computed at once.
    lanes: int


@lru_cache(256)
def geometry(
    image: Pair, weight: tuple[int, ...], stride: Pair, padding: Pair, pool: Pool
) -> Geometry | None:
    """None if it is too large for the kernels, or has no output."""
    outputs, inputs, *kernel = weight
    height, width = (size + 2 * pad for size, pad in zip(image, padding, strict=True))
    if np.prod(weight) > MOST_WEIGHTS or height * width * max(inputs, outputs) > MOST_VALUES:
        return None
    ys, xs = (np.arange(0, n - k + 1, s) for n, k, s in zip((height, width), kernel, stride, strict=True))
    if not (pooled := pooling((len(ys), len(xs)), pool)):
        return None
    line, run = width * inputs, kernel[1] * inputs
    corners, lines = np.add.outer(ys * line, xs * inputs).ravel(), np.arange(kernel[0]) * line
    vector = 8 if run <= 8 else 16
    return Geometry(
        stride=stride,
        padding=padding,
        frame=(height * line, padding[0] * line + padding[1] * inputs, line, len(corners)),
        corners=np.pad(corners, (1, -len(corners) % TILE)),
        taps=np.add.outer(lines, np.arange(run)).ravel(),
        pieces=np.add.outer(lines, np.arange(0, run, vector)).ravel(),
        run=run + -run % vector,
        pooling=pooled,
        lanes=lanes_for(outputs),
    )


@lru_cache(256)
def pooling(image: Pair, pool: Pool) -> Pooling | None:
    """None if torch would refuse it."""
    axes = []
    for length, size, stride, padding in zip(image, *pool, strict=True):
        if min(length, size, stride) < 1 or not 0 <= 2 * padding <= size <= length + 2 * padding:
            return None
        # The nearest pixel stands in for the padding, which never is the largest.
        starts = np.arange(-padding, length + padding - size + 1, stride)
        axes.append(np.add.outer(starts, np.arange(size)).clip(0, length - 1))
    down, across = axes
    windows = down[:, None, :, None] * image[1] + across[:, None]
    return Pooling(windows.reshape(len(down) * len(across), -1), (len(down), len(across)))


def lanes_for(outputs: int) -> int:
    return 8 if outputs <= 8 else 32 if WIDE and (outputs - 1) % 32 >= 16 else 16
