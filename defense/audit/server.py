"""The tests of `audit` at the server, which compares each client with the others and with clean samples."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Array, Samples
from waflnet.core.training.trainer import Trainer
from waflnet.defense.audit.doubts import (
    MARGIN,
    MEMORY,
    MOST,
    SIGNIFICANT,
    SIZE,
    TINY,
    Finding,
    allowance,
    doubt_of_ratio,
)
from waflnet.defense.audit.probe import Probe, centered, gains, length, standard_errors

#: A task without labels gives only the mean loss of some samples, so its t-test is over this many groups.
GROUPS = 10


class Upload(NamedTuple):
    #: Its client's number of steps, in any unit.
    work: float
    #: How far it is from the global model, in weights and in outputs.
    distance: float
    change: float
    #: The change of the centered outputs for each unit of distance.
    effect: float
    #: In standard errors, how much that change lowers the global model's loss: at first, and in full.
    slope: float
    fall: float
    #: The correlation of its outputs with the labels.
    skill: float


class Uploads:
    """The models of a round, tried on the clean samples."""

    def __init__(self, models: Tensor, own: Tensor, trainer: Trainer, samples: Samples) -> None:
        self._models, self._own, self._trainer, self._samples = models, own, trainer, samples
        self._probe = probe = Probe(trainer, samples, own) if Probe.suits(trainer) else None
        if probe:
            self._changes = torch.stack([probe.outputs(model) for model in models]) - probe.own

    def measure(self, work: list[float]) -> list[Upload]:
        distances = torch.tensor([length(model - self._own) for model in self._models])
        if probe := self._probe:
            # Which classes a client favors is not held against it, so each output's mean is taken out.
            varying, descent = centered(self._changes), centered(probe.descent(probe.own))
            change, effect = (each.norm(dim=(1, 2)) for each in (self._changes, varying))
            slope, fall = map(standard_errors, (gains(varying, descent), probe.fall(varying)))
            skill = probe.correlation(probe.own + self._changes)
            columns = [change.nan_to_num(math.inf), effect / (distances + TINY), slope, fall, skill]
        else:
            slope, zeros = torch.tensor(self.helps(np.zeros(len(work)))), torch.zeros(len(work))
            columns = [distances, zeros + 1, slope, zeros, zeros]
        rows = torch.stack([distances, *columns], 1).nan_to_num().clamp(max=1 / TINY).tolist()
        return [Upload(steps, *row) for steps, row in zip(work, rows, strict=True)]

    def helps(self, shares: Array) -> Array:
        """In standard errors, how much more of each would lower the loss of the mean with these shares."""
        mean = self._own * (1 - shares.sum()) + torch.tensor(shares).to(self._own) @ self._models
        if probe := self._probe:
            falls = gains(self._changes, probe.descent(probe.outputs(mean)))
        else:
            steps = (self._models - self._own) / max(len(shares), GROUPS)
            falls = self._losses(mean) - torch.stack([self._losses(mean + step) for step in steps])
        return standard_errors(falls).double().numpy()

    def _losses(self, model: Tensor) -> Tensor:
        return torch.tensor([self._trainer.loss(model, self._samples[n::GROUPS]) for n in range(GROUPS)])


def examine_at_server(
    uploads: list[Upload], senders: list[str], known: Array, recent: dict[str, list[float]]
) -> list[Finding]:
    """Keeps in `recent` the last upload of each of the latest clients, unless it knows too little."""
    unskilled = _doubts_of_skill(uploads)
    for sender, upload, doubt in zip(senders, uploads, unskilled, strict=True):
        recent.pop(sender, None)
        recent |= {sender: [*upload]} if doubt < 1 else {}
    for sender in [*recent][: -max(len(uploads), round(1 / (1 - MEMORY)))]:
        del recent[sender]
    return compare(uploads, unskilled, known, [Upload(*row) for row in recent.values()] or uploads)


def harm_limits(known: Array) -> Array:
    """The standard errors of harm that refuse each client.

    One that is `known` is tested on the same samples again and again, so chance alone takes it further.
    """
    return np.where(known, MOST, SIGNIFICANT)


def _doubts_of_skill(uploads: Sequence[Upload]) -> list[float]:
    """This test needs no honest majority. A model that is far away sets no standard, however good it is."""
    limit = MOST * SIZE * median(each.distance for each in uploads)
    best = max(each.skill for each in uploads if each.distance <= limit)
    return [
        min(doubt_of_ratio(best / max(each.skill, TINY)), (best - each.skill) / MARGIN - 1)
        for each in uploads
    ]


def compare(
    uploads: Sequence[Upload], unskilled: list[float], known: Array, recent: Sequence[Upload]
) -> list[Finding]:
    """The typical client is the median of the `recent` ones."""
    work = median(each.work for each in recent)
    sizes = [
        (each.distance / allowance(each.work / work), each.change / allowance(each.work / work))
        for each in (*recent, *uploads)
    ]
    distance, change = (median(values[: len(recent)]) + TINY for values in zip(*sizes, strict=True))
    effect = median(each.effect for each in recent) + TINY
    ratios = [max(weights / distance, outputs / change) for weights, outputs in sizes[len(recent) :]]
    best = max((each.fall for each, size in zip(uploads, ratios, strict=True) if size <= SIZE), default=0)
    findings, limits = [], harm_limits(known).tolist()
    for each, skill, size, limit in zip(uploads, unskilled, ratios, limits, strict=True):
        idle = (1 - each.effect / effect) / MARGIN - 1 if each.distance else 0.0
        # One that raises the loss, where another lowers it, has to show that its direction helps.
        harm = max(0, min(-each.fall, best, MOST)) - each.slope - limit + 1
        findings.append(Finding(size, (doubt_of_ratio(size), idle, harm, skill)))
    return findings
