"""The faster convolutions against the same module run by plain autograd."""

import copy
import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models import resnet

from waflnet.core.data.store import Samples
from waflnet.core.models import CNN
from waflnet.core.scenario import Training
from waflnet.core.tasks import Classification
from waflnet.core.training.convolution import rewriting, winograd
from waflnet.core.training.convolution.pooled import PooledConvolution
from waflnet.core.training.convolution.proof import is_transparent
from waflnet.core.training.settings import StepChoice
from waflnet.core.training.step import one_thread
from waflnet.core.training.swaps import find_swaps, gains_by_rewriting, swapped
from waflnet.core.training.trainer import Trainer


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """Counts the calls of the compiled operation."""
    counts, original = Counter(), PooledConvolution.forward

    def counted(*args):
        counts["pooled"] += 1
        return original(*args)

    monkeypatch.setattr(PooledConvolution, "forward", counted)
    torch.manual_seed(0)
    with one_thread():
        yield counts


def faster(module):
    """Also for a model that would gain nothing."""
    swaps = find_swaps(module, StepChoice(convolutions=True, sparse=True))
    return swapped(swaps | {module: partial(rewriting.forward, module)})


def usual(module, x):
    outputs, noise = module(x), torch.Generator().manual_seed(0)
    outputs = outputs if isinstance(outputs, tuple) else [outputs]
    sum((each * torch.randn(each.shape, generator=noise)).sum() for each in outputs).backward()
    return [*outputs, x.grad, *(p.grad for p in module.parameters())]


def agree(module, x, use=usual, tolerance=1e-4):
    """The results, the buffers and the next random number."""
    results, twin = [], copy.deepcopy(module)
    with faster(twin):
        for each in (module, twin):
            torch.manual_seed(1)
            results.append([*use(each, x.clone().requires_grad_()), *each.buffers(), torch.rand(1)])
    sizes = [float(each.detach().nan_to_num(0, 0, 0).abs().max()) for each in results[0] if each is not None]
    for expected, found in zip(*results, strict=True):
        if expected is None or found is None:
            assert expected is found
            continue
        assert type(found) is torch.Tensor
        # A bias before a norm has no gradient but the rounding errors of the others.
        size = float(expected.detach().nan_to_num(0, 0, 0).abs().max()) + 0.1 * max(sizes)
        torch.testing.assert_close(found, expected, rtol=0, atol=tolerance * size, equal_nan=True)
    for layout in (torch.contiguous_format, torch.channels_last)[: results[0][0].ndim // 2]:
        if results[0][0].ndim == 4:
            assert len({each[0].is_contiguous(memory_format=layout) for each in results}) == 1


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        out = self.conv(x)
        out += x
        return out.relu_()


def random_layers(draw, channels):
    def pair(*values):
        return draw.choice([draw.choice(values), (draw.choice(values), draw.choice(values))])

    out = draw.choice([1, 3, 6, 8, 16, 20, 33, 48])
    shape = draw.choice(
        [{"padding": pair(0, 1, 2)}] * 4
        + [{"padding": "same"}, {"padding": pair(0, 1, 3), "stride": pair(1, 2, 3)}, {"dilation": 2}]
        + [{"padding": 1, "padding_mode": "reflect"}, {"groups": np.gcd(out, channels).item()}]
    )
    layers = [nn.Conv2d(channels, out, pair(1, 2, 3, 3, 5, 5), bias=draw.random() < 0.8, **shape)]
    affine, kept = draw.random() < 0.8, draw.random() < 0.8
    norm = nn.BatchNorm2d(out, momentum=draw.choice([0.1, None]), affine=affine, track_running_stats=kept)
    grouped = nn.GroupNorm(draw.choice([1, np.gcd(out, 4).item()]), out, affine=affine)
    for values in (*norm.parameters(), *grouped.parameters(), *[*norm.buffers()][:2]):
        nn.init.uniform_(values, 0.2 if values is norm.running_var else -1, 1.5)
    layers += draw.choice([[]] * 5 + [[norm], [norm], [grouped], [Residual(out)]])
    acts = [nn.ReLU(), nn.ReLU(inplace=True), nn.ReLU(), nn.LeakyReLU(0.1), nn.LeakyReLU(-0.5), nn.Tanh()]
    acts += [nn.GELU(), nn.ELU(), nn.ReLU6(), nn.Hardtanh(-0.2, 0.3), nn.Sigmoid(), nn.Identity()]
    pools = [nn.MaxPool2d(2)] * 5 + [nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(pair(1, 2, 3), pair(1, 2, 3))]
    pools += [nn.MaxPool2d(2, ceil_mode=True), nn.MaxPool2d(2, dilation=2), nn.AvgPool2d(2), nn.Identity()]
    rest = [draw.choice(acts), draw.choice(pools)][:: draw.choice([1, 1, -1])]
    if draw.random() < 0.3:
        rest.insert(draw.randrange(3), draw.choice([nn.Dropout(0.3), nn.Dropout2d(0.3)]))
    return layers + rest, out


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("seeds", [range(120), pytest.param(range(120, 500), marks=pytest.mark.long)])
def test_random_architectures(seeds, calls):
    for seed in seeds:
        draw, layers = random.Random(seed), []
        torch.manual_seed(seed)
        channels = draw.choice([1, 1, 3, 4])
        x = torch.randn(draw.choice([1, 2, 5]), channels, draw.randint(3, 20), draw.randint(3, 20))
        x = draw.choice([x, x, x.to(memory_format=torch.channels_last), x.transpose(2, 3)])
        for _ in range(draw.randint(1, 3)):
            more, channels = random_layers(draw, channels)
            layers += more
        module = nn.Sequential(*layers, draw.choice([nn.Flatten(), nn.Identity()])).train(draw.random() < 0.8)
        assert is_transparent(module)
        try:
            usual(copy.deepcopy(module), x)
        except (RuntimeError, ValueError) as error:  # the image has become too small
            if "inplace" not in str(error):
                with faster(module), pytest.raises(type(error)):
                    usual(module, x)
        else:
            agree(module, x, tolerance=3e-4)
    assert calls["pooled"] > len(seeds) / 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.fc = (
            nn.Conv2d(2, 4, 3, padding=1),
            nn.Conv2d(4, 4, 3, padding=1),
            nn.Linear(16, 3),
        )

    def count(self, x):
        total = 1
        for size in x.size()[1:]:
            total *= size
        return total


def tutorial(self, x):
    x = F.max_pool2d(F.relu(self.a(x)), (2, 2))
    x = F.relu(F.max_pool2d(self.b(x), 2))
    return self.fc(x.view(-1, self.count(x)))


def branches_on_its_data(self, x):
    x = F.max_pool2d(self.a(x).relu(), 2)
    if x.dim() == 4 and x.mean() > 0:
        x = F.dropout(F.max_pool2d(self.b(x), 2), training=self.training)
    return x.view(len(x), -1)


def reads_it_twice(self, x):
    y = torch.relu(self.a(x))
    return self.b(F.max_pool2d(y, 2)).view(len(x), -1), y.view(-1)


def changes_an_alias(self, x):
    y = self.a(x)
    same = F.dropout2d(y, training=False)
    return F.max_pool2d(same.relu_(), 2), y


def writes_through_a_view(self, x):
    y = self.a(x)
    y.view(-1)[::3].zero_()
    return F.max_pool2d(self.b(y), 2)


def drops_a_result(self, x):
    F.max_pool2d(F.dropout2d(self.a(x)), 2)
    return torch.cat([F.max_pool2d(self.a(x), 2), F.avg_pool2d(self.a(x + torch.randn_like(x)), 2)], 1)


def wants_the_indices(self, x):
    y, where = F.max_pool2d(F.relu(self.a(x)), 2, return_indices=True)
    return F.max_unpool2d(y, where, 2)


def asks_for_channels_last(self, x):
    y = F.max_pool2d(self.a(x).contiguous(memory_format=torch.channels_last), 2)
    return self.b(y).permute(0, 2, 3, 1).view(-1, 4)


class Reverse(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x * 1)
    backward = staticmethod(lambda _, gradient: -gradient)


def has_a_function(self, x):
    return F.max_pool2d(Reverse.apply(self.a(x)), 2)


def hooks_a_tensor(self, x):
    y = self.a(x)
    y.register_hook(torch.neg)
    return F.max_pool2d(y, 2)


def keeps_a_tensor(self, x):
    self.kept = self.a(x)
    return F.max_pool2d(self.kept, 2)


def turns_gradients_off(self, x):
    y = self.a(x)
    with torch.no_grad():
        z = self.b(y)
    return F.max_pool2d(y, 2) + F.max_pool2d(z, 2)


def net(forward):
    return type("Net", (Net,), {"forward": forward})()


@pytest.mark.parametrize(
    ("forward", "pooled"),
    [
        *[(tutorial, 2), (branches_on_its_data, 2), (reads_it_twice, 0), (changes_an_alias, 0)],
        *[
            (writes_through_a_view, 1),
            (drops_a_result, 2),
            (wants_the_indices, 0),
            (asks_for_channels_last, 1),
        ],
        *[(each, None) for each in (has_a_function, hooks_a_tensor, keeps_a_tensor, turns_gradients_off)],
    ],
)
def test_models_as_users_write_them(forward, pooled, calls):
    assert is_transparent(net(forward)) == (pooled is not None)
    agree(net(forward), torch.randn(3, 2, 8, 8))
    assert calls["pooled"] == (pooled or 0)


@pytest.mark.parametrize("seed", range(24))
def test_wide_layers_against_float64(seed):
    draw = random.Random(seed)
    inputs, outputs, kernel = draw.choice([16, 32, 48]), draw.choice([32, 48, 64]), draw.choice([3, 5])
    conv = nn.Conv2d(inputs, outputs, kernel, padding=(draw.randrange(kernel), draw.randrange(kernel)))
    after = [nn.Identity(), nn.MaxPool2d(2), nn.BatchNorm2d(outputs), nn.GroupNorm(4, outputs)][seed % 4]
    module, x = nn.Sequential(conv, after), torch.randn(7, inputs, draw.randint(11, 14), draw.randint(11, 14))
    assert winograd.suits(x, conv.weight, conv.stride, conv.padding)
    exact, given = copy.deepcopy(module).double(), [x.double().requires_grad_(), x.requires_grad_()]
    with faster(module):
        expected, found = (usual(each, own) for each, own in zip((exact, module), given, strict=True))
    for one, other in list(zip(expected, found, strict=True))[:3]:
        assert (one - other).norm() < 1e-5 * one.norm()


@pytest.mark.parametrize("kernel", [3, 5])
def test_fewer_products_keep_exact_zeros_and_ties(kernel):
    conv = nn.Conv2d(16, 32, kernel)
    nn.init.zeros_(conv.bias)
    x = torch.randn(8, 16, 1, 1).repeat(1, 1, 16, 16)
    x[:4] = 0
    x[..., :3, :], x[..., -1] = torch.randn(8, 16, 3, 16), torch.randn(8, 16, 16)
    assert winograd.suits(x, conv.weight, conv.stride, conv.padding)
    module = nn.Sequential(conv, nn.ReLU(), nn.MaxPool2d(2))
    agree(module, x)


def test_ties_and_nan_go_where_torch_sends_them():
    module = nn.Sequential(nn.Conv2d(1, 9, 1), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    x = torch.randint(-1, 2, (4, 1, 9, 9)).float()
    agree(module, x)
    x[0, 0, 2:4, 3], x[1, 0, 5, 5] = torch.nan, torch.inf
    agree(module, x, lambda module, x: usual(module, x)[:2])


def penalty(module, x):
    (slope,) = torch.autograd.grad(module(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), list(module.parameters()))


def per_sample(module, x):
    return [torch.vmap(torch.func.grad(lambda row: module(row[None]).sum()))(x)]


def jacobian(module, x):
    return [torch.autograd.functional.jacobian(module, x, vectorize=True).flatten()]


def hooked_later(module, x):
    module(x)
    module.a.register_forward_hook(lambda _, __, out: Reverse.apply(out))
    return usual(module, x)


def frozen(module, x):
    module.a.requires_grad_(False), module.b.bias.requires_grad_(False)
    return usual(module, x.detach())


def doubles(module, x):
    return usual(module.double(), x.double().detach())


def copied(module, x):
    other = copy.deepcopy(module)
    nn.init.ones_(other.b.bias)
    return usual(other, x)


@pytest.mark.parametrize("use", [penalty, per_sample, jacobian, hooked_later, frozen, doubles, copied])
def test_what_a_task_may_do_with_the_model(use):
    agree(net(tutorial), torch.randn(3, 2, 8, 8), use)


@pytest.mark.parametrize("use", [penalty, jacobian])
@pytest.mark.parametrize("training", [False, True])
def test_higher_derivatives_through_norms(use, training):
    first = [nn.Conv2d(2, 16, 1), nn.BatchNorm2d(16), nn.Tanh(), nn.Conv2d(16, 32, 3, padding=1)]
    rest = [nn.GroupNorm(2, 32), nn.ReLU(), nn.MaxPool2d(4), nn.Flatten(), nn.Linear(128, 2)]
    agree(nn.Sequential(*first, *rest).train(training), torch.randn(2, 2, 8, 8), use)


@pytest.mark.parametrize("between", [nn.Flatten(), nn.Identity()])
def test_large_linear_layers_get_real_tensors(between):
    width = 800 if isinstance(between, nn.Flatten) else 5
    module = nn.Sequential(
        nn.Conv2d(1, 32, 1), nn.ReLU(), nn.MaxPool2d(2), between, nn.Linear(width, 2**19 // width)
    )
    agree(module, torch.randn(32 if width > 5 else 1, 1, 10, 10)[..., : 10 if width > 5 else 2, :])


def test_a_returned_image_is_the_one_that_the_graph_holds():
    def forward(self, x):
        y = self.a(x)
        return y, F.max_pool2d(self.b(y), 2), F.max_pool2d(y, 2)

    def use(module, x):
        image, *rest = module(x)
        return [image.view(-1), *torch.autograd.grad(sum(rest).square().sum(), image)]

    agree(net(forward), torch.randn(3, 2, 8, 8), use)


def test_blocks_gain_in_a_model_that_runs_as_written(calls):
    module = nn.Sequential(nn.Sequential(nn.Conv2d(2, 2, 3), nn.MaxPool2d(2)), net(keeps_a_tensor))
    agree(module, torch.randn(3, 2, 12, 12))
    assert calls["pooled"] == 1


def test_a_resnet_whose_images_get_smaller_than_its_kernels():
    def down(channels):
        shortcut = nn.Sequential(resnet.conv1x1(channels, 2 * channels, 2), nn.BatchNorm2d(2 * channels))
        return resnet.BasicBlock(channels, 2 * channels, 2, shortcut), resnet.BasicBlock(*[2 * channels] * 2)

    module = nn.Sequential(nn.Conv2d(3, 16, 3), *down(16), *down(32), *down(64))
    assert is_transparent(module)
    agree(module, torch.randn(16, 3, 10, 10), tolerance=1e-3)


def test_models_that_would_gain_nothing_are_left_alone():
    narrow, pool = nn.Conv2d(3, 6, 5), nn.MaxPool2d(2)
    for layers in ([nn.Linear(3, 3), pool], [narrow, nn.AvgPool2d(2)], [narrow, nn.BatchNorm2d(6), pool]):
        assert not gains_by_rewriting(nn.Sequential(*layers))
    for module in (nn.Sequential(narrow, pool), net(tutorial), nn.Sequential(nn.Conv2d(16, 16, 3))):
        assert gains_by_rewriting(module)


class OwnLoop(Classification):
    def train(self, model, batches, optimizer):
        super().train(model, batches, optimizer)


@pytest.mark.parametrize("task", [None, OwnLoop()])
def test_the_trainer_uses_it_unless_told_not_to(task, calls):
    rng, module, results = np.random.default_rng(0), CNN((1, 12, 12), 3), {}
    samples = Samples.of(rng.integers(0, 256, (50, 1, 12, 12), np.uint8), rng.integers(0, 3, 50))
    for step, expected in (("autograd", 0), ("auto", 2 * (4 + 1))):
        training = Training(step=step, optimizer="sgd", lr=0.1, batch_size=16)
        trainer = Trainer.of(copy.deepcopy(module), training, samples, task)
        vector = trainer.train(trainer.vector(), samples, 1)
        results[step] = vector, trainer.predict(vector, samples)
        assert calls["pooled"] == expected
        assert "forward" not in vars(trainer.module)
    torch.testing.assert_close(results["auto"], results["autograd"])
