"""results.csv and summary.json: the same answers always give the same bytes."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from evalsheet import git, limits
from evalsheet.errors import InputError
from evalsheet.files import read_text, replacing, require_format, shown
from evalsheet.sheets.apostrophe import inert, unprotect
from evalsheet.stats import effective_size, weighted_score, wilson
from evalsheet.text import digest
from evalsheet.types import Json, Result, Run, Status

FORMAT = 1
COLUMNS = Result.__slots__
RESULTS, SUMMARY = "results.csv", "summary.json"
_SUMMARY_KEYS = {
    *("total", "passed", "failed", "errors", "skipped", "score", "points", "possible", "interval"),
    *("categories", "metrics", "model", "replayed", "judge", "judge_replayed", "partial"),
    *("settings", "test_columns", "fingerprints"),
}


def plain_number(value: float) -> float:
    """2.0 is written 2."""
    return int(value) if value == int(value) else value


def _tally(results: Sequence[Result]) -> Json:
    statuses = Counter(result.status for result in results)
    score = weighted_score((r.points, r.status == "pass") for r in results if r.status != "skip")
    return {
        "total": len(results),
        "passed": statuses["pass"],
        "failed": statuses["fail"],
        "errors": statuses["error"],
        "skipped": statuses["skip"],
        "score": None if score is None else round(score, 4),
        "points": plain_number(
            round(math.fsum(r.points for r in results if r.status == "pass"), 6)
        ),
        "possible": plain_number(
            round(math.fsum(r.points for r in results if r.status != "skip"), 6)
        ),
    }


def summarise(results: Sequence[Result], metrics: Mapping[str, Sequence[float]]) -> Json:
    overall = _tally(results)
    weights = [result.points for result in results if result.status != "skip"]
    bounds = wilson(overall["score"] / 100, effective_size(weights)) if any(weights) else None
    categories: dict[str, list[Result]] = {}
    for result in results:
        if result.category:
            categories.setdefault(result.category, []).append(result)
    return {
        "format": FORMAT,
        **overall,
        "interval": bounds and [round(100 * bound, 2) for bound in bounds],
        "categories": {name: _tally(categories[name]) for name in sorted(categories)},
        "metrics": {
            name: {"mean": round(math.fsum(values) / len(values), 6), "n": len(values)}
            for name, values in sorted(metrics.items())
        },
    }


def _as_csv(results: Sequence[Result], separator: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerow(COLUMNS)
    for r in results:
        texts = (r.id, r.status, r.category, r.assertion_type, r.expected, r.actual, r.reason)
        # Where Excel expects semicolons it expects a decimal comma, and reads 1.5 as a date.
        points = str(plain_number(r.points)).replace(".", "," if separator == ";" else ".")
        numbers = (r.judge_score, r.passes, r.runs, points, "yes" if r.critical else "")
        writer.writerow((*map(inert, texts), *numbers, inert(r.input)))
    return text.getvalue()


def write_run(out: Path, run: Run, separator: str) -> None:
    """Adds the table's fingerprint to the summary, which ties the two files together."""
    table = _as_csv(run.results, separator)
    run.summary["fingerprints"]["results"] = digest(table)
    with replacing(out / SUMMARY) as summary:
        summary.write(json.dumps(run.summary, indent=2, ensure_ascii=False) + "\n")
        summary.flush()  # if the disk is full, learn it before either file is replaced
        with replacing(out / RESULTS, "utf-8-sig") as results:
            results.write(table)


def _result(cells: list[str]) -> Result:
    name, status, *texts = map(unprotect, cells[:7])
    score, passes, runs, points, critical, given = cells[7:13]
    if status not in ("pass", "fail", "error", "skip"):
        raise ValueError(status)
    category, kind, expected, actual, reason = texts
    return Result(
        *(name, cast(Status, status), category, kind, expected, actual, reason),
        judge_score=int(score) if score else None,
        passes=int(passes),
        runs=int(runs),
        points=float(points.replace(",", ".")),
        critical=bool(critical),
        input=unprotect(given),
    )


def parse_run(table: str, summary_text: str, place: str) -> Run:
    """From the text of the two files, with LF line ends and no BOM. `place` is for messages."""
    try:
        summary = json.loads(summary_text)
        require_format(summary.get("format"), FORMAT, f"{SUMMARY} in {place}")
        csv.field_size_limit(8 * limits.REPLY_BYTES)
        header, *rows = csv.reader(io.StringIO(table), delimiter=table[len("id")], strict=True)
        if tuple(header[: len(COLUMNS)]) != COLUMNS or not summary.keys() >= _SUMMARY_KEYS:
            raise ValueError(header)
        return Run([_result(cells) for cells in rows], summary)
    except (ValueError, LookupError, TypeError, AttributeError, csv.Error):
        raise InputError(
            f"The results in {place} are damaged, perhaps by a merge or a spreadsheet. "
            "Run the suite again."
        ) from None


def read_run(out: Path) -> Run:
    if not ((out / RESULTS).is_file() and (out / SUMMARY).is_file()):
        raise InputError(
            f"There are no results in {shown(out)}. Run `evalsheet run` first, or name the "
            "suite's folder with --suite DIR."
        )
    table = read_text(out / RESULTS)
    run = parse_run(table, read_text(out / SUMMARY), shown(out))
    if run.summary["fingerprints"].get("results") != digest(table):
        raise InputError(
            f"The results are stale: {shown(out / RESULTS)} was changed after the run, by hand, "
            "by a spreadsheet or by a merge. Run the suite again."
        )
    return run


def read_run_at(folder: Path, out: str, commit: str) -> Run | None:
    """The results that a commit holds in the suite's `out` folder, if it holds any."""
    table, summary = (git.read_at(folder, commit, f"{out}/{name}") for name in (RESULTS, SUMMARY))
    return parse_run(table, summary, f"commit {commit[:8]}") if table and summary else None
