"""The tests of `audit` at the server, which compares each client with the others and with clean samples."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor

from waflnet.core.data.store import Samples
from waflnet.core.training.trainer import Trainer
from waflnet.defense.audit.doubts import (
    MARGIN,
    MOST,
    NEGLECTED,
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
    #: In standard errors, how much more of it would lower the loss of the aggregate.
    help: float
    #: The correlation of its outputs with the labels.
    skill: float


def measure_uploads(
    models: Tensor, work: list[float], own: Tensor, shares: list[float], trainer: Trainer, samples: Samples
) -> list[Upload]:
    """`shares` are those of the models in a first, clipped aggregate."""
    distances = [length(model - own) for model in models]
    radius, mean = SIZE * median(distances), own.clone()
    for model, share, distance in zip(models, shares, distances, strict=True):
        if distance < math.inf:  # each is judged as if it were not in the aggregate yet
            mean.add_(model - own, alpha=share * min(1, radius / (distance + TINY)) * (1 - 1 / len(models)))
    rows = []
    if Probe.suits(trainer):
        probe = Probe(trainer, samples, own)
        descent = probe.descent(probe.outputs(mean))
        for model, distance in zip(models, distances, strict=True):
            change = (outputs := probe.outputs(model)) - probe.own
            effect, help = (
                length(centered(change)) / (distance + TINY),
                standard_errors(gains(change, descent)),
            )
            rows.append([distance, length(change), effect, help, probe.correlation(outputs)])
    else:
        groups = [samples[start::GROUPS] for start in range(GROUPS)]
        base = torch.tensor([trainer.loss(mean, group) for group in groups])
        for model, distance in zip(models, distances, strict=True):
            more = mean + (model - own) / max(len(models), GROUPS)
            losses = torch.tensor([trainer.loss(more, group) for group in groups])
            rows.append([distance, distance, 1.0, standard_errors(base - losses), 0.0])
    finite = torch.tensor(rows, dtype=torch.float64).nan_to_num(0, 1 / TINY, 0).tolist()
    return [Upload(steps, *row) for steps, row in zip(work, finite, strict=True)]


def doubts_of_skill(uploads: Sequence[Upload]) -> list[float]:
    """This test needs no honest majority. A model that is far away sets no standard, however good it is."""
    limit = MOST * SIZE * median(each.distance for each in uploads)
    best = max(each.skill for each in uploads if each.distance <= limit)
    return [
        min(doubt_of_ratio(best / max(each.skill, TINY)), (best - each.skill) / MARGIN - 1)
        for each in uploads
    ]


def examine_at_server(
    uploads: Sequence[Upload], unskilled: list[float], recent: Sequence[Upload]
) -> list[Finding]:
    """The typical client is the median of the `recent` ones."""
    work = median(each.work for each in recent)
    sizes = [
        (each.distance / allowance(each.work / work), each.change / allowance(each.work / work))
        for each in (*recent, *uploads)
    ]
    distance, change = (median(values[: len(recent)]) + TINY for values in zip(*sizes, strict=True))
    effect, help = median(each.effect for each in recent) + TINY, median(each.help for each in uploads)
    findings = []
    for each, skill, (weights, outputs) in zip(uploads, unskilled, sizes[len(recent) :], strict=True):
        size = max(weights / distance, outputs / change)
        far, idle = doubt_of_ratio(size), (1 - each.effect / effect) / MARGIN - 1 if each.distance else 0.0
        if each.help - help > NEGLECTED and size < MOST * SIZE:  # it holds what the global model lacks
            far = skill = -MOST
        findings.append(Finding(size, (far, idle, -each.help - 1, skill)))
    return findings
