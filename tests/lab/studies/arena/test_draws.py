from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from waflnet.attacker.registry import ATTACKS
from waflnet.core.data.sources import load_named
from waflnet.core.scenario.reading import parse_scenario
from waflnet.planning.contacts import contacts_of
from waflnet.planning.planner import prepare_run
from waflnet.studies.arena import data, draws
from waflnet.studies.arena.attacks import FAMILIES, with_moles
from waflnet.studies.arena.draws import TUNING, draw


def scenario(setting, *arguments):
    return parse_scenario(setting.scenario(*arguments), Path.cwd())


@pytest.mark.parametrize("first", [TUNING, TUNING + 7, TUNING + 1234])
def test_any_thirty_draws_cover_the_ranges(first):
    settings = [draw(seed) for seed in range(first, first + 30)]
    assert settings == [draw(seed) for seed in range(first, first + 30)]
    assert sum(setting.at_server for setting in settings) == 15
    for factor, levels in {"data": 6, "optimizer": 3, "attackers": 5}.items():
        for side in ("peers", "server"):
            counts = Counter(each.factors[factor] for each in settings if each.side == side)
            assert len(counts) == levels and max(counts.values()) - min(counts.values()) <= 2
    assert len({each.factors["partition"] for each in settings}) == 5
    assert {each.factors["topology"] for each in settings} == {"server", *draws.TOPOLOGIES}
    assert all(tuple(each.attacks) == FAMILIES[: 7 if each.classes else 4] for each in settings)
    sizes = [size for each in settings for size in each.fields["data"]["partition"]["sizes"]]
    assert 100 <= min(sizes) < 250 and 1500 < max(sizes) <= 3000


def test_every_drawn_attack_takes_its_options():
    drawn = [
        scenario(setting, "none", attack).attackers[0].attack
        for setting in map(draw, range(TUNING, TUNING + 12))
        for attack in with_moles(setting.attacks).values()
    ]
    made = {spec.kind: ATTACKS.build(spec) for spec in drawn}
    assert len(made) == 15 and made["mole-backdoor"].label == made["backdoor"].label


def test_honest_nodes_are_connected_and_attackers_change_none_of_their_links():
    for setting in map(draw, range(TUNING, TUNING + 12, 2)):
        alone, attacked = (contacts_of(scenario(setting, "none", attack)) for attack in (None, "rmp"))
        assert len(alone.nodes) >= 6 and nx.is_connected(graph := nx.Graph(list(alone.pairs())))
        assert len(graph) == len(alone.nodes) < len(attacked.nodes)
        honest = attacked.only(alone.nodes)
        assert all(list(honest.edges(round)) == list(alone.edges(round)) for round in (1, 20, 32))


def test_a_rule_that_uses_the_servers_samples_takes_none_from_the_nodes():
    setting = draw(TUNING + 1, quick=True)
    plain, trusting = (prepare_run(scenario(setting, rule)) for rule in ("none", "fltrust"))
    assert all(np.array_equal(plain.shares[id], trusting.shares[id]) for id in plain.plan.nodes)
    held = np.concatenate([plain.shares[id] for id in plain.plan.nodes])
    assert len(trusting.shares["server"]) == 200 and not np.isin(trusting.shares["server"], held).any()


def test_tuning_scores_on_rows_that_are_neither_trained_on_nor_test_rows():
    def rows(x):
        return {each.tobytes() for each in x}

    tuning, fresh = (data.load("mnist-sample", 10, 9000, 1, held_out) for held_out in (True, False))
    test = rows(data._scaled(load_named("mnist-sample", {}).x_test, 14))
    assert rows(fresh.x_test) <= test and len(rows(tuning.x_test)) == data.SCORED
    assert not rows(tuning.x_test) & (test | rows(tuning.x_train) | rows(fresh.x_train))
    assert [draw(seed).fields["data"]["options"]["held_out"] for seed in (TUNING - 1, TUNING)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("classes", "each"), [(3, 2), (10, 2), (50, 6)])
def test_two_classes_a_node_or_enough_for_all_to_be_held(classes, each):
    labels, scheme = np.arange(4000) % classes, {"kind": "two-classes"}
    shares = data.deal(labels, [*"012345678"], np.random.default_rng(0), scheme, [100] * 9)
    assert [len(np.unique(labels[rows])) for rows in shares] == [each] * 9
    assert len(np.unique(labels[held := np.concatenate(shares)])) == classes
    assert len({*held}) == 900 and held.min() >= data.SPARE


def test_two_digits_show_the_number_that_is_their_class():
    digits = np.arange(10).repeat(3)
    x, y = data._pairs((digits.reshape(-1, 1, 1, 1), digits), 140, 70, np.random.default_rng(0))
    assert np.array_equal(x.reshape(-1, 2) @ [10, 1], y) and np.bincount(y).tolist() == [2] * 70
