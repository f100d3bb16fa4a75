"""Reads the chosen records of the file to import as text: a table, JSON or JSON Lines."""

import logging
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalsheet.core import limits
from evalsheet.core.files import shown
from evalsheet.core.text import listed, parse_json, quoted, storable, visible
from evalsheet.errors import InputError
from evalsheet.sheet.apostrophe import is_protected
from evalsheet.sheet.csv_text import column_name
from evalsheet.sheet.table import INDEX, open_table
from evalsheet.tools.importing.conversation import (
    Conversation,
    find,
    history_cell,
    is_message,
    is_reply,
    key_name,
    messages_key,
    steps,
    text_of,
    unpacked,
    without,
)
from evalsheet.tools.importing.json_stream import read_json
from evalsheet.tools.importing.selection import (
    Item,
    Mapping,
    Selection,
    Selector,
    Tally,
    as_text,
    too_large,
)

log = logging.getLogger("evalsheet")
_JSON = (".json", ".jsonl", ".ndjson")
_HIDDEN = "[secret]"
_CREDENTIAL = re.compile(
    r"(?i)(?:.*[-_.])?(?:authorization|api[-_]?key|cookie|password|access[-_]?token|client_secret)"
)
_UNMAPPED, _EVERYTHING = Mapping(), Selection()
Records = Iterator[tuple[str, dict[str, Any]]]  # each with its place


@dataclass(frozen=True)
class Record:
    """One record of the source, as text."""

    place: str  # `row 3`, `line 3` or `item 3`
    cells: dict[str, str]
    nested: Collection[str] = ()  # the columns that held a JSON list or object
    conversation: Conversation | None = None  # if the input was one


@dataclass(frozen=True)
class Source:
    """The chosen records of a file, each with a cell for every one of `columns`."""

    name: str
    columns: list[str]
    records: list[Record]
    is_table: bool
    tally: Tally


def read_source(
    path: Path,
    wanted: Collection[str],
    encoding: str,
    mapping: Mapping = _UNMAPPED,
    selection: Selection = _EVERYTHING,
    *,
    header: bool = True,
) -> Source:
    """The selected records of a file. The header, or a record, is known by the `wanted` names."""
    name, suffix = shown(path), path.suffix.lower()
    if suffix in (".parquet",):
        raise InputError(f"{name}: import reads CSV, .xlsx, JSON and JSON Lines only.")
    if suffix in (".gz", ".zip", ".zst", ".bz2", ".xz"):
        raise InputError(f"{name} is compressed. Unpack it first.")
    takes_all = not (selection.sample or selection.where)
    if takes_all and path.is_file() and path.stat().st_size > limits.SHEET_BYTES:
        raise too_large(name)
    read = _json_records if suffix in _JSON else table_records
    selector = Selector(name, mapping, selection)
    items = selector.select(read(path, wanted, encoding, header))
    records = [_record(name, item, mapping, takes_all) for item in items]
    if hidden := [r.place for r in records if any(_HIDDEN in text for text in r.cells.values())]:
        log.warning(f"{name}, {listed(hidden, 5)}: a key or password is written as {_HIDDEN}.")
    found = [column for record in records for column in record.cells] or selector.columns
    columns = [
        column
        for column in dict.fromkeys([*found, *(c for c in mapping.named if c in selector.columns)])
        if not column.startswith(INDEX) or any(record.cells.get(column) for record in records)
    ]
    blank = dict.fromkeys(columns, "")
    records = [replace(record, cells=blank | record.cells) for record in records]
    return Source(name, columns, records, suffix not in _JSON, selector.tally)


def _json_records(path: Path, wanted: Collection[str], encoding: str, header: bool) -> Records:
    name = shown(path)
    for place, item in read_json(path, wanted, encoding):
        if isinstance(item, list) and item and is_message(item[0]):
            item = {"messages": item}
        elif not header and not isinstance(item, dict):
            cells = item if isinstance(item, list) else [item]
            item = {column_name(number): cell for number, cell in enumerate(cells, 1)}
        if not isinstance(item, dict):
            raise InputError(
                f'{name}, {place} is not an object such as {{"question": "…"}}. If the values have '
                "no names, add --no-header."
            )
        values = {key_name(key) or "unnamed": value for key, value in item.items()}
        if len(values) < len(item):
            raise InputError(f"{name}, {place}: two keys differ only in case or spaces.")
        yield place, values


def table_records(path: Path, wanted: Collection[str], encoding: str, header: bool) -> Records:
    """The rows of another tool's CSV file or workbook."""
    with open_table(path, wanted, encoding, foreign=True, header=header) as (table, rows):
        for row in rows:
            # The apostrophe is our convention. In another tool's file, '-- is the text itself.
            cells = {c: "'" * is_protected(row.cells, c) + text for c, text in row.cells.items()}
            yield f"row {row.number}", cells
    if table.problems:
        raise InputError(*table.problems)
    if above := [str(row.number) for row in table.above]:
        log.warning(f"{table.name}: left out what is above the header, in row {listed(above)}.")


def _record(name: str, item: Item, mapping: Mapping, takes_all: bool) -> Record:
    place, values, conversation = f"{name}, {item.place}", item.values, item.conversation
    for key in values:
        _cell(key, f"{place}: the key {quoted(visible(key))}")
    parts = {path: found[0] for path in mapping.named if (found := find(values, path))}
    asked = mapping.input_in(values)
    if any(map(is_reply, _enclosing(values, asked))):
        raise InputError(
            f"--input: in {place}, {asked} is the assistant's reply. Name the whole list of "
            "messages, and the user's last one is asked."
        )
    if any(is_message(m) and not is_reply(m) for m in _enclosing(values, mapping.expected)):
        parts[mapping.expected] = ""  # the log ends before the reply
    if conversation:
        for text in (history_cell(conversation.history), conversation.system, conversation.reply):
            _cell(text, f"{place}, {quoted(asked)}")
        values, parts[asked] = _without_messages(values, asked), conversation.input
    elif asked:
        [question] = find(values, asked) or [None]
        parts[asked] = text_of(question) or question
    is_data_set = takes_all and not conversation and mapping.answers_in(values)
    if not is_data_set:
        values = _fit_to_keep(values)
        parts = {c: storable(part) if type(part) is str else part for c, part in parts.items()}
    values = values | {c: part for c, part in parts.items() if part is not None}
    cells = {c: _cell(value, f"{place}, {quoted(c)}") for c, value in values.items()}
    nested = [column for column, value in values.items() if isinstance(value, list | dict)]
    return Record(item.place, cells, nested, conversation)


def _enclosing(values: dict[str, Any], path: str) -> Iterator[Any]:
    """The items on the way to the path that it counts from the end of their lists."""
    route = steps(path)
    for end, step in enumerate(route, 1):
        if step.startswith("-"):
            yield from find(values, ".".join(route[:end]))


def _without_messages(values: dict[str, Any], path: str) -> dict[str, Any]:
    """The record less its messages, which would double the sheet and may hold whole images."""
    route = steps(path)
    if key := messages_key(unpacked(find(values, path)[0])):
        route += (key,)
    return without(values, route) if route[1:] else values


def _fit_to_keep(value: Any, depth: int = 0) -> Any:
    """A part of a log without credentials, NaN or half an emoji. Nobody can mend a log by hand."""
    if depth > limits.JSON_DEPTH:  # refused later
        return value
    if isinstance(value, dict):
        return {
            key: _HIDDEN if _CREDENTIAL.fullmatch(key) else _fit_to_keep(part, depth + 1)
            for key, part in value.items()
        }
    if isinstance(value, list):
        return [_fit_to_keep(item, depth + 1) for item in value]
    if not isinstance(value, str):
        return None if isinstance(value, float) and not math.isfinite(value) else value
    if (inner := unpacked(value)) is not value and (fit := _fit_to_keep(inner, depth + 1)) != inner:
        return as_text(fit)
    return storable(value)


def _cell(value: Any, place: str) -> str:
    text = as_text(value)
    if not isinstance(value, str) and text:
        try:
            parse_json(text)
        except ValueError as error:
            raise InputError(f"{place} is not plain JSON: {error}.") from None
    if len(text) > limits.CELL_CHARS:
        raise InputError(f"{place} is over the limit of a million characters.")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise InputError(f"{place} holds half of a character (a lone surrogate). Remove it.")
    return text
