"""The step that trains any `nn.Module` on any task with any optimizer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from waflnet.core.data.store import Samples
from waflnet.core.errors import InputError
from waflnet.core.layout import Layout
from waflnet.core.scenario import Training
from waflnet.core.scenario.sections.training import Schedule
from waflnet.core.tasks import Classification, Task
from waflnet.core.training.attributes import Attributes
from waflnet.core.training.batches import Batches, split
from waflnet.core.training.hooks import StepHooks
from waflnet.core.training.optimizers import build_optimizer
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.step import Correction, as_terms
from waflnet.core.training.swaps import find_swaps, swapped
from waflnet.core.training.turns import LARGE, turn

T = TypeVar("T")
#: Larger batches of a convolutional model no longer fit the cache.
PREDICT_BATCH = 64


class AutogradStep:
    def __init__(
        self,
        module: nn.Module,
        layout: Layout,
        task: Task,
        training: Training,
        choice: StepChoice,
        collate: Callable[..., Any],
        attributes: Attributes | None = None,
    ) -> None:
        self._module, self._layout, self._task, self._training = module, layout, task, training
        self._collate, self._attributes = collate, attributes
        self._names = {p: name for name, p in module.named_parameters() if p.requires_grad}
        choice = choice if next(iter(self._names)).is_cpu else StepChoice()
        self._turn = turn if layout.nbytes >= LARGE and next(iter(self._names)).is_cpu else nullcontext
        self._fused, self._swaps = choice.fused, find_swaps(module, choice)
        self._norms = [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        # Adam's ε underflows in half precision, so the optimizer works on float32 copies of such weights.
        self._halves: dict[Tensor, Any] = {p.detach().float(): p for p in self._names if p.element_size() < 4}
        masters = {half: master for master, half in self._halves.items()}
        self._parameters = [masters.get(p, p) for p in self._names]
        self._is_users = ":" in training.optimizer.kind
        self.updates = 0

    @cached_property
    def _loop(self) -> Callable[..., None]:
        if not self._fused:
            return self._task.train
        from waflnet.core.training.losses import training_loop

        return training_loop(self._task)

    @cached_property
    def _optimizer(self) -> Any:
        if self._fused:
            from waflnet.core.training.fused_optimizer import FusedOptimizer

            return FusedOptimizer(self._parameters, self._fused, self._training.clip)
        optimizer = build_optimizer(self._training, list(self._parameters))
        if self._attributes:
            self._attributes.watch_optimizer(optimizer, self._parameters, self._is_users)
        return optimizer

    def train(
        self,
        vector: Tensor,
        batches: Sequence[Samples],
        correction: Correction | None,
        share: float,
        loop: Callable[[Any], None] | None = None,
    ) -> Tensor:
        """`loop(optimizer)` stands in for the task's `train`."""
        self._load(vector, training=True)
        for master, half in self._halves.items():
            master.copy_(half.detach())
        before = partial(self._before_step, self._hand_over(correction))
        hooks = StepHooks(share, before, self._round_masters)
        loop = loop or partial(self._loop, self._module, Batches(batches, self._collate, self._sparing))
        with self._turn(), hooks.around(self._optimizer, self._parameters) as optimizer, swapped(self._swaps):
            loop(optimizer)
        self.updates += hooks.steps
        needs_steps = correction or self._training.clip or self._training.schedule != Schedule()
        if batches and needs_steps and not hooks.steps:
            raise InputError(
                "`clip`, `schedule` and an algorithm's corrections act on an optimizer's steps, "
                "and the task's `train` takes none"
            )
        self._module.zero_grad()
        return self._layout.flatten(self._state())

    def apply(self, vector: Tensor, samples: Samples, function: Callable[[nn.Module, Batches], T]) -> T:
        """Calls the function with the model in evaluation mode."""
        self._load(vector, training=False)
        # Another task's outputs may be large, as a language model's are.
        size = PREDICT_BATCH if isinstance(self._task, Classification) else self._training.batch_size
        with self._turn(), torch.no_grad(), swapped(self._swaps):
            return function(self._module, Batches(split(samples, size), partial(self._collate, train=False)))

    def predict(self, vector: Tensor, samples: Samples) -> Tensor:
        predict = self._task.predict
        return self.apply(
            vector, samples, lambda model, each: torch.cat([predict(model, b) for b in each])
        ).cpu()

    def optimizer_state(self) -> dict[str, Any]:
        """All of a user's optimizer is kept among the attributes."""
        optimizer = self._optimizer
        return {"autograd": {} if self._is_users else optimizer.state_dict()["state"]}

    def restore(self, state: dict[str, Any]) -> None:
        optimizer, stored = self._optimizer, state["autograd"]
        if "moments" in stored and not self._fused:
            from waflnet.core.training.fused_optimizer import for_torch

            stored = for_torch(stored, self._parameters, type(optimizer).__name__)
        if stored:
            optimizer.load_state_dict(optimizer.state_dict() | {"state": stored})

    def _hand_over(self, correction: Correction | None) -> Correction | None:
        """Gives the compiled update a correction that it can apply, and returns any other."""
        if not self._fused:
            return correction
        optimizer, slices = self._optimizer, self._layout.slices
        optimizer.offsets = {}
        if self._training.clip or not (terms := as_terms(correction)):
            return correction
        offset = np.ascontiguousarray(terms[2].numpy(force=True), np.float32).reshape(self._layout.size)
        optimizer.terms = terms[:2]
        optimizer.offsets = {
            i: offset[slices[name]] for i, name in enumerate(self._names.values()) if name in slices
        }
        return None

    def _before_step(self, correction: Correction | None, groups: list[dict[str, Any]]) -> None:
        clip = None if self._fused else self._training.clip  # the compiled update clips by itself
        if not (correction or self._halves or clip):
            return
        stepping = [parameter for group in groups for parameter in group["params"]]
        for master in filter(self._halves.__contains__, stepping if self._halves else ()):
            half = self._halves[master]
            master.grad, half.grad = None if half.grad is None else half.grad.float(), None
        if correction:
            addition = correction(self._layout.flatten(self._module.state_dict()))
            for parameter in stepping:
                if (name := self._names.get(self._halves.get(parameter, parameter))) in self._layout.slices:
                    part = self._layout.view(addition, name).to(parameter)
                    parameter.grad = part.clone() if parameter.grad is None else part + parameter.grad
        if clip:
            nn.utils.clip_grad_norm_(stepping, clip)

    def _round_masters(self, groups: list[dict[str, Any]]) -> None:
        for master in (p for group in groups if self._halves for p in group["params"] if p in self._halves):
            self._halves[master].detach().copy_(master)

    def _sparing(self, batches: Iterable[Samples]) -> Iterator[Samples]:
        """One value in a channel has no batch statistics, so BatchNorm uses its running ones."""
        for batch in batches:
            live = [norm for norm in self._norms if norm.training] if len(batch) == 1 else []
            hooks = [norm.register_forward_pre_hook(_spare_lone_values) for norm in live]
            try:
                yield batch
            finally:
                for hook, norm in zip(hooks, live, strict=True):
                    hook.remove()
                    norm.train()

    def _load(self, vector: Tensor, training: bool) -> None:
        own = self._state()
        for name in self._layout.slices:
            own[name].detach().copy_(self._layout.tensor(vector, name))
        self._module.train(training)

    def _state(self) -> dict[str, Tensor]:
        state, first = self._module.state_dict(keep_vars=True), self._layout.template
        for name in sorted(state.keys() ^ first.keys()) or state:
            if name not in first or name not in state or state[name].shape != first[name].shape:
                raise InputError(
                    f"running the model adds, removes or resizes {name}, so the participants' models would "
                    "not fit each other: give it its final shape when the model is made"
                )
        if thawed := [name for name in self._layout.frozen if state[name].requires_grad]:
            raise InputError(f"training unfreezes {thawed[0]}: make it trainable from the start")
        return state


def _spare_lone_values(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    norm.train(inputs[0].numel() > inputs[0].shape[1])
