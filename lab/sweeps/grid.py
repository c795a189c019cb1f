"""From a scenario and a grid to cells. Nothing here needs torch."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

from waflnet.core.errors import InputError, at
from waflnet.core.scenario import Scenario
from waflnet.core.scenario.fields import copied, set_key
from waflnet.core.scenario.paths import from_here
from waflnet.core.scenario.reading import Overrides, parse_scenario, read_fields
from waflnet.planning.options import takes_option

MAX_CELLS = 10_000
#: Label -> the keys that it sets.
Axis = dict[str, dict[str, Any]]
Seeds = int | Iterable[int]


@dataclass(frozen=True)
class Cell:
    #: Its label on each axis. The seed is the scenario's.
    labels: dict[str, str]
    scenario: Scenario

    def __str__(self) -> str:
        return ", ".join(f"{axis}={label}" for axis, label in (self.labels | {"seed": self.seed}).items())

    @property
    def seed(self) -> int:
        return self.scenario.seed


def expand(
    source: str | Path | Mapping[str, Any] | Scenario,
    grid: Mapping[str, Any] | None = None,
    seeds: Seeds | None = None,
    overrides: Overrides = (),
) -> list[Cell]:
    """Every combination, seed by seed. `grid` and `seeds` win over the source's, and `overrides` over all."""
    fields, base = source, Path.cwd()
    if isinstance(fields, str | Path):
        fields, base = read_fields(Path(fields)), Path(fields).parent
    if not isinstance(fields, Mapping | Scenario):
        raise InputError("a sweep is a scenario with `grid`, `seeds` or both")
    fields, overrides = copied(fields), overrides if isinstance(overrides, Collection) else list(overrides)
    own_grid, own_seeds = fields.pop("grid", None) or {}, fields.pop("seeds", None)
    fields.pop("target", None)  # it concerns the results, and no cell
    if not isinstance(own_grid, dict):
        raise InputError("grid: it maps keys to values, as in `gossip.rate: [0.1, 0.5]`")
    given = own_grid | from_here(copied(grid or {}))
    axes = {name: _axis(name, values) for name, values in given.items()}
    if (seeds := own_seeds if seeds is None else seeds) is not None:
        axes = {"seed": {str(seed): {"seed": seed} for seed in seed_list(seeds)}} | axes
    if (count := math.prod(map(len, axes.values()))) > MAX_CELLS:
        raise InputError(f"grid: it has {count:,} cells, and a sweep takes {MAX_CELLS:,}: split it")

    points = [dict(zip(axes, labels, strict=True)) for labels in product(*axes.values())]
    scenarios = []
    for point in points:
        with at("cell " + ", ".join(f"{axis}={label}" for axis, label in point.items())):
            changed = copied(fields)
            for name, label in point.items():
                for key, value in copied(axes[name][label]).items():
                    with at(key):
                        set_key(changed, key, value)
            scenarios.append(parse_scenario(changed, base, overrides, takes_option))
    _require_effect(axes, points, scenarios)
    return [
        Cell({axis: point[axis] for axis in given}, scenario)
        for point, scenario in zip(points, scenarios, strict=True)
    ]


def _axis(name: str, values: Any) -> Axis:
    with at(f"grid: {name}"):
        if name in ("seed", "seeds"):
            raise InputError("give the seeds beside the grid, as `seeds: [1, 2, 3]` or --seeds")
        if isinstance(values, dict):
            axis: Axis = {label: {} if keys is None else keys for label, keys in values.items()}
            if not axis or not all(isinstance(keys, dict) for keys in axis.values()):
                raise InputError("list its values, or map each label to keys: `fast: {gossip.rate: 0.5}`")
            return axis
        values = list(values) if isinstance(values, list | tuple | range) else [values]
        labels = [label_of(value) for value in values]
        if not labels:
            raise InputError("it has no values")
        if twice := [label for label, count in Counter(labels).items() if count > 1]:
            raise InputError(f"{twice[0]} stands twice: keep one, or give each a label of its own")
        return {label: {name: value} for label, value in zip(labels, values, strict=True)}


def seed_list(seeds: Any) -> list[int]:
    if isinstance(seeds, str):  # quoted, or with a leading zero
        seeds = int(seeds) if re.fullmatch(r"\d{1,9}", seeds) else None
    if type(seeds) is int:
        seeds = range(1, min(seeds, MAX_CELLS + 1) + 1)
    seeds = list(islice(seeds, MAX_CELLS + 1)) if isinstance(seeds, Iterable) else []
    if not seeds or not all(str(seed).isdecimal() for seed in seeds) or len(set(seeds)) < len(seeds):
        raise InputError("seeds: give how many, such as 5, or a list of different ones, such as [1, 2, 3]")
    return [int(seed) for seed in seeds]


def label_of(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(label_of(v) if key == "kind" else f"{key}={label_of(v)}" for key, v in value.items())
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(label_of, value))}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str | Path | int | float):
        return str(value).removeprefix(str(Path.cwd() / "_")[:-1])
    return getattr(value, "__name__", type(value).__name__)


def _require_effect(
    axes: Mapping[str, Axis], points: Sequence[Mapping[str, str]], scenarios: Sequence[Scenario]
) -> None:
    """An axis that is overwritten would fill a table with one result under many labels."""
    texts = [repr(scenario) for scenario in scenarios]
    for name, axis in axes.items():
        lines = defaultdict(set)
        for point, text in zip(points, texts, strict=True):
            lines[tuple(label for other, label in point.items() if other != name)].add(text)
        if len(axis) > 1 and all(len(line) == 1 for line in lines.values()):
            raise InputError(
                f"grid: {name}: its values all give the same scenario: --set or a later axis overwrites it"
            )
