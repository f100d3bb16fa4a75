"""`--dry-run`: how many calls a run would make, and the most that they could cost."""

import itertools
from collections.abc import Mapping

from evalsheet.checks.evidence import for_the_judge
from evalsheet.checks.judge import with_more_room
from evalsheet.checks.loading import is_paid, traits_of
from evalsheet.checks.paid import text_and_bar
from evalsheet.checks.registry import Ungradable
from evalsheet.core.records import Case, Job, Json, Reply, Request
from evalsheet.core.stats import total_if_known
from evalsheet.core.text import json_line
from evalsheet.models.calls import Calls
from evalsheet.models.prices import output_limit
from evalsheet.models.responder import Responder, embedding_request
from evalsheet.runs.look_ahead import StandIn, look_ahead
from evalsheet.runs.plan import Plan
from evalsheet.runs.requests import question_about

_BYTES_A_TOKEN = 6  # generous, for a reply that the judge will read and that is not written yet
_STAND_IN = "a reply that is not written yet"


class _Counter:
    """The calls, cached replies and highest cost of one role."""

    def __init__(self, role: str, responder: Responder, calls: Calls) -> None:
        self.responder, self._settings, self._judges = responder, calls.settings, role == "judge"
        self._prices = calls.price(responder.endpoint, as_asked=True)
        self._keys: set[str] = set()
        self.calls = self.cached = 0
        self.cost: float | None = 0.0

    def add(self, request: Request, reply: Reply | None) -> None:
        """Equal requests are paid for once."""
        if cache := self.responder.cache:
            if reply or (key := cache.key(request)) in self._keys:
                self.cached += 1
                if self._judges and not reply:  # equal requests share only a readable verdict
                    self._add_cost(request)
                return
            self._keys.add(key)
        self.add_call(request)

    def add_call(self, request: Request, unknown_bytes: int = 0) -> None:
        if self.responder.endpoint.provider.makes_calls:
            self.calls += 1
            self._add_cost(request, unknown_bytes)

    def _add_cost(self, request: Request, unknown_bytes: int = 0) -> None:
        """A verdict that cannot be read is asked for once more, perhaps with a larger limit."""
        tries = [request, with_more_room(request, self._settings)] if self._judges else [request]
        for sent in tries:
            most = self._prices.most(sent, unknown_bytes) if self._prices else None
            self.cost = None if most is None or self.cost is None else self.cost + most


def _longest_reply(plan: Plan, model: _Counter) -> StandIn:
    """For a reply that is not written yet, later turns get a stand-in as long as it could be."""
    settings, numbers = plan.inputs.settings, itertools.count()
    followed = {case.follows.id for case in plan.cases if case.follows}
    longest = output_limit(settings.request_options("model")) or settings.max_tokens

    def stand_in(case: Case, last: Request) -> Reply:
        growth = sum(len(step.text.encode()) for step in last.steps)
        if case.tool_results is not None:  # assume that the loop takes every step that it may
            step = longest + len(json_line(case.tool_results).encode())
            taken = sum(message.role == "assistant" for message in last.steps)
            for number in range(1, settings.max_steps - taken):
                model.add_call(last, number * step)
                growth += step
        size = longest + growth if case.id in followed else 0
        return Reply(f"{_STAND_IN}{next(numbers)}".ljust(size), unfinished=_STAND_IN)

    return stand_in


def _count_unwritten(plan: Plan, job: Job, sent: Request, counters: Mapping[str, _Counter]) -> None:
    """Counts the paid checks of a reply that is not written yet, at its greatest length."""
    inputs, case = plan.inputs, job.case
    unwritten = _BYTES_A_TOKEN * inputs.settings.max_tokens * len(case.turns)
    if case.tool_results is not None:
        unwritten += len(json_line(case.tool_results).encode())
        unwritten *= inputs.settings.max_steps
    for check in () if inputs.grader.is_unscored(case) else case.checks:
        if not is_paid(inputs.grader.registry, check):
            continue
        traits = traits_of(inputs.grader.registry, check)
        if traits.embeds:
            embedder = counters["embedder"]
            expected = embedding_request(text_and_bar(check.expected)[0])
            embedder.add(expected, embedder.responder.at_hand(expected))
            embedder.add_call(embedding_request(""), unwritten)
            continue
        try:
            rubric, times = for_the_judge(case, traits, "", check.expected), 1
        except Ungradable:  # the source is in the reply too
            rubric, times = "", 2
        question = question_about(case, sent, None, traits.prompt, "", rubric)
        counters["judge"].add_call(inputs.judge.request(question), times * unwritten)


def _count(plan: Plan, calls: Calls) -> dict[str, _Counter]:
    counters = {role: _Counter(role, each, calls) for role, each in plan.responders.items()}
    stand_in = _longest_reply(plan, counters["model"])
    for job, (sent, reply), asks in look_ahead(plan, stand_in=stand_in):
        for ask in asks:
            counters[ask.role].add(ask.request, ask.reply)
        if not isinstance(reply, Reply) or reply.unfinished == _STAND_IN:
            _count_unwritten(plan, job, sent, counters)
    return counters


def needs_an_api(plan: Plan, calls: Calls) -> bool:
    """False if the cache holds every reply that the run would pay for."""
    counters = _count(plan, calls).values()
    return any(each.calls for each in counters if each.responder.endpoint.provider.is_api)


def estimate(plan: Plan, calls: Calls) -> Json:
    """The figures that `--dry-run --json` prints."""
    counters = _count(plan, calls)
    return {
        "dry_run": True,
        "calls": counters["model"].calls,
        "judge_calls": 0,
        **{f"{role}_calls": each.calls for role, each in counters.items() if role != "model"},
        "cached": sum(counter.cached for counter in counters.values()),
        "cost": total_if_known((counter.cost for counter in counters.values()), 10),
    }
