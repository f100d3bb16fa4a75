"""`--batch`: fetches the replies in rounds, before the ordinary loop asks for them."""

import logging
from collections.abc import Callable
from dataclasses import replace

from evalsheet.checks.judge import with_more_room
from evalsheet.core.files import shown
from evalsheet.core.records import Reply, Request
from evalsheet.core.text import count, listed
from evalsheet.errors import InputError
from evalsheet.models.calls import Calls
from evalsheet.models.providers import PROVIDERS
from evalsheet.models.responder import Responder
from evalsheet.runs.look_ahead import cache_keys, look_ahead, requests_of
from evalsheet.runs.plan import Plan
from evalsheet.settings import EMBEDDER, JUDGE
from evalsheet.store.ledger import Ledger

log = logging.getLogger("evalsheet")


def require_batch_apis(plan: Plan) -> None:
    """Raises InputError unless each model that makes calls has a batch API."""
    endpoints = [each.endpoint for each in (plan.model, plan.judge) if each]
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


def require_no_batch_waiting(plan: Plan) -> None:
    """Raises InputError if this run would pay again for what a sent batch will bring."""
    if plan.inputs.settings.no_cache:
        return
    unanswered = cache_keys(plan, look_ahead(plan), unanswered=True)
    ledger = Ledger(plan.inputs.folder)
    if waiting := [batch for batch in ledger.earlier if unanswered & batch.usable_keys]:
        raise InputError(
            "Some of these requests were sent in a batch, and would be paid for twice. Add "
            "--batch to collect it. To ask now anyway, add --no-cache, or delete "
            f"{listed([shown(ledger.path(batch)) for batch in waiting])}."
        )


def discard_older_batches(plan: Plan, calls: Calls) -> None:
    """Under --no-cache, gives up the replies of batches that were sent before it."""
    settings, ledger = plan.inputs.settings, Ledger(plan.inputs.folder)
    if settings.batch and not settings.no_cache:
        return
    keys = cache_keys(plan, look_ahead(plan, Responder.had_before, roles=[JUDGE]))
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


def _at_hand_or_embedded(responder: Responder, request: Request) -> Reply | None:
    """An embedder has no batches, and its answer decides what reaches the judge."""
    return responder(request) if responder.endpoint.role == EMBEDDER else responder.at_hand(request)


class Batches:
    """The batches of one run. `plan` is the given one, with models that answer from them."""

    def __init__(self, plan: Plan, calls: Calls, tell: Callable[[str], None]) -> None:
        # Here, because it loads an HTTP client, which a dry run does not need.
        from evalsheet.models.batches.model import Batched

        ledger, self._halt = Ledger(plan.inputs.folder), calls.halt
        self._model, self._judge = (
            Batched(each.cache, each.endpoint, calls, ledger, tell) if each and each.cache else None
            for each in (plan.model, plan.judge)
        )
        self.plan = replace(
            plan,
            model=replace(plan.model, ask=self._model or plan.model.ask),
            judge=plan.judge and replace(plan.judge, ask=self._judge or plan.judge.ask),
        )

    def fetch(self) -> None:
        """Waits for the model's replies, and then for the judge's verdicts on them."""
        self._fetch_replies()
        if self._judge:
            rubrics = requests_of(JUDGE, look_ahead(self.plan, _at_hand_or_embedded))
            self._judge.fetch("judge", rubrics)
            settings, cut_off = self.plan.inputs.settings, self._judge.was_cut_off
            again = [with_more_room(r, settings) if cut_off(r) else r for r in rubrics]
            self._judge.fetch("unreadable verdicts", again)  # the cache keeps all the others

    def _fetch_replies(self) -> None:
        """A later turn or tool step is known only once the one before it is in: one round each."""
        sent: set[str] = set()
        while self._model and (cache := self.plan.model.cache):
            asks = (ask for each in look_ahead(self.plan, roles=()) for ask in each.asks)
            unanswered = {cache.key(ask.request): ask.request for ask in asks if not ask.reply}
            if not (wanted := [request for key, request in unanswered.items() if key not in sent]):
                return
            self._model.fetch("model", wanted)  # one name, so that any round can be picked up
            sent.update(unanswered)

    def finish(self) -> None:
        """Clears the ledger once the results are saved. A run that was stopped still needs it."""
        if not self._halt.reason:
            for model in filter(None, (self._model, self._judge)):
                model.finish()
