"""Which step trains a model. It follows from structure and data, never from a timing, so runs repeat."""

import numpy as np
import torch
from pydantic import ValidationError
from torch import nn

from waflnet.core.data.store import Samples
from waflnet.core.scenario import Training
from waflnet.core.tasks import Classification, Task
from waflnet.core.training.optimizers import optimizer_options
from waflnet.core.training.settings import Hyperparameters, StepChoice
from waflnet.core.training.structure import linear_stack, weight_and_bias
from waflnet.core.training.swaps import has_convolutions

#: Skipping zeros beats a dense product below this share of non-zero inputs, while the first layer's
#: weights fit the cache. `benchmarks/steps.py` measures both.
SPARSE_BELOW = 0.55
SPARSE_WEIGHTS = 260_000


def choose_step(
    module: nn.Module, training: Training, samples: Samples, task: Task | None = None
) -> StepChoice:
    choice = _for_layers(module, training, samples, task)
    choice.convolutions = training.step != "autograd" and has_convolutions(module)
    return choice


def _for_layers(module: nn.Module, training: Training, samples: Samples, task: Task | None) -> StepChoice:
    plain = all(p.dtype == torch.float32 and p.is_contiguous() for p in module.parameters())
    own_loop = task is not None and task.overrides("train")  # it gets a real `torch.optim.Optimizer`
    if training.step == "autograd" or own_loop or not plain or not (fused := _fused(training)):
        return StepChoice()
    # The accelerated step knows one loss: plain cross-entropy of a label for each row of an array.
    labelled = samples.plain and samples.y.ndim == 1 and not training.local
    if not labelled or (task and (type(task) is not Classification or task.class_weights)):
        return StepChoice(fused=fused)
    layers = linear_stack(module, samples.shape)
    if not layers or len(module.get_parameter(weight_and_bias(layers[-1])[1])) == 1:
        return StepChoice(fused=fused)
    density = np.mean(samples[:: max(1, len(samples) // 256)].x != 0)
    small = module.get_parameter(weight_and_bias(layers[0])[0]).numel() <= SPARSE_WEIGHTS
    return StepChoice(fused=fused, layers=layers, sparse=bool(density < SPARSE_BELOW and small))


def _fused(training: Training) -> Hyperparameters | None:
    """Other optimizers, other options and odd values go to `torch.optim`."""
    kind, options = optimizer_options(training)
    if kind not in (torch.optim.Adam, torch.optim.SGD):
        return None
    try:
        return Hyperparameters.model_validate({"name": kind.__name__} | options)
    except ValidationError:
        return None
