"""Which modules are a user's own, and so must travel with a run."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import ModuleType

#: The entries of `sys.path` that are known to hold installed packages.
_with_packages: set[str] = set()
#: After `settle_modules`: the user's modules until then.
_settled: list[dict[str, ModuleType]] = []


def library_folders() -> tuple[str, ...]:
    """Where Python's own modules and installed packages lie."""
    entries = [entry for entry in sys.path if entry and not entry.startswith(_standard_folders())]
    _with_packages.update(e for e in {*entries} - _with_packages if any(Path(e).glob("*.dist-info")))
    return (*_standard_folders(), *(entry for entry in entries if entry in _with_packages))


@cache
def _standard_folders() -> tuple[str, ...]:
    paths = map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib"))
    return (*paths, *site.getsitepackages(), site.getusersitepackages())


def settle_modules() -> None:
    """Before a fork: a child that looked through thousands of modules would copy the pages of them all."""
    _settled[:] = [users_modules()]
    sys.modules[__name__] = sys.modules.pop(__name__)  # it marks the place


def users_modules() -> dict[str, ModuleType]:
    """The imported modules that are not installed, so that another machine would not have them."""
    libraries, names = library_folders(), sys.modules.keys()
    later = [*takewhile(__name__.__ne__, reversed(names))][::-1] if _settled else [*names]
    return {
        name: module
        for name in (*(_settled[0] if _settled else ()), *later)
        if name.partition(".")[0] not in ("waflnet", "__main__", "__mp_main__")
        and (module := sys.modules.get(name)) is not None
        and isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        and file.endswith(".py")
        and not file.startswith(libraries)
        and Path(file).is_file()
    }


def root_of(file: Path) -> Path:
    """Where its absolute imports start: beside it, or above the package that it is part of."""
    named = {parts[0] for level, parts in _imports(file) if not level}
    root = file.parent
    while root.name and ((root / "__init__.py").is_file() or root.name in named):
        root = root.parent
    return root


def files_of(file: Path) -> list[Path]:
    """A file and all that it imports from its own folders, also inside functions."""
    root = root_of(file)
    packages = [folder / "__init__.py" for folder in file.parents if root in folder.parents]
    found = [file, *(path for path in packages if path.is_file() and path != file)]
    for current in found:
        for level, parts in _imports(current):
            for start in current.parents[level - 1 : level] if level else (file.parent, root):
                for place in (start.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)):
                    for path in (place.with_suffix(".py"), place / "__init__.py"):
                        if path not in found and path.is_relative_to(root) and path.is_file():
                            found.append(path)
    return found


def _imports(file: Path) -> Iterator[tuple[int, list[str]]]:
    """The number of leading dots, and the dotted name, of all that an import statement may load."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = node.module.split(".") if node.module else []
            yield from ((node.level, [*package, alias.name]) for alias in node.names)
