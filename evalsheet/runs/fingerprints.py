"""What a run read, reduced to fingerprints. The gate makes them again to see if results are stale.

Baselines and summaries hold these values, so how they are made is part of those formats.
"""

import inspect
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from evalsheet.checks.judge import RUBRIC, JudgePrompt
from evalsheet.checks.loading import kind_of
from evalsheet.core.files import read_text
from evalsheet.core.records import Case, Fingerprints, Json
from evalsheet.core.snapshots import ANSWER, PLUG_IN, request_cells
from evalsheet.core.text import digest, digest_of_items, parse_json
from evalsheet.models.adapters.function import locate
from evalsheet.models.providers import parse_spec, public_url
from evalsheet.runs.inputs import DEFAULT_PROMPT, Inputs
from evalsheet.settings import JUDGE, OPTIONS, Settings
from evalsheet.sheet.cases import is_reserved
from evalsheet.usercode.sources import code_fingerprint, source_fingerprint

_PATHS = ("tests", "prompt", "system", "tools", "schema", "replay")
_SAME_AS_DEFAULT = (("prompt", DEFAULT_PROMPT), ("tests", "tests.csv"))


def tracked_settings(folder: Path, settings: Settings) -> Json:
    """The settings that shaped the results and are not defaults, alike on every machine."""
    defaults, tracked = Settings(), {}
    for name, option in OPTIONS.items():
        if not option.tracked or (option.group == JUDGE and not settings.judge):
            continue
        value = getattr(settings, name)
        if name in _PATHS and value:
            path = (folder / value).absolute()
            value = (
                path.relative_to(folder) if path.is_relative_to(folder) else Path(value)
            ).as_posix()
        if name in ("model", "judge") and parse_spec(value).provider.kind == "service":
            value = public_url(value)
        if value != getattr(defaults, name) and (name, value) not in _SAME_AS_DEFAULT:
            tracked[name] = value
    return tracked


def test_columns(inputs: Inputs, others: Iterable[str]) -> list[str]:
    """The columns, apart from the reserved ones, whose cells are part of a test."""
    used = {*inputs.prompt.columns, *inputs.system.columns, *others}
    used.discard(parse_spec(inputs.settings.model).reply_column)
    return sorted(name for name in used if name == "category" or not is_reserved(name))


def _prompts_in_use(inputs: Inputs) -> dict[str, JudgePrompt]:
    known = inputs.grader.registry.checks
    kinds = {check.kind for case in inputs.cases if not case.skip for check in case.checks}
    names = {RUBRIC, *(known[kind].traits.prompt for kind in kinds if kind in known)}
    return {name: prompt for name, prompt in inputs.judge.prompts.items() if name in names}


def grading(inputs: Inputs, judge_name: str | None) -> dict[str, str]:
    """Each part of how replies are graded, with its fingerprint."""
    """The fingerprint or name of each thing that decides how a reply is graded."""
    folder, settings = inputs.folder, inputs.settings
    own = folder / "assertions.py"
    parts = {
        "assertions.py": code_fingerprint(own, [folder]) if own.exists() else "",
        "extract": settings.extract,
    }
    if settings.answer:
        parts[ANSWER] = settings.answer
    if judge_name:
        parts["judge"] = judge_name
        parts["judge_threshold"] = str(settings.judge_threshold)
        for name, prompt in _prompts_in_use(inputs).items():
            part = "judge_prompt" if name == RUBRIC else f"judge_{name}"
            parts[part] = digest(prompt.template.text) if prompt.is_own else ""
        provider, target = parse_spec(settings.judge)
        if provider.kind == "function":
            parts["judge_code"] = _function_code(folder, target)
    schemas = inputs.grader.registry.schemas
    parts |= {name: digest(parse_json(schemas[name])) for name in sorted(schemas)}
    return parts | of_plug_ins(inputs) | inputs.rules.grading


def of_plug_ins(inputs: Inputs) -> dict[str, str]:
    """The version of each plug-in that the suite uses, and its file, which may be edited."""
    registry, parts = inputs.grader.registry, {}
    if plug_ins := {name: each for name, each in registry.checks.items() if each.package}:
        kinds = {check.kind for case in inputs.cases if not case.skip for check in case.checks}
        for name in sorted(plug_ins.keys() & {kind_of(registry, kind).name for kind in kinds}):
            parts[PLUG_IN + name] = plug_ins[name].package
            with suppress(OSError, TypeError):
                source = Path(inspect.getfile(inspect.unwrap(plug_ins[name].function))).read_bytes()
                parts[f"{PLUG_IN}{name}:code"] = source_fingerprint(source, docstrings=False)
    return parts


def model_files(folder: Path, settings: Settings) -> dict[str, str]:
    """By name, a fingerprint of each recording or function that the settings name."""
    found = {}
    if settings.replay and (folder / settings.replay).is_file():
        found[settings.replay] = digest(read_text(folder / settings.replay))
    for provider, target in map(
        parse_spec, filter(None, (settings.model, settings.judge, settings.embedder))
    ):
        if provider.kind == "replay" and (folder / target).is_file():
            found[target] = digest(read_text(folder / target))
        elif provider.kind == "function":
            found[target.rpartition(":")[0]] = _function_code(folder, target)
    return found


def _function_code(folder: Path, target: str) -> str:
    return code_fingerprint(*function_and_roots(folder, target))


def function_and_roots(folder: Path, target: str) -> tuple[Path, list[Path]]:
    """A function's file, and the folders in which its imports are looked for."""
    file, _ = locate(folder, target)
    above_packages = [path.parent for path in file.parents if (path / "__init__.py").exists()]
    return file, list(dict.fromkeys([file.parent, folder, *above_packages]))


def _settings_file(keys: Json) -> str:
    return digest({n: value for n, value in keys.items() if OPTIONS[n].tracked or OPTIONS[n].local})


def of_tests(cases: Iterable[Case], columns: Sequence[str]) -> str:
    """A fingerprint of what these cases ask and demand, in any order."""
    return digest_of_items(
        (case.id, "skip")
        if case.skip
        else (
            case.id,
            case.input,
            sorted((check.kind, check.expected, check.field) for check in case.checks),
            case.points,
            case.critical,
            [case.cells.get(column) for column in columns],
            *filter(None, [request_cells(case, columns)]),
        )
        for case in sorted(cases, key=lambda case: case.id)
    )


def _reply_column(inputs: Inputs) -> str:
    column = parse_spec(inputs.settings.model).reply_column
    cells = ((case.id, case.cells.get(column, "").strip()) for case in inputs.cases)
    return digest(sorted((name, text) for name, text in cells if text))


def of_prompt(inputs: Inputs, tools: Sequence[Json]) -> str:
    """A fingerprint of the templates, tools and schema."""
    return digest(
        [inputs.prompt.source, inputs.system.source, tools, *filter(None, [inputs.schema])]
    )


def of_run(
    inputs: Inputs,
    keys: Json,
    columns: Sequence[str],
    files: dict[str, str],
    graded_by: dict[str, str],
) -> Fingerprints:
    """All the fingerprints that summary.json holds of a run's inputs."""
    return {
        "tests": of_tests(inputs.cases, columns),
        "reply column": _reply_column(inputs),
        "prompt": of_prompt(inputs, inputs.tools),
        "evalsheet.toml": _settings_file(keys),
        "model files": files,
        "grading": graded_by,
    }
