"""Opens the frozen suites in released/, and stands in for the provider that they used."""

import json
from contextlib import contextmanager

import batch_server
from harness import ROOT, Folder
from loopback import Seen

FROZEN = ROOT / "tests/released/format-1"
SECOND = ROOT / "tests/released/format-2"
CHANGES = ("broke", "fixed", "flaky", "removed", "edited", "new", "errors", "grading", "damage")
# Cache keys and batch notes hold the server's URL, so it cannot be a port that differs in each
# test. This host never resolves: HTTP_PROXY sends its requests to the test's own server.
ORIGIN = "http://models.invalid"


class _ProxyHandler(batch_server.Handler):
    def parse_request(self):
        parsed = super().parse_request()
        if parsed:
            self.path = self.path.removeprefix(ORIGIN)
        return parsed


@contextmanager
def provider():
    with batch_server.BatchServer() as server:
        server.RequestHandlerClass, server.url = _ProxyHandler, f"{ORIGIN}/v1"
        yield server


def restore_batches(server):
    """Gives the server the batches that the release sent, as a provider would still have them."""
    for sent in json.loads((FROZEN / "batches-sent.json").read_bytes()):
        items = {name: Seen("", {}, body) for name, body in sent["items"].items()}
        server.add(items, sent["metadata"])


def changes(verdict):
    """The lists of a --json verdict that name a change, if they are not empty."""
    return {name: verdict[name] for name in CHANGES if verdict[name]}


class Thawed(Folder):
    """A copy of a frozen suite, whose model calls reach `server`."""

    def __init__(self, path, server, release=FROZEN):
        super().__init__(path)
        self.env, self._release = {"HTTP_PROXY": server.origin}, release

    def restore(self, name):
        """Copies a suite in. `dot-x` becomes `.x`, and `x.head` becomes `x`: git ignores those."""
        for file in (self._release / name).rglob("*"):
            if file.is_file():
                stored = file.relative_to(self._release / name).as_posix()
                self.write(stored.replace("dot-", ".").removesuffix(".head"), file.read_bytes())
        return self

    def is_as_frozen(self, *names):
        """Whether these files are those of the frozen suite that has this folder's name."""
        frozen = self._release / self.path.name
        return all((self / name).read_bytes() == (frozen / name).read_bytes() for name in names)
