"""The sheet of people's labels: writing one to fill in, and reading it back."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path

from evalsheet.checks.judge import PROMPTS, RUBRIC
from evalsheet.core import hints
from evalsheet.core.files import shown, write_bytes
from evalsheet.core.records import Question
from evalsheet.core.text import as_name, count, digest, listed, nfc, quoted
from evalsheet.errors import InputError
from evalsheet.settings import Settings
from evalsheet.sheet.apostrophe import protect
from evalsheet.sheet.table import Row, Table, read_table
from evalsheet.sheet.writing import edited_text
from evalsheet.store.journal import Journal
from evalsheet.store.results import read_run

log = logging.getLogger("evalsheet")

COLUMNS = {
    "rubric": ("id", "input", "output", "rubric", "human"),
    "pairwise": ("id", "input", "output_a", "output_b", "human"),
}
KIND = "assertion_type"  # an optional column: which check's prompt the judge gets
PROMPT_OF = {"llm_rubric" if name == RUBRIC else name: name for name in PROMPTS}
FILE = "labels.csv"
Labelled = tuple[str, Question, str]  # an id, what the judge is asked, and a person's label
_AGREEING = {"pass": ("pass", "4", "5"), "fail": ("fail", "1", "2", "3")}
SCORES = ("1", "2", "3", "4", "5")
_LABELS = {
    "rubric": {label: label for label in (*SCORES, "pass", "fail")},
    "pairwise": {"a": "A", "b": "B", "tie": "tie"},
}
_ALLOWED = {"rubric": "1 to 5, pass or fail", "pairwise": "A, B or tie"}

Judged = tuple[str, Question]  # with the case's id


@dataclass(frozen=True)
class Labels:
    """A sheet of people's labels, of single outputs or of pairs."""

    name: str
    kind: str  # rubric or pairwise
    rows: Sequence[Row]  # the labelled ones, trimmed as a run trims, with `human` spelt one way
    unlabelled: int


def _kind(table: Table) -> str:
    kind = "pairwise" if {"output_a", "output_b"} & set(table.columns) else "rubric"
    if missing := [name for name in COLUMNS[kind] if name not in table.columns]:
        shapes = " or, for pairs, ".join(",".join(columns) for columns in COLUMNS.values())
        raise InputError(f"{table.name}: the header has no {listed(missing)}. It needs {shapes}.")
    return kind


def _label(kind: str, row: Row) -> str:
    typed = row.cells.get("human", "").strip().lower()
    return _LABELS[kind].get(re.sub(r"(?<=\d)[.,]0+$", "", typed), "")


def read_labels(path: Path, encoding: str) -> Labels:
    """Reads and validates a sheet of labels. Raises InputError with every problem."""
    table = read_table(path, dict.fromkeys([*COLUMNS["rubric"], *COLUMNS["pairwise"]]), encoding)
    kind, problems = _kind(table), list(table.problems)
    problems += [table.misplaced(row) for row in table.above if _label(kind, row)]
    rows: list[Row] = []
    first_rows: dict[str, int] = {}
    for row in table.rows:
        cells = {name: nfc(row.cells[name].strip()) for name in COLUMNS[kind]}
        if not cells["human"]:
            continue
        label = _label(kind, row)
        wrong = {}
        if not cells["id"]:
            wrong["id"] = "it is blank. Give the row a name."
        elif (first := first_rows.setdefault(cells["id"], row.number)) != row.number:
            wrong["id"] = f"{quoted(cells['id'])} is the id of row {first} too. Rename one."
        if cells.get("rubric") == "":
            wrong["rubric"] = "it is blank. Say what the output must do."
        check = as_name(row.cells.get(KIND, "")) or "llm_rubric"
        if kind == "rubric" and check not in PROMPT_OF:
            wrong[KIND] = f"{quoted(check)} is not one of {listed([*PROMPT_OF])}."
        if not label:
            wrong["human"] = f"{quoted(cells['human'])} is not a label. Write {_ALLOWED[kind]}."
        problems += [f"{table.place(row.number, name)}: {why}" for name, why in wrong.items()]
        rows.append(Row(row.number, cells | {"human": label, KIND: check}))
    if not rows and not problems:
        problems.append(f"{table.name} has no labels. Fill the human column with {_ALLOWED[kind]}.")
    if problems:
        raise InputError(*problems)
    if unlabelled := len(table.rows) - len(rows):
        log.warning(f"{table.name}: left out {count(unlabelled, 'row')} with no label yet.")
    return Labels(table.name, kind, rows, unlabelled)


def _cells(name: str, question: Question, label: str) -> dict[str, str]:
    kind, *texts = question
    cells = dict(zip(COLUMNS["rubric"], map(protect, (name, *texts, label)), strict=True))
    return cells if kind == RUBRIC else cells | {KIND: kind}


def _unique(name: str, taken: set[str]) -> str:
    names = (f"{name} ({number})" if number > 1 else name for number in itertools.count(1))
    taken.add(free := next(each for each in names if each not in taken))
    return free


def _new_labels(rows: Sequence[Labelled], separator: str) -> bytes:
    """The bytes of a new sheet with these rows."""
    taken: set[str] = set()
    cells = [_cells(_unique(name, taken), question, label) for name, question, label in rows]
    columns = [*COLUMNS["rubric"], *[KIND] * any(KIND in row for row in cells)]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, "llm_rubric", delimiter=separator, lineterminator="\n")
    writer.writeheader()
    writer.writerows(cells)
    return text.getvalue().encode("utf-8-sig")


def _key(kind: str, *texts: str) -> tuple[str, ...]:
    return kind, *(nfc(text.strip()) for text in texts)


def with_labels(path: Path, rows: Sequence[Labelled], separator: str) -> tuple[bytes, list[str]]:
    """The file with these labels in it, and the ids of those that it did not have."""
    if not path.exists():
        return _new_labels(rows, separator), [name for name, _, _ in rows]
    table = read_table(path, COLUMNS["rubric"])
    if table.problems or _kind(table) != "rubric":
        raise InputError(*table.problems or [f"{table.name} holds labels of pairs. Rename it."])
    known = {
        _key(
            PROMPT_OF.get(as_name(c.get(KIND, "")), RUBRIC), c["input"], c["output"], c["rubric"]
        ): row
        for row in table.rows
        for c in [row.cells]
    }
    taken = {row.cells["id"].strip() for row in table.rows}
    cells, added, changed = {}, [], []
    for name, question, label in rows:
        row = known.get(_key(*question))
        if row is None:
            added.append(_cells(_unique(name, taken), question, label))
        elif _label("rubric", row) in _AGREEING[label]:
            continue
        else:
            cells[row.number, "human"] = label
        changed.append(name)
    return edited_text(path, table, "utf-8", cells, added).encode(), changed


def _judged(folder: Path, out: str) -> dict[Judged, bool]:
    """Each distinct thing that the judge scored, and whether it passed."""
    run = read_run(folder / out)
    threshold = run.summary["settings"].get("judge_threshold", Settings().judge_threshold)
    found = {
        (attempt.job.case.id, asked.question): (asked.score or 0) >= threshold
        for attempt in Journal(folder, out).attempts_of(run)
        for asked in attempt.judgings
    }
    if found:
        return found
    if any(result.judge_score for result in run.results):
        raise InputError(
            "These results were made in another checkout, which kept what the judge saw. "
            f"Run `{hints.command('run')}` here first."
        )
    raise InputError("The last run put no case to the judge, so there is nothing to label.")


def write_sample(folder: Path, settings: Settings, size: int, path: Path) -> int:
    """Writes a sheet to label from the last run, and gives its number of rows.

    It takes the judge's passes and fails in turn, so that the labels can hold both classes.
    """
    if path.exists():
        raise InputError(
            f"{shown(path)} exists, and may hold labels. Name another file: "
            + hints.command("calibrate", f"more-labels.csv --sample {size}")
        )
    judged = _judged(folder, settings.out)
    shuffled = sorted(judged, key=digest)
    sides = ([row for row in shuffled if judged[row] == passed] for passed in (False, True))
    chosen = [row for row in chain(*zip_longest(*sides)) if row][:size]
    chosen.sort(key=lambda row: digest([row, "again"]))  # or the order would give the score away
    rows = [(name, question, "") for name, question in chosen]
    write_bytes(path, _new_labels(rows, settings.results_separator))
    return len(chosen)
