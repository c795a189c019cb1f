"""The kinds that a scenario names."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from waflnet.core.plugins import loader
from waflnet.core.plugins.registry import Spec
from waflnet.core.scenario.sections.root import Scenario


def specs_of(section: BaseModel, key: str = "") -> Iterator[tuple[str, Spec]]:
    """Every kind that a scenario names, with its key."""
    for name, value in section:
        for index, item in enumerate(value if isinstance(value, list) else [value]):
            numbered = isinstance(value, list) and (len(value) > 1 or name == "attackers")
            place = f"{key}{name}[{index}]" if numbered else f"{key}{name}"
            if isinstance(item, Spec):
                yield place, item
            elif isinstance(item, BaseModel):
                yield from specs_of(item, f"{place}.")


def plugins_of(scenario: Scenario) -> list[str]:
    """The kinds that are a user's own code."""
    kinds = [spec.kind for _, spec in specs_of(scenario)] + [scenario.data.name or ""]
    return [*filter(loader.is_plugin, dict.fromkeys(kinds))]


def plugin_files(scenario: Scenario) -> list[Path]:
    return list(dict.fromkeys(filter(None, map(loader.file_of, plugins_of(scenario)))))
