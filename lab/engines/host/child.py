"""A child of the fork server. It plays one participant, and then ends or waits for a part in the next run."""

import ctypes
import gc
import multiprocessing
import os
import platform
import signal
import struct
import sys
import threading
from bdb import BdbQuit
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

import torch

from waflnet.core.runtime.plan import Plan
from waflnet.core.tracebacks import explain
from waflnet.core.transport.network import Network
from waflnet.engines.host.debugger import relay_breakpoints, skip_breakpoints
from waflnet.engines.roles import participate


@dataclass
class Launch:
    """What all participants of a run are told."""

    plan: Plan
    network: Network
    #: Whether they are still to pick their ports, and to wait for each other.
    portless: bool
    #: The launcher's `sys.path`.
    path: list[str]
    #: Why a breakpoint can have no prompt.
    no_prompt: str | None
    #: Whether their processes may serve a later run.
    reusable: bool = False


def serve(parts: list[tuple[Launch, str]], pipe: Connection, parent: int) -> None:
    """The first part comes in a list, so that the arguments of the process do not keep its files open."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with(parent)
    if sys.platform == "linux":  # a message that arrives does not interrupt another node's training
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    gc.freeze()
    while _play(*parts.pop(), pipe):
        gc.collect()
        with suppress(EOFError, ConnectionError):
            pipe.send({"idle": True})
            parts.append(pipe.recv())
        if not parts:
            return


def _play(launch: Launch, id: str, pipe: Connection) -> bool:
    """Whether the process can serve another run."""
    plan, network = launch.plan, launch.network
    sys.path += [entry for entry in launch.path if entry not in sys.path]
    _lengthen_time_slices(plan)

    if launch.no_prompt:
        skip_breakpoints(launch.no_prompt, lambda text: pipe.send({"notice": text}))
    else:
        relay_breakpoints(pipe, id, plan.name(id))

    def rendezvous(port: int) -> Network:
        pipe.send({"port": port})
        return network.with_ports(pipe.recv())

    try:
        participate(plan, id, rendezvous if launch.portless else None, network)
    except BdbQuit:
        pipe.send({"failed": id, "error": "its debugger was quit"})
    except (Exception, SystemExit) as error:
        pipe.send({"failed": id, "error": explain(error)})
    else:
        return launch.reusable and not torch.cuda.is_initialized()
    return False


def _lengthen_time_slices(plan: Plan) -> None:
    """After each switch between participants, the caches have to fill again. Linux 6.12 lets us switch less.

    All participants of a core still run many times in each timeout, so that their heartbeats go out.
    """
    call = {"x86_64": 314, "aarch64": 274}.get(platform.machine())  # sched_setattr
    if sys.platform == "linux" and call:
        seconds = min(0.02, plan.timeout / 80 * len(os.sched_getaffinity(0)) / len(plan.roles))
        nanoseconds = int(seconds * 1e9) if seconds > 0.004 else 0  # 0 is the system's default
        wish = struct.pack("IIQiIQQQ", 48, os.SCHED_BATCH, 0, os.nice(0), 0, nanoseconds, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, wish, 0)


def die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG works on a stopped process too
        if os.getppid() != parent:
            os._exit(1)
    elif process := multiprocessing.parent_process():
        threading.Thread(target=lambda: process.join() or os._exit(1), daemon=True).start()
