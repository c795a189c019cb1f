"""A chain of defenses against colluding attackers, through real processes."""

import csv

import pytest

from waflnet import InputError


def test_a_filter_and_an_aggregator_stop_colluders(run):
    colluder = {"attack": {"kind": "ipm", "epsilon": 20}, "targets": ["server"], "eavesdrop": True}
    scenario = {
        "rounds": 4,
        "topology": {"kind": "none", "nodes": 4},
        "data": {"partition": "iid"},
        "server": {"defense": [{"kind": "ios", "f": 2}, {"kind": "trimmed-mean", "f": 2}]},
        "attackers": [colluder, colluder],
    }
    result = run(scenario)

    with (result.path / "verdicts.csv").open() as file:
        verdicts = list(csv.DictReader(file))
    refused = [row for row in verdicts if row["accepted"] == "false"]
    assert len(verdicts) == 4 * 6 and all(row["reason"].startswith("ios") for row in verdicts)
    assert sorted(row["sender"] for row in refused) == ["m0"] * 4 + ["m1"] * 4
    assert "trimmed-mean: too few models (n = 4) for f = 2" in (result.path / "events.csv").read_text()
    assert min(result.summary["accuracy"].values()) > 0.8


@pytest.mark.parametrize("judge", ["ios", "stepwise"])
def test_a_filter_after_bucketing_is_refused_before_the_run(run, judge):
    with pytest.raises(InputError, match="put it before bucketing"):
        run({"topology": {"kind": "none", "nodes": 6}, "server": {"defense": ["bucketing", judge]}})
