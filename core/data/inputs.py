"""How a user's inputs are stored, and how they are scaled."""

import numpy as np
from numpy.typing import DTypeLike

from waflnet.core.data.form import Array
from waflnet.core.errors import InputError


def stored(x: Array, floats: DTypeLike) -> Array:
    """uint8 images stay uint8, channels first. Other integers become int64, and floats the given type."""
    if x.dtype == np.uint8 and x.ndim in (3, 4):
        if x.ndim == 3:
            return x[:, None]
        return x.transpose(0, 3, 1, 2) if x.shape[3] in (1, 3, 4) and x.shape[1] not in (1, 3) else x
    with np.errstate(over="ignore"):
        x = x.astype(floats if x.dtype.kind == "f" else np.int64, copy=False)
    return x[:, None] if x.ndim == 1 else x


def checked(x: Array, name: str, floats: DTypeLike) -> Array:
    if x.dtype.kind not in "buif" or x.ndim == 0 or x.size == 0:
        raise InputError(f"{name} must be a non-empty array of numbers, not {x.dtype} {x.shape}")
    x = stored(x, floats)
    if x.dtype.kind == "f" and not (finite := np.isfinite(x).reshape(len(x), -1).all(1)).all():
        raise InputError(f"{name} has a NaN or an infinite value in sample {finite.argmin()}")
    return x


def standardized(train: Array, test: Array, floats: DTypeLike) -> tuple[Array, Array, tuple[float, ...]]:
    """Mean 0 and deviation 1 in each channel or column of the training set, and what 0 has become in each."""
    results, black = [np.empty(x.shape, floats) for x in (train, test)], []
    for channel in range(train.shape[1]):  # one at a time, as float64 takes much memory
        parts = train[:, channel], test[:, channel]
        if train.dtype == np.uint8:  # pixels have 256 levels, so each is worked out once
            levels, counts = np.arange(256) / 255, np.bincount(parts[0].ravel(), minlength=256)
            mean, varies = np.average(levels, weights=counts), np.count_nonzero(counts) > 1
            deviation = np.average((levels - mean) ** 2, weights=counts) ** 0.5 if varies else 1
            table = ((levels - mean) / deviation).astype(floats)
            results[0][:, channel], results[1][:, channel] = (table[part] for part in parts)
        else:
            values = parts[0].astype(np.float64)
            mean, deviation = values.mean(), values.std() if values.min() < values.max() else 1
            results[0][:, channel], results[1][:, channel] = ((part - mean) / deviation for part in parts)
        black.append(float(-mean / deviation))
    return results[0], results[1], tuple(black)
