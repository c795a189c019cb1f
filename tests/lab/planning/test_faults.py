"""Killed, stopped and failing processes, and going on afterwards."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest
from command import Command
from support import assert_same_bits, wait_until

import waflnet
from waflnet.api import DegradedRun
from waflnet.core.storage import journal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="finds processes by their open files")

#: Everything that has state: optimizers, a server's bans, a defense's memory, an insider.
SCENARIO = {
    "rounds": 25,
    "topology": {"kind": "ring", "nodes": 3},
    "data": {"per_node": 32},
    "model": {"kind": "mlp", "hidden": 8},
    "gossip": {"defense": "centered-clipping"},
    "server": {"defense": "stepwise", "pull": 0.3},
    "attackers": [
        {"attack": "rmp", "targets": ["server", 0]},
        {"attack": "sign-flip", "targets": [1], "on_off": [3, 4]},
    ],
    "links": {"loss": 0.05},
    "evaluate": {"every": 4},
    "checkpoint": {"every": 7},
}
#: Checkpoints fall into the middle of transfers, trainings and the server's buffer.
ASYNC = SCENARIO | {
    "clock": {"mode": "async", "train_seconds": {"kind": "uniform", "low": 15, "high": 60}},
    "server": {"defense": "median", "pull": 0.3, "algorithm": {"kind": "fedbuff", "buffer": 3}},
    "links": {"loss": 0.05, "bandwidth": 0.05},
}
LAST = 60
#: Paced by its clock, so that a test can act in the middle of it.
PACED = {
    "rounds": LAST,
    "topology": {"kind": "line", "nodes": 3},
    "data": {"per_node": 16},
    "model": {"kind": "mlp", "hidden": 8},
    "evaluate": {"every": 50},
    "server": {"defense": "none", "pull": 0.2},
    "clock": {"train_seconds": 0.03, "real": True},
    "faults": {"timeout": 2},
    "checkpoint": {"every": 10},
}
QUIET = {"quiet": True, "report": False}


def reached(folder, id="0"):
    return max(
        (record.round for record, _ in journal.read(folder / "parts" / id / "journal.msgpack")), default=-1
    )


def process_of(folder, id):
    path = str(folder / "parts" / id / "journal.msgpack")
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if any(file.path == path and file.mode != "r" for file in child.open_files()):
                return child
    raise AssertionError(f"{id} is not running")


def all_gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


def launch(folder, scenario):
    (file := folder.with_suffix(".yaml")).write_text(json.dumps(scenario))
    return Command("run", file, "--out", folder, "--no-report")


@pytest.mark.parametrize(
    "scenario", [SCENARIO, pytest.param(ASYNC, marks=pytest.mark.long)], ids=["lockstep", "async"]
)
def test_kill_everything_and_resume(run, engine, tmp_path, scenario):
    """Set WAFLNET_KILL_TRIALS for more. Every third trial kills the resumed run as well."""
    clean = run(scenario)
    for trial in range(int(os.environ.get("WAFLNET_KILL_TRIALS", 1))):
        rng, folder = random.Random(trial), tmp_path / f"trial{trial}"
        actions = [lambda f=folder: launch(f, scenario), lambda f=folder: Command("resume", f, "--no-report")]
        for action, round in zip(
            actions[: 1 + (trial % 3 == 1)],
            sorted(rng.choices(range(-3, 26), k=2))[:: rng.choice([1, -1])],
            strict=False,
        ):
            with action() as launcher, suppress(ProcessLookupError):  # it may have ended by itself
                wait_until(lambda f=folder, r=round: (f / "scenario.yaml").exists() and reached(f) >= r)
                time.sleep(rng.random() / 50)
                os.killpg(launcher.pid, signal.SIGKILL)
        resumed = waflnet.resume(folder, engine=engine, **QUIET)
        assert resumed.status == "finished", trial
        assert_same_bits(clean, resumed)
        assert clean.table("distances") == resumed.table("distances")
        assert [row["round"] for row in clean.table("traffic")] == [
            row["round"] for row in resumed.table("traffic")
        ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "transport"), [("ctrl-c", "tcp"), ("kill the launcher", "auto"), ("close the terminal", "auto")]
)
def test_no_process_and_no_key_is_left_behind(tmp_path, how, transport):
    with launch(tmp_path / "out", PACED | {"rounds": 100_000, "transport": transport}) as launcher:
        wait_until(lambda: reached(tmp_path / "out") > 3)
        family = psutil.Process(launcher.pid).children(recursive=True)
        assert len(family) == 5
        addresses = {c.laddr.ip for process in family for c in process.net_connections()}
        sockets = json.loads((tmp_path / "out/plan/network.json").read_text())["ipc"]
        assert len([*tmp_path.rglob("secret.key")]) == 4
        family[-1].suspend()
        if how == "kill the launcher":
            launcher.kill()
        else:
            os.killpg(launcher.pid, signal.SIGINT if how == "ctrl-c" else signal.SIGHUP)
        status = launcher.wait()
    wait_until(lambda: all_gone(family), 60)
    assert addresses == {"127.0.0.1"} if transport == "tcp" else not (addresses or os.path.exists(sockets))
    assert not [*tmp_path.rglob("secret.key")]
    assert json.loads((tmp_path / "out/summary.json").read_text())["status"] == "interrupted"
    stored = waflnet.load(tmp_path / "out")
    assert stored.status == "interrupted"
    assert stored.metrics
    assert how != "ctrl-c" or (
        status == 1 and "waflnet resume" in launcher.output and "Traceback" not in launcher.output
    )


@pytest.fixture(scope="module")
def undisturbed(engine, tmp_path_factory):
    return waflnet.run(
        PACED | {"clock": {"train_seconds": 0.03}}, tmp_path_factory.mktemp("clean"), engine=engine, **QUIET
    )


@pytest.mark.long
@pytest.mark.parametrize(("id", "fault"), [("1", "dies"), ("server", "hangs"), ("2", "hangs and returns")])
def test_the_others_go_on_and_resume_repairs_the_run(undisturbed, engine, tmp_path, id, fault):
    folder = tmp_path / "faulty"

    def interfere():
        wait_until(lambda: reached(folder) > 12)
        victim = process_of(folder, id)
        victim.kill() if fault == "dies" else victim.suspend()
        if fault == "hangs and returns":
            wait_until(lambda: reached(folder) > reached(folder, id) + 10)
            victim.resume()

    with ThreadPoolExecutor() as pool, pytest.warns(DegradedRun):
        done = pool.submit(interfere)
        result = waflnet.run(PACED, folder, engine=engine, **QUIET)
        done.result()
    assert result.status == "degraded"
    first = next(each for each in result.summary["faults"] if each["id"] == id)
    assert first["first_round"] > 10
    if fault == "hangs and returns":
        assert first["last_round"] < LAST and not result.summary["unfinished"]
        assert any(row["round"] == LAST and row["sender"] == id for row in result.verdicts)
    else:
        assert first["last_round"] == LAST and list(result.summary["unfinished"]) == [id]
    repaired = waflnet.resume(folder, engine=engine, **QUIET)
    assert repaired.status == "finished"
    assert_same_bits(repaired, undisturbed)


@pytest.mark.long
def test_without_lockstep_the_others_go_on_too(run, engine, tmp_path):
    clock = {"mode": "async", "train_seconds": {1: 0.15, "others": 0.09}, "seconds_per_round": 0.03}
    scenario, folder = PACED | {"server": None, "clock": clock}, tmp_path / "faulty"
    with ThreadPoolExecutor() as pool, pytest.warns(DegradedRun):
        done = pool.submit(
            lambda: wait_until(lambda: reached(folder) > 12) and process_of(folder, "2").kill()
        )
        result = waflnet.run(scenario | {"clock": clock | {"real": True}}, folder, engine=engine, **QUIET)
        done.result()
    assert (result.status, [*result.summary["unfinished"]]) == ("degraded", ["2"])
    assert_same_bits(waflnet.resume(folder, engine=engine, **QUIET), run(scenario))


@pytest.mark.long
def test_a_killed_node_is_taken_back_when_started_by_hand(engine, tmp_path):
    folder = tmp_path / "out"
    Command("--version").wait()  # later commands start at once

    def interfere():
        wait_until(lambda: reached(folder) > 12)
        everybody = (victim := process_of(folder, "2")).parent().children()
        everybody[everybody.index(victim)] = victim.parent()
        victim.kill()
        wait_until(lambda: reached(folder) > reached(folder, "2") + 5)
        for process in everybody:  # time stands still for the run while the node starts
            process.suspend()
        try:
            node = Command("node", folder, "--id", "2")
            connections = psutil.Process(node.pid).net_connections
            wait_until(lambda: len({c.laddr for c in connections("unix")}) == 2)  # its own, and outgoing ones
        finally:
            for process in everybody:
                process.resume()
        node.wait()
        return node.output

    with ThreadPoolExecutor() as pool, pytest.warns(DegradedRun):
        restarted = pool.submit(interfere)
        result = waflnet.run(PACED, folder, engine=engine, **QUIET)
    assert "DEGRADED" in restarted.result()
    assert not result.summary["unfinished"]
    assert any(row["round"] == LAST and row["sender"] == "2" for row in result.verdicts)
    assert [row["round"] for row in result.table("traffic") if row["node"] == "2"] == list(range(LAST + 1))


def test_a_full_disk_fails_clearly_and_loses_nothing(run, engine, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("mounting a small disk needs root")
    try:
        with pytest.raises(waflnet.RunError, match="No space left"):
            waflnet.run(SCENARIO, disk / "out", engine=engine, **QUIET)
        subprocess.run(["mount", "-o", "remount,size=200m", disk], check=True)
        assert_same_bits(run(SCENARIO), waflnet.resume(disk / "out", engine=engine, **QUIET))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_run_is_extended_to_the_same_bits(run, engine):
    scenario = SCENARIO | {"topology": {"kind": "random-waypoint", "nodes": 3, "area": 130}}
    longer = waflnet.resume(run(scenario | {"rounds": 12}).path, rounds=25, engine=engine, **QUIET)
    assert_same_bits(run(scenario), longer)
    assert longer.plan.folder.checkpoints("0") == [14, 21, 25]


def test_a_branch_equals_the_run_that_was_planned_so(run, engine, tmp_path):
    benign = SCENARIO | {"rounds": 9, "attackers": [], "checkpoint": {"every": 3, "keep": "all"}}
    attacked = benign | {"attackers": [{"attack": "rmp", "targets": [0], "rounds": [7, 8]}]}
    parent = run(benign)
    branch = waflnet.branch(
        parent.path, tmp_path / "branch", round=6, scenario=attacked, engine=engine, **QUIET
    )
    assert_same_bits(run(attacked), branch)
    for options, problem in [
        ({"round": 7}, "checkpoints at these rounds"),
        ({"overrides": ["seed=9"]}, "keeps its"),
        ({"round": 6, "overrides": ["topology.nodes=2", "gossip={}"]}, "would get other samples"),
    ]:
        with pytest.raises(waflnet.InputError, match=problem):
            waflnet.branch(parent.path, tmp_path / "refused", engine=engine, **QUIET | options)
    assert not (tmp_path / "refused").exists()

    for path in branch.path.glob("parts/*/checkpoint-*.pt"):
        path.unlink()
    with pytest.raises(waflnet.InputError, match="checkpoints are gone"):
        waflnet.resume(branch.path, rounds=70, engine=engine, **QUIET)
    assert_same_bits(branch, waflnet.resume(branch.path, engine=engine, **QUIET))
