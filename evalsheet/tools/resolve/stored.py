"""Merges the baseline, the recordings and the results, each by case or request."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from evalsheet.core.records import Case, Json, Outcome, Result, Run, Summary
from evalsheet.core.snapshots import Entry, test_of
from evalsheet.core.text import count, json_line, lf
from evalsheet.errors import InputError, Problems
from evalsheet.gate.costs import is_dearer
from evalsheet.gate.freshness import fresh_inputs
from evalsheet.gate.pairing import find_renames
from evalsheet.runs import fingerprints
from evalsheet.runs.inputs import load_inputs
from evalsheet.runs.scoring import add_metrics, summarise
from evalsheet.settings import merge
from evalsheet.store.baseline import entry_of, laid_out, parse_baseline, state_of
from evalsheet.store.outputs import Output
from evalsheet.store.recordings import parse_recordings
from evalsheet.store.results import CHECKS, RESULTS, SUMMARY, parse_run, write_run
from evalsheet.store.revision import Revision
from evalsheet.tools.resolve.conflict import Conflict, Three, merged_order
from evalsheet.usercode import environment

_OF_THE_MODEL = ("model", "served", "replayed", "version", "servers")  # one run's, so not split
_FILES = (RESULTS, CHECKS, SUMMARY)
_OF_THE_SHEET = ("tests", "reply column")
_OF_THE_SETUP = ("model", "replayed", "judge", "judge_replayed", "settings", "test_columns")


# The baseline is merged as its stored lines, so that format 1 stays format 1.


def _acceptances(lists: Three[list[Json]]) -> list[Json]:
    """Every reason that either side gave."""
    if not lists.clashes:
        return lists.merged
    ours, added = list(lists.ours), []
    for acceptance in lists.theirs:
        ours.remove(acceptance) if acceptance in ours else added.append(acceptance)
    return lists.ours + added


def _fits(line: Json | None, case: Case | None) -> bool:
    if line is None or case is None:
        return line is None and case is None
    test = entry_of(line).test
    return not test_of(case, list(test.cells), typed=test.typed).edits_since(test)


def _without_reasons(line: Json | None) -> Json | None:
    if line is None or line["status"] == "removed":
        return None
    return {name: value for name, value in line.items() if name != "accepted"}


def _line(name: str, stored: Three[Json | None], case: Case | None) -> tuple[Json | None, bool]:
    """The merged line, and whether the sides disagree on the case's test or outcome."""
    lines = stored.map(_without_reasons)
    states = lines.map(lambda line: state_of(entry_of(line)) if line else None)
    line = lines.merged
    if lines.clashes:
        wanted = states[1:] if states.clashes else [states.merged]
        sides = [side for side, state in zip(lines[1:], states[1:], strict=True) if state in wanted]
        # A pass is the stricter line: it blocks if the merged version fails the case.
        line = max(
            sides,
            key=lambda side: (
                _fits(side, case),
                (side or {}).get("status") == "pass",
                (side or {}).get("record", {}).get("passes", -1),
                (side or {}).get("runs", 1),
            ),
        )
    if accepted := _acceptances(stored.map(lambda side: (side or {}).get("accepted", []))):
        line = (line or {"id": name, "status": "removed"}) | {"accepted": accepted}
    return line, states.clashes


def _parts(tables: Three[Json]) -> dict[str, Three[object]]:
    names = merged_order(tables.map(list))
    return {name: Three(*(table.get(name) for table in tables)) for name in names}


def _header(files: Three[Json], notes: list[str]) -> Json:
    model = files.map(lambda file: {key: file.get(key) for key in _OF_THE_MODEL})
    grading = _parts(files.map(lambda file: file.get("grading", {})))
    metrics = _parts(files.map(lambda file: file.get("metrics", {})))
    reasons = files.map(lambda file: file.get("accepted", {}))
    both = ["the model or its prompt"] * model.clashes + [n for n in grading if grading[n].clashes]
    notes += [f"Both sides changed {part}. The baseline has ours." for part in both]
    header = {name: values.merged for name, values in _parts(files).items() if name != "cases"}
    header |= model.merged
    # Each side's cost was accepted, so the merged version must not be blocked for the higher one.
    if files.map(lambda file: file.get("costs")).clashes:
        ours, theirs = (parse_baseline(json.dumps(side)) for side in files[1:])
        side = files.theirs if is_dearer(theirs, ours) else files.ours
        header["costs"] = side.get("costs")
    header["format"] = max(files.ours["format"], files.theirs["format"])
    header["grading"] = {n: part.merged for n, part in grading.items() if part.merged is not None}
    # A total cannot be merged. The next update makes it again.
    header["metrics"] = {n: m.merged for n, m in metrics.items() if m.merged and not m.clashes}
    header["accepted"] = {
        part: _acceptances(Three(*(side.get(part, []) for side in reasons)))
        for part in _parts(reasons)
    }
    return {name: value for name, value in header.items() if value is not None}


def _by_id(file: Json) -> Mapping[str, Json]:
    return {line["id"]: line for line in file.get("cases", ())}


def _entries(lines: Mapping[str, Json]) -> dict[str, Entry]:
    return {name: entry_of(line) for name, line in lines.items() if line["status"] != "removed"}


def _under_one_id(sides: Three[Mapping[str, Json]], sheet: Mapping[str, Case]) -> Three[Json]:
    """A case that one side renamed gets the id that the merged sheet has, on every side."""
    now: dict[str, str] = {}
    base, ours, theirs = sides
    before = _entries(base)
    for side, other in ((ours, theirs), (theirs, ours)):
        for name, was in find_renames(before, _entries(side)).items():
            if was in sheet and name not in sheet:
                now[name] = was
            elif name in sheet and was not in sheet:
                # An edit or deletion that the sheet did not keep stays under the earlier id.
                now |= {was: name} if _fits(_without_reasons(other.get(was)), sheet[name]) else {}

    def renamed(side: Mapping[str, Json]) -> Json:
        moved = {now[n]: side[n] | {"id": now[n]} for n in now if n in side}
        return moved | {name: line for name, line in side.items() if name not in now}

    return sides.map(renamed)


def merge_baseline(texts: Three[str], cases: Sequence[Case], notes: list[str]) -> str:
    """Merges baseline.json by id. `cases`, of the merged sheet, decide between two lines."""
    for text in filter(None, texts):
        parse_baseline(text)
    files: Three[Json] = texts.map(lambda text: json.loads(text or "{}"))
    sheet, lines = {case.id: case for case in cases}, []
    sides = _under_one_id(files.map(_by_id), sheet)
    for name in sorted({*sides.ours, *sides.theirs}):
        line, disputed = _line(name, Three(*(side.get(name) for side in sides)), sheet.get(name))
        lines += [line] if line else []
        if disputed:
            status = line["status"] if line else "removed"
            notes.append(f"Both sides changed {name} in the baseline. It is now: {status}.")
    parse_baseline(merged := "".join(laid_out(_header(files, notes), lines)))
    return merged


def _by_request(text: str, name: str) -> dict[tuple[str, str, int, str], str]:
    """The lines of each request. Its repeats stay together, as they are samples of one model."""
    found: dict[tuple[str, str, int, str], str] = {}
    for key, line in sorted(parse_recordings(text, name).items()):
        found[key[:-1]] = found.get(key[:-1], "") + json_line(line) + "\n"
    return found


def merge_recordings(texts: Three[str], name: str, notes: list[str]) -> str:
    """Merges recordings by request. Where both sides changed one, it keeps ours."""
    sides = texts.map(lambda text: _by_request(text, name))
    requests = sorted({*sides.ours, *sides.theirs})
    replies = [Three(*(side.get(request, "") for side in sides)) for request in requests]
    if both := sum(bool(each.clashes and each.ours and each.theirs) for each in replies):
        notes.append(f"Both sides recorded {count(both, 'request')} differently. {name} has ours.")
    return "".join((each.ours or each.theirs) if each.clashes else each.merged for each in replies)


# Merged results stay fresh only if each row was made by the suite as it now is.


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


def _rows_by_id(sides: Three[dict[str, _Row]]) -> list[_Row]:
    found = []
    for name in merged_order(sides.map(list)):
        rows = Three(*(side.get(name) for side in sides))
        if rows.clashes or rows.merged:
            found.append(_choose(rows.base, [row for row in rows[1:] if row]))
    return found


def merge_results(conflict: Conflict, folder: Path, keys: Json) -> list[Path]:
    """Merges the results by id, and gives the files that it wrote."""
    settings = merge(keys, {})
    paths = [(folder / settings.out / name).resolve() for name in _FILES]
    stored = {name: conflict.versions(path) for name, path in zip(_FILES, paths, strict=True)}
    # With no conflict git may still have joined two summaries, into one of a run that never was.
    if not (stored[SUMMARY].clashes or any(path in conflict.unmerged for path in paths)):
        return []
    files = Three(0, 1, 2).map(lambda side: {name: stored[name][side] for name in _FILES})
    runs = files.map(lambda side: _parse(side, verify=False))
    if not (either := runs.ours or runs.theirs):
        raise InputError("neither side's results can be read")
    valid = []
    for side, commit in zip(files[1:], (conflict.commits or ())[1:], strict=False):
        with suppress(InputError):
            if run := _parse(side, verify=True):
                valid.append(_valid(folder, keys, settings.out, run, commit))
    fresh = _fresh([side for side in valid if side], _rows(runs.base))
    run = fresh or _run_of(_rows_by_id(runs.map(_rows)), either.summary)
    table = stored[RESULTS].ours or stored[RESULTS].theirs or b""
    write_run(folder / settings.out, run, table.decode("utf-8-sig", "replace")[len("id")])
    if not fresh:
        run.summary["fingerprints"]["results"] = "merged"  # no table has this, so they are stale
        Output(paths[-1], "summary").write(
            json.dumps(run.summary, indent=2, ensure_ascii=False) + "\n"
        )
    return paths
