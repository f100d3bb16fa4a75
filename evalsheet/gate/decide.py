"""GO or BLOCK, from two snapshots and the rules. It reads no file and calls no model.

Each rule is a function of the decision so far, which yields a reason to block, or nothing. To add
one, write it here and list it in `decide`.
"""

from collections.abc import Iterable, Iterator

from evalsheet.core import hints
from evalsheet.core.metrics import canonical, label_metrics, unmeasured
from evalsheet.core.snapshots import Baseline, Results, Snapshot
from evalsheet.core.stats import SIGNIFICANT, drop_p_value, under, weighted_score
from evalsheet.core.text import count, listed
from evalsheet.errors import InputError
from evalsheet.gate.decision import Decision
from evalsheet.gate.evidence import Evidence, same_request
from evalsheet.gate.limits import cost_notes, over_cost, over_p95, unknown_figures
from evalsheet.gate.notes import notes
from evalsheet.gate.pairing import Pairing
from evalsheet.runs.metric_names import no_such_metric
from evalsheet.settings import Settings, metric_bar


def decide(
    results: Results, baseline: Baseline, rules: Settings, samples: Evidence | None = None
) -> Decision:
    """Compare results with a baseline. `samples` is what `Gate.ask_again` returned."""
    found = Decision(rules, Pairing(baseline, results), samples or Evidence())
    _sort_drops(found)
    found.bars += _under_min_score(found)
    # With an error the run is incomplete, so nothing that needs every case is judged.
    if not found.errors:
        found.bars += (*_under_min_metric(found), *over_p95(found))
        found.unknown += unknown_figures(found)
        found.cost_notes += cost_notes(found)
    found.blocks += (*_unfit_cases(found), *found.bars, *_changed_tests(found), *found.unknown)
    for rule in () if found.errors else (over_cost, _dropped_cases, _by_policy, _broad_drop):
        found.blocks += rule(found)
    found.notes += notes(found)
    return found


def _sort_drops(found: Decision) -> None:
    """Each drop is held against the change, or excused as flaky or as drift."""
    evidence, against = found.evidence, found.rules.against
    unchanged = same_request(found.results, found.baseline)
    for name, change in found.pairing.changes.items():
        confirmed = name in evidence.confirmed
        if change not in ("broke", "worse") and not confirmed:
            continue
        new = found.results.entries[name]
        by_provider = unchanged and name not in found.baseline.regraded
        excused = name in evidence.excused or (by_provider and against)
        holds = confirmed or new.is_critical or not excused
        if name in evidence.drifted or (by_provider and (holds or against)):
            found.drift.append(name)
        elif not holds:
            found.flaky.append(name)
        if holds and change not in ("new", "gap"):
            (found.worse if change == "worse" else found.broke).append(name)
        passes_at_times = confirmed and evidence.samples[name].passes + new.counts.passes
        if passes_at_times and change in ("broke", "still passing"):
            found.unreliable.append(name)


def _cases(names: list[str], happened: str) -> Iterator[str]:
    if names:
        yield f"{count(len(names), 'case')} {happened}: {listed(names)}"


def _under_min_score(found: Decision) -> Iterator[str]:
    score, bar = found.results.score, found.rules.min_score
    if under(score, bar):
        yield f"the score {score:.2f} is under --min-score {bar:g}"
    if score is None and bar is not None:
        yield f"no case has a score to hold against --min-score {bar:g}"


def _under_min_metric(found: Decision) -> Iterator[str]:
    """Raises InputError for a metric that the results do not have."""
    results = found.results
    if not found.rules.min_metric:
        return
    metrics = {**label_metrics(results.entries.values()), **results.metrics}
    for name, bar in map(metric_bar, found.rules.min_metric):
        metric = metrics.get(canonical(name, metrics))
        if missed := unmeasured(name, results.entries):
            yield (
                f"{name} is not known for {count(len(missed), 'case')} that failed before a paid "
                f"check: {listed(missed)}; run `{hints.command('run', '--all-checks')}`"
            )
        elif metric is None:
            raise InputError(no_such_metric(name, metrics, "the results have"))
        elif metric["mean"] < round(bar, 6):
            yield f"{name} is {metric['mean']:g}, under --min-metric {name}={bar:g}"


def _unfit_cases(found: Decision) -> Iterator[str]:
    yield from _cases(found.errors, "ended in an error, so there is no verdict")
    yield from _cases(found.critical, "marked critical failed")


def _changed_tests(found: Decision) -> Iterator[str]:
    if damage := found.pairing.damage:
        yield (
            f"spreadsheet damage in {count(len(damage), 'cell')}; "
            f"undo it with `{hints.command('check', '--repair')}`"
        )
    yield from _cases(found.removed, "removed or skipped")
    yield from _cases(list(found.edits), "edited")
    if found.grading:
        yield f"the grading changed: {listed(found.grading)}"


def _dropped_cases(found: Decision) -> Iterator[str]:
    rules, confirmed, unreliable = found.rules, found.evidence.confirmed, set(found.unreliable)
    if rules.policy != "cases":
        yield from _cases(found.confirmed, "failed again when re-asked")
        return
    broke = [name for name in found.broke if name not in unreliable]
    yield from _cases(broke, "passed in the baseline and failed now")
    yield from _cases(found.unreliable, "passed less often than before")
    yield from _cases(found.worse, "failed already, and now failed a check that had passed")
    held = [name for name in found.gaps if name in confirmed or not rules.allow_new_failures]
    proof = ", and passed with the old version" * rules.allow_new_failures
    for change, happened in (
        ("new", "that the baseline lacks failed"),
        ("gap", "failed a new rule"),
    ):
        yield from _cases([n for n in held if found.pairing.changes[n] == change], happened + proof)


def _by_policy(found: Decision) -> Iterator[str]:
    rules, pairing = found.rules, found.pairing
    if rules.policy == "score":
        yield from _score_drop(found)
    blameless = rules.against and same_request(found.results, found.baseline)
    if rules.policy == "significant" and not blameless:
        drifted = set(found.drift if rules.against else ())
        p_value = drop_p_value(pairing.counts(n for n in pairing.paired if n not in drifted))
        if p_value <= SIGNIFICANT:
            yield f"the drop is beyond chance (p = {p_value:.2g}, one-sided)"


def _score_drop(found: Decision) -> Iterator[str]:
    before, after, rules = found.baseline, found.results, found.rules
    allowed = set(found.gaps if rules.allow_new_failures else ())
    # A case that fails only a new rule counts as it did before the rule.
    left_out = allowed.difference(found.pairing.named("gap"))
    credited = {
        n for n in found.excused | (allowed - left_out) if before.entries[n].status == "pass"
    }

    def score(snapshot: Snapshot, names: Iterable[str]) -> float | None:
        graded = ((name, snapshot.entries[name]) for name in names if name not in left_out)
        return weighted_score(
            (entry.test.points, entry.status == "pass" or name in credited)
            for name, entry in graded
            if entry.is_graded
        )

    paired = found.pairing.paired
    for scope, old, new in (
        ("the score", before.score, score(after, after.entries)),
        ("on the cases in both runs, the score", score(before, paired), score(after, paired)),
    ):
        if old is not None and under(new, old - rules.tolerance):
            limit = f"--tolerance {rules.tolerance:g}"
            yield f"{scope} fell from {old:.2f} to {new:.2f}, more than {limit}"
            return


def _broad_drop(found: Decision) -> Iterator[str]:
    evidence, branch = found.evidence, found.baseline.branch
    is_accepted = branch and branch.subject and branch.subject == found.results.subject
    if evidence.below_control and not (evidence.confirmed or is_accepted):
        old, new, runs = map(sum, zip(*found.pairs.values(), strict=True))
        yield (
            f"the suite as a whole dropped: on the {count(len(found.pairs), 'case')} asked again, "
            f"the old version passed {old} of {runs} times and the new one {new}"
        )
    elif evidence.below_record:
        chance = f"p = {evidence.record_p_value:.2g}, one-sided"
        yield f"the suite as a whole dropped below the baseline's record, beyond chance ({chance})"
