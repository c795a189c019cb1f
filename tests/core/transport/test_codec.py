"""The decoder, against round trips and against messages that are broken on purpose."""

import os
import random
import tracemalloc

import msgpack
import pytest
import torch

from waflnet.core.flat_state import FlatState
from waflnet.core.layout import Layout
from waflnet.core.transport.codec import CHUNK, DTYPES, PREFIX, Message, encode, message_size
from waflnet.core.transport.inbox import Inbox


def inbox_at(round, limit=4 * CHUNK):
    inbox = Inbox("run", limit, lambda peer, round: peer == "peer")
    inbox.round = round
    return inbox


def feed(inbox, frames, sender="peer"):
    for frame in frames:
        inbox.feed(sender, memoryview(frame))
    return inbox.messages[sender]


def forged(tensors, payload=b"", **changes):
    fields = {"version": 1, "run": "run", "round": 5, "kind": "model", "refusal": "", "banned": []}
    header = msgpack.packb(fields | {"tensors": tensors} | changes)
    body = len(header).to_bytes(4, "little") + header
    body += bytes(-len(body) % 8) + payload
    return [PREFIX.pack(5, 0, len(body)) + body]


def test_every_dtype_and_shape_survives():
    state = {
        f"{name}{shape}": (torch.rand(shape) * 9).to(dtype)
        for name, dtype in DTYPES.items()
        for shape in [(), (0, 3), (3,), (2, 5)]
    }
    state |= {"strided": torch.rand(4, 6).T[::2], "several frames": torch.rand(CHUNK // 2 + 3)}
    received = feed(inbox_at(5), encode(Message("model", 5, state), "run", bytearray))[5].message.state
    assert list(received) == list(state)
    assert all(received[k].dtype == t.dtype and torch.equal(received[k], t) for k, t in state.items())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_vector_travels_as_its_tensors_do(dtype):
    rng, run = random.Random(0), "-" * 33
    for _ in range(20):
        sizes = [rng.choice([0, 1, 3, 8, 1001, CHUNK // 4 + 1]) for _ in range(4)] + [5]
        layout = Layout(torch.nn.ParameterList(torch.zeros(size, 1, dtype=dtype) for size in sizes))
        vector = torch.rand(layout.size, dtype=dtype)
        plain = {name: layout.view(vector, name) for name in layout.slices}
        flat, named = (Message("model", 5, state) for state in (layout.tensors(vector), plain))
        assert isinstance(flat.state, FlatState)
        assert encode(flat, run, bytearray) == encode(named, run, bytearray)

        inbox = Inbox(run, 8 * CHUNK, lambda peer, round: True)
        received = feed(inbox, encode(flat, run, bytearray))[5]
        state = received.message.state
        assert received.size == message_size(flat)
        assert torch.equal(layout.flatten(state), vector)
        assert all(torch.equal(state[name], plain[name]) for name in plain)
        assert layout.misfit(state) is None
        state["4"][0] = torch.inf
        assert layout.misfit(state) == "4 is not finite"


@pytest.mark.parametrize(
    ("frames", "problem"),
    [
        (forged([["w", "float32", [2**31, 2**31]]]), "absurd shape"),
        (forged([["w", "float32", [2**20, 2**20]]]), "more bytes than it has"),
        (forged([["w", "float32", [-2]]]), "not a waflnet header"),
        (forged([["w", "object", [1]]], bytes(8)), "unknown dtype"),
        (forged([["w", "int64", [1]]] * 2, bytes(16)), "repeated name"),
        (forged([], bytes(8)), "more bytes than its shapes"),
        (forged([], version=2), "wire version"),
        (forged([], run="other"), "another run"),
        (forged([], round=6), "different rounds"),
        ([PREFIX.pack(5, 0, 2**60) + b"x"], "oversized"),
    ],
)
def test_a_bad_message_is_named_and_uses_up_its_slot(frames, problem):
    inbox = inbox_at(5)
    assert problem in feed(inbox, frames)[5].problem
    assert sum(inbox.dropped.values()) == 1


def test_a_flood_of_models_is_not_kept():
    inbox, state = inbox_at(5), {"w": torch.rand(50_000)}
    tracemalloc.start()
    for round in [4, *range(6, 300), 5, 5]:
        feed(inbox, encode(Message("model", round, state), "run", bytearray))
        feed(inbox, encode(Message("model", round, state), "run", bytearray), "stranger")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * state["w"].nbytes
    assert sorted(inbox.messages["peer"]) == [5, 6, 7]
    assert not inbox.messages["stranger"]
    assert inbox.dropped["stranger", "not in contact in that round"] > 290


@pytest.mark.slow
def test_a_hundred_thousand_malformed_messages():
    rng = random.Random(int(os.environ.get("WAFLNET_FUZZ_SEED", 0)))
    (valid,) = encode(
        Message("model", 5, {"w": torch.ones(3, 4), "n": torch.tensor(1)}, "why", ("m0",)), "run", bytearray
    )
    junk = [
        None,
        True,
        -1,
        0,
        2**31,
        2**63,
        1.5,
        "float32",
        "model",
        b"x",
        [],
        [[]],
        {"a": 1},
        [0, 2**31, 2**31],
    ]
    inbox, refused = inbox_at(5), 0
    for _ in range(100_000):
        frame, kind = bytearray(valid), rng.randrange(5)
        if kind == 0:
            for _ in range(rng.randint(1, 6)):
                frame[rng.randrange(len(frame) - 56)] ^= rng.randrange(1, 256)
        elif kind == 1:
            body = frame[PREFIX.size : rng.randrange(len(frame))]
            frame = PREFIX.pack(5, 0, len(body)) + body
        elif kind == 2:
            body = rng.randrange(64).to_bytes(4, "little") + rng.randbytes(rng.randrange(80))
            frame = (PREFIX.pack(5, 0, len(body)) + body)[rng.choice([0, 0, 0, 30]) :]
        elif kind == 3:
            (frame,) = forged(
                [[rng.choice(["w", *junk]), rng.choice(junk), rng.choice(junk)]], rng.randbytes(7)
            )
        else:
            (frame,) = forged(
                [], b"x", **{rng.choice(["version", "kind", "banned", "extra"]): rng.choice(junk)}
            )
        message = feed(inbox, [bytes(frame)]).pop(5, None)
        refused += message is None or message.problem is not None
    assert refused > 98_000  # the rest had a name or a text changed, and were still well-formed
    assert feed(inbox, [valid])[5].problem is None
