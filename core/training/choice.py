"""Which step trains a model. It follows from structure and data, never from a timing, so runs repeat."""

import numpy as np
import torch
from pydantic import ValidationError
from torch import nn

from waflnet.core.data.store import Samples
from waflnet.core.scenario import Training
from waflnet.core.tasks import Task
from waflnet.core.training.optimizers import optimizer_options
from waflnet.core.training.settings import Hyperparameters, StepChoice, sparse_below
from waflnet.core.training.structure import find_stack, weight_and_bias
from waflnet.core.training.swaps import gains_by_rewriting


def choose_step(
    module: nn.Module, training: Training, samples: Samples, task: Task | None = None
) -> StepChoice:
    choice = _for_layers(module, training, samples, task)
    choice.convolutions = training.step != "autograd" and gains_by_rewriting(module)
    return choice


def _for_layers(module: nn.Module, training: Training, samples: Samples, task: Task | None) -> StepChoice:
    plain = all(p.dtype == torch.float32 and p.is_contiguous() for p in module.parameters())
    if training.step == "autograd" or not plain:
        return StepChoice()
    own_loop = task is not None and task.overrides("train")  # it gets a real `torch.optim.Optimizer`
    fused = None if own_loop else _fused(training)
    stack = fused and _suits_a_stack(training, samples, task) and find_stack(module, samples.shape)
    if not stack:
        return StepChoice(fused=fused, sparse=True)
    layers, activations = stack[0], stack[1] if any(kind != "ReLU" for kind, _ in stack[1]) else []
    density = np.mean(samples[:: max(1, len(samples) // 256)].x != 0)
    width = len(module.get_parameter(weight_and_bias(layers[0])[0]))
    return StepChoice(
        fused=fused, layers=layers, activations=activations, sparse=bool(density < sparse_below(width))
    )


def _suits_a_stack(training: Training, samples: Samples, task: Task | None) -> bool:
    """The accelerated step takes rows of an array, and a built-in loss of the outputs and the targets."""
    built_in = type(task).__module__.startswith("waflnet.core.tasks.")
    known = task is None or (built_in and task.wants in ("classes", "values"))
    return known and samples.plain and not training.local


def _fused(training: Training) -> Hyperparameters | None:
    """Other optimizers, other options and odd values go to `torch.optim`."""
    kind, options = optimizer_options(training)
    if kind not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        return None
    defaults = {"name": kind.__name__, "weight_decay": 0.01 if kind is torch.optim.AdamW else 0}
    try:
        settings = Hyperparameters.model_validate(defaults | options)
    except ValidationError:
        return None
    return None if settings.nesterov and not settings.momentum else settings
