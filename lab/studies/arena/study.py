"""Plays the arena setting by setting, and writes the tables of all that is complete."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from waflnet.core.errors import InputError, RunError, suggest
from waflnet.core.files import exclusive
from waflnet.engines.display import Display
from waflnet.studies.arena import cost, entries, tables, targets, trials, tuning
from waflnet.studies.arena.attacks import FAMILIES, MOLES, Fields, with_moles
from waflnet.studies.arena.damage import ATTACK_FREE, NONE, Lineup, Outcome, play_setting
from waflnet.studies.arena.draws import Setting, draw
from waflnet.studies.arena.ledger import Ledger
from waflnet.studies.arena.rivals import CANDIDATES, SIDES, TUNED, Chain, Tuned, made_for
from waflnet.studies.arena.standings import Standings
from waflnet.sweeps.grid import Seeds
from waflnet.sweeps.heatmap import draw_heatmap
from waflnet.sweeps.markup import Table, write_tables

if TYPE_CHECKING:
    from waflnet.engines.monitor import Engine

PARTS = (*SIDES, "stepwise", "cost")
DRAWS, TUNING_DRAWS, QUICK_DRAWS, QUICK_RIVALS = 60, 24, 2, 1
OWN = "audit"


@dataclass(repr=False)
class Arena:
    """What `waflnet.arena` returns."""

    path: Path
    #: As in `tables.md`, which begins with the targets and the leaderboards.
    tables: list[Table] = field(default_factory=list)
    #: As in `results.csv`, ready for `pandas.DataFrame`.
    rows: list[dict[str, Any]] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Arena {self.path}: {len({row['draw'] for row in self.rows})} settings>"


def arena(
    out: str | Path | None = None,
    *,
    defenses: Sequence[Any] = (),
    attacks: Sequence[Any] = (),
    seeds: Seeds | None = None,
    rivals: int | Sequence[str] | None = None,
    parts: Sequence[str] = (),
    quick: bool = False,
    keep_runs: bool = False,
    engine: "str | Engine" = "local",
    jobs: int | None = None,
    quiet: bool = False,
) -> Arena:
    """Judge defenses on settings that are drawn from `seeds`. Call it again to go on, or to enter more.

    Each of `defenses` and `attacks` is what a scenario takes there: a name, a class, or a dict with `kind`
    and options. `seeds` is how many draws, or a list. `rivals` is how many of the best published rules play,
    or their names. Raises `RunError` at the end if runs failed; the tables then lack their settings.
    """
    path, display = Path(out or "runs/arena" + "-quick" * quick).absolute(), Display(quiet)
    parts = [part.lower() for part in _listed(parts)] or PARTS
    for part in {*parts} - {*PARTS, "tuning"}:
        raise InputError(f"--part: the arena has no {part!r}. {suggest(part, [*PARTS, 'tuning'])}")
    if "tuning" in parts and (len(parts) > 1 or defenses or attacks or rivals is not None):
        raise InputError(
            "--part tuning chooses the options of all published rules: give it no other part, rule or attack"
        )
    if path.exists() and not (path / "scores").is_dir() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists and is not a folder of this arena: choose another --out")
    is_tuning = "tuning" in parts
    count = QUICK_DRAWS if quick else TUNING_DRAWS if is_tuning else DRAWS
    settings = [
        draw(seed, quick) for seed in entries.draws(count if seeds is None else seeds, is_tuning or quick)
    ]
    if is_tuning and len({setting.side for setting in settings}) < len(SIDES):
        raise InputError("--seeds: tuning needs an odd one for the server and an even one for peers")
    tuned = Tuned.read(path / TUNED if (path / TUNED).exists() and not is_tuning else None)
    which = QUICK_RIVALS if quick and rivals is None else rivals
    study = _Study(
        Ledger(path, keep_runs, {"engine": engine, "jobs": jobs, "quiet": quiet}),
        display,
        entries.defenses(_listed(defenses), [OWN, NONE, *CANDIDATES]),
        entries.attacks(_listed(attacks), [*FAMILIES, *MOLES]),
        {
            side: tuned.chosen(side, which if isinstance(which, int | None) else _listed(which))
            for side in SIDES
        },
        tuned.draws,
    )
    (path / "scores").mkdir(parents=True, exist_ok=True)
    with exclusive(path / ".lock", f"{path} is in use by another waflnet command", wait=1):
        return study.tune(settings) if is_tuning else study.judge(settings, parts, quick)


def _listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple) else [values]


@dataclass
class _Study:
    ledger: Ledger
    display: Display
    #: The user's own.
    defenses: dict[str, Chain]
    attacks: dict[str, Fields]
    #: By side.
    rivals: dict[str, dict[str, Chain]]
    tuning_draws: int
    outcomes: list[Outcome] = field(default_factory=list)
    failed: list[int] = field(default_factory=list)
    #: Of each rule that is held to the targets.
    counts: dict[str, trials.Counts | None] = field(default_factory=dict)
    times: dict[str, cost.Times | None] = field(default_factory=dict)

    def tune(self, settings: list[Setting]) -> Arena:
        for setting in settings:
            self._play(setting, tuning.lineup(setting), settings)
        self._require_all(self.failed)
        path = self.ledger.path
        counting = [each for each in self.outcomes if each.counts]
        if len({each.setting.side for each in counting}) < len(SIDES):
            raise InputError("--seeds: on one side, no draw learns enough to tune on: choose more")
        made = tuning.choose(counting, path / TUNED)
        write_tables(made + tables.left_out(self.outcomes, []), path / "tuning")
        self._show(made, f"The arena in {path} now plays the rules in its {TUNED}.")
        return Arena(path, made, tables.write_csv(self.outcomes, path / "tuning.csv"))

    def judge(self, settings: list[Setting], parts: Sequence[str], quick: bool) -> Arena:
        """Parts that were not asked for are in the tables too, as far as they were played before."""
        missing, left = [], []
        for setting in settings:
            if stored := play_setting(setting, self._lineup(setting), self.ledger, play=False):
                self.outcomes.append(stored)
            elif setting.side in parts:
                left.append(setting)
        for setting in left:
            self._play(setting, self._lineup(setting), settings)
            self._write()
        for rule, chain in self._entered.items():
            self.counts[rule] = trials.count(chain, self.ledger, quick, "stepwise" in parts)
            self.times[rule] = cost.measure(chain, self.ledger, quick, "cost" in parts)
            found = {"stepwise": self.counts[rule], "cost": self.times[rule]}
            missing += [part for part in parts if part in found and found[part] is None]
        result, sides = self._write(), self._standings()
        for side in sides:
            draw_heatmap(tables.by_attack(side), result.path / "figures" / f"damage-{side.side}")
        self._show(
            result.tables[: len(self._entered) + len(sides)], f"All tables: {result.path / 'tables.md'}"
        )
        self._require_all([*self.failed, *missing])
        return result

    @property
    def _entered(self) -> dict[str, Chain]:
        return self.defenses or {OWN: [{"kind": OWN}]}

    def _chains(self, side: str) -> dict[str, Chain]:
        return {name: [{"kind": name}] for name in (NONE, OWN)} | self.defenses | self.rivals[side]

    def _lineup(self, setting: Setting) -> Lineup:
        common = {ATTACK_FREE: None, **with_moles(setting.attacks), **self.attacks}
        chains = self._chains(setting.side)
        return {rule: (chain, common | made_for(chain)) for rule, chain in chains.items()}

    def _play(self, setting: Setting, lineup: Lineup, settings: list[Setting]) -> None:
        self.display.say(f"\nSetting {settings.index(setting) + 1} of {len(settings)}. {setting.description}")
        if outcome := play_setting(setting, lineup, self.ledger):
            self.outcomes = sorted([*self.outcomes, outcome], key=lambda each: each.setting.seed)
        else:
            self.failed.append(setting.seed)

    def _standings(self) -> list[Standings]:
        return [
            Standings(side, own, self._chains(side), [*self.rivals[side]])
            for side in SIDES
            if (own := [each for each in self.outcomes if each.counts and each.setting.side == side])
        ]

    def _write(self) -> Arena:
        path, sides, entered = self.ledger.path, self._standings(), self._entered
        made = [targets.table(rule, sides, self.counts.get(rule), self.times.get(rule)) for rule in entered]
        made += [tables.leaderboard(side, next(iter(entered)), self.tuning_draws) for side in sides]
        for side in sides:
            made += [tables.by_attack(side).table(), tables.by_factor(side), tables.by_setting(side)]
        made += [trials.table(rule, counts) for rule, counts in self.counts.items() if counts]
        made += [cost.table(rule, times) for rule, times in self.times.items() if times]
        made += tables.left_out(self.outcomes, self.failed)
        write_tables(made, path / "tables")
        write_tables([tables.details(outcome) for outcome in self.outcomes], path / "settings")
        return Arena(path, made, tables.write_csv(self.outcomes, path / "results.csv"))

    def _show(self, made: Sequence[Table], last: str) -> None:
        self.display.say("\n".join(["", *(table.markdown() for table in made), last]))

    def _require_all(self, missing: Sequence[int | str]) -> None:
        if missing:
            names = ", ".join(f"draw-{each}" if isinstance(each, int) else each for each in missing)
            raise RunError(
                f"runs failed in {names}, which no table includes: their errors are in results.csv under "
                f"{self.ledger.path / 'runs'}. The same command tries them again."
            )
