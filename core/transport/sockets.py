"""One participant's sockets: a PULL that every peer connects to, and a PUSH to each peer.

A sender is known by the key or the password that it proved in the handshake, never by what it says.
"""

import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

import zmq

from waflnet.core.errors import RunError
from waflnet.core.transport.codec import CHUNK, PREFIX, Message, encode
from waflnet.core.transport.flood_guard import FloodGuard
from waflnet.core.transport.ipc import Ipc
from waflnet.core.transport.network import Network
from waflnet.core.transport.portable_flood_guard import PortableFloodGuard
from waflnet.core.transport.tcp import Tcp

#: ZeroMQ's limit counts the frame as it is on the wire, with CURVE's 33 bytes.
MAX_FRAME = PREFIX.size + CHUNK + 64
#: Connections to peers that are not in contact now stay open up to this number, to save a handshake.
IDLE_CONNECTIONS = 16
FRAMES_PER_TURN = 256
METERED = sys.platform == "linux"
ZEROS = memoryview(bytes(MAX_FRAME))
Frame = zmq.Frame


def frames_of(message: Message, run: str) -> list[Frame]:
    """In ZeroMQ's own memory, from where they go to any number of peers without another copy."""
    return encode(message, run, lambda size: Frame(ZEROS[:size], copy=True))


class Sockets:
    def __init__(self, id: str, secret: bytes, network: Network, limit: int, is_hub: bool = False) -> None:
        """`limit` is the size of the largest message. A hub, such as a server, keeps all connections."""
        self._ids, self._limit, self._is_hub = [*network.public_keys], limit, is_hub
        own = self._ids.index(id)
        self._medium = Ipc(network.ipc, own) if network.ipc else Tcp(network, own, secret)
        self._pushes: dict[str, zmq.Socket[bytes]] = {}
        self.unknown_keys = 0
        self._context = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, max(1023, 4 * len(self._ids)))
        self._context.linger = 0
        # The handler must exist before the port opens: without one, ZeroMQ lets every key in.
        self._authenticator = self._context.socket(zmq.REP)
        self._authenticator.bind("inproc://zeromq.zap.01")
        self._pull = self._context.socket(zmq.PULL)
        self._pull.zap_domain = b"waflnet"
        self._pull.maxmsgsize, self._pull.rcvhwm, self._pull.backlog = MAX_FRAME, 8, 1024
        self._guard = FloodGuard() if METERED and not network.ipc else PortableFloodGuard(self._pull)
        try:
            self._name = self._medium.listen(self._pull)
        except (zmq.ZMQError, OSError) as error:
            self._context.destroy()
            raise RunError(f"cannot listen on {self.place(id)}: {error.strerror}") from None
        #: 0 if it listens on a Unix socket.
        self.port = self._name if isinstance(self._name, int) else 0
        self._watched = [(self._authenticator, zmq.POLLIN), (self._pull, zmq.POLLIN)]

    def learn_ports(self, network: Network) -> None:
        """Once everybody has picked one."""
        if isinstance(self._medium, Tcp):
            self._medium.addresses = [network.addresses[id] for id in self._ids]

    def place(self, id: str) -> str:
        """Where a participant listens, for messages."""
        return self._medium.place(self._ids.index(id))

    def send(self, peer: str, frames: list[Frame]) -> None:
        """Never blocks. What a peer that does not read has no room for is left out."""
        if not (push := self._pushes.pop(peer, None) or self._connect(peer)):
            return
        self._pushes[peer] = push
        with suppress(zmq.Again):
            for frame in frames:
                push.send(frame, zmq.DONTWAIT, copy=False)

    def receive(self, seconds: float) -> Iterator[tuple[str, memoryview | None]]:
        """Frames with their senders. None stands for a multipart message, which no participant sends."""
        wait = int(seconds * 1000)
        for _ in range(FRAMES_PER_TURN):
            if not (ready := zmq.zmq_poll(self._watched, wait)):
                return
            wait = 0
            for each, _ in ready:
                with suppress(zmq.Again):
                    if each is self._authenticator:
                        self._authenticate()
                    else:
                        yield self._next_frame()

    def widen_buffers(self) -> None:
        if isinstance(self._medium, Ipc):
            self._medium.widen_buffers()

    def cut_floods(self, contacts: int) -> int:
        allowance = 2 * contacts * self._limit
        if isinstance(self._guard, FloodGuard):
            assert isinstance(self._medium, Tcp)
            return self._guard.cut(self.port, self._medium.peer_ports, allowance)
        if self._guard.cut(self._name, allowance) and not self.port:
            self._close_gently([*self._pushes])  # a listener can flood those who connect to it, too
        return 0  # it cannot tell a flood from an idle connection

    def disconnect(self, peer: str) -> None:
        if push := self._pushes.pop(peer, None):
            push.close()

    @property
    def has_too_many(self) -> bool:
        return not self._is_hub and len(self._pushes) > IDLE_CONNECTIONS

    def disconnect_idle(self, busy: Collection[str]) -> None:
        self._close_gently([peer for peer in self._pushes if peer not in busy][:-IDLE_CONNECTIONS])

    def close(self) -> None:
        """Models are acknowledged by now, so only a last acknowledgement can be left to go out."""
        self._context.destroy(linger=300)

    def _close_gently(self, peers: list[str]) -> None:
        for peer in peers:
            self._pushes.pop(peer).close(linger=1000)

    def _connect(self, peer: str) -> zmq.Socket[bytes] | None:
        push: zmq.Socket[bytes] = self._context.socket(zmq.PUSH)
        push.sndhwm = 4 * (self._limit // CHUNK) + 64
        push.maxmsgsize, push.rcvhwm = 1024, 1
        if self._medium.connect(push, self._ids.index(peer)):
            return push
        push.close()
        return None

    def _next_frame(self) -> tuple[str, memoryview | None]:
        frame = self._pull.recv(zmq.DONTWAIT, copy=False)
        sender, whole = self._ids[int(frame.get("User-Id"))], not frame.more
        self._guard.delivered(frame)
        while frame.more:
            self._guard.delivered(frame := self._pull.recv(copy=False))
        return sender, frame.buffer if whole else None

    def _authenticate(self) -> None:
        """ZeroMQ asks about each new connection's credentials (RFC 27)."""
        version, request, _, _, _, _, *credentials = self._authenticator.recv_multipart(zmq.DONTWAIT)
        number = self._medium.identify(credentials)
        self.unknown_keys += number is None
        status, user = (b"400", b"") if number is None else (b"200", b"%d" % number)
        self._authenticator.send_multipart([version, request, status, b"", user, b""])
