from collections import Counter

import pytest

from waflnet.studies.arena import tables, targets, tuning
from waflnet.studies.arena.damage import Outcome, Result
from waflnet.studies.arena.draws import TUNING, draw
from waflnet.studies.arena.rivals import CANDIDATES, RIVALS, Tuned
from waflnet.studies.arena.standings import Standings


def result(damage, backdoor=None, ran=True):
    return Result(damage, damage, backdoor, 0, 0, False, ran)


def standings(own, free=0.0, backdoor=0.0):
    """Rival a is best on average, and b in the second setting, where a cannot run."""
    outcomes = [
        Outcome(
            draw(TUNING + 1),
            90,
            {
                "mine": {"attack-free": result(free), "mole": result(own[index], backdoor)},
                "a": {"attack-free": result(0), "mole": result([3, 9][index], ran=not index)},
                "b": {"attack-free": result(0), "mole": result([20, 2][index])},
            },
        )
        for index in (0, 1)
    ]
    return Standings("server", outcomes, {rule: [{"kind": rule}] for rule in ("mine", "a", "b")}, ["a", "b"])


@pytest.mark.parametrize(
    ("side", "missed", "seconds", "expected"),
    [
        (standings([1, 3], 0.5, 5), 1, 1.1, "++++++"),
        (standings([1.2, 3]), 2, 1.1, "-+++-+"),
        (standings([0.7, 3.1], 0.6, 5.1), 1, 1.12, "+---+-"),
    ],
)
def test_each_target_is_met_up_to_its_limit(side, missed, seconds, expected):
    counts = {("task",): Counter(poisoned=100, poisoned_accepted=missed, honest=100, honest_refused=2)}
    table = targets.table("mine", [side], counts, {("task", "peers"): (1, seconds)})
    assert "".join({"met": "+", "MISSED": "-"}[row[-1]] for row in table.rows) == expected


def test_scaled_backdoors_are_also_judged_apart_from_the_moles():
    side = standings([1, 3], backdoor=40)
    for outcome in side.outcomes:
        outcome.results["mine"]["backdoor"] = result(0, 2)
    rows = [row for row in targets.table("mine", [side], None, None).rows if "backdoor" in row[1]]
    assert [(row[2][:4], row[3]) for row in rows] == [("2.0 ", "met"), ("40.0", "MISSED")]


def test_what_was_not_played_is_not_met():
    assert [row[-1] for row in targets.table("mine", [], None, None).rows] == ["not measured"] * 2


def test_the_leaderboard_pairs_its_differences_where_both_rules_run():
    table = tables.leaderboard(standings([1, 3]), "mine", 8)
    rows = {row[0]: dict(zip(table.header, row, strict=True)) for row in table.rows}
    assert list(rows) == ["mine", "a", "b"]
    # t(0.975, 1) = 12.706, and the standard error of two values is half of their distance.
    assert rows["b"]["More than mine"] == "9.0 ± 127.1"
    assert [rows["a"][name] for name in ("More than mine", "Cannot run in")] == ["2.0", 1]
    assert rows["b"]["Without the moles"] == "0.0 ± 0.0"


def test_tuning_gives_every_rival_the_same_runs_and_keeps_its_best(tmp_path):
    outcomes = []
    for setting in map(draw, (TUNING, TUNING + 1)):
        lineup = tuning.lineup(setting)
        del lineup["none"]
        assert len(lineup) == 3 * len(RIVALS[setting.side])
        assert len({tuple(attacks) for _, attacks in lineup.values()}) == 1
        damage = {"multi-krum f=auto": 1, "norm-clipping + median": 2}
        outcomes.append(Outcome(setting, 90, {name: {"x": result(damage.get(name, 5))} for name in lineup}))
    tuning.choose(outcomes, tmp_path / "tuned.yaml")
    tuned = Tuned.read(tmp_path / "tuned.yaml")
    assert tuned.draws == 2
    assert list(tuned.chosen("server", 2).items()) == [
        ("krum", CANDIDATES["krum"][1]),
        ("median", CANDIDATES["median"][2]),
    ]


def test_the_stored_rivals_are_among_their_candidates():
    for side, rules in Tuned.read().rules.items():
        assert sorted(rules) == sorted(RIVALS[side])
        assert all(chain in CANDIDATES[rival] for rival, chain in rules.items())
