"""A run or a baseline, as the gate sees it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from evalsheet.core.records import (
    AFTER,
    FILES,
    HISTORY,
    OF_REQUESTS,
    PART,
    TOOL_RESULTS,
    Case,
    Check,
    Costs,
    Json,
    Metric,
    Outcome,
    Status,
    fails_a_critical_rule,
)
from evalsheet.core.stats import Counts, weighted_score
from evalsheet.core.text import digest

ANSWER = "answer"  # the part of the grading for --answer, which is absent if that is not set
PLUG_IN = "plug-in:"  # before its check's name, among the parts of the grading


@dataclass(frozen=True, slots=True)
class Test:
    """What a case asks and demands. Notes, category, row order and replies are no part of it."""

    input: str
    checks: tuple[Check, ...]
    points: float = 1.0
    critical: bool = False
    cells: Mapping[str, str] = field(default_factory=dict)  # others that a model or check read
    typed: bool = False  # the answer was a fake_reply
    ruled: tuple[Check, ...] = field(default=(), compare=False)  # what rules add, where it is known

    def _lost_checks(self, old: "Test") -> bool:
        return bool(Counter(old.checks) - Counter(self.checks + self.ruled))

    def edits_since(self, old: "Test") -> list[str]:
        """The names of the parts in which this differs from an earlier test."""
        changed = {
            "input": self.input != old.input,
            # A check that moved into a rule, or out of one, is still made.
            "checks": self.checks != old.checks
            and (self._lost_checks(old) or old._lost_checks(self)),
            "points": self.points != old.points,
            "critical": self.critical != old.critical,
            "fake_reply": self.typed and not old.typed,
        }
        if self.cells != old.cells:
            # A column that only one side's prompt reads is a change of prompt, not of test.
            for name in (*self.cells, *old.cells):
                if name in OF_REQUESTS or (name in self.cells and name in old.cells):
                    edited = AFTER if name.startswith(AFTER) else name
                    differs = self.cells.get(name) != old.cells.get(name)
                    changed[edited] = changed.get(edited) or differs
        return [name for name, differs in changed.items() if differs]


def _own_request(case: Case) -> dict[str, str]:
    names = [file.name for file in case.files if file.is_text]  # sent, if there are several
    parts = {
        HISTORY: case.history and [(turn.role, turn.text) for turn in case.history],
        FILES: [file.digest for file in case.files] + (names if len(names) > 1 else []),
        TOOL_RESULTS: case.tool_results is not None and [case.tool_results],
    }
    return {column: digest(part)[:16] for column, part in parts.items() if part}


def request_cells(case: Case, columns: Sequence[str]) -> dict[str, str]:
    """Fingerprints of what else the model is given: files, tool results and the earlier turns."""
    if not (case.history or case.follows or case.files) and case.tool_results is None:
        return {}
    cells = _own_request(case)
    if earlier := case.turns[:-1]:
        cells[AFTER] = digest([(turn.input, _own_request(turn)) for turn in earlier])[:16]
        for column in columns:
            cells[f"{AFTER}.{column}"] = digest([t.cells.get(column, "") for t in earlier])[:16]
    return cells


def cells_of(case: Case, columns: Sequence[str]) -> dict[str, str]:
    """The cells and request fingerprints that are part of a case's test."""
    return {name: case.cells.get(name, "") for name in columns} | request_cells(case, columns)


def test_of(case: Case, columns: Sequence[str], *, typed: bool = False) -> Test:
    """A case's test. `columns` are the other columns that a model or a check read."""
    own, cells = case.own_checks, cells_of(case, columns)
    return Test(case.input, own, case.points, case.critical, cells, typed, case.checks[len(own) :])


def outcomes_for(test: Test, stored: Sequence[Outcome]) -> tuple[list[Outcome], list[Outcome]]:
    """Stored outcomes in the test's order, split into its own and its rules'.

    Both lists are empty unless every check has one.
    """
    checks = test.checks + test.ruled
    if len(stored) == len(checks) and all(
        o.check is c for o, c in zip(stored, checks, strict=True)
    ):
        return [*stored[: len(test.checks)]], [*stored[len(test.checks) :]]
    by_check = {outcome.check: outcome for outcome in stored}
    if not by_check.keys() >= {*checks}:
        return [], []

    def of(check: Check) -> Outcome:
        found = by_check[check]
        if found.check.rule is check.rule:
            return found
        return replace(found, check=check)

    return [*map(of, test.checks)], [*map(of, test.ruled)]


@dataclass(frozen=True, slots=True)
class Entry:
    """One case. It is "pending" if another commit's sheet has it and that baseline does not."""

    test: Test
    status: Status | Literal["pending"]
    counts: Counts
    answer: str = ""
    outcomes: Sequence[Outcome] = ()  # of each of the test's checks, if they are known
    # A baseline keeps only those that did not pass, or that gave a value.
    rule_outcomes: Sequence[Outcome] = ()
    rules: Collection[str] = ()  # the fingerprints of those that the suite had when it was graded
    # If it was added or edited after the baseline's `costs`, whose shared line would not merge.
    tokens: Sequence[float] | None = None
    costs_id: str = ""  # the `costs` that they go with. After a merge, the baseline may have others
    record: Counts | None = None  # how often the checks that it passed did so when asked again

    @property
    def all_outcomes(self) -> Sequence[Outcome]:
        """The outcomes of its own checks, and then those of the rules."""
        return [*self.outcomes, *self.rule_outcomes] if self.rule_outcomes else self.outcomes

    @property
    def is_critical(self) -> bool:
        """Whether it is marked critical, or fails a rule that is."""
        return self.test.critical or fails_a_critical_rule(self.rule_outcomes)

    @property
    def is_graded(self) -> bool:
        """Whether it counts in the score."""
        return self.status in ("pass", "fail", "error")


@dataclass(frozen=True)
class Version:
    """What it takes to ask a model as a run did. It holds no secret."""

    model: str
    prompt: str | Json  # as `source_of` gives it
    system: str | Json = ""
    tools: Sequence[Json] = ()
    settings: Json = field(default_factory=dict)
    # Which of these came from flags, and so cannot be read from a commit.
    flags: Sequence[str] = field(default=(), compare=False)


@dataclass(frozen=True)
class Snapshot:
    """What a run and a baseline have in common: the cases, and how they were asked and graded."""

    entries: Mapping[str, Entry]
    model: str = "fake"
    replayed: bool = False
    judge_replayed: bool = False
    grading: Mapping[str, str] = field(default_factory=dict)  # each part, and its fingerprint
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    version: Version | None = None
    served: Sequence[str] = ()  # the models that the provider says answered
    # For a live API: a fingerprint of the URL and headers of the model, the judge and the embedder.
    servers: dict[str, str] = field(default_factory=dict)
    costs: Costs | None = None

    @property
    def score(self) -> float | None:
        """From 0 to 100, or None if no case is worth a point."""
        return score_of(self.entries.values())


@dataclass(frozen=True)
class Results(Snapshot):
    """A run, as the gate sees it."""

    cases: Sequence[Case] = ()
    subject: str = ""  # a fingerprint of what was tested: the version and its code
    altered: bool = False  # the suite's own runner changed replies
    calls_replayed: bool = False  # the application ran, and a recording answered its model calls
    p95_seconds: float | None = None
    lacks_tokens: bool = False  # the model has a price, but a reply had no token counts


@dataclass(frozen=True)
class Branch:
    """Under --against: what a branch's own baseline has accepted since that commit's."""

    own: "Baseline"
    start: "Baseline"  # that commit's, before those acceptances
    honoured: Sequence[tuple[str, str]] = ()  # each case or part of the setup, and its reason
    subject: str = ""  # the version whose broad drop it accepted
    rises: Sequence[Json] = ()  # the acceptances of a higher cost, oldest first


@dataclass(frozen=True)
class Baseline(Snapshot):
    """The accepted results. An acceptance is `{"old": …, "new": …, "reason": …}`."""

    accepted: Mapping[str, Sequence[Json]] = field(default_factory=dict)  # by case
    accepted_setup: Mapping[str, Sequence[Json]] = field(default_factory=dict)  # by part or "model"
    # The rest is found when it is compared, and is not stored.
    renamed: Mapping[str, str] = field(default_factory=dict)  # the id that each case was stored as
    regraded: Collection[str] = ()  # dropped cases whose stored answer fails today's checks too
    cautions: Sequence[str] = ()  # how a merge would change the gate itself
    branch: Branch | None = None

    @property
    def honoured(self) -> Sequence[tuple[str, str]]:
        """What a branch accepted since --against, and why."""
        return self.branch.honoured if self.branch else ()

    @property
    def original(self) -> "Baseline":
        """This baseline before a branch's acceptances moved it on."""
        return self.branch.start if self.branch and self.honoured else self


def score_of(entries: Iterable[Entry]) -> float | None:
    """The score of these cases, or None if none is worth a point."""
    return weighted_score((e.test.points, e.status == "pass") for e in entries if e.is_graded)


def rules_in(grading: Mapping[str, str]) -> frozenset[str]:
    """The fingerprints of the rules among the parts of a grading."""
    return frozenset(grading[part] for part in grading if part.startswith(PART))


def changed_grading(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """The parts of the grading that changed. One that is gone is blank once that is accepted.

    A judge or schema file that only one side uses comes with a new or edited test instead, and a
    rule may be added or renamed. A plug-in must stay, or another check has taken its name.
    """
    kept = {"", *rules_in(new)}

    def has_changed(part: str, then: str) -> bool:
        if part.startswith(PART):
            return then not in kept
        return new.get(part, "" if part.startswith((PLUG_IN, ANSWER)) else then) != then

    return [part for part, then in (old and {ANSWER: "", **old}).items() if has_changed(part, then)]
