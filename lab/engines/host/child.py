"""A child of the fork server. It plays one participant, and then ends or waits for a part in the next run."""

import ctypes
import gc
import multiprocessing
import os
import signal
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


def die_with(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG works on a stopped process too
        if os.getppid() != parent:
            os._exit(1)
    elif process := multiprocessing.parent_process():
        threading.Thread(target=lambda: process.join() or os._exit(1), daemon=True).start()
