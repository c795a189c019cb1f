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
ANY_CUBE = types.Array(types.float32, 3, "A", readonly=True)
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


@compiled((ROW, types.int64, ROW, ROW, OFFSETS, OFFSETS, ROW, types.int64), allocates=False)
def multiply(
    out: Array, step: int, start: Array, a: Array, rows: Array, terms: Array, b: Array, lanes: int
) -> None:
    """`simd.multiply` for all rows. It goes on to a multiple of `TILE` at most, past the end of `rows`."""
    for row in range(0, len(rows), ROWS_16 if lanes == 16 else 8):
        to, some = out[U(row * step) :], rows[U(row) :]
        if lanes == 8:
            _by_8(to, step, start, a, some, terms, len(terms), b)
        elif lanes == 16:
            _by_16(to, step, start, a, some, terms, len(terms), b)
        else:
            _by_32(to, step, start, a, some, terms, len(terms), b)


@compiled((ROW, types.int64, WINDOWS, types.boolean, types.int64, ROW, types.int32[::1]), allocates=False)
def _pool(
    dense: Array, step: int, windows: Array, relu: bool, channels: int, out: Array, chosen: Array
) -> None:
    """Unless the channels are a multiple of 8, it writes up to seven values too many."""
    wide = WIDE and channels % 16 == 0
    for q in range(len(windows)):
        for channel in range(0, channels, 16 if wide else 8):
            place, window, image = U(q * channels + channel), windows[q], dense[U(channel) :]
            if wide:
                simd.largest_wide(out[place:], chosen[place:], image, step, window, len(window), relu)
            else:
                simd.largest(out[place:], chosen[place:], image, step, window, len(window), relu)


@compiled((CUBE, WINDOWS, types.boolean, TABLE, CHOSEN))
def pool(images: Array, windows: Array, relu: bool, out: Array, chosen: Array) -> None:
    """Images are (pixels, channels). `chosen` gets the pixel that each output comes from."""
    _, pixels, channels = images.shape
    ragged = channels % 8 != 0  # then vectors reach past the end, so it works on copies
    dense, pooled = _aligned(pixels * channels * ragged), _aligned(out.shape[1] * ragged)
    for n in range(len(images)):
        if ragged:
            _copy(dense, 0, images[n].reshape(-1), 0, pixels * channels)
            _pool(dense, channels, windows, relu, channels, pooled, chosen[n])
            _copy(out[n], 0, pooled, 0, out.shape[1])
        else:
            _pool(images[n, 0], channels, windows, relu, channels, out[n], chosen[n])


@compiled((CUBE, CHOSEN, CUBE), allocates=False)
def unpool(gradient: Array, chosen: Array, out: Array) -> None:
    _, windows, channels = gradient.shape
    for n in range(len(out)):
        for pixel in range(out.shape[1]):
            for channel in range(channels):
                out[n, pixel, channel] = 0
        for q in range(windows):
            for channel in range(channels):
                pixel, value = chosen[n, U(q * channels + channel)], gradient[n, q, channel]
                out[n, U(max(pixel, 0)), channel] += np.float32(0) if pixel < 0 else value


@compiled((IMAGES, ROW, types.int64, types.int64, types.boolean))
def _arrange(weight: Array, other: Array, lanes: int, run: int, back: bool) -> None:
    """Copies to the order (groups of outputs, lines, `run` taps, `lanes` outputs), or back from it."""
    outputs, inputs, height, width = weight.shape
    for output in range(outputs):
        first = output // lanes * height * run * lanes + output % lanes
        for y in range(height):
            for x in range(width):
                for channel in range(inputs):
                    place = U(first + (y * run + x * inputs + channel) * lanes)
                    if back:
                        weight[output, channel, y, x] = other[place]
                    else:
                        other[place] = weight[output, channel, y, x]


@compiled((IMAGES, IMAGES, ROW, FRAME, OFFSETS, OFFSETS, types.int64, WINDOWS, types.boolean, TABLE, CHOSEN))
def forward(
    images: Array,
    weight: Array,
    bias: Array,
    frame: Any,
    corners: Array,
    taps: Array,
    lanes: int,
    windows: Array,
    relu: bool,
    out: Array,
    chosen: Array,
) -> None:
    """The bias is padded to a multiple of `lanes`. `chosen` gets the pixel that each output comes from."""
    step, channels, size = len(bias), len(weight), len(taps)
    groups, rows = _aligned(step * size), corners[1 : 1 + frame[3]]
    _arrange(weight, groups, lanes, size // weight.shape[2], False)
    padded, dense, pooled = _aligned(frame[0]), _aligned(len(corners) * step), _aligned(out.shape[1])
    for n in range(len(images)):
        _pad(padded, images[n], frame)
        for first in range(0, step, lanes):
            multiply(dense[first:], step, bias[first:], padded, rows, taps, groups[first * size :], lanes)
        _pool(dense, step, windows, relu, channels, pooled, chosen[n])
        _copy(out[n], 0, pooled, 0, out.shape[1])


@compiled((types.boolean, ROW, types.int64, ROW, OFFSETS, WINDOWS, TABLE, OFFSETS), allocates=False)
def _exchange(
    gathers: bool,
    rows: Array,
    length: int,
    image: Array,
    pieces: Array,
    offsets: Array,
    factors: Array,
    counts: Array,
) -> None:
    """`simd.exchange` for each channel's row and entries, with as many pieces at a time as registers hold."""
    piece, lanes = 0, length // len(pieces)
    while piece < len(pieces):
        left, places = len(pieces) - piece, pieces[piece:]
        size = 5 if left >= 5 else 3 if left >= 3 else 1
        if WIDE and lanes == 16 and left >= 9:
            size = 9 if left % 9 == 0 else 10
        for channel in range(len(counts)):
            row, at, by, count = (
                rows[U(channel * length + piece * lanes) :],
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


@compiled(
    (ANY_CUBE, CHOSEN, IMAGES, IMAGES, FRAME, OFFSETS, OFFSETS, types.int64, types.boolean, CUBE, IMAGES, ROW)
)
def backward(
    gradient: Array,
    chosen: Array,
    images: Array,
    weight: Array,
    frame: Any,
    corners: Array,
    pieces: Array,
    run: int,
    for_weight: bool,
    of_images: Array,
    of_weight: Array,
    of_bias: Array,
) -> None:
    """Visits only the patches under chosen pixels whose gradient is not zero.

    The gradient is (images, channels, windows). `of_images` is empty if they need none.
    """
    (_, channels, windows), (size, corner, line, _), length = gradient.shape, frame, weight.shape[2] * run
    padded, spread, rows, sums = (
        _aligned(size),
        _aligned(size),
        _aligned(channels * length),
        _aligned(channels * length),
    )
    offsets, factors = np.empty((channels, windows), np.int64), np.empty((channels, windows), np.float32)
    counts, of_bias[:] = np.empty(channels, np.int64), 0
    if len(of_images):
        _arrange(weight, rows, 1, run, False)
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
        if for_weight:
            _pad(padded, images[n], frame)
            _exchange(True, sums, length, padded, pieces, offsets, factors, counts)
        if len(of_images):
            spread[:] = 0
            _exchange(False, rows, length, spread, pieces, offsets, factors, counts)
            for y in range(of_images.shape[1]):
                _copy(of_images[n, y], 0, spread, corner + y * line, of_images.shape[2])
    _arrange(of_weight, sums, 1, run, True)
