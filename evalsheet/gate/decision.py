"""What the gate found, for the verdict, the reports and `--update`."""

from dataclasses import dataclass, field
from functools import cached_property

from evalsheet.core.records import Json
from evalsheet.core.snapshots import Baseline, Results, changed_grading
from evalsheet.core.stats import Counts
from evalsheet.gate.control import Pairs
from evalsheet.gate.costs import CostChange, cost_change
from evalsheet.gate.evidence import Evidence
from evalsheet.gate.pairing import Pairing
from evalsheet.settings import Settings


@dataclass(repr=False)
class Decision:
    """The gate's `verdict`, its reasons in `blocks`, and the ids of the cases of each kind.

    It is true only for GO, and prints as the command does.
    """

    rules: Settings
    pairing: Pairing
    evidence: Evidence
    blocks: list[str] = field(default_factory=list)  # why it is not GO
    bars: list[str] = field(default_factory=list)  # the blocks that no baseline can settle
    unknown: list[str] = field(default_factory=list)  # the blocks that are a limit left unchecked
    notes: list[str] = field(default_factory=list)  # what the verdict does not cover
    cost_notes: list[str] = field(default_factory=list)  # every report has these by its verdict
    broke: list[str] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    unreliable: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    best: Json | None = None  # the baseline in git's history that these results are furthest under
    spend: Json = field(default_factory=dict)  # of asking again
    updated: Baseline | None = None  # what --update wrote
    text: str = ""  # what the command prints

    def __bool__(self) -> bool:
        return self.verdict == "GO"

    def __repr__(self) -> str:
        return self.text or f"<Decision: {self.verdict}>"

    @property
    def verdict(self) -> str:
        """GO, BLOCK, or ERROR if a case could not be graded or a limit could not be checked."""
        if self.updated:
            return "GO"
        return "ERROR" if self.errors or self.unknown else "BLOCK" if self.blocks else "GO"

    @property
    def results(self) -> Results:
        """The run that was gated."""
        return self.pairing.after

    @property
    def baseline(self) -> Baseline:
        """What it was held to: under --against, moved on by what the branch accepted."""
        return self.pairing.before

    @cached_property
    def overall(self) -> Pairing:
        """The pairing that the reports' figures are of.

        Under --against, it is with that commit's own baseline.
        """
        original = self.baseline.original
        return self.pairing if original is self.baseline else Pairing(original, self.results)

    @cached_property
    def errors(self) -> list[str]:
        """The cases that could not be graded."""
        return [name for name, new in self.results.entries.items() if new.status == "error"]

    @cached_property
    def critical(self) -> list[str]:
        """The critical cases that failed."""
        after = self.results.entries.items()
        return [name for name, new in after if new.status == "fail" and new.is_critical]

    @cached_property
    def gaps(self) -> list[str]:
        """New cases that fail, and cases that fail a new rule."""
        after = self.results.entries
        return [name for name in self.pairing.named("new", "gap") if after[name].status == "fail"]

    @property
    def fixed(self) -> list[str]:
        """The cases that failed in the baseline, and pass now."""
        return self.pairing.named("fixed")

    @property
    def new(self) -> list[str]:
        """The cases that the baseline lacks."""
        return self.pairing.named("new")

    @property
    def removed(self) -> list[str]:
        """The baseline's cases that were deleted or skipped."""
        return self.pairing.named("removed")

    @property
    def edited(self) -> list[str]:
        """The cases whose test changed."""
        return self.pairing.named("edited")

    @property
    def renamed(self) -> list[str]:
        """The new ids of the cases that the baseline has under another id."""
        return [name for name in self.results.entries if name in self.baseline.renamed]

    @property
    def confirmed(self) -> list[str]:
        """The cases whose drop fresh samples showed again."""
        return [name for name in self.results.entries if name in self.evidence.confirmed]

    @cached_property
    def excused(self) -> set[str]:
        """The cases that dropped, and are not held against the change."""
        return {*self.flaky, *self.drift} - {*self.broke, *self.worse}

    @property
    def edits(self) -> dict[str, list[str]]:
        """What changed in each test that a person edited, and no spreadsheet damaged."""
        damaged = {damage.id for damage in self.pairing.damage}
        names = [name for name in self.edited if name not in damaged]
        pairs = zip(names, self.pairing.entries(names), strict=True)
        return {name: new.test.edits_since(old.test) for name, (old, new) in pairs}

    @cached_property
    def grading(self) -> list[str]:
        """The parts of the grading that changed."""
        return changed_grading(self.baseline.grading, self.results.grading)

    @cached_property
    def cost_change(self) -> CostChange | None:
        """How the cost moved since the baseline, or None if either cost is unknown."""
        return (
            None
            if self.errors
            else cost_change(self.baseline, self.results, self.rules.max_cost_growth)
        )

    @property
    def samples(self) -> dict[str, Counts]:
        """The new version's passes and runs, for each case that was asked again."""
        return self.evidence.samples

    @property
    def pairs(self) -> dict[str, Pairs]:
        """The passes of both versions, for each case of which the old one was asked too."""
        return self.evidence.pairs

    @property
    def accepted(self) -> dict[str, list[str]]:
        """Under --against: each reason given, and what it was given for."""
        reasons: dict[str, list[str]] = {}
        for name, reason in self.baseline.honoured:
            reasons.setdefault(reason, []).append(name)
        return reasons
