"""Li et al., "Federated Optimization in Heterogeneous Networks" (2020)."""

from pydantic import NonNegativeFloat
from torch import Tensor

from waflnet.core.algorithm import LocalTraining, Round
from waflnet.core.training.step import Proximal
from waflnet.server.algorithms.fedavg import FedAvg


class FedProx(FedAvg):
    """FedAvg whose clients add (μ/2)·‖w − g‖² to their loss, where g is the model that they start from."""

    def __init__(self, mu: NonNegativeFloat = 0.01) -> None:
        self.mu = mu

    def train(self, model: Tensor, local: LocalTraining, round: Round) -> Tensor:
        return local(model, Proximal(self.mu, model))
