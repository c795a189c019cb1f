"""The distinct runs behind a sweep's cells. Each one's folder is named by all that its result depends on."""

import re
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from waflnet.analysis.reader import RunReader
from waflnet.core.errors import InputError, RunError, at
from waflnet.core.files import DamagedFileError, exclusive
from waflnet.core.runtime.plan import Plan
from waflnet.core.storage.folder import RunFolder
from waflnet.core.storage.opened_files import changed_file
from waflnet.planning.planner import prepare_run
from waflnet.planning.prepared import PreparedRun
from waflnet.planning.resume import clean_checkpoints
from waflnet.sweeps.grid import Cell
from waflnet.sweeps.identity import identity

Keep = Literal["all", "models", "tables"]
#: Is told of a cell that fails its check, and says whether the sweep may go on without it.
Refuse = Callable[[Cell, InputError], bool]
SAY_EVERY = 10


@dataclass(eq=False)
class Job:
    name: str
    made: PreparedRun
    folder: RunFolder
    status: str = "failed"
    #: Why it is not finished, as of this start.
    error: str | None = None

    @property
    def planned(self) -> bool:
        return (self.folder.plan / "plan.json").exists()

    def inspect(self, say: Callable[[str], None]) -> None:
        """Learns its status from an earlier start. A folder that is damaged or out of date is set aside."""
        if not self.planned:
            return
        try:
            run = RunReader(self.folder.path)
            run.verify()
            if run.status != "finished":
                clean_checkpoints(run.plan)  # it reads the journals
            changed = changed_file(self.folder, self.made.plan.code)
            problem = changed and f"{changed}, which it read, has changed."
        except DamagedFileError as error:
            problem = str(error).partition(". ")[0].rstrip(".") + "."
        if problem:
            with exclusive(
                self.folder.path / ".lock", f"{self.folder.path} is in use by another waflnet command"
            ):
                (outdated := self.folder.path.parents[1] / "outdated").mkdir(exist_ok=True)
            place = self.folder.path.rename(Path(tempfile.mkdtemp(dir=outdated), self.folder.path.name))
            say(f"{self.name} runs again: {problem} Its old folder is now {place}")
        elif run.complete and run.plan.digest() == self.made.plan.digest():
            self.status = "finished"

    def stored(self) -> Plan:
        plan = Plan.open(self.folder)
        if plan.digest() != self.made.plan.digest():
            raise RunError(f"{self.folder.path} was changed outside the sweep: move it away, and start again")
        return plan

    def prune(self, keep: Keep) -> None:
        """Checkpoints and models are most of a finished run's size."""
        for run in (self.folder, self.folder.control):
            if keep != "all":
                for path in (run.path / "parts").glob("*/*.pt"):
                    path.unlink()
            if keep == "tables":
                for folder in (run.path / "models", run.plan / "poisons"):
                    shutil.rmtree(folder, ignore_errors=True)


def prepare_jobs(
    cells: Sequence[Cell], folder: Path, say: Callable[[str], None], refuse: Refuse | None = None
) -> list[tuple[Cell, Job]]:
    """Each cell with its job; cells with the same scenario get the same one. `folder` is only read."""
    existing = {path.name.rpartition("-")[2]: path for path in folder.glob("*-*")}
    pool: dict[object, Any] = {}
    jobs: dict[str, Job] = {}
    chosen, said = [], time.monotonic()
    for number, cell in enumerate(cells, 1):
        if time.monotonic() - said > SAY_EVERY:
            say(f"Checking cell {number} of {len(cells)}")
            said = time.monotonic()
        with at(f"cell {cell}"):
            try:
                made = prepare_run(cell.scenario, say)
            except InputError as error:
                if not (refuse and refuse(cell, error)):
                    raise
                continue
        if (key := identity(made.plan)) not in jobs:
            _share_memory(made, pool)
            slug = re.sub(r"[^\w.]+", "-", "-".join(cell.labels.values()), flags=re.ASCII)[:60]
            name = f"{slug}-seed{cell.seed}-{key}".lstrip("-.")
            jobs[key] = Job(str(cell), made, RunFolder(existing.get(key, folder / name)))
        chosen.append((cell, jobs[key]))
    return chosen


def _share_memory(made: PreparedRun, pool: dict[object, Any]) -> None:
    """All prepared runs wait in memory, so what they have in common is held once."""
    made.dataset = pool.setdefault(made.plan.data, made.dataset)
    made.contacts = pool.setdefault(made.contacts, made.contacts)
    made.shares = pool.setdefault((made.plan.inputs["shares"], *made.shares), made.shares)
    made.poisons = {d: pool.setdefault((d, *state), state) for d, state in made.poisons.items()}
    made.files = {name: pool.setdefault(content, content) for name, content in made.files.items()}
    made.probes = {d: pool.setdefault(d, probe) for d, probe in made.probes.items()}
    if made.control:
        _share_memory(made.control, pool)
