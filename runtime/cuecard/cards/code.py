"""The Python files that a card names, and the local modules that they import. Nothing here runs them."""

import ast
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cuecard.cards.files import File, Inputs, absolute
from cuecard.diagnostics import Diagnostic, Span, did_you_mean, listed, near_miss, short_path
from cuecard.errors import CardError


@dataclass(frozen=True)
class Code:
    """A function's name and all the source that it takes to load it."""

    function: str
    path: Path
    # By module name, relative to the folder of `path`.
    modules: Mapping[str, File]
    at: Span | None

    @property
    def module(self) -> str:
        return _module_name(self.path)


@dataclass(frozen=True)
class _Outline:
    names: frozenset[str]
    functions: tuple[str, ...]
    # As (dots, module) pairs.
    imports: tuple[tuple[int, str], ...]


def find_code(spec: str, folder: Path, inputs: Inputs, at: Span | None) -> Code:
    written, _, function = spec.rpartition(":")
    file = inputs.read(absolute(written, folder))
    if file.missing:
        nearby = [path.name for path in file.path.parent.glob("*.py")] if "\0" not in written else []
        meant = near_miss(file.path.name, nearby)
        help = f"did you mean `{meant}`?" if meant else "create it; the path is relative to the card"
        raise CardError(Diagnostic("missing-file", f"`{short_path(file.path)}` does not exist", at, help))
    modules = {_module_name(file.path): file.readable(at)}
    _gather(modules, file.path.parent, inputs)
    outline = _outline(file)
    if function not in outline.names and "*" not in outline.names:
        defined = f"it defines {listed(outline.functions)}" if outline.functions else "define it there"
        help = did_you_mean(function, outline.functions, defined)
        raise CardError(Diagnostic("unknown-function", f"`{written}` has no function `{function}`", at, help))
    return Code(function, file.path, modules, at)


def _module_name(path: Path) -> str:
    return path.stem.replace(".", "_")


def _gather(modules: dict[str, File], root: Path, inputs: Inputs) -> None:
    waiting = list(modules.items())
    while waiting:
        importer, file = waiting.pop()
        for name in _imported_by(importer, file):
            if name not in modules and (found := _local_module(name, root, inputs)):
                modules[name] = found.readable()
                waiting.append((name, found))


def _imported_by(importer: str, file: File) -> Iterator[str]:
    """The name of each module that could be local, after the packages that hold it."""
    package = importer.split(".") if file.path.name == "__init__.py" else importer.split(".")[:-1]
    for dots, module in _outline(file).imports:
        parts = module.split(".")
        if dots:
            parts = package[: max(len(package) - dots + 1, 0)] + parts
        elif parts[0] in sys.stdlib_module_names:
            continue
        yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))


def _local_module(name: str, root: Path, inputs: Inputs) -> File | None:
    base = root.joinpath(*name.split("."))
    candidates = (base / "__init__.py", base.with_suffix(".py"))
    return next((file for path in candidates if not (file := inputs.read(path)).missing), None)


@lru_cache(maxsize=64)
def _outline(file: File) -> _Outline:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(file.content, str(file.path))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, column = getattr(error, "lineno", None) or 1, getattr(error, "offset", None) or 1
        message = f"invalid Python: {getattr(error, 'msg', error)}"
        at = file.line_span(line, max(column, 1))
        raise CardError(Diagnostic("python-syntax", message, at, "correct the code")) from None
    names: set[str] = set()
    imports: list[tuple[int, str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
    functions = tuple(_bind(tree, names))
    return _Outline(frozenset(names), functions, tuple(imports))


def _bind(scope: ast.AST, names: set[str]) -> Iterator[str]:
    """Adds the names that a module's own statements bind, and yields those of its functions."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(node.name)
            if not isinstance(node, ast.ClassDef):
                yield node.name
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.stmt | ast.Tuple | ast.excepthandler | ast.match_case):
            yield from _bind(node, names)
