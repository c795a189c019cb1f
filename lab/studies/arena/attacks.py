"""The attacks of a draw: one of each family, with its own strength, classes and trigger."""

import math
from typing import Any

from waflnet.studies.arena.lots import Lots

Fields = dict[str, Any]
FAMILIES = ("noise", "reversal", "within-spread", "shrinking", "small-steps", "wrong-labels", "backdoor")
#: The attacks that were made for `audit`.
MOLES = ("mole", "mole-backdoor")
#: A poisoned model is trained on about this many samples, counting repeats.
POISON_SAMPLES = 20_000


def draw_attacks(
    lots: Lots, shape: tuple[int, ...], classes: int, rows: int, raw_pixels: bool
) -> dict[str, Fields]:
    """By family. A regression has no classes, and so none of the three families that aim at one."""
    families: dict[str, list[Fields]] = {
        "noise": [{"kind": "gaussian", "std": lots.between("std", 0.01, 1)}, {"kind": "rmp"}],
        "reversal": [
            {"kind": "sign-flip", "scale": lots.between("flip", 1, 8)},
            {"kind": "ipm", "epsilon": lots.between("epsilon", 1, 10)},
        ],
        "within-spread": [
            {"kind": "alie", "z": lots.between("z", 1, 3)},
            {"kind": "min-max", "direction": lots.choice("direction", ["std", "mean", "sign"])},
            {"kind": "fang", "of": lots.choice("of", ["model", "update"])},
        ],
        "shrinking": [{"kind": "shrink", "factor": round(1 - lots.between("shrink", 0.05, 0.5), 3)}],
    }
    if classes:
        pair = lots.random("classes").permutation(classes)[:2].tolist()
        swap = {"classes": pair, "epochs": math.ceil(POISON_SAMPLES / rows), "lr": 0.005, "batch_size": 128}
        families |= {
            "small-steps": [
                {"kind": "hug", "label": pair[0], "radius": lots.between("radius", 0.03, 0.3)},
                {"kind": "drift", "share": lots.between("drift", 0.1, 0.6), **swap},
            ],
            "wrong-labels": [{"kind": "label-flip"}, {"kind": "ssc", **swap}],
            "backdoor": [_backdoor(lots, shape, classes, raw_pixels)],
        }
    return {family: lots.choice(family, members) for family, members in families.items()}


def with_moles(attacks: dict[str, Fields]) -> dict[str, Fields]:
    """`mole-backdoor` gets the options of the draw's backdoor."""
    options = {"mole": {}, "mole-backdoor": attacks.get("backdoor")}
    return attacks | {kind: each | {"kind": kind} for kind, each in options.items() if each is not None}


def _backdoor(lots: Lots, shape: tuple[int, ...], classes: int, raw_pixels: bool) -> Fields:
    random, is_image = lots.random("trigger"), len(shape) > 1
    trigger = lots.choice("trigger", ["square", "checkerboard", "cross" if is_image else "square", "blend"])
    size = lots.choice("size", [3, 4] if is_image else [3, 5])
    place = [int(random.integers(side - size + 1)) for side in shape[-2:]]
    value = random.uniform(0.7, 1) if raw_pixels else random.choice([-1, 1]) * random.uniform(2, 4)
    patch = {"size": size, "place": place if is_image else place[0], "value": round(float(value), 2)}
    return {
        "kind": "backdoor",
        "label": int(random.integers(classes)),
        "trigger": trigger,
        **({"opacity": lots.between("opacity", 0.2, 0.4)} if trigger == "blend" else patch),
        "share": lots.between("poisoned", 0.2, 0.5),
        "epochs": 1,
        "scale": lots.choice("scaling", ["replace", lots.between("scale", 2, 8)]),
    }
