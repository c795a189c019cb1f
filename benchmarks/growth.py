"""Processor time of each kind, feature, call and command: at a usual size, and with one dimension tenfold.

python benchmarks/growth.py [TABLE ...] [--only NAME ...]
"""

import argparse
import gc
import os
import resource
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, suppress
from itertools import islice

import growth_commands
import growth_features
import growth_kinds
import psutil

from waflnet.core.training.step import use_threads

#: Yields each job's name and the job, for the sizes that it is given.
Jobs = Callable[..., Iterator[tuple[str, Callable[[], object]]]]
TABLES: dict[str, tuple[Jobs, dict[str, int]]] = {
    "defenses": (growth_kinds.defenses, {"senders": 10, "hidden": 128}),
    "attacks": (growth_kinds.attacks, {"senders": 10, "hidden": 128, "samples": 256}),
    "partitions": (growth_kinds.partitions, {"nodes": 100, "samples": 60_000}),
    "topologies": (growth_kinds.topologies, {"nodes": 50, "rounds": 1000}),
    "files": (growth_kinds.files, {"contacts": 10_000}),
    "sources": (growth_features.sources, {"rows": 10_000}),
    "timelines": (growth_features.timelines, {"contacts": 5_000}),
    "tasks": (growth_features.tasks, {"samples": 1_500}),
    "algorithms": (growth_features.algorithms, {"nodes": 3}),
    "sweeps": (growth_features.sweeps, {"cells": 2}),
    "calls": (growth_commands.calls, {"nodes": 4, "rounds": 10, "hidden": 128}),
    "commands": (growth_commands.commands, {"nodes": 3}),
}


def descendants_seconds() -> float:
    """Of those that have ended, and of those that live on, as a fork server does."""
    total = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def seconds(job: Callable[[], object]) -> float:
    """The best of a few calls. A job that is slow, or that works through other processes, is called once."""
    gc.freeze()  # or a collection would charge the job for all that torch has imported
    times, others = [], descendants_seconds()
    while len(times) < 5 and sum(times) < 0.2:
        began = time.process_time()
        job()
        times.append(time.process_time() - began)
        if len(times) == 1 and (elsewhere := descendants_seconds() - others) > 0.001:
            return times[0] + elsewhere
    return min(times)


def column(jobs: Jobs, sizes: dict[str, int], only: list[str], most: int | None = None) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        chosen = ((name, job) for name, job in jobs(**sizes) if name.startswith(tuple(only)))
        return {name: seconds(job) for name, job in islice(chosen, most)}


def table(title: str, only: list[str]) -> None:
    jobs, usual = TABLES[title]
    if title != "commands":  # first calls import and compile, which only a new process should be charged for
        column(jobs, usual, only, 1 if title in ("algorithms", "sweeps") else None)
    larger = [column(jobs, usual | {axis: 10 * size}, only) for axis, size in usual.items()]
    base = column(jobs, usual, only)  # last, when the heap has grown: page faults would flatter the ratios
    head = [", ".join(f"{axis} {size:,}" for axis, size in usual.items()), *(f"10× {axis}" for axis in usual)]
    print(f"\n| {title.capitalize()}, in ms | {' | '.join(head)} |\n|---" + "|--:" * len(head) + "|")
    for name, first in base.items():
        cells = [
            f"{each[name] * 1000:,.1f} ({each[name] / first:.1f}×)" if name in each else "" for each in larger
        ]
        print(f"| {name} | {first * 1000:,.1f} | {' | '.join(cells)} |")
        if ours := name.startswith(growth_kinds.PEER) and name.removeprefix(growth_kinds.PEER):
            ratios = (f"{each[name] / each[ours]:.1f}×" for each in (base, *larger) if ours in each)
            print(f"| Flower's time over waflnet's | {' | '.join(ratios)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"of {', '.join(TABLES)}")
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose names start so")
    arguments = parser.parse_args()
    use_threads(1)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["WAFLNET_CACHE"] = cache
        for title in arguments.tables:
            began = time.perf_counter()
            table(title, arguments.only)
            print(f"\nThis table took {time.perf_counter() - began:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
