"""Scenarios as YAML: reading, overriding, checking the structure, and writing."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from waflnet.core import plugins
from waflnet.core.errors import InputError, at, suggest
from waflnet.core.kinds import Spec, should
from waflnet.core.scenario import Data, Scenario, implied_kind

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 32
#: Counted with aliases expanded.
MAX_VALUES = 1_000_000
PATH_OPTIONS = ("file", "folder", "weights")
ID_KEYS = ("id", "targets", "clients", "vertex", "participants", "between", "edges")
Overrides = Iterable[str] | Mapping[str, Any]


def read_scenario(path: Path, overrides: Overrides = ()) -> Scenario:
    """A bare graph or trace file stands for a scenario with that topology."""
    with at(path):
        return parse_scenario(read_fields(path), path.parent, overrides)


def read_fields(path: Path) -> Any:
    if not path.is_file():
        raise InputError("it is a folder, not a scenario file" if path.is_dir() else "no such file")
    if path.suffix.lower() not in (".yaml", ".yml"):
        from waflnet.topology import looks_like_topology

        if looks_like_topology(path):
            return {"topology": {"file": path.name}}
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"it is over {MAX_BYTES // 2**20} MiB: keep a large graph in a file of its own")
    return parse_yaml(path.read_bytes())


def parse_scenario(fields: Any, base: Path, overrides: Overrides = ()) -> Scenario:
    """Paths in `fields` are relative to `base`, and those in overrides to the working folder."""
    if not isinstance(fields, Mapping | Scenario):
        raise InputError("a scenario is a mapping with at least `topology`, such as `topology: line`")
    fields = copied(fields)
    if isinstance(overrides, Mapping):
        for key, value in copied(overrides).items():
            with at(key):
                set_key(fields, key, from_here(value, key))
        overrides = ()
    for override in [overrides] if isinstance(overrides, str) else overrides:
        key, equals, text = override.partition("=")
        with at(f"--set {override}"):
            if not equals:
                raise InputError("write key.path=value")
            key, names_ids = key.strip(), key.strip().rpartition(".")[2] in ID_KEYS
            value = parse_yaml(f"id: {text}")["id"] if names_ids else from_here(parse_yaml(text), key)
            set_key(fields, key, value)
    try:
        scenario = Scenario.model_validate(copied(fields))
    except ValidationError as error:
        problems = dict(_explain(each, fields) for each in reversed(error.errors()))
        raise InputError("\n".join(f"{k}: {text}" for k, text in list(problems.items())[::-1][:10])) from None
    _anchor(scenario, base.absolute())
    return scenario


def set_key(fields: dict[str, Any], key: str, value: Any) -> None:
    """`attackers.0.attack.epochs`, or `attackers[0]...`. A kind named by a plain word can take options."""
    *parents, last = re.findall(r"[^.\[\]]+", key) or [""]
    node: Any = fields
    for depth, part in enumerate(parents):
        slot = _slot(node, part)
        child = node[slot] if isinstance(node, list) else node.get(slot)
        following = [*parents, last][depth + 1]
        if isinstance(child, list) and len(child) == 1 and not following.isdigit():
            child = child[0]  # a chain of one defense
        if child is None:
            child = {"kind": _DEFAULT_KINDS[part]} if part in _DEFAULT_KINDS else {}
        elif isinstance(child, str) and part == "data":
            child = Data.model_validate(child).model_dump(exclude_defaults=True, exclude={"partition"})
        elif isinstance(child, str):
            child = implied if isinstance(implied := implied_kind(child), dict) else {"kind": child}
        elif not isinstance(child, dict | list):
            raise InputError(f"{part} is {child!r}, which has no key {following!r}")
        node[slot] = node = child
    if parents == ["data"] and last in _SOURCES and isinstance(node, dict) and value is not None:
        node.update(dict.fromkeys(_SOURCES))
    node[_slot(node, last)] = value


_SOURCES = ("name", "file", "folder")
_DEFAULT_KINDS = {"partition": "dominant-label", "optimizer": "adam"}


def parse_yaml(text: str | bytes) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except RecursionError:
        raise InputError(f"it is nested deeper than {MAX_DEPTH} levels") from None
    except MarkedYAMLError as error:
        problem = error.problem or ""
        if isinstance(error, DuplicateKeyError):
            problem = problem.partition(" with value")[0] + ": keep one of the two"
        elif "'\\t'" in problem:
            problem = "a tab: YAML is indented with spaces"
        elif "\xa0" in (getattr(error.problem_mark, "buffer", None) or ""):
            problem += ". The text has no-break spaces (U+00A0): replace them by plain ones."
        raise InputError(f"line {error.problem_mark.line + 1}: {problem}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise InputError(f"it is not YAML in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from None


def scenario_yaml(scenario: Scenario) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.width = 110
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(scenario.model_dump(mode="json"), text := io.StringIO())
    return text.getvalue()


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


def plugin_files(scenario: Scenario) -> list[Path]:
    kinds = [spec.kind for _, spec in specs_of(scenario)] + [scenario.data.name or ""]
    return list(dict.fromkeys(filter(None, map(plugins.file_of, kinds))))


class _Constructor(SafeConstructor):
    """`007` is an id as the user wrote it, and so is `2024-01-01`. Number fields convert text."""

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """As numbers, the ids `1.1` and `1.10` would be one node, and `12e4` would be renamed."""
        pairs = node.value if isinstance(node, MappingNode) else []
        plug_in = any(
            key.value == "kind" and ":" in str(value.value)
            for key, value in pairs
            if isinstance(value, ScalarNode)
        )
        for key, value in () if plug_in else pairs:
            self._keep_spelling(key)
            if key.value in ID_KEYS or (
                key.value in ("topology", "nodes") and isinstance(value, SequenceNode)
            ):
                self._keep_spelling(value)
        return super().construct_mapping(node, deep)

    @cached_property
    def _seen(self) -> set[Node]:
        """Aliases can repeat a list beyond any bound."""
        return set()

    def _keep_spelling(self, node: Node) -> None:
        if isinstance(node, SequenceNode) and node not in self._seen:
            self._seen.add(node)
            for item in node.value:
                self._keep_spelling(item)
        is_number = isinstance(node, ScalarNode) and str(node.tag).endswith((":int", ":float"))
        if is_number and not re.fullmatch(r"0|-?[1-9]\d*", node.value):
            node.tag = "tag:yaml.org,2002:str"

    def construct_yaml_int(self, node: Any) -> Any:
        return (
            node.value if re.fullmatch(r"0\d+|\d+_[\d_]+", node.value) else super().construct_yaml_int(node)
        )


_Constructor.add_constructor("tag:yaml.org,2002:int", _Constructor.construct_yaml_int)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def copied(fields: Mapping[str, Any] | Scenario) -> dict[str, Any]:
    count = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if depth > MAX_DEPTH or count > MAX_VALUES:
            raise InputError(f"it has over {MAX_DEPTH} levels or over {MAX_VALUES:,} values")
        if type(value) is list:
            return [copy(item, depth + 1) for item in value]
        if type(value) in (str, int, float):
            return value
        if isinstance(value, BaseModel):
            value = {
                key: item
                for key, item in value
                # A default `lr` would contradict an optimizer's, and a default `id` would look chosen.
                if key not in ("lr", "id") or key in value.model_fields_set
            }
        elif isinstance(value, range):
            value = list(value[: MAX_VALUES + 1])
        elif type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, Mapping):
            if len({str(key) for key in value}) < len(value):
                raise InputError(f"a key stands twice among {list(value)!r:.100}: keep one of the two")
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        return [copy(item, depth + 1) for item in value] if isinstance(value, list) else value

    return dict(copy(fields, 0))


def _slot(node: Any, part: str) -> Any:
    if not isinstance(node, list):
        return part
    if not part.isdigit() or int(part) >= len(node):
        raise InputError(f"{part!r} is not a position in a list of {len(node)}, counted from 0")
    return int(part)


def from_here(value: Any, key: str = "") -> Any:
    """Paths typed on a command line are relative to the working folder."""
    if isinstance(value, dict):
        return {key: from_here(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [from_here(item, key) for item in value]
    if isinstance(value, str) and _is_path(Path(), key, str(plugins.file_of(value) or value)):
        return os.path.join(os.getcwd(), value)
    return value


def _anchor(scenario: Scenario, base: Path) -> None:
    """Make every path absolute."""

    def path(value: Any) -> Path:
        if "\0" in (text := str(value)):
            raise InputError(f"{text!r:.80} is not a path")
        text = text if os.path.exists(base / text) else text.replace("\\", "/")  # as typed on Windows
        return Path(os.path.realpath(base / os.path.expanduser(text)))

    def kind(name: str) -> str:
        source, _, attribute = name.rpartition(":")
        beside = source.replace(".", "/") + ".py"
        if source and not plugins.file_of(name) and os.path.isfile(base / beside):
            source = beside
        return f"{path(source)}:{attribute}" if plugins.file_of(f"{source}:") else name

    def options(values: dict[str, Any], built_in: bool) -> None:
        for key, value in values.items():
            named = built_in and (key in PATH_OPTIONS or str(value).lower().endswith(".npz"))
            if isinstance(value, Path) or (isinstance(value, str) and (named or _is_path(base, key, value))):
                values[key] = str(path(value))

    for _, spec in specs_of(scenario):
        spec.kind = kind(spec.kind)
        options(spec.model_extra or {}, ":" not in spec.kind)
    data, model = scenario.data, scenario.model
    options(data.options, built_in=False)
    data.name = data.name and kind(data.name)
    data.file, data.folder = data.file and path(data.file), data.folder and path(data.folder)
    data.private = {node: path(file) for node, file in data.private.items()}
    model.weights = model.weights and path(model.weights)


def _is_path(base: Path, key: str, value: str) -> bool:
    """An option that names a file, or a folder if its key or its last character says so."""
    if key.endswith((*PATH_OPTIONS, "path", "root", "dir")) or value.endswith("/"):
        return bool(value) and os.path.exists(base / value)
    return "." in value and os.path.isfile(base / value)


def _explain(error: ErrorDetails, fields: Any) -> tuple[str, str]:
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
        homes = [
            f"{parent}.{name}"
            for parent, field in Scenario.model_fields.items()
            if (home := _section_in(field.annotation)) and name in home.model_fields
        ] + [name] * (name in Scenario.model_fields)
        hint = suggest(name, owner.model_fields)
        close = get_close_matches(name.lower(), owner.model_fields, cutoff=0.8)
        if not (close or name.lower().startswith(tuple(owner.model_fields))):
            hint = f"{_as_option(error, owner, fields)}The keys here are {', '.join(owner.model_fields)}."
        return key, "unknown key. " + (f"Did you mean {' or '.join(homes)}?" if homes else hint)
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


def _as_option(error: ErrorDetails, owner: type[BaseModel], fields: Any) -> str:
    """`momentum` beside `optimizer: sgd` belongs inside it."""
    host = next((key for key, f in owner.model_fields.items() if _section_in(f.annotation) is Spec), None)
    if host is None:
        return ""
    for part in (*error["loc"][:-1], host, "kind"):
        if isinstance(fields, dict) and isinstance(part, str):
            fields = fields.get(part)
        elif isinstance(fields, list) and isinstance(part, int):
            fields = fields[part]
    kind = fields if isinstance(fields, str) else _DEFAULT_KINDS.get(host, "...")
    option = f"{error['loc'][-1]}: {error['input']!s:.40}"
    return f"If it is an option of the {host}, write `{host}: {{kind: {kind}, {option}}}`. "


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
