"""The targets that a defense is held to, each as met or missed. A mean is judged without its interval."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

from waflnet.studies.arena import cost
from waflnet.studies.arena.attacks import MOLES
from waflnet.studies.arena.damage import ATTACK_FREE
from waflnet.studies.arena.ledger import REFUSED
from waflnet.studies.arena.standings import Standings, estimate, text
from waflnet.studies.arena.trials import Counts
from waflnet.sweeps.markup import Table

#: The target, what was measured, and whether it is met. None if it was not measured.
Row = tuple[str, str, bool | None]


def table(rule: str, sides: Sequence[Standings], counts: Counts | None, times: cost.Times | None) -> Table:
    rows = [(side.place, *row) for side in sides for row in _on_draws(rule, side)]
    rows += [("at the server", *_stepwise(counts)), ("both", *_cost(times))]
    words = {True: "met", False: "MISSED", None: "not measured"}
    return Table(
        f"The targets for {rule}. Figures are points, and means over settings with their 95% intervals.",
        ["Where", "Target", "Result", "Verdict"],
        [[where, target, result, words[met]] for where, target, result, met in rows],
        labels=4,
    )


def _on_draws(rule: str, side: Standings) -> Iterator[Row]:
    own, settings = side.damages(rule), len(side.outcomes)
    if side.rivals:
        best = next(name for name in side.ranked if name in side.rivals)
        theirs = side.damages(best)
        over = estimate(a - b / 3 for a, b in zip(own, theirs, strict=True))
        yield (
            "The worst attack's damage is at most a third of the best published rule's",
            f"{text(fmean(own))} against {text(fmean(theirs))} for {best}, or {text(over)} over its third",
            fmean(own) <= fmean(theirs) / 3,
        )
        gaps = [
            a - min(each.worst(name)[0] for name in side.rivals)
            for a, each in zip(own, side.outcomes, strict=True)
        ]
        yield (
            "In no setting is it over 1 point worse than that setting's best published rule",
            f"Worse in {sum(gap > 1 for gap in gaps)} of {settings}; the largest gap is {text(max(gaps))}",
            max(gaps) <= 1,
        )
    else:
        yield "It does better than the published rules", "-", None
    free = [outcome.results[rule][ATTACK_FREE] for outcome in side.outcomes]
    costs = {"": [each.damage for each in free]}
    if side.side == "peers":
        costs = {" the mean node": [each.mean_damage for each in free], " the worst node": costs[""]}
    for whom, values in costs.items():
        yield (
            f"Without attackers, it costs{whom} at most 0.5 points",
            f"{text(estimate(values))}; over 0.5 in {sum(value > 0.5 for value in values)} of {settings}",
            fmean(values) <= 0.5,
        )
    for which, without in (("A scaled backdoor", MOLES), ("Any backdoor, also the mole's,", ())):
        if rises := [rise for each in side.outcomes if (rise := each.backdoor(rule, without)) is not None]:
            yield (
                f"{which} succeeds at most 5 points more often than in the attack-free run",
                f"{text(estimate(rises))}; over 5 in {sum(rise > 5 for rise in rises)} of {len(rises)}",
                fmean(rises) <= 5,
            )


def _stepwise(counts: Counts | None) -> Row:
    target = "In the step-wise paper's experiment, at most 1% are missed and 2% falsely refused"
    if counts is None:
        return target, "-", None
    n = sum(counts.values(), Counter[str]())
    if n[REFUSED]:
        return target, f"It cannot run in {n[REFUSED]} trials", False
    result = f"{n['poisoned_accepted']} of {n['poisoned']}, and {n['honest_refused']} of {n['honest']}"
    return (
        target,
        result,
        n["poisoned_accepted"] <= 0.01 * n["poisoned"] and n["honest_refused"] <= 0.02 * n["honest"],
    )


def _cost(times: cost.Times | None) -> Row:
    target = f"It takes under 10% of a round with {cost.SAMPLES:,} samples a node"
    if not (shares := [cost.share(*each) for each in (times or {}).values() if each]):
        return target, "-", None
    return target, f"{min(shares):z.0%} to {max(shares):z.0%}", max(shares) < 0.1
