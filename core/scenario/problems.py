"""pydantic's errors in the user's terms."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from waflnet.core.plugins.registry import Spec, plain, should
from waflnet.core.scenario.sections.base import implied_kind
from waflnet.core.scenario.sections.root import Scenario

MOST_SHOWN = 10
#: Whether the kind that stands at a key, such as `optimizer`, takes an option with this value.
TakesOption = Callable[[str, str, str, Any], bool]


def problems(error: ValidationError, fields: Any, takes_option: TakesOption | None = None) -> str:
    """One line for each wrong key."""
    first: dict[str, str] = {}
    for each in error.errors():
        first.setdefault(*_explain(each, fields, takes_option))
        if len(first) == MOST_SHOWN:
            break
    return "\n".join(f"{key}: {text}" for key, text in first.items())


def _explain(error: ErrorDetails, fields: Any, takes_option: TakesOption | None) -> tuple[str, str]:
    """A key as the user would write it, and what to do about it."""
    key, owner = "", None
    section: type[BaseModel] | None = Scenario
    for part in error["loc"]:
        if isinstance(part, int):
            key += f"[{part}]"
        elif "[" not in part:  # otherwise pydantic's name for one branch of a union
            key += f".{part}" if key else part
            field = section.model_fields.get(part) if section else None
            owner, section = section, _section_in(field.annotation) if field else None
    name = str(error["loc"][-1]) if error["loc"] else ""
    if error["type"] == "extra_forbidden" and owner:
        return key, f"unknown key. {_hint(error, owner, fields, takes_option)}"
    if error["type"] == "missing":
        about = owner.model_fields[name].description if owner and name in owner.model_fields else None
        if name.isdigit():
            return key.rpartition("[")[0] or key, f"it has too few values: {error['input']!r:.80}"
        about = "Write {kind: name, option: value}." if name == "kind" else about
        return key, f"it is required. {about or ''}".strip()
    if error["type"] == "value_error":
        return key, error["msg"].removeprefix("Value error, ")
    message = "it should be a mapping of keys to values" if error["type"] == "model_type" else error["msg"]
    return key, f"{should(message)}, not {error['input']!r:.80}"


def _hint(error: ErrorDetails, owner: type[BaseModel], fields: Any, takes_option: TakesOption | None) -> str:
    """Where an unknown key may belong. Each place is tried with its value before it is offered."""
    name, value, here = str(error["loc"][-1]), error["input"], fields
    for part in error["loc"][:-1]:
        here = _typed(here, part)
    sections = {
        f"{key}.": (section, _typed(fields, key))
        for key, field in Scenario.model_fields.items()
        if (section := _section_in(field.annotation)) and not issubclass(section, Spec)
    }
    homes = [
        prefix + name
        for prefix, (section, given) in (sections | {"": (Scenario, fields)}).items()
        if name in section.model_fields and _fits(section, given, name, value)
    ]
    if homes:
        return f"Did you mean {' or '.join(homes)}?"
    close = get_close_matches(name.lower(), owner.model_fields, cutoff=0.8)
    for key in (*close, *filter(name.lower().startswith, owner.model_fields)):
        if _fits(owner, here, key, value):
            return f"Did you mean {key!r}?"
    if (plural := f"{name.lower()}s") in owner.model_fields and _typed(here, plural) is not None:
        return f"Did you mean to change {plural!r}?"
    for key, field in owner.model_fields.items():
        kind = _kind(_typed(here, key) or field.default) if _is_spec(field.annotation) else None
        if kind and takes_option and takes_option(key, kind, name, value):
            return f"It is an option of {kind}: write `{key}: {{kind: {kind}, {name}: {value!s:.40}}}`."
    return f"The keys here are {', '.join(owner.model_fields)}."


def _typed(fields: Any, key: str | int) -> Any:
    """What stands at a key, however that is spelled. A lone item stands for a list of one."""
    if isinstance(key, int):
        return fields[key] if isinstance(fields, list) else fields
    items = fields.items() if isinstance(fields, dict) else ()
    return next((value for typed, value in items if plain(typed) == plain(key)), None)


def _fits(section: type[BaseModel], given: Any, key: str, value: Any) -> bool:
    """Whether the key is still free in the section, and setting it brings no new error."""

    def errors(fields: dict[str, Any]) -> set[tuple[int | str, ...]]:
        try:
            section.model_validate(fields)
        except ValidationError as error:
            return {each["loc"] for each in error.errors()}
        return set()

    if _typed(given, key) is not None:
        return False
    # A section's checks across keys run only once each key is known.
    known = {name: item for name in section.model_fields if (item := _typed(given, name)) is not None}
    before = set() if given is None else errors(known) - {(key,)}
    return errors(known | {key: value}) <= before


def _kind(value: Any) -> str | None:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    try:
        return Spec.model_validate(implied_kind(value)).kind
    except ValidationError:
        return None


def _is_spec(annotation: Any) -> bool:
    return issubclass(_section_in(annotation) or object, Spec)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
