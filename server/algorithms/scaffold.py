"""Karimireddy et al., "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning" (2020)."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import PositiveFloat
from torch import Tensor

from waflnet.core.algorithm import Algorithm, LocalTraining, Round, Sender, require_plain_sgd
from waflnet.core.layout import State, is_finite
from waflnet.core.scenario import Scenario
from waflnet.core.training.step import Shift
from waflnet.topology import Topology


class Scaffold(Algorithm):
    """Clients add c − cᵢ to each gradient, and after K steps from x to y set cᵢ ← cᵢ − c + (x − y)/(K·η).

    That is the paper's option II. The server moves by `lr` toward the clients' unweighted mean, and c is the
    mean of all cᵢ. A client sends cᵢ and not its change, so a lost or refused message leaves no error in c.
    """

    def __init__(self, lr: PositiveFloat = 1.0) -> None:
        self.lr = lr
        #: c, and at a client cᵢ. At the server, `clients` has the last cᵢ of each.
        self.server, self.own = torch.zeros(()), torch.zeros(())
        self.clients: dict[str, Tensor] = {}

    def check(self, scenario: Scenario, contacts: Topology) -> None:
        require_plain_sgd(scenario, "scaffold estimates gradients from the steps of plain SGD")

    def extras(self, round: Round) -> State:
        layout = round.trainer.layout
        return {
            "control": (self.server if round.at_server else self.own).to(layout.dtype).expand(layout.size)
        }

    def download(self, extras: State, round: Round) -> None:
        self.server = extras["control"].clone()

    def train(self, model: Tensor, local: LocalTraining, round: Round) -> Tensor:
        if not is_finite(self.own):  # it has diverged, and starts again from the global model
            self.own = torch.zeros(())
        before, drift = round.trainer.updates, (self.server - self.own).expand_as(model)
        trained = local(model, Shift(drift))
        if stride := (round.trainer.updates - before) * round.trainer.lr:
            gradient = (model - trained) / stride - drift
            self.own = round.with_buffers(gradient, torch.zeros_like(model))
        return trained

    def combine(self, model: Tensor, aggregate: Tensor, senders: Sequence[Sender], round: Round) -> Tensor:
        for sender in senders:
            control = sender.extras["control"].clone()
            self.server = self.server + (control - self.clients.get(sender.name, 0)) / round.population
            self.clients[sender.name] = control
        return round.with_buffers(model.lerp(aggregate, self.lr), aggregate)

    def state_dict(self) -> dict[str, Any]:
        return {"server": self.server, "own": self.own, "clients": self.clients}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.server, self.own, self.clients = state["server"], state["own"], state["clients"]
