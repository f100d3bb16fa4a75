"""The sheet of people's labels: writing one to fill in, and reading it back."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from evalsheet.checks.judge import PROMPTS, RUBRIC
from evalsheet.core.records import FILES, Attachment, Question
from evalsheet.core.text import as_name, count, lf, listed, nfc, quoted
from evalsheet.errors import InputError
from evalsheet.sheet.apostrophe import protect
from evalsheet.sheet.request_columns import file_names, read_attachment
from evalsheet.sheet.table import Row, Table, read_table
from evalsheet.sheet.writing import edited_text

log = logging.getLogger("evalsheet")

COLUMNS = {
    "rubric": ("id", "input", "output", "rubric", "human"),
    "pairwise": ("id", "input", "output_a", "output_b", "human"),
}
KIND = "assertion_type"  # an optional column: which check's prompt the judge gets
PROMPT_OF = {"llm_rubric" if name == RUBRIC else name: name for name in PROMPTS}
FILE = "labels.csv"
USUAL_THRESHOLD = 4  # the lowest label of 5 that means a pass
SCORES = ("1", "2", "3", "4", "5")
_LABELS = {
    "rubric": {label: label for label in (*SCORES, "pass", "fail")},
    "pairwise": {"a": "A", "b": "B", "tie": "tie"},
}
_ALLOWED = {"rubric": "1 to 5, pass or fail", "pairwise": "A, B or tie"}


class Key(NamedTuple):
    """What tells one labelled reply from another, whatever a spreadsheet did to its spaces."""

    kind: str
    input: str
    output: str
    rubric: str


def plain(text: str) -> str:
    """A text as a `Key` holds it."""
    return nfc(lf(text)).replace("\N{NO-BREAK SPACE}", " ").strip()


def key_of(question: Question) -> Key:
    """The key of a question. The names of its files are in its input."""
    return Key(question.kind, *map(plain, (question.input, question.output, question.rubric)))


def question_in(row: Row) -> Question:
    """What a row asks the judge, without its files."""
    kind = PROMPT_OF.get(as_name(row.cells.get(KIND, "")), RUBRIC)
    return Question(kind, row.cells["input"], row.cells["output"], row.cells["rubric"])


def outcome(label: str, threshold: int) -> str:
    """A score as pass or fail. Any other label stays as it is."""
    return label if label not in SCORES else "pass" if int(label) >= threshold else "fail"


@dataclass(frozen=True)
class Labels:
    """A sheet of people's labels, of single outputs or of pairs."""

    name: str
    kind: str  # rubric or pairwise
    rows: Sequence[Row]  # the labelled ones, trimmed as a run trims, with `human` spelt one way
    unlabelled: int
    files: Mapping[int, tuple[Attachment, ...]]  # by row, what the judge is shown with it


def _kind(table: Table) -> str:
    kind = "pairwise" if {"output_a", "output_b"} & set(table.columns) else "rubric"
    if missing := [name for name in COLUMNS[kind] if name not in table.columns]:
        shapes = " or, for pairs, ".join(",".join(columns) for columns in COLUMNS.values())
        raise InputError(f"{table.name}: the header has no {listed(missing)}. It needs {shapes}.")
    return kind


def _label(kind: str, row: Row) -> str:
    typed = row.cells.get("human", "").strip().lower()
    return _LABELS[kind].get(re.sub(r"(?<=\d)[.,]0+$", "", typed), "")


def read_labels(folder: Path, path: Path, encoding: str) -> Labels:
    """Reads and validates a sheet of labels. Raises InputError with every problem."""
    table = read_table(path, dict.fromkeys([*COLUMNS["rubric"], *COLUMNS["pairwise"]]), encoding)
    kind, problems = _kind(table), list(table.problems)
    problems += [table.misplaced(row) for row in table.above if _label(kind, row)]
    rows: list[Row] = []
    first_rows: dict[str, int] = {}
    read, blank = set[tuple[str, ...]](), 0
    files, read_file = {}, cache(partial(read_attachment, folder))
    for row in table.rows:
        cells = {name: nfc(row.cells[name].strip()) for name in COLUMNS[kind]}
        if not cells["human"] or (same := tuple(cells.values())) in read:
            blank += not cells["human"]
            continue  # a merge of two branches can hold a row twice
        read.add(same)
        label = _label(kind, row)
        wrong = {}
        if not cells["id"]:
            wrong["id"] = "it is blank. Give the row a name."
        elif (first := first_rows.setdefault(cells["id"], row.number)) != row.number:
            wrong["id"] = (
                f"{quoted(cells['id'])} is the id of row {first} too. Rename or delete one."
            )
        if cells.get("rubric") == "":
            wrong["rubric"] = "it is blank. Say what the output must do."
        check = as_name(row.cells.get(KIND, "")) or "llm_rubric"
        if kind == "rubric" and check not in PROMPT_OF:
            wrong[KIND] = f"{quoted(check)} is not one of {listed([*PROMPT_OF])}."
        if not label:
            wrong["human"] = f"{quoted(cells['human'])} is not a label. Write {_ALLOWED[kind]}."
        try:
            files[row.number] = tuple(map(read_file, file_names(row.cells.get(FILES, ""))))
        except ValueError as error:
            wrong[FILES] = str(error)
        problems += [f"{table.place(row.number, name)}: {why}" for name, why in wrong.items()]
        rows.append(Row(row.number, cells | {"human": label, KIND: check}))
    if not rows and not problems:
        problems.append(f"{table.name} has no labels. Fill the human column with {_ALLOWED[kind]}.")
    if problems:
        raise InputError(*problems)
    if blank:
        log.warning(f"{table.name}: left out {count(blank, 'row')} with no label yet.")
    return Labels(table.name, kind, rows, blank, files)


class LabelSheet:
    """A sheet of labels of single outputs that is being added to. It may not exist yet."""

    def __init__(self, path: Path, separator: str) -> None:
        self.path, self._separator = path, separator
        self._table = self._read() if path.exists() else None
        rows = self._table.rows if self._table else ()
        # Where a reply has several rows, the first that is labelled stands.
        first_last = sorted(rows, key=lambda row: (bool(_label("rubric", row)), -row.number))
        self._rows = {key_of(question_in(row)): row for row in first_last}
        self._ids = {row.cells["id"].strip() for row in rows}
        self._new: list[Row] = []
        self._edits: dict[tuple[int, str], str] = {}

    def _read(self) -> Table:
        try:
            table = read_table(self.path, COLUMNS["rubric"])
        except InputError as error:  # --encoding is no help here, since new rows may need UTF-8
            raise InputError(re.sub(r"(?s), or name the encoding.*", ".", str(error))) from None
        if table.problems or _kind(table) != "rubric":
            raise InputError(*table.problems or [f"{table.name} holds labels of pairs. Rename it."])
        if not table.separator:
            raise InputError(f'{table.name} is a workbook. Save it as "CSV UTF-8" to add to it.')
        return table

    @property
    def keys(self) -> Collection[Key]:
        """The replies that it has, labelled or not."""
        return self._rows.keys()

    @property
    def is_changed(self) -> bool:
        """Whether there is anything to write."""
        return bool(self._new or self._edits)

    def verdict(self, question: Question) -> str:
        """Its label of this reply as pass or fail, any other text as it is, or else blank."""
        if (row := self._rows.get(key_of(question))) is None:
            return ""
        return outcome(_label("rubric", row), USUAL_THRESHOLD) or row.cells["human"].strip()

    def put(self, name: str, question: Question, label: str = "") -> None:
        """Gives a reply this label, in the row that it has or in a new one."""
        if row := self._rows.get(key := key_of(question)):
            row.cells["human"] = label
            self._edits |= {(row.number, "human"): label} if row.number else {}
            return
        names = (f"{name} ({number})" if number > 1 else name for number in itertools.count(1))
        self._ids.add(free := next(each for each in names if each not in self._ids))
        texts = (free, question.input, question.output, question.rubric, label)
        cells = dict(zip(COLUMNS["rubric"], map(protect, texts), strict=True))
        if question.kind != RUBRIC:
            cells[KIND] = question.kind
        if question.files:
            cells[FILES] = protect(" | ".join(file.name for file in question.files))
        self._rows[key] = Row(0, cells)
        self._new.append(self._rows[key])

    def content(self) -> bytes:
        """The file, with its other rows and their bytes as they were."""
        rows = [row.cells for row in self._new]
        if self._table:
            return edited_text(self.path, self._table, "utf-8", self._edits, rows).encode()
        columns = [*COLUMNS["rubric"], *(c for c in (KIND, FILES) if any(c in r for r in rows))]
        lines = [columns, *([({KIND: "llm_rubric"} | r).get(c, "") for c in columns] for r in rows)]
        text = io.StringIO()
        csv.writer(text, delimiter=self._separator, lineterminator="\n").writerows(lines)
        return text.getvalue().encode("utf-8-sig")
