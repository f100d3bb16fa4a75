"""What a run's replies cost at list price and how slow they were, whether cached or not."""

import math
from collections import Counter
from collections.abc import Sequence

from evalsheet.models.prices import Prices
from evalsheet.stats import percentile
from evalsheet.store.results import plain_number
from evalsheet.types import Attempt, Expense, Usage


def _tokens(
    replies: int, priced: Sequence[tuple[Usage, float]], rates: Sequence[float]
) -> list[float]:
    """One case's entry in `Costs.tokens`, from each of its requests and what that cost."""
    totals = sum(usage.input for usage, _ in priced), sum(usage.output for usage, _ in priced)
    flat = (totals[0] * rates[0] + totals[1] * rates[1]) / 1e6
    tier = round(math.fsum(cost for _, cost in priced) / flat, 4) if flat else 1
    return [plain_number(round(total / replies, 1)) for total in totals] + [tier] * (tier != 1)


def expense_of(attempts: Sequence[Attempt], prices: Prices | None) -> Expense:
    """Each request is priced alone, since its own length and tier decide its price."""
    replies = [(done, done.reply) for done in attempts if done.reply]
    # A prompt that a filter blocked has no tokens and no time.
    replies = [(done, r) for done, r in replies if r.usage or r.seconds or r.ending != "refused"]
    # A replay, a column and a batch have no time either, and then the percentile is unknown.
    seconds = sorted(reply.seconds for _, reply in replies)
    p95 = percentile(seconds, 0.95) if all(seconds) else None
    if prices is None:
        return Expense(p95_seconds=p95)
    rates = prices.plain
    if not replies or not all(reply.usage for _, reply in replies):
        return Expense(None, p95, rates)
    by_case: dict[str, list[tuple[Usage, float]]] = {}
    for done, reply in replies:
        for usage in reply.step_usages or filter(None, [reply.usage]):
            if (cost := prices.list_cost(done.request, usage)) is None:
                return Expense(p95_seconds=p95)
            by_case.setdefault(done.job.case.id, []).append((usage, cost))
    total = round(math.fsum(cost for priced in by_case.values() for _, cost in priced), 10)
    counts = Counter(done.job.case.id for done, _ in replies)
    return Expense(total, p95, rates, {n: _tokens(counts[n], p, rates) for n, p in by_case.items()})
