"""All that a cell's result depends on, so that a finished cell is never taken for another."""

import os
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from waflnet.core.files import checksum
from waflnet.core.plugins import loader
from waflnet.core.runtime.plan import Plan
from waflnet.core.scenario.specs import specs_of
from waflnet.core.seeds import derive

#: The packages whose code participants run.
PARTICIPANTS = ("core", "defense", "attacker", "node", "server")


def identity(plan: Plan) -> str:
    """A digest of what is known before the run. The files that plug-ins open are known only after it.

    The plan's own digest lacks the releases, plug-ins named by module, and the files in their options.
    """
    data, files = plan.scenario.data, []
    named = [(data.name or "", data.options), *((s.kind, s.options) for _, s in specs_of(plan.scenario))]
    for kind, options in named:
        if ":" in kind:
            module = None if loader.file_of(kind) else find_spec(kind.rpartition(":")[0])
            files += [module and module.origin, *options.values()]
    contents = [checksum(Path(file)) for file in files if isinstance(file, str) and os.path.isfile(file)]
    return f"{derive(plan.digest(), plan.probes, plan.versions, source_of(PARTICIPANTS), contents):016x}"[
        -12:
    ]


@cache
def source_of(packages: tuple[str, ...]) -> int:
    """In a clone, the code that participants run changes without a new release."""
    specs = (find_spec(f"waflnet.{name}") for name in packages)
    folders = [Path(spec.origin).parent for spec in specs if spec and spec.origin]
    return derive([file.read_bytes() for folder in folders for file in sorted(folder.rglob("*.py"))])
