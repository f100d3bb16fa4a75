"""A run as the gate and the metrics see it."""

from collections.abc import Mapping, Sequence

from evalsheet.checks.classes import with_labels
from evalsheet.metrics import in_order, labels_of, metrics_of
from evalsheet.models.providers import FAKE, TYPED_REPLY
from evalsheet.snapshots import Entry, Results, outcomes_for, rules_in, test_of
from evalsheet.stats import Counts
from evalsheet.types import Case, Outcome, Run


def _entries(
    run: Run, cases: Sequence[Case], by_case: Mapping[str, Sequence[Outcome]]
) -> dict[str, Entry]:
    summary, results = run.summary, {result.id: result for result in run.results}
    entries, rules = {}, rules_in(summary["fingerprints"]["grading"])
    for case in cases:
        result = results[case.id]
        typed = summary["replayed"] and bool(case.cells.get(TYPED_REPLY, "").strip())
        test = test_of(case, summary["test_columns"], typed=typed)
        counts = Counts(result.passes, result.runs)
        own, of_rules = outcomes_for(test, by_case.get(case.id, ()))
        entries[case.id] = Entry(test, result.status, counts, result.actual, own, of_rules, rules)
    return entries


def snapshot_of(run: Run, cases: Sequence[Case]) -> Results:
    """`cases` are those that the run was made from."""
    summary = run.summary
    grading = dict(summary["fingerprints"]["grading"])
    if grading.get("judge") == FAKE.name:  # a replay that played no verdict, so no judge graded
        del grading["judge"]
    return Results(
        _entries(run, cases, with_labels(run)),
        summary["model"],
        summary["replayed"],
        summary["judge_replayed"],
        grading,
        summary["metrics"],
        served=summary.get("served", ()),
        cases=cases,
        altered=summary.get("altered", False),
    )


def add_metrics(run: Run, cases: Sequence[Case]) -> None:
    """Completes the summary with the figures that need every case."""
    summary, outcomes = run.summary, with_labels(run)

    def is_measured(case: Case) -> bool:
        gave = (o.value is not None or o.label is not None for o in outcomes.get(case.id, ()))
        return any(gave) or any(check.field for check in case.checks)

    if all(result.runs <= 1 for result in run.results):
        cases = [*filter(is_measured, cases)]  # most suites have none, and should not pay for this
    entries = _entries(run, cases, outcomes).values()
    metrics = metrics_of(entries) | summary["metrics"]
    summary["metrics"] = {name: metrics[name] for name in in_order(metrics)}
    summary.pop("labels", None)
    if labels := labels_of(entries):
        summary["labels"] = labels
