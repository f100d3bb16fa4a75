"""How the cost moved since the baseline, and which tokens the next baseline keeps."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from evalsheet.core.records import Costs, Json
from evalsheet.core.snapshots import Baseline, Entry, Snapshot
from evalsheet.core.text import count, dollars
from evalsheet.gate.pairing import PAIRED, classify
from evalsheet.models.prices import stated_price
from evalsheet.models.providers import parse_spec

_LARGE_FACTOR = 1.25  # up or down, a verdict mentions it
_UNKNOWN = (0, 0)  # with no id, they void a case's tokens on the shared line
_NOISE_PERCENT = 10  # the length of replies varies, and an update should not follow that


def _growth(before: float, after: float) -> float:
    """In percent."""
    if not before:
        return math.inf if after else 0.0
    return round(100 * (after / before - 1), 3)


class CostChange(NamedTuple):
    """The cost of 1,000 replies before and after, in USD, on the same cases."""

    before: float
    after: float
    cases: int
    accepted: float = 0.0  # under --against, the cost that the branch accepted with a reason
    edited: bool = False  # no case is unchanged, so the edited ones were compared

    @property
    def growth(self) -> float:
        """The rise, in percent."""
        return _growth(self.before, self.after)

    @property
    def allowed(self) -> float:
        """The cost from which --max-cost-growth counts."""
        return max(self.before, self.accepted)

    def is_over(self, limit: float | None) -> bool:
        """Whether the rise passes a limit in percent."""
        return limit is not None and _growth(self.allowed, self.after) > limit

    @property
    def is_large(self) -> bool:
        """Whether it moved enough, either way, for a verdict to mention it."""
        low, high = sorted((self.before, self.after))
        return high > low and high >= _LARGE_FACTOR * low

    def __str__(self) -> str:
        size = f"{self.growth:+.{0 if abs(self.growth) >= 10 else 1}f}%"
        if self.growth >= 100:
            size = f"{self.after / self.before:,.1f} times" if self.before else "it was free"
        return (
            f"the cost of 1,000 cases {'rose' if self.growth > 0 else 'fell'} from "
            f"{dollars(self.before)} to {dollars(self.after)} ({size}, at list price, on "
            f"{count(self.cases, 'case')})"
        )


def _mean_cost(price: Sequence[float], tokens: Sequence[Sequence[float]]) -> float:
    """In USD for 1,000 replies."""
    costs = ((price[0] * sent + price[1] * got) * math.prod(tier) for sent, got, *tier in tokens)
    return math.fsum(costs) / len(tokens) / 1000


def _tokens_of(name: str, entry: Entry, costs: Costs) -> Sequence[float] | None:
    if entry.tokens:
        return entry.tokens if entry.costs_id == costs.id else None
    return costs.tokens.get(name)


def stored_tokens(baseline: Snapshot) -> dict[str, Sequence[float]]:
    """By id, the tokens that hold for each case."""
    costs, entries = baseline.costs, baseline.entries.items()
    return {n: found for n, entry in entries if costs and (found := _tokens_of(n, entry, costs))}


def _change(baseline: Snapshot, results: Snapshot, names: Iterable[str]) -> CostChange | None:
    old, new = baseline.costs, results.costs
    stored, measured = stored_tokens(baseline), stored_tokens(results)
    if not (old and new and (both := [n for n in names if n in stored and n in measured])):
        return None
    old_price = new.price if old.model == new.model else old.price
    before = _mean_cost(old_price, [stored[name] for name in both])
    return CostChange(before, _mean_cost(new.price, [measured[n] for n in both]), len(both))


def _same_tests(baseline: Snapshot, results: Snapshot) -> list[str]:
    before = baseline.entries
    return [n for n, entry in results.entries.items() if classify(before.get(n), entry) in PAIRED]


def _change_since(baseline: Snapshot, results: Snapshot) -> CostChange | None:
    """A long case that was added or edited is left out, since it makes no version dearer."""
    if not (baseline.costs and results.costs):
        return None
    if change := _change(baseline, results, _same_tests(baseline, results)):
        return change
    change = _change(baseline, results, results.entries)
    return change and change._replace(edited=True)


def cost_change(baseline: Baseline, results: Snapshot, limit: float | None) -> CostChange | None:
    """How the cost moved since the baseline, or None if either cost is unknown.

    There is one ceiling: the baseline's cost, or the one that a reason replaced it with.

    A reason counts only if it started from under the ceiling, so it lapses once REF gets cheaper.
    It covers no more than the branch's baseline holds, so a rise that was undone is used up.
    """
    original, branch = baseline.original, baseline.branch
    change = _change_since(original if original.costs else baseline, results)
    if not (change and branch and branch.rises):
        return change
    accepted = 0.0
    for rise in branch.rises:
        with suppress(ValueError):  # as after an edit by hand
            if _growth(max(change.before, accepted), float(rise["old"])) <= (limit or 0):
                accepted = float(rise["new"])
    own = _change_since(branch.own, results)
    held = change.after * own.before / own.after if own and own.after else 0.0
    return change._replace(accepted=min(accepted, held))


def rise_to_store(change: CostChange) -> tuple[str, str]:
    """The `old` and `new` with which a rise is accepted."""
    return f"{change.before:.9g}", f"{change.after:.9g}"


def repriced(baseline: Baseline, prices: Mapping[str, Json] | None) -> Baseline:
    """The baseline at today's stated price, which may have been corrected since."""
    if not (baseline.costs and (stated := stated_price(parse_spec(baseline.costs.model), prices))):
        return baseline
    price = [stated["input"], stated["output"]]
    return replace(baseline, costs=replace(baseline.costs, price=price))


def is_dearer(one: Snapshot, other: Snapshot) -> bool:
    """Whether `one` costs more than `other`."""
    change = _change_since(other, one)
    return bool(change and change.after > change.before)


def is_same_version(baseline: Snapshot, results: Snapshot) -> bool:
    """Whether both asked the same model in the same way."""
    return (baseline.model, baseline.version) == (results.model, results.version)


def costs_to_store(baseline: Snapshot, results: Snapshot, limit: float | None) -> Costs | None:
    """The next baseline's costs.

    They share one line of the file, so they are renewed only when they no longer hold.
    """
    old, new = baseline.costs, results.costs
    if not (old and is_same_version(baseline, results)):
        return new
    if not new:
        return old
    change = _change(baseline, results, _same_tests(baseline, results))
    if not change or change.is_over(limit) or abs(change.growth) > _NOISE_PERCENT:
        return new
    if old.model != new.model:  # a merge kept the other side's
        return new
    return replace(old, price=new.price)


def with_own_tokens(
    name: str, entry: Entry, own: Snapshot, stored: Costs | None, results: Snapshot
) -> Entry:
    """An entry of the next baseline, with the tokens that it needs.

    A case that `stored` lacks, or holds as another test, keeps its tokens on its own line.
    """
    old, new = own.entries.get(name), results.costs
    if not (stored and own.costs and stored.id == own.costs.id):  # they are gone, or were renewed
        return replace(entry, tokens=None, costs_id="") if entry.tokens else entry
    if old and not entry.test.edits_since(old.test) and _tokens_of(name, old, stored):
        return replace(entry, tokens=old.tokens, costs_id=old.costs_id)
    if new and name in new.tokens and is_same_version(own, results):
        return replace(entry, tokens=new.tokens[name], costs_id=stored.id)
    return replace(entry, tokens=_UNKNOWN if name in stored.tokens else None, costs_id="")
