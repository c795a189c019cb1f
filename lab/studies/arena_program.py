"""The arena's bouts, in parts that can be run one by one. The most telling come first."""

from dataclasses import replace

from waflnet.studies.arena_bouts import ATTACKS, PLAIN, Bout, Setting, Task
from waflnet.studies.arena_rivals import candidates, tuned

MNIST, FASHION = Task("MNIST", "mnist"), Task("Fashion-MNIST", "fashion-mnist")
CNN = Task("MNIST CNN", "mnist", "cnn", per_node=600, scored=2000)
SAMPLE = Task("MNIST sample", "mnist-sample", per_node=400)
HELD_OUT = Task("Held-out MNIST", "mnist", scored=4000, held_out=True)
TUNING_SEED = 100

STAR = Setting("star", "none", nodes=9, calm=6, attacked=14, every=2, attackers=3)
LINE = Setting("line", "line", nodes=10, calm=80, attacked=30, every=5, rate=0.5)
MOBILE = Setting("mobile", "random-waypoint", nodes=10, calm=80, attacked=30, every=5)
MAJORITY = replace(STAR, name="star with 75% attackers", nodes=2, attackers=6)
PAPER = Setting("line of ten", "line", nodes=10, calm=500, attacked=60, every=10, rate=0.1, self_epochs=50)

MOLES = ("mole", "mole-drift", "mole-backdoor")
WAFL = ("rmp", "ssc", "sdc", "cod")
HARD = ("hug-slight", "hug", "drift", "ipm", "alie", "backdoor", "backdoor-scaled")
FEW = ("hug-slight", "drift", "ipm", "backdoor", "backdoor-scaled")
AUDIT = {"audit": "audit"}
#: The best published rule at the server, and the one that needs no honest majority.
SURVIVORS = {rule: tuned("star")[rule] for rule in ("median", "fltrust")}


def _leaderboard(setting: Setting) -> Bout:
    """`audit` alone also meets the attacks that were made for it, which can only raise its worst case."""
    attacks = [name for name in ATTACKS if name not in MOLES and (setting.star or name != "backdoor-split")]
    return Bout(MNIST, setting, AUDIT | {PLAIN: PLAIN} | tuned(setting.name), attacks, {"audit": MOLES})


def _check(task: Task, setting: Setting, rivals: int, attacks: tuple[str, ...] = HARD) -> Bout:
    return Bout(task, setting, AUDIT | tuned(setting.name, rivals), attacks, {"audit": MOLES})


def _short(setting: Setting, calm: int, attacked: int, every: int) -> Setting:
    return replace(setting, calm=calm, attacked=attacked, every=every)


def _tuning(setting: Setting, *attacks: str) -> Bout:
    return Bout(HELD_OUT, setting, candidates(setting.name), ("hug-slight", "hug", *attacks))


BOUTS = {
    **{setting.name: [_leaderboard(setting)] for setting in (STAR, LINE, MOBILE)},
    "calm": [Bout(task, setting, AUDIT) for task in (MNIST, FASHION) for setting in (LINE, MOBILE)],
    "paper": [
        Bout(replace(MNIST, per_node=None), PAPER, AUDIT, (*WAFL, "backdoor")),
        Bout(FASHION, _short(PAPER, 120, 40, 10), AUDIT, WAFL),
    ],
    "majority": [Bout(MNIST, MAJORITY, AUDIT | {PLAIN: PLAIN} | SURVIVORS, HARD, {"audit": MOLES})],
    "fashion": [_check(FASHION, setting, 2) for setting in (STAR, LINE, MOBILE)],
    "cnn": [
        _check(CNN, _short(STAR, 6, 6, 1), 1, FEW),
        # audit's limits at nodes were changed after a look at these two on seed 1.
        replace(_check(replace(CNN, scored=1000), _short(LINE, 48, 12, 3), 1, (*FEW, *WAFL)), seed=2),
        Bout(replace(CNN, scored=1000), _short(MOBILE, 48, 12, 3), AUDIT, seed=2),
    ],
    "tuning": [
        _tuning(LINE, "drift", "ipm"),
        _tuning(MOBILE, "drift", "ipm"),
        _tuning(STAR, "alie", "mimic"),
    ],
}
QUICK_BOUTS = {
    setting.name: [Bout(SAMPLE, setting, AUDIT | {PLAIN: PLAIN, "median": "median"}, ("hug", "backdoor"))]
    for setting in (_short(STAR, 4, 8, 2), _short(LINE, 20, 12, 4), _short(MOBILE, 20, 12, 4))
}
