"""Stand-ins for torch's functions, with the same arguments. They choose by shapes alone, so runs repeat.

Each gives None where torch's own function is to run, which also does all the complaining.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from waflnet.core.training.convolution import winograd
from waflnet.core.training.convolution.geometry import Pair, Pool, geometry, pooling
from waflnet.core.training.convolution.layout import LAST, mark
from waflnet.core.training.convolution.pooled import MaxPooling, PooledConvolution

#: With fewer channels, but for those of a picture, torch is faster with the channels first.
FEWEST_CHANNELS = 16


def is_image(x: Any) -> bool:
    return _is_usual(x) and x.ndim == 4 and x.numel() > 0


def convolution(x: Tensor, *args: Any, **options: Any) -> Tensor | None:
    if not (found := _convolution_options(*args, **options)):
        return None
    weight, bias, stride, padding, dense = found
    outputs, inputs = weight.shape[0], x.shape[1]
    if dense and _alone() and winograd.suits(x, weight, stride, padding):
        out = winograd.WinogradConvolution.apply(x, weight, bias, padding)
    elif outputs < FEWEST_CHANNELS or 4 < inputs < FEWEST_CHANNELS:
        return None
    elif dense and x.numel() < weight.numel():
        out = _of_small_image(x, weight, bias, stride, padding).contiguous(memory_format=LAST)
    else:
        out = F.conv2d(x.contiguous(memory_format=LAST), *args, **options)
    return mark(out, x, weight)


def pooled_convolution(x: Tensor, pool: Pool, relu: bool, /, *args: Any, **options: Any) -> Tensor | None:
    if not (found := _convolution_options(*args, **options)):
        return None
    weight, bias, stride, padding, dense = found
    fits = dense and _alone() and x.shape[1] == weight.shape[1]
    if not (tables := fits and geometry(x.shape[2:], weight.shape, stride, padding, pool)):
        return None

    def plain(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return _plain_pool(pool, relu, F.conv2d(x, weight, bias, stride, padding))

    return mark(PooledConvolution.apply(x, weight, bias, tables, relu, plain), x, weight)


def max_pool(x: Tensor, pool: Pool, relu: bool) -> Tensor | None:
    if not (tables := _alone() and pooling(x.shape[2:], pool)):
        return None
    return mark(MaxPooling.apply(x, tables, relu, partial(_plain_pool, pool, relu)), x)


def pool_options(
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    **_: Any,
) -> Any:
    """The `Pool` that these arguments of `max_pool2d` describe, if the kernels are made for it."""
    pairs = _pair(kernel_size), _pair(kernel_size if stride in (None, (), []) else stride), _pair(padding)
    return all(pairs) and _pair(dilation) == (1, 1) and not ceil_mode and pairs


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


def _plain_pool(pool: Pool, relu: bool, x: Tensor) -> Tensor:
    pooled = torch.max_pool2d(x, *pool)
    return pooled.relu() if relu else pooled


def _convolution_options(
    weight: Any, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: Any = 1
) -> tuple[Tensor, Any, Any, Any, bool] | None:
    """The last says whether it has one group, no dilation and the same padding on opposite sides."""
    if not (is_image(weight) and (bias is None or (_is_usual(bias) and bias.shape == weight.shape[:1]))):
        return None
    stride, kernel = _pair(stride), weight.shape[2:]
    if padding == "same" and stride == (1, 1) and all(size % 2 for size in kernel):
        padding = [size // 2 for size in kernel]
    padding = _pair(0 if padding == "valid" else padding)
    valid = bool(stride and padding and min(stride) > 0 and min(padding) >= 0)
    return weight, bias, stride, padding, valid and _pair(dilation) == (1, 1) and groups == 1


def _pair(value: Any) -> Pair | None:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    return pair if len(pair) == 2 and type(pair[0]) is type(pair[1]) is int else None


def _is_usual(tensor: Any) -> bool:
    plain = type(tensor) is Tensor or type(tensor) is nn.Parameter
    dense = plain and tensor.layout is torch.strided and not tensor.is_nested
    return dense and tensor.dtype is torch.float32 and tensor.is_cpu


def _alone() -> bool:
    """The kernels use one thread."""
    return torch.get_num_threads() == 1
