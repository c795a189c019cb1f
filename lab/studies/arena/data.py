"""The samples of the arena's settings, and how they are dealt out. Scenarios name these functions."""

import math
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator

from waflnet.core.data.partitions import balanced_draw, partition, rank_in_class
from waflnet.core.data.sources import load_data, load_named
from waflnet.core.data.store import Array, Dataset
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario import Data
from waflnet.core.seeds import rng

#: The shape of a sample. Images are scaled down, since the arena plays thousands of runs.
SHAPES = {
    "mnist": (1, 14, 14),
    "fashion-mnist": (1, 14, 14),
    "cifar10": (3, 12, 12),
    "two-digit-mnist": (1, 12, 24),
    "table": (32,),
    "regression": (16,),
    "mnist-sample": (1, 14, 14),
}
#: The rows that models are scored on, and the training rows that no node gets.
SCORED, SPARE = 1000, 400
#: Of each class of CIFAR-10, only this many first training and test images are used.
CIFAR_ROWS = (500, 100)
Rows = tuple[Array, Array]


@lru_cache(2)
def load(source: str, classes: int, rows: int, seed: int, held_out: bool) -> Dataset | tuple[Rows, Rows]:
    """At most `rows` training rows, beginning with the spare ones. `held_out` scores on no test row."""
    random = rng("arena data", seed)
    if source in ("table", "regression"):
        x, y = (_table if classes else _regression)(SCORED + rows, SHAPES[source][0], classes, random)
        train, test = (x[SCORED:], y[SCORED:]), (x[:SCORED], y[:SCORED])
        return Dataset(*train, *test) if classes else (train, test)
    pool, scored = _images(source, held_out)
    if source == "two-digit-mnist":
        return Dataset(*_pairs(pool, rows, classes, random), *_pairs(scored, SCORED, classes, random))
    chosen = balanced_draw(pool[1], rows, random)
    return Dataset(pool[0][chosen], pool[1][chosen], *scored)


@cache
def full_size(name: str) -> Dataset:
    """A built-in set with a small test set, for the experiments that do not look at accuracy."""
    whole = load_named(name, {})
    return Dataset(whole.x_train, whole.y_train, whole.x_test[:200], whole.y_test[:200])


def full_size_fields(name: str, per_node: int) -> dict[str, Any]:
    return {"name": f"{__name__}:full_size", "options": {"name": name}, "per_node": per_node}


def deal(
    labels: Array, nodes: Sequence[str], rng: Generator, scheme: dict[str, Any], sizes: list[int]
) -> list[Array]:
    """A partition that leaves the spare rows to the server, so that no defense changes a node's share.

    Each share is then cut to at most its size. The targets of a regression are dealt out as ten classes
    of equal size, from the lowest to the highest.
    """
    labels = labels[SPARE:]
    if labels.dtype.kind == "f":
        labels = labels.ravel().argsort().argsort() * 10 // len(labels)
    if scheme["kind"] == "two-classes":
        shares = _two_classes(labels, len(nodes), rng)
    else:
        shares = list(partition(Spec(**scheme), labels, nodes, rng).values())
    return [SPARE + np.sort(rng.permutation(rows)[:size]) for rows, size in zip(shares, sizes, strict=True)]


def _two_classes(labels: Array, nodes: int, random: Generator) -> list[Array]:
    """Or as many more as it takes for every class to have a holder."""
    classes = random.permutation(np.unique(labels))
    hands = np.resize(classes, (nodes, max(2, math.ceil(len(classes) / nodes))))[random.permutation(nodes)]
    holder = np.empty(len(labels), np.int64)
    for label in classes:
        holder[labels == label] = random.choice(np.nonzero(hands == label)[0], (labels == label).sum())
    return [np.flatnonzero(holder == node) for node in range(nodes)]


@cache
def _images(source: str, held_out: bool) -> tuple[Rows, Rows]:
    """The rows to train on and to score on. The held-out ones are trained on in no draw."""
    whole = _cifar() if source == "cifar10" else load_named(source.removeprefix("two-digit-"), {})
    size = SHAPES[source][1]
    is_held = rank_in_class(whole.y_train) < SCORED // 10
    x, y = (whole.x_train, whole.y_train) if held_out else (whole.x_test, whole.y_test)
    first = rank_in_class(y) < SCORED // 10
    pool = _scaled(whole.x_train[~is_held], size), whole.y_train[~is_held]
    return pool, (_scaled(x[first], size), y[first])


def _cifar() -> Dataset:
    """The same rows in the same order, from the whole set or from a file that has only those."""
    subset = Path(os.environ.get("WAFLNET_DATA", ""), "cifar10-subset.npz").expanduser()
    whole = load_data(Data(file=subset))[0] if subset.is_file() else load_named("cifar10", {})
    train, test = (
        np.concatenate([np.flatnonzero(y == label)[:most] for label in range(10)])
        for y, most in zip((whole.y_train, whole.y_test), CIFAR_ROWS, strict=True)
    )
    return Dataset(whole.x_train[train], whole.y_train[train], whole.x_test[test], whole.y_test[test])


def _scaled(x: Array, size: int) -> Array:
    parts = (
        torch.nn.functional.adaptive_avg_pool2d(part.float(), size) for part in torch.tensor(x).split(4096)
    )
    return torch.cat(list(parts)).round().byte().numpy()


def _pairs(digits: Rows, count: int, classes: int, random: Generator) -> Rows:
    """Two digits side by side, whose class is the number that they make."""
    x, y = digits
    labels, order, sizes = np.arange(count) % classes, np.argsort(y, kind="stable"), np.bincount(y)
    starts = sizes.cumsum() - sizes
    halves = [x[order[starts[digit] + random.integers(sizes[digit])]] for digit in divmod(labels, 10)]
    return np.concatenate(halves, -1), labels


def _table(count: int, features: int, classes: int, random: Generator) -> Rows:
    """Each class is three overlapping Gaussian clusters. The columns are correlated, and standardized."""
    labels, centers = np.arange(count) % classes, random.normal(0, 0.6, (classes, 3, features))
    x = centers[labels, random.integers(3, size=count)] + random.normal(size=(count, features))
    x = x @ (np.eye(features) + random.normal(0, 0.1, (features, features)))
    return _standardized(x), labels


def _regression(count: int, features: int, _: int, random: Generator) -> Rows:
    """The target is a random network's output plus noise. A linear model explains a part of it."""
    x = random.normal(size=(count, features))
    hidden = np.maximum(0, x @ random.normal(size=(features, 8)))
    y = _standardized(hidden @ random.normal(size=8)) + random.normal(0, 0.3, count)
    return _standardized(x), _standardized(y)


def _standardized(values: Array) -> Array:
    return np.asarray((values - values.mean(0)) / values.std(0), np.float32)
