"""A user's model and optimizer do here what they do in a plain PyTorch loop."""

import csv
from copy import deepcopy

import numpy as np
import pytest
import torch
from support import assert_same_bits
from torch import nn
from torch.nn.functional import cross_entropy

import waflnet
from waflnet.core.data.store import Samples
from waflnet.core.layout import Layout
from waflnet.core.scenario import Training
from waflnet.core.storage import checkpoint
from waflnet.core.tasks import Classification
from waflnet.core.training.trainer import Trainer

X = torch.randn(8, 4, generator=torch.Generator().manual_seed(0))
Y = torch.arange(8) % 3


def same_as_a_plain_loop(tmp_path, make, optimizer=torch.optim.SGD, x=X, logits=lambda out: out, task=None):
    """Two epochs, with a checkpoint and a throwaway training between them."""
    torch.manual_seed(0)
    training = Training(optimizer=optimizer, lr=0.1, batch_size=4, shuffle=False)
    samples, start = Samples.of(x.numpy(), Y.numpy()), make().state_dict()
    *modules, oracle = (make() for _ in range(3))
    for module in (*modules, oracle):
        module.load_state_dict(start)
    first, second = (Trainer.of(module, training, samples, task or Classification(3)) for module in modules)
    vector = first.train(first.vector(), samples, 1)
    first.try_out(vector, samples, 1)
    checkpoint.save_tensors(first.state(), tmp_path / "c.pt")
    second.restore(checkpoint.load_tensors(tmp_path / "c.pt"))
    stepper = optimizer(oracle.parameters(), lr=0.1)
    for rows in [slice(0, 4), slice(4, 8)] * 2:
        stepper.zero_grad()
        cross_entropy(logits(oracle(x[rows])), Y[rows]).backward()
        stepper.step()
    trained, rounding = first.train(vector, samples, 1), 2e-7 if first.choice.fused else 0
    assert torch.equal(trained, second.train(vector, samples, 1))
    torch.testing.assert_close(
        first.layout.unflatten(trained), dict(oracle.state_dict()), rtol=0, atol=rounding
    )
    assert first.updates == second.updates == 4


class Clipping(torch.optim.SGD):
    def step(self, closure=None):
        nn.utils.clip_grad_value_(self.param_groups[0]["params"], 0.01)
        return super().step(closure)


class Decaying(torch.optim.SGD):
    count = 0

    def step(self):
        super().step()
        self.count += 1
        self.param_groups[0]["lr"] *= 1 - 0.1 * self.count


class Lookahead(torch.optim.Optimizer):
    def __init__(self, params, lr):
        self.inner = torch.optim.SGD(params, lr=lr, momentum=0.9)
        super().__init__(self.inner.param_groups, {})
        self.slow = {p: p.detach().clone() for p in self.param_groups[0]["params"]}

    @torch.no_grad()
    def step(self):
        self.inner.step()
        for parameter, slow in self.slow.items():
            parameter.copy_(slow.lerp_(parameter, 0.5))


@pytest.mark.parametrize("optimizer", [Clipping, Decaying, Lookahead])
def test_an_optimizer_sees_the_gradients_and_keeps_all_its_state(tmp_path, optimizer):
    same_as_a_plain_loop(tmp_path, lambda: nn.Linear(4, 3), optimizer)


@pytest.mark.extras
@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_opacus(tmp_path):
    from opacus import GradSampleModule
    from opacus.optimizers import DPOptimizer

    def private(params, lr):
        sgd = torch.optim.SGD(params, lr=lr, momentum=0.5)
        return DPOptimizer(sgd, noise_multiplier=0.0, max_grad_norm=0.1, expected_batch_size=4)

    same_as_a_plain_loop(tmp_path, lambda: GradSampleModule(nn.Linear(4, 3)), private)


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.function, self.history = nn.Linear(4, 4), nn.Linear(4, 3), function, []

    def forward(self, x):
        return self.function(self, x)


def warming_up(net, x):
    net.history.append(len(x))
    return net.b(net.a(x).relu()) * len(net.history)


def test_a_models_own_attributes_last(tmp_path):
    same_as_a_plain_loop(tmp_path, lambda: Net(warming_up))


@pytest.mark.parametrize(
    ("function", "key", "output"),
    [
        (lambda m, x: (m.a(x), m.b(x)), 1, None),
        (lambda m, x: {"features": m.a(x), "prediction": m.b(x)}, "prediction", None),
        (lambda m, x: (m.a(x)[:, :3], m.b(x)), 1, 1),
    ],
)
def test_the_item_that_fits_the_classes_is_trained(tmp_path, function, key, output):
    task = Classification(3, output)
    same_as_a_plain_loop(tmp_path, lambda: Net(function), logits=lambda out: out[key], task=task)
    if output:
        with pytest.raises(waflnet.InputError, match=r"0: \(8, 3\), 1: \(8, 3\).*output:"):
            Classification(3).loss(Net(function), (X, Y))


def test_integers_reach_a_model_as_they_are_unless_it_needs_floats(tmp_path):
    tokens = (X > 0).long() + Y[:, None]
    one_hot = Net(lambda m, x: m.b(nn.functional.one_hot(x, 4).float().mean(1)))
    same_as_a_plain_loop(tmp_path, lambda: deepcopy(one_hot), x=tokens)
    trainer = Trainer.of(module := nn.Linear(4, 3), Training(step="autograd"), rows := Samples.of(tokens, Y))
    assert torch.equal(trainer.predict(trainer.vector(), rows), module(tokens.float()))


def backbone():
    module = nn.Sequential(nn.Linear(4, 20_000), nn.AdaptiveAvgPool1d(4), nn.BatchNorm1d(4), nn.Linear(4, 3))
    module[0].requires_grad_(False)
    return module


def test_only_what_is_mixed_travels_but_a_whole_model_fits_too():
    layout = Layout(module := backbone())
    whole = module.state_dict()
    sent = layout.tensors(layout.flatten(whole))
    assert whole.keys() - sent.keys() == {"0.weight", "0.bias", "2.num_batches_tracked"}
    assert layout.tensors(whole).keys() == sent.keys()
    assert layout.misfit(sent) is layout.misfit(whole) is None
    assert "0.bias has shape" in layout.misfit(layout.tensors(whole | {"0.bias": torch.ones(1)}))
    assert "1 unknown" in layout.misfit(sent | {"more": torch.ones(1)})


class Teacher(nn.Module):
    """One frozen layer stays as it is, and the other follows the student, as in BYOL."""

    def __init__(self):
        super().__init__()
        self.student, self.teacher = backbone(), nn.Linear(4, 3).requires_grad_(False)

    def forward(self, x):
        if self.training:
            self.teacher.weight.data.lerp_(self.student[3].weight.data, 0.1)
        return self.student(x) + self.teacher(x)


def test_frozen_weights_are_stored_once_unless_the_model_changes_them(run, engine):
    data = (X.numpy(), np.asarray(Y))
    scenario = {"topology": [[0, 1]], "data": (data, data), "model": Teacher, "rounds": 2}
    scenario["evaluate"] = {"every": 1}
    whole, half = run(scenario), run(scenario | {"rounds": 1})
    before = half.models["0"]
    assert_same_bits(whole, waflnet.resume(half.path, rounds=2, engine=engine, quiet=True, report=False))
    Teacher().load_state_dict(state := whole.models["0"])
    assert torch.equal(state["student.0.weight"], before["student.0.weight"])
    assert not torch.equal(state["teacher.weight"], before["teacher.weight"])
    frozen = state["student.0.weight"].nbytes
    assert [file.name for file in whole.path.rglob("*.pt") if file.stat().st_size > frozen] == ["frozen.pt"]
    traffic = csv.DictReader((whole.path / "traffic.csv").read_text().splitlines())
    assert 0 < max(int(row["bytes_sent"]) for row in traffic) < frozen / 100
