"""The published defenses: cases worked by hand, preconditions, and what all of them must withstand."""

import io

import numpy as np
import pytest
import torch
from support import mix
from torch import nn
from torch.testing import assert_close

from waflnet.core.data.store import Samples
from waflnet.core.errors import InputError
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario import Training
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.trainer import Trainer
from waflnet.defense import Context
from waflnet.defense.fldetector import hessian_product, highest_benign
from waflnet.defense.registry import DEFENSES, build_chain, uses_samples

torch.set_num_threads(1)  # on a busy machine, more threads make tiny models 30 times slower

ZERO = torch.zeros(2)
CHAINS = [
    *("median", "trimmed-mean", "krum", "multi-krum", "bulyan", "geometric-median", "centered-clipping"),
    *("nnm median", "bucketing median", "bucketing krum", "nnm multi-krum", "fltrust", "flame"),
    *("clipped-gossip", "balance", "ubar self-weighted", "ios", "balance ios median"),
    *("dnc", "signguard", "norm-clipping", "norm-clipping foolsgold"),
]
#: Logits (w₀·x, w₁·x) for the one sample x = 1, of class 0. From w = 0, an SGD step is (½, −½).
SAMPLE = Samples.of(np.ones((1, 1), np.float32), [0])


def rule(kind, **options):
    return DEFENSES.build(Spec(kind=kind, **options))


def rows(*values):
    return torch.tensor(values, dtype=torch.float32)


def trainer_of(module):
    return Trainer(module, Training(optimizer="sgd", lr=1.0), StepChoice())


def learner(own=ZERO, **rest):
    return Context(own, data=SAMPLE, trainer=trainer_of(nn.Linear(1, 2, bias=False)), **rest)


def passed(verdicts):
    return [verdict.accepted for verdict in verdicts]


def admit(chain, models, context):
    if isinstance(chain, str):
        chain = build_chain([Spec(kind=kind) for kind in chain.split()])
    return mix(chain, models, context)


def test_krum_names_scores_and_band():
    models = rows([0, 0], [1, 0], [3, 0], [7, 0], [50, 0])
    outcome = admit("multi-krum", models, learner())
    assert [v.score for v in outcome.verdicts.values()] == [10, 5, 13, 52, 43**2 + 47**2]
    assert outcome.verdicts["4"] == (False, "multi-krum: score 4058 is over 52", 4058, None, 52)
    assert outcome.model.tolist() == [2.75, 0]
    assert admit("krum", models, learner()).model.tolist() == [1, 0]


def test_krum_may_pick_the_nodes_own_model():
    outcome = admit("krum", rows([0, 0], [3, 0], [7, 0], [50, 0]), learner(rows(1, 0), at_server=False))
    assert not outcome.accepted and outcome.model.tolist() == [1, 0]


def test_a_selection_serves_a_notebook_in_any_order():
    krum, models = rule("krum"), rows([0, 0], [1, 0], [3, 0], [7, 0], [50, 0])
    context = Context(ZERO, senders=list("abcde"))
    krum.screen(models, context)
    assert krum.aggregate(2 * models, context).tolist() == [2, 0]


def test_bucketing_averages_a_seeded_partition():
    def buckets(seed):
        return rule("bucketing").adjust(
            torch.eye(7), Context(torch.zeros(7), rng=np.random.default_rng(seed))
        )

    assert (buckets(1) > 0).sum(0).tolist() == [1] * 7
    assert (buckets(1) > 0).sum(1).tolist() == [2, 2, 2, 1] and buckets(1).sum(1).tolist() == [1] * 4
    assert torch.equal(buckets(1), buckets(1)) and not torch.equal(buckets(1), buckets(2))


def test_centered_clipping_to_the_median_distance():
    result = rule("centered-clipping").aggregate(rows([1, 0], [0, 2], [-90, 0]), Context(ZERO))
    assert_close(result, rows(-1, 2) / 3)


def test_fltrust():
    outcome = admit("fltrust", rows([8, -8], [3, 0], [-1, 1], [0, 0]), learner())
    assert [v.score for v in outcome.verdicts.values()] == pytest.approx([1, 0.5**0.5, -1, 0])
    assert list(outcome.accepted) == ["0", "1"]
    # 1·(½, −½) + √½·(√½, 0), over the weights' sum.
    assert_close(outcome.model, rows(1, -0.5) / (1 + 0.5**0.5))


def test_fltrust_keeps_the_pace_of_the_median_client():
    context = learner(weights=rows(2, 2, 1e12))
    second_step = 1 / (1 + np.e)
    assert_close(rule("fltrust").aggregate(rows(*[[1, -1]] * 3), context), rows(1, -1) * (0.5 + second_step))


def test_flame_clips_to_the_median_norm_and_adds_noise():
    models = rows([1, 0], [2, 0], [40, 0], [0, 3], [-4, 0])
    outcome = admit([rule("flame", noise=0)], models, learner())
    assert list(outcome.accepted) == ["0", "1", "2"] and outcome.model.tolist() == [2, 0]
    noisy = rule("flame", noise=0.01).aggregate(
        nn.functional.pad(models, (0, 9998)), Context(torch.zeros(10000))
    )
    assert noisy[2:].std() == pytest.approx(0.03, rel=0.05)


@pytest.mark.parametrize(("tau", "radius"), [("adaptive", 5), ("farthest", 4), (10.0, 10)])
def test_clipped_gossip(tau, radius):
    models = 1 + rows([3, 0], [0, 4], [-100, 0])
    result = rule("clipped-gossip", tau=tau).aggregate(models, Context(ZERO + 1, at_server=False))
    assert_close(result, 1 + rows(3 - radius, 4) / 4)


def test_balance_shrinks_its_radius():
    own, models = rows(6, 8), rows([6, 9.7], [6, 9.9], [9.1, 8])
    assert passed(rule("balance").screen(models, Context(own, rounds=100))) == [True, True, False]
    verdicts = rule("balance").screen(models, Context(own, round=51, rounds=100))
    assert passed(verdicts) == [True, False, False] and verdicts[0].high == pytest.approx(3 * np.exp(-0.5))
    assert_close(admit("balance self-weighted", models, learner(own, at_server=False)).model, rows(6, 8.9))


def test_ubar():
    far = [[90, 0]] * 3
    verdicts = rule("ubar").screen(rows([1, 0], [0, 1], *far), learner())
    assert passed(verdicts) == [True, False, False, False, False]
    assert verdicts[0][2:] == pytest.approx((np.log(1 + 1 / np.e), None, np.log(2)))
    assert [v.reason.split()[1] for v in verdicts[1:3]] == ["loss", "distance"]
    assert passed(rule("ubar").screen(rows([-1, 1], [1.1, 1.2], *far), learner()))[:2] == [False, True]


def test_ios_recomputes_the_mean_and_never_drops_the_own_model():
    # From the first mean, 20, −6 is second farthest. From the next, 0.2, it is 7.
    models = rows([119, 0], [-6, 0], [7, 0], [0, 0], [0, 0])
    verdicts = rule("ios", f=2).screen(models, Context(ZERO, at_server=False))
    assert passed(verdicts) == [False, True, False, True, True]
    assert [v.score for v in verdicts[:3]] == pytest.approx([99, 6.2, 6.8])
    lonely = Context(rows(100, 0), at_server=False)
    assert passed(rule("ios").screen(rows([0, 0], [1, 0], [2, 0]), lonely)) == [False, True, True]


def test_fldetectors_hessian_is_that_of_textbook_bfgs():
    steps = torch.from_numpy(np.random.default_rng(3).normal(size=(5, 12)))
    s, y = steps[:-1], steps.diff(dim=0)
    matrix = torch.eye(12).double() * (s[-1] @ y[-1]) / (s[-1] @ s[-1])
    for a, b in zip(s, y, strict=True):
        matrix = matrix - torch.outer(matrix @ a, matrix @ a) / (a @ matrix @ a) + torch.outer(b, b) / (a @ b)
    assert_close(hessian_product(steps), matrix @ steps[-1])
    assert not hessian_product(torch.zeros(3, 12)).any()


def test_the_gap_statistic_splits_two_clusters_only():
    rng, one = np.random.default_rng(0), np.linspace(0.5, 1, 12)
    assert highest_benign(one, rng) == 1
    assert highest_benign(np.r_[3.0, one, 3.1, 3.2], rng) == 1
    assert highest_benign(np.ones(5), rng) == 1


def test_fldetector_finds_clients_that_do_not_descend():
    rng = np.random.default_rng(0)
    goals, own = torch.from_numpy(rng.normal(size=(10, 30))), torch.zeros(30).double()
    detector = rule("fldetector", window=3, start=7)
    for number in range(1, 9):
        models = own.lerp(goals, 0.1)
        models[8:] = own + torch.from_numpy(rng.normal(0, 0.1, (2, 30)))
        verdicts = detector.screen(models, Context(own, round=number, rounds=8))
        assert verdicts == [None] * 10 if number < 7 else passed(verdicts) == [True] * 8 + [False] * 2
        own = models.mean(0)
    context = Context(own, rounds=20)
    rule("fldetector").screen(models, context)
    assert "ends before round 50" in context.notes[0]


@pytest.mark.parametrize(
    ("kind", "options", "at_server", "least"),
    [
        ("median", {}, False, 2),
        ("geometric-median", {}, True, 3),
        ("flame", {}, True, 3),
        ("fldetector", {}, True, 3),
        ("trimmed-mean", {"f": 2}, True, 5),
        ("krum", {}, False, 4),
        ("multi-krum", {"f": 2}, True, 7),
        ("multi-krum", {"m": 6}, True, 7),
        ("bulyan", {"f": 2}, True, 11),
        ("nnm", {}, False, 2),
        ("ios", {"f": 2}, False, 4),
        ("clipped-gossip", {}, False, 2),
        ("clipped-gossip", {"f": 2}, True, 3),
        ("centered-clipping", {}, False, 2),
        ("bucketing", {}, True, 5),
        ("bucketing", {"size": 3}, False, 4),
    ],
)
def test_a_precondition_that_never_holds_is_refused(kind, options, at_server, least):
    rule(kind, **options).check(least, at_server, 100)
    with pytest.raises(InputError, match=kind):
        rule(kind, **options).check(least - 1, at_server, 100)


def test_refusals_name_the_fix():
    with pytest.raises(
        InputError, match="needs 11 senders in a round, but the server hears 8 at most: set f: 1"
    ):
        rule("bulyan", f=2).check(8, True, 0)
    with pytest.raises(InputError, match=r"server\.defense"):
        rule("fldetector").check(9, False, 100)
    for kind in ("fltrust", "ubar"):
        with pytest.raises(InputError, match=r"server\.samples"):
            rule(kind).check(9, True, 0)


@pytest.mark.parametrize(
    "chain", [chain for chain in CHAINS if chain not in ("fltrust", "balance", "ubar self-weighted")]
)
def test_one_neighbor_is_mixed_by_equation_2_and_that_is_recorded(chain):
    context = learner(rows(10, 0), at_server=False, rate=0.5)
    outcome = admit(chain, rows([10, 2]), context)
    assert_close(outcome.model, rows(10, 0.5))
    assert context.notes[-1].startswith(chain.split()[-1])


def test_a_smaller_neighborhood_lowers_f():
    context = Context(ZERO)
    result = rule("trimmed-mean", f=3).aggregate(rows([0, 0], [1, 2], [3, 4], [99, 99]), context)
    assert result.tolist() == [2, 3]
    assert context.notes == ["trimmed-mean: too few models (n = 4) for f = 3, so f = 1"]


def crowd(dtype, at_server):
    """Eight models near the receiver's, which all learn the one sample."""
    rng = np.random.default_rng(5)
    trainer = trainer_of(nn.Linear(1, 20, bias=False).to(dtype))
    own = torch.from_numpy(rng.normal(0, 3, 20)).to(dtype)
    models = trainer.try_out(own, SAMPLE, 1) + torch.from_numpy(rng.normal(0, 0.1, (8, 20))).to(dtype)
    return models, Context(own, at_server=at_server, rounds=100, data=SAMPLE, trainer=trainer)


@pytest.mark.parametrize("at_server", [True, False])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_largest_finite_model_moves_no_rule_far(dtype, at_server):
    for chain in CHAINS:
        models, context = crowd(dtype, at_server)
        models[2] = torch.finfo(dtype).max * models[2].sign()
        outcome = admit(chain, models, context)
        assert (outcome.model - context.own).norm() < 2.5, chain
        assert not any("finite" in note for note in context.notes), chain
        for verdict in outcome.verdicts.values():
            if verdict.high is not None and verdict.score != verdict.high:
                assert verdict.accepted == (verdict.score < verdict.high), chain
            assert verdict.score is None or np.isfinite(verdict.score), chain


@pytest.mark.parametrize("chain", CHAINS)
def test_identical_models_change_nothing(chain):
    for own in (ZERO, rows(3, 4)):
        context = learner(own)
        assert_close(admit(chain, own.expand(9, -1), context).model, own)
        assert not context.notes


@pytest.mark.parametrize("names", [*CHAINS, "fldetector median"])
def test_a_checkpoint_holds_plain_data_and_resumes_to_the_same_bits(names):
    def build():
        early = {"fldetector": {"start": 1, "window": 2}}
        return build_chain([Spec(kind=kind, **early.get(kind, {})) for kind in names.split()])

    def play(chain, number):
        context.rng, context.round = np.random.default_rng(number), number
        offered = models * (1 + 0.01 * torch.from_numpy(context.rng.random((8, 1))).float())
        before = offered.clone()
        outcome = admit(chain, offered, context)
        assert torch.equal(
            torch.stack(list(outcome.accepted.values())), before[list(map(int, outcome.accepted))]
        )
        return outcome

    models, context = crowd(torch.float32, True)
    first, second, file = build(), build(), io.BytesIO()
    for number in range(1, 5):
        context.own = context.own.lerp(play(first, number).model, 0.1)
    torch.save([vars(defense) for defense in first], file)
    for defense, state in zip(
        second, torch.load(io.BytesIO(file.getvalue()), weights_only=True), strict=True
    ):
        vars(defense).update(state)
    ours, theirs = play(first, 5), play(second, 5)
    assert torch.equal(ours.model, theirs.model) and ours.verdicts == theirs.verdicts


def test_a_built_in_rule_that_is_named_by_its_module_takes_no_samples_from_the_nodes():
    median = DEFENSES.find("median")
    assert not uses_samples([Spec(kind=f"{median.__module__}:{median.__name__}")])
