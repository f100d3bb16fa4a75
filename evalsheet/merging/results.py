"""Merges results by id. They stay fresh only if each row was made by the suite as it now is."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from evalsheet import environment
from evalsheet.errors import InputError, Problems
from evalsheet.gate.freshness import fresh_inputs
from evalsheet.merging.conflict import Conflict
from evalsheet.merging.three_way import Three, merged_order
from evalsheet.settings import merge
from evalsheet.store.outputs import Output
from evalsheet.store.results import CHECKS, RESULTS, SUMMARY, parse_run, write_run
from evalsheet.store.revision import Revision
from evalsheet.suite import fingerprints
from evalsheet.suite.inputs import load_inputs
from evalsheet.suite.run_snapshot import add_metrics
from evalsheet.suite.scoring import summarise
from evalsheet.text import lf
from evalsheet.types import Case, Json, Outcome, Result, Run, Summary

FILES = (RESULTS, CHECKS, SUMMARY)
_OF_THE_SHEET = ("tests", "reply column")
_OF_THE_SETUP = ("model", "replayed", "judge", "judge_replayed", "settings", "test_columns")


class _Row(NamedTuple):
    result: Result
    outcomes: Sequence[Outcome]


class _Valid(NamedTuple):
    """What one side's run still says about the merged suite."""

    summary: Summary  # with the merged sheet's fingerprints
    cases: Sequence[Case]  # of the merged sheet
    rows: Mapping[str, _Row]  # of the cases that the merge left as that side had them


def _parse(files: Mapping[str, bytes | None], *, verify: bool) -> Run | None:
    texts = {n: lf(b.decode("utf-8-sig", "replace")) for n, b in files.items() if b is not None}
    with suppress(InputError):
        return parse_run(texts.get, "git", verify=verify)
    return None


def _rows(run: Run | None) -> dict[str, _Row]:
    return {r.id: _Row(r, run.outcomes.get(r.id, ())) for r in run.results} if run else {}


def _filled(case: Case) -> dict[str, str]:
    return {column: text for column, text in case.cells.items() if text}


def _valid(folder: Path, keys: Json, out: str, run: Run, commit: str) -> _Valid | None:
    summary = deepcopy(run.summary)
    settings, stored = merge({}, summary["settings"]), cast(Json, summary["fingerprints"])
    with environment.of_suite(folder):
        inputs = load_inputs(folder, settings, Problems())
    then = Revision(folder, commit).cases(settings)
    before, now = (
        cast(Json, fingerprints.of_run(each, keys, summary["test_columns"], {}, {}))
        for each in (replace(inputs, cases=then), inputs)
    )
    tied_together = any(column.startswith("eval_") for column in inputs.table.columns)
    if tied_together or any(before[part] != stored.get(part) for part in _OF_THE_SHEET):
        return None
    stored.update({part: now[part] for part in _OF_THE_SHEET})
    fresh_inputs(folder, keys, out, replace(run, summary=summary))
    cells, rows = {case.id: _filled(case) for case in then}, _rows(run)
    kept = {
        c.id: rows[c.id] for c in inputs.cases if c.id in rows and cells.get(c.id) == _filled(c)
    }
    return _Valid(summary, inputs.cases, kept)


def _setup(summary: Summary) -> object:
    facts = cast(Json, summary)
    read = {k: v for k, v in facts["fingerprints"].items() if k not in ("results", "checks")}
    return read, [facts.get(name) for name in (*_OF_THE_SETUP, "altered", "rerouted", "served")]


def _choose(base: _Row | None, rows: Sequence[_Row]) -> _Row:
    """The row that changed. If both did, one that does not pass."""
    return min(rows, key=lambda row: (row == base, row.result.status == "pass"))


def _run_of(rows: Sequence[_Row], summary: Summary) -> Run:
    results = [row.result for row in rows]
    totals = {k: v for k, v in summary.items() if k != "unscored"} | {**summarise(results, {})}
    return Run(results, cast(Summary, totals), outcomes={r.result.id: r.outcomes for r in rows})


def _fresh(valid: Sequence[_Valid], base: Mapping[str, _Row]) -> Run | None:
    for first in valid:
        sides = [side.rows for side in valid if _setup(side.summary) == _setup(first.summary)]
        rows = {c.id: [side[c.id] for side in sides if c.id in side] for c in first.cases}
        if all(rows.values()):
            run = _run_of([_choose(base.get(name), rows[name]) for name in rows], first.summary)
            add_metrics(run, first.cases)
            return run
    return None


def _by_id(sides: Three[dict[str, _Row]]) -> list[_Row]:
    found = []
    for name in merged_order(sides.map(list)):
        rows = Three(*(side.get(name) for side in sides))
        if rows.clashes or rows.merged:
            found.append(_choose(rows.base, [row for row in rows[1:] if row]))
    return found


def merge_results(conflict: Conflict, folder: Path, keys: Json) -> list[Path]:
    """Gives the files that it wrote."""
    settings = merge(keys, {})
    paths = [(folder / settings.out / name).resolve() for name in FILES]
    stored = {name: conflict.versions(path) for name, path in zip(FILES, paths, strict=True)}
    # With no conflict git may still have joined two summaries, into one of a run that never was.
    if not (stored[SUMMARY].clashes or any(path in conflict.unmerged for path in paths)):
        return []
    files = Three(0, 1, 2).map(lambda side: {name: stored[name][side] for name in FILES})
    runs = files.map(lambda side: _parse(side, verify=False))
    if not (either := runs.ours or runs.theirs):
        raise InputError("neither side's results can be read")
    valid = []
    for side, commit in zip(files[1:], (conflict.commits or ())[1:], strict=False):
        with suppress(InputError):
            if run := _parse(side, verify=True):
                valid.append(_valid(folder, keys, settings.out, run, commit))
    fresh = _fresh([side for side in valid if side], _rows(runs.base))
    run = fresh or _run_of(_by_id(runs.map(_rows)), either.summary)
    table = stored[RESULTS].ours or stored[RESULTS].theirs or b""
    write_run(folder / settings.out, run, table.decode("utf-8-sig", "replace")[len("id")])
    if not fresh:
        run.summary["fingerprints"]["results"] = "merged"  # no table has this, so they are stale
        Output(paths[-1], "summary").write(
            json.dumps(run.summary, indent=2, ensure_ascii=False) + "\n"
        )
    return paths
