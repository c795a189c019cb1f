"""audit and the moles, on models that are really trained on the embedded MNIST sample."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import assert_same_bits, mix
from tiny import scenario_in

import waflnet
from waflnet.attacker.attacks.backdoor import Backdoor
from waflnet.attacker.attacks.mole import Mole, MoleBackdoor
from waflnet.attacker.base import View
from waflnet.core.data.partitions import balanced_draw
from waflnet.core.data.sources import load_named
from waflnet.core.data.store import Samples
from waflnet.core.errors import InputError
from waflnet.core.models import build_model
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario import Training
from waflnet.core.tasks.reconstruction import Reconstruction
from waflnet.core.training.step import use_threads
from waflnet.core.training.trainer import Trainer
from waflnet.defense.audit import Audit
from waflnet.defense.audit.doubts import MOST, SIZE
from waflnet.defense.audit.probe import Probe, draw, gains
from waflnet.defense.audit.server import Uploads
from waflnet.defense.base import Context


class Federation:
    """Four clients that have each trained one model further."""

    def __init__(self):
        use_threads(1)
        data = load_named("mnist-sample", {})
        self.train, self.test = data.train, data.test
        self.trainer = self.new_trainer(0)
        self.start = self.trainer.vector()
        self.clean = self.train[balanced_draw(self.train.y, 200, np.random.default_rng(0))]
        self.shards = [self.train[part::4] for part in range(4)]
        self.model = self.fit(self.start, self.train, 2)
        self.updates = [self.fit(self.model, shard) for shard in self.shards]
        #: The same where each client has only some of the classes.
        self.skewed = [self.train[self.train.y % 4 == part][:400] for part in range(4)]
        self.peers = [self.fit(self.model, shard) for shard in self.skewed]

    def new_trainer(self, seed):
        return Trainer.of(
            build_model(Spec(kind="mlp", hidden=32), self.train.shape, 10, seed), Training(), self.train
        )

    def fit(self, model, samples, epochs=1):
        return self.trainer.try_out(model, samples, epochs, 0)

    def loss(self, model):
        return self.trainer.loss(model, self.test)

    def at_server(self, models, audit=None, own=None):
        context = Context(self.model if own is None else own, data=self.clean, trainer=self.trainer)
        return mix([audit or Audit()], models, context)

    def node(self):
        (audit := Audit()).observe_training(self.model, self.peers[0])
        return audit

    def at_node(self, models, audit=None, own=None):
        own = self.peers[0] if own is None else own
        return mix(
            [audit or self.node()],
            models,
            Context(own, at_server=False, data=self.skewed[0], trainer=self.trainer),
        )

    def view(self, at_server):
        victim, honest = (self.model, self.updates) if at_server else (self.peers[0], self.peers[1:])
        return View(
            victim,
            torch.stack(honest),
            at_server=at_server,
            senders=len(honest) + 1,
            data=self.shards[0],
            trainer=self.trainer,
        )


@pytest.fixture(scope="module")
def fed():
    return Federation()


def accepted(outcome):
    return [verdict.accepted for verdict in outcome.verdicts.values()]


def test_honest_models_are_averaged_as_without_a_defense(fed):
    torch.testing.assert_close(fed.at_server(fed.updates).model, torch.stack(fed.updates).mean(0))
    assert min(fed.at_node(fed.peers[1:]).weights.values()) > 0.8  # each has other classes
    torch.testing.assert_close(fed.at_node(fed.peers[2:]).model, (fed.peers[0] + sum(fed.peers[2:])) / 3)


def test_strangers_from_independent_starts_are_averaged_too(fed):
    starts = [fed.new_trainer(seed).vector() for seed in (1, 2, 3)]
    models, audit = [fed.fit(*each) for each in zip(starts, fed.skewed, strict=False)], Audit()
    audit.observe_training(torch.zeros_like(starts[0]), starts[0])
    audit.observe_training(starts[0], models[0])
    torch.testing.assert_close(fed.at_node(models[1:], audit, models[0]).model, torch.stack(models).mean(0))


def test_an_untrained_model_is_no_honest_stranger(fed):
    own, stranger = (fed.fit(fed.new_trainer(part).vector(), fed.skewed[part], 20) for part in (0, 1))
    (audit := Audit()).observe_training(torch.zeros_like(own), own)
    assert accepted(fed.at_node([fed.new_trainer(2).vector(), stranger], audit, own)) == [False, True]


def poisons(fed, own):
    noise = torch.randn(len(own), generator=torch.Generator().manual_seed(0))
    view = View(own, torch.empty(0, len(own)), data=fed.shards[0], trainer=fed.trainer)
    return {
        "random": fed.new_trainer(9).vector(),
        "shrunken": 0.7 * own,
        "noisy": own + 0.005 * noise,
        "reversed": own - 3 * (fed.fit(own, fed.shards[0]) - own),
        "backdoor": Backdoor(scale=5).craft(view),
        "huge": 1e30 * noise,
    }


@pytest.mark.parametrize("at_server", [True, False])
def test_poison_is_refused_with_a_reason_and_leaves_the_honest_mean(fed, at_server):
    own, honest, judge = (
        (fed.model, fed.updates, fed.at_server) if at_server else (fed.peers[0], fed.peers[1:], fed.at_node)
    )
    for name, poison in poisons(fed, own).items():
        outcome = judge([poison, *honest])
        assert accepted(outcome) == [False] + [True] * len(honest), name
        assert outcome.verdicts["0"].reason.startswith("audit: it "), name
        torch.testing.assert_close(outcome.model, judge(honest).model, msg=name)


@pytest.mark.parametrize("is_trained", [False, True])
def test_the_server_finds_one_honest_client_among_three_on_foreign_data(fed, is_trained):
    own, foreign = fed.model if is_trained else fed.start, load_named("fashion-mnist-sample", {}).train
    models = [
        fed.fit(own, samples, 3) for samples in (fed.train[:2000], *(foreign[part::3] for part in range(3)))
    ]
    assert accepted(fed.at_server(models, own=own)) == [True, False, False, False]


def test_a_neighbor_cannot_cancel_an_honest_one(fed):
    assert accepted(fed.at_node([2 * fed.peers[0] - fed.peers[1], fed.peers[1]])) == [False, True]


def test_a_node_that_is_behind_follows_a_better_model_in_limited_steps(fed):
    own = fed.fit(fed.start, fed.skewed[0][:64])
    (audit := Audit()).observe_training(fed.start, own)
    outcome = fed.at_node([fed.model], audit, own)
    assert accepted(outcome) == [True]
    assert 0 < (outcome.model - own).norm() <= SIZE / 2 * (own - fed.start).norm() * 1.001


def test_no_accepted_model_pulls_harder_than_the_limit_however_trusted(fed):
    audit, own = fed.node(), fed.peers[0]
    for _ in range(20):
        audit.unshared = own - fed.model
        fed.at_node([fed.peers[1]], audit)
    audit.unshared = own - fed.model
    outcome = fed.at_node([own.lerp(fed.peers[1], 50)], audit)
    assert outcome.verdicts["0"].reason.startswith("audit: it counts ")
    assert (outcome.model - own).norm() <= SIZE / 2 * (own - fed.model).norm() * 1.001


def test_an_offender_is_remembered_across_a_checkpoint_and_forgiven_in_time(fed):
    first, second = Audit(), Audit()
    for _ in range(5):
        fed.at_server([0.5 * fed.model, *fed.updates[1:]], first)
    second.load_state_dict(first.state_dict())
    history = [accepted(fed.at_server(fed.updates, second))[0] for _ in range(10)]
    assert history == sorted(history)
    assert (history[0], history[-1]) == (False, True)


def test_the_server_takes_back_a_client_whose_classes_the_model_lacks(fed):
    common = fed.train[fed.train.y % 4 != 0]
    own = fed.fit(fed.start, common, 2)
    models = [fed.fit(own, each) for each in (fed.skewed[0], *(common[part::3][:400] for part in range(3)))]
    audit = Audit()
    audit.doubts["0"] = [MOST] * 4, 10
    outcome = fed.at_server(models, audit, own)
    assert outcome.verdicts["0"].reason.endswith(("the aggregate needs it", "passes"))
    assert fed.loss(outcome.model) < 0.9 * fed.loss(torch.stack(models[1:]).mean(0))


def test_a_good_record_does_not_let_a_client_harm_the_aggregate(fed):
    flipped = fed.fit(fed.model, fed.shards[0].relabelled(9 - fed.shards[0].y))
    audit, models = Audit(), [fed.model.lerp(flipped, 0.3), *fed.updates[1:]]
    audit.doubts["0"] = [-MOST] * 4, 10
    outcome = fed.at_server(models, audit)
    assert outcome.verdicts["0"].reason.endswith("the aggregate is better with less of it")
    assert fed.loss(outcome.model) < fed.loss(torch.stack(models).mean(0))


def test_honest_clients_stay_in_long_after_the_model_has_converged(run):
    result = run(
        {
            "seed": 0,
            "rounds": 80,
            "topology": {"kind": "none", "nodes": 8},
            "data": {"name": "mnist-sample", "partition": "iid"},
            "model": {"kind": "mlp", "hidden": 32},
            "training": {"lr": 0.005},
            "server": {"defense": "audit"},
            "evaluate": {"every": 80},
        }
    )
    assert result.summary["detection"]["false_positive_rate"] < 0.01


def test_the_server_measures_a_model_alike_in_any_company(fed):
    broken = torch.full_like(fed.model, 1e30)
    alone, together = (
        Uploads(torch.stack(models), fed.model, fed.trainer, fed.clean).measure([1.0] * len(models))
        for models in (fed.updates[:1], [fed.updates[0], broken, *fed.peers])
    )
    assert together[0] == pytest.approx(alone[0], rel=1e-3)
    assert np.isfinite(together).all()
    assert together[1].change > 1e6 * together[0].change


def test_a_late_model_cannot_hide_behind_the_receivers_last_training(fed):
    """It lacks that training as an honest one does, but builds on the model before it."""
    first, second = fed.peers[0], fed.fit(fed.peers[0], fed.skewed[0])
    noise = torch.randn(len(first), generator=torch.Generator().manual_seed(0))
    late, verdicts = first + noise * ((second - first).norm() / noise.norm()), []
    for age in (0.0, 5.0):
        audit = fed.node()
        context = Context(first, ["h"], at_server=False, data=fed.skewed[0], trainer=fed.trainer)
        context.ages = torch.tensor([age])
        audit.screen(fed.peers[1][None], context)
        audit.observe_training(first, second)
        verdicts += audit.screen(late[None], replace(context, own=second, senders=["m"]))
    assert [each.accepted for each in verdicts] == [True, False]


@pytest.mark.parametrize(("round", "is_accepted"), [(5, True), (100, False)])
def test_a_group_that_has_grown_together_is_open_to_strangers_only_early(fed, round, is_accepted):
    shared, stranger = (fed.fit(fed.new_trainer(seed).vector(), fed.shards[seed], 5) for seed in (1, 2))
    own = fed.fit(shared, fed.shards[1][:200])
    (audit := Audit()).observe_training(torch.zeros_like(shared), shared)
    audit.unshared.zero_()
    audit.observe_training(shared, own)
    context = Context(own, at_server=False, round=round, data=fed.shards[1], trainer=fed.trainer)
    assert accepted(mix([audit], [stranger], context)) == [is_accepted]


def test_a_node_tries_models_on_its_rare_classes_too(fed):
    rows = np.concatenate(
        [np.flatnonzero(fed.train.y == label)[: 2 if label else 300] for label in range(10)]
    )
    drawn = draw(fed.trainer, fed.train[rows], 32, np.random.default_rng(0))
    assert np.bincount(drawn.y).tolist() == [14, *[2] * 9]


def test_a_client_with_more_samples_may_move_farther(fed):
    models = torch.stack(
        [fed.fit(fed.model, fed.train[:1600]), *(fed.fit(fed.model, shard[:200]) for shard in fed.shards)]
    )
    sizes = torch.tensor([1600, 200, 200, 200, 200])
    for samples, is_clipped in ((sizes, False), (sizes.flip(0), True)):
        context = Context(fed.model, data=fed.clean, trainer=fed.trainer, samples=samples)
        assert ("more than training" in Audit().screen(models, context)[0].reason) == is_clipped


def test_gains_are_the_first_order_fall_of_the_loss(fed):
    probe, near = Probe(fed.trainer, fed.clean, fed.model), fed.model.lerp(fed.updates[0], 0.02)
    fall = fed.trainer.loss(fed.model, fed.clean) - fed.trainer.loss(near, fed.clean)
    assert gains(probe.outputs(near) - probe.own, probe.descent(probe.own)).sum() == pytest.approx(
        fall, rel=0.03
    )


@pytest.mark.parametrize("at_server", [True, False])
def test_without_labels_it_still_refuses_and_says_what_it_lacks(fed, at_server):
    data = Samples.of(fed.train.x[:1000])
    trainer = Trainer.of(
        build_model(Spec(kind="autoencoder"), data.shape, 0, 0), Training(), data, Reconstruction()
    )
    start = trainer.vector() if at_server else trainer.try_out(trainer.vector(), data, 3, 0)
    own, *honest = (trainer.try_out(start, data[part::4], 1, 0) for part in range(4))
    audit, own = Audit(), start if at_server else own
    if not at_server:
        audit.observe_training(start, own)
    context = Context(own, at_server=at_server, data=data[::4], trainer=trainer)
    reversed_update = own - (honest[0] - own)
    assert accepted(mix([audit], [-own, reversed_update, *honest], context)) == [
        False,
        False,
        True,
        True,
        True,
    ]
    assert context.notes == ["audit: the task has no labels, so it judges by the weights and the loss alone"]


def test_a_server_without_clean_samples_is_refused_up_front():
    with pytest.raises(InputError, match=r"server\.samples"):
        Audit().check(5, True, 0)


@pytest.mark.parametrize("at_server", [True, False])
def test_the_mole_is_accepted_and_does_harm(fed, at_server):
    view, judge = fed.view(at_server), fed.at_server if at_server else fed.at_node
    outcome = judge([Mole().craft(view), *view.honest])
    assert outcome.weights["0"] > 0.2
    assert fed.loss(outcome.model) > fed.loss(judge([*view.honest]).model)


def test_the_moles_backdoor_is_accepted_and_begins_to_work(fed):
    view, attack = fed.view(True), MoleBackdoor(scale=9)
    outcome, triggered = fed.at_server([attack.craft(view), *view.honest]), attack.probe(fed.test)
    assert outcome.weights["0"] > 0.2
    assert fed.trainer.loss(outcome.model, triggered) < 0.98 * fed.trainer.loss(
        fed.at_server([*view.honest]).model, triggered
    )


def test_audit_through_real_processes(run):
    attacker = {"attack": "rmp", "targets": ["0", "server"]}
    scenario = {
        "topology": {"kind": "line", "nodes": 3},
        "rounds": 4,
        "data": {"partition": "iid"},
        "training": {"init": "shared", "self_epochs": 1},
    }
    result = run(
        scenario | {"gossip": {"defense": "audit"}, "server": {"defense": "audit"}, "attackers": [attacker]}
    )
    assert result.summary["detection"]["false_negative_rate"] == 0
    assert result.summary["detection"]["false_positive_rate"] == 0


@pytest.mark.parametrize("mode", ["lockstep", "async"])
def test_audit_and_the_mole_resume_to_the_same_bits(run, engine, tmp_path, mode):
    scenario = scenario_in(
        tmp_path,
        clock={"mode": mode},
        topology={"kind": "ring", "nodes": 5},
        training={"init": "independent"},
        gossip={"defense": "audit"},
        server={"defense": "audit", "clients": [0, 1, 2], "samples": 20},
        attackers=[{"attack": "mole", "targets": [0, "server"], "samples": 30}],
    )
    begun = run(scenario | {"rounds": 3})
    assert_same_bits(
        waflnet.resume(begun.path, rounds=6, engine=engine, quiet=True, report=False), run(scenario)
    )
