"""Commands as the benchmarks run them: timed, paused and weighed with all their descendants. Linux only."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Self

import psutil

WAFLNET = (sys.executable, "-m", "waflnet")
MIB = 2**20
#: Seconds after which a command that is being timed is taken to hang.
PATIENCE = 300


class Command:
    """It starts at once. Leaving its `with` block ends it and all its descendants."""

    def __init__(self, words: Sequence[object], environment: Mapping[str, str] = {}) -> None:
        self._words, self._errors = [*map(str, words)], tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._paused: list[psutil.Process] = []
        self.began = time.perf_counter()
        self.process = psutil.Popen(
            self._words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": "1", **environment},
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.process.wait()
        self._errors.close()

    def rounds(self) -> dict[int, float]:
        """Seconds from its start to each `round N` that it prints, until it ends or prints `finished`."""
        times, watchdog = {}, threading.Timer(PATIENCE, self.kill)
        watchdog.start()
        try:
            for line in self.process.stdout:
                if line == "finished\n":
                    return times
                if found := re.match(r"round ([1-9]\d*)", line):
                    times[int(found[1])] = time.perf_counter() - self.began
        finally:
            watchdog.cancel()
        self.check()
        return times

    def check(self) -> None:
        if status := self.process.wait():
            self._errors.seek(0)
            raise ChildProcessError(f"{self._words} ended with {status}:\n{self._errors.read()[-3000:]}")

    def pause(self) -> None:
        self._paused = self._each("suspend", self._tree())

    def resume(self) -> None:
        self._each("resume", self._paused)

    def kill(self) -> None:
        self._each("kill", [*self._tree(), *self._paused])

    def memory(self) -> float:
        """The proportional set size in MiB. All stand still, since reading hundreds of them takes long."""
        self.pause()
        total = 0
        for process in self._paused:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        self.resume()
        return total / MIB

    def peak_memory(self) -> float:
        """Until it ends or prints `finished`, from five readings in each second that it runs."""
        peak = 0.0
        with ThreadPoolExecutor() as pool:
            over = pool.submit(self.rounds)
            while not over.done():
                peak = max(peak, self.memory())
                time.sleep(0.2)
            over.result()
        return peak

    def _tree(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    @staticmethod
    def _each(signal: str, processes: list[psutil.Process]) -> list[psutil.Process]:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                getattr(process, signal)()
        return processes


@contextmanager
def awake(command: Command) -> Iterator[None]:
    """Outside this block it stands still, so that it takes no processor time from the one being timed."""
    command.resume()
    yield
    command.pause()
