"""The rule of `--confirm`: which dropped cases are asked again, how often, and what counts."""

from collections.abc import Iterator, Mapping

from evalsheet.gate.records import Entry, Snapshot
from evalsheet.stats import Counts, drop_p_value

BASELINE_RUNS = 5
SUITE_LEVEL = 0.002  # for the test over the whole suite, which catches a broad small drop
_LEVEL, _FEWEST_TESTS, _FEWEST_SAMPLES = 0.05, 5, 8

Samples = Mapping[str, Counts]


def is_thick(entry: Entry) -> bool:
    return entry.counts.runs >= BASELINE_RUNS


def _suspects(results: Snapshot, baseline: Snapshot) -> Iterator[str]:
    for name, new in results.entries.items():
        old = baseline.entries.get(name)
        if new.status == "fail" and old and old.status == "pass" and not new.test.critical:
            steady = is_thick(old) and 5 * old.counts.passes >= 4 * old.counts.runs
            if steady and not new.test.edits_since(old.test):
                yield name


def _level(suspects: int) -> float:
    """Bonferroni's, so that more suspects do not mean more false alarms."""
    return _LEVEL / max(suspects, _FEWEST_TESTS)


def plan(results: Snapshot, baseline: Snapshot) -> dict[str, int]:
    """How many fresh samples each suspect needs, so that failing them all confirms its drop."""
    suspects = list(_suspects(results, baseline))
    needed = {}
    for name in suspects:
        before, samples = baseline.entries[name].counts, _FEWEST_SAMPLES
        while drop_p_value([(before, Counts(0, samples))]) > _level(len(suspects)):
            samples += 1
        needed[name] = samples
    return needed


def is_flaky(name: str, old: Entry, samples: Samples) -> bool:
    """Whether a dropped case is excused. The run that raised the suspicion is not evidence."""
    if name in samples:
        return drop_p_value([(old.counts, samples[name])]) > _level(len(samples))
    return is_thick(old) and 5 * old.counts.passes < 4 * old.counts.runs
