"""When a finished cell may stand for a new one."""

from pathlib import Path

import pytest

from waflnet.api import scenario_from
from waflnet.planning.planner import prepare_run
from waflnet.sweeps.grid import expand
from waflnet.sweeps.identity import identity, source_of
from waflnet.sweeps.sweep import run_cells

PLUGIN = """
from pathlib import Path
import waflnet

LOG = Path(__file__).with_name("log.txt")

class Limited(waflnet.Defense):
    def screen(self, models, context):
        with open(LOG, "a") as log:
            print(context.round, file=log)
        return models.norm(dim=1) < float(Path(__file__).with_name(f"limit{context.round}.txt").read_text())
"""


BASE = {"rounds": 2, "topology": {"kind": "line", "nodes": 2}, "data": {"per_node": 16}}
LATE = {"attackers": [[], [{"attack": "rmp", "targets": [0], "rounds": [2, 2]}]]}


@pytest.fixture
def play(engine, tmp_path):
    return lambda *grid: run_cells(expand(*grid), tmp_path / "sweep", engine=engine, quiet=True)


def stamps(result):
    return [(result.path / row["folder"] / "summary.json").stat().st_mtime_ns for row in result.rows]


def test_a_file_that_a_plug_in_reads_counts_and_its_log_does_not(play, tmp_path):
    """The file's name is computed, and it is read only in the round that the two cells share."""
    (tmp_path / "own.py").write_text(PLUGIN)
    for name in ("limit1.txt", "limit2.txt"):
        (tmp_path / name).write_text("1e9")
    base = BASE | {"gossip": {"defense": f"{tmp_path}/own.py:Limited"}}
    first = play(base, LATE)
    assert [row["false_positive_rate"] for row in first.rows] == [0, 0]
    before = stamps(first)
    (tmp_path / "log.txt").write_text("")
    assert stamps(play(base, LATE)) == before
    (tmp_path / "limit1.txt").write_text("0")
    assert [row["false_positive_rate"] for row in play(base, LATE).rows] == [0.5, 0.5]
    assert len(list(tmp_path.glob("sweep/outdated/*/*/summary.json"))) == 2


@pytest.mark.parametrize("name", ["summary.json", "metrics.csv", "plan/plan.json"])
def test_a_damaged_cell_runs_again(play, name):
    first = play(BASE)
    (first.run().path / name).write_bytes(b"\xff garbage")
    assert play(BASE).rows == first.rows


def test_an_edit_to_a_built_in_rule_counts(monkeypatch):
    plan = prepare_run(scenario_from({"topology": "line"})).plan
    first, real = identity(plan), Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: real(path) + b"#" * (path.name == "krum.py"))
    source_of.cache_clear()
    edited = identity(plan)
    source_of.cache_clear()
    assert edited != first
