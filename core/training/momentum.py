"""Worker momentum in one compiled pass. Torch would take five, which cost a third as much as the gradient."""

import numpy as np
import torch
from numba import njit
from torch import Tensor

from waflnet.core.data.store import Array


def momentum_step(
    model: Tensor, stepped: Tensor, average: Tensor, beta: float, lr: float
) -> tuple[Tensor, bool]:
    """m ← β·m + (1 − β)·(model − stepped)/lr in place. Returns model − lr·m, and whether m is finite."""
    start, end, m = (tensor.numpy() for tensor in (model, stepped, average))
    result, number = torch.empty_like(model), m.dtype.type
    return result, _step(start, end, m, number((1 - beta) / lr), number(beta), number(-lr), result.numpy())


@njit(cache=True, fastmath={"contract"})  # type: ignore[untyped-decorator]
def _step(start: Array, end: Array, m: Array, share: float, beta: float, rate: float, out: Array) -> bool:
    overflows = 0
    for i in range(len(m)):
        mean = _rounded(start[i] - end[i], share) + beta * m[i]
        m[i], out[i] = mean, start[i] + rate * mean
        overflows += not np.isfinite(mean)
    return not overflows


@njit(fastmath=False)  # type: ignore[untyped-decorator]
def _rounded(a: float, b: float) -> float:
    """A product that is not fused with the sum after it, which leaves the compiler no choice of two."""
    return a * b
