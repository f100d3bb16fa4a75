"""The gate's fresh samples, kept in the cache so that none is paid for twice."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from evalsheet.core.files import write_text
from evalsheet.core.records import Check, Json, Run
from evalsheet.core.text import digest
from evalsheet.errors import NoVerdict
from evalsheet.store.cache import Store

FORMAT = 2
_PREFIX = f"sample {FORMAT} "  # no reply's key starts like this


def read_sample(store: Store, key: object) -> frozenset[Check] | None:
    """The checks that the sample did not pass. None if there is no such sample."""
    with suppress(ValueError, TypeError):
        stored = json.loads(store.get_text(_PREFIX + digest(key)) or "")
        return frozenset(Check(*check) for check in stored)
    return None


def keep_sample(store: Store, key: object, failed: Iterable[Check]) -> None:
    """Stores the checks that a sample did not pass."""
    checks = [[check.kind, check.expected, check.field] for check in failed]
    store.put_text(_PREFIX + digest(key), json.dumps(checks))


def forget_samples(store: Store) -> None:
    """Deletes every sample, and no reply."""
    store.remove_all(_PREFIX)


class LastGate:
    """How the gate last asked again for one run, so that a report or an update can do the same."""

    def __init__(self, path: Path, run: Run) -> None:
        self._path, self._head = path, {"format": FORMAT, "summary": digest(run.summary)}
        self.flags: Json | None = None  # of the last gate that reached a verdict
        self.no_control: dict[str, str] = {}  # each old version that could not be asked, and why
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(path.read_bytes())
            if stored["of"] == self._head:
                self.flags, self.no_control = stored["flags"], dict(stored["no_control"])

    def save(self) -> None:
        """Stores `flags` and `no_control`, if the folder can be written."""
        with suppress(NoVerdict):
            facts = {"of": self._head, "flags": self.flags, "no_control": self.no_control}
            write_text(self._path, json.dumps(facts))
