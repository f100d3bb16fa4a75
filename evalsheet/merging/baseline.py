"""Merges baseline.json by id. It works on the stored lines, so that format 1 stays format 1."""

import json
from collections.abc import Mapping, Sequence

from evalsheet.gate.costs import is_dearer
from evalsheet.gate.pairing import find_renames
from evalsheet.merging.three_way import Three, merged_order
from evalsheet.snapshots import Entry, test_of
from evalsheet.store.baseline import entry_of, laid_out, parse_baseline, state_of
from evalsheet.types import Case, Json

_OF_THE_MODEL = ("model", "served", "replayed", "version", "servers")  # one run's, so not split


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
    """`cases` are the merged sheet's. They decide between two lines for one id."""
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
