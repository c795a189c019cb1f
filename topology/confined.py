"""Runs a NetworkX generator in a process of its own, which is ended once it outgrows a limit.

No formula gives the cost of all generators: `balanced_tree` with r = h = 10 has eleven billion nodes.
"""

import pickle
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil

from waflnet.topology.contacts import Topology
from waflnet.topology.errors import TopologyError

MAX_MIB = 512
MAX_CPU_SECONDS = 10


def generate_confined(generator: str, seed: int, options: dict[str, Any]) -> Topology:
    return _generate(generator, pickle.dumps((generator, seed, options)))


@lru_cache(16)  # the cells of a sweep ask for the same graph
def _generate(generator: str, request: bytes) -> Topology:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "graph")).write_bytes(request)
        with subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, file], stdin=subprocess.DEVNULL
        ) as child:
            try:
                while child.poll() is None:
                    _check_cost(child.pid, generator)
                    with suppress(subprocess.TimeoutExpired):
                        child.wait(0.05)
            finally:
                child.kill()
        if child.returncode:
            raise TopologyError(f"{generator} ended with status {child.returncode}; ask for a smaller graph")
        made = pickle.loads(file.read_bytes())
    if isinstance(made, TopologyError):
        raise made
    nodes, contacts = made
    return Topology(nodes, contacts, None)


def _check_cost(pid: int, generator: str) -> None:
    with suppress(psutil.Error):  # it has just ended
        process = psutil.Process(pid)
        # On Windows, a virtual environment's python.exe only starts the real one.
        for each in [process, *(process.children() if sys.platform == "win32" else ())]:
            if each.memory_info().rss > MAX_MIB << 20 or sum(each.cpu_times()[:2]) > MAX_CPU_SECONDS:
                raise TopologyError(
                    f"{generator} needs more than the limit of {MAX_MIB} MiB and {MAX_CPU_SECONDS} s of "
                    "processor time; ask for a smaller graph, or save it and name the file"
                )


def _serve(file: Path) -> None:
    from waflnet.topology.generators import call_generator

    try:
        made = call_generator(*pickle.loads(file.read_bytes()))
        file.write_bytes(pickle.dumps((made.nodes, made.intervals)))
    except TopologyError as error:
        file.write_bytes(pickle.dumps(error))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
