"""Chooses each rival's candidate on tuning draws. All candidates get the same runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from waflnet.core.files import write_text
from waflnet.core.plugins import loader
from waflnet.studies.arena.attacks import with_moles
from waflnet.studies.arena.damage import ATTACK_FREE, NONE, Lineup, Outcome
from waflnet.studies.arena.draws import Setting
from waflnet.studies.arena.rivals import CANDIDATES, RIVALS, SIDES, Chain
from waflnet.sweeps.estimate import Estimate
from waflnet.sweeps.grid import label_of
from waflnet.sweeps.markup import Table

#: A draw plays this many of its attacks, and the next one on its side the following ones.
ATTACKS = 2


def lineup(setting: Setting) -> Lineup:
    families, first = [*with_moles(setting.attacks).items()], ATTACKS * (setting.seed // 2)
    attacks = dict(families[(first + step) % len(families)] for step in range(ATTACKS))
    chains = [chain for rival in RIVALS[setting.side] for chain in CANDIDATES[rival]]
    undefended = {NONE: ([{"kind": NONE}], {ATTACK_FREE: None, **attacks})}
    return undefended | {name_of(chain): (chain, attacks) for chain in chains}


def name_of(chain: Chain) -> str:
    return " + ".join(label_of(step | {"kind": loader.label(step["kind"])}) for step in chain)


def choose(outcomes: Sequence[Outcome], file: Path) -> list[Table]:
    """Writes the candidates with the least mean of their worst damage, the best rival first."""
    tables, lines = [], ["# Written by `waflnet reproduce arena --part tuning`.", f"draws: {len(outcomes)}"]
    for side in SIDES:
        own = [outcome for outcome in outcomes if outcome.setting.side == side]

        def damages(chain: Chain, own: list[Outcome] = own) -> list[float]:
            return [outcome.worst(name_of(chain))[0] for outcome in own]

        best = {rival: min(CANDIDATES[rival], key=lambda c: fmean(damages(c))) for rival in RIVALS[side]}
        ranked = sorted(best, key=lambda rival: fmean(damages(best[rival])))
        lines += [f"{side}:", *(f"  {rival}: {json.dumps(best[rival])}" for rival in ranked)]
        rows = [
            [rival, name_of(chain), "chosen" * (chain is best[rival]), f"{Estimate.of(damages(chain)):z.1f}"]
            for rival in ranked
            for chain in CANDIDATES[rival]
        ]
        caption = f"Tuning, {side}: the worse of {ATTACKS} attacks' damage, over {len(own)} tuning draws."
        tables.append(Table(caption, ["Rival", "Candidate", "", "Damage"], rows, labels=3))
    write_text(file, "\n".join([*lines, ""]))
    return tables
