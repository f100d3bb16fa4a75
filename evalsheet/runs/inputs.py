"""Everything that a run reads, loaded and validated before the first call."""

import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from evalsheet.checks.evidence import read_evidence
from evalsheet.checks.grading import Grader
from evalsheet.checks.judge import RubricJudge
from evalsheet.checks.loading import load_registry, read_check, traits_of
from evalsheet.checks.patterns import pattern
from evalsheet.checks.registry import Registry
from evalsheet.checks.tools import unknown_tool
from evalsheet.core.files import read_text, shown
from evalsheet.core.records import Case, Check, Json, Rules
from evalsheet.core.snapshots import Snapshot
from evalsheet.core.text import listed, quoted
from evalsheet.errors import InputError, Problems
from evalsheet.models.providers import parse_spec
from evalsheet.models.schemas import read_schema
from evalsheet.settings import Settings
from evalsheet.sheet.cases import REQUIRED, BadCheck, CaseReader, find_sheet, require_columns
from evalsheet.sheet.damage import Damage, find_damage
from evalsheet.sheet.prompt_files import Prompt, Source, prompt_of, source_of
from evalsheet.sheet.prompts import read_tools
from evalsheet.sheet.request_columns import read_attachment
from evalsheet.sheet.table import Table, read_table

log = logging.getLogger("evalsheet")
DEFAULT_PROMPT = "prompts/v1.txt"
_USUAL_FILES = (
    *("tests.csv", "tests.xlsx", DEFAULT_PROMPT, "evalsheet.toml", ".env"),
    *("runner.py", "assertions.py", "regress.py"),
    *("baseline.json", "calibrations.json", "labels.csv", "reviewed.jsonl"),
)


@dataclass(frozen=True)
class Inputs:
    """A suite's files, loaded."""

    folder: Path
    settings: Settings
    sheet: Path
    table: Table
    cases: Sequence[Case]
    prompt: Prompt
    system: Prompt
    tools: Sequence[Json]
    grader: Grader
    judge: RubricJudge
    schema: Json | None
    rules: Rules


def read_source(folder: Path, name: str) -> Source:
    """What a prompt file of the suite in this folder holds. Raises InputError."""

    def read(other: str) -> str | None:
        return read_text(folder / other) if other == name or (folder / other).is_file() else None

    return source_of(name, read, shown(folder / name))


def _read_prompt(folder: Path, name: str, columns: Collection[str], role: str) -> Prompt:
    source, path = read_source(folder, name), folder / name
    return prompt_of(source, columns, shown(path), role, read_text(path))


def _prompt(folder: Path, settings: Settings, columns: Collection[str]) -> Prompt:
    if not settings.prompt and not (path := folder / DEFAULT_PROMPT).exists():
        if parse_spec(settings.model).provider.kind not in ("api", "replay"):
            return prompt_of("{input}", columns, DEFAULT_PROMPT)
        raise InputError(
            f"There is no {shown(path)}. Write your prompt there, with {{input}} where each case "
            "goes, or name another file with --prompt."
        )
    return _read_prompt(folder, settings.prompt or DEFAULT_PROMPT, columns, "user")


def _check_extract(text: str) -> None:
    try:
        groups = pattern(text).groups
    except ValueError as error:
        raise InputError(f"--extract: {quoted(text)} is not a regex: {error}.") from None
    if not groups:
        raise InputError(f"--extract: {quoted(text)} has no group. Put ( ) round the answer.")


def _read_check(registry: Registry, tools: Collection[str], typed: Check) -> Check:
    check = read_check(registry, typed)
    if tools and (traits := traits_of(registry, check)).tool_calls:
        with suppress(ValueError):  # the suite's own tool_call may be written in another way
            if problem := unknown_tool(traits, check.expected, tools):
                raise BadCheck("expected", problem)
    return check


def load_inputs(
    folder: Path, settings: Settings, problems: Problems, table: Table | None = None
) -> Inputs:
    """Loads a suite. Adds what is wrong to `problems`, and raises them all if it cannot go on.

    A `table` stands in for the sheet.
    """
    try:
        sheet = find_sheet(folder, table.name if table else settings.tests)
        table = table or read_table(sheet, REQUIRED, settings.encoding)
        require_columns(table)
        registry = load_registry(folder)
        judge = RubricJudge(folder, settings)
    except InputError as error:
        raise InputError(*problems, *error.problems) from None

    tools: list[Json] = []
    with problems:
        tools = read_tools(folder / settings.tools) if settings.tools else []
    schema = None
    with problems:
        schema = read_schema(folder, settings.schema)
    read_cell = partial(_read_check, registry, [tool["name"] for tool in tools])
    reader = CaseReader(table, read_cell, cache(partial(read_attachment, folder)))
    cases = reader.read()
    problems += reader.problems
    prompt = system = prompt_of("", (), "", "system")
    with problems:
        prompt = _prompt(folder, settings, table.columns)
        if settings.system:
            system = _read_prompt(folder, settings.system, table.columns, "system")
        if not system.columns:
            prompt.require_a_column()
    with problems:
        if settings.extract:
            _check_extract(settings.extract)
    blank = [case.id for case in cases if not (case.skip or case.input.strip() or case.files)]
    if blank and "input" in prompt.columns:
        log.warning(f"{table.name}: the input is blank in {listed(blank)}.")
    parameters = {tool["name"]: tool["parameters"] for tool in tools}
    grader = Grader(
        registry, settings.extract, settings.judge_threshold, parameters, settings.all_checks
    )
    grader.answer = settings.answer
    grader.columns_read |= read_evidence(registry, table, cases, problems)
    if reader.rules.read_category:
        grader.columns_read.add("category")
    parts = (prompt, system, tools, grader, judge, schema, reader.rules)
    return Inputs(folder, settings, sheet, table, cases, *parts)


def damage_since(baseline: Snapshot, cases: Sequence[Case]) -> list[Damage]:
    """The cells that a spreadsheet has rewritten since the baseline was accepted."""
    model = parse_spec(baseline.model)
    return find_damage(baseline, cases, model.target if model.provider.kind == "column" else "")


def files_of(folder: Path, values: Mapping[str, object]) -> list[Path]:
    """The files of a suite with these settings, present or not. No other output may replace one."""
    named = (
        values.get(name) for name in ("tests", "prompt", "system", "tools", "schema", "replay")
    )
    names = [*_USUAL_FILES, *(name for name in named if isinstance(name, str) and name)]
    return [*(folder / name for name in names), *folder.glob("prompts/judge_*.txt")]
