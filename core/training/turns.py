"""Participants with a large model take turns on a host's cores, so that few hold activations at once."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle

import torch

from waflnet.core.files import cache_folder
from waflnet.core.libc import release_freed_memory
from waflnet.core.seeds import derive

#: A model of this many bytes, frozen ones included, computes for long enough that turns cost little.
LARGE = 64 * 2**20


@contextmanager
def turn() -> Iterator[None]:
    """One for each core, among the children of one process. The system frees that of a holder who dies."""
    if sys.platform != "linux":
        yield
        return
    import fcntl

    # With at least two, one participant that hangs does not stop the others.
    count = max(2, len(os.sched_getaffinity(0)) // torch.get_num_threads())
    first = derive(os.uname().nodename, os.getppid()) % 2**48
    (folder := cache_folder() / "locks").mkdir(parents=True, exist_ok=True)
    with (folder / "turns").open("ab") as file:
        for index in cycle(range(count)):
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first + index)
                break
            except (BlockingIOError, PermissionError):  # it is taken
                time.sleep(0.02 if index == count - 1 else 0)
        yield
        release_freed_memory()
