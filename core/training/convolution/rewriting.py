"""Runs a model's own code, and answers its calls to torch with equal, faster ones.

Images are kept with their channels last for as long as only operations that cannot tell use them.
A convolution or a norm is put off while activations and a max pooling follow. If the model no longer holds
the results in between when it goes on, nothing can ever read them, so the pooling is done first.
"""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import ref

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily

from waflnet.core.training.convolution import operations
from waflnet.core.training.convolution.layout import LAST, is_marked, mark, restore, unmark
from waflnet.core.training.convolution.proof import is_transparent

NORMS = {F.batch_norm, F.group_norm}
RELUS = {F.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_}
POOLS = {F.max_pool2d, torch.max_pool2d}
#: They never fall, and have no gradient where they are flat, so they commute with a channel's maximum.
RISING = {
    *(*RELUS, F.relu6, F.hardtanh, F.leaky_relu, F.elu),
    *(torch.tanh, Tensor.tanh, torch.sigmoid, Tensor.sigmoid, F.dropout2d),
}
#: They give the same values and draw the same random numbers in any layout, and answer in their input's.
BLIND = {
    *(*NORMS, *POOLS, *RISING, F.gelu, F.silu, F.hardswish, F.mish, F.avg_pool2d, F.adaptive_avg_pool2d),
    *(torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__iadd__),
}
QUERIES = {Tensor.size, Tensor.dim, Tensor.__len__, Tensor.shape.__get__, Tensor.ndim.__get__}  # type: ignore[attr-defined]
_NOTHING = torch.empty(0, device="cpu")


class Deferred(Tensor):
    """Stands for a result, which is `value` once that is computed."""

    value: Tensor


class Call(NamedTuple):
    """A call that was put off, without its first argument."""

    function: Any
    args: tuple[Any, ...]
    options: dict[str, Any]
    result: Callable[[], Deferred | None]


def forward(model: nn.Module, *args: Any, **options: Any) -> Any:
    """Stands in for the model's `forward`."""
    if not is_transparent(model):  # as in the blocks of a model that is being rewritten already
        return type(model).forward(model, *args, **options)
    with Rewriting() as rewriting:
        output = type(model).forward(model, *args, **options)
    rewriting.catch_up()
    return _tensors(output, _as_written)


def outside(swap: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """For another stand-in of a layer's `forward`. It gets real tensors as written, and is not watched."""
    if isinstance(mode := _get_current_function_mode(), Rewriting):
        with _pop_mode_temporarily():
            return mode.__torch_function__(swap, (Deferred,), args, options)
    return swap(*args, **options)


class Rewriting(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        #: Each call takes the result of the one before, and the first takes `_input`.
        self._calls: list[Call] = []
        self._input, self._pooled = _NOTHING, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if self._calls:
            if (
                args
                and args[0] is self._calls[-1].result() is not None
                and self._extends(func, args, options)
            ):
                return self._defer(func, args, options)
            self.catch_up()
        if types:
            args, options = _tensors(args, _value), _tensors(options, _value)
        if func in QUERIES:
            return func(*args, **options)
        if (func is F.conv2d or func in NORMS) and args and operations.is_image(args[0]):
            self._input, self._pooled = args[0], False
            return self._defer(func, args, options)
        return _run(func, args, options)

    def catch_up(self) -> None:
        """Makes the calls that were put off."""
        calls, x = self._calls, self._input
        self._calls, self._input = [], _NOTHING
        results = [call.result() for call in calls]
        # Nothing can read the results before this one. An operation in place has its input for a result.
        held = next((result for result in results if result is not None), None)
        unseen = max((i + 1 for i, result in enumerate(results) if result is held), default=0)
        if pool := next((call for call in calls[:unseen] if call.function in POOLS), None):
            x = _pool_first(x, calls[0], pool, [call for call in calls[1:unseen] if call is not pool])
            if held is not None:
                held.value = x
            calls, results = calls[unseen:], results[unseen:]
        for call, result in zip(calls, results, strict=True):
            x = _run(call.function, (x, *call.args), call.options)
            if result is not None:
                result.value = x

    def _extends(self, func: Any, args: tuple[Any, ...], options: dict[str, Any]) -> bool:
        if func in POOLS and not self._pooled:
            self._pooled = True
            return True
        numbers = (*args[1:], *options.values())
        if func is Tensor.contiguous:
            return options.get("memory_format") is LAST
        if func in (F.leaky_relu, F.elu):  # with a slope that is not positive, they do not rise
            return all(isinstance(each, bool) or (isinstance(each, float) and each > 0) for each in numbers)
        return func in RISING and all(isinstance(each, int | float) for each in numbers)

    def _defer(self, func: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Tensor:
        in_place = options.get("inplace") or func in (torch.relu_, Tensor.relu_)
        result = args[0] if in_place else _NOTHING.as_subclass(Deferred)
        self._calls.append(Call(func, args[1:], options, ref(result)))
        return result


def _pool_first(x: Tensor, first: Call, pool: Call, others: list[Call]) -> Tensor:
    acting = next((call for call in others if call.function is not Tensor.contiguous), None)
    relu, pooled = acting is not None and acting.function in RELUS, None
    if (window := operations.pool_options(*pool.args, **pool.options)) and first.function is F.conv2d:
        pooled = operations.pooled_convolution(x, window, relu, *first.args, **first.options)
    if pooled is None:
        x = _run(first.function, (x, *first.args), first.options)
        pooled = operations.max_pool(x, window, relu) if window and operations.is_image(x) else None
    if pooled is None:
        pooled, others = x, [pool, *others]
    elif relu:
        others = [call for call in others if call is not acting]
    for call in others:
        if call.function is not Tensor.contiguous:
            pooled = _run(call.function, (pooled, *call.args), call.options)
        # For some shapes the two layouts are one, and then the call changes nothing.
        elif not (pooled.is_contiguous() and pooled.is_contiguous(memory_format=LAST)):
            unmark(pooled := pooled.contiguous(memory_format=LAST))
    return pooled


def _run(func: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    known = (func is F.conv2d or func in POOLS) and args and operations.is_image(args[0])
    if known and (out := _stand_in(func, args, options)) is not None:
        return out
    if func in BLIND and args and is_marked(args[0]) and "out" not in options:
        tensors = (each for each in (*args[1:], *options.values()) if isinstance(each, Tensor))
        if all(each.ndim < 2 or (is_marked(each) and each.shape == args[0].shape) for each in tensors):
            return mark(func(*args, **options))
    for each in (*args, *options.values()):
        if not isinstance(each, int | float):
            _tensors(each, restore)
    return func(*args, **options)


def _stand_in(func: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Tensor | None:
    if func is F.conv2d:
        return operations.convolution(*args, **options)
    window = operations.pool_options(*args[1:], **options)
    return operations.max_pool(args[0], window, False) if window else None


def _tensors(value: Any, change: Callable[[Tensor], Tensor]) -> Any:
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([_tensors(each, change) for each in value])
    if kind is dict:
        return {key: _tensors(each, change) for key, each in value.items()}
    return change(value) if isinstance(value, Tensor) else value


def _value(tensor: Tensor) -> Tensor:
    return tensor.value if isinstance(tensor, Deferred) else tensor


def _as_written(tensor: Tensor) -> Tensor:
    return restore(_value(tensor))
