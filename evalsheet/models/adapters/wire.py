"""What the bodies of all three APIs have in common."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from evalsheet.core import params
from evalsheet.core.records import Attachment, Json, Message, Request
from evalsheet.models.replies import is_no_arguments
from evalsheet.models.schemas import fits_strict_mode


def options(request: Request) -> Json:
    """The options that every API names alike, such as the temperature."""
    return {name: value for name, value in request.options.items() if name != "params"}


def with_params(body: Json, request: Request) -> Json:
    """The body with the user's own parameters laid over it."""
    given = request.options.get("params")
    return params.merged(body, given, remove=True) if given else body


def named_schema(request: Request) -> Json:
    """The schema as OpenAI's APIs take it.

    OpenAI refuses strict mode for a schema that does not fit it, such as one left open.
    """
    assert request.schema
    name = "reply" if request.users_schema else "verdict"
    return {"name": name, "schema": request.schema, "strict": fits_strict_mode(request.schema)}


def attached(turn: Message) -> list[Attachment]:
    """The pictures and PDFs. A text file is in the turn's text already."""
    return [file for file in turn.files if not file.is_text]


def base64_of(file: Attachment) -> str:
    """The content of a file that has been read, in base 64."""
    assert file.content is not None
    return base64.b64encode(file.content).decode()


def data_url(file: Attachment) -> str:
    """The same as a data: URL."""
    return f"data:{file.media_type};base64,{base64_of(file)}"


def pdf_fields(file: Attachment) -> Json:
    """A PDF for OpenAI's APIs, under a neutral name: the real one may give the answer away."""
    return {"filename": "document.pdf", "file_data": data_url(file)}


def arguments_text(given: object) -> str:
    """A tool call's arguments as JSON text."""
    if is_no_arguments(given):
        return "{}"
    return given if isinstance(given, str) else json.dumps(given)


def with_call_ids(
    turns: Sequence[Message], calls_in: Callable[[Any], list[Json]], key: str = "id"
) -> Iterator[tuple[Message, Any, list[str]]]:
    """Each turn with its echo, and the ids of the calls that it makes or of the one it answers.

    A call gets an id of ours if the server gave it none of its own, or if it has no echo, as
    from a recording. The id is written into the echo, so that a signature beside it goes back.
    """
    unanswered: list[str] = []
    for position, turn in enumerate(turns):
        echo = json.loads(turn.echo) if turn.echo else None
        if turn.role == "tool":
            yield turn, None, [unanswered.pop(0)]
            continue
        unanswered = []
        calls = calls_in(echo) if echo and turn.tool_calls else [{} for _ in turn.tool_calls]
        for number, call in enumerate(calls):
            if not call.get(key) or call[key] in unanswered:
                call[key] = f"c{position:04}{number:04}"
            unanswered.append(call[key])
        yield turn, echo, list(unanswered)
