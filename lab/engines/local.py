"""Every participant on this machine, on loopback and free ports."""

import base64
import pickle
import queue
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from waflnet.core.errors import InputError, RunError
from waflnet.engines.host.channel import FORK_SERVER, Channel, Fields

if TYPE_CHECKING:
    from waflnet.core.runtime.plan import Plan
    from waflnet.core.scenario import Scenario
    from waflnet.engines.monitor import Monitor

#: So long a debugger keeps its turn during a step, which may be waiting for a peer that wants the prompt.
STEP_SECONDS = 3.0


class LocalEngine:
    """The fork server loads torch while the scenario is checked, and then serves run after run."""

    def __init__(self) -> None:
        self._start()

    def prepare(self, scenario: "Scenario") -> None:
        """Has the fork server check a scenario. `answer` follows, and then `write` and `answer` again."""
        text = base64.b64encode(pickle.dumps(scenario)).decode()
        self._server.order(prepare=text, path=sys.path)

    def write(self, folder: Path) -> None:
        self._server.order(write=str(folder))

    def answer(self, say: Callable[[str], None]) -> bool:
        """Whether that step has succeeded. Raises `InputError` for bad input."""
        while (report := self._reports.get()) and "say" in report:
            say(report["say"])
        if report and "refused" in report:
            raise InputError(report["refused"])
        if report is None:
            self.close()
        return bool(report and report["ready"])

    def launch(self, plan: "Plan", monitor: "Monitor") -> None:
        from waflnet.core.transport.network import Address, Network

        Network.create(plan.folder, plan.fingerprint, dict.fromkeys(plan.roles, Address()))
        if self._server.process.poll() is not None:
            self._start()
        no_prompt = None if sys.stdin and sys.stdin.isatty() else "the input is not a terminal"
        self._server.order(
            folder=str(plan.folder.path), ids=[*plan.roles], path=sys.path, no_prompt=no_prompt
        )
        self._prompts, self._running = Prompts(self._server), True
        try:
            try:
                monitor.supervise(self)
            finally:
                self._server.order(stop=True)
                while self._running and not isinstance(sys.exception(), KeyboardInterrupt):
                    self._next_report()
        finally:
            if self._running:
                self.close()

    def poll(self) -> Iterator[Fields]:
        if "debugger" in (report := self._next_report()):
            self._prompts.take(report)
        yield report
        if self._reports.empty():
            self._prompts.ask_next()

    def prune(self, below: int) -> None:
        self._server.order(prune=below)

    def close(self) -> None:
        self._server.close()

    def hang_up(self) -> None:
        """After its last run: the fork server ends while the launcher goes on."""
        self._server.hang_up()

    def abandon(self) -> None:
        """Before its first run there is nothing to clean up, so nobody waits for an import to end."""
        self._server.process.kill()
        self.close()

    def _start(self) -> None:
        self._reports = queue.SimpleQueue[Fields | None]()
        self._server = Channel(FORK_SERVER, self._reports.put)

    def _next_report(self) -> Fields:
        with suppress(queue.Empty):
            report = self._reports.get(timeout=0.5)  # without a timeout, Windows would hold back Ctrl-C
            self._running = report is not None and "stopped" not in report
            if report is None:
                self.close()
                raise RunError("the fork server ended, and the participants with it")
            return report
        return {}


#: Engines that were started before anybody asked for one.
_early: list[LocalEngine] = []


@contextmanager
def head_start() -> Iterator[None]:
    """The first `local_engine` inside has been loading torch since the block began."""
    _early.append(LocalEngine())
    try:
        yield
    finally:
        give_up_head_start()


def give_up_head_start() -> None:
    while _early:
        _early.pop().abandon()


def local_engine() -> LocalEngine:
    return _early.pop() if _early else LocalEngine()


class Prompts:
    """Participants at a breakpoint take turns. One keeps the terminal until it continues."""

    def __init__(self, server: Channel) -> None:
        self._server = server
        self._waiting: dict[str, str] = {}
        self._turn, self._until = "", 0.0

    def take(self, report: Fields) -> None:
        if report["asks"]:
            self._waiting[report["debugger"]] = report["text"]
        elif report["debugger"] == self._turn:
            self._turn, self._until = "", 0.0

    def ask_next(self) -> None:
        if self._turn not in self._waiting:
            if not self._waiting or time.monotonic() < self._until:
                return
            self._turn = next(iter(self._waiting))
        from waflnet.engines.display import ask

        self._server.order(answer=ask(self._waiting.pop(self._turn)), to=self._turn)
        self._until = time.monotonic() + STEP_SECONDS
