"""Chooses how to compute a convolution, by its shapes alone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from waflnet.core.training.convolution import winograd
from waflnet.core.training.convolution.geometry import Pair, geometry
from waflnet.core.training.convolution.layout import LAST, mark_convolved
from waflnet.core.training.convolution.pooled import PooledConvolution

Arguments = tuple[Any, ...]


def is_convolution(x: Any = None, weight: Any = None, bias: Any = None, *_: Any, **__: Any) -> bool:
    """Whether these arguments of `conv2d` are ordinary float32 tensors on the CPU, and fit each other."""
    for tensor in (x, weight) if bias is None else (x, weight, bias):
        plain = type(tensor) is Tensor or type(tensor) is nn.Parameter
        if not (plain and tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided):
            return False
    return x.ndim == weight.ndim == 4 and x.numel() > 0 and (bias is None or bias.shape == weight.shape[:1])


def convolution(x: Tensor, weight: Tensor, *args: Any, **options: Any) -> Tensor:
    bias, stride, padding, dense = _convolution_options(weight, *args, **options)
    if dense and torch.get_num_threads() == 1 and winograd.suits(x, weight, stride, padding):
        out = winograd.WinogradConvolution.apply(x, weight, bias, padding)
    elif dense and min(stride) > 0 and x.numel() < weight.numel():
        out = _of_small_image(x, weight, bias, stride, padding).contiguous(memory_format=LAST)
    else:
        out = F.conv2d(x.contiguous(memory_format=LAST), weight, *args, **options)
    return mark_convolved(out, x, weight)


def _of_small_image(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Pair, padding: Pair) -> Tensor:
    """With the channels last, torch would rearrange the weights, which are larger than the batch."""
    (down, above), (across, beside) = map(_used_taps, x.shape[2:], weight.shape[2:], stride, padding)
    if any(cuts := (*across, *down)):
        weight = F.pad(weight, cuts)
    if weight.shape[1:] == x.shape[1:] and above == beside == 0:
        return F.linear(x.flatten(1), weight.flatten(1), bias)[..., None, None].clone()
    return F.conv2d(x.contiguous(), weight, bias, stride, (above, beside))


def _used_taps(length: int, kernel: int, stride: int, padding: int) -> tuple[Pair, int]:
    """A kernel's rim may see only padding. This gives the taps to add at each end, and the new padding."""
    steps = (length + 2 * padding - kernel) // stride
    first, end = max(0, padding - steps * stride), min(kernel, padding + length)
    if steps >= 0 and first < end and (length + 2 * (padding - first) - (end - first)) // stride == steps:
        return (-first, end - kernel), padding - first
    return (0, 0), padding


def pooled_convolution(x: Tensor, convolving: Arguments, pooling: Arguments, relu: bool) -> Tensor | None:
    """Each is a call's further arguments and its options. None if the kernels are not made for them."""
    (weight, *args), options = convolving
    bias, stride, padding, dense = _convolution_options(weight, *args, **options)
    pool = _pool_options(*pooling[0], **pooling[1])
    if not (dense and pool and x.shape[1] == weight.shape[1] and torch.get_num_threads() == 1):
        return None
    if not (tables := geometry(x.shape[2:], weight.shape, stride, padding, pool)):
        return None

    def plain(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        pooled = torch.max_pool2d(F.conv2d(x, weight, bias, stride, padding), *pool)
        return pooled.relu() if relu else pooled

    return mark_convolved(PooledConvolution.apply(x, weight, bias, tables, relu, plain), x, weight)


def _convolution_options(
    weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> tuple[Any, Any, Any, bool]:
    """The last says whether it has one group, no dilation and the same padding on opposite sides."""
    stride, kernel = _pair(stride), weight.shape[2:]
    if padding == "same" and stride == (1, 1) and all(size % 2 for size in kernel):
        padding = [size // 2 for size in kernel]
    padding = _pair(0 if padding == "valid" else padding)
    return bias, stride, padding, bool(stride and padding) and _pair(dilation) == (1, 1) and groups == 1


def _pool_options(
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    **_: Any,
) -> Any:
    pairs = _pair(kernel_size), _pair(kernel_size if stride in (None, (), []) else stride), _pair(padding)
    return all(pairs) and _pair(dilation) == (1, 1) and not ceil_mode and pairs


def _pair(value: Any) -> Pair | None:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    return pair if len(pair) == 2 and type(pair[0]) is type(pair[1]) is int else None
