"""What a run's ending needs, loaded while the launcher waits anyway."""

from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from waflnet.core.runtime.plan import Plan


def load_ahead(report: bool, quiet: bool, plan: "Plan | None" = None) -> None:
    """With a plan also the slow parts: the chart library takes seconds to make, the first time."""
    with suppress(Exception):  # the report will say so
        for name in ("engines.launcher", "analysis.outcome", "report.run"):
            import_module(f"waflnet.{name}")
        if report or not quiet:
            import_module("pandas")
        if not report:
            return
        from waflnet.report import library, network, page, single  # noqa: F401

        page.load_templates()
        if plan:
            library.chart_library()
            network.lay_out(plan.contacts)
