"""What the tracked results tell of an attempt, for a checkout that has no journal of the run."""

from collections.abc import Sequence
from dataclasses import replace

from evalsheet.core.records import Attempt, Check, Job, Outcome, Request, Result
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.journal import case_of

MISSING = (
    "Not recorded here: any tool calls that led up to a reply, other repeats, the reasons of other "
    "checks, the judge's raw reply, tokens and cost. They stay in the checkout that made the run."
)


class Rebuilt(Attempt):
    """An attempt that lacks what MISSING names."""

    __slots__ = ()


def _with_reason(result: Result, stored: Sequence[Outcome]) -> list[Outcome]:
    """Each check's outcome. Only the one that decided the case had its reason kept."""
    outcomes, decided = [*stored], (result.assertion_type, result.expected, result.status)
    for position, outcome in enumerate(outcomes):
        if (outcome.check.kind, outcome.check.expected, outcome.status) == decided:
            outcomes[position] = replace(outcome, reason=result.reason)
            return outcomes
    return [Outcome(Check(result.assertion_type, result.expected), result.status, result.reason)]


def rebuilt(result: Result, stored: Sequence[Outcome], request: Request) -> Rebuilt:
    """The attempt behind a row of results.csv. `stored` are its rows of checks.csv."""
    outcomes, reply = _with_reason(result, stored), stored_reply(result.actual, "complete")
    return Rebuilt(Job(case_of(result, outcomes, {}), 0), request, reply, outcomes)
