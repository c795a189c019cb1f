"""Karimireddy, He and Jaggi, "Learning from History for Byzantine Robust Optimization" (2021)."""

from typing import Any

import torch
from torch import Tensor

from waflnet.core.algorithm import Algorithm, Decay, LocalTraining, Round, require_plain_sgd
from waflnet.core.errors import InputError
from waflnet.core.scenario import Scenario
from waflnet.topology import Topology


class DistributedSGD(Algorithm):
    """One mini-batch gradient ∇ a round, with worker momentum: m ← β·m + (1 − β)·∇, and g ← g − lr·mean(m).

    A client sends g − lr·m, so that defenses and attacks act on it as on any model. lr is `training.lr`.
    """

    def __init__(self, momentum: Decay = 0.9) -> None:
        self.momentum = momentum
        self.average = torch.zeros(())

    def check(self, scenario: Scenario, contacts: Topology) -> None:
        require_plain_sgd(scenario, "dsgd takes one plain gradient, and has an option `momentum` of its own")
        if scenario.training.local_steps != 1:
            raise InputError("dsgd takes one step in each round: leave out training.epochs and local_steps")

    def train(self, model: Tensor, local: LocalTraining, round: Round) -> Tensor:
        from waflnet.core.training.momentum import momentum_step

        stepped, lr = local(model, steps=1), round.trainer.lr
        if not lr:  # a schedule may start or end at zero
            return stepped
        if self.average.shape != model.shape:
            self.average = torch.zeros_like(model)
        sent, is_finite = momentum_step(model, stepped, self.average, self.momentum, lr)
        if not is_finite:  # it has diverged, and starts again from the global model
            self.average = torch.zeros(())
        return round.with_buffers(sent, stepped)

    def state_dict(self) -> dict[str, Any]:
        return {"average": self.average}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.average = state["average"]
