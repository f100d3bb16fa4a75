"""The `fake` model, which plays back typed and recorded replies, and the file that holds them."""

import json
from collections.abc import Iterable
from pathlib import Path

from evalsheet.errors import InputError
from evalsheet.files import read_text, require_format, shown, write_text
from evalsheet.models.failures import CallFailed
from evalsheet.models.replies import make_reply
from evalsheet.text import digest, json_line
from evalsheet.types import Json, Reply, Request

FORMAT = 1
_FIELDS = {"model": str, "reply": str, "ending": str, "prompt": str, "max_tokens": int}
_Key = tuple[str, str, int, str, int]


def _request_fields(request: Request) -> Json:
    extras = [request.schema, list(request.tools)]
    optional = {
        "system": request.system,
        "schema_and_tools": digest(extras) if any(extras) else "",
        "repeat": request.repeat,
    }
    given = {name: value for name, value in optional.items() if value}
    return {"prompt": request.prompt, "max_tokens": request.max_tokens, **given}


def _key(line: Json) -> _Key:
    system, extras = str(line.get("system", "")), str(line.get("schema_and_tools", ""))
    return system, line["prompt"], line["max_tokens"], extras, int(line.get("repeat", 0))


def read_recordings(path: Path) -> dict[_Key, Json]:
    recordings = {}
    for number, text in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
        if not text.strip():
            continue
        place = f"{shown(path)}, line {number}"
        try:
            line = json.loads(text)
            require_format(line.get("format"), FORMAT, place)
            if not all(isinstance(line[name], kind) for name, kind in _FIELDS.items()):
                raise ValueError
            recordings[_key(line)] = line
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{place} is not a recorded reply. Restore the file from git."
            ) from None
    return recordings


def record(path: Path, exchanges: Iterable[tuple[str, Request, Reply]]) -> None:
    """Merges (model, request, reply) into the file, in an order that no timing can change."""
    recordings = {}
    for model, request, reply in exchanges:
        line = {"format": FORMAT, "model": model, "reply": reply.text, "ending": reply.ending}
        line |= {"temperature": request.temperature, **_request_fields(request)}
        recordings[_key(line)] = line
    # Repeats that outlived a new recording would be samples of the old model, and excuse its drop.
    renewed = {key[:-1] for key in recordings}
    recordings |= {k: old for k, old in read_recordings(path).items() if k[:-1] not in renewed}
    write_text(path, (json_line(recordings[key]) + "\n" for key in sorted(recordings)))


class FakeModel:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._recordings = read_recordings(path)
        self._played: set[str] = set()

    @property
    def name(self) -> str:
        """The model that was recorded, or `fake` if every reply was typed."""
        return " + ".join(sorted(self._played)) or "fake"

    def __call__(self, request: Request) -> Reply:
        if typed := request.cells.get("fake_reply", "").strip():
            return make_reply(typed)
        key = _key(_request_fields(request))
        line = self._recordings.get(key) or self._recordings.get((*key[:-1], 0))
        if line is None or request.temperature not in (None, line.get("temperature")):
            raise CallFailed(f"{self._path.name} has no reply to this request")
        self._played.add(line["model"])
        return Reply(line["reply"], ending=line["ending"])
