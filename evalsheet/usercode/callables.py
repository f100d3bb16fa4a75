"""A callable's name and source files, and whether those files are the code that is in memory."""

import ast
import inspect
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

from evalsheet.errors import InputError
from evalsheet.usercode.sources import covered_files
from evalsheet.usercode.tracing import Sources, is_users_file

Globals = Mapping[str, Any]


def _file_of(module: Globals) -> str | None:
    """The real path of a module's file. None for a notebook or an interactive prompt."""
    file = module.get("__file__")
    return os.path.realpath(file) if isinstance(file, str) and os.path.isfile(file) else None


def _is_users(module: Globals) -> bool:
    if isinstance(file := module.get("__file__"), str):
        return is_users_file(file)
    return module.get("__name__") not in sys.builtin_module_names


def _with_imports(files: Iterable[str]) -> Sources:
    """These files, and the user's files that their import statements name."""
    roots = [Path(entry).resolve() for entry in sys.path if is_users_file(os.path.abspath(entry))]
    found = {Path(file) for file in files}
    for file in list(found):
        with suppress(InputError):  # `_matches` reports a file that is no longer valid Python
            found |= covered_files(file, [file.parent, *roots])
    return {str(p): p.read_bytes() for p in sorted(found) if is_users_file(str(p))}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _shape(code: CodeType) -> object:
    """The bytecode without line numbers, so that a comment changes nothing."""
    constants = (_shape(c) if isinstance(c, CodeType) else (type(c), c) for c in code.co_consts)
    return code.co_code, code.co_names, code.co_varnames, tuple(constants)


def _functions(module: Globals) -> list[FunctionType]:
    """Its functions and methods. Only `type` is asked, since `isinstance` wakes a lazy proxy."""
    values = list(module.values())
    values += [m for each in values if issubclass(type(each), type) for m in vars(each).values()]
    return [inspect.unwrap(each) for each in values if type(each) is FunctionType]


def _constants(tree: ast.Module) -> dict[str, object]:
    """Each `NAME = literal` at the top of a file that nothing else in the file assigns."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    stores = Counter(name.id for name in names if isinstance(name.ctx, ast.Store))
    return {
        target.id: node.value.value
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
        if isinstance(target, ast.Name) and stores[target.id] == 1 and node.value.value is not None
    }


def _matches(source: bytes, module: Globals, called: object) -> bool:
    """Whether a module's functions and constants are still those that its file defines."""
    if not isinstance(loader := module.get("__loader__"), SourceFileLoader):
        return True  # not imported, or rewritten by an import hook such as pytest's
    try:
        with warnings.catch_warnings(action="ignore"):
            tree, compiled = ast.parse(source), loader.source_to_code(source, loader.path)
    except (SyntaxError, ValueError, RecursionError):
        return False
    shapes = {_shape(code) for code in _nested(compiled)}
    codes = (f.__code__ for f in (called, *_functions(module)) if type(f) is FunctionType)
    constants = ((module.get(name, value), value) for name, value in _constants(tree).items())
    return all(_shape(code) in shapes for code in codes if code.co_filename == loader.path) and all(
        type(now) is type(written) and now == written for now, written in constants
    )


class Inspected:
    """A callable as it was when a run began. `caller` is the globals of the code that passed it."""

    def __init__(self, function: Callable[..., Any], caller: Globals) -> None:
        self.function = inner = function
        while isinstance(inner, partial):
            inner = inner.func
        # Such as `answer`, `Bot.reply` or `lambda`. An argument is left out: it may be a secret.
        name = getattr(inner, "__qualname__", None)
        name = name if isinstance(name, str) else type(inner).__qualname__
        self.name = name.rpartition("<locals>.")[2].strip("<>")

        called = inspect.unwrap(inner if inspect.isroutine(inner) else type(inner).__call__)
        home: Globals = getattr(called, "__globals__", {"__name__": "builtins"})
        # The caller chose a closure's values, a partial's arguments or a method's object.
        origins = [home] if home.get(self.name) is function else [home, caller]
        files = {_file_of(module) for module in origins if _is_users(module)}
        self.sources = _with_imports(filter(None, files))
        loaded = [*(getattr(each, "__dict__", {}) for each in list(sys.modules.values())), *origins]
        modules = {_file_of(module): module for module in loaded if _is_users(module)}
        # The files that were edited after they were imported, or whose module was patched.
        self.unlike_memory = [
            path
            for path, source in self.sources.items()
            if not _matches(source, modules.get(path, {}), called)
        ]
        self.is_in_files = bool(files) and None not in files and not self.unlike_memory
