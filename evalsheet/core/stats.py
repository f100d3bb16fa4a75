"""The few statistics that the gate needs. SciPy would double the start-up; the tests compare."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import NormalDist
from typing import NamedTuple

SIGNIFICANT = 0.05
Z95 = NormalDist().inv_cdf(0.975)
_EXACT_CASES, _EXACT_RUNS = 600, 3000  # the exact sum takes their product in steps


class Counts(NamedTuple):
    """How often a case passed, and how often it was asked."""

    passes: int
    runs: int


Pair = tuple[Counts, Counts]  # one case, before and after


def weighted_score(outcomes: Iterable[tuple[float, bool]]) -> float | None:
    """100 × points earned / points possible, or None if no point was possible."""
    weighted = list(outcomes)
    possible = math.fsum(points for points, _ in weighted)
    earned = math.fsum(points for points, passed in weighted if passed)
    return 100 * earned / possible if possible else None


def under(score: float | None, bar: float | None) -> bool:
    """Whether a score misses a bar by more than a rounding error. False if either is absent."""
    return score is not None and bar is not None and score < bar - 1e-9


def total_if_known(amounts: Iterable[float | None], digits: int | None = None) -> float | None:
    """Their sum, rounded to any `digits`. One amount that is unknown makes it None."""
    listed = list(amounts)
    if None in listed:
        return None
    total = math.fsum(filter(None, listed))
    return total if digits is None else round(total, digits)


def percentile(ordered: Sequence[float], share: float) -> float | None:
    """The value that this share of the sorted values reach, by nearest rank, to four places."""
    return round(ordered[math.ceil(share * len(ordered)) - 1], 4) if ordered else None


def wilson(rate: float, n: float) -> tuple[float, float]:
    """The 95% Wilson interval of a proportion."""
    spread = Z95**2 / n
    half = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4)
    low, high = ((rate + spread / 2 + side) / (1 + spread) for side in (-half, half))
    return max(0.0, low), min(1.0, high)


def effective_size(weights: Sequence[float]) -> float:
    """Kish's effective sample size: how many equal cases tell as much as these weighted ones."""
    return math.fsum(weights) ** 2 / math.fsum(weight**2 for weight in weights)


def sign_test(fewer: int, n: int) -> float:
    """The chance of at most `fewer` heads in `n` tosses of a fair coin."""
    ways = total = 1
    for heads in range(fewer):
        ways = ways * (n - heads) // (heads + 1)
        total += ways
    return total / (1 << n)


def two_sided_sign_test(wins: int, losses: int) -> float:
    """The chance of a split as uneven as this, in either direction."""
    return min(1.0, 2 * sign_test(min(wins, losses), wins + losses))


def _chances(before: Counts, after: Counts) -> list[float]:
    """If nothing changed: the chance that 0, 1, … of all the passes fall in the later runs."""
    passes, runs = before.passes + after.passes, before.runs + after.runs
    return [
        math.comb(after.runs, k) * math.comb(before.runs, passes - k) / math.comb(runs, passes)
        for k in range(min(passes, after.runs) + 1)
    ]


def drop_p_value(pairs: Iterable[Pair]) -> float:
    """One-sided: the chance of so few later passes if no case changed.

    Each case is its own stratum, so one case gives Fisher's exact test, and single runs give the
    exact McNemar test. With repeats of very many unsteady cases, a normal curve takes over.
    """
    unsteady = Counter(p for p in pairs if 0 < p[0].passes + p[1].passes < p[0].runs + p[1].runs)
    observed = sum(after.passes * n for (_, after), n in unsteady.items())
    if all(before.runs == after.runs == 1 for before, after in unsteady):
        return sign_test(observed, unsteady.total())
    runs = sum(after.runs * n for (_, after), n in unsteady.items())
    if unsteady.total() > _EXACT_CASES or runs > _EXACT_RUNS:
        mean = variance = 0.0
        for pair, n in unsteady.items():
            chances = list(enumerate(_chances(*pair)))
            centre = sum(k * chance for k, chance in chances)
            mean += n * centre
            variance += n * sum((k - centre) ** 2 * chance for k, chance in chances)
        return NormalDist(mean, math.sqrt(variance)).cdf(observed + 0.5)
    totals = [1.0]
    for pair in sorted(unsteady.elements()):
        step = _chances(*pair)
        summed = [0.0] * (len(totals) + len(step) - 1)
        for k, chance in enumerate(step):
            for total, so_far in enumerate(totals if chance else ()):
                summed[total + k] += so_far * chance
        totals = summed[: observed + 1]
    return min(1.0, sum(totals))


def paired_difference(
    pairs: Sequence[Pair], weights: Sequence[float] = ()
) -> tuple[float, float, float]:
    """The mean change in pass rate, and its 95% interval, in percentage points.

    The interval is Agresti and Min's, which adds half a case to each of the four outcomes, so
    that a small suite with no change does not claim certainty.
    """
    changes = [after.passes / after.runs - before.passes / before.runs for before, after in pairs]
    if weights:
        mean = math.fsum(weights) / len(weights)
        changes = [change * weight / mean for change, weight in zip(changes, weights, strict=True)]
    n, total = len(changes) + 2, math.fsum(changes)
    half = Z95 * math.sqrt(math.fsum(change**2 for change in changes) + 1 - total**2 / n) / n
    low, high = max(-1.0, total / n - half), min(1.0, total / n + half)
    return 100 * total / len(changes), 100 * low, 100 * high
