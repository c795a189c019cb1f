"""Where poisoned models are trained before a run. Each is trained once and then comes from the cache."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from waflnet.core.data.store import Dataset, Samples
from waflnet.core.errors import InputError
from waflnet.core.files import DamagedFileError, atomic, cache_folder
from waflnet.core.layout import State
from waflnet.core.models import build_model, load_weights
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario import Scenario, Training
from waflnet.core.scenario.specs import plugins_of
from waflnet.core.seeds import derive, rng
from waflnet.core.storage.checkpoint import load_tensors
from waflnet.core.tasks.registry import build_task
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.trainer import Trainer

#: Training on up to this many samples in all is over at once, and a sweep's hundreds would fill the cache.
BRIEF = 5000


@dataclass
class Workshop:
    """What `Attack.prepare` has before the run, to train a poisoned model with."""

    scenario: Scenario
    #: The task's whole training set, and this attacker's share of it.
    train_set: Samples
    own: Samples
    classes: int
    attacker: str
    #: Tells the user about a long step.
    say: Callable[[str], None] = lambda text: None

    @cached_property
    def rng(self) -> np.random.Generator:
        return rng(self.scenario.seed, "workshop", self.attacker)

    def require_classes(self, *labels: int) -> None:
        """Raises `InputError` unless the data has these classes."""
        if wrong := [label for label in labels if not 0 <= label < self.classes]:
            raise InputError(f"there is no class {wrong[0]}: the data has 0 to {self.classes - 1}")

    def require_inputs(self, samples: Samples, problem: str) -> None:
        """Refuses inputs that the model's embedding has no row for."""
        try:
            (trainer := self.trainer()).predict(trainer.vector(), samples)
        except IndexError:
            raise InputError(f"{problem}: choose a lower number") from None

    def trainer(self) -> Trainer:
        """One with the model that the server starts from, to try things on."""
        task = build_task(self.scenario.task, self.classes)
        return Trainer(self.global_model(), self.scenario.training, StepChoice(), task)

    def fresh_model(self, shape: tuple[int, ...] | None = None) -> nn.Module:
        """The scenario's model with random weights of the attacker's own."""
        seed = derive(self.scenario.seed, "poison", self.attacker)
        return build_model(self.scenario.model, shape or self.own.shape, self.classes, seed)

    def global_model(self) -> nn.Module:
        """The model that the server starts from."""
        module = build_model(
            self.scenario.model, self.own.shape, self.classes, self.scenario.init_seed("server")
        )
        if self.scenario.model.weights:
            load_weights(module, self.scenario.model.weights)
        return module

    def train(self, module: nn.Module, samples: Samples, epochs: int, training: Training) -> State:
        """The module's `state_dict` after training on the run's task. Long trainings are cached."""
        trainer = Trainer.of(module, training, samples, build_task(task := self.scenario.task, self.classes))
        start = trainer.vector()
        content = Dataset(samples.source, samples.y, samples.rows, start.numpy(), form=samples.form).digest
        # A user's forward can change without a trace in the weights, so only known code is cached.
        known = {self.scenario.model.kind, training.optimizer.kind, task.kind}.isdisjoint(
            plugins_of(self.scenario)
        )
        settings = [section.model_dump() for section in (self.scenario.model, training, task)]
        path = cache_folder() / "poison" / f"{derive(content, settings, epochs, torch.__version__):x}.pt"
        if known:
            with suppress(DamagedFileError):
                return dict(load_tensors(path))
        if slow := epochs * len(samples) > BRIEF:
            self.say(f"Training the poisoned model of {self.attacker}")
        trained = trainer.train(start, samples, epochs, content)
        state = {name: tensor.clone() for name, tensor in trainer.layout.unflatten(trained).items()}
        if known and slow:
            with atomic(path, 0o600) as file:
                torch.save(state, file)
        return state

    def train_as_client(self, module: nn.Module, samples: Samples, epochs: int | None) -> State:
        """As a node trains before round 1."""
        training = self.scenario.training
        return self.train(module, samples, epochs or max(1, training.self_epochs), training)


def adam(lr: float, batch_size: int) -> Training:
    return Training(optimizer=Spec(kind="adam"), lr=lr, batch_size=batch_size)
