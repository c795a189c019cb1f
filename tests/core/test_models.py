from copy import deepcopy

import numpy as np
import pytest
import torch
from support import assert_same_bits
from torch import nn
from torch.ao.quantization import PerChannelMinMaxObserver

import waflnet
from waflnet.api import scenario_from
from waflnet.core.data.store import Samples
from waflnet.core.models import build_model, load_weights
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario import Training
from waflnet.core.storage import checkpoint
from waflnet.core.training.optimizers import OPTIMIZERS
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.trainer import Trainer
from waflnet.planning.planner import prepare_run

ZOO = """
import numpy as np
import torch
from torch import nn

torch.manual_seed(0)

class Everything(nn.Module):
    def __init__(self, dtype="float32"):
        super().__init__()
        self.embed, self.lazy, self.norm = nn.Embedding(5, 6), nn.LazyLinear(6), nn.BatchNorm1d(6)
        self.first, self.second, self.frozen = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(6, 6)
        self.second.weight = self.first.weight
        self.frozen.requires_grad_(False)
        self.drop, self.head = nn.Dropout(0.3), nn.Linear(6, 3)
        self.scale = nn.Parameter(torch.tensor(1 + np.random.rand()))
        self.register_buffer("keep", torch.arange(6) > 0)
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("level", torch.tensor(1.0), persistent=False)
        self.temperature = 1.0
        self.register_buffer("nothing", torch.empty(0))
        self.to(getattr(torch, dtype))

    def forward(self, x):
        if self.training:
            self.steps, self.level = self.steps + 1, self.level * 0.99
            self.temperature *= 1.01
        x = self.norm(self.lazy(self.embed(x).flatten(1)))
        x = self.frozen(self.second(self.drop(self.first(x).tanh()))) * self.keep
        return {"logits": self.head(x) * self.scale * self.level / self.temperature}
"""
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(9, 4)).astype(np.float32), np.arange(9) % 3


@pytest.fixture
def zoo(tmp_path):
    """Two nodes whose nine samples end in a batch of one."""
    (tmp_path / "zoo.py").write_text(ZOO)
    x = np.random.default_rng(0).integers(5, size=(18, 4))
    np.savez(tmp_path / "d.npz", x_train=x, y_train=x[:, 0] % 3, x_test=x, y_test=x[:, 0] % 3)

    def scenario(dtype="float32", **training):
        return {
            "topology": {"kind": "line", "nodes": 2},
            "rounds": 4,
            "evaluate": {"every": 2},
            "data": {"file": tmp_path / "d.npz", "partition": "iid"},
            "model": {"kind": f"{tmp_path}/zoo.py:Everything", "dtype": dtype},
            "training": {"batch_size": 4, "lr": 0.01} | training,
        }

    return scenario


@pytest.mark.parametrize(
    ("dtype", "optimizer"),
    [
        ("float32", "adam"),
        ("float16", "adam"),
        ("bfloat16", "rmsprop"),
        ("float64", {"kind": "lbfgs", "max_iter": 2}),
    ],
)
def test_any_state_dict_trains_travels_and_resumes(zoo, run, engine, dtype, optimizer):
    scenario = zoo(dtype, optimizer=optimizer) | {"server": {"defense": "none"}}
    whole, half = run(scenario), run(scenario | {"rounds": 2})
    before = half.models["0"]
    assert_same_bits(whole, waflnet.resume(half.path, rounds=4, engine=engine, quiet=True, report=False))

    state = whole.models["0"]
    assert all(verdict["accepted"] for verdict in whole.verdicts)
    assert state["head.weight"].dtype == getattr(torch, dtype)
    for name in ("embed.weight", "lazy.weight", "first.weight", "norm.running_var", "steps"):
        assert not torch.equal(state[name], before[name]), name
    for name in ("frozen.weight", "keep", "mask"):
        assert torch.equal(state[name], before[name]), name
    assert torch.equal(state["first.weight"], state["second.weight"])
    if dtype != "float64":  # L-BFGS makes several passes for each step
        assert (state["steps"], state["norm.num_batches_tracked"]) == (5 * 3, 5 * 2)


def test_statistics_are_mixed_with_the_weights_and_counters_are_not(zoo, run):
    scenario = zoo(epochs=0, init="independent") | {"rounds": 1}
    a, b = run(scenario | {"gossip": {"rate": 0}}).models.values()
    mixed = run(scenario | {"gossip": {"rate": 0.5}}).models["0"]
    for name in ("norm.running_mean", "norm.running_var", "scale", "second.weight", "lazy.bias"):
        assert not torch.equal(a[name], b[name])
        torch.testing.assert_close(mixed[name], a[name] + 0.5 * (b[name] - a[name]) / 2)
    for name in ("norm.num_batches_tracked", "frozen.weight"):
        assert torch.equal(mixed[name], a[name])
    assert not torch.equal(a["frozen.weight"], b["frozen.weight"]), (
        "the file's own seed must not reach the model"
    )


def test_a_shared_start_covers_numpys_generator(zoo, run):
    a, b = run(zoo(epochs=0, self_epochs=0) | {"rounds": 1}).models.values()
    assert all(torch.equal(a[name], b[name]) for name in a)


class HalfFrozen(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)
        self[1].eval()
        return self


def plain_loop(module, optimizer, epochs):
    def loss_on(rows):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(module(torch.tensor(X[rows])), torch.tensor(Y[rows]))
        loss.backward()
        return loss

    module.train()
    for start in [0, 4, 8] * epochs:
        optimizer.step(lambda start=start: loss_on(slice(start, start + 4)))
    return module.state_dict()


@pytest.mark.parametrize("name", sorted(OPTIMIZERS.table.keys() - {"sparseadam"}))
def test_every_optimizer_equals_a_plain_loop_across_a_checkpoint(name, tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(4, 5, bias=False), nn.Tanh(), nn.Linear(5, 3, bias=False))
    options = {"lbfgs": {"max_iter": 2}, "sgd": {"momentum": 0.9, "nesterov": True}}.get(name, {})
    training = Training(optimizer={"kind": name, **options}, lr=0.01, batch_size=4, shuffle=False)
    first, second = (Trainer.of(deepcopy(module), training, Samples.of(X, Y)) for _ in range(2))
    vector = first.train(first.vector(), Samples.of(X, Y), 1)
    checkpoint.save_tensors(first.state(), tmp_path / "c.pt")
    second.restore(checkpoint.load_tensors(tmp_path / "c.pt"))
    state = second.layout.unflatten(second.train(vector, Samples.of(X, Y), 1))
    optimizer = OPTIMIZERS.find(name)(module.parameters(), lr=0.01, **options)
    torch.testing.assert_close(state, dict(plain_loop(module, optimizer, 2)))


@pytest.mark.parametrize("to_gpu", [True, False])
@pytest.mark.parametrize(("name", "options"), [("adam", {}), ("sgd", {}), ("sgd", {"momentum": 0.9})])
def test_the_optimizers_state_moves_between_devices(name, options, to_gpu, tmp_path):
    """A CPU has the compiled update, and a GPU has `torch.optim`."""
    torch.manual_seed(0)
    module, samples = nn.Sequential(nn.Linear(4, 5), nn.Softsign(), nn.Linear(5, 3)), Samples.of(X, Y)
    training = Training(optimizer={"kind": name, **options}, lr=0.01, batch_size=4, shuffle=False)
    cpu, gpu = (
        Trainer.of(deepcopy(module), training, samples),
        Trainer(deepcopy(module), training, StepChoice()),
    )
    assert cpu.choice.fused
    first, second = (cpu, gpu) if to_gpu else (gpu, cpu)
    vector = first.train(first.vector(), samples, 1)
    checkpoint.save_tensors(first.state(), tmp_path / "c.pt")
    second.restore(checkpoint.load_tensors(tmp_path / "c.pt"))
    state = second.layout.unflatten(second.train(vector, samples, 1))
    optimizer = OPTIMIZERS.find(name)(module.parameters(), lr=0.01, **options)
    torch.testing.assert_close(state, dict(plain_loop(module, optimizer, 2)))


def test_batch_norm_follows_the_models_own_choice_where_torch_can():
    module = HalfFrozen(
        nn.Unflatten(1, (2, 2)), nn.BatchNorm1d(2), nn.BatchNorm1d(2), nn.Flatten(), nn.Linear(4, 3)
    )
    trainer = Trainer(deepcopy(module), Training(optimizer="sgd", batch_size=4, shuffle=False), StepChoice())
    state = trainer.layout.unflatten(trainer.train(trainer.vector(), Samples.of(X, Y), 1))
    torch.testing.assert_close(
        state, dict(plain_loop(module, torch.optim.SGD(module.parameters(), 0.001), 1))
    )


@pytest.mark.parametrize("shape", [(1, 28, 28), (28, 28), (3, 32, 32)])
@pytest.mark.parametrize("kind", ["cnn", "shufflenet_v2_x0_5"])
def test_image_models_fit_the_data(kind, shape):
    assert build_model(Spec(kind=kind), shape, 7, 0).eval()(torch.zeros(2, *shape)).shape == (2, 7)


@pytest.mark.parametrize(
    "wrap",
    [
        dict,
        lambda s: {"epoch": 3, "state_dict": s, "model": {"width": 3}},
        *(lambda s, p=p: {p + k: t for k, t in s.items()} for p in ("module.", "_module.", "_orig_mod.net.")),
    ],
)
def test_weights_as_people_save_them(tmp_path, wrap):
    saved, module = nn.Linear(4, 3), nn.Linear(4, 3)
    torch.save(wrap(saved.state_dict()), tmp_path / "w.pt")
    load_weights(module, tmp_path / "w.pt")
    assert torch.equal(module.weight, saved.weight)
    if wrap is dict:
        load_weights(wrapped := nn.DataParallel(nn.Linear(4, 3)), tmp_path / "w.pt")
        assert torch.equal(wrapped.module.weight.cpu(), saved.weight)


def test_everybody_starts_from_the_weights(run, tmp_path):
    state = build_model(Spec(kind="mlp", hidden=2), (4,), 3, 99).state_dict()
    torch.save(state, tmp_path / "w.pt")
    scenario = {"topology": [[0, 1]], "rounds": 1, "data": ((X, Y), (X, Y))}
    scenario |= {
        "model": {"hidden": 2, "weights": tmp_path / "w.pt"},
        "training": {"epochs": 0, "self_epochs": 0},
    }
    for model in run(scenario).models.values():
        torch.testing.assert_close(model, dict(state), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"model": nn.Linear(5, 3)},
            r"(?s)fails on the data's samples, of shape \(4,\).*cannot be multiplied",
        ),
        ({"model": nn.Linear(4, 1)}, "one score for each of the 3 classes"),
        ({"model": nn.Linear(4, 3).requires_grad_(False)}, "no parameter to train"),
        ({"model": nn.Linear(4, 3, dtype=torch.cfloat)}, "weight is complex"),
        ({"model": nn.Linear(4, 3), "training": {"init": "independent"}}, "always starts with the same"),
        ({"model": nn.Sequential(nn.Linear(4, 3), nn.Softmax(1))}, "ends in a softmax"),
        ({"model": nn.Sequential(nn.Linear(4, 3), PerChannelMinMaxObserver(1))}, "resizes 1.min_val"),
        ({"model": {"hidden": [2, 10**15]}}, "GiB does not fit in memory"),
        ({"weights": {"model": nn.Linear(4, 3).state_dict(), "net": {"a": torch.ones(1)}}}, "model and net"),
        ({"model": "cnn"}, "needs images"),
        ({"model": "resnet81"}, "torchvision classifier"),
        ({"training": {"optimizer": "muon"}}, "training.optimizer: muon: .*2D"),
        ({"training": {"optimizer": "sparseadam"}}, "(?s)first step.*dense gradients"),
        ({"training": {"optimizer": {"kind": "adam", "betas": [2, 0.9]}}}, "Invalid beta"),
        ({"weights": nn.Linear(4, 3)}, r"torch.save\(model.state_dict\(\), file\)"),
        ({"weights": nn.Linear(4, 3).state_dict()}, "does not fit the model"),
    ],
)
def test_what_cannot_work_is_refused_before_the_launch(tmp_path, change, message):
    if "weights" in change:
        torch.save(change["weights"], tmp_path / "w.pt")
        change = {"model": {"weights": tmp_path / "w.pt"}}
    with pytest.raises(waflnet.InputError, match=message):
        prepare_run(scenario_from({"topology": [[0, 1]], "data": ((X, Y), (X, Y))} | change))
