"""`waflnet sweep`."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from waflnet.cli.options import EngineName, Overrides
from waflnet.core.errors import InputError, at

Jobs = Annotated[int | None, typer.Option(help="Cells at a time. Default: enough to fill the cores.", min=1)]
SeedsText = Annotated[
    str | None, typer.Option(help="How many, such as 5, or which, such as 11,12,13 or 11-13.")
]
Kept = StrEnum("Kept", ["all", "models", "tables"])


def sweep(
    scenario: Annotated[
        Path, typer.Argument(help="A scenario, which may have `grid`, `seeds` and `target`.")
    ],
    grid: Annotated[
        list[str] | None, typer.Option(metavar="KEY.PATH=A,B", help="Add an axis, or replace the file's.")
    ] = None,
    seeds: SeedsText = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            metavar="MEASURE=VALUE", help="Give the rounds, time and bytes until it has that value."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The sweep's folder, new or to go on in. Default: runs/NAME-sweep.")
    ] = None,
    overrides: Overrides = None,
    engine: EngineName = "local",
    jobs: Jobs = None,
    keep: Annotated[
        Kept, typer.Option(help="What stays of a finished cell. `all` includes its checkpoints.")
    ] = Kept.models,
) -> None:
    """Run a grid of scenarios and seeds, and make tables and figures."""
    from waflnet.sweeps.sweep import sweep as run

    axes = {}
    for axis in grid or ():
        key, equals, text = axis.partition("=")
        with at(f"--grid {axis}"):
            if not equals or key.strip() in axes:
                raise InputError("write key.path=a,b,c, once for each key")
            axes[key.strip()] = _values(text)
    kept: Any = keep.value
    result = run(
        scenario,
        axes,
        out,
        seeds=parse_seeds(seeds),
        overrides=overrides or (),
        target=_targets(target) if target else None,
        engine=engine,
        jobs=jobs,
        keep=kept,
    )
    if result.status != "finished":
        raise typer.Exit(1)


def parse_seeds(text: str | None) -> int | range | list[Any] | None:
    if span := re.fullmatch(r"(\d{1,9})-(\d{1,9})", text or ""):
        return range(int(span[1]), int(span[2]) + 1)
    with at("--seeds"):
        return None if text is None else int(text) if text.isdecimal() else _values(text)


def _targets(texts: list[str]) -> float | dict[str, float]:
    """A bare number is for the headline metric."""
    try:
        if len(texts) == 1 and "=" not in texts[0]:
            return float(texts[0])
        targets = {name.strip(): float(value) for name, value in (text.rsplit("=", 1) for text in texts)}
        if len(targets) == len(texts):
            return targets
    except ValueError:
        pass
    raise InputError("--target: write a measure and a number, such as accuracy=0.9, once for each measure")


def _values(text: str) -> list[Any]:
    """`a,b` and `[a,b]` are the same two values; `[a,b],[c,d]` are two lists."""
    from waflnet.core.scenario.text import parse_yaml

    values: list[Any] = parse_yaml(f"[{text}]")
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values
