"""Which columns and records of the source are wanted, chosen in one pass."""

import heapq
import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from evalsheet.core import limits
from evalsheet.core.text import Written, count, digest, json_line, lf, listed, nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.sheet.cases import is_reserved, near_miss
from evalsheet.tools.importing.conversation import Conversation, find, read_conversation, steps

USUAL_INPUTS = ("input", "messages")
# The header that shows a promptfoo CSV, or a data set that needs no flags.
_USUAL_COLUMNS = ("input", "expected", "__expected", *(f"__expected{n}" for n in range(1, 10)))
_ANSWER = re.compile(
    r"(?:\w+_)?(?:answers?|expected|ideal|targets?|labels?|outputs?|responses?|reply|completions?"
    r"|solutions?|gold|truth|assistant)(?:_text)?|references?"
)

_MOST_NAMES = 20_000
_MOST_EXAMPLES = 12


# Which column of the source becomes which column of the sheet


@dataclass(frozen=True)
class Mapping:
    """The source's column for each of ours. Blank where the user named none."""

    id: str = ""
    input: str = ""
    expected: str = ""
    category: str = ""

    @property
    def named(self) -> list[str]:
        """The source's columns that the user named."""
        return [column for column in vars(self).values() if column]

    @property
    def wanted(self) -> list[str]:
        """The names by which a header or a record is known."""
        return [*self.named, *_USUAL_COLUMNS, *(() if self.input else USUAL_INPUTS)]

    def input_in(self, record: Collection[str]) -> str:
        """The column to ask, as far as one record can tell. Blank if it has none."""
        return self.input or next((column for column in USUAL_INPUTS if column in record), "")

    def answers_in(self, record: Collection[str]) -> list[str]:
        """The columns of a record that hold its right answer or its assertions."""
        usual = [column for column in record if column.startswith("__expected")]
        answer = self.expected or ("expected" if "expected" in record else "")
        return [answer, *usual] if answer else usual


def likely_answers(columns: Collection[str]) -> list[str]:
    """The columns whose names suggest that they hold the right answer."""
    return [
        column
        for column in columns
        if _ANSWER.fullmatch(column) or (column == "a" and "q" in columns)
    ]


def possible_inputs(columns: Collection[str], given: Mapping) -> list[str]:
    """The columns that could be asked. Never the answer's, which would pass for nothing."""
    answers = {given.expected, steps(given.expected)[0], *likely_answers(columns)}
    return [c for c in columns if c in USUAL_INPUTS or not (c in answers or c.startswith("__"))]


def require_columns(source: str, columns: Sequence[str], mapping: Mapping) -> None:
    """Raises InputError if the mapping has no input, or names a column that the source lacks."""
    inputs = [column for column in possible_inputs(columns, mapping) if column != mapping.expected]
    problems = [
        _no_column(flag, source, name, inputs if flag == "input" else columns)
        for flag, name in vars(mapping).items()
        if name and name not in columns
    ]
    if not mapping.input:
        has = f" It has: {listed(inputs)}." if inputs else ""
        problems.append(f"Name the column of {source} to ask with --input COLUMN.{has}")
    if problems:
        raise InputError(*problems)


def kept_names(columns: Sequence[str], taken: Collection[str]) -> dict[str, str]:
    """The sheet's name for each column. One that would change a test there becomes a note."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"""[\s!-/:-@\[-^`{-~]+""", "_", column).strip("_") or "unnamed"
        if column == "__provideroutput":
            name = "fake_reply"
        elif (
            is_reserved(name)
            or near_miss(name)
            or column.startswith("__")
            or name.startswith("eval_")
        ):
            name = "note_" + name
        while name in taken or (name != column and name in {*columns, *names.values()}):
            name = "note_" + name
        names[column] = name
    return names


def _no_column(flag: str, source: str, name: str, columns: Sequence[str]) -> str:
    has = f" It has: {listed(columns)}." if columns else ""
    return f"--{flag}: {source} has no column {name}.{suggest(name, columns) or has}"


# Which records are kept


@dataclass(frozen=True)
class Selection:
    """Which records to keep: --where, --sample, --seed and --keep-duplicates."""

    where: dict[str, list[str]] = field(default_factory=dict)  # each path must have one of these
    sample: int = 0
    seed: int = 0
    keep_duplicates: bool = False


@dataclass
class Tally:
    """How many records were read, and how many were left out for each reason."""

    read: int = 0
    filtered_out: int = 0
    no_input: int = 0
    duplicates: int = 0


@dataclass(frozen=True)
class Item:
    """A record that was kept, with its values as they were read."""

    place: str  # `row 3`, `line 3` or `item 3`
    values: dict[str, Any]
    conversation: Conversation | None


class Selector:
    """Filters, removes duplicates and samples in one pass, holding only what it keeps.

    The sample is the records with the lowest hashes. So it does not depend on their order, a
    question that is asked often is no likelier to be in it, and a larger sample holds a smaller.
    """

    def __init__(self, name: str, mapping: Mapping, selection: Selection) -> None:
        self._name, self._mapping, self._selection = name, mapping, selection
        self.tally = Tally()
        self.columns: dict[str, None] = {}  # of all records, and the named paths that any has
        self._examples: dict[str, dict[str, None]] = {path: {} for path in selection.where}

    def _matches(self, values: dict[str, Any]) -> bool:
        matches = True
        for path, wanted in self._selection.where.items():
            found = find(values, path)
            if found and len(self._examples[path]) <= _MOST_EXAMPLES:
                self._examples[path][quoted(as_text(found[0]), 40)] = None
            matches &= any(_equals(value, text) for value in found or [None] for text in wanted)
        return matches

    def _identity(self, values: dict[str, Any]) -> tuple[object, Conversation | None]:
        """What duplicates have in common, or None for a log's record that asks nothing."""
        path, answers = self._mapping.input_in(values), self._mapping.answers_in(values)
        [asked] = (find(values, path) if path else []) or [None]
        if conversation := read_conversation(asked, path):
            checks = [find(values, column) for column in (*answers, "assertion_type") if answers]
            said = [conversation.history, conversation.input, conversation.attachments, checks]
            return said if conversation.input else None, conversation
        if path and not answers:
            return _normal(asked) or None, None
        # In a data set, any other column may be a variable of the prompt.
        return {c: text for c, value in values.items() if (text := _normal(value))}, None

    def select(self, records: Iterable[tuple[str, dict[str, Any]]]) -> list[Item]:
        """The records that are kept, in the order of the file. Fills in `tally` and `columns`."""
        selection, tally = self._selection, self.tally
        kept: dict[int, tuple[int, int, Item]] = {}  # by hash: the position, the size and the item
        highest: list[int] = []  # a heap of the kept hashes, negated
        # 8 bytes a record, where a set would take 100. Each bucket is counted by itself.
        hashes: defaultdict[int, array[int]] = defaultdict(lambda: array("Q"))
        size = 0
        for place, values in records:
            tally.read += 1
            self._note_columns(values)
            if not self._matches(values):
                tally.filtered_out += 1
                continue
            identity, conversation = self._identity(values)
            if identity is None:
                tally.no_input += 1
                continue
            position = tally.read if selection.keep_duplicates else 0
            rank = int(digest([selection.seed, position, identity]), 16)
            hashes[rank % 256].append(rank >> 64)
            is_full = 0 < selection.sample == len(kept)
            if rank in kept or (is_full and rank > -highest[0]):
                continue
            if is_full:
                size -= kept.pop(-heapq.heappop(highest))[1]
            heapq.heappush(highest, -rank)
            chars = sum(len(as_text(value)) for value in values.values())
            kept[rank] = tally.read, chars, Item(place, values, conversation)
            if (size := size + chars) > limits.SHEET_BYTES:
                raise too_large(self._name)
        tally.duplicates = sum(len(bucket) - len(set(bucket)) for bucket in hashes.values())
        self._require_matches()
        return [item for _, _, item in sorted(kept.values(), key=lambda entry: entry[0])]

    def _note_columns(self, values: dict[str, Any]) -> None:
        if len(self.columns) < _MOST_NAMES:
            self.columns |= dict.fromkeys(values)
        for path in self._mapping.named:
            if path not in self.columns and find(values, path):
                self.columns[path] = None

    def _require_matches(self) -> None:
        tally = self.tally
        for path, examples in self._examples.items():
            if tally.read and not examples:
                raise InputError(_no_column("where", self._name, path, [*self.columns]))
        if tally.read and tally.read == tally.filtered_out:
            seen = (f" {path} has {_some([*values])}." for path, values in self._examples.items())
            raise InputError(
                f"--where matches none of the {count(tally.read, 'record')} in {self._name}."
                + "".join(seen)
            )


def as_text(value: Any) -> str:
    """A JSON value as a cell. A number keeps its spelling, and null is blank."""
    if isinstance(value, Written):
        return value.spelling
    return value if isinstance(value, str) else "" if value is None else json_line(value)


def too_large(name: str) -> InputError:
    """The error for a source that would make too large a sheet."""
    return InputError(
        f"{name} would make a sheet over the limit of 200 MB. Take a part of it with --sample N."
    )


def _equals(value: Any, wanted: str) -> bool:
    if isinstance(value, list):
        return any(_equals(item, wanted) for item in value if not isinstance(item, list))
    text, wanted = _normal(value).casefold(), wanted.casefold()
    if value is None:
        return wanted in ("", "null")
    if isinstance(value, int | float):
        with suppress(ArithmeticError):
            return Decimal(text) == Decimal(wanted)
    return text == wanted


def _normal(value: Any) -> str:
    return nfc(lf(as_text(value))).strip()


def _some(values: Sequence[str]) -> str:
    return listed(values[:_MOST_EXAMPLES]) + " and more" * (len(values) > _MOST_EXAMPLES)
