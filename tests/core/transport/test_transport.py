"""Guards and recovery on real sockets: TCP on loopback, and Unix sockets."""

import json
import os
import socket
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress

import psutil
import pytest
import torch
import zmq
from support import wait_until

from waflnet.core.errors import InputError, RunError
from waflnet.core.storage.folder import RunFolder
from waflnet.core.transport import portable_flood_guard, sockets
from waflnet.core.transport.codec import CHUNK, Message, encode
from waflnet.core.transport.ipc import Ipc
from waflnet.core.transport.network import Address, Network, on_one_host
from waflnet.core.transport.sockets import Sockets
from waflnet.core.transport.transport import Transport

LIMIT = 64 * 2**20
MEDIA = ["tcp"] if sys.platform == "win32" else ["tcp", "ipc"]
tcp_only, ipc_only = (pytest.mark.parametrize("medium", {*MEDIA} & {name}) for name in ("tcp", "ipc"))


class Wire:
    """Participants a and b, who are in contact, and c, who has a key but no link."""

    def __init__(self, folder, timeout):
        self.folder, network = folder, Network.open(folder)
        self.keys = {id: network.secret_key(self.folder, id) for id in "abc"}
        ends = {id: Sockets(id, self.keys[id], network, LIMIT) for id in "ab"}
        self.network = network.with_ports(
            {id: each.port for id, each in ends.items()} | {"c": ends["b"].port}
        )
        self.transports, self.senders, self.context = {}, [], zmq.Context()
        self.context.linger = 0
        for id, other in ("ab", "ba"):
            ends[id].learn_ports(self.network)
            self.transports[id] = Transport(
                ends[id], "run", LIMIT, lambda round, other=other: {other}, timeout, 0
            )
            self.transports[id].begin(1)
        self.a, self.b = self.transports.values()

    def credentials(self, id):
        """The socket options with which `id` connects to a. Anybody but a, b and c has made up its own."""
        if folder := self.network.ipc:
            number = "abc".find(id)
            password = Ipc(folder, number)._password(0).decode() if id in self.keys else "0" * 32
            return {"plain_username": str(abs(number)), "plain_password": password}
        secret = self.keys.get(id) or zmq.curve_keypair()[1]
        return {
            "curve_secretkey": secret.decode(),
            "curve_publickey": zmq.curve_public(secret).decode(),
            "curve_serverkey": self.network.public_keys["a"],
        }

    @property
    def endpoint(self):
        folder, port = self.network.ipc, self.network.addresses["a"].port
        return f"ipc://{folder}/0" if folder else f"tcp://127.0.0.1:{port}"

    def to_a(self, id, kind=zmq.PUSH, **changes):
        self.senders.append(sender := self.context.socket(kind))
        for option, value in (self.credentials(id) | changes if id else {}).items():
            setattr(sender, option, value.encode())
        sender.connect(self.endpoint)
        return sender

    def event_at_a(self, text):
        return wait_until(lambda: [event for event in self.a.events() if text in event.detail], 20)[0]


@pytest.fixture(params=MEDIA)
def medium(request):
    return request.param


@pytest.fixture
def wire(tmp_path, medium, request):
    Network.create(folder := RunFolder(tmp_path), "plan", dict.fromkeys("abc", Address()))
    with on_one_host(folder) if medium == "ipc" else nullcontext():
        made = Wire(folder, getattr(request, "param", 2))
        assert bool(made.network.ipc) == (medium == "ipc")
        yield made
        made.context.destroy(linger=0)
        for transport in made.transports.values():
            transport.close()


def frame_of(message):
    return encode(message, "run", bytearray)[0]


def model(value, round=1, size=300):
    return Message("model", round, {"w": torch.full((size,), float(value))})


def value_from_b(wire):
    return wire.a.collect(["b"])["b"].message.state["w"][-1].item()


def test_without_a_key_of_the_run_nothing_gets_in_or_out(wire):
    senders = [wire.to_a("stranger"), wire.to_a(None)]
    readers = [wire.to_a(id, zmq.PULL) for id in (None, "c")]
    for sender in senders:
        with suppress(zmq.Again):
            sender.send(frame_of(model(666)), zmq.DONTWAIT)
    wire.event_at_a("not a key of this run")
    wire.a.send(["b"], model(2))
    wire.b.send(["a"], model(1))
    assert value_from_b(wire) == 1
    assert not any(reader.poll(50) for reader in readers)


def test_a_sender_is_who_its_key_says(wire):
    sender = wire.to_a("c")
    sender.send(frame_of(model(666)))
    assert wire.event_at_a("not in contact").peer == "c"
    wire.b.send(["a"], model(1))
    assert value_from_b(wire) == 1


@ipc_only
def test_no_password_that_a_participant_knows_gives_it_anothers_name(wire):
    known = [Ipc(wire.network.ipc, 2)._password(peer).decode() for peer in range(3)]
    attempts = [*(("1", password) for password in known), ("-2", known[0]), ("3", known[0]), ("b", known[0])]
    for name, password in attempts:
        sender = wire.to_a("c", plain_username=name, plain_password=password)
        with suppress(zmq.Again):
            sender.send(frame_of(model(666)), zmq.DONTWAIT)
    wait_until(lambda: wire.a._sockets.unknown_keys >= len(attempts))
    wire.b.send(["a"], model(1))
    assert value_from_b(wire) == 1


@tcp_only
def test_a_listener_with_another_key_reads_nothing(wire):
    wire.a.send(["c"], model(1))  # c's address is where b listens
    time.sleep(0.5)
    assert wire.b.events() == []
    wire.a.send(["b"], model(2))
    assert wire.b.collect(["a"])["a"].message.state["w"][0] == 2


@tcp_only
def test_keys_are_private_and_checked(wire):
    assert os.name == "nt" or stat.S_IMODE(wire.folder.key("a").stat().st_mode) == 0o600
    wire.folder.key("a").write_bytes(wire.keys["c"])
    with pytest.raises(InputError, match="not the key of a"):
        wire.network.secret_key(wire.folder, "a")


@tcp_only
def test_a_port_in_use_fails_at_once_by_name(wire):
    with pytest.raises(RunError, match=f"port {wire.network.addresses['a'].port}: Address already in use"):
        Sockets("a", wire.keys["a"], wire.network, LIMIT)


def test_junk_is_recorded_and_the_receiver_goes_on(wire):
    sender = wire.to_a("b")
    sender.send_multipart([b"two", b"parts"])
    wire.event_at_a("malformed")
    sender.send(frame_of(model(666, round=0)))
    wire.event_at_a("wrong round")
    sender.send(bytes(2 * CHUNK))
    wire.b.send(["a"], model(1, size=5_000_000))
    assert value_from_b(wire) == 1


FLOOD = """
import json, os, sys, zmq
endpoint, options, size = sys.argv[1:]
sender = zmq.Context().socket(zmq.PUSH)
for option, value in json.loads(options).items():
    setattr(sender, option, value.encode())
cuts = sender.get_monitor_socket(zmq.EVENT_DISCONNECTED)
sender.connect(endpoint)
frame = zmq.Frame(bytes(int(size)))
for _ in range(2000):
    sender.send(frame, zmq.SNDMORE)
sender.send(b"")
os._exit(0 if cuts.poll(40_000) else 1)
"""


@pytest.fixture
def metered(request, monkeypatch):
    monkeypatch.setattr(sockets, "METERED", request.param)
    monkeypatch.setattr(portable_flood_guard, "GROWTH", 50 * 2**20)
    return request.param


@pytest.mark.parametrize(
    ("medium", "metered"),
    [(medium, False) for medium in MEDIA] + [("tcp", True)] * sockets.METERED,
    indirect=True,
)
def test_a_gigabyte_of_frames_costs_bounded_memory(metered, wire):
    process = psutil.Process()
    before = peak = process.memory_info().rss
    command = [sys.executable, "-c", FLOOD, wire.endpoint, json.dumps(wire.credentials("c")), str(CHUNK)]
    with subprocess.Popen(command) as flood:

        def was_cut():
            nonlocal peak
            peak = max(peak, process.memory_info().rss)
            return flood.poll() is not None

        wait_until(was_cut, 60)
    assert flood.returncode == 0
    assert peak - before < 400 * 2**20
    assert not metered or wire.event_at_a("flood")
    wire.b.send(["a"], model(1))
    assert value_from_b(wire) == 1


@pytest.mark.parametrize("metered", [False], indirect=True)
@pytest.mark.parametrize("wire", [0.5], indirect=True)
def test_the_flood_guard_cuts_silent_connections_only_while_memory_is_high(metered, wire):
    cuts = wire.to_a("c").get_monitor_socket(zmq.EVENT_DISCONNECTED)
    assert not cuts.poll(800)
    wire.b.send(["a"], model(1))
    assert value_from_b(wire) == 1
    wire.a._sockets._guard._first -= 2**30
    assert cuts.poll(20_000)
    for transport in (wire.a, wire.b):
        transport.begin(2)
    wire.b.send(["a"], model(2, round=2))
    assert value_from_b(wire) == 2


@ipc_only
def test_growing_memory_renews_the_connections_that_a_listener_could_flood(wire):
    wire.a.send(["b"], model(1))
    assert wire.b.collect(["a"])
    sockets = wire.a._sockets
    with wire.a._lock:
        push = sockets._pushes["b"]
        sockets._guard._first = sockets._guard._lowest = -(2**30)
    wait_until(lambda: push.closed)
    for transport in (wire.a, wire.b):
        transport.begin(2)
    wire.a.send(["b"], model(2, round=2))
    assert wire.b.collect(["a"])["a"].message.state["w"][0] == 2


def test_a_model_lost_with_its_connection_is_sent_again(wire, monkeypatch):
    descriptors, asked, handle = [], [], wire.b._handle
    monkeypatch.setattr(
        wire.a._sockets._guard, "delivered", lambda frame: descriptors.append(frame.get(zmq.SRCFD))
    )
    monkeypatch.setattr(wire.b, "_handle", lambda *given: asked.append(given[-1].kind) or handle(*given))
    wire.b.send(["a"], model(1))
    assert value_from_b(wire) == 1
    for transport in wire.transports.values():
        transport.begin(2)
    # While a is locked it reads nothing, so most of the model is still on its way.
    with wire.a._lock, socket.fromfd(descriptors[0], socket.AF_INET, socket.SOCK_STREAM) as connection:
        wire.b.send(["a"], model(2, round=2, size=15_000_000))
        time.sleep(0.2)
        connection.shutdown(socket.SHUT_RDWR)
    assert value_from_b(wire) == 2 and "again" in asked
    assert not [event for event in wire.a.events() if event.kind == "missed"]


@ipc_only
def test_a_last_model_is_acknowledged_without_another_message(wire):
    wire.a._links = lambda round: {"b"} if round == 1 else set()
    wire.b.send(["a"], model(1))
    assert value_from_b(wire) == 1
    wait_until(lambda: not wire.b._peers["a"].outbox)
    assert wire.b.events() == []


@pytest.mark.parametrize("wire", [0.5], indirect=True)
@tcp_only
def test_a_slow_peer_is_alive_and_a_dead_one_is_not_waited_for(wire):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(value_from_b, wire)
        time.sleep(2)
        wire.b.send(["a"], model(1))
        assert waiting.result() == 1
    wire.transports.pop("b").close()
    for round in (2, 3):
        wire.a.begin(round)
        assert wire.a.collect(["b"]) == {}
    assert [event.kind for event in wire.a.events()] == ["down", "missed", "missed"]
