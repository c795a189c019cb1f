"""Shejwalkar and Houmansadr, "Manipulating the Byzantine" (2021): the AGR-tailored attack."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from waflnet.attacker.attacks.honest import honest_updates, require_trainer
from waflnet.attacker.attacks.min_max import Direction, perturbation
from waflnet.attacker.base import Attack, View
from waflnet.core.scenario.sections.aggregation import grants_f
from waflnet.core.seeds import rng
from waflnet.defense.base import Context, Defense
from waflnet.defense.common.geometry import lengths, stacked
from waflnet.defense.pipeline import Pipeline
from waflnet.defense.registry import build_chain

#: The weakest γ that is tried, in lengths of an honest update, and how often the best interval is halved.
WEAKEST, HALVINGS = 1 / 64, 5
#: A larger γ must add this share of harm, so that it stays small where harm levels off, as under a median.
GAIN = 0.005
#: In one round of this many it searches every γ, and in the others from the victim's last.
ANEW = 10


class Tailored(Attack):
    """Pushes the honest mean aside by the amount that does most harm under the victim's defense.

    It sends the update μ − γ·p, with the γ that moves the aggregate farthest along −p. It finds that by
    running the victim's own list of defenses on the honest models and on copies of its offer.
    p is that of `min-max`, and γ at most `limit` times the median length of an honest update.
    """

    knows = ("victim", "data", "honest", "rule")

    def __init__(
        self, direction: Direction = "std", limit: Annotated[float, Field(gt=0, le=1e9)] = 64.0
    ) -> None:
        self.direction, self.limit = direction, limit
        self.last: dict[str, float] = {}

    def state_dict(self) -> dict[str, Any]:
        return {"last": self.last}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.last = state.get("last", {})

    def craft(self, view: View) -> Tensor:
        updates = honest_updates(view)
        center = view.victim + updates.mean(0)
        if (push := perturbation(updates, self.direction)) is None:
            return center
        others = view.victim + updates[not view.at_server :]
        step = (push * lengths(others, view.victim).median()).to(center.dtype)

        def harm(gamma: float) -> float:
            moved = center - _rehearsed(view, others, center - gamma * step)
            return float((moved.double() @ push).nan_to_num(-torch.inf, -torch.inf, -torch.inf))

        last = self.last.get(view.target) if view.round % ANEW else None
        self.last[view.target] = _strongest(harm, self.limit, last)
        return center - self.last[view.target] * step


def _rehearsed(view: View, honest: Tensor, offer: Tensor) -> Tensor:
    """The aggregate of a victim that has no history, and the attacker's samples for its own.

    Where fewer honest models are known than were sent, the attackers are fewer in proportion.
    """
    trainer, data = require_trainer(view)
    copies = max(1, round(view.attackers * min(1, len(honest) / max(1, view.senders - view.attackers))))
    models = stacked([*honest, *[offer] * copies])
    names = [str(row) for row in range(len(models))]
    context = Context(
        own=view.victim.clone(),
        senders=names,
        weights=torch.full((len(models),), float(view.samples or len(data)) if view.at_server else 1.0),
        at_server=view.at_server,
        rate=view.rate,
        round=view.round,
        rounds=view.rounds,
        rng=rng(view.shared_seed, "rehearsal"),
        data=data,
        trainer=trainer,
        ages=torch.zeros(len(models), dtype=torch.float64),
        staleness=torch.zeros(len(models), dtype=torch.int64),
        attackers=copies if grants_f(view.defense) else None,
    )
    return (
        Pipeline(build_chain(view.defense) or [Defense()], trainer.layout, data, view.rounds)
        .defend(names, models, context)
        .model
    )


def _strongest(harm: Callable[[float], float], limit: float, last: float | None = None) -> float:
    """Harm may rise and fall, so it tries each doubling up to the limit, and then bisects above the best.

    Given the `last` answer, it tries only the doublings around that, and more while the best is at an end.
    """
    harm, trials = cache(harm), [limit]
    while trials[0] > WEAKEST:
        trials.insert(0, trials[0] / 2)

    def stronger(weak: float, strong: float) -> float:
        return strong if harm(strong) > harm(weak) + GAIN * abs(harm(weak)) else weak

    tried = trials if last is None else [gamma for gamma in trials if last / 4 < gamma <= 2 * last]
    best = reduce(stronger, tried)
    while beyond := {best / 2, 2 * best}.intersection(trials).difference(tried):
        best = reduce(stronger, tried := sorted([*tried, *beyond]))
    high = min(2 * best, limit)
    for _ in range(HALVINGS * (best < high)):
        if (best := stronger(best, middle := (best + high) / 2)) != middle:
            high = middle
    return best
