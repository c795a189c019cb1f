"""One side's settings, with the means and paired differences that tables and targets are made of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import fmean

from waflnet.studies.arena.damage import Outcome
from waflnet.studies.arena.rivals import Chain
from waflnet.sweeps.estimate import Estimate


@dataclass
class Standings:
    side: str
    #: The settings that are complete and count. There is one at least.
    outcomes: list[Outcome]
    #: Every rule's defense, and the names of the published ones among them.
    chains: dict[str, Chain]
    rivals: list[str]

    @property
    def place(self) -> str:
        return "at the server" if self.side == "server" else "between peers"

    @property
    def ranked(self) -> list[str]:
        return sorted(self.chains, key=lambda rule: fmean(self.damages(rule)))

    def damages(self, rule: str) -> list[float]:
        """The worst attack's, in each setting."""
        return [outcome.worst(rule)[0] for outcome in self.outcomes]

    def over_settings(self, value: Callable[[Outcome], float | None]) -> Estimate | None:
        return estimate(map(value, self.outcomes))


def estimate(values: Iterable[float | None]) -> Estimate | None:
    known = [value for value in values if value is not None]
    return Estimate.of(known) if known else None


def text(value: Estimate | float | None) -> str:
    return "-" if value is None else f"{value:z.1f}"
