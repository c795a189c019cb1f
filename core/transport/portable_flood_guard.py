"""Bounds what ZeroMQ buffers where the system does not say how much each connection has received.

A connection that floods delivers nothing, and neither does an idle one. So while memory is high, all
silent connections are broken. That changes no bit, since peers connect again and resend what was lost.
"""

import socket
from contextlib import suppress

import psutil
import zmq
from zmq.utils.monitor import recv_monitor_message

GROWTH = 256 * 2**20
#: A peer that is silent for so many checks counts as down anyway.
CHECKS = 32


class PortableFloodGuard:
    def __init__(self, pull: "zmq.Socket[bytes]") -> None:
        """Make it before the port opens, so that it learns of every connection."""
        self._process = psutil.Process()
        self._first = self._lowest = self._resident = self._process.memory_info().rss
        self._checks = 0
        #: File descriptor -> the check at which it last delivered, and the memory in use then.
        self._heard: dict[int, tuple[int, int]] = {}
        pull.monitor("inproc://connections", zmq.EVENT_ACCEPTED | zmq.EVENT_DISCONNECTED)
        self._events = pull.context.socket(zmq.PAIR)
        self._events.rcvhwm = 0  # a full queue would block ZeroMQ's thread
        self._events.connect("inproc://connections")

    def delivered(self, frame: zmq.Frame) -> None:
        if (descriptor := int(frame.get(zmq.SRCFD))) in self._heard:
            self._heard[descriptor] = self._checks, self._resident

    def cut(self, listener: int | str, allowance: int) -> bool:
        """`listener` is a port or a Unix socket's path. Returns whether memory is high and has grown anew."""
        while self._events.poll(0):
            event = recv_monitor_message(self._events)
            if event["event"] == zmq.EVENT_ACCEPTED:
                self._heard[int(event["value"])] = self._checks, self._resident
            else:
                self._heard.pop(int(event["value"]), None)
        self._checks, self._resident = self._checks + 1, self._process.memory_info().rss
        self._lowest = min(self._lowest, self._resident)
        if self._resident <= self._first + GROWTH + allowance:
            return False
        for descriptor, (check, resident) in self._heard.items():
            # Growth alone would not do: a flood can fill what the allocator kept of the last one.
            if self._resident > resident + GROWTH or self._checks > check + CHECKS:
                _shut(descriptor, listener)
        if has_grown := self._resident > self._lowest + GROWTH:
            self._lowest = self._resident
        return has_grown


def _shut(descriptor: int, listener: int | str) -> None:
    """ZeroMQ keeps the descriptor, and may have closed it since, so that it is now another's."""
    with suppress(OSError):
        family = socket.AF_UNIX if isinstance(listener, str) else socket.AF_INET
        connection = socket.socket(family, socket.SOCK_STREAM, 0, descriptor)
        try:
            name = connection.getsockname()
            if name == listener or name[1:] == (listener,):
                connection.shutdown(socket.SHUT_RDWR)
        finally:
            connection.detach()
