"""Recognizes a model that is nothing but Linear layers with a ReLU between each two.

A trace shows one path through `forward`. It stands for all only if the code can reach no random number
and no state, so the code is first checked to name nothing but layers, ReLUs, reshapes and constants.
"""

import math
from typing import Any

import torch
from torch import fx, nn

from waflnet.core.training.purity import Vocabulary, has_hooks

RELUS = (torch.relu, torch.relu_, nn.functional.relu, "relu", "relu_", nn.ReLU)
RESHAPES = (torch.flatten, torch.reshape, "flatten", "view", "reshape", "contiguous", nn.Flatten)
LAYERS = (nn.Linear, nn.ReLU, nn.Flatten, nn.Identity, nn.Sequential, nn.ModuleList, nn.ModuleDict)
#: The attributes and the values that a `forward` may name.
WORDS = {*RELUS, *RESHAPES, "size", "shape", "in_features", "children", "values", "nn", "functional"}
VALUES = (*RELUS, *RESHAPES, torch, nn, nn.functional, len, range, enumerate, zip, list)
VOCABULARY = Vocabulary(WORDS, lambda value: any(value is known for known in VALUES))


def weight_and_bias(layer: str) -> tuple[str, str]:
    """Their names in the `state_dict`. A model that is one Linear layer has the empty name."""
    return f"{layer}.weight".lstrip("."), f"{layer}.bias".lstrip(".")


def linear_stack(module: nn.Module, shape: tuple[int, ...]) -> list[str] | None:
    """The names of the layers in order, or None if the model may do anything else, in either mode."""
    if list(module.buffers()) or not all(map(_is_plain, module.modules())):
        return None
    if type(module) is nn.Linear:
        return [""] if shape == (module.in_features,) else None
    layers, again = (_trace(module.train(mode)) for mode in (False, True))
    if (
        not layers
        or layers != again
        or not len(list(module.parameters())) / 2 == len(layers) == len({*layers})
    ):
        return None
    weight = module.get_parameter(weight_and_bias(layers[0])[0])
    flat = weight.shape[1] == math.prod(shape) and module(weight.new_zeros(3, *shape)).shape[:-1] == (3,)
    return layers if flat else None


def _is_plain(part: nn.Module) -> bool:
    kind, own = type(part), list(part.parameters(recurse=False))
    if has_hooks(part) or "forward" in vars(part):
        return False
    if any(p.dtype != torch.float32 or not p.requires_grad or p._backward_hooks for p in own):
        return False
    if own:
        return kind is nn.Linear and len(own) == 2
    usual = all(getattr(kind, name) is getattr(nn.Module, name) for name in ("train", "eval", "children"))
    return kind in LAYERS or (usual and VOCABULARY.covers(part))


def _trace(module: nn.Module) -> list[str] | None:
    try:
        first, *nodes, last = fx.Tracer().trace(module).nodes
    except Exception:  # it branches on its input. Tracing computes nothing, so no device can fail here.
        return None
    current, layers, pattern = first, [], ""
    for node in nodes:
        action: Any = type(module.get_submodule(node.target)) if node.op == "call_module" else node.target
        if _asks_size(node):
            continue
        if not node.args or node.args[0] is not current:
            return None
        current = node
        if action is nn.Linear:
            layers.append(node.target)
            pattern += "L"
        elif action in RELUS:
            pattern += "r"
        elif action is not nn.Identity and (action not in RESHAPES or pattern):
            return None
    return layers if last.args[0] is current and pattern == "r".join("L" * len(layers)) else None


def _asks_size(node: fx.Node) -> bool:
    """`x.size(0)` or `x.shape[0]`, as in `x.view(x.size(0), -1)`."""
    if getattr(node.target, "__name__", "") == "getitem":
        return isinstance(node.args[0], fx.Node) and _asks_size(node.args[0])
    return (node.op, node.target) == ("call_method", "size") or (
        node.target is getattr and str(node.args[1]) == "shape"
    )
