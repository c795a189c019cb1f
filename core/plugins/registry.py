"""Finds, checks and builds every kind that a scenario can name, whether built in or a user's own.

A kind is a class or function whose keyword parameters are its options. Their annotations are the check.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator
from pydantic_core import PydanticSerializationError, to_jsonable_python

from waflnet.core.errors import InputError, suggest
from waflnet.core.plugins import loader


class Spec(BaseModel):
    """A kind with its options. Plain `x` means `{kind: x}`; `file.py:Name` is a user's own."""

    model_config = ConfigDict(extra="allow")
    kind: str

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, value: Any) -> Any:
        if isinstance(value, Spec):
            return value.model_dump()
        if isinstance(value, dict):
            return value | {"kind": loader.reference(value["kind"])} if "kind" in value else value
        if not isinstance(kind := loader.reference(value), str):
            raise ValueError(f"write a name, or {{kind: name, option: value}}, not {value!r:.80}")
        return {"kind": kind}

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


S = TypeVar("S", bound=Spec)
T = TypeVar("T")


@dataclass(frozen=True)
class Registry:
    noun: str
    #: Name -> `module:attribute`, so that a kind's libraries load only when it is used.
    table: Mapping[str, str]
    #: Parameters that waflnet fills in, for the kinds that have them.
    given: tuple[str, ...] = ()
    #: Finds the kinds that a library supplies by name.
    library: Callable[[str], Callable[..., Any] | None] = lambda name: None
    #: What else can be named, for messages.
    others: str = "your own as file.py:Name"

    def canonical(self, name: str) -> str:
        """`TrimmedMean` and `CIFAR-10` are `trimmed-mean` and `cifar10`."""
        return next((known for known in self.table if plain(known) == plain(name)), name)

    def find(self, name: str) -> Callable[..., Any]:
        reference = self.table.get(self.canonical(name), name)
        found: Callable[..., Any] | None = loader.load(reference) if ":" in reference else self.library(name)
        if found is None:
            raise InputError(
                f"unknown {self.noun} {name!r}. {suggest(name, self.table)} Or name {self.others}."
            )
        if not callable(found):
            raise InputError(f"{name} is not a class or a function")
        return found

    def parameters(self, name: str) -> dict[str, inspect.Parameter]:
        """The options that a user may set."""
        return {key: p for key, p in _signature(self.find(name)).items() if key not in self._given(name)}

    def takes(self, name: str, parameter: str) -> bool:
        return parameter in _signature(self.find(name))

    def defaults(self, name: str) -> dict[str, Any]:
        """Those of a built-in kind that YAML can hold."""
        return {
            key: to_jsonable_python(p.default)
            for key, p in (self.parameters(name) if name in self.table else {}).items()
            if isinstance(p.default, int | float | str | tuple)
        }

    def filled(self, spec: S) -> S:
        """Check the options and add the defaults."""
        name = self.canonical(spec.kind)
        self.checked(spec)
        try:
            options = self.defaults(name) | to_jsonable_python(spec.options)
        except PydanticSerializationError as error:
            raise InputError(f"options must be plain numbers, text and lists ({error})") from None
        return type(spec).model_validate(spec.model_dump() | options | {"kind": name})

    def build(self, spec: Spec, **given: Any) -> Any:
        kind = self.find(spec.kind)
        wanted = {key: given[key] for key in self._given(spec.kind) if key in _signature(kind)}
        return kind(**self.checked(spec), **wanted)

    def instance(self, spec: Spec, base: type[T], **given: Any) -> T:
        """`build`, for the kinds that implement an interface."""
        if not isinstance(built := self.build(spec, **given), base):
            raise InputError(f"{spec.kind} must be a subclass of waflnet.{base.__name__}")
        return built

    def _given(self, name: str) -> tuple[str, ...]:
        """A user's model is called with their options alone, whatever its parameters are named."""
        return () if self.noun == "model" and ":" in name else self.given

    def checked(self, spec: Spec) -> dict[str, Any]:
        parameters, shown = self.parameters(spec.kind), spec.kind.rpartition(":")[2]
        named = {k: p for k, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
        is_open = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        options = spec.options
        adapter = _kept_adapter if _is_built_in(self.find(spec.kind)) else adapter_for
        for key, value in options.items():
            if key in named:
                options[key] = _convert(key, value, named[key], adapter)
            elif not is_open:
                raise InputError(f"{shown} has no option {key!r}. {suggest(key, named)}")
        for key, parameter in named.items():
            if parameter.default is parameter.empty and key not in options:
                raise InputError(f"{shown} needs the option {key!r}: write {{kind: ..., {key}: ...}}")
        return options


def plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())


def _is_built_in(kind: Callable[..., Any]) -> bool:
    """Only these never change while a process lives, and are known to pass `**options` on."""
    made_here = "<locals>" in getattr(kind, "__qualname__", "<locals>")
    return not made_here and str(getattr(kind, "__module__", "")).startswith("waflnet.")


def _signature(kind: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return _built_in_signature(kind) if _is_built_in(kind) else _declared(kind)


@cache
def _built_in_signature(kind: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A class with `**options` has those of its base class too."""
    declared = _declared(kind)
    named = {key: p for key, p in declared.items() if p.kind is not p.VAR_KEYWORD}
    if isinstance(kind, type) and len(named) < len(declared):
        return {**_signature(kind.__mro__[1]), **named}
    return declared


def _declared(kind: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(kind, eval_str=True).parameters
    except (NameError, AttributeError, TypeError, SyntaxError):  # annotations for type checkers only
        return inspect.signature(kind).parameters


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    """For a tuple of one such value, since a bare dataclass or model would refuse the config."""
    config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True, allow_inf_nan=False)
    return TypeAdapter(tuple[annotation], config=config)


#: Making an adapter takes far longer than using it.
_kept_adapter = cache(adapter_for)


def _convert(
    key: str, value: Any, parameter: inspect.Parameter, adapter: Callable[[Any], TypeAdapter[Any]]
) -> Any:
    annotation = parameter.annotation
    if annotation is parameter.empty or isinstance(annotation, str):
        if not (isinstance(parameter.default, bool) and str(value).lower() in ("yes", "no", "on", "off")):
            return value
        annotation = bool  # YAML 1.2 reads `no` as text, which Python would take for true
    try:
        return adapter(annotation).validate_python([value])[0]
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{key}: {should(first['msg'])}, not {first['input']!r:.80}") from None


def should(message: str) -> str:
    """pydantic's complaint in YAML's terms."""
    message = re.sub(r"^(Input|Tuple|List|String) should", "it should", message.partition(", unable to")[0])
    return message.replace("valid tuple", "list").replace("Field required", "it has too few values")
