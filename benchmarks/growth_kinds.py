"""A job for each kind in waflnet's tables, for `growth.py`. None needs a process."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import traces

from waflnet import Scenario, View
from waflnet.attacker.registry import ATTACKS
from waflnet.attacker.workshop import Workshop
from waflnet.core.algorithm import Algorithm, Round, Sender
from waflnet.core.data import named
from waflnet.core.data.partitions import PARTITIONS, partition
from waflnet.core.data.store import Samples
from waflnet.core.models import MLP
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario import Training
from waflnet.core.seeds import seeded
from waflnet.core.training.trainer import Trainer
from waflnet.defense.pipeline import Pipeline
from waflnet.defense.registry import DEFENSES, build_chain
from waflnet.planning.contacts import TOPOLOGIES, contacts_of
from waflnet.topology.drawing import draw
from waflnet.topology.files.reading import read_file
from waflnet.topology.files.writing import write_file
from waflnet.topology.ids import numbered
from waflnet.topology.mobility import random_waypoint

Jobs = Iterator[tuple[str, Callable[[], object]]]
PEER = "Flower's "
#: Rounds that a rule plays before it is timed, since it does its full work only with a history.
HISTORY = {"fldetector": 12}
OPTIONS: dict[str, dict[str, Any]] = {"stepwise": {"judge": "every-round"}, "fldetector": {"start": 1}}


def _task(senders: int, hidden: int, samples: int) -> tuple[Trainer, Samples, torch.Tensor, torch.Tensor]:
    """A trained model, and the senders' models scattered around it."""
    data = named.mnist_sample().train
    data = data[np.random.default_rng(0).integers(len(data), size=samples)]
    with seeded(0):
        trainer = Trainer.of(MLP(data.shape, 10, hidden), Training(), data)
        own = trainer.try_out(trainer.vector(), data, 2, 0)
        return trainer, data, own, torch.randn(senders, len(own)).mul_(0.002).add_(own)


def defenses(senders: int, hidden: int) -> Jobs:
    """One round at the server, from the received tensors to the new model, with the consistency check."""
    trainer, data, own, models = _task(senders, hidden, 256)
    offers = {str(row): trainer.layout.unflatten(model) for row, model in enumerate(models)}

    def play(pipeline: Pipeline, rounds: Iterator[int]) -> None:
        round = Round(next(rounds), True, len(data), senders, trainer)
        pipeline.mix(moved[round.number % 2], offers, lambda id: Sender(id, 1), Algorithm(), round)

    moved, peers = (own, models.mean(0)), {}
    if find_spec("flwr"):
        import peer_rules

        peers, records = peer_rules.strategies(senders), peer_rules.records(list(offers.values()))
    for name in DEFENSES.table:
        chain = build_chain([Spec(kind=name, **OPTIONS.get(name, {}))])
        job = partial(play, Pipeline(chain, trainer.layout, data, rounds=10**6), count(1))
        for _ in range(HISTORY.get(name, 0)):
            job()
        yield name, job
        if name in peers:
            yield PEER + name, partial(peer_rules.aggregate, peers[name], records)


def attacks(senders: int, hidden: int, samples: int) -> Jobs:
    """The preparation before a run, with one epoch of any training, and one poisoned model for the server."""
    trainer, data, own, models = _task(senders, hidden, samples)
    scenario = Scenario.model_validate({"topology": "line", "model": {"kind": "mlp", "hidden": hidden}})
    workshop = Workshop(scenario, data, data, 10, "m0")

    def play(spec: Spec) -> None:
        attack = ATTACKS.build(spec)
        prepared = attack.prepare(workshop)
        view = View(own, models, senders=senders + 1, data=data, trainer=trainer, prepared=prepared)
        view.defense = [Spec(kind="median")]
        attack.craft(view)

    for name in ATTACKS.table:
        yield name, partial(play, Spec(kind=name, **{"epochs": 1} if ATTACKS.takes(name, "epochs") else {}))


def partitions(nodes: int, samples: int) -> Jobs:
    rng = np.random.default_rng(0)
    labels, parts = rng.integers(10, size=samples), np.array_split(np.arange(samples), nodes)
    Path("parts.json").write_text(json.dumps([part.tolist() for part in parts]))
    options = {"file": {"file": "parts.json"}, "column": {"column": "device"}}
    columns = {"device": (np.arange(samples) % nodes).astype(str)}
    for name in PARTITIONS.table:
        spec = Spec(kind=name, **options.get(name, {}))
        yield name, partial(partition, spec, labels, numbered(nodes), rng, columns)


def topologies(nodes: int, rounds: int) -> Jobs:
    """From a scenario to its contacts. The mobility models keep their area, so pairs are their job."""
    special: dict[str, dict[str, Any]] = {
        "edges": {"edges": [[node, node + 1] for node in range(nodes - 1)]},
        "networkx": {"generator": "wheel_graph", "n": nodes},
    }
    for name in TOPOLOGIES.table:
        if name != "file":
            topology = {"kind": name} | special.get(name, {"nodes": nodes})
            yield (
                name,
                partial(contacts_of, Scenario.model_validate({"topology": topology, "rounds": rounds})),
            )
    crowd = {
        "topology": {"kind": "community", "nodes": nodes},
        "rounds": rounds,
        "attackers": [{"attack": "rmp", "targets": [node]} for node in range(0, nodes, 10)],
        "presence": {node: [[1, rounds // 3], [rounds // 2, rounds]] for node in range(nodes)},
    }
    yield "community with attackers and churn", partial(contacts_of, Scenario.model_validate(crowd))


def files(contacts: int) -> Jobs:
    """Reading each format, then converting, describing and drawing a trace of 50 nodes."""
    others = (*traces.graph_files(contacts), *traces.position_files(contacts, traces.NODES))
    for name, text in (*traces.files(contacts), *others):
        Path(name).write_text(text)
        yield f"read {name}", partial(read_file, Path(name), range=50)
    walks = np.random.default_rng(0).uniform(0, 500, (50, contacts // 250, 3))
    walks[..., 0] = 50 * np.arange(walks.shape[1])
    np.savetxt("bonnmotion.movements", walks.reshape(50, -1), "%.2f")
    yield "read bonnmotion.movements", partial(read_file, Path("bonnmotion.movements"), range=100)

    trace, numbers = random_waypoint(50, rounds=contacts // 6), count()
    for ending in ("json", "csv", "one", "npz", "edgelist", "edges", "graphml"):
        yield f"write .{ending}", lambda e=ending: write_file(trace, Path(f"{next(numbers)}.{e}"))
    yield "describe", trace.describe
    yield "draw", partial(draw, trace, Path("trace.png"))
