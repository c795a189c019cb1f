"""A launch from start to end: whatever happens, the run folder says what did."""

import json
import linecache
import re
from contextlib import suppress
from pathlib import Path
from shlex import quote

from waflnet.analysis.collect import collect
from waflnet.analysis.control import against_control
from waflnet.analysis.summary import mark, write_summary
from waflnet.core.errors import RunError, counted
from waflnet.core.files import exclusive
from waflnet.core.plugins.loader import kept_code
from waflnet.core.runtime.plan import Plan
from waflnet.core.transport.network import forget_keys
from waflnet.engines.display import Display
from waflnet.engines.monitor import Engine, Monitor


def launch(plan: Plan, engine: Engine, display: Display) -> None:
    counts = [counted(len(plan.nodes), "node"), *["the server"] * bool(plan.scenario.server)]
    counts += [counted(len(plan.scenario.attacker_of), "attacker")] * bool(plan.scenario.attacker_of)
    display.say(f"Running {', '.join(counts)} for {counted(plan.rounds, 'round')} in {plan.folder.path}")
    monitor = Monitor
    if plan.scenario.has_control:  # it loads torch
        from waflnet.engines.control import SharingMonitor

        monitor = SharingMonitor
    _play(plan, engine, monitor(plan, display), plan.folder.path)
    launch_control(plan, engine, display)


def launch_control(plan: Plan, engine: Engine, display: Display) -> None:
    """Plays what is left of the control run, if there is one and the run itself is finished."""
    if not plan.scenario.has_control or json.loads(plan.folder.summary.read_bytes())["status"] != "finished":
        return
    from waflnet.engines.control import ready_control

    place = plan.folder.control.path
    try:
        with exclusive(place / ".lock", f"{place} is in use by another waflnet command", wait=1):
            if control := ready_control(plan, display):
                _play(control, engine, Monitor(control, display), plan.folder.path)
            else:
                collect(Plan.open(plan.folder.control))
    finally:
        with suppress(OSError):
            summary = json.loads(plan.folder.summary.read_bytes())
            summary["control"] = against_control(plan, summary, plan.folder.path)
            write_summary(plan.folder.summary, summary)


def _play(plan: Plan, engine: Engine, monitor: Monitor, resumable: Path) -> None:
    mark(plan, "running")
    try:
        engine.launch(plan, monitor)
    except BaseException as error:
        failed = isinstance(error, Exception)
        if isinstance(error, RunError):
            error.args = (_with_sources(str(error), plan),)
        with suppress(OSError):  # the disk may be full, and the first error is the one to show
            collect(plan, "failed" if failed else "interrupted", str(error) if failed else None)
        error.add_note(f"To go on from the last checkpoint: waflnet resume {quote(str(resumable))}")
        if failed and plan.code:
            error.add_note(
                "That runs your code as it was at the launch. After an edit, start a new run, "
                "or write `branch` in place of `resume`."
            )
        raise
    finally:
        monitor.display.close()
        forget_keys(plan.folder, plan.roles)
    collect(plan)


def _with_sources(traceback: str, plan: Plan) -> str:
    """Only this process knows the files and lines of code that came from its script or notebook."""

    def completed(frame: re.Match[str]) -> str:
        number, name = int(frame[1]), frame[2]
        files = {
            code.co_filename
            for pickle in plan.code
            for code in kept_code.get(pickle, ())
            if code.co_name == name and any(line == number for *_, line in code.co_lines())
        }
        if len(files) != 1 or not (text := linecache.getline(file := files.pop(), number).strip()):
            return frame[0]
        return f'  File "{file}", line {number}, in {name}\n    {text}\n'

    return re.sub(r'(?m)^  File "[^"\n]+", line (\d{1,9}), in (\S+)\n(?!    )', completed, traceback)
