"""From frames to messages: what a receiver keeps, and what it drops."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from waflnet.core.transport.codec import PREFIX, Assembly, Malformed, Message, decode

#: An honest peer waits for an answer to each model, so it is never more than two messages ahead.
AHEAD = 2
SMALL = 512


@dataclass
class ReceivedMessage:
    """What filled a link's slot in a round: a message, or what was wrong with it."""

    message: Message
    size: int = 0
    problem: str | None = None
    arrived: float = field(default_factory=time.monotonic)


class Inbox:
    """Holds at most `AHEAD` whole messages and one unfinished one, up to `limit` bytes, for each peer."""

    def __init__(self, run: str, limit: int, expects: Callable[[str, int], bool]) -> None:
        self._run, self._limit, self._expects = run, limit, expects
        self.round = 0
        self.messages: dict[str, dict[int, ReceivedMessage]] = defaultdict(dict)
        self.dropped: Counter[tuple[str, str]] = Counter()
        self._unfinished: dict[str, Assembly] = {}

    def feed(self, sender: str, frame: memoryview | None) -> Message | None:
        """A message that this frame completes. A model or silence is filed in `messages` if it is due."""
        if frame is None or len(frame) < PREFIX.size:
            return self._drop(sender, "malformed: not a waflnet frame")
        round, offset, total = PREFIX.unpack_from(frame)
        if offset == 0:
            self._unfinished.pop(sender, None)
            if total > self._limit:
                return self._reject(sender, round, f"oversized: over the limit of {self._limit} bytes")
            if total > SMALL and (problem := self._unwanted(sender, round)):
                self._drop(sender, problem)
                return Message("silence", round)
            if len(frame) == PREFIX.size + total:
                return self._open(sender, round, _whole(frame))
            self._unfinished[sender] = Assembly(round, total)
        if (assembly := self._unfinished.get(sender)) is None:
            return None  # the rest of a message that was dropped
        if not assembly.add(round, offset, total, frame[PREFIX.size :]):
            del self._unfinished[sender]
            return self._drop(sender, "malformed: its frames are out of order")
        return self._open(sender, round, self._unfinished.pop(sender).data) if assembly.whole else None

    def _open(self, sender: str, round: int, data: np.ndarray) -> Message | None:
        try:
            message = decode(data, self._run)
            if message.round != round:
                raise Malformed("its header and its frames name different rounds")
        except Malformed as error:
            return self._reject(sender, round, f"malformed: {error}")
        if message.kind in ("model", "silence", "gone"):
            if not (problem := self._unwanted(sender, round)):
                self.messages[sender][round] = ReceivedMessage(message, len(data))
            elif message.kind != "gone":
                self._drop(sender, problem)
        return message

    def _unwanted(self, sender: str, round: int) -> str | None:
        held = self.messages.get(sender, {})
        if (
            round < self.round
            or round in held
            or sum(r != self.round for r in held) >= AHEAD + (round == self.round)
        ):
            return "wrong round"
        return None if self._expects(sender, round) else "not in contact in that round"

    def _reject(self, sender: str, round: int, problem: str) -> Message | None:
        """A bad message uses up its slot, so that the receiver does not wait for a better one."""
        self._drop(sender, problem)
        if self._unwanted(sender, round):
            return None
        self.messages[sender][round] = ReceivedMessage(Message("model", round), problem=problem)
        return Message("model", round)

    def _drop(self, sender: str, problem: str) -> Message | None:
        if len(self.dropped) < 1000 or (sender, problem) in self.dropped:
            self.dropped[sender, problem] += 1
        return None


def _whole(frame: memoryview) -> np.ndarray:
    """A message of one frame stays where it has arrived, if tensors can lie there."""
    data = np.frombuffer(frame, np.uint8, offset=PREFIX.size)
    return data.copy() if len(data) <= SMALL or frame.readonly or data.ctypes.data % 16 else data
