"""Refuses what DP-SGD cannot protect, and chooses how it clips."""

import inspect
from dataclasses import replace

import torch
from torch import nn

from waflnet.core.data.store import Samples
from waflnet.core.errors import InputError
from waflnet.core.scenario import Scenario
from waflnet.core.seeds import global_seed
from waflnet.core.tasks import Classification
from waflnet.core.tasks.supervised import Supervised
from waflnet.core.training.optimizers import optimizer_options
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.trainer import Trainer
from waflnet.defense.registry import uses_samples

#: So small that every sample of a trial is clipped, and a wrong norm shows.
TRIAL_CLIP = 1e-3


def _check(scenario: Scenario, trainer: Trainer) -> None:
    """ε holds only if a node's samples reach its model through the noisy gradients and in no other way."""
    task = trainer.task
    for name, part in trainer.module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm):
            raise InputError(
                f"the model's {name} is a BatchNorm, which mixes the samples of a batch: use GroupNorm or "
                "LayerNorm. A function of yours that returns `opacus.validators.ModuleValidator.fix(model)` "
                "replaces them all; name it as `model: file.py:function`"
            )
    if task.overrides("train"):
        raise InputError(
            f"dp-sgd takes the steps itself, but {type(task).__name__} has its own `train`: "
            "remove that method, and give it a `loss`"
        )
    if isinstance(task, Classification) and task.class_weights:
        raise InputError(
            "dp-sgd clips each sample's gradient by itself, which undoes task.class_weights: leave them out"
        )
    step = getattr(optimizer_options(scenario.training)[0], "step", lambda: None)
    if (closure := inspect.signature(step).parameters.get("closure")) and closure.default is closure.empty:
        raise InputError(
            f"{scenario.training.optimizer.kind} reads the loss itself, which has no noise: "
            "use another training.optimizer, such as sgd or adam"
        )
    if reading := [spec.kind for spec in scenario.gossip.defense if uses_samples([spec])]:
        raise InputError(
            f"the defense {reading[0]} tests models on a node's own samples, and ε does not cover what its "
            "verdicts give away: use it at the server, or choose another gossip.defense. "
            "A defense of yours that reads no samples says so with `uses_samples = False`"
        )


def private_trainer(scenario: Scenario, trainer: Trainer, choice: StepChoice, samples: Samples) -> Trainer:
    """For the same model. Its `choice` says whether Opacus's ghost clipping is right for that model."""
    _check(scenario, trainer)
    from waflnet.core.privacy.clipping import one_by_one
    from waflnet.core.privacy.trainer import PrivateTrainer

    assert scenario.privacy
    module, few = trainer.module.train(), samples[:: max(1, len(samples) // 5)][:5]
    start = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    with trainer.undone():
        one_by_one(trainer, few, TRIAL_CLIP)
        if changed := [name for name, now in module.state_dict().items() if not now.equal(start[name])]:
            raise InputError(
                f"the model's {changed[0]} changes as it sees samples, with no noise: "
                "use a layer that keeps no running statistics"
            )
        choice = StepChoice(fused=choice.fused, ghost=_ghost_agrees(trainer, few))
        module.load_state_dict(start)
    return PrivateTrainer(scenario.privacy, module, trainer.training, choice, trainer.task)


def _ghost_agrees(trainer: Trainer, few: Samples) -> bool:
    """Opacus fails, or is silently wrong, where samples meet in a batch or a weight is used twice."""
    from waflnet.core.privacy.clipping import ghost, one_by_one, trainable

    if not isinstance(trainer.task, Supervised) or trainer.task.overrides("loss", Supervised):
        return False
    for part in trainer.module.modules():
        part.training = not isinstance(part, nn.modules.dropout._DropoutNd)
    with global_seed(0):
        for parameter in trainable(trainer.module):  # weights of zero, as LoRA's, would hide gradients
            parameter.detach().add_(torch.randn_like(parameter), alpha=0.02)
        fixed = replace(few, form=few.form.model_copy(update={"augment": ()}))
        expected = one_by_one(trainer, fixed, TRIAL_CLIP)
        try:
            with ghost(trainer, TRIAL_CLIP) as at_once:
                found = at_once(fixed)
        except Exception:
            return False
    error = nn.utils.get_total_norm([a - b for a, b in zip(found, expected, strict=True)])
    return bool(error < 1e-4 * TRIAL_CLIP)
