"""Whether torch runs in its ordinary way, so that a compiled kernel may stand in for an operation."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_eager() -> bool:
    """Whether nothing compiles, traces, casts or transforms torch's operations."""
    return not (
        torch.compiler.is_compiling()
        or torch.is_autocast_enabled("cpu")
        or forward_ad._current_level >= 0
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def is_plain_gradient(gradient: Tensor) -> bool:
    """Whether it is neither to be differentiated again, nor a batch of gradients under `vmap`."""
    return not torch.is_grad_enabled() and torch._C._has_storage(gradient)
