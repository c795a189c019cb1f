"""A job for each call of the API and each command, for `growth.py`."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import waflnet
from waflnet.analysis.tables import TABLES
from waflnet.cli.bundles import write_bundles
from waflnet.engines.compose.compose_file import write_compose
from waflnet.engines.local import LocalEngine
from waflnet.report import write_comparison

Jobs = Iterator[tuple[str, Callable[[], object]]]
NEW = (f"out{number}" for number in count())


def write_scenario(nodes: int, rounds: int, hidden: int = 128) -> Path:
    """One training step a round, so that everything else stands out."""
    scenario = {
        "topology": {"kind": "ring", "nodes": nodes},
        "rounds": rounds,
        "data": {"partition": "iid", "per_node": 16},
        "model": {"kind": "mlp", "hidden": hidden},
        "training": {"self_epochs": 1},
        "gossip": {"defense": "balance"},
        "attackers": [{"attack": "rmp", "targets": [0], "rounds": [rounds // 2, rounds]}],
        "hosts": [{"address": "127.0.0.1"}],
    }
    (file := Path("scenario.yaml")).write_text(json.dumps(scenario))
    return file


@cache
def warm_engine() -> LocalEngine:
    return LocalEngine()


def calls(nodes: int, rounds: int, hidden: int) -> Jobs:
    """On a warm fork server. `resume` and `branch` add one round."""
    file, longer = write_scenario(nodes, rounds, hidden), count(rounds + 1)
    quiet: dict[str, Any] = {"engine": warm_engine(), "quiet": True}
    stored = cache(lambda: waflnet.run(file, next(NEW), **quiet, report=False).path)
    yield "run", stored
    run = waflnet.load(stored())
    yield "load", partial(waflnet.load, run.path)
    for name in TABLES:
        yield f"Run.table {name}", partial(run.table, name)
    yield "Run.models", lambda: waflnet.load(run.path).models
    yield "Run.confusion", lambda: waflnet.load(run.path).confusion(0)
    yield "Run.report", run.report
    yield "compare two runs", partial(write_comparison, [run, run])
    more = [f"rounds={rounds + 1}"]
    yield "branch", lambda: waflnet.branch(run.path, next(NEW), overrides=more, **quiet, report=False)
    yield "resume", lambda: waflnet.resume(run.path, rounds=next(longer), **quiet, report=False)
    yield "compose", partial(write_compose, file, Path("compose.yml"))
    yield "bundles", lambda: write_bundles(file, next(NEW), quiet=True)


def commands(nodes: int) -> Jobs:
    """Each in a new process, as from a shell, with its imports and its own fork server."""

    def command(line: str, status: int = 0) -> None:
        ended = subprocess.run(
            [sys.executable, "-m", "waflnet", *line.split()], capture_output=True, text=True
        )
        if ended.returncode != status:
            sys.exit(f"waflnet {line} ended with status {ended.returncode}:\n{ended.stderr}")

    file = write_scenario(nodes, 4)
    Path("ring.edgelist").write_text("".join(f"{node} {(node + 1) % nodes}\n" for node in range(nodes)))
    Path("flows.csv").write_text(
        "a,b,label\n" + "".join(f"{n % 7},{n % 13},{n % 2}\n" for n in range(500 * nodes))
    )
    features = "--set data=flows.csv --set clock.mode=async --set compression=top-k --set control=true"
    lines = [
        *("topology ring.edgelist", f"topology {file} --draw ring.png", f"compose {file}"),
        *(f"deploy {file} --bundles bundles", f"run {file} --out run --no-report", "report run"),
        *(f"run {file} --out more {features}", f"sweep {file} --grid gossip.rate=0.1,0.5 --out sweep"),
    ]
    if nodes < 10:  # these do not depend on the size
        yield "a structural error", partial(command, f"run {file} --set round=1", 2)
        lines = ["--help", "list", "schema", *lines]
    for line in lines:
        yield line, partial(command, line)
