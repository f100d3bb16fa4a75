"""What the verdict says of cost and latency: `--max-cost-growth`, `--max-p95` and notes."""

from collections.abc import Iterator

from evalsheet.core import hints
from evalsheet.core.snapshots import Snapshot
from evalsheet.core.text import dollars, listed
from evalsheet.gate.costs import is_same_version, stored_tokens
from evalsheet.gate.decision import Decision
from evalsheet.gate.evidence import same_request
from evalsheet.models.providers import parse_spec
from evalsheet.settings import FILE


def over_p95(found: Decision) -> Iterator[str]:
    """Why `--max-p95` blocks, if it does."""
    limit = found.rules.max_p95
    if (p95 := found.results.p95_seconds) is not None and limit is not None and p95 > limit:
        yield (
            f"the 95th percentile of latency is {p95:g} s, over --max-p95 {limit:g}. A cached "
            f"reply keeps its first time; to measure again: {hints.command('run', '--no-cache')}"
        )


def over_cost(found: Decision) -> Iterator[str]:
    """Why `--max-cost-growth` blocks, if it does."""
    change, baseline, results, rules = found.cost_change, found.baseline, found.results, found.rules
    limit = rules.max_cost_growth
    # With the same request, it is the provider whose replies grew, and not the branch.
    if change and change.is_over(limit) and not (rules.against and same_request(results, baseline)):
        beyond = f" over the {dollars(change.accepted)} that this branch's reasons cover"
        if change.accepted <= change.before:
            has_reason = bool(baseline.branch and baseline.branch.rises)
            beyond = ". This branch's reason was for another rise" * has_reason
        yield f"{change}, more than --max-cost-growth {limit:g}{beyond}"
    unchecked = baseline.costs and not (change or is_same_version(baseline, results))
    if rules.update and limit is not None and unchecked:
        yield "this version's cost cannot be compared, so --max-cost-growth would lose its baseline"


def cost_notes(found: Decision) -> Iterator[str]:
    """What there is to say of a cost that does not block."""
    change, baseline, results, rules = found.cost_change, found.baseline, found.results, found.rules
    if change and results.costs and rules.max_cost_growth is not None and not rules.update:
        stored, measured = stored_tokens(baseline), results.costs.tokens
        if lacking := [n for n in found.pairing.paired if n in measured and n not in stored]:
            yield f"The cost of {listed(lacking)} is not compared until `regress --update`."
    if any(over_cost(found)):
        return
    if change and (change.is_large or change.is_over(rules.max_cost_growth)):
        blameless = same_request(results, baseline) and not change.edited
        yield f"T{str(change)[1:]}.{' The request has not changed.' * blameless}"
    elif baseline.costs and not results.costs and results.model != baseline.model:
        yield f"The cost is unknown for {results.model}, so it was not compared."


def _why_unknown(results: Snapshot, otherwise: str) -> str:
    if results.replayed or not parse_spec(results.model).provider.makes_calls:
        return "no model was called for these replies. Run with a live model"
    return otherwise


def unknown_figures(found: Decision) -> Iterator[str]:
    """Why a limit cannot be checked."""
    change, results, rules = found.cost_change, found.results, found.rules
    if rules.update:  # an update is how the baseline gets its cost
        return
    elsewhere = "Results that were made elsewhere have none: run the suite here"
    if rules.max_cost_growth is not None and not results.costs:
        why = (
            f"{results.model} has no known price. Add it to {FILE} as "
            f'prices."{results.model}" = {{input = 0.1, output = 0.5}}, and run again'
        )
        if results.p95_seconds is None:
            why = f"r{elsewhere[1:]}. If they were made here, add the model to `prices` in {FILE}"
        if results.lacks_tokens:
            why = "a reply came with no token counts. Run with --no-cache, or remove the limit"
        if parse_spec(results.model).provider.is_application:
            why = "an application has one only under --relay, when each of its calls has a price"
        yield f"--max-cost-growth needs this run's cost, but {_why_unknown(results, why)}"
    elif rules.max_cost_growth is not None and change is None:
        yield (
            "--max-cost-growth needs the baseline's cost, which it does not hold. With the old "
            f"version, run the suite and then `{hints.command('regress', '--update')}`"
        )
    if rules.max_p95 is not None and results.p95_seconds is None:
        why = f"replies from a batch have none: run with --no-cache and no --batch. {elsewhere}"
        yield f"--max-p95 needs each reply's latency, but {_why_unknown(results, why)}"
