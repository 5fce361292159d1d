"""The files of the user's own code that a script runs, found without running any of it."""

import ast
import contextlib
import importlib.util
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

_LIBRARIES = Path(sysconfig.get_path("stdlib")).resolve(), Path(__file__).resolve().parent.parent


def own_sources(function: Callable[..., Any], loaded: Iterable[str] = ()) -> set[Path]:
    """Its script, and what that imports outside the installed libraries, directly or not.

    `loaded` names modules that were imported while it ran, which no import statement need name.
    """
    found: set[Path] = set()

    def visit(file: Path, package: str, namespace: dict[str, Any]) -> None:
        found.add(file)
        for name in (*_imported(file, package), *_held(file, namespace)):
            follow(name)

    def follow(name: str) -> None:
        for module, file in _own_modules(name):
            if file not in found:
                package = module if file.stem == "__init__" else module.rpartition(".")[0]
                visit(file, package, getattr(sys.modules.get(module), "__dict__", {}))

    package = function.__globals__.get("__package__") or ""
    visit(Path(inspect.getfile(function)).resolve(), package, function.__globals__)
    for name in (package, *loaded):
        follow(name)
    return found


def _imported(file: Path, package: str) -> Iterator[str]:
    """By any import statement, inside a function too. A name after `from … import` may be a module."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # a compiled module, or one that could not be run
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with contextlib.suppress(ImportError):  # a relative import outside a package
                    base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{base}.{alias.name}" for alias in node.names)


def _held(file: Path, namespace: dict[str, Any]) -> list[str]:
    """The modules of its globals, however they came there. A package holds whichever of its own anyone imported."""
    values = [] if file.stem == "__init__" else list(namespace.values())
    modules = [x.__name__ for x in values if inspect.ismodule(x)]
    return modules + [x.__module__ for x in values if inspect.isfunction(x) or inspect.isclass(x)]


def _own_modules(name: str) -> Iterator[tuple[str, Path]]:
    """The names and files of `a`, `a.b` and `a.b.c`, as far as they are modules of the user's."""
    parts, folders = str(name).split("."), None
    for depth, part in enumerate(parts, 1):
        module = ".".join(parts[:depth])
        spec = getattr(sys.modules.get(module), "__spec__", None)
        with contextlib.suppress(ValueError):  # no name, or a module that was not imported from anywhere
            # Given a dotted name, `find_spec` would run the packages above it.
            spec = spec or (importlib.util.find_spec(part) if folders is None else PathFinder.find_spec(part, folders))
        if spec is None:
            return
        if spec.has_location:
            if _is_installed(file := Path(str(spec.origin)).resolve()):
                return
            yield module, file
        folders = list(spec.submodule_search_locations or ())


def _is_installed(file: Path) -> bool:
    return any(map(file.is_relative_to, _LIBRARIES)) or bool({"site-packages", "dist-packages"} & set(file.parts))
