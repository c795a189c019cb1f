"""A model counts as far as training explains it. docs/defenses.md gives the reasons, and where this fails."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from waflnet.core.data.store import Array, Samples
from waflnet.core.errors import InputError
from waflnet.core.layout import is_finite
from waflnet.core.training.trainer import Trainer
from waflnet.defense.audit.doubts import HARM, MEMORY, MOST, REASONS, SIGNIFICANT, SIZE, Finding
from waflnet.defense.audit.node import Past, examine_at_node
from waflnet.defense.audit.probe import Probe, draw, length
from waflnet.defense.audit.server import Uploads, examine_at_server
from waflnet.defense.audit.weights import corrected, parts_of
from waflnet.defense.base import Context, Defense, Verdict
from waflnet.defense.common.selection import require_trainer

LEAST_SAMPLES = 20
#: For a weight that the check of the aggregate has lowered, and raised.
CORRECTIONS = ("the aggregate is better with less of it", "it is doubted, but the aggregate needs it")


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
        #: The same at its last exchange, if models arrive late; and the length of its first training.
        self.earlier: Past | None = None
        self.start = 0.0
        #: At the server, the last upload of each of the latest clients.
        self.recent: dict[str, list[float]] = {}
        #: What an earlier rule of this name remembered, until the run has said that it no longer holds.
        self.replaced: object = None
        self._factors: list[float] = []

    def state_dict(self) -> dict[str, Any]:
        names = ("doubts", "sent", "unshared", "earlier", "start", "recent", "replaced")
        return {name: getattr(self, name) for name in names}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in Audit.state_dict(self)})

    def check(self, senders: int, at_server: bool, samples: int) -> None:
        if at_server and samples < LEAST_SAMPLES:
            raise InputError(
                f"audit tests models on clean samples, and the server has {samples}: "
                f"set server.samples to {LEAST_SAMPLES} or more (the default is 200)"
            )

    def observe_training(self, before: Tensor, after: Tensor) -> None:
        step = after - before
        if self.unshared is None:
            self.start = length(step)
        elif is_finite(self.unshared):
            step += self.unshared
        self.sent, self.unshared = after, step

    def screen(self, models: Tensor, context: Context) -> list[Verdict]:
        trainer, data = require_trainer("audit", context)
        if self.replaced is not None:
            note = f"the new rule of release 0.3.0 holds from round {context.round}, and starts afresh"
            context.notes.append(f"audit: {note}")
            self.replaced = None
        if not (self.doubts or Probe.suits(trainer)):
            note = "the task has no labels, so it judges by the weights and the loss alone"
            context.notes.append(f"audit: {note}")
        if not context.at_server and self.sent is None:
            self._factors = [0.0] * len(models)
            return [
                Verdict(True, "audit: it counts 0%, since the receiver has not trained yet") for _ in models
            ]

        usual = len(data) if context.at_server else max(LEAST_SAMPLES, trainer.training.batch_size)
        samples, work = draw(trainer, data, self.samples or usual, context.rng), [1.0] * len(models)
        if context.samples is not None and not trainer.training.local_steps:
            work = (context.samples.clamp(min=1) / len(data)).tolist()
        senders = context.senders or [str(row) for row in range(len(models))]
        known = np.array([sender in self.doubts for sender in senders])
        if uploads := Uploads(models, context.own, trainer, samples) if context.at_server else None:
            findings = examine_at_server(uploads.measure(work), senders, known, self.recent)
        else:
            findings = self._at_node(models, work, context, trainer, samples)

        means = np.array([self._remember(*each) for each in zip(senders, findings, strict=True)])
        # A node's tests are rough, so they can make up for each other.
        doubts = means.max(1) if context.at_server else means.sum(1)
        reasons = np.take(REASONS, np.where(doubts > 0, means.argmax(1), 0))
        trust, clipped = np.clip(1 - doubts, 0, 1), SIZE / np.fmax(SIZE, [each.size for each in findings])
        weights = np.ones(len(models)) if context.weights is None else context.weights.double().numpy()
        if uploads:
            has_helped = means[:, HARM] < -SIGNIFICANT
            earned, trust = trust, corrected(trust, clipped, weights, known, has_helped, uploads)
            doubts = np.where(trust == earned, doubts, 1 - trust)
            reasons = np.where(trust == earned, reasons, np.take(CORRECTIONS, trust > earned))

        parts = parts_of(trust, clipped, weights, context.at_server)
        self._factors = (parts[trust > 0] * (weights[trust > 0].sum() + (not context.at_server))).tolist()
        if self.unshared is not None:
            self.unshared = self.unshared * (1 - context.rate * float(weights @ parts))
        return [*map(_verdict, doubts.tolist(), reasons.tolist(), (trust * clipped).tolist())]

    def weigh(self, models: Tensor, context: Context) -> list[float]:
        return self._factors

    def _at_node(
        self, models: Tensor, work: list[float], context: Context, trainer: Trainer, samples: Samples
    ) -> list[Finding]:
        assert self.sent is not None
        assert self.unshared is not None
        now, are_late = (self.sent, self.unshared), context.ages is not None and bool(context.ages.any())
        pasts, self.earlier = (
            [now, self.earlier] if are_late and self.earlier else [now],
            now if are_late else None,
        )
        return examine_at_node(
            models, work, pasts, self.start * MEMORY ** (context.round / 2), trainer, samples
        )

    def _remember(self, sender: str, finding: Finding) -> Array:
        old, meetings = self.doubts.get(sender, ([0.0] * len(REASONS), 0.0))
        now, meetings = np.fmin(finding.doubts, MOST).clip(-MOST), MEMORY * meetings + 1  # NaN is the most
        mean: Array = old + (now - old) / meetings
        self.doubts[sender] = mean.tolist(), meetings
        return mean


def _verdict(doubt: float, reason: str, part: float) -> Verdict:
    if doubt < 1:
        reason = f"it counts {part:.0%}, since {reason}" if part < 1 else "passes"
    return Verdict(doubt < 1, f"audit: {reason}", doubt, high=1.0)
