"""The baseline's record: how often each case passed then, and whether it passes less often now.

benchmarks/gate_simulation.py shows what the levels here give.
"""

from collections.abc import Callable, Iterable, Mapping

from evalsheet.core.snapshots import Entry
from evalsheet.core.stats import Counts, drop_p_value

RUNS = 5  # the fewest that tell a drop from noise
SUITE_LEVEL = 0.004  # of the test over the whole suite, which catches a broad small drop
_CASE_LEVEL, _FEWEST_TESTS = 0.02, 3
_FEWEST_SAMPLES, _MOST_SAMPLES, _ROUND, _LUCKY_PASSES = 11, 60, 4, 2

AskNew = Callable[[Mapping[str, range]], Mapping[str, int]]  # sample numbers in, passes out


def record_of(entry: Entry) -> Counts | None:
    """How often the baseline says that the case passes. None if it has too few runs of it."""
    if entry.record or entry.counts.runs < RUNS:
        return entry.record
    # Repeats do not count the checks that passed in a failing case, so those are taken as steady.
    return entry.counts if entry.status == "pass" else Counts(entry.counts.runs, entry.counts.runs)


def is_poor(record: Counts | None) -> bool:
    """Whether the case failed most of its runs, so that even a break may not show."""
    return record is not None and 2 * record.passes < record.runs


def has_something_to_lose(entry: Entry) -> bool:
    """Whether the case passed, or some of its checks did."""
    return entry.status == "pass" or any(o.status == "pass" for o in entry.all_outcomes)


def _is_drop(before: Counts, after: Counts, suspects: int) -> bool:
    """Fisher's test at Bonferroni's level, so that more suspects give no more false alarms."""
    return drop_p_value([(before, after)]) <= _CASE_LEVEL / max(suspects, _FEWEST_TESTS)


def _samples_needed(before: Counts, suspects: int) -> int:
    """0 for a case that passed so seldom that no number of failures would show a drop."""
    # A lucky pass or two must not excuse a case whose record is good.
    for lucky in range(max(0, _LUCKY_PASSES - before.runs + before.passes), -1, -1):
        for runs in range(_FEWEST_SAMPLES, _MOST_SAMPLES + 1):
            if _is_drop(before, Counts(lucky, runs), suspects):
                return runs
    return 0


def _sample(
    most: Mapping[str, int], ask: AskNew, may_show_drop: Callable[[str, int], bool]
) -> dict[str, Counts]:
    """Asks in rounds. A case is left once its passes so far rule a drop out."""
    got = {name: Counts(0, 0) for name in most if most[name]}
    while wanted := {
        name: range(runs, min(runs + _ROUND, most[name]))
        for name, (passes, runs) in got.items()
        if runs < most[name] and may_show_drop(name, passes)
    }:
        for name, passes in ask(wanted).items():
            got[name] = Counts(got[name].passes + passes, wanted[name].stop)
    return got


def compare(
    records: Mapping[str, Counts], ask: AskNew, *, blocks_anyway: bool
) -> tuple[dict[str, Counts], set[str]]:
    """Fresh samples of each case, and the cases that they show to have dropped.

    The run that raised the suspicion is not evidence. If the gate blocks anyway, a false alarm
    changes no verdict, so each case needs fewer samples.
    """
    suspects = 1 if blocks_anyway else len(records)
    sizes = {before: _samples_needed(before, suspects) for before in set(records.values())}
    most = {name: sizes[before] for name, before in records.items()}

    def is_drop(name: str, passes: int) -> bool:
        return _is_drop(records[name], Counts(passes, most[name]), suspects)

    got = _sample(most, ask, is_drop)
    return got, {name for name in got if is_drop(name, got[name].passes)}


def look_for_a_pass(names: Iterable[str], ask: AskNew) -> dict[str, Counts]:
    """Samples each case until it passes once. With no record, that is all that samples can show."""
    return _sample(dict.fromkeys(names, _FEWEST_SAMPLES), ask, lambda _, passes: not passes)


def suite_p_value(cases: Iterable[tuple[Entry, Entry]]) -> float:
    """The chance of so few passes in this run if nothing changed, from each case then and now."""
    both = list(cases)
    # Records are made of passing cases only. Failing cases beside them could only seem to improve.
    fewest = RUNS if any(old.record for old, _ in both) else 1
    pairs = (
        (old.record if old.record and old.status == "pass" else old.counts, new.counts)
        for old, new in both
    )
    return drop_p_value(pair for pair in pairs if pair[0].runs >= fewest)
