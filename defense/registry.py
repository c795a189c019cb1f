"""The defenses by name."""

from collections.abc import Sequence

from waflnet.core.errors import InputError
from waflnet.core.plugins.loader import is_plugin
from waflnet.core.plugins.registry import Registry, Spec
from waflnet.defense.base import Defense
from waflnet.defense.bucketing import Bucketing
from waflnet.defense.common.selection import Selection
from waflnet.defense.foolsgold import FoolsGold

DEFENSES = Registry(
    "defense",
    {
        "none": "waflnet.defense.plain:Plain",
        "stepwise": "waflnet.defense.stepwise:Stepwise",
        "audit": "waflnet.defense.audit:Audit",
        "median": "waflnet.defense.median:Median",
        "trimmed-mean": "waflnet.defense.median:TrimmedMean",
        "krum": "waflnet.defense.krum:Krum",
        "multi-krum": "waflnet.defense.krum:MultiKrum",
        "bulyan": "waflnet.defense.bulyan:Bulyan",
        "geometric-median": "waflnet.defense.geometric_median:GeometricMedian",
        "centered-clipping": "waflnet.defense.centered_clipping:CenteredClipping",
        "nnm": "waflnet.defense.nnm:NearestNeighborMixing",
        "bucketing": "waflnet.defense.bucketing:Bucketing",
        "fltrust": "waflnet.defense.fltrust:FLTrust",
        "fldetector": "waflnet.defense.fldetector:FLDetector",
        "flame": "waflnet.defense.flame:Flame",
        "foolsgold": "waflnet.defense.foolsgold:FoolsGold",
        "dnc": "waflnet.defense.dnc:DivideAndConquer",
        "signguard": "waflnet.defense.signguard:SignGuard",
        "norm-clipping": "waflnet.defense.norm_clipping:NormClipping",
        "clipped-gossip": "waflnet.defense.clipped_gossip:ClippedGossip",
        "balance": "waflnet.defense.balance:Balance",
        "ubar": "waflnet.defense.ubar:Ubar",
        "ios": "waflnet.defense.ios:IterativeOutlierScissor",
        "self-weighted": "waflnet.defense.self_weighted:SelfWeighted",
    },
)


def aggregates(defense: Defense) -> bool:
    return type(defense).aggregate is not Defense.aggregate


def uses_samples(specs: Sequence[Spec]) -> bool:
    """Whether a list of defenses may read the receiver's samples. A user's own does, unless it says not."""
    declared = [
        (is_plugin(spec.kind), getattr(DEFENSES.find(spec.kind), "uses_samples", None)) for spec in specs
    ]
    return any(own if uses is None else uses for own, uses in declared)


def build_chain(specs: Sequence[Spec]) -> list[Defense]:
    """Filters and pre-steps, then at most one rule with an aggregation of its own."""
    chain = [DEFENSES.instance(spec, Defense) for spec in specs]
    merged = False
    for spec, defense in zip(specs, chain, strict=True):
        if aggregates(defense) and defense is not chain[-1]:
            raise InputError(f"{spec.kind} aggregates, so it must come last in the list")
        if merged and isinstance(defense, FoolsGold):
            raise InputError(
                "foolsgold follows each sender over the rounds, and a bucket has none: drop bucketing"
            )
        if merged and type(defense).screen is not Defense.screen and not isinstance(defense, Selection):
            raise InputError(f"{spec.kind} judges senders, and a bucket has none: put it before bucketing")
        merged |= isinstance(defense, Bucketing)
    return chain
