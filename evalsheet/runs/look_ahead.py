"""Walks through a run without calling, to count its calls or to find its cached replies."""

import itertools
from collections.abc import Iterator, Mapping
from contextlib import suppress

from evalsheet.checks.evidence import for_the_judge
from evalsheet.checks.judge import with_more_room
from evalsheet.checks.loading import is_paid, traits_of
from evalsheet.checks.paid import text_and_bar
from evalsheet.checks.registry import Ungradable
from evalsheet.core.records import Case, Job, Json, Model, Question, Reply, Request
from evalsheet.core.text import json_line
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.calls import Calls, Role
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.prices import output_limit
from evalsheet.models.wrappers import Cached
from evalsheet.runs.plan import Plan, embedding_request
from evalsheet.runs.requests import Answer, Exchange, input_for_judge
from evalsheet.settings import MODEL
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.results import read_run

# `--dry-run`: how many calls a run would make, and the most that they could cost.

_BYTES_A_TOKEN = 6  # generous, for a reply that the judge will read and that is not written yet
_STAND_IN = "a reply that is not written yet"


class _NotWritten(Exception):
    """Holds the first request of a turn that has no stored reply."""


class _Counter:
    def __init__(
        self, endpoint: Endpoint, model: Model, calls: Calls, judges: bool = False
    ) -> None:
        self._model, self.endpoint = model, endpoint
        self._settings, self._judges = calls.settings, judges
        in_batches = calls.settings.batch and bool(endpoint.provider.batches)
        self._prices = calls.price(endpoint, in_batches=in_batches)
        self.keys: set[str] = set()
        self.calls = self.cached = 0
        self.cost: float | None = 0.0

    def look_up(self, request: Request) -> Reply | None:
        """The reply, if it can be had for nothing."""
        if not self.endpoint.provider.makes_calls:
            try:
                return self._model(request)
            except NoVerdict:
                return None
        if isinstance(self._model, Cached):
            key = self._model.key(request)
            if (reply := self._model.stored(key)) or key in self.keys:
                self.cached += 1
                if self._judges and not reply:  # equal requests share only a readable verdict
                    self._add_cost(request)
                return reply
            self.keys.add(key)
        self.add_call(request)
        return None

    def add_call(self, request: Request, unknown_bytes: int = 0) -> None:
        if self.endpoint.provider.makes_calls:
            self.calls += 1
            self._add_cost(request, unknown_bytes)

    def _add_cost(self, request: Request, unknown_bytes: int = 0) -> None:
        """A verdict that cannot be read is asked for once more, perhaps with a larger limit."""
        tries = [request, with_more_room(request, self._settings)] if self._judges else [request]
        for sent in tries:
            most = self._prices.most(sent, unknown_bytes) if self._prices else None
            self.cost = None if most is None or self.cost is None else self.cost + most


def _answer_or_stand_in(plan: Plan, model: _Counter) -> Answer:
    """For a reply that is not written yet, later turns get a stand-in as long as it could be."""
    settings, numbers = plan.inputs.settings, itertools.count()
    followed = {case.follows.id for case in plan.cases if case.follows}
    longest = output_limit(settings.request_options(MODEL)) or settings.max_tokens

    def known(request: Request) -> Reply:
        if (reply := model.look_up(request)) is None:
            raise _NotWritten(request)
        return reply

    known_answer = plan.answering(known)

    def answer(case: Case, request: Request) -> Reply:
        try:
            return known_answer(case, request)
        except _NotWritten as stop:
            last: Request = stop.args[0]
        growth = sum(len(step.text.encode()) for step in last.steps)
        if case.tool_results is not None:  # assume that the loop takes every step that it may
            step = longest + len(json_line(case.tool_results).encode())
            taken = sum(message.role == "assistant" for message in last.steps)
            for number in range(1, settings.max_steps - taken):
                model.add_call(last, number * step)
                growth += step
        size = longest + growth if case.id in followed else 0
        return Reply(f"{_STAND_IN}{next(numbers)}".ljust(size), unfinished=_STAND_IN)

    return answer


def _count_unwritten(
    plan: Plan, job: Job, sent: Request, counters: Mapping[Role, _Counter]
) -> None:
    """The paid checks of a reply that is not written yet, as if it were as long as it could be."""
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
            counters["embedder"].look_up(embedding_request(text_and_bar(check.expected)[0]))
            counters["embedder"].add_call(embedding_request(""), unwritten)
            continue
        try:
            rubric, times = for_the_judge(case, traits, "", check.expected), 1
        except Ungradable:  # the source is in the reply too
            rubric, times = "", 2
        question = Question(traits.prompt, input_for_judge(case, sent, None), "", rubric)
        counters["judge"].add_call(inputs.judge.request(question), times * unwritten)


def _count(plan: Plan, calls: Calls) -> dict[Role, _Counter]:
    counters: dict[Role, _Counter] = {"model": _Counter(plan.endpoint, plan.model, calls)}
    if plan.judge_endpoint and plan.judge:
        counters["judge"] = _Counter(plan.judge_endpoint, plan.judge, calls, judges=True)
    if embedder := plan.embedder:
        counters["embedder"] = _Counter(embedder.endpoint, embedder.model, calls)

    def similarity(one: str, other: str) -> float:
        assert embedder
        for text in (one, other):
            counters["embedder"].look_up(embedding_request(text))
        return embedder.if_known(one, other)

    exchange = plan.exchanges(_answer_or_stand_in(plan, counters["model"]))
    for job in plan.jobs():
        sent, reply = done = exchange(job)
        if isinstance(reply, Reply) and reply.unfinished != _STAND_IN:
            for request in plan.judge_requests(job, done, similarity if embedder else None):
                counters["judge"].look_up(request)
        else:
            _count_unwritten(plan, job, sent, counters)
    return counters


def keys_to_pay_for(plan: Plan, calls: Calls) -> set[str]:
    """The cache keys of the requests that are known now, and have no stored reply."""
    return {key for counter in _count(plan, calls).values() for key in counter.keys}


def needs_an_api(plan: Plan, calls: Calls) -> bool:
    """False if the cache holds every reply that the run would pay for."""
    return any(c.calls for c in _count(plan, calls).values() if c.endpoint.provider.is_api)


def estimate(plan: Plan, calls: Calls) -> Json:
    counters = _count(plan, calls)
    costs = [counter.cost for counter in counters.values()]
    return {
        "dry_run": True,
        "calls": counters["model"].calls,
        "judge_calls": 0,
        **{f"{role}_calls": each.calls for role, each in counters.items() if role != "model"},
        "cached": sum(counter.cached for counter in counters.values()),
        "cost": None if None in costs else round(sum(filter(None, costs), 0.0), 10),
    }


# `--no-cache`: sets aside the replies that a run will replace, before it asks for the first. So if
# the run is cut short, the next one finishes the refresh, with or without the flag.


def _last_answers(plan: Plan, out: str) -> Iterator[tuple[Job, Exchange]]:
    """An application's replies are not cached, but the last results hold them."""
    answers = {}
    with suppress(InputError):
        answers = {r.id: r.actual for r in read_run(plan.inputs.folder / out).results}
    exchange = plan.exchanges(lambda case, _: stored_reply(answers.get(case.id, ""), "complete"))
    return ((job, exchange(job)) for job in plan.jobs())


def forget_cached(plan: Plan, out: str) -> None:
    model, asked = plan.model, []

    def earlier(request: Request) -> Reply | None:
        asked.append(request)
        return model.earlier(request) if isinstance(model, Cached) else model(request)

    is_application = plan.endpoint.provider.is_application
    before = list(_last_answers(plan, out) if is_application else plan.known_exchanges(earlier))
    if isinstance(plan.judge, Cached):
        plan.judge.forget(request for pair in before for request in plan.judge_requests(*pair))
    if isinstance(model, Cached):
        model.forget(asked)
