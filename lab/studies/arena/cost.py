"""What a defense adds to the wall time of a round. The runs take turns, and need a quiet machine."""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import median

from waflnet.core.scenario.reading import parse_scenario
from waflnet.core.seeds import derive
from waflnet.studies.arena import data
from waflnet.studies.arena.ledger import REFUSED, Ledger
from waflnet.studies.arena.rivals import SIDES, Chain
from waflnet.studies.arena.scoring import pace
from waflnet.sweeps.grid import Cell
from waflnet.sweeps.markup import Table

SAMPLES, REPEATS = 1000, 3
#: The data, the model, the nodes and the rounds.
CASES = (("mnist", "mlp", 10, 100), ("mnist", "cnn", 10, 8))
QUICK_CASES = (("mnist-sample", "mlp", 5, 10),)
#: By task and side, the seconds of a round without and with the defense. None where it cannot run.
Times = dict[tuple[str, str], tuple[float, float] | None]


def measure(chain: Chain, ledger: Ledger, quick: bool, play: bool) -> Times | None:
    cells = []
    for (name, model, nodes, rounds), seed, side, defended in product(
        QUICK_CASES if quick else CASES, range(1, 2 if quick else REPEATS + 1), SIDES, (False, True)
    ):
        fields = {
            "seed": seed,
            "rounds": rounds,
            "data": data.full_size_fields(name, SAMPLES) | {"partition": "iid"},
            "model": model,
            "topology": {"kind": "none" if side == "server" else "ring", "nodes": nodes},
            "server" if side == "server" else "gossip": {"defense": chain if defended else "none"},
            "evaluate": {"every": rounds},
            "checkpoint": {"every": 0},
        }
        labels = {"task": f"{name}, {model}", "side": side, "defended": str(defended)}
        cells.append(Cell(labels, parse_scenario(fields, Path.cwd())))
    in_turn = replace(ledger, options=ledger.options | {"jobs": 1})
    name = f"cost-{derive(chain):x}"  # each defense has undefended runs of its own, timed beside it
    if (records := in_turn.records(name, cells, pace, play)) is None:
        return None
    pairs: dict[tuple[str, str], list[tuple[float, float]]] = defaultdict(list)
    for cell, plain, defended_run in zip(cells[::2], records[::2], records[1::2], strict=True):
        seconds = [] if REFUSED in defended_run else [(plain["seconds"], defended_run["seconds"])]
        pairs[cell.labels["task"], cell.labels["side"]] += seconds
    return {
        case: (median(a for a, _ in each), median(b for _, b in each)) if each else None
        for case, each in pairs.items()
    }


def share(plain: float, defended: float) -> float:
    return 1 - plain / defended


def table(rule: str, times: Times) -> Table:
    rows = [
        [
            *case,
            *((f"{1000 * t[0]:.1f}", f"{1000 * t[1]:.1f}", f"{share(*t):z.0%}") if t else ["cannot run"] * 3),
        ]
        for case, t in times.items()
    ]
    caption = f"Milliseconds of a round with {SAMPLES:,} samples a node, and the share that {rule} takes."
    return Table(caption, ["Task", "Side", "No defense", rule, "Share"], rows, labels=2)
