"""The six constants of `audit`. A model counts in full up to a doubt of 0, and is refused from 1."""

import math
from typing import NamedTuple

#: How many times larger than training explains a model's difference from the receiver's may be.
SIZE = 2.0
#: The change of a cosine, a correlation or a relative size that is worth a doubt of 1.
MARGIN = 0.2
#: The least cosine between that difference and the reverse of a node's own training.
COSINE = 0.25
#: From how many standard errors on the server's clean samples a help or a harm is taken as real.
SIGNIFICANT = 2.0
#: The share of what is known about a sender that is kept at each meeting.
MEMORY = 0.9
#: The largest doubt, and the largest credit, that one meeting can give in one test. See also `harm_limits`.
MOST = 3.0
#: Keeps a ratio finite where there is nothing to compare with.
TINY = 1e-30
#: For each of the four doubts, of which `HARM` is the third.
REASONS = (
    "it differs by more than training explains",
    "it differs in another way than training would",
    "it does harm on the receiver's samples",
    "it knows far less than another model",
)
HARM = 2


class Finding(NamedTuple):
    """What one model shows."""

    #: How many times larger than training explains its difference from the receiver's model is.
    size: float
    #: About its size, its direction, the harm that it does, and its skill.
    doubts: tuple[float, float, float, float]


def doubt_of_ratio(ratio: float) -> float:
    return math.log(max(ratio, 1) / SIZE) / MARGIN


def allowance(work: float) -> float:
    """With `work` times as many steps, a model moves between √work and `work` times as far."""
    return max(work, math.sqrt(work))
