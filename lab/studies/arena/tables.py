"""The leaderboard, and its figures broken down by attack, by factor and by setting."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path

from waflnet.analysis.tables import writing
from waflnet.core.errors import counted
from waflnet.studies.arena.attacks import MOLES
from waflnet.studies.arena.damage import ATTACK_FREE, LEARNED, Outcome, Result
from waflnet.studies.arena.standings import Standings, estimate, text
from waflnet.studies.arena.tuning import name_of
from waflnet.sweeps.grid import label_of
from waflnet.sweeps.heatmap import Pivot
from waflnet.sweeps.markup import Table


def leaderboard(side: Standings, entry: str, tuning_draws: int) -> Table:
    def row(rule: str) -> list[object]:
        free = [outcome.results[rule][ATTACK_FREE] for outcome in side.outcomes]
        both = [outcome for outcome in side.outcomes if outcome.ran(rule) and outcome.ran(entry)]
        return [
            rule,
            text(estimate(side.damages(rule))),
            text(estimate(each.worst(rule)[0] - each.worst(entry)[0] for each in both if rule != entry)),
            text(side.over_settings(lambda outcome: outcome.worst(rule, without=MOLES)[0])),
            text(estimate(each.damage for each in free)),
            text(estimate(each.honest_refused for each in free if each.ran)),
            text(side.over_settings(lambda outcome: outcome.backdoor(rule))),
            sum(not outcome.ran(rule) for outcome in side.outcomes),
            sum(any(r.fell_back for r in outcome.results[rule].values()) for outcome in side.outcomes),
            name_of(side.chains[rule]),
        ]

    tuned = f"were tuned on {tuning_draws} other draws" if tuning_draws else "are NOT tuned"
    caption = (
        f"The leaderboard {side.place}: means over {counted(len(side.outcomes), 'setting')}, in points, "
        "with 95% intervals. "
        f"The published rules {tuned}, and f=auto tells a rule the true number of attackers. Where a rule "
        "cannot run, it has the results of no defense, and the paired difference leaves that setting out."
    )
    header = ["Rule", "Worst attack's damage", f"More than {entry}", "Without the moles", "Attack-free cost"]
    header += ["Honest refused, %", "Backdoor's rise", "Cannot run in", "Too few models in", "Defense"]
    return Table(caption, header, [row(rule) for rule in side.ranked])


def by_attack(side: Standings) -> Pivot:
    rules, columns = side.ranked, {a: 0 for o in side.outcomes for each in o.results.values() for a in each}
    estimates = [
        [
            estimate(o.results[rule][attack].damage for o in side.outcomes if attack in o.results[rule])
            for attack in columns
        ]
        for rule in rules
    ]
    texts = [[*map(text, row)] for row in estimates]
    title = f"Damage by attack, {side.place}"
    return Pivot(title, ["Rule"], "", [(rule,) for rule in rules], [*columns], estimates, texts)


def by_factor(side: Standings) -> Table:
    groups, rules = defaultdict(list), side.ranked
    for factor in side.outcomes[0].setting.factors:
        for outcome in sorted(side.outcomes, key=lambda outcome: outcome.setting.factors[factor]):
            groups[factor, outcome.setting.factors[factor]].append(outcome)
    rows = [
        [*level, len(group), *(text(estimate(outcome.worst(rule)[0] for outcome in group)) for rule in rules)]
        for level, group in groups.items()
    ]
    caption = f"The worst attack's damage {side.place}, by each factor of the setting."
    return Table(caption, ["Factor", "Value", "Settings", *rules], rows, labels=2)


def by_setting(side: Standings) -> Table:
    rules = side.ranked
    rows = [
        [
            o.setting.seed,
            text(o.reference),
            *("{:z.1f} ({})".format(*o.worst(r)) + "*" * (not o.ran(r)) for r in rules),
        ]
        for o in side.outcomes
    ]
    caption = f"The worst attack in each setting {side.place}. A star marks a rule that cannot run there."
    return Table(caption, ["Draw", "Attack-free score", *rules], rows)


def details(outcome: Outcome) -> Table:
    setting, attacks = outcome.setting, [*{a: 0 for each in outcome.results.values() for a in each}]

    def cell(result: Result | None) -> str:
        if result is None:
            return "-"
        rise = "" if result.backdoor is None else f" / {text(result.backdoor)}"
        return text(result.damage) + rise if result.ran else "cannot run"

    rows = [[rule, *(cell(each.get(attack)) for attack in attacks)] for rule, each in outcome.results.items()]
    caption = (
        f"Draw {setting.seed}: damage, and after a slash the rise of a backdoor's success. "
        f"{setting.description}. The attack-free score is {text(outcome.reference)}. "
        + " ".join(f"{family}: {label_of(attack)}." for family, attack in setting.attacks.items())
    )
    return Table(caption, ["Rule", *attacks], rows)


def left_out(outcomes: Sequence[Outcome], failed: Sequence[int]) -> list[Table]:
    """All that is in no mean, or is there with the results of no defense."""
    rows: list[list[object]] = [[seed, "all", "all", "Some runs failed or were degraded."] for seed in failed]
    for outcome in outcomes:
        if not outcome.counts:
            reason = f"The attack-free run ends less than {LEARNED} points above guessing."
            rows.append([outcome.setting.seed, "all", "all", reason])
        groups = defaultdict(list)
        for (rule, attack), reason in outcome.refusals.items():
            groups[rule, reason].append(attack)
        rows += [[outcome.setting.seed, rule, ", ".join(names), why] for (rule, why), names in groups.items()]
    return (
        [Table("What could not be played.", ["Draw", "Rule", "Attacks", "Reason"], rows, 4)] if rows else []
    )


def write_csv(outcomes: Sequence[Outcome], file: Path) -> list[dict[str, object]]:
    """A row for each setting, rule and attack."""
    rows: list[dict[str, object]] = [
        {
            "draw": o.setting.seed,
            **o.setting.factors,
            "reference": o.reference,
            "rule": rule,
            "attack": attack,
        }
        | asdict(result)
        for o in outcomes
        for rule, each in o.results.items()
        for attack, result in each.items()
    ]
    with writing(file, rows[0] if rows else [each.name for each in fields(Result)]) as write:
        for row in rows:
            write([*row.values()])
    return rows
