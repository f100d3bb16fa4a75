"""Counts what is spent, and holds model and judge together under the caps."""

import logging
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from evalsheet.core.records import Json, Model, Reply, Request, Usage
from evalsheet.core.stats import percentile, total_if_known
from evalsheet.models.failures import MAY_BE_CHARGED, CallFailed
from evalsheet.models.prices import Prices

log = logging.getLogger("evalsheet")
_ROUNDING = 1e-9  # in USD
CAP_REACHED = "budget_exceeded"
_COUNT = re.compile(r"(calls|cached|skipped|tokens)$")  # the keys of a spend that can be added


class Budget:
    """The caps on cost and calls.

    A request first reserves the most that it could cost, so no number of workers overshoots.
    """

    def __init__(self, dollars: float | None, calls: int | None) -> None:
        self.dollars, self.calls = dollars, calls
        self._spent = self._reserved = 0.0
        self._sent = self._in_flight = 0
        self._settled = threading.Condition()
        self._overrun = 0.0  # the most that a reply has cost beyond what it reserved
        self._lacks = ""  # the price of a reply that has come, without which the cap cannot hold

    def most(self, prices: Prices | None, request: Request, unknown_bytes: int = 0) -> float:
        """What to reserve for it. Raises CallFailed if that is unknown."""
        if prices is None or self.dollars is None:
            return 0.0
        if (most := prices.most(request, unknown_bytes)) is None:
            raise CallFailed(f"--budget needs {prices.lack(request)}", "fatal")
        return most

    def cost(self, prices: Prices | None, request: Request, usage: Usage | None) -> float | None:
        """What a reply cost. If it may have cost any amount, nothing more can be reserved."""
        if not (prices and usage):
            return None
        cost = prices.cost(request, usage)
        if cost is None and self.dollars is not None and prices.ceiling(request, usage) is None:
            self._lacks = prices.lack(request, usage)
        return cost

    def reserve(self, most: float, *, wait: bool = True) -> None:
        """Sets aside the most that a request could cost. Raises CallFailed if a cap forbids it."""
        if self.dollars is None and self.calls is None:
            return
        dollars = math.inf if self.dollars is None else self.dollars

        def needed(in_flight: int, reserved: float) -> float:
            return self._spent + reserved + most + (in_flight + 1) * self._overrun

        with self._settled:
            # What is in flight usually costs far less than it reserved, which makes room.
            while wait and needed(0, 0) <= dollars < needed(self._in_flight, self._reserved):
                self._settled.wait()
            if self._lacks:
                raise CallFailed(f"--budget needs {self._lacks}", "fatal")
            if self.calls is not None and self._sent >= self.calls:
                raise CallFailed(f"{CAP_REACHED}: --max-calls {self.calls} is used up")
            if needed(self._in_flight, self._reserved) > dollars:
                raise CallFailed(
                    f"{CAP_REACHED}: this call could pass --budget {dollars:g} if its reply "
                    "were of full length. Raise that, or lower --max-tokens"
                )
            self._sent += 1
            self._in_flight += 1
            self._reserved += most

    def settle(self, most: float, cost: float) -> None:
        """Replaces what a request reserved with what it cost."""
        if self.dollars is None and self.calls is None:
            return
        with self._settled:
            self._in_flight -= 1
            self._reserved = self._reserved - most if self._in_flight else 0.0
            self._spent += cost
            if most and cost > most + self._overrun + _ROUNDING:
                self._overrun = cost - most
                log.warning(
                    "The server billed more tokens than a request allowed, so the calls already "
                    "sent may pass --budget. Later calls reserve that much more."
                )
            self._settled.notify_all()


@dataclass
class Spending:
    """One role's spend. Workers only append to these lists, which needs no lock."""

    paid: list[tuple[Usage | None, float | None, float]] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)
    cached: list[None] = field(default_factory=list)

    def summary(self) -> Json:
        """Its calls, tokens, cost and latency, as `--json` gives them."""
        usages = [usage for usage, _, _ in self.paid if usage]
        seconds = sorted(seconds for _, _, seconds in self.paid)
        return {
            "calls": len(self.paid) + len(self.failed),
            "failed_calls": len(self.failed),
            "unpriced_calls": sum(kind in MAY_BE_CHARGED for kind in self.failed),
            "cached": len(self.cached),
            "input_tokens": sum(usage.input for usage in usages),
            "output_tokens": sum(usage.output for usage in usages),
            "cost": total_if_known((cost for _, cost, _ in self.paid), 10),
            "median_seconds": percentile(seconds, 0.5),
            "p95_seconds": percentile(seconds, 0.95),
        }


def added_up(spends: Sequence[Json]) -> Json:
    """The calls and cost of several runs, or of each role in them. One unknown cost is enough."""
    counts = dict.fromkeys(name for spend in spends for name in spend if _COUNT.search(name))
    total: Json = {name: sum(spend.get(name, 0) for spend in spends) for name in counts}
    total["cost"] = total_if_known((spend["cost"] for spend in spends), 10)
    by_role = [spend["spend"] for spend in spends if "spend" in spend]
    if roles := dict.fromkeys(role for each in by_role for role in each):
        total["spend"] = {r: added_up([each[r] for each in by_role if r in each]) for r in roles}
    return total


class Metered:
    """Reserves, times and prices each request.

    Sits under the retry loop, so that every request counts against the caps.
    """

    def __init__(
        self, connect: Callable[[], tuple[Model, Prices | None]], budget: Budget, tally: Spending
    ) -> None:
        self._connect, self._budget, self._tally = connect, budget, tally

    def __call__(self, request: Request) -> Reply:
        model, prices = self._connect()
        most = self._budget.most(prices, request)
        self._budget.reserve(most)
        charged, started = most, time.monotonic()  # unless we learn better, assume the most
        try:
            reply = model(request)
            seconds = reply.seconds or time.monotonic() - started  # an adapter may know better
            cost = self._budget.cost(prices, request, reply.usage)
            charged = most if cost is None else cost
        except CallFailed as failure:
            charged = most if failure.kind in MAY_BE_CHARGED else 0.0
            if failure.usage:
                cost = self._budget.cost(prices, request, failure.usage)
                charged = most if cost is None else cost
                self._tally.paid.append((failure.usage, cost, time.monotonic() - started))
            else:
                self._tally.failed.append(failure.kind)
            raise
        finally:
            self._budget.settle(most, charged)
        self._tally.paid.append((reply.usage, cost, seconds))
        return replace(reply, seconds=seconds, cost=cost)
