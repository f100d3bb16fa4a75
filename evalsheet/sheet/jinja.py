"""Jinja templates, in a sandbox that also limits their steps and their size."""

import json
import re
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import PurePosixPath
from typing import Any

from jinja2 import DictLoader, StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from evalsheet.core import limits
from evalsheet.core.text import as_name, clip, listed, storable, suggest
from evalsheet.errors import InputError
from evalsheet.sheet.prompts import leak

MAIN = ""  # the name of the prompt's own file, among those that it includes
_FILE = "<prompt>"
_steps: ContextVar[Iterator[int]] = ContextVar("steps")


def _step() -> None:
    if next(_steps.get()) > limits.TEMPLATE_STEPS:
        raise OverflowError(f"it takes over {limits.TEMPLATE_STEPS:,} steps")


def _counted(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _step()
        yield item


def _require_room(size: int) -> None:
    if size > limits.PROMPT_CHARS:
        raise OverflowError("it grows past the limit of 10 million characters")


def _sized(value: Any) -> Any:
    _require_room(len(value) if isinstance(value, str | list | tuple) else 0)
    return value


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


class _Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**"))

    def __init__(self, files: Mapping[str, str]) -> None:
        # Nothing is folded when it is compiled, so that all the work is counted.
        super().__init__(loader=DictLoader(files), undefined=StrictUndefined, optimized=False)
        self.filters |= {"fromjson": json.loads, "_counted": _counted, "_sized": _sized}
        del self.filters["random"], self.globals["lipsum"]  # a request must be the same each time

    def compile(self, source: Any, name: Any = None, *_: Any, **__: Any) -> Any:
        tree = self.parse(source, name)
        for loop in [*tree.find_all(nodes.For)]:
            loop.iter = _through("_counted", loop.iter)
        for assignment in [*tree.find_all(nodes.Assign)]:
            assignment.node = _through("_sized", assignment.node)
        tree.set_environment(self)
        return super().compile(tree, name, f"{_FILE}{name}")

    def call(self, *arguments: Any, **named: Any) -> Any:
        _step()
        return _sized(super().call(*arguments, **named))

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        sizes = [len(v) if isinstance(v, str | list | tuple) else v for v in (left, right)]
        if operator == "*" and isinstance(left, int) != isinstance(right, int):
            _require_room(sizes[0] * sizes[1] if all(type(s) is int for s in sizes) else 0)
        elif operator != "+" and isinstance(left, int) and isinstance(right, int):
            _require_room(1000 * left.bit_length() * (right if operator == "**" else 1))
        return _sized(super().call_binop(context, operator, left, right))


def _place(main: str, name: str | None, line: int | None) -> str:
    file = PurePosixPath(main).parent / name if name else main
    return f"{file}, line {line}" if line else str(file)


@contextmanager
def _syntax_errors(place: str, name: str) -> Iterator[None]:
    try:
        yield
    except TemplateSyntaxError as error:
        said = str(error.message).rstrip(".")
        raise InputError(f"{_place(place, name, error.lineno)}: {said}. Correct it.") from None
    except (RecursionError, SyntaxError, ValueError):
        raise InputError(f"{_place(place, name, None)} is too large to compile.") from None


def with_includes(text: str, read: Callable[[str], str | None], place: str) -> dict[str, str]:
    """By name, a template's text and those of all that it includes. `read` gives a neighbour's."""
    files, unread = {MAIN: text}, [MAIN]
    while unread:
        with _syntax_errors(place, name := unread.pop()):
            tree = _Sandbox({}).parse(files[name])
        kinds = (nodes.Include, nodes.Extends, nodes.Import, nodes.FromImport)
        for node in tree.find_all(kinds):
            here, named = _place(place, name, node.lineno), getattr(node, "template", None)
            if not (isinstance(named, nodes.Const) and isinstance(other := named.value, str)):
                raise InputError(f"{here}: name the file to include in quotes, as 'rules.j2'.")
            if not other or re.search(r"^/|[\\:\0]|(?:^|/)\.(?!/)", other):
                raise InputError(
                    f"{here}: {clip(other)} is hidden, or outside the prompt's folder. Move it."
                )
            if other not in files:
                if (found := read(other)) is not None:
                    files[other] = found
                    unread.append(other)
                elif not getattr(node, "ignore_missing", False):
                    raise InputError(f"{here}: there is no file {other} beside the prompt.")
    return files


class Jinja:
    """A compiled template. Raises InputError for a mistake, or a name that is no column."""

    def __init__(self, files: Mapping[str, str], columns: Collection[str], place: str) -> None:
        self._sandbox, self._place = _Sandbox(files), place
        trees = {}
        for name, text in files.items():
            with _syntax_errors(place, name):
                trees[name] = self._sandbox.parse(text)
                self._sandbox.get_template(name)
        self._variables: dict[str, str] = {}  # each with its column
        if problems := [*dict.fromkeys(self._find_variables(trees, columns))]:
            raise InputError(*problems)
        self.columns = [*dict.fromkeys(self._variables.values())]

    def _find_variables(
        self, trees: Mapping[str, nodes.Template], columns: Collection[str]
    ) -> Iterator[str]:
        """Yields the problems. An included file may use what another one has set."""
        names = [node for tree in trees.values() for node in tree.find_all(nodes.Name)]
        own = {"loop", *(node.name for node in names if node.ctx != "load")}
        own.update(macro.name for tree in trees.values() for macro in tree.find_all(nodes.Macro))
        for file, tree in trees.items():
            undeclared = meta.find_undeclared_variables(tree) | {*columns} & {
                *self._sandbox.globals
            }
            for node in (each for each in tree.find_all(nodes.Name) if each.name in undeclared):
                here, column = _place(self._place, file, node.lineno), as_name(node.name)
                if column in columns and (problem := leak(here, column)):
                    yield problem
                elif column in columns:
                    self._variables[node.name] = column
                elif node.name not in own:
                    hint = (
                        suggest(column, columns) or f" It has: {listed([*filter(None, columns)])}."
                    )
                    yield f"{here}: the sheet has no column {node.name}.{hint}"

    def render(self, cells: Mapping[str, str], case: str) -> str:
        """The text for one case. A cell is only ever a value, and is not rendered again."""
        values = {name: cells[column] for name, column in self._variables.items()}
        parts, size = [], 0
        _steps.set(count())
        try:
            for part in self._sandbox.get_template(MAIN).generate(values):
                _require_room(size := size + len(part))
                parts.append(part)
        except Exception as error:
            frames = [f for f in traceback.extract_tb(error.__traceback__) if _FILE in f.filename]
            here = self._place
            if frames:
                here = _place(here, frames[-1].filename.removeprefix(_FILE), frames[-1].lineno)
            why = clip(str(error), 200) or type(error).__name__
            if isinstance(error, json.JSONDecodeError):
                why = f"fromjson was given text that is not JSON ({error.msg})"
            raise InputError(
                f"{here}, for {case}: {why}. Correct the prompt or the cell."
            ) from None
        return storable("".join(parts))
