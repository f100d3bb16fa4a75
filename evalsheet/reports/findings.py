"""A run and what the gate made of it, sorted once for the Markdown, JUnit and HTML reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from evalsheet.core.metrics import in_order
from evalsheet.core.records import Metric, Result, Run, graded
from evalsheet.core.snapshots import Baseline, Entry, Results
from evalsheet.core.text import count, listed, quoted
from evalsheet.gate.decision import Decision
from evalsheet.gate.pairing import Pairing, classify, lost_checks
from evalsheet.models.providers import FAKE
from evalsheet.reports.calibration import calibration_note, really_passing
from evalsheet.reports.figures import metric_move

# What became of a case, most urgent first.
URGENT = (
    *("critical", "broke", "unreliable", "worse"),
    *("new and failing", "edited and failing", "failed", "error"),
)
FAILING = (*URGENT, "flaky", "drift", "accepted break", "still failing")
LABELS = (*FAILING, "edited", "fixed", "new", "still passing", "passed", "unscored", "skipped")

_PLAIN_LABELS = {"pass": "passed", "fail": "failed", "skip": "skipped"}


def why_go(found: Decision) -> str:
    """The reason for a GO, as a clause."""
    if failures := len({*found.broke, *found.worse, *found.gaps}):
        return f"the policy allows {count(failures, 'new failure')}"
    if not any(entry.is_graded for entry in found.baseline.entries.values()):
        return "there is no baseline to fall below"
    if found.accepted:
        return "what changed was accepted with a reason, and nothing else blocks"
    return "no drop was confirmed" if found.excused else "nothing fell below the baseline"


def edited_cases(found: Decision) -> list[str]:
    """Each edited case's id, with the parts that changed."""
    return [f"{name} ({', '.join(parts)})" for name, parts in found.edits.items()]


def renamed_cases(found: Decision) -> list[str]:
    """Each renamed case, as `old to new`."""
    return [f"{found.baseline.renamed[name]} to {name}" for name in found.renamed]


@dataclass(frozen=True)
class Findings:
    """A run and the gate's decision, in the words that every report uses."""

    run: Run
    decision: Decision | None = None  # None with no baseline, or with a problem
    problem: str = ""  # why the gate could not decide, such as stale results
    calibration: str = ""  # one sentence on the run's judge
    corrected: Sequence[str] = ()  # sentences on what people's labels make of the pass rate

    def with_calibration(self, folder: Path) -> "Findings":
        """The same, with what the suite's calibrations say of the run's judge."""
        if not (judge := self.run.summary["judge"]):
            return self
        note, corrected = calibration_note(folder, judge), really_passing(folder, self.run)
        return replace(self, calibration=note, corrected=corrected)

    @cached_property
    def overall(self) -> Pairing:
        """The run paired with the baseline. With no decision, both sides are empty."""
        if self.decision is None:
            return Pairing(Baseline({}), Results({}))
        return self.decision.overall

    @property
    def updated(self) -> bool:
        """Whether these results have just been accepted as the baseline."""
        return self.decision is not None and self.decision.updated is not None

    @property
    def _has_unknown_limit(self) -> bool:
        return self.decision is not None and bool(self.decision.unknown)

    @property
    def verdict(self) -> str:
        """GO, BLOCK, NO VERDICT or NO BASELINE."""
        if self.problem or self.run.summary["errors"] or self._has_unknown_limit:
            return "NO VERDICT"
        if self.decision is None:
            return "NO BASELINE"
        return self.decision.verdict

    @property
    def headline(self) -> str:
        """The few words that go beside the verdict."""
        if self.problem:
            return "These results could not be checked"
        if errors := self.run.summary["errors"]:
            return f"{count(errors, 'case')} could not be graded"
        if self._has_unknown_limit:
            return "A limit could not be checked"
        if self.updated:
            return "These results are now the baseline"
        if critical := self.groups.get("critical"):
            return f"{count(len(critical), 'critical case')} failed"
        if self.decision is None and not self.graded:
            return f"{count(self.run.summary.get('unscored', 0), 'reply', 'replies')} to review"
        if self.decision is None:
            return f"{self.passed} passed"
        if (found := self.decision).blocks:
            causes = {"broke": found.broke, "got worse": found.worse}
            named = [f": {count(len(ids), 'case')} {what}" for what, ids in causes.items() if ids]
            return "Not ready to merge" + "".join(named[:1])
        return why_go(self.decision).capitalize()

    @property
    def graded(self) -> int:
        """How many cases count towards the score."""
        return graded(self.run.summary)

    @property
    def passed(self) -> str:
        """Such as `3 of 4 cases`."""
        return f"{self.run.summary['passed']:,} of {count(self.graded, 'case')}"

    @property
    def reasons(self) -> list[str]:
        """The reasons for the verdict, a sentence each."""
        if self.problem:
            return self.problem.splitlines()
        if self.decision is None and not self.graded:
            return ["No case has a check yet, so nothing passed or failed."]
        if self.decision is None:
            return ["There is no baseline yet, so this run was not compared with an earlier one."]
        if self.updated:
            blocks = self.decision.blocks if self.decision.baseline.grading else []
            return [*(f"Accepted: {block}." for block in blocks), *self.decision.cost_notes]
        found = self.decision
        reasons = [f"{block[0].upper()}{block[1:]}." for block in found.blocks]
        if found.rules.policy == "cases" and found.broke and found.fixed and not found.errors:
            fixed = count(len(found.fixed), "case was", "cases were")
            reasons.append(f"{fixed} fixed, but fixes do not cancel breaks.")
        return reasons + found.cost_notes

    @property
    def has_baseline(self) -> bool:
        """Whether any case has a graded baseline. A suite that is new since --against has none."""
        return any(entry.is_graded for entry in self.overall.before.entries.values())

    def before(self, name: str) -> Entry | None:
        """The baseline's answer, if it was given to the question that the case asks now."""
        if not (old := self.overall.before.entries.get(name)):
            return None
        test = self.overall.after.entries[name].test
        same_question = not {"input", *test.cells}.intersection(test.edits_since(old.test))
        return old if same_question and old.is_graded else None

    def asked_again(self, name: str) -> str:
        """How the case did in fresh samples, or blank if it has none."""
        if not (self.decision is not None and (again := self.decision.samples.get(name))):
            return ""
        said = f"passed {again.passes} of {again.runs}"
        if pairs := self.decision.pairs.get(name):
            runs = "" if pairs.runs == again.runs else f" of {pairs.runs}"
            said += f", and the old version {pairs.old}{runs}"
        if (old := self.decision.baseline.entries.get(name)) and old.record:
            said += f"; its record is {old.record.passes} of {old.record.runs}"
        return said

    def lost(self, name: str) -> str:
        """Which checks of a case that got worse had passed."""
        if not (self.decision is not None and self.labels[name] == "worse"):
            return ""
        old = self.decision.baseline.entries[name]
        checks = sorted(lost_checks(old, self.decision.results.entries[name]))
        named = (" ".join(filter(None, (c.field, c.kind, quoted(c.expected, 40)))) for c in checks)
        return f"newly failing: {', '.join(named)}"

    @cached_property
    def labels(self) -> dict[str, str]:
        """By id, one of LABELS."""
        labels = {r.id: _PLAIN_LABELS.get(r.status, r.status) for r in self.run.results}
        if (found := self.decision) is not None:
            for name, change in found.pairing.changes.items():
                if change in LABELS and labels.get(name) in ("passed", "failed"):
                    labels[name] = change
            for name, _ in found.baseline.honoured:
                old, new = found.overall.before.entries.get(name), found.results.entries.get(name)
                if labels.get(name) == "still failing" and classify(old, new) in ("broke", "worse"):
                    labels[name] = "accepted break"
            labels |= dict.fromkeys(found.gaps, "new and failing")
            labels |= dict.fromkeys(found.flaky, "flaky")
            labels |= dict.fromkeys(found.excused.intersection(found.drift), "drift")
            labels |= dict.fromkeys(found.unreliable, "unreliable")
            for name in found.edited:
                if found.results.entries[name].status == "fail":
                    labels[name] = "edited and failing"
        return labels | {
            r.id: "critical" for r in self.run.results if r.critical and r.status == "fail"
        }

    @cached_property
    def groups(self) -> dict[str, list[Result]]:
        """The cases of each label that has any, most urgent first."""
        groups: dict[str, list[Result]] = {label: [] for label in LABELS}
        for result in self.run.results:
            groups[self.labels[result.id]].append(result)
        return {label: results for label, results in groups.items() if results}

    @property
    def urgent(self) -> list[Result]:
        """The cases that need attention, most urgent first."""
        return [result for label in URGENT for result in self.groups.get(label, ())]

    def test_changes(self) -> Iterator[str]:
        """What happened to the tests themselves, one sentence each."""
        if (found := self.decision) is None:
            return
        yield from (f"Spreadsheet damage: {damage}." for damage in found.pairing.damage[:20])
        edited, renamed = edited_cases(found), renamed_cases(found)
        changes = {"Edited": edited, "Removed or skipped": found.removed, "Renamed": renamed}
        for label, names in changes.items():
            if names:
                yield f"{label}: {listed(names, 50)}."
        yield from (f"ACCEPTED {listed(names, 50)}: {why}" for why, names in found.accepted.items())

    def metrics(self) -> Iterator[tuple[str, str, str, str]]:
        """Each metric's name, its value in the baseline and now, and the change."""
        before, changes = self.overall.before.metrics, self.overall.metric_changes
        after = self.run.summary["metrics"]
        for name in in_order({*before, *after}):
            then, now = before.get(name), after.get(name)
            change = (
                metric_move(changes[name], then, now) if then and now and name in changes else ""
            )
            yield name, _metric(then), _metric(now), change


def _metric(metric: Metric | None) -> str:
    return f"{metric['mean']:.3f} (n = {metric['n']:,})" if metric else "none"


def _bound(score: float) -> str:
    return f"{score:.{2 if 0 < min(score, 100 - score) < 0.1 else 1}f}%"


def _sample(findings: Findings) -> str:
    interval, cases = findings.run.summary["interval"], count(findings.graded, "case")
    if not findings.graded:
        return "Sample size: no case has a check yet, so there is no score."
    if not interval:
        return f"Sample size: {cases}, worth no points, so there is no score."
    return (
        f"Sample size: {cases}. On more cases of the same kind, the score could be anywhere from "
        f"{_bound(min(interval[0], 99.99))} to {_bound(max(interval[1], 0.01))} (95% interval). "
        "It says nothing of inputs unlike these."
    )


def limitations(findings: Findings) -> Iterator[str]:
    """What the run cannot tell its reader. The Markdown and HTML reports end with this."""
    summary = findings.run.summary
    yield _sample(findings)
    if summary["replayed"] and summary["model"] == FAKE.name:
        yield "A replay: no model was called. Replies were typed in the sheet."
    elif summary["replayed"]:
        yield (
            f"A replay: no model was called. Replies were recorded from {summary['model']} "
            "earlier, and it may answer differently today."
        )
    if all(result.runs <= 1 for result in findings.run.results):
        yield (
            "Single runs: each case was asked once. If the model's answers vary, "
            "a case can pass or fail by chance."
        )
    if summary["judge"]:
        replayed = " (replayed)" if summary["judge_replayed"] else ""
        itself = " It graded its own replies." if summary["judge"] == summary["model"] else ""
        yield (
            f"A model as judge: rubrics were graded by {summary['judge']}{replayed}, "
            f"which can be wrong.{itself} {findings.calibration}"
        ).rstrip()
    if summary["errors"]:
        yield f"Errors: {count(summary['errors'], 'case')} could not be graded, and earned nothing."
    if summary["skipped"]:
        yield f"Skipped: the score leaves out {count(summary['skipped'], 'case')}."
    if (unscored := summary.get("unscored")) and findings.graded:
        yield f"Unscored: the score leaves out {count(unscored, 'case')} with no check yet."
