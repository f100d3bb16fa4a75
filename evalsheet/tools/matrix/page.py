"""The matrix as one HTML page, which needs no script."""

import math
from collections.abc import Callable, Sequence

from evalsheet.core.records import Json
from evalsheet.core.text import dollars
from evalsheet.reports.html import Origin, render
from evalsheet.tools.matrix.ranking import TITLES, UNBEATEN, Entrant, cells, conclusions

_FREE_X, _LOW_X, _HIGH_X = 4, 14, 96  # percent of the plot's width


def _cost_axis(costs: Sequence[float]) -> tuple[Callable[[float], float], list[float]]:
    """The place of a cost, and the ticks. It is logarithmic, with free apart on the left."""
    powers = [math.log10(cost) for cost in costs if cost] or [0.0]
    low = math.floor(min(powers))
    high = max(low + 1, math.ceil(max(powers)))
    left = _FREE_X if all(costs) else _LOW_X

    def x(cost: float) -> float:
        share = (math.log10(cost) - low) / (high - low) if cost else None
        return _FREE_X if share is None else round(left + (_HIGH_X - left) * share, 2)

    ticks = [10.0**power for power in range(low, high + 1, 1 + (high - low) // 5)]
    return x, [0.0] * (not all(costs)) + ticks * any(costs)


def _plot(entrants: Sequence[Entrant]) -> Json | None:
    placed = [
        (number, each, each.score, each.cost, each.run.summary["interval"] or [each.score] * 2)
        for number, each in enumerate(entrants, 1)
        if each.score is not None and each.cost is not None
    ]
    if not placed:
        return None
    x, ticks = _cost_axis([cost for _, _, _, cost, _ in placed])
    bottom = min(80, 20 * math.floor(min(span[0] for *_, span in placed) / 20))

    def y(score: float) -> float:
        return round(100 * (100 - score) / (100 - bottom), 2)

    points: dict[tuple[float, float], Json] = {}
    for number, each, score, cost, (low, high) in placed:
        point: Json = {"x": x(cost), "y": y(score), "low": y(low), "high": y(high), "numbers": []}
        point = points.setdefault((round(x(cost)), round(y(score))), point | {"names": []})
        point["numbers"].append(number)  # those that would hide each other share a dot
        point["names"].append(each.name)
        point["unbeaten"] = point.get("unbeaten") or each.is_unbeaten
    return {
        "points": [*points.values()],
        "costs": [(dollars(cost) if cost else "free", x(cost)) for cost in ticks],
        "scores": [(score, y(score)) for score in range(bottom, 101, 10 if bottom >= 40 else 20)],
    }


def _cases(entrants: Sequence[Entrant]) -> dict[str, list[Json]]:
    """The cases by heading, with the disagreements first, and among them the most evenly split."""
    groups: dict[str, list[Json]] = {
        "They disagree": [],
        "None passes": [],
        "All pass": [],
        "Not graded in all": [],
    }
    disagree, failed, passed, other = groups.values()
    for results in zip(*(each.run.results for each in entrants), strict=True):
        passes, fails = (sum(r.status == status for r in results) for status in ("pass", "fail"))
        group = other if passes + fails < len(results) else passed if passes else failed
        case = {"first": results[0], "results": results, "split": min(passes, fails)}
        (disagree if passes and fails else group).append(case)
    disagree.sort(key=lambda case: -case["split"])
    return {title: cases for title, cases in groups.items() if cases}


def matrix_page(origin: Origin, entrants: Sequence[Entrant]) -> str:
    """The page: the ranking, a plot of score against cost, and the cases."""
    return render(
        "matrix.jinja",
        ("base", "overview", "matrix"),
        (),
        origin=origin,
        verdict="Matrix",
        titles=TITLES,
        rows=[(each, cells(each)) for each in entrants],
        unbeaten=UNBEATEN,
        conclusions=[*conclusions(entrants)],
        plot=_plot(entrants),
        groups=_cases(entrants),
    )
