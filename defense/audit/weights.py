"""From the trust in each sender to its share in the aggregate."""

import numpy as np

from waflnet.core.data.store import Array
from waflnet.defense.audit.doubts import SIGNIFICANT, TINY
from waflnet.defense.audit.server import Uploads, harm_limits

#: The server's check of its aggregate moves the trust by these steps in turn, as a bisection does.
STEPS = (0.5, 0.5, 0.25, 0.25, 0.125)


def parts_of(trust: Array, clipped: Array, weights: Array, at_server: bool) -> Array:
    """Each model's share for a unit of its weight. What a doubted sender loses goes to the others.

    The server slows down only if it doubts them all.
    """
    total = max(weights @ trust, weights.mean(), TINY) if at_server else weights @ trust + 1
    parts: Array = trust * clipped / total
    return parts


def corrected(
    trust: Array, clipped: Array, weights: Array, known: Array, has_helped: Array, uploads: Uploads
) -> Array:
    """Tries the aggregate itself, and takes less of a model that harms it, and more of one that it lacks.

    So a `known` client with rare data is not left out for good. One that was clipped has to help the more.
    A client whose own direction `has_helped` is never refused by this alone.
    """
    least = np.minimum(trust, STEPS[-1] * has_helped)
    for step in STEPS:
        helps = uploads.helps(weights * parts_of(trust, clipped, weights, True))
        lacks = known & (helps * clipped**2 - max(0, np.median(helps)) > SIGNIFICANT)
        before, trust = trust, np.clip(trust + step * lacks - step * (helps < -harm_limits(known)), least, 1)
        if (trust == before).all():
            break
    return trust
