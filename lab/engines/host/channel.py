"""JSON lines between a launcher and the programs that it starts: orders go down, and reports come back."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO

FORK_SERVER = (sys.executable, "-P", "-m", "waflnet.engines.host.fork_server")
#: Forking a process that has loaded torch is safe on Linux only.
START = os.environ.get("WAFLNET_START", "fork" if sys.platform == "linux" else "spawn")
Fields = dict[str, Any]
#: Is given each report, and None once the program has ended.
Deliver = Callable[[Fields | None], None]


def encode(fields: Fields) -> bytes:
    return json.dumps(fields, default=vars).encode() + b"\n"


def decode(lines: Iterable[bytes]) -> Iterator[Fields]:
    """A login script may print too, a line may be cut short, and a shell on Windows may add CR."""
    return (
        json.loads(line) for line in lines if line.startswith(b'{"') and line.endswith((b"}\n", b"}\r\n"))
    )


def take_standard_streams(buffering: int = -1) -> tuple[BinaryIO, BinaryIO]:
    """The started program's end: private copies of its standard input and output.

    Nothing else may touch them. What plug-ins print would garble a report, and on Windows, while a thread
    waits on the standard input, loading a DLL or starting a child waits too (numpy/numpy#24290).
    """
    orders, reports = os.fdopen(os.dup(0), "rb", buffering), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return orders, reports


class Channel:
    """The launcher's end."""

    def __init__(self, command: Sequence[str], deliver: Deliver, **popen: Any) -> None:
        self.process: Any = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **popen)
        self._reader = threading.Thread(target=self._read, args=(deliver,), daemon=True)
        self._reader.start()

    def order(self, **fields: Any) -> None:
        if self.process.stdin.closed:
            return
        with suppress(OSError):  # its end is reported by the reader
            self.process.stdin.write(encode(fields))
            self.process.stdin.flush()

    def hang_up(self) -> None:
        """The program begins to end."""
        with suppress(OSError):
            self.process.stdin.close()

    def close(self) -> None:
        """Returns once the program and its participants are gone."""
        self.hang_up()
        self._reader.join(timeout=10)
        self.process.kill()
        self.process.wait()

    def _read(self, deliver: Deliver) -> None:
        with self.process.stdout as lines:
            for report in decode(lines):
                deliver(report)
        deliver(None)
