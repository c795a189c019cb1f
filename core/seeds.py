"""Every random choice derives from the seed and a label, never from what was drawn before."""

import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch
    from numpy.random import Generator


def derive(*labels: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest()) >> 1


def rng(*labels: object) -> "Generator":
    from numpy.random import default_rng

    return default_rng(derive(*labels))


def reseed(seed: int) -> None:
    """Python's and NumPy's generators, for a process of our own: saving their states would take 0.1 ms."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed % 2**32)


def torch_generators() -> list["torch.Generator"]:
    """The global ones that are in use."""
    import torch

    if torch.cuda.is_initialized():
        return [torch.default_generator, torch.cuda.default_generators[torch.cuda.current_device()]]
    return [torch.default_generator]


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """torch's global generators are seeded inside, and as they were afterwards."""
    generators = torch_generators()
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Makes users' code repeat: it draws from Python's, NumPy's and, if that is loaded, torch's generators.

    They are as they were afterwards, since they are the caller's too.
    """
    import numpy as np

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        reseed(seed)
        if "torch" in sys.modules:
            stack.enter_context(seeded(seed))
        yield
