"""Adam, AdamW and SGD through the compiled update, which spares each step `torch.optim`'s bookkeeping."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.core.training import kernels
from waflnet.core.training.settings import Hyperparameters

#: `torch.optim`'s names for the first and the second moment.
MOMENTS = {"Adam": ("exp_avg", "exp_avg_sq"), "AdamW": ("exp_avg", "exp_avg_sq"), "SGD": ("momentum_buffer",)}


def coefficients(settings: Hyperparameters, step: int, lr: float, pull: float = 0, keep: float = 0) -> Array:
    """The `numbers` of `kernels.move` for the step with this number, counted from 1."""
    decay, (beta1, beta2) = settings.weight_decay, settings.betas
    if settings.name == "SGD":
        return np.array((lr, decay, settings.momentum, pull, keep, settings.nesterov, *[0] * 7), np.float32)
    decay, shrink = (0, 1 - lr * decay) if settings.name == "AdamW" else (decay, 1)
    adam = 1, shrink, 1 - beta1, beta2, 1 - beta2, 1 / math.sqrt(1 - beta2**step), settings.eps
    return np.array((lr / (1 - beta1**step), decay, 0, pull, keep, 0, *adam), np.float32)


def clip_norm(gradients: list[Array], limit: float) -> None:
    """`torch.nn.utils.clip_grad_norm_` for flat arrays."""
    with np.errstate(all="ignore"):
        factor = limit / (math.sqrt(sum(float(each @ each) for each in gradients)) + 1e-6)
        for gradient in gradients if not factor >= 1 else ():
            gradient *= factor


class FusedOptimizer:
    """The part of `torch.optim.Optimizer` that the autograd step uses, for float32 weights on the CPU."""

    def __init__(self, parameters: list[Tensor], settings: Hyperparameters, clip: float | None) -> None:
        self._parameters, self._settings, self._clip = parameters, settings, clip
        self.param_groups: list[dict[str, Any]] = [{"params": parameters, "lr": settings.lr}]
        self._steps = [0] * len(parameters)
        self._moments = [torch.from_numpy(kernels.blank(2, parameter.numel())) for parameter in parameters]
        self._rows = [tuple(moments.numpy()) for moments in self._moments]
        self._weights: list[tuple[int, Any]] = [(-1, None)] * len(parameters)
        #: A correction's pull and keep (see `as_terms`), and its offset by the index of each parameter.
        self.terms: tuple[float, ...] = ()
        self.offsets: dict[int, Array] = {}

    def step(self) -> None:
        gradients: dict[int, Array] = {}
        for index, parameter in enumerate(self._parameters):
            if (gradient := parameter.grad) is not None:
                gradients[index] = (gradient.to_dense() if gradient.is_sparse else gradient).numpy().ravel()
            elif index in self.offsets:
                gradients[index] = np.zeros_like(self.offsets[index])
        if self._clip:
            clip_norm([*gradients.values()], self._clip)
        last, lr = None, self.param_groups[0]["lr"]
        for index, flat in gradients.items():
            self._steps[index] += 1
            step, terms = self._steps[index], self.terms if index in self.offsets else ()
            if (step, terms) != last:
                last, numbers = (step, terms), coefficients(self._settings, step, lr, *terms)
            weight, (first, second) = self._weight(index), self._rows[index]
            kernels.update(flat, weight, first, second, self.offsets.get(index, weight), numbers)

    def _weight(self, index: int) -> Array:
        parameter = self._parameters[index]
        if parameter.data_ptr() != self._weights[index][0]:  # a model may replace a parameter's `data`
            self._weights[index] = parameter.data_ptr(), parameter.detach().numpy().reshape(-1, copy=False)
        weight: Array = self._weights[index][1]
        return weight

    def state_dict(self) -> dict[str, Any]:
        return {"state": {"steps": self._steps, "moments": self._moments}}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        state = stored["state"]
        if "moments" in state:
            self._steps = state["steps"]
            for own, moments in zip(self._moments, state["moments"], strict=True):
                own.copy_(moments)
            return
        for index, kept in state.items():  # `torch.optim`'s, from a participant that trained on a GPU
            self._steps[index] = int(kept.get("step", 0))
            for own, name in zip(self._moments[index], MOMENTS[self._settings.name], strict=False):
                if kept.get(name) is not None:
                    own.copy_(kept[name].flatten())


def for_torch(state: dict[str, Any], parameters: Sequence[Tensor], name: str) -> dict[int, dict[str, Tensor]]:
    """A `FusedOptimizer`'s state as `torch.optim` keeps it, for a participant that goes on on a GPU."""
    return {
        index: dict(zip(MOMENTS[name], state["moments"][index].view(2, *parameter.shape), strict=False))
        | {"step": torch.tensor(float(state["steps"][index]))}
        for index, parameter in enumerate(parameters)
    }
