"""A Linear layer's products for inputs that are mostly zero. They visit only the others, in ascending order.

Weights are taken as (inputs, outputs), with the outputs padded to a multiple of `BLOCK`. Inputs go 64 at a
time, so that their weights stay in the fastest cache.
"""

from typing import Any

import numpy as np
from numba import types

from waflnet.core.data.store import Array
from waflnet.core.training.kernels import ROW, TABLE, compiled, move, piece, transpose
from waflnet.core.training.lanes import count_bits, item, load, lowest_bit, nonzero, prefetch, store, zeros

BLOCK = 32
MARKS = types.uint64[:, :, ::1]
ONE = np.uint64(1)
NO_BIAS, NO_TILE = np.empty(0, np.float32), np.empty((0, 0), np.float32)


@piece
def _turn_bits(words: Array) -> None:
    """Transposes 64×64 bits, by swapping the corners of ever smaller squares."""
    half, low = 32, np.uint64(2**32 - 1)
    while half:
        for pair in range(32):
            k = np.uint64(pair + (pair & -half))
            other = k + np.uint64(half)
            differ = ((words[k] >> np.uint64(half)) ^ words[other]) & low
            words[k] ^= differ << np.uint64(half)
            words[other] ^= differ
        half >>= 1
        low ^= low << np.uint64(half)


def marks_for(x: Array) -> Array:
    """Room for `mark`."""
    return np.empty((2, -(-len(x) // 64), -(-x.shape[1] // 64) * 64), np.uint64)


@compiled((TABLE, MARKS), allocates=False)
def mark(x: Array, marks: Array) -> int:
    """Counts what is not zero, and notes it for each square of 64 samples and 64 inputs.

    `marks[0]` gets a word for each of the square's samples, and `marks[1]` one for each of its inputs.
    """
    marks[:] = 0
    total, width = 0, x.shape[1]
    for i in range(len(x)):
        for start in range(0, width, 64):
            if start + 64 <= width:
                word = nonzero(load(x, i * width + start, 64))
            else:
                word = np.uint64(0)
                for k in range(start, width):
                    word |= np.uint64(x[i, k] != 0) << np.uint64(k - start)
            marks[0, i >> 6, start + (i & 63)] = marks[1, i >> 6, start + (i & 63)] = word
            total += count_bits(word)
    for group in range(marks.shape[1]):
        for start in range(0, width, 64):
            _turn_bits(marks[1, group, start : start + 64])
    return total


@piece
def _add_rows(total: Any, word: Any, x: Array, first: int, step: int, rows: Array, start: int) -> Any:
    """Adds factor j times row j for each bit j of the word. The factors lie in x, `step` apart."""
    stride = rows.strides[0] // 4
    for _ in range(count_bits(word)):
        j = lowest_bit(word)
        word &= word - ONE
        total = total + item(x, first + j * step) * load(rows, start + j * stride, total)
    return total


@piece
def _forward_columns(
    x: Array, marks: Array, k: int, weight: Array, out: Array, column: int, like: Any
) -> None:
    for i in range(len(x)):
        word = marks[0, i >> 6, k + (i & 63)]
        if word != 0:
            place = i * out.shape[1] + column
            store(
                out, place, _add_rows(load(out, place, like), word, x, i * x.shape[1] + k, 1, weight, column)
            )


@compiled((TABLE, MARKS, TABLE, ROW, TABLE, TABLE), allocates=False)
def forward(x: Array, marks: Array, weight: Array, bias: Array, out: Array, tile: Array) -> None:
    """out = x·weight + bias. With a `tile` of 64 rows to work in, the weights are (outputs, inputs)."""
    out[:] = 0
    for i in range(len(out)):
        for k in range(len(bias)):
            out[i, k] = bias[k]
    for k in range(0, x.shape[1], 64):
        if not len(tile):
            block = weight[k:]
        else:
            block = tile
            transpose(weight[:, k : k + 64], block)
        for column in range(0, out.shape[1] - 32, 64):
            _forward_columns(x, marks, k, block, out, column, zeros(64))
        if out.shape[1] % 64:
            _forward_columns(x, marks, k, block, out, out.shape[1] - 32, zeros(32))


@piece
def _gradient(x: Array, marks: Array, k: int, error: Array, column: int, total: Any) -> Any:
    """Adds some columns of row k of xᵀ·error."""
    width = x.shape[1]
    for group in range(marks.shape[1]):
        first, start = 64 * group * width + k, 16 * group * error.strides[0] + column
        total = _add_rows(total, marks[1, group, k], x, first, width, error, start)
    return total


@compiled((TABLE, MARKS, TABLE, TABLE, TABLE), allocates=False)
def gradient(x: Array, marks: Array, error: Array, out: Array, tile: Array) -> None:
    """out = xᵀ·error, or with a `tile` its transpose."""
    width = error.shape[1]
    for top in range(0, x.shape[1], 64):
        block, rows = out[top:] if not len(tile) else tile, min(64, x.shape[1] - top)
        for k in range(rows):
            for row in range(k, len(out) if len(tile) else 0, 64):  # the processor cannot foresee these
                for column in range(top, top + rows, 16):
                    prefetch(out[row], column)
            for column in range(0, width - 32, 64):
                store(
                    block, k * block.shape[1] + column, _gradient(x, marks, top + k, error, column, zeros(64))
                )
            if width % 64:
                place = k * block.shape[1] + width - 32
                store(block, place, _gradient(x, marks, top + k, error, width - 32, zeros(32)))
        if len(tile):
            transpose(block[:rows, : len(out)], out[:, top:])


@compiled((TABLE, MARKS, TABLE, ROW, ROW, ROW, ROW, ROW), allocates=False)
def update(
    x: Array,
    marks: Array,
    error: Array,
    weight: Array,
    first: Array,
    second: Array,
    offset: Array,
    numbers: Array,
) -> None:
    """`kernels.update` by the gradient xᵀ·error, which never leaves the registers."""
    width, state = error.shape[1], (weight, first, second, offset)
    for k in range(x.shape[1]):
        for column in range(0, width - 32, 64):
            move(state, k * width + column, _gradient(x, marks, k, error, column, zeros(64)), numbers)
        if width % 64:
            move(state, (k + 1) * width - 32, _gradient(x, marks, k, error, width - 32, zeros(32)), numbers)
