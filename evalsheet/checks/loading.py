"""Builds a run's registry from assertions.py, and reads the sheet's checks against it."""

import logging
import re
import sys
import traceback
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from evalsheet.checks import dates, number, paid, retrieval, schema, structure, tools, words
from evalsheet.checks.patterns import matches_anything, pattern, require_a_possible_match
from evalsheet.checks.registry import (
    BUILT_IN,
    SUITE_MODULE,
    Definition,
    Registry,
    Traits,
    collecting,
)
from evalsheet.core.files import read_text, shown
from evalsheet.core.records import REVIEW, Check
from evalsheet.core.starter import STARTER, edited_scripts_run
from evalsheet.core.text import as_name, nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.sheet.cases import BadCheck
from evalsheet.usercode.tracing import Touch, noting_touches

log = logging.getLogger("evalsheet")
_FAMILIES_BY_COST = [
    m.__name__ for m in (words, number, dates, structure, retrieval, tools, schema, paid)
]
# Suites hold their own copies of the starter's checks, so the traits of those are declared here.
_STARTER_TRAITS = {
    "exact_match": Traits("whole"),
    "contains": Traits("part"),
    "regex": Traits("pattern"),
    "llm_rubric": Traits("rubric"),
}
# For the same reason they are corrected here, in each copy that has not been edited.
_CORRECTIONS = {
    "contains": words.forgiving_typography,
    "max_words": words.minding_unspaced_scripts,
}


def execute(path: Path) -> ModuleType:
    """Runs a file from its source. Bytecode is dated to the second, and could miss an edit."""
    module = ModuleType(SUITE_MODULE + path.stem)
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    if (source := read_text(path)) != read_text(STARTER / path.name):
        edited_scripts_run.add(path)
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _checks_of(path: Path) -> dict[str, Definition]:
    sys.path.insert(0, str(path.parent))  # as for a script: its neighbours come before any library
    try:
        with collecting() as found:
            execute(path)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        place = shown(path) + (f", line {lines[-1]}" if lines else "")
        raise InputError(f"{place} failed to load: {type(error).__name__}: {error}") from None
    finally:
        sys.path.remove(str(path.parent))
    return found


def _code(definition: Definition) -> object:
    code = getattr(definition.function, "__code__", None)
    return code and (code.co_code, code.co_names)


def load_registry(folder: Path) -> Registry:
    """The starter's checks and the built-in ones, which the suite's own add to or replace.

    Call it, and the checks, inside `environment.of_suite`, where the suite's modules can be found.
    """
    folder = folder.resolve()
    starter = _checks_of(STARTER / "assertions.py")
    built_in = sorted(
        BUILT_IN, key=lambda n: _FAMILIES_BY_COST.index(BUILT_IN[n].function.__module__)
    )
    checks = starter | {name: BUILT_IN[name] for name in built_in if name not in starter}
    touches: set[Touch] | None = None
    if folder != STARTER and (script := folder / "assertions.py").exists():
        touches = None if read_text(script) == read_text(STARTER / script.name) else set()
        with noting_touches(touches):
            own = _checks_of(script)
        if not own:
            log.warning('assertions.py registers no check. Put @check("name") above each one.')
        checks |= own
    for name, corrected in _CORRECTIONS.items():
        if _code(checks[name]) == _code(starter[name]):
            checks[name] = replace(checks[name], function=corrected(checks[name].function))
    # A check that replaces another of its name stands for the same thing in the sheet.
    traits = {name: known.traits for name, known in BUILT_IN.items() if known.traits.inherited}
    for name, known in (_STARTER_TRAITS | traits).items():
        is_metric = known.metric or checks[name].traits.metric
        checks[name] = replace(checks[name], traits=replace(known, metric=is_metric))
    return Registry(folder, checks, touches=touches)


class Kind(NamedTuple):
    """An assertion_type taken apart: `not_recall@5` is (`recall@k`, True, (5,))."""

    name: str
    negated: bool
    arguments: tuple[int, ...]


@lru_cache(maxsize=1024)
def _parse_kind(kind: str) -> Kind:
    name = kind.removeprefix("not_")
    if match := re.fullmatch(r"recall@([1-9]\d{0,8})", name):
        return Kind("recall@k", name != kind, (int(match[1]),))
    return Kind(name, name != kind, ())


def kind_of(registry: Registry, kind: str) -> Kind:
    return Kind(kind, False, ()) if kind in registry.checks else _parse_kind(kind)


def is_paid(registry: Registry, check: Check) -> bool:
    definition = registry.checks.get(check.kind)
    return definition is not None and definition.paid


def is_judged(registry: Registry, check: Check) -> bool:
    return is_paid(registry, check) and not registry.checks[check.kind].traits.embeds


def traits_of(registry: Registry, check: Check) -> Traits:
    return registry.checks[kind_of(registry, check.kind).name].traits


def _read_schema_file(registry: Registry, name: str) -> None:
    path = (registry.folder / name.replace("\\", "/")).resolve()
    if not path.is_relative_to(registry.folder):
        raise BadCheck("expected", f"{quoted(name)} is outside the suite. Copy the file into it.")
    try:
        registry.schemas[name] = read_text(path)
    except InputError as error:
        raise BadCheck("expected", str(error)) from None


def _doubt(traits: Traits, expected: str, negated: bool) -> str:
    """Why a valid `expected` may not mean what its author thinks."""
    if traits.compares == "pattern" and matches_anything(expected):
        effect = "fails every reply" if negated else "checks nothing"
        return f"matches anything, so it {effect}. Narrow it."
    if traits.compares == "pattern" and negated and re.fullmatch("/[^/]+/", expected):
        return "forbids that text only between two slashes. If they are JavaScript's, drop them."
    if traits.compares == "items" and words.looks_like_another_list(expected):
        return "is split only at |, and its quotes and brackets count. Write refund|return."
    if traits.compares == "part" and negated and re.search(r"\w\|\w", expected):
        return "forbids only that whole text. For several, use not_contains_any."
    return ""


def read_check(registry: Registry, typed: Check) -> Check:
    """The check in canonical form. Raises BadCheck for one that could not run."""
    kind = typed.kind if typed.kind in registry.checks else as_name(typed.kind)
    name, negated, arguments = kind_of(registry, kind)
    definition = registry.checks.get(name)
    if name == "recall@k" and not arguments:
        raise BadCheck("assertion_type", "put a number in place of K, as in recall@5.")
    if definition is None:
        known = [("not_" if negated else "") + n.replace("@k", "@5") for n in registry.checks]
        hint = suggest(kind, known) or f" Use one of: {', '.join(known)}."
        what = f"{quoted(typed.kind)} is not a check." if kind else "it is blank."
        raise BadCheck("assertion_type", what + hint)
    if negated and definition.paid:
        raise BadCheck(
            "assertion_type", f"{name} cannot be negated. Say what is wrong in an llm_rubric."
        )
    if not definition.traits.scores:
        if negated:
            raise BadCheck("assertion_type", f"{name} checks nothing, so it cannot be negated.")
    elif not typed.expected:
        raise BadCheck(
            "expected",
            f"it is blank, so {kind} would check nothing. Fill it in, give a reason in a "
            f"skip column, or make the assertion_type {REVIEW} to look at the reply first.",
        )
    if typed.field and not structure.FIELD.search(typed.field):
        raise BadCheck("field", f"{quoted(typed.field)} is not a path such as order.id.")
    takes_schema = definition.traits.takes_schema
    value = expected = typed.expected if takes_schema else nfc(typed.expected)
    if takes_schema and expected.lower().endswith(".json"):
        if expected not in registry.schemas:
            _read_schema_file(registry, expected)
        value = registry.schemas[expected]
    if definition.validate:
        try:
            with noting_touches(registry.touches):
                definition.validate(value)
            if definition.validate is pattern:
                require_a_possible_match(value)
        except Exception as error:
            raise BadCheck(
                "expected", f"{quoted(expected)} does not suit {kind}: {error}."
            ) from None
    if expected not in registry.warned and (doubt := _doubt(definition.traits, expected, negated)):
        registry.warned.add(expected)
        log.warning(f"{kind} {quoted(expected)} {doubt}")
    return Check(sys.intern(kind), expected, nfc(typed.field))
