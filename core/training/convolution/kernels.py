"""A convolution with the max pooling that follows it, an image at a time, so that all stays in the cache.

Images have their channels last. `Geometry` describes the tables. Every sum has a fixed order.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from waflnet.core.data.store import Array
from waflnet.core.training.convolution import simd
from waflnet.core.training.kernels import ROW, TABLE, compiled

#: Whether there are AVX-512's registers. That changes how much is summed at once, but no result.
WIDE = "+avx512f" in (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES)
#: The pixels that are computed at once divide this.
TILE = 24
CUBE, IMAGES = types.float32[:, :, ::1], types.float32[:, :, :, ::1]
OFFSETS, WINDOWS, CHOSEN = types.int64[::1], types.int64[:, ::1], types.int32[:, ::1]
FRAME = types.UniTuple(types.int64, 4)
U = np.uint64  # Numba checks a signed index for being negative, which keeps it from vectorizing

ROWS_16 = 8 if WIDE else 6
_by_8, _by_16, _by_32 = simd.multiply(8, 8), simd.multiply(ROWS_16, 16), simd.multiply(8, 32)
_ten, _nine, _five, _three, _one = (simd.exchange(count, 16) for count in (10, 9, 5, 3, 1))
_five_short, _three_short, _one_short = (simd.exchange(count, 8) for count in (5, 3, 1))


@compiled()
def _aligned(size: int) -> Array:
    """Zeros that start on a cache line, with room for a vector that reaches past the end."""
    memory = np.zeros(size + 48, np.float32)
    return memory[-(np.int64(memory.ctypes.data) // 4) % 16 :]


@compiled()
def _copy(to: Array, start: int, source: Array, first: int, count: int) -> None:
    for k in range(U(count)):
        to[U(start) + k] = source[U(first) + k]


@compiled()
def _pad(padded: Array, image: Array, frame: Any) -> None:
    """The image is a plane for each channel, or one plane that has the channels last."""
    _, corner, line, _ = frame
    planes, height, width = image.shape
    for y in range(height):
        if planes == 1:
            _copy(padded, corner + y * line, image[0, y], 0, width)
        else:
            for plane in range(planes):
                for x in range(width):
                    padded[U(corner + y * line + x * planes + plane)] = image[plane, y, x]


@compiled((IMAGES, FRAME, OFFSETS, OFFSETS, CUBE, ROW, WINDOWS, types.boolean, TABLE, CHOSEN))
def forward(
    images: Array,
    frame: Any,
    corners: Array,
    taps: Array,
    weight: Array,
    bias: Array,
    windows: Array,
    relu: bool,
    out: Array,
    chosen: Array,
) -> None:
    """The weight is (groups of output channels, taps, channels of a group). `chosen` gets the pixels."""
    lanes, step, channels = weight.shape[2], len(bias), out.shape[1] // len(windows)
    padded, dense, pooled = _aligned(frame[0]), _aligned(len(corners) * step), _aligned(out.shape[1])
    for n in range(len(images)):
        _pad(padded, images[n], frame)
        for group in range(len(weight)):
            start, part = bias[group * lanes :], weight[group]
            for pixel in range(0, frame[3], ROWS_16 if lanes == 16 else 8):
                to, rows = dense[U(pixel * step + group * lanes) :], corners[U(pixel + 1) :]
                if lanes == 8:
                    _by_8(to, step, start, padded, rows, taps, len(taps), part)
                elif lanes == 16 or not WIDE:
                    _by_16(to, step, start, padded, rows, taps, len(taps), part)
                else:
                    _by_32(to, step, start, padded, rows, taps, len(taps), part)
        where = chosen[n]
        for q in range(len(windows)):
            window = windows[q]
            for channel in range(0, channels, 8):
                place = U(q * channels + channel)
                simd.largest(
                    pooled[place:], where[place:], dense[U(channel) :], step, window, len(window), relu
                )
        _copy(out[n], 0, pooled, 0, out.shape[1])


@compiled((types.boolean, TABLE, ROW, OFFSETS, WINDOWS, TABLE, OFFSETS))
def _exchange(
    gathers: bool, rows: Array, image: Array, pieces: Array, offsets: Array, factors: Array, counts: Array
) -> None:
    """`simd.exchange` for each channel's row and entries, with as many pieces at a time as registers hold."""
    piece, lanes = 0, rows.shape[1] // len(pieces)
    while piece < len(pieces):
        left, places = len(pieces) - piece, pieces[piece:]
        size = 5 if left >= 5 else 3 if left >= 3 else 1
        if WIDE and lanes == 16 and left >= 9:
            size = 9 if left % 9 == 0 else 10
        for channel in range(len(rows)):
            row, at, by, count = (
                rows[channel, U(piece * lanes) :],
                offsets[channel],
                factors[channel],
                counts[channel],
            )
            if lanes == 8:
                if size == 5:
                    _five_short(gathers, row, image, places, at, by, count)
                elif size == 3:
                    _three_short(gathers, row, image, places, at, by, count)
                else:
                    _one_short(gathers, row, image, places, at, by, count)
            elif size == 10:
                _ten(gathers, row, image, places, at, by, count)
            elif size == 9:
                _nine(gathers, row, image, places, at, by, count)
            elif size == 5:
                _five(gathers, row, image, places, at, by, count)
            elif size == 3:
                _three(gathers, row, image, places, at, by, count)
            else:
                _one(gathers, row, image, places, at, by, count)
        piece += size


@compiled((types.float32[:, :, :], CHOSEN, IMAGES, TABLE, FRAME, OFFSETS, OFFSETS, CUBE, TABLE, ROW))
def backward(
    gradient: Array,
    chosen: Array,
    images: Array,
    weight: Array,
    frame: Any,
    corners: Array,
    pieces: Array,
    of_images: Array,
    of_weight: Array,
    of_bias: Array,
) -> None:
    """Visits only the patches under chosen pixels whose gradient is not zero. It skips a result that is empty.

    The gradient is (images, channels, windows). The weight and its gradient have a row of pieces for each channel.
    """
    (_, channels, windows), (size, corner, line, _) = gradient.shape, frame
    padded, spread, counts = _aligned(size), _aligned(size), np.empty(channels, np.int64)
    offsets, factors = np.empty((channels, windows), np.int64), np.empty((channels, windows), np.float32)
    for n in range(len(images)):
        for channel in range(channels):
            count, total = U(0), np.float32(0)
            for q in range(windows):
                value, pixel = gradient[n, channel, q], chosen[n, U(q * channels + channel)]
                factors[channel, count], offsets[channel, count] = value, corners[U(pixel + 1)]
                count += U((value != 0) & (pixel >= 0))
            for entry in range(count):
                total += factors[channel, entry]
            counts[channel] = count
            of_bias[channel] += total
        if len(of_weight):
            _pad(padded, images[n], frame)
            _exchange(True, of_weight, padded, pieces, offsets, factors, counts)
        if len(of_images):
            spread[:] = 0
            _exchange(False, weight, spread, pieces, offsets, factors, counts)
            for y in range(of_images.shape[1]):
                _copy(of_images[n, y], 0, spread, corner + y * line, of_images.shape[2])
