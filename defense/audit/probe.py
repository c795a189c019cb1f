"""Tries models on a few of the receiver's own samples."""

import math

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.partitions import balanced_draw
from waflnet.core.data.store import Samples
from waflnet.core.tasks.supervised import Supervised
from waflnet.core.training.trainer import Trainer
from waflnet.defense.audit.doubts import TINY


class Probe:
    """For classification and regression. Of any other task, only the loss is known to mean something.

    Outputs have a row for each sample. Those of several models may be stacked, and are then measured at once.
    """

    def __init__(self, trainer: Trainer, samples: Samples, own: Tensor) -> None:
        task = trainer.task
        assert isinstance(task, Supervised)
        self._trainer, self._task, self._samples = trainer, task, samples
        self._targets, self._has_classes = torch.tensor(samples.y), _has_classes(trainer, samples)
        predicted = trainer.predict(own, samples)
        #: The outputs of the receiver's model, and the shape in which the task takes them.
        self.own, self._shape = self._rows(predicted), predicted.shape
        #: For the usual losses, these are the labels: one-hot rows, or the numbers to predict.
        self._labels = centered(self.descent(torch.zeros_like(self.own))).flatten()
        #: In how many independent ways the labels of these samples differ.
        self.dimensions = len(np.unique(samples.y)) - 1 if self._has_classes else self.own.shape[1]

    @staticmethod
    def suits(trainer: Trainer) -> bool:
        return isinstance(trainer.task, Supervised) and trainer.task.wants != "any"

    def outputs(self, model: Tensor) -> Tensor:
        return self._rows(self._trainer.predict(model, self._samples))

    def _rows(self, outputs: Tensor) -> Tensor:
        """A number that is added to all of a sample's logits means nothing, and is taken out."""
        outputs = outputs - outputs.mean(-1, keepdim=True) if self._has_classes else outputs
        return outputs.reshape(len(outputs), -1)

    def descent(self, outputs: Tensor) -> Tensor:
        """The change of the outputs that lowers the task's loss fastest."""
        with torch.enable_grad():
            outputs = outputs.detach().requires_grad_()
            losses = [self._task.criterion(each, self._targets) for each in outputs.reshape(-1, *self._shape)]
            return -torch.autograd.grad(losses, outputs)[0]

    def fall(self, change: Tensor) -> Tensor:
        """How much each sample's loss falls if the receiver's outputs change so, by the midpoint rule."""
        return gains(change, self.descent(self.own + change / 2))

    def correlation(self, outputs: Tensor) -> Tensor:
        """With the labels. A sender with skewed data favors some classes, so each one's mean is taken out."""
        return torch.cosine_similarity(centered(outputs).flatten(-2), self._labels, -1, TINY)


def draw(trainer: Trainer, data: Samples, count: int, rng: np.random.Generator) -> Samples:
    """With the classes as even as they can be, since the rare ones tell most about a sender."""
    if _has_classes(trainer, data) and data.y.ndim == 1:
        return data[balanced_draw(data.y, count, rng)]
    return data[rng.permutation(len(data))[:count]]


def _has_classes(trainer: Trainer, samples: Samples) -> bool:
    return Probe.suits(trainer) and trainer.task.wants == "classes" and samples.y.dtype.kind != "f"


def gains(change: Tensor, descent: Tensor) -> Tensor:
    """How much a change of the outputs lowers each sample's loss, to first order."""
    return (change * descent).sum(-1)


def centered(outputs: Tensor) -> Tensor:
    return outputs - outputs.mean(-2, keepdim=True)


def length(values: Tensor) -> float:
    """Infinite where a value is not finite."""
    return math.inf if math.isnan(norm := float(torch.linalg.vector_norm(values))) else norm


def standard_errors(values: Tensor) -> Tensor:
    """Each row's mean over its standard error: Student's t. It is 0 where that is not defined."""
    if (count := values.shape[-1]) < 2:
        return torch.zeros(values.shape[:-1])
    return (values.mean(-1) / (values.std(-1) + TINY) * math.sqrt(count)).nan_to_num()
