"""Loads a user's own code: `file.py:Name`, `module:Name`, or an object kept as `file.pkl:Name`."""

import hashlib
import importlib
import io
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from functools import partial, reduce
from pathlib import Path
from pickle import PickleBuffer, PicklingError
from types import CodeType, FunctionType, ModuleType
from typing import Any

from waflnet.core.errors import InputError, suggest
from waflnet.core.files import atomic, cache_folder
from waflnet.core.migration import PluginUnpickler
from waflnet.core.plugins.imports import root_of, users_modules
from waflnet.core.seeds import global_seed

#: Where a participant finds a file that is not on its host, or has changed since the launch.
stand_ins: dict[str, Path] = {}
#: The functions in each pickle that this process made. Pickles drop the names of their files.
kept_code: dict[str, list[CodeType]] = {}

_modules: dict[Path, ModuleType] = {}
_executing: list[Path] = []
#: What was added to `sys.path`, and the user's modules from before the first file was loaded.
_folders: list[str] = []
_earlier: set[str] = set()


def use_copies(copies: Mapping[str, str], folder: Path) -> None:
    """Prefer a user's files in place, where the files that they open lie, as long as none has changed."""
    stand_ins.clear()
    pairs = [(Path(original), folder / copy) for original, copy in copies.items()]
    if not all(a.is_file() and a.read_bytes() == b.read_bytes() for a, b in pairs):
        stand_ins.update({str(original): copy for original, copy in pairs})


@contextmanager
def copies_in_use(copies: Mapping[str, str], folder: Path) -> Iterator[None]:
    """For the caller's process, which goes on to other runs."""
    with afresh():
        use_copies(copies, folder)
        try:
            yield
        finally:
            stand_ins.clear()


def is_plugin(kind: str) -> bool:
    """Whether it names a user's own code. One of waflnet's stays built in when it is named by its module."""
    return ":" in kind and not kind.startswith("waflnet.")


def file_of(kind: str) -> Path | None:
    source = kind.rpartition(":")[0]
    return Path(source) if source.endswith((".py", ".pkl")) else None


def label(kind: str) -> str:
    """For people: without the folders of the machine that it ran on."""
    file, name = file_of(kind), kind.rpartition(":")[2]
    return kind if file is None else name if file.suffix == ".pkl" else f"{file.name}:{name}"


def load(kind: str) -> Any:
    source, _, name = kind.rpartition(":")
    if (path := file_of(kind)) is None:
        module = _import(source)
    elif not (path := stand_ins.get(source, path)).is_file():
        raise InputError(f"{path} does not exist. Paths are relative to the scenario file.")
    elif path.suffix == ".pkl":
        return unpickle(path.read_bytes())
    else:
        module = _modules.get(path) or _execute(path)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        names = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(f"{source} defines no {name!r}. {suggest(name, names)}") from None


def unpickle(data: bytes) -> Any:
    """This runs code, so it is only for what a scenario names as a plug-in."""
    return PluginUnpickler(io.BytesIO(data)).load()


@contextmanager
def afresh() -> Iterator[None]:
    """Inside, files are read as they are now. Afterwards they are gone from the caller's imports."""
    if _executing:
        raise InputError(
            f"{_executing[-1]} starts a run when it is imported: put that under "
            '`if __name__ == "__main__":`, or give the class itself in place of `file.py:Name`'
        )
    _forget()
    try:
        yield
    finally:
        _forget()


def reference(value: Any) -> Any:
    """What YAML can hold stays as it is; a Python object becomes a reference."""
    return value if isinstance(value, str | int | float | list | dict | None) else keep(value)


def keep(thing: Any) -> str:
    """A reference, for other processes, to a class, function or object from a script or a notebook."""
    name = re.sub(r"\W", "", getattr(thing, "__name__", type(thing).__name__))
    is_maker = isinstance(thing, type | FunctionType | partial)
    try:
        data, code = pickled(thing if is_maker else _maker_of(thing))
    except (TypeError, PicklingError) as error:
        raise ValueError(f"{name} cannot be sent to other processes ({error}): put it in a file") from None
    path = cache_folder() / "code" / hashlib.sha256(data).hexdigest()[:24] / f"{name}.pkl"
    if not path.exists() or path.read_bytes() != data:
        with atomic(path, 0o600) as file:
            file.write(data)
    kept_code[os.path.realpath(path)] = code
    return f"{path}:{name}"


def pickled(
    thing: Any,
    reduce: Callable[[Any], Any] = lambda part: NotImplemented,
    is_inline: Callable[[PickleBuffer], bool] | None = None,
) -> tuple[bytes, list[CodeType]]:
    """With the user's modules by value. The hooks are pickle's `reducer_override` and `buffer_callback`."""
    import cloudpickle

    code: list[CodeType] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, CodeType):
                code.append(part)
            return super().reducer_override(part) if (own := reduce(part)) is NotImplemented else own

    registered = cloudpickle.list_registry_pickle_by_value()
    own = [m for name, m in users_modules().items() if name == m.__name__ and name not in registered]
    # Loading a class that is still tracked would replace the caller's methods by copies with frozen globals.
    tracked = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID
    before = set(tracked)
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        Pickler(data := io.BytesIO(), buffer_callback=is_inline).dump(thing)
        return data.getvalue(), code
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
        for key in set(tracked) - before:
            del tracked[key]


def _maker_of(thing: Any) -> Callable[[], Any]:
    return lambda: deepcopy(thing)


def _import(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a .py file nor a module: write file.py:Name")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(f"no module {name!r} is installed. For a file, write {name}.py:Name.") from None


def _execute(path: Path) -> ModuleType:
    """Checkpoints refer to the module by name, so that follows from neither its folder nor its text."""
    name = "waflnet_plugin_" + re.sub(r"\W", "_", path.stem)
    while name in sys.modules:
        name += "_"
    module = ModuleType(name)
    vars(module).update(__file__=str(path), __package__=name, __path__=[str(path.parent)])
    with _imports_beside(path), global_seed(0):
        sys.modules[name] = module
        _executing.append(path)
        try:
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            _executing.pop()
    return _modules.setdefault(path, module)


@contextmanager
def _imports_beside(path: Path) -> Iterator[None]:
    """As in a script, a `utils.py` beside the file comes before any other of that name."""
    homes, known = (path.parent, root_of(path)), users_modules()
    if not _modules:
        _earlier.update(known)

    def is_namesake(name: str) -> bool:
        places = [home / name.partition(".")[0] for home in homes]
        own = [p for place in places for p in (place, place.with_suffix(".py")) if p.exists()]
        return bool(own) and not any(map(Path(str(known[name].__file__)).resolve().is_relative_to, own))

    hidden = {name: sys.modules.pop(name) for name in filter(is_namesake, known)}
    folders = list(map(str, homes))
    sys.path[:0] = folders
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.modules.update(hidden)
        for folder in folders:
            sys.path.remove(folder)
        for folder in folders:
            if folder not in sys.path:  # for imports inside functions
                sys.path.append(folder)
                _folders.append(folder)


def _forget() -> None:
    if _modules or _folders:
        homes = [*map(Path, _folders), *(path.parent for path in _modules)]
        for name, module in users_modules().items():
            if name not in _earlier and any(map(Path(str(module.__file__)).is_relative_to, homes)):
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry not in _folders]
    for record in (_modules, _folders, _earlier):
        record.clear()
