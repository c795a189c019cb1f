"""A run of built-in kinds is planned in the fork server, with the result and the errors of the launcher's."""

import json
import subprocess
import sys

import pytest
import torch

import waflnet

SCENARIO = {
    "topology": {"kind": "line", "nodes": 2},
    "rounds": 2,
    "data": {"per_node": 64},
    "attackers": [{"attack": "rmp", "targets": [0]}],
}
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the launcher plans")


def in_a_new_python(folder, scenario, before=""):
    script = f"""
import sys, waflnet
{before}
try:
    waflnet.run({scenario!r}, "out", quiet=True)
except waflnet.InputError as error:
    print(error)
print("torch" in sys.modules)
"""
    ended = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout.splitlines()


def test_the_launcher_loads_no_torch_and_the_run_is_the_same(run, tmp_path):
    assert in_a_new_python(tmp_path, SCENARIO) == ["False"]
    apart, here = waflnet.load(tmp_path / "out"), run(SCENARIO)
    plans = [json.loads(each.plan.folder.plan_file.read_text()) for each in (apart, here)]
    assert plans[0] == plans[1]
    torch.testing.assert_close(apart.models, here.models, rtol=0, atol=0)
    assert (apart.path / "report.html").exists()


@pytest.mark.long
def test_bad_input_is_refused_in_the_same_words(run, tmp_path):
    scenario = SCENARIO | {"gossip": {"defense": "krum"}}
    with pytest.raises(waflnet.InputError) as refused:
        run(scenario)
    assert in_a_new_python(tmp_path, scenario) == [str(refused.value), "False"]
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_if_the_planner_dies_the_launcher_plans(tmp_path):
    kill = """
import psutil, waflnet.engines.local as local
write = local.LocalEngine.write
def after_a_kill(engine, folder):
    psutil.Process(engine._server.process.pid).children()[0].kill()
    write(engine, folder)
local.LocalEngine.write = after_a_kill
"""
    assert in_a_new_python(tmp_path, SCENARIO, kill) == ["True"]
    assert waflnet.load(tmp_path / "out").status == "finished"
