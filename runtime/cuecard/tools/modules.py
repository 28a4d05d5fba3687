"""Imports the code of cards from a snapshot's copy of it, never from disk.

Each version of a folder's code is a package of its own. So a running turn keeps the code it began with,
and two folders may each have a `helpers.py`.
"""

import builtins
import itertools
import linecache
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from cuecard.cards.code import Code
from cuecard.cards.files import File
from cuecard.diagnostics import Diagnostic, short_path
from cuecard.errors import CardError, cause_of

_numbers = itertools.count(1)


class _Importer:
    """Finds and loads the modules of one package."""

    def __init__(self) -> None:
        self.name = f"cuecard_code_{next(_numbers)}"
        self.files: dict[str, File] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != self.name or (module and not self._has(module)):
            return None
        file = self.files.get(module)
        is_package = file is None or file.path.name == "__init__.py"
        spec = ModuleSpec(name, self, origin=file and str(file.path), is_package=is_package)  # type: ignore[arg-type]
        spec.has_location = file is not None
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if file := self.files.get(module.__name__.partition(".")[2]):
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._importing_for(file)}
            linecache.checkcache(str(file.path))
            exec(compile(decode_source(file.content), file.path, "exec", dont_inherit=True), vars(module))

    def _has(self, module: str) -> bool:
        return module in self.files or any(name.startswith(f"{module}.") for name in list(self.files))

    def _importing_for(self, file: File) -> Callable[..., ModuleType]:
        def sibling_first(
            name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
        ) -> ModuleType:
            top = name.partition(".")[0]
            if top == "fast_agent" and not level:
                return _as_fast_agent(name, fromlist)
            # A tool file may be named after the library that it wraps.
            if level or top in sys.stdlib_module_names or not self._has(top) or self.files.get(name) is file:
                return builtins.__import__(name, globals, locals, fromlist, level)
            module = builtins.__import__(f"{self.name}.{name}", globals, locals, fromlist)
            return module if fromlist else sys.modules[f"{self.name}.{top}"]

        return sibling_first

    def unload(self) -> None:
        del _finder.importers[self.name]
        for name in [name for name in list(sys.modules) if name.partition(".")[0] == self.name]:
            sys.modules.pop(name, None)


def _as_fast_agent(name: str, fromlist: Sequence[str]) -> ModuleType:
    from cuecard.tools.hook_context import fast_agent_modules

    if name not in (modules := fast_agent_modules()):
        raise ModuleNotFoundError(f"cuecard has only the `fast_agent` names that hooks need, not `{name}`", name=name)
    return modules[name if fromlist else "fast_agent"]


class _Finder:
    def __init__(self) -> None:
        self.importers: dict[str, _Importer] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        importer = self.importers.get(name.partition(".")[0])
        return importer.find_spec(name) if importer else None


_finder = _Finder()
sys.meta_path.insert(0, _finder)


class Package:
    """One version of a folder's code. Its modules are unloaded when nothing holds this any more."""

    def __init__(self) -> None:
        self.importer = importer = _Importer()
        _finder.importers[importer.name] = importer
        weakref.finalize(self, importer.unload).atexit = False

    def admit(self, modules: Mapping[str, File]) -> bool:
        """Take in these modules, unless another version of one is here."""
        files = self.importer.files
        if any(name in files and files[name].digest != file.digest for name, file in modules.items()):
            return False
        files.update({name: file for name, file in modules.items() if name not in files})
        return True


class CodeLoader:
    """Tools from one folder share their modules, and so their state, until one of those files is edited."""

    def __init__(self) -> None:
        self._newest: dict[Path, Package] = {}
        self._lock = threading.Lock()

    def load(self, code: Code) -> tuple[Callable[..., Any], Package]:
        """Runs the code. Keep the package for as long as the function may be called."""
        with self._lock:
            package = self._newest.setdefault(code.path.parent, Package())
            if not package.admit(code.modules):
                (package := Package()).admit(code.modules)
        try:
            function = getattr(import_module(f"{package.importer.name}.{code.module}"), code.function)
        except (Exception, SystemExit) as error:
            raise CardError(_import_failure(error, code)) from error
        if not callable(function):
            raise CardError(Diagnostic("unknown-function", f"`{code.function}` is not a function", code.at, "name one"))
        self._newest[code.path.parent] = package
        return function, package


def _import_failure(error: BaseException, code: Code) -> Diagnostic:
    files = {str(file.path): file for file in code.modules.values()}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
    at = (
        files[frames[-1].filename].line_span(frames[-1].lineno or 1, (frames[-1].colno or 0) + 1) if frames else code.at
    )
    if isinstance(error, SyntaxError) and error.filename in files:
        at = files[error.filename].line_span(error.lineno or 1, error.offset or 1)
    help = "correct the code"
    if isinstance(error, ModuleNotFoundError):
        help = "install the package where cuecard is installed, or put the module beside the file"
    return Diagnostic("python-error", f"`{short_path(code.path)}` failed to load: {cause_of(error)}", at, help)
