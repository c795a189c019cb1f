"""A participant's whole state at the end of a round."""

import io
import json
from collections.abc import Sequence
from pathlib import Path
from pickle import PicklingError
from typing import Any, Protocol

import cloudpickle
import torch

from waflnet.core.errors import RunError
from waflnet.core.files import atomic
from waflnet.core.folder import FORMAT
from waflnet.core.kinds import Spec


class Part(Protocol):
    """Something of a participant's that lasts from round to round."""

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


def save_tensors(value: Any, path: Path) -> None:
    """Through memory, because torch reports a full disk as a garbled RuntimeError."""
    torch.save(value, buffer := io.BytesIO())
    with atomic(path) as file:
        file.write(buffer.getbuffer())


def save(path: Path, state: dict[str, Any]) -> None:
    save_tensors({"format": FORMAT, "state": state}, path)


def load(path: Path) -> dict[str, Any]:
    state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)["state"]
    return state


def recipe(specs: Sequence[Spec]) -> str:
    """Names an attack or a chain of defenses, wherever its file lies."""
    return json.dumps([[Path(spec.kind).name, spec.options] for spec in specs], sort_keys=True)


class Memory:
    """The attributes of an attack or a chain of defenses. Pickled, as a plug-in may keep anything."""

    def __init__(self, specs: Sequence[Spec], objects: Sequence[object]) -> None:
        self.recipe, self._objects = recipe(specs), objects

    def state(self) -> dict[str, Any]:
        try:
            return {"recipe": self.recipe, "attributes": cloudpickle.dumps(list(map(vars, self._objects)))}
        except (TypeError, PicklingError) as error:
            names = ", ".join(type(each).__name__ for each in self._objects)
            raise RunError(f"an attribute of {names} cannot go into a checkpoint: {error}") from None

    def restore(self, state: dict[str, Any]) -> None:
        """A branch with another attack or defense starts it afresh."""
        if state["recipe"] == self.recipe:
            for each, attributes in zip(self._objects, cloudpickle.loads(state["attributes"]), strict=True):
                vars(each).update(attributes)
