"""What a run read, reduced to fingerprints. The gate makes them again to see if results are stale.

Baselines and summaries hold these values, so how they are made is part of those formats.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path

from evalsheet.files import read_text
from evalsheet.models.endpoint import public_url, split_spec
from evalsheet.models.function import locate
from evalsheet.settings import FILE, Settings
from evalsheet.sheets.cases import is_reserved
from evalsheet.sources import code_fingerprint
from evalsheet.suite.inputs import DEFAULT_PROMPT, Inputs
from evalsheet.text import digest, parse_json
from evalsheet.types import Json

_PATHS = ("tests", "prompt", "system", "tools")
_TRACKED = (*_PATHS, "encoding", "extract", "model", "max_tokens", "temperature", "body", "repeat")
_TRACKED_JUDGE = ("judge", "judge_threshold", "judge_max_tokens", "judge_temperature")
_UNTRACKED = ("base_url", "judge_base_url", "header")  # these belong to a machine, not to results
_SAME_AS_DEFAULT = {("prompt", DEFAULT_PROMPT), ("tests", "tests.csv")}


def tracked_settings(folder: Path, settings: Settings) -> Json:
    """The settings that shaped the results and are not defaults, alike on every machine."""
    defaults, tracked = Settings(), {}
    for name in (*_TRACKED, *(_TRACKED_JUDGE if settings.judge else ())):
        value = getattr(settings, name)
        if name in _PATHS and value:
            path = (folder / value).absolute()
            value = (
                path.relative_to(folder) if path.is_relative_to(folder) else Path(value)
            ).as_posix()
        if name in ("model", "judge") and split_spec(value)[0] == "http":
            value = public_url(value)
        if value != getattr(defaults, name) and (name, value) not in _SAME_AS_DEFAULT:
            tracked[name] = value
    return tracked


def test_columns(inputs: Inputs, others: Iterable[str]) -> list[str]:
    """The columns, apart from the reserved ones, whose cells are part of a test."""
    provider, reply_column = split_spec(inputs.settings.model)
    used = {*inputs.prompt.columns, *inputs.system.columns, *others}
    used.discard(reply_column if provider == "column" else "")
    return sorted(name for name in used if name == "category" or not is_reserved(name))


def grading(inputs: Inputs, judge_name: str | None) -> dict[str, str]:
    folder, settings = inputs.folder, inputs.settings
    own = folder / "assertions.py"
    parts = {
        "assertions.py": code_fingerprint(own, [folder]) if own.exists() else "",
        "extract": settings.extract,
    }
    if judge_name:
        prompt = inputs.judge.prompt
        parts["judge"] = judge_name
        parts["judge_threshold"] = str(settings.judge_threshold)
        parts["judge_prompt"] = digest(prompt.template.text) if prompt.is_own else ""
        provider, target = split_spec(settings.judge)
        if provider == "python":
            parts["judge_code"] = _function_code(folder, target)
    schemas = inputs.grader.registry.schemas
    return parts | {name: digest(parse_json(schemas[name])) for name in sorted(schemas)}


def model_files(folder: Path, settings: Settings) -> dict[str, str]:
    found = {}
    for provider, target in map(split_spec, filter(None, (settings.model, settings.judge))):
        if provider == "fake" and (folder / target).is_file():
            found[target] = digest(read_text(folder / target))
        elif provider == "python":
            found[target.rpartition(":")[0]] = _function_code(folder, target)
    return found


def _function_code(folder: Path, target: str) -> str:
    file, _ = locate(folder, target)
    above_packages = [path.parent for path in file.parents if (path / "__init__.py").exists()]
    return code_fingerprint(file, list(dict.fromkeys([file.parent, folder, *above_packages])))


def _settings_file(keys: Json) -> str:
    shaping = (*_TRACKED, *_TRACKED_JUDGE, *_UNTRACKED)
    return digest({name: keys[name] for name in shaping if name in keys})


def _sheet(inputs: Inputs, columns: Sequence[str]) -> dict[str, str]:
    cases = sorted(inputs.cases, key=lambda case: case.id)
    tests = [
        (case.id, "skip")
        if case.skip
        else (
            case.id,
            case.input,
            sorted((check.kind, check.expected, check.field) for check in case.checks),
            case.points,
            case.critical,
            [case.cells.get(column) for column in columns],
        )
        for case in cases
    ]
    provider, target = split_spec(inputs.settings.model)
    column = {"fake": "fake_reply", "column": target}.get(provider, "")
    replies = [(case.id, text) for case in cases if (text := case.cells.get(column, "").strip())]
    return {"tests": digest(tests), "reply column": digest(replies)}


def of_inputs(inputs: Inputs, keys: Json, columns: Sequence[str]) -> dict[str, str]:
    return {
        **_sheet(inputs, columns),
        "prompt": digest([inputs.prompt.text, inputs.system.text, inputs.tools]),
        FILE: _settings_file(keys),
    }
