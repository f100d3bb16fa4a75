"""The attempts behind each result, for `show` and the report."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from evalsheet.errors import InputError
from evalsheet.gate.freshness import fresh_inputs
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.journal import Journal, case_of
from evalsheet.suite.exchanges import Exchanges
from evalsheet.suite.requests import Requests
from evalsheet.types import Attempt, Check, Job, Json, Outcome, Request, Result, Run

_UNKNOWN = Request("(not known: run the suite again to see it)")


def deciding_outcome(result: Result) -> Outcome:
    return Outcome(Check(result.assertion_type, result.expected), result.status, result.reason)


def _rebuilt(result: Result, request: Request) -> Attempt:
    outcomes = [deciding_outcome(result)]
    reply = stored_reply(result.actual, "complete")
    return Attempt(Job(case_of(result, outcomes, {}), 0), request, reply, outcomes)


def attempts_by_case(
    folder: Path, keys: Json, out: str, run: Run, ids: Collection[str]
) -> dict[str, list[Attempt]]:
    """From the journal; for results made elsewhere, what the tracked files can still tell."""
    found: dict[str, list[Attempt]] = {name: [] for name in ids}
    for attempt in Journal(folder, out).attempts_of(run):
        if attempt.job.case.id in found:
            found[attempt.job.case.id].append(attempt)
    if any(found.values()):
        return found
    sent = {}
    with suppress(InputError):
        inputs = fresh_inputs(folder, keys, out, run)
        said = {result.id: result.actual for result in run.results}
        exchange = Exchanges(
            Requests(inputs), inputs.cases, lambda case, _: stored_reply(said[case.id], "complete")
        )
        sent = {c.id: exchange.request(Job(c, 0)) for c in inputs.cases if c.id in found}
    for result in run.results:
        if result.id in found and result.status != "skip":
            found[result.id] = [_rebuilt(result, sent.get(result.id, _UNKNOWN))]
    return found
