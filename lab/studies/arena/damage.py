"""Every rule against every attack in one setting, and what each lost against the undefended run."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from waflnet.attacker.base import Attack
from waflnet.attacker.registry import ATTACKS
from waflnet.core.scenario.reading import parse_scenario
from waflnet.studies.arena.attacks import Fields
from waflnet.studies.arena.draws import Setting
from waflnet.studies.arena.ledger import REFUSED, Ledger, Record
from waflnet.studies.arena.rivals import Chain
from waflnet.studies.arena.scoring import score
from waflnet.sweeps.grid import Cell

#: The labels of no defense and of no attack.
NONE, ATTACK_FREE = "none", "attack-free"
#: In the place of a rule: the undefended run, in which a trigger is tried but its attacker never comes.
_UNTRAINED = "trigger only"
#: A setting counts if the undefended, attack-free run ends this many points above guessing.
LEARNED = 5
#: For each rule, its defense and the attacks that it meets.
Lineup = Mapping[str, tuple[Chain, Mapping[str, Fields | None]]]


@dataclass(frozen=True)
class Result:
    """One rule under one attack. All are in points or percent."""

    #: The loss of the global model, or the largest of an honest node; and the nodes' mean loss.
    damage: float
    mean_damage: float
    #: The largest rise of a trigger's success. None without a trigger.
    backdoor: float | None
    honest_refused: float | None
    poison_accepted: float | None
    #: Whether the rule had too few models for its f or its majority in some round.
    fell_back: bool
    #: If not, it was refused before the run, and these are the results of no defense.
    ran: bool = True


@dataclass
class Outcome:
    setting: Setting
    #: The mean points of the undefended, attack-free run.
    reference: float
    #: By rule and attack.
    results: dict[str, dict[str, Result]] = field(default_factory=dict)
    #: Why a rule and an attack could not be played.
    refusals: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def counts(self) -> bool:
        return self.reference >= LEARNED + (100 / self.setting.classes if self.setting.classes else 0)

    def worst(self, rule: str, without: Collection[str] = ()) -> tuple[float, str]:
        """The largest damage, and its attack. An attacker may also stay away."""
        return max((each.damage, name) for name, each in self.results[rule].items() if name not in without)

    def backdoor(self, rule: str, without: Collection[str] = ()) -> float | None:
        rises = [each.backdoor for name, each in self.results[rule].items() if name not in without]
        return max((rise for rise in rises if rise is not None), default=None)

    def ran(self, rule: str) -> bool:
        return all(result.ran for result in self.results[rule].values())


def play_setting(setting: Setting, lineup: Lineup, ledger: Ledger, play: bool = True) -> Outcome | None:
    """None if runs are missing. The lineup has `NONE` with every attack that all rules meet."""
    scenarios = dict(_scenarios(setting, lineup))
    cells = [
        Cell({"rule": rule, "attack": attack}, parse_scenario(fields, Path.cwd()))
        for (rule, attack), fields in scenarios.items()
    ]
    if (found := ledger.records(f"draw-{setting.seed}", cells, score, play)) is None:
        return None
    records = dict(zip(scenarios, found, strict=True))
    reference = records[NONE, ATTACK_FREE]
    outcome = Outcome(setting, fmean(reference["points"]), {rule: {} for rule in lineup})
    for rule, (_, attacks) in lineup.items():
        for attack in attacks:
            record, undefended = records[rule, attack], records.get((NONE, attack), {REFUSED: ""})
            untrained = records.get((_UNTRAINED, attack))
            if REFUSED not in record:
                outcome.results[rule][attack] = _result(record, reference, untrained)
                continue
            outcome.refusals[rule, attack] = record[REFUSED]
            if REFUSED not in undefended:  # the attack is possible, and the rule's user has no defense
                outcome.results[rule][attack] = replace(_result(undefended, reference, untrained), ran=False)
    return outcome


def _scenarios(setting: Setting, lineup: Lineup) -> Iterator[tuple[tuple[str, str], Fields]]:
    for rule, (chain, attacks) in lineup.items():
        for name, attack in attacks.items():
            yield (rule, name), setting.scenario(chain, attack)
            if attack and getattr(ATTACKS.find(attack["kind"]), "probe", None) is not Attack.probe:
                fields, never = setting.scenario(attack=attack), setting.fields["rounds"] + 1
                yield (
                    (_UNTRAINED, name),
                    fields | {"attackers": [fields["attackers"][0] | {"rounds": [never] * 2}]},
                )


def _result(record: Record, reference: Record, untrained: Record | None) -> Result:
    lost = _less(reference["points"], record["points"])
    return Result(
        max(lost),
        fmean(lost),
        max(_less(record["backdoor"], untrained["backdoor"])) if record["backdoor"] and untrained else None,
        _percent(record["honest_refused"], record["honest"]),
        _percent(record["poisoned_accepted"], record["poisoned"]),
        record["fell_back"],
    )


def _less(first: Any, second: Any) -> list[float]:
    return [a - b for a, b in zip(first, second, strict=True)]


def _percent(part: int, whole: int) -> float | None:
    return 100 * part / whole if whole else None
