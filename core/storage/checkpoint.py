"""A participant's whole state at the end of a round."""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from pickle import PicklingError
from typing import Any, BinaryIO, Protocol

import cloudpickle
import torch

from waflnet.core import migration
from waflnet.core.errors import RunError
from waflnet.core.files import DamagedFileError, atomic
from waflnet.core.plugins import loader
from waflnet.core.plugins.registry import Spec
from waflnet.core.storage import journal
from waflnet.core.storage.folder import FORMAT, RunFolder


class Part(Protocol):
    """Something of a participant's that lasts from round to round."""

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


def save_tensors(value: Any, path: Path) -> None:
    with atomic(path) as file:
        torch.save(value, writer := _Writer(file))
        if writer.error:
            raise writer.error


class _Writer(io.BytesIO):
    """Passes bytes on and keeps the first error, since torch reports a full disk as a garbled one."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.error: OSError | None = None

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.error else self._file.write(data)
        except OSError as error:
            self.error = error
            return len(data)


def load_tensors(path: Path) -> Any:
    """Runs no code. `torch.save` writes a ZIP archive with a CRC-32 for each entry, but never checks them."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is None:
                return torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # both readers raise all kinds on arbitrary bytes
        raise DamagedFileError(path) from error
    raise DamagedFileError(path)


def save(folder: RunFolder, id: str, round: int, state: dict[str, Any], records: int) -> None:
    """`records` is the checksum of the journal so far, which ties the checkpoint to its run and its owner."""
    save_tensors({"format": FORMAT, "journal": records, "state": state}, folder.checkpoint(id, round))


def load(folder: RunFolder, id: str, round: int) -> dict[str, Any]:
    stored = load_tensors(path := folder.checkpoint(id, round))
    records = zlib.crc32(journal.bytes_through(folder.journal(id), round))
    try:
        if stored["format"] == 1:
            return migration.upgrade_checkpoint(stored["state"])
        if stored["journal"] == records:
            return dict(stored["state"])
    except Exception as error:
        raise DamagedFileError(path, f"It is no checkpoint that waflnet wrote: {error}") from error
    raise DamagedFileError(path, f"It does not follow the records in {folder.journal(id).name}.")


class Configuration:
    """Tells an attack or a chain of defenses from another, wherever its files lie."""

    def __init__(self, specs: Sequence[Spec], digests: Mapping[str, str]) -> None:
        """`digests` has that of each plug-in's file, which holds its defaults or an object's settings."""

        def bare(value: Any) -> Any:
            return (Path(value).name or value) if isinstance(value, str) and os.path.isabs(value) else value

        named = [[bare(spec.kind), {key: bare(v) for key, v in spec.options.items()}] for spec in specs]
        code = [digests[str(file)] for spec in specs if (file := loader.file_of(spec.kind))]
        self.text = " ".join([json.dumps(named, sort_keys=True), *code])
        #: The stored format pickles every kind that is named by its module, also one of waflnet's own.
        self.is_plugin = [":" in spec.kind for spec in specs]

    def matches(self, stored: str) -> bool:
        return self.text.startswith(stored)  # the first release stored no digests


class SavedState:
    """The state of an attack or a chain of defenses.

    A built-in kind declares plain values. A plug-in may keep anything, so its attributes are pickled.
    Only the scenario says which is which: a checkpoint cannot ask to be unpickled.
    """

    def __init__(self, configuration: Configuration, objects: Sequence[Any]) -> None:
        self._configuration, self._objects = (
            configuration,
            list(zip(objects, configuration.is_plugin, strict=True)),
        )

    def state(self) -> dict[str, Any]:
        states = [vars(each) if is_plugin else each.state_dict() for each, is_plugin in self._objects]
        if not any(self._configuration.is_plugin):
            return {"recipe": self._configuration.text, "states": states}
        try:
            return {"recipe": self._configuration.text, "pickled": cloudpickle.dumps(states)}
        except (TypeError, PicklingError) as error:
            names = ", ".join(type(each).__name__ for each, is_plugin in self._objects if is_plugin)
            raise RunError(f"an attribute of {names} cannot go into a checkpoint: {error}") from None

    def restore(self, state: dict[str, Any]) -> None:
        """A branch with another attack or defense starts it afresh."""
        if not self._configuration.matches(state["recipe"]):
            return
        states = loader.unpickle(state["pickled"]) if any(self._configuration.is_plugin) else state["states"]
        for (each, is_plugin), saved in zip(self._objects, states, strict=True):
            if state.get("format") == 1:
                saved = migration.upgrade_attributes(type(each), saved)
                saved = saved if is_plugin else migration.upgrade_state(saved)
            if is_plugin:
                vars(each).update(saved)
            else:  # a kind may remember more than it did when the checkpoint was written
                each.load_state_dict(each.state_dict() | saved)
