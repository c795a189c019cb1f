"""A participant's records, one for each round, appended to its own file.

Each is a msgpack pair of its packed fields and their CRC-32. Nobody waits for a reader, and a record that
a crash cut short is simply not there.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from waflnet.core import migration
from waflnet.core.files import DamagedFileError


class Event(NamedTuple):
    kind: str
    peer: str
    detail: str


class Inference(NamedTuple):
    """A membership inference's scores for one victim, as float64, from the latest model of `source`."""

    #: The digest of the candidates.
    candidates: str
    victim: str
    source: str
    heard_in_round: int
    scores: bytes


@dataclass
class Record:
    round: int
    #: Seconds in all, and of those: waiting for peers, training, evaluating.
    seconds: float = 0.0
    waited: float = 0.0
    trained: float = 0.0
    evaluated: float = 0.0
    #: Seconds of processor time: in all, with ZeroMQ's threads; and of the thread that trains.
    cpu: float = 0.0
    cpu_trained: float = 0.0
    sent: int = 0
    received: int = 0
    #: (sender, accepted, reason, score, low, high, malicious, weight)
    verdicts: list[Any] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    #: The virtual seconds at its end. None in a record of format 1.
    time: float | None = 0.0
    #: Optimizer steps taken.
    updates: int = 0
    #: Its own model was not finite at the end of the round.
    diverged: bool = False
    #: In a round with an evaluation: the task's measures, of which the first is the headline, and the rest.
    metrics: dict[str, float] | None = None
    evaluation: dict[str, Any] | None = None
    inferences: list[Inference] = field(default_factory=list)

    @property
    def missed(self) -> list[str]:
        """The peers that it went on without, because of a real fault."""
        return [peer for kind, peer, _ in self.events if kind == "missed"]


def read(path: Path, start: int = 0) -> Iterator[tuple[Record, int]]:
    """The whole records from byte `start` on, each with the byte at which it ends."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(end := start)
        unpacker = msgpack.Unpacker(file, read_size=16384, max_buffer_size=2**31 - 1, max_array_len=2**20)
        try:
            for entry in unpacker:
                yield _record(entry), (end := start + unpacker.tell())
        except (ValueError, TypeError, LookupError, AttributeError, msgpack.UnpackException):
            file.seek(end)
            if not file.read().endswith(bytes(8)):  # zeros that a power cut left at the end
                raise DamagedFileError(path, "`waflnet resume` plays the lost rounds again.") from None


def _record(entry: Any) -> Record:
    if isinstance(entry, dict):
        return Record(**migration.upgrade_record(entry))
    packed, checksum = entry
    if zlib.crc32(packed) != checksum:
        raise ValueError
    return Record(**msgpack.unpackb(packed))


def intact(path: Path) -> Iterator[tuple[Record, int]]:
    """As `read`, up to the first damage."""
    with suppress(DamagedFileError):
        yield from read(path)


def bytes_through(path: Path, round: int) -> bytes:
    length = max((end for record, end in intact(path) if record.round <= round), default=0)
    return path.read_bytes()[:length] if length else b""


class Journal:
    def __init__(self, path: Path, through: int) -> None:
        """Keeps the records up to round `through`, since the later ones will be made again."""
        kept = bytes_through(path, through)
        self._path, self._file = path, path.open("ab")
        self._file.truncate(len(kept))
        #: Of the whole file.
        self.checksum = zlib.crc32(kept)

    def append(self, record: Record) -> None:
        packed = msgpack.packb(vars(record))
        self._file.write(entry := msgpack.packb([packed, zlib.crc32(packed)]))
        self._file.flush()
        self.checksum = zlib.crc32(entry, self.checksum)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def pulse(self) -> None:
        """The file's time is the participant's sign of life to whoever watches the folder."""
        os.utime(self._path)
