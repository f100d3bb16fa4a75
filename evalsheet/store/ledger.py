"""The batches that were sent, one file each, so that a later command can pick them up."""

import json
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalsheet.core.files import read_text, require_format, shown, state_folder, write_text
from evalsheet.errors import InputError

FORMAT = 1
_FIELDS = {"target": str, "round": str, "keys": list, "label": str, "sent_at": float, "id": str}
_OPTIONAL_FIELDS = {"discarded": list, "refresh": bool, "byte_limit": int}  # older files lack them


@dataclass
class Batch:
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
        return set(self.keys).difference(self.discarded)

    @property
    def may_be_arriving(self) -> bool:
        """The provider may not list it yet. A large batch takes longer to appear."""
        return 0 <= time.time() - self.sent_at < 2 + len(self.keys) / 500

    def custom_id(self, key: str) -> str:
        return f"{self.label}-{key}"

    def key_of(self, custom_id: str) -> str:
        """Empty if the id is from another batch."""
        label, _, key = str(custom_id).partition("-")
        return key if label == self.label else ""


class Ledger:
    def __init__(self, suite: Path) -> None:
        self._folder = state_folder(suite) / "batches"
        found = filter(None, map(_read, self._folder.glob("*.json")))
        self.earlier = sorted(found, key=lambda batch: batch.sent_at)

    def path(self, batch: Batch) -> Path:
        return self._folder / f"{batch.label}.json"

    def write(self, batch: Batch) -> None:
        write_text(self.path(batch), json.dumps({"format": FORMAT, **vars(batch)}))

    def discard(self, batch: Batch, keys: Collection[str]) -> None:
        """No later run takes these keys' answers from this batch."""
        if not keys:
            return
        batch.discarded = sorted({*batch.discarded, *keys})
        if batch.usable_keys:
            self.write(batch)
        else:
            self.remove(batch)

    def remove(self, batch: Batch) -> None:
        with suppress(OSError):
            self.path(batch).unlink()


def _read(path: Path) -> Batch | None:
    """None if another run has just removed the file."""
    try:
        text = read_text(path)
    except InputError:
        if path.exists():
            raise
        return None
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        stored = json.loads(text)
        require_format(stored["format"], FORMAT, shown(path))
        kinds = _FIELDS | {name: kind for name, kind in _OPTIONAL_FIELDS.items() if name in stored}
        if all(isinstance(stored[name], kind) for name, kind in kinds.items()):
            batch = Batch(**{name: stored[name] for name in kinds})
            keys_are_text = all(isinstance(key, str) for key in batch.keys + batch.discarded)
            if keys_are_text and batch.label == path.stem:
                return batch
    raise InputError(
        f"{shown(path)}, the record of a batch that was sent, is damaged. Delete it, and that "
        "batch's requests are sent and paid for again."
    )
