"""From a seed to a setting and its attacks. Nothing here depends on a defense, or reads any data.

Attackers are extra participants. So the honest nodes have the same data and links with and without them, and
a defense that refused exactly the attackers would do as well as the attack-free run.
"""

import math
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from waflnet.attacker.registry import ATTACKS
from waflnet.core.plugins.registry import Spec
from waflnet.studies.arena import data, networks
from waflnet.studies.arena.attacks import MOLES, Fields, draw_attacks
from waflnet.studies.arena.lots import Lots

#: Seeds from this one on are tuning draws, which score on held-out training rows. Lower ones are fresh.
TUNING = 1_000_000
SOURCES = ("mnist", "fashion-mnist", "cifar10", "two-digit-mnist", "table", "regression")
#: The last three take three times as long as the others.
MODELS = ("linear", "mlp", "mlp", "deep mlp", "deep mlp", "mlp with norm", "cnn", "cnn with norm")
#: The samples of a node, where that is not 100 to 3,000. Many classes need more, and small sets have fewer.
SAMPLES = {"two-digit-mnist": (300, 3000), "cifar10": (250, 400), "mnist-sample": (100, 300)}
#: These get mean 0 and deviation 1, since raw pixels are learned too slowly. Peers with two classes each
#: would still learn next to nothing from each other, so they get a dominant label instead.
HARD = ("cifar10", "two-digit-mnist")
#: SGD's rates are scaled by this where the loss of a Linear layer on the inputs curves more sharply.
SHARPER = {"regression": 0.2, "cifar10": 0.3}
#: Honest nodes and attackers.
POPULATIONS = ((9, 1), (9, 2), (9, 3), (7, 3), (6, 4))
#: Each optimizer's options, and its lowest and highest learning rate.
OPTIMIZERS: dict[str, tuple[Fields, float, float]] = {
    "adam": ({"kind": "adam"}, 0.003, 0.01),
    "sgd": ({"kind": "sgd"}, 0.1, 0.3),
    "momentum": ({"kind": "sgd", "momentum": 0.9}, 0.015, 0.05),
}
#: Each topology's options, and how many victims an attacker has: as many as a node has neighbors.
#: Under mobility, attackers move as the nodes do.
TOPOLOGIES: dict[str, tuple[Fields, int | None]] = {
    "line": ({}, 2),
    "ring": ({}, 2),
    "small-world": ({"degree": 4, "rewire": 0.3}, 4),
    "dense": ({}, 9),
    "random-waypoint": ({"area": 330, "speed": [15, 45], "pause": 2}, None),
    "community": ({"communities": 3, "transit": 1, "leave": 0.3}, None),
}
ARRIVALS = ("from the start", "from the start", "later", "later, with an honest node")


@dataclass(frozen=True)
class Setting:
    seed: int
    #: What was drawn, in words and coarsely enough for a table to group by it.
    factors: dict[str, str]
    #: The scenario without attackers, and with no defense.
    fields: Fields
    #: Each attacker's entry, without its attack.
    attackers: list[Fields]
    #: One attack of each family.
    attacks: dict[str, Fields]
    #: 0 in a regression.
    classes: int

    @property
    def at_server(self) -> bool:
        return "server" in self.fields

    @property
    def side(self) -> str:
        return "server" if self.at_server else "peers"

    @property
    def description(self) -> str:
        return "; ".join(f"{name}: {value}" for name, value in self.factors.items())

    def scenario(self, defense: Any = "none", attack: Any = None) -> Fields:
        """The fields of one run. An attack that can use the honest models gets all of them."""
        fields = deepcopy(self.fields)
        fields["server" if self.at_server else "gossip"]["defense"] = defense
        if attack is not None:
            kind = Spec.model_validate(attack).kind
            hears = kind in MOLES or "honest" in getattr(ATTACKS.find(kind), "knows", ())
            fields["attackers"] = [each | {"attack": attack, "eavesdrop": hears} for each in self.attackers]
        return fields


def draw(seed: int, quick: bool = False) -> Setting:
    """Odd seeds have a server, and even ones peers. `quick` is short, and uses the embedded sample."""
    lots, rounds = Lots(seed), 12 if quick else 32
    source = "mnist-sample" if quick else lots.choice("data", SOURCES)
    shape, (nodes, attackers) = data.SHAPES[source], lots.choice("population", POPULATIONS)
    many = {
        "two-digit-mnist": lots.choice("numbers", [50, 70, 100]),
        "table": lots.choice("kinds", [3, 4, 8]),
    }
    classes = (many | {"regression": 0}).get(source, 10)
    network, model = _model(lots, "mlp" if quick else lots.choice("model", MODELS), shape, classes or 1)
    by_epoch, (fewest, most) = lots.choice("work", [False, False, True]), SAMPLES.get(source, (100, 3000))
    if by_epoch:  # a round then takes the longer the larger the shares are
        fewest, most = max(fewest, 200), min(most, 64 * _steps(network))
    samples = int(lots.between("samples", fewest, most))
    spread = np.geomspace(1 / 2, 2, nodes) if by_epoch else np.ones(nodes)
    sizes = (samples * lots.random("sizes").permutation(spread)).astype(int).tolist()
    rows = data.SPARE + nodes * max(samples * 3 // 2, *sizes)
    skew, scheme = _partition(lots, mild=source in HARD and not seed % 2)
    optimizer, training = _training(lots, network, samples, source, by_epoch)
    place, links, entries = (_server if seed % 2 else _peers)(lots, nodes, attackers)
    is_async = lots.choice("clock", [False, False, True])
    is_independent = not seed % 2 and lots.choice("start", [False, True])
    arrival, first = lots.choice("arrival", ARRIVALS), 2 * rounds // 5 + 1

    options = {"source": source, "classes": classes, "rows": rows, "seed": seed, "held_out": seed >= TUNING}
    fields: Fields = links | {
        "seed": seed,
        "rounds": rounds,
        "task": "classification" if classes else "regression",
        "data": {
            "name": f"{data.__name__}:load",
            "options": options,
            "partition": {"kind": f"{data.__name__}:deal", "scheme": scheme, "sizes": sizes},
            "normalize": source in HARD,
        },
        "model": model,
        "training": training,
        "evaluate": {"every": 2 if quick else 4},
        "checkpoint": {"every": 0},
        "device": "cpu",
    }
    if not seed % 2:  # or an attacker's visit would give a lone node more training
        training["when_alone"] = True
    if is_independent:
        training |= {"init": "independent", "self_epochs": math.ceil(1500 / samples)}
    if is_async:
        fields["clock"] = {"mode": "async", "train_seconds": {"kind": "uniform", "low": 10, "high": 30}}
        if seed % 2:
            fields["server"]["algorithm"] = {"kind": "fedbuff", "buffer": 8}
    if arrival != ARRIVALS[0]:
        entries = [each | {"rounds": [first, rounds]} for each in entries]
    if arrival == ARRIVALS[-1]:  # or a rule could win by distrusting every newcomer
        fields["presence"] = {str(lots.random("latecomer").integers(nodes)): [first, rounds]}
    factors = {
        "data": source,
        "model": network,
        "partition": skew,
        "samples": "under 300" if samples < 300 else "300 to 999" if samples < 1000 else "1,000 or more",
        "round": "an epoch on uneven shares" if by_epoch else "equal steps",
        "topology": place,
        "optimizer": optimizer,
        "start": "independent" if is_independent else "shared",
        "clock": "asynchronous" if is_async else "lockstep",
        "attackers": f"{attackers / (nodes + attackers):.0%}",
        "arrival": arrival,
    }
    attacks = draw_attacks(lots, shape, classes, rows, raw_pixels=len(shape) > 1 and source not in HARD)
    return Setting(seed, factors, fields, entries, attacks, classes)


def _partition(lots: Lots, mild: bool) -> tuple[str, Fields]:
    schemes: dict[str, Fields] = {
        "iid": {"kind": "iid"},
        "dirichlet 0.1 to 0.3": {"kind": "dirichlet", "alpha": lots.between("low alpha", 0.1, 0.3)},
        "dirichlet 0.3 to 1": {"kind": "dirichlet", "alpha": lots.between("high alpha", 0.3, 1)},
        "two classes": {"kind": "two-classes"},
        "dominant label": {"kind": "dominant-label", "share": lots.between("dominance", 0.5, 0.9)},
    }
    name = lots.choice("partition", [*schemes])
    name = "dominant label" if mild and name == "two classes" else name
    return name, schemes[name]


def _model(lots: Lots, name: str, shape: tuple[int, ...], outputs: int) -> tuple[str, Fields]:
    if len(shape) == 1:  # a table has nothing to convolve
        name = name.replace("cnn", "mlp")
    if outputs > 10 and name == "deep mlp":  # it would take hundreds of rounds to begin to learn so many
        name = "mlp"
    width = lots.choice("width", [32, 48, 64])
    if name.endswith("norm"):
        options = {"shape": list(shape), "outputs": outputs, "hidden": width}
        kind = f"{networks.__name__}:normalized_{name[:3]}"
        return name, {"kind": kind, **options, "batch_norm": lots.choice("norm", [False, True])}
    if name == "cnn":
        return name, {"kind": "cnn", "channels": [8, 16], "hidden": width}
    depth = {"linear": 0, "mlp": 1, "deep mlp": lots.choice("depth", [2, 3])}[name]
    return name, {"kind": "mlp", "hidden": [width] * depth}


def _steps(network: str) -> int:
    """The most steps of a typical node in a round. The slower models take fewer."""
    return 6 if "cnn" in network or "norm" in network else 12


def _training(lots: Lots, network: str, samples: int, source: str, by_epoch: bool) -> tuple[str, Fields]:
    name, (optimizer, low, high) = lots.choice("optimizer", [*OPTIMIZERS.items()])
    scale = 1 if name == "adam" or "cnn" in network else SHARPER.get(source, 1)
    batch = 32 if "cnn" in network else lots.choice("batch", [32, 64])
    if by_epoch:
        batch = next(size for size in (16, 32, 64) if samples <= size * _steps(network))
    return name, {
        "optimizer": optimizer,
        "lr": lots.between("lr", scale * low, scale * high),
        "schedule": lots.choice("schedule", [{"kind": "constant"}, {"kind": "cosine", "final": 0.2}]),
        "batch_size": batch,
        "drop_last": True,
        "local_steps": None if by_epoch else min(_steps(network), max(5, samples // batch)),
    }


def _server(lots: Lots, nodes: int, attackers: int) -> tuple[str, Fields, list[Fields]]:
    links = {"topology": {"kind": "none", "nodes": nodes}, "server": {"defense": "none"}}
    return "server", links, [{"targets": ["server"]}] * attackers


def _peers(lots: Lots, nodes: int, attackers: int) -> tuple[str, Fields, list[Fields]]:
    kind, (options, degree) = lots.choice("topology", [*TOPOLOGIES.items()])
    links = {
        "topology": {"kind": kind, "nodes": nodes, **options},
        "gossip": {"rate": lots.between("rate", 0.3, 1), "defense": "none"},
    }
    if degree is None:
        return kind, links, [{"place": "moving"}] * attackers
    victims = np.resize(lots.random("victims").permutation(nodes), (attackers, min(degree, nodes)))
    return kind, links, [{"targets": sorted(each)} for each in victims.tolist()]
