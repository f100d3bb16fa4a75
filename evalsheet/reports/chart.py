"""The score by commit: as bars for a terminal, and as coordinates for the report's plot."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from evalsheet.core.records import Json
from evalsheet.core.text import clip, count
from evalsheet.reports.figures import percent

_BAR = 25


def _title(commit: Json) -> str:
    return f"{commit['commit'][:8]}  {commit['date']}"


def score_lines(commits: Sequence[Json], ink: str) -> Iterator[str]:
    """`ink` is two characters: the full part of a bar, and the rest."""
    previous = None
    for commit in commits:
        score = commit["score"]
        full = math.floor(_BAR * (score or 0) / 100)
        moved = f"{score - previous:+.1f}" if None not in (score, previous) else ""
        errors = f" ({count(commit['errors'], 'error')})" if commit["errors"] else ""
        yield (
            f"{_title(commit)}  {ink[0] * full}{ink[1] * (_BAR - full)} {percent(score):>5} "
            f"{moved:>6}  {clip(commit['subject'], 50)}{errors}"
        )
        previous = score


def case_lines(name: str, states: Sequence[Json], culprit: Json | None) -> Iterator[str]:
    """Each change of the case's status, then the commit to blame."""
    for status, alike in groupby(states, lambda state: state["status"]):
        first = next(alike)
        yield f"{_title(first)}  {status:6}  {clip(first['subject'], 60)}"
    yield ""
    if culprit:
        yield f"BROKE  {name} in {_title(culprit)}  {clip(culprit['subject'], 60)}"
        yield f"       {clip(culprit['reason'], 240)}"
    elif states[-1]["status"] == "pass":
        yield f"{name} passes in the last committed results."
    elif any(state["status"] == "pass" for state in states):
        yield f"{name} has not failed since it last passed."
    else:
        yield f"{name} passed in none of these commits, so none of them broke it."


def _is_outage(run: Json) -> bool:
    """Every case ended in an error, so the score of 0 says nothing of the model."""
    return bool(0 < run["errors"] == run["total"] - run["skipped"] - run.get("unscored", 0))


def plot(points: Sequence[Json]) -> Json:
    """Gives each point an `x` and a `y`, in percent of the plot, and adds the lines of its grid."""
    points = [point | {"outage": _is_outage(point)} for point in points]
    lowest = min((point["score"] for point in points if not point["outage"]), default=0)
    step = next(step for step in (5, 10, 25) if 100 - 4 * step <= max(0, lowest - 2))

    def height(score: float) -> float:
        return min(100, round(100 * (100 - score) / (4 * step), 2))

    return {
        "points": [
            point | {"x": round(100 * (n + 0.5) / len(points), 2), "y": height(point["score"])}
            for n, point in enumerate(points)
        ],
        "grid": [(100 - n * step, height(100 - n * step)) for n in range(5)],
    }
