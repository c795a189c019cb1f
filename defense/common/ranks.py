"""The rules that sort each coordinate, compiled. A sorting network sorts a tile of columns at once.

A mean is summed in float64 and in a fixed order, so its bits do not depend on the processor.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial

import numpy as np
import torch
from numba import njit
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.defense.common.geometry import LARGEST

TILE = 256
#: A thread pays from this many values on.
FOR_A_THREAD, MOST_THREADS = 2**19, 8


def mean_of_ranks(
    models: Tensor, own: Tensor, count: int, around_median: bool = False, at_server: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean of each column's `count` middle values, or those nearest its median, and each row's share.

    A row's share is its weight in each column, averaged with its squared distance from `own` there.
    Clients wait for a server, so it shares large work among threads, whose number follows from the size.
    """
    rows = models.clamp(-LARGEST, LARGEST) if models.dtype == torch.float64 else models.float()
    values, origin = (np.ascontiguousarray(t.numpy(force=True)) for t in (rows, own.to(rows.dtype)))
    threads = min(MOST_THREADS, 1 << (values.size // (2 * FOR_A_THREAD)).bit_length()) if at_server else 1
    mean, parts = np.empty_like(origin), np.zeros((threads, 2, len(values)))
    sort = partial(_tiles, values, origin, _network(len(values)), count, around_median, mean, parts)
    with ThreadPoolExecutor(threads) as pool:
        others = pool.map(sort, range(1, threads))
        sort(0)
        list(others)
    counted, whole = torch.from_numpy(parts.sum(0)).to(models.device)
    return torch.from_numpy(mean).to(models), (counted / whole).nan_to_num_(1 / len(values))


@lru_cache(64)
def _network(rows: int) -> Array:
    """The pairs of rows that Batcher's merge exchange compares (Knuth, algorithm 5.2.2 M)."""
    index, pairs = np.arange(rows), [np.empty((0, 2), np.int64)]
    top = p = (1 << (rows - 1).bit_length()) // 2
    while p:
        q, r, distance = top, 0, p
        while distance:
            first = index[(index & p == r) & (index + distance < rows)]
            pairs.append(np.stack([first, first + distance], 1))
            q, r, distance = q // 2, p, q - p
        p //= 2
    return np.concatenate(pairs).astype(np.uint32)


@njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def _tiles(
    values: Array,
    origin: Array,
    network: Array,
    count: int,
    around_median: bool,
    mean: Array,
    parts: Array,
    thread: int,
) -> None:
    rows, first = len(values), (len(values) - count) // 2
    tile = np.zeros((rows, TILE + 16), values.dtype)  # rows of a power of two would evict each other
    total, own, weight, used = np.zeros(TILE), np.zeros(TILE), np.zeros(TILE), np.zeros(TILE, np.int32)
    low, high = tile[first], tile[first + count - 1]
    zero, infinity = values.dtype.type(0), values.dtype.type(np.inf)
    sums, span = np.zeros((2, rows)), -(-len(origin) // (TILE * len(parts))) * TILE
    for start in range(thread * span, min(len(origin), (thread + 1) * span), TILE):
        width = min(TILE, len(origin) - start)
        for i in range(rows):
            given, row = values[i, start:], tile[i]
            for c in range(width):
                row[c] = given[c] if given[c] < infinity else infinity  # NaN is sorted last
        for k in range(len(network)):
            upper, lower = tile[network[k, 0]], tile[network[k, 1]]
            for c in range(width):
                a, b = upper[c], lower[c]
                # Without the sum, LLVM stores under a mask, which takes five times as long with AMD's AVX2.
                upper[c], lower[c] = (a if a < b else b) + zero, (a if a > b else b)
        if around_median:
            _move_run_to_middle(tile, count, width)
        total[:], used[:] = 0, 0
        for i in range(first, first + count):
            row = tile[i]
            for c in range(width):
                total[c] += row[c]
        for i in range(rows):
            given = values[i, start:]
            for c in range(width):
                used[c] += (low[c] <= given[c]) & (given[c] <= high[c])
        target, source = mean[start:], origin[start:]
        for c in range(width):
            target[c], own[c], weight[c] = total[c] / count, source[c], 1 / used[c]
        for i in range(rows):
            counted, whole = _squares(values[i, start : start + width], own, low, high, weight)
            sums[0, i] += counted
            sums[1, i] += whole
    for i in range(rows):
        parts[thread, 0, i], parts[thread, 1, i] = sums[0, i], sums[1, i]


@njit(fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _squares(row: Array, own: Array, low: Array, high: Array, weight: Array) -> tuple[float, float]:
    """Its squared distance from `own`: with each column's weight where its value counts, and plain."""
    counted = whole = 0.0
    for c in range(len(row)):
        value, share = row[c], weight[c]
        square = (value - own[c]) * (value - own[c])
        counted += square * (share if (low[c] <= value) & (value <= high[c]) else 0.0)
        whole += square
    return counted, whole


@njit(inline="always")  # type: ignore[untyped-decorator]
def _move_run_to_middle(tile: Array, count: int, width: int) -> None:
    """The values nearest the median are a run of the sorted ones, so only its start must be found."""
    rows = len(tile)
    first = (rows - count) // 2
    for c in range(width):
        median, start = (np.float64(tile[(rows - 1) // 2, c]) + tile[rows // 2, c]) / 2, 0
        for i in range(rows - count):
            start += median - tile[i, c] > tile[i + count, c] - median
        for step in range(count):
            i = step if start > first else count - 1 - step
            tile[first + i, c] = tile[start + i, c]
