"""The gate's verdict as a pull request comment or job summary.

Text from a sheet or a model goes in code spans and fences, where GitHub and GitLab make no link,
image, @mention or quick action of it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from evalsheet.core.records import Result, graded
from evalsheet.core.text import clip, visible
from evalsheet.reports.figures import (
    change_of_score,
    passed_runs,
    percent,
    share_of_replies,
)
from evalsheet.reports.findings import FAILING, Findings, limitations

MOST_BYTES = 64_000  # a GitHub comment takes 65,536 characters; the rest is for a workflow's own
MARKER = "<!-- evalsheet -->"  # by which a workflow can find its earlier comment
_MOST_IN_FULL, _MOST_ROWS, _LINE = 10, 20, 100
_SIGNS = {"GO": "✅", "BLOCK": "❌"}
_WORD_OR_SPAN = re.compile(r"`[^`]+`[).,]*(?!\S)|\S+")
_PLAIN_WORD = re.compile(
    r"""(?!.*gh-\d|.*[\da-f]{7})  # GitHub links these to an issue or a commit
    [("]?(?:[^\W_]+(?:['-][^\W_]+)*|[+-]?\d[\d.,/-]*%?|=)[")]?[.,:;]?""",
    re.IGNORECASE | re.VERBOSE,
)


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str, width: int = 200) -> str:
    line = visible(clip(text, width))
    if not line.strip():
        return "(empty)"
    ticks, gap = _ticks(line, 1), " " * ("`" in line)
    return f"{ticks}{gap}{line}{gap}{ticks}"


def _fenced(text: str) -> str:
    fence = _ticks(text, 3)
    return f"{fence}text\n{visible(text)}\n{fence}"


def _prose(sentence: str) -> str:
    """A sentence of ours with ids or names in it. Any word that could be markup becomes code."""

    def inert(match: re.Match[str]) -> str:
        word = match[0]
        if _PLAIN_WORD.fullmatch(word):
            return word
        core = word.rstrip(").,") or word
        inner = core[1:-1] if re.fullmatch("`[^`]+`", core) else core
        return _code(inner, len(inner)) + word[len(core) :]

    return _WORD_OR_SPAN.sub(inert, clip(sentence, 1000))


def _bullets(sentences: Iterable[str]) -> str:
    lines = [f"- {_prose(sentence)}" for sentence in sentences]
    more = [f"- and {len(lines) - _MOST_ROWS:,} more"] if len(lines) > _MOST_ROWS else []
    return "\n".join(lines[:_MOST_ROWS] + more)


def _size(parts: Iterable[str]) -> int:
    return sum(len(part.encode()) + 2 for part in parts)


def _title(verdict: str, headline: str) -> str:
    return f"{MARKER}\n## {_SIGNS.get(verdict, '⚠️')} {verdict} · {headline}"


def _score(findings: Findings) -> str:
    found, summary, before = findings.decision, findings.run.summary, findings.overall.before
    line = f"**Score: {percent(summary['score'])}** ({findings.passed} passed)"
    if before.entries:
        line += f", baseline {percent(before.score)}"
    line += f". Model: {_code(summary['model'])}."
    line += "".join(f"\n{share}." for share in share_of_replies(findings.run.results))
    if found is not None and (change := change_of_score(found, "in both runs")):
        line += f"\n{change}. Policy: {found.rules.policy}."
    if findings.corrected:
        line += "\n\n" + " ".join(findings.corrected)
    return line


def _case(findings: Findings, result: Result) -> str:
    before = findings.before(result.id)
    runs = passed_runs(result)
    lines = [
        f"- **{findings.labels[result.id].capitalize()}** {_code(result.id)}{runs}",
        f"Input: {_code(result.input)}",
        *([f"Why: {_code(result.reason, 300)}"] if result.reason else []),
    ]
    if before and before.status != "skip":
        lines.append(f"Before: {_code(before.answer, 300)}")
    if result.status != "error":
        lines.append(f"Now: {_code(result.actual, 300)}")
    if lost := findings.lost(result.id):
        lines.append(_code(lost, 300))
    if again := findings.asked_again(result.id):
        lines.append(f"Asked again: {again}")
    return "\n  - ".join(lines)


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    # Renderers disagree on an escaped pipe in a code span, so a name's pipes are drawn otherwise.
    named = [[_code(name.replace("|", "¦"), 60), *rest] for name, *rest in rows[:_MOST_ROWS]]
    lines = [header, [":--", *["--:"] * (len(header) - 1)], *named]
    more = f"\n\nand {len(rows) - len(named):,} more" if len(rows) > len(named) else ""
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + more if rows else ""


def _id_lists(findings: Findings, labels: Iterable[str], room: int) -> Iterator[str]:
    """Whole ids, until `room` bytes are spent."""
    for label in labels:
        if not (results := findings.groups.get(label)):
            continue
        lines, shown = [""], 0
        for result in results:
            name = visible(result.id).replace("\n", "\\n") + ", "
            # A backtick can lengthen both fences.
            if (room := room - len(name.encode()) - 2 * name.count("`")) < 0:
                break
            if lines[-1] and len(lines[-1]) + len(name) > _LINE:
                lines.append("")
            lines[-1] += name
            shown += 1
        yield f"**{label.capitalize()} ({len(results):,})**"
        if shown:
            yield _fenced("\n".join(line.rstrip() for line in lines).removesuffix(","))
        if left := len(results) - shown:
            yield f"And {left:,} more, too many for a comment. `results.csv` has them all."


def markdown_report(findings: Findings) -> str:
    """The comment. The verdict and limitations always fit, then failing ids, then all else."""
    categories = [
        (name, f"{c['passed']:,} of {graded(c):,}", percent(c["score"]))
        for name, c in findings.run.summary["categories"].items()
    ]
    head = [_title(findings.verdict, findings.headline), _bullets(findings.reasons)]
    head.append(_score(findings))
    tail = ["### Limitations", _bullets(limitations(findings))]
    room = MOST_BYTES - _size([*head, "### Cases", *tail])
    ids = list(_id_lists(findings, FAILING, room - 1000))  # less the lists' own titles
    room -= _size(ids)

    def if_room(*parts: str) -> list[str]:
        nonlocal room
        if not all(parts) or _size(parts) > room:
            return []
        room -= _size(parts)
        return list(parts)

    changes = if_room("### Changes to the tests", _bullets(findings.test_changes()))
    notes = if_room(
        "### Notes", _bullets(findings.decision.notes if findings.decision is not None else ())
    )
    metrics = if_room(_table(("Metric", "Baseline", "Now", "Change"), list(findings.metrics())))
    in_full = (_case(findings, result) for result in findings.urgent[:_MOST_IN_FULL])
    cases = if_room("### What went wrong", "\n".join(in_full))
    table = if_room(_table(("Category", "Passed", "Score"), categories))
    good = if_room(*_id_lists(findings, ("fixed", "new"), 2000))
    lists = ["### Cases", *ids, *good] if ids or good else []
    parts = [*head, *cases, *changes, *lists, *metrics, *table, *notes, *tail]
    return "\n\n".join(filter(None, parts)) + "\n"


def markdown_without_verdict(problem: str) -> str:
    """The comment for a gate that could not decide."""
    title = _title("NO VERDICT", "The gate did not reach a decision")
    return f"{title}\n\n{_fenced(problem[:5000])}\n"


def markdown_unchanged(why: str) -> str:
    """The comment for a change that the suite cannot see."""
    return f"{_title('GO', 'Nothing to test')}\n\n{_prose(why)}.\n"
