"""What a check is, and how `@check` makes one known."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Literal, TypeVar
from weakref import WeakKeyDictionary

from evalsheet.core.records import Json, Verdict
from evalsheet.core.text import as_name
from evalsheet.errors import NoVerdict
from evalsheet.usercode.tracing import Touch

if TYPE_CHECKING:
    from evalsheet.checks.plugins import PlugIns

CheckFunction = Callable[["Context"], bool | Verdict]
F = TypeVar("F", bound=CheckFunction)

SUITE_MODULE = "evalsheet_suite_"  # before the module name of a suite's script
BUILT_IN: dict[str, "Definition"] = {}
# Python runs a module only once, so the checks that importing it registered are kept.
REGISTERED_BY: WeakKeyDictionary[ModuleType, dict[str, "Definition"]] = WeakKeyDictionary()
_collecting: ContextVar[dict[str, "Definition"]] = ContextVar("checks")


class Ungradable(Exception):
    """Raised by a check when the reply lacks what it needs. The check fails, even under `not_`."""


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


@dataclass(frozen=True, slots=True)
class Traits:
    """How a check reads `expected` and the reply, so that other code need not test its name."""

    # What `expected` is: the whole reply, a part found anywhere in it, items split by |, a regex,
    # and so on. It words the failures, and guides `not_` and the audit. If none fits exactly,
    # leave it blank and give a reason in the Verdict.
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
    beside_answer: bool = False  # it reads keys of the whole reply, so --answer does not apply
    example: Callable[[str], object] | None = None  # from `expected`, the least JSON that passes

    @property
    def reads_answer(self) -> bool:
        """Whether, with no field, it is given only the part that --answer names."""
        return not (self.tool_calls or self.beside_answer)

    @property
    def takes_schema(self) -> bool:
        """Whether `expected` is a schema or its file. Then no text is normalised."""
        return self.compares == "schema"


@dataclass(frozen=True, slots=True)
class Definition:
    """A check's function, with what was declared about it."""

    function: CheckFunction
    paid: bool
    validate: Callable[[str], object] | None
    traits: Traits = Traits()
    # Whether the reply has what `not_` forbids, for a check that can fail for other reasons too.
    forbidden: CheckFunction | None = None
    package: str = ""  # of a plug-in's check: the package's name and version


@dataclass
class Registry:
    """The checks of one run, cheapest first. A plug-in's is added when the sheet names it."""

    folder: Path
    checks: dict[str, Definition]
    plug_ins: "PlugIns"
    schemas: dict[str, str] = field(default_factory=dict)  # the text of each schema file in use
    warned: set[str] = field(default_factory=set)  # each `expected` that has drawn a warning
    # The files that the suite's own checks and plug-ins have used. None if it has neither.
    touches: set[Touch] | None = None


@contextmanager
def collecting() -> Iterator[dict[str, Definition]]:
    """Gathers the checks that are registered meanwhile, so that suites never see each other's."""
    found: dict[str, Definition] = {}
    token = _collecting.set(found)
    try:
        yield found
    finally:
        _collecting.reset(token)


def _modules_being_imported() -> Iterator[ModuleType]:
    """Innermost first, up to the suite's script if one is running."""
    frame: FrameType | None = sys._getframe()
    while frame and not (name := frame.f_globals.get("__name__", "")).startswith(SUITE_MODULE):
        if frame.f_code.co_name == "<module>" and name != "__main__" and name in sys.modules:
            yield sys.modules[name]
        frame = frame.f_back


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
        kind, found = as_name(name), _collecting.get({})
        if kind in found and found[kind].function.__module__ == function.__module__:
            raise ValueError(f'two checks are called "{name}". Rename or delete one')
        found[kind] = Definition(function, paid, validate, Traits(metric=metric))
        for module in _modules_being_imported():
            REGISTERED_BY.setdefault(module, {})[kind] = found[kind]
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
    """Like `check`, for the checks that every suite has. Any file of this package may use it."""

    def register(function: F) -> F:
        BUILT_IN[name] = Definition(function, paid, validate, traits, forbidden)
        return function

    return register
