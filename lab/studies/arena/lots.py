"""Random choices that cover their ranges evenly over any run of consecutive draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from numpy.random import Generator

from waflnet.core.seeds import rng

T = TypeVar("T")
#: A range of numbers is cut into this many parts, which take turns.
STRATA = 5


@dataclass(frozen=True)
class Lots:
    """One draw's choices, each made apart from the others under its own name.

    Odd and even seeds are two series. In each, the k options of a choice come up once in every block of k
    draws, in a new random order.
    """

    seed: int

    def random(self, name: str) -> Generator:
        return rng("arena", name, self.seed)

    def choice(self, name: str, options: Sequence[T]) -> T:
        turn, series = divmod(self.seed, 2)
        block, place = divmod(turn, len(options))
        return options[int(rng("arena order", name, series, block).permutation(len(options))[place])]

    def between(self, name: str, low: float, high: float) -> float:
        """Evenly on a logarithmic scale, to two digits."""
        share = (self.choice(name, range(STRATA)) + self.random(name).random()) / STRATA
        return float(f"{low * (high / low) ** share:.2g}")
