"""What `regress` prints: the cases that decided it, then GO or BLOCK."""

from collections.abc import Iterator, Sequence

from evalsheet import hints
from evalsheet.gate.decision import Decision
from evalsheet.reports.figures import (
    basis_of_change,
    chance,
    difference,
    metric_lines,
    percent,
    share_of_replies,
)
from evalsheet.reports.findings import Findings, why_go
from evalsheet.reports.run_summary import INDENT, MOST_IN_FULL, case_lines, error_lines
from evalsheet.snapshots import Baseline
from evalsheet.text import clip, count, listed
from evalsheet.types import Json, Run

_ID_LISTS = (
    *("broke", "worse", "unreliable", "flaky", "drift", "gaps", "fixed"),
    *("renamed", "removed", "edited", "new", "critical", "errors"),
)

_WORDS = {"new and failing": "GAP"}


def verdict_json(decision: Decision) -> Json:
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
            yield from case_lines(word, result, rows[result.id], before.answer if before else None)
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
        ("EDITED", [f"{name} ({', '.join(parts)})" for name, parts in decision.edits.items()]),
        ("REMOVED", [f"{name} (skipped)" if name in after else name for name in decision.removed]),
        ("RENAMED", [f"{decision.baseline.renamed[name]} to {name}" for name in decision.renamed]),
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
    if changes := [*_failures(decision, run), *error_lines(run.results), *_other_changes(decision)]:
        yield from (*changes, "")
    was = (
        f"   baseline {percent(decision.overall.before.score)}"
        if decision.overall.before.entries
        else ""
    )
    yield f"Score: {percent(decision.results.score)}{was}"
    yield from share_of_replies(run.results)
    if (overall := decision.overall).difference:
        cases = f"{count(len(overall.paired), 'case')} in both{basis_of_change(decision)}"
        yield (
            f"Change on the {cases}: {difference(*overall.difference)}, "
            f"{chance(overall.p_value or 0)} for a drop"
        )
    yield from metric_lines(
        decision.results.metrics, decision.overall.before.metrics, decision.overall.metric_changes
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
    size = f"{count(len(written.entries), 'case')}, {percent(written.score)}"
    yield f"Wrote baseline.json: {size}. Commit it."
