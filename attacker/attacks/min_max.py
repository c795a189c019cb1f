"""Shejwalkar and Houmansadr, "Manipulating the Byzantine" (2021)."""

from typing import Literal

import torch
from torch import Tensor

from waflnet.attacker.attacks.honest import deviation, honest_updates
from waflnet.attacker.base import Attack, View
from waflnet.defense.common.geometry import lengths, products, squared_distances

Direction = Literal["std", "mean", "sign"]


def perturbation(updates: Tensor, direction: Direction) -> Tensor | None:
    """The paper's p, at length 1 and in float64. None if it is zero."""
    push = -deviation(updates) if direction == "std" else updates.mean(0)
    push = (push.sign() if direction == "sign" else push).to(torch.float64, copy=True)
    return push.div_(length) if (length := push.norm()) > 0 else None


class MinMax(Attack):
    """Moves as far from the honest mean as it can while it stays as close as honest updates are.

    The update μ − γ·p, with the largest γ that keeps it as close to the honest ones as they are.

    p is −σ, μ or sign(μ). The authors subtract γ·σ from gradients, which adds it to an update of the weights.
    `bound: max` limits its largest distance to any of them, and `sum` (Min-Sum) its summed squared
    distances. Both limits are quadratic in γ, so it is solved for, not searched.
    """

    knows = ("victim", "honest")

    def __init__(self, direction: Direction = "std", bound: Literal["max", "sum"] = "max") -> None:
        self.direction, self.bound = direction, bound

    def craft(self, view: View) -> Tensor:
        updates = honest_updates(view)
        mean = updates.mean(0)
        if (push := perturbation(updates, self.direction)) is None:
            return view.victim + mean
        apart, off_center = squared_distances(updates), lengths(updates, mean) ** 2
        if self.bound == "sum":
            gamma = ((apart.sum(1).max() - off_center.sum()) / len(updates)).clamp(min=0).sqrt()
        else:
            along = products(updates, mean, push)
            gamma = (torch.sqrt(along**2 + (apart.max() - off_center).clamp(min=0)) - along).min()
        return view.victim + mean - float(gamma) * push.to(mean.dtype)
