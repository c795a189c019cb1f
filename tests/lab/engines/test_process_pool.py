"""The processes of a small run serve the next one, and nothing of the first run reaches the second."""

from contextlib import closing

import psutil
import pytest
import torch
from support import wait_until

import waflnet
from waflnet.engines.local import LocalEngine

PAIR = {"topology": {"kind": "line", "nodes": 2}, "rounds": 2, "data": {"per_node": 64}}
OTHER = PAIR | {
    "seed": 7,
    "model": {"kind": "mlp", "hidden": 8},
    "training": {"threads": 2},
    "gossip": {"defense": "balance"},
}


def children(engine):
    return set(psutil.Process(engine._server.process.pid).children())


def assert_same_models(a, b):
    torch.testing.assert_close(dict(a.models), dict(b.models), rtol=0, atol=0)
    assert a.metrics == b.metrics


def test_a_used_process_gives_the_bits_of_a_new_one(run, engine, tmp_path):
    run(PAIR)
    for process in children(engine):
        process.kill()
    wait_until(
        lambda: all(
            each.status() == psutil.STATUS_ZOMBIE and each.num_threads() == 1 for each in children(engine)
        )
    )
    new, processes = run(PAIR), children(engine)
    assert len(processes) == 2
    run(OTHER)
    assert_same_models(run(PAIR), new)
    assert children(engine) == processes
    assert not [file for each in processes for file in each.open_files() if str(tmp_path) in file.path]


def test_a_users_code_gets_new_processes(run, engine, tmp_path):
    (tmp_path / "probe.py").write_text(
        "import os, waflnet\n"
        "class Probe(waflnet.Defense):\n"
        "    def adjust(self, models, context):\n"
        f"        open(f'{tmp_path.as_posix()}/{{os.getpid()}}.pid', 'w').close()\n"
        "        return models\n"
    )
    run(PAIR)
    idle = children(engine)
    run(PAIR | {"gossip": {"defense": f"{tmp_path}/probe.py:Probe"}})
    used = {int(path.stem) for path in tmp_path.glob("*.pid")}
    assert len(used) == 2
    assert used.isdisjoint(process.pid for process in idle | children(engine))


@pytest.mark.long
def test_spawned_processes_serve_again_and_end_with_the_engine(run, tmp_path, monkeypatch):
    monkeypatch.setenv("WAFLNET_START", "spawn")
    with closing(LocalEngine()) as spawning:
        waflnet.run(OTHER, tmp_path / "first", engine=spawning, quiet=True, report=False)
        processes = children(spawning)
        again = run(PAIR, engine=spawning)
        assert children(spawning) == processes
        participants = [each for each in processes if "spawn_main" in " ".join(each.cmdline())]
    assert len(participants) == 2
    assert not any(each.is_running() for each in participants)
    assert_same_models(again, run(PAIR))


@pytest.mark.long
def test_a_fork_server_that_dies_in_a_run_is_named_as_the_cause(tmp_path):
    (tmp_path / "fatal.py").write_text(
        "import psutil, waflnet\n"
        "class Fatal(waflnet.Defense):\n"
        "    def __init__(self, pid: int):\n"
        "        self.pid = pid\n"
        "    def screen(self, models, context):\n"
        "        if psutil.Process().ppid() == self.pid and context.round == 2:\n"
        "            psutil.Process(self.pid).kill()\n"
    )
    with closing(LocalEngine()) as own, pytest.raises(waflnet.RunError, match="the fork server ended"):
        defense = {"kind": f"{tmp_path / 'fatal.py'}:Fatal", "pid": own._server.process.pid}
        waflnet.run(PAIR | {"gossip": {"defense": defense}}, tmp_path / "run", engine=own, quiet=True)
