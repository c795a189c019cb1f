"""The gradients of the two most common losses, written out. They cost a tenth of what autograd's do."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, cast

import numpy as np
import torch
from torch import nn
from torch.autograd.graph import _engine_run_backward

from waflnet.core.data.store import Array
from waflnet.core.tasks import Classification, Task
from waflnet.core.tasks.supervised import Supervised
from waflnet.core.training import kernels

#: For more logits in a batch, torch's cross-entropy is the faster.
FEW_LOGITS = 8192


class LossGradient:
    def __init__(self, task: Task, width: int) -> None:
        """For a model with so many outputs. A subclass of a task may have another loss, so none counts."""
        self._width = width
        self._weights: Array | None = None
        if type(task) is Classification and width > 1:
            weights = task._weights(ones := torch.ones(width, dtype=torch.float32), False)
            self._weights = (ones if weights is None else weights).numpy()
        self._squared = _is_regression(task) and vars(task)["_loss"] == "mse"

    def __call__(self, outputs: Array, y: Array, error: Array) -> bool:
        """Whether it knows the loss of these targets. If so, the first columns of `error` are filled in."""
        count, size = len(outputs), len(outputs) * self._width
        if self._weights is not None and y.shape == (count,) and y.dtype == np.int64 and size <= FEW_LOGITS:
            return kernels.cross_entropy_gradient(outputs, np.ascontiguousarray(y), self._weights, error)
        if self._squared and y.size == size:
            np.subtract(outputs[:, : self._width], y.reshape(count, -1), out=error[:, : self._width])
            error *= 2 / size
            return True
        return False


def training_loop(task: Task) -> Callable[..., None]:
    """The task's `train`, where autograd starts at the model's outputs if the loss's gradient is known."""
    if not (type(task) is Classification or _is_regression(task)):
        return task.train
    supervised, for_width = cast(Supervised, task), cache(partial(LossGradient, task))

    def train(model: nn.Module, batches: Iterable[Any], optimizer: Any) -> None:
        for batch in batches:
            optimizer.zero_grad()
            outputs, target, known = task.predict(model, batch), batch[1], False
            plain = type(outputs) is torch.Tensor and outputs.dtype is torch.float32
            if plain and outputs.ndim in (1, 2) and target.element_size() >= 4:
                error = torch.empty(outputs.shape, dtype=torch.float32)
                table = np.ascontiguousarray(outputs.detach().numpy()).reshape(len(outputs), -1)
                known = for_width(table.shape[1])(table, target.numpy(), error.numpy().reshape(table.shape))
            if known:  # `outputs.backward(error)`, which would import SymPy to compare their shapes
                _engine_run_backward((outputs,), (error,), False, False, (), True, accumulate_grad=True)
            else:
                supervised.criterion(outputs, target).backward()
            optimizer.step()

    return train


def _is_regression(task: Task) -> bool:
    return type(task).__module__ == "waflnet.core.tasks.regression"  # importing it takes a second
