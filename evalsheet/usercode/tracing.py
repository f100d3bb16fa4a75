"""Notices which of a user's own files their code imports, reads and writes.

A `python:` model's process loads this file by its path, so it imports no other file of ours.
"""

import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, NamedTuple

Sources = dict[str, bytes]  # each file by its real path, as it was when it was imported
# Python's audit events, and what each does to the path that it names first.
_KINDS = {
    **dict.fromkeys(("open", "os.listdir", "os.scandir"), "read"),
    **dict.fromkeys(("os.rename", "os.remove", "os.mkdir"), "write"),
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork"), "process"),
    "sqlite3.connect": "database",
}
_touches: ContextVar[set["Touch"] | None] = ContextVar("touches", default=None)


class Touch(NamedTuple):
    """One use of a file or folder: read, write or database. A process that starts has no path."""

    kind: str
    path: str = ""
    modified: int = 0  # when it had last been changed


@cache
def _library_folders() -> tuple[str, ...]:
    standard = (os.path.dirname(os.__file__), sysconfig.get_path("stdlib"))
    installed = (*site.getsitepackages(), site.getusersitepackages())
    folders = (*standard, *installed, os.path.dirname(os.path.dirname(__file__)))
    return tuple(os.path.join(folder, "") for folder in folders)


def is_users_file(path: str) -> bool:
    """Whether the path is outside Python, evalsheet and the installed packages."""
    installed = "site-packages" in path or "dist-packages" in path
    return not (installed or os.path.join(path, "").startswith(_library_folders()))


@contextmanager
def watching_imports(on_import: Callable[[str, bytes], None]) -> Iterator[None]:
    """Reports each of the user's files as it is imported, and compiles it from its source.

    Bytecode is dated to the second, so it could miss an edit. The loader is patched because a
    finder would not see `spec_from_file_location`.
    """
    original = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if not is_users_file(loader.path):
            return original(loader, name)
        source = loader.get_data(loader.path)
        on_import(os.path.realpath(loader.path), source)
        return loader.source_to_code(source, loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        SourceFileLoader.get_code = original  # type: ignore[method-assign]


def modified_at(path: str) -> int:
    """When the file last changed, in nanoseconds. 0 if there is no such file."""
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return 0


def _note_touch(touches: set[Touch], event: str, arguments: tuple[Any, ...]) -> None:
    """Adds an audit event, if it is about a file of the user's. Only the hook may call it."""
    if (kind := _KINDS[event]) == "process":
        return touches.add(Touch(kind))
    if "importlib" in sys._getframe(2).f_code.co_filename:  # it lists every folder of sys.path
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        kind = "write"
    for name in arguments[: 2 if event == "os.rename" else 1]:
        with suppress(TypeError, ValueError):  # a descriptor, or a name that will be refused
            text = os.fsdecode("." if name is None else name)
            text = text.removeprefix("file:").partition("?")[0] if kind == "database" else text
            if is_users_file(path := os.path.realpath(text)):
                touches.add(Touch(kind, path, 0 if kind == "write" else modified_at(path)))


@cache  # a hook cannot be removed, so each is added once
def add_audit_hook(current: Callable[[], set[Touch] | None]) -> None:
    """From now on, adds each use of a user's file to the set that `current` gives, if any."""
    # The hook needs these folders, so they are found first. On Python 3.14 sysconfig opens a file
    # while it starts up, and a hook that called it then would re-enter it half built and crash.
    _library_folders()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _KINDS and (touches := current()) is not None:
            _note_touch(touches, event, arguments)

    sys.addaudithook(hook)


@contextmanager
def noting_touches(touches: set[Touch] | None) -> Iterator[None]:
    """Adds to the set each file that this thread uses meanwhile. None pauses that."""
    if touches is not None:
        add_audit_hook(_touches.get)
    token = _touches.set(touches)
    try:
        yield
    finally:
        _touches.reset(token)
