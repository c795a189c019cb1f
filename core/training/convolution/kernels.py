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
_add_10, _add_5, _add_3, _add_1 = (simd.add_pieces(count, 16) for count in (10, 5, 3, 1))
_add_5_short, _add_3_short, _add_1_short = (simd.add_pieces(count, 8) for count in (5, 3, 1))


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


@compiled((IMAGES, FRAME, OFFSETS, OFFSETS, CUBE, ROW, WINDOWS, TABLE, CHOSEN))
def forward(
    images: Array,
    frame: Any,
    corners: Array,
    taps: Array,
    weight: Array,
    bias: Array,
    windows: Array,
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
                to, rows = dense[U(pixel * step + group * lanes) :], corners[U(pixel) :]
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
                simd.largest(pooled[place:], where[place:], dense[U(channel) :], step, window, len(window))
        _copy(out[n], 0, pooled, 0, out.shape[1])


@compiled((ROW, OFFSETS, OFFSETS, ROW, OFFSETS, WINDOWS, TABLE, OFFSETS, types.int64))
def _add_rows(
    target: Array,
    starts: Array,
    into: Array,
    source: Array,
    among: Array,
    offsets: Array,
    factors: Array,
    counts: Array,
    lanes: int,
) -> None:
    """Each row adds its entries' patches of the source, times their factors, to its patch of the target."""
    piece = 0
    while piece < len(into):
        left = len(into) - piece
        size = 10 if WIDE and lanes == 16 and left >= 10 else 5 if left >= 5 else 3 if left >= 3 else 1
        a, b = into[piece:], among[piece:]
        for row in range(len(counts)):
            count = counts[row]
            if count:
                to, at, by = target[U(starts[row]) :], offsets[row], factors[row]
                if lanes == 8:
                    if size == 5:
                        _add_5_short(to, a, source, b, at, by, count)
                    elif size == 3:
                        _add_3_short(to, a, source, b, at, by, count)
                    else:
                        _add_1_short(to, a, source, b, at, by, count)
                elif WIDE and size == 10:
                    _add_10(to, a, source, b, at, by, count)
                elif size == 5:
                    _add_5(to, a, source, b, at, by, count)
                elif size == 3:
                    _add_3(to, a, source, b, at, by, count)
                else:
                    _add_1(to, a, source, b, at, by, count)
        piece += size


@compiled((CUBE, CHOSEN, IMAGES, FRAME, OFFSETS, OFFSETS, TABLE))
def weight_gradient(
    gradient: Array, chosen: Array, images: Array, frame: Any, corners: Array, pieces: Array, out: Array
) -> None:
    """Adds the patches under the chosen pixels, times their gradients. It skips those that are zero."""
    _, windows, channels = gradient.shape
    lanes = out.shape[1] // len(pieces)
    padded, starts, into = (
        _aligned(frame[0]),
        np.arange(channels) * out.shape[1],
        np.arange(len(pieces)) * lanes,
    )
    offsets, factors = np.empty((channels, windows), np.int64), np.empty((channels, windows), np.float32)
    counts, flat = np.empty(channels, np.int64), out.reshape(-1)
    for n in range(len(images)):
        _pad(padded, images[n], frame)
        for channel in range(channels):
            count = U(0)
            for q in range(windows):
                value = factors[channel, count] = gradient[n, q, channel]
                offsets[channel, count] = corners[U(chosen[n, U(q * channels + channel)])]
                count += U(value != 0)
            counts[channel] = count
        _add_rows(flat, starts, into, padded, pieces, offsets, factors, counts, lanes)


@compiled((CUBE, CHOSEN, TABLE, FRAME, OFFSETS, OFFSETS, types.int64, CUBE))
def input_gradient(
    gradient: Array,
    chosen: Array,
    weight: Array,
    frame: Any,
    corners: Array,
    pieces: Array,
    overlap: int,
    out: Array,
) -> None:
    """Adds each channel's weights, times its gradient, to the patch under the pixel that it chose."""
    (_, windows, channels), (size, corner, line, pixels) = gradient.shape, frame
    lanes = weight.shape[1] // len(pieces)
    padded, among, flat = _aligned(size), np.arange(len(pieces)) * lanes, weight.reshape(-1)
    shape = (pixels, channels * overlap + 1)
    offsets, factors, counts = (
        np.empty(shape, np.int64),
        np.empty(shape, np.float32),
        np.empty(pixels, np.int64),
    )
    for n in range(len(out)):
        counts[:], padded[:] = 0, 0
        for channel in range(channels):
            for q in range(windows):
                pixel, value = U(chosen[n, U(q * channels + channel)]), gradient[n, q, channel]
                count = U(counts[pixel])
                offsets[pixel, count], factors[pixel, count] = channel * weight.shape[1], value
                counts[pixel] += value != 0
        _add_rows(padded, corners, pieces, flat, among, offsets, factors, counts, lanes)
        for y in range(out.shape[1]):
            _copy(out[n, y], 0, padded, corner + y * line, out.shape[2])
