"""GO or BLOCK, from two snapshots and the rules. It reads no file and calls no model."""

from collections.abc import Iterable, Iterator

from evalsheet import hints
from evalsheet.gate.changes import PAIRED, classify
from evalsheet.gate.costs import cost_change
from evalsheet.gate.decision import Decision
from evalsheet.gate.evidence import Evidence, same_request
from evalsheet.gate.expense import cost_notes, over_cost, over_p95, unknown_figures
from evalsheet.gate.metrics import metric_changes, metrics_under
from evalsheet.gate.notes import notes
from evalsheet.gate.renames import follow_renames
from evalsheet.settings import Settings
from evalsheet.snapshots import Snapshot, changed_grading
from evalsheet.stats import SIGNIFICANT, Pair, drop_p_value, paired_difference, weighted_score
from evalsheet.suite.inputs import damage_since
from evalsheet.text import count, listed

_ROUNDING = 1e-9


def under(score: float | None, bar: float | None) -> bool:
    return score is not None and bar is not None and score < bar - _ROUNDING


def _sort_cases(found: Decision) -> None:
    before, after = found.baseline.entries, found.results.entries
    old_ids = {damage.id: damage.old for damage in found.damage if damage.column == "id"}
    rewritten = set(old_ids.values())
    for name in before:
        if name not in after and name not in rewritten:
            found.changes[name] = classify(before[name], None)
    for name, new in after.items():
        found.changes[name] = "edited" if name in old_ids else classify(before.get(name), new)
        if new.status == "error":
            found.errors.append(name)
        elif new.status == "fail" and new.is_critical:
            found.critical.append(name)
    found.fixed, found.new = found.named("fixed"), found.named("new")
    found.removed, found.edited = found.named("removed"), found.named("edited")
    found.paired, found.gaps = found.named(*PAIRED), found.new_failing


def _sort_drops(found: Decision, rules: Settings, evidence: Evidence) -> None:
    """Each drop is held against the change, or excused as flaky or as drift."""
    unchanged = same_request(found.results, found.baseline)
    for name, change in found.changes.items():
        confirmed = name in evidence.confirmed
        if change not in ("broke", "worse") and not confirmed:
            continue
        new, by_provider = (
            found.results.entries[name],
            unchanged and name not in found.baseline.regraded,
        )
        excused = name in evidence.excused or (by_provider and rules.against)
        holds = confirmed or new.is_critical or not excused
        if name in evidence.drifted or (by_provider and (holds or rules.against)):
            found.drift.append(name)
        elif not holds:
            found.flaky.append(name)
        if holds and change not in ("new", "gap"):
            (found.worse if change == "worse" else found.broke).append(name)
        if confirmed:
            found.confirmed.append(name)
            passes_at_times = evidence.samples[name].passes + new.counts.passes
            if passes_at_times and change in ("broke", "still passing"):
                found.unreliable.append(name)


def _cases(names: list[str], happened: str) -> Iterator[str]:
    if names:
        yield f"{count(len(names), 'case')} {happened}: {listed(names)}"


def _missed_bars(found: Decision, rules: Settings) -> Iterator[str]:
    if under(score := found.results.score, rules.min_score):
        yield f"the score {score:.2f} is under --min-score {rules.min_score:g}"
    if score is None and rules.min_score is not None:
        yield f"no case has a score to hold against --min-score {rules.min_score:g}"
    if not found.errors:
        yield from metrics_under(found.results, rules.min_metric)
        yield from over_p95(found.results, rules.max_p95)


def _under_any_policy(found: Decision) -> Iterator[str]:
    yield from _cases(found.errors, "ended in an error, so there is no verdict")
    yield from _cases(found.critical, "marked critical failed")
    yield from found.bars
    if found.damage:
        yield (
            f"spreadsheet damage in {count(len(found.damage), 'cell')}; "
            f"undo it with `{hints.command('check', '--repair')}`"
        )
    yield from _cases(found.removed, "removed or skipped")
    yield from _cases(list(found.edits), "edited")
    if found.grading:
        yield f"the grading changed: {listed(found.grading)}"


def _score_drops(found: Decision, rules: Settings) -> Iterator[str]:
    before, after = found.baseline, found.results
    credited = {name for name in found.excused if before.entries[name].status == "pass"}
    left_out = set(found.gaps if rules.allow_new_failures else ())
    for name in left_out.intersection(found.named("gap")):  # it counts as it did before the rule
        left_out.remove(name)
        credited |= {name} if before.entries[name].status == "pass" else set()

    def score(snapshot: Snapshot, names: Iterable[str]) -> float | None:
        graded = ((name, snapshot.entries[name]) for name in names if name not in left_out)
        return weighted_score(
            (e.test.points, e.status == "pass" or name in credited)
            for name, e in graded
            if e.is_graded
        )

    for scope, old, new in (
        ("the score", before.score, score(after, after.entries)),
        (
            "on the cases in both runs, the score",
            score(before, found.paired),
            score(after, found.paired),
        ),
    ):
        if old is not None and under(new, old - rules.tolerance):
            limit = f"--tolerance {rules.tolerance:g}"
            yield f"{scope} fell from {old:.2f} to {new:.2f}, more than {limit}"
            return


def _counts(baseline: Snapshot, results: Snapshot, names: Iterable[str]) -> list[Pair]:
    return [(baseline.entries[name].counts, results.entries[name].counts) for name in names]


def _dropped_cases(found: Decision, rules: Settings) -> Iterator[str]:
    confirmed, unreliable = set(found.confirmed), set(found.unreliable)
    if rules.policy != "cases":
        yield from _cases(found.confirmed, "failed again when re-asked")
        return
    broke = [name for name in found.broke if name not in unreliable]
    yield from _cases(broke, "passed in the baseline and failed now")
    yield from _cases(found.unreliable, "passed less often than before")
    yield from _cases(found.worse, "failed already, and now failed a check that had passed")
    of_rules = set(found.named("gap"))
    held = [name for name in found.gaps if name in confirmed or not rules.allow_new_failures]
    proof = ", and passed with the old version" * rules.allow_new_failures
    yield from _cases(
        [n for n in held if n not in of_rules], f"that the baseline lacks failed{proof}"
    )
    yield from _cases([n for n in held if n in of_rules], f"failed a new rule{proof}")


def _whole_suite(found: Decision, rules: Settings, evidence: Evidence) -> Iterator[str]:
    if rules.policy == "score":
        yield from _score_drops(found, rules)
    blameless = rules.against and same_request(found.results, found.baseline)
    if rules.policy == "significant" and not blameless:
        drifted = set(found.drift if rules.against else ())
        blamed = (name for name in found.paired if name not in drifted)
        p_value = drop_p_value(_counts(found.baseline, found.results, blamed))
        if p_value <= SIGNIFICANT:
            yield f"the drop is beyond chance (p = {p_value:.2g}, one-sided)"
    accepted = found.baseline.accepted_subject
    is_accepted = accepted and accepted == found.results.subject
    if evidence.below_control and not (found.confirmed or is_accepted):
        old, new, runs = map(sum, zip(*found.pairs.values(), strict=True))
        yield (
            f"the suite as a whole dropped: on the {count(len(found.pairs), 'case')} asked again, "
            f"the old version passed {old} of {runs} times and the new one {new}"
        )
    elif evidence.below_record:
        chance = f"p = {evidence.record_p_value:.2g}, one-sided"
        yield f"the suite as a whole dropped below the baseline's record, beyond chance ({chance})"


def decide(
    results: Snapshot, baseline: Snapshot, rules: Settings, samples: Evidence | None = None
) -> Decision:
    """Compare results with a baseline. `samples` is what `Gate.ask_again` returned."""
    baseline, evidence = follow_renames(baseline, results), samples or Evidence()
    found = Decision(results, baseline, rules.policy, evidence)
    found.damage = damage_since(baseline, results.cases)
    found.grading = changed_grading(baseline.grading, results.grading)
    _sort_cases(found)
    _sort_drops(found, rules, evidence)
    before, after = found.reference.entries, results.entries
    shared = found.paired
    if baseline.original:
        shared = [name for name in after if classify(before.get(name), after[name]) in PAIRED]
    if pairs := _counts(found.reference, results, shared):
        found.p_value, found.difference = drop_p_value(pairs), paired_difference(pairs)
        found.compared = len(pairs)
    found.metric_changes = metric_changes(found.reference, results)
    found.bars += _missed_bars(found, rules)
    found.blocks += _under_any_policy(found)
    if not found.errors:
        found.cost_change = cost_change(baseline, results, rules.max_cost_growth)
        found.cost_notes += cost_notes(found.cost_change, baseline, results, rules)
        if not rules.update:  # an update is how the baseline gets its cost
            found.unknown += unknown_figures(found.cost_change, results, rules)
        found.blocks += (*found.unknown, *over_cost(found.cost_change, baseline, results, rules))
        found.blocks += (*_dropped_cases(found, rules), *_whole_suite(found, rules, evidence))
    found.notes += notes(found, rules)
    return found
