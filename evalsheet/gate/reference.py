"""`--against REF`: the rules, baseline and sheet that a branch is held to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from evalsheet import git
from evalsheet.errors import InputError
from evalsheet.gate.acceptance import honour
from evalsheet.gate.costs import repriced
from evalsheet.gate.renames import find_renames, with_ids
from evalsheet.models.providers import TYPED_REPLY
from evalsheet.rules import PART
from evalsheet.settings import FILE, merge, parse_keys
from evalsheet.snapshots import Entry, Snapshot, test_of
from evalsheet.stats import Counts
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.baseline import parse_baseline
from evalsheet.suite.committed import cases_at
from evalsheet.text import listed
from evalsheet.types import Json, Summary

# A branch must not be able to loosen its own gate, so these keys are REF's.
_RULES = (
    *("policy", "tolerance", "min_score", "min_metric", "allow_new_failures"),
    *("max_cost_growth", "max_p95", "confirm", "control", "committed"),
)
_OF_THE_SHEET = ("tests", "encoding")
_MARKS_A_SUITE = (BASELINE, FILE, "tests.csv", "tests.xlsx")


@dataclass(frozen=True)
class Reference:
    folder: Path
    name: str
    commit: str
    place: str  # the suite's folder at that commit, relative to its folder now
    keys: Json | None  # of its evalsheet.toml; None if it has no suite

    def rules(self, own: Json) -> Json:
        """The branch's settings under this commit's rules."""
        if self.keys is None:
            return own
        others = {name: value for name, value in own.items() if name not in _RULES}
        return others | {name: value for name, value in self.keys.items() if name in _RULES}

    def copy_of(self, name: str, into: Path) -> Path:
        """One of the suite's files as this commit has it. Raises InputError if it has none."""
        path = Path(self.place, name).as_posix()
        if (content := git.checked_out(self.folder, self.commit, path)) is None:
            raise InputError(f"{self.name} has no file {name}.")
        (copy := into / Path(name).name).write_bytes(content)
        return copy

    @contextmanager
    def checked_out(self) -> Iterator[tuple[Path, tuple[str, str]]]:
        """The suite's folder in a copy of this commit, and the repository's root here and there."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            top, copy = git.top(self.folder), Path(scratch).resolve() / "tree"
            git.check_out(top, self.commit, copy)
            yield copy / os.path.relpath(self.folder / self.place, top), (str(top), str(copy))

    def baseline(self, own: Snapshot | None, own_keys: Json, summary: Summary) -> Snapshot | None:
        """This commit's, moved on by what the branch accepted. None if there is none to use."""
        text = git.read_at(self.folder, self.commit, Path(self.place, BASELINE).as_posix())
        if text is not None:
            stored = parse_baseline(text, f"{BASELINE} at {self.name}")
            stored = repriced(stored, merge(self.keys or {}, {}).prices)
            found = honour(self._with_pending(stored, own_keys, summary), own)
            notes = [f"The suite was in {self.place} at {self.name}."] * (self.place != ".")
        elif own:
            found = own
            notes = [f"{self.name} has no baseline for this suite, so the branch's own was used."]
        elif self.keys is None:
            found = Snapshot({}, summary["model"], summary["replayed"])
            notes = [f"This suite is new since {self.name}, and has no baseline to compare with."]
        else:
            return None
        here, there = merge(own_keys, {}), merge(self.rules(own_keys), {})
        given = (name for name in _RULES if name in here.given | there.given)
        if changed := [name for name in given if getattr(here, name) != getattr(there, name)]:
            notes.append(
                f"This branch changes the gate's own rules ({listed(changed)}). "
                "They count only once it is merged."
            )
        return replace(found, cautions=[*found.cautions, *notes])

    def _with_pending(self, baseline: Snapshot, own_keys: Json, summary: Summary) -> Snapshot:
        """Adds the cases and rules of this commit's sheet that never reached its baseline."""
        ran = summary["settings"]  # where it differs from the keys, a flag chose the sheet
        flags = {k: ran[k] for k in _OF_THE_SHEET if k in ran and ran[k] != own_keys.get(k)}
        theirs = {k: v for k, v in (self.keys or {}).items() if k in _OF_THE_SHEET}
        try:
            cases = cases_at(self.folder, self.commit, merge(flags | theirs, {}), self.place)
        except InputError as error:
            raise InputError(
                f"The sheet at {self.name} cannot be read, so a deleted row would go unseen. "
                f"Correct it there, or gate against a commit before that: {error.problems[0]}"
            ) from None
        rows = {}
        for case in cases:
            columns = [name for name in summary["test_columns"] if name in case.cells]
            test = test_of(case, columns, typed=bool(case.cells.get(TYPED_REPLY, "").strip()))
            rows[case.id] = Entry(
                test, "skip" if case.skip or case.is_for_review else "pending", Counts(0, 0)
            )
        baseline = with_ids(baseline, find_renames(baseline.entries, rows))
        graded = {name: entry for name, entry in baseline.entries.items() if entry.is_graded}
        pending = {name: entry for name, entry in rows.items() if entry.status == "pending"}
        rules = {c.rule for case in cases for c in case.checks if c.rule}
        grading = {PART + rule.id: rule.fingerprint for rule in rules if rule}
        kept = {
            p: then for p, then in baseline.grading.items() if not (cases and p.startswith(PART))
        }
        entries = {**baseline.entries, **pending, **graded}
        return replace(baseline, entries=entries, grading={**kept, **grading})


def open_reference(folder: Path, name: str, sheet: str) -> Reference:
    commit = git.resolve_commit(folder, name)
    marks = [*_MARKS_A_SUITE, *filter(None, [sheet])]
    place: str | None = "."
    if not git.git(folder, "ls-tree", commit, "--", *marks):
        place = next(filter(None, (git.moved_from(folder, commit, mark) for mark in marks)), None)
    if place is None:
        return Reference(folder, name, commit, ".", None)
    text = git.read_at(folder, commit, Path(place, FILE).as_posix()) or ""
    return Reference(folder, name, commit, place, parse_keys(text, f"{FILE} at {name}"))
