"""What `init --model` writes and says: a suite for the user's own task, with no baseline yet."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from evalsheet.core import secrets
from evalsheet.core.files import read_text, shown
from evalsheet.core.starter import STARTER
from evalsheet.core.text import json_line, listed, quoted
from evalsheet.errors import InputError
from evalsheet.gate.record import RUNS
from evalsheet.models.endpoint import Endpoint, model_endpoint
from evalsheet.models.providers import Provider, Spec, parse_spec, public_url
from evalsheet.settings import FILE, Settings, flag, merge
from evalsheet.usercode.environment import of_suite

SETTINGS = ("model", "base_url", "api_key_env")
_COPIED = ("runner.py", "assertions.py", "regress.py", ".gitattributes")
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
class OwnSuite:
    settings: Settings
    files: dict[str, bytes]
    to_do: list[str]
    first: list[str]  # the commands that make the first baseline


def _require_no_secret(values: Mapping[str, str]) -> None:
    """The settings file is committed. No message here quotes the value."""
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
    if provider.start_command:
        yield "\n# A local server answers slowly, and makes other requests wait."
        yield "workers = 1\ntimeout = 600"
    yield (
        "\n# A hard new case may fail. It still blocks if it is critical, or if the old version "
        "passes it."
    )
    yield "allow_new_failures = true"
    yield ""
    if provider.kind == "service":
        yield '# control = "https://example.com/ask"  # the deployed service, as the old version'
        yield '# watch = ["../app/**"]  # its files; without this, any change needs a new run'
        yield "# body = '{\"question\": {input}}'  # the JSON to post"
        yield "# header = ['Authorization: Bearer ${APP_TOKEN}']  # from the environment or .env"
    if provider.is_api and not (provider.key_envs or "api_key_env" in values):
        yield '# api_key_env = "MY_KEY"  # the variable that holds the key, if the server needs one'
    if provider.is_api and provider.price_id:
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


def plan_suite(folder: Path, flags: Mapping[str, object]) -> OwnSuite:
    """Validates the flags. It writes nothing and calls nothing."""
    folder, settings = folder.resolve(), merge({}, flags)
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
    # The gate can ask an API's old version, so later runs need no repeats. The baseline's are for
    # a request that has not changed and is asked afresh, as it is in another checkout.
    run = f"evalsheet run --repeat {RUNS}" if provider.is_api else "evalsheet run"
    return OwnSuite(merge({}, values), files, to_do, [run, "evalsheet regress --update"])
