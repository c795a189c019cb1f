"""Federated learning under model poisoning, emulated with real processes and sockets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from waflnet.api import branch, load, resume, run
    from waflnet.attacker import Attack, View
    from waflnet.attacker.attacks.membership_inference import MembershipInference
    from waflnet.core.algorithm import Algorithm, Round, Sender
    from waflnet.core.compression import Compressor
    from waflnet.core.data.store import Samples
    from waflnet.core.errors import InputError, RunError
    from waflnet.core.scenario import Scenario
    from waflnet.core.tasks import Classification, Task
    from waflnet.defense import Context, Defense, Verdict
    from waflnet.report.run import Run
    from waflnet.studies.arena.study import arena
    from waflnet.sweeps.results import Sweep
    from waflnet.sweeps.sweep import sweep
    from waflnet.topology import Topology

__all__ = [
    "Algorithm",
    "Attack",
    "Classification",
    "Compressor",
    "Context",
    "Defense",
    "InputError",
    "MembershipInference",
    "Round",
    "Run",
    "RunError",
    "Samples",
    "Scenario",
    "Sender",
    "Sweep",
    "Task",
    "Topology",
    "Verdict",
    "View",
    "arena",
    "branch",
    "load",
    "resume",
    "run",
    "sweep",
]

# Each name loads on first use, so that `waflnet --help` does not wait for torch.
_HOMES = {
    "api": ("branch", "load", "resume", "run"),
    "attacker": ("Attack", "View"),
    "attacker.attacks.membership_inference": ("MembershipInference",),
    "core.algorithm": ("Algorithm", "Round", "Sender"),
    "core.compression": ("Compressor",),
    "core.data.store": ("Samples",),
    "core.errors": ("InputError", "RunError"),
    "core.scenario": ("Scenario",),
    "core.tasks": ("Classification", "Task"),
    "defense": ("Context", "Defense", "Verdict"),
    "report.run": ("Run",),
    "studies.arena.study": ("arena",),
    "sweeps.results": ("Sweep",),
    "sweeps.sweep": ("sweep",),
    "topology": ("Topology",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"waflnet.{home}"), name)
    raise AttributeError(f"module 'waflnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
