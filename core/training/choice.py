"""Which step trains a model. It follows from structure and data, never from a timing, so runs repeat."""

import numpy as np
import torch
from pydantic import ValidationError
from torch import nn

from waflnet.core.data.store import Samples
from waflnet.core.scenario import Training
from waflnet.core.tasks import Task
from waflnet.core.training.optimizers import optimizer_options
from waflnet.core.training.settings import SPARSE_BELOW, Hyperparameters, StepChoice
from waflnet.core.training.structure import linear_stack


def choose_step(
    module: nn.Module, training: Training, samples: Samples, task: Task | None = None
) -> StepChoice:
    plain = all(p.dtype == torch.float32 and p.is_contiguous() for p in module.parameters())
    if training.step == "autograd" or not plain:
        return StepChoice()
    own_loop = task is not None and task.overrides("train")  # it gets a real `torch.optim.Optimizer`
    fused = None if own_loop else _fused(training)
    # The accelerated step takes rows of an array, and a built-in loss of the outputs and the targets.
    known = task is None or (type(task).__module__.startswith("waflnet.") and task.wants in ("classes", "values"))
    if fused and known and samples.plain and not training.local and (layers := linear_stack(module, samples.shape)):
        density = np.mean(samples[:: max(1, len(samples) // 256)].x != 0)
        return StepChoice(fused=fused, layers=layers, sparse=bool(density < SPARSE_BELOW))
    return StepChoice(fused=fused, sparse=True)


def _fused(training: Training) -> Hyperparameters | None:
    """Other optimizers, other options and odd values go to `torch.optim`."""
    kind, options = optimizer_options(training)
    if kind not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        return None
    defaults = {"name": kind.__name__, "weight_decay": 0.01 if kind is torch.optim.AdamW else 0}
    try:
        return Hyperparameters.model_validate(defaults | options)
    except ValidationError:
        return None
