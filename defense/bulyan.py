"""El Mhamdi, Guerraoui and Rouault, "The Hidden Vulnerability of Distributed Learning" (2018)."""

import numpy as np
import torch
from torch import Tensor

from waflnet.defense.base import Context, Verdict
from waflnet.defense.common.geometry import krum_scores, squared_distances
from waflnet.defense.common.quorum import Attackers, Quorum
from waflnet.defense.common.selection import Selection, at_most

QUORUM = Quorum("bulyan", 4, 3)


class Bulyan(Selection):
    """Krum picks n − 2f models in turn. In each coordinate, the n − 4f nearest their median are averaged."""

    def __init__(self, f: Attackers = 1) -> None:
        self.f = f

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        QUORUM.check(self.f, senders, at_server)

    def decide(self, models: Tensor, context: Context) -> tuple[list[Verdict], Tensor]:
        from waflnet.defense.common.ranks import mean_of_ranks

        pool = context.pool(models)
        f = QUORUM.fit(self.f, len(pool), context)
        order, picks = _krum_order(squared_distances(pool, context.own), f), len(pool) - 2 * f
        verdicts = [at_most("bulyan: turn", float(turn), picks) for turn in np.argsort(order) + 1]
        chosen, shares = order[:picks], pool.new_zeros(len(pool), dtype=torch.float64)
        aggregate, shares[chosen] = mean_of_ranks(
            pool[chosen], context.own, picks - 2 * f, around_median=True, at_server=context.at_server
        )
        context.influence = shares[-len(models) :]
        return verdicts[-len(models) :], aggregate


def _krum_order(squared: Tensor, f: int) -> list[int]:
    left, order = list(range(len(squared))), []
    while left:
        order.append(left.pop(int(krum_scores(squared[left][:, left], f).argmin())))
    return order
