"""Shows that a model hands its tensors to torch's functions alone, so that `Rewriting` sees every use.

That rules out hooks, a user's autograd functions, TorchScript, and code that keeps or inspects a tensor.
"""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules import module as modules

from waflnet.core.training.eager import is_eager
from waflnet.core.training.purity import HOOKS, Vocabulary, has_hooks

#: These two call autograd functions of their own.
LAYERS = {
    kind
    for kind in vars(nn).values()
    if isinstance(kind, type) and kind.__module__.startswith("torch.nn.modules")
} - {nn.CrossMapLRN2d, nn.SyncBatchNorm}
_REFUSED = (
    "grad",
    "hook",
    "backward",
    "data",
    "apply",
    "map_",
    "map2_",
    "set_",
    "subclass",
    "storage",
    "new",
)
_OPERATIONS = {
    name: value
    for space in (functional, torch._C._VariableFunctions, math)
    for name in dir(space)
    if callable(value := getattr(space, name)) and not name.startswith("_")
}
_WORDS = {
    *(name for name in (*dir(Tensor), *_OPERATIONS) if name[0] != "_" and not any(map(name.count, _REFUSED))),
    *(kind.__name__ for kind in LAYERS),
    *("nn", "functional", "children", "values", "items", "pi", "float32", "new_zeros", "new_ones"),
    *("channels_last", "contiguous_format", "in_features", "out_features", "in_channels", "out_channels"),
}
_VALUES = {
    *map(id, (torch, nn, functional, math, *LAYERS, ValueError, RuntimeError, NotImplementedError)),
    *map(id, (len, range, enumerate, zip, reversed, list, tuple, int, float, min, max, sum, abs)),
    *(
        id(getattr(space, name))
        for space in (torch, functional, math)
        for name in _WORDS & vars(space).keys()
        if callable(getattr(space, name))
    ),
}
VOCABULARY = Vocabulary(_WORDS, lambda value: id(value) in _VALUES or type(value) is Tensor)


def is_transparent(model: nn.Module) -> bool:
    """It is asked in every call, since a task may add a hook or change a layer at any time."""
    return (
        is_eager()
        and _is_unwatched()
        and not any(vars(modules).get(f"_global{name}") for name in HOOKS)
        and _is_covered(model)
    )


def _is_covered(part: nn.Module) -> bool:
    swap = vars(part).get("forward")
    if swap and not (isinstance(swap, partial) and swap.func.__module__.startswith("waflnet.core.training")):
        return False
    if part._compiled_call_impl or not (type(part) in LAYERS or VOCABULARY.covers(part)):
        return False
    return all(
        child is None or (not has_hooks(child) and _is_covered(child)) for child in part._modules.values()
    )


def _is_unwatched() -> bool:
    """Whether no other mode sees torch's operations."""
    state: Any = torch._C
    return not (state._len_torch_function_stack() or state._len_torch_dispatch_stack())
