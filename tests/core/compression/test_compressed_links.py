"""Both ends of a link in one process, through the wire format, under faults and forged messages."""

import copy
import random
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import waflnet
from waflnet.core.compression.links import Links
from waflnet.core.compression.message_coder import MessageCoder
from waflnet.core.compression.top_k import TopK
from waflnet.core.transport import codec
from waflnet.core.transport.codec import NO_REFERENCE, PREFIX, Message
from waflnet.core.transport.inbox import ReceivedMessage

MODULE = nn.Linear(32, 10)


class InPlace(waflnet.Compressor):
    """Loses nothing, and overwrites what it is given."""

    def compress(self, tensors):
        return {name: tensor.neg_() for name, tensor in tensors.items()}

    def decompress(self, packed, shapes):
        return {name: tensor.neg_() for name, tensor in packed.items()}


def end(id, compressor, updates=False, module=MODULE):
    return Links(MessageCoder(compressor, module), id, 1, updates)


def whole_numbers(module=MODULE):
    """Their sums are exact, so a lossless link must deliver the very bits."""
    return {name: torch.randint(-99, 99, t.shape).to(t.dtype) for name, t in module.state_dict().items()}


def send(links, peer, state, arrives=True):
    message = Message("model" if state else "silence", 0, state)
    ((_, message),) = links.encode([peer], message, lambda *_: arrives)
    return message


def receive(links, peer, message):
    data = b"".join(frame[PREFIX.size :] for frame in codec.encode(message, "run", bytearray))
    received = ReceivedMessage(codec.decode(np.frombuffer(data, np.uint8).copy(), "run"))
    return links.decode({peer: received}, [], []).get(peer)


def assert_equal(state, expected):
    assert state.keys() == expected.keys()
    assert all(t.dtype == expected[k].dtype and torch.equal(t, expected[k]) for k, t in state.items())


@pytest.mark.parametrize("ids", [("0", "1"), ("0", "server")])
@pytest.mark.parametrize("real_faults", [False, True])
def test_no_fault_makes_a_receiver_decode_another_model_than_was_sent(ids, real_faults):
    """Emulated loss, silence and gaps cost no further model. After a real fault, the link heals by itself."""
    torch.manual_seed(0)
    rng, updates, other = random.Random(0), "server" in ids, dict(zip(ids, ids[::-1], strict=True))
    ends = {id: end(id, InPlace(), updates) for id in ids}
    saved, round, faulted, differences, skipped = {}, 0, -9, 0, 0
    for step in range(400):
        round += rng.choice([1, 1, 1, 1, 3, 5])
        for id in ids:
            if real_faults and id in saved and rng.random() < 0.03:  # it starts again from a checkpoint
                ends[id], faulted = end(id, InPlace(), updates), step
                ends[id].load_state_dict(saved[id], ids)
            elif rng.random() < 0.2:
                saved[id] = copy.deepcopy(ends[id].state_dict())
                ends[id] = end(id, InPlace(), updates)
                ends[id].load_state_dict(saved[id], ids)
            ends[id].begin(round)
        under_way = []
        for id in ids:
            fate = rng.choices(["arrives", "lost", "silent", "vanishes"], [20, 2, 2, real_faults])[0]
            state = {} if fate == "silent" else whole_numbers() | {".c": torch.randint(9, (300,)).float()}
            under_way.append((id, fate, state, send(ends[id], other[id], state, fate != "lost")))
            if not updates and len(under_way) < 2:  # peers send at once, and a server answers
                continue
            for sender, fate, state, message in under_way:
                if fate in ("lost", "vanishes"):
                    ends[other[sender]].decode({}, [sender] * (fate == "vanishes"), [])
                    faulted = step if fate == "vanishes" else faulted
                elif received := receive(ends[other[sender]], sender, message):
                    assert_equal(received.message.state, state)
                    differences += message.coding.base != NO_REFERENCE
                else:
                    assert step - faulted <= 3
                    skipped += 1
            under_way = []
    assert differences > 300 and bool(skipped) == real_faults


def test_an_upload_makes_up_for_what_was_left_out_of_an_algorithms_tensors():
    torch.manual_seed(0)
    client, server = (end(id, TopK(0.25, 32), updates=True) for id in ("0", "server"))
    owed = torch.zeros(300)
    for round in range(8):
        client.begin(round), server.begin(round)
        owed += (increment := torch.randint(1, 9, (300,)).float() * (round < 4))
        got = receive(server, "0", send(client, "server", whole_numbers() | {".c": increment})).message
        owed -= got.state[".c"]
        assert not round or got.state[".c"].count_nonzero() <= 75
        receive(client, "server", send(server, "0", whole_numbers()))
    assert not owed.any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_dtypes_buffers_and_small_or_whole_tensors_are_kept(dtype):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(2, 300), nn.BatchNorm1d(300)).to(dtype)
    state = {name: torch.rand(t.shape).to(dtype) for name, t in module.state_dict().items() if t.ndim}
    state |= {".large": torch.rand(300).to(dtype), ".mass": torch.rand(1), ".counts": torch.arange(300)}
    sender, receiver = (end(id, TopK(0.5, first_bits=2), module=module) for id in "01")
    lossy = {"0.weight", "0.bias", "1.weight", "1.bias", ".large"}
    for round in range(1, 12):
        sender.begin(round), receiver.begin(round)
        got = receive(receiver, "0", send(sender, "1", state)).message.state
        assert round > 1 or {name for name in state if not torch.equal(got[name], state[name])} == lossy
    torch.testing.assert_close(got, state, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "change",
    [
        {"weight": torch.zeros(3, 3)},
        {"weight": torch.full((10, 32), torch.nan)},
        {".c": torch.full((300,), torch.inf)},
    ],
)
def test_what_cannot_be_compressed_reaches_the_consistency_filter_as_it_is(change):
    state = whole_numbers() | change
    got = receive(end("1", TopK()), "0", send(end("0", TopK()), "1", state)).message.state
    torch.testing.assert_close(got, state, equal_nan=True, atol=0, rtol=0)


def declaring(*extras):
    return lambda m: replace(m, coding=m.coding._replace(extras=extras))


def with_tensors(**changes):
    return lambda m: replace(m, state={k: t for k, t in (m.state | changes).items() if t is not None})


@pytest.mark.parametrize(
    ("forge", "problem"),
    [
        (declaring((".c", "float32", (2**31, 2**31))), "more values"),
        (declaring(*((f".{n}", "float32", (2**17,)) for n in range(100))), "more values"),
        (declaring((".c", "float32", (2**18,))), "other tensors"),
        (declaring((".c", "float32", (300,)), (".c", "float32", (300,))), "twice"),
        (declaring((".c", "float32", (2**31, 0))), "never compressed"),
        (declaring((".c", "int64", (300,))), "never compressed"),
        (declaring((".c", "object", (300,))), "never compressed"),
        (declaring(("weight", "float32", (300,))), "never compressed"),
        (with_tensors(**{"#weight": None}), "other tensors"),
        (with_tensors(**{"#weight": torch.zeros(3, dtype=torch.uint8)}), "bytes"),
        (with_tensors(**{"=weight": torch.zeros(10, 32)}), "or both"),
        (with_tensors(weight=torch.zeros(10, 32)), "neither"),
        (lambda m: with_tensors(**{"#weight": m.state["#weight"] * 0})(m), "indices"),
        (lambda m: m.state["#weight"][:8].view(torch.float32).fill_(3e38).any() and m, "not finite"),
    ],
)
def test_a_forged_message_is_malformed_in_bounded_memory_and_changes_no_reference(forge, problem):
    torch.manual_seed(0)
    sender, receiver = end("0", TopK()), end("1", TopK())
    receive(receiver, "0", send(sender, "1", whole_numbers()))
    sender.begin(1), receiver.begin(1)
    forged, before = forge(send(sender, "1", whole_numbers())), receiver.state_dict()["received"]["0"]
    tracemalloc.start()
    received = receive(receiver, "0", forged)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert received.problem.startswith("malformed") and problem in received.problem
    assert not received.message.state and peak < 2**19  # msgpack takes half of that to write it
    assert receiver.state_dict()["received"]["0"] == before


def test_random_changes_to_a_message_never_crash_its_receiver():
    torch.manual_seed(0)
    rng, sender, receiver = np.random.default_rng(0), end("0", TopK()), end("1", TopK())
    receive(receiver, "0", send(sender, "1", whole_numbers()))
    sender.begin(1), receiver.begin(1)
    (frame,) = codec.encode(send(sender, "1", whole_numbers() | {".c": torch.rand(300)}), "run", bytearray)
    outcomes = set()
    for _ in range(1000):
        data = np.frombuffer(frame[PREFIX.size :], np.uint8).copy()
        data[rng.integers(len(data))] = rng.integers(256)
        try:
            message = codec.decode(data, "run")
        except codec.Malformed:
            continue
        received = receiver.decode({"0": ReceivedMessage(message)}, [], []).get("0")
        outcomes.add(received and bool(received.problem))
        assert not received or sum(t.numel() for t in received.message.state.values()) < 2000
    assert outcomes == {None, True, False}
