"""A `state_dict` as one flat vector, and back."""

import cmath
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from waflnet.core.errors import InputError, suggest
from waflnet.core.flat_state import FlatState, describe

State = Mapping[str, Tensor]


class Layout:
    """The names, shapes and dtypes of a model, and where each tensor lies in its vector.

    The vector holds what learning changes. Integer and boolean buffers, frozen weights, constants
    such as a mask of −∞, and what `local` names are neither sent nor mixed. Tied weights count once.
    """

    def __init__(self, module: nn.Module, local: Sequence[str] = ()) -> None:
        self._module = module
        self.template: dict[str, Tensor] = {}
        self.slices: dict[str, slice] = {}
        self._distinct: list[str] = []
        self.frozen: list[str] = []
        self.size = 0
        places: dict[int, slice] = {}
        state = module.state_dict(keep_vars=True)
        kept = {id(state[name]) for pattern in local for name in _matching(module, pattern)}
        for name, tensor in state.items():
            self.template[name] = tensor.detach()
            if isinstance(tensor, nn.Parameter) and not tensor.requires_grad:
                self.frozen.append(name)
            elif id(tensor) not in kept and tensor.is_floating_point() and is_finite(tensor.detach()):
                if id(tensor) not in places:
                    places[id(tensor)] = slice(self.size, self.size + tensor.numel())
                    self._distinct.append(name)
                    self.size += tensor.numel()
                self.slices[name] = places[id(tensor)]
        #: Where the vector holds buffers, such as BatchNorm's statistics.
        self.buffers = [self.slices[name] for name, _ in module.named_buffers() if name in self.slices]
        wide = any(self.template[name].dtype == torch.float64 for name in self.slices)
        self.dtype = torch.float64 if wide else torch.float32
        self.nbytes = sum(tensor.nbytes for tensor in self.template.values())
        self._description = describe({name: self.template[name] for name in self._distinct})
        #: Whether `tensor` changes nothing, so that a vector can travel as it is.
        self._is_plain = all(
            self.template[name].dtype == self.dtype and not name.endswith("running_var")
            for name in self._distinct
        )

    def flatten(self, state: State, out: Tensor | None = None) -> Tensor:
        """The vector of a `state_dict`."""
        if (vector := self._vector_in(state)) is not None:
            return vector.clone() if out is None else out.copy_(vector)
        parts = [state[name].detach().reshape(-1).to("cpu", self.dtype) for name in self._distinct]
        return torch.cat(parts, out=out)

    def view(self, vector: Tensor, name: str) -> Tensor:
        """One tensor of the vector, sharing its memory."""
        if name not in self.slices:
            raise KeyError(f"the model's vector has no tensor {name!r}. {suggest(name, self.slices)}")
        return vector[self.slices[name]].view(self.template[name].shape)

    def unflatten(self, vector: Tensor) -> dict[str, Tensor]:
        """A whole `state_dict`, which may share memory with the vector."""
        return {
            name: self.tensor(vector, name) if name in self.slices else own.to("cpu", copy=True)
            for name, own in self._module.state_dict().items()
        }

    def tensor(self, vector: Tensor, name: str) -> Tensor:
        """As the model holds it: in its own dtype, and a running variance not below 0."""
        tensor = self.view(vector, name).to(self.template[name].dtype)
        return tensor.clamp(min=0) if name.endswith("running_var") else tensor

    def tensors(self, model: Tensor | State) -> State:
        """What travels of a vector or a `state_dict`. What does not fit is left for the receiver to find."""
        if isinstance(model, Tensor):
            if self._is_plain and model.dtype == self.dtype and model.shape == (self.size,):
                return FlatState(model, self._description)
            return {name: self.tensor(model, name) for name in self._distinct}
        unsent = self.template.keys() - self._distinct
        return {name: t for name, t in model.items() if name not in unsent or self._misfit(name, t)}

    def misfit(self, state: State) -> str | None:
        """Why a model cannot be mixed with this one, or None if it can. It may hold what need not travel."""
        if (vector := self._vector_in(state)) is not None and is_finite(vector):
            return None
        required = set(self._distinct)
        for name in self.template:
            if name not in state and name in required:
                return f"{name} is missing"
            if name in state and (problem := self._misfit(name, state[name])):
                return problem
        extra = len(state.keys() - self.template.keys())
        return f"it has {extra} unknown tensors" if extra else None

    def _vector_in(self, state: State) -> Tensor | None:
        if isinstance(state, FlatState) and state.description == self._description:
            return state.vector
        return None

    def _misfit(self, name: str, tensor: Tensor) -> str | None:
        own = self.template[name]
        if tensor.shape != own.shape:
            return f"{name} has shape {tuple(tensor.shape)}, not {tuple(own.shape)}"
        if tensor.dtype != own.dtype:
            return f"{name} is {tensor.dtype}, not {own.dtype}"
        return f"{name} is not finite" if name in self.slices and not is_finite(tensor) else None


def _matching(module: nn.Module, pattern: str) -> list[str]:
    """The tensors with such a name, or in a layer with such a name or class."""
    parts = dict(module.named_modules(remove_duplicate=False))
    layers = tuple(
        f"{name}.".lstrip(".")
        for name, part in parts.items()
        if fnmatchcase(name, pattern) or fnmatchcase(type(part).__name__, pattern)
    )
    if not (
        names := [
            name for name in module.state_dict() if name.startswith(layers) or fnmatchcase(name, pattern)
        ]
    ):
        known = [*filter(None, parts), *{type(part).__name__: 0 for part in parts.values()}]
        raise InputError(f"training.local: the model has no tensor in {pattern!r}. {suggest(pattern, known)}")
    return names


def is_finite(tensor: Tensor) -> bool:
    """A finite sum proves it in one cheap pass; only an overflow needs the full test."""
    return cmath.isfinite(tensor.sum().item()) or bool(tensor.isfinite().all())
