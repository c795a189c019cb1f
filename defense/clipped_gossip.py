"""He, Karimireddy and Jaggi, "Byzantine-Robust Decentralized Learning via ClippedGossip" (2022)."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from waflnet.defense.base import Context, Defense
from waflnet.defense.common.geometry import blend, clip_factors, lengths
from waflnet.defense.common.quorum import Quorum


class ClippedGossip(Defense):
    """The plain mean, with each difference d from the receiver's model clipped to the length τ.

    The f farthest senders have no say in τ. `adaptive` is the paper's τ² = Σ‖d‖²/f over the others,
    and `farthest` is the largest of their distances.
    """

    def __init__(
        self,
        f: PositiveInt | Literal["auto"] = 1,
        tau: PositiveFloat | Literal["adaptive", "farthest"] = "adaptive",
    ) -> None:
        self.f, self.tau = f, tau

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        if isinstance(self.tau, str):
            _quorum(at_server).check(self.f, senders, at_server)

    def aggregate(self, models: Tensor, context: Context) -> Tensor:
        distances, n = lengths(models, context.own), len(models) + (not context.at_server)
        context.influence = clip_factors(distances, self._radius(distances, n, context)) / n
        return blend(context.influence, models, context.own)

    def _radius(self, distances: Tensor, n: int, context: Context) -> float:
        if not isinstance(self.tau, str):
            return self.tau
        if self.f == "auto" and context.attackers == len(distances):
            return 0.0  # the paper's τ sums over the honest senders, and there is none
        f = _quorum(context.at_server).fit(self.f, n, context)
        nearest = distances.sort().values[: len(distances) - f]
        return float(nearest.norm() / f**0.5 if f and self.tau == "adaptive" else nearest[-1])


def _quorum(at_server: bool) -> Quorum:
    """One sender more than f. A node's own model tells nothing about the radius."""
    return Quorum("clipped-gossip", 1, 1 + (not at_server))
