"""The code that exists only to read what earlier releases stored.

A key that an older file merely lacks needs none: it has a default in that file's declared shape.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from evalsheet.core.records import Json


def without_strict(tools: Sequence[Json]) -> list[Json]:
    """The tools without `strict`, as the first release's recordings and fingerprints hold them."""
    return [{name: value for name, value in tool.items() if name != "strict"} for tool in tools]


def is_first_releases(marker: Json) -> bool:
    """Whether the first release wrote this journal marker. Later ones always add `outside`."""
    return "outside" not in marker


def marks_unfinished(marker: Json) -> bool:
    """Whether a journal marker says that its run never finished, which now a separate file does."""
    return marker.get("finished") is False


def take_in_rescued(folder: Path, insert: Callable[[Iterable[tuple[str, str]]], object]) -> None:
    """Moves into the cache the replies that an earlier release saved beside it on a full disk."""
    for rescued in folder.glob("rescued-*.json"):
        with suppress(OSError, ValueError, LookupError, TypeError, sqlite3.Error):
            saved = json.loads(rescued.read_text())
            if saved["format"] == 1:
                insert(saved["replies"].items())
                rescued.unlink()
