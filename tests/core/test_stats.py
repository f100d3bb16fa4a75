"""The gate's statistics, against SciPy."""

import itertools
import math
import random

import numpy
import pytest
from scipy import stats

from evalsheet.core.stats import Counts, drop_p_value, effective_size, paired_difference, wilson

PASS, FAIL = Counts(1, 1), Counts(0, 1)


def single_runs(broke, fixed, same=0):
    return [(PASS, FAIL)] * broke + [(FAIL, PASS)] * fixed + [(PASS, PASS)] * same


def noisy_pairs(cases, before_runs, after_runs, drop):
    rng = random.Random(cases)

    def counts(chance, runs):
        return Counts(sum(rng.random() < chance for _ in range(runs)), runs)

    chances = (rng.random() for _ in range(cases))
    return [(counts(p, before_runs), counts(p - drop, after_runs)) for p in chances]


@pytest.mark.parametrize(("passes", "n"), [(0, 1), (1, 1), (26, 30), (0, 50), (9999, 10000)])
def test_the_interval_is_wilsons(passes, n):
    expected = stats.binomtest(passes, n).proportion_ci(method="wilson")
    assert wilson(passes / n, n) == pytest.approx(tuple(expected), abs=1e-12)


def test_uneven_points_count_as_fewer_cases():
    assert (effective_size([2, 2, 2]), effective_size([3, 1, 0])) == (3, 1.6)


@pytest.mark.parametrize(("broke", "fixed"), [(1, 0), (0, 3), (5, 0), (35, 32), (2100, 2000)])
def test_single_runs_give_the_exact_mcnemar_test(broke, fixed):
    expected = stats.binomtest(broke, broke + fixed, alternative="greater").pvalue
    assert drop_p_value(single_runs(broke, fixed, 40)) == pytest.approx(expected)


def test_no_change_is_no_evidence():
    assert drop_p_value(single_runs(0, 0, 9)) == drop_p_value([(Counts(5, 5), PASS)]) == 1


def test_one_case_gives_fishers_exact_test():
    for before, after in itertools.product(range(6), range(12)):
        table = [[before, 5 - before], [after, 11 - after]]
        expected = stats.fisher_exact(table, alternative="greater").pvalue
        assert drop_p_value([(Counts(before, 5), Counts(after, 11))]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cases", "after_runs", "drop", "tolerance"),
    [(30, 1, 0.1, 1e-9), (100, 5, 0.03, 1e-9), (1500, 1, 0.01, 0.002), (40, 100, 0.02, 0.01)],
)
def test_repeats_give_the_sum_of_each_cases_hypergeometric(cases, after_runs, drop, tolerance):
    pairs, chances = noisy_pairs(cases, 5, after_runs, drop), [1.0]
    for before, after in pairs:
        shape = (before.runs + after.runs, before.passes + after.passes, after.runs)
        chances = numpy.convolve(chances, stats.hypergeom.pmf(range(after.runs + 1), *shape))
    expected = chances[: sum(after.passes for _, after in pairs) + 1].sum()
    assert 0.001 < expected < 0.999
    assert drop_p_value(pairs) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(("broke", "fixed", "same"), [(35, 32, 111), (0, 0, 30), (1, 6, 3)])
def test_the_paired_interval_is_agresti_and_mins(broke, fixed, same):
    b, c, n = broke + 0.5, fixed + 0.5, broke + fixed + same + 2
    spread = math.sqrt(b + c - (c - b) ** 2 / n) / n
    expected = ((fixed - broke) / (n - 2), *stats.norm.interval(0.95, (c - b) / n, spread))
    found = paired_difference(single_runs(broke, fixed, same))
    assert found == pytest.approx([100 * part for part in expected])


def test_with_repeats_the_paired_interval_nears_students():
    pairs = noisy_pairs(2000, 5, 3, 0.05)
    rates = [
        [100 * side.passes / side.runs for side in sides] for sides in zip(*pairs, strict=True)
    ]
    expected = stats.ttest_rel(rates[1], rates[0]).confidence_interval()
    assert paired_difference(pairs)[1:] == pytest.approx(tuple(expected), abs=0.02)
