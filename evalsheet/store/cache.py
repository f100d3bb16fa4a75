"""The SQLite file of paid replies. Trouble with it is a warning, and never loses a reply."""

import json
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path, PurePath
from weakref import WeakValueDictionary

from evalsheet.core.files import shown
from evalsheet.core.records import Reply, Request, Usage
from evalsheet.core.secrets import HIDDEN_IN_REPLY, hide_secrets, is_secret
from evalsheet.core.text import digest, final_answer
from evalsheet.store.exchanges import split_options, stored_ending, stored_reply
from evalsheet.store.legacy import take_in_rescued

log = logging.getLogger("evalsheet")
FORMAT = 1
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
_INSERT = "INSERT OR REPLACE INTO replies VALUES (?, ?)"
_OUTDATED = "outdated "  # before the key of a reply that --no-cache has yet to replace
_LOCKED_SECONDS = 5
_MOST_ROWS = 400  # in one statement: an older SQLite takes only 999 values
_EXTRAS = ("secrets", "served", "echo")  # fields of a Reply that end an entry, if any is set


def cache_key(model: Sequence[str], request: Request) -> str:
    """The key of a request to a model. It must never change, or every user pays again."""
    max_tokens, temperature, others = split_options(request)
    sampling = [max_tokens, temperature, request.repeat]
    shape = [request.schema, request.tools or None]
    return digest([model, request.system, request.prompt, sampling, shape, *filter(None, [others])])


def sqlite_uri(path: PurePath) -> str:
    """The path as a URI for SQLite, which takes a Windows network host only as part of the path."""
    uri = path.as_uri()
    return uri if uri.startswith("file:///") else uri.replace("file://", "file:////", 1)


class Store:
    """Replies and other texts by key, for any thread. `on_full_disk` is given the message."""

    def __init__(self, path: Path, on_full_disk: Callable[[str], None]) -> None:
        self._path, self._on_full_disk = path, on_full_disk
        self._lock = threading.Lock()
        self._turns = WeakValueDictionary[str, threading.Lock]()
        self._finding_turn = threading.Lock()
        self._unsaved: dict[str, str] = {}
        self._writable, self._full = True, False
        self._db = self._open()
        if self._db:
            take_in_rescued(path.parent, partial(self._db.executemany, _INSERT))
        self._has_outdated = False
        with suppress(sqlite3.Error):
            query = f"SELECT 1 FROM replies WHERE key GLOB '{_OUTDATED}*' LIMIT 1"
            self._has_outdated = bool(self._db and self._db.execute(query).fetchone())

    def turn(self, key: str) -> AbstractContextManager[bool]:
        """The lock on which equal requests take turns, so that only the first is paid for."""
        with self._finding_turn:
            return self._turns.setdefault(key, threading.Lock())

    def get(self, key: str) -> Reply | None:
        """The stored reply, or None if there is none that can be used."""
        stored = self.get_text(key)
        return None if stored is None else _decode(stored)

    def get_text(self, key: str) -> str | None:
        """The text that is stored under the key, or None."""
        with self._lock:
            stored = self._unsaved.get(key)
            if stored is None and self._db:
                try:
                    query = self._db.execute("SELECT reply FROM replies WHERE key = ?", (key,))
                    stored = (query.fetchone() or [None])[0]
                except sqlite3.Error as error:
                    if not self._replace_if_damaged(error):
                        log.warning(f"The cache {shown(self._path)} cannot be read ({error}).")
        return stored

    def put(self, key: str, reply: Reply) -> None:
        """Stores a reply, and drops any outdated one that it replaces."""
        self.put_text(key, _encode(reply))
        if self._has_outdated:
            self._change("DELETE FROM replies WHERE key = ?", [_OUTDATED + key])

    def put_text(self, key: str, stored: str) -> None:
        """Stores a text. If the file cannot be written, it is held in memory until `close`."""
        self._unsaved[key] = stored
        with self._lock:
            try:
                # One statement saves the texts of all the workers that are waiting here.
                while key in self._unsaved and self._db and self._writable:
                    rows = list(islice(self._unsaved.copy().items(), _MOST_ROWS))
                    self._db.execute(_INSERT + ", (?, ?)" * (len(rows) - 1), [*chain(*rows)])
                    for saved, _ in rows:
                        del self._unsaved[saved]
            except sqlite3.Error as error:
                if not self._replace_if_damaged(error):
                    self._cannot_write(error)

    def outdate(self, keys: Iterable[str]) -> None:
        """Sets replies aside for --no-cache. Only `outdated` finds them until they are replaced."""
        self._has_outdated = True
        self._change(
            f"UPDATE OR REPLACE replies SET key = '{_OUTDATED}' || key WHERE key = ?", keys
        )

    def outdated(self, key: str) -> Reply | None:
        """The reply that `outdate` set aside, or None."""
        return self.get(_OUTDATED + key) if self._has_outdated else None

    def remove_all(self, prefix: str) -> None:
        """Deletes every entry whose key starts with the prefix."""
        self._change("DELETE FROM replies WHERE key GLOB ?", [f"{prefix}*"])

    def close(self) -> None:
        """Tries once more to save what is held in memory, and closes the file."""
        with self._lock:
            if self._db:
                with suppress(sqlite3.Error):
                    if self._unsaved:
                        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # frees the log's room
                        self._db.executemany(_INSERT, self._unsaved.copy().items())
                        self._unsaved.clear()
                self._db.close()
                self._db = None
            if self._unsaved and self._full:
                log.warning(f"{len(self._unsaved)} paid replies did not fit, and are lost.")
            self._unsaved.clear()

    def _open(self) -> sqlite3.Connection | None:
        give_up = time.monotonic() + _LOCKED_SECONDS
        while True:
            try:
                return self._prepare()
            except sqlite3.Error as error:
                # SQLite does not wait by itself when two runs turn a new file to WAL at once.
                if _code(error) == sqlite3.SQLITE_BUSY and time.monotonic() < give_up:
                    time.sleep(0.02)
                elif _code(error) not in _DAMAGED or not self._set_aside():
                    self._cannot_write(error)
                    break
        with suppress(sqlite3.Error):
            return self._connect("?immutable=1") if self._path.is_file() else None
        return None

    def _prepare(self) -> sqlite3.Connection | None:
        db = self._connect()
        try:
            if (found := db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
                log.warning(f"{shown(self._path)} is from a later evalsheet, and is left alone.")
                db.close()
                return None
            db.execute("PRAGMA journal_mode = WAL")  # two runs can share it, and kill -9 is safe
            db.execute("PRAGMA synchronous = NORMAL")
            if not found:
                db.execute("CREATE TABLE IF NOT EXISTS replies (key TEXT PRIMARY KEY, reply TEXT)")
                db.execute(f"PRAGMA user_version = {FORMAT}")
        except sqlite3.Error:
            db.close()
            raise
        return db

    def _connect(self, options: str = "") -> sqlite3.Connection:
        uri = sqlite_uri(self._path.absolute()) + options
        return sqlite3.connect(
            uri, _LOCKED_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )

    def _change(self, statement: str, keys: Iterable[str]) -> None:
        with self._lock:
            try:
                if self._db and self._writable:
                    with self._db:
                        self._db.execute("BEGIN")
                        self._db.executemany(statement, zip(keys))
            except sqlite3.Error as error:
                if not self._replace_if_damaged(error):
                    self._cannot_write(error)

    def _set_aside(self) -> bool:
        try:
            self._path.replace(self._path.with_suffix(".damaged"))
            for ending in ("-wal", "-shm"):
                Path(f"{self._path}{ending}").unlink(missing_ok=True)
        except OSError:
            return False
        log.warning(f"The cache {shown(self._path)} was damaged. A new one takes its place.")
        return True

    def _replace_if_damaged(self, error: sqlite3.Error) -> bool:
        if self._db and self._writable and _code(error) in _DAMAGED:
            self._db.close()
            self._db = self._open() if self._set_aside() else None
            return True
        return False

    def _cannot_write(self, error: sqlite3.Error) -> None:
        if _code(error) in _NO_ROOM:
            self._full = True
            self._on_full_disk(
                f"The cache cannot be written ({error}), so no more is paid for. "
                "Make room on the disk."
            )
        else:
            log.warning(f"The cache {shown(self._path)} cannot be written ({error}).")
        self._writable = False


def _encode(reply: Reply) -> str:
    reply = hide_secrets(reply)
    usage = reply.usage
    counts = usage and [usage.input, usage.output, usage.cache_read, usage.cache_write]
    entry = [reply.actual, reply.raw, stored_ending(reply), counts, round(reply.seconds, 4)]
    extras = {name: value for name in _EXTRAS if (value := getattr(reply, name))}
    if usage and (usage.tier or usage.cache_write_long is not None):
        extras["billed"] = [usage.cache_write_long, dict(usage.tier)]
    return json.dumps([*entry, *filter(None, [extras])])


def _decode(stored: str) -> Reply | None:
    try:
        actual, raw, ending, counts, seconds, *more = json.loads(stored)
        extras = dict(*more)
        secrets = tuple(extras.get("secrets", ()))
        reply = stored_reply(actual, ending)
        long, tier = extras.get("billed", (None, {}))
        usage = counts and replace(Usage(*counts), cache_write_long=long, tier=(*tier.items(),))
    except (ValueError, TypeError, AttributeError):
        return None
    # A value that was hidden cannot be put back, so the reply is void once it is no secret.
    if HIDDEN_IN_REPLY in actual and not (secrets and all(map(is_secret, secrets))):
        return None
    # By today's rule, not that of the release that stored it.
    text = final_answer(raw or reply.text)
    raw, calls = raw or ("" if text == reply.text else reply.text), reply.tool_calls
    served, echo = extras.get("served", ""), extras.get("echo", "")
    return Reply(text, raw, reply.ending, usage, seconds, 0.0, True, calls, secrets, served, echo)


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF
