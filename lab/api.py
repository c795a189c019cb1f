"""Run, resume, branch and open experiments. The CLI is a thin layer over these functions."""

import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Any

from waflnet.core.errors import InputError, at
from waflnet.core.files import DamagedFileError, exclusive
from waflnet.core.scenario import Scenario
from waflnet.core.scenario.reading import Overrides, parse_scenario, read_scenario
from waflnet.core.storage.folder import RunFolder
from waflnet.engines.display import Display
from waflnet.engines.local import LocalEngine, give_up_head_start
from waflnet.engines.preparation import prepare, quick_imports
from waflnet.engines.registry import open_engine
from waflnet.planning.options import takes_option
from waflnet.report.ahead import load_ahead
from waflnet.view.watching import watcher

if TYPE_CHECKING:
    from waflnet.core.runtime.plan import Plan
    from waflnet.engines.monitor import Engine
    from waflnet.report.run import Run

DEMO = Path(__file__).with_name("demo.yaml")
Source = str | Path | Mapping[str, Any] | Scenario


def run(
    scenario: Source = DEMO,
    out: str | Path | None = None,
    *,
    overrides: Overrides = (),
    engine: "str | Engine" = "local",
    quiet: bool = False,
    report: bool = True,
    view: bool = False,
    stream: str | Sequence[str] = (),
) -> "Run":
    """Run a scenario: a file, a dict or a `Scenario`. `out` is new or empty; by default under `runs/`.

    `overrides` maps key paths to values, or lists `key.path=value` as for `--set`. `view` opens a live
    page, and `stream` names tensorboard, mlflow or wandb. Raises `InputError` before anything starts, or
    `RunError` if a participant fails.
    """
    parsed, display = scenario_from(scenario, overrides), Display(quiet)
    require_unused(out)
    watching = watcher(view, stream, display)
    with _engine(engine, parsed) as opened:
        with _in_file(scenario):
            own = None if opened is engine else opened
            write = prepare(parsed, own, display.say, partial(load_ahead, report, quiet))
        name = Path(scenario).stem if isinstance(scenario, str | Path) else "run"
        with claim(out, name) as folder, watching(plan := write(folder)):
            return play(plan, opened, display, report, last=opened is not engine)


def resume(
    path: str | Path,
    *,
    rounds: int | None = None,
    overrides: Overrides = (),
    engine: "str | Engine" = "local",
    quiet: bool = False,
    report: bool = True,
    view: bool = False,
    stream: str | Sequence[str] = (),
) -> "Run":
    """Go on from the last whole checkpoint before any fault, to the same bits.

    `rounds` makes the run longer. `overrides`, like edits of the run's `scenario.yaml`, may change only what
    changes no result, such as `faults.timeout` or the place of `data.file`. The run's plug-ins are executed.
    """
    from waflnet.core.runtime.plan import START_AGAIN, Plan
    from waflnet.planning.stored_scenario import with_edits, write_scenario

    folder, display = RunFolder(Path(path).absolute()), Display(quiet)
    watching = watcher(view, stream, display)
    if folder.scenario.exists() and not folder.plan_file.exists():  # it was killed before its launch
        if (folder.path / "parts").exists():
            raise DamagedFileError(folder.plan_file, START_AGAIN)
        scenario = read_scenario(folder.scenario, overrides)
        from waflnet.planning.planner import prepare_run

        with _locked(folder):
            prepare_run(scenario, display.say).write(folder)
    scenario = with_edits(Plan.open(folder), overrides, rounds).scenario
    with _locked(folder), _engine(engine, scenario) as opened:
        with quick_imports():
            from waflnet.planning import resume as resuming

        plan = with_edits(Plan.open(folder), overrides, rounds)  # as the last holder of the lock left it
        if rounds in (None, plan.rounds) and resuming.is_finished(plan):
            plan.verify()
            if not folder.scenario.exists():
                write_scenario(plan)
            with watching(plan):
                return play(plan, opened, display, report, finished=True)
        plan = resuming.reopen(plan, rounds)
        display.say(f"Resuming after round {(last := resuming.rewind(plan, display.say))}")
        resuming.report_new_rules(plan, last, display.say)
        with watching(plan):
            return play(plan, opened, display, report)


def branch(
    parent: str | Path,
    out: str | Path | None = None,
    *,
    round: int | None = None,
    scenario: Source | None = None,
    overrides: Overrides = (),
    engine: "str | Engine" = "local",
    quiet: bool = False,
    report: bool = True,
) -> "Run":
    """A new run that goes on from a checkpoint of `parent`, with other attackers, defenses or links."""
    from waflnet.core.runtime.plan import Plan
    from waflnet.planning.stored_scenario import scenario_of, with_edits

    source, display = Plan.open(RunFolder(Path(parent).absolute())), Display(quiet)
    source.verify()
    if scenario is None:
        with_edits(source, (), None)  # a scenario.yaml that was cut short must not pass for a choice
    parsed = scenario_of(source, overrides) if scenario is None else scenario_from(scenario, overrides)
    require_unused(out)
    with _engine(engine, parsed) as opened:
        with quick_imports():
            from waflnet.planning import resume as resuming
            from waflnet.planning.inheritance import inherit_metrics, inherit_options
            from waflnet.planning.planner import prepare_run

        with _in_file(scenario):
            inherit_metrics(source.scenario, parsed)
            made = prepare_run(parsed, display.say)
            inherit_options(source.scenario, made.plan.scenario)
            round = resuming.check_branch(source, made, round, display.say)
        with claim(out, f"{source.folder.path.name}-branch") as folder:
            return play(resuming.write_branch(source, made, round, folder), opened, display, report)


def load(path: str | Path) -> "Run":
    """Open a stored run, or a snapshot of one in progress."""
    from waflnet.report.run import Run

    return Run(path)


def scenario_from(source: Source, overrides: Overrides = ()) -> Scenario:
    if not isinstance(source, str | Path):
        return parse_scenario(source, Path.cwd(), overrides, _takes_option)
    folder = RunFolder(Path(source).absolute().parent)
    if Path(source).name == folder.scenario.name and folder.plan_file.exists():
        from waflnet.core.runtime.plan import Plan
        from waflnet.planning.stored_scenario import scenario_of

        with suppress(DamagedFileError):  # running it again is the way out of a damaged folder
            return scenario_of(Plan.open(folder), overrides)
    return read_scenario(Path(source), overrides, _takes_option)


def require_unused(out: str | Path | None) -> None:
    if out is None or not (path := Path(out)).exists():
        return
    if not path.is_dir() or any(entry.name != ".lock" for entry in path.iterdir()):
        raise InputError(f"{out} exists and is never overwritten: choose another --out, or resume it")


@contextmanager
def claim(out: str | Path | None, name: str) -> Iterator[RunFolder]:
    """A new run folder, which no other launcher can take."""
    try:
        if out is None:
            for attempt in count(1):
                out = Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}" + f"-{attempt}" * (attempt > 1))
                with suppress(FileExistsError):
                    out.mkdir(parents=True)
                    break
        assert out is not None
        Path(out).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the run folder {out}: {error.strerror}") from None
    with _locked(folder := RunFolder(Path(out).absolute())):
        require_unused(out)
        yield folder


def play(
    plan: "Plan",
    engine: "Engine | None",
    display: Display,
    report: bool,
    finished: bool = False,
    last: bool = False,
) -> "Run":
    """Launch a written plan, and end as every run does. Without an engine, only the ending is left to do.

    If the run itself is `finished`, the engine plays only what is left of its control run.
    `last` says that the engine will play no other.
    """
    from waflnet.analysis.collect import collect
    from waflnet.analysis.outcome import outcome
    from waflnet.engines.launcher import launch, launch_control
    from waflnet.report import discard, write_report

    (loading := threading.Thread(target=load_ahead, args=(report, display.quiet, plan))).start()
    if engine and not finished:
        discard(plan.folder.path)
        launch(plan, engine, display)
        for id in plan.roles:  # a participant that was lost must not seem to end with an older model
            if not plan.folder.final_model(id).exists():
                plan.folder.model(id).unlink(missing_ok=True)
    else:
        collect(plan)
        if engine:
            launch_control(plan, engine, display)
    if last and isinstance(engine, LocalEngine):
        engine.hang_up()
    loading.join()
    result = load(plan.folder.path)
    if report:
        try:
            write_report(result, figures=False)
        except Exception as error:
            retry = f"The run is safe. To try again: waflnet report {quote(str(result.path))}"
            warnings.warn(f"no report ({type(error).__name__}: {error}). {retry}", stacklevel=3)
    if not display.quiet:
        display.say(outcome(result))
    if not result.complete:
        state = "without its control run" if result.status == "finished" else result.status
        warnings.warn(f"{result.path} is {state}: see its summary", DegradedRun, stacklevel=3)
    return result


class DegradedRun(UserWarning):
    """The run met a real fault, so its numbers depend on clocks."""


def _takes_option(key: str, kind: str, option: str, value: Any) -> bool:
    """Only an error's hint asks, which loads torch. The fork server would compete with it in vain."""
    give_up_head_start()
    return takes_option(key, kind, option, value)


def _engine(engine: "str | Engine", scenario: Scenario) -> AbstractContextManager["Engine"]:
    return closing(open_engine(engine, scenario)) if isinstance(engine, str) else nullcontext(engine)


def _in_file(source: Source | None) -> AbstractContextManager[None]:
    return at(source) if isinstance(source, str | Path) else nullcontext()


def _locked(folder: RunFolder) -> AbstractContextManager[None]:
    return exclusive(folder.path / ".lock", f"{folder.path} is in use by another waflnet command", wait=1)
