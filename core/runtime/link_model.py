"""Emulated links: their settings, and the seeded luck of each transfer."""

from waflnet.core.scenario import Link, Links
from waflnet.core.seeds import rng

#: How a transfer can fail: the event's kind, and its detail.
LOST, LATE, CUT = ("lost", "emulated link"), ("late", "emulated link"), ("lost", "the contact ended")
UNDER_WAY = ("late", "the round ended")
FAILURES = (LOST, LATE, CUT)
Failure = tuple[str, str]


class LinkModel:
    def __init__(self, links: Links, seed: int) -> None:
        self.deadline, self.is_perfect, self._seed = links.deadline, links == Links(), seed
        common = links.model_dump(include=set(Link.model_fields))
        self._common = Link(**common)
        self._pairs = {
            frozenset(pair.between): Link(**common | pair.model_dump(exclude={"between"}, exclude_none=True))
            for pair in links.pairs
        }

    def link(self, a: str, b: str) -> Link:
        return self._pairs.get(frozenset((a, b)), self._common) if self._pairs else self._common

    def bytes_per_second(self, a: str, b: str) -> float | None:
        """With the radios of both ends to itself."""
        return (bandwidth := self.link(a, b).bandwidth) and bandwidth * 1e6 / 8

    def draw(self, sender: str, receiver: str, number: int) -> tuple[float, bool]:
        """The delay of a link's transfer with this number, and whether it is lost by chance."""
        link = self.link(sender, receiver)
        if not (link.loss or link.jitter):
            return link.delay, False
        # The label is part of every result with emulated links.
        chance, spread = rng(self._seed, "radio", sender, receiver, number).random(2).tolist()
        return max(0.0, link.delay + link.jitter * (2 * spread - 1)), chance < link.loss
