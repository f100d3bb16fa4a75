"""Reads the file to import as records of text: a table, JSON or JSON Lines."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalsheet import limits
from evalsheet.errors import InputError
from evalsheet.files import shown, unreadable
from evalsheet.sheets.apostrophe import is_protected
from evalsheet.sheets.table import read_table
from evalsheet.text import Written, as_name, json_line, listed, parse_json, quoted

log = logging.getLogger("evalsheet")
_JSON = (".json", ".jsonl", ".ndjson")
_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Record:
    place: str  # `row 3`, `line 3` or `item 3`
    cells: dict[str, str]
    nested: Collection[str] = ()  # the columns that held a JSON list or object


@dataclass(frozen=True)
class Source:
    name: str
    columns: list[str]
    records: list[Record]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {quoted(key)} appears twice in one object")
        found[key] = value
    return found


def _values(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, and its line. That covers JSON and JSON Lines alike."""
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=Written)
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {error.lineno} is not JSON: {error.msg}.") from None
        except ValueError as error:
            raise InputError(f"{name}, from line {line}: {error}.") from None
        except RecursionError:
            raise InputError(f"{name}, line {line} is nested over the limit of 200 deep.") from None
        yield line, value


def _items(text: str, name: str, wanted: Collection[str]) -> list[tuple[str, Any]]:
    values = list(_values(text, name))
    whole = values[0][1] if len(values) == 1 else None
    if isinstance(whole, dict) and not any(_find(whole, column) for column in wanted):
        lists = {k: v for k, v in whole.items() if v and type(v) is list and type(v[0]) is dict}
        if len(lists) > 1:
            raise InputError(f"{name} holds several lists: {listed([*lists])}. Save one by itself.")
        whole = next(iter(lists.values()), None)
    if isinstance(whole, list):
        return [(f"item {number}", item) for number, item in enumerate(whole, 1)]
    return [(f"line {line}", value) for line, value in values]


def _find(value: Any, path: str) -> list[Any]:
    """The part at a path such as `answers.0.text`, in a list that is empty if there is none."""
    for step in path.split("."):
        parts = enumerate(value) if isinstance(value, list) else ()
        named = {as_name(str(k)): v for k, v in (value.items() if type(value) is dict else parts)}
        if step not in named:
            return []
        value = named[step]
    return [value]


def _cell(value: Any, place: str) -> str:
    if value is None or isinstance(value, str | Written):
        text = value.spelling if isinstance(value, Written) else value or ""
    else:
        text = json_line(value)
        try:
            parse_json(text)
        except ValueError as error:
            raise InputError(f"{place} is not plain JSON: {error}.") from None
    if len(text) > limits.CELL_CHARS:
        raise InputError(f"{place} is over the limit of a million characters.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError(f"{place} holds half of a character (a lone surrogate). Remove it.")
    return text


def _read_json(path: Path, wanted: Collection[str], encoding: str) -> Source:
    name = shown(path)
    try:
        if path.stat().st_size > limits.SHEET_BYTES:
            raise InputError(f"{name} is over the limit of 200 MB. Split it.")
        text = path.read_text(encoding).removeprefix("\ufeff")
    except OSError as error:
        raise unreadable(path, error) from None
    except (UnicodeError, LookupError):
        raise InputError(
            f"{name} is not {encoding} text. Save it as UTF-8, or name the encoding that it has, "
            "as in --encoding utf-16."
        ) from None
    records = []
    for place, item in _items(text, name, wanted):
        if not isinstance(item, dict):
            raise InputError(f'{name}, {place} is not an object such as {{"question": "…"}}.')
        values = {as_name(key): value for key, value in item.items()}
        if len(values) < len(item):
            raise InputError(f"{name}, {place}: two keys differ only in case or spaces.")
        values |= {c: found[0] for c in wanted if c not in values and (found := _find(item, c))}
        cells = {c: _cell(value, f"{name}, {place}, {quoted(c)}") for c, value in values.items()}
        nested = [column for column, value in values.items() if isinstance(value, list | dict)]
        records.append(Record(place, cells, nested))
    columns = list(dict.fromkeys(column for record in records for column in record.cells))
    blank = dict.fromkeys(columns, "")
    return Source(name, columns, [Record(r.place, blank | r.cells, r.nested) for r in records])


def read_source(path: Path, wanted: Collection[str], encoding: str) -> Source:
    if path.suffix.lower() in (".yaml", ".yml", ".parquet"):
        raise InputError(f"{shown(path)}: import reads CSV, .xlsx, JSON and JSON Lines only.")
    if path.suffix.lower() in _JSON:
        return _read_json(path, wanted, encoding)
    table = read_table(path, wanted, encoding)
    if table.problems:
        raise InputError(*table.problems)
    if above := [str(row.number) for row in table.above]:
        log.warning(f"{table.name}: left out what is above the header, in row {listed(above)}.")
    # The apostrophe is our convention. In another tool's file, '-- is the text itself.
    records = [
        Record(
            f"row {row.number}",
            {c: "'" * is_protected(row.cells, c) + text for c, text in row.cells.items()},
        )
        for row in table.rows
    ]
    return Source(table.name, [column for column in table.columns if column], records)
