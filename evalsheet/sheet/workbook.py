"""The rows of an .xlsx workbook, as the text that a spreadsheet shows."""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import date, datetime, time
from decimal import ROUND_HALF_UP, Decimal
from itertools import repeat
from pathlib import Path
from typing import Any, NoReturn
from xml.parsers import expat

from openpyxl import load_workbook
from openpyxl.utils.cell import range_boundaries

from evalsheet.core import limits
from evalsheet.core.files import shown
from evalsheet.core.text import clip, lf, quoted
from evalsheet.errors import InputError

_MOST_ELEMENTS = 3_000_000
_MOST_HELD = 100_000  # openpyxl streams rows and strings, and keeps all else in memory
_NEVER_LOADED = ("/calcChain.xml", ".svg")
_STRICT_WORKBOOK = "http://purl.oclc.org/ooxml/spreadsheetml/main workbook"

_LITERAL = r'(?:"[^"]*"|\\.|[$€£¥ +-]|\[\$[^\]-]+(?:-\w+)?\])*'
_NUMBER = re.compile(rf"({_LITERAL})(#,##|#*)(0+)(?:\.(0*)(#*))?(%?)({_LITERAL})")
_DATE_TOKEN = re.compile(r'"[^"]*"|\\.|am/pm|y+|m+|d+|h+|s+|.', re.IGNORECASE)
_BY_REGION = ("mm-dd-yy", "m/d/yy h:mm")  # built in, and shown in the computer's own layout

_MOST_ROWS = 1_048_576  # as in Excel
_MOST_CELLS = 10_000_000  # blank ones too, up to the last of each row
_CONTROL = re.compile(r"_x(00[01][0-9A-F])_")  # how Excel stores a control character


class _Survey:
    """One pass over the archive before openpyxl loads it, since a small file can unpack to a lot.

    It raises InputError past a limit, and finds the merged ranges, which openpyxl's streaming
    reader omits.
    """

    def __init__(self, path: Path) -> None:
        self.name = shown(path)
        self.has_formulas = False
        self.merged: dict[str, list[str]] = defaultdict(list)  # ranges, by part
        self._elements = 0
        with zipfile.ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.SHEET_BYTES:
                self.refuse("200 MB when unpacked")
            for part in archive.infolist():
                if not part.filename.endswith(_NEVER_LOADED):
                    with archive.open(part) as file:  # a false size fails the checksum here
                        self._scan(part.filename, file.read(part.file_size + 1))

    def refuse(self, limit: str) -> NoReturn:
        """Raises InputError for a workbook that is over this limit."""
        raise InputError(
            f"{self.name} is over the limit of {limit}. Delete the rows, columns and tabs that "
            "are not used, or save the cases as CSV."
        )

    def _scan(self, part: str, xml: bytes) -> None:
        self._part, self._held = part, 0
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.StartElementHandler = self._element
        parser.StartDoctypeDeclHandler = _refuse_doctype
        with suppress(expat.ExpatError):  # a picture, or a fault that openpyxl will report
            parser.Parse(xml)

    def _element(self, name: str, attributes: dict[str, str]) -> None:
        if name == _STRICT_WORKBOOK:
            raise InputError(
                f"{self.name} is a Strict Open XML workbook, which cannot be read. Save it again "
                'as "Excel Workbook (.xlsx)", or as "CSV UTF-8".'
            )
        name = name.rpartition(" ")[2]
        self._elements += 1
        self._held = 0 if name in ("row", "si") else self._held + 1
        if name == "f":
            self.has_formulas = True
        elif name == "mergeCell":
            self.merged[self._part].append(attributes.get("ref", ""))
        if self._elements > _MOST_ELEMENTS:
            self.refuse("3 million XML elements")
        if self._held > _MOST_HELD:
            self.refuse(f"{_MOST_HELD:,} XML elements in one row or list")


def _refuse_doctype(*_: object) -> None:
    """Refuses a document type, whose entities could expand past the size limit."""
    raise zipfile.BadZipFile("it declares a document type, which no spreadsheet does")


class Workbook:
    """An open workbook. `titles` are those of its visible tabs."""

    def __init__(self, survey: _Survey, values: Any, formulas: Any) -> None:
        self._survey, self._values, self._formulas = survey, values, formulas
        self.titles = [tab.title for tab in values.worksheets if tab.sheet_state == "visible"]
        self._cells = self._chars = 0

    def records(
        self, title: str, unclear: dict[tuple[int, int], str]
    ) -> Iterator[tuple[int, list[str]]]:
        """A tab's numbered rows. Adds to `unclear` why a cell is in doubt, by row and position."""
        ranges = self._survey.merged[self._values[title]._worksheet_path]
        merges: list[Any] = sorted(map(range_boundaries, ranges), key=lambda box: -(box[1] or 0))
        carried: dict[int, tuple[int, str]] = {}  # by position: the last row, and the text
        formulas = _rows(self._formulas[title]) if self._formulas else repeat(())
        rows = zip(_rows(self._values[title]), formulas, strict=False)
        for number, (cells, written) in enumerate(rows, 1):
            texts = [""] * len(cells)
            for position, cell in enumerate(cells):
                why = ""
                if cell.value is not None:
                    texts[position], why = _text(cell)
                    self._count_text(texts[position])
                elif written and written[position].data_type == "f" and cell.data_type != "str":
                    texts[position] = str(written[position].value)
                    why = "it is a formula whose result was never saved"
                if why:
                    unclear[number, position] = why
            # A cell that is merged downwards gives its text to each row that it spans.
            carried = {at: merge for at, merge in carried.items() if merge[0] >= number}
            for position, (_, text) in carried.items() if any(texts) else ():
                texts += [""] * (position + 1 - len(texts))
                texts[position] = text
                self._count_text(text)
            while merges and merges[-1][1] <= number:
                column, _, _, last_row = merges.pop()
                if column <= len(texts):
                    carried[column - 1] = last_row, texts[column - 1]
            self._count_row(number, texts)
            yield number, texts

    def _count_row(self, number: int, texts: list[str]) -> None:
        """Limits the rows and cells. Blank ones are not stored, so the file's size does not."""
        self._cells += len(texts)
        if number > _MOST_ROWS:
            self._survey.refuse(f"{_MOST_ROWS:,} rows")
        if self._cells > _MOST_CELLS:
            self._survey.refuse("10 million cells")

    def _count_text(self, text: str) -> None:
        """Limits the text. The file stores a string once, however many cells show it."""
        self._chars += len(text)
        if len(text) > limits.CELL_CHARS:
            self._survey.refuse("a million characters in a cell")
        if self._chars > limits.SHEET_BYTES:
            self._survey.refuse("200 MB of text")


@contextmanager
def open_workbook(path: Path) -> Iterator[Workbook]:
    """Opens an .xlsx file. Raises InputError if it is broken or over a limit."""

    def load(*, data_only: bool) -> Any:
        book = load_workbook(path, read_only=True, data_only=data_only, keep_links=False)
        return stack.enter_context(closing(book))

    try:
        with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
            survey = _Survey(path)
            formulas = load(data_only=False) if survey.has_formulas else None
            yield Workbook(survey, load(data_only=True), formulas)
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # openpyxl has no error of its own for a broken file
        raise InputError(
            f"{shown(path)} cannot be read as a workbook ({clip(str(error))}). Open it and save "
            "it again as .xlsx, with no password."
        ) from None


def _rows(tab: Any) -> Any:
    tab.reset_dimensions()  # some programs state too few rows, and the rest would be left out
    return tab.iter_rows()


# A cell as the user sees it, where its format leaves no doubt


def _text(cell: Any) -> tuple[str, str]:
    """The cell's text, and why the user may see something else."""
    value = cell.value
    if isinstance(value, str):
        why = f"it shows the error {clip(value)}" if cell.data_type == "e" else ""
        return lf(_CONTROL.sub(lambda match: chr(int(match[1], 16)), value)), why
    if isinstance(value, bool):
        return str(value).upper(), ""
    code = cell.number_format
    if isinstance(value, int | float):
        kind, seen, held = "number", _shown_number(value, code), _plain(value)
        if abs(value) >= 1e15:
            return held, f"it is held as the number {clip(held)}, which keeps only 15 digits"
    else:
        seen = _shown_moment(value, code) if isinstance(value, date | time) else None
        kind, held = "date or time", str(value).removesuffix(" 00:00:00")
    if seen is not None:
        return seen, ""
    return held, (
        f"it is held as the {kind} {held}, and how its format {quoted(code, 30)} shows that "
        "depends on the computer"
    )


def _shown_number(value: float, code: str) -> str | None:
    """The number in that format, or None if that depends on the computer."""
    if not abs(value) < 1e15:  # the workbook has kept only the first 15 digits
        return None
    if code.lower() in ("general", "@"):
        return _plain(value)
    positive, *others = code.split(";")
    match = _NUMBER.fullmatch(re.sub(r"_.", "", positive))
    if not match or (value < 0 and others) or (value == 0 and others[1:]):
        return None
    before, grouping, zeros, places, optional, percent, after = match.groups("")
    if len(places + optional) > 10:
        return None
    exact = Decimal(_plain(abs(value))) * (100 if percent else 1)
    rounded = exact.quantize(Decimal(10) ** -len(places + optional), ROUND_HALF_UP)
    whole, _, fraction = f"{rounded:f}".partition(".")
    whole = f"{int(whole):,}" if "," in grouping else whole.zfill(len(zeros))
    fraction = fraction.rstrip("0").ljust(len(places), "0")
    digits = f"{whole}.{fraction}" if fraction else whole
    sign = "-" if value < 0 and rounded else ""
    return sign + _literal(before) + digits + percent + _literal(after)


def _shown_moment(value: date | time, code: str) -> str | None:
    """The date or time in that format, or None if that depends on the computer's language."""
    if code in _BY_REGION:
        return None
    if isinstance(value, time):
        value = datetime.combine(date(1899, 12, 30), value)
    elif not isinstance(value, datetime):
        value = datetime.combine(value, time())
    tokens = _DATE_TOKEN.findall(code.removesuffix(";@"))
    hour = (value.hour % 12 or 12) if "am/pm" in code.lower() else value.hour
    fields = {"d": value.day, "h": hour, "s": value.second}
    shown, previous = [], ""
    for position, token in enumerate(tokens):
        kind = token[0].lower()
        if token.lower() == "am/pm":
            shown.append("AM" if value.hour < 12 else "PM")
        elif kind == "y":
            shown.append(str(value.year)[-2 if len(token) < 3 else 0 :])
        elif kind in "mdhs" and len(token) < 3:
            minutes = previous == "h" or "".join(tokens[position + 1 :]).lower().startswith(":s")
            part = fields.get(kind, value.minute if minutes else value.month)
            shown.append(str(part).zfill(len(token)))
            previous = kind
        elif kind in '"\\-/.,: t':
            shown.append(_literal(token))
        else:
            return None
    return "".join(shown)


def _plain(value: float) -> str:
    return f"{Decimal(f'{value:.15g}'):f}"


def _literal(code: str) -> str:
    return re.sub(r'"([^"]*)"|\\(.)|\[\$([^\]-]+)[^\]]*\]', r"\1\2\3", code)
