"""What the judge is shown beside a reply: the cells that a rubric names, and a source."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator

from evalsheet.checks.judge import FILES_AS_SOURCE, RUBRIC, fenced
from evalsheet.checks.loading import traits_of
from evalsheet.checks.readings import is_blank
from evalsheet.checks.registry import Registry, Traits, Ungradable
from evalsheet.checks.structure import select_field
from evalsheet.core.records import FILES, Case, Check
from evalsheet.core.text import as_name, listed, quoted, suggest
from evalsheet.sheet.cases import is_reserved
from evalsheet.sheet.table import Table

log = logging.getLogger("evalsheet")
_NAME = re.compile(r"(?<!\{)\{([^{}\n]{1,200})\}")


def _cell(case: Case, column: str) -> str:
    """The latest turn's cell that is filled in, since a later turn need not repeat it."""
    cells = (turn.cells.get(column, "").strip() for turn in reversed(case.turns))
    return next(filter(None, cells), "")


def _can_be_shown(name: str, columns: Collection[str]) -> bool:
    return bool(name) and name in columns and (name == "category" or not is_reserved(name))


def _names_in(check: Check, traits: Traits) -> list[str]:
    if traits.names_source:
        return [as_name(check.expected)]
    return [*map(as_name, _NAME.findall(check.expected))] if traits.compares == "rubric" else []


def columns_shown(check: Check, traits: Traits, columns: Collection[str]) -> list[str]:
    """The columns whose cells this check shows the judge."""
    return [name for name in _names_in(check, traits) if _can_be_shown(name, columns)]


def for_the_judge(case: Case, traits: Traits, reply: str, text: str) -> str:
    """The rubric with its cells filled in, or the source that it names. Raises Ungradable."""
    if traits.names_source:
        if as_name(text) == FILES:
            return FILES_AS_SOURCE
        if as_name(text) in case.cells:
            return _cell(case, as_name(text))
        try:
            source = select_field(reply, text, as_json=False).strip()
        except Ungradable as lack:
            raise Ungradable(f"{text} is no column, and as a field of the reply: {lack}") from None
        if is_blank(source):
            raise Ungradable(f"the reply's {text} is empty, so nothing supports it")
        return source
    names = columns_shown(Check("", text), traits, case.cells)
    shown = fenced({name: _cell(case, name) for name in names}) if names else {}
    return _NAME.sub(lambda found: shown.get(as_name(found[1]), found[0]), text)


def _source_problem(case: Case, check: Check, columns: Collection[str]) -> str:
    name = as_name(check.expected)
    if name == FILES:
        return "" if case.all_files else f"its source is {FILES}, which names no file. Fill it in."
    if name in columns:
        if name != "input" and not _can_be_shown(name, columns):
            return f"{name} cannot be a source. Name a column of your own, such as context."
        blank = is_blank(_cell(case, name))
        return f"its source, the column {name}, is blank. Fill it in." if blank else ""
    if re.fullmatch(r"[\w.\[\]-]+", check.expected) and (check.field or not suggest(name, columns)):
        return ""
    return (
        f"{quoted(check.expected)} is not a column.{suggest(name, columns)} Name the column that "
        "holds the source, or a field of a JSON reply."
    )


def _paid(registry: Registry, cases: Iterable[Case]) -> Iterator[tuple[Case, Check, Traits]]:
    kinds = {name for name, known in registry.checks.items() if known.paid}
    for case in cases:
        for check in () if case.skip or case.is_for_review else case.checks:
            if check.kind in kinds:
                yield case, check, traits_of(registry, check)


def _problem(case: Case, check: Check, traits: Traits, columns: Collection[str]) -> str:
    if traits.names_source:
        return _source_problem(case, check, columns)
    named = traits.prompt != RUBRIC and _NAME.fullmatch(check.expected)
    if named and _can_be_shown(as_name(named[1]), columns):
        return f"{named[0]} would not be filled in. Put the answer itself in expected."
    return ""


def read_evidence(
    registry: Registry, table: Table, cases: Iterable[Case], problems: list[str]
) -> set[str]:
    """The columns that the judge is shown. Adds what is wrong to `problems`.

    A name with no column counts too, so that the gate sees a column that was renamed or deleted.
    """
    named: set[str] = set()
    in_rubrics: dict[str, bool] = {}  # whether any case that shows the column has filled it in
    for case, check, traits in _paid(registry, cases):
        named.update(names := _names_in(check, traits))
        if problem := _problem(case, check, traits, table.columns):
            of = f" (of the rule {check.rule.id})" if check.rule else ""
            problems.append(f"{table.name}, row {case.row}, {check.kind}{of}: {problem}")
        for name in () if traits.names_source else names:
            in_rubrics[name] = in_rubrics.get(name) or bool(_cell(case, name))
    own = [name for name in table.columns if _can_be_shown(name, table.columns)]
    for name, is_filled in sorted(in_rubrics.items()):
        if name in own and not is_filled:
            log.warning(
                f"{table.name}: {{{name}}} in a rubric shows the judge nothing. "
                f"Fill in {name} in each case's own row."
            )
        elif name not in table.columns and (hint := suggest(name, own)):
            log.warning(f"{table.name}: {{{name}}} in a rubric names no column.{hint}")
    # The files are part of each test already, by their content.
    return {name for name in named - {FILES} if name in table.columns or name.isidentifier()}


def unseen_columns(
    registry: Registry, cases: Iterable[Case], sent: Collection[str]
) -> Iterator[str]:
    """Advice on each column that the model is sent, and a rubric's judge is not shown."""
    blind: dict[str, dict[str, None]] = {}
    for case, check, traits in _paid(registry, cases):
        if traits.compares == "rubric":
            for name in set(sent).difference(columns_shown(check, traits, case.cells)):
                if _can_be_shown(name, case.cells) and _cell(case, name):
                    blind.setdefault(name, {})[check.rule.id if check.rule else case.id] = None
    for name, ids in sorted(blind.items()):
        yield (
            f"The prompt uses the column {name}, and the judge cannot see it in {listed([*ids])}. "
            f"If the rubric depends on it, write {{{name}}} in the rubric."
        )
