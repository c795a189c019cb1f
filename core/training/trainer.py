"""A model with its task and optimizer: the one object through which participants train and predict."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from waflnet.core.data.store import Samples
from waflnet.core.errors import InputError
from waflnet.core.layout import Layout
from waflnet.core.scenario import Training
from waflnet.core.seeds import derive, global_seed, rng, seeded
from waflnet.core.tasks import Classification, Task
from waflnet.core.tasks.supervised import Supervised
from waflnet.core.training.attributes import Attributes, is_users
from waflnet.core.training.autograd import AutogradStep
from waflnet.core.training.batches import Batches, Cursor, moved, one_pass, read_pair
from waflnet.core.training.choice import choose_step
from waflnet.core.training.local_state import local_tensors, set_local_tensors, share_frozen
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.step import Correction, Step


class Trainer:
    """Models come and go as flat vectors (see `Layout`), and no call changes a vector that it was given."""

    def __init__(
        self,
        module: nn.Module,
        training: Training,
        choice: StepChoice,
        task: Task | None = None,
        frozen: Path | None = None,
    ) -> None:
        """The default task is classification. `frozen` is the run's file of frozen weights, if it has one."""
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise InputError("model: it has no parameter to train")
        self.module, self.training, self.choice = module, training, choice
        self.task = task or Classification()
        self._stored = (
            share_frozen(module, frozen, training.init == "shared") if frozen and frozen.exists() else {}
        )
        self.layout = Layout(module, training.local)
        if not self.layout.size:
            raise InputError("training.local: it names every tensor, so nothing is left to send")
        #: The round that is being played, which the learning rate follows.
        self.round = 0
        self._cursor = Cursor()
        self._like = next(parameter for parameter in module.parameters() if parameter.requires_grad)
        self._integers: bool | None = None
        own_code = ":" in training.optimizer.kind or is_users([self.task, *module.modules()])
        self._attributes = Attributes(module, self.task) if own_code and not choice.layers else None
        self.step = self._new_step(self._attributes)

    @classmethod
    def of(
        cls, module: nn.Module, training: Training, samples: Samples, task: Task | None = None
    ) -> "Trainer":
        """With the fastest step for such samples."""
        return cls(module, training, choose_step(module, training, samples, task), task)

    @property
    def updates(self) -> int:
        """The optimizer's steps so far."""
        return self.step.updates

    @property
    def lr(self) -> float:
        """The learning rate of the present round."""
        return self.training.lr * self._share

    def vector(self) -> Tensor:
        """The weights that the module was made with. Ask before training."""
        return self.layout.flatten(self.module.state_dict())

    def train(
        self,
        vector: Tensor,
        samples: Samples,
        epochs: int,
        *seed: object,
        correction: Correction | None = None,
        steps: int | None = None,
    ) -> Tensor:
        """The optimizer's state carries over from the last call. `seed` fixes the order and any dropout.

        `correction(weights)` is added to the gradient before every step of the optimizer. From round 1 on,
        `training.local_steps` batches stand in for each epoch. `steps` overrides both for this call.
        """
        batches = self._batches(self._cursor, samples, epochs, seed, steps)
        draws = correction or not self.choice.layers
        with seeded(derive("dropout", *seed)) if draws else nullcontext():
            return self.step.train(vector, batches, correction, self._share)

    def try_out(
        self,
        vector: Tensor,
        samples: Samples,
        epochs: int,
        *seed: object,
        project: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Train with a fresh optimizer, and leave this trainer as it was. `project` follows every step."""
        batches = self._batches(Cursor(), samples, epochs, seed, None)
        with self.undone(), seeded(derive("dropout", *seed)):
            step = self._new_step()
            if project is None:
                return step.train(vector, batches, None, self._share)
            for batch in batches:
                vector = project(step.train(vector, [batch], None, self._share))
            return vector

    def reset(self) -> None:
        """Go on with a fresh optimizer."""
        updates, self.step = self.updates, self._new_step(self._attributes)
        self.step.updates = updates

    def predict(self, vector: Tensor, samples: Samples) -> Tensor:
        """The model's outputs, a row for each sample. For classification, these are the logits."""
        with seeded(0):  # a model may draw noise in evaluation mode too
            return self.step.predict(vector, samples)

    def loss(self, vector: Tensor, samples: Samples) -> float:
        """The task's mean loss, in evaluation mode."""
        if self.choice.layers and isinstance(self.task, Supervised):
            return float(self.task.criterion(self.predict(vector, samples), torch.tensor(samples.y)))
        return float(self.apply(vector, samples, partial(Task.evaluate, self.task))["loss"])

    def evaluate(self, vector: Tensor, samples: Samples) -> dict[str, Any]:
        """The task's metrics."""
        if self.choice.layers and isinstance(self.task, Supervised):
            return self.task.score(self.predict(vector, samples), torch.tensor(samples.y))
        scores: dict[str, Any] = self.apply(vector, samples, self.task.evaluate)
        return scores

    def apply(self, vector: Tensor, samples: Samples, function: Callable[[nn.Module, Batches], Any]) -> Any:
        """Calls `function(module, batches)` in evaluation mode, with gradients off."""
        with seeded(0):
            return self._autograd.apply(vector, samples, function)

    def spent(self) -> dict[str, float]:
        """The privacy that its training has spent, as metrics. Only DP-SGD keeps that account."""
        return {}

    def batch(self, samples: Samples, train: bool = True) -> Any:
        """The samples as the task gets them."""
        if self.choice.fused and self._like.is_cpu and (pair := read_pair(samples)):
            return pair
        batch = samples.batch(train)
        batch = batch if self._like.is_cpu else moved(batch, lambda tensor: tensor.to(self._like.device))
        if not isinstance(self.task, Supervised):
            return batch
        inputs, target = samples.split(batch)
        if isinstance(inputs, Tensor) and not inputs.is_floating_point():
            if self._integers is None:
                self._integers = self._takes_integers((inputs, target))
            return inputs if self._integers else inputs.to(self._like.dtype), target
        return moved(inputs, lambda x: x.to(self._like.dtype) if x.is_floating_point() else x), target

    def final_state(self, vector: Tensor) -> dict[str, Tensor]:
        """A copy of the `state_dict`, without the frozen weights that the run has stored once."""
        local, layout = self._local(), self.layout
        return {
            name: (local[name] if name in local else layout.tensor(vector, name)).to("cpu", copy=True)
            for name in layout.template
            if name in local or name in layout.slices
        }

    def state(self) -> dict[str, Any]:
        state = {
            "optimizer": self.step.optimizer_state(),
            "constants": self._local(),
            "updates": self.updates,
            "cursor": {"order": self._cursor.order, "taken": self._cursor.taken},
        }
        return state | ({"attributes": self._attributes.state()} if self._attributes else {})

    def restore(self, state: dict[str, Any]) -> None:
        self.step.restore(state["optimizer"])
        self.step.updates = state.get("updates", self.updates)
        self._cursor = Cursor(**state.get("cursor", {}))
        set_local_tensors(self.module, state["constants"])
        if self._attributes and "attributes" in state:
            self._attributes.restore(state["attributes"])

    def _local(self) -> dict[str, Tensor]:
        return local_tensors(self.module, self.layout, self._stored)

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Afterwards, all that is not in the vector is as it was."""
        tensors = {name: tensor.clone() for name, tensor in self._local().items()}
        attributes = self._attributes and self._attributes.state()
        try:
            yield
        finally:
            set_local_tensors(self.module, {**self._stored, **tensors})
            if self._attributes and attributes:
                self._attributes.restore(attributes)

    def _takes_integers(self, batch: Any) -> bool:
        """As in plain PyTorch, integers reach a model as they are. One that fails on them gets floats."""
        modes = {part: part.training for part in self.module.modules()}
        with self.undone(), global_seed(0), torch.no_grad():
            try:
                self.task.predict(self.module.eval(), batch)
            except (RuntimeError, TypeError) as error:
                if isinstance(error, torch.OutOfMemoryError | torch.AcceleratorError):
                    raise
                return any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in modes)
            finally:
                for part, mode in modes.items():
                    part.training = mode
        return True

    def _batches(
        self, cursor: Cursor, samples: Samples, epochs: int, seed: tuple[object, ...], steps: int | None
    ) -> list[Samples]:
        if (steps := self._step_count(epochs, steps)) is not None:
            return cursor.take(samples, self.training, steps, seed)
        order = rng("order", *seed)
        return [batch for _ in range(epochs) for batch in one_pass(samples, self.training, order)]

    def _step_count(self, epochs: int, steps: int | None) -> int | None:
        """None stands for whole epochs."""
        if steps is None and self.training.local_steps and self.round:
            return epochs * self.training.local_steps
        return steps

    @property
    def _share(self) -> float:
        return self.training.schedule.share(self.round)

    @cached_property
    def _autograd(self) -> AutogradStep:
        return AutogradStep(self.module, self.layout, self.task, self.training, self.choice, self.batch)

    def _new_step(self, attributes: Attributes | None = None) -> Step:
        if not (self.choice.layers and self.choice.fused):
            return AutogradStep(
                self.module, self.layout, self.task, self.training, self.choice, self.batch, attributes
            )
        from waflnet.core.training.stack import StackStep

        return StackStep(self.choice, self.layout, self.task, self.training.clip)
