"""The batches that were sent, one file each, so that a later command can pick them up."""

import json
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalsheet.core.files import read_text, shown, state_folder, write_text
from evalsheet.errors import InputError
from evalsheet.store.shapes import load, shaped

FORMAT = 1


@dataclass
class Batch:
    """One batch of requests that was sent to a provider, as its file stores it."""

    target: str  # a fingerprint of the provider, URL and model
    round: str
    keys: list[str]  # the cache keys of its requests
    label: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    sent_at: float = 0.0  # written before sending: with no id, the batch may or may not exist
    id: str = ""
    # The keys to ask for again: their requests failed, or a later --no-cache replaces the replies.
    discarded: list[str] = field(default_factory=list)
    # Whether --no-cache sent it, and so may pick it up. Assumed for a file that lacks the field.
    refresh: bool = True
    byte_limit: int = 0  # the size of later batches, once one was refused for too many tokens

    @property
    def usable_keys(self) -> set[str]:
        """The keys whose replies may still be taken from this batch."""
        return set(self.keys).difference(self.discarded)

    @property
    def may_be_arriving(self) -> bool:
        """Whether it is so recent that the provider may not list it. A large one takes longer."""
        return 0 <= time.time() - self.sent_at < 2 + len(self.keys) / 500

    def custom_id(self, key: str) -> str:
        """The id under which the provider knows the request with this cache key."""
        return f"{self.label}-{key}"

    def key_of(self, custom_id: str) -> str:
        """The cache key in a `custom_id`. Empty if the id is from another batch."""
        label, _, key = str(custom_id).partition("-")
        return key if label == self.label else ""


class Ledger:
    """A suite's batch files. `earlier` holds those that were there at the start, oldest first."""

    def __init__(self, suite: Path) -> None:
        self._folder = state_folder(suite) / "batches"
        found = filter(None, map(_read, self._folder.glob("*.json")))
        self.earlier = sorted(found, key=lambda batch: batch.sent_at)

    def path(self, batch: Batch) -> Path:
        """The file that stores this batch."""
        return self._folder / f"{batch.label}.json"

    def write(self, batch: Batch) -> None:
        """Stores the batch as it is now."""
        write_text(self.path(batch), json.dumps({"format": FORMAT, **vars(batch)}))

    def discard(self, batch: Batch, keys: Collection[str]) -> None:
        """Notes that no later run may take these keys' replies from this batch."""
        if not keys:
            return
        batch.discarded = sorted({*batch.discarded, *keys})
        if batch.usable_keys:
            self.write(batch)
        else:
            self.remove(batch)

    def remove(self, batch: Batch) -> None:
        """Deletes the batch's file."""
        with suppress(OSError):
            self.path(batch).unlink()


def _read(path: Path) -> Batch | None:
    """The batch in a file, or None if another run has just removed it."""
    try:
        text = read_text(path)
    except InputError:
        if path.exists():
            raise
        return None
    with suppress(ValueError):
        batch = shaped(load(text, FORMAT, shown(path)), Batch)
        if batch.label == path.stem:
            return batch
    raise InputError(
        f"{shown(path)}, the record of a batch that was sent, is damaged. Delete it, and that "
        "batch's requests are sent and paid for again."
    )
