"""Linear layers of any model under autograd. They skip zeros, and large ones use NumPy's BLAS."""

from functools import lru_cache, partial
from threading import get_ident
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from waflnet.core.data.store import Array
from waflnet.core.training import sparse
from waflnet.core.training.eager import is_eager, is_plain_gradient
from waflnet.core.training.kernels import blank, round_up, sum_columns
from waflnet.core.training.settings import sparse_below

#: For fewer weights or samples, a dense product takes no longer than it takes to get these kernels going.
FEWEST_WEIGHTS, FEWEST_SAMPLES = 40_000, 32
#: Weights that have to come from memory. With these, torch's BLAS is up to 40% slower on AMD's processors.
MANY_WEIGHTS = 500_000


def linear_swaps(module: nn.Module) -> dict[nn.Module, Any]:
    swaps: dict[nn.Module, Any] = {}
    for part in module.modules():
        name = f"{type(part).__module__}.{type(part).__name__}"
        if type(part) is nn.Linear and part.out_features >= sparse.BLOCK:
            if part.in_features * part.out_features >= FEWEST_WEIGHTS:
                swaps[part] = partial(_linear_layer, part)
        elif name == "transformers.pytorch_utils.Conv1D":  # GPT-2's Linear layer
            swaps[part] = partial(_transposed_layer, part)
        elif name == "transformers.activations.NewGELUActivation":  # the same formula, in eight operations
            swaps[part] = partial(nn.functional.gelu, approximate="tanh")
    return swaps


def _linear_layer(layer: nn.Linear, input: Tensor) -> Tensor:
    return linear(input, layer.weight, layer.bias)


def _transposed_layer(layer: Any, x: Tensor) -> Tensor:
    return linear(x, layer.weight.T, layer.bias)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """torch's function, if the weights are finite. The way follows from the batch alone, so runs repeat."""
    out: Tensor
    if not _is_usual(input, weight, bias):
        out = nn.functional.linear(input, weight, bias)
    elif input.ndim == 2 and weight.is_contiguous() and (known := _mostly_zero(input, weight.shape[0])):
        out = _SparseLinear.apply(input, weight, bias, known)
    elif weight.numel() >= MANY_WEIGHTS and torch.get_num_threads() == 1:
        out = _DenseLinear.apply(input, weight, bias)
    else:
        out = nn.functional.linear(input, weight, bias)
    return out


def _is_usual(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """Plain float32 tensors, with nothing in force that changes what an operation means."""
    return (
        type(x) is Tensor
        and not x.is_nested
        and x.shape[-1:] == weight.shape[1:]
        and x.numel() >= FEWEST_SAMPLES * weight.shape[1]
        and x.layout is weight.layout is torch.strided
        and x.dtype is weight.dtype is torch.float32
        and x.is_cpu
        and weight.is_cpu
        and (bias is None or (bias.dtype is torch.float32 and bias.shape == weight.shape[:1]))
        and not torch.overrides.has_torch_function((x, weight, bias))
        and is_eager()
    )


def _mostly_zero(input: Tensor, outputs: int) -> tuple[Array, Array, float] | None:
    """The input as x + level, with the marks of what is not zero in x, if that is little enough."""
    x = np.ascontiguousarray((input.detach() if input.requires_grad else input).numpy())
    marks = sparse.marks_for(x)
    # Transposing the weights takes as long as a dense product of about six samples.
    most = (sparse_below(outputs) * len(x) - 6) * x.shape[1]
    if sparse.mark(x, marks) < most:
        return x, marks, 0
    # In normalized images, another number stands for the background.
    if 0 < abs(level := x[0, 0]) < 4 and np.count_nonzero(x[0] != level) * len(x) < most:
        sparse.mark(x := x - level, marks)
        return x, marks, level
    return None


def _product(left: Tensor, right: Tensor) -> Tensor:
    """left·right, where `left` may have further dimensions in front."""
    if not is_plain_gradient(left):
        return left @ right
    out = torch.empty(*left.shape[:-1], right.shape[1], dtype=torch.float32)
    rows = left.numpy().reshape(-1, len(right))
    with np.errstate(all="ignore"):
        np.dot(rows, right.numpy(), out=out.numpy().reshape(len(rows), -1))
    return out


class _DenseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(input if weight.requires_grad else None, weight)
        out = _product(input, weight.T)
        return out if bias is None else out.add_(bias)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
        rows = error.reshape(-1, len(weight))
        return (
            _product(error, weight) if wanted[0] else None,
            _product(rows.T, input.reshape(len(rows), -1)) if wanted[1] else None,
            rows.sum(0) if wanted[2] else None,
        )


class _SparseLinear(torch.autograd.Function):
    """It works on arrays, since each of torch's operations costs as much as a tenth of a product."""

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
        (_, weight), (x, marks, level), wanted = ctx.saved_tensors, ctx.known, ctx.needs_input_grad
        if not wanted[1] or not is_plain_gradient(error):
            return *_DenseLinear.backward(ctx, error), None
        padded = np.ascontiguousarray(error.numpy())
        sum_columns(padded, sums := np.empty(padded.shape[1], np.float32))
        if len(sums) % sparse.BLOCK:
            padded = blank(len(x), round_up(len(sums), sparse.BLOCK))
            padded[:, : len(sums)] = error.numpy()
        gradient = torch.empty_like(weight)
        sparse.gradient(x, marks, padded, gradient.numpy(), _tile(padded.shape[1], get_ident()))
        if level:
            gradient += torch.from_numpy(level * sums[:, None])
        return (
            _product(error, weight) if wanted[0] else None,
            gradient,
            torch.from_numpy(sums) if wanted[2] else None,
            None,
        )


@lru_cache(maxsize=16)
def _tile(width: int, thread: int) -> Array:
    """Rows that lie an odd number of cache lines apart do not evict each other."""
    return blank(64, width + 16)
