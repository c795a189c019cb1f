"""Between the participants of one user on one host: Unix sockets in a folder that only that user can enter.

Nothing is encrypted, since no byte leaves the kernel. Each pair of participants has a password that no
third one is given, so whoever has been shown a password can use it with nobody else.
"""

import os
import secrets
import shutil
import socket
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import zmq

PREFIX = "waflnet-ipc-"
PASSWORD = 16
#: Room for a whole frame. Linux gives 208 KiB and macOS 8, and each refill wakes a thread at both ends.
SEND_BUFFER = 2**19


class Ipc:
    """A participant's number is its place among the launch's keys."""

    def __init__(self, folder: Path, own: int) -> None:
        self._folder, self._own = folder, own
        self._passwords = (folder / f"{own}.passwords").read_bytes()
        self._has_connected = False

    def listen(self, pull: "zmq.Socket[bytes]") -> str:
        pull.plain_server = True
        pull.bind(f"ipc://{self.place(self._own)}")
        return self.place(self._own)

    def connect(self, push: "zmq.Socket[bytes]", peer: int) -> bool:
        push.plain_username, push.plain_password = b"%d" % self._own, self._password(peer)
        push.connect(f"ipc://{self.place(peer)}")
        self._has_connected = True
        return True

    def widen_buffers(self) -> None:
        """Of new connections. ZeroMQ applies its option SNDBUF to TCP alone, and hides its descriptors."""
        if not self._has_connected:
            return
        self._has_connected = False
        for descriptor in (int(path.name) for path in [*Path("/dev/fd").glob("*")]):
            with suppress(OSError):
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    with socket.fromfd(descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as end:
                        if str(end.getpeername()).startswith(str(self._folder)):
                            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER)

    def identify(self, credentials: list[bytes]) -> int | None:
        name, password = credentials
        expected = name.isdigit() and self._password(int(name))
        return int(name) if expected and secrets.compare_digest(password, expected) else None

    def place(self, number: int) -> str:
        return str(self._folder / str(number))

    def _password(self, peer: int) -> bytes:
        return self._passwords[peer * PASSWORD : (peer + 1) * PASSWORD].hex().encode()


@contextmanager
def private_folder(participants: int) -> Iterator[Path | None]:
    """With everybody's passwords in it. None if this system has no place for such sockets."""
    remove_abandoned()
    with ExitStack() as stack:
        for parent in _parents():
            with suppress(OSError):
                folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
                stack.enter_context(_locked(folder, wait=True))
                with socket.socket(socket.AF_UNIX) as probe:  # its path may have only about 100 bytes
                    probe.bind(str(folder / f"{participants}.probe"))
                _write_passwords(folder, participants)
                break
        else:
            folder = None
        yield folder


def remove_abandoned() -> None:
    """The folders of launches whose processes were all killed at once. An empty one is not locked yet."""
    for folder in (folder for parent in _parents() for folder in Path(parent).glob(f"{PREFIX}*")):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid() and os.listdir(folder):
                with _locked(folder, wait=False):
                    shutil.rmtree(folder)


def _parents() -> list[str]:
    if sys.platform == "win32" or not zmq.has("ipc"):  # on Windows, the folder's mode would guard nothing
        return []
    return [*filter(str.isascii, dict.fromkeys([tempfile.gettempdir(), "/tmp"]))]


@contextmanager
def _locked(folder: Path, wait: bool) -> Iterator[None]:
    """The system lifts the lock when its holders die. Until then, systemd spares the folder too."""
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


def _write_passwords(folder: Path, count: int) -> None:
    halves = np.frombuffer(secrets.token_bytes(count * count * PASSWORD), np.uint8).reshape(count, count, -1)
    for number in range(count):
        (folder / f"{number}.passwords").write_bytes((halves[number] + halves[:, number]).tobytes())
