"""What a check is, and how `@check` makes one known."""

import builtins
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Literal, TypeVar
from weakref import WeakKeyDictionary

from evalsheet.core.records import Json, Verdict
from evalsheet.core.text import as_name
from evalsheet.errors import NoVerdict
from evalsheet.usercode.tracing import Touch


def _no_judge(rubric: str) -> tuple[int, str]:
    raise NoVerdict("there is no judge here: only a check with paid=True has one, during a run")


def _no_embedder(one: str, other: str) -> float:
    raise NoVerdict("there is no embedder here: only `similar` has one, during a run")


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """All that a check is given. `actual` and `expected` are trimmed and NFC-normalised."""

    actual: str
    expected: str
    input: str = ""
    row: Mapping[str, str] = field(default_factory=dict)
    judge: Callable[[str], tuple[int, str]] = _no_judge  # rubric in; score and reason out
    threshold: int = 4
    folder: Path = Path()  # the suite's, for a check that opens one of its files
    tools: Mapping[str, Json] = field(default_factory=dict)  # each offered tool's schema, by name
    _similarity: Callable[[str, str], float] = _no_embedder


CheckFunction = Callable[[Context], bool | Verdict]
F = TypeVar("F", bound=CheckFunction)


@dataclass(frozen=True, slots=True)
class Traits:
    """What a check is, for the code around it. None of that code tests a check's name."""

    # How `expected` relates to the reply. Blank if only the check itself knows.
    compares: Literal[
        "", "whole", "part", "items", "pattern", "number", "date", "json", "schema", "rubric"
    ] = ""
    prompt: str = "rubric"  # which of the judge's prompts a paid check is put in
    embeds: bool = False  # it pays the embedder, and not the judge
    names_source: bool = False  # `expected` is a column or a field, whose text the judge gets
    scores: bool = True  # False for the stand-in of a case that has no check yet
    metric: bool = False  # a reply that it cannot read still counts in the mean, as 0
    classifies: bool = False  # `expected` is one of a few labels, so it gives a confusion matrix
    json_field: bool = False  # a `field` reaches it as JSON, so a string keeps its quotes
    tool_calls: bool = False  # it reads the reply's tool calls
    example: Callable[[str], object] | None = None  # from `expected`, the least JSON that passes
    # A suite's own check of this name has these traits too. Not so for a name that is newer than
    # the first release, which suites may already use for something else.
    inherited: bool = True

    @property
    def takes_schema(self) -> bool:
        """`expected` may name a file. Nothing is normalised, since a schema counts code points."""
        return self.compares == "schema"


@dataclass(frozen=True, slots=True)
class Definition:
    function: CheckFunction
    paid: bool
    validate: Callable[[str], object] | None
    traits: Traits = Traits()
    # Whether the reply has what `not_` forbids, for a check that can fail for other reasons too.
    forbidden: CheckFunction | None = None


@dataclass
class Registry:
    """The checks of one run, cheapest first."""

    folder: Path
    checks: dict[str, Definition] = field(default_factory=dict)
    schemas: dict[str, str] = field(default_factory=dict)  # the text of each schema file in use
    warned: set[str] = field(default_factory=set)  # each `expected` that has drawn a warning
    # The files that the suite's own checks have used. None if it has only the starter's.
    touches: set[Touch] | None = None


class Ungradable(Exception):
    """The reply lacks what the check needs. That fails, even under `not_`."""


BUILT_IN: dict[str, Definition] = {}
_collecting: ContextVar[dict[str, Definition] | None] = ContextVar("checks", default=None)
# Python runs a module only once, so the checks that importing it defines are kept for next time.
_defined_by: WeakKeyDictionary[ModuleType, dict[str, Definition]] = WeakKeyDictionary()
SUITE_MODULE = "evalsheet_suite_"


def _keep(name: str, definition: Definition) -> None:
    """Gives the check to the suite that is loading, and to each module that is being imported."""
    if (found := _collecting.get()) is not None:
        found[name] = definition
    frame: FrameType | None = sys._getframe()
    while frame and not (owner := frame.f_globals.get("__name__", "")).startswith(SUITE_MODULE):
        if frame.f_code.co_name == "<module>" and owner != "__main__" and owner in sys.modules:
            _defined_by.setdefault(sys.modules[owner], {})[name] = definition
        frame = frame.f_back


def _recalling(importer: Callable[..., ModuleType]) -> Callable[..., ModuleType]:
    """An importer that also keeps the checks of a module which has already run."""

    def load(name: str, *args: Any, **keywords: Any) -> ModuleType:
        module = importer(name, *args, **keywords)
        if _defined_by and (found := _collecting.get()) is not None:
            members = (args[2] if len(args) > 2 else keywords.get("fromlist")) or ()
            base = module.__name__ if members else name
            for path in [base, *(f"{base}.{member}" for member in members)]:
                for known, checks in list(_defined_by.items()):
                    if f"{path}.".startswith(f"{known.__name__}.") and (
                        sys.modules.get(known.__name__) is known
                    ):
                        for kind in [kind for kind in checks if kind not in found]:
                            _keep(kind, checks[kind])
        return module

    return load


@contextmanager
def collecting() -> Iterator[dict[str, Definition]]:
    """Gathers the checks that are defined meanwhile, so that suites never see each other's."""
    found: dict[str, Definition] = {}
    token = _collecting.set(found)
    importers = builtins.__import__, importlib.import_module
    builtins.__import__, importlib.import_module = (
        _recalling(importers[0]),
        _recalling(importers[1]),
    )
    try:
        yield found
    finally:
        builtins.__import__, importlib.import_module = importers
        _collecting.reset(token)


def check(
    name: str,
    *,
    paid: bool = False,
    validate: Callable[[str], object] | None = None,
    metric: bool = False,
) -> Callable[[F], F]:
    """Make a function `f(ctx) -> bool | Verdict` the check that the sheet calls `name`.

    A `paid` check may call `ctx.judge`, and runs only while every other check has passed.
    `validate` is given each `expected` cell before the first call, and raises ValueError.
    A `metric` counts every reply that it grades: by its Verdict's value, or else as 1 or 0.
    """
    if not isinstance(name, str):
        raise TypeError('@check needs a name, as in @check("max_words")')

    if not isinstance(metric, bool):
        raise TypeError("metric is True or False. The metric takes the name of the check")

    def register(function: F) -> F:
        earlier = (_collecting.get() or {}).get(as_name(name))
        if earlier and earlier.function.__module__ == function.__module__:
            raise ValueError(f'two checks are called "{name}". Rename or delete one')
        _keep(as_name(name), Definition(function, paid, validate, Traits(metric=metric)))
        return function

    return register


def built_in(
    name: str,
    traits: Traits,
    validate: Callable[[str], object] | None = None,
    forbidden: CheckFunction | None = None,
    *,
    paid: bool = False,
) -> Callable[[F], F]:
    """Like `check`, for the checks that every suite has."""

    def register(function: F) -> F:
        BUILT_IN[name] = Definition(function, paid, validate, traits, forbidden)
        return function

    return register
