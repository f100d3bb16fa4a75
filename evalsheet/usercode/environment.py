"""A suite's `.env`, import path and modules, which last for one run and reach no other."""

import io
import os
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from evalsheet.core import secrets
from evalsheet.core.files import read_text
from evalsheet.usercode.tracing import Sources, is_users_file, watching_imports

# Checks and SDKs read os.environ and sys.modules, which a process has only one of.
_one_run_at_a_time = threading.RLock()
_active: dict[Path, Sources] = {}  # each suite in use, and the files that it has imported


def _is_users(module: ModuleType | None) -> bool:
    """Whether the module is the user's. It reads `__dict__`, which does not load a lazy module."""
    found = getattr(module, "__dict__", {})
    file, folders = found.get("__file__"), getattr(found.get("__path__"), "_path", ())
    places = [file] if isinstance(file, str) else list(folders)
    is_native = isinstance(file, str) and file.endswith((".so", ".pyd"))  # these cannot be reloaded
    return bool(places) and not is_native and all(map(is_users_file, places))


def _shadowed(folder: Path, keep: Collection[str]) -> dict[str, ModuleType]:
    """The user's modules that are already imported under a name which this suite has too."""
    names = {path.name.removesuffix(".py") for path in folder.glob("*")} - {"__main__", "evalsheet"}
    loaded = list(sys.modules.items())
    ours = [(n, m) for n, m in loaded if n.partition(".")[0] in names and _is_users(m)]
    for name, module in ours:
        if os.path.realpath(vars(module).get("__file__") or "") in keep:
            names.discard(name.partition(".")[0])
    return {name: module for name, module in ours if name.partition(".")[0] in names}


def _flush_files_of(module: ModuleType) -> None:
    """Flushes a module's open files, which the garbage collector may close unflushed."""
    for value in list(getattr(module, "__dict__", {}).values()):
        if issubclass(type(value), io.IOBase):
            with suppress(OSError, ValueError):
                value.flush()


def _hides_a_library(folder: Path) -> bool:
    """Whether the suite has a module named like a library, such as `email.py`."""
    libraries = [entry for entry in sys.path if not is_users_file(entry)]
    modules = (*folder.glob("*.py"), *(init.parent for init in folder.glob("*/__init__.py")))
    return any(PathFinder.find_spec(module.stem, libraries) for module in modules)


@contextmanager
def imports_from(folder: Path, keep: Collection[str] = ()) -> Iterator[None]:
    """Imports the suite's modules afresh inside the block, and forgets them afterwards.

    A package that is already imported stays as it is if `keep` has one of its files.
    """
    if folder in _active:
        yield
        return
    path, set_aside = list(sys.path), _shadowed(folder, keep)
    for name in set_aside:
        del sys.modules[name]
    before = set(sys.modules)
    sys.path.insert(len(path) if _hides_a_library(folder) else 0, str(folder))
    loaded = _active[folder] = {}
    try:
        with watching_imports(loaded.__setitem__):
            yield
    finally:
        del _active[folder]
        for name in [n for n in set(sys.modules) - before if _is_users(sys.modules.get(n))]:
            _flush_files_of(sys.modules.pop(name))
        sys.modules.update(set_aside)
        sys.path[:] = path


def imported_by(folder: Path) -> Sources:
    """The user's files that have been imported since the suite's run began."""
    return dict(_active.get(folder, {}))


def _read_dot_env(folder: Path) -> dict[str, str]:
    if not (folder / ".env").is_file():
        return {}
    from dotenv import dotenv_values

    values = dotenv_values(stream=io.StringIO(read_text(folder / ".env")))
    return {name: value for name, value in values.items() if value}


@contextmanager
def of_suite(folder: Path, keep: Collection[str] = ()) -> Iterator[None]:
    """Adds the suite's `.env` and modules to this process. A variable that is already set wins."""
    with _one_run_at_a_time:
        folder = folder.resolve()
        before = dict(os.environ)
        try:
            os.environ.update({k: v for k, v in _read_dot_env(folder).items() if not before.get(k)})
            if not _active:
                secrets.forget()
            secrets.find_in_environment()
            with imports_from(folder, keep):
                yield
        finally:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update({k: v for k, v in before.items() if os.environ.get(k) != v})
