"""What `run` prints: what changed first, then the score, then the spend."""

from collections.abc import Iterator, Sequence

from evalsheet.gate.pairing import PAIRED, Pairing
from evalsheet.models.providers import FAKE
from evalsheet.reports.figures import (
    interval,
    metric_lines,
    percent,
    share_of_replies,
    spend_line,
    weakest_labels,
)
from evalsheet.snapshots import Baseline
from evalsheet.stats import under
from evalsheet.suite.run_snapshot import snapshot_of
from evalsheet.text import clip, count, dollars, listed, quoted
from evalsheet.types import NOT_GRADED, Case, Json, Result, Run

MOST_IN_FULL = 10
INDENT = " " * 7


def case_lines(label: str, result: Result, row: int, was: str | None = None) -> Iterator[str]:
    yield f"{label:6} {clip(result.id)} (row {row})  {clip(result.input, 70)}"
    runs = f" (passed {result.passes} of {result.runs} runs)" if result.runs > 1 else ""
    before = f" (baseline: {quoted(was, 100)})" if was is not None and was != result.actual else ""
    if len(result.reason) + len(before) > 90 and before:
        yield f"{INDENT}{clip(result.reason, 240)}{runs}"
        yield f"{INDENT}baseline: {clip(was or '', 100)}"
    else:
        yield f"{INDENT}{clip(result.reason, 240)}{runs}{before}"


_LISTED = ("broke", "worse", "edited", "fixed", "still failing")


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
            yield from case_lines(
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
    """Each cause once, however many cases it struck."""
    causes: dict[str, list[str]] = {}
    for result in results:
        if result.status == "error":
            causes.setdefault(result.reason, []).append(result.id)
    for reason, ids in list(causes.items())[:MOST_IN_FULL]:
        yield f"ERROR  {listed(ids)}"
        yield INDENT + clip(reason, 600)
    if rest := [name for ids in list(causes.values())[MOST_IN_FULL:] for name in ids]:
        yield f"ERROR  {listed(rest)}"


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
    was = (
        f"   baseline {percent(baseline.score)}"
        if baseline.entries and not summary["partial"]
        else ""
    )
    points = f", {summary['points']:g}/{summary['possible']:g} points" if weighted else ""
    title = "Score" if weighted else "Pass rate"
    yield f"{title}: {percent(summary['score'])}{points} ({'; '.join(facts)}){was}"
    yield from share_of_replies(run.results)
    if min_score is not None and summary["score"] is not None:
        side = "is UNDER" if under(summary["score"], min_score) else "reaches"
        yield f"{summary['score']:.2f} {side} --min-score {min_score:g}"


def spend_lines(run: Run) -> Iterator[str]:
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
    if baseline is None:  # then only failures are listed
        failed = {result.id for result in run.results if result.status == "fail"}
        cases = [case for case in cases if case.id in failed]
    pairing = Pairing(baseline or Baseline({}), snapshot_of(run, cases))
    if changes := [*_changes(run, pairing), *error_lines(run.results)]:
        yield from (*changes, "")
    yield from _scores(run, pairing, min_score)


def estimate_line(estimate: Json) -> str:
    calls = (
        f"{count(estimate['calls'], 'call')}, up to {count(estimate['judge_calls'], 'judge call')}"
    )
    if "embedder_calls" in estimate:
        calls += f" and {count(estimate['embedder_calls'], 'embedding')}"
    cost = ("" if estimate["cost"] is None else "at most ") + dollars(estimate["cost"])
    return f"Dry run: {calls}, {estimate['cached']:,} from the cache, {cost}."
