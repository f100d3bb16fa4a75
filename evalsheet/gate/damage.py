"""Finds the cells that a spreadsheet rewrote since the baseline was accepted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evalsheet.gate.records import Snapshot, Test
from evalsheet.gate.rewrites import rewrite
from evalsheet.text import quoted
from evalsheet.types import Case


@dataclass(frozen=True)
class Damage:
    id: str  # as the sheet has it now
    row: int
    column: str
    old: str
    new: str
    cause: str

    def __str__(self) -> str:
        values = f"{quoted(self.old, 40)} became {quoted(self.new, 40)}"
        return f"row {self.row}, column {self.column}: {values} ({self.cause})"


def _cells(old: Test, case: Case) -> Iterator[tuple[str, str, str]]:
    """Each column of the test, with its old and its present value."""
    yield "input", old.input, case.input
    for column, text in old.cells.items():
        yield column, text, case.cells.get(column, text)
    if old.checks != case.checks:
        kinds = [
            c for c, text in case.cells.items() if c.startswith("assertion_type") and text.strip()
        ]
        suffixes = sorted(
            (c.removeprefix("assertion_type") for c in kinds), key=lambda s: (len(s), s)
        )
        for suffix, before, after in zip(suffixes, old.checks, case.checks, strict=False):
            yield "expected" + suffix, before.expected, after.expected


def _old_ids(baseline: Snapshot, cases: Sequence[Case]) -> dict[str, str]:
    """For each case whose id was rewritten, the id that it had."""
    present = {case.id for case in cases}
    lost: dict[bytes, list[str]] = {}  # by the ASCII of the input, which no spreadsheet changes
    for name, entry in baseline.entries.items():
        if name not in present:
            lost.setdefault(_skeleton(entry.test.input), []).append(name)
    found = {}
    for case in cases:
        if lost and case.id not in baseline.entries:
            candidates = lost.get(_skeleton(case.input), [])
            if name := next((name for name in candidates if rewrite(name, case.id)), ""):
                candidates.remove(name)
                found[case.id] = name
    return found


def _skeleton(text: str) -> bytes:
    return text.encode("ascii", errors="ignore").translate(None, b"?0123456789.,+-/: ")


def find_damage(baseline: Snapshot, cases: Sequence[Case]) -> list[Damage]:
    old_ids = _old_ids(baseline, cases)
    found = []
    for case in cases:
        old_id = old_ids.get(case.id, case.id)
        if entry := baseline.entries.get(old_id):
            for column, old, new in (("id", old_id, case.id), *_cells(entry.test, case)):
                if cause := rewrite(old, new):
                    found.append(Damage(case.id, case.row, column, old, new, cause))
    return found
