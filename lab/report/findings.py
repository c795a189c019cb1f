"""The words and tables that lead the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from waflnet.core.errors import counted
from waflnet.core.plugins import label
from waflnet.report.columns import mean
from waflnet.report.story import Attack, Story, span
from waflnet.results.run import Run

MOST_ROWS = 200
_STATES = {
    "degraded": "A real fault occurred, so these numbers depend on clocks and will not repeat.",
    "failed": "The run broke off, so these numbers are partial.",
    "interrupted": "The run was stopped before its end, so these numbers are partial.",
    "running": "This is a snapshot of a run that is in progress, or whose launcher was killed.",
}


@dataclass
class Table:
    title: str
    head: Sequence[str]
    rows: Sequence[Sequence[Any]]
    note: str = ""


def share(value: float | None) -> str:
    return "–" if value is None or not np.isfinite(value) else f"{value:.1%}"


def points(value: float) -> str:
    return f"{100 * value:+.1f}".replace("-", "−") if np.isfinite(value) else "–"


def listed(names: Sequence[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def warning(run: Run) -> str | None:
    if run.status == "finished":
        return None
    reached = f"Every participant reached round {run.summary['rounds_completed']:,} of {run.plan.rounds:,}."
    parts = [f"{run.status.upper()}: this is not a clean run.", _STATES.get(run.status), reached]
    return " ".join(filter(None, [*parts, run.summary["error"]]))


def setting(story: Story) -> str:
    plan, scenario = story.run.plan, story.run.scenario
    data = label(scenario.data.name or getattr(scenario.data.file or scenario.data.folder, "name", ""))
    topology = scenario.topology
    contacts = Path(topology.options["file"]).name if topology.kind == "file" else label(topology.kind)
    parts = [
        counted(len(plan.nodes), "node"),
        f"topology {contacts}",
        counted(plan.rounds, "round"),
    ]
    parts += [
        data,
        f"seed {scenario.seed}",
        "peers' defense " + " + ".join(label(d.kind) for d in scenario.gossip.defense),
    ]
    if scenario.server:
        parts.append("server's defense " + " + ".join(label(d.kind) for d in scenario.server.defense))
    if plan.inherited:
        parts.append(f"branched at round {plan.branched_at:,}")
    return " · ".join([*parts, f"{story.traffic[2] / 1e6:,.0f} MB sent"])


def headlines(story: Story) -> list[tuple[str, str]]:
    lines = [("Attack", _who(story)), ("Cost", _cost(story))]
    lines += [("Backdoor", _backdoor(story, *each)) for each in list(story.backdoors.items())[:3]]
    lines += [("Caught", _caught(story)), ("Wrongly refused", _wronged(story)), ("Result", _result(story))]
    return [(head, text) for head, text in lines if text]


def _who(story: Story) -> str:
    if not story.attacks:
        return "There was no attacker."
    struck = [attack for attack in story.attacks if len(attack.rounds)]
    struck.sort(key=lambda attack: attack.stopped)
    groups: dict[str, list[str]] = {}
    for attack in struck:
        groups.setdefault(f"{_victims(story, attack)} in {span(attack.rounds)}", []).append(
            f"{attack.id} ({attack.kind})"
        )
    sentences = [f"{listed(names)} attacked {what}." for what, names in list(groups.items())[:4]]
    sentences += ["The table below has the other attackers."] * (len(groups) > 4)
    return " ".join(sentences) or "No attacker was in contact with anybody while it struck."


def _victims(story: Story, attack: Attack) -> str:
    return listed([story.name(who) for who in attack.victims], 3)


def _cost(story: Story) -> str:
    if not story.main:
        return ""
    advice = "For the attack's effect, run the same seed without attackers, then: "
    advice += "waflnet report CLEAN_RUN THIS_RUN"
    if story.change is None or (worst := story.worst_hit) is None:
        why = "no node in the attack's reach was evaluated before and during it"
        if "under" not in story.phases:
            why = "no evaluation fell into the attack, so set evaluate.every lower"
        return f"Not known: {why}. {advice}"
    before, under = story.phases["before"], story.phases["under"]
    both = story.nodes[np.isfinite(story.change[story.nodes])]
    text = (
        f"From before the attack ({before.label}) to under it ({under.label}), mean accuracy went from "
        f"{share(mean(before.accuracy[both]))} to {share(mean(under.accuracy[both]))}. "
        f"Nearest to the attack, {story.name(worst)} went from {share(before.accuracy[worst])} to "
        f"{share(under.accuracy[worst])} ({points(story.change[worst])} points)"
    )
    text += f", the worst of {len(story.nearest):,}" * (len(story.nearest) > 1)
    old, new = (story.confusion(worst, phase.rounds[-1]) for phase in (before, under))
    if old and new and old[1].shape == new[1].shape:
        growth = (new[1] - old[1]) * (1 - np.eye(*new[1].shape))
        if growth.max() > 0.1:
            cell = np.unravel_index(growth.argmax(), growth.shape)
            text += f". It took {new[1][cell]:.0%} of class {cell[0]} for class {cell[1]}"
            text += f", up from {old[1][cell]:.0%}"
    return f"{text}. The nodes kept learning meanwhile, which can hide damage. {advice}"


def _backdoor(story: Story, name: str, success: Any) -> str:
    means = mean(success[:, story.nodes], 1)
    if not np.isfinite(means).any():
        return ""
    peak = np.nanargmax(means)
    return (
        f"The trigger of {name} worked on {share(means[-1])} of samples at the end (mean of nodes), against "
        f"{share(means[0])} in round {story.rounds[0]:,}. The peak was {share(means[peak])}, in round "
        f"{story.rounds[peak]:,}."
    )


def _outcome(attack: Attack) -> str:
    if not len(attack.rounds):
        return "banned before it struck" if attack.banned_in else "never struck"
    return "caught" if attack.stopped else "partly caught" if attack.refused else "missed"


def _caught(story: Story) -> str:
    groups: dict[str, list[str]] = {}
    for attack in story.attacks:
        groups.setdefault(_outcome(attack), []).append(attack.id)
    caught = f"{listed(groups.pop('caught'))}." if "caught" in groups else "Nobody in full."
    if not any(attack.refused for attack in story.attacks):
        caught = "Nobody."
    others = [f"{outcome.capitalize()}: {listed(ids)}." for outcome, ids in groups.items()]
    return " ".join([caught, *others]) if story.attacks else ""


def _wronged(story: Story) -> str:
    rates, refused = story.run.detection, story.verdicts.counts[:, 0, 0]
    if not rates["honest_refused"]:
        return f"Nobody, in {counted(rates['honest'], 'verdict')} on honest models."
    names = [story.name(who) for who in np.argsort(-refused, kind="stable") if refused[who]]
    return (
        f"{rates['honest_refused']:,} of {rates['honest']:,} honest models "
        f"({share(rates['false_positive_rate'])}), from {listed(names)}."
    )


def _result(story: Story) -> str:
    if not len(story.rounds) or not np.isfinite(final := story.accuracy[-1, story.nodes]).any():
        return "No node has been evaluated."
    text = f"Mean accuracy in round {story.rounds[-1]:,} is {share(mean(final))}"
    if len(final) > 1:
        low, high = (story.nodes[pick(final)] for pick in (np.nanargmin, np.nanargmax))
        text += f", from {share(np.nanmin(final))} ({story.name(low)}) to {share(np.nanmax(final))}"
        text += f" ({story.name(high)})"
    text += "."
    if absent := int(np.isnan(final).sum()):
        text += f" That leaves out {counted(absent, 'node')} that did not get so far."
    if (server := story.run.summary["server_accuracy"]) is not None:
        text += f" The server's model has {share(server)}."
    broken = (np.isfinite(story.accuracy) & ~np.isfinite(story.loss)).any(0)
    if names := [story.name(who) for who in np.flatnonzero(broken)]:
        text += f" The loss was not finite at {listed(names)}: such a model's accuracy is mere chance."
    return text


def tables(story: Story) -> list[Table]:
    run, counts = story.run, story.verdicts.counts
    reasons = {e["id"]: e["first"]["reason"] for e in reversed(run.summary["senders"]) if "first" in e}
    attackers = [
        (
            attack.id,
            attack.kind,
            _victims(story, attack) or "–",
            span(attack.rounds) if len(attack.rounds) else "–",
            _outcome(attack)
            + f", banned in round {attack.banned_in}" * bool(attack.banned_in and attack.refused),
            f"{attack.refused:,} of {attack.refused + attack.accepted:,}",
            reasons.get(attack.id, "–"),
        )
        for attack in story.attacks
    ]
    wronged = [
        (
            story.name(who),
            f"{counts[who, 0, 0]:,} of {counts[who, 0].sum():,}",
            story.bans.get(id, "–"),
            reasons.get(id, "–"),
        )
        for who in np.argsort(-counts[:, 0, 0], kind="stable")
        if counts[who, 0, 0] and (id := story.ids[who])
    ]
    rates = [
        (
            where,
            f"{r['poisoned_accepted']:,} of {r['poisoned']:,}",
            share(r["false_negative_rate"]),
            f"{r['honest_refused']:,} of {r['honest']:,}",
            share(r["false_positive_rate"]),
        )
        for where, r in (("the server", run.detection["server"]), ("peers", run.detection["peers"]))
        if r["poisoned"] or r["honest"]
    ]
    found = [
        Table("Faults", ("Who", "What"), _faults(run)),
        Table(
            "Attackers",
            ("Id", "Attack", "Victims", "When", "Outcome", "Judged poison refused", "First refusal"),
            attackers,
            "Missed means not refused. A rule that only aggregates, such as the median, refuses nobody "
            "and may still blunt an attack.",
        ),
        Table(
            "Wrongly refused",
            ("Sender", "Honest models refused", "Banned in round", "First refusal"),
            wronged,
        ),
        Table(
            "Detection",
            ("Judge", "Poison accepted", "False negatives", "Honest refused", "False positives"),
            rates,
        ),
    ]
    return [table for table in found if table.rows]


def _faults(run: Run) -> list[tuple[str, str]]:
    name, stopped = run.plan.name, {} if run.status == "running" else run.summary["unfinished"]
    rows = [(name(id), f"stopped after round {round:,}") for id, round in stopped.items()]
    return rows + [
        (
            name(f["id"]),
            f"was missed in rounds {f['first_round']:,}–{f['last_round']:,} by {listed(f['missed_by'])}",
        )
        for f in run.summary["faults"]
    ]
