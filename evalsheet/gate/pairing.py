"""What happened to each case between two runs. Every command and report gets its answer here."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Literal

from evalsheet.core.metrics import MetricChange, paired_changes
from evalsheet.core.records import NOT_GRADED, Check
from evalsheet.core.snapshots import Baseline, Entry, Results, Test
from evalsheet.core.stats import Pair, drop_p_value, paired_difference
from evalsheet.runs.inputs import damage_since
from evalsheet.sheet.damage import Damage

Change = Literal[
    "removed",  # or newly skipped
    "skipped",  # or unscored, and it was not graded before either
    "new",
    "edited",
    "error",  # on either side, so there is nothing to compare
    "broke",
    "worse",  # it failed already, and now a check fails that passed
    "gap",  # it fails a rule that is new to it, and no check that it had passed
    "fixed",
    "still failing",
    "still passing",
]
_OF_STATUSES: dict[tuple[str, str], Change] = {
    ("pass", "fail"): "broke",
    ("fail", "pass"): "fixed",
    ("fail", "fail"): "still failing",
    ("pass", "pass"): "still passing",
}
PAIRED = frozenset([*_OF_STATUSES.values(), "worse"])  # the same test, graded in both runs


def _was_checked(old: Entry, check: Check) -> bool:
    return (
        check.rule is None
        or check.rule.fingerprint in old.rules
        or check in old.test.checks
        or any(outcome.check == check for outcome in old.rule_outcomes)
    )


def _had_passed(old: Entry, check: Check) -> bool:
    stored = [outcome.status for outcome in old.all_outcomes if outcome.check == check]
    if stored or check in old.test.checks:
        return "pass" in stored or (not stored and old.status == "pass")
    return bool(check.rule and check.rule.fingerprint in old.rules)


def lost_checks(old: Entry, new: Entry) -> frozenset[Check]:
    """The checks that fail now, and had passed."""
    failed = (outcome.check for outcome in new.all_outcomes if outcome.status == "fail")
    return frozenset(check for check in failed if _had_passed(old, check))


def new_rules_failed(old: Entry, new: Entry) -> frozenset[Check]:
    """The failed checks of rules that the earlier run did not have."""
    failed = (outcome.check for outcome in new.rule_outcomes if outcome.status == "fail")
    return frozenset(check for check in failed if not _was_checked(old, check))


def classify(old: Entry | None, new: Entry | None) -> Change:
    """What happened to one case.

    None is a case that the run lacks. An edited test is never called fixed or broken.
    """
    if old is None or old.status in NOT_GRADED:
        return "skipped" if new is None or new.status in NOT_GRADED else "new"
    if new is None or new.status == "skip":
        return "removed"
    if new.test.edits_since(old.test) or new.status == "unscored":
        return "edited"
    if old.status == "pending":
        return "new"
    change = _OF_STATUSES.get((old.status, new.status), "error")
    if change not in ("broke", "still failing"):
        return change
    if lost_checks(old, new):
        return "broke" if change == "broke" else "worse"
    return "gap" if new_rules_failed(old, new) else change


def _question(test: Test) -> object:
    return test.input, tuple(sorted(test.checks))


def find_renames(old: Mapping[str, Entry], new: Mapping[str, Entry]) -> dict[str, str]:
    """For each new id with the input and checks of one that is gone, that old id."""
    gone: dict[object, list[str]] = {}
    for name in sorted(old.keys() - new.keys()):
        gone.setdefault(_question(old[name].test), []).append(name)
    added = sorted(new.keys() - old.keys()) if gone else []
    found: dict[str, str] = {}
    for exactly in (True, False):  # rows that share an input may differ in another cell
        for name in added:
            test = new[name].test
            alike = [] if name in found else gone.get(_question(test), [])
            fitting = (n for n in alike if not (exactly and test.edits_since(old[n].test)))
            if (was := next(fitting, None)) is not None:
                alike.remove(was)
                found[name] = was
    return found


def with_ids(baseline: Baseline, renames: Mapping[str, str]) -> Baseline:
    """The baseline with each case under its new id."""
    if not renames:
        return baseline
    now = {was: name for name, was in renames.items()}
    stored_as = {now.get(name, name): was for name, was in baseline.renamed.items()}
    accepted = {n: list(each) for n, each in baseline.accepted.items() if n not in now}
    for name, was in renames.items():
        if was in baseline.accepted:
            accepted[name] = [*accepted.get(name, ()), *baseline.accepted[was]]
    costs, branch = baseline.costs, baseline.branch
    return replace(
        baseline,
        entries={now.get(name, name): entry for name, entry in baseline.entries.items()},
        costs=costs and replace(costs, tokens={now.get(n, n): t for n, t in costs.tokens.items()}),
        accepted=accepted,
        renamed={name: was for name, was in {**renames, **stored_as}.items() if name != was},
        branch=branch and replace(branch, start=with_ids(branch.start, renames)),
    )


def follow_renames(baseline: Baseline, results: Results) -> Baseline:
    """The baseline under the results' ids. An id that a spreadsheet rewrote is no rename."""
    renames = find_renames(baseline.entries, results.entries)
    for damage in damage_since(baseline, results.cases) if renames else ():
        if damage.column == "id":
            renames = {n: was for n, was in renames.items() if n != damage.id and was != damage.old}
    return with_ids(baseline, renames)


class Pairing:
    """The cases of an earlier and a later run side by side, under the later run's ids."""

    def __init__(self, before: Baseline, after: Results) -> None:
        self.before, self.after = follow_renames(before, after), after
        old, new = self.before.entries, after.entries
        damage = self.damage if old.keys() - new.keys() else ()
        rewritten = {cell.id: cell.old for cell in damage if cell.column == "id"}
        gone = old.keys() - new.keys() - set(rewritten.values())
        self.changes: dict[str, Change] = {n: classify(old[n], None) for n in old if n in gone}
        for name, entry in new.items():
            self.changes[name] = "edited" if name in rewritten else classify(old.get(name), entry)

    @cached_property
    def damage(self) -> list[Damage]:
        """The cells that a spreadsheet has rewritten in between."""
        return damage_since(self.before, self.after.cases)

    def named(self, *wanted: Change) -> list[str]:
        """The ids of the cases that changed in one of these ways, such as "broke" or "new"."""
        return [name for name, change in self.changes.items() if change in wanted]

    @cached_property
    def paired(self) -> list[str]:
        """The cases that are the same test in both runs, and that both graded."""
        return self.named(*PAIRED)

    def entries(self, names: Iterable[str]) -> list[tuple[Entry, Entry]]:
        """Each of these cases before and after."""
        return [(self.before.entries[name], self.after.entries[name]) for name in names]

    def counts(self, names: Iterable[str]) -> list[Pair]:
        """The passes and runs of each of these cases, before and after."""
        return [(old.counts, new.counts) for old, new in self.entries(names)]

    @cached_property
    def p_value(self) -> float | None:
        """The chance of a drop this large on the paired cases, if nothing changed."""
        return drop_p_value(self.counts(self.paired)) if self.paired else None

    @cached_property
    def difference(self) -> tuple[float, float, float] | None:
        """The mean change in pass rate on the paired cases and its interval, in points."""
        return paired_difference(self.counts(self.paired)) if self.paired else None

    @cached_property
    def metric_changes(self) -> dict[str, MetricChange]:
        """How each metric moved on the paired cases."""
        before, after = self.before.metrics, self.after.metrics
        if before.keys().isdisjoint(after):
            return {}
        same_cases = set(self.changes.values()) <= {*PAIRED, "skipped"}
        return paired_changes(self.entries(self.paired), before, after, same_cases=same_cases)
