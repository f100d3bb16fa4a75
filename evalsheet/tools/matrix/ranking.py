"""Ranks the runs of a matrix, and says what may be concluded from that."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from evalsheet.core.files import shown
from evalsheet.core.records import Attempt, Json, Run, graded
from evalsheet.core.stats import (
    SIGNIFICANT,
    Counts,
    paired_difference,
    two_sided_sign_test,
)
from evalsheet.core.text import clip, count, listed
from evalsheet.models.spend import added_up
from evalsheet.reports.figures import chance, interval, percent, spend_line
from evalsheet.reports.terminal import error_lines

TITLES = ("Combination", "Score", "95% interval", "Cost/1,000", "p95", "Against the best")
UNBEATEN = "Nothing here beats it on both score and cost."


class Gap(NamedTuple):
    """A run's difference from the best run, case by case: in points, and in wins and losses."""

    points: float
    low: float
    high: float
    wins: int
    losses: int

    @property
    def p_value(self) -> float:
        """The sign test's, two-sided since the best was chosen by these same results."""
        return two_sided_sign_test(self.wins, self.losses)

    @property
    def is_clear(self) -> bool:
        """Whether the run is worse than the best beyond chance."""
        return self.high < 0 and self.losses > self.wins and self.p_value <= SIGNIFICANT


@dataclass
class Entrant:
    """One combination's run, and its place in the ranking."""

    name: str
    prompt: str
    model: str
    out: str
    run: Run
    attempts: Mapping[str, Sequence[Attempt]]  # by case
    gap: Gap | None = None
    is_best: bool = False
    is_unbeaten: bool | None = None  # None if that cannot be told

    @property
    def score(self) -> float | None:
        """The score to rank by. None if the run has an error, since that is not a failure."""
        return None if self.run.summary["errors"] else self.run.summary["score"]

    @property
    def critical(self) -> list[str]:
        """The critical cases that it fails."""
        return [each.id for each in self.run.results if each.critical and each.status == "fail"]

    @property
    def cost(self) -> float | None:
        """The list cost in USD of 1,000 cases, each asked once. None if it is unknown."""
        total: float | None = self.run.spend["list_cost"]
        if total is None or self.run.summary["errors"]:
            return None
        asked = sum(result.status != "skip" for result in self.run.results)
        repeats: int = self.run.summary["settings"].get("repeat", 1)
        return round(1000 * total / asked / repeats, 8)


class Choice(NamedTuple):
    """Which combination to take, if any, as a headline and the sentences that say why."""

    entrant: Entrant | None
    reasons: list[str]

    @property
    def headline(self) -> str:
        """The answer, in a few words."""
        return f"Take {self.entrant.name}" if self.entrant else "None can be recommended"

    def __str__(self) -> str:
        return " ".join([f"{self.headline}.", *self.reasons])


@dataclass(frozen=True)
class Ranking:
    """A finished matrix: its runs, best first, and its page."""

    entrants: Sequence[Entrant]
    page: Path

    def _spend(self) -> Json:
        return added_up([each.run.spend for each in self.entrants])

    def errors(self) -> Iterator[str]:
        """The causes of the errors, under the name of each run that has any."""
        for each in self.entrants:
            if each.run.summary["errors"]:
                yield from (f"{each.name}:", *error_lines(each.run.results), "")

    def lines(self) -> Iterator[str]:
        """What `matrix` prints."""
        yield from (*self.errors(), *_table_lines(self.entrants), *conclusions(self.entrants))
        yield from ("", str(choose(self.entrants)), "")
        yield from (f"This run: {spend_line(self._spend())}.", f"Wrote {shown(self.page)}.")

    def as_json(self) -> Json:
        """What `matrix --json` prints."""
        runs, notes = [*map(_entrant_json, self.entrants)], [*conclusions(self.entrants)]
        choice = choose(self.entrants)
        chosen = {"name": choice.entrant and choice.entrant.name, "reasons": choice.reasons}
        found = {"runs": runs, "choice": chosen, "notes": notes, "page": shown(self.page)}
        return found | self._spend()


def _gap(best: Run, other: Run) -> Gap:
    both = [
        (a.status == "pass", b.status == "pass", a.points)
        for a, b in zip(best.results, other.results, strict=True)
        if a.status in ("pass", "fail") and a.points
    ]
    pairs = [(Counts(a, 1), Counts(b, 1)) for a, b, _ in both]
    difference = paired_difference(pairs, [points for _, _, points in both])
    return Gap(*difference, sum(b > a for a, b, _ in both), sum(b < a for a, b, _ in both))


def _is_unbeaten(one: Entrant, scored: Sequence[Entrant]) -> bool | None:
    """Whether no other is as good on both score and cost, and better on one."""
    rivals = [e for e in scored if e is not one and (e.score or 0) >= (one.score or 0)]
    if one.cost is None:
        return None if rivals else True
    priced = [(e.score, e.cost) for e in rivals if e.cost is not None]
    return not any(
        cost <= one.cost and (score, cost) != (one.score, one.cost) for score, cost in priced
    )


def ranked(entrants: Sequence[Entrant]) -> list[Entrant]:
    """Best first: by score, and then by cost. Those with no score come last."""
    order = sorted(
        entrants,
        key=lambda e: (e.score is None, -(e.score or 0), math.inf if e.cost is None else e.cost),
    )
    scored = [entrant for entrant in order if entrant.score is not None]
    fit = [entrant for entrant in scored if not entrant.critical]
    for entrant in scored:
        entrant.is_best = entrant is scored[0]
        entrant.gap = None if entrant.is_best else _gap(scored[0].run, entrant.run)
        entrant.is_unbeaten = not entrant.critical and _is_unbeaten(entrant, fit)
    return order


def _cost_writer(entrants: Sequence[Entrant]) -> Callable[[float | None], str]:
    """Writes costs with one number of decimals: enough for two digits of the lowest."""
    lowest = min((each.cost for each in entrants if each.cost), default=1)
    places = max(2, 1 - math.floor(math.log10(lowest)))
    return lambda cost: "unknown" if cost is None else f"${cost:,.{places}f}"


def _why_cheapest(taken: Entrant, best: Entrant, written: Callable[[float | None], str]) -> str:
    if taken is best:
        return f"It has the best score, and costs {written(taken.cost)} for 1,000 cases."
    gap = _gap(best.run, taken.run)
    return (
        f"It costs {written(taken.cost)} for 1,000 cases"
        + f" against {written(best.cost)}" * (best.cost is not None)
        + f", and scores {percent(taken.score)} against {percent(best.score)} for {best.name}. "
        f"On more cases, it could be up to {max(0, -gap.low):.0f} points behind."
    )


def _among(fit: Sequence[Entrant], written: Callable[[float | None], str]) -> Choice:
    best = fit[0]
    close = [best, *(each for each in fit[1:] if not _gap(best.run, each.run).is_clear)]
    priced = [each for each in close if each.cost is not None]
    unknown = listed([each.name for each in close if each.cost is None])
    if len(close) == 1:
        rest = listed([each.name for each in fit[1:]])
        why = f"It scores higher beyond chance than {rest}." if rest else "It has no rival."
        return Choice(best, [why, *["Its cost is unknown."] * (not priced)])
    if not priced:
        why = f"That is on score alone: the cost of {unknown} is unknown."
        return Choice(best, [why, "The suite is too small to show that it is the best of them."])
    taken = min(priced, key=lambda each: each.cost or 0)
    reasons = [
        f"It is the cheapest{' of known cost' * bool(unknown)} that cannot be told from the best.",
        _why_cheapest(taken, best, written),
    ]
    return Choice(
        taken, reasons + [f"The cost of {unknown} is unknown, and may be lower."] * bool(unknown)
    )


def choose(entrants: Sequence[Entrant]) -> Choice:
    """The cheapest of the ranked entrants that cannot be told from the best.

    One with errors, or that the gate would block, is neither taken nor counted as the best.
    """
    left_out = {
        "errors": [each.name for each in entrants if each.run.summary["errors"]],
        "a failed critical case": [each.name for each in entrants if each.critical],
    }
    notes = [f"Left out for {why}: {listed(names)}." for why, names in left_out.items() if names]
    if not (fit := [each for each in entrants if each.score is not None and not each.critical]):
        return Choice(None, notes or ["There is no score to choose by."])
    taken, reasons = _among(fit, _cost_writer(entrants))
    return Choice(taken, reasons + notes)


def table(entrants: Sequence[Entrant]) -> list[tuple[str, ...]]:
    """Each entrant's row, under TITLES."""
    written = _cost_writer(entrants)
    return [_cells(each, written(each.cost)) for each in entrants]


def _cells(entrant: Entrant, cost: str) -> tuple[str, ...]:
    summary, p95 = entrant.run.summary, entrant.run.spend["p95_seconds"]
    against = "best" if entrant.is_best else ""
    if gap := entrant.gap:
        against = f"{gap.points:+.1f} points ({gap.low:+.1f} to {gap.high:+.1f})"
    elif summary["errors"]:
        against = f"not ranked: {count(summary['errors'], 'error')}"
    against += "; fails a critical case" * bool(entrant.critical and against)
    return (
        entrant.name,
        percent(entrant.score),
        interval(*summary["interval"]) if summary["interval"] and not summary["errors"] else "",
        cost,
        "unknown" if p95 is None else f"{p95:.2f} s",
        against,
    )


def _on_differences(entrants: Sequence[Entrant]) -> Iterator[str]:
    best = entrants[0]
    if worse := [each.name for each in entrants if each.gap and each.gap.is_clear]:
        others = "all the others" if len(worse) == len(entrants) - 1 > 1 else listed(worse)
        yield f"{best.name} scores higher beyond chance than {others}."
    for each in entrants:
        if (gap := each.gap) and gap.wins > gap.losses:
            yield (
                f"{each.name} has fewer points than {best.name}, but passes more cases: where "
                f"they differ, {gap.wins:,} against {gap.losses:,}."
            )
        elif gap and not gap.is_clear:
            cases, differ = count(graded(best.run.summary), "case"), gap.wins + gap.losses
            yield (
                f"The suite is too small to tell {each.name} from {best.name}: they differ on "
                f"{differ or 'none'} of its {cases}"
                + f" ({chance(gap.p_value)})" * bool(differ)
                + "."
            )


def conclusions(entrants: Sequence[Entrant]) -> Iterator[str]:
    """What may be concluded from the ranking, and what may not, a sentence each."""
    for each in entrants:
        if each.critical:
            failed = listed(each.critical)
            yield f"The gate would block {each.name}, because a critical case fails: {failed}."
    yield from _on_differences(entrants)
    whole = [each for each in entrants if not each.run.summary["errors"]]
    if len(whole) < len(entrants):
        yield (
            "A combination with errors is not ranked. Run the command again, without --no-cache: "
            "what an API has answered is in the cache."
        )
    if whole and all(each.score is None for each in whole):
        yield "No case has a check and points, so there is no score to rank by."
    if replayed := [each.name for each in whole if each.run.summary["replayed"]]:
        yield f"No model was called for {listed(replayed)}, and a replay has no cost or latency."
    if unpriced := [e.name for e in whole if e.cost is None and not e.run.summary["replayed"]]:
        yield (
            f"The cost of {listed(unpriced)} is unknown, so it beats nothing on cost. "
            "An API's price can be set with `prices` in evalsheet.toml."
        )
    judges = [*dict.fromkeys(filter(None, (each.run.summary["judge"] for each in entrants)))]
    if len(judges) > 1:
        yield f"The recorded verdicts are of different judges ({listed(judges)}). Name one --judge."
    elif judges:
        yield f"The judge of all was {judges[0]}. Its cost is not in the table."


def _table_lines(entrants: Sequence[Entrant]) -> Iterator[str]:
    rows = [TITLES, *((clip(name, 70), *rest) for name, *rest in table(entrants))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    marks = [" ", *("*" if each.is_unbeaten else " " for each in entrants)]
    for mark, row in zip(marks, rows, strict=True):
        padded = (
            cell.rjust(width) if 0 < position < len(row) - 1 else cell.ljust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield f"{mark} {'  '.join(padded)}".rstrip()
    if "*" in marks:
        yield from ("", f"* {UNBEATEN}")


def _entrant_json(entrant: Entrant) -> Json:
    summary, spend, gap = entrant.run.summary, entrant.run.spend, entrant.gap
    points = gap.points if gap else 0.0 if entrant.is_best else None
    return {
        **{name: getattr(entrant, name) for name in ("name", "prompt", "model", "score")},
        "interval": None if summary["errors"] else summary["interval"],
        "cost_per_1000": entrant.cost,
        "p95_seconds": spend["p95_seconds"],
        "out": entrant.out,
        "passed": summary["passed"],
        "failed": summary["failed"],
        "errors": summary["errors"],
        "critical": entrant.critical,
        "best": entrant.is_best,
        "unbeaten": entrant.is_unbeaten,
        "difference": points and round(points, 4),
        "difference_interval": gap and [round(gap.low, 4), round(gap.high, 4)],
        "p_value": gap and gap.p_value,
        "clearly_worse": gap and gap.is_clear,
        "list_cost": spend["list_cost"],
        "cost": spend["cost"],
    }
