"""From labels on the judge's passes and on its fails to the pass rate of the whole suite.

Each side counts by its size in the run, however many of the labels it got. docs/methods.md has the
simulation that chose the interval.
"""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean
from typing import NamedTuple

from evalsheet.core.stats import effective_size, wilson


@dataclass(frozen=True)
class Side:
    """The replies that the judge passed, or those that it failed, and what people made of them."""

    size: int  # its verdicts. A reply that was given several times has several
    replies: int  # the distinct ones, which are what can be labelled
    labelled: int
    right: float  # the share that people pass, of the labelled verdicts
    proven: tuple[float, float]  # the least and the most that this share could be
    evidence: float  # how many labels of equal weight would tell as much

    def with_more(self, labels: int) -> "Side":
        """The side after more labels, if they turn out like those so far."""
        if not labels:
            return self
        settled = labels / (self.replies - self.labelled)
        least, most = (bound + (self.right - bound) * settled for bound in self.proven)
        return replace(
            self,
            labelled=self.labelled + labels,
            proven=(least, most),
            evidence=self.evidence * (1 + labels / self.labelled),
        )


class Labelled(NamedTuple):
    """One labelled reply of a side."""

    times: int  # how often the judge gave it this verdict
    right: float  # 1 if people pass it
    weight: float = 1  # how many replies it was drawn for


def side_of(size: int, replies: int, labels: Sequence[Labelled]) -> Side:
    """A side of `size` verdicts on so many distinct `replies`, from those that are labelled."""
    weights = [label.times * label.weight for label in labels]
    right = fmean([label.right for label in labels], weights)
    passed = math.fsum(label.times * label.right for label in labels)
    proven = passed / size, (passed + size - sum(label.times for label in labels)) / size
    right = min(max(right, proven[0]), proven[1])
    return Side(size, replies, len(labels), right, proven, effective_size(weights))


def corrected(sides: Sequence[Side]) -> tuple[float, float, float]:
    """The share of all the verdicts that people would pass, and its 95% interval.

    It joins each side's Wilson interval by the method of variance estimates recovery. A side that
    is labelled in full is known, and no bound goes past what the labels prove.
    """
    total = sum(side.size for side in sides)
    estimate = below = above = least = most = 0.0
    for side in sides:
        weight = side.size / total
        estimate += weight * side.right
        least += weight * side.proven[0]
        most += weight * side.proven[1]
        if side.labelled < side.replies:
            low, high = wilson(side.right, side.evidence)
            below += (weight * (side.right - low)) ** 2
            above += (weight * (high - side.right)) ** 2
    return estimate, max(least, estimate - math.sqrt(below)), min(most, estimate + math.sqrt(above))


def turns(taken: Sequence[int], left: Sequence[int]) -> Iterator[int]:
    """The side that each new label goes to: the one with the fewest, while it has replies left."""
    added = [0] * len(taken)
    while open_sides := [n for n, most in enumerate(left) if added[n] < most]:
        side = min(open_sides, key=lambda n: taken[n] + added[n])
        added[side] += 1
        yield side


def labels_to_halve(sides: Sequence[Side]) -> int:
    """How many more labels would halve the interval, if they turn out like those so far."""
    taken, left = [s.labelled for s in sides], [s.replies - s.labelled for s in sides]

    def width(more: int) -> float:
        order = list(islice(turns(taken, left), more))
        _, low, high = corrected([side.with_more(order.count(n)) for n, side in enumerate(sides)])
        return high - low

    half = width(0) / 2
    return bisect_left(range(sum(left)), True, key=lambda more: width(more) <= half)
