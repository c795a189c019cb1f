"""The exchange of one message each way on every link of a round, through faults.

Liveness is by heartbeat. A participant that waits pings; the peer's background thread answers even
while it trains. A pong names the last round that the peer has sent, and a connection keeps its order,
so a pong that overtakes a model proves the model lost. Then the waiter asks for it `again`, and gets it
or `gone`. A peer without a sign of life is down: nobody waits for it until it is heard again.

A sender keeps a message until a later one from that peer, or an `ack`, shows that it has arrived. An `ack`
waits for the next tick, since by then a later message has often made it needless.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from waflnet.core.storage.journal import Event
from waflnet.core.transport.codec import Kind, Message
from waflnet.core.transport.inbox import AHEAD, Inbox, ReceivedMessage
from waflnet.core.transport.sockets import Frame, Sockets, frames_of

TICKS_PER_TIMEOUT = 32
TICKS_PER_PING = 4


@dataclass
class Peer:
    #: Ticks that it has been waited for without a sign of life. Ticks stand still while the machine sleeps.
    silent: int = 0
    heard: bool = False
    down: bool = False
    pinged: int = -TICKS_PER_PING
    last_sent: int = 0
    #: Messages that it may not have yet, by round.
    outbox: dict[int, list[Frame]] = field(default_factory=dict)

    def has_reached(self, round: int) -> None:
        self.outbox = {sent: frames for sent, frames in self.outbox.items() if sent >= round}


class Transport:
    def __init__(
        self,
        sockets: Sockets,
        run: str,
        limit: int,
        links: Callable[[int], Collection[str]],
        timeout: float,
        start_timeout: float,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        """`links` gives the peers of a round. `heartbeat` is called several times in each `timeout`."""
        self._sockets, self._run, self._links, self._heartbeat = sockets, run, links, heartbeat
        self._inbox = Inbox(run, limit, lambda peer, round: peer in links(round))
        self._peers: dict[str, Peer] = defaultdict(Peer)
        self._tick = timeout / TICKS_PER_TIMEOUT
        self._start_ticks = start_timeout / self._tick
        self._ticks, self._ticked = 0, time.monotonic()
        self._waiting: set[str] = set()
        #: The rounds that each peer is owed an `ack` for.
        self._owed: dict[str, list[int]] = {}
        self._is_finishing = False
        self._events: list[Event] = []
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._answer_in_background, daemon=True)
        self._thread.start()

    def begin(self, round: int) -> None:
        with self._lock:
            self._inbox.round = round
            if self._sockets.has_too_many:
                unconfirmed = (id for id, peer in self._peers.items() if peer.outbox)
                self._sockets.disconnect_idle({*self._links(round), *unconfirmed})

    def send(self, peers: Iterable[str], message: Message) -> int:
        """Returns the bytes sent."""
        frames, count = frames_of(message, self._run), 0
        with self._lock:
            for id in peers:
                peer = self._peers[id]
                peer.last_sent, peer.outbox[message.round] = message.round, frames
                if len(peer.outbox) > AHEAD:
                    del peer.outbox[min(peer.outbox)]
                if not peer.down:
                    self._sockets.send(id, frames)
                    count += 1
                if id in self._owed:
                    self._owed[id] = [round for round in self._owed[id] if round >= message.round]
        return count * sum(map(len, frames))

    def collect(self, peers: Collection[str]) -> dict[str, ReceivedMessage]:
        """This round's message from each peer. One that is missing because of a real fault is an event."""
        round, messages = self._inbox.round, self._inbox.messages
        with self._lock:
            self._wait(peers, lambda id: round in messages.get(id, ()))
            collected = {}
            for id in peers:
                received = messages[id].pop(round, None)
                if received and received.message.kind != "gone":
                    collected[id] = received
                else:
                    self._events.append(
                        Event("missed", id, "it was past this round" if received else "it was down")
                    )
                    self._ping(id)
                messages[id] = {later: held for later, held in messages[id].items() if later > round}
            return collected

    def events(self) -> list[Event]:
        """What has happened since the last call."""
        with self._lock:
            events, self._events = self._events, []
            events += [Event("dropped", id, f"{why} ({n}×)") for (id, why), n in self._inbox.dropped.items()]
            if self._sockets.unknown_keys:
                events.append(Event("dropped", "", f"not a key of this run ({self._sockets.unknown_keys}×)"))
            self._inbox.dropped.clear()
            self._sockets.unknown_keys = 0
            return events

    def finish(self) -> None:
        """Stay until the peers have the last messages."""
        with self._lock:
            self._inbox.round += 2  # so that a pong says that the last round is behind, too
            self._is_finishing = True
            self._acknowledge()
            self._wait(list(self._peers), lambda id: not self._peers[id].outbox)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._sockets.close()

    def _wait(self, peers: Collection[str], done: Callable[[str], bool]) -> None:
        self._waiting = {id for id in peers if not (done(id) or self._peers[id].down)}
        while self._waiting:
            self._poll(self._tick, done)
        if any(self._peers[id].down for id in peers):
            self._poll(0)

    def _answer_in_background(self) -> None:
        while not self._closed.wait(self._tick):
            with self._lock:  # it sleeps here for as long as the main thread waits and answers
                self._poll(0)

    def _poll(self, seconds: float, done: Callable[[str], bool] = lambda id: False) -> None:
        """A peer is waited for no longer once it is `done`, or down."""
        for id, frame in self._sockets.receive(seconds):
            peer = self._peers[id]
            if peer.down:
                self._events.append(Event("up", id, "it is heard again"))
            peer.silent, peer.heard, peer.down = 0, True, False
            if message := self._inbox.feed(id, frame):
                self._handle(id, peer, message)
                if id in self._waiting and done(id):
                    self._waiting.remove(id)
        if time.monotonic() - self._ticked >= self._tick * 0.9:
            self._ticks, self._ticked = self._ticks + 1, time.monotonic()
            self._on_tick()

    def _handle(self, id: str, peer: Peer, message: Message) -> None:
        round, now = message.round, self._inbox.round
        if message.kind == "ping":
            self._send_control(id, "pong", max(peer.last_sent, now - 1))
        elif message.kind == "pong":
            peer.has_reached(round)
            if id in self._waiting and round >= now and now not in self._inbox.messages[id]:
                self._send_control(id, "again", now)
        elif message.kind == "again" and round in peer.outbox:
            self._sockets.send(id, peer.outbox[round])
        elif message.kind == "ack":
            peer.outbox.pop(round, None)
        elif message.kind in ("model", "silence"):
            peer.has_reached(round)
            if id not in self._links(round + 1):  # otherwise the next model is the acknowledgement
                self._owed.setdefault(id, []).append(round)
            if self._is_finishing or len(self._owed.get(id, ())) > AHEAD:
                self._acknowledge()
        if message.kind in ("again", "model", "silence") and round < now and round not in peer.outbox:
            self._send_control(id, "gone", round)

    def _acknowledge(self) -> None:
        for id, rounds in self._owed.items():
            for round in rounds:
                self._send_control(id, "ack", round)
        self._owed.clear()

    def _on_tick(self) -> None:
        self._acknowledge()
        self._sockets.widen_buffers()
        if self._ticks % TICKS_PER_PING == 0:
            self._heartbeat()
        if count := self._sockets.cut_floods(len(self._peers)):
            self._inbox.dropped["", "a flood: its connection was cut"] += count
        for id in [*self._waiting]:
            peer = self._peers[id]
            peer.silent += 1
            if peer.silent > TICKS_PER_TIMEOUT and (peer.heard or self._ticks > self._start_ticks):
                peer.down = True
                self._waiting.remove(id)
                self._sockets.disconnect(id)
                self._events.append(Event("down", id, f"no sign of life from {self._sockets.place(id)}"))
            elif peer.silent >= TICKS_PER_PING:
                self._ping(id)

    def _ping(self, id: str) -> None:
        peer = self._peers[id]
        if self._ticks - peer.pinged >= TICKS_PER_PING:
            if peer.down:  # a new connection, since TCP backs off for minutes on one that was cut
                self._sockets.disconnect(id)
            peer.pinged = self._ticks
            self._send_control(id, "ping", self._inbox.round)

    def _send_control(self, id: str, kind: Kind, round: int) -> None:
        self._sockets.send(id, frames_of(Message(kind, round), self._run))
