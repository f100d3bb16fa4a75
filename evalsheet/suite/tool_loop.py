"""Answers a model's tool calls with the case's canned results, until it gives its reply."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from evalsheet.text import count
from evalsheet.types import TOOL_RESULTS, Message, Model, Reply, Request, ToolCall, Usage


def _total(replies: Sequence[Reply], steps: tuple[Message, ...], unfinished: str) -> Reply:
    usages = tuple(reply.usage for reply in replies if reply.usage)
    total = Usage(sum(usage.input for usage in usages), sum(usage.output for usage in usages))
    costs = [reply.cost for reply in replies]
    return replace(
        replies[-1],
        usage=total if len(usages) == len(replies) else None,
        cost=None if None in costs else math.fsum(filter(None, costs)),
        seconds=sum(reply.seconds for reply in replies),
        cached=all(reply.cached for reply in replies),
        steps=steps,
        step_usages=usages,
        unfinished=unfinished,
    )


def _result(call: ToolCall, number: int, results: Mapping[str, str | tuple[str, ...]]) -> str:
    """Raises LookupError, with the reason."""
    given = results.get(call.name)
    if given is None:
        raise LookupError(f"it called {call.name}, which has no result in {TOOL_RESULTS}")
    if not isinstance(given, str) and number > len(given):
        raise LookupError(
            f"it called {call.name} {number} times, and {TOOL_RESULTS} has no result for that "
            f"call, only {len(given)}"
        )
    return given if isinstance(given, str) else given[number - 1]


def run_loop(
    model: Model, request: Request, results: Mapping[str, str | tuple[str, ...]], max_steps: int
) -> Reply:
    replies: list[Reply] = []
    made = Counter[str]()
    while True:
        replies.append(reply := model(request))
        if not reply.tool_calls or reply.ending != "complete" or reply.secrets:
            return _total(replies, request.steps, "")
        answers = []
        try:
            for call in reply.tool_calls:
                made[call.name] += 1
                answers.append(Message("tool", _result(call, made[call.name], results)))
        except LookupError as lack:
            return _total(replies, request.steps, str(lack))
        if len(replies) == max_steps:
            why = f"it was still calling tools after {count(max_steps, 'step')}; see --max-steps"
            return _total(replies, request.steps, why)
        request = replace(request, steps=(*request.steps, *reply.messages, *answers))


def each_call(request: Request, reply: Reply) -> Iterator[tuple[Request, Reply]]:
    """What was sent and what came back at each step that led to this reply."""
    for position, step in enumerate(reply.steps):
        if step.role == "assistant":
            said = Reply(step.text, tool_calls=step.tool_calls)
            yield replace(request, steps=reply.steps[:position]), said
    yield replace(request, steps=reply.steps), replace(reply, steps=())
