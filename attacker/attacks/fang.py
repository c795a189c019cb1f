"""Fang, Cao, Jia and Gong, "Local Model Poisoning Attacks to Byzantine-Robust Federated Learning" (2020)."""

from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from waflnet.attacker.attacks.honest import deviation, honest_updates
from waflnet.attacker.base import Attack, View
from waflnet.defense.common.geometry import krum_scores, lengths, products, squared_distances

SMALLEST_STEP = 1e-5


class Fang(Attack):
    """Moves each weight against the honest models' direction, as far as a robust rule lets by.

    That direction is the sign s of the honest mean.

    `against: trim`, for the trimmed mean and the median: beyond the honest extreme on the far side, by
    a random factor of up to `factor` of the model's value there or, with `of: update`, the update's.
    `against: krum`: the update −λ·s, with λ halved from 1 until Krum would pick it.
    Colluders who have not heard all honest models follow the paper's partial knowledge: they go 3 to 4 σ
    from their own mean, or try Krum with one poisoned model beside theirs.
    """

    knows = ("victim", "honest", "rule")

    def __init__(
        self,
        against: Literal["trim", "krum"] = "trim",
        factor: Annotated[float, Field(ge=1)] = 2.0,
        of: Literal["model", "update"] = "model",
    ) -> None:
        self.against, self.factor, self.of = against, factor, of

    def craft(self, view: View) -> Tensor:
        updates = honest_updates(view)
        sign = updates.mean(0).sign()
        partial = view.shares and len(view.honest) < view.senders - view.attackers
        if self.against == "krum":
            return (
                view.victim - _step_that_krum_picks(updates, -sign, 1 if partial else view.attackers) * sign
            )
        if partial:
            apart = 3 + torch.from_numpy(view.rng.random(len(sign))).to(sign)
            return view.victim + updates.mean(0) - apart * deviation(updates) * sign
        zero = view.victim if self.of == "update" else torch.zeros_like(sign)
        extreme = torch.where(sign > 0, updates.amin(0), updates.amax(0)) + (view.victim - zero)
        outward = (extreme > 0) != (sign > 0)
        farthest = torch.where(outward, extreme * self.factor, extreme / self.factor)
        return zero + extreme.lerp(farthest, torch.from_numpy(view.rng.random(len(sign))).to(sign))


def _step_that_krum_picks(updates: Tensor, direction: Tensor, f: int) -> float:
    honest = len(updates)
    squared = updates.new_zeros(honest + f, honest + f, dtype=torch.float64)
    squared[:honest, :honest] = squared_distances(updates)
    squares, along = lengths(updates) ** 2, products(updates, torch.zeros_like(direction), direction)
    step, moved = 1.0, int(direction.count_nonzero())
    while step > SMALLEST_STEP:
        apart = squares - 2 * step * along + step**2 * moved
        squared[honest:, :honest], squared[:honest, honest:] = apart, apart[:, None]
        if krum_scores(squared, f).argmin() >= honest:
            break
        step /= 2
    return step
