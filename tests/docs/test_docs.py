"""The manual's commands and code run, and its links lead somewhere."""

import json
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import ROOT
from typer.testing import CliRunner

import waflnet
from waflnet.cli import app
from waflnet.core.scenario.reading import read_scenario
from waflnet.planning.contacts import contacts_of
from waflnet.planning.planner import prepare_run

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted((ROOT / "docs").glob("*.md"))]
SMALL = "topology: {kind: line, nodes: 2}\ndata: {per_node: 20}\nrounds: 2\n"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)


def command(line):
    program, *words = shlex.split(line, comments=True)
    if program == "waflnet":
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    elif program in ("cat", "tensorboard"):
        assert Path(words[-1]).exists()
    else:
        assert program == "pip"


@pytest.fixture
def follow(engine, tmp_path, monkeypatch):
    """Does what a page says, in an empty folder and on the warm engine. `smaller` replaces costly numbers.

    A block that begins with `# name.ending` is that file. Other YAML is returned, an alternative a line.
    """
    lent = SimpleNamespace(launch=engine.launch, close=lambda: None)
    monkeypatch.setattr("waflnet.engines.registry.local_engine", lambda: lent)
    monkeypatch.setattr("waflnet.sweeps.scheduler.default_jobs", lambda *_: 1)
    monkeypatch.setattr("waflnet.sweeps.heatmap.draw_heatmap", lambda *_: None)
    monkeypatch.setattr("waflnet.report.figures.write_figures", lambda *_: [])
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def follow(page, smaller=()):
        alternatives, unused = [], set(smaller)
        for language, text in blocks(page):
            for old in smaller:
                unused -= {old} if old in text else set()
                text = text.replace(old, smaller[old])
            if name := re.match(r"# (\w+\.\w+)\n", text):
                Path(name[1]).write_text(text, "utf-8")
            elif language == "python":
                exec(text, {})
            elif language == "yaml":
                alternatives += text.splitlines()
            else:
                lines = text.replace("\\\n", "").splitlines()
                for line in lines if language == "sh" else re.findall(r"(?m)^\$ (.*)", text):
                    command(line)
        assert not unused
        return alternatives

    yield follow
    sys.modules.pop("rules", None)


@pytest.mark.long
def test_the_tutorial(follow):
    follow("tutorial.md", {"--seeds 3": "--seeds 1 --set data.per_node=20 --set rounds=22"})
    attacked, defended = (waflnet.load(f"runs/{name}") for name in ("attack", "nearby"))
    assert defended.detection["false_negative_rate"] == 0
    damage = {node: defended.accuracy[node] - accuracy for node, accuracy in attacked.accuracy.items()}
    assert max(damage, key=damage.get) == "3"
    assert Path("runs/comparison/report.html").exists()
    assert Path("runs/defenses/curves/accuracy.pdf").exists()


def test_data(follow):
    lines = follow("data.md")
    assert waflnet.load("runs/tags").plan.classes == 3
    for name in ("flows.csv", "later.csv"):
        Path(name).write_bytes((ROOT / "examples/data/flows.csv").read_bytes())
    for line in lines:
        Path("line.yaml").write_text("topology: {kind: line, nodes: 2}\n" + line)
        scenario = read_scenario(Path("line.yaml"))
        if re.search("flows|local_test", line):  # the others download or need an extra
            prepare_run(scenario, print)


def test_extending(follow):
    smaller = {"nodes: 3}\n": "nodes: 3}\nrounds: 3\ndata: {per_node: 200}\n"}
    follow("extending.md", smaller | {'"rounds": 10': '"rounds": 1', "rounds=20": "rounds=2"})
    mine, gated, ring = (waflnet.load(f"runs/{name}") for name in ("mine", "loss", "ring"))
    for rates in (mine.detection, gated.detection):
        assert (rates["false_negative_rate"], rates["false_positive_rate"]) == (0, 0)
    assert all(0 < row["weight"] < 1 for row in mine.verdicts if row["accepted"])
    assert ring.plan.rounds == 2


def test_topologies(follow):
    Path("contacts.dat").write_text("".join(f"{a}\t{a + 1}\t{a}\t400000\t1\t0\n" for a in range(1, 12)))
    lines = follow("topologies.md")
    assert len(json.loads(Path("contacts.json").read_text())) == 500
    sizes = []
    for line in [*lines, "topology: {kind: my.py:ferry, stay: 5}"]:
        Path("line.yaml").write_text(line)
        sizes.append(len(contacts_of(read_scenario(Path("line.yaml"))).nodes))
    assert sizes == [10, 3, 20, 20, 9, 5]


def test_tasks_and_models(follow):
    lines = follow("tasks.md", {"rounds: 2\n": "rounds: 1\ndata: {per_node: 20}\n"}) + follow("models.md")
    assert waflnet.load("runs/denoise").plan.metrics == {"psnr": True, "mse": False}
    for line in lines:
        model = "\nmodel: autoencoder" * ("reconstruction" in line)
        Path("line.yaml").write_text(SMALL + line + model)
        scenario = read_scenario(Path("line.yaml"))
        if not re.search("resnet|net.py|huggingface|BatchNorm", line):  # other tests run those
            prepare_run(scenario, print)


def test_algorithms_and_the_clock(follow, run):
    lines = follow("algorithms.md")
    for line in [*lines[2:], *follow("clock.md")[3:]]:
        Path("line.yaml").write_text(line if line.startswith("{") else SMALL + line)
        prepare_run(read_scenario(Path("line.yaml")), print)
    Path("line.yaml").write_text(SMALL + lines[-1])
    assert run("line.yaml").status == "finished"


def test_sweeps(follow, monkeypatch):
    monkeypatch.setattr("waflnet.sweeps.curves.draw_curves", lambda *_, **__: None)
    Path("scenario.yaml").write_text(SMALL)
    smaller = {"rounds: 60": "rounds: 2\ndata: {per_node: 20}", "[21, 60]": "[1, 2]", "nodes: 6": "nodes: 3"}
    smaller |= {"none, median, ": "", "0.1,0.5,1": "0.5", "null, ": ""}
    smaller |= {"seeds: 3": "seeds: 1", "--seeds 5": "--seeds 1", "seeds=3": "seeds=[2]"}
    follow("sweeps.md", smaller | {'"rounds": 60': '"rounds": 1', "[0.1, 0.5, 1.0]": "[0.5]"})
    assert "bytes_to_accuracy" in Path("runs/costs-sweep/results.csv").read_text()
    assert "node_9" in Path("runs/rates/results.csv").read_text()
    assert len(list(Path("runs/filters-sweep/cells").iterdir())) == 3


def test_compression(follow):
    lines = follow("compression.md", {"rounds: 20": "rounds: 3\ndata: {per_node: 20}"})
    sent = [row["bytes_sent"] for row in waflnet.load("runs/lowrank").table("traffic") if row["node"] == "0"]
    assert 0 < 5 * sent[3] < sent[1]
    for line in lines:
        Path("line.yaml").write_text(SMALL + line)
        prepare_run(read_scenario(Path("line.yaml")), print)


def test_results(follow):
    Path("scenario.yaml").write_text(SMALL + "attackers: {attack: rmp, targets: 0}")
    waflnet.run("scenario.yaml", "runs/mine", quiet=True, report=False)
    follow("results.md", {"9, round=40": "1, round=2"})
    follow("view.md")
    assert all(Path(folder, "report.html").exists() for folder in ("runs/mine", "paper", "comparison"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
