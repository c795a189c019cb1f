"""Cases whose leakage is known by construction: the labels are random, so a model can only memorize."""

import copy
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from support import assert_same_bits
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import waflnet
from waflnet.analysis.outcome import outcome
from waflnet.api import scenario_from
from waflnet.attacker.attacks.membership_inference import Evidence, MembershipInference
from waflnet.attacker.inference.observer import Observer
from waflnet.core.data.store import Samples
from waflnet.core.runtime.plan import Plan
from waflnet.core.scenario import Training
from waflnet.core.storage.folder import RunFolder
from waflnet.core.training.trainer import Trainer
from waflnet.core.transport.network import Address, Network
from waflnet.engines.remote.bundle import write_bundle
from waflnet.planning.planner import prepare_run

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(1200, 40)).astype("f4"), RNG.integers(4, size=1200)
DATA = ((X[:600], Y[:600]), (X[600:], Y[600:]))
KIND = "membership-inference"
PEERS = {
    "topology": {"kind": "line", "nodes": 3},
    "rounds": 4,
    "evaluate": {"every": 2},
    "data": {"name": DATA, "partition": "iid"},
    "model": {"hidden": 64},
    "training": {"lr": 0.01, "epochs": 10, "self_epochs": 10},
}
STAR = PEERS | {"topology": {"kind": "none", "nodes": 3}, "server": {"defense": "none"}}
ACTIVE = {"kind": KIND, "active": True}


def aucs(done, attacker):
    return {row["node"]: row["auc"] for row in done.summary["membership"] if row["attacker"] == attacker}


def prepared(scenario):
    return prepare_run(scenario_from(scenario))


def test_an_untrained_model_leaks_nothing_although_the_labels_are_skewed(run):
    """Each node has mostly one class, and the model favors class 0: unmatched labels would tell members."""
    model = nn.Linear(40, 4)
    model.bias.data[0] = 5
    done = run(
        PEERS
        | {"model": model, "data": {"name": DATA}, "training": {"epochs": 0, "self_epochs": 0}}
        | {"attackers": {"attack": KIND, "targets": "all"}}
    )
    assert list(aucs(done, "m0").values()) == pytest.approx([0.5] * 3, abs=0.1)


def test_a_listener_finds_what_its_neighbor_memorized_and_changes_nothing(run):
    done = run(PEERS | {"attackers": {"attack": {"kind": KIND, "victims": [0, 2]}, "targets": 0}})
    assert_same_bits(done, run(PEERS), clock=False)
    found = aucs(done, "m0")
    assert found["0"] > 0.85
    assert found["2"] < 0.7  # it is two links further, and known only through node 0's model
    assert [(row["round"], row["node"], row["source"]) for row in done.membership] == [
        (round, node, "0") for round in (2, 4) for node in "02"
    ]
    assert json.loads((done.path / "summary.json").read_bytes())["membership"] == done.membership[2:]
    scores = [row for row in done.table("membership_scores") if row["node"] == "0"]
    assert found["0"] == pytest.approx(
        roc_auc_score(*zip(*((r["member"], r["score"]) for r in scores), strict=True))
    )
    assert f"{found['0']:.3f}" in outcome(done)
    assert not done.detection["poisoned"]


@pytest.mark.parametrize("scenario", [PEERS, STAR])
def test_a_passive_attacker_on_a_vertex_behaves_as_that_node(run, scenario):
    done, benign = run(scenario | {"attackers": {"attack": KIND, "id": 1}}), run(scenario)
    assert all(
        torch.equal(state["fc1.weight"], benign.models[id]["fc1.weight"]) for id, state in done.models.items()
    )
    assert aucs(done, "1").keys() == {"0", "2"}
    assert not done.detection["poisoned"]


def test_the_server_learns_more_than_a_client_and_an_eavesdropper_as_much(run):
    clients = [
        {"attack": KIND, "targets": "server", "samples": 1, "eavesdrop": each} for each in (False, True)
    ]
    done = run(STAR | {"attackers": clients}, overrides={"server.attack": KIND, "server.samples": 0})
    server, client, eavesdropper = (aucs(done, id) for id in ("server", "m0", "m1"))
    assert server == pytest.approx(eavesdropper, abs=0.03)
    assert all(0.6 < client[node] < server[node] for node in "012")
    assert {row["source"] for row in done.membership if row["attacker"] == "m0"} == {"server"}


def test_calibration_tells_an_easy_sample_from_a_member(run):
    """Half of the samples have a label that is easy to see, so a low loss alone says little."""
    easy = RNG.random(1200) < 0.5
    x = np.c_[X, np.eye(4, dtype="f4")[Y] * 6 * easy[:, None]]
    attackers = [{"attack": {"kind": KIND, "score": each}, "targets": 0} for each in ("loss", "calibrated")]
    data = {"name": ((x[:600], Y[:600]), (x[600:], Y[600:])), "partition": "iid"}
    plain, calibrated = run(PEERS | {"data": data, "attackers": attackers}).summary["membership"]
    assert calibrated["auc"] > plain["auc"] + 0.03
    assert calibrated["tpr"] > plain["tpr"] + 0.03


def test_it_ascends_on_the_candidates_and_descends_on_its_own_samples():
    module, candidates, own = (
        nn.Linear(40, 4),
        Samples.of(X[:100], Y[:100]),
        Samples.of(X[100:150], Y[100:150]),
    )
    trainer, expected = Trainer.of(module, Training(), own), copy.deepcopy(module)
    evidence = Evidence(["0"], lambda _: candidates, own, start := trainer.vector(), trainer)
    sent = MembershipInference(active=True, ascent=0.5, steps=2).tamper(start, ["0"], evidence)
    for samples, length in ((candidates[::2], 0.25), (own, -0.25), (candidates[1::2], 0.25), (own, -0.25)):
        loss = nn.functional.cross_entropy(expected(torch.tensor(samples.x)), torch.tensor(samples.y))
        direction = parameters_to_vector(torch.autograd.grad(loss, [*expected.parameters()]))
        moved = parameters_to_vector(expected.parameters()).detach() + length * direction / direction.norm()
        vector_to_parameters(moved, expected.parameters())
    torch.testing.assert_close(sent, moved)
    assert trainer.loss(sent, candidates) > trainer.loss(start, candidates)


def test_an_active_server_learns_more_than_a_passive_one_and_its_control_nothing(run):
    data = {"partition": "iid", "per_node": 200, "local_test": 0.5}
    scenario = {"topology": STAR["topology"], "rounds": 10, "data": data, "training": {"epochs": 10}}
    server = {"defense": "none", "attack": {"kind": KIND, "score": "calibrated"}}
    passive = run(scenario | {"server": server, "control": True})
    active = run(scenario | {"server": server}, overrides={"server.attack.active": True})
    assert np.mean([*aucs(active, "server").values()]) > np.mean([*aucs(passive, "server").values()]) + 0.02
    assert (passive.control.membership, passive.control.metrics) == ([], passive.metrics)


class Confidence(waflnet.MembershipInference):
    def infer(self, model, victim, evidence):
        return evidence.trainer.predict(model, evidence.candidates(victim)).softmax(1).max(1).values


def test_a_fraction_of_the_nodes_infers_with_a_users_score(run):
    line = {"topology": {"kind": "line", "nodes": 7}}
    done = run(PEERS | line | {"attackers": {"attack": Confidence, "fraction": 0.3}})
    assert {row["attacker"] for row in done.membership} == {*done.summary["attackers"]}
    assert all(row["source"] == row["node"] and row["auc"] > 0.7 for row in done.summary["membership"])
    assert all(done.summary["local_updates"][id] for id in done.summary["attackers"])
    assert not done.detection["poisoned"]


def test_only_the_attackers_bundle_has_the_candidates(tmp_path):
    made = prepared(PEERS | {"attackers": {"attack": KIND, "targets": 0, "samples": 5}})
    plan = made.write(RunFolder(tmp_path / "run"))
    Network.create(plan.folder, plan.fingerprint, dict.fromkeys(plan.roles, Address())).save(plan.folder)
    attackers, others = (Plan.open(write_bundle(plan, [id], tmp_path / id)) for id in ("m0", "1"))
    owner = SimpleNamespace(plan=attackers, id="m0", model=None, trainer=None)
    seen = Observer(owner, MembershipInference(), None).evidence.candidates("0")
    assert np.array_equal(seen.x, made.candidates["m0"].samples("0", made.dataset).x)
    assert len(others.dataset.train) == plan.sizes["1"]


@pytest.mark.parametrize(
    "changes",
    [
        {"attackers": [{"attack": ACTIVE | {"score": "calibrated", "epochs": 2}, "targets": ["server", 1]}]},
        {"server": {"defense": "none", "attack": ACTIVE}, "presence": {2: [1, 1]}, "compression": "quantize"},
        {"server": {"defense": "none", "attack": ACTIVE}, "clock": {"mode": "async", "train_seconds": 7}},
    ],
)
@pytest.mark.long
def test_an_active_attack_changes_the_run_and_resumes_to_the_bit(run, engine, changes):
    scenario = STAR | {"training": {"schedule": {"kind": "step", "every": 1, "factor": 0.5}}} | changes
    whole, part = run(scenario), run(scenario | {"rounds": 2})
    resumed = waflnet.resume(part.path, rounds=4, engine=engine, quiet=True, report=False)
    assert_same_bits(whole, resumed)
    assert whole.membership == resumed.membership != []
    assert bool(whole.detection["poisoned"]) == ("attackers" in changes)
    key = "attackers.0" if "attackers" in changes else "server"
    assert run(scenario, overrides={f"{key}.attack.active": False}).metrics != whole.metrics


@pytest.mark.parametrize("more", [{}, {"local_test": 0.3}, {"per_node": 80}])
def test_candidates_are_matched_and_tell_nothing_of_the_truth(more):
    data = {"name": DATA, "partition": "dirichlet"} | more
    made = prepared(PEERS | {"data": data, "attackers": {"attack": KIND, "targets": "all"}})
    (candidates,) = made.candidates.values()
    assert [*candidates.places] == ["0", "1", "2"]
    for victim, place in candidates.places.items():
        samples, member = candidates.samples(victim, made.dataset), candidates.member[place]
        rows = (samples.x[:, None, 0] == X[None, :, 0]).argmax(1)  # found again by their content
        assert len({*rows}) == len(rows)
        assert (rows >= 600).any() != bool(more)  # the test set is the last resort
        assert (np.isin(rows, made.shares[victim][: made.plan.sizes[victim]]) == member).all()
        assert not np.isin(rows, made.shares["m0"]).any()
        assert (samples.y == Y[rows]).all()
        assert sorted(samples.y[member]) == sorted(samples.y[~member])
        assert samples.rows.tolist() == list(range(len(samples.source)))
        assert roc_auc_score(member, samples.rows) == pytest.approx(0.5, abs=0.25)


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 200

    def __getitem__(self, row):
        return {"features": torch.tensor(X[row]) + 0.01 * torch.randn(40), "label": int(Y[row])}


def test_a_dataset_that_augments_needs_held_out_samples(run):
    scenario = PEERS | {"data": {"name": (Noisy(), Noisy()), "partition": "iid"}, "rounds": 1}
    scenario |= {"attackers": {"attack": KIND, "targets": 0, "samples": 1}}
    with pytest.raises(waflnet.InputError, match="training samples are augmented"):
        prepared(scenario)
    assert aucs(run(scenario, overrides={"data.local_test": 0.5}), "m0")["0"] > 0.85


def test_it_works_on_a_regression(run):
    values = RNG.normal(size=1200).astype("f4")
    data = ((X[:600], values[:600]), (X[600:], values[600:]))
    attacker = {"attack": ACTIVE | {"candidates": 100}, "targets": 0}
    assert aucs(run(PEERS | {"task": "regression", "data": data, "attackers": attacker}), "m0")["0"] > 0.8


@pytest.mark.long
def test_a_sweep_has_the_leakage(engine, tmp_path):
    scenario = PEERS | {"attackers": {"attack": KIND, "targets": [0, 1]}}
    result = waflnet.sweep(scenario, {"training.lr": [1e-6, 0.01]}, tmp_path, engine=engine, quiet=True)
    none, much = (row["membership_auc"] for row in result.rows)
    assert none == pytest.approx(0.5, abs=0.08)
    assert much == pytest.approx(np.mean([*aucs(result.run(**{"training.lr": 0.01}), "m0").values()]))
    assert list(result.curves("membership_tpr")[("0.01",)]) == [2, 4]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"server": {"defense": "none", "attack": "sign-flip"}}, "server.attack: the server can only infer"),
        ({"attackers": {"attack": KIND, "id": "server"}}, "server.attack"),
        ({"attackers": {"attack": {"kind": KIND, "victims": 9}, "targets": 0}}, "no honest node '9'"),
        ({"attackers": {"attack": KIND, "targets": 0, "samples": 600}}, "fewer `samples`"),
        (
            {"server": {"defense": "none", "samples": 0, "attack": {"kind": KIND, "score": "calibrated"}}},
            "raise server.samples",
        ),
    ],
)
def test_it_is_refused_with_the_fix(changes, message):
    with pytest.raises(waflnet.InputError, match=message):
        prepared(PEERS | changes)
