"""What the clock and client sampling cost.

python benchmarks/clock.py sampling
python benchmarks/clock.py idle HAGGLE       # the Intel trace of CRAWDAD's cambridge/haggle
python benchmarks/clock.py planning
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import waflnet
from waflnet.api import scenario_from
from waflnet.core.storage.folder import RunFolder
from waflnet.planning.planner import prepare_run


def play(scenario: dict[str, Any]) -> tuple[float, list[dict[str, Any]]]:
    """The seconds that the whole run took, and its traffic."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        run = waflnet.run(scenario, Path(folder, "run"), quiet=True, report=False)
        return time.perf_counter() - began, run.table("traffic")


def sampling(rounds: int = 600) -> None:
    """A round at the server. The middle third leaves out each client's start and last evaluation."""
    for clients in (10, 500):
        scenario = {
            "rounds": rounds,
            "topology": {"kind": "none", "nodes": clients},
            "data": {"name": "mnist", "partition": "iid", "per_node": 120},
            "server": {"defense": "none", "sample": 10 / clients},
            "evaluate": {"every": rounds},
            "checkpoint": {"every": 0},
        }
        rows = [
            row for row in play(scenario)[1] if row["node"] == "server" and 1 < 3 * row["round"] / rounds < 2
        ]
        seconds = [row["seconds"] for row in rows]
        print(
            f"10 of {clients}: {1000 * np.mean(seconds):.1f} ms a round, median "
            f"{1000 * np.median(seconds):.1f}",
            flush=True,
        )


def idle(trace: str) -> None:
    topology = {"file": trace, "nodes": "1-9", "seconds_per_round": 1}
    scenario = {"topology": topology, "rounds": 340_000, "clock": {"mode": "async", "train_seconds": 300}}
    seconds, rows = play(scenario)
    training = sum(row["cpu_seconds_training"] for row in rows)
    print(f"{seconds:.1f} s in all, with {training:.1f} CPU-seconds of training and {len(rows):,} records")


def on_a_trace(contacts: int, file: Path) -> dict[str, Any]:
    """The number of nodes and the density of contacts stay, and the trace gets longer."""
    random, end = np.random.default_rng(1), contacts // 5
    a, start = random.integers(500, size=contacts), np.sort(random.uniform(0, end, contacts))
    rows = [a, (a + random.integers(1, 500, contacts)) % 500, start, start + random.exponential(20, contacts)]
    np.savetxt(file, np.transpose(rows), "%d,%d,%.3f,%.3f", header="a,b,start,end", comments="")
    return {
        "topology": {"file": file},
        "rounds": end // 20,
        "data": {"partition": "iid"},
        "links": {"bandwidth": 1},
        "clock": {"mode": "async", "train_seconds": 60},
    }


def plan(scenario: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        prepare_run(scenario_from(scenario)).write(RunFolder(Path(folder, "run")))


def planning() -> None:
    for contacts in (10_000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            scenario, began = on_a_trace(contacts, Path(folder, "trace.csv")), time.process_time()
            plan(scenario)
            print(f"{contacts:,} contacts: {time.process_time() - began:.1f} CPU-seconds", flush=True)


if __name__ == "__main__":
    {"sampling": sampling, "idle": idle, "planning": planning}[sys.argv[1]](*sys.argv[2:])
