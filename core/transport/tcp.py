"""Between hosts: TCP, which ZeroMQ's CURVE encrypts and authenticates with the keys of the launch."""

import socket

import zmq
from zmq.utils import z85

from waflnet.core.transport.names import Names
from waflnet.core.transport.network import Address, Network


class Tcp:
    """A participant's number is its place among the launch's keys."""

    def __init__(self, network: Network, own: int, secret: bytes) -> None:
        self._keys, self._own, self._secret = [*network.public_keys.values()], own, secret
        self._hosts = Names()
        self.addresses: list[Address] = [network.addresses[id] for id in network.public_keys]
        #: The ports that it has connected to.
        self.peer_ports: set[int] = set()

    def listen(self, pull: "zmq.Socket[bytes]") -> int:
        address = self.addresses[self._own]
        pull.curve_server, pull.curve_secretkey = True, self._secret
        pull.bind(f"tcp://{socket.gethostbyname(address.bind or address.host)}:{address.port or '*'}")
        return int(pull.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def connect(self, push: "zmq.Socket[bytes]", peer: int) -> bool:
        """False while the address of the peer's host is not known."""
        if host := self._hosts.address(self.addresses[peer].host):
            push.curve_secretkey, push.curve_publickey = self._secret, self._keys[self._own].encode()
            push.curve_serverkey = self._keys[peer].encode()
            push.connect(f"tcp://{host}:{self.addresses[peer].port}")
            self.peer_ports.add(self.addresses[peer].port)
        return bool(host)

    def identify(self, credentials: list[bytes]) -> int | None:
        key = z85.encode(credentials[0]).decode()
        return self._keys.index(key) if key in self._keys else None

    def place(self, number: int) -> str:
        address = self.addresses[number]
        return f"{(number == self._own and address.bind) or address.host} port {address.port}"
