"""`--no-cache`: sets aside the replies that a run will replace, before it asks for the first.

So if the run is cut short, the next one finishes the refresh, with or without the flag.
"""

from collections.abc import Iterator
from contextlib import suppress

from evalsheet.errors import InputError
from evalsheet.models.cache import Cached
from evalsheet.store.exchanges import stored_reply
from evalsheet.store.results import read_run
from evalsheet.suite.exchanges import Exchange
from evalsheet.suite.plan import Plan
from evalsheet.types import Job, Reply, Request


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
