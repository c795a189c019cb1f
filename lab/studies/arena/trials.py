"""A defense in the step-wise paper's experiment: one aggregation of eight clients, up to six malicious."""

from collections import Counter, defaultdict
from itertools import product
from pathlib import Path

from waflnet.core.scenario.reading import parse_scenario
from waflnet.studies.arena import data
from waflnet.studies.arena.ledger import REFUSED, Ledger
from waflnet.studies.arena.rivals import Chain
from waflnet.studies.arena.scoring import verdicts
from waflnet.studies.stepwise import QUICK_SAMPLES, SAMPLES, trained_start
from waflnet.studies.stepwise_results import MALICIOUS
from waflnet.sweeps.grid import Cell
from waflnet.sweeps.markup import Table

CLIENTS, ATTACKERS = 8, (2, 4, 6)
#: The data, the model, and the trials for each start and partition.
TASKS = (("mnist", "mlp", 12), ("fashion-mnist", "mlp", 12), ("mnist", "cnn", 6))
QUICK_TASKS = (("mnist-sample", "mlp", 1),)
WRONG = {"mnist": "fashion-mnist", "fashion-mnist": "mnist", "mnist-sample": "fashion-mnist-sample"}
#: By task, start and partition, the counts of `verdicts`, and of trials that were `REFUSED`.
Counts = dict[tuple[str, ...], Counter[str]]


def count(chain: Chain, ledger: Ledger, quick: bool, play: bool) -> Counts | None:
    if not (play or ledger.has("stepwise")):  # making the cells loads data and trains
        return None
    made = _cells(chain, quick)
    if (records := ledger.records("stepwise", made, verdicts, play)) is None:
        return None
    counts: Counts = defaultdict(Counter)
    for cell, record in zip(made, records, strict=True):
        counts[tuple(cell.labels.values())].update({REFUSED: 1} if REFUSED in record else record)
    return counts


def _cells(chain: Chain, quick: bool) -> list[Cell]:
    made, samples = [], QUICK_SAMPLES if quick else SAMPLES
    for name, model, trials in QUICK_TASKS if quick else TASKS:
        source = data.full_size_fields(name, samples)
        alone = parse_scenario({"data": source, "model": model, "topology": "line"}, Path.cwd())
        starts = {"untrained": None, "trained": trained_start(alone, samples)}
        for start, partition, seed in product(starts, ("iid", "dirichlet"), range(1, trials + 1)):
            turn, index = divmod(seed - 1, len(ATTACKERS))
            kinds = [MALICIOUS[(turn + id) % len(MALICIOUS)] for id in range(ATTACKERS[index])]
            fields = {
                "seed": seed,
                "rounds": 1,
                "topology": {"kind": "none", "nodes": CLIENTS},
                "data": source | {"partition": partition},
                "model": {"kind": model, "weights": starts[start]},
                "training": {"self_epochs": 1, "epochs": 0},
                "checkpoint": {"every": 0},
                "server": {"defense": chain, "clients": list(range(CLIENTS))},
                "attackers": [{"id": id, "attack": _attack(kind, name)} for id, kind in enumerate(kinds)],
            }
            labels = {"task": f"{name}, {model}", "start": start, "partition": partition}
            made.append(Cell(labels, parse_scenario(fields, Path.cwd())))
    return made


def _attack(kind: str, data: str) -> dict[str, str]:
    """The attacker cannot tell from the arena's loader which data set would be a wrong one."""
    return {"kind": kind} | ({"data": WRONG[data]} if kind == "wrong-dataset" else {})


def table(rule: str, counts: Counts) -> Table:
    rows = [
        [
            *labels,
            f"{n['poisoned_accepted']} of {n['poisoned']}",
            f"{n['honest_refused']} of {n['honest']}",
            n[REFUSED],
        ]
        for labels, n in counts.items()
    ]
    header = ["Task", "Start", "Partition", "Missed", "Falsely refused", "Trials that cannot run"]
    return Table(f"The step-wise paper's experiment with {rule}.", header, rows, labels=3)
