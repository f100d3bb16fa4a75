"""`init`: writes the starter, or a suite for the user's own model, and a CI workflow."""

import csv
import io
import logging
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalsheet.core import git, secrets
from evalsheet.core.files import read_text, shown, write_bytes, write_text
from evalsheet.core.records import Json
from evalsheet.core.starter import FILES, STARTER
from evalsheet.core.text import json_line, listed, quoted
from evalsheet.errors import InputError
from evalsheet.gate.record import RUNS
from evalsheet.models.endpoint import Endpoint, model_endpoint
from evalsheet.models.providers import Provider, Spec, parse_spec, public_url
from evalsheet.settings import FILE, Settings, flag, merge, read_keys
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.tools.ci.changes import SCRIPTS, is_suite
from evalsheet.tools.ci.workflow import plan_workflow
from evalsheet.usercode.environment import of_suite

log = logging.getLogger("evalsheet")

SETTINGS = ("model", "base_url", "api_key_env")
_GATE = "evalsheet run && evalsheet regress"
_IGNORED = ".env\n.evalsheet/\nresults/report.html\nreview.csv\n__pycache__/\n"
_LISTS = (".gitignore", ".gitattributes", ".env.template")  # a project may have these already
_COPIED = (*SCRIPTS, ".gitattributes")
_COLUMNS = ("id", "input", "expected", "assertion_type", "category")
# The last cell is written only for a model whose replies are in the sheet.
_EXAMPLES = (
    ("example-1", "Is the sun a star? Answer yes or no.", "yes", "label", "typical", "Yes"),
    ("example-2", "What is the capital of France?", "Paris", "contains", "typical", "Paris"),
    ("example-3", "What is 12 times 12?", "144", "number", "edge", "144"),
)
_FUNCTION = '''def {name}(prompt: str) -> str:
    """Gets one case's prompt. Returns your application's reply, as text or as a dict."""
    raise NotImplementedError("call your application here")
'''


@dataclass(frozen=True)
class _NewSuite:
    """A suite that is yet to be written, and what to say once it is."""

    files: dict[str, bytes] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    facts: Json = field(default_factory=dict)
    settings: Settings | None = None  # if they are not those of the folder


def initialise(
    folder: Path, flags: Mapping[str, object], with_workflow: bool, install_from: str | None
) -> tuple[Json, list[str]]:
    """Writes the files once all is valid. Gives what `init` prints, as JSON and as lines."""
    if flags:
        suite = _own_suite(folder, flags)
    elif with_workflow and is_suite(folder):
        suite = _NewSuite()
    else:
        if with_workflow:
            _require_no_suite_below(folder)
        suite = _starter(folder)
    workflow = None
    if with_workflow:
        settings = suite.settings or merge(read_keys(folder) if folder.is_dir() else {}, {})
        workflow = plan_workflow(folder, settings, install_from)
    facts = {"files": _write_suite(folder, suite.files) if suite.files else [], **suite.facts}
    if not workflow:
        return facts, suite.lines
    write_text(workflow.path, workflow.text)
    for warning in (*workflow.warnings, *_unignored_keys(folder)):
        log.warning(warning)
    facts |= {"workflow": shown(workflow.path), "codeowners": workflow.codeowners}
    return facts, [*suite.lines, *workflow.lines()]


def _with_lines(existing: bytes, wanted: bytes) -> bytes:
    missing = [line for line in wanted.splitlines() if line not in existing.splitlines()]
    gap = b"\n" if missing and existing and not existing.endswith(b"\n") else b""
    return existing + gap + b"".join(line + b"\n" for line in missing)


def _write_suite(folder: Path, files: dict[str, bytes]) -> list[str]:
    contents = files | {".gitignore": _IGNORED.encode()}
    names = dict.fromkeys([*contents, "tests.xlsx", BASELINE])
    taken = [name for name in names if name not in _LISTS and (folder / name).exists()]
    if taken:
        raise InputError(
            f"{folder} already has {listed(taken)}, and init overwrites nothing. Name a new folder."
        )
    try:
        for name, content in contents.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, _with_lines(path.read_bytes(), content) if path.exists() else content)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder."
        ) from None
    return list(contents)


def _require_no_suite_below(folder: Path) -> None:
    """Refuses to gate a new starter in place of the real suite, as that would stay green."""
    found = (path for depth in ("*/", "*/*/") for path in folder.glob(f"{depth}{FILE}"))
    if below := sorted(path.parent for path in (*found, *folder.glob("*/tests.csv"))):
        raise InputError(
            f"There is no suite here, but there is one in {below[0]}. To gate that one: "
            f"evalsheet init {shlex.quote(str(below[0]))} --ci github"
        )


def _unignored_keys(folder: Path) -> Iterator[str]:
    with suppress(InputError):  # there is no git
        if git.git(folder, "ls-files", "--others", "--exclude-standard", "--", ".env"):
            yield f"git does not ignore {shown(folder / '.env')}. Add it to .gitignore."


def _move_to(folder: Path) -> list[str]:
    return [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]


def _starter(folder: Path) -> _NewSuite:
    lines = ["Wrote a suite. Try it, with no key:", f"  {' && '.join([*_move_to(folder), _GATE])}"]
    return _NewSuite({name: (STARTER / name).read_bytes() for name in FILES}, lines)


# A suite for the user's own model, which has no baseline yet.


def _require_no_secret(values: Mapping[str, str]) -> None:
    """Refuses a value that may be a secret, without quoting it. The settings are committed."""
    for name, value in values.items():
        if "://" in value and public_url(value) != value:
            raise InputError(
                f"{flag(name)}: a URL's query may hold a secret, so init does not write one. "
                f"Leave it out, and add it to {FILE} yourself if it is safe to commit."
            )
        # Many keys would pass for a variable's name, but hardly any is in capitals.
        is_a_key = name == "api_key_env" and value != value.upper() and value not in os.environ
        if is_a_key or secrets.redact(value) != value:
            raise InputError(
                f"{flag(name)} seems to hold a key, and {FILE} is committed. Put the key in a "
                "variable, and name that: --api-key-env MY_KEY."
            )
        if not value.isprintable():
            raise InputError(f"{flag(name)} holds a line break or a hidden character. Retype it.")


def _function(folder: Path, spec: Spec) -> tuple[Spec, dict[str, str]]:
    """The spec as the suite's folder sees it, and a file to fill in if there is none yet."""
    file, _, name = spec.target.rpartition(":")
    if not (file.endswith(".py") and name.isidentifier()):
        raise InputError(f"--model: {spec.name} must be written as python:app.py:answer.")
    places = (folder / file).resolve(), Path(file).resolve()
    path = next(filter(os.path.isfile, places), places[0])
    file = Path(os.path.relpath(path, folder)).as_posix()
    spec = spec._replace(target=f"{file}:{name}")
    if os.path.isfile(path):
        # Only the text is searched, because importing an application may be slow or need keys.
        if not re.search(rf"\b{name}\b|import \*", read_text(path)):
            raise InputError(f"--model: {shown(path)} has no {name}. Name one of its functions.")
        return spec, {}
    if file in _COPIED or not path.is_relative_to(folder):
        raise InputError(f"--model: there is no file {shown(path)}. Name your application's file.")
    return spec, {file: _FUNCTION.format(name=name)}


def _sheet(reply_column: str) -> str:
    if reply_column in _COLUMNS:
        raise InputError(
            f"--model: the column {quoted(reply_column)} is part of the test. Name one for the "
            "replies, as in column:reply."
        )
    header = (*_COLUMNS, reply_column) if reply_column else _COLUMNS
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(r[: len(header)] for r in (header, *_EXAMPLES))
    return "\ufeff" + text.getvalue()  # without this mark, Excel does not read it as UTF-8


def _settings_file(values: Mapping[str, str], provider: Provider) -> Iterator[str]:
    yield "# Any flag can be a key here, and a flag on the command line wins."
    yield from (f"{name} = {json_line(value)}" for name, value in values.items())
    if provider.is_process:
        yield "\n# Its own model calls pass through evalsheet, to be cached, priced and capped."
        yield "relay = true"
    if provider.start_command:
        yield "\n# A local server answers slowly, and makes other requests wait."
        yield "workers = 1\ntimeout = 600"
    yield (
        "\n# A hard new case may fail. It still blocks if it is critical, or if the old version "
        "passes it."
    )
    yield "allow_new_failures = true"
    yield ""
    if provider.kind == "command":
        yield '# watch = ["../app/**"]  # its files; without this, any change needs a new run'
    if provider.kind == "service":
        yield '# control = "https://example.com/ask"  # the deployed service, as the old version'
        yield '# watch = ["../app/**"]  # its files; without this, any change needs a new run'
        yield "# body = '{\"question\": {input}}'  # the JSON to post"
        yield "# header = ['Authorization: Bearer ${APP_TOKEN}']  # from the environment or .env"
    if provider.is_api and not (provider.key_envs or "api_key_env" in values):
        yield '# api_key_env = "MY_KEY"  # the variable that holds the key, if the server needs one'
    if provider.price_id or provider.is_process:
        yield "# budget = 1.00  # the most that one run may spend, in USD"
    if not provider.judge:
        yield '# judge = "anthropic:claude-haiku-5-5"  # grades llm_rubric'


def _env_template(endpoint: Endpoint) -> str:
    if not endpoint.key_envs:
        return (STARTER / ".env.template").read_text(encoding="utf-8")  # a judge may need one
    return (
        "# Copy this file to .env, which git ignores, and fill in the key of your provider.\n"
        f"{endpoint.key_envs[0]}=\n"
    ) + "".join(f"{name}=\n" for name in endpoint.provider.needs)


def _to_do(endpoint: Endpoint, unwritten: Mapping[str, str]) -> Iterator[str]:
    provider, column = endpoint.provider, endpoint.spec.reply_column
    replies = f", each with its reply in the {column} column" if column else ""
    yield f"Replace the example rows in tests.csv with your own cases{replies}."
    if provider.is_api:
        yield "Write your prompt in prompts/v1.txt, with {input} where each case goes."
    yield from (f"Make the function in {file} call your application." for file in unwritten)
    if provider.kind == "command":
        yield "Have the command read stdin and print only its reply. It runs in the suite's folder."
    if provider.kind == "service":
        yield f'Start the service. It is posted {{"prompt": …, "input": …}}: see body in {FILE}.'
    if provider.start_command and endpoint.is_local:
        yield f"Start the server with `{provider.start_command}`, unless it is running."
    if endpoint.key_envs and not any(map(os.environ.get, endpoint.key_envs)):
        signs_in = provider.credential_module and not endpoint.key_env
        other_way = (
            f", or install evalsheet's {provider.name} extra and sign in" if signs_in else ""
        )
        yield f"Copy .env.template to .env and fill in {endpoint.key_envs[0]}{other_way}."
    if unset := [name for name in provider.needs if not os.environ.get(name)]:
        yield f"Set {listed(unset)}, in .env or the environment."


def _next_steps(
    folder: Path, endpoint: Endpoint, model: str, to_do: list[str]
) -> tuple[list[str], Json]:
    # The gate can ask an API's old version, so later runs need no repeats. The baseline's are for
    # a request that has not changed and is asked afresh, as it is in another checkout.
    run, why = "evalsheet run", ""
    if endpoint.provider.is_api:
        run, why = f"{run} --repeat {RUNS}", " (repeats show which cases vary)"
    first = [*_move_to(folder), run, "evalsheet regress --update"]
    steps = [
        *to_do,
        "\n       ".join([f"Make the first baseline{why}, and commit the suite:", *first]),
        f"After each change, see whether it broke a case:\n       {_GATE}",
    ]
    lines = [f"Wrote a suite for {model}. Next:"]
    lines += (f"  {number}. {step}" for number, step in enumerate(steps, 1))
    return lines, {"model": model, "to_do": to_do, "next": first, "gate": _GATE}


def _own_suite(typed: Path, flags: Mapping[str, object]) -> _NewSuite:
    """Validates the flags. It writes nothing and calls nothing."""
    folder, settings = typed.resolve(), merge({}, flags)
    values = {name: getattr(settings, name).strip() for name in SETTINGS if name in flags}
    with of_suite(folder):
        _require_no_secret(values)
        endpoint = model_endpoint(folder, settings)
        spec, provider = parse_spec(settings.model), endpoint.provider
        for name, used in (("base_url", provider.is_api), ("api_key_env", endpoint.key_env)):
            if name in values and not used:
                raise InputError(f"{flag(name)} does nothing for {spec.name}. Leave it out.")
        unwritten: dict[str, str] = {}
        if provider.kind == "function":
            spec, unwritten = _function(folder, spec)
        names_recordings = provider.kind == "replay" and spec.name != provider.name
        if names_recordings and not os.path.isfile((folder / spec.target).resolve()):
            raise InputError(f"--model: there are no recordings at {spec.target}. Use fake.")
        to_do = list(_to_do(endpoint, unwritten))
    values["model"] = spec.name
    instruction = "Answer in as few words as you can.\n\n" if provider.is_api else ""
    texts = {
        "tests.csv": _sheet(spec.reply_column),
        "prompts/v1.txt": instruction + "{input}\n",
        FILE: "\n".join(_settings_file(values, provider)) + "\n",
        ".env.template": _env_template(endpoint),
        **unwritten,
    }
    files = {name: text.encode() for name, text in texts.items()}
    files |= {name: (STARTER / name).read_bytes() for name in _COPIED}
    return _NewSuite(files, *_next_steps(typed, endpoint, spec.name, to_do), merge({}, values))
