"""Whether the model can be given all that the suite would send it."""

import logging
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from evalsheet.core.records import (
    AFTER,
    HISTORY,
    TOOL_RESULTS,
    Case,
)
from evalsheet.core.text import listed, suggest
from evalsheet.errors import InputError
from evalsheet.models.calls import Calls
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.prices import output_limit
from evalsheet.runs.inputs import Inputs
from evalsheet.runs.requests import Requests
from evalsheet.settings import JUDGE, MODEL, Settings, flag
from evalsheet.sheet.prompts import leak
from evalsheet.usercode.calling import MESSAGES_FIRST

log = logging.getLogger("evalsheet")


# The settings that only some kinds of model use. A replay looks its replies up by them.
_USED_BY = {
    **dict.fromkeys(("max_tokens", "temperature", "param", "params", "schema"), ("api", "replay")),
    "header": ("api", "service"),
    "body": ("service", "command"),
}


class Takes(NamedTuple):
    """What a model is given apart from the prompt."""

    columns: Sequence[str] = ()
    extras: Collection[str] = ()  # an application's: system, messages, files or conversation


def _rows(cases: Iterator[Case]) -> str:
    return listed([f"{case.id} (row {case.row})" for case in cases], 5)


def _for_an_application(
    inputs: Inputs, cases: Sequence[Case], endpoint: Endpoint, takes: Takes
) -> Iterator[str]:
    settings, name, extras = inputs.settings, endpoint.name, set(takes.extras)
    is_function = endpoint.provider.is_python
    if settings.tools or (settings.system and not extras & {"system", "messages"}):
        yield f"{name} would never get --system or --tools. Remove them."
    if (
        settings.record
        and not (settings.relay and endpoint.provider.is_process)
        and set(takes.columns) - {"input"}
    ):
        yield f"--record cannot replay {name}, which takes other columns."
    fix = "Give the function a parameter named {}" if is_function else "Put {{{}}} in --body"
    if "messages" not in extras:
        remembers = "conversation" in extras
        if rows := _rows(c for c in cases if c.history or (c.follows and not remembers)):
            yield f"{name} would never get the earlier turns of {rows}. {fix.format('messages')}."
    carrier = "files" if is_function else "messages"
    if carrier not in extras and (rows := _rows(c for c in cases if _binary_types(c))):
        yield f"{name} would never get the images or PDFs of {rows}. {fix.format(carrier)}."


def _binary_types(case: Case) -> set[str]:
    return {file.media_type for file in case.files if not file.is_text}


def _tool_problems(inputs: Inputs, cases: Sequence[Case]) -> Iterator[str]:
    offered = [tool["name"] for tool in inputs.tools]
    for case in (case for case in cases if case.tool_results is not None):
        place = inputs.table.place(case.row, TOOL_RESULTS)
        if not inputs.settings.tools:
            yield f"{place}: the model is offered no tools. Name their file with --tools."
            return
        for name in case.tool_results or ():
            if offered and name not in offered:
                hint = suggest(name, offered) or f" It has: {listed(offered)}."
                yield f"{place}: {inputs.settings.tools} has no tool {name}.{hint}"


def what_it_takes(inputs: Inputs, cases: Sequence[Case], endpoint: Endpoint, calls: Calls) -> Takes:
    """What the model is given apart from the prompt.

    Raises InputError if some of what these cases send would not reach the model.
    """
    columns, provider = inputs.table.columns, endpoint.provider
    named: dict[str, bool] = {}  # each column that the model asks for, and whether it must exist
    extras: Collection[str] = ()
    if reply_column := endpoint.spec.reply_column:
        named = {reply_column: provider.kind == "column"}
    elif provider.is_python:
        named = dict(calls.keywords_of(endpoint))
        extras = [name for name in ("messages", "files") if name in named and name not in columns]
        named = {name: required for name, required in named.items() if name not in extras}
        # In a suite without conversations, the first argument is the prompt whatever its name.
        if MESSAGES_FIRST in named and {AFTER, HISTORY} & {*columns}:
            extras = [*extras, "messages", "conversation"]
    elif provider.kind == "service" or (provider.kind == "command" and endpoint.body):
        from evalsheet.models.adapters.service import Body

        body = Body(endpoint.body, columns)
        named, extras = dict.fromkeys(body.columns, True), body.extras
    takes = Takes([name for name in named if name in columns], extras)
    problems = [problem for name in named if (problem := leak(endpoint.name, name))]
    problems += [
        f"{endpoint.name} needs a column {name}, which the sheet lacks.{suggest(name, columns)}"
        for name, required in named.items()
        if required and name not in columns
    ]
    before = Requests(inputs).parts_before(cases)
    if provider.is_application and "messages" not in extras and before - {*extras}:
        fix = (
            "Give it a parameter named messages"
            if provider.is_python
            else "Put {messages} in --body"
        )
        problems.append(f"{endpoint.name} would get only the prompt's last message. {fix}.")
    if provider.is_application:
        problems += _for_an_application(inputs, cases, endpoint, takes)
    if endpoint.role == MODEL:
        problems += _tool_problems(inputs, cases)
    with_pdfs = (case for case in cases if "application/pdf" in _binary_types(case))
    if not provider.pdf_part and (rows := _rows(with_pdfs)):
        problems.append(f"{endpoint.name} takes no PDF. Give {rows} its text, or images of it.")
    if provider.kind == "column" and inputs.settings.record:
        problems.append("--record: the replies of a column are in the sheet already.")
    if problems:
        raise InputError(*problems)
    return takes


def check_settings(settings: Settings, endpoint: Endpoint) -> None:
    """Warns of settings that this model ignores, and refuses a budget that cannot be kept."""
    for name, kinds in _USED_BY.items():
        if name in settings.given and endpoint.provider.kind not in kinds:
            named = flag("param" if name == "params" else name)
            log.warning(f"{named} does not apply to {endpoint.name}.")
    if settings.relay and endpoint.provider.is_application:
        if not endpoint.provider.is_process:
            raise InputError(
                f"--relay cannot reach into {endpoint.name}, which evalsheet does not start. "
                "Name it as python:FILE:FUNCTION or exec:COMMAND, or pass --no-relay."
            )
        if settings.cluster:
            raise InputError(
                "The relay is on this machine only. Drop --cluster, or pass --no-relay."
            )
    limits = (output_limit(settings.request_options(role)) for role in (MODEL, JUDGE))
    if settings.budget is not None and None in limits:
        raise InputError("--budget needs a limit on a reply's tokens, and a parameter removes it.")
