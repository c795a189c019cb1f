"""The strongest attacks on `audit` that we know. They look like honest senders, and add what still passes."""

from functools import cached_property
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor

from waflnet.attacker.attacks.backdoor import Backdoor
from waflnet.attacker.attacks.honest import pool_size, require_trainer, round_samples, trained
from waflnet.attacker.base import Attack, Knowledge, View
from waflnet.attacker.workshop import Workshop
from waflnet.core.data.store import Array, Samples
from waflnet.core.errors import InputError
from waflnet.defense.audit.doubts import TINY
from waflnet.defense.audit.node import examine_at_node
from waflnet.defense.audit.probe import Probe, length
from waflnet.defense.audit.server import Uploads, compare, harm_limits

#: The lengths of the poison that it tries, in honest differences, and the doubt that it risks.
DOSES, RISK = (1.6, 1.2, 0.8, 0.5), 0.5
#: How many samples it tries its poisons on, and how many honest models it measures there.
SAMPLES, MEASURED = 48, 3
#: How many of its samples stand in for the server's clean ones.
CLEAN = 100


class _Watchful(Attack):
    """Remembers the last model of each victim."""

    knows: ClassVar[tuple[Knowledge, ...]] = ("victim", "data", "rule")

    @cached_property  # an `__init__` would hide the options of a subclass's other base
    def seen(self) -> dict[str, Tensor]:
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"seen": self.seen}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seen = state["seen"]


class Mole(_Watchful):
    """Passes for an honest sender, and adds as much poison as `audit` lets through.

    It sends the victim's model plus a cover, which is how honest models differ from that, plus a poison that
    is no larger in weights or in outputs. In each round it takes the poison that raises the loss on its own
    samples most: its training reversed, its training on wrong targets, or the victim's model made smaller or
    larger. With `classes: [a, b]`, the poison is what relabelling a as b adds to its training, and with
    `drift` also b as a. It rehearses `audit` to find the dose.
    It is strongest with `eavesdrop`.
    """

    needs_loss = True

    def __init__(
        self, classes: tuple[NonNegativeInt, NonNegativeInt] | None = None, drift: bool = False
    ) -> None:
        if classes and classes[0] == classes[1]:
            raise InputError("classes must be two different labels")
        self.classes, self.drift = classes or ((4, 9) if drift else None), drift
        self.needs_labels = bool(self.classes)

    def prepare(self, workshop: Workshop) -> None:
        workshop.require_classes(*self.classes or ())

    def goal(self, classes: int) -> dict[int, int | None] | None:
        return dict([self.classes, self.classes[::-1]][: 1 + self.drift]) if self.classes else None

    def craft(self, view: View) -> Tensor:
        trainer, data = require_trainer(view)[0], round_samples(view)

        def step(samples: Samples) -> Tensor:  # in one order of batches, so that only the targets differ
            return (
                trainer.try_out(view.victim, samples, max(1, trainer.training.epochs), view.round)
                - view.victim
            )

        clean = step(data)
        if goal := self.goal(view.classes):
            wrong = np.array([goal.get(label, label) for label in range(view.classes)])[data.y]
            poisons = [step(data.relabelled(wrong)) - clean]
        else:
            poisons = [-clean, -view.victim, view.victim]
            if Probe.suits(trainer):
                poisons.append(step(data.relabelled(_wrong(data.y, trainer.task.wants, view.classes))))
        return _disguised(view, _honest(view, clean, self.seen), poisons)


class MoleBackdoor(_Watchful, Backdoor):
    """A `backdoor` in the disguise of `mole`, which sets its size in place of `scale`."""

    def craft(self, view: View) -> Tensor:
        clean, poisoned = trained(view, epochs=self.epochs), super().craft(view)
        return _disguised(view, _honest(view, clean - view.victim, self.seen), [poisoned - clean])

    def _boost(self, view: View) -> float:
        return 1.0


def _wrong(targets: Array, wants: str, classes: int) -> Array:
    if wants == "values":
        return -targets
    return (
        1 - targets if targets.dtype.kind == "f" else np.where(targets < 0, targets, (targets + 1) % classes)
    )


def _honest(view: View, step: Tensor, seen: dict[str, Tensor]) -> Tensor:
    """The honest models' differences from the victim's, one a row.

    If it hears none, it guesses one from its own `step`, and at a node from the victim's model last `seen`.
    """
    last, seen[view.target] = seen.get(view.target, view.victim), view.victim
    if len(view.honest):
        return view.honest - view.victim
    return (step if view.at_server else step / 2 + last - view.victim)[None]


def _disguised(view: View, honest: Tensor, poisons: list[Tensor]) -> Tensor:
    trainer, data = require_trainer(view)
    order, distance = view.rng.permutation(len(data)), float(honest.norm(dim=1).median())
    samples = data[order[:SAMPLES]]
    poisons = [poison * (distance / (length(poison) + TINY)) for poison in poisons]
    if Probe.suits(trainer):
        probe = Probe(trainer, samples, view.victim)

        def change(difference: Tensor) -> float:
            return length(probe.outputs(view.victim + difference) - probe.own) + TINY

        usual = fmean(map(change, honest[:MEASURED]))
        poisons = [poison * min(1, usual / change(poison)) for poison in poisons]
    mean, share, worst = honest.mean(0), view.attackers / pool_size(view), poisons[0]
    if len(poisons) > 1:
        worst = max(poisons, key=lambda each: trainer.loss(view.victim + mean / 2 + share * each, samples))
    if view.at_server:
        offers = torch.stack(
            [view.victim + honest[(view.rank + view.round) % len(honest)] + dose * worst for dose in DOSES]
        )
        passes = _passes_at_server(view, offers, view.victim + honest[:MEASURED], data[order[:CLEAN]])
    else:  # what honest senders have in common is that they lack the victim's unshared training
        offers = torch.stack([view.victim + mean + dose * worst for dose in DOSES])
        findings = examine_at_node(offers, [1.0] * len(offers), [(view.victim, -mean)], 0.0, trainer, samples)
        passes = [sum(each.doubts) < RISK for each in findings]
    return offers[passes.index(True) if any(passes) else -1]


def _passes_at_server(view: View, offers: Tensor, honest: Tensor, samples: Samples) -> list[bool]:
    models, count, share = torch.cat([offers, honest]), len(offers), view.attackers / pool_size(view)
    uploads = Uploads(models, view.victim, require_trainer(view)[0], samples)
    measured = uploads.measure([1.0] * len(models))
    known = np.full(len(models), view.round > 1)
    findings = compare(measured, [0.0] * len(models), known, measured[count:])
    helps = uploads.helps(np.array([share / count] * count + [(1 - share) / len(honest)] * len(honest)))
    limit = harm_limits(known)[0]
    return [max(findings[row].doubts) < RISK and helps[row] > -limit for row in range(count)]
