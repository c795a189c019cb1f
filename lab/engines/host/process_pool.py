"""One machine's participants as child processes, none of which outlives its parent.

A new process takes longer than many rounds of a small run, and seconds where it must load torch. So the
children of a small run that ends well wait for the next one. A run with a user's code, which may keep state
in its modules, always gets new processes.
"""

import multiprocessing
import os
import pickle
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any

from waflnet.core.files import allow_open_files
from waflnet.core.runtime.plan import Plan
from waflnet.core.scenario.specs import plugins_of
from waflnet.core.transport.network import Network, on_one_host
from waflnet.engines.host.channel import START, Fields
from waflnet.engines.host.child import Launch, serve
from waflnet.engines.host.fork import Fork
from waflnet.engines.host.preload import preload

#: Before Python 3.13, Windows waits on at most 63 pipes at once.
WAIT_AT_ONCE = 60
#: A small run has at most so many participants, and bytes in its model and in its plan with the contacts.
SMALL_RUN, SMALL_MODEL, SMALL_PLAN = 128, 2**22, 2**20
#: More new modules than this are a library, which the children should share.
LIBRARY_MODULES = 50


class ProcessPool:
    def __init__(self) -> None:
        #: By pipe: the ids and processes of those who play, and the processes that wait for a run.
        self.children: dict[Any, tuple[str, Any]] = {}
        self._idle: dict[Any, Any] = {}
        self._sockets = ExitStack()

    def start(self, plan: Plan, ids: list[str], path: list[str], no_prompt: str | None) -> None:
        """`path` is the launcher's `sys.path`. `no_prompt` says why a breakpoint can have none."""
        allow_open_files(len(plan.roles) + len(self._idle))
        modules = len(sys.modules)
        preload(plan)
        if len(sys.modules) > modules + LIBRARY_MODULES:
            self.close()
        if plan.scenario.transport == "auto" and len(ids) == len(plan.roles):
            self._sockets.enter_context(on_one_host(plan.folder))
        self._plan, self._network = plan, Network.open(plan.folder)
        self._ports = {id: address.port for id, address in self._network.addresses.items() if address.port}
        _ = plan.contacts, plan.roles  # read once for all
        launch = Launch(plan, self._network, not self.listening, path, no_prompt, _is_reusable(plan))
        for id in ids:
            pipe, process = (launch.reusable and self._wake(launch, id)) or _new_child(launch, id)
            self.children[pipe] = id, process

    def stop(self) -> None:
        """Ends the run. Those who are done get a moment to become idle."""
        until, playing = time.monotonic() + 1, self.children.items()
        done = {pipe for pipe, (id, _) in playing if self.listening and self._plan.folder.done(id).exists()}
        while done & self.children.keys() and time.monotonic() < until:
            list(self.poll(0.05))
        _kill([process for _, process in self.children.values()])
        self.children.clear()
        self._sockets.close()

    def close(self) -> None:
        _kill(self._idle.values())
        self._idle.clear()

    @property
    def listening(self) -> bool:
        """Every participant's port is known."""
        return len(self._ports) == len(self._plan.roles)

    def poll(self, seconds: float) -> Iterator[Fields]:
        """The children's reports, and their deaths."""
        pipes = list(self.children)
        groups = [pipes[start : start + WAIT_AT_ONCE] for start in range(0, len(pipes), WAIT_AT_ONCE)]
        ready: list[Any] = [pipe for group in groups for pipe in wait(group, seconds / len(groups))]
        for pipe in ready:
            id, process = self.children[pipe]
            try:
                report = pipe.recv()
            except (EOFError, ConnectionError):
                process.join()
                del self.children[pipe]
                if process.exitcode and not self.listening:
                    yield {"failed": id, "error": f"it ended with code {process.exitcode} while starting"}
                elif process.exitcode:
                    yield {"died": id, "code": process.exitcode}
            else:
                if "port" in report:
                    self._take_port(id, report["port"])
                elif "idle" in report:
                    self._idle[pipe] = self.children.pop(pipe)[1]
                else:
                    yield report

    def send(self, value: object, to: str | None = None) -> None:
        """To one child, or to all."""
        for pipe, (id, _) in self.children.items():
            if to in (id, None):
                with suppress(OSError):
                    pipe.send(value)

    def _take_port(self, id: str, port: int) -> None:
        self._ports[id] = port
        if self.listening:
            ports = {id: port for id, port in self._ports.items() if port}  # a Unix socket has none
            self._network.with_ports(ports).save(self._plan.folder)
            self.send(ports)

    def _wake(self, launch: Launch, id: str) -> tuple[Any, Any] | None:
        while self._idle:
            pipe, process = self._idle.popitem()
            with suppress(OSError):
                if process.is_alive():
                    pipe.send((launch, id))
                    return pipe, process
            _kill([process])
        return None


def _is_reusable(plan: Plan) -> bool:
    small = len(plan.roles) <= SMALL_RUN and plan.model_bytes <= SMALL_MODEL
    return small and not (plugins_of(plan.scenario) or plan.code) and len(pickle.dumps(plan)) <= SMALL_PLAN


def _new_child(launch: Launch, id: str) -> tuple[Any, Any]:
    context: Any = multiprocessing.get_context(START)
    ours, theirs = context.Pipe()
    kind = Fork if START == "fork" else context.Process
    process = kind(target=serve, args=([(launch, id)], theirs, os.getpid()), name=id)
    process.start()
    theirs.close()
    return ours, process


def _kill(processes: Collection[Any]) -> None:
    for process in processes:
        process.kill()
    for process in processes:
        process.join()
