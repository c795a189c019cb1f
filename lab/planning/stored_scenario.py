"""A run folder's `scenario.yaml`: written with relative paths, and read back after moves and edits."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from waflnet.core import migration
from waflnet.core.errors import InputError, at
from waflnet.core.files import DamagedFileError, checksum, write_text
from waflnet.core.plugins import loader
from waflnet.core.runtime.plan import Plan
from waflnet.core.scenario import Scenario
from waflnet.core.scenario.fields import copied
from waflnet.core.scenario.paths import with_paths
from waflnet.core.scenario.reading import Overrides, parse_scenario, read_fields
from waflnet.core.scenario.text import scenario_yaml

#: The sections that say where and how safely a run is played, and not what it computes.
EDITABLE = ("faults", "checkpoint", "device", "transport", "hosts")


def write_scenario(plan: Plan) -> None:
    write_text(plan.folder.scenario, scenario_yaml(plan.scenario, plan.relative_paths() | _objects(plan)))


def scenario_of(plan: Plan, overrides: Overrides = ()) -> Scenario:
    """For a new run or a branch: the user's files as they are now, and the run's copies of missing ones."""
    scenario = with_copies(plan, _read(plan, overrides))
    with at(plan.folder.scenario):
        require_files(plan, scenario)
    return scenario


def with_copies(plan: Plan, scenario: Scenario) -> Scenario:
    copies = {}
    for file, name in plan.copied_files().items():
        if file in _objects(plan) or not os.path.exists(file):
            if checksum(copy := plan.folder.plan / name) != plan.checksums[name]:
                raise DamagedFileError(copy, f"It is the run's copy of {file}.")
            copies[file] = os.path.realpath(copy)
    fields = with_paths(scenario.model_dump(mode="json"), copies)
    return Scenario.model_validate(fields) if copies else scenario


def require_files(plan: Plan, scenario: Scenario, unneeded: Collection[str] = ()) -> None:
    """Says how to point to a file that the run has no copy of."""
    missing = {path: "" for path in plan.paths - plan.copied_files().keys() if not os.path.exists(path)}
    fields = scenario.model_dump(mode="json", exclude=set(unneeded))
    for key, path, _ in _differences(fields, with_paths(fields, missing)):
        raise InputError(f"{key}: {path} is not there any more. Point to it with `--set {key}=PATH`.")


def with_edits(plan: Plan, overrides: Overrides, rounds: int | None) -> Plan:
    """The plan with what was changed in `scenario.yaml` or by `overrides`, unless that changes results."""
    scenario = _read(plan, overrides)
    before, after = plan.scenario.model_dump(mode="json"), scenario.model_dump(mode="json")
    moved = {}
    for key, old, new in _differences(before, after):
        if key.partition(".")[0] in EDITABLE or (key == "rounds" and new == rounds):
            continue
        here, there = (str(loader.file_of(str(value)) or value) for value in (old, new))
        if here in plan.paths and with_paths(old, {here: there}) == new and _is_same(plan, key, here, there):
            moved[here] = there
            continue
        way = f"use `--rounds {new}`" if key == "rounds" else "give it to `waflnet run` or `branch`"
        raise InputError(
            f"{plan.folder.scenario}: {key}: it is {new!r:.80}, but the run began with {old!r:.80}, and only "
            f"{', '.join(EDITABLE)} and the places of files may change. "
            f"Undo that, delete the file to have it written anew, or {way}."
        )
    return edited(plan, moved, scenario)


def edited(plan: Plan, moved: dict[str, str], settings: Scenario) -> Plan:
    """With its files at their new places, and the editable sections of `settings`."""
    fields = with_paths(plan.model_dump(mode="json"), moved)
    fields["scenario"] |= settings.model_dump(mode="json", include=set(EDITABLE))
    (result := Plan.model_validate(fields)).bind(plan.folder)
    return result


def _is_same(plan: Plan, key: str, old: str, new: str) -> bool:
    """Data is compared by its digest once it is loaded. A file without one may be replaced once gone."""
    if old in plan.inputs:
        return Path(old).name == Path(new).name and checksum(Path(new)) == plan.inputs[old]
    return key.startswith("data.") or (Path(old).name == Path(new).name and not os.path.exists(old))


def _read(plan: Plan, overrides: Overrides) -> Scenario:
    file, objects = plan.folder.scenario, {copy: file for file, copy in _objects(plan).items()}
    with at(file):
        fields = copied(read_fields(file)) if file.exists() else plan.scenario.model_dump(mode="json")
        if plan.format == 1 and isinstance(fields, dict):
            fields = migration.upgrade_scenario(fields)
        return parse_scenario(with_paths(fields, plan.absolute_paths() | objects), file.parent, overrides)


def _objects(plan: Plan) -> dict[str, str]:
    """Objects from a script or a notebook have no file of the user's, so their copies name them."""
    return {file: f"plan/code/{copy}" for file, copy in plan.code.items() if file.endswith(".pkl")}


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new
