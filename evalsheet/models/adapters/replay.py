"""Replies that already exist: `fake` plays back typed and recorded ones, and `column:` a cell."""

from pathlib import Path

from evalsheet.core.records import Reply, Request
from evalsheet.models.providers import FAKE, TYPED_REPLY
from evalsheet.models.replies import CallFailed, make_reply
from evalsheet.store.recordings import Recordings

# The `fake` model, which plays back typed and recorded replies.


class FakeModel:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._recordings = Recordings(path)
        self._played: set[str] = set()

    @property
    def name(self) -> str:
        """The model that was recorded, or `fake` if every reply was typed."""
        return " + ".join(sorted(self._played)) or FAKE.name

    def __call__(self, request: Request) -> Reply:
        if typed := request.cells.get(TYPED_REPLY, "").strip():
            return make_reply(typed)
        if (found := self._recordings.find(request)) is None:
            raise CallFailed(f"{self._path.name} has no reply to this request")
        self._played.add(found[0])
        return found[1]


# `column:NAME`: replies that already sit in the sheet.


def column_model(request: Request) -> Reply:
    (reply,) = request.cells.values()
    return make_reply(reply)
