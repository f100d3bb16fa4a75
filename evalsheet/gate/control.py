"""Asks the old version beside the new one, in pairs, until the evidence settles each case.

The evidence is an e-value: Turner, Ly and Grünwald's test of two proportions. If the new version is
no worse, an e-value ever reaches 100 at most once in 100 tries, whenever the sampling stops. One
test for the cases and one for the suite so give at most 2% false blocks. The bets decide only the
power and the cost, which benchmarks/gate_simulation.py measures.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from evalsheet.errors import NoVerdict

Bets = tuple[tuple[float, float], ...]  # each is an old and a new pass rate
_ON_A_CASE: Bets = ((0.97, 0.03), (0.97, 0.5), (0.8, 0.15))
_ON_THE_SUITE: Bets = ((0.99, 0.85), (0.97, 0.55), (0.7, 0.5))
_STAKE = 0.7  # of the suite's e-value on each case, so that no one case can lose it all
_ENOUGH = 100
_HOPELESS = 0.2  # a Bayes factor for "worse" under which a case is asked no more
MOST_PAIRS = 60
_PAIRS_TO_NAME = 4  # before a case is called broken without a proof of its own
_MOST_PROVEN = 10  # once the verdict is certain, only this many cases are pursued to a proof

AskPairs = Callable[[Mapping[str, int]], Mapping[str, tuple[bool, bool]]]  # id and pair number in


class Pairs(NamedTuple):
    """The passes of each version in `runs` pairs."""

    old: int
    new: int
    runs: int


def _likelihood(rate: float, passes: int, runs: int) -> float:
    return rate**passes * (1 - rate) ** (runs - passes)


def _under(bet: tuple[float, float], got: Pairs) -> float:
    return _likelihood(bet[0], got.old, got.runs) * _likelihood(bet[1], got.new, got.runs)


@cache
def e_value(bets: Bets, got: Pairs) -> float:
    """The evidence in these pairs that the new version is worse."""
    passes, runs = got.old + got.new, 2 * got.runs
    ratios = (_under(bet, got) / _likelihood(sum(bet) / 2, passes, runs) for bet in bets)
    return sum(ratios) / len(bets)


@cache
def _log_suite_factor(got: Pairs) -> float:
    return math.log(1 - _STAKE + _STAKE * e_value(_ON_THE_SUITE, got))


def _bayes_factor(bets: Bets, got: Pairs) -> float:
    """Of the bets, against one pass rate for both versions that could be anything."""
    same = 1 / ((2 * got.runs + 1) * math.comb(2 * got.runs, got.old + got.new))
    return sum(_under(bet, got) for bet in bets) / len(bets) / same


@cache
def _is_worth_asking(got: Pairs, may_be_broad: bool) -> bool:
    on_case = _bayes_factor((*_ON_A_CASE, _ON_A_CASE[1]), got)  # a fall to half counts twice
    on_suite = _bayes_factor(_ON_THE_SUITE, got) if may_be_broad else 0
    return got.runs < MOST_PAIRS and max(on_case, on_suite) >= _HOPELESS


@dataclass
class Comparison:
    """The pairs of each case so far, and what they prove."""

    pairs: dict[str, Pairs]
    broad: bool = False  # the suite's e-value reached the bar

    def is_proven(self, name: str) -> bool:
        """Whether this case is shown to have dropped.

        The bar rises with the number of cases, so that more give no more false alarms.
        """
        return e_value(_ON_A_CASE, self.pairs[name]) >= _ENOUGH * len(self.pairs)

    def dropped(self) -> set[str]:
        """The proven cases. Beside a proof, also those that only the old version passes."""
        proven = set(filter(self.is_proven, self.pairs))
        return proven | {
            name
            for name, (old, new, runs) in self.pairs.items()
            if (proven or self.broad) and not new and old >= _PAIRS_TO_NAME - 1 and 2 * old > runs
        }

    def log_suite_value(self) -> float:
        """The logarithm of the whole suite's e-value."""
        return math.fsum(map(_log_suite_factor, self.pairs.values()))

    def is_certain(self) -> bool:
        """Whether the gate blocks, whatever more samples would show."""
        return self.broad or any(map(self.is_proven, self.pairs))

    def unsettled(self) -> Sequence[str]:
        """The cases that are worth another pair."""
        certain = self.is_certain()
        may_be_broad = not certain and self.log_suite_value() >= -1
        found = [
            name
            for name, got in self.pairs.items()
            if _is_worth_asking(got, may_be_broad) and not self.is_proven(name)
        ]
        if not certain:
            return found
        ranked = sorted(self.pairs, key=lambda name: -e_value(_ON_A_CASE, self.pairs[name]))
        leading = set(ranked[:_MOST_PROVEN])
        return [n for n in found if n in leading or self.pairs[n].runs < _PAIRS_TO_NAME]


def compare(suspects: Collection[str], ask: AskPairs) -> Comparison:
    """Asks for pairs until each suspect is settled.

    Raises NoVerdict if the samples run out before a drop is proven.
    """
    found = Comparison(dict.fromkeys(suspects, Pairs(0, 0, 0)))
    while names := found.unsettled():
        try:
            passed = ask({name: found.pairs[name].runs for name in names})
        except NoVerdict:
            if found.is_certain():
                break
            raise
        for name, (old, new) in passed.items():
            got = found.pairs[name]
            found.pairs[name] = Pairs(got.old + old, got.new + new, got.runs + 1)
        found.broad |= found.log_suite_value() >= math.log(_ENOUGH)
    return found
