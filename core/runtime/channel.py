"""A participant's messages on their way: compressed, over emulated links, and through the transport."""

import time
from collections.abc import Collection

from waflnet.core.compression.links import Links
from waflnet.core.runtime.clock import Clock
from waflnet.core.storage.journal import Event, Record
from waflnet.core.transport.codec import Message, message_size
from waflnet.core.transport.inbox import ReceivedMessage
from waflnet.core.transport.transport import Transport


class Channel:
    """Every link of an exchange carries one message each way: a model, or announced silence."""

    def __init__(self, id: str, transport: Transport, clock: Clock, compression: Links | None) -> None:
        self._id, self._transport, self._clock, self._compression = id, transport, clock, compression
        self._exchange, self._record = 0, Record(0)

    def begin(self, exchange: int, record: Record) -> None:
        self._exchange, self._record = exchange, record
        self._transport.begin(exchange)
        if self._compression:
            self._compression.begin(record.round)

    def send(self, peers: Collection[str], message: Message) -> None:
        """The message is given the number of the exchange."""
        message.round, compression = self._exchange, self._compression
        for group in compression.encode(peers, message, self._arrives) if compression else [(peers, message)]:
            self._record.sent += self._transport.send(*group)

    def receive(self, peers: Collection[str]) -> dict[str, ReceivedMessage]:
        """Waits for each peer. What the emulated links lose or hold past the deadline is left out."""
        record, began, messages, last = self._record, time.monotonic(), {}, 0.0
        for peer, received in (collected := self._transport.collect(peers)).items():
            seconds, failure = 0.0, None
            if received.message.kind == "model":
                seconds, failure = self._clock.passage(peer, self._id, record.round, received.size)
            last = max(last, received.message.time + seconds)
            if failure:
                record.events.append(Event(failure[0], peer, failure[1]))
            else:
                messages[peer] = received
                record.received += received.size
        self._clock.advance(last)
        record.waited += time.monotonic() - began
        if self._compression:
            return self._compression.decode(messages, {*peers} - collected.keys(), record.events)
        return messages

    def _arrives(self, peer: str, message: Message) -> bool:
        """What the peer's `receive` will decide. It stands for a radio's acknowledgement."""
        return not self._clock.passage(self._id, peer, self._record.round, message_size(message))[1]
