"""For a backward pass that kernels cannot take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def by_autograd(
    plain: Callable[..., Tensor], inputs: Any, needed: tuple[bool, ...], gradient: Tensor
) -> tuple[Tensor | None, ...]:
    """Computes the function again, with torch's operations, and takes their gradients."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        own = [each.view_as(each) if need else each for each, need in zip(inputs, needed, strict=False)]
        wanted = [each for each, need in zip(own, needed, strict=False) if need]
        found = iter(torch.autograd.grad(plain(*own), wanted, gradient, create_graph=again))
    return tuple(next(found) if need else None for need in needed)
