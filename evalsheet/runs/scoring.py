"""From attempts to the rows of the results, their figures, and what they cost."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from evalsheet.checks.classes import with_details
from evalsheet.core.metrics import has_accuracy, in_order, labels_of, metrics_of
from evalsheet.core.records import (
    NOT_GRADED,
    Attempt,
    Case,
    Check,
    Expense,
    Figures,
    Outcome,
    Reply,
    Result,
    Run,
    Status,
    Tally,
    Usage,
    deciding,
    fails_a_critical_rule,
)
from evalsheet.core.snapshots import Entry, Results, outcomes_for, rules_in, test_of
from evalsheet.core.stats import Counts, effective_size, percentile, weighted_score, wilson
from evalsheet.models.prices import Prices
from evalsheet.models.providers import FAKE, TYPED_REPLY
from evalsheet.store.results import plain_number


def _over_repeats(statuses: Sequence[Status], *, critical: bool) -> Status:
    """A pass takes most of the runs, and in a critical case all of them."""
    passes, runs = statuses.count("pass"), len(statuses)
    enough = passes == runs if critical else 2 * passes > runs
    if not runs or "error" in statuses:
        return "error" if runs else "skip"
    return "unscored" if "unscored" in statuses else "pass" if enough else "fail"


def result_of(case: Case, attempts: Sequence[Attempt]) -> Result:
    """A case's row of the results, from its attempts."""
    statuses = [attempt.status for attempt in attempts]
    failed = (a for a, status in zip(attempts, statuses, strict=True) if status == "fail")
    against_a_rule = [a for a in failed if fails_a_critical_rule(a.outcomes)]
    critical = case.critical or bool(against_a_rule)
    status = _over_repeats(statuses, critical=critical)
    if not attempts:
        outcome, answer, judge_score = Outcome(case.checks[0], "skip", case.skip), "", None
    else:
        by_rule = against_a_rule and status == "fail"
        shown = against_a_rule[0] if by_rule else attempts[statuses.index(status)]
        outcome, answer = deciding(shown.outcomes), shown.reply.actual if shown.reply else ""
        judge_score = shown.judgings[-1].score if shown.judgings else None
    return Result(
        id=case.id,
        status=status,
        category=case.category,
        assertion_type=outcome.check.kind,
        expected=outcome.check.expected,
        actual=answer,
        reason=outcome.reason,
        judge_score=judge_score,
        passes=statuses.count("pass"),
        runs=len(statuses),
        points=case.points,
        critical=critical,
        input=case.input,
    )


def outcomes_of(case: Case, attempts: Sequence[Attempt]) -> Sequence[Outcome]:
    """The outcome of each of a case's checks, over the repeats in which it ran."""
    if len(attempts) == 1 and tuple(o.check for o in attempts[0].outcomes) == case.checks:
        return attempts[0].outcomes
    if any(attempt.reply is None for attempt in attempts):
        return [Outcome(check, "error") for check in case.checks]

    def merged(check: Check) -> Outcome:
        ran = [o for a in attempts for o in a.outcomes if o.check == check and o.status != "skip"]
        values = [outcome.value for outcome in ran if outcome.value is not None]
        critical = case.critical or any(outcome.check.is_critical for outcome in ran)
        status = _over_repeats([outcome.status for outcome in ran], critical=critical)
        return Outcome(check, status, "", math.fsum(values) / len(values) if values else None)

    return [merged(check) for check in case.checks]


def metric_values(attempts: Iterable[Attempt]) -> dict[str, list[float]]:
    """By check, the values that its verdicts gave."""
    metrics: dict[str, list[float]] = {}
    for attempt in attempts:
        for outcome in attempt.outcomes:
            if outcome.value is not None and not outcome.check.kind.startswith("not_"):
                metrics.setdefault(outcome.check.kind, []).append(outcome.value)
    return metrics


def _points(results: Iterable[Result]) -> float:
    return plain_number(round(math.fsum(result.points for result in results), 6))


def tally(results: Sequence[Result]) -> Tally:
    """The counts and the score of these results."""
    statuses = Counter(result.status for result in results)
    scored = [result for result in results if result.status not in NOT_GRADED]
    score = weighted_score((result.points, result.status == "pass") for result in scored)
    found: Tally = {
        "total": len(results),
        "passed": statuses["pass"],
        "failed": statuses["fail"],
        "errors": statuses["error"],
        "skipped": statuses["skip"],
        "score": None if score is None else round(score, 4),
        "points": _points(result for result in results if result.status == "pass"),
        "possible": _points(scored),
    }
    if statuses["unscored"]:
        found["unscored"] = statuses["unscored"]
    return found


def summarise(results: Sequence[Result], metrics: Mapping[str, Sequence[float]]) -> Figures:
    """The figures of a whole run."""
    overall, interval = tally(results), None
    if (score := overall["score"]) is not None:
        size = effective_size([r.points for r in results if r.status not in NOT_GRADED])
        interval = [round(100 * bound, 2) for bound in wilson(score / 100, size)]
    categories: dict[str, list[Result]] = {}
    for result in results:
        if result.category:
            categories.setdefault(result.category, []).append(result)
    return {
        **overall,
        "interval": interval,
        "categories": {name: tally(categories[name]) for name in sorted(categories)},
        "metrics": {
            name: {"mean": round(math.fsum(values) / len(values), 6), "n": len(values)}
            for name, values in sorted(metrics.items())
        },
    }


# A run as the gate and the metrics see it.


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
    """A run as the gate and the metrics see it. `cases` are those that it was made from."""
    summary = run.summary
    grading = dict(summary["fingerprints"]["grading"])
    if grading.get("judge") == FAKE.name:  # a replay that played no verdict, so no judge graded
        del grading["judge"]
    return Results(
        _entries(run, cases, with_details(run)),
        summary["model"],
        summary["replayed"],
        summary["judge_replayed"],
        grading,
        summary["metrics"],
        served=summary.get("served", ()),
        cases=cases,
        calls_replayed="replay" in summary["settings"],
        altered=summary.get("altered", False),
    )


def add_metrics(run: Run, cases: Sequence[Case]) -> None:
    """Completes the summary with the figures that need every case."""
    summary, outcomes = run.summary, with_details(run)

    def is_measured(case: Case) -> bool:
        gave = (o.value is not None or o.label is not None for o in outcomes.get(case.id, ()))
        return any(gave) or has_accuracy(case.checks)

    if all(result.runs <= 1 for result in run.results):
        cases = [*filter(is_measured, cases)]  # most suites have none, and should not pay for this
    entries = _entries(run, cases, outcomes).values()
    metrics = metrics_of(entries) | summary["metrics"]
    summary["metrics"] = {name: metrics[name] for name in in_order(metrics)}
    summary.pop("labels", None)
    if labels := labels_of(entries):
        summary["labels"] = labels


def _tokens(
    replies: int, priced: Sequence[tuple[Usage, float]], rates: Sequence[float]
) -> list[float]:
    """One case's entry in `Costs.tokens`, from each of its requests and what that cost."""
    totals = sum(usage.input for usage, _ in priced), sum(usage.output for usage, _ in priced)
    flat = (totals[0] * rates[0] + totals[1] * rates[1]) / 1e6
    tier = round(math.fsum(cost for _, cost in priced) / flat, 4) if flat else 1
    return [plain_number(round(total / replies, 1)) for total in totals] + [tier] * (tier != 1)


def _expense_of_application(replies: Sequence[tuple[Attempt, Reply]], p95: float | None) -> Expense:
    """It may ask several models, so its price is nominal, and each case's tier holds the rest."""
    rates, by_case = [1.0, 1.0], dict[str, list[tuple[Usage, float]]]()
    for done, reply in replies:
        if not (reply.relayed and reply.usage) or reply.relayed.list_cost is None:
            return Expense(p95_seconds=p95)
        by_case.setdefault(done.job.case.id, []).append((reply.usage, reply.relayed.list_cost))
    if not any(usage.input for priced in by_case.values() for usage, _ in priced):
        return Expense(p95_seconds=p95)
    total = round(math.fsum(cost for priced in by_case.values() for _, cost in priced), 10)
    return Expense(total, p95, rates, {n: _tokens(len(p), p, rates) for n, p in by_case.items()})


def expense_of(attempts: Sequence[Attempt], prices: Prices | None) -> Expense:
    """What a run's replies cost at list price and how slow they were, cached or not.

    Each request is priced alone, since its own length and tier decide its price.
    """
    replies = [(done, done.reply) for done in attempts if done.reply]
    # A prompt that a filter blocked has no tokens and no time.
    replies = [(done, r) for done, r in replies if r.usage or r.seconds or r.ending != "refused"]
    # A replay, a column and a batch have no time either, and then the percentile is unknown.
    seconds = sorted(reply.seconds for _, reply in replies)
    p95 = percentile(seconds, 0.95) if all(seconds) else None
    if any(reply.relayed for _, reply in replies):
        return _expense_of_application(replies, p95)
    if prices is None:
        return Expense(p95_seconds=p95)
    rates = prices.plain
    if not replies or not all(reply.usage for _, reply in replies):
        return Expense(None, p95, rates)
    by_case: dict[str, list[tuple[Usage, float]]] = {}
    for done, reply in replies:
        for usage in reply.step_usages or filter(None, [reply.usage]):
            if (cost := prices.list_cost(done.request, usage)) is None:
                return Expense(p95_seconds=p95)
            by_case.setdefault(done.job.case.id, []).append((usage, cost))
    total = round(math.fsum(cost for priced in by_case.values() for _, cost in priced), 10)
    counts = Counter(done.job.case.id for done, _ in replies)
    return Expense(total, p95, rates, {n: _tokens(counts[n], p, rates) for n, p in by_case.items()})
