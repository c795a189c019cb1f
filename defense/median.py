"""Yin, Chen, Ramchandran and Bartlett, "Byzantine-Robust Distributed Learning" (2018): both its rules."""

from torch import Tensor

from waflnet.defense.base import Context, Defense
from waflnet.defense.common.quorum import Attackers, Quorum, has_majority, require_majority

TRIMMING = Quorum("trimmed-mean")


class Median(Defense):
    """The median of each coordinate."""

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        require_majority("median", senders, at_server)

    def aggregate(self, models: Tensor, context: Context) -> Tensor:
        pool = context.pool(models)
        has_majority("median", len(pool), context)
        return _trimmed(pool, (len(pool) - 1) // 2, len(models), context)


class TrimmedMean(Defense):
    """The mean of each coordinate without its f smallest and f largest values."""

    def __init__(self, f: Attackers = 1) -> None:
        self.f = f

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        TRIMMING.check(self.f, senders, at_server)

    def aggregate(self, models: Tensor, context: Context) -> Tensor:
        pool = context.pool(models)
        return _trimmed(pool, TRIMMING.fit(self.f, len(pool), context), len(models), context)


def _trimmed(pool: Tensor, f: int, senders: int, context: Context) -> Tensor:
    from waflnet.defense.common.ranks import mean_of_ranks

    mean, shares = mean_of_ranks(pool, context.own, len(pool) - 2 * f, at_server=context.at_server)
    context.influence = shares[-senders:]
    return mean
