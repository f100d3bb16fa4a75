"""Reads the records of a JSON or JSON Lines file one at a time, however large it is.

ijson cannot do this job. It gives no line numbers and no number's spelling, refuses the NaN that
Python's logs hold, and turns half of a surrogate pair into `?` in silence.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from evalsheet.core import limits
from evalsheet.core.files import shown, unreadable
from evalsheet.core.text import Written, listed, quoted
from evalsheet.errors import InputError
from evalsheet.sheet.csv_text import MARKER, conflict, open_text, refuse_lfs_pointer
from evalsheet.tools.importing.conversation import find, is_message

_CHUNK_CHARS = 1 << 18
_SMALL_CHARS = 1 << 20  # a first value that is longer may be the whole file, so it is only skimmed
_SKIMMED_ITEMS = 20
_LONGEST_TOKEN = 400  # a number this near to the end of a chunk may go on in the next
_SPACE = re.compile(r"\s*")
_PARTIAL_TOKEN = re.compile(
    r"[-+.eE]*|t|tru?|f|fa|fals?|n|nul?|Na?|-?I[nfit]*|\\?u[0-9a-fA-F]{0,4}"
)
_CUT_SHORT = "Complete it, or download or export the file again."


def read_json(path: Path, wanted: Collection[str], encoding: str) -> Iterator[tuple[str, Any]]:
    """Each record and its place. A list is unwrapped from an object with no `wanted` column."""
    try:
        refuse_lfs_pointer(path)
        with open_text(path, encoding) as file:
            yield from _records(file, path, wanted)
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeError as error:
        name = shown(path)
        if "unexpected end of data" in str(error):
            raise InputError(f"{name} is cut short inside a character. {_CUT_SHORT}") from None
        raise InputError(
            f"{name} is not {encoding} text. Save it as UTF-8, or name the encoding that it has, "
            "as in --encoding utf-16."
        ) from None


def _records(file: IO[str], path: Path, wanted: Collection[str]) -> Iterator[tuple[str, Any]]:
    name, whole, wrapper = shown(path), _only_value(file, path), None
    if isinstance(whole, dict) and not any(find(whole, column) for column in wanted):
        lists = [k for k, v in whole.items() if v and type(v) is list and type(v[0]) is dict]
        if len(lists) > 1:
            raise InputError(f"{name} holds several lists: {listed(lists)}. Save one by itself.")
        wrapper, whole = (lists[0], whole[lists[0]]) if lists else (None, None)
    if _is_by_column(whole):
        raise InputError(
            f"{name} holds whole columns, which would be read as one case. Save one object a row, "
            'as pandas does with to_json(orient="records").'
        )
    is_list = isinstance(whole, list)
    if is_list and whole and is_message(whole[0]) and not any(find(whole[0], c) for c in wanted):
        is_list = False  # one conversation

    reader = _Reader(file, path)
    if is_list:
        for key in reader.keys() if wrapper is not None else [None]:
            if key == wrapper:
                yield from ((f"item {n}", item) for n, item in enumerate(reader.items(), 1))
            else:
                reader.skim()
    while reader.peek():
        yield f"line {reader.line}", reader.value()


def _only_value(file: IO[str], path: Path) -> Any:
    """Enough of the file's one value to tell its layout. None if it has a value on each line."""
    reader = _Reader(file, path)
    if not (start := reader.peek()):
        return None
    with suppress(_TooLong):
        value = reader.value(_SMALL_CHARS)
        return None if reader.peek() else value
    if start != "{":
        return [] if start == "[" else None
    reader = _Reader(file, path)
    value = {key: reader.skim() for key in reader.keys()}  # noqa: SIM118
    return None if reader.peek() else value


def _is_by_column(whole: Any) -> bool:
    """Whether each key holds a column of several rows, as pandas' to_json() writes by default."""
    if not isinstance(whole, dict) or len(whole) < 2:
        return False
    lengths = {
        len(v) if type(v) is list or (type(v) is dict and all(map(str.isdecimal, v))) else 0
        for v in whole.values()
    }
    return len(lengths) == 1 and lengths.pop() > 1


class _TooLong(InputError):
    """A value is longer than its reader allowed."""


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {quoted(key)} appears twice in one object")
    return found


def _ends_early(text: str) -> bool:
    """Whether the text is the start of a JSON value, with the rest missing."""
    try:
        json.loads(text := text.rstrip())
    except json.JSONDecodeError as error:
        in_string = error.msg.startswith("Unterminated string")
        return in_string or bool(_PARTIAL_TOKEN.fullmatch(text, error.pos))
    except (ValueError, RecursionError):
        pass
    return False


class _Reader:
    """Decodes values from a window that slides over the file."""

    def __init__(self, file: IO[str], path: Path) -> None:
        file.seek(0)
        self._file, self._path, self._name = file, path, shown(path)
        self._text, self._at = file.read(_CHUNK_CHARS).removeprefix("\ufeff"), 0
        self._decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=Written)
        self.line = 1

    def _read_more(self) -> bool:
        more = self._file.read(max(_CHUNK_CHARS, len(self._text) - self._at))
        if more:
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _move_to(self, end: int) -> None:
        self.line += self._text.count("\n", self._at, end)
        self._at = end

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end of the file."""
        while space := _SPACE.match(self._text, self._at):
            self._move_to(space.end())
            if self._at < len(self._text) or not self._read_more():
                break
        return self._text[self._at : self._at + 1]

    def value(self, most: int = limits.LINE_CHARS) -> Any:
        """The next value, which may be `most` characters long. Raises InputError, with its line."""
        self.peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                may_go_on = _ends_early(self._text[self._at :])
                if may_go_on and len(self._text) - self._at > most:
                    raise _TooLong(
                        f"{self._name}, line {self.line}: a record is over the limit of 16 million "
                        "characters, or never ends."
                    ) from None
                if not (may_go_on and self._read_more()):
                    raise self._not_json(error.pos, error.msg) from None
            except ValueError as error:
                raise InputError(f"{self._name}, from line {self.line}: {error}.") from None
            except RecursionError:
                raise InputError(
                    f"{self._name}, line {self.line} is nested over the limit of 200 deep."
                ) from None
            else:
                if end + _LONGEST_TOKEN < len(self._text) or not self._read_more():
                    self._move_to(end)
                    return value

    def _not_json(self, at: int, why: str) -> InputError:
        line = self.line + self._text.count("\n", self._at, at)
        if MARKER.match(self._text, at):
            return conflict(self._path, line)
        first, _, rest = self._text[self._at :].partition("\n")
        # In JSON Lines the decoder runs on into the next record, and would blame that one.
        one_line = first.startswith("{") and rest.lstrip("\n")[:1] in ("", "{")
        if one_line and _ends_early(first):
            return InputError(f"{self._name}, line {self.line} is cut short. {_CUT_SHORT}")
        if _ends_early(self._text[self._at :]) and not self._read_more():
            return InputError(f"{self._name} is cut short at line {line}. {_CUT_SHORT}")
        return InputError(f"{self._name}, line {line} is not JSON: {why}.")

    def _take(self, marks: str) -> str:
        mark = self.peek()
        if not mark or mark not in marks:
            raise self._not_json(self._at, f"Expecting {' or '.join(marks)}")
        self._at += 1
        return mark

    def _members(self, brackets: str) -> Iterator[None]:
        """Stops before each member of a list or object, for the caller to read it."""
        self._take(brackets[0])
        if self.peek() == brackets[1]:
            self._take(brackets[1])
            return
        yield
        while self._take("," + brackets[1]) == ",":
            yield

    def items(self) -> Iterator[Any]:
        """The items of the list that comes next."""
        return (self.value() for _ in self._members("[]"))

    def keys(self) -> Iterator[str]:
        """The keys of the object that comes next. The caller must read the value of each."""
        for _ in self._members("{}"):
            if self.peek() != '"':
                self._take('"')
            key = self.value()
            self._take(":")
            yield key

    def skim(self) -> Any:
        """The next value, with None for each item in the middle of a long list."""
        if self.peek() != "[":
            return self.value()
        kept: list[Any] = []
        for item in self.items():
            if len(kept) > _SKIMMED_ITEMS:
                kept[-1] = None
            kept.append(item)
        return kept
