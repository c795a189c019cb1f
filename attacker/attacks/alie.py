"""Baruch, Baruch and Goldberg, "A Little Is Enough" (2019)."""

from statistics import NormalDist
from typing import Literal

from torch import Tensor

from waflnet.attacker.attacks.honest import deviation, honest_updates, pool_size
from waflnet.attacker.base import Attack, View


class ALittleIsEnough(Attack):
    """A little is enough: shifts the honest mean by no more than honest updates vary.

    The update μ + z·σ, from the honest mean and standard deviation in each coordinate.

    `z: auto` is Φ⁻¹((n − f − s)/(n − f)), where s = ⌊n/2 + 1⌋ − f honest senders must be won over.
    That is no attack in small groups (z = 0 for 2 of 10), so the default is ByzFL's 1.5.
    """

    knows = ("victim", "honest")

    def __init__(self, z: float | Literal["auto"] = 1.5) -> None:
        self.z = z

    def craft(self, view: View) -> Tensor:
        updates = honest_updates(view)
        z = _largest_z(pool_size(view), view.attackers) if self.z == "auto" else self.z
        return view.victim + updates.mean(0) + z * deviation(updates)


def _largest_z(n: int, f: int) -> float:
    """The formula is negative or undefined for very few honest senders; then z = 0."""
    honest, supporters = max(1, n - f), max(1, n // 2 + 1 - f)
    return NormalDist().inv_cdf(max(0.5, (honest - supporters) / honest))
