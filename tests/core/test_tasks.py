"""Each task and each option of training against a plain PyTorch loop and scikit-learn."""

import runpy
from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.utils import compute_class_weight
from support import ROOT, assert_same_bits
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import waflnet
from waflnet.api import scenario_from
from waflnet.attacker.registry import ATTACKS
from waflnet.core.data.store import Samples
from waflnet.core.models import MLP, build_model
from waflnet.core.runtime.plan import Plan
from waflnet.core.scenario import Training
from waflnet.core.storage import checkpoint
from waflnet.core.storage.folder import RunFolder
from waflnet.core.tasks.registry import build_task
from waflnet.core.training.trainer import Trainer
from waflnet.defense.registry import DEFENSES
from waflnet.planning.planner import prepare_run

RNG = np.random.default_rng(0)
X = torch.tensor(RNG.normal(size=(48, 4)), dtype=torch.float32)
Y, RARE, VALUES, LABELS = X[:, :3].argmax(1), (X[:, 0] > 1).long(), X.sum(1), (X[:, :3] > 0).float()
TOKENS = torch.tensor(RNG.integers(7, size=(48, 5)))
SGD = {"optimizer": "sgd", "lr": 0.1, "batch_size": 16, "shuffle": False}
SCAFFOLD = {"defense": "none", "algorithm": "scaffold"}


def prepared(x, y, **scenario):
    data = TensorDataset(x) if y is None else TensorDataset(x, y)
    base = {"topology": [[0, 1]], "data": {"name": (data, data), "partition": "iid"}, "training": SGD}
    return prepare_run(scenario_from(base | scenario))


def trained(x, y, module, task, loss, **scenario):
    """The metrics after an epoch that must equal a plain loop's, and that loop's model."""
    made, oracle = prepared(x, y, model=module, task=task, **scenario), deepcopy(module)
    plan = made.plan
    trainer = Trainer(module, plan.scenario.training, plan.step, build_task(plan.scenario.task, plan.classes))
    vector, sgd = (
        trainer.train(trainer.vector(), made.dataset.train, 1),
        torch.optim.SGD(oracle.parameters(), 0.1),
    )
    for rows in torch.arange(len(x)).split(16):
        sgd.zero_grad()
        loss(oracle(x[rows]), rows).backward()
        sgd.step()
    torch.testing.assert_close(trainer.layout.unflatten(vector), dict(oracle.state_dict()))
    scores = trainer.evaluate(vector, made.dataset.test)
    scores.pop("confusion", None)
    assert list(scores) == list(plan.metrics)
    assert trainer.loss(vector, made.dataset.test) == pytest.approx(scores["loss"], rel=0.1)
    return scores, oracle(x).detach()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_class_weights_and_metrics():
    weights = torch.tensor(compute_class_weight("balanced", classes=np.arange(3), y=Y.numpy())).float()
    task = {"class_weights": "balanced", "metrics": ["f1", "auc", "mcc", "recall"]}
    scores, out = trained(
        X, Y, nn.Linear(4, 3), task, lambda out, rows: F.cross_entropy(out, Y[rows], weights)
    )
    assert scores == pytest.approx(
        {
            "f1": metrics.f1_score(Y, out.argmax(1), average="macro"),
            "auc": metrics.roc_auc_score(Y, out.softmax(1), multi_class="ovr"),
            "mcc": metrics.matthews_corrcoef(Y, out.argmax(1)),
            "recall": metrics.recall_score(Y, out.argmax(1), average="macro"),
            "accuracy": metrics.accuracy_score(Y, out.argmax(1)),
            "loss": F.cross_entropy(out, Y, weights).item(),
        }
    )


def test_one_logit_on_imbalanced_data_shows_balanced_measures_first():
    def loss(out, rows):
        return F.binary_cross_entropy_with_logits(out[:, 0], RARE[rows].float())

    scores, out = trained(X, RARE, nn.Linear(4, 1), "classification", loss)
    assert list(scores) == ["balanced_accuracy", "f1", "accuracy", "loss"]
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(RARE, out > 0))
    assert scores["f1"] == pytest.approx(metrics.f1_score(RARE, out > 0))


def test_of_two_named_classes_the_rarer_is_the_positive_one():
    data = (X.numpy(), np.where(RARE, "attack", "benign"))
    assert prepared(X, Y, data={"name": (data, data), "partition": "iid"}).plan.scenario.task.positive == 0


class Smoothed(waflnet.Classification):
    def __init__(self, smoothing, **options):
        super().__init__(**options)
        self.smoothing = smoothing

    def loss(self, model, batch):
        return F.cross_entropy(model(batch[0]), batch[1], label_smoothing=self.smoothing)


@pytest.mark.parametrize(("options", "headline"), [({}, "balanced_accuracy"), ({"metrics": "mcc"}, "mcc")])
def test_a_classifier_with_its_own_loss_keeps_the_metrics(options, headline):
    def loss(out, rows):
        return F.cross_entropy(out, RARE[rows], label_smoothing=0.2)

    scores, out = trained(X, RARE, nn.Linear(4, 2), {"kind": Smoothed, "smoothing": 0.2} | options, loss)
    assert next(iter(scores)) == headline
    assert scores["loss"] == pytest.approx(loss(out, slice(None)).item())


def test_multi_label():
    def loss(out, rows):
        return F.binary_cross_entropy_with_logits(out, LABELS[rows], pos_weight=1 / LABELS.mean(0) - 1)

    scores, out = trained(X, LABELS, nn.Linear(4, 3), {"class_weights": "balanced"}, loss)
    assert scores["f1"] == pytest.approx(metrics.f1_score(LABELS, out > 0, average="macro"))


def test_a_class_for_each_position():
    tags = (TOKENS % 3).masked_fill(TOKENS == 6, -100)
    module = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 3))
    scores, out = trained(TOKENS, tags, module, {}, lambda out, rows: F.cross_entropy(out.mT, tags[rows]))
    assert scores["accuracy"] == pytest.approx((out.argmax(2) == tags)[tags >= 0].double().mean().item())


def test_regression_does_not_broadcast():
    scores, out = trained(
        X, VALUES, nn.Linear(4, 1), "regression", lambda out, rows: F.mse_loss(out[:, 0], VALUES[rows])
    )
    errors = out[:, 0] - VALUES
    mse = errors.square().mean().item()
    r2 = 1 - mse / VALUES.var(correction=0).item()
    assert scores == pytest.approx(
        {"rmse": mse**0.5, "mae": errors.abs().mean().item(), "r2": r2, "loss": mse}, 1e-5
    )


@pytest.mark.parametrize("labels", [RARE, None])
def test_reconstruction(labels):
    module = nn.Sequential(nn.Linear(4, 2), nn.Linear(2, 4))
    scores, out = trained(X, labels, module, "reconstruction", lambda out, rows: F.mse_loss(out, X[rows]))
    errors = (out - X).square().mean(1)
    auc = {} if labels is None else {"auc": metrics.roc_auc_score(RARE, errors)}
    assert scores == pytest.approx(auc | {"loss": errors.mean().item()})


@pytest.mark.parametrize("shifted", [False, True])
def test_language_model(shifted):
    def loss(out, rows):
        return F.cross_entropy((out if shifted else out[:, :-1]).mT, TOKENS[rows, 1:])

    x, y = (TOKENS[:, :-1], TOKENS[:, 1:]) if shifted else (TOKENS, None)
    scores, out = trained(x, y, nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7)), "language-model", loss)
    assert scores["perplexity"] == pytest.approx(loss(out, slice(None)).exp().item(), 1e-5)


class Two(nn.Linear):
    def forward(self, tokens, length):
        return super().forward(tokens.float()) / length[:, None]


@pytest.mark.parametrize("model", ["mlp", Two(5, 3)])
def test_a_sample_may_have_several_inputs(model):
    rows = [((tokens, 5), label) for tokens, label in zip(TOKENS, Y, strict=True)]
    loader = DataLoader(rows)
    assert (
        "accuracy"
        in prepared(X, Y, data={"name": (loader, loader), "partition": "iid"}, model=model).plan.metrics
    )


@pytest.mark.parametrize("step", ["accelerated", "fused", "torch"])
@pytest.mark.parametrize("kind", ["cosine", "linear", "step"])
def test_local_steps_schedules_and_clipping_across_a_checkpoint(tmp_path, step, kind):
    module = MLP((4,), 3, 5) if step == "accelerated" else nn.Sequential(nn.Linear(4, 3), nn.Tanh())
    schedule = {"kind": kind, "warmup": 1} | (
        {"every": 2, "factor": 0.5} if kind == "step" else {"rounds": 5}
    )
    options = {"batch_size": 14, "local_steps": 2, "drop_last": True, "clip": 0.3, "schedule": schedule}
    training = Training(**SGD | options, step="autograd" if step == "torch" else "auto")
    samples, oracle = Samples.of(X, Y), deepcopy(module)
    sgd, schedules = torch.optim.SGD(oracle.parameters(), 0.1), torch.optim.lr_scheduler
    falling = {
        "cosine": lambda: schedules.CosineAnnealingLR(sgd, 4),
        "linear": lambda: schedules.LinearLR(sgd, 1, 0, 4),
        "step": lambda: schedules.StepLR(sgd, 2, 0.5),
    }[kind]
    scheduler = schedules.SequentialLR(sgd, [schedules.ConstantLR(sgd, 0.5, 1), falling()], [1])
    batches = iter(list(DataLoader(TensorDataset(X, Y), 14, drop_last=True)) * 4)
    vector = Trainer.of(module, training, samples).vector()
    for round in range(1, 6):
        trainer = Trainer.of(deepcopy(module), training, samples)
        assert bool(trainer.choice.layers) == (step == "accelerated")
        if round > 1:
            trainer.restore(checkpoint.load_tensors(tmp_path / "c.pt"))
        trainer.round = round
        vector = trainer.train(vector, samples, 1, round)
        checkpoint.save_tensors(trainer.state(), tmp_path / "c.pt")
        for x, y in (next(batches), next(batches)):
            sgd.zero_grad()
            F.cross_entropy(oracle(x), y).backward()
            nn.utils.clip_grad_norm_(oracle.parameters(), 0.3)
            sgd.step()
        assert trainer.lr == pytest.approx(scheduler.get_last_lr()[0])
        scheduler.step()
    torch.testing.assert_close(trainer.layout.unflatten(vector), dict(oracle.state_dict()))


def test_local_steps_see_every_sample_once_before_any_twice():
    seen = []

    class Watching(waflnet.Task):
        def train(self, model, batches, optimizer):
            seen.extend(number for _, numbers in batches for number in numbers.tolist())

    trainer = Trainer.of(
        nn.Linear(4, 3), Training(batch_size=10), rows := Samples.of(X, range(48)), Watching()
    )
    for call in range(5):
        trainer.train(trainer.vector(), rows, 1, call, steps=2)
    assert sorted(seen[:48]) == sorted(seen[48:]) == list(range(48))
    assert seen[:48] != seen[48:]


class Denoise(waflnet.Task):
    batches = 0

    def loss(self, model, batch):
        self.batches += model.training
        return (model(batch[0] + torch.randn_like(batch[0]) / self.batches) - batch[0]).square().mean()

    def evaluate(self, model, batches):
        return {"worst_error": max((model(x) - x).abs().max() for x, _ in batches)}


def test_a_users_task_with_local_tensors_resumes_to_the_bit(run, engine):
    data = (X.numpy(), Y.numpy())
    scenario = {
        "topology": [[0, 1]],
        "rounds": 3,
        "evaluate": {"every": 1},
        "task": Denoise,
        "data": {"name": (data, data), "partition": "iid", "local_test": 0.25},
        "model": nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 4)),
        "training": {"batch_size": 4, "local_steps": 2, "local": ["BatchNorm*", "2.bias"]},
        "server": {"defense": "none"},
    }
    whole, part = run(scenario), run(scenario | {"rounds": 1})
    assert_same_bits(whole, waflnet.resume(part.path, rounds=3, engine=engine, quiet=True, report=False))
    last = {row["node"]: row for row in whole.metrics}
    assert 0 < last["0"]["local_worst_error"] <= last["0"]["worst_error"]
    node, server = whole.models["0"], whole.models["server"]
    start = scenario["model"].state_dict()
    for name in ("0.weight", "1.weight", "1.running_mean", "2.bias", "2.weight"):
        assert not torch.equal(node[name], start[name])
        assert torch.equal(server[name], start[name]) == (name not in ("0.weight", "2.weight")), name


class Squeezing(nn.Linear):
    def forward(self, x):
        return super().forward(x.squeeze())


class Clashing(Denoise):
    def evaluate(self, model, batches):
        return {"time": 1}


class NoMean(waflnet.Task):
    def loss(self, model, batch):
        return model(batch[0]).square()


class NoLoss(waflnet.Task):
    evaluate = Denoise.evaluate

    def train(self, model, batches, optimizer):
        pass


class ByHand(Denoise):
    def train(self, model, batches, optimizer):
        pass


@pytest.mark.parametrize(
    ("y", "change", "message"),
    [
        (Y, {"model": Squeezing(4, 3), "training": {"batch_size": 23}}, "drop_last: true"),
        (RARE, {"model": nn.Sequential(nn.Linear(4, 1), nn.Sigmoid(), nn.Flatten(0))}, "ends in a sigmoid"),
        (Y, {"task": {"class_weights": [1, 2]}}, "one for each of the 3 classes"),
        (Y, {"task": {"metrics": "f2"}}, "metrics: .*'f1'"),
        (Y, {"task": {"positive": "cat"}}, "no class 'cat'"),
        (Y, {"task": "reconstruction"}, "model: autoencoder"),
        (Y, {"task": "language-model"}, "mlp is no language model"),
        (Y, {"task": "language-model", "model": nn.Linear(4, 3)}, "rows of tokens"),
        (Y, {"task": waflnet.Task}, "needs a method loss"),
        (Y, {"task": NoMean}, "the batch's mean as a tensor"),
        (Y, {"task": Clashing}, "column 'time'"),
        (Y, {"task": ByHand, "model": nn.Linear(4, 4), "training": {"clip": 1}}, "takes none"),
        (Y, {"task": ByHand, "model": nn.Linear(4, 4), "server": SCAFFOLD}, "task's own `train`"),
        (Y, {"task": NoLoss, "model": nn.Linear(4, 4), "gossip": {"defense": "ubar"}}, "compares losses"),
        (Y, {"training": {"local": "fc3"}}, "no tensor in 'fc3'"),
        (Y, {"training": {"local": "*"}}, "nothing is left to send"),
        (Y, {"training": {"epochs": 2, "local_steps": 2}}, "keep one of the two"),
        (Y, {"training": {"schedule": {"kind": "cosine", "rounds": 5}}}, "ends with round 5"),
        (Y, {"training": {"schedule": "step"}}, "how many rounds lie between"),
        (Y, {"training": {"schedule": {"every": 5}}}, "go with `kind: step`"),
        (Y, {"training": {"schedule": {"final": 0.5}}}, "go with `kind: cosine`"),
        (VALUES, {"task": "regression", "model": nn.Linear(4, 2)}, r"must give the shape \(2,\)"),
        (
            VALUES,
            {
                "task": "regression",
                "attackers": {"attack": {"kind": "mole", "classes": [0, 1]}, "targets": 0},
            },
            "mole needs a class for each",
        ),
        (
            VALUES,
            {"task": "regression", "attackers": {"attack": "label-flip", "targets": 0}},
            "label-flip needs a class",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(y, change, message):
    with pytest.raises(waflnet.InputError, match=message):
        prepared(X, y, **change)


def test_a_schedule_that_has_ended_cannot_be_resumed_past_its_end(run, engine):
    data = (X.numpy(), Y.numpy())
    done = run({"topology": [[0, 1]], "rounds": 1, "data": (data, data), "training": {"schedule": "cosine"}})
    with pytest.raises(waflnet.InputError, match="ends with round 1, before round 2"):
        waflnet.resume(done.path, rounds=2, engine=engine, quiet=True, report=False)


def test_a_last_batch_of_one_is_found_after_the_local_test_is_held_out():
    data = {"name": (TensorDataset(X, Y),) * 2, "partition": "iid", "local_test": 0.25}
    with pytest.raises(waflnet.InputError, match="drop_last: true"):
        prepared(X, Y, data=data, model=Squeezing(4, 3), training={"batch_size": 17})


def test_drop_last_is_a_fix_that_works():
    assert prepared(X, Y, model=Squeezing(4, 3), training={"batch_size": 23, "drop_last": True})


def test_all_attacks_and_defenses_that_need_no_labels_work_on_a_regression(run):
    def label_free(registry):
        return [name for name in registry.table if not registry.find(name).needs_labels]

    data = (X.numpy(), VALUES.numpy())
    scenario = {"topology": [[0, 1], [1, 2]], "rounds": 2, "task": "regression", "data": (data, data)}
    scenario |= {"model": {"hidden": 4}, "server": {"defense": "none", "samples": 8}}
    attackers = [{"attack": name, "targets": "server", "eavesdrop": True} for name in label_free(ATTACKS)]
    done = run(scenario | {"attackers": attackers})
    heard_of = {verdict["sender"] for verdict in done.verdicts} | {*done.plan.passive}
    assert len(heard_of - {*done.plan.nodes}) == len(attackers) > 5
    with_samples = [name for name in label_free(DEFENSES) if DEFENSES.find(name).uses_samples]
    assert "fltrust" in with_samples
    for name in with_samples:
        done = run(scenario | {"server": {"defense": name, "samples": 20}})
        assert np.isfinite(done.summary["metrics"]["rmse"]["server"])


def alone(run, name, **overrides):
    """An example on one node, with what a plain loop needs to repeat it."""
    changes = ["topology={kind: line, nodes: 1}", "rounds=2", "training.shuffle=false", "data.per_node=96"]
    done = run(ROOT / "examples" / name, overrides=[*changes, *(f"{k}={v}" for k, v in overrides.items())])
    plan = Plan.open(RunFolder(done.path))
    module = build_model(plan.scenario.model, plan.shape, plan.classes, plan.scenario.init_seed("0"))
    return done, module, plan


def test_the_autoencoder_example_equals_a_plain_loop(run):
    done, module, plan = alone(run, "20-autoencoder.yaml", **{"training.optimizer": "sgd", "training.lr": 1})
    sgd = torch.optim.SGD(module.parameters(), 1)
    for x, y in list(DataLoader(TensorDataset(*plan.samples("0").batch()), 64)) * 3:
        sgd.zero_grad()
        F.mse_loss(module(x[y != 0]), x[y != 0]).backward()
        sgd.step()
    torch.testing.assert_close(done.models["0"], dict(module.state_dict()))
    x, y = plan.dataset.test.batch()
    errors = (module(x) - x).detach().square().flatten(1).mean(1)
    assert done.metrics[-1]["auc"] == pytest.approx(metrics.roc_auc_score(y == 0, errors), abs=1e-4)


def test_the_regression_example_equals_a_plain_loop(run):
    done, module, plan = alone(run, "21-regression.yaml", **{"training.self_epochs": 0})
    sgd = torch.optim.SGD(module.parameters(), 0.05)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 2)
    batches = list(DataLoader(TensorDataset(*plan.samples("0").batch()), 16)) * 2
    for round in range(2):
        for x, y in batches[4 * round : 4 * round + 4]:
            sgd.zero_grad()
            F.mse_loss(module(x)[:, 0], y).backward()
            nn.utils.clip_grad_norm_(module.parameters(), 1)
            sgd.step()
        cosine.step()
    torch.testing.assert_close(done.models["0"], dict(module.state_dict()))
    x, y = plan.local_test("0").batch()
    assert done.metrics[-1]["local_mae"] == pytest.approx(F.l1_loss(module(x)[:, 0], y).item(), 1e-4)


def test_the_flower_example_equals_its_own_loops(run):
    done, module, plan = alone(run, "22-own-task.yaml")
    task = runpy.run_path(ROOT / "examples/flower/task.py")
    train, test = task["load_data"](0, 1)
    own = DataLoader([train.dataset[row] for row in plan.samples("0").rows], 16)
    for _ in range(3):
        task["train"](module, own, 1, 0.05, "cpu")
    torch.testing.assert_close(done.models["0"], dict(module.state_dict()))
    assert [done.metrics[-1][name] for name in ("loss", "accuracy")] == pytest.approx(
        task["test"](module, test, "cpu")
    )
    assert len([line for line in (ROOT / "examples/flower/glue.py").read_text().splitlines() if line]) <= 10
