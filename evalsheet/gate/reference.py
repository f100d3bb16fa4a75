"""`--against REF`: the rules, baseline and sheet that a branch is held to."""

from dataclasses import dataclass, replace
from pathlib import Path

from evalsheet.core import git
from evalsheet.core.records import PART, Json, Summary
from evalsheet.core.snapshots import Baseline, Entry, test_of
from evalsheet.core.stats import Counts
from evalsheet.core.text import listed
from evalsheet.errors import InputError
from evalsheet.gate.acceptance import honour
from evalsheet.gate.costs import repriced
from evalsheet.gate.pairing import find_renames, with_ids
from evalsheet.models.providers import TYPED_REPLY
from evalsheet.settings import FILE, OF_A_VERDICT, OF_CALLS, merge
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.revision import Revision

_OF_ONE_CHECKOUT = ("against", "out", *OF_CALLS)
# A branch must not be able to loosen its own gate, so these keys are REF's.
_RULES = [n for names in OF_A_VERDICT.values() for n in names if n not in _OF_ONE_CHECKOUT]
_OF_THE_SHEET = ("tests", "encoding")
_MARKS_A_SUITE = (BASELINE, FILE, "tests.csv", "tests.xlsx")


@dataclass(frozen=True)
class Reference(Revision):
    """The commit that `--against` names."""

    has_suite: bool = True

    def gate_keys(self, own: Json) -> Json:
        """The branch's settings under this commit's rules."""
        if not self.has_suite:  # a new suite has nothing that it could break
            return {"allow_new_failures": True} | own
        others = {name: value for name, value in own.items() if name not in _RULES}
        return others | {name: value for name, value in self.keys.items() if name in _RULES}

    def baseline_for(
        self, own: Baseline | None, own_keys: Json, summary: Summary
    ) -> Baseline | None:
        """This commit's, moved on by what the branch accepted. None if there is none to use."""
        if self.baseline:
            stored = repriced(self.baseline, merge(self.keys, {}).prices)
            found = honour(self._with_pending(stored, own_keys, summary), own)
            notes = [f"The suite was in {self.place} at {self.name}."] * (self.place != ".")
        elif own:
            found = own
            notes = [f"{self.name} has no baseline for this suite, so the branch's own was used."]
        elif not self.has_suite:
            found = Baseline({}, summary["model"], summary["replayed"])
            notes = [f"This suite is new since {self.name}, and has no baseline to compare with."]
        else:
            return None
        here = merge(own_keys, {})
        there = merge(self.gate_keys(own_keys), {}) if self.has_suite else here
        given = (name for name in _RULES if name in here.given | there.given)
        if changed := [name for name in given if getattr(here, name) != getattr(there, name)]:
            notes.append(
                f"This branch changes the gate's own rules ({listed(changed)}). "
                "They count only once it is merged."
            )
        return replace(found, cautions=[*found.cautions, *notes])

    def _with_pending(self, baseline: Baseline, own_keys: Json, summary: Summary) -> Baseline:
        """Adds the cases and rules of this commit's sheet that never reached its baseline."""
        ran = summary["settings"]  # where it differs from the keys, a flag chose the sheet
        flags = {k: ran[k] for k in _OF_THE_SHEET if k in ran and ran[k] != own_keys.get(k)}
        theirs = {k: v for k, v in self.keys.items() if k in _OF_THE_SHEET}
        try:
            cases = self.cases(merge(flags | theirs, {}))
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
    """Finds the commit, and where the suite was in it."""
    commit = git.resolve_commit(folder, name)
    marks = [*_MARKS_A_SUITE, *filter(None, [sheet])]
    place: str | None = "."
    if not git.git(folder, "ls-tree", commit, "--", *marks):
        place = next(filter(None, (git.moved_from(folder, commit, mark) for mark in marks)), None)
    return Reference(folder, commit, name, place or ".", has_suite=place is not None)
