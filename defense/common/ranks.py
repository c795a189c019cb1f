"""The rules that sort each coordinate, compiled. A sorting network sorts a tile of columns at once.

Sums are float64 and have a fixed order, so the bits do not depend on the width of the processor's vectors.
"""

from functools import lru_cache

import numpy as np
import torch
from numba import njit
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.defense.common.geometry import LARGEST

TILE = 64


def mean_of_ranks(
    models: Tensor, own: Tensor, count: int, around_median: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean of each column's `count` middle values, or those nearest its median, and each row's share.

    A row's share is its weight in each column, averaged with its squared distance from `own` there.
    """
    rows = models.clamp(-LARGEST, LARGEST) if models.dtype == torch.float64 else models.float()
    values, origin = (np.ascontiguousarray(t.numpy(force=True)) for t in (rows, own.to(rows.dtype)))
    mean, parts = np.empty_like(origin), np.zeros((2, len(values), TILE))
    _tiles(values, origin, _network(len(values)), count, around_median, mean, parts)
    counted, whole = torch.from_numpy(parts.sum(2)).to(models.device)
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
    values: Array, origin: Array, network: Array, count: int, around_median: bool, mean: Array, parts: Array
) -> None:
    rows, columns = values.shape
    given, tile = np.zeros((rows, TILE), values.dtype), np.zeros((rows, TILE), values.dtype)
    low, high, own = np.zeros(TILE, values.dtype), np.zeros(TILE, values.dtype), np.zeros(TILE)
    total, weight = np.zeros(TILE), np.zeros(TILE)
    infinity = values.dtype.type(np.inf)
    for start in range(0, columns, TILE):
        width = min(TILE, columns - start)
        if width < TILE:
            given[:], own[:] = 0, 0
        source = origin[start:]
        for c in range(width):
            own[c] = source[c]
        for i in range(rows):
            source = values[i, start:]
            for c in range(width):
                given[i, c] = source[c]
            for c in range(TILE):
                tile[i, c] = given[i, c] if given[i, c] < infinity else infinity  # NaN is sorted last
        for k in range(len(network)):
            upper, lower = tile[network[k, 0]], tile[network[k, 1]]
            for c in range(TILE):
                a, b = upper[c], lower[c]
                upper[c], lower[c] = (a if a < b else b), (a if a > b else b)
        if around_median:
            _move_run_to_middle(tile, count)
        first = (rows - count) // 2
        for c in range(TILE):
            low[c], high[c], total[c], weight[c] = tile[first, c], tile[first + count - 1, c], 0, 0
        for i in range(first, first + count):
            kept = tile[i]
            for c in range(TILE):
                total[c] += kept[c]
        for i in range(rows):
            for c in range(TILE):
                weight[c] += 1.0 if (low[c] <= given[i, c]) & (given[i, c] <= high[c]) else 0.0
        for c in range(TILE):
            total[c], weight[c] = total[c] / count, 1 / weight[c]
        target = mean[start:]
        for c in range(width):
            target[c] = total[c]
        for i in range(rows):
            for c in range(TILE):
                value, share = given[i, c], weight[c]
                square = (value - own[c]) * (value - own[c])
                parts[0, i, c] += square * (share if (low[c] <= value) & (value <= high[c]) else 0.0)
                parts[1, i, c] += square


@njit(inline="always")  # type: ignore[untyped-decorator]
def _move_run_to_middle(tile: Array, count: int) -> None:
    """The values nearest the median are a run of the sorted ones, so only its start must be found."""
    rows = len(tile)
    first = (rows - count) // 2
    for c in range(TILE):
        median, start = (np.float64(tile[(rows - 1) // 2, c]) + tile[rows // 2, c]) / 2, 0
        for i in range(rows - count):
            start += median - tile[i, c] > tile[i + count, c] - median
        for step in range(count):
            i = step if start > first else count - 1 - step
            tile[first + i, c] = tile[start + i, c]
