"""Linear layers that skip zeros or use NumPy's BLAS under autograd, against plain PyTorch."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from waflnet.core.data.store import Samples
from waflnet.core.pretrained import huggingface
from waflnet.core.scenario import Training
from waflnet.core.tasks.language_model import LanguageModel
from waflnet.core.training import linear
from waflnet.core.training.swaps import swapped
from waflnet.core.training.trainer import Trainer


@pytest.fixture(autouse=True)
def skipping(monkeypatch):
    """Small layers count too. It lists the batches that skipped their zeros."""
    batches, forward = [], linear.sparse.forward
    monkeypatch.setattr(linear, "FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(linear, "MANY_WEIGHTS", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(linear.sparse, "forward", lambda x, *rest: batches.append(x) or forward(x, *rest))
    torch.manual_seed(0)
    return batches


def pick(options):
    return options[torch.randint(len(options), ())]


def inputs(count, width, level=0.0):
    x = torch.randn(count, width) * (torch.rand(count, width) < 0.15)
    x[0, : width // 2 + 1] = 0
    return x + level


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x) + x @ self[0].weight / 10


def architecture(width):
    layers = []
    for _ in range(pick([1, 2, 3])):
        layers.append(
            nn.Linear(width, width := pick([32, 33, 64, 96, 100, 130]), bias=pick([True, True, False]))
        )
        layers[-1].weight.requires_grad_(pick([True, True, True, False]))
        layers += pick(
            [
                [nn.ReLU(inplace=True), nn.Dropout(0.7)],
                [nn.LeakyReLU(inplace=True)],
                [nn.LayerNorm(width), nn.GELU(), nn.Dropout(0.8)],
                [nn.Dropout(0.7), Residual(nn.Linear(width, width), nn.Tanh())],
            ]
        )
    return nn.Sequential(*layers, nn.Linear(width, 5))


@pytest.mark.parametrize("seed", range(25))
def test_random_architectures_train_as_in_plain_pytorch(seed, skipping):
    torch.manual_seed(seed)
    module, batch = architecture(width := pick([40, 64, 71, 200])), pick([32, 64, 65, 150])
    x = inputs(2 * batch + 3, width, pick([0.0, 0.0, -0.42]))
    samples = Samples.of(x.numpy(), torch.randint(5, (len(x),)).numpy())
    optimizer = pick([{"kind": "sgd", "momentum": 0.9}, {"kind": "sgd", "momentum": 0.9, "dampening": 0.5}])
    vectors = []
    for step in ("autograd", "auto", "auto"):
        assert len(vectors) == 2 or not skipping
        training = Training(step=step, optimizer=optimizer, lr=0.05, batch_size=batch, shuffle=False)
        trainer = Trainer.of(deepcopy(module), training, samples)
        vectors.append(trainer.train(trainer.vector(), samples, 1))
    assert skipping
    assert not any("forward" in vars(part) for part in trainer.module.modules())
    torch.testing.assert_close(vectors[1], vectors[0], atol=2e-6, rtol=0)
    assert torch.equal(vectors[1], vectors[2])


def penalty(layer, x):
    gradients = torch.autograd.grad(
        layer(x.requires_grad_()).sin().sum(), [x, layer.weight], create_graph=True
    )
    return torch.autograd.grad(sum(each.square().sum() for each in gradients), layer.weight)


def several_errors(layer, x):
    return torch.autograd.grad(layer(x), layer.weight, torch.ones(2, 40, 32), is_grads_batched=True)


def tangent(layer, x):
    with torch.autograd.forward_ad.dual_level():
        return torch.autograd.forward_ad.unpack_dual(layer(torch.autograd.forward_ad.make_dual(x, x))).tangent


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "use",
    [
        penalty,
        several_errors,
        tangent,
        lambda layer, x: torch.autograd.grad(layer(x).sum(), [*layer.parameters()]),
        lambda layer, x: torch.func.vmap(layer)(x.expand(2, -1, -1)),
        lambda layer, x: torch.autocast("cpu")(layer)(x),
        lambda layer, x: layer(input=x.T.contiguous().T),
        lambda layer, x: torch.autograd.grad(
            layer(x.view(2, 20, 70).transpose(0, 1)).relu_().sum(), layer.weight
        ),
        lambda layer, x: layer(x.to_sparse()),
        lambda layer, x: layer(x.index_fill(0, torch.tensor(3), torch.nan)),
        lambda layer, x: deepcopy(layer).apply(lambda copy: nn.init.ones_(copy.weight))(x),
    ],
)
@pytest.mark.parametrize("dense", [False, True])
def test_other_uses_of_a_layer_mean_what_they_meant(use, dense):
    layer, x = nn.Linear(70, 32), inputs(40, 70) + dense * torch.randn(40, 70) / 3
    expected = use(layer, x.clone())
    with swapped(linear.linear_swaps(layer)):
        torch.testing.assert_close(use(layer, x), expected, equal_nan=True, atol=1e-3, rtol=1e-4)


@pytest.mark.extras
@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, 2])
def test_gpt2_trains_as_in_plain_pytorch(lora):
    config = {"model_type": "gpt2", "n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 50}
    module = huggingface(0, head="CausalLM", config=config, lora=lora)
    assert {type(part).__name__ for part in linear.linear_swaps(module)} >= {"Conv1D", "NewGELUActivation"}
    samples = Samples.of(torch.randint(50, (12, 16)).numpy())
    fast, plain = (
        Trainer.of(
            deepcopy(module),
            Training(step=step, optimizer="sgd", lr=0.5, batch_size=4),
            samples,
            LanguageModel(),
        )
        for step in ("auto", "autograd")
    )
    torch.testing.assert_close(*(each.train(each.vector(), samples, 1) for each in (fast, plain)))
