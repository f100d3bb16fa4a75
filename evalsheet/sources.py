"""Fingerprints of a user's Python files that ignore comments and layout."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path

from evalsheet.errors import InputError
from evalsheet.files import read_text, shown
from evalsheet.text import digest


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(read_text(path))
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) else ""
        raise InputError(f"{shown(path)}{line} is not valid Python: {error.args[0]}.") from None


def _imported(path: Path, roots: Sequence[Path]) -> Iterator[Path]:
    for node in ast.walk(_parse(path)):
        if isinstance(node, ast.Import):
            names, folders = [alias.name for alias in node.names], roots
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
            folders = path.parents[node.level - 1 : node.level] if node.level else roots
        else:
            continue
        for parts in (name.split(".") for name in names if name.split(".")[0] != "evalsheet"):
            for folder in folders:
                for length in range(1, len(parts) + 1):
                    stem = folder.joinpath(*parts[:length])
                    yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))


def local_modules(path: Path, roots: Sequence[Path]) -> list[Path]:
    """`path` and every file under `roots` that it imports, directly or not."""
    found = [path]
    for module in found:
        found += [new for new in dict.fromkeys(_imported(module, roots)) if new not in found]
    return found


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


def code_fingerprint(path: Path, roots: Sequence[Path]) -> str:
    return digest([_shape(_parse(module)) for module in local_modules(path, roots)])
