"""Puts a faster `forward` that computes the same function on some parts of a model, for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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
        swaps |= {part: partial(forward, part) for part in module.modules() if has_convolutions(part)}
    return swaps


def has_convolutions(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv2d) for child in module.children() for part in child.modules())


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
