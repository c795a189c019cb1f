"""Which samples form each batch, and the tensors that a task gets for them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waflnet.core.data.store import Array, Samples
from waflnet.core.scenario import Training
from waflnet.core.seeds import derive, rng


@dataclass
class Batches:
    """What a task iterates over. As with a `DataLoader`, it can do so again, and ask for lengths."""

    _parts: Sequence[Samples]
    _collate: Callable[[Samples], Any]
    _through: Callable[[Iterable[Samples]], Iterator[Samples]] = iter

    def __iter__(self) -> Iterator[Any]:
        return map(self._collate, self._through(self._parts))

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def batch_size(self) -> int:
        return max(map(len, self._parts), default=0)

    @property
    def dataset(self) -> range:
        """For `len(batches.dataset)`, the number of samples."""
        return range(sum(map(len, self._parts)))


def split(samples: Samples, size: int) -> list[Samples]:
    return [samples[start : start + size] for start in range(0, len(samples), size)]


def batch_count(samples: Samples, training: Training) -> int:
    """Of one pass."""
    whole, rest = divmod(len(samples), training.batch_size)
    return whole + bool(rest and not (whole and training.drop_last))


def one_pass(samples: Samples, training: Training, order: np.random.Generator) -> list[Samples]:
    ordered = samples[order.permutation(len(samples))] if training.shuffle else samples
    return split(ordered, training.batch_size)[: batch_count(samples, training)]


@dataclass
class Cursor:
    """Where `local_steps` goes on: the seed of the present pass's order, and the batches taken from it."""

    order: int | None = None
    taken: int = 0

    def take(
        self, samples: Samples, training: Training, count: int, seed: tuple[object, ...]
    ) -> list[Samples]:
        batches: list[Samples] = []
        size, whole = training.batch_size, batch_count(samples, training)
        while whole and len(batches) < count:
            self.order = derive("order", *seed) if self.order is None else self.order
            if self.taken < whole:
                part = slice(self.taken * size, (self.taken + 1) * size)
                batches.append(
                    samples[_permutation(self.order, len(samples))[part] if training.shuffle else part]
                )
                self.taken += 1
            if self.taken >= whole:
                self.order, self.taken = derive(self.order), 0
        return batches


@lru_cache(maxsize=2)
def _permutation(order: int, count: int) -> Array:
    return rng(order).permutation(count)


def read_pair(samples: Samples) -> tuple[Tensor, Tensor] | None:
    """Plain images with their labels, read by a kernel. None for any other samples."""
    if not (samples.plain and samples.source.dtype == np.uint8 and samples.y.ndim == 1):
        return None
    x = torch.empty((count := len(samples), *samples.shape), dtype=torch.float32)
    _kernels().read_inputs(samples, x.numpy().reshape(count, -1))
    return x, torch.from_numpy(samples.y.copy())


@cache
def _kernels() -> Any:
    """Numba is loaded by the first step that needs it."""
    return import_module("waflnet.core.training.kernels")


def moved(batch: Any, move: Callable[[Tensor], Tensor]) -> Any:
    """The batch with `move` applied to each of its tensors."""
    if isinstance(batch, Tensor):
        return move(batch)
    if isinstance(batch, Mapping):
        return {key: moved(part, move) for key, part in batch.items()}
    if isinstance(batch, tuple | list):
        return getattr(batch, "_make", type(batch))(moved(part, move) for part in batch)
    return batch
