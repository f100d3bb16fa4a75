"""All that is known about one case, for `show` and the report."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from evalsheet.core.files import shown
from evalsheet.core.records import Attempt, Job, Json, Message, Reply, Request, Result, Run
from evalsheet.core.snapshots import Entry
from evalsheet.core.text import dollars, nfc, quoted, suggest
from evalsheet.errors import InputError
from evalsheet.gate.freshness import fresh_inputs
from evalsheet.reports.figures import tool_call
from evalsheet.runs.requests import Exchanges, Requests
from evalsheet.settings import merge, read_keys
from evalsheet.store.baseline import read_baseline
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.journal import PARTIAL, Journal, attempt_json
from evalsheet.store.rebuilt import MISSING, Rebuilt, rebuilt
from evalsheet.store.results import read_run

_UNKNOWN = Request("(not known: run the suite again to see it)")
_MARKS = {
    "pass": "pass ",
    "fail": "FAIL ",
    "error": "ERROR",
    "skip": "not run,",
    "unscored": "unscored,",
}
_SPEAKERS = {
    "system": "System prompt",
    "user": "User",
    "assistant": "Assistant",
    "tool": "Tool result",
}


@dataclass(frozen=True)
class ShownCase:
    """A case's result, the attempts behind it and its line in the baseline."""

    result: Result
    attempts: Sequence[Attempt]
    before: Entry | None
    source: str  # the results folder

    def as_json(self) -> Json:
        """What `show --json` prints."""
        before = self.before
        return asdict(self.result) | {
            "source": self.source,
            "attempts": [attempt_json(attempt) for attempt in self.attempts],
            "baseline": before and {"status": before.status, "answer": before.answer},
        }

    def lines(self) -> Iterator[str]:
        """What `show` prints."""
        result, attempts, before = self.result, self.attempts, self.before
        repeated = result.runs > 1 and result.status != "unscored"
        runs = f", {result.passes} of {result.runs} runs" if repeated else ""
        yield f"{result.id}: {result.status}{runs}   (from {self.source})"
        if not attempts:
            yield f"Skipped: {result.reason}"
        elif isinstance(attempts[0], Rebuilt):
            yield MISSING
        for number, attempt in enumerate(attempts, 1):
            run = f", run {number}" if len(attempts) > 1 else ""
            if number > 1 and _facts(attempt) == _facts(attempts[number - 2]):
                yield f"--- Run {number} is the same."
                continue
            if number == 1:
                yield from _request(attempt.request)
            elif attempt.request.history != attempts[number - 2].request.history:
                yield from _request(attempt.request, run)
            yield from _attempt(attempt, run)
        if before and before.status != "unscored":
            yield from _block(f"The baseline's answer ({before.status})", before.answer)


def find_case(folder: Path, flags: Mapping[str, object], name: str) -> ShownCase:
    """The case in the last run that has it, which may be a partial run."""
    keys, name = read_keys(folder), nfc(name.strip())
    outs = [merge(keys, flags).out]
    is_partial_later = Journal(folder, PARTIAL).written_at > Journal(folder, outs[0]).written_at
    if is_partial_later and "out" not in flags:
        outs.insert(0, PARTIAL)
    for out in outs:
        run = read_run(folder / out)
        results = {result.id: result for result in run.results}
        if name in results:
            attempts = attempts_by_case(folder, keys, out, run, [name])[name]
            baseline = read_baseline(folder)
            before = baseline.entries.get(name) if baseline else None
            return ShownCase(results[name], attempts, before, shown(folder / out))
    raise InputError(f"The last run has no case {quoted(name)}.{suggest(name, results)}")


def attempts_by_case(
    folder: Path, keys: Json, out: str, run: Run, ids: Collection[str]
) -> dict[str, list[Attempt]]:
    """Each case's attempts: from the journal, or else rebuilt from the tracked files."""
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
            stored = run.outcomes.get(result.id, ())
            found[result.id] = [rebuilt(result, stored, sent.get(result.id, _UNKNOWN))]
    return found


# The parts of what `show` prints.


def _block(title: str, text: str) -> Iterator[str]:
    yield from ("", f"--- {title}", text)


def _call_facts(reply: Reply) -> str:
    if not reply.seconds:
        return ""
    tokens = f"{reply.usage.input} tokens in, {reply.usage.output} out, " if reply.usage else ""
    paid = "from the cache" if reply.cached else dollars(reply.cost)
    return f" ({tokens}{reply.seconds:.2f} s, {paid})"


def _turns(turns: Sequence[Message], titles: Mapping[str, str], run: str = "") -> Iterator[str]:
    for turn in turns:
        yield from ("", f"--- {titles[turn.role]}{run}", *filter(None, [turn.text]))
        yield from (f"Calls {tool_call(call)}" for call in turn.tool_calls)
        yield from (f"Attached: {file.name} ({file.media_type})" for file in turn.files)


def _request(request: Request, run: str = "") -> Iterator[str]:
    *earlier, prompt = request.messages
    yield from _turns(earlier, _SPEAKERS, run)
    yield from _turns([prompt], {"user": "Prompt"}, run)


def _attempt(attempt: Attempt, run: str) -> Iterator[str]:
    if reply := attempt.reply:
        yield from _turns(reply.steps, _SPEAKERS, run)
        yield from _block(f"Raw reply{run}{_call_facts(reply)}", reply.raw or reply.text)
        for call in reply.tool_calls or ():
            yield f"Calls {tool_call(call)}"
    yield from ("", f"--- Checks{run}")
    for outcome in attempt.outcomes:
        check = outcome.check
        field = f" on {check.field}" if check.field else ""
        expected = f": {check.expected}" if check.expected else ""
        yield f"{_MARKS[outcome.status]} {check.kind}{field}{expected}"
        if outcome.reason:
            yield f"      {outcome.reason}"
    for reply in (reply for judging in attempt.judgings for reply in judging.replies):
        yield from _block(
            f"The judge's raw reply{run}{_call_facts(reply)}", reply.raw or reply.text
        )


def _facts(attempt: Attempt) -> object:
    reply = attempt.reply
    said = reply and (reply.actual, reply.raw, reply.steps)
    return attempt.request.history, said, attempt.outcomes
