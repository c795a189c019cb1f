"""Plans a run in the launcher, or in its fork server if that spares loading torch a second time."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from waflnet.core.libc import release_freed_memory
from waflnet.core.scenario import Scenario
from waflnet.core.scenario.specs import plugins_of
from waflnet.core.storage.folder import RunFolder
from waflnet.engines.host.channel import START
from waflnet.engines.local import LocalEngine

if TYPE_CHECKING:
    from waflnet.core.runtime.plan import Plan

Write = Callable[[RunFolder], "Plan"]


def prepare(
    scenario: Scenario, own: object, say: Callable[[str], None], meanwhile: Callable[[], None]
) -> Write:
    """Checks the scenario, and returns what writes its plan.

    `own` is the engine if it was started for this run, and so shares the launcher's folder and environment.
    `meanwhile` is called if the launcher has to wait.
    """
    # A user's code is tried where the user can debug it, and a control run has the launcher read checkpoints.
    needs_torch = "torch" in sys.modules or plugins_of(scenario) or scenario.has_control
    if needs_torch or START != "fork" or not isinstance(own, LocalEngine):
        return _prepare_here(scenario, say)
    own.prepare(scenario)
    with quick_imports():
        meanwhile()
        from waflnet.core.runtime.plan import Plan

    def write(folder: RunFolder) -> Plan:
        own.write(folder.path)
        return Plan.open(folder) if own.answer(say) else _prepare_here(scenario, say)(folder)

    return write if own.answer(say) else _prepare_here(scenario, say)


def _prepare_here(scenario: Scenario, say: Callable[[str], None]) -> Write:
    with quick_imports():
        from waflnet.planning.planner import prepare_run

    waiting = [prepare_run(scenario, say)]

    def write(folder: RunFolder) -> "Plan":
        is_large, plan = bool(waiting[0].frozen), waiting.pop().write(folder)
        if is_large:  # the model that was tried would stay in memory for the whole run
            gc.collect()
            release_freed_memory()
        return plan

    return write


@contextmanager
def quick_imports() -> Iterator[None]:
    """Large libraries load a sixth faster while the garbage collector rests."""
    if "torch" in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # with the next line, it moves all to the oldest generation without a visit
        gc.unfreeze()
        gc.enable()
