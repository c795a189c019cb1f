"""The published rules that the arena plays, their candidates for tuning, and the attacks made for them."""

from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from waflnet.core.errors import InputError, at, suggest
from waflnet.core.scenario.text import parse_yaml
from waflnet.studies.arena.attacks import Fields

#: A defense, as the list of its steps.
Chain = list[Fields]
SIDES = ("peers", "server")
#: Where the rivals' winning candidates are kept. `--part tuning` writes a file of this name.
TUNED = "tuned.yaml"


def _step(kind: str, **options: Any) -> Fields:
    return {"kind": kind, **options}


def _told(kind: str, **options: Any) -> Fields:
    return _step(kind, f="auto", **options)


def _with_pre_steps(rule: Fields) -> list[Chain]:
    """For a rule that has nothing to set but f."""
    return [[rule], [_told("nnm"), rule], [_step("norm-clipping"), rule]]


def _each(step: Fields, *options: Fields) -> list[Chain]:
    return [[step | each] for each in options]


_MIXING = _step("self-weighted")
#: Every rival has three candidates, and the first is its authors'.
CANDIDATES: dict[str, list[Chain]] = {
    "median": _with_pre_steps(_step("median")),
    "trimmed-mean": _with_pre_steps(_told("trimmed-mean")),
    "krum": [[_told("krum")], [_told("multi-krum")], [_told("nnm"), _told("multi-krum")]],
    "bulyan": _with_pre_steps(_told("bulyan")),
    "geometric-median": _with_pre_steps(_step("geometric-median")),
    "centered-clipping": _each(_step("centered-clipping"), {"tau": 100}, {"tau": "median"}, {"tau": 0.5}),
    "fltrust": _each(_step("fltrust"), {"epochs": 1}, {"epochs": 2}, {"epochs": 3}),
    "flame": _each(_step("flame"), {}, {"noise": 0}, {"noise": 0.01}),
    "dnc": _each(_told("dnc"), {}, {"c": 1.5}, {"coordinates": 1000, "repeats": 2}),
    "signguard": _each(_step("signguard"), {}, {"high": 1.5}, {"share": 1}),
    # The paper starts in round 50, after these runs have ended, and also puts it before a robust rule.
    "fldetector": [
        [_step("fldetector", start=12)],
        [_step("fldetector", window=3, start=5)],
        [_step("fldetector", window=3, start=5), _step("median")],
    ],
    "ios": [[_told("ios")], [_told("ios"), _MIXING], [_told("ios"), _step("norm-clipping")]],
    "clipped-gossip": _each(_told("clipped-gossip"), {}, {"tau": "farthest"}, {"tau": 1}),
    "balance": [
        [_step("balance"), _MIXING],
        *_each(_step("balance", gamma=2), {"kappa": 2}, {"kappa": 3}),
    ],
    "ubar": [[_step("ubar"), _MIXING], *_each(_step("ubar"), {"rho": 0.7}, {"rho": 1})],
}
RIVALS = {
    "peers": ["median", "trimmed-mean", "krum", "ios", "clipped-gossip", "balance", "ubar"],
    "server": [name for name in CANDIDATES if name not in ("ios", "clipped-gossip", "balance", "ubar")],
}
#: The last of a rule's steps that is listed decides. Other rules meet `tailored`, which simulates them.
_MADE_FOR: dict[str, Fields | None] = {
    **dict.fromkeys(("median", "trimmed-mean"), _step("fang", of="update")),
    **dict.fromkeys(("krum", "multi-krum", "bulyan"), _step("fang", against="krum")),
    "clipped-gossip": _step("dissensus"),
    "balance": _step("hug", label=0, radius=0.09),
    # `tailored` lacks the samples or the history that these judge by. Every rule meets the attacks on audit.
    **dict.fromkeys(("none", "audit", "fltrust", "ubar", "fldetector")),
}


@dataclass(frozen=True)
class Tuned:
    #: How many tuning draws chose them.
    draws: int
    #: By side, each rival's winning candidate, from the best rival to the worst.
    rules: dict[str, dict[str, Chain]]

    @classmethod
    def read(cls, file: Path | None = None) -> "Tuned":
        """Default: those that ship with waflnet."""
        with at(file or TUNED):
            fields = parse_yaml((file or files(__package__) / TUNED).read_bytes())
            if not isinstance(fields, dict) or not all(isinstance(fields.get(side), dict) for side in SIDES):
                raise InputError("it is no result of `--part tuning`: delete it")
        return cls(fields.get("draws", 0), {side: fields[side] for side in SIDES})

    def chosen(self, side: str, which: int | list[str] | None) -> dict[str, Chain]:
        """The best so many, or those of the names that play on this side. Default: all."""
        if not isinstance(which, list):
            return dict(list(self.rules[side].items())[:which])
        known = [name for rules in self.rules.values() for name in rules]
        for name in {*which} - {*known}:
            raise InputError(f"--rivals: there is no rival {name!r}. {suggest(name, known)}")
        return {name: chain for name, chain in self.rules[side].items() if name in which}


def made_for(chain: Chain) -> dict[str, Fields]:
    """The attack that this defense meets beside those that all meet, if there is one."""
    listed = [_MADE_FOR[step["kind"]] for step in chain if step["kind"] in _MADE_FOR]
    attack = listed[-1] if listed else _step("tailored")
    return {"made for it": attack} if attack else {}
