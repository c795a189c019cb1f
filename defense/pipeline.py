"""What every receiver does with the models of one round: check, screen, weigh, aggregate and combine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from waflnet.core.algorithm import Algorithm, Round, Sender
from waflnet.core.data.store import Samples
from waflnet.core.layout import Layout, State, is_finite
from waflnet.core.seeds import rng
from waflnet.defense.base import Context, Defense, Verdict
from waflnet.defense.common.geometry import HUGE, blank, stacked
from waflnet.defense.consistency import check_consistency
from waflnet.defense.influence import Influence
from waflnet.defense.plain import Plain

FITS = Verdict(True, "consistency: fits")
#: The plain mean draws nothing, and making a generator would take as long as that mean.
UNUSED = rng()


@dataclass
class Outcome:
    #: The receiver's new model.
    model: Tensor
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    #: The models that passed, as they were sent. They last until the next `mix`.
    accepted: dict[str, Tensor] = field(default_factory=dict)
    #: The part of its influence in the plain mean that each accepted model had, where the rule defines it.
    weights: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Pipeline:
    """One receiver's defenses, in their order, through a run."""

    def __init__(
        self,
        chain: Sequence[Defense],
        layout: Layout,
        data: Samples | None,
        rounds: int,
        count_poisoned: Callable[[list[str]], int] | None = None,
    ) -> None:
        """`count_poisoned` is given under `f: auto` alone. The defenses get only its result."""
        self.chain, self._layout, self._data, self._rounds = list(chain), layout, data, rounds
        self._count_poisoned = count_poisoned
        self._is_plain = [type(defense) for defense in self.chain] == [Plain]
        self._stack = torch.empty(0)
        #: The defenses that follow a node's own training.
        self.observers = [
            defense
            for defense in self.chain
            if type(defense).observe_training is not Defense.observe_training
        ]

    def mix(
        self,
        own: Tensor,
        offers: Mapping[str, State | str],
        sender: Callable[[str], Sender],
        algorithm: Algorithm,
        round: Round,
    ) -> Outcome:
        """`offers` holds each sender's tensors in id order, or what the transport found wrong with them."""
        if not offers:
            return Outcome(own)
        senders: dict[str, Sender] = {}
        refused, own_extras = {}, algorithm.extras(round)
        models = self._rows(len(offers))
        for id, offer in offers.items():
            problem, model, extras = check_consistency(offer, self._layout, own_extras)
            if problem:
                refused[id] = Verdict(False, f"consistency: {problem}")
            else:
                self._layout.flatten(model, out=models[len(senders)])
                senders[id] = replace(sender(id), extras=extras) if extras else sender(id)

        weights = [float(each) for each in algorithm.weigh([*senders.values()], round)]
        context = Context(own, [], torch.tensor(weights), round.at_server, algorithm.rate, rng=UNUSED)
        if self._is_plain and senders:
            outcome = self._mean([*senders], models[: len(senders)], weights, context)
        else:
            outcome = self.defend([*senders], models[: len(senders)], self._told(context, senders, round))
        outcome.verdicts = {id: refused.get(id) or outcome.verdicts[id] for id in offers}

        aggregate, outcome.model = outcome.model, own
        if outcome.accepted and is_finite(aggregate):
            aggregate = algorithm.combine(own, aggregate, [senders[id] for id in outcome.accepted], round)
        if outcome.accepted and is_finite(aggregate):
            outcome.model = aggregate
        elif outcome.accepted:
            outcome.weights = dict.fromkeys(outcome.accepted, 0.0)
            outcome.notes.append("the aggregate is not finite, so the model stays as it was")
        return outcome

    def _rows(self, count: int) -> Tensor:
        """A defense may keep its models. Without one, a large stack is used again, to spare page faults."""
        stack = self._stack
        if len(stack) < count:
            stack = blank((count, self._layout.size), self._layout.dtype)
        if self._is_plain and stack.nbytes >= HUGE:
            self._stack = stack
        return stack

    def _mean(self, senders: list[str], models: Tensor, weights: list[float], context: Context) -> Outcome:
        """What `defend` gives without a defense, where following each model's influence is needless."""
        return Outcome(
            self.chain[0].aggregate(models, context),
            dict.fromkeys(senders, FITS),
            dict(zip(senders, models, strict=True)),
            {sender: float(weight > 0) for sender, weight in zip(senders, weights, strict=True)},
        )

    def _told(self, context: Context, senders: Mapping[str, Sender], round: Round) -> Context:
        """With all that a defense may know."""
        return replace(
            context,
            own=context.own.clone(),
            round=round.number,
            rounds=self._rounds,
            rng=rng(*round.seed[:1], "defense", *round.seed[1:]),
            senders=[each.name for each in senders.values()],
            ages=torch.tensor([each.age for each in senders.values()], dtype=torch.float64),
            staleness=torch.tensor([each.staleness for each in senders.values()], dtype=torch.int64),
            samples=torch.tensor([each.samples for each in senders.values()], dtype=torch.int64),
            data=self._data,
            trainer=round.trainer,
            attackers=self._count_poisoned([*senders]) if self._count_poisoned else None,
        )

    def defend(self, senders: list[str], models: Tensor, context: Context) -> Outcome:
        """Runs the defenses on consistent models, one a row. The outcome's model is their aggregate."""
        outcome = Outcome(context.own, dict.fromkeys(senders, FITS), notes=context.notes)
        sent = dict(zip(senders, models, strict=True))
        influence = Influence(senders, context)
        for defense in self.chain:
            if _changes_models(defense):  # filters see models as they were sent, whatever their weights
                models = influence.apply_weights(models, context.own)
            if len(models) and (verdicts := defense.screen(models, context)) is not None:
                if not context.senders:
                    raise ValueError("a filter cannot follow a step that merges models: put it first")
                if len(rows := _record(defense, senders, verdicts, outcome.verdicts)) < len(senders):
                    models = stacked([models[row] for row in rows]) if rows else models[:0]
                    senders, context = [senders[row] for row in rows], context.of_rows(rows)
                    influence.keep(rows)
            if not len(models):
                return outcome
            if (weights := defense.weigh(models, context)) is not None:
                influence.weigh(_checked_weights(defense, weights, len(models)))
            if type(defense).adjust is not Defense.adjust:
                models = influence.through(defense.adjust, models, context)
                if len(models) != len(senders):
                    context = replace(
                        context, senders=[], weights=None, ages=None, staleness=None, samples=None
                    )

        last = self.chain[-1]
        outcome.model = influence.through(last.aggregate, models, context).to(context.own.dtype)
        if outcome.model.shape != context.own.shape:
            raise ValueError(f"{type(last).__name__}.aggregate must return one flat model")
        outcome.accepted = {sender: sent[sender] for sender in senders}
        outcome.weights = influence.of_senders()
        return outcome


def _changes_models(defense: Defense) -> bool:
    return type(defense).adjust is not Defense.adjust or type(defense).aggregate is not Defense.aggregate


def _checked_weights(defense: Defense, given: Sequence[float] | Tensor, count: int) -> Tensor:
    weights = torch.as_tensor(given, dtype=torch.float64).detach()
    if weights.shape != (count,) or not (weights.isfinite() & (weights >= 0)).all():
        raise ValueError(f"{type(defense).__name__}.weigh must return {count} numbers of 0 or more: {given}")
    return weights


def _record(
    defense: Defense,
    senders: list[str],
    verdicts: Sequence[Verdict | bool | None],
    latest: dict[str, Verdict],
) -> list[int]:
    """Keeps each sender's latest verdict, and returns the rows that passed."""
    name = type(defense).__name__
    if len(verdicts) != len(senders):
        raise ValueError(f"{name}.screen gave {len(verdicts)} verdicts, not {len(senders)}")
    for sender, verdict in zip(senders, verdicts, strict=True):
        if isinstance(verdict, Verdict):
            numbers = (None if number is None else float(number) for number in verdict[2:])
            latest[sender] = Verdict(bool(verdict.accepted), str(verdict.reason), *numbers)
        elif verdict is None:
            if latest[sender] is FITS:
                latest[sender] = Verdict(True, f"not judged by {name.lower()}")
        elif verdict in (True, False):
            latest[sender] = Verdict(bool(verdict), name.lower())
        else:
            raise ValueError(
                f"{name}.screen gave {verdict} for a model: return True, False or a Verdict, "
                "such as `scores < limit`, or give weights from `weigh`"
            )
    return [row for row, sender in enumerate(senders) if latest[sender].accepted]
