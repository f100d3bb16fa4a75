"""What a run's replies cost at list price and how slow they were, whether cached or not."""

import math
from collections.abc import Sequence

from evalsheet.models.prices import Price
from evalsheet.stats import percentile
from evalsheet.store.results import plain_number
from evalsheet.types import Attempt, Expense, Reply, Usage


def _list_cost(reply: Reply, price: Price) -> float:
    """Each request is priced alone, since its own length decides its tier."""
    usages = reply.step_usages or filter(None, [reply.usage])
    return math.fsum(price(Usage(usage.input, usage.output)) for usage in usages)


def _tokens(replies: Sequence[Reply], price: Price, rates: Sequence[float]) -> list[float]:
    """One case's entry in `Costs.tokens`."""
    usages = [reply.usage for reply in replies if reply.usage]
    totals = sum(usage.input for usage in usages), sum(usage.output for usage in usages)
    flat = (totals[0] * rates[0] + totals[1] * rates[1]) / 1e6
    tier = round(math.fsum(_list_cost(reply, price) for reply in replies) / flat, 4) if flat else 1
    return [plain_number(round(total / len(usages), 1)) for total in totals] + [tier] * (tier != 1)


def expense_of(attempts: Sequence[Attempt], price: Price | None) -> Expense:
    """No discount counts, since which request wrote a provider's cache is a matter of chance."""
    replies = [(done.job.case.id, done.reply) for done in attempts if done.reply]
    # A prompt that a filter blocked has no tokens and no time.
    replies = [(name, r) for name, r in replies if r.usage or r.seconds or r.ending != "refused"]
    # A replay, a column and a batch have no time either, and then the percentile is unknown.
    seconds = sorted(reply.seconds for _, reply in replies)
    p95 = percentile(seconds, 0.95) if all(seconds) else None
    if price is None:
        return Expense(p95_seconds=p95)
    rates = [round(1000 * price(usage), 6) for usage in (Usage(1000, 0), Usage(0, 1000))]
    if not replies or not all(reply.usage for _, reply in replies):
        return Expense(None, p95, rates)
    by_case: dict[str, list[Reply]] = {}
    for name, reply in replies:
        by_case.setdefault(name, []).append(reply)
    total = round(math.fsum(_list_cost(reply, price) for _, reply in replies), 10)
    return Expense(total, p95, rates, {n: _tokens(r, price, rates) for n, r in by_case.items()})
