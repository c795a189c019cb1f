"""Who gets which model when under `clock.mode: async`. It follows from the scenario alone.

A node works in cycles: it takes what has arrived, and `train_seconds` later it has mixed that and trained.
It starts a cycle if something has arrived or a peer is in reach. Its newest model leaves on every open link
that has not carried it yet and is free. A client downloads, runs a cycle, uploads, and downloads again.

At one instant, things end first, then contacts change, then transfers begin, and then cycles. What ends at
the very end of a round belongs to it, and what begins then to the next. So a longer run has the same
beginning.
"""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Any

import numpy as np

from waflnet.core.data.store import Array
from waflnet.core.errors import InputError
from waflnet.core.runtime.link_model import CUT, FAILURES, LATE, LOST, Failure, LinkModel
from waflnet.core.runtime.plan import Plan
from waflnet.core.runtime.timeline import DTYPE, Step, save_timeline
from waflnet.core.scenario import SERVER
from waflnet.core.seeds import derive
from waflnet.planning.radio import SECOND, Radios, Transfer
from waflnet.topology import Topology

MAX_ACTIONS = 50_000_000
MAX_SECONDS = 4 * 10**9
#: The phases of one instant.
ENDING, CLOSING, OPENING, BEGINNING = range(4)
#: What a client's link to the server waits for.
DOWNLOAD, START, FINISH, UPLOAD, PAUSE = range(5)
#: An action as a row of `DTYPE`, but with its time in nanoseconds.
ROW = struct.Struct("<qibhhqq")
#: An enum's members are slow to look up, and a timeline has millions of steps.
STARTS, FINISHES, DEPARTS, SENDS, RECEIVES, ABORTS, MISSES = Step
#: When, in which phase and in which order something happens; and the call that makes it happen.
Event = tuple[int, int, int, Callable[[Any], None], Any]
#: Its two ends, and whether it has no length.
Contact = tuple[int, int, int]


@dataclass(slots=True)
class Link:
    """One direction of a pair. `key` sorts links by sender, and then by receiver."""

    key: int
    sender: int
    receiver: int
    speed: float
    transfer: Transfer | None = None
    departures: int = 0
    #: The last version that it has carried or lost by chance, and the round in which a model last arrived.
    version: int = -1
    arrived: int | None = None


@dataclass(slots=True)
class Device:
    """A participant, as far as its timing goes."""

    id: str
    train: int
    #: Its links to all that it has met, and to those that it is in contact with, the server among them.
    links: dict[int, Link] = field(default_factory=dict)
    peers: dict[int, Link] = field(default_factory=dict)
    version: int = 0
    #: How many more neighbors may get this version, under a `fanout`.
    pushes: int = 0
    busy: bool = False
    arrivals: int = 0
    awaits: int = DOWNLOAD
    actions: bytearray = field(default_factory=bytearray)


def write_timeline(plan: Plan, contacts: Topology) -> None:
    if plan.scenario.clock.mode == "async":
        if plan.rounds * contacts.seconds_per_round > MAX_SECONDS:
            raise InputError(
                f"clock: the run would last over {MAX_SECONDS:,} virtual seconds: use fewer rounds"
            )
        if contacts.seconds_per_round * SECOND < 1000:
            raise InputError("clock.seconds_per_round: a round takes a microsecond at least")
        save_timeline(_Simulation(plan, contacts).run(), plan.folder.timeline)


class _Simulation:
    def __init__(self, plan: Plan, contacts: Topology) -> None:
        self._plan, self._contacts, self._timing, scenario = plan, contacts, plan.timing, plan.scenario
        self._model, self._radios = LinkModel(scenario.links, scenario.seed), Radios(len(plan.roles))
        seconds, pushes = plan.timing.train_seconds, plan.timing.fanout or 0
        self._devices = [Device(id, _ticks(seconds.get(id, 0)) or 1, pushes=pushes) for id in plan.roles]
        self._position = {id: who for who, id in enumerate(plan.roles)}
        self._server, self._directed = self._position.get(SERVER, -1), contacts.directed
        self._attackers = {self._position[id]: each for id, each in scenario.attacker_of.items()}
        self._eavesdroppers = [who for who, each in self._attackers.items() if each.eavesdrop]
        self._colluders = {self._position[id] for id in scenario.colluders}
        self._listeners = [self._position[id] for id in plan.listeners]
        alone = plan.roles if scenario.training.when_alone or plan.timing.when_alone else plan.isolated
        outsiders = {who for who, each in self._attackers.items() if not each.insider}
        self._alone = {self._position[id] for id in alone} - outsiders - {self._server}
        self._slice, self._now, self._round = _ticks(contacts.seconds_per_round), 0, 1
        self._events: list[Event] = []
        self._order, self._exchanges, self._count = count(), count(1), 0
        #: The links that may have something to carry now, who may start a cycle, and contacts of no length.
        self._pending: dict[int, Link] = {}
        self._woken: set[int] = set()
        self._instants: list[Contact] = []

    def run(self) -> dict[int, Array]:
        """Each participant's actions, by its position in `plan.roles`."""
        for who in sorted(self._alone):
            for first, _ in self._plan.scenario.windows().get(self._devices[who].id, [(1, 1)]):
                self._at((first - 1) * self._slice, BEGINNING, self._woken.add, who)
        events, length, last, next_round = self._events, self._slice, self._plan.rounds, 0
        over: Event = (last * length + 1, BEGINNING, -1, self._woken.add, -1)  # the loop ends before its call
        heappush(events, over)
        changes = self._contact_changes()
        change = next(changes, over)
        while True:
            if events[0] < change:
                now, phase, _, handle, argument = heappop(events)
            else:
                (now, phase, _, handle, argument), change = change, next(changes, over)
            self._now = now
            if now >= next_round:
                self._round = (now - (phase == ENDING)) // length + 1
                if self._round > last:
                    break
            handle(argument)
            if events[0][0] > now < change[0]:
                if now >= next_round:
                    self._round = now // length + 1
                    next_round = self._round * length
                    if self._round > last:
                        break
                if self._pending or self._radios.changed or self._woken:
                    self._begin()
            if self._count > MAX_ACTIONS:
                raise InputError(
                    f"clock: by round {self._round:,} the run has over {MAX_ACTIONS:,} trainings and steps "
                    "of transfers: raise train_seconds, or use fewer rounds"
                )
        return {who: _as_rows(device.actions) for who, device in enumerate(self._devices)}

    def _at(self, time: int, phase: int, handle: Callable[[Any], None], argument: Any) -> None:
        heappush(self._events, (time, phase, next(self._order), handle, argument))

    def _act(
        self, who: Device, step: int, peer: int = -1, target: int = -1, number: int = 0, value: int = 0
    ) -> None:
        who.actions += ROW.pack(self._now, self._round, step, peer, target, number, value)
        self._count += 1

    def _contact_changes(self) -> Iterator[Event]:
        """In the order of time. They are known beforehand, so they need not pass through the heap."""
        a, b, *seconds = self._contacts.times
        position = np.array([self._position[id] for id in self._contacts.nodes], np.int64)
        start, end = (np.round(each * SECOND).astype(np.int64) for each in seconds)
        instant = start == end
        openings = np.stack([start, np.full_like(start, OPENING), position[a], position[b], instant])
        closings = np.stack([end, np.full_like(end, CLOSING), position[a], position[b], instant])[:, ~instant]
        changes = np.hstack([openings, closings])
        changes = changes[:, np.lexsort(changes[3::-1])].T
        handlers = {OPENING: self._open, CLOSING: self._close}
        for first in range(0, len(changes), 4096):
            times, phases, *contact = changes[first : first + 4096].T.tolist()
            yield from zip(
                times,
                phases,
                self._order,
                map(handlers.__getitem__, phases),
                zip(*contact, strict=True),
                strict=False,
            )

    def _open(self, contact: Contact) -> None:
        a, b, is_instant = contact
        if is_instant:
            self._instants.append(contact)
        one, other = self._devices[a], self._devices[b]
        if b not in one.links:
            speed = (self._model.bytes_per_second(one.id, other.id) or 0) / SECOND
            one.links[b], other.links[a] = Link(a << 16 | b, a, b, speed), Link(b << 16 | a, b, a, speed)
        there, back = one.peers[b], other.peers[a] = one.links[b], other.links[a]
        self._pending[there.key], self._pending[back.key] = there, back
        if not (one.busy and other.busy):
            self._woken |= {a, b}

    def _close(self, contact: Contact) -> None:
        a, b, _ = contact
        for link in (self._devices[a].peers.pop(b, None), self._devices[b].peers.pop(a, None)):
            if link and link.transfer:
                self._end(link.transfer, CUT)

    def _begin(self) -> None:
        """A transfer that takes no time arrives at once, and may set off another."""
        while pending := self._pending:
            keys, self._pending, transfers = sorted(pending), {}, []
            if self._timing.fanout:
                keys.sort(key=lambda key: self._lot(pending[key]))
            for key in keys:
                if self._has_news(link := pending[key]):
                    transfers.append(self._depart(link))
            for transfer in transfers:
                if transfer.speed:
                    self._radios.add(transfer, self._now)
                else:
                    self._sent(transfer)
        while self._instants:
            self._close(self._instants.pop())
        if self._radios.changed:
            for transfer in self._radios.rescheduled(self._now):
                self._at(transfer.due or 0, ENDING, self._left, transfer)
        if self._woken:
            for who in sorted(self._woken):
                self._start(who)
            self._woken.clear()

    def _lot(self, link: Link) -> int:
        sender, receiver = self._devices[link.sender], self._devices[link.receiver]
        return derive(self._plan.scenario.seed, "push", sender.id, receiver.id, sender.version)

    def _has_news(self, link: Link) -> bool:
        a, b = link.sender, link.receiver
        sender, receiver = self._devices[a], self._devices[b]
        if link.transfer or b not in sender.peers:
            return False
        if self._server in (a, b):
            return sender.awaits == UPLOAD if b == self._server else receiver.awaits == DOWNLOAD
        if link.version == sender.version or (self._directed and not self._leads(sender, receiver)):
            return False
        if a in self._attackers and b not in self._attackers and self._attackers[a].attacks_in(self._round):
            # An attacker listens before it speaks, if it can.
            return bool(receiver.links[a].arrived) or (self._directed and not self._leads(receiver, sender))
        sender.pushes -= 1
        return sender.pushes >= 0 or not self._timing.fanout

    def _leads(self, sender: Device, receiver: Device) -> bool:
        return receiver.id in self._contacts.receivers(sender.id, self._round)

    def _depart(self, link: Link) -> Transfer:
        a, b, sender = link.sender, link.receiver, self._devices[link.sender]
        link.departures += 1
        delay, is_lost = self._model.draw(sender.id, self._devices[b].id, link.departures)
        size, ticks = self._size(link), _ticks(delay) if delay else 0
        link.transfer = Transfer(a, b, size, self._round, sender.version, ticks, is_lost, link.speed)
        self._act(sender, DEPARTS, b, -1, link.departures)
        if self._model.deadline:  # after all that arrives at that very time
            self._at(
                self._now + _ticks(self._model.deadline),
                CLOSING,
                partial(self._end, failure=LATE),
                link.transfer,
            )
        return link.transfer

    def _size(self, link: Link) -> int:
        """Under compression, a message is smaller if it can build on an earlier one."""
        first, later = self._timing.sizes[
            "server" if self._server in (link.sender, link.receiver) else "peers"
        ]
        if link.receiver == self._server and (server := self._plan.scenario.server) and server.pull == 1:
            return later
        return later if link.arrived and self._round - link.arrived <= self._timing.max_gap else first

    def _left(self, transfer: Transfer) -> None:
        if transfer.due == self._now:
            self._radios.remove(transfer)
            self._sent(transfer)

    def _sent(self, transfer: Transfer) -> None:
        if transfer.delay:
            self._at(self._now + transfer.delay, ENDING, self._end, transfer)
        else:
            self._end(transfer)

    def _end(self, transfer: Transfer, failure: Failure | None = None) -> None:
        a, b = transfer.sender, transfer.receiver
        sender, receiver = self._devices[a], self._devices[b]
        if (link := sender.links[b]).transfer is not transfer:
            return
        link.transfer = None
        if failure is not CUT:
            link.version, failure = transfer.version, LOST if transfer.is_lost else failure
        if failure:
            self._act(sender, ABORTS, b, value=transfer.bytes_sent(self._now))
            self._act(receiver, MISSES, a, value=FAILURES.index(failure))
            self._radios.remove(transfer)
        else:
            link.arrived = self._round
            self._deliver(transfer)
        if self._server in (a, b):
            self._pending[link.key] = link
            if failure is not CUT:
                self._advance_client(a + b - self._server, b == self._server, failure is None)
        elif link.version != sender.version:
            self._pending[link.key] = link

    def _deliver(self, transfer: Transfer) -> None:
        a, b = transfer.sender, transfer.receiver
        sender, receiver = self._devices[a], self._devices[b]
        for who in (*self._overhearing(a, b), b) if self._attackers else (b,):
            exchange = next(self._exchanges)
            self._act(sender, SENDS, who, b, exchange)
            self._act(self._devices[who], RECEIVES, a, -1 if who == b else b, exchange, transfer.round)
        receiver.arrivals += 1
        if not receiver.busy:
            self._woken.add(b)
        back = receiver.links[a]
        if self._server in (a, b) or not (back.transfer or back.version == receiver.version):
            self._pending[back.key] = back
        if b == self._server and receiver.arrivals == self._timing.buffer:
            receiver.arrivals, receiver.version = 0, receiver.version + 1
            self._act(receiver, STARTS)
            self._act(receiver, FINISHES, number=receiver.version)

    def _overhearing(self, a: int, b: int) -> list[int]:
        """The attackers that get a copy of what a sends to b."""
        if a in self._attackers or a == self._server:
            return []
        listeners = [who for who in self._eavesdroppers if who in self._devices[b].peers]
        if self._colluders.isdisjoint(hearing := [*listeners, b]):
            return listeners
        near = self._devices[a].peers.keys()  # colluders pass it on to those who attack a's peers
        others = (who for who in self._listeners if who not in hearing)
        return listeners + [who for who in others if not near.isdisjoint(self._devices[who].peers.keys())]

    def _advance_client(self, who: int, is_upload: bool = True, has_arrived: bool = True) -> None:
        """After a lost download, it waits for as long as a training takes before it asks again."""
        client, download = self._devices[who], self._devices[self._server].links[who]
        client.awaits = DOWNLOAD if is_upload else START if has_arrived else PAUSE
        self._pending[download.key] = download
        if client.awaits == PAUSE:
            self._at(self._now + client.train, BEGINNING, self._advance_client, who)

    def _start(self, who: int) -> None:
        device = self._devices[who]
        if device.busy or who == self._server:
            return
        alone = who in self._alone and self._plan.scenario.present(device.id, self._round)
        trains = alone or len(device.peers) > (self._server in device.peers)
        if trains or device.arrivals:
            device.busy, device.arrivals = True, 0
            device.awaits = FINISH if device.awaits == START else device.awaits
            self._act(device, STARTS, value=trains)
            self._at(self._now + device.train, ENDING, self._finish, who)

    def _finish(self, who: int) -> None:
        device = self._devices[who]
        device.busy, device.version, device.pushes = False, device.version + 1, self._timing.fanout or 0
        device.awaits = UPLOAD if device.awaits == FINISH else device.awaits
        self._act(device, FINISHES, number=device.version)
        self._woken.add(who)
        for link in device.peers.values():
            self._pending[link.key] = link


def _ticks(seconds: float) -> int:
    return round(min(seconds, MAX_SECONDS) * SECOND)


def _as_rows(actions: bytearray) -> Array:
    rows = np.frombuffer(actions, DTYPE)
    rows["time"] = rows["time"].view("<i8") / SECOND
    return rows
