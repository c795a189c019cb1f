"""What a training step offers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

import numpy as np
import torch
from threadpoolctl import ThreadpoolController
from torch import Tensor

from waflnet.core.data.store import Samples

#: Is given the present weights, and returns what to add to their gradient. Both are flat vectors.
Correction = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Proximal:
    """The correction μ·(weights − anchor). The compiled update applies it at almost no cost."""

    mu: float
    anchor: Tensor

    def __call__(self, weights: Tensor) -> Tensor:
        return (weights - self.anchor).mul_(self.mu)


@dataclass(frozen=True)
class Shift:
    """A correction that does not depend on the weights. The compiled update applies it too."""

    vector: Tensor

    def __call__(self, weights: Tensor) -> Tensor:
        return self.vector


def as_terms(correction: Correction | None) -> tuple[float, float, Tensor] | None:
    """Pull, keep and offset, if the correction is pull·(keep·weights − offset)."""
    if type(correction) is Proximal:
        return correction.mu, 1, correction.anchor
    return (-1, 0, correction.vector) if type(correction) is Shift else None


class Step(Protocol):
    """Trains and runs a model that is given as a vector. It keeps the optimizer's state between calls."""

    #: Optimizer steps so far.
    updates: int

    def train(
        self, vector: Tensor, batches: Sequence[Samples], correction: Correction | None, share: float
    ) -> Tensor:
        """A new vector, after an optimizer step on each batch, at that share of the learning rate."""

    def predict(self, vector: Tensor, samples: Samples) -> Tensor:
        """The task's predictions, such as logits: a row for each sample."""

    def optimizer_state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


def use_threads(count: int) -> None:
    """A fixed number of threads gives the same bits on any number of cores. Denormals are slow."""
    torch.set_num_threads(count)
    _blas().limit(limits=count)
    for kind in (np.float32, np.float64):
        np.finfo(kind)  # older NumPy finds its limits at first use, and warns if denormals are off by then
    torch.set_flush_denormal(True)


@contextmanager
def one_thread() -> Iterator[None]:
    """As a participant computes, but in the caller's process, which gets its settings back."""
    threads = torch.get_num_threads()
    with _blas().limit(limits=1):
        use_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            torch.set_flush_denormal(False)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
