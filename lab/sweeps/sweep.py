"""Check every cell, play those that are not finished, and write the results."""

import json
import shutil
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from waflnet.api import Source
from waflnet.core.errors import InputError, at
from waflnet.core.files import exclusive, write_text
from waflnet.core.scenario.reading import Overrides, read_fields
from waflnet.core.storage.folder import SWEEP_FILE
from waflnet.engines.display import Display
from waflnet.sweeps.grid import Cell, Seeds, expand

if TYPE_CHECKING:
    from waflnet.engines.monitor import Engine
    from waflnet.report.run import Run
    from waflnet.sweeps.costs import Target
    from waflnet.sweeps.jobs import Job, Keep, Refuse
    from waflnet.sweeps.results import Sweep

Measure = Callable[["Run"], Mapping[str, float | None]]


class IncompleteSweep(UserWarning):
    """Some cells failed or were degraded, and count in no mean."""


class DivergedSweep(UserWarning):
    """In some cells honest models were not finite. These cells count in the means."""


def sweep(
    scenario: Source,
    grid: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    *,
    seeds: Seeds | None = None,
    overrides: Overrides = (),
    measure: Measure | None = None,
    target: "Target | None" = None,
    engine: "str | Engine" = "local",
    jobs: int | None = None,
    keep: "Keep" = "models",
    quiet: bool = False,
) -> "Sweep":
    """Run a scenario for every combination of the grid's values and the seeds. Call it again to go on.

    `grid` maps a key path to a list of values, or an axis name to `{label: {key: value, ...}, ...}`.
    `seeds` is how many, or a list. `measure(run)` gives numbers of your own, by name. `target`, such as
    `{"accuracy": 0.9}`, adds the rounds, time and bytes until a measure first has that value. Raises
    `InputError` before anything starts; a cell that fails later shows in its row's `status`.
    """
    is_file = isinstance(scenario, str | Path)
    with at(scenario) if is_file else nullcontext():
        cells = expand(scenario, grid, seeds, overrides)
    if target is None:
        fields = read_fields(Path(scenario)) if isinstance(scenario, str | Path) else scenario
        target = fields.get("target") if isinstance(fields, Mapping) else None
    path = Path(out or f"runs/{Path(str(scenario)).stem + '-' if is_file else ''}sweep")
    result = run_cells(
        cells, path, measure=measure, target=target, engine=engine, jobs=jobs, keep=keep, quiet=quiet
    )
    result.write_summaries()
    tables = [
        result.pivot(name).table() for name in (*result.results, *result.target_costs)
    ] + result.divergence()
    Display(quiet).say(
        "\n".join(["", *(table.markdown() for table in tables), f"Sweep folder: {result.path}"])
    )
    return result


def run_cells(
    cells: Sequence[Cell],
    out: Path,
    *,
    measure: Measure | None = None,
    target: "Target | None" = None,
    engine: "str | Engine" = "local",
    jobs: int | None = None,
    keep: "Keep" = "models",
    quiet: bool = False,
    refuse: "Refuse | None" = None,
) -> "Sweep":
    """The cells need not form a grid, but have the same axes. It writes `results.csv` and no summaries."""
    out, display = out.absolute(), Display(quiet)
    if keep not in ("all", "models", "tables"):
        raise InputError(f"keep: choose all, models or tables, not {keep!r}")
    if jobs is not None and (jobs < 1 or (jobs > 1 and not isinstance(engine, str))):
        raise InputError("jobs: it is 1 or more, and more than 1 needs the engine's name, not an engine")
    if out.exists() and not (out / SWEEP_FILE).exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not a sweep's folder: choose another --out")

    from waflnet.sweeps.costs import check_target
    from waflnet.sweeps.jobs import prepare_jobs
    from waflnet.sweeps.results import RESERVED, Sweep, gather, measures_by_round

    if taken := cells[0].labels.keys() & RESERVED:
        raise InputError(f"grid: {taken.pop()} is a column of the results: give the axis another name")
    display.say(f"Checking {len(cells)} cells for {out}")
    checked = prepare_jobs(cells, out / "cells", display.say, refuse)
    if not checked:
        return Sweep(out, [], [], [], [], [], {}, {}, {})
    cells, work = [cell for cell, _ in checked], [job for _, job in checked]
    targets = check_target(target, *measures_by_round(cells, work))
    out.mkdir(parents=True, exist_ok=True)
    (out / SWEEP_FILE).touch()
    with exclusive(out / ".lock", f"{out} is in use by another waflnet command", wait=1):
        listing = {job.folder.path.name: (job.name, job.made.plan.rounds) for job in work}
        write_text(out / SWEEP_FILE, json.dumps(listing))
        try:
            _play(list(dict.fromkeys(work)), out, engine, jobs, keep, display)
        except KeyboardInterrupt as error:
            error.add_note("The same command goes on from here.")
            raise
        result = gather(cells, work, out, measure, targets)
        result.write_csv()
    if lost := sum(row["status"] != "finished" for row in result.rows):
        display.warn(
            f"{lost} of {len(cells)} cells did not finish cleanly. The same command tries them again."
        )
        warnings.warn(f"{out} is incomplete: see its summary", IncompleteSweep, stacklevel=2)
    if diverged := sum(bool(row["diverged"] or row["recovered"]) for row in result.rows):
        text = f"honest models diverged in {diverged} of {len(cells)} cells, which count in the means"
        warnings.warn(f"{text}: see {out / 'results.csv'}", DivergedSweep, stacklevel=2)
    return result


def _play(
    work: "list[Job]", out: Path, engine: "str | Engine", jobs: int | None, keep: "Keep", display: Display
) -> None:
    from waflnet.sweeps.prefix import find_prefixes
    from waflnet.sweeps.scheduler import Scheduler

    prefixes = find_prefixes(work, out / "prefixes")
    for job in (*work, *(prefix.job for prefix in prefixes)):
        job.inspect(display.warn)
    left = [job for job in work if job.status != "finished"]
    if len(left) < len(work):
        display.say(f"{len(work) - len(left)} of {len(work)} runs are finished already")
    if not left:
        return
    prefixes = [
        prefix
        for prefix in prefixes
        if sum(not job.planned for job in prefix.members) > (0 if prefix.job.planned else 1)
    ]
    Scheduler(display, keep).play(left, prefixes, engine, jobs)
    shutil.rmtree(out / "prefixes", ignore_errors=True)  # every branch has its own copy by now
