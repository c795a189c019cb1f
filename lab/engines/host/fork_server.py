"""The program that runs one machine's participants: a fork server with torch preloaded.

When its input closes, because the launcher has ended or was killed, it ends its participants. Since it is
a program of its own, the user's script is never imported again.

    orders:  {folder, ids, path, no_prompt}  start a run; {prune: round}; {answer, to: id}; {stop: true};
             {prepare: scenario, path} and then {write: folder}, for `planner.py`
    reports: those that `Monitor` takes; {debugger: id, text, asks}; {stopped: true};
             those of `planner.py`, and {ready: false} when it has ended
"""

import gc
import multiprocessing
import os
import queue
import signal
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from waflnet.core.errors import InputError, RunError
from waflnet.core.files import exclusive
from waflnet.core.storage.folder import RunFolder
from waflnet.core.tracebacks import explain
from waflnet.engines.host.channel import Fields, decode, encode, take_standard_streams

if TYPE_CHECKING:
    from waflnet.engines.host.process_pool import ProcessPool

POLL_SECONDS = 0.2


def limit_threads() -> None:
    """Call it before NumPy loads. No pool may exist at a fork, and macOS's Accelerate has no later switch."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ[name] = "1"


class ForkServer:
    def __init__(self) -> None:
        # Unbuffered, since a forked child would inherit the lock of a buffer.
        lines, self._reports = take_standard_streams(buffering=0)
        self._orders = queue.SimpleQueue[Fields]()
        #: That of the latest run.
        self._folder: RunFolder | None = None
        self._from_launcher, self._to_planner = multiprocessing.Pipe(duplex=False)
        threading.Thread(target=self._read_orders, args=(lines,), daemon=True).start()

    def serve(self) -> None:
        gc.disable()  # imports are faster without it
        from waflnet.engines.host.preload import preload
        from waflnet.engines.host.process_pool import ProcessPool

        if self._orders.empty():
            preload()
        pool = ProcessPool()
        with suppress(OSError):  # nobody reads the reports any more
            while "exit" not in (order := self._orders.get()):
                if "prepare" in order:
                    self._plan(order)
                elif "folder" in order:
                    self._run(order, pool)
        try:
            pool.close()
            if self._folder and self._folder.network.exists():
                _close_abandoned(self._folder)
        finally:
            os._exit(0)

    def _plan(self, order: Fields) -> None:
        """Meanwhile, this process loads the compiled kernels."""
        from waflnet.engines.host.planner import plan_run
        from waflnet.engines.host.preload import preload

        server = os.getpid()
        if not (planner := os.fork()):
            plan_run(order, self._from_launcher, self._report, server)
        preload()
        os.waitpid(planner, 0)
        self._report(ready=False)

    def _run(self, order: Fields, pool: "ProcessPool") -> None:
        from waflnet.core.runtime.plan import Plan
        from waflnet.engines.watcher import Watcher, prune_checkpoints

        try:
            plan = Plan.open(RunFolder(Path(order["folder"])))
            pool.start(plan, order["ids"], order.get("path", []), order.get("no_prompt"))
            watcher = Watcher(plan, order["ids"], plan.scenario.faults.start_timeout)
            pause = POLL_SECONDS * max(1, len(order["ids"]) / 50)
            while "stop" not in order:
                early = any(status.round < 1 for status in watcher.statuses.values())
                for report in pool.poll(pause / 8 if early else pause):
                    if "died" in report:
                        watcher.expect_no_start(report["died"])
                    self._report(**report)
                if pool.listening:
                    self._report(status=watcher.poll())
                with suppress(queue.Empty):
                    while "stop" not in (order := self._orders.get(not pool.children, pause)):
                        if "answer" in order:
                            pool.send(order["answer"], order["to"])
                        else:
                            prune_checkpoints(plan.folder, watcher.statuses, order["prune"])
        except (InputError, RunError, OSError) as error:
            self._report(failed=None, error=explain(error))
        finally:
            pool.stop()
        self._report(stopped=True)

    def _report(self, **fields: Any) -> None:
        self._reports.write(encode(fields))
        self._reports.flush()

    def _read_orders(self, lines: Iterable[bytes]) -> None:
        for order in decode(lines):
            if "write" in order:
                self._to_planner.send(order["write"])
            elif "folder" in order:
                self._folder = RunFolder(Path(order["folder"]))
            self._orders.put(order)
        if not self._folder:  # nobody need wait for torch to load
            os._exit(0)
        self._orders.put({"stop": True})
        self._orders.put({"exit": True})


def _close_abandoned(folder: RunFolder) -> None:
    """What a launcher does at the end, unless one still holds the folder."""
    from waflnet.core.runtime.plan import Plan
    from waflnet.core.transport.network import forget_keys

    with exclusive(folder.path / ".lock", "the launcher lives", wait=0.3):
        plan = Plan.open(folder)
        forget_keys(folder, plan.roles)
        if folder.summary.exists():  # a bundle has none
            from waflnet.analysis.collect import collect

            collect(plan, "interrupted")


if __name__ == "__main__":
    # The launcher decides what Ctrl-C ends. A closed terminal kills it, and this program cleans up after it.
    for name in {"SIGINT", "SIGHUP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.SIG_IGN)
    limit_threads()
    ForkServer().serve()
