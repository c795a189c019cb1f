"""Abadi et al., "Deep Learning with Differential Privacy" (2016), with the conventions of Opacus."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from waflnet.core.data.store import Samples
from waflnet.core.privacy.accounting import epsilon
from waflnet.core.privacy.clipping import ghost, one_by_one, trainable
from waflnet.core.scenario.sections.privacy import EPSILON, Privacy
from waflnet.core.seeds import derive, rng, seeded
from waflnet.core.training.autograd import AutogradStep
from waflnet.core.training.batches import batch_count
from waflnet.core.training.step import Correction
from waflnet.core.training.trainer import Trainer


class PrivateTrainer(Trainer):
    """Where an epoch has k batches, each step draws each of the n samples with probability 1/k.

    The optimizer gets (Σ clipped gradients + N(0, (noise·clip)²))/⌊n/k⌋. `try_out` stays without noise.
    """

    def __init__(self, privacy: Privacy, *args: Any) -> None:
        super().__init__(*args)
        self.privacy = privacy
        #: The steps so far, by their sampling rate, which a branch may change.
        self._steps: dict[float, int] = {}

    def train(
        self,
        vector: Tensor,
        samples: Samples,
        epochs: int,
        *seed: object,
        correction: Correction | None = None,
        steps: int | None = None,
    ) -> Tensor:
        seed = (*seed, sum(self._steps.values()))  # an algorithm that trains twice must not reuse noise
        whole, count = batch_count(samples, self.training), self._step_count(epochs, steps)
        count = epochs * whole if count is None or not whole else count
        per_epoch, draws = max(1, whole), rng("poisson", *seed)
        rate, size = 1 / per_epoch, len(samples)
        batches = [samples[draws.choice(size, draws.binomial(size, rate), False)] for _ in range(count)]
        self._steps[rate] = self._steps.get(rate, 0) + count
        assert isinstance(self.step, AutogradStep)
        with seeded(derive("noise", *seed)):
            loop = partial(self._loop, batches, size // per_epoch)
            return self.step.train(vector, batches, correction, self._share, loop)

    def _loop(self, batches: Sequence[Samples], expected: int, optimizer: Any) -> None:
        """An empty batch is a step of noise alone."""
        clip, parameters = self.privacy.clip, trainable(self.module)
        with ghost(self, clip) if self.choice.ghost else nullcontext() as at_once:
            for batch in batches:
                sums = at_once(batch) if at_once and len(batch) > 1 else one_by_one(self, batch, clip)
                for parameter, total in zip(parameters, sums, strict=True):
                    noisy = torch.empty_like(parameter, dtype=total.dtype).normal_(
                        0, self.privacy.noise * clip
                    )
                    parameter.grad = noisy.add_(total).div_(expected).to(parameter.dtype)
                optimizer.step()

    def spent(self) -> dict[str, float]:
        return {EPSILON: epsilon(self.privacy, self._steps)}

    def state(self) -> dict[str, Any]:
        return super().state() | {"private steps": [[*pair] for pair in self._steps.items()]}

    def restore(self, state: dict[str, Any]) -> None:
        super().restore(state)
        self._steps = dict(state["private steps"])
