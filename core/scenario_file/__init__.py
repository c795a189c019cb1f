"""Scenarios as YAML: reading, overriding, checking the structure, and writing."""

from waflnet.core.scenario_file.fields import copied, set_key
from waflnet.core.scenario_file.paths import from_here
from waflnet.core.scenario_file.reading import Overrides, parse_scenario, read_fields, read_scenario
from waflnet.core.scenario_file.specs import plugin_files, specs_of
from waflnet.core.scenario_file.text import parse_yaml, scenario_yaml

__all__ = [
    "Overrides",
    "copied",
    "from_here",
    "parse_scenario",
    "parse_yaml",
    "plugin_files",
    "read_fields",
    "read_scenario",
    "scenario_yaml",
    "set_key",
    "specs_of",
]
