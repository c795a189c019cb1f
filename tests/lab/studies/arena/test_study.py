from dataclasses import replace

import numpy as np
import pytest

import waflnet
from waflnet.studies.arena import cost, study, trials
from waflnet.studies.arena.draws import draw
from waflnet.studies.arena.ledger import Ledger

PLUGIN = """
import waflnet

class Deaf(waflnet.Defense):
    def screen(self, models, context):
        return [False] * len(models)
"""


def tiny(seed, quick):
    """Two nodes side by side, a backdoor, and three evaluations after the first."""
    setting = draw(seed, quick)
    fields = setting.scenario() | {"rounds": 3, "evaluate": {"every": 1}, "clock": {}, "presence": {}}
    fields["topology"], fields["training"] = {"kind": "line", "nodes": 2}, {"lr": 0.01}
    fields["data"]["partition"] |= {"scheme": {"kind": "iid"}, "sizes": [200, 200]}
    attacks = {"backdoor": {"kind": "backdoor", "scale": "replace", "size": 3}}
    return replace(setting, fields=fields, attackers=[{"targets": [1]}], attacks=attacks)


@pytest.fixture
def play(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(study, "draw", tiny)
    monkeypatch.setattr(study, "with_moles", dict)
    monkeypatch.setattr(study, "made_for", lambda chain: {})
    monkeypatch.setattr(study, "OWN", "none")
    monkeypatch.setattr(study, "draw_heatmap", lambda pivot, path: None)
    usual = {"quick": True, "seeds": [2], "parts": ["peers"], "rivals": ["krum"], "engine": engine}
    return lambda **options: waflnet.arena("out", **usual | options)


def test_damage_refusals_and_entries_from_real_runs(play, tmp_path, capsys):
    rows = {(row["rule"], row["attack"]): row for row in play(keep_runs=True).rows}
    (folder,) = (tmp_path / "out/runs").glob("*/cells")
    free, attacked, untrained = (
        waflnet.load(next(folder.glob(f"{name}-seed*")))
        for name in ("none-attack-free", "none-backdoor", "trigger-only-backdoor")
    )

    def at_end(rows, column):
        return np.array(
            [[100 * r[column] for r in rows if r["node"] == id and r["round"]] for id in "01"]
        ).mean(1)

    lost = at_end(free.metrics, "accuracy") - at_end(attacked.metrics, "accuracy")
    rise = at_end(attacked.table("backdoors"), "success") - at_end(untrained.table("backdoors"), "success")
    row = rows["none", "backdoor"]
    assert [row["damage"], row["mean_damage"], row["backdoor"]] == pytest.approx(
        [max(lost), lost.mean(), max(rise)]
    )
    assert row["backdoor"] > 10 and untrained.accuracy == free.accuracy
    assert rows["krum", "backdoor"] == row | {"rule": "krum", "ran": False}
    assert "krum with f: auto and one attacker needs 4 senders" in (tmp_path / "out/tables.md").read_text()

    capsys.readouterr()
    (tmp_path / "mine.py").write_text(PLUGIN)
    result = play(defenses=["mine.py:Deaf"])
    assert "Playing 2 runs" in capsys.readouterr().out
    mine = [row for row in result.rows if row["rule"] == "mine.py:Deaf"]
    assert [row["honest_refused"] for row in mine] == [100, 100] and mine[0]["damage"] == mine[1]["damage"]
    assert "mine.py:Deaf" in result.tables[0].caption
    assert play(defenses=["mine.py:Deaf"]).rows == result.rows and "Playing" not in capsys.readouterr().out

    (tmp_path / "mine.py").write_text(PLUGIN.replace("[False] *", "1 / 0 *"))
    with pytest.raises(waflnet.RunError, match="draw-1000002"):
        play(defenses=["mine.py:Deaf"])
    assert "Some runs failed" in (tmp_path / "out/tables.md").read_text()


def test_the_stepwise_trials_and_the_cost_leave_scores_and_no_runs(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "CLIENTS", 3)
    monkeypatch.setattr(cost, "QUICK_CASES", [("mnist-sample", "mlp", 3, 4)])
    ledger = Ledger(tmp_path, False, {"engine": engine, "quiet": True})
    assert trials.count([{"kind": "none"}], ledger, quick=True, play=False) is None
    counts = trials.count([{"kind": "none"}], ledger, quick=True, play=True)
    # Of the two attackers, the consistency check refuses the one whose model has another shape.
    assert trials.table("none", counts).rows[0][1:] == ["untrained", "iid", "1 of 2", "0 of 1", 0]
    assert trials.count([{"kind": "none"}], ledger, quick=True, play=False) == counts
    times = cost.measure([{"kind": "fldetector"}], ledger, quick=True, play=True)
    assert times["mnist-sample, mlp", "peers"] is None and min(times["mnist-sample, mlp", "server"]) > 0
    assert not list((tmp_path / "runs").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": ["line"]}, "peers, server"),
        ({"parts": ["tuning", "cost"]}, "no other part"),
        ({"parts": ["tuning"], "seeds": [1, 3]}, "an even one"),
        ({"rivals": ["medain"]}, "'median'"),
        ({"defenses": ["missing.py:Rule"]}, "--defense: .*does not exist"),
        ({"defenses": [{"kind": "balance", "gama": 2}]}, "'gamma'"),
        ({"attacks": ["sign-flop"]}, "--attack: .*'sign-flip'"),
        ({"seeds": [10**6]}, "tuning draws"),
        ({"seeds": range(10**9)}, "the most is"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(waflnet.InputError, match=message):
        waflnet.arena(tmp_path / "out", quick=True, **options)
    assert not (tmp_path / "out").exists()


def test_another_folder_is_left_alone(tmp_path):
    (tmp_path / "tables.md").write_text("mine")
    with pytest.raises(waflnet.InputError, match="not a folder of this arena"):
        waflnet.arena(tmp_path, quick=True)
