"""A user's own defenses, attacks and choice of draws, checked before anything runs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from waflnet.attacker.registry import build_attack
from waflnet.core.errors import InputError, at
from waflnet.core.plugins import loader
from waflnet.core.scenario import Scenario
from waflnet.core.scenario.reading import parse_scenario
from waflnet.defense.registry import DEFENSES, build_chain
from waflnet.studies.arena.attacks import Fields
from waflnet.studies.arena.draws import TUNING
from waflnet.studies.arena.rivals import Chain
from waflnet.studies.arena.tuning import name_of
from waflnet.sweeps.grid import MAX_CELLS, Seeds, seed_list


def defenses(given: Iterable[Any], taken: Iterable[str]) -> dict[str, Chain]:
    """Each is what a scenario's `defense` takes. `taken` are the names of the other rules."""
    found: dict[str, Chain] = {}
    with at("--defense"), loader.afresh():
        for each in given:
            build_chain(specs := _parsed({"gossip": {"defense": each}}).gossip.defense)
            chain = [spec.model_dump() | {"kind": DEFENSES.canonical(spec.kind)} for spec in specs]
            found[_name(chain, [*taken, *found])] = chain
    return found


def attacks(given: Iterable[Any], taken: Iterable[str]) -> dict[str, Fields]:
    found: dict[str, Fields] = {}
    with at("--attack"), loader.afresh():
        for each in given:
            build_attack(spec := _parsed({"attackers": [{"attack": each}]}).attackers[0].attack)
            found[_name([spec.model_dump()], [*taken, *found])] = spec.model_dump()
    return found


def draws(seeds: Seeds, tuning: bool) -> list[int]:
    """Tuning draws are counted from 1 too."""
    if len(chosen := seed_list(seeds)) > MAX_CELLS:
        raise InputError(f"--seeds: the most is {MAX_CELLS:,}")
    if max(chosen) >= TUNING:
        raise InputError(f"--seeds: those from {TUNING:,} on are the tuning draws: choose lower ones")
    return [seed + TUNING * tuning for seed in chosen]


def _parsed(fields: Fields) -> Scenario:
    return parse_scenario({"topology": "line", **fields}, Path.cwd())


def _name(chain: Chain, taken: list[str]) -> str:
    name = name_of(chain)
    while name in taken:
        name += " (yours)"
    return name
