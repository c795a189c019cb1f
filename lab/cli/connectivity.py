"""Tells the person at a host whom their participant waits for, and why."""

import threading
import time
from collections.abc import Callable

from waflnet.core.runtime.plan import Plan
from waflnet.core.runtime.schedule import Schedule
from waflnet.core.transport.connectivity import check_connection
from waflnet.core.transport.network import Network
from waflnet.engines.watcher import Watcher

ASK_EVERY = 2.0


def watch_connectivity(plan: Plan, id: str, say: Callable[[str], None]) -> None:
    """In the background, while the participant stands still. A handshake with other keys fails silently."""

    def watch() -> None:
        watcher, schedule, round = Watcher(plan, [id]), Schedule(plan, id), -1
        problems: dict[str, str | None] = {}
        while True:
            time.sleep(ASK_EVERY)
            before, round = round, watcher.poll()[id].round
            for peer in sorted(schedule.links(round + 1) if round == before else ()):
                if problems.get(peer, "unknown") is None:
                    continue
                if (problem := check_connection(network, secret, id, peer)) and problem != problems.get(peer):
                    at = network.addresses[peer]
                    say(f"Waiting for {plan.name(peer)} at {at.host} port {at.port}: {problem}")
                problems[peer] = problem

    network = Network.open(plan.folder)
    secret = network.secret_key(plan.folder, id)
    if not network.ipc:  # Unix sockets have no firewall, and no keys of another launch
        threading.Thread(target=watch, daemon=True).start()
