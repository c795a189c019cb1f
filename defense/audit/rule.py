"""A model counts as far as training explains it. docs/defenses.md gives the reasons, and where this fails."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field
from torch import Tensor

from waflnet.core.data.store import Array, Samples
from waflnet.core.errors import InputError
from waflnet.core.layout import is_finite
from waflnet.core.training.trainer import Trainer
from waflnet.defense.audit.doubts import MEMORY, MOST, SIGNIFICANT, SIZE, TINY, Finding
from waflnet.defense.audit.node import Past, examine_at_node
from waflnet.defense.audit.probe import Probe, draw, length
from waflnet.defense.audit.server import Upload, Uploads, doubts_of_skill, examine_at_server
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
HARM = 2
#: For a weight that the check of the aggregate has lowered, and raised.
CORRECTIONS = ("the aggregate is better with less of it", "it is doubted, but the aggregate needs it")
#: That check moves weights by these steps in turn, as a bisection does.
STEPS = (0.5, 0.5, 0.25, 0.25, 0.125)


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
        if uploads := Uploads(models, context.own, trainer, samples) if context.at_server else None:
            findings = self._at_server(uploads.measure(work), senders)
        else:
            findings = self._at_node(models, work, context, trainer, samples)

        known = np.array([sender in self.doubts for sender in senders])
        means = np.array([self._remember(*each) for each in zip(senders, findings, strict=True)])
        # A node's tests are rough, so they can make up for each other.
        doubts = means.max(1) if context.at_server else means.sum(1)
        reasons = np.take(REASONS, np.where(doubts > 0, means.argmax(1), 0))
        trust, clipped = np.clip(1 - doubts, 0, 1), SIZE / np.fmax(SIZE, [each.size for each in findings])
        weights = np.ones(len(models)) if context.weights is None else context.weights.double().numpy()
        if uploads:
            # A client whose own direction has helped is not refused by that check alone.
            least = np.minimum(trust, STEPS[-1] * (means[:, HARM] < -SIGNIFICANT))
            earned, trust = trust, _corrected(trust, clipped, weights, known, least, uploads)
            doubts = np.where(trust == earned, doubts, 1 - trust)
            reasons = np.where(trust == earned, reasons, np.take(CORRECTIONS, trust > earned))

        parts = _parts(trust, clipped, weights, context.at_server)
        self._factors = (parts[trust > 0] * (weights[trust > 0].sum() + (not context.at_server))).tolist()
        if self.unshared is not None:
            self.unshared = self.unshared * (1 - context.rate * float(weights @ parts))
        return [*map(_verdict, doubts.tolist(), reasons.tolist(), (trust * clipped).tolist())]

    def weigh(self, models: Tensor, context: Context) -> list[float]:
        return self._factors

    def _at_node(
        self, models: Tensor, work: list[float], context: Context, trainer: Trainer, samples: Samples
    ) -> list[Finding]:
        """A late model may build on an earlier one of the receiver's, so it is compared with the nearer."""
        assert self.sent is not None
        assert self.unshared is not None
        now, start = (self.sent, self.unshared), self.start * MEMORY ** (context.round / 2)
        earlier, self.earlier = self.earlier, now if context.ages is not None and context.ages.any() else None
        if earlier is None or self.earlier is None:
            return examine_at_node(models, work, now, start, trainer, samples)
        findings: dict[int, Finding] = {}
        is_old = np.array([length(model - earlier[0]) < length(model - now[0]) for model in models])
        for past, chosen in ((now, ~is_old), (earlier, is_old)):
            if rows := np.flatnonzero(chosen).tolist():
                found = examine_at_node(
                    models[rows], [work[row] for row in rows], past, start, trainer, samples
                )
                findings.update(zip(rows, found, strict=True))
        return [findings[row] for row in range(len(models))]

    def _at_server(self, uploads: list[Upload], senders: list[str]) -> list[Finding]:
        unskilled = doubts_of_skill(uploads)
        for sender, upload, doubt in zip(senders, uploads, unskilled, strict=True):
            self.recent.pop(sender, None)
            self.recent |= {sender: [*upload]} if doubt < 1 else {}
        self.recent = dict([*self.recent.items()][-max(len(uploads), round(1 / (1 - MEMORY))) :])
        recent = [Upload(*row) for row in self.recent.values()]
        return examine_at_server(uploads, unskilled, recent or uploads)

    def _remember(self, sender: str, finding: Finding) -> Array:
        old, meetings = self.doubts.get(sender, ([0.0] * len(REASONS), 0.0))
        now, meetings = np.fmin(finding.doubts, MOST).clip(-MOST), MEMORY * meetings + 1  # NaN is the most
        mean: Array = old + (now - old) / meetings
        self.doubts[sender] = mean.tolist(), meetings
        return mean


def _parts(trust: Array, clipped: Array, weights: Array, at_server: bool) -> Array:
    """Each model's share for a unit of its weight. What a doubted sender loses goes to the others.

    The server slows down only if it doubts them all.
    """
    total = max(weights @ trust, weights.mean(), TINY) if at_server else weights @ trust + 1
    parts: Array = trust * clipped / total
    return parts


def _corrected(
    trust: Array, clipped: Array, weights: Array, known: Array, least: Array, uploads: Uploads
) -> Array:
    """Tries the aggregate itself: less of a model that harms it, and more of one that it lacks.

    So a `known` client with rare data is not left out for good. One that was clipped has to help the more.
    """
    for step in STEPS:
        helps = uploads.helps(weights * _parts(trust, clipped, weights, True))
        lacks = known & (helps * clipped**2 - max(0, np.median(helps)) > SIGNIFICANT)
        before, trust = trust, np.clip(trust + step * lacks - step * (helps < -SIGNIFICANT), least, 1)
        if (trust == before).all():
            break
    return trust


def _verdict(doubt: float, reason: str, part: float) -> Verdict:
    if doubt < 1:
        reason = f"it counts {part:.0%}, since {reason}" if part < 1 else "passes"
    return Verdict(doubt < 1, f"audit: {reason}", doubt, high=1.0)
