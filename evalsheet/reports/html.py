"""The report as one HTML page. Its templates, styles and scripts are in `page/`.

The verdict, the worst cases, the failing ids and the limitations are plain HTML, so they show
where scripts are off. The table and the drawer are drawn from JSON, a page at a time.
"""

import base64
import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from os.path import commonprefix
from pathlib import Path

import regex
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from evalsheet.core.records import NOT_GRADED, Attempt, Json, Result, graded
from evalsheet.core.text import count, visible
from evalsheet.reports.confusion import matrices
from evalsheet.reports.figures import chance, percent
from evalsheet.reports.findings import FAILING, URGENT, Findings, limitations
from evalsheet.reports.page_data import NO_CATEGORY, PageData, label_name, pictures, plot
from evalsheet.runs.scoring import tally

_FILES = PackageLoader("evalsheet.reports", "page")
_MOST_CARDS = 6
_EXCERPT = 600
# What every page that shows cases is made of. Each file may use those before it.
STYLES = ("base", "overview", "table", "drawer")
SCRIPTS = ("dom", "diff", "route", "exchange", "case", "drawer", "table")
# The judge's own words, or what `text.quoted` makes. That may hold quotation marks of its own, so
# it ends only where our words go on. The scripts use this pattern too.
_QUOTATION = r'((?<=judged \d/5: )[\s\S]+|(?<![^ (])"[\s\S]*?"(?=, "|[,;:.)]*(?: [a-z(]|$)))'


@dataclass(frozen=True)
class Origin:
    """Where and when a page was made."""

    folder: Path
    time: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC")
    commit: str = ""
    dirty: bool = False
    separator: str = ","  # that the reviewer's spreadsheet expects
    target: str = ""  # the ref of --against, if the baseline is that commit's

    @property
    def suite(self) -> str:
        """The suite's name, which is its folder's."""
        return self.folder.name


def _shown(value: object) -> object:
    return visible(value) if type(value) is str else value


def shorten(text: str, most: int) -> str:
    """At most that many characters, never cut inside a letter or an emoji."""
    whole = regex.match(rf"\X{{0,{most}}}", text)[0]  # type: ignore[index]
    return whole + "…" * (whole != text)


def _excerpt(text: str, other: str | None) -> str:
    """The part of a long text where it first differs from the other."""
    same = len(commonprefix([text, other or ""])) if text != other else 0
    start = text.rfind(" ", 0, same - 100) + 1 if same > _EXCERPT - 100 else 0
    return "… " * bool(start) + shorten(text[start:], _EXCERPT)


def _unmet(case: Json) -> list[Json]:
    """The checks that failed or erred in any repeat, each once, from the deciding repeat on."""
    attempts, first = case["attempts"], case.get("deciding", 0)
    found: dict[tuple[str, str], Json] = {}
    for check in (c for each in attempts[first:] + attempts[:first] for c in each["checks"]):
        if check["status"] in ("fail", "error"):
            found.setdefault((check["demand"], check["expected"]), check)
    return [*found.values()]


@cache
def templates() -> Environment:
    """The templates of `page/`, with their filters."""
    pages = Environment(
        loader=_FILES,
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "percent": percent,
        "chance": chance,
        "counted": count,
        "shorten": shorten,
        "excerpt": _excerpt,
        "unmet": _unmet,
        "label_name": label_name,
        "around_quotations": re.compile(_QUOTATION).split,
        "points": lambda of: f"{of['points']:,g} of {of['possible']:,g} points",
        "passes": lambda of: f"{of['passed']:,} of {graded(of):,}",
    }
    return pages


def render(template: str, styles: Sequence[str], scripts: Sequence[str], **values: object) -> str:
    """Fills in a template, as one page that holds its own styles and scripts."""
    pages = templates()
    style = "\n".join(_FILES.get_source(pages, f"styles/{name}.css")[0] for name in styles)
    sources = (_FILES.get_source(pages, f"scripts/{name}.js")[0] for name in scripts)
    script = "\n".join(['"use strict";', *sources])
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return pages.get_template(template).render(
        style=Markup(style), script=Markup(script), script_hash=script_hash, **values
    )


def embedded(data: Json) -> Markup:
    """The data for a page's scripts, as JSON that is safe inside its script element."""
    data = data | {"quotation": _QUOTATION}
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    # JSON reads a backslash-escaped half of a surrogate pair, which UTF-8 cannot hold.
    return Markup(text.encode(errors="backslashreplace").decode())


def _categories(findings: Findings) -> list[Json]:
    """Worst first: those with the most cases that block, then by score."""
    members: dict[str, list[Result]] = {}
    for result in (
        findings.run.results if findings.run.summary["categories"] and findings.graded else ()
    ):
        members.setdefault(result.category or NO_CATEGORY, []).append(result)
    moves = {"critical": {result.id for result in findings.groups.get("critical", ())}}
    moves |= {n: set(getattr(findings.decision, n, ())) for n in ("broke", "worse", "fixed")}
    ranked = []
    for name, results in members.items():
        moved = {label: sum(r.id in ids for r in results) for label, ids in moves.items()}
        figures, shown = tally(results), {label: n for label, n in moved.items() if n}
        score = 101 if figures["score"] is None else figures["score"]
        rank = (-moved["critical"], -moved["broke"] - moved["worse"], score, name)
        ranked.append((rank, {"name": name, "tally": figures, "moved": shown}))
    return [category for _, category in sorted(ranked, key=lambda pair: pair[0])]


def html_report(
    origin: Origin,
    findings: Findings,
    attempts: Mapping[str, Sequence[Attempt]],
    scores: Sequence[Json],
    review: Json,
) -> str:
    """The page. `scores` are the plot's points, oldest first. One with no commit is this run."""
    points = [point for point in scores if point["score"] is not None]
    data = PageData(findings, attempts)
    worst_first = (attempt for case in data.cases for attempt in attempts.get(case["id"], ()))
    confusion = matrices(findings.run)
    cells = [cell for matrix in confusion for row in matrix.rows for cell in row.cells if cell.ids]
    shared = {"pictures": pictures(origin.folder, worst_first), "cells": cells, "review": review}
    return render(
        "report.jinja",
        (*STYLES, "confusion", "review", "print"),
        (*SCRIPTS, "plot", "marks", "corrections", "review"),
        origin=origin,
        verdict=findings.verdict,
        findings=findings,
        decision=findings.decision,
        summary=findings.run.summary,
        weighted=any(r.points != 1 for r in findings.run.results if r.status not in NOT_GRADED),
        cases=data.cases,
        urgent=[n for n, case in enumerate(data.cases) if case["label"] in URGENT],
        given_up=[n for n, case in enumerate(data.cases) if case["label"] == "accepted break"],
        review=review,
        most_cards=_MOST_CARDS,
        failing={label: found for label, found in findings.groups.items() if label in FAILING},
        matrices=confusion,
        categories=_categories(findings),
        plot=plot(points) if points else None,
        limitations=list(limitations(findings)),
        data=embedded(data.as_json() | shared),
    )


def html_without_results(origin: Origin, problem: str) -> str:
    """A page that says only NO VERDICT, and why."""
    return render("frame.jinja", STYLES, (), origin=origin, verdict="NO VERDICT", problem=problem)
