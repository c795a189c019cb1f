"""The attacks by name."""

from waflnet.attacker.base import Attack
from waflnet.core.errors import InputError
from waflnet.core.plugins.registry import Registry, Spec

_BUILT_IN = {
    "rmp": "wafl:RandomModel",
    "ssc": "wafl:SwapSimilar",
    "sdc": "wafl:SwapDissimilar",
    "cod": "wafl:DepressClass",
    "wrong-shape": "foreign:WrongShape",
    "wrong-dataset": "foreign:WrongDataset",
    "random-data": "foreign:RandomData",
    "sign-flip": "sign_flip:SignFlip",
    "gaussian": "noise:Gaussian",
    "label-flip": "label_flip:LabelFlip",
    "alie": "alie:ALittleIsEnough",
    "ipm": "ipm:InnerProduct",
    "min-max": "min_max:MinMax",
    "tailored": "tailored:Tailored",
    "fang": "fang:Fang",
    "mimic": "mimic:Mimic",
    "dissensus": "dissensus:Dissensus",
    "free-rider": "noise:FreeRider",
    "nan": "noise:NotANumber",
    "backdoor": "backdoor:Backdoor",
    "neurotoxin": "neurotoxin:Neurotoxin",
    "shrink": "adaptive:Shrink",
    "rescale": "adaptive:Rescale",
    "drift": "adaptive:Drift",
    "hug": "adaptive:Hug",
    "mole": "mole:Mole",
    "mole-backdoor": "mole:MoleBackdoor",
    "membership-inference": "membership_inference:MembershipInference",
}
ATTACKS = Registry("attack", {name: f"waflnet.attacker.attacks.{place}" for name, place in _BUILT_IN.items()})


def build_attack(spec: Spec) -> Attack:
    attack = ATTACKS.instance(spec, Attack)
    if type(attack).craft is Attack.craft and type(attack).prepare is Attack.prepare:
        raise InputError(f"{spec.kind} needs a method craft(self, view)")
    return attack
