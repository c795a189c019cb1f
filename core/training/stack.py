"""The accelerated step, for stacks of Linear layers and activations: autograd's mathematics, written out.

Dense products go to NumPy's BLAS. Where most inputs are zero, the first layer skips them.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from waflnet.core.data.store import Array, Samples
from waflnet.core.layout import Layout
from waflnet.core.tasks import Classification, Task
from waflnet.core.training import kernels, sparse
from waflnet.core.training.fused_optimizer import clip_norm, coefficients
from waflnet.core.training.kernels import blank, round_up
from waflnet.core.training.losses import LossGradient
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.step import Correction, as_terms
from waflnet.core.training.structure import weight_and_bias

PREDICT_BATCH = 128
#: A task is given the stack's outputs as the inputs of this model.
OUTPUTS = nn.Identity()


@dataclass
class Layer:
    """Views into one of the step's buffers. Weights are stored as (inputs, outputs)."""

    weight: Array
    bias: Array


class StackStep:
    def __init__(self, choice: StepChoice, layout: Layout, task: Task, clip: float | None) -> None:
        assert choice.fused
        self._layout, self._task, self._clip = layout, task, clip
        self._settings, self._sparse = choice.fused, choice.sparse
        names = [weight_and_bias(layer) for layer in choice.layers]
        #: Each layer's outputs and inputs, and the places of its weight and its bias in a vector.
        self._places: list[tuple[Any, ...]] = [
            (*layout.template[w].shape, layout.slices[w], layout.slices[b]) for w, b in names
        ]
        self._classes = self._places[-1][0]
        self._widths = [self._places[0][1], *(place[0] for place in self._places)]
        if self._sparse:  # the added units stay at zero, since their gradients are zero
            self._widths[1] = round_up(self._widths[1], sparse.BLOCK)
        self._size = sum(round_up((inputs + 1) * outputs, 16) for inputs, outputs in pairwise(self._widths))
        self._theta, self._gradient = blank(self._size), blank(self._size)
        self._layers, self._gradients = self._views(self._theta), self._views(self._gradient)
        self._loss_gradient = LossGradient(task, self._classes)
        #: By the layer before it, each activation that is left to torch, and what it gave last.
        self._activations = {
            index: getattr(nn, kind)(*[] if option is None else [option])
            for index, (kind, option) in enumerate(choice.activations)
            if kind != "ReLU"
        }
        self._activated: dict[int, Any] = {}
        self._steps = self.updates = 0
        self._outputs: list[Array] = []
        self._errors: list[Array] = []

    @cached_property
    def _moments(self) -> list[Array]:
        return [blank(self._size), blank(self._size)]

    @cached_property
    def _offset(self) -> Array:
        """What `kernels.move` needs of a correction."""
        return blank(self._size)

    def train(
        self, vector: Tensor, batches: Iterable[Samples], correction: Correction | None, share: float
    ) -> Tensor:
        self._load(vector, self._layers)
        offset = self._offset if correction else self._theta
        offsets = self._views(offset) if correction else []
        pull, keep = -1.0 if correction and not self._clip else 0.0, 0.0
        if pull and (terms := as_terms(correction)):
            pull, keep, correction = terms[0], terms[1], None
            self._load(terms[2], offsets)
        # Unless its norm is needed, the first layer's gradient goes straight into the update.
        done = self._layers[0].weight.size if self._sparse and not self._clip else 0
        theta, first, second = self._theta, *self._moments
        rest = [array[done:] for array in (self._gradient, theta, first, second, offset)]
        with np.errstate(all="ignore"):
            for batch in batches:
                self._steps, self.updates = self._steps + 1, self.updates + 1
                numbers = coefficients(self._settings, self._steps, self._settings.lr * share, pull, keep)
                if correction:
                    self._load(correction(self._vector()), offsets)
                outputs = self._forward(batch)
                x, error = outputs[0], self._backward(outputs, batch.y)
                if done:
                    sparse.update(x, self._marks, error, theta, first, second, offset, numbers)
                elif self._sparse:
                    sparse.gradient(x, self._marks, error, self._gradients[0].weight, sparse.NO_TILE)
                else:
                    np.dot(x.T, error, out=self._gradients[0].weight)
                if self._clip:
                    if correction:
                        self._gradient += offset
                    clip_norm([self._gradient], self._clip)
                kernels.update(*rest, numbers)  # type: ignore[call-arg]
        return self._vector()

    def predict(self, vector: Tensor, samples: Samples) -> Tensor:
        self._load(vector, self._layers)
        outputs = np.empty((len(samples), self._classes), np.float32)
        with np.errstate(all="ignore"):
            for start in range(0, len(samples), PREDICT_BATCH):
                part = slice(start, start + PREDICT_BATCH)
                outputs[part] = self._forward(samples[part])[-1][:, : self._classes]
        if isinstance(self._task, Classification) and self._classes > 1:
            return torch.from_numpy(outputs)
        return self._task.predict(OUTPUTS, (torch.from_numpy(outputs), torch.tensor(samples.y)))

    def optimizer_state(self) -> dict[str, Any]:
        return {"steps": self._steps, "moments": [torch.from_numpy(moment) for moment in self._moments]}

    def restore(self, state: dict[str, Any]) -> None:
        self._steps = self.updates = state["steps"]
        for moment, stored in zip(self._moments, state["moments"], strict=True):
            moment[:] = stored.numpy()

    def _forward(self, batch: Samples) -> list[Array]:
        """The input and every layer's output."""
        if not self._outputs or len(self._outputs[0]) != len(batch):
            self._outputs = [blank(len(batch), width) for width in self._widths]
            self._errors = [blank(len(batch), width) for width in self._widths[1:]]
            self._marks = sparse.marks_for(self._outputs[0])
        outputs = self._outputs
        kernels.read_inputs(batch, x := outputs[0])
        for index, layer in enumerate(self._layers):
            if index == 0 and self._sparse:
                sparse.mark(x, self._marks)
                sparse.forward(x, self._marks, layer.weight, sparse.NO_BIAS, outputs[1], sparse.NO_TILE)
            else:
                np.dot(outputs[index], layer.weight, out=outputs[index + 1])
            other = self._activations.get(index)
            kernels.activate(outputs[index + 1], layer.bias, not other and layer is not self._layers[-1])
            if other:
                units = outputs[index + 1][:, : self._places[index][0]]
                with torch.enable_grad():
                    self._activated[index] = other(torch.from_numpy(units.copy()).requires_grad_())
                units[:] = self._activated[index].detach().numpy()
        return outputs

    def _backward(self, outputs: list[Array], y: Array) -> Array:
        """Fill in every gradient but the first layer's weights', and return that layer's error."""
        errors, gradients = self._errors, self._gradients
        if not self._loss_gradient(outputs[-1], y, errors[-1]):  # autograd differentiates any other loss
            last = torch.from_numpy(outputs[-1][:, : self._classes]).requires_grad_()
            with torch.enable_grad():
                loss = self._task.loss(OUTPUTS, (last, torch.tensor(y)))
            errors[-1][:, : self._classes] = torch.autograd.grad(loss, last)[0].numpy()
        kernels.sum_columns(errors[-1], gradients[-1].bias)
        for index in range(len(errors) - 1, 0, -1):
            np.dot(outputs[index].T, errors[index], out=gradients[index].weight)
            np.dot(errors[index], self._layers[index].weight.T, out=errors[index - 1])
            if index - 1 in self._activated:  # torch's own backward step, without its engine
                units = errors[index - 1][:, : self._places[index - 1][0]]
                with torch.no_grad():
                    units[:] = self._activated.pop(index - 1).grad_fn(torch.from_numpy(units)).numpy()
                kernels.sum_columns(errors[index - 1], gradients[index - 1].bias)
            else:
                kernels.relu_gradient(outputs[index], errors[index - 1], gradients[index - 1].bias)
        return errors[0]

    def _views(self, buffer: Array) -> list[Layer]:
        layers, start = [], 0
        for inputs, outputs in pairwise(self._widths):
            table = buffer[start : start + (inputs + 1) * outputs].reshape(-1, outputs)
            layers.append(Layer(table[:-1], table[-1]))
            start += round_up(table.size, 16)
        return layers

    def _load(self, vector: Tensor, layers: list[Layer]) -> None:
        flat = np.ascontiguousarray(vector.numpy(force=True), np.float32)
        for layer, (outputs, inputs, weight, bias) in zip(layers, self._places, strict=True):
            kernels.transpose(flat[weight].reshape(outputs, inputs), layer.weight)
            layer.bias[:outputs] = flat[bias]

    def _vector(self) -> Tensor:
        flat = (vector := torch.empty(self._layout.size, dtype=torch.float32)).numpy()
        for layer, (outputs, inputs, weight, bias) in zip(self._layers, self._places, strict=True):
            kernels.transpose(layer.weight[:inputs, :outputs], flat[weight].reshape(outputs, inputs))
            flat[bias] = layer.bias[:outputs]
        return vector
