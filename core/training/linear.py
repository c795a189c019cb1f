"""`nn.Linear` for any model under autograd, which skips the zeros of a batch that has enough of them."""

from functools import lru_cache, partial
from threading import get_ident
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from waflnet.core.data.store import Array
from waflnet.core.training import sparse
from waflnet.core.training.kernels import blank, round_up, sum_columns
from waflnet.core.training.settings import sparse_below

#: For fewer weights or samples, a dense product takes no longer than it takes to get these kernels going.
FEWEST_WEIGHTS, FEWEST_SAMPLES = 40_000, 32


def linear_swaps(module: nn.Module) -> dict[nn.Module, Any]:
    layers = [part for part in module.modules() if type(part) is nn.Linear]
    return {
        layer: partial(linear, layer)
        for layer in layers
        if layer.in_features * layer.out_features >= FEWEST_WEIGHTS and layer.out_features >= sparse.BLOCK
    }


def linear(layer: nn.Linear, input: Tensor) -> Tensor:
    """The same function for finite weights. What it does follows from the batch alone, so runs repeat."""
    weight, bias = layer.weight, layer.bias
    if _is_usual(input, weight, bias):
        x = np.ascontiguousarray((input.detach() if input.requires_grad else input).numpy())
        marks = sparse.marks_for(x)
        # Transposing the weights takes as long as a dense product of about six samples.
        most = (sparse_below(weight.shape[0]) * len(x) - 6) * x.shape[1]
        if sparse.mark(x, marks) < most:
            return _SparseLinear.apply(input, weight, bias, (x, marks, 0))  # type: ignore[no-any-return]
        # In normalized images, another number stands for the background.
        if (level := x[0, 0]) and abs(level) < 4 and (x[0] != level).sum() * len(x) < most:
            sparse.mark(x := x - level, marks)
            return _SparseLinear.apply(input, weight, bias, (x, marks, level))  # type: ignore[no-any-return]
    return nn.functional.linear(input, weight, bias)


def _is_usual(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Plain float32 tables, with nothing in force that changes what an operation means."""
    return (
        type(x) is Tensor
        and x.ndim == 2
        and x.shape[0] >= FEWEST_SAMPLES
        and x.shape[1:] == weight.shape[1:]
        and x.layout is weight.layout is torch.strided
        and x.dtype is weight.dtype is torch.float32
        and x.is_cpu
        and weight.is_cpu
        and weight.is_contiguous()
        and (bias is None or (bias.dtype is torch.float32 and bias.shape == weight.shape[:1]))
        and not torch.overrides.has_torch_function((x, weight, bias))
        and not torch.is_autocast_enabled("cpu")
        and not torch._C._are_functorch_transforms_active()
        and forward_ad._current_level < 0
        and not torch.compiler.is_compiling()
        and not torch._C._is_tracing()
    )


class _SparseLinear(torch.autograd.Function):
    """The input is x + level, where `marks` notes what is not zero in x.

    It works on arrays, since each of torch's operations costs as much as a tenth of a product.
    """

    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None, known: Any) -> Tensor:
        ctx.save_for_backward(input, weight)
        x, marks, level = ctx.known = known
        table, start = weight.numpy(), sparse.NO_BIAS if bias is None else bias.numpy().ravel()
        if level:
            start = level * weight.sum(1).numpy() + (0 if bias is None else start)
        out = torch.empty(len(x), width := round_up(len(table), sparse.BLOCK), dtype=torch.float32)
        sparse.forward(x, marks, table, start, out.numpy(), _tile(width, get_ident()))
        return out if width == len(table) else out[:, : len(table)].contiguous()

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), (x, marks, level), wanted = ctx.saved_tensors, ctx.known, ctx.needs_input_grad
        onward = error @ weight if wanted[0] else None
        if not wanted[1] or torch.is_grad_enabled() or not torch._C._has_storage(error):
            # It may be differentiated again, or stand for several errors at once.
            return onward, error.T @ input if wanted[1] else None, error.sum(0) if wanted[2] else None, None
        padded = np.ascontiguousarray(error.numpy())
        sum_columns(padded, sums := np.empty(padded.shape[1], np.float32))
        if len(sums) % sparse.BLOCK:
            padded = blank(len(x), round_up(len(sums), sparse.BLOCK))
            padded[:, : len(sums)] = error.numpy()
        gradient = torch.empty_like(weight)
        sparse.gradient(x, marks, padded, gradient.numpy(), _tile(padded.shape[1], get_ident()))
        if level:
            gradient += torch.from_numpy(level * sums[:, None])
        return onward, gradient, torch.from_numpy(sums) if wanted[2] else None, None


@lru_cache(maxsize=16)
def _tile(width: int, thread: int) -> Array:
    """Rows that lie an odd number of cache lines apart do not evict each other."""
    return blank(64, width + 16)
