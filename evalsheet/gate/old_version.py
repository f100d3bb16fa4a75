"""The version that a run tested, and a plan that asks an older one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from evalsheet.core import git
from evalsheet.core.files import read_text
from evalsheet.core.records import Json
from evalsheet.core.snapshots import Baseline, Results, Version
from evalsheet.core.text import json_line
from evalsheet.errors import InputError
from evalsheet.gate.evidence import NoControl
from evalsheet.gate.reference import Reference
from evalsheet.models.calls import Calls
from evalsheet.models.endpoint import model_endpoint
from evalsheet.models.headers import shapes_reply
from evalsheet.models.providers import parse_spec, public_url
from evalsheet.models.schemas import read_schema
from evalsheet.runs.fingerprints import tracked_settings
from evalsheet.runs.inputs import DEFAULT_PROMPT, Inputs, read_source
from evalsheet.runs.plan import Plan
from evalsheet.runs.requests import Requests
from evalsheet.runs.takes import what_it_takes
from evalsheet.settings import CONTROL, MODEL, OPTIONS, Settings, merge
from evalsheet.sheet.prompt_files import Source, prompt_of, source_of
from evalsheet.sheet.prompts import read_tools

_OF_A_REQUEST = [n for n, o in OPTIONS.items() if o.group == MODEL and o.tracked and n != "model"]
_OF_A_SERVER = ("base_url", "api_key_env")
_OF_A_VERSION = ("model", "prompt", "system", "tools", *_OF_A_REQUEST)


def _request_settings(given: Settings, keys: Json, schema: Json | None) -> Json:
    """A server counts only if evalsheet.toml names it, since a flag belongs to one machine."""
    defaults = Settings()
    values = {name: getattr(given, name) for name in _OF_A_REQUEST}
    settings = {name: value for name, value in values.items() if value != getattr(defaults, name)}
    settings |= {name: public_url(keys[name]) for name in _OF_A_SERVER if name in keys}
    if schema:
        settings["schema"] = json_line(schema)
    if headers := [line for line in keys.get("header", ()) if shapes_reply(line)]:
        settings["header"] = headers
    return settings


def version_of(inputs: Inputs, keys: Json, model: str) -> Version | None:
    """What it takes to ask the model as this run did. None if it makes no calls."""
    if not parse_spec(model).provider.makes_calls:
        return None
    used, filed = (tracked_settings(inputs.folder, s) for s in (inputs.settings, merge(keys, {})))
    flags = [name for name in _OF_A_VERSION if used.get(name) != filed.get(name)]
    settings = _request_settings(inputs.settings, keys, inputs.schema)
    prompts = inputs.prompt.source, inputs.system.source
    return Version(model, *prompts, list(inputs.tools), settings, flags)


def _version_at(reference: Reference, keys: Json, model: str) -> Version:
    given = merge(keys, {})
    with TemporaryDirectory() as scratch:

        def copy(name: str) -> Path:
            if found := reference.copy_of(name, Path(scratch)):
                return found
            raise InputError(f"{reference} has no file {name}.")

        def source(name: str) -> Source:
            def read(other: str) -> str | None:
                found = copy(name) if other == name else reference.copy_of(other, Path(scratch))
                return read_text(found) if found else None

            return source_of(name, read, f"{name} at {reference}")

        prompt = source(given.prompt or DEFAULT_PROMPT)
        system = source(given.system) if given.system else ""
        tools = read_tools(copy(given.tools)) if given.tools else []
        in_file = given.schema and not given.schema.startswith("{")
        schema = read_schema(Path(scratch), copy(given.schema).name if in_file else given.schema)
    return Version(model, prompt, system, tools, _request_settings(given, keys, schema))


def with_old_version(baseline: Baseline, new: Version | None, ref: Reference) -> Baseline:
    """The baseline with what REF's files ask, since it may be older than REF's prompt.

    Its stored version stands if flags had a part in either run, or if those files cannot be read.
    """
    if not ((stored := baseline.version) and new) or not ref.has_suite:
        return baseline
    if (flags := {*stored.flags, *new.flags}) - {"model"}:
        return baseline
    model = stored.model if flags else parse_spec(merge(ref.keys, {}).model).name
    if not (provider := parse_spec(model).provider).makes_calls:
        return baseline
    try:
        found = _version_at(ref, ref.keys, model)
    except InputError as error:
        note = f"{error.problems[0]} So the old version has the baseline's prompt and settings."
        return replace(baseline, cautions=[*baseline.cautions, *[note] * provider.is_api])
    # A change that was committed and then gated against HEAD must not be its own control.
    is_own_control = found == new and ref.commit == git.resolve_commit(ref.folder, "HEAD")
    return baseline if is_own_control else replace(baseline, version=found)


def require_askable(baseline: Baseline, rules: Settings, reference: Reference | None) -> None:
    """Raises NoControl, with the reason, if there is no way to ask the old version."""
    kind = parse_spec(baseline.version.model if baseline.version else baseline.model).provider.kind
    if (
        rules.control
        or (kind in ("function", "command") and reference)
        or (kind == "api" and baseline.version)
    ):
        return
    raise NoControl(
        {
            "api": "this baseline does not hold its prompt (the next `regress --update` adds it)",
            "function": "no --against REF says which commit has its code",
            "command": "no --against REF says which commit has its code",
            "callable": (
                "it was a callable, and no --control python:FILE:FUNCTION with --against REF "
                "says where its code is"
            ),
            "service": "no --control URL says where it is running",
        }.get(kind, "the baseline's replies were not a model's")
    )


def _old_settings(now: Settings, new: Version | None, old: Version, spec: str) -> Settings:
    """The old server is the new one, unless the provider or evalsheet.toml's keys for it differ."""
    was, defaults = merge({}, old.settings), Settings()
    values = {name: getattr(was, name) for name in _OF_A_REQUEST}
    if parse_spec(spec).provider != parse_spec(now.model).provider:
        values |= {name: getattr(defaults, name) for name in (*_OF_A_SERVER, "header")}
    for name in _OF_A_SERVER:
        if name in values or not new or old.settings.get(name) != new.settings.get(name):
            values[name] = getattr(was, name)
    if "header" not in values and new and old.settings.get("header") != new.settings.get("header"):
        values["header"] = [*(line for line in now.header if not shapes_reply(line)), *was.header]
    return replace(now, model=spec, **values)


def control_server(
    folder: Path, now: Settings, results: Results, baseline: Baseline, control: str
) -> str:
    """Where the old version is asked. Blank unless it is the model that the baseline names."""
    old = baseline.version
    if old is None or (control and parse_spec(control).name != old.model):
        return ""
    with suppress(InputError):  # `control_plan` says why it cannot be asked
        return model_endpoint(folder, _old_settings(now, results.version, old, old.model)).server
    return ""


def _prompt_at(folder: Path, inputs: Inputs) -> Source:
    name = inputs.settings.prompt or DEFAULT_PROMPT
    if not (folder / name).exists() and not (inputs.folder / name).exists():
        return inputs.prompt.source
    return read_source(folder, name)


@contextmanager
def control_plan(
    plan: Plan,
    calls: Calls,
    results: Results,
    baseline: Baseline,
    rules: Settings,
    reference: Reference | None,
) -> Iterator[Plan]:
    """`plan`, with the old version for its model. It is graded as the new one is."""
    inputs, old = plan.inputs, baseline.version
    spec = rules.control or (old.model if old else baseline.model)
    home = folder = inputs.folder
    with ExitStack() as held:
        try:
            moved = None
            if reference and parse_spec(spec).provider.is_process:
                then, moved = held.enter_context(reference.checked_out())
                file = (then / parse_spec(spec).target.rpartition(":")[0]).resolve()
                # A control that REF lacks is taken from the working tree.
                if not rules.control or (file.is_relative_to(moved[1]) and file.is_file()):
                    folder = then
            if old is None:
                assert results.version
                old = replace(results.version, prompt=_prompt_at(folder, inputs))
            settings = _old_settings(inputs.settings, results.version, old, spec)
            endpoint = replace(model_endpoint(folder, settings), moved=moved, role=CONTROL)
            if not endpoint.provider.makes_calls:
                raise InputError(f"--control: {spec} gives no fresh replies. Name a live model.")
            prompt, system = (
                prompt_of(source, inputs.table.columns, "its prompt", role)
                for source, role in ((old.prompt, "user"), (old.system, "system"))
            )
            inputs = replace(
                inputs, settings=settings, prompt=prompt, system=system, tools=old.tools
            )
            inputs = replace(inputs, schema=read_schema(folder, settings.schema))
            calls.require_access(endpoint)
            calls.require_key(endpoint)
            takes = what_it_takes(inputs, plan.cases, endpoint, calls)
        except InputError as error:
            if rules.control:
                problems = (text.replace("--model:", "--control:", 1) for text in error.problems)
                where = [f"--control is read as it is at {rules.against}."] * (folder != home)
                raise InputError(*problems, *where) from None
            raise NoControl(f"it cannot be set up ({error.problems[0].rstrip('.')})") from None
        model = calls.open(endpoint, systems=partial(Requests(inputs).systems, plan.cases))
        yield replace(plan, inputs=inputs, model=model, takes=takes)
