"""recorded.jsonl: one request and its reply a line, for `fake` or --replay to play back."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from evalsheet.core import hints
from evalsheet.core.files import read_text, shown, write_text
from evalsheet.core.records import Json, Reply, Request
from evalsheet.core.text import digest, json_line, storable
from evalsheet.errors import InputError
from evalsheet.store.exchanges import StoredEnding, split_options, stored_ending, stored_reply
from evalsheet.store.legacy import without_strict
from evalsheet.store.responses import Response
from evalsheet.store.shapes import load, shaped

FORMAT = 2  # it adds the lines of an application's calls. Any other line is still of format 1
_OF_A_PROMPT = 1
_Key = tuple[str, str, int, str, int]  # what makes two lines one request. The repeat is last


class _Line(Struct):
    model: str
    reply: str
    ending: StoredEnding
    prompt: str
    max_tokens: int
    system: str = ""
    schema_and_tools: str = ""
    repeat: int = 0


class _CallLine(Struct):
    model: str
    reply: str
    content_type: str
    route: str
    request: str
    number: int = 0
    repeat: int = 0


class RecordedCall(NamedTuple):
    """One call of an application. `number` counts the equal calls before it in its attempt."""

    model: str
    route: str
    request: str  # its fingerprint
    number: int
    repeat: int
    response: Response


class Recordings:
    """A file of recordings, in which to look up the reply to a request."""

    def __init__(self, path: Path) -> None:
        self._lines = _read(path)

    def find(self, request: Request) -> tuple[str, Reply] | None:
        """The model that was recorded, and its reply. A missing repeat falls back to the first."""
        found = self._find(request)
        if not found and (earlier_tools := without_strict(request.tools)) != list(request.tools):
            found = self._find(replace(request, tools=earlier_tools))
        return found

    def response(self, request: str, number: int, repeat: int) -> Response | None:
        """The response to an application's call. A missing repeat falls back to the first."""
        keys = (_key({"request": request, "number": number, "repeat": n}) for n in (repeat, 0))
        line = next(filter(None, map(self._lines.get, keys)), None)
        return Response(line["content_type"], line["reply"]) if line else None

    def _find(self, request: Request) -> tuple[str, Reply] | None:
        fields = _request_fields(request)
        key = _key(fields)
        line = self._lines.get(key) or self._lines.get((*key[:-1], 0))
        if line is None or fields["temperature"] not in (None, line.get("temperature")):
            return None
        return line["model"], stored_reply(line["reply"], line["ending"])


def record(
    path: Path, exchanges: Iterable[tuple[str, Request, Reply]], calls: Iterable[RecordedCall] = ()
) -> None:
    """Merges each (model, request, reply) and call into the file, in an order that is fixed."""
    recordings = {}
    for model, route, fingerprint, number, repeat, response in calls:
        line: Json = {"format": FORMAT, "model": model, "reply": response.body}
        line |= {"content_type": response.content_type, "route": route, "request": fingerprint}
        line |= {name: n for name, n in (("number", number), ("repeat", repeat)) if n}
        recordings[_key(line)] = line
    for model, request, reply in exchanges:
        line = {"format": _OF_A_PROMPT, "model": model, "reply": reply.actual}
        line |= {"ending": stored_ending(reply), **_request_fields(request)}
        recordings[_key(line)] = line
    # A request's older repeats are dropped too, or they would pass for samples of the new model.
    renewed = {key[:-1] for key in recordings}
    recordings |= {k: old for k, old in _read(path).items() if k[:-1] not in renewed}
    write_text(path, (json_line(recordings[key]) + "\n" for key in sorted(recordings)))


def parse_recordings(content: str, file: str) -> dict[_Key, Json]:
    """The lines of a file's text, by request. Raises InputError, naming a damaged line."""
    recordings = {}
    for number, text in enumerate(content.split("\n"), 1):
        if not text.strip():
            continue
        place = f"{file}, line {number}"
        try:
            line = load(text, FORMAT, place)
            if "\\ud" in text.lower():  # JSON can spell half a surrogate pair
                line = json.loads(storable(json_line(line)))
            shaped(line, _CallLine if "request" in line else _Line)
            recordings[_key(line)] = line
        except (ValueError, RecursionError):
            fault, fix = "is not a recorded reply", "Restore the file from git"
            if text.startswith("<<<<<<< "):
                fault, fix = "is a merge conflict", f"Settle it with `{hints.command('resolve')}`"
            elif text.startswith("version https://git-lfs"):
                fault = "is a Git LFS pointer"
            elif text.startswith("{") and not text.rstrip().endswith("}"):
                fault = "is cut short"
            raise InputError(f"{place} {fault}. {fix}.") from None
    return recordings


def _read(path: Path) -> dict[_Key, Json]:
    return parse_recordings(read_text(path), shown(path)) if path.exists() else {}


def _request_fields(request: Request) -> Json:
    max_tokens, temperature, others = split_options(request)
    extras = [request.schema, list(request.tools), *filter(None, [others])]
    optional = {
        "system": request.system,
        "schema_and_tools": digest(extras) if any(extras) else "",
        "repeat": request.repeat,
    }
    given = {name: value for name, value in optional.items() if value}
    return {"temperature": temperature, "prompt": request.prompt, "max_tokens": max_tokens, **given}


def _key(line: Json) -> _Key:
    if "request" in line:  # no prompt has a negative token limit
        return "", line["request"], -1, str(line.get("number", 0)), line.get("repeat", 0)
    system, extras = line.get("system", ""), line.get("schema_and_tools", "")
    return system, line["prompt"], line["max_tokens"], extras, line.get("repeat", 0)
