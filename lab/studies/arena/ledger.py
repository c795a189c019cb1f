"""Plays cells, and keeps a few numbers of each in place of its run folder."""

import json
import shutil
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from waflnet.core.errors import InputError
from waflnet.core.files import DamagedFileError, write_text
from waflnet.core.runtime.plan import versions
from waflnet.core.scenario.specs import plugins_of
from waflnet.core.seeds import derive
from waflnet.report.run import Run
from waflnet.sweeps.grid import Cell
from waflnet.sweeps.identity import PARTICIPANTS, source_of
from waflnet.sweeps.sweep import DivergedSweep, IncompleteSweep, run_cells

#: What was measured in a run. For a scenario that was refused before the run, it has only `REFUSED`.
Record = dict[str, Any]
REFUSED = "refused"
#: The arena's files that decide what a scenario means and how its run is scored.
_SOURCES = ("data.py", "networks.py", "scoring.py")
#: The keys under which a defense or an attack is refused.
_BLAMED = ("gossip.defense", "server.defense", "attackers")


@dataclass
class Ledger:
    """The records are in `scores/`, under a digest of the scenario and of waflnet's own source.

    A run with a user's code keeps its folder in `runs/` instead, since a sweep knows when that is outdated.
    """

    path: Path
    #: Whether every run keeps its folder.
    keep_runs: bool
    #: These go to `run_cells`.
    options: dict[str, Any]

    def has(self, name: str) -> bool:
        return self._file(name).exists()

    def records(
        self, name: str, cells: Sequence[Cell], measure: Callable[[Run], Record], play: bool
    ) -> list[Record] | None:
        """One for each cell, or None if some are missing. They are played only with `play`."""
        file, keys = self._file(name), [_key(cell) for cell in cells]
        try:
            stored = json.loads(file.read_bytes()) if file.exists() else {}
        except ValueError:
            raise DamagedFileError(file, "Delete it, and its runs are played again.") from None
        found = {index: stored[key] for index, key in enumerate(keys) if key in stored}
        if play and (left := [index for index in range(len(cells)) if index not in found]):
            played = dict(zip(left, self._play(name, [cells[i] for i in left], measure), strict=True))
            found |= {index: record for index, (record, _) in played.items() if record}
            done = [index for index in left if index in found and not plugins_of(cells[index].scenario)]
            stored |= {keys[index]: found[index] for index in done}
            write_text(file, json.dumps(stored))
            if not self.keep_runs:
                self._remove(name, {folder for index in done if (folder := played[index][1])})
        return [found[index] for index in range(len(cells))] if len(found) == len(cells) else None

    def _file(self, name: str) -> Path:
        return self.path / "scores" / f"{name}.json"

    def _play(
        self, name: str, cells: list[Cell], measure: Callable[[Run], Record]
    ) -> list[tuple[Record | None, Path | None]]:
        outcomes: dict[str, tuple[Record | None, Path | None]] = {}

        def refuse(cell: Cell, error: InputError) -> bool:
            outcomes[str(cell)] = {REFUSED: str(error)}, None
            return str(error).startswith(_BLAMED)  # and not missing data, say

        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DivergedSweep)
            warnings.simplefilter("ignore", IncompleteSweep)
            sweep = run_cells(cells, self.path / "runs" / name, keep="tables", refuse=refuse, **self.options)
        for cell, row in zip([c for c in cells if str(c) not in outcomes], sweep.rows, strict=True):
            folder = sweep.path / row["folder"]
            outcomes[str(cell)] = measure(Run(folder)) if row["status"] == "finished" else None, folder
        return [outcomes[str(cell)] for cell in cells]

    def _remove(self, name: str, folders: set[Path]) -> None:
        for folder in folders:
            shutil.rmtree(folder)
        if not any((self.path / "runs" / name).glob("cells/*")):
            shutil.rmtree(self.path / "runs" / name, ignore_errors=True)


def _key(cell: Cell) -> str:
    return f"{derive(cell.scenario.model_dump_json(), _code()):016x}"


@cache
def _code() -> int:
    own = [Path(__file__).with_name(name).read_bytes() for name in _SOURCES]
    return derive(versions(), source_of((*PARTICIPANTS, "planning", "topology")), own)
