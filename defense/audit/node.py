"""The tests of `audit` at a node, which compares each sender with its own training.

Two honest nodes differ by what each has learned and not yet shared. So a sender's difference from the
receiver is q − p, where p is the receiver's unshared training and q is the sender's. These are about equally
long, and unrelated.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Samples
from waflnet.core.training.trainer import Trainer
from waflnet.defense.audit.doubts import COSINE, MARGIN, MOST, SIZE, TINY, Finding, allowance, doubt_of_ratio
from waflnet.defense.audit.probe import Probe, centered, length, standard_errors

#: The cosine between q − p and −p.
HONEST = math.sqrt(0.5)
#: A node's model as it sent it, and the part of its training that it had not shared then.
Past = tuple[Tensor, Tensor]


def examine_at_node(
    models: Tensor, work: list[float], pasts: list[Past], start: float, trainer: Trainer, samples: Samples
) -> list[Finding]:
    """`work` is each sender's number of steps over the receiver's.

    A late model may build on an earlier one of the receiver's, so each is compared with the nearest of
    `pasts`. `start` is by how much independent starting weights may still set two honest nodes apart.
    """
    examiner = cache(lambda index: _examiner(pasts[index], start, trainer, samples))

    def nearest(model: Tensor) -> int:
        return int(np.argmin([length(model - own) for own, _ in pasts])) if len(pasts) > 1 else 0

    return [examiner(nearest(model))(model, steps) for model, steps in zip(models, work, strict=True)]


def _examiner(
    past: Past, start: float, trainer: Trainer, samples: Samples
) -> Callable[[Tensor, float], Finding]:
    own, unshared = past
    shared, own_step = own - unshared, length(unshared) + TINY
    common = length(shared) + 1e-4 * own_step
    # An unrelated model also points away from what the nodes share, so that direction proves nothing.
    back = unshared.add(shared, alpha=-float(unshared @ shared) / common**2)
    back /= -(length(back) + TINY)
    if probe := Probe(trainer, samples, own) if Probe.suits(trainer) else None:
        undone = probe.outputs(shared) - probe.own
        own_change, own_spread = length(undone) + TINY, length(centered(probe.own))
        own_skill, ways = float(probe.correlation(probe.own)), math.sqrt(probe.dimensions)

    @cache  # most rounds raise no doubt, and need neither
    def own_loss() -> float:
        return trainer.loss(own, samples)

    @cache
    def own_gain() -> float:
        """By how much its unshared training has lowered the receiver's loss."""
        return -float(probe.fall(undone).mean()) if probe else abs(trainer.loss(shared, samples) - own_loss())

    def is_ahead(model: Tensor, change: Tensor | None) -> bool:
        """Whether it lowers the receiver's loss by half as much as the receiver's own training has."""
        if probe is None or change is None:
            return own_loss() - trainer.loss(model, samples) > own_gain() / 2
        won = probe.fall(change)
        return float(won.mean()) > own_gain() / 2 and float(standard_errors(won)) > 1

    def examine(model: Tensor, steps: float) -> Finding:
        difference, expected = model - own, HONEST * math.hypot(1, max(1, allowance(steps)))
        distance, along = length(difference), float(difference @ back)
        size, harm, faint, change = distance / own_step / expected, 0.0, 0.0, None
        # Early on, a stranger may be as far away as it lacks what the receiver shares with its neighbors.
        lacks = -float(difference @ shared) / common if start > own_step else 0.0
        slack = max(1, min(start, SIZE * lacks) / own_step)
        cosine = min(along / distance * expected * max(1, min(slack, size)), HONEST) if distance else HONEST
        if probe:
            change = (outputs := probe.outputs(model)) - probe.own
            size = max(size, length(change) / own_change / expected)
            added = change - min(1, max(0, along / own_step)) * undone  # the part that is q's
            taught, skill = probe.correlation(torch.stack([added, outputs])).tolist()
            harm = max(-1, -taught * ways / (2 * MARGIN))
            # After independent starts, this alone tells an untrained model from an honest stranger.
            faint = own_spread / (MOST * length(centered(outputs)) + TINY)
            faint *= max(1, min(MOST, ways, own_skill / max(skill, TINY)))
        far, untrained = (max(0, doubt_of_ratio(ratio)) for ratio in (size / slack, faint))
        doubts = (far, (COSINE - cosine) / MARGIN, harm, untrained)
        if sum(doubts) > 0 and is_ahead(model, change):
            doubts = (0.0, (COSINE - HONEST) / MARGIN, 0.0, 0.0)
        return Finding(size, doubts)

    return examine
