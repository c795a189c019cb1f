"""A `state_dict` as one flat vector, and back."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from waflnet.core.errors import suggest

State = Mapping[str, Tensor]


class Layout:
    """The names, shapes and dtypes of a model, and where each tensor lies in its vector.

    The vector holds what learning changes. Integer and boolean buffers, frozen weights and constants
    such as a mask of −∞ travel with the model but stay out of the arithmetic. Tied weights count once.
    """

    def __init__(self, module: nn.Module) -> None:
        self.template: dict[str, Tensor] = {}
        self.slices: dict[str, slice] = {}
        self._distinct: list[str] = []
        self.size = 0
        places: dict[int, slice] = {}
        for name, tensor in module.state_dict(keep_vars=True).items():
            self.template[name] = tensor.detach()
            frozen = isinstance(tensor, nn.Parameter) and not tensor.requires_grad
            if tensor.is_floating_point() and not frozen and is_finite(tensor.detach()):
                if id(tensor) not in places:
                    places[id(tensor)] = slice(self.size, self.size + tensor.numel())
                    self._distinct.append(name)
                    self.size += tensor.numel()
                self.slices[name] = places[id(tensor)]
        wide = any(self.template[name].dtype == torch.float64 for name in self.slices)
        self.dtype = torch.float64 if wide else torch.float32
        self.nbytes = sum(tensor.nbytes for tensor in self.template.values())

    def flatten(self, state: State, out: Tensor | None = None) -> Tensor:
        parts = [state[name].detach().reshape(-1).to("cpu", self.dtype) for name in self._distinct]
        return torch.cat(parts, out=out)

    def view(self, vector: Tensor, name: str) -> Tensor:
        """One tensor of the vector, sharing its memory."""
        if name not in self.slices:
            raise KeyError(f"the model's vector has no tensor {name!r}. {suggest(name, self.slices)}")
        return vector[self.slices[name]].view(self.template[name].shape)

    def unflatten(self, vector: Tensor) -> dict[str, Tensor]:
        """A whole `state_dict`, which may share memory with the vector."""
        state = {}
        for name, own in self.template.items():
            if name not in self.slices:
                state[name] = own.to("cpu", copy=True)
                continue
            tensor = self.view(vector, name).to(own.dtype)
            state[name] = tensor.clamp(min=0) if name.endswith("running_var") else tensor
        return state

    def misfit(self, state: State) -> str | None:
        """Why a model cannot be mixed with this one, or None if it can."""
        for name, own in self.template.items():
            if name not in state:
                return f"{name} is missing"
            if state[name].shape != own.shape:
                return f"{name} has shape {tuple(state[name].shape)}, not {tuple(own.shape)}"
            if state[name].dtype != own.dtype:
                return f"{name} is {state[name].dtype}, not {own.dtype}"
            if name in self.slices and not is_finite(state[name]):
                return f"{name} is not finite"
        extra = len(state) - len(self.template)
        return f"it has {extra} unknown tensors" if extra else None


def is_finite(tensor: Tensor) -> bool:
    """A finite sum proves it in one cheap pass; only an overflow needs the full test."""
    return bool(tensor.sum().isfinite()) or bool(tensor.isfinite().all())
