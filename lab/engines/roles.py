"""One participant in this process, whichever way it was launched."""

from waflnet.attacker.attacker import Attacker
from waflnet.attacker.inference.curious import CuriousAttacker, CuriousServer
from waflnet.core.files import allow_open_files
from waflnet.core.runtime.participant import Participant
from waflnet.core.runtime.plan import Plan
from waflnet.core.runtime.round_loop import Rendezvous, run_rounds
from waflnet.core.transport.network import Network
from waflnet.node import Node
from waflnet.server import Server

ROLES: dict[str, type[Participant]] = {"node": Node, "server": Server, "attacker": Attacker}
CURIOUS: dict[str, type[Participant]] = {"server": CuriousServer, "attacker": CuriousAttacker}


def participate(
    plan: Plan, id: str, rendezvous: Rendezvous | None = None, network: Network | None = None
) -> None:
    allow_open_files(len(plan.roles))
    role = (CURIOUS if id in plan.candidates else ROLES)[plan.roles[id]]
    run_rounds(role, plan, id, network or Network.open(plan.folder), rendezvous)
