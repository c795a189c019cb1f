"""A model counts as far as training explains it. docs/defenses.md gives the reasons, and where this fails."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from waflnet.core.data.store import Array
from waflnet.core.errors import InputError
from waflnet.core.layout import is_finite
from waflnet.defense.audit.doubts import MEMORY, MOST, SIZE, TINY, Finding
from waflnet.defense.audit.node import examine_at_node
from waflnet.defense.audit.probe import Probe
from waflnet.defense.audit.server import Upload, doubts_of_skill, examine_at_server, measure_uploads
from waflnet.defense.base import Context, Defense, Verdict
from waflnet.defense.common.selection import require_trainer

LEAST_SAMPLES = 20
#: For each of the four doubts.
REASONS = (
    "it differs by more than training explains",
    "it differs in another way than training would",
    "it does harm on the receiver's samples",
    "it knows far less than another model",
)


class Audit(Defense):
    """Lets a model count as far as its difference from the receiver's looks like honest training.

    A node compares with its own training, and the server with its other clients. Both try each model on
    `samples` of their own: by default, a node on a batch, and the server on all of `server.samples`.
    """

    uses_samples = needs_loss = True

    def __init__(self, samples: Annotated[int, Field(ge=LEAST_SAMPLES)] | None = None) -> None:
        self.samples = samples
        #: By sender, the moving averages of its doubts, and how many meetings they stand for.
        self.doubts: dict[str, tuple[list[float], float]] = {}
        #: At a node, its model as it last sent it, and the part of its training that it has not shared yet.
        self.sent: Tensor | None = None
        self.unshared: Tensor | None = None
        #: At the server, the last upload of each of the latest clients.
        self.recent: dict[str, list[float]] = {}
        #: What an earlier rule of this name remembered, until the run has said that it no longer holds.
        self.replaced: object = None
        self._factors: list[float] = []

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("doubts", "sent", "unshared", "recent", "replaced")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in Audit.state_dict(self)})

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        if at_server and samples < LEAST_SAMPLES:
            raise InputError(
                f"audit tests models on clean samples, and the server has {samples}: "
                f"set server.samples to {LEAST_SAMPLES} or more (the default is 200)"
            )

    def observe_training(self, before: Tensor, after: Tensor) -> None:
        self.sent, step = after, after - before
        self.unshared = (
            step if self.unshared is None or not is_finite(self.unshared) else step.add_(self.unshared)
        )

    def screen(self, models: Tensor, context: Context) -> list[Verdict]:
        if self.replaced is not None:
            context.notes.append(
                f"audit: the new rule of release 0.3.0 holds from round {context.round}, and starts afresh"
            )
            self.replaced = None
        senders = context.senders or [str(row) for row in range(len(models))]
        if (findings := self._examine(models, senders, context)) is None:
            self._factors = [0.0] * len(models)
            return [Verdict(True, "audit: it counts 0%, since the receiver has not trained yet")] * len(
                models
            )
        means = np.array([self._remember(*each) for each in zip(senders, findings, strict=True)])
        # A node's tests are rough, so they can make up for each other.
        doubts = means.max(1) if context.at_server else means.sum(1)
        trust, clipped = (
            np.clip(1 - doubts, 0, 1),
            np.array([SIZE / max(SIZE, each.size) for each in findings]),
        )

        # What a doubted sender loses goes to the others. The server slows down only if it doubts them all.
        weights = np.ones(len(models)) if context.weights is None else context.weights.double().numpy()
        itself = 0 if context.at_server else 1
        parts = trust * clipped / max(weights @ trust + itself, weights.mean() * context.at_server, TINY)
        self._factors = (parts[trust > 0] * (weights[trust > 0].sum() + itself)).tolist()
        if self.unshared is not None:
            self.unshared = self.unshared * (1 - context.rate * float(weights @ parts))
        return [*map(_verdict, doubts.tolist(), means.argmax(1).tolist(), (trust * clipped).tolist())]

    def weigh(self, models: Tensor, context: Context) -> list[float]:
        return self._factors

    def _examine(self, models: Tensor, senders: list[str], context: Context) -> list[Finding] | None:
        trainer, data = require_trainer("audit", context)
        count = self.samples or (
            len(data) if context.at_server else max(LEAST_SAMPLES, trainer.training.batch_size)
        )
        samples, work = data[context.rng.permutation(len(data))[:count]], [1.0] * len(models)
        if context.samples is not None and not trainer.training.local_steps:
            work = (context.samples.clamp(min=1) / len(data)).tolist()
        if not (self.doubts or Probe.suits(trainer)):
            context.notes.append(
                "audit: the task has no labels, so it judges by the weights and the loss alone"
            )
        if not context.at_server:
            if self.sent is None or self.unshared is None:
                return None
            return examine_at_node(models, work, self.sent, self.unshared, trainer, samples)

        trust = np.clip([1 - max(self.doubts.get(sender, ([0.0], 0))[0]) for sender in senders], TINY, 1)
        shares = context.shares(len(models)).numpy() * trust
        uploads = measure_uploads(
            models, work, context.own, (shares / shares.sum()).tolist(), trainer, samples
        )
        unskilled = doubts_of_skill(uploads)
        for sender, upload, doubt in zip(senders, uploads, unskilled, strict=True):
            self.recent.pop(sender, None)
            self.recent |= {sender: [*upload]} if doubt < 1 else {}
        self.recent = dict([*self.recent.items()][-max(len(models), round(1 / (1 - MEMORY))) :])
        return examine_at_server(
            uploads, unskilled, [Upload(*row) for row in self.recent.values()] or uploads
        )

    def _remember(self, sender: str, finding: Finding) -> Array:
        old, meetings = self.doubts.get(sender, ([0.0] * len(REASONS), 0.0))
        now, meetings = np.nan_to_num(finding.doubts, nan=MOST).clip(-MOST, MOST), MEMORY * meetings + 1
        mean: Array = old + (now - old) / meetings
        self.doubts[sender] = mean.tolist(), meetings
        return mean


def _verdict(doubt: float, test: int, part: float) -> Verdict:
    reason = REASONS[test if doubt > 0 else 0]
    if doubt < 1:
        reason = f"it counts {part:.0%}, since {reason}" if part < 1 else "passes"
    return Verdict(doubt < 1, f"audit: {reason}", doubt, high=1.0)
