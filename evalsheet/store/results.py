"""results.csv, checks.csv and summary.json: the same answers always give the same bytes."""

import csv
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import cast, get_args

from evalsheet.core import hints, limits
from evalsheet.core.files import read_text, shown
from evalsheet.core.records import Check, Outcome, Result, Run, Status, Summary
from evalsheet.core.text import digest
from evalsheet.errors import InputError
from evalsheet.sheet.apostrophe import inert, unprotect
from evalsheet.store.outputs import Output, in_results
from evalsheet.store.shapes import load, shaped

FORMAT = 1
COLUMNS = Result.__slots__
RESULTS, CHECKS, SUMMARY = "results.csv", "checks.csv", "summary.json"
_STATUSES = get_args(Status)
_CHECK_COLUMNS = ("id", "assertion_type", "field", "expected", "status", "value")


# Writing


def write_run(out: Path, run: Run, separator: str) -> None:
    """Writes the three files, tied together by fingerprints that it adds to the summary."""
    results = _as_csv(_result_rows(run, separator), separator)
    checks = _as_csv(_check_rows(run, separator), separator)
    run.summary["fingerprints"]["results"] = digest(results)
    run.summary["fingerprints"]["checks"] = digest(checks)
    summary = json.dumps(run.summary, indent=2, ensure_ascii=False) + "\n"
    texts = [summary], ["\ufeff", checks], ["\ufeff", results]  # Excel needs the BOM
    with ExitStack() as drafts:
        for output, text in zip(outputs_in(out), texts, strict=True):
            file = drafts.enter_context(output.writing())
            file.writelines(text)
            file.flush()  # if the disk is full, learn it before any file is replaced


def outputs_in(out: Path) -> list[Output]:
    """The three files. results.csv is last, and so is replaced first: Excel may have locked it."""
    return [
        in_results(out, SUMMARY, "summary"),
        in_results(out, CHECKS, "checks"),
        in_results(out, RESULTS, "results"),
    ]


def plain_number(value: float) -> float:
    """The number as an int if it is whole, so that 2.0 is written 2."""
    return int(value) if value == int(value) else value


def _result_rows(run: Run, separator: str) -> Iterator[Sequence[object]]:
    yield COLUMNS
    for r in run.results:
        texts = (r.id, r.status, r.category, r.assertion_type, r.expected, r.actual, r.reason)
        numbers = (r.judge_score, r.passes, r.runs, _decimal(r.points, separator))
        yield (*map(inert, texts), *numbers, "yes" if r.critical else "", inert(r.input))


def _check_rows(run: Run, separator: str) -> Iterator[Sequence[object]]:
    yield _CHECK_COLUMNS
    for name, outcomes in run.outcomes.items():
        for o in outcomes:
            texts = (name, o.check.kind, o.check.field, o.check.expected)
            value = "" if o.value is None else _decimal(round(o.value, 6), separator)
            yield (*map(inert, texts), o.status, value)


def _decimal(value: float, separator: str) -> str:
    """A number for a cell. Where Excel expects semicolons, it would read 1.5 as a date."""
    return str(plain_number(value)).replace(".", "," if separator == ";" else ".")


def _as_csv(rows: Iterable[Sequence[object]], separator: str) -> str:
    lines: list[str] = []  # a StringIO would take four bytes a character
    file = SimpleNamespace(write=lines.append)
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows(rows)
    return "".join(lines)


# Reading


def read_run(out: Path) -> Run:
    """The results in a folder. Raises InputError if they are absent, damaged or edited."""

    def read(name: str) -> str | None:
        return read_text(out / name) if (out / name).is_file() else None

    if run := parse_run(read, shown(out), verify=True):
        return run
    raise InputError(
        f"There are no results in {shown(out)}. Run `{hints.command('run')}` first, or "
        "name the suite's folder with --suite DIR."
    )


def parse_run(read: Callable[[str], str | None], place: str, *, verify: bool) -> Run | None:
    """The results that `read` gives, or None if there are none. `verify` refuses edited ones.

    `read` gives a file's text, with LF line ends and no BOM, or None if it is absent.
    """
    table, summary_text = read(RESULTS), read(SUMMARY)
    if table is None or summary_text is None:
        return None
    summary = parse_summary(summary_text, place)
    stored = summary["fingerprints"]
    # A checks.csv that the summary does not vouch for is from another run, and is not used.
    checks = read(CHECKS) if "checks" in stored else None
    vouched = checks if checks and digest(checks) == stored.get("checks") else None
    try:
        results = [_result(cells) for cells in _rows(table, COLUMNS)]
        run = Run(results, summary, outcomes=_outcomes(vouched) if vouched else {})
    except (ValueError, LookupError, csv.Error):
        raise _damaged(place, table) from None
    edited = [RESULTS] * (digest(table) != stored.get("results"))
    edited += [CHECKS] * ("checks" in stored and not vouched)
    if verify and edited:
        raise InputError(
            f"The results in {place} are stale: {edited[0]} was changed after the run, by hand, "
            "by a spreadsheet or by a merge. Run the suite again."
        )
    return run


def parse_summary(text: str, place: str) -> Summary:
    """The summary in a file's text, with any keys that later releases added. Raises InputError."""
    try:
        summary = load(text, FORMAT, f"{SUMMARY} in {place}")
        known = shaped(summary, Summary)
        json.dumps({**known, "settings": None}, allow_nan=False)  # NaN would pass every limit
    except ValueError:
        raise _damaged(place, text) from None
    if known["interval"] and len(known["interval"]) != 2:
        raise _damaged(place)
    return cast(Summary, summary)


def _rows(table: str, columns: Sequence[str]) -> Iterator[list[str]]:
    csv.field_size_limit(8 * limits.REPLY_BYTES)
    rows = csv.reader(io.StringIO(table), delimiter=table[len("id")], strict=True)
    if tuple(header := next(rows))[: len(columns)] != columns:
        raise ValueError(header)
    return rows


def _result(cells: list[str]) -> Result:
    name, status, category, kind, expected, actual, reason = map(unprotect, cells[:7])
    score, passes, runs, points, critical, given = cells[7:13]
    return Result(
        *(name, _status(status), category, kind, expected, actual, reason),
        judge_score=int(score) if score else None,
        passes=int(passes),
        runs=int(runs),
        points=float(points.replace(",", ".")),
        critical=bool(critical),
        input=unprotect(given),
    )


def _outcomes(table: str) -> dict[str, list[Outcome]]:
    found: dict[str, list[Outcome]] = {}
    for name, kind, field, expected, status, value, *_ in _rows(table, _CHECK_COLUMNS):
        check = Check(sys.intern(kind), unprotect(expected), unprotect(field))
        number = float(value.replace(",", ".")) if value else None
        found.setdefault(unprotect(name), []).append(Outcome(check, _status(status), "", number))
    return found


def _status(cell: str) -> Status:
    if cell not in _STATUSES:
        raise ValueError(cell)
    return cast(Status, sys.intern(cell))


def _damaged(place: str, text: str = "") -> InputError:
    if "\n<<<<<<< " in text:
        return InputError(
            f"The results in {place} are damaged by a merge conflict. "
            f"Settle it with `{hints.command('resolve')}`."
        )
    return InputError(
        f"The results in {place} are damaged, perhaps by a merge or a spreadsheet. "
        "Run the suite again."
    )
