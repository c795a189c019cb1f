"""Users' code draws from the global generators. This makes it repeat, and keeps it from the caller's."""

import random
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


def reseed(seed: int) -> None:
    """Python's and NumPy's, for a process of our own: saving their states would take 0.1 ms."""
    import numpy as np

    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def global_seed(seed: int) -> Iterator[None]:
    """Python's, NumPy's and, if it is loaded, torch's generators are as they were afterwards."""
    import numpy as np

    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        reseed(seed)
        if "torch" in sys.modules:
            from waflnet.core.training.step import seeded

            stack.enter_context(seeded(seed))
        yield
