"""How glibc's allocator treats a participant's freed memory. Other systems keep their own ways."""

import os

from waflnet.core.libc import glibc, release_freed_memory
from waflnet.core.runtime.plan import Plan

#: With more participants than this, their memory counts for more than the time that page faults take.
CROWD = 32
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX, ARENA_MAX = -1, -3, -4, -8
#: glibc's highest threshold. It takes a larger block fresh from the system each time.
LARGE = 32 * 2**20
#: What a participant takes, with some room: for its process, and in copies of its model.
PROCESS_BYTES, MODEL_COPIES = 16 * 2**20, 24


def tune_allocator(plan: Plan) -> None:
    """Activations are freed after every batch and models after every round. glibc would hand them back."""
    if not (library := glibc()):
        return
    if not _is_crowd(plan) or not plan.step.layers:
        library.mallopt(TRIM_THRESHOLD, 128 * 2**20)
        library.mallopt(MMAP_THRESHOLD, LARGE)
    elif _fills_half_the_memory(plan):  # each model then goes back at once, and a round takes longer
        library.mallopt(MMAP_THRESHOLD, 128 * 2**10)
    if _is_crowd(plan) and plan.scenario.training.threads == 1:
        library.mallopt(ARENA_MAX, 1)  # ZeroMQ's thread then uses what the main one has freed


def keep_large_models(plan: Plan, size: int) -> None:
    """`size` is the bytes of a model's vector, of which a round makes and frees about ten."""
    if size >= LARGE and not _is_crowd(plan) and (library := glibc()):
        library.mallopt(MMAP_MAX, 0)
        library.mallopt(TRIM_THRESHOLD, min(10 * size, 2**31 - 1))


def release_memory(plan: Plan) -> None:
    """After an evaluation or a checkpoint, which take more than the rounds between them."""
    if _is_crowd(plan):
        release_freed_memory()


def _is_crowd(plan: Plan) -> bool:
    return len(plan.roles) > CROWD


def _fills_half_the_memory(plan: Plan) -> bool:
    needed = len(plan.roles) * (PROCESS_BYTES + MODEL_COPIES * plan.model_bytes)
    return needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2
