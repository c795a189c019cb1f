"""A job for each data source, task, algorithm and other feature of a run, for `growth.py`.

A table's first row is a plain run, so that the others show what their feature adds to it.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import clock
import numpy as np
import pandas as pd
from growth_commands import NEW, warm_engine
from PIL import Image

import waflnet
from waflnet.api import scenario_from
from waflnet.planning.planner import prepare_run

Jobs = Iterator[tuple[str, Callable[[], object]]]
ASYNC = {"mode": "async", "train_seconds": {"kind": "lognormal", "median": 20}}
PLUGINS = """
import torch
from torch.utils.data import Dataset, TensorDataset

class Pairs(Dataset):
    def __init__(self, train, rows, noise=0.0):
        self.x, self.noise = torch.rand(rows if train else 100, 1, 12, 12), noise
    def __len__(self):
        return len(self.x)
    def __getitem__(self, i):
        return self.x[i] + (self.noise * torch.randn(12) if self.noise else 0), i % 7

def tokens(rows):
    return TensorDataset(torch.randint(200, (rows, 12))), TensorDataset(torch.randint(200, (100, 12)))

def bigrams():
    return torch.nn.Sequential(torch.nn.Embedding(200, 24), torch.nn.Linear(24, 200))
"""


def run(scenario: dict[str, Any]) -> None:
    waflnet.run(scenario, next(NEW), engine=warm_engine(), quiet=True, report=False)


def _table(rows: int) -> pd.DataFrame:
    """Like a log of network flows: numbers with gaps, categories, and a rare class."""
    random = np.random.default_rng(7)
    table = pd.DataFrame(random.lognormal(size=(rows, 30)).round(3)).add_prefix("x")
    table = table.mask(random.random(table.shape) < 0.01)
    for name, kinds in (("protocol", 4), ("service", 40), ("device", 25)):
        table[name] = np.char.add(name, random.integers(kinds, size=rows).astype(str))
    return table.assign(label=random.choice(["benign", "scan", "flood"], rows, p=[0.8, 0.15, 0.05]))


def sources(rows: int) -> Jobs:
    """All that happens before a run's launch: reading, checking and partitioning."""
    random, table = np.random.default_rng(7), _table(rows)
    table.to_csv("flows.csv", index=False)
    table.to_csv("german.csv", index=False, sep=";", decimal=",")
    table.to_parquet("flows.parquet")
    x, y = random.integers(256, size=(rows, 16, 16, 3), dtype=np.uint8), random.integers(7, size=rows)
    np.savez("images.npz", x_train=x, y_train=y, x_test=x[:100], y_test=y[:100])
    parts = np.array_split(np.arange(rows), rows // 100)
    users = {f"u{n}": {"x": x[part, 0, :, 0].tolist(), "y": y[part].tolist()} for n, part in enumerate(parts)}
    leaf = {"users": list(users), "num_samples": [*map(len, parts)], "user_data": users}
    Path("leaf.json").write_text(json.dumps(leaf))
    for row in range(rows // 10):
        (folder := Path("photos", str(y[row]))).mkdir(parents=True, exist_ok=True)
        Image.fromarray(x[row]).save(folder / f"{row}.png")
    Path("own.py").write_text(PLUGINS)
    choices: dict[str, Any] = {
        ".npz": "images.npz",
        ".npz, normalized": {"file": "images.npz", "normalize": True},
        ".npz, Dirichlet with local tests": {
            "file": "images.npz",
            "partition": "dirichlet",
            "local_test": 0.2,
        },
        "CSV": "flows.csv",
        "CSV with decimal commas": "german.csv",
        "CSV, partitioned by a column": {
            "file": "flows.csv",
            "partition": {"kind": "column", "column": "device"},
        },
        "Parquet": "flows.parquet",
        "DataFrame": table,
        "LEAF": "leaf.json",
        "image folder of a tenth": {"folder": "photos"},
        "Dataset": {"name": "own.py:Pairs", "options": {"rows": rows}},
        "live Dataset": {"name": "own.py:Pairs", "options": {"rows": rows, "noise": 0.1}},
    }
    if find_spec("datasets"):
        import datasets

        choices["Hugging Face Dataset"] = datasets.Dataset.from_pandas(table)
    for name, data in choices.items():
        yield name, lambda data=data: prepare_run(scenario_from({"topology": "line", "data": data}))


def tasks(samples: int) -> Jobs:
    """Three rounds of two nodes, each with an evaluation on a fifth as many samples."""
    random, rows = np.random.default_rng(7), samples + samples // 5
    x, y = random.integers(256, size=(rows, 1, 20, 20), dtype=np.uint8), random.integers(7, size=rows)
    for name, z in (("classes", y), ("values", random.normal(size=rows)), ("labels", x[:, 0, 0, :9] // 128)):
        np.savez(name, x_train=x[:samples], y_train=z[:samples], x_test=x[samples:], y_test=z[samples:])
    Path("own.py").write_text(PLUGINS)
    tokens = {"task": "language-model", "data": {"name": "own.py:tokens", "options": {"rows": samples}}}
    metrics = ["balanced_accuracy", "f1", "auc", "average_precision", "mcc"]
    spy = {"defense": "none", "attack": {"kind": "membership-inference", "score": "calibrated"}}
    choices: dict[str, dict[str, Any]] = {
        "classification": {},
        "all metrics, class weights": {
            "task": {"kind": "classification", "metrics": metrics, "class_weights": "balanced"}
        },
        "several labels": {"data": "labels.npz"},
        "regression": {"task": "regression", "data": "values.npz"},
        "reconstruction": {"task": {"kind": "reconstruction", "anomalies": 0}, "model": "autoencoder"},
        "language model": tokens | {"model": "own.py:bigrams"},
        "schedule, clip, local layer": {"training": {"schedule": "cosine", "clip": 1, "local": "fc2"}},
        "crop and flip": {"data": {"file": "classes.npz", "augment": ["crop", "flip"]}},
        "live Dataset": {"data": {"name": "own.py:Pairs", "options": {"rows": samples, "noise": 0.1}}},
        "membership inference": {"server": spy, "data": {"file": "classes.npz", "local_test": 0.2}},
    }
    if find_spec("opacus"):
        choices["DP-SGD"] = {"privacy": {"kind": "dp-sgd"}}
    plain = {
        "topology": {"kind": "line", "nodes": 2},
        "rounds": 3,
        "data": "classes.npz",
        "evaluate": {"every": 1},
    }
    for name, changes in choices.items():
        yield name, partial(run, plain | changes)


def algorithms(nodes: int) -> Jobs:
    """Eight rounds of one step each, so that all but the training stands out."""

    def served(**server: object) -> dict[str, Any]:
        return {"topology": {"kind": "none", "nodes": nodes}, "server": {"defense": "none"} | server}

    random = {"kind": "epidemic", "nodes": nodes, "degree": 2}
    choices: dict[str, dict[str, Any]] = {
        "wafl": {},
        **{kind: {"gossip": {"algorithm": kind}} for kind in ("dpsgd", "gossip-learning")},
        "push-sum on a random graph": {"gossip": {"algorithm": "push-sum"}, "topology": random},
        **{kind: {"compression": kind} for kind in ("quantize", "top-k")},
        "wafl, asynchronous on radios": {"clock": ASYNC, "links": {"bandwidth": 2, "loss": 0.1}},
        **{kind: served(algorithm=kind) for kind in ("fedavg", "fedyogi", "fedprox", "scaffold", "dsgd")},
        "fedavg, sampling a third": served(sample=1 / 3),
        "fedasync": served() | {"clock": ASYNC},
        "fedbuff": served(algorithm={"kind": "fedbuff", "buffer": 3}) | {"clock": ASYNC},
        "colluders, with a control run": served()
        | {"attackers": {"attack": "alie", "fraction": 1 / 3}, "control": True},
    }
    data = {"name": "fashion-mnist-sample", "partition": "iid", "per_node": 16}
    for name, changes in choices.items():
        yield (
            name,
            partial(run, {"topology": {"kind": "ring", "nodes": nodes}, "rounds": 8, "data": data} | changes),
        )


def timelines(contacts: int) -> Jobs:
    """All that happens before the launch of a run on a trace of 500 nodes."""
    yield "asynchronous", partial(clock.plan, scenario := clock.on_a_trace(contacts, Path("trace.csv")))
    yield "asynchronous, with loss", partial(clock.plan, scenario | {"links": {"bandwidth": 1, "loss": 0.1}})
    yield "lockstep", partial(clock.plan, scenario | {"clock": {}})


def sweeps(cells: int) -> Jobs:
    """Cells of two nodes and two rounds, with the sweep's tables and figures."""
    scenario = {"topology": {"kind": "line", "nodes": 2}, "rounds": 2, "data": "fashion-mnist-sample"}
    grid = {"training.lr": np.geomspace(1e-4, 1e-2, cells).round(6).tolist()}
    job = partial(waflnet.sweep, scenario, grid, "sweep", engine=warm_engine(), quiet=True)
    yield "sweep", job
    yield "the same again", job
