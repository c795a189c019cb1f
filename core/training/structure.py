"""Recognizes a model that is nothing but Linear layers with an activation between each two.

A trace shows one path through `forward`. It stands for all only if the code can reach no random number
and no state, so the code is first checked to name nothing but layers, activations, reshapes and constants.
"""

import math
from typing import Any

import torch
from torch import fx, nn

from waflnet.core.training.purity import Vocabulary, has_hooks
from waflnet.core.training.settings import Activation

#: Each activation's option, and the other ways to write it.
FORMS: dict[Any, tuple[Any, ...]] = {
    nn.ReLU: ("", torch.relu, torch.relu_, nn.functional.relu, "relu", "relu_"),
    nn.LeakyReLU: ("negative_slope", nn.functional.leaky_relu, "leaky_relu"),
    nn.ELU: ("alpha", nn.functional.elu, "elu"),
    nn.GELU: ("approximate", nn.functional.gelu, "gelu"),
    nn.SiLU: ("", nn.functional.silu, "silu"),
    nn.Tanh: ("", torch.tanh, nn.functional.tanh, "tanh"),
    nn.Sigmoid: ("", torch.sigmoid, nn.functional.sigmoid, "sigmoid"),
}
ACTIVATIONS = {form: kind for kind, (_, *forms) in FORMS.items() for form in (kind, *forms)}
RESHAPES = (torch.flatten, torch.reshape, "flatten", "view", "reshape", "contiguous", nn.Flatten)
LAYERS = (nn.Linear, *FORMS, nn.Flatten, nn.Identity, nn.Sequential, nn.ModuleList, nn.ModuleDict)
#: The attributes and the values that a `forward` may name.
WORDS = {*ACTIVATIONS, *RESHAPES, "size", "shape", "in_features", "children", "values", "nn", "functional"}
VALUES = (*ACTIVATIONS, *RESHAPES, torch, nn, nn.functional, len, range, enumerate, zip, list)
VOCABULARY = Vocabulary(WORDS, lambda value: any(value is known for known in VALUES))
#: The names of the layers in order, and the activations between them.
Stack = tuple[list[str], list[Activation]]


def weight_and_bias(layer: str) -> tuple[str, str]:
    """Their names in the `state_dict`. A model that is one Linear layer has the empty name."""
    return f"{layer}.weight".lstrip("."), f"{layer}.bias".lstrip(".")


def linear_stack(module: nn.Module, shape: tuple[int, ...]) -> list[str] | None:
    """The layers of a stack whose activations are all ReLU."""
    layers, activations = find_stack(module, shape) or (None, [])
    return layers if all(kind == "ReLU" for kind, _ in activations) else None


def find_stack(module: nn.Module, shape: tuple[int, ...]) -> Stack | None:
    """None if the model may do anything else, in either mode."""
    if list(module.buffers()) or not all(map(_is_plain, module.modules())):
        return None
    if type(module) is nn.Linear:
        return ([""], []) if shape == (module.in_features,) else None
    stack, again = (_trace(module.train(mode)) for mode in (False, True))
    layers = stack[0] if stack and stack == again else []
    if not layers or not len(list(module.parameters())) / 2 == len(layers) == len({*layers}):
        return None
    weight = module.get_parameter(weight_and_bias(layers[0])[0])
    flat = weight.shape[1] == math.prod(shape) and module(weight.new_zeros(3, *shape)).shape[:-1] == (3,)
    return stack if flat else None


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


def _trace(module: nn.Module) -> Stack | None:
    try:
        first, *nodes, last = fx.Tracer().trace(module).nodes
    except Exception:  # it branches on its input. Tracing computes nothing, so no device can fail here.
        return None
    current, layers, activations, pattern = first, [], [], ""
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
        elif action in ACTIVATIONS and (found := _activation(ACTIVATIONS[action], node, module)):
            activations.append(found)
            pattern += "r"
        elif action is not nn.Identity and (action not in RESHAPES or pattern):
            return None
    alternates = pattern == "r".join("L" * len(layers))
    return (layers, activations) if last.args[0] is current and alternates else None


def _activation(kind: Any, node: fx.Node, module: nn.Module) -> Activation | None:
    """A function takes the same options as its layer."""
    try:
        is_layer = node.op == "call_module"
        layer = module.get_submodule(str(node.target)) if is_layer else kind(*node.args[1:], **node.kwargs)
    except TypeError:
        return None
    option = getattr(layer, FORMS[kind][0], None)
    return (kind.__name__, option) if isinstance(option, int | float | str | None) else None


def _asks_size(node: fx.Node) -> bool:
    """`x.size(0)` or `x.shape[0]`, as in `x.view(x.size(0), -1)`."""
    if getattr(node.target, "__name__", "") == "getitem":
        return isinstance(node.args[0], fx.Node) and _asks_size(node.args[0])
    return (node.op, node.target) == ("call_method", "size") or (
        node.target is getattr and str(node.args[1]) == "shape"
    )
