"""Wu, Chen and Ling, "Byzantine-Resilient Decentralized Stochastic Optimization with Robust
Aggregation Rules" (2023).
"""

from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from waflnet.defense.base import Context, Defense, Verdict
from waflnet.defense.common.geometry import distances_to_blend, gram
from waflnet.defense.common.quorum import Quorum
from waflnet.defense.common.selection import at_most, too_few

QUORUM = Quorum("ios")
#: The paper's node knows its number of poisoned senders and refuses that many, also if they are a majority.
TOLD = Quorum("ios", 1, 1)


class IterativeOutlierScissor(Defense):
    """A filter: f times, refuse the sender farthest from the mean of those left, a node's own included."""

    def __init__(self, f: PositiveInt | Literal["auto"] = 1) -> None:
        self.f = f

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        self._quorum(at_server).check(self.f, senders, at_server)

    def screen(self, models: Tensor, context: Context) -> list[Verdict]:
        pool, verdicts = context.pool(models), too_few("ios", models)
        inner, first = gram(pool, context.own), len(pool) - len(models)
        counted, left = inner.new_ones(len(pool)), list(range(len(models)))
        if not (f := self._quorum(context.at_server).fit(self.f, len(pool), context)) and len(pool) > 2:
            return [Verdict(True, "ios: f is 0")] * len(models)
        for _ in range(f):
            distances = distances_to_blend(inner, counted / counted.sum())[first:].tolist()
            farthest = max(left, key=distances.__getitem__)
            high = max((distances[row] for row in left if row != farthest), default=0.0)
            for row in left:
                verdicts[row] = at_most("ios: distance", distances[row], high, row != farthest)
            left.remove(farthest)
            counted[first + farthest] = 0
        return verdicts

    def _quorum(self, at_server: bool) -> Quorum:
        return TOLD if self.f == "auto" and not at_server else QUORUM
