"""The accelerated step and the compiled update against torch's autograd and optimizers."""

import copy
import math
from itertools import chain, pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parameters_to_vector

from waflnet.core.data.store import Samples
from waflnet.core.models import MLP
from waflnet.core.scenario import Training
from waflnet.core.tasks import Classification
from waflnet.core.tasks.regression import Regression
from waflnet.core.training.choice import choose_step
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.step import Proximal, Shift
from waflnet.core.training.structure import linear_stack
from waflnet.core.training.trainer import Trainer

OPTIMIZERS = [
    {"kind": "adam", "eps": 1e-4},
    {"kind": "adam", "betas": [0.5, 0.9], "weight_decay": 0.1, "eps": 1e-3},
    {"kind": "adamw", "eps": 1e-4},
    {"kind": "adamw", "weight_decay": 0.5, "eps": 1e-4},
    {"kind": "sgd"},
    {"kind": "sgd", "momentum": 0.5, "nesterov": True},
    {"kind": "sgd", "momentum": 0.9, "weight_decay": 0.01},
]


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    inputs=st.sampled_from([1, 7, 64, 65, 200]),
    hidden=st.lists(st.sampled_from([1, 10, 32, 96, 128, 230]), max_size=3),
    classes=st.integers(2, 40),
    count=st.integers(1, 300),
    batch=st.sampled_from([7, 64, 65, 200]),
    images=st.booleans(),
    optimizer=st.sampled_from(OPTIMIZERS),
    path=st.sampled_from(["sparse", "dense", "update only"]),
    clip=st.sampled_from([None, None, 0.3]),
    term=st.sampled_from([None, "proximal", "shift", "function"]),
)
def test_the_same_mathematics_as_torch(
    inputs, hidden, classes, count, batch, images, optimizer, path, clip, term
):
    rng = np.random.default_rng(count)
    count = count % (3 * batch) + 1  # over many steps, rounding at a ReLU's kink grows in any implementation
    x = (
        rng.integers(0, 256, (count, inputs), np.uint8)
        if images
        else rng.normal(size=(count, inputs)).astype("f4")
    )
    samples = Samples.of(x * (rng.random(x.shape) < 0.4), rng.integers(0, classes, count))
    torch.manual_seed(count)
    module = MLP((inputs,), classes, tuple(hidden))
    oracle = copy.deepcopy(module).double()
    training = Training(optimizer=optimizer, lr=0.003, batch_size=batch, shuffle=False, clip=clip)
    choice = choose_step(module, training, samples)
    assert len(choice.layers) == len(hidden) + 1
    choice.sparse, choice.layers = path == "sparse", [] if path == "update only" else choice.layers
    trainer = Trainer(module, training, choice)
    vector, other = trainer.vector(), torch.randn(trainer.layout.size) / 10
    correction, penalty = {
        None: (None, lambda w: 0),
        "proximal": (Proximal(0.2, other), lambda w: 0.1 * (w - other).square().sum()),
        "shift": (Shift(other), lambda w: w @ other.double()),
        "function": (lambda w: w.sin(), lambda w: -w.cos().sum()),
    }[term]
    vector = trainer.train(trainer.train(vector, samples, 1, correction=correction), samples, 1)

    options = {key: value for key, value in optimizer.items() if key != "kind"}
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}[optimizer["kind"]]
    stepper = kind(oracle.parameters(), lr=0.003, **options)
    x, y = torch.tensor(samples.x).double(), torch.tensor(samples.y)
    for corrected, start in product((True, False), range(0, count, batch)):
        stepper.zero_grad()
        loss = nn.functional.cross_entropy(oracle(x[start : start + batch]), y[start : start + batch])
        (loss + corrected * penalty(parameters_to_vector(oracle.parameters()))).backward()
        nn.utils.clip_grad_norm_(oracle.parameters(), clip or math.inf)
        stepper.step()
    torch.testing.assert_close(vector, trainer.layout.flatten(oracle.state_dict()), atol=2e-5, rtol=0)
    torch.testing.assert_close(
        trainer.predict(vector, samples), oracle(x).detach().float(), atol=2e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("task", "width", "y"),
    [
        (Classification(3, class_weights=[1, 5, 0.5]), 3, np.arange(20) % 3),
        (Classification(3), 3, np.where(np.arange(20) % 4, np.arange(20) % 3, -100)),
        (Classification(2), 1, np.arange(20) % 2),
        (Classification(3), 3, (np.arange(60).reshape(20, 3) % 7 < 3).astype("f4")),
        (Regression(), 1, np.linspace(-1, 1, 20, dtype="f4")),
        (Regression(), 2, np.linspace(-3, 3, 40, dtype="f4").reshape(20, 2)),
        (Regression("huber"), 2, np.linspace(-3, 3, 40, dtype="f4").reshape(20, 2)),
    ],
)
@pytest.mark.parametrize("hidden", [(), (5,), None])
def test_every_built_in_loss_as_in_plain_pytorch(task, width, y, hidden):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Tanh(), nn.Linear(6, width)) if hidden is None else MLP((6,), width, hidden)
    samples = Samples.of(torch.randn(20, 6).relu().numpy(), y)
    fast, plain = (
        Trainer.of(copy.deepcopy(module), Training(step=step, lr=0.01, batch_size=8), samples, task)
        for step in ("auto", "autograd")
    )
    assert bool(fast.choice.layers) == (hidden is not None)
    vector = fast.train(fast.vector(), samples, 2)
    torch.testing.assert_close(vector, plain.train(plain.vector(), samples, 2))
    torch.testing.assert_close(fast.predict(vector, samples), plain.predict(vector, samples))
    assert fast.loss(vector, samples) == pytest.approx(plain.loss(vector, samples))
    if y.min() > -100:
        assert fast.evaluate(vector, samples) == pytest.approx(plain.evaluate(vector, samples), abs=1e-5)


@pytest.mark.parametrize("seed", range(16))
def test_other_activations_as_in_plain_pytorch(seed):
    rng = np.random.default_rng(torch.manual_seed(seed).initial_seed())
    kinds = [nn.ReLU(), nn.LeakyReLU(-0.3), nn.LeakyReLU(0.2, True), nn.ELU(2), nn.GELU(), nn.GELU("tanh")]
    kinds += [nn.SiLU(True), nn.Tanh(), nn.Sigmoid()]
    widths = [70, *rng.choice([1, 9, 32, 100], rng.integers(1, 4)).tolist(), 4]
    layers = [(nn.Linear(*pair), kinds[(seed + 4 * i) % 9]) for i, pair in enumerate(pairwise(widths))]
    module = nn.Sequential(*[*chain(*layers)][:-1])
    x = torch.randn(50, 70) * (torch.rand(50, 70) < rng.choice([0.2, 1]))
    assert_trains_as_plain_pytorch(module, Samples.of(x.numpy(), rng.integers(0, 4, 50)))


def assert_trains_as_plain_pytorch(module, samples):
    fast, plain = (
        Trainer.of(
            copy.deepcopy(module), Training(step=step, optimizer="sgd", lr=0.1, batch_size=16), samples
        )
        for step in ("auto", "autograd")
    )
    assert fast.choice.layers
    assert (
        StepChoice.model_validate_json(fast.choice.model_dump_json()).activations == fast.choice.activations
    )
    vector = fast.train(fast.vector(), samples, 2)
    torch.testing.assert_close(vector, plain.train(plain.vector(), samples, 2))
    torch.testing.assert_close(fast.predict(vector, samples), plain.predict(vector, samples))


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.b(nn.functional.leaky_relu(m.a(x), 0.3, inplace=True)),
        lambda m, x: m.b(nn.functional.elu(m.a(x), alpha=0.5)),
        lambda m, x: m.b(nn.functional.gelu(m.a(x), approximate="tanh")),
        lambda m, x: m.b(nn.functional.silu(m.a(x))),
        lambda m, x: m.b(nn.functional.tanh(m.a(x))),
        lambda m, x: m.b(torch.sigmoid(m.a(x))),
    ],
)
def test_an_activation_may_be_a_function(function):
    torch.manual_seed(0)
    assert_trains_as_plain_pytorch(Forward(function), Samples.of(torch.randn(9, 12).numpy(), np.arange(9)))
    assert linear_stack(Forward(function), (12,)) is None


def test_every_byte_is_read_as_its_quotient():
    pixels = torch.arange(256, dtype=torch.uint8).view(4, 64)
    samples = Samples.of(pixels.numpy(), np.arange(4))
    assert torch.equal(Trainer.of(nn.Linear(64, 4), Training(), samples).batch(samples)[0], pixels / 255)


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.a, self.b, self.function = nn.Linear(12, 12), nn.Linear(12, 12), function

    def forward(self, x):
        return self.function(self, x)


def counting(m, x):
    m.calls = getattr(m, "calls", 0) + 1
    return plain(m, x)


SEEN = []


def hooked(module):
    module.a.register_forward_hook(lambda _, inputs, output: output * 2)
    return module


def plain(m, x):
    return m.b(m.a(x.view(x.size(0), -1)).relu())


def with_frozen_bias(module):
    module.a.bias.requires_grad_(False)
    return module


SAMPLES = Samples.of(np.ones((4, 3, 4), np.float32), np.arange(4))


@pytest.mark.parametrize(
    "module",
    [
        Forward(plain),
        MLP((3, 4), 4, 5),
        Forward(lambda m, x: m.b(nn.functional.relu(m.a(x.reshape(x.shape[0], 12))))),
        nn.Sequential(nn.Flatten(), nn.Linear(12, 5), nn.ReLU(), nn.Linear(5, 4)),
    ],
)
def test_a_stack_is_recognized_however_it_is_written(module):
    assert len(choose_step(module, Training(), SAMPLES).layers) == 2


@pytest.mark.parametrize(
    "module",
    [
        Forward(lambda m, x: m.b(m.a(x.flatten(1)))),
        Forward(lambda m, x: m.b(m.a(x.flatten(1)).sin())),
        Forward(lambda m, x: m.b(m.a(x.flatten(1)).tanh().relu())),
        Forward(lambda m, x: m.b(nn.functional.leaky_relu(m.a(x.flatten(1)), x.size(0)))),
        Forward(lambda m, x: plain(m, x).relu()),
        Forward(lambda m, x: plain(m, x * 2)),
        Forward(lambda m, x: plain(m, x.transpose(1, 2).contiguous())),
        Forward(lambda m, x: plain(m, x) + x.flatten(1)),
        Forward(lambda m, x: m.a(m.a(x.flatten(1)).relu())),
        Forward(lambda m, x: plain(m, x) if x.sum() > 0 else plain(m, -x)),
        Forward(lambda m, x: plain(m, nn.functional.dropout(x) if m.training else x)),
        Forward(lambda m, x: plain(m, x.flip(-1) if m.training and torch.rand(1) < 1e-9 else x)),
        Forward(lambda m, x: plain(m, -x if np.random.rand() < 1e-9 else x)),
        Forward(lambda m, x: SEEN.append(1) or plain(m, x)),
        Forward(lambda m, x: plain(m, -x if isinstance(x, torch.Tensor) else x)),
        Forward(counting),
        hooked(Forward(plain)),
        with_frozen_bias(Forward(plain)),
        Forward(plain).double(),
    ],
)
def test_anything_else_goes_to_autograd(module):
    assert not choose_step(module, Training(), SAMPLES).layers


@pytest.mark.parametrize(
    "optimizer", ["rmsprop", {"kind": "adam", "amsgrad": True}, {"kind": "sgd", "dampening": 0.5}]
)
def test_other_optimizers_go_to_torch(optimizer):
    assert choose_step(Forward(plain), Training(optimizer=optimizer), SAMPLES).fused is None


def test_a_stack_is_recognized_on_any_device_and_a_devices_error_is_not_hidden(monkeypatch):
    assert linear_stack(MLP((3, 4), 4, 5).to("meta"), (3, 4)) == ["fc1", "fc2"]

    def fail(*_):
        raise RuntimeError("CUDA error: no kernel image is available")

    monkeypatch.setattr(nn.functional, "linear", fail)
    with pytest.raises(RuntimeError, match="no kernel image"):
        linear_stack(MLP((3, 4), 4, 5), (3, 4))


class OwnLoop(Classification):
    def train(self, model, batches, optimizer):
        own = torch.optim.SGD(model.parameters(), lr=0.1)
        for batch in batches:
            own.zero_grad()
            self.loss(model, batch).backward()
            own.step()


@pytest.mark.parametrize("path", ["sparse", "dense", "update only", "torch", "own loop"])
def test_a_correction_equals_its_term_in_the_loss(path):
    torch.manual_seed(0)
    module, x, y = MLP((6,), 3, 5), torch.randn(10, 6), torch.arange(10) % 3
    oracle, samples = copy.deepcopy(module), Samples.of(x.numpy(), y.numpy())
    training = Training(optimizer="sgd", lr=0.1, batch_size=5, shuffle=False)
    choice = choose_step(module, training, samples) if path not in ("torch", "own loop") else StepChoice()
    choice.sparse, choice.layers = path == "sparse", [] if path == "update only" else choice.layers
    trainer = Trainer(module, training, choice, OwnLoop() if path == "own loop" else None)
    start = trainer.vector()
    anchor = torch.randn_like(start)
    trained = trainer.train(start, samples, 2, correction=lambda weights: 0.3 * (weights - anchor))

    loss = nn.functional.cross_entropy(oracle(x), y)
    assert trainer.loss(start, samples) == pytest.approx(loss.item())
    sgd = torch.optim.SGD(oracle.parameters(), lr=0.1)
    for rows in [slice(0, 5), slice(5, 10)] * 2:
        sgd.zero_grad()
        proximal = 0.3 / 2 * (parameters_to_vector(oracle.parameters()) - anchor).square().sum()
        (nn.functional.cross_entropy(oracle(x[rows]), y[rows]) + proximal).backward()
        sgd.step()
    torch.testing.assert_close(trained, parameters_to_vector(oracle.parameters()))
    trainer.reset()
    assert trainer.updates == 4
