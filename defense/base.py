"""What a defense is. Override any of `screen`, `weigh`, `adjust` and `aggregate`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Samples
from waflnet.core.plugins.stateful import Stateful
from waflnet.core.training.trainer import Trainer


class Verdict(NamedTuple):
    """A decision about one model, which becomes a row of `verdicts.csv`."""

    accepted: bool
    #: Starts with the filter's name.
    reason: str
    score: float | None = None
    #: The scores that would have passed; None for an open end.
    low: float | None = None
    high: float | None = None


@dataclass
class Context:
    """All that a receiver knows in one round. It never knows who attacks, nor the test set."""

    #: The receiver's model: the global one at the server. Do not change it in place.
    own: Tensor
    #: A pseudonym for each row of `models`, the same in every round.
    senders: list[str] = field(default_factory=list)
    #: Each row's weight in the plain mean, as the algorithm has it. A node's own model has 1. None: all 1.
    weights: Tensor | None = None
    at_server: bool = True
    #: How far the receiver moves toward the aggregate: λ at a node, 1 at the server.
    rate: float = 1.0
    round: int = 1
    rounds: int = 1
    #: Seeded by the run, the receiver and the round.
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))
    #: A node's own training data, or the server's clean samples.
    data: Samples | None = None
    #: `trainer.predict(vector, samples)`, `trainer.try_out(...)` and `trainer.layout`.
    trainer: Trainer | None = None
    #: Text added here goes into `events.csv`, for example when a rule falls back.
    notes: list[str] = field(default_factory=list)
    #: For each row, under `clock.mode: async`: the virtual seconds since its sender finished it, and at the
    #: server, how often the global model has changed since that client downloaded it. Zeros in lockstep.
    ages: Tensor | None = None
    staleness: Tensor | None = None
    #: For the records, a built-in `aggregate` sets this to each row's share in what it returns, and `adjust`
    #: to a matrix with the share of each old row (a column) in each new one. A user's rule need not.
    influence: Tensor | None = None
    #: How many of the round's consistent models are poisoned. None unless the scenario says `f: auto`.
    attackers: int | None = None
    #: For each row, how many training samples its sender claims to have.
    samples: Tensor | None = None

    def of_rows(self, rows: list[int]) -> "Context":
        """The same for some of the models."""
        weights, ages, staleness, samples = (
            None if t is None else t[rows] for t in (self.weights, self.ages, self.staleness, self.samples)
        )
        senders = [self.senders[row] for row in rows]
        return replace(
            self, senders=senders, weights=weights, ages=ages, staleness=staleness, samples=samples
        )

    def shares(self, count: int) -> Tensor:
        """The share of each of `count` rows in the plain mean."""
        weights = torch.ones(count, dtype=torch.float64) if self.weights is None else self.weights.double()
        return weights / (weights.sum() + (not self.at_server))

    def pool(self, models: Tensor) -> Tensor:
        """The models that an aggregate is made of: at a node, its own comes first."""
        return models if self.at_server else torch.cat([self.own[None], models])


class Defense(Stateful):
    """`models` has one row for each sender, in id order, and is never empty. Attributes are checkpointed."""

    #: At the server, a sender that was refused once is shut out for good.
    bans: bool = False
    #: Whether it reads `context.data`. If so, no node holds the server's clean samples. None lets waflnet
    #: assume that it does.
    uses_samples: bool | None = None
    #: It works only where samples belong to classes.
    needs_labels: bool = False
    #: It calls `trainer.loss`, so the task must have a `loss` that works in evaluation mode.
    needs_loss: bool = False

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        """Raise `InputError` before the run if the rule can never work.

        `senders` is the most that any receiver hears in a round, and `samples` the least data it holds.
        """

    def observe_training(self, before: Tensor, after: Tensor) -> None:
        """A node has trained its model from `before` to `after`. Do not change them in place.

        Under `training.init: independent`, the first call is for its own random weights, and `before` has
        zeros in their places.
        """

    def screen(self, models: Tensor, context: Context) -> Sequence[Verdict | bool | None] | None:
        """One verdict for each model. In place of a verdict, None lets a model pass without judging it."""
        return None

    def weigh(self, models: Tensor, context: Context) -> Sequence[float] | Tensor | None:
        """How much each model that passed counts: 1 as in the plain mean, 0.1 for a tenth of that.

        A weight scales the model's difference from the receiver's, so what it loses stays with the receiver.
        """
        return None

    def adjust(self, models: Tensor, context: Context) -> Tensor:
        """Change the models that passed, for the steps that follow: clip them, say."""
        return models

    def aggregate(self, models: Tensor, context: Context) -> Tensor:
        """The model that the receiver moves toward: here the weighted mean, with a node's own model in it."""
        context.influence = context.shares(len(models))
        if context.at_server and context.weights is None:
            return models.mean(0)
        weights = torch.ones(len(models)) if context.weights is None else context.weights
        if context.at_server:
            return (weights / weights.sum()).to(models.dtype) @ models
        first, *others = weights.tolist()
        total = (models[0] - context.own).mul_(first)
        for model, weight in zip(models[1:], others, strict=True):  # a large copy is slow to allocate
            total.add_(model - context.own, alpha=weight)
        return total.div_(first + sum(others) + 1).add_(context.own)
