"""Puts a faster `forward` that computes the same function on some parts of a model, for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

from torch import nn

from waflnet.core.training.settings import StepChoice

#: What each part runs in place of its own `forward`. It reads the part's weights anew in every call.
Swaps = dict[nn.Module, Callable[..., Any]]


def find_swaps(module: nn.Module, choice: StepChoice) -> Swaps:
    """Those that the plan has chosen, for a model on the CPU."""
    swaps: Swaps = {}
    if choice.sparse:
        from waflnet.core.training.linear import linear_swaps

        swaps |= linear_swaps(module)
    if choice.convolutions:
        from waflnet.core.training.convolution.rewriting import forward, outside

        swaps = {part: partial(outside, swap) for part, swap in swaps.items()}
        # Where a model must run as written, its blocks may still qualify.
        swaps |= {part: partial(forward, part) for part in module.modules() if gains_by_rewriting(part)}
    return swaps


def gains_by_rewriting(module: nn.Module) -> bool:
    """Watching a model's calls takes time too. It pays with a wide convolution, or pooling and no norm."""
    parts = list(module.modules())
    if not (layers := [part for part in parts[1:] if isinstance(part, nn.Conv2d)]):
        return False
    methods = (each for part in parts for kind in type(part).__mro__[:-2] for each in vars(kind).values())
    pools = any("max_pool2d" in each.__code__.co_names for each in methods if isinstance(each, FunctionType))
    norms = any(isinstance(part, nn.BatchNorm2d | nn.GroupNorm) for part in parts)
    return (pools and not norms) or any(min(layer.in_channels, layer.out_channels) >= 16 for layer in layers)


@contextmanager
def swapped(swaps: Swaps) -> Iterator[None]:
    """Nothing stays on the model, where a checkpoint would take it for the user's."""
    fresh = [part for part in swaps if "forward" not in vars(part)]
    for part in fresh:
        vars(part)["forward"] = swaps[part]
    try:
        yield
    finally:
        for part in fresh:
            if vars(part).get("forward") is swaps[part]:
                del vars(part)["forward"]
