"""What nodes, the server and attackers have in common: a model, data, links and a record of the round."""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any
from weakref import ref

from torch import Tensor

from waflnet.core.algorithm import Correction, Round, Sender, with_extras
from waflnet.core.layout import State, is_finite
from waflnet.core.models import build_model, load_weights
from waflnet.core.plugins.registry import Spec
from waflnet.core.runtime.channel import Channel
from waflnet.core.runtime.clock import Clock
from waflnet.core.runtime.compression import Compression
from waflnet.core.runtime.device import pick_device
from waflnet.core.runtime.evaluation import Evaluator
from waflnet.core.runtime.plan import Plan
from waflnet.core.runtime.playback import Inbox, Origin, Playback
from waflnet.core.runtime.schedule import Exchange, Schedule
from waflnet.core.scenario import SERVER
from waflnet.core.scenario.specs import plugins_of
from waflnet.core.seeds import derive
from waflnet.core.storage.checkpoint import Configuration, Part, SavedState
from waflnet.core.storage.journal import Event, Record
from waflnet.core.tasks.registry import build_task
from waflnet.core.training.local_state import turn_to_build
from waflnet.core.training.trainer import Trainer
from waflnet.core.transport.codec import Message
from waflnet.core.transport.inbox import ReceivedMessage
from waflnet.core.transport.transport import Transport
from waflnet.topology import id_order


class Participant(ABC):
    def __init__(self, plan: Plan, id: str, schedule: Schedule, transport: Transport) -> None:
        self.plan, self.id, self.schedule, self.scenario = plan, id, schedule, plan.scenario
        self.data = plan.samples(id)
        self.trainer = self.new_trainer(id)
        self.layout = self.trainer.layout
        self.model: Tensor = self.trainer.vector()
        self.evaluator = Evaluator(plan, self.trainer, plan.local_test(id))
        self.clock = Clock(plan)
        self.record, self.round = Record(0), self._round(0)
        #: By the key of each message that it now works on. In lockstep, keys are senders, and this is empty.
        self.origins: dict[str, Origin] = {}
        #: What a checkpoint holds beside the model.
        self._kept: dict[str, Part] = {"trainer": self.trainer, "clock": self.clock}
        links = None
        if spec := self.scenario.compression:
            self._kept["compression"] = compression = Compression(spec, plan, id, self.trainer.module)
            links = compression.links
        self.channel, self._playback = Channel(id, transport, self.clock, links), None
        if timeline := schedule.timeline:
            self._playback = Playback(self, [*plan.roles], timeline, self.channel, self.clock)
            self._kept["playback"] = self._playback
        self._measured: tuple[ref[Tensor], dict[str, Any]] | None = None
        #: Whether code may draw from the global generators in a round. waflnet's own is given seeds.
        self.may_draw = not plan.step.layers or bool(plugins_of(plan.scenario))
        self._finite: Tensor | None = None
        self._pseudonym = cache(lambda id: f"{derive(plan.scenario.seed, id):x}")
        self.set_up()

    @abstractmethod
    def set_up(self) -> None:
        """Make the defense and the attack now, while the generators that they may draw from are seeded."""

    def start(self) -> None:  # noqa: B027 - only some have anything to do
        """Round 0."""

    @abstractmethod
    def play(self, round: int) -> None:
        """One round in lockstep."""

    @abstractmethod
    def update(self, messages: dict[str, ReceivedMessage], trains: bool) -> None:
        """What it does with the messages of a round or a cycle. With `trains`, it trains even without any."""

    @abstractmethod
    def compose(self, peer: str) -> Message:
        """Under `clock.mode: async`: what it sends to that peer now."""

    def arrive(self, inbox: Inbox, origin: Origin, received: ReceivedMessage, overheard: bool) -> None:
        """A newer model replaces one of the same sender that still waits."""
        if received.message.kind == "model" or origin.sender not in inbox:
            inbox[origin.sender] = origin, received

    def finish_cycle(self, inbox: Inbox, trains: bool) -> None:
        keys = sorted(inbox, key=lambda key: id_order(inbox[key][0].sender))
        self.origins = {key: inbox[key][0] for key in keys}
        self.update({key: inbox[key][1] for key in keys}, trains)

    def begin_step(self, *labels: object) -> None:
        """Under `clock.mode: async`, a round may hold several trainings, each with its own random draws."""
        self.round = self._round(self.record.round, *labels)

    def run(self, round: int) -> Record:
        """Plays one round, and returns what happened in it."""
        record, updates, contacts = Record(round), self.trainer.updates, self.plan.contacts
        self.record, self.round, self.trainer.round = record, self._round(round), round
        # Under a trace or mobility, and without lockstep, a round covers a fixed span of time.
        span = contacts.seconds_per_round if self._playback or contacts.timed else 0
        self.clock.advance((round - 1) * span)
        if round == 0:
            self.start()
        else:
            (self._playback or self).play(round)
        self.clock.advance(round * span)
        record.time, record.updates = self.clock.now, self.trainer.updates - updates
        record.diverged = self.has_diverged()
        return record

    def has_diverged(self) -> bool:
        """A model that has not changed is not checked again."""
        if self._finite is not self.model:
            self._finite = self.model if is_finite(self.model) else None
        return self._finite is None

    def measure(self) -> dict[str, Any] | None:
        """A model that has not changed is not evaluated again."""
        if self._measured is None or self._measured[0]() is not self.model:
            self._measured = ref(self.model), self.evaluator(self.model)
        return dict(self._measured[1])

    def state(self) -> dict[str, Any]:
        return {"model": self.model} | {name: part.state() for name, part in self._kept.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self.model = state["model"]
        for name, part in self._kept.items():
            if name in state:  # in a branch, an attacker may have been a node
                part.restore(state[name])

    def remember(self, name: str, specs: Sequence[Spec], objects: Sequence[object]) -> None:
        """From now on, checkpoints hold the attributes of these objects, which `specs` made."""
        self._kept[name] = SavedState(Configuration(specs, self.plan.inputs), objects)

    @cached_property
    def server_defense(self) -> Configuration:
        """Bans hold as long as the defense that made them: a branch with another lifts them."""
        return Configuration(self.scenario.server.defense if self.scenario.server else [], self.plan.inputs)

    def new_trainer(self, start_as: str) -> Trainer:
        model, plan = self.scenario.model, self.plan
        index, frozen = list(plan.roles).index(self.id), plan.folder.plan / "frozen.pt"
        with turn_to_build(frozen, index):
            module = build_model(model, plan.shape, plan.classes, self.scenario.init_seed(start_as))
            if model.weights:
                load_weights(module, plan.folder.plan / "weights.pt")
            module, task = module.to(pick_device(plan, index)), build_task(self.scenario.task, plan.classes)
            if (privacy := self.scenario.privacy) and self.id != SERVER:
                from waflnet.core.privacy.trainer import PrivateTrainer

                return PrivateTrainer(privacy, module, self.scenario.training, plan.step, task, frozen)
            return Trainer(module, self.scenario.training, plan.step, task, frozen)

    def train(
        self, model: Tensor, epochs: int, steps: int | None, corrections: Sequence[Correction]
    ) -> Tensor:
        def total(weights: Tensor) -> Tensor:
            return sum((each(weights) for each in corrections[1:]), corrections[0](weights))

        correction = total if len(corrections) > 1 else next(iter(corrections), None)
        return self.trainer.train(
            model, self.data, epochs, *self.round.seed, correction=correction, steps=steps
        )

    @contextmanager
    def timing_training(self) -> Iterator[None]:
        began, cpu = time.perf_counter(), time.thread_time()
        yield
        self.record.trained += time.perf_counter() - began
        self.record.cpu_trained += time.thread_time() - cpu
        if self.record.round and not self._playback:
            self.clock.advance(self.clock.now + self.plan.timing.train_seconds.get(self.id, 1.0))

    def begin_exchange(self, download: bool = False) -> Exchange:
        exchange = self.schedule.exchange(self.round.number, download)
        self.channel.begin(exchange.number, self.record)
        return exchange

    def message(self, model: Tensor | State | None, extras: State | None = None, **answer: Any) -> Message:
        """Without a model, it announces silence."""
        tensors = {} if model is None else with_extras(self.layout.tensors(model), extras or {})
        return Message("silence" if model is None else "model", 0, tensors, time=self.clock.now, **answer)

    def send(
        self, peers: Collection[str], model: Tensor | State | None, extras: State | None = None, **answer: Any
    ) -> None:
        if peers:
            self.channel.send(peers, self.message(model, extras, **answer))

    def origin(self, key: str) -> Origin:
        return self.origins.get(key) or Origin(key, self.round.number, self.clock.now)

    def sender(self, key: str) -> Sender:
        """What an algorithm and a defense may know of a message's sender."""
        origin, contacts = self.origin(key), self.plan.contacts
        weight = contacts.weight(origin.sender, self.id) if contacts.weighted else None
        name, samples = self._pseudonym(origin.sender), self.plan.sizes[origin.sender]
        return Sender(name, samples, link_weight=weight, age=self.clock.now - origin.time)

    def count_poisoned(self, keys: list[str]) -> int:
        """What `f: auto` grants a defense."""
        return sum(self.plan.poisoned(*self.origin(key)[:2]) for key in keys)

    def note_verdicts(
        self, verdicts: Mapping[str, tuple[Any, ...]], weights: Mapping[str, float], notes: Iterable[str] = ()
    ) -> None:
        """The ground truth is joined here, after the defense has spoken."""
        for key, verdict in verdicts.items():
            id, round, *_ = self.origin(key)
            weight = weights.get(key) if verdict[0] else 0.0
            self.record.verdicts.append((id, *verdict, self.plan.poisoned(id, round), weight))
        self.record.events += [Event("note", "", str(note)) for note in notes]

    def _round(self, number: int, *labels: object) -> Round:
        plan, id, seed = self.plan, self.id, (self.scenario.seed, self.id, number, *labels)
        population, degree = len(plan.roles) - (SERVER in plan.roles), len(self.schedule.receivers(number))
        return Round(number, id == SERVER, plan.sizes[id], population, self.trainer, seed, degree)


def offers_in(messages: Mapping[str, ReceivedMessage]) -> dict[str, State | str]:
    """The models among the messages; for a bad message, what was wrong with it."""
    return {
        s: each.problem or each.message.state for s, each in messages.items() if each.message.kind == "model"
    }
