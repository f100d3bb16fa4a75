"""The matrix as one HTML page. Its table of cases and its drawer are the report's."""

import math
from collections.abc import Callable, Sequence

from evalsheet.core.records import Json, Result
from evalsheet.core.text import dollars
from evalsheet.reports.findings import Findings
from evalsheet.reports.html import SCRIPTS, STYLES, Origin, embedded, render
from evalsheet.reports.page_data import PageData, label_name, pictures
from evalsheet.tools.matrix.ranking import TITLES, UNBEATEN, Entrant, choose, conclusions, table

_FREE_X, _LOW_X, _HIGH_X = 4, 14, 96  # percent of the plot's width
_LABELS = ("they disagree", "none passes", "all pass", "not graded in all")
_SHARED = ("id", "input", "category")  # these are the same in every run, and are held once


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


def _case(by_run: Sequence[Json]) -> Json:
    """One case of the page, from that case in each run."""
    passes, fails = (sum(its["status"] == status for its in by_run) for status in ("pass", "fail"))
    disagree, failed, passed, other = _LABELS
    agreed = other if passes + fails < len(by_run) else passed if passes else failed
    return {name: by_run[0][name] for name in _SHARED} | {
        "label": disagree if passes and fails else agreed,
        "split": min(passes, fails),
        "byRun": [{name: its[name] for name in its if name not in _SHARED} for its in by_run],
    }


def _data(origin: Origin, entrants: Sequence[Entrant]) -> Json:
    """The cases with the disagreements first, and among them the most evenly split."""
    pages = [PageData(Findings(each.run), each.attempts).as_json() for each in entrants]
    by_id = [{case["id"]: case for case in page["cases"]} for page in pages]
    cases = [_case([run[result.id] for run in by_id]) for result in entrants[0].run.results]
    cases.sort(key=lambda case: (_LABELS.index(case["label"]), -case["split"]))
    attempts = (a for case in cases for each in entrants for a in each.attempts[case["id"]])
    return pages[0] | {
        "runs": [
            {"name": each.name, "starts": page["starts"], "replayed": page["replayed"]}
            for each, page in zip(entrants, pages, strict=True)
        ],
        "labels": {label: [label_name(label), ""] for label in _LABELS} | pages[0]["labels"],
        "pictures": pictures(origin.folder, attempts),
        "cases": cases,
    }


def _missed(entrants: Sequence[Entrant]) -> list[list[Result]]:
    """For each entrant, the cases that it fails and another passes."""
    passed = {r.id for each in entrants for r in each.run.results if r.status == "pass"}
    return [[r for r in e.run.results if r.status == "fail" and r.id in passed] for e in entrants]


def matrix_page(origin: Origin, entrants: Sequence[Entrant]) -> str:
    """The page: which to take, the ranking, a plot of score against cost, and the cases."""
    return render(
        "matrix.jinja",
        (*STYLES, "matrix", "print"),
        SCRIPTS,
        origin=origin,
        verdict="Matrix",
        choice=choose(entrants),
        titles=TITLES,
        rows=[*zip(entrants, table(entrants), strict=True)],
        unbeaten=UNBEATEN,
        conclusions=[*conclusions(entrants)],
        plot=_plot(entrants),
        last_column="In each combination",
        missed=_missed(entrants),
        data=embedded(_data(origin, entrants)),
    )
