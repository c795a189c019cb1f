"""Shows that a model's code can reach nothing but its layers, constants and a given list of operations."""

import builtins
import dis
import inspect
from collections.abc import Callable, Set
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from types import CodeType, FunctionType
from typing import Any

import torch
from torch import nn

HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
#: A class that derives from these may use their methods.
BASES = (nn.Module, nn.Sequential, object)


@dataclass(frozen=True)
class Vocabulary:
    """The attributes and the values that a `forward` may name, besides the model's own."""

    words: Set[object]
    allows: Callable[[Any], bool]

    def covers(self, part: nn.Module) -> bool:
        """Whether that holds for all of this part's own code that a `forward` can come to run."""
        names = [name for kind in type(part).__mro__ if kind not in BASES for name in vars(kind)]
        found = [value for name, value in vars(part).items() if name in self.words]
        found += [inspect.getattr_static(type(part), n) for n in names if n in self.words or _is_implicit(n)]
        return self._is_pure(tuple(found), part)

    def _is_pure(self, value: Any, part: nn.Module, callers: tuple[object, ...] = ()) -> bool:
        if isinstance(value, tuple):
            return all(self._is_pure(each, part, callers) for each in value)
        if isinstance(value, int | float | str | None) or self.allows(value):
            return True
        value = value.__func__ if isinstance(value, staticmethod) else value
        if not isinstance(value, FunctionType) or value.__closure__ or value in callers:
            return False
        if (names := _names_in(value.__code__)) is None:
            return False
        outer, own, others = names
        named = [value.__defaults__, *(value.__kwdefaults__ or {}).values()]
        named += [value.__globals__.get(name, vars(builtins).get(name, ...)) for name in outer]
        unknown = {name for name in others if name not in self.words}
        for name in own - part._modules.keys() - {"children"}:
            if (found := inspect.getattr_static(part, name, ...)) is not ...:
                named.append(found)
            elif name not in self.words:
                unknown.add(name)
        if unknown and not unknown <= _members(part):
            return False
        return self._is_pure(tuple(named), part, (*callers, value))


def has_hooks(part: nn.Module) -> bool:
    return any(map(vars(part).get, HOOKS))


@cache
def _is_implicit(name: str) -> bool:
    """Whether Python or torch calls a method of this name while the model runs."""
    unused = ("__init__", "__dict__", "__weakref__", "__annotat", "__constants__", "__slotnames__")
    special = name.startswith("__") and not name.startswith(unused)
    return special or name in ("forward", "_call_impl", "_conv_forward")


def _members(part: nn.Module) -> set[str]:
    """The names of layers and tensors, unless torch has something of the same name."""
    names = {name for each in part.modules() for name in (*each._modules, *each._parameters, *each._buffers)}
    return names - vars(torch).keys()


@cache
def _names_in(function: CodeType) -> tuple[set[str], set[str], set[str]] | None:
    """The globals, the attributes of the first argument and other attributes. None if it keeps anything."""
    outer, own, others = set[str](), set[str](), set[str]()
    codes = [function]
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        if code.co_exceptiontable:  # it could catch a tracer's complaint, or enter another context
            return None
        for last, step in pairwise(dis.get_instructions(code)):
            if step.opname.startswith(("STORE", "DELETE", "IMPORT")) and "FAST" not in step.opname:
                return None
            if step.opname == "LOAD_GLOBAL":
                outer.add(step.argval)
            elif step.opcode in dis.hasname:
                first = "FAST" in last.opname and last.argrepr.rpartition(" ")[2] in function.co_varnames[:1]
                (own if first else others).add(step.argval)
    return outer, own, others
