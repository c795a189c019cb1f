"""`waflnet reproduce STUDY`. A study is a function with its own options, named in `STUDIES`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from waflnet.cli.options import EngineName, Overrides
from waflnet.cli.sweep import Jobs, SeedsText, parse_seeds
from waflnet.core.errors import at

Quick = Annotated[bool, typer.Option("--quick", help="A short version, on the embedded samples.")]
StudyFolder = Annotated[
    Path | None, typer.Option(help="New, or to go on in. Default: runs/STUDY, or runs/STUDY-quick.")
]
_OWN = "such as file.py:Name or '{kind: file.py:Name, option: 2}'. May be repeated."


def folder(out: Path | None, study: str, quick: bool) -> Path:
    return out or Path("runs", study + "-quick" * quick)


def wafl(
    quick: Quick = False,
    out: StudyFolder = None,
    seeds: SeedsText = None,
    rounds: Annotated[int | None, typer.Option(help="Default: 2500, or 400 with --quick.", min=1)] = None,
    attack: Annotated[
        list[str] | None, typer.Option(help="Only rmp, ssc, sdc or cod. May be repeated.")
    ] = None,
    node: Annotated[int | None, typer.Option(help="Only the attacks at this end: 0 or 9.")] = None,
    overrides: Overrides = None,
    engine: EngineName = "local",
    jobs: Jobs = None,
) -> None:
    """Four poisoned models at either end of a line of ten WAFL nodes (Tezuka et al. 2022)."""
    from waflnet.studies.wafl import VICTIMS, reproduce
    from waflnet.studies.wafl_records import ATTACKS

    reproduce(
        folder(out, "wafl", quick),
        quick=quick,
        rounds=rounds,
        seeds=parse_seeds(seeds),
        attacks=[name.lower() for name in attack or ATTACKS],
        victims=VICTIMS if node is None else [node],
        overrides=overrides or (),
        engine=engine,
        jobs=jobs,
    )


def stepwise(
    quick: Quick = False,
    out: StudyFolder = None,
    trials: Annotated[int | None, typer.Option(help="Default: 200, or 24 with --quick.", min=1)] = None,
    cifar: Annotated[
        str | None,
        typer.Option(
            help="The wrong-shape clients' data: cifar10 or an .npz. "
            "Default: CIFAR-10 if it is under WAFLNET_DATA, or else random images of its shape."
        ),
    ] = None,
    engine: EngineName = "local",
    jobs: Jobs = None,
) -> None:
    """The two filters of step-wise aggregation against random mixes of clients (Magdy et al. 2023)."""
    from waflnet.studies.stepwise import reproduce

    reproduce(
        folder(out, "stepwise", quick), quick=quick, trials=trials, cifar=cifar, engine=engine, jobs=jobs
    )


def arena(
    quick: Quick = False,
    out: StudyFolder = None,
    defense: Annotated[list[str] | None, typer.Option(help=f"Enter a defense, {_OWN}")] = None,
    attack: Annotated[list[str] | None, typer.Option(help=f"Add an attack, {_OWN}")] = None,
    seeds: Annotated[
        str | None,
        typer.Option(
            help="The draws: how many, or which, such as 61-90 or 3,8. Default: 60, and 24 in tuning."
        ),
    ] = None,
    rivals: Annotated[
        str | None,
        typer.Option(
            help="How many of the best published rules play, or which, such as median,ios. Default: all."
        ),
    ] = None,
    part: Annotated[
        list[str] | None,
        typer.Option(
            help="Only peers, server, stepwise or cost, which may be repeated; "
            "or tuning, which chooses the published rules' options anew."
        ),
    ] = None,
    keep_runs: Annotated[
        bool, typer.Option("--keep-runs", help="Keep the folder of every new run, and not just its scores.")
    ] = False,
    engine: EngineName = "local",
    jobs: Jobs = None,
) -> None:
    """Defenses against attacks in settings that are drawn at random, as a leaderboard."""
    from waflnet.core.scenario.text import parse_yaml
    from waflnet.studies.arena.study import arena as play

    with at("--defense"):
        defenses = [parse_yaml(text) for text in defense or ()]
    with at("--attack"):
        attacks = [parse_yaml(text) for text in attack or ()]
    names = [name.strip() for name in (rivals or "").lower().split(",")]
    play(
        out,
        defenses=defenses,
        attacks=attacks,
        seeds=parse_seeds(seeds),
        rivals=None if rivals is None else int(rivals) if rivals.isdecimal() else names,
        parts=part or (),
        quick=quick,
        keep_runs=keep_runs,
        engine=engine,
        jobs=jobs,
    )


def baselines(
    quick: Quick = False,
    out: StudyFolder = None,
    seeds: SeedsText = None,
    engine: EngineName = "local",
    jobs: Jobs = None,
) -> None:
    """The standard algorithms and compression on non-IID data, by rounds and by bytes."""
    from waflnet.studies.baselines import reproduce

    reproduce(
        folder(out, "baselines", quick), quick=quick, seeds=parse_seeds(seeds), engine=engine, jobs=jobs
    )


STUDIES: dict[str, Callable[..., None]] = {
    "wafl": wafl,
    "stepwise": stepwise,
    "arena": arena,
    "baselines": baselines,
}

reproduce = typer.Typer(
    help="Run a study, and make its tables and figures.", no_args_is_help=True, rich_markup_mode=None
)
for _name, _study in STUDIES.items():
    reproduce.command(_name)(_study)
