"""Which of the user's own modules a file imports, found by reading and without running any."""

import ast
import importlib.util
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path

from evalsure.core.hashing import file_sha256

_INSTALLED = {"site-packages", "dist-packages"}


def imported_modules(path: Path, package: str = "") -> dict[str, str]:
    """The hash of each, by its name: those imported indirectly, or inside a function, too.

    The standard library and installed packages are left out.
    """
    found: dict[str, str] = {}
    waiting = [*_names_in(path, package)]
    tried = set()
    while waiting:
        if (name := waiting.pop()) in tried:
            continue
        tried.add(name)
        waiting.append(name.rpartition(".")[0] or name)  # its package runs first
        if (spec := _spec(name)) and spec.origin and is_own(file := Path(spec.origin)):
            found[name] = file_sha256(file)
            waiting += _names_in(file, spec.parent or "")
    return found


def is_own(file: Path) -> bool:
    libraries = (Path(__file__).parents[1], Path(sysconfig.get_path("stdlib")))
    installed = _INSTALLED.intersection(file.parts) or any(map(file.is_relative_to, libraries))
    return file.suffix == ".py" and not installed and file.is_file()


def _names_in(path: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # the application will say so, if it ever imports this
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            except ImportError:
                continue
            yield from (f"{base}.{each.name}" for each in node.names)  # each may be a module


def _spec(name: str) -> ModuleSpec | None:
    """`importlib.util.find_spec` would run the packages above a submodule."""
    package, _, last = name.rpartition(".")
    if not package:
        try:
            return importlib.util.find_spec(name)
        except ValueError:  # already loaded, and not from a file, as __main__ may be
            return None
    above = _spec(package)
    for folder in (above and above.submodule_search_locations) or ():
        for file in (Path(folder, last, "__init__.py"), Path(folder, f"{last}.py")):
            if file.is_file():
                return importlib.util.spec_from_file_location(name, file)
        if Path(folder, last).is_dir():  # a package with no __init__.py
            spec = ModuleSpec(name, None)
            spec.submodule_search_locations = [str(Path(folder, last))]
            return spec
    return None
