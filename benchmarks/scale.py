"""Memory and time as a run grows: in nodes, and in rounds. Linux only, since it reads PSS.

python benchmarks/scale.py [nodes] [memory] [rounds] [overhead]
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from processes import WAFLNET, Command

import waflnet
from waflnet.core.scenario.text import scenario_yaml
from waflnet.core.storage import journal


def watch(
    scenario: dict[str, Any], folder: Path, at_rounds: list[int], stop: bool = False
) -> tuple[waflnet.Run, list[float]]:
    """The run, and the PSS of its whole tree in GiB as node 0 passes each of some rounds."""
    (folder / "scenario.yaml").write_text(scenario_yaml(waflnet.Scenario.model_validate(scenario)))
    command = ["sh", "-c", 'ulimit -Sn 1024 && exec "$@"', "-", *WAFLNET, "run"]
    command += [str(folder / "scenario.yaml"), "--out", str(folder / "run"), "--no-report"]
    sizes: list[float] = []
    with Command(command) as launcher:
        offset, round = 0, -1
        while launcher.process.poll() is None:
            for record, end in journal.read(folder / "run/parts/0/journal.msgpack", offset):
                offset, round = end, record.round
            if len(sizes) < len(at_rounds) and round >= at_rounds[len(sizes)]:
                sizes.append(launcher.memory() / 1024)
                if stop:
                    launcher.process.terminate()
            time.sleep(0.1)
        if not (stop and sizes):
            launcher.check()
    return waflnet.load(folder / "run"), sizes


def nodes() -> None:
    print("| Topology | Nodes | Mean degree | ms a node and round | CPU ms |\n" + "|---" * 5 + "|")
    for kind in ("ring", "random-waypoint"):
        for count in (50, 100, 500):
            # The area grows with the nodes, so that each has about as many neighbors.
            area = {"area": 150 * count**0.5} if kind == "random-waypoint" else {}
            rounds = 20 if count > 100 else 40
            scenario = {
                "topology": {"kind": kind, "nodes": count} | area,
                "rounds": rounds,
                "data": {"name": "mnist", "partition": "iid", "per_node": 120},
                "evaluate": {"every": 1000},
                "checkpoint": {"every": 0},
            }
            with tempfile.TemporaryDirectory() as folder:
                run, _ = watch(scenario, Path(folder), [])
                rows = [row for row in run.table("traffic") if 0 < row["round"] < rounds]
                seconds = sum(row["cpu_seconds"] for row in rows) / len(rows)
                degree = run.plan.contacts.describe()["mean_degree"]
                wall = run.summary["seconds_per_round"] / count
                cells = " | ".join(f"{value:.2f}" for value in (degree, wall * 1000, seconds * 1000))
                print(f"| {kind} | {count} | {cells} |", flush=True)


def memory() -> None:
    for count, per_node in ((100, 600), (1000, 60)):
        scenario = {
            "topology": {"kind": "ring", "nodes": count},
            "rounds": 1000,
            "data": {"name": "mnist", "partition": "iid", "per_node": per_node},
        }
        with tempfile.TemporaryDirectory() as folder:
            print(f"{count} nodes: {watch(scenario, Path(folder), [3], stop=True)[1][0]:.2f} GiB", flush=True)


def rounds() -> None:
    marks = [100, 500, 1500, 2400]
    scenario = {"topology": {"kind": "ring", "nodes": 4}, "rounds": 2500, "data": {"per_node": 64}}
    with tempfile.TemporaryDirectory() as folder:
        _, sizes = watch(scenario, Path(folder), marks)
    print(", ".join(f"round {mark}: {size * 1024:.0f} MiB" for mark, size in zip(marks, sizes, strict=True)))


def overhead() -> None:
    """The paper's workload with the default evaluation and checkpoints, and without."""
    seconds = []
    for records in ({}, {"evaluate": {"every": 1000}, "checkpoint": {"every": 0}}):
        with tempfile.TemporaryDirectory() as folder:
            run, _ = watch({"topology": "line", "rounds": 201, "data": "mnist"} | records, Path(folder), [])
            rows = [row["seconds"] for row in run.table("traffic") if 0 < row["round"] <= 200]
            seconds.append(sum(rows) / len(rows))
    share = 1 - seconds[1] / seconds[0]
    print(f"{seconds[0]:.4f} s a round with them, {seconds[1]:.4f} s without: {share:.1%} of the run")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["nodes", "memory", "rounds", "overhead"]:
        {"nodes": nodes, "memory": memory, "rounds": rounds, "overhead": overhead}[name]()
