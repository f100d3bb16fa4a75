"""What happened to a case between two runs. Every command and report gets its answer here."""

from typing import Literal

from evalsheet.snapshots import Entry
from evalsheet.types import NOT_GRADED, Check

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
    failed = (outcome.check for outcome in new.all_outcomes if outcome.status == "fail")
    return frozenset(check for check in failed if _had_passed(old, check))


def new_rules_failed(old: Entry, new: Entry) -> frozenset[Check]:
    failed = (outcome.check for outcome in new.rule_outcomes if outcome.status == "fail")
    return frozenset(check for check in failed if not _was_checked(old, check))


def classify(old: Entry | None, new: Entry | None) -> Change:
    """None is a case that the run lacks. An edited test is never called fixed or broken."""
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
