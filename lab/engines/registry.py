"""The engines by name."""

from typing import TYPE_CHECKING

from waflnet.core.errors import InputError
from waflnet.core.scenario import Scenario
from waflnet.engines.local import local_engine

if TYPE_CHECKING:
    from waflnet.engines.monitor import Engine


def open_engine(name: str, scenario: Scenario) -> "Engine":
    if name == "local":
        return local_engine()
    if name == "ssh":
        from waflnet.engines.ssh import SshEngine

        return SshEngine(scenario)
    if name == "ray":
        from waflnet.engines.ray import RayEngine

        return RayEngine()
    raise InputError(f"unknown engine {name!r}: choose local, ssh or ray")
