"""The files that a participant's plug-ins read, so that a sweep can tell when a stored run is out of date."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.util import source_from_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from waflnet.core.files import DamagedFileError, cache_folder, checksum, write_text
from waflnet.core.plugins.imports import library_folders
from waflnet.core.storage.folder import RunFolder

#: In a participant's folder: a line of JSON for each file, with its path and digest.
NAME = "opened.jsonl"
#: In place of the digest of a plug-in's own source, which the plan has.
_SOURCE = "source"


def record_opened_files(folder: RunFolder, id: str, known: Iterable[str]) -> None:
    """Until this process ends, note each file that Python opens to read.

    `known` are the plug-ins' own sources. Installed libraries and waflnet's own files are left out.
    """
    package = sys.modules["waflnet"]
    own = [package, *(each for each in vars(package).values() if isinstance(each, ModuleType))]
    source = [path for module in own for path in getattr(module, "__path__", ())]
    places = (*source, *library_folders(), str(folder.path), str(cache_folder()), "/proc", "/sys", "/dev")
    ignored = tuple(os.path.join(os.path.abspath(place), "") for place in places)
    seen, log = set(known), folder.part(id) / NAME
    log.parent.mkdir(parents=True, exist_ok=True)

    def note(path: str, digest: str | None) -> None:
        with log.open("a") as file:
            file.write(json.dumps([path, digest]) + "\n")

    for path in sorted(seen):
        note(path, _SOURCE)

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int) or arguments[2] & (os.O_WRONLY | os.O_TRUNC):
            return
        if (path := os.fsdecode(arguments[0])).endswith(".pyc"):
            with suppress(ValueError):
                path = source_from_cache(path)
        if path not in seen and not os.path.abspath(path).startswith(ignored):
            seen.add(path)
            note(path, _digest(path))

    sys.addaudithook(hook)


def changed_file(folder: RunFolder, known: Iterable[str]) -> str | None:
    """One that the run read and that is different now."""
    opened = _entries(folder)
    # Plug-ins that have moved may find other files beside them.
    moved = {path for path, digest in opened if digest == _SOURCE} != set(known)
    return next((p for p, digest in opened if digest != _SOURCE and (moved or digest != _digest(p))), None)


def inherit_opened_files(parent: RunFolder, branch: RunFolder) -> None:
    write_text(branch.path / NAME, "".join(json.dumps(entry) + "\n" for entry in _entries(parent)))


def _entries(folder: RunFolder) -> list[tuple[str, str | None]]:
    found: set[tuple[str, str | None]] = set()
    for log in sorted((*folder.path.glob(NAME), *folder.path.glob(f"parts/*/{NAME}"))):
        try:
            found |= {(path, digest) for path, digest in map(json.loads, log.read_text().splitlines())}
        except (ValueError, TypeError):
            raise DamagedFileError(log) from None
    return sorted(found, key=str)


def _digest(path: str) -> str | None:
    return checksum(Path(path)) if os.path.isfile(path) and os.access(path, os.R_OK) else None
