"""What a fork server loads before it forks, so that it exists once in memory and costs its time once."""

import gc
import io
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module

import numpy as np
import torch

from waflnet.core.data.store import Samples
from waflnet.core.errors import InputError
from waflnet.core.libc import glibc
from waflnet.core.models import MODELS, build_model
from waflnet.core.plugins.imports import settle_modules
from waflnet.core.plugins.registry import Spec
from waflnet.core.pretrained import import_libraries
from waflnet.core.runtime.plan import Plan, versions
from waflnet.core.scenario import Training
from waflnet.core.scenario.specs import specs_of
from waflnet.core.tasks.registry import build_task
from waflnet.core.training.step import use_threads
from waflnet.core.training.trainer import Trainer
from waflnet.engines.host.channel import START
from waflnet.planning.registries import registry_at


def preload(plan: Plan | None = None) -> None:
    if START == "fork":
        import_module("waflnet.core.training.stack")
        if plan:
            _load_kinds(plan)
        use_threads(1)
        _warm_up()
        settle_modules()
        sys._clear_type_cache()  # a child that replaced an entry would write to the page of its name
        gc.freeze()  # the collector would write to every page that it visits
    gc.enable()


def _load_kinds(plan: Plan) -> None:
    """The built-in ones. A user's code runs in participants alone."""
    if not plan.step.fused:
        import_module("torch._dynamo")  # every torch optimizer imports it
    if plan.step.sparse:
        import_module("waflnet.core.training.linear")
    if plan.step.convolutions:
        import_module("waflnet.core.training.convolution.rewriting")
    if ":" not in plan.scenario.model.kind:
        MODELS.find(plan.scenario.model.kind)
    if ":" not in plan.scenario.task.kind:
        build_task(plan.scenario.task, plan.classes)  # its metrics may need scikit-learn
    for key, spec in specs_of(plan.scenario):
        if (kinds := registry_at(key)).table.get(spec.kind):
            with suppress(InputError):  # the participants say what is wrong
                kinds.checked(spec)
        if spec.kind in ("median", "trimmed-mean", "bulyan"):
            import_module("waflnet.defense.common.ranks").mean_of_ranks(torch.ones(1, 1), torch.ones(1), 1)
        if spec.kind == "dsgd":
            import_module("waflnet.core.training.momentum").momentum_step(*torch.ones(3, 2), 0.5, 1)
        if spec.kind == "flame":
            import_module("scipy.cluster.hierarchy")
    if plan.scenario.privacy:
        import_module("waflnet.core.privacy.trainer")
        import_module("torch.fx.experimental.symbolic_shapes")  # its backward pass does, with SymPy
    import_libraries(plan.imports)


@cache
def _warm_up() -> None:
    """A first call imports modules and fills caches, which every child would otherwise hold for itself."""
    for name in ("filelock", "encodings.idna", "waflnet.defense.plain"):
        import_module(name)
    versions()
    glibc()
    samples = Samples.of(np.zeros((2, 4), np.uint8), np.arange(2))
    trainer = Trainer.of(
        build_model(Spec.model_validate({"kind": "mlp", "hidden": 2}), samples.shape, 2, 0),
        Training(),
        samples,
    )
    trainer.evaluate(trainer.train(trainer.vector(), samples, 1), samples)
    torch.save(trainer.state(), io.BytesIO())
    np.save(file := io.BytesIO(), samples.y)
    np.load(io.BytesIO(file.getvalue()))
