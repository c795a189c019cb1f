"""What the arena keeps of a run."""

from typing import Any

import numpy as np

from waflnet.analysis.measures import Measures
from waflnet.core.data.store import Array
from waflnet.core.scenario import SERVER
from waflnet.report.run import Run

#: Scores are means over this many last evaluations.
LAST = 3


def score(run: Run) -> dict[str, Any]:
    """In points, for the global model or else for each honest node: accuracy, or R² but at least 0."""
    measures = Measures(run)
    scored = [measures.position[SERVER]] if run.scenario.server else measures.nodes

    def at_end(values: Array) -> list[float]:
        return [*map(float, 100 * np.nan_to_num(values[-LAST:, scored]).clip(0).mean(0))]

    triggers = [*measures.success.values()]
    return {
        "points": at_end(measures.values["r2" if "r2" in measures.values else "accuracy"]),
        "backdoor": at_end(np.mean(triggers, 0)) if triggers else None,
        "fell_back": any("too few models" in str(row["detail"]) for row in run.table("events")),
        **verdicts(run),
    }


def verdicts(run: Run) -> dict[str, Any]:
    return {
        name: run.detection[name] for name in ("honest", "honest_refused", "poisoned", "poisoned_accepted")
    }


def pace(run: Run) -> dict[str, Any]:
    return {"seconds": run.summary["seconds_per_round"]}
