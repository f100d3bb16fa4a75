"""What the gate found, for the verdict, the reports and `--update`."""

from dataclasses import dataclass, field

from evalsheet.gate.changes import Change
from evalsheet.gate.control import Pairs
from evalsheet.gate.costs import CostChange
from evalsheet.gate.evidence import Evidence
from evalsheet.metrics import MetricChange
from evalsheet.sheets.damage import Damage
from evalsheet.snapshots import Snapshot
from evalsheet.stats import Counts
from evalsheet.types import Json


@dataclass
class Decision:
    """The gate's `verdict`, its reasons in `blocks`, and the ids of the cases of each kind."""

    results: Snapshot
    baseline: Snapshot
    policy: str
    evidence: Evidence
    changes: dict[str, Change] = field(default_factory=dict)  # by id
    blocks: list[str] = field(default_factory=list)  # why it is not GO
    notes: list[str] = field(default_factory=list)  # what the verdict does not cover
    errors: list[str] = field(default_factory=list)
    critical: list[str] = field(default_factory=list)
    broke: list[str] = field(default_factory=list)
    worse: list[str] = field(default_factory=list)
    unreliable: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)  # or skipped
    edited: list[str] = field(default_factory=list)
    paired: list[str] = field(default_factory=list)  # the same test, graded in both runs
    confirmed: list[str] = field(default_factory=list)  # fresh samples showed the drop again
    grading: list[str] = field(default_factory=list)
    damage: list[Damage] = field(default_factory=list)
    compared: int = 0  # how many cases the next two figures rest on
    p_value: float | None = None
    difference: tuple[float, float, float] | None = None  # mean, low and high, in points
    metric_changes: dict[str, MetricChange] = field(default_factory=dict)
    cost_change: CostChange | None = None
    cost_notes: list[str] = field(default_factory=list)  # every report has these by its verdict
    unknown: list[str] = field(default_factory=list)  # the blocks that are a limit left unchecked
    bars: list[str] = field(default_factory=list)  # the blocks that no baseline can settle
    best: Json | None = None  # the baseline in git's history that these results are furthest under

    def named(self, *wanted: Change) -> list[str]:
        """The ids of the cases that changed in one of these ways, such as "broke" or "new"."""
        return [name for name, change in self.changes.items() if change in wanted]

    @property
    def verdict(self) -> str:
        """GO, BLOCK, or ERROR if a case could not be graded or a limit could not be checked."""
        return "ERROR" if self.errors or self.unknown else "BLOCK" if self.blocks else "GO"

    @property
    def samples(self) -> dict[str, Counts]:
        """The new version's passes and runs, for each case that was asked again."""
        return self.evidence.samples

    @property
    def pairs(self) -> dict[str, Pairs]:
        """Those of both versions, for each case of which the old one was asked too."""
        return self.evidence.pairs

    @property
    def reference(self) -> Snapshot:
        """What a report calls the baseline: under --against, that commit's own."""
        return self.baseline.original or self.baseline

    @property
    def new_failing(self) -> list[str]:
        """New cases that fail, and cases that fail a new rule."""
        after = self.results.entries
        return [name for name in self.named("new", "gap") if after[name].status == "fail"]

    @property
    def renamed(self) -> list[str]:
        """The new ids of the cases that the baseline has under another id."""
        return [name for name in self.results.entries if name in self.baseline.renamed]

    @property
    def excused(self) -> set[str]:
        """The cases that dropped, and are not held against the change."""
        return {*self.flaky, *self.drift} - {*self.broke, *self.worse}

    @property
    def edits(self) -> dict[str, list[str]]:
        """What changed in each test that a person edited, and no spreadsheet damaged."""
        before, after = self.baseline.entries, self.results.entries
        damaged = {damage.id for damage in self.damage}
        return {
            name: after[name].test.edits_since(before[name].test)
            for name in self.edited
            if name not in damaged
        }

    @property
    def accepted(self) -> dict[str, list[str]]:
        """Under --against: each reason given, and what it was given for."""
        reasons: dict[str, list[str]] = {}
        for name, reason in self.baseline.honoured:
            reasons.setdefault(reason, []).append(name)
        return reasons
