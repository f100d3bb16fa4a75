"""What a run would ask, found by walking through it with the replies that are at hand.

A replay, `--dry-run`, `--batch` and `--no-cache` all learn that from `look_ahead`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from evalsheet.core.records import Case, Job, Reply, Request
from evalsheet.core.text import listed
from evalsheet.errors import InputError, NoVerdict
from evalsheet.models.calls import Calls
from evalsheet.models.responder import Responder, cosine, embedding_request
from evalsheet.runs.plan import Plan
from evalsheet.runs.requests import Exchange, question_about
from evalsheet.settings import ROLES
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.responses import start_refresh
from evalsheet.store.results import read_run

LookUp = Callable[[Responder, Request], Reply | None]
# Given a case and the first of its requests that has no reply, it gives a reply to go on with.
StandIn = Callable[[Case, Request], Reply]
_NOT_RECORDED = {
    "model": "The fake model has no reply for {}: nothing was recorded for that prompt and input. "
    "Type a reply in the fake_reply column, or ask a real model with --model SPEC, adding "
    "--record recorded.jsonl to keep its replies.",
    "judge": "The fake judge has no verdict for {}. Use a free check there, or a real judge with "
    "--judge SPEC, adding --record recorded.jsonl to keep its verdicts.",
    "embedder": "No embeddings were recorded for {}. Name an embedding model with --embedder SPEC, "
    "adding --record recorded.jsonl to keep them.",
}


class Ask(NamedTuple):
    """One request that the run would make, and its reply if that is at hand."""

    role: str
    request: Request
    reply: Reply | None


class Foreseen(NamedTuple):
    """How far one job gets, and what it asks on the way."""

    job: Job
    exchange: Exchange
    asks: list[Ask]


class _NotAtHand(NoVerdict):
    def __init__(self, request: Request) -> None:
        self.request = request


def look_ahead(
    plan: Plan,
    look_up: LookUp = Responder.at_hand,
    stand_in: StandIn | None = None,
    roles: Collection[str] = ROLES,
) -> Iterator[Foreseen]:
    """Takes each job as far as `look_up` has replies, as if it passed every paid check.

    A reply is graded only if that may ask something of one of `roles`.
    """
    responders, inputs, asks = plan.responders, plan.inputs, list[Ask]()

    def ask(role: str, request: Request) -> Reply | None:
        asks.append(Ask(role, request, look_up(responders[role], request)))
        return asks[-1].reply

    def model(request: Request) -> Reply:
        if (reply := ask("model", request)) is None:
            raise _NotAtHand(request)
        return reply

    def answer(case: Case, request: Request) -> Reply:
        try:
            return plan.answer(model, case, request)
        except _NotAtHand as stop:
            if stand_in is None:
                raise
            return stand_in(case, stop.request)

    def similarity(*texts: str) -> float:
        one, other = (ask("embedder", embedding_request(text)) for text in texts)
        if not (one and other) and responders["embedder"].is_replay:
            raise NoVerdict
        return cosine(one.text, other.text) if one and other else 1.0

    def grade(job: Job, request: Request, reply: Reply) -> None:
        def judge(kind: str, output: str, rubric: str) -> tuple[int, str]:
            question = question_about(job.case, request, reply, kind, output, rubric)
            ask("judge", inputs.judge.request(question, job.repeat))
            return 5, ""

        inputs.grader.grade(job.case, reply, judge, similarity)

    exchange = plan.exchanges(answer)
    needs = {"judge": inputs.grader.needs_judge, "embedder": inputs.grader.needs_embedder}
    for job in plan.jobs():
        request, reply = done = exchange(job)
        is_graded = any(needs[role](job.case) for role in needs if role in roles)
        if is_graded and isinstance(reply, Reply) and not reply.unfinished:
            grade(job, request, reply)
        yield Foreseen(job, done, asks.copy())
        asks.clear()


def requests_of(role: str, foreseen: Iterable[Foreseen]) -> list[Request]:
    """What these jobs ask of one role."""
    return [ask.request for each in foreseen for ask in each.asks if ask.role == role]


def cache_keys(plan: Plan, foreseen: Iterable[Foreseen], *, unanswered: bool = False) -> set[str]:
    """The cache keys of what these jobs ask, or only of what has no reply yet."""
    caches = {role: each.cache for role, each in plan.responders.items() if each.cache}
    asks = (ask for each in foreseen for ask in each.asks if not (unanswered and ask.reply))
    return {caches[role].key(request) for role, request, _ in asks if role in caches}


def require_recordings(plan: Plan) -> None:
    """Raises InputError, with every case, if a replay lacks some of its replies."""
    replayed = [role for role, each in plan.responders.items() if each.is_replay]
    lacking: dict[str, dict[str, None]] = {role: {} for role in replayed}
    for job, exchange, asks in look_ahead(plan, roles=replayed):
        # A later rubric is not reached if the first one fails.
        rubrics = [ask for ask in asks if ask.role == "judge"]
        roles = {ask.role for ask in asks if not ask.reply and ask not in rubrics[1:]}
        for role in {"model"} if isinstance(exchange.reply, NoVerdict) else roles & lacking.keys():
            lacking[role][f"{job.case.id} (row {job.case.row})"] = None
    if problems := [_NOT_RECORDED[r].format(listed([*at], 50)) for r, at in lacking.items() if at]:
        raise InputError(*problems)


def forget_cached(plan: Plan, calls: Calls, out: str) -> None:
    """Sets aside the replies that --no-cache will replace, so that any run can finish that."""
    answers: dict[str, str] = {}

    def last_answer(case: Case, request: Request) -> Reply:
        return stored_reply(answers.get(case.id, ""), "complete")

    # An application's replies are not cached, but the last results hold them.
    if is_application := plan.endpoint.provider.is_application:
        with suppress(InputError):
            answers = {r.id: r.actual for r in read_run(plan.inputs.folder / out).results}
    stand_in = last_answer if is_application else None
    foreseen = list(look_ahead(plan, Responder.had_before, stand_in, roles=["judge"]))
    for role, responder in (("judge", plan.judge), ("model", plan.model)):
        if responder and responder.cache:
            responder.cache.forget(requests_of(role, foreseen))
    if calls.is_relayed(plan.endpoint):
        start_refresh(calls.store, requests_of("model", foreseen))
