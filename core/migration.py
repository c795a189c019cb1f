"""Reads what storage format 1 (releases 0.1 and 0.2) wrote, as if format 2 had written it.

Every file is converted in memory as it is read. No step rewrites a folder, so none can be interrupted:
a resumed run replaces `plan.json` in one rename, and adds records and checkpoints of the new format.
"""

import io
import json
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import is_dataclass
from pathlib import PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import Any

#: Where the classes and functions are now that a user's pickle may name. `module:name` goes before `module`.
MOVED: dict[str, str] = {
    "waflnet.attacker.attacks.anatomy": "waflnet.attacker.attacks.layer_search",
    "waflnet.attacker.attacks.honest:means": "waflnet.attacker.attacks.honest:require_trainer",
    "waflnet.attacker.attacks.mole:Trial": "types:SimpleNamespace",
    "waflnet.attacker.kinds": "waflnet.attacker.registry",
    "waflnet.core.global_seed:reseed": "waflnet.core.seeds",
    "waflnet.core.global_seed:global_seed": "waflnet.core.seeds",
    "waflnet.core.kinds": "waflnet.core.plugins.registry",
    "waflnet.core.kinds:Kinds": "waflnet.core.plugins.registry:Registry",
    "waflnet.core.plugins": "waflnet.core.plugins.loader",
    "waflnet.core.scenario:implied_kind": "waflnet.core.scenario.sections.base",
    "waflnet.core.scenario:Section": "waflnet.core.scenario.sections.base",
    "waflnet.core.training.device:pick_device": "waflnet.core.runtime.device",
    "waflnet.core.training.rules": "waflnet.core.training.fused_optimizer",
    "waflnet.core.training.rules:CompiledOptimizer": "waflnet.core.training.fused_optimizer:FusedOptimizer",
    "waflnet.core.training.step:seeded": "waflnet.core.seeds",
    "waflnet.defense.audit": "waflnet.defense.audit.rule",
    "waflnet.defense.audit_node:Prime": __name__,
    "waflnet.defense.gate:Outcome": "waflnet.defense.pipeline",
    "waflnet.defense.geometry": "waflnet.defense.common.geometry",
    "waflnet.defense.kinds": "waflnet.defense.registry",
    "waflnet.defense.quorum": "waflnet.defense.common.quorum",
    "waflnet.defense.selection": "waflnet.defense.common.selection",
    "waflnet.defense.selection:own_means": "waflnet.defense.common.selection:require_trainer",
    "waflnet.topology.kinds": "waflnet.topology.registry",
}
#: What the attributes of built-in kinds are called now. `audit` is another rule, which only notes the change.
RENAMED = {"waflnet.defense.audit.rule:Audit": {"strikes": "replaced"}}


class Prime:
    """Holds a part of the earlier `audit`'s memory, where a user's pickle has one."""

    accuracy = 0.0


def upgrade_plan(fields: dict[str, Any]) -> dict[str, Any]:
    """Its paths were absolute, and only the copies of a user's files had digests."""
    named = {text.rpartition(":")[0] if ":" in text[2:] else text for text in _texts(fields["scenario"])}
    copies = {file: f"code/{copy}" for file, copy in fields["code"].items()}
    weights = {file: "weights.pt"} if (file := fields["scenario"]["model"]["weights"]) else {}
    return fields | {
        "scenario": upgrade_scenario(fields["scenario"]),
        "paths": sorted(filter(_is_absolute, {*named, *copies})),
        "copies": weights,
        "checksums": {copy: fields["inputs"][file] for file, copy in (copies | weights).items()},
        "floats": ["float32", "float64"],
    }


def upgrade_scenario(fields: dict[str, Any]) -> dict[str, Any]:
    """Adds each later key whose default is not what format 1 did."""
    return {"task": {"kind": "classification", "metrics": []}} | fields


def upgrade_record(fields: dict[str, Any]) -> dict[str, Any]:
    """Accuracy and loss were the only metrics, a verdict had no weight, and there was no clock."""
    measured = fields["evaluation"]
    return fields | {
        "time": None,
        "metrics": measured and {key: measured.pop(key) for key in ("accuracy", "loss")},
        "verdicts": [(*verdict, None) for verdict in fields["verdicts"]],
    }


def upgrade_checkpoint(state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of all kinds were pickled. Those of built-in kinds are read without running code."""
    for name in state.keys() & {"defense", "attack"}:
        recipe, data = state[name]["recipe"], state[name]["attributes"]
        state[name] = {"format": 1, "recipe": _recipe(recipe), "pickled": data}
        if not any(":" in kind for kind, _ in json.JSONDecoder().raw_decode(recipe)[0]):
            state[name]["states"] = _DataUnpickler(io.BytesIO(data)).load()
    if state.get("global") is not None:
        state["heard"] = {"server": [state["global"], {}, 0.0]}
    if "banned by" in state:
        state["banned by"] = _recipe(state["banned by"])
    return state


def upgrade_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """A built-in kind's `state_dict`, from its attributes."""
    state: dict[str, Any] = _plain(attributes)
    return state


def upgrade_attributes(kind: type, attributes: dict[str, Any]) -> dict[str, Any]:
    """Of a built-in kind, or of a user's subclass of one."""
    bases = [f"{base.__module__}:{base.__name__}" for base in kind.__mro__]
    names = {old: new for base in bases for old, new in RENAMED.get(base, {}).items()}
    return {names.get(name, name): value for name, value in attributes.items()}


class PluginUnpickler(pickle.Unpickler):
    """For a user's own objects, which may refer to waflnet's by the names that they had."""

    def find_class(self, module: str, name: str) -> Any:
        outer, dot, inner = name.partition(".")
        moved, _, renamed = MOVED.get(f"{module}:{outer}", MOVED.get(module, module)).partition(":")
        try:
            found = super().find_class(module, name)
        except (ImportError, AttributeError):
            found = super().find_class(moved, (renamed or outer) + dot + inner)
        if (module, name) == ("cloudpickle.cloudpickle", "subimport"):  # a module among a function's globals
            return lambda imported: found(MOVED.get(imported, imported))
        return found


class _DataUnpickler(pickle.Unpickler):
    """Resolves a fixed list of names, each to something that can only make tensors, numbers or fields."""

    def find_class(self, module: str, name: str) -> Any:
        import numpy as np
        import torch

        match module.replace("numpy.core", "numpy._core"), name:
            case ("waflnet.defense.audit_node", "Prime") | ("waflnet.attacker.attacks.mole", "Trial"):
                return SimpleNamespace
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch.storage", "_load_from_bytes":  # torch's own would unpickle anything
                return lambda data: torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *parts: torch._utils._rebuild_tensor_v2(*parts)
            case "numpy", "dtype":
                return lambda code, *_: _NumberType(code)
            case "numpy._core.multiarray", "scalar":
                return lambda dtype, data: np.frombuffer(data, str(dtype)).item()
            case "numpy._core.numeric", "_frombuffer":
                return lambda data, dtype, shape, *_: np.frombuffer(data, str(dtype)).reshape(shape)
        raise pickle.UnpicklingError(f"it names {module}.{name}")


class _NumberType(str):
    """Stands for a dtype, whose pickled state could otherwise make NumPy take numbers for pointers."""

    def __setstate__(self, state: object) -> None:
        pass


def _plain(value: Any) -> Any:
    if isinstance(value, SimpleNamespace) or is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set):
        return list(map(_plain, value))
    return value.tolist() if type(value).__module__ == "numpy" else value


def _recipe(text: str) -> str:
    """Files among the options were named with their folders."""
    named, end = json.JSONDecoder().raw_decode(text)
    for _, options in named:
        options.update({key: PureWindowsPath(v).name for key, v in options.items() if _is_absolute(str(v))})
    return json.dumps(named, sort_keys=True) + text[end:]


def _is_absolute(text: str) -> bool:
    return any(path.is_absolute() and path.name for path in (PurePosixPath(text), PureWindowsPath(text)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
