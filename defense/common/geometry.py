"""Lengths, angles and weighted sums of models.

All work in float64 on a few columns at a time: memory stays small, and a huge but finite model
neither overflows nor drowns the distances between the others.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

#: Values in one block of columns.
BLOCK = 1 << 18
#: Only float64 models reach it. Beyond it, sums of squares would overflow.
LARGEST = 1e140
#: Bytes from which the C library takes every allocation fresh from the system.
HUGE = 1 << 25
#: As torch's own memory has it. The bits of a matrix product may depend on it.
ALIGNMENT = 64


def blank(shape: Sequence[int], dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """`torch.empty` for a stack of models. NumPy asks for huge pages, which fill several times faster."""
    size = math.prod(shape) * dtype.itemsize
    if size < HUGE or str(device) != "cpu":
        return torch.empty(*shape, dtype=dtype, device=device)
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return torch.from_numpy(memory[start : start + size]).view(dtype).view(*shape)


def stacked(models: Sequence[Tensor]) -> Tensor:
    """`torch.stack`, into `blank` memory."""
    stack = blank((len(models), *models[0].shape), models[0].dtype, models[0].device)
    for row, model in enumerate(models):
        stack[row] = model
    return stack


def _columns(models: Tensor) -> list[slice]:
    width = max(256, BLOCK // max(1, len(models)))
    return [slice(start, start + width) for start in range(0, models.shape[1], width)]


def _blocks(models: Tensor, origin: Tensor | None) -> Iterator[Tensor]:
    for columns in _columns(models):
        block = models[:, columns].to(torch.float64, copy=True)
        if origin is not None:
            block -= origin[columns]
        yield block.clamp_(-LARGEST, LARGEST) if models.dtype == torch.float64 else block


def lengths(models: Tensor, origin: Tensor | None = None, order: int = 2) -> Tensor:
    """‖xᵢ − origin‖ for each row."""
    parts = [torch.linalg.vector_norm(block, order, dim=1) for block in _blocks(models, origin)]
    result: Tensor = torch.linalg.vector_norm(torch.stack(parts), order, dim=0)
    return result


def gram(models: Tensor, origin: Tensor | None = None) -> Tensor:
    """⟨xᵢ − origin, xⱼ − origin⟩ for each pair of rows."""
    products = models.new_zeros(len(models), len(models), dtype=torch.float64)
    for block in _blocks(models, origin):
        products.addmm_(block, block.T)
    return (products + products.T) / 2


def cosines(models: Tensor) -> Tensor:
    """The cosine between each pair of rows, and 0 for a row of zeros."""
    inner = gram(models)
    norms = inner.diagonal().sqrt()
    return (inner / (norms[:, None] * norms)).nan_to_num_(0, 0, 0)


def products(models: Tensor, origin: Tensor, direction: Tensor) -> Tensor:
    """⟨xᵢ − origin, direction⟩ for each row."""
    pairs = zip(_blocks(models, origin), _columns(models), strict=True)
    return torch.stack([block @ direction[columns].double() for block, columns in pairs]).sum(0)


def squared_distances(models: Tensor, near: Tensor | None = None) -> Tensor:
    """‖xᵢ − xⱼ‖² for each pair. A trusted point `near` the honest models makes it more exact."""
    inner = gram(models, near)
    squares = inner.diagonal()
    return (squares[:, None] + squares - 2 * inner).clamp_(min=0)


def blend(weights: Tensor, models: Tensor, origin: Tensor | None = None) -> Tensor:
    """origin + Σ wⱼ·(xⱼ − origin). A matrix of weights gives one model for each of its rows."""
    result = blank((*weights.shape[:-1], models.shape[1]), models.dtype, models.device)
    weights = weights.to(models.device, torch.float64)
    for block, columns in zip(_blocks(models, origin), _columns(models), strict=True):
        result[..., columns] = (weights @ block).add_(0 if origin is None else origin[columns])
    return result


def clip_factors(norms: Tensor, radius: float) -> Tensor:
    """min(1, τ/‖v‖), by which a vector is clipped to the length τ."""
    return torch.where(norms > radius, radius / norms, 1.0)


def middle(ordered: Tensor) -> Tensor:
    """The median of sorted rows. `torch.median` would take the lower of the two middle values."""
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def krum_scores(squared: Tensor, f: int) -> Tensor:
    """Each model's summed squared distances to its n − f − 2 nearest others, and to one at least."""
    nearest = max(1, len(squared) - f - 2)
    return ordered(squared.T)[1 : nearest + 1].sum(0)


def ordered(block: Tensor) -> Tensor:
    """Each column sorted. NumPy's vectorized sort is several times faster than torch's."""
    return torch.from_numpy(np.sort(block.numpy(force=True), axis=0)).to(block.device)


def mean_of(chosen: Tensor, models: Tensor) -> Tensor:
    """The mean of the rows that a mask marks; one mean for each row of a matrix of masks."""
    if chosen.dim() == 1 and chosen.sum() == 1:  # as in Krum, which is spared a pass over all the others
        chosen, models = chosen[chosen], models[chosen]
    return blend(chosen.double() / chosen.sum(-1, keepdim=True), models)


def distances_to_blend(inner: Tensor, weights: Tensor) -> Tensor:
    """‖xᵢ − Σ wⱼ·xⱼ‖ for each row, from the `gram` matrix alone."""
    along = inner @ weights
    return (inner.diagonal() - 2 * along + weights @ along).clamp_(min=0).sqrt_()
