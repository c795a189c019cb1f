"""The compiled pieces of training. All is float32, and every sum has a fixed order."""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba import njit, types

from waflnet.core.data.store import Array, Samples
from waflnet.core.training.lanes import load, prefetch, sqrt, store, turn

F = TypeVar("F", bound=Callable[..., Any])
#: The places in the `numbers` of an update.
RATE, DECAY, MOMENTUM, PULL, KEEP, NESTEROV, IS_ADAM, SHRINK, REST1, BETA2, REST2, UNBIAS, EPS = range(13)
#: Their sum is 1/255, so closely that the two products of a byte add up to its quotient, to the bit.
HIGH, LOW = np.float32(65793 / 2**24), np.float32(1 / 255 / 2**24)
ROW, TABLE = types.float32[::1], types.float32[:, ::1]
#: Rows that are contiguous, but may lie further apart than their length.
PART = types.float32[:, :]
NUMBERS = types.Array(types.int64, 1, "C", readonly=True)
SOURCES = [types.Array(kind, 2, "C", readonly=True) for kind in (types.uint8, types.float32)]
#: Numba renews a cached kernel only if its own file changes. So its name also stands for the pieces it uses.
_PIECES = ("kernels.py", "lanes.py", "vectors.py", "convolution/simd.py")
_SHARED_CODE = zlib.crc32(b"".join((Path(__file__).parent / name).read_bytes() for name in _PIECES))


def compiled(*signatures: Any, allocates: bool = True) -> Callable[[F], F]:
    """With signatures, the code is ready at import, so that forked participants share it.

    A kernel that makes no array says so, and is spared Numba's reference counting, which can double its time.
    """
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": allocates}
    if not signatures:
        return cast(Callable[[F], F], njit(inline="always", **options))

    def cached(function: F) -> F:
        function.__qualname__ += f"_{_SHARED_CODE:x}"
        return cast(F, njit(list(signatures), cache=True, **options)(function))

    return cached


def piece(function: F) -> F:
    """A part of a kernel, compiled for each kind of `Lanes` that it is given."""
    only_inside = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(F, njit(error_model="numpy", _nrt=False, **only_inside)(function))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def blank(*shape: int) -> Array:
    """Zeros that start on a cache line. Large ones take no memory until they are written."""
    spare = np.zeros(math.prod(shape) + 15, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + len(spare) - 15].reshape(shape)


@compiled(*[(source, NUMBERS, TABLE) for source in SOURCES], allocates=False)
def _gather(source: Array, rows: Array, out: Array) -> None:
    for i in range(len(rows)):  # shuffled rows are far apart, so ask for all before waiting for one
        for k in range(0, min(source.shape[1], 4096 // source.itemsize), 64 // source.itemsize):
            prefetch(source[rows[i]], k)
    for i in range(len(rows)):
        row = source[rows[i]]
        for k in range(len(row)):
            value = np.float32(row[k])
            out[i, k] = value * HIGH + value * LOW if source.itemsize == 1 else value


def read_inputs(batch: Samples, out: Array) -> None:
    """`batch.x`, with each sample flattened."""
    source, rows = batch.source, np.ascontiguousarray(batch.rows)
    if source.dtype.char not in "Bf" or not source.dtype.isnative:
        source, rows = batch.x.astype(np.float32), np.arange(len(rows))
    _gather(source.reshape(len(source), -1), rows, out)


@compiled((PART, PART), allocates=False)
def transpose(source: Array, out: Array) -> None:
    """out = sourceᵀ, several times faster than torch or NumPy."""
    rows, columns = source.shape
    stride, out_stride = source.strides[0] // 4, out.strides[0] // 4
    if min(rows, columns) < 8:
        for i in range(rows):
            for k in range(columns):
                out[k, i] = source[i, k]
        return
    for top in range(0, rows, 16):  # both halves of a cache line of `out` are written together
        for left in range(0, columns, 8):
            for upper in range(top, min(top + 16, rows), 8):
                i, k = min(upper, rows - 8), min(left, columns - 8)  # the last squares overlap others
                turn(source, i * stride + k, stride, out, k * out_stride + i, out_stride)


@piece
def move(state: tuple[Array, ...], place: int, g: Any, numbers: Array) -> None:
    """A step of `torch.optim.Adam`, `AdamW` or `SGD`, by the formulas in their documentation.

    g is the gradient of the weights at that place. `state` is the weights, both moments, and the offset of a
    correction, which adds pull·(keep·weight − offset) to the gradient.
    """
    weights, first, second, offset = state
    w = load(weights, place, g)
    if numbers[PULL]:
        g = g + numbers[PULL] * (numbers[KEEP] * w - load(offset, place, g))
    g = g + numbers[DECAY] * w
    if numbers[IS_ADAM]:
        m = load(first, place, g)
        m = m + numbers[REST1] * (g - m)
        v = numbers[BETA2] * load(second, place, g) + numbers[REST2] * g * g
        store(first, place, m)
        store(second, place, v)
        w = numbers[SHRINK] * w - numbers[RATE] * m / (sqrt(v) * numbers[UNBIAS] + numbers[EPS])
    else:
        if numbers[MOMENTUM]:
            m = numbers[MOMENTUM] * load(first, place, g) + g
            store(first, place, m)
            g = g + numbers[MOMENTUM] * m if numbers[NESTEROV] else m
        w = w - numbers[RATE] * g
    store(weights, place, w)


@compiled((ROW, ROW, ROW, ROW, ROW, ROW), allocates=False)
def update(
    gradient: Array, weight: Array, first: Array, second: Array, offset: Array, numbers: Array
) -> None:
    state, whole = (weight, first, second, offset), len(weight) // 32 * 32
    for place in range(0, whole, 32):
        move(state, place, load(gradient, place, 32), numbers)
    for place in range(whole, len(weight)):
        move(state, place, load(gradient, place, 1), numbers)


@compiled((TABLE, ROW, types.boolean), allocates=False)
def activate(out: Array, bias: Array, relu: bool) -> None:
    for i in range(len(out)):
        for k in range(len(bias)):
            value = out[i, k] + bias[k]
            out[i, k] = np.float32(0) if relu and value < 0 else value


@compiled((TABLE, NUMBERS, ROW, TABLE), allocates=False)
def cross_entropy_gradient(logits: Array, labels: Array, weights: Array, error: Array) -> bool:
    """error = (softmax − one-hot)·the label's weight/the labels' weights. False if a label is no class."""
    classes, mass = len(weights), 0.0
    for label in labels:
        if not 0 <= label < classes:
            return False
        mass += weights[label]
    for i in range(len(labels)):
        top, total, scale = logits[i, 0], np.float32(0), np.float32(weights[labels[i]] / mass)
        for k in range(classes):
            top = max(top, logits[i, k])
        for k in range(classes):
            error[i, k] = np.exp(logits[i, k] - top)
            total += error[i, k]
        for k in range(classes):
            error[i, k] = (error[i, k] / total - np.float32(k == labels[i])) * scale
    return True


@compiled((TABLE, ROW), allocates=False)
def sum_columns(error: Array, bias: Array) -> None:
    bias[:] = 0
    for i in range(len(error)):
        for k in range(len(bias)):
            bias[k] += error[i, k]


@compiled((TABLE, TABLE, ROW))
def relu_gradient(out: Array, error: Array, bias: Array) -> None:
    """Zero the error where the unit was off, and sum its columns for the bias."""
    bias[:] = 0
    for i in range(len(out)):
        for k in range(len(bias)):
            value = error[i, k] if out[i, k] > 0 else np.float32(0)
            error[i, k] = value
            bias[k] += value
