"""`--batch`: fetches the replies in rounds, before the ordinary loop asks for them."""

import logging
from collections.abc import Callable
from dataclasses import replace

from evalsheet.checks.judge import with_more_room
from evalsheet.core.files import shown
from evalsheet.core.records import Job, Model, Reply, Request
from evalsheet.core.text import count, listed
from evalsheet.errors import InputError
from evalsheet.models.calls import Calls, Role
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.providers import PROVIDERS
from evalsheet.models.wrappers import Cached
from evalsheet.runs.look_ahead import keys_to_pay_for
from evalsheet.runs.plan import Plan
from evalsheet.runs.requests import Exchange
from evalsheet.store.ledger import Ledger

log = logging.getLogger("evalsheet")


def require_batch_apis(plan: Plan) -> None:
    """Every endpoint that makes calls needs one. Recordings and columns make none."""
    endpoints = [endpoint for endpoint in (plan.endpoint, plan.judge_endpoint) if endpoint]
    called = [endpoint for endpoint in endpoints if endpoint.provider.makes_calls]
    if lacking := [e for e in called or endpoints[:1] if not e.provider.batches]:
        forms = " or ".join(provider.form for provider in PROVIDERS.values() if provider.batches)
        raise InputError(
            *(
                f"--batch: {endpoint.name} has no batch API. Drop --batch, or use "
                f"{endpoint.flag} {forms}."
                for endpoint in lacking
            )
        )


def require_no_batch_waiting(plan: Plan, calls: Calls) -> None:
    """A run without --batch would pay again for what a batch that was sent will bring."""
    if plan.inputs.settings.no_cache:
        return
    unanswered = keys_to_pay_for(plan, calls)
    ledger = Ledger(plan.inputs.folder)
    if waiting := [batch for batch in ledger.earlier if unanswered & batch.usable_keys]:
        raise InputError(
            "Some of these requests were sent in a batch, and would be paid for twice. Add "
            "--batch to collect it. To ask now anyway, add --no-cache, or delete "
            f"{listed([shown(ledger.path(batch)) for batch in waiting])}."
        )


def _known_keys(plan: Plan) -> set[str]:
    """The cache keys of the model's requests, and of the judge's about replies that are at hand."""
    keys = set()

    def earlier(request: Request) -> Reply | None:
        if isinstance(plan.model, Cached):
            keys.add(plan.model.key(request))
            return plan.model.earlier(request)
        return None if plan.endpoint.provider.makes_calls else plan.model(request)

    for pair in plan.known_exchanges(earlier):
        if isinstance(plan.judge, Cached):
            keys.update(map(plan.judge.key, plan.judge_requests(*pair)))
    return keys


def discard_older_batches(plan: Plan, calls: Calls) -> None:
    """--no-cache wants new replies, so it discards those of batches that were sent before it."""
    settings, ledger = plan.inputs.settings, Ledger(plan.inputs.folder)
    if settings.batch and not settings.no_cache:
        return
    keys = _known_keys(plan)
    for batch in ledger.earlier:
        if not (ours := keys & batch.usable_keys) or (settings.batch and batch.refresh):
            continue
        if settings.no_cache:
            ledger.discard(batch, ours)
            log.warning(
                f"--no-cache asks again for {count(len(ours), 'request')} of the earlier batch "
                f"{batch.id or batch.label}."
            )
        elif batch.refresh and all(map(calls.store.get, ours)):
            # This run finishes that refresh, so a later --no-cache must not pick the batch up.
            batch.refresh = False
            ledger.write(batch)


class Batches:
    """`plan` is the given one, with models that answer from the batches."""

    def __init__(self, plan: Plan, calls: Calls, tell: Callable[[str], None]) -> None:
        # Here, because it loads an HTTP client, which a dry run does not need.
        from evalsheet.models.batches.model import Batched

        ledger = Ledger(plan.inputs.folder)

        def batched(model: Model | None, at: Endpoint | None, role: Role) -> Batched | None:
            if at and isinstance(model, Cached):
                return Batched(model, at, role, calls, ledger, tell)
            return None

        self._halt = calls.halt
        self._model = batched(plan.model, plan.endpoint, "model")
        self._judge = batched(plan.judge, plan.judge_endpoint, "judge")
        self.plan = replace(plan, model=self._model or plan.model, judge=self._judge or plan.judge)

    def fetch(self) -> None:
        answered = self._fetch_replies()
        if self._judge:
            live = self.plan.embedder  # it has no batches, and decides what reaches the judge
            rubrics = [r for pair in answered for r in self.plan.judge_requests(*pair, live)]
            self._judge.fetch("judge", rubrics)
            settings, cut_off = self.plan.inputs.settings, self._judge.was_cut_off
            again = [with_more_room(r, settings) if cut_off(r) else r for r in rubrics]
            self._judge.fetch("unreadable verdicts", again)  # the cache keeps all the others

    def _fetch_replies(self) -> list[tuple[Job, Exchange]]:
        """A later turn or tool step is known only once the one before it is in: one round each."""
        if (model := self._model) is None:
            return list(self.plan.known_exchanges(self.plan.model))
        sent: set[str] = set()
        wanted: dict[str, Request] = {}

        def look_up(request: Request) -> Reply | None:
            if not (reply := model.look_up(request)) and (key := model.key(request)) not in sent:
                wanted[key] = request
            return reply

        while True:
            answered = list(self.plan.known_exchanges(look_up))
            if not wanted:
                return answered
            model.fetch("model", wanted.values())  # one name, so that any round can be picked up
            sent.update(wanted)
            wanted.clear()

    def finish(self) -> None:
        """Clears the ledger once the results are saved. A run that was stopped still needs it."""
        if not self._halt.reason:
            for model in filter(None, (self._model, self._judge)):
                model.finish()
