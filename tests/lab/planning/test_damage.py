"""Damaged, edited and moved files: a run goes on to the right bits, or is refused and stays as it was."""

import json
import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import assert_same_bits

import waflnet

QUIET = {"quiet": True, "report": False}
RULE = """import waflnet
class Fading(waflnet.Defense):
    def __init__(self, factor):
        self.factor, self.calls = float(open(factor).read()), 0
    def adjust(self, models, context):
        self.calls += 1
        return context.own + (models - context.own) * self.factor**self.calls
"""
SCENARIO = {
    "rounds": 4,
    "topology": "contacts.csv",
    "data": {"file": "table.npz", "partition": "iid"},
    "model": {"kind": "mlp", "hidden": 4, "weights": "start.pt"},
    "training": {"step": "autograd"},
    "gossip": {"defense": ["rule.py:Fading", {"kind": "centered-clipping", "tau": 0.1}]},
    "attackers": [{"attack": "rmp", "targets": [0]}],
    "evaluate": {"every": 2},
    "checkpoint": {"every": 2},
}


def write_table(path, seed=0):
    x, y = np.random.default_rng(seed).normal(size=(60, 6)).astype(np.float32), np.arange(60) % 3
    np.savez(path, x_train=x[:40], y_train=y[:40], x_test=x[40:], y_test=y[40:])


@pytest.fixture(scope="module")
def made(engine, tmp_path_factory):
    """A project with a run of 4 rounds, and the undisturbed run of 6."""
    home = tmp_path_factory.mktemp("project")
    write_table(home / "table.npz")
    (home / "contacts.csv").write_text("source,target\n0,1\n")
    (home / "rule.py").write_text(
        RULE.replace("factor):", "factor=None):").replace("open(factor).read()", "0.9")
    )
    shapes = {"fc1.weight": (4, 6), "fc1.bias": (4,), "fc2.weight": (3, 4), "fc2.bias": (3,)}
    generator = torch.Generator().manual_seed(0)
    torch.save({k: torch.randn(shape, generator=generator) for k, shape in shapes.items()}, home / "start.pt")
    (home / "s.yaml").write_text(json.dumps(SCENARIO))
    short = waflnet.run(home / "s.yaml", home / "runs/a", engine=engine, **QUIET)
    out = tmp_path_factory.mktemp("long")
    long = waflnet.run(home / "s.yaml", out, overrides=["rounds=6"], engine=engine, **QUIET)
    assert short.models and short.metrics and short.verdicts  # read before the folder goes
    moved = home.rename(home.with_name("renamed"))
    return moved, short, long


@pytest.fixture
def project(made, tmp_path):
    return shutil.copytree(made[0], tmp_path / "project")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def damage(path, how, rng):
    data = path.read_bytes()
    at = rng.randrange(len(data) or 1)
    if how == "delete":
        path.unlink()
    elif how == "cut":
        path.write_bytes(data[:at])
    else:
        length = min(200, len(data) - at)
        path.write_bytes(
            data[:at] + (bytes(length) if how == "zero" else rng.randbytes(length)) + data[at + length :]
        )


def forget_data(plan):
    shutil.rmtree(Path(os.environ["WAFLNET_CACHE"], "data", plan.data), ignore_errors=True)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(int(os.environ.get("WAFLNET_DAMAGE_TRIALS", 1))))
def test_each_file_is_damaged_in_turn(made, project, engine, seed):
    """Eight trials give each file each kind of damage, both in a finished run and in one that goes on."""
    rng, folder, outcomes = random.Random(seed), project / "runs/damaged", set()
    names = sorted(path.relative_to(project / "runs/a") for path in contents(project / "runs/a"))
    for number, name in enumerate(names, seed):
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(project / "runs/a", folder)
        how, goes_on = ("cut", "zero", "delete", "garble")[number % 4], number % 8 < 4
        damage(folder / name, how, rng)
        before = contents(folder)
        try:
            resumed = waflnet.resume(folder, rounds=6 if goes_on else None, engine=engine, **QUIET)
        except waflnet.InputError as error:
            assert name.name in str(error), (name, how)
            assert name.parts[0] in ("plan", "scenario.yaml"), "all else can be played again"
            assert contents(folder) == before, (name, how)
            outcomes.add("refused")
        else:
            assert resumed.status == "finished", (name, how)
            assert_same_bits(made[1 + goes_on], resumed)
            outcomes.add("repaired")
    assert len(outcomes) == 2


def test_it_falls_back_no_further_than_it_must(made, project, engine, capsys):
    parts = project / "runs/a/parts"
    shutil.copyfile(parts / "1/checkpoint-4.pt", parts / "0/checkpoint-4.pt")  # whole, but another's
    assert_same_bits(made[2], waflnet.resume(parts.parent, rounds=6, engine=engine, report=False))
    said = "".join(capsys.readouterr())
    assert "checkpoint-4.pt is damaged" in said and "Resuming after round 2" in said


def test_a_damaged_branch_is_refused_whole(project, engine):
    options = {"overrides": ["rounds=5", "checkpoint.every=0"], "engine": engine}
    branch = waflnet.branch(project / "runs/a", project / "b", **options, **QUIET)
    damage(branch.plan.folder.checkpoint("1", 4), "cut", random.Random(0))
    before = contents(branch.path)
    with pytest.raises(waflnet.InputError, match=r"checkpoint-4\.pt is damaged"):
        waflnet.resume(branch.path, rounds=6, engine=engine, **QUIET)
    assert contents(branch.path) == before


@pytest.mark.parametrize("alone", [False, True], ids=["project renamed", "run folder sent on"])
def test_a_moved_run_goes_on(made, project, engine, tmp_path, alone):
    folder, pointer, longer = project / "runs/a", [], ["rounds=6"]
    assert str(made[0].parent) not in (folder / "scenario.yaml").read_text()
    forget_data(made[1].plan)
    if alone:
        folder = folder.rename(tmp_path / "sent")
        pointer = [f"data.file={(project / 'table.npz').rename(tmp_path / 'mine.npz')}"]
        shutil.rmtree(project)
        shutil.rmtree(Path(os.environ["WAFLNET_CACHE"], "origins"))  # another machine knows of no copy
        for action in (waflnet.branch, lambda *given, **options: waflnet.resume(*given, rounds=6, **options)):
            with pytest.raises(waflnet.InputError, match=r"table\.npz is not there.*--set data\.file="):
                action(folder, engine=engine)
    options = {"engine": engine} | QUIET
    again = waflnet.run(folder / "scenario.yaml", tmp_path / "again", overrides=pointer + longer, **options)
    branch = waflnet.branch(folder, tmp_path / "branch", overrides=pointer + longer, **options)
    forget_data(made[1].plan)
    for each in (again, branch, waflnet.resume(folder, rounds=6, overrides=pointer, **options)):
        assert_same_bits(made[2], each)


def test_a_run_folder_names_no_place_and_still_finds_the_inputs_that_it_left(made, project, engine, tmp_path):
    options = {"engine": engine} | QUIET
    folder = waflnet.run(project / "s.yaml", project / "runs/b", **options).path
    assert (
        str(tmp_path) not in (folder / "plan/plan.json").read_text() + (folder / "scenario.yaml").read_text()
    )
    moved = folder.rename(tmp_path / "archived")
    assert_same_bits(made[2], waflnet.branch(moved, tmp_path / "branch", overrides=["rounds=6"], **options))


def test_other_data_is_refused_also_while_the_cache_has_the_right(project, engine, run):
    run(project / "runs/a/scenario.yaml", overrides=["rounds=1"])
    write_table(other := project / "other.npz", seed=1)
    with pytest.raises(waflnet.InputError, match="data: it has changed"):
        waflnet.resume(project / "runs/a", rounds=6, overrides=[f"data.file={other}"], engine=engine)


def test_a_plugin_keeps_its_state_when_a_file_among_its_options_moves(project, engine, tmp_path):
    (project / "rule.py").write_text(RULE)
    (project / "factor.txt").write_text("0.8")
    defense = {"gossip.defense": {"kind": f"{project}/rule.py:Fading", "factor": f"{project}/factor.txt"}}
    options = {"engine": engine} | QUIET
    long = waflnet.run(project / "s.yaml", tmp_path / "long", overrides=defense | {"rounds": 6}, **options)
    waflnet.run(project / "s.yaml", project / "short", overrides=defense, **options)
    assert_same_bits(long, waflnet.resume(project.rename(tmp_path / "new") / "short", rounds=6, **options))


def test_an_edit_is_used_or_refused_by_its_key(made, project, engine):
    file = project / "runs/a/scenario.yaml"
    text = file.read_text()
    for old, new, problem in [
        ("lr: 0.001", "lr: 0.002", r"training\.lr"),
        ("rounds: 4", "rounds: 5", "--rounds 5"),
    ]:
        file.write_text(text.replace(old, new))
        for action in (waflnet.resume, waflnet.branch):
            with pytest.raises(waflnet.InputError, match=problem):
                action(file.parent, engine=engine)
    file.write_text(text.replace("timeout: 8.0", "timeout: 50").replace("device: auto", "device: cpu"))
    resumed = waflnet.resume(file.parent, rounds=6, engine=engine, **QUIET)
    assert (resumed.scenario.faults.timeout, resumed.scenario.device) == (50, "cpu")
    assert "device: cpu" in file.read_text()
    assert_same_bits(made[2], resumed)


def test_cached_models_and_code_are_rebuilt(project, run):
    class Plain(waflnet.Defense):
        pass

    attack = {"kind": "ssc", "classes": [0, 1], "epochs": 130, "batch_size": 40}
    changes = {"attackers.0.attack": attack, "gossip.defense": Plain, "rounds": 1}
    cache = Path(os.environ["WAFLNET_CACHE"])
    known = {*cache.rglob("*")}
    first = run(project / "s.yaml", overrides=changes)
    files = sorted(path for path in {*cache.rglob("*")} - known if path.suffix in (".pt", ".pkl"))
    assert [path.suffix for path in files] == [".pkl", ".pt"]
    for path in files:
        data = path.read_bytes()
        path.write_bytes(data[: len(data) // 2] + bytes(200) + data[len(data) // 2 + 200 :])
    assert_same_bits(first, run(project / "s.yaml", overrides=changes))
