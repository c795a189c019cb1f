"""A message as bytes: a msgpack header, then raw tensors. Nothing is ever unpickled.

    message = header length (u32) | header | tensors, each starting at a multiple of 8
    frame   = round, offset, total (u64 each) | at most CHUNK bytes of the message

Frames are small whatever the model's size, so that ZeroMQ's limit on a frame can be small too.
"""

import math
import struct
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgpack
import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from waflnet.core.flat_state import Description, FlatState, describe
from waflnet.core.layout import State

VERSION = 1
CHUNK = 512 * 1024
PREFIX = struct.Struct("<QQQ")
MAX_HEADER = 4 * 1024 * 1024
DTYPES = {
    name: getattr(torch, name)
    for name in [
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
    ]
}
#: `model` and `silence` fill a link's one slot in a round. The others keep the link in order.
Kind = Literal["model", "silence", "ping", "pong", "again", "gone", "ack"]
Shape = Annotated[tuple[Annotated[int, Field(ge=0, le=2**31)], ...], Field(max_length=16, fail_fast=True)]
#: Each tensor's name, dtype and shape.
Tensors = Annotated[tuple[tuple[str, str, Shape], ...], Field(fail_fast=True)]
Tag = Annotated[str, Field(pattern="^[0-9a-f]{16}$")]
NO_REFERENCE = "0" * 16
#: Anything whose bytes can be written through a `memoryview`.
Buffer = TypeVar("Buffer", bound=Any)


class Coding(NamedTuple):
    """In a run with compression, this is part of every header. See `core/compression/links.py`."""

    compressed: bool = False
    #: The reference that the tensors are differences from, and the sender's for the other direction.
    base: Tag = NO_REFERENCE
    holds: Tag = NO_REFERENCE
    #: What an algorithm's compressed tensors were before.
    extras: Tensors = ()


class Malformed(ValueError):
    pass


class Header(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    version: int
    run: str
    round: int
    kind: Kind
    tensors: Tensors
    refusal: Annotated[str, Field(max_length=500)]
    banned: Annotated[tuple[str, ...], Field(fail_fast=True)]
    time: Annotated[float, Field(ge=0, le=1e18)] = 0.0
    coding: tuple[bool, Tag, Tag, Tensors] | None = None


@dataclass
class Message:
    kind: Kind
    round: int
    state: State = field(default_factory=dict)
    #: From the server: why it refused this client's model, and who is shut out.
    refusal: str = ""
    banned: tuple[str, ...] = ()
    coding: Coding | None = None
    #: The virtual second at which its model was ready.
    time: float = 0.0


def raw_bytes(tensor: torch.Tensor) -> memoryview:
    if not tensor.numel():
        return memoryview(b"")
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def message_size(message: Message) -> int:
    """Its bytes as the receiver counts them, without the frames' prefixes."""
    run = "-" * 33  # every run's name is as long: its launch and its fingerprint, of 16 digits each
    return _aligned(len(_header(message, run))) + _places(describe(message.state)).size


def _header(message: Message, run: str) -> bytes:
    fields = {
        "version": VERSION,
        "run": run,
        "round": message.round,
        "kind": message.kind,
        "tensors": describe(message.state),
        "refusal": message.refusal[:500],
        "banned": message.banned,
        "time": float(message.time),
    }
    if message.coding:
        fields["coding"] = message.coding
    header: bytes = msgpack.packb(fields)
    return len(header).to_bytes(4, "little") + header


def encode(message: Message, run: str, zeros: Callable[[int], Buffer]) -> list[Buffer]:
    """Its frames. `zeros(size)` makes each, so that tensors are copied only to where they are sent from."""
    assert sys.byteorder == "little"
    parts = [memoryview(_header(message, run)), *_contents(message.state)]
    total, offset, frames = sum([_aligned(len(part)) for part in parts]), 0, []
    for start in range(0, total, CHUNK):
        frames.append(zeros(PREFIX.size + min(CHUNK, total - start)))
        PREFIX.pack_into(frames[-1], 0, message.round, start, total)
    for part in parts:
        while part:
            index, within = divmod(offset, CHUNK)
            count, within = min(len(part), CHUNK - within), within + PREFIX.size
            memoryview(frames[index])[within : within + count] = part[:count]
            part, offset = part[count:], offset + count
        offset = _aligned(offset)
    return frames


def _contents(state: State) -> Iterator[memoryview]:
    """The bytes of the tensors, in pieces that padding follows."""
    if not isinstance(state, FlatState):
        yield from map(raw_bytes, state.values())
        return
    rest = np.ascontiguousarray(state.vector.numpy(force=True)).data.cast("B")
    for start, end in _places(state.description).runs:
        yield rest[: end - start]
        rest = rest[end - start :]


def decode(data: np.ndarray, run: str) -> Message:
    """The tensors take over the memory of `data`, so no declared shape makes the receiver allocate."""
    length = int.from_bytes(data[:4].tobytes(), "little")
    if length > min(MAX_HEADER, len(data) - 4):
        raise Malformed("the header is longer than the message")
    try:
        header = Header.model_validate(msgpack.unpackb(data[4 : 4 + length].data, use_list=False))
    except (ValidationError, ValueError, TypeError, msgpack.UnpackException):
        raise Malformed("the header is not a waflnet header") from None
    if header.version != VERSION:
        raise Malformed(f"it does not speak wire version {VERSION}")
    if header.run != run:
        raise Malformed("it belongs to another run or scenario")
    state = _state(data, _aligned(4 + length), header.tensors)
    coding = Coding(*header.coding) if header.coding else None
    return Message(header.kind, header.round, state, header.refusal, header.banned, coding, header.time)


def _state(message: np.ndarray, offset: int, tensors: Description) -> State:
    places, data, size = _places(tensors), message[offset:], len(message) - offset
    if places.size > size:
        raise Malformed("its shapes need more bytes than it has")
    if places.size < size:
        raise Malformed("it has more bytes than its shapes need")
    if not tensors:
        return {}
    if places.dtype:
        view, filled = data.data, 0
        for start, end in places.runs:  # the padding between them is closed up
            if start > filled:
                view[filled : filled + end - start] = view[start:end]
            filled += end - start
        return FlatState(torch.from_numpy(data[:filled].view(places.dtype)), tensors)
    state = {}
    for (name, dtype, shape), (start, end) in zip(tensors, places.spans, strict=True):
        piece = torch.from_numpy(message)[offset + start : offset + end]
        if (offset + start) % DTYPES[dtype].itemsize:
            piece = piece.clone()
        state[name] = piece.view(DTYPES[dtype]).view(shape)
    return state


class Places(NamedTuple):
    """Where tensors lie in the bytes that follow a header."""

    #: The first byte and the end of each, and of each run of them that has no padding within.
    spans: list[tuple[int, int]]
    runs: list[tuple[int, int]]
    size: int
    #: The dtype of all, if they can be one vector.
    dtype: str | None


@lru_cache(4)
def _places(tensors: Description) -> Places:
    spans, runs, offset = [], list[tuple[int, int]](), 0
    is_repeated = len({name for name, _, _ in tensors}) < len(tensors)
    for _, dtype, shape in tensors:
        if dtype not in DTYPES or is_repeated or math.prod(max(1, n) for n in shape) > 2**48:
            raise Malformed("a tensor has an unknown dtype, an absurd shape or a repeated name")
        end = offset + math.prod(shape) * DTYPES[dtype].itemsize
        spans.append((offset, end))
        runs.append((runs.pop()[0] if runs and runs[-1][1] == offset else offset, end))
        offset = _aligned(end)
    dtypes = {dtype for _, dtype, _ in tensors}
    return Places(spans, runs, offset, dtypes.pop() if dtypes in ({"float32"}, {"float64"}) else None)


def _aligned(offset: int) -> int:
    return offset + -offset % 8


class Assembly:
    """Puts one sender's frames together again, one message at a time."""

    def __init__(self, round: int, total: int) -> None:
        self.round, self.data, self.filled = round, np.empty(total, np.uint8), 0

    def add(self, round: int, offset: int, total: int, piece: memoryview) -> bool:
        """False if the piece is not the next one."""
        if (round, offset, total) != (self.round, self.filled, len(self.data)) or offset + len(piece) > total:
            return False
        self.data[offset : offset + len(piece)] = piece
        self.filled += len(piece)
        return True

    @property
    def whole(self) -> bool:
        return self.filled == len(self.data)
