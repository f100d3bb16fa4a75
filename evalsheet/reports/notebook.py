"""A run as a notebook shows it: the score, and a table with the cases that need attention first."""

from html import escape

from evalsheet.core.records import Result, Run, graded
from evalsheet.core.text import clip, count, visible
from evalsheet.reports.figures import percent

_MOST_ROWS, _WIDTH = 50, 200
_COLUMNS = ("id", "status", "input", "expected", "actual", "reason")
_ORDER = ("error", "fail", "unscored", "pass", "skip")
# Mid-tones, which can be read on a light theme and on a dark one.
_COLOURS = {"pass": "#2e8b57", "fail": "#d9463e", "error": "#b8790a"}
_CELL = "text-align:left;vertical-align:top;max-width:28em;overflow-wrap:break-word"
# Jupyter would typeset the text between two dollar signs as mathematics.
_NO_MATHS = "tex2jax_ignore mathjax_ignore"


def _text(text: str) -> str:
    return escape(visible(clip(text, _WIDTH)))


def headline(run: Run) -> str:
    """The run's model, counts and score, on one line."""
    summary = run.summary
    parts = [f"{summary['passed']:,} of {count(graded(summary), 'case')} passed"]
    parts += [count(summary["errors"], "error")] * bool(summary["errors"])
    parts += [f"{summary['skipped']:,} skipped"] * bool(summary["skipped"])
    parts += [f"{summary.get('unscored', 0):,} unscored"] * bool(summary.get("unscored"))
    parts.append(f"score {percent(summary['score'])}")
    return f"{visible(clip(summary['model']))}: {', '.join(parts)}"


def _row(result: Result) -> str:
    texts = {name: _text(getattr(result, name)) for name in _COLUMNS}
    colour = _COLOURS.get(result.status, "inherit")
    texts["status"] = f'<b style="color:{colour}">{texts["status"]}</b>'
    texts["expected"] = f"<i>{_text(result.assertion_type)}</i> {texts['expected']}"
    return "".join(f'<td style="{_CELL}">{text}</td>' for text in texts.values())


def run_table(run: Run) -> str:
    """The headline and the first cases, as HTML."""
    results = sorted(run.results, key=lambda result: _ORDER.index(result.status))
    head = "".join(f'<th style="{_CELL}">{name}</th>' for name in _COLUMNS)
    rows = "".join(f"<tr>{_row(result)}</tr>" for result in results[:_MOST_ROWS])
    rest = ""
    if (more := len(results) - _MOST_ROWS) > 0:
        rest = f"<p>{count(more, 'more case')}. <code>to_dataframe()</code> has them all.</p>"
    return (
        f'<div class="{_NO_MATHS}"><p><b>{escape(headline(run))}</b></p>'
        f"<table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table>{rest}</div>"
    )
