"""What `run` and `regress` print: the cases that changed first, then the figures."""

from collections.abc import Iterator, Sequence

from evalsheet.core import hints
from evalsheet.core.records import NOT_GRADED, Case, Json, Result, Run
from evalsheet.core.snapshots import Baseline
from evalsheet.core.stats import under
from evalsheet.core.text import clip, count, dollars, listed, quoted
from evalsheet.gate.decision import Decision
from evalsheet.gate.pairing import PAIRED, Pairing
from evalsheet.models.providers import FAKE
from evalsheet.reports.figures import (
    change_of_score,
    interval,
    metric_lines,
    passed_runs,
    percent,
    share_of_replies,
    spend_line,
    weakest_labels,
)
from evalsheet.reports.findings import Findings, edited_cases, renamed_cases, why_go
from evalsheet.runs.scoring import snapshot_of

MOST_IN_FULL = 10
INDENT = " " * 7
_LISTED = ("broke", "worse", "edited", "fixed", "still failing")
_ID_LISTS = (
    *("broke", "worse", "unreliable", "flaky", "drift", "gaps", "fixed"),
    *("renamed", "removed", "edited", "new", "critical", "errors"),
)
_WORDS = {"new and failing": "GAP"}


def _case_lines(label: str, result: Result, row: int, was: str | None = None) -> Iterator[str]:
    yield f"{label:6} {clip(result.id)} (row {row})  {clip(result.input, 70)}"
    runs = passed_runs(result)
    before = f" (baseline: {quoted(was, 100)})" if was is not None and was != result.actual else ""
    if len(result.reason) + len(before) > 90 and before:
        yield f"{INDENT}{clip(result.reason, 240)}{runs}"
        yield f"{INDENT}baseline: {clip(was or '', 100)}"
    else:
        yield f"{INDENT}{clip(result.reason, 240)}{runs}{before}"


def _changes(run: Run, pairing: Pairing) -> Iterator[str]:
    before = pairing.before.entries
    groups: dict[str, list[tuple[Result, Case]]] = {
        label: [] for label in ("BROKE", "WORSE", "FAIL", "EDITED", "FIXED", "STILL FAILING")
    }
    results = {result.id: result for result in run.results}
    for case in pairing.after.cases:
        result = results[case.id]
        change = pairing.changes[case.id]
        if change in _LISTED:
            groups[change.upper()].append((result, case))
        if result.status == "fail" and change not in PAIRED:
            groups["FAIL"].append((result, case))
    for label, members in groups.items():
        in_full = MOST_IN_FULL if label in ("BROKE", "WORSE", "FAIL") else 0
        for result, case in members[:in_full]:
            yield from _case_lines(
                label, result, case.row, before[result.id].answer if label == "BROKE" else None
            )
        if rest := [result.id for result, _ in members[in_full:]]:
            yield f"{label:5}  {listed(rest)}"
    if run.spend["flaky"]:
        flaky = [
            f"{r.id} ({r.passes}/{r.runs})"
            for r in run.results
            if r.status != "error" and 0 < r.passes < r.runs
        ]
        yield f"FLAKY  {listed(flaky)}"


def error_lines(results: Sequence[Result]) -> Iterator[str]:
    """Each cause of an error once, with the cases that it struck."""
    causes: dict[str, list[str]] = {}
    for result in results:
        if result.status == "error":
            causes.setdefault(result.reason, []).append(result.id)
    for reason, ids in list(causes.items())[:MOST_IN_FULL]:
        yield f"ERROR  {listed(ids)}"
        yield INDENT + clip(reason, 600)
    if rest := [name for ids in list(causes.values())[MOST_IN_FULL:] for name in ids]:
        yield f"ERROR  {listed(rest)}"


def _beside(baseline: Baseline) -> str:
    return f"   baseline {percent(baseline.score)}" if baseline.entries else ""


def _scores(run: Run, pairing: Pairing, min_score: float | None) -> Iterator[str]:
    summary = run.summary
    scored = [result for result in run.results if result.status not in NOT_GRADED]
    if unscored := summary.get("unscored"):
        yield f"{count(unscored, 'case has', 'cases have')} no check yet, and no score."
    if not scored:
        return
    weighted = any(result.points != 1 for result in scored)
    parts = [
        f"{clip(name, 40)} {c['points']:g}/{c['possible']:g}"
        for name, c in summary["categories"].items()
        if c["possible"]
    ]
    if parts:
        yield ("Points: " if weighted else "") + "   ".join(parts[:30]) + "   …" * (len(parts) > 30)
    baseline = pairing.before
    yield from metric_lines(summary["metrics"], baseline.metrics, pairing.metric_changes)
    yield from weakest_labels(summary.get("labels", {}))
    if critical := [result for result in scored if result.critical]:
        failed = [result.id for result in critical if result.status == "fail"]
        passed = sum(result.status == "pass" for result in critical)
        yield f"Critical: {passed}/{len(critical)} passed" + (
            f"; FAILED {listed(failed)}" if failed else ""
        )
    facts = [f"{summary['passed']}/{len(scored)}" + " cases" * weighted]
    facts += [count(summary["errors"], "error")] if summary["errors"] else []
    facts += [f"{summary['skipped']} skipped"] if summary["skipped"] else []
    if summary["interval"]:
        facts.append(f"95% interval {interval(*summary['interval'])}")
    was = "" if summary["partial"] else _beside(baseline)
    points = f", {summary['points']:g}/{summary['possible']:g} points" if weighted else ""
    title = "Score" if weighted else "Pass rate"
    yield f"{title}: {percent(summary['score'])}{points} ({'; '.join(facts)}){was}"
    yield from share_of_replies(run.results)
    if min_score is not None and summary["score"] is not None:
        side = "is UNDER" if under(summary["score"], min_score) else "reaches"
        yield f"{summary['score']:.2f} {side} --min-score {min_score:g}"


def spend_lines(run: Run) -> Iterator[str]:
    """A run's calls, cost and latency, or that it was a replay."""
    summary, spend = run.summary, run.spend
    if summary["replayed"]:
        source = (
            "typed in the sheet"
            if summary["model"] == FAKE.name
            else f"recorded from {summary['model']}"
        )
        live = ["the judge"] * bool(summary["judge"] and not summary["judge_replayed"])
        live += ["the embedder"] * ("embedder" in spend["spend"])
        called = f" Only {' and '.join(live)} {'were' if live[1:] else 'was'} live." * bool(live)
        yield f"Replayed: no model was called (replies {source}).{called}"
        if not called:
            return
    if replay := summary["settings"].get("replay"):
        yield f"The application ran, and its model calls were answered from {replay}."
    yield f"{spend_line(spend)}, {spend['seconds']:.1f} s"
    for role, used in spend["spend"].items():
        if used["median_seconds"] is not None:
            tokens = "{input_tokens:,} tokens in, {output_tokens:,} out".format(**used)
            paid = f"{tokens}, {dollars(used['cost'])}; " if used["input_tokens"] else ""
            latency = "median {median_seconds:.2f} s, 95th percentile {p95_seconds:.2f} s"
            yield f"  {role}: {paid}{latency.format(**used)}"


def run_lines(
    run: Run, cases: Sequence[Case], baseline: Baseline | None, min_score: float | None
) -> Iterator[str]:
    """What `run` prints: the cases that changed or failed, then the score."""
    if baseline is None:  # then only failures are listed
        failed = {result.id for result in run.results if result.status == "fail"}
        cases = [case for case in cases if case.id in failed]
    pairing = Pairing(baseline or Baseline({}), snapshot_of(run, cases))
    if changes := [*_changes(run, pairing), *error_lines(run.results)]:
        yield from (*changes, "")
    yield from _scores(run, pairing, min_score)


def estimate_line(estimate: Json) -> str:
    """What --dry-run prints."""
    calls = (
        f"{count(estimate['calls'], 'call')}, up to {count(estimate['judge_calls'], 'judge call')}"
    )
    if "embedder_calls" in estimate:
        calls += f" and {count(estimate['embedder_calls'], 'embedding')}"
    cost = ("" if estimate["cost"] is None else "at most ") + dollars(estimate["cost"])
    return f"Dry run: {calls}, {estimate['cached']:,} from the cache, {cost}."


# What `regress` prints.


def verdict_json(decision: Decision) -> Json:
    """What `regress --json` prints."""
    scores = {"score": decision.results.score, "baseline_score": decision.overall.before.score}
    change = [round(part, 4) for part in decision.overall.difference or ()]
    cost = decision.cost_change
    return {
        "verdict": decision.verdict,
        "reasons": [] if decision.updated else decision.blocks,
        "notes": decision.notes + decision.cost_notes,
        "policy": decision.rules.policy,
        **{name: score and round(score, 4) for name, score in scores.items()},
        "p_value": decision.overall.p_value,
        "difference": change[0] if change else None,
        "difference_interval": change[1:] or None,
        **{name: getattr(decision, name) for name in _ID_LISTS},
        "grading": decision.grading,
        "damage": [vars(damage) for damage in decision.pairing.damage],
        "accepted": [{"id": name, "reason": why} for name, why in decision.baseline.honoured],
        "samples": {name: counts._asdict() for name, counts in decision.samples.items()},
        "control": {n: {"passes": got.old, "runs": got.runs} for n, got in decision.pairs.items()},
        "renamed_from": {name: decision.baseline.renamed[name] for name in decision.renamed},
        "best_baseline": decision.best,
        "metrics": decision.results.metrics,
        "baseline_metrics": decision.overall.before.metrics,
        "metric_changes": decision.overall.metric_changes,
        "cost_change": cost and {"before": cost.before, "after": cost.after, "cases": cost.cases},
        "p95_seconds": decision.results.p95_seconds,
        **decision.spend,
        **({"updated": True} if decision.updated else {}),
    }


def _failures(decision: Decision, run: Run) -> Iterator[str]:
    findings = Findings(run, decision)
    rows = {case.id: case.row for case in decision.results.cases}
    for label in ("critical", "broke", "unreliable", "worse", "new and failing"):
        results, word = findings.groups.get(label, []), _WORDS.get(label, label.upper())
        for result in results[:MOST_IN_FULL]:
            before = findings.before(result.id)
            yield from _case_lines(word, result, rows[result.id], before.answer if before else None)
            if detail := findings.lost(result.id):
                yield f"{INDENT}{detail}"
            if again := findings.asked_again(result.id):
                yield f"{INDENT}asked again: {again}"
        if rest := [result.id for result in results[MOST_IN_FULL:]]:
            yield f"{word}  {listed(rest, 100)}"


def _other_changes(decision: Decision) -> Iterator[str]:
    after, failing = decision.results.entries, set(decision.gaps)
    yield from (f"DAMAGE  {damage}" for damage in decision.pairing.damage[:50])

    def with_samples(name: str) -> str:
        again = decision.samples.get(name)
        if again and (pairs := decision.pairs.get(name)):
            return f"{name} (new {again.passes}/{again.runs}, old {pairs.old}/{pairs.runs})"
        return f"{name} (asked again: {again.passes}/{again.runs})" if again else name

    for label, names in (
        ("EDITED", edited_cases(decision)),
        ("REMOVED", [f"{name} (skipped)" if name in after else name for name in decision.removed]),
        ("RENAMED", renamed_cases(decision)),
        ("FLAKY", list(map(with_samples, decision.flaky))),
        ("DRIFT", list(map(with_samples, decision.drift))),
        ("FIXED", decision.fixed),
        ("NEW", [name for name in decision.new if name not in failing]),
    ):
        if names:
            yield f"{label}  {listed(names, 100)}"
    for why, names in decision.accepted.items():
        yield f"ACCEPTED  {listed(names)}: {clip(why, 300)}"


def verdict_lines(decision: Decision, run: Run) -> Iterator[str]:
    """The cases that decided the verdict, the figures, and then GO or BLOCK."""
    if changes := [*_failures(decision, run), *error_lines(run.results), *_other_changes(decision)]:
        yield from (*changes, "")
    overall = decision.overall
    yield f"Score: {percent(decision.results.score)}{_beside(overall.before)}"
    yield from share_of_replies(run.results)
    if change := change_of_score(decision, "in both"):
        yield change
    yield from metric_lines(
        decision.results.metrics, overall.before.metrics, overall.metric_changes
    )
    yield from decision.notes + decision.cost_notes
    label = "NO VERDICT" if decision.verdict == "ERROR" else decision.verdict
    yield from (f"{label}: {block}" for block in decision.blocks)
    if not decision.blocks:
        yield f"GO: {why_go(decision)} (policy: {decision.rules.policy})"
    if decision.verdict == "BLOCK" and not (decision.critical or decision.pairing.damage):
        accept = hints.command("regress", "--update", '--reason "why"')
        ways = ["change the limit or your own rule, which no baseline moves"] * bool(decision.bars)
        ways += [accept] * (len(decision.blocks) > len(decision.bars))
        yield f"If that is intended: {'. For the rest: '.join(ways)}"


def update_lines(decision: Decision, written: Baseline, only: Sequence[str]) -> Iterator[str]:
    """What `--update` prints. `only` has the cases that it accepted, if not all."""
    if only:
        yield f"ACCEPTED  {listed(only)}"
    elif decision.baseline.entries:
        yield from (f"ACCEPTED  {each}" for each in decision.blocks if each not in decision.bars)
    yield from (f"This still blocks: {each}." for each in decision.bars)
    yield from ["Any other cause of a block still stands."] if only else decision.cost_notes
    if decision.spend:
        yield f"Asking again took {spend_line(decision.spend)}."
    size = f"{count(len(written.entries), 'case')}, {percent(written.score)}"
    yield f"Wrote baseline.json: {size}. Commit it."
