"""A DataFrame or a list of dicts, read as a sheet."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any, cast
from uuid import UUID

from evalsheet.core.text import as_name, clip, json_line, storable
from evalsheet.errors import InputError, Problems
from evalsheet.sheet.table import Row, Table

NAME = "tests"  # the keyword that it was given as


def _columns(given: Any) -> list[tuple[object, Sequence[Any]]]:
    """Each column's header and values."""
    pandas = sys.modules.get("pandas")  # if it is not imported, this is no DataFrame
    if pandas and isinstance(given, pandas.DataFrame):
        index = [name for name in given.index.names if name and name not in given.columns]
        frame = given.reset_index(index) if index else given
        return [(header, [*column.array]) for header, column in frame.items()]
    if not isinstance(given, list | tuple):
        raise InputError(
            f"{NAME} must be a path, a pandas DataFrame or a list of dicts, "
            f"not {type(given).__name__}."
        )
    for number, row in enumerate(given, 1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"{NAME}, row {number}: {clip(repr(row))} is not a dict. Give each case as "
                '{"id": …, "input": …, "expected": …, "assertion_type": …}.'
            )
    headers = dict.fromkeys(header for row in given for header in row)
    return [(header, [row.get(header) for row in given]) for header in headers]


def _is_blank(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, Real | Decimal) and value != value


def _plain(value: Any) -> Any:
    """Python's own lists and numbers in place of NumPy's, at any depth."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    return _plain(value.tolist()) if hasattr(value, "tolist") else value


def _text(value: Any, *, whole: bool) -> str:
    """The value as a cell. Raises TypeError if it has no one spelling."""
    if isinstance(value, str):
        return str.__str__(value)  # the value of an enum, and not its name
    if _is_blank(value):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(int(cast(float, value)) if whole else value)
    if isinstance(value, datetime) and value.time() == time() and not value.tzinfo:
        value = value.date()
    if isinstance(value, date | time | Decimal | UUID):
        return str(value)
    return json_line(_plain(value))


def table_of(given: object) -> Table:
    """The rows as a table of text, numbered from 1. Raises InputError."""
    found = _columns(given)
    names = [as_name(str(header)) for header, _ in found]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(f"{NAME}: the column {twice[0]} appears twice. Rename or delete one.")
    rows: dict[int, dict[str, str]] = {}
    problems = Problems()
    for name, (_, values) in zip(names, found, strict=True):
        # One blank makes pandas hold a column of whole numbers as floats.
        numbers: Iterable[Any] = (v for v in values if isinstance(v, Real) and not _is_blank(v))
        whole = all(abs(number) <= 2**53 and number % 1 == 0 for number in numbers)
        for number, value in enumerate(values, 1):
            try:
                rows.setdefault(number, {})[name] = storable(_text(value, whole=whole))
            except (TypeError, RecursionError):
                problems.append(
                    f"{NAME}, row {number}, column {name}: {clip(repr(value))} is not text, a "
                    "number, a date or JSON. Convert it to text, or drop the column."
                )
    problems.raise_if_any()
    for name, (_, values) in zip(names, found, strict=True):
        kind = "assertion_type" + name.removeprefix("expected")
        for number, value in enumerate(values, 1) if name.startswith("expected") else ():
            takes_items = re.search("contains.(any|all)", rows[number].get(kind, "").lower())
            if takes_items and isinstance(items := _plain(value), list):
                rows[number][name] = storable("|".join(str(i).replace("|", "\\|") for i in items))
    filled = [Row(n, cells) for n, cells in rows.items() if any(map(str.strip, cells.values()))]
    if not filled:
        raise InputError(f"{NAME} has no rows, so nothing would be checked. Give it a case.")
    return Table(NAME, names, filled, (), "", (), 0)
