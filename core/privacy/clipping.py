"""The sum of the samples' gradients, each clipped to one norm. Both functions give the same sum.

A sample's gradient is that of the task's loss on a batch that holds this sample alone.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from opacus import GradSampleModuleFastGradientClipping
from torch import Tensor, nn

from waflnet.core.data.store import Samples
from waflnet.core.tasks import Classification
from waflnet.core.tasks.supervised import Supervised
from waflnet.core.training.trainer import Trainer

#: What Opacus adds to a norm before it divides by it.
TINY = 1e-6


def trainable(module: nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def one_by_one(trainer: Trainer, samples: Samples, clip: float) -> Sequence[Tensor]:
    """A backward pass for each sample. It holds for any model and loss, since samples never meet."""
    parameters = trainable(trainer.module)
    sums = [torch.zeros_like(p, dtype=torch.promote_types(p.dtype, torch.float32)) for p in parameters]
    for row in range(len(samples)):
        loss = trainer.task.loss(trainer.module, trainer.batch(samples[row : row + 1]))
        found = torch.autograd.grad(loss, parameters, materialize_grads=True)
        parts = [part.to_dense().to(total.dtype) for part, total in zip(found, sums, strict=True)]
        factor = (clip / (nn.utils.get_total_norm(parts) + TINY)).clamp(max=1)
        for total, part in zip(sums, parts, strict=True):
            total.addcmul_(part, factor)
    return sums


@contextmanager
def ghost(trainer: Trainer, clip: float) -> Iterator[Callable[[Samples], Sequence[Tensor]]]:
    """Opacus's ghost clipping: one backward pass finds each sample's norm, and a second the clipped sum."""
    task, parameters = trainer.task, trainable(trainer.module)
    assert isinstance(task, Supervised)
    # The first pass need only reach each layer, and a bias's gradient is the cheaper one.
    layers = [part for part in trainer.module.modules() if type(part) in (nn.Linear, nn.Conv2d)]
    spared = {part.weight for part in layers if part.bias is not None and part.bias.requires_grad}
    reached = [parameter for parameter in parameters if parameter not in spared]

    def clipped_sum(samples: Samples) -> Sequence[Tensor]:
        batch = trainer.batch(samples)
        opacus.enable_hooks()
        losses = _losses(task, task.predict(trainer.module, batch), batch[1])
        torch.autograd.grad(losses.sum(), reached, retain_graph=True)
        opacus.disable_hooks()
        return torch.autograd.grad(losses, parameters, opacus.get_clipping_coef())

    with _measuring_norms(trainer.module, clip) as opacus:
        opacus.disable_hooks()
        yield clipped_sum


def _losses(task: Supervised, predicted: Tensor, target: Tensor) -> Tensor:
    if type(task) is Classification and target.ndim == 1:  # the same, several times faster
        return nn.functional.cross_entropy(predicted, target, reduction="none")
    return torch.stack([*map(task.criterion, predicted.split(1), target.split(1))])


@contextmanager
def _measuring_norms(module: nn.Module, clip: float) -> Iterator[Any]:
    """Nothing of Opacus stays on the model, where a checkpoint would take it for the user's."""
    before = {part: {*vars(part)} for part in module.modules()}
    opacus = GradSampleModuleFastGradientClipping(module, loss_reduction="sum", max_grad_norm=clip)
    # Its norms are wrong for a convolution whose input has the channels last in memory.
    convolutions = (part for part in before if isinstance(part, nn.Conv2d))
    hooks = [part.register_forward_pre_hook(lambda _, x: x[0].contiguous()) for part in convolutions]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook")  # the inputs need no gradient
            yield opacus
    finally:
        opacus.to_standard_module()
        for hook in hooks:
            hook.remove()
        for part, names in before.items():
            for name in {"activations", "max_batch_len"} - names:
                vars(part).pop(name, None)
