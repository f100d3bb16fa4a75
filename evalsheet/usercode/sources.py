"""Reads a user's Python files: what they import, and fingerprints that ignore comments."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from evalsheet.core.files import shown, unreadable
from evalsheet.core.text import digest
from evalsheet.errors import InputError
from evalsheet.usercode.tracing import is_users_file

_IMPORT_BY_NAME = re.compile(rb"import_module|__import__|spec_from_file_location|run_path")
_DYNAMIC_IMPORT = re.compile(rb"sys\.path|addsitedir|" + _IMPORT_BY_NAME.pattern)


@contextmanager
def _deep_code(name: str) -> Iterator[None]:
    """Raises the recursion limit, since each `elif` nests the syntax tree one level deeper."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, 10_000))
    try:
        yield
    except (RecursionError, MemoryError):
        raise InputError(
            f"{name} or what it imports is nested too deeply to read. Split its longest chain "
            "of elif or +."
        ) from None
    finally:
        sys.setrecursionlimit(limit)


def _parse(path: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"), _deep_code(shown(path)):
            return ast.parse(path.read_bytes())
    except OSError as error:
        raise unreadable(path, error) from None
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise InputError(f"{shown(path)}{line} is not valid Python: {error.args[0]}.") from None


def _files_of(name: str, folders: Sequence[Path]) -> list[Path]:
    parts = name.split(".")
    stems = [folder.joinpath(*parts[: n + 1]) for folder in folders for n in range(len(parts))]
    return [
        p for stem in stems for p in (stem.with_suffix(".py"), stem / "__init__.py") if p.is_file()
    ]


def imported_names(tree: ast.Module) -> Iterator[tuple[str, int]]:
    """Each imported name, with the number of dots before it."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield f"{node.module or ''}.{alias.name}".strip("."), node.level


def modules_named(path: Path) -> set[str]:
    """The modules that a file imports by their full names, with the packages that hold them.

    If it uses importlib, any of its strings may be such a name.
    """
    names: set[str] = set()
    with suppress(InputError):
        tree = _parse(path)
        names.update(name for name, dots in imported_names(tree) if not dots)
        if _IMPORT_BY_NAME.search(path.read_bytes()):
            names |= _names_in_strings(tree)
    return {name.rsplit(".", n)[0] for name in names for n in range(name.count(".") + 1)}


def _imported(
    path: Path, tree: ast.Module, roots: Sequence[Path], further: Sequence[Path]
) -> Iterator[Path]:
    for name, dots in imported_names(tree):
        package = name.split(".")[0]
        if package == "evalsheet":
            continue
        if dots:
            yield from _files_of(name, path.parents[dots - 1 : dots])
        elif package in sys.stdlib_module_names:
            yield from _files_of(name, roots)
        else:
            yield from _files_of(name, roots) or _files_of(name, further)


def _trees(
    path: Path, tree: ast.Module, roots: Sequence[Path], further: Sequence[Path]
) -> dict[Path, ast.Module]:
    """`path` and every file that it imports, directly or not, from `roots` or else `further`."""
    trees, queue = {path: tree}, [path]
    for module in queue:
        for found in _imported(module, trees[module], roots, further):
            if found not in trees:
                trees[found] = _parse(found)
                queue.append(found)
    return trees


def _names_in_strings(tree: ast.Module) -> set[str]:
    """The parts of each string that could be a path, or the name of a module."""
    texts = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    paths = (text for text in texts if isinstance(text, str) and len(text) < 200)
    parts = (part for path in paths for part in re.split(r"[/\\]", path))
    return {part for part in parts if re.fullmatch(r"\w[\w .-]*", part, re.ASCII)}


def _named_subfolders(folders: Sequence[Path], names: set[str]) -> list[Path]:
    """`folders`, and those that can be reached from them by joining some of the names."""
    found = list(folders)
    seen = {os.path.realpath(folder) for folder in found}
    for folder in found:
        with suppress(OSError):
            for name in sorted(names.intersection(os.listdir(folder))):
                if os.path.isdir(folder / name) and os.path.realpath(folder / name) not in seen:
                    seen.add(os.path.realpath(folder / name))
                    found.append(folder / name)
    return found


def local_modules(starts: Sequence[Path], roots: Sequence[Path]) -> list[Path]:
    """`starts` and the user's files that they may import. It errs on the side of too many.

    Code that edits sys.path or uses importlib is not run. Every folder and module that its strings
    could name is searched, from its own folder up to the top of the repository.
    """
    trees = {start: _parse(start) for start in starts}
    parents = starts[0].parents
    top = next((n for n, folder in enumerate(parents) if (folder / ".git").exists()), len(parents))
    while True:
        dynamic = {path for path in trees if _DYNAMIC_IMPORT.search(path.read_bytes())}
        further, found = [], set[Path]()
        if dynamic:
            names = {name for tree in trees.values() for name in _names_in_strings(tree)}
            above = [*roots, *parents[: top + 1], *(path.parent for path in trees)]
            further = _named_subfolders(list(dict.fromkeys(above)), names)
        for path, tree in trees.items():
            found.update(_imported(path, tree, roots, ()), _imported(path, tree, further, ()))
            if path in dynamic and _IMPORT_BY_NAME.search(path.read_bytes()):
                for name in _names_in_strings(tree):
                    found.update(_files_of(name.removesuffix(".py"), further))
        new = {p for p in found - trees.keys() if is_users_file(str(p)) and os.access(p, os.R_OK)}
        if not new:
            return list(trees)
        for path in sorted(new):
            trees[path] = ast.Module([], [])
            with suppress(InputError):  # it may never be imported; if it is, that names the fault
                trees[path] = _parse(path)


def _project_folders(path: Path, tree: ast.Module) -> list[Path]:
    """Where an application's code is, when it is reached by sys.path, PYTHONPATH or `pip -e`.

    The real sys.path differs between machines, and a fingerprint must not.
    """
    parents = path.resolve().parents
    top = next((n for n, folder in enumerate(parents) if (folder / ".git").exists()), 1)
    named = [
        constant.value
        for call in ast.walk(tree)
        if isinstance(call, ast.Call) and ast.unparse(call.func).startswith("sys.path.")
        for constant in ast.walk(call)
        if isinstance(constant, ast.Constant) and isinstance(constant.value, str)
    ]
    folders = (above / name for above in parents[: top + 1] for name in ("", "src", *named))
    inside = (folder.resolve() for folder in folders if not (folder / "__init__.py").exists())
    return list(dict.fromkeys(inside))


def _shape(node: object) -> object:
    """The syntax tree without what differs between Python versions, which ast.dump keeps."""
    if isinstance(node, list):
        return [_shape(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant | ast.MatchSingleton):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions add empty pieces
        return ["f", [_shape(part) for part in node.values if getattr(part, "value", 1) != ""]]
    if isinstance(node, ast.AST):  # new versions add fields, which old code leaves empty
        parts = {
            name: _shape(part) for name, part in ast.iter_fields(node) if part and name != "ctx"
        }
        return [type(node).__name__, {name: part for name, part in parts.items() if part}]
    return node


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _found_by_reading(path: Path, roots: Sequence[Path]) -> dict[Path, ast.Module]:
    tree = _parse(path)
    return _trees(path, tree, roots, _project_folders(path, tree))


def covered_files(path: Path, roots: Sequence[Path]) -> set[Path]:
    """The files that `code_fingerprint` takes in."""
    return {found.resolve() for found in _found_by_reading(path, roots)}


def code_fingerprint(path: Path, roots: Sequence[Path]) -> str:
    """The fingerprint of a file and the local modules that it imports, without docstrings."""
    trees = _found_by_reading(path, roots)
    with _deep_code(shown(path)):
        return digest([_shape(module) for module in trees.values()])


def source_fingerprint(source: bytes, *, docstrings: bool) -> str:
    """The fingerprint of one file's source. It is blank for what is not Python."""
    unreadable_code = suppress(SyntaxError, ValueError, InputError)
    with unreadable_code, warnings.catch_warnings(action="ignore"), _deep_code(""):
        tree = ast.parse(source)
        texts = [_shape(node) for node in ast.walk(tree) if docstrings and _is_docstring(node)]
        return digest([_shape(tree), texts])
    return ""
