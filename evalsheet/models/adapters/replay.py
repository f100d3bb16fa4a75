"""Replies that already exist: `fake` plays back typed and recorded ones, and `column:` a cell."""

from pathlib import Path

from evalsheet.core.records import Reply, Request
from evalsheet.models.failures import CallFailed
from evalsheet.models.providers import FAKE, TYPED_REPLY
from evalsheet.models.replies import make_reply
from evalsheet.store.recordings import Recordings


class FakeModel:
    """Plays back a typed reply, or else the one that was recorded for the request."""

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


def column_model(request: Request) -> Reply:
    """The reply that is in the case's own row."""
    (reply,) = request.cells.values()
    return make_reply(reply)
