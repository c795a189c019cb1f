"""FoolsGold, DnC, SignGuard, norm clipping and `f: auto`, against worked cases, NumPy and scikit-learn."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from waflnet.core.errors import InputError
from waflnet.core.plugins.registry import Spec
from waflnet.defense import Context
from waflnet.defense.registry import DEFENSES, build_chain
from waflnet.defense.signguard import largest_cluster


def rule(kind, **options):
    return DEFENSES.build(Spec(kind=kind, **options))


def rows(*values):
    return torch.tensor(values, dtype=torch.float64)


def passed(verdicts):
    return [verdict.accepted for verdict in verdicts]


def test_norm_clipping():
    own, updates = rows(1, 1), rows([3, 4], [0, 1], [-6, 8])
    assert_close(
        rule("norm-clipping").adjust(own + updates, Context(own)) - own, rows([3, 4], [0, 1], [-3, 4])
    )
    clipped = rule("norm-clipping", tau=2.5).adjust(own + updates, Context(own))
    assert_close(clipped - own, rows([1.5, 2], [0, 1], [-1.5, 2]))


def test_foolsgold_by_hand():
    # Two Sybils; a sender at cosine 0.6 to them, pardoned to 0.6·0.6; and one who resembles nobody.
    updates, own = rows([1, 0, 0], [2, 0, 0], [0.6, 0.8, 0], [0, 0, 5]), rows(7, 7, 7)
    verdicts, aggregate = rule("foolsgold", kappa=0.5).decide(own + updates, Context(own))
    weight = 0.5 * (math.log(0.64 / 0.36) + 0.5)
    assert [verdict.score for verdict in verdicts] == pytest.approx([0, 0, weight, 1])
    assert passed(verdicts) == [False, False, True, True]
    assert_close(aggregate - own, (weight * updates[2] + updates[3]) / (weight + 1))
    at_node = rule("foolsgold", kappa=0.5).decide(own + updates, Context(own, at_server=False))[1]
    assert_close(at_node - own, (weight * updates[2] + updates[3]) / (weight + 2))


def test_foolsgold_sees_through_noise_that_cancels_over_the_rounds():
    first, own = rule("foolsgold"), rows(0, 0, 0, 0)
    noisy = rows([1, 9, 0, 0], [1, 0, 9, 0], [0, 0, 0, 1])
    assert all(passed(first.decide(noisy, Context(own, ["a", "b", "c"]))[0]))
    (resumed := rule("foolsgold")).load_state_dict(first.state_dict())
    later = rows([0, 0, 0, 1], [1, -9, 0, 0], [1, 0, -9, 0])
    assert passed(resumed.decide(later, Context(own, ["c", "a", "b"]))[0]) == [True, False, False]
    with pytest.raises(InputError, match="drop bucketing"):
        build_chain([Spec(kind="bucketing"), Spec(kind="foolsgold")])


@pytest.mark.parametrize("at_server", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_dnc_against_a_singular_value_decomposition(seed, at_server):
    own, *models = pool = np.random.default_rng(seed).normal(3, 1, (12, 60))
    pool, draws, kept = pool[at_server:], np.random.default_rng(seed), np.ones(11, bool)
    for _ in range(2):
        sample = pool[:, draws.choice(60, 20, replace=False)]
        sample = sample - sample.mean(0)
        scores = (sample @ np.linalg.svd(sample)[2][0]) ** 2
        kept &= (scores < np.sort(scores)[-3])[-11:]
    context = Context(torch.tensor(own), at_server=at_server, rng=np.random.default_rng(seed))
    verdicts = rule("dnc", f=2, c=1.5, coordinates=20, repeats=2).screen(
        torch.tensor(np.array(models)), context
    )
    assert passed(verdicts) == kept.tolist()
    assert [v.score for v in verdicts if v.accepted] == pytest.approx(scores[-11:][kept])


@pytest.mark.slow
def test_signguards_cluster_against_scikit_learn():
    from sklearn.cluster import MeanShift, estimate_bandwidth

    for seed in range(12):
        points = np.random.default_rng(seed).normal(0.5, 0.03, (10 + seed, 3))
        points[: seed // 3] += 0.2
        bandwidth = estimate_bandwidth(points, quantile=0.5)
        labels = MeanShift(bandwidth=bandwidth, cluster_all=False).fit(points).labels_
        _, reach, members = largest_cluster(torch.tensor(points))
        assert reach == pytest.approx(bandwidth)
        assert members.tolist() == (labels == np.bincount(labels[labels >= 0]).argmax()).tolist()


def test_signguard_by_hand():
    # Norms of 2, 4, 8, 200 and 4 have the median 4. The last has other signs than the rest.
    updates, own = rows(1, 2, 4, 100, 2)[:, None] * rows(1, 1, -1, -1), rows(5, 5, 5, 5)
    updates[4] = 2
    verdicts, aggregate = rule("signguard", share=1).decide(own + updates, Context(own))
    assert passed(verdicts) == [True, True, True, False, False]
    assert "norm 200 is outside 0.4 to 12" in verdicts[3].reason and "sign" in verdicts[4].reason
    assert_close(aggregate - own, (1 + 2 + 2) / 3 * rows(1, 1, -1, -1))


@pytest.mark.parametrize(
    "kind", ["trimmed-mean", "krum", "multi-krum", "bulyan", "nnm", "ios", "clipped-gossip", "dnc"]
)
def test_f_auto_is_the_number_that_the_context_gives(kind):
    models = torch.tensor(np.random.default_rng(0).normal(size=(11, 6)) * 2.0 ** np.arange(11)[:, None])

    def result(f, told):
        context, defense = Context(models[0], [*"abcdefghijk"], attackers=told), rule(kind, f=f)
        kept = defense.screen(models, context)
        return kept, defense.adjust(models, context).tolist(), defense.aggregate(models, context).tolist()

    assert result("auto", 2) == result(2, None) != result("auto", 1) != result("auto", 0)
    with pytest.raises(ValueError, match="give the Context `attackers`"):
        result("auto", None)


def test_with_f_auto_a_node_takes_nothing_from_senders_that_are_all_poisoned():
    own, models = torch.zeros(2), rows([3, 4], [6, 8]).float()
    context = Context(own, ["a", "b"], at_server=False, attackers=2)
    assert passed(rule("ios", f="auto").screen(models, context)) == [False, False]
    assert_close(rule("clipped-gossip", f="auto").aggregate(models, context), own)
    assert not context.notes
