"""Builds a run's registry from assertions.py, and reads the sheet's checks against it."""

import logging
import pkgutil
import re
import sys
import traceback
from dataclasses import replace
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from evalsheet.checks import structure, words
from evalsheet.checks.patterns import matches_anything, pattern, require_a_possible_match
from evalsheet.checks.plugins import PlugIns
from evalsheet.checks.registry import (
    BUILT_IN,
    REGISTERED_BY,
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
from evalsheet.usercode.sources import local_modules, modules_named
from evalsheet.usercode.tracing import Touch, noting_touches

log = logging.getLogger("evalsheet")
# Results list a case's checks in the order of their files, so this order must not change.
# A new file needs no entry: it follows these, by name.
_FIRST_FAMILIES = ("words", "number", "dates", "structure", "retrieval", "tools", "schema", "paid")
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
_imports_of: dict[tuple[bytes, ...], set[str]] = {}  # by a suite's source, the modules it imports


# Building the registry


def load_registry(folder: Path) -> Registry:
    """The starter's checks and the built-in ones, which the suite's own add to or replace.

    Call it, and the checks, inside `environment.of_suite`, where the suite's modules can be found.
    """
    folder = folder.resolve()
    starter = {
        name: replace(definition, traits=_STARTER_TRAITS.get(name, definition.traits))
        for name, definition in _checks_of(STARTER / "assertions.py").items()
    }
    standard = starter | {name: d for name, d in _built_in().items() if name not in starter}
    checks = dict(standard)
    touches: set[Touch] | None = None
    if folder != STARTER and (script := folder / "assertions.py").exists():
        touches = None if read_text(script) == read_text(STARTER / script.name) else set()
        for name, own in _own_checks(script, touches).items():
            checks[name] = _replacing(standard[name], own) if name in standard else own
    for name, corrected in _CORRECTIONS.items():
        if _code(checks[name]) == _code(starter[name]):
            checks[name] = replace(checks[name], function=corrected(checks[name].function))
    plug_ins = PlugIns(is_built_in=lambda kind: _parse_kind(kind).name in standard)
    return Registry(folder, checks, plug_ins, touches=touches)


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


@cache
def _built_in() -> dict[str, Definition]:
    """The `@built_in` checks of every file in this package, cheapest first."""
    files = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    families = [import_module(f"evalsheet.checks.{n}").__name__ for n in (*_FIRST_FAMILIES, *files)]
    return dict(sorted(BUILT_IN.items(), key=lambda c: families.index(c[1].function.__module__)))


def _own_checks(script: Path, touches: set[Touch] | None) -> dict[str, Definition]:
    """The checks that the script registers, and those of the modules that it imports.

    A module that Python has already run registers nothing again, so its checks are recalled if
    the suite's code names it, or if this same code was the first to import it.
    """
    before = set(REGISTERED_BY)
    with noting_touches(touches):
        found = _checks_of(script)
    if modules := [m for m in list(REGISTERED_BY) if sys.modules.get(m.__name__) is m]:
        files = local_modules([script], [script.parent])
        names = _imports_of.setdefault(tuple(map(Path.read_bytes, files)), set())
        names.update(*map(modules_named, files), (m.__name__ for m in modules if m not in before))
        recalled = (REGISTERED_BY[module] for module in modules if module.__name__ in names)
        found = {name: each for checks in recalled for name, each in checks.items()} | found
    if not found:
        log.warning('assertions.py registers no check. Put @check("name") above each one.')
    return found


def _replacing(standard: Definition, own: Definition) -> Definition:
    """A suite's version of a standard check, which is given the same part of the reply."""
    known = standard.traits
    traits = Traits(
        # Other code parses these cells, and the suite's version may spell them in its own way.
        "" if known.compares in ("items", "date") else known.compares,
        metric=own.traits.metric or (known.metric and not standard.paid),
        json_field=known.json_field,
        tool_calls=known.tool_calls,
        beside_answer=known.beside_answer,
        example=known.example,
    )
    return replace(own, traits=traits)


# Reading the sheet's checks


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
    """Takes an assertion_type apart. A check whose own name starts with `not_` is no negation."""
    return Kind(kind, False, ()) if kind in registry.checks else _parse_kind(kind)


def is_paid(registry: Registry, check: Check) -> bool:
    """Whether the check asks a model: the judge or the embedder."""
    definition = registry.checks.get(check.kind)
    return definition is not None and definition.paid


def is_judged(registry: Registry, check: Check) -> bool:
    """Whether the check asks the judge."""
    return is_paid(registry, check) and not registry.checks[check.kind].traits.embeds


def traits_of(registry: Registry, check: Check) -> Traits:
    """The traits of the check, or of the one that it negates."""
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


def _add_plug_in(registry: Registry, kind: str) -> None:
    """Adds the plug-in's check that `kind` names or negates, if there is one."""
    for name in (_parse_kind(kind).name, kind):
        if name in registry.plug_ins.offered:
            registry.touches = set() if registry.touches is None else registry.touches
            with noting_touches(registry.touches):
                registry.checks[name] = registry.plug_ins.load(name)
            return


def read_check(registry: Registry, typed: Check) -> Check:
    """The check in canonical form. Raises BadCheck for one that could not run."""
    kind = typed.kind if typed.kind in registry.checks else as_name(typed.kind)
    if kind and kind_of(registry, kind).name not in registry.checks:
        _add_plug_in(registry, kind)
    name, negated, arguments = kind_of(registry, kind)
    definition = registry.checks.get(name)
    if name == "recall@k" and not arguments:
        raise BadCheck("assertion_type", "put a number in place of K, as in recall@5.")
    if definition is None:
        # A blank cell may be in a title row or a draft, which is no reason to scan for plug-ins.
        names = dict.fromkeys([*registry.checks, *(registry.plug_ins.offered if kind else ())])
        known = [("not_" if negated else "") + n.replace("@k", "@5") for n in names]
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
