"""A forked process, with the part of `multiprocessing.Process`'s interface that a pool uses.

`Process.start` visits all earlier children, in the parent and in the new child. Each visit copies a page, so
a run's memory would grow with the square of its participants.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable
from typing import Any


class Fork:
    def __init__(self, target: Callable[..., None], args: tuple[Any, ...], name: str) -> None:
        self._process: Any = multiprocessing.get_context("fork").Process(None, target, name, args)
        self.exitcode: int | None = None

    def start(self) -> None:
        self._pid = os.fork()
        if not self._pid:
            code = 1
            try:
                code = self._process._bootstrap()  # it ends the target's threads and children as usual
            finally:
                os._exit(code)
        del self._process

    def is_alive(self) -> bool:
        self._wait(os.WNOHANG)
        return self.exitcode is None

    def join(self) -> None:
        self._wait(0)

    def kill(self) -> None:
        if self.exitcode is None:
            os.kill(self._pid, signal.SIGKILL)

    def _wait(self, options: int) -> None:
        if self.exitcode is None:
            pid, status = os.waitpid(self._pid, options)
            self.exitcode = os.waitstatus_to_exitcode(status) if pid else None
