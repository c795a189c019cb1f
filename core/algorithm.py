"""What an algorithm is: what is sent beside a model, how models are combined, and how one trains on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Protocol

import numpy as np
from pydantic import Field
from torch import Tensor

from waflnet.core.errors import InputError
from waflnet.core.layout import State
from waflnet.core.plugins.stateful import Stateful
from waflnet.core.scenario import Scenario
from waflnet.core.seeds import rng
from waflnet.core.tasks.registry import build_task
from waflnet.core.training.trainer import Trainer
from waflnet.topology import Topology

#: Takes the weights before an optimizer step, and returns what is added to their gradient.
Correction = Callable[[Tensor], Tensor]
#: The share of a moving average that is kept in each round.
Decay = Annotated[float, Field(ge=0, lt=1)]
#: On the wire, this marks an algorithm's own tensors. No name in a `state_dict` starts with it.
EXTRA = "."


class LocalTraining(Protocol):
    def __call__(
        self, model: Tensor, correction: Correction | None = None, steps: int | None = None
    ) -> Tensor:
        """The model after this round's training on the participant's own samples, or after so many steps."""


@dataclass
class Round:
    """What an algorithm knows in one round. Round 0 is the training alone before the first exchange."""

    number: int
    at_server: bool
    #: How many training samples this participant has, and how many participants besides the server there are.
    samples: int
    population: int
    #: `trainer.layout` names the parts of a model, and `trainer.updates` counts optimizer steps.
    trainer: Trainer
    seed: tuple[object, ...] = ()
    #: How many peers it can send to now.
    degree: int = 0

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by the run, the participant and the round."""
        return rng("algorithm", *self.seed)

    def with_buffers(self, model: Tensor, source: Tensor) -> Tensor:
        """Overwrites a model's buffers, such as BatchNorm's statistics, for which no gradient exists."""
        for place in self.trainer.layout.buffers:
            model[place] = source[place]
        return model


@dataclass
class Sender:
    """What came with one received model."""

    #: A pseudonym, the same in every round.
    name: str
    #: How many training samples it claims to have.
    samples: int
    #: What its algorithm's `extras` returned. They are finite, and shaped like the receiver's own.
    extras: State = field(default_factory=dict)
    #: The weight that the topology gives its link, if any.
    link_weight: float | None = None
    #: Under `clock.mode: async`: the virtual seconds since its sender finished it, and at the server, how
    #: often the global model has changed since that client downloaded it.
    age: float = 0.0
    staleness: int = 0


class Algorithm(Stateful):
    """Each participant has an instance of its own, and its attributes are checkpointed.

    Models are flat vectors, which must not be changed in place. With nothing overridden, a receiver takes
    the plain mean. Under `server.algorithm`, `weigh` and `combine` run at the server, and `download` and
    `train` at its clients.
    """

    #: How far a receiver moves toward the aggregate. Defenses and attacks are told this number.
    rate: float = 1.0
    #: A node trains in every round, also when it has received nothing.
    when_alone: bool = False
    #: A node sends each model to this many random neighbors. None is all.
    fanout: int | None = None
    #: A server under `clock.mode: async` combines uploads as soon as it has this many. None is for lockstep.
    buffer: int | None = None
    #: There, an upload stands for the change that its client made, applied to the current global model.
    rebases: bool = False

    def check(self, scenario: Scenario, contacts: Topology) -> None:
        """Raise `InputError` before the run if the algorithm cannot work. It runs on another instance."""

    def recipients(self, neighbors: Sequence[str], round: Round) -> Sequence[str]:
        """The peers in reach that get this node's model. It is called once a round, before `extras`."""
        if self.fanout is None:
            return neighbors
        return [neighbors[index] for index in round.rng.permutation(len(neighbors))[: self.fanout]]

    def extras(self, round: Round) -> State:
        """Named tensors that travel with the model, with the same names and shapes at every participant.

        It may be called several times in a round, so it must change nothing.
        """
        return {}

    def download(self, extras: State, round: Round) -> None:
        """A client has received the global model, with the server's `extras`."""

    def weigh(self, senders: Sequence[Sender], round: Round) -> Sequence[float]:
        """Each sender's weight in the mean, not below 0. A node's own model has the weight 1."""
        return [1.0] * len(senders)

    def combine(self, model: Tensor, aggregate: Tensor, senders: Sequence[Sender], round: Round) -> Tensor:
        """The receiver's new model, from its last one and the aggregate of the senders that were accepted.

        The aggregate is the weighted mean, unless a defense has a rule of its own.
        """
        return model.lerp(aggregate, self.rate)

    def train(self, model: Tensor, local: LocalTraining, round: Round) -> Tensor:
        """The model after the round's local work."""
        return local(model)


def require_plain_sgd(scenario: Scenario, reason: str) -> None:
    """For an algorithm that reads gradients from how far local training has moved the model."""
    optimizer = scenario.training.optimizer
    if optimizer.kind != "sgd" or any(
        value for key, value in optimizer.options.items() if key != "weight_decay"
    ):
        raise InputError(f"{reason}: set `training.optimizer: sgd`, with no option but weight_decay")
    if build_task(scenario.task, 0).overrides("train"):
        raise InputError(
            f"{reason}, and the task's own `train` may take others: give the task a `loss` instead"
        )


def with_extras(model: State, extras: State) -> State:
    """One set of named tensors for the wire. An attacker's model may bring extras of its own."""
    if not extras:
        return model
    return {**model, **{EXTRA + name: model.get(EXTRA + name, tensor) for name, tensor in extras.items()}}


def split_extras(tensors: Mapping[str, Tensor]) -> tuple[State, State]:
    if not any(name.startswith(EXTRA) for name in tensors):
        return tensors, {}
    model = {name: tensor for name, tensor in tensors.items() if not name.startswith(EXTRA)}
    return model, {name[1:]: tensor for name, tensor in tensors.items() if name.startswith(EXTRA)}
