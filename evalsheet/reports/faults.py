"""Where in an exchange a check failed, and its reason with no quotation cut short."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from evalsheet.checks.registry import Ungradable
from evalsheet.checks.structure import select_field
from evalsheet.checks.tools import CALL_CHECKS, calls_at_fault
from evalsheet.core.records import Attempt, Json, Message, Outcome, Reply
from evalsheet.core.text import nfc, quoted
from evalsheet.reports.figures import tool_call


def _quotable(reply: Reply, field: str) -> Iterator[tuple[str, str]]:
    """The texts that a check may have been given, and what to call each."""
    with suppress(Ungradable):
        if field:
            yield select_field(reply.actual, field, as_json=False), f"the reply's {field}"
    yield reply.actual, "this reply"


def whole_reason(outcome: Outcome, reply: Reply | None, answer: str = "") -> str:
    """The reason for a page, which has room for all that a cell of results.csv cuts short.

    A long reply is referred to, since the page shows it. `answer` is the setting of that name.
    """
    check, reason = outcome.check, outcome.reason
    if not reply or outcome.status != "fail":
        return reason
    name = check.kind.removeprefix("not_")
    before, forbidden, _ = reason.partition(f"expected {name} {quoted(check.expected)} not to hold")
    if forbidden and name in CALL_CHECKS:
        calls = reply.all_calls
        made = ", ".join(tool_call(calls[at]) for at in calls_at_fault(check, calls))
        return before + (f"it called {made}" if made else "it made calls that this check forbids")
    if '…"' not in reason:
        return reason
    reason = reason.replace(quoted(check.expected), f'"{check.expected}"', 1)
    for text, called in _quotable(reply, check.field or answer):
        if (quotation := quoted(nfc(text.strip()))).endswith('…"'):
            reason = reason.replace(quotation, called)
    return reason


def _turns(attempt: Attempt) -> list[Message]:
    return attempt.transcript[bool(attempt.request.system) :]


def _own_faults(attempt: Attempt) -> list[Json]:
    """The calls that failed a check, and the reply if a check failed for any other cause."""
    if not attempt.reply or attempt.status != "fail":
        return []
    turns, calls = _turns(attempt), attempt.reply.all_calls
    places = [
        {"turn": turn, "call": call}
        for turn in range(len(attempt.request.turns), len(turns))
        for call in range(len(turns[turn].tool_calls))
    ]
    blamed = [calls_at_fault(o.check, calls) for o in attempt.outcomes if o.status == "fail"]
    found = [places[at] for at in sorted({at for each in blamed for at in each})]
    return found + [{"turn": len(turns) - 1}] * (not all(blamed))


def _key(attempt: Attempt, turns: Sequence[Message]) -> object:
    return attempt.job.repeat, *((turn.text, *map(tool_call, turn.tool_calls)) for turn in turns)


class Faults:
    """Finds the turns and calls of an exchange that failed, in its own case or an earlier one."""

    def __init__(self, attempts: Iterable[Attempt]) -> None:
        # The journal does not say which case a turn follows, but its history is that transcript.
        self._after: dict[object, list[Json]] = {}
        for failed in (attempt for attempt in attempts if attempt.status == "fail"):
            turns, asked, case = _turns(failed), failed.request.turns, {"case": failed.job.case.id}
            # The steps inside an application are in its transcript, but in no later history.
            self._after[_key(failed, [*asked, turns[-1]])] = [{"turn": len(asked)} | case]
            self._after[_key(failed, turns)] = [fault | case for fault in _own_faults(failed)]

    def of(self, attempt: Attempt) -> list[Json]:
        """Each as its `turn`, any `call` in that turn, and the `case` if it is an earlier one."""
        history = attempt.request.history
        ends = (n + 1 for n, turn in enumerate(history) if turn.role == "assistant")
        earlier = (self._after.get(_key(attempt, history[:end]), ()) for end in ends)
        return [*(fault for each in earlier for fault in each), *_own_faults(attempt)]
