"""The cases, pictures, confusion matrices and plot, as the page reads them."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path
from typing import NamedTuple

from evalsheet.checks.wording import demand, described
from evalsheet.core.records import Attempt, Json, LabelFigures, Message, Outcome, Reply, Result
from evalsheet.core.snapshots import Entry, Test
from evalsheet.core.text import dollars
from evalsheet.errors import InputError
from evalsheet.gate.pairing import classify
from evalsheet.reports.figures import tool_call
from evalsheet.reports.findings import LABELS, Findings
from evalsheet.sheet.request_columns import read_attachment, with_content

_MOST_DRAWN = 15
_MOST_BYTES = 12_000_000  # base64 adds a third, and mail servers refuse about 20 MB
NO_CATEGORY = "(no category)"
_NAMES = {"new and failing": "Gap"}
_MEANINGS = {
    "critical": "It is marked critical, and it failed.",
    "broke": "It passed in the baseline, and fails now.",
    "unreliable": "It still passes at times, but less often than with the old version.",
    "worse": "It failed already, and now it also fails a check that it passed.",
    "new and failing": "It fails, and the baseline does not have this test or this rule.",
    "error": "It could not be graded, so it neither passed nor failed.",
    "flaky": "When it was asked again, the old and new versions could not be told apart.",
    "drift": "The change is not at fault: the old version fails it too, or was asked the same.",
    "accepted break": "It did better in the baseline, and the loss was accepted with a reason.",
    "unscored": "It has no check yet, so it is in no score.",
    "edited": "The test was changed, so it is not compared with the baseline.",
    "removed": "The baseline tests it, and this run does not.",
    "renamed": "It is the same test under another id, and keeps its history.",
}


class Row(NamedTuple):
    """One expected label, and how many of its replies fell in each column."""

    label: str
    figures: LabelFigures
    cells: list[int]


class Matrix(NamedTuple):
    """The confusion matrix of one field, laid out for `page/confusion.jinja`."""

    field: str
    columns: list[str]  # the last is for replies that are none of the others
    rows: list[Row]
    left_out: int


def _matrix(field: str, labels: Mapping[str, LabelFigures]) -> Matrix:
    """Of many labels, those with the most wrong replies are drawn."""

    def misses(name: str) -> int:
        return labels[name]["n"] - labels[name]["confusion"].get(name, 0)

    worst = set(sorted(labels, key=misses, reverse=True)[:_MOST_DRAWN])
    drawn, rows = [name for name in labels if name in worst], []
    for name in drawn:
        cells = [labels[name]["confusion"].get(column, 0) for column in drawn]
        rows.append(Row(name, labels[name], [*cells, labels[name]["n"] - sum(cells)]))
    return Matrix(field, [*drawn, "(other)"], rows, len(labels) - len(drawn))


def matrices(labels: Mapping[str, Mapping[str, LabelFigures]]) -> list[Matrix]:
    """A confusion matrix for each field that has labels."""
    return [_matrix(field, of_field) for field, of_field in labels.items()]


def pictures(folder: Path, attempts: Iterable[Attempt]) -> dict[str, str]:
    """The attached pictures as data URLs by digest, while there is room, less any that changed."""
    sent = {f.digest: f.name for a in attempts for f in a.request.all_files if f.is_image}
    found, room = {}, _MOST_BYTES
    for digest, name in sent.items():
        with suppress(OSError, ValueError, InputError):
            if (folder / name).stat().st_size > room:
                continue
            if (file := read_attachment(folder, name)).digest == digest:
                content = b64encode(with_content(file).content or b"").decode()
                found[digest], room = f"data:{file.media_type};base64,{content}", room - file.size
    return found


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


# The cases.


def label_name(label: str) -> str:
    """A label as the page spells it."""
    return _NAMES.get(label, label.capitalize())


def _present(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _call(reply: Reply) -> str:
    """Tokens, time and cost. A replay, or results from another checkout, may have none of them."""
    facts = [f"{reply.usage.input:,} tokens in, {reply.usage.output:,} out"] if reply.usage else []
    if reply.seconds:
        paid = "from the cache" if reply.cached else dollars(reply.cost)
        facts += [f"{reply.seconds:.2f} s", paid]
    return " · ".join(facts)


def _check(outcome: Outcome) -> Json:
    check = outcome.check
    stated = {"kind": check.kind, "field": check.field, "expected": check.expected}
    return _present(stated | {"status": outcome.status, "reason": outcome.reason or None})


def _turn(turn: Message) -> Json:
    calls = [tool_call(call) for call in turn.tool_calls]
    files = [[file.name, file.digest] for file in turn.files]
    return _present(
        {"role": turn.role, "text": turn.text, "calls": calls or None, "files": files or None}
    )


def _exchange(attempt: Attempt) -> list[Json] | None:
    """Every turn, if there is more to it than one prompt and its reply."""
    if attempt.request.is_plain and not (attempt.reply and attempt.reply.all_steps):
        return None
    return [_turn(turn) for turn in attempt.transcript[bool(attempt.request.system) :]]


def _attempt(attempt: Attempt, result: Result) -> Json:
    reply = attempt.reply
    raw = reply and (reply.raw or reply.actual)
    judge = [
        {"score": j.score, "reason": j.reason}
        | {"calls": [[r.raw or r.actual, _call(r)] for r in j.replies]}
        for j in attempt.judgings
    ]
    return _present(
        {
            "raw": None if raw == result.actual else raw,
            "exchange": _exchange(attempt),
            "call": reply and _call(reply),
            "checks": [_check(outcome) for outcome in attempt.outcomes],
            "judge": judge or None,
        }
    )


def _described(test: Test) -> dict[str, str]:
    checks = sorted(map(described, test.checks))
    return {
        "Input": test.input,
        "Expected": "\n".join(checks),
        "Points": f"{test.points:g}",
        "Critical": "yes" if test.critical else "no",
        "Reply typed in the sheet": "yes" if test.typed else "no",
        **{f"Column {name}": text for name, text in test.cells.items()},
    }


def _earlier_test(old: Entry, new: Entry | None, *, with_answer: bool) -> Json:
    """Each part that differs, as its name, its old text and its new text if there is one."""
    then, now = _described(old.test), _described(new.test) if new else {}
    usual = now or _described(Test("", ()))
    parts = [[name, text, now.get(name)] for name, text in then.items() if text != usual.get(name)]
    answer = old.answer if with_answer and old.is_graded else None
    return _present({"parts": parts, "status": old.status, "answer": answer})


class PageData:
    """The cases as the page shows them, most urgent first and removed ones last."""

    def __init__(self, findings: Findings, attempts: Mapping[str, Sequence[Attempt]]) -> None:
        self._findings, self._attempts = findings, attempts
        found = findings.decision
        self._old, self._new = findings.overall.before.entries, findings.overall.after.entries
        self._accepted = dict(found.baseline.honoured) if found is not None else {}
        self._renamed = found.baseline.renamed if found is not None else {}
        # A case has one label, but the gate may count it under several, and so do the filters.
        lists = ("broke", "worse", "drift", "edited", "removed", "renamed")
        self._listed = {name: set(getattr(found, name, ())) for name in lists}
        self._listed["new and failing"] = set(found.gaps if found is not None else ())
        self._sent = {name: each[0].request for name, each in attempts.items() if each}
        # Most of a prompt is its template, which 10,000 cases need not repeat.
        self._starts = {
            part: commonprefix([getattr(request, part) for request in self._sent.values()])
            for part in ("system", "prompt")
        }
        self.cases = [self._case(result) for each in findings.groups.values() for result in each]
        self.cases += self._removed()

    def _case(self, result: Result) -> Json:
        findings, name = self._findings, result.id
        before, sent, label = findings.before(name), self._sent.get(name), findings.labels[name]
        before = before if result.status != "skip" else None
        old, new, was = self._old.get(name), self._new.get(name), None
        if old and (change := classify(old, new)) in ("edited", "removed"):
            was = _earlier_test(old, new if change == "edited" else None, with_answer=not before)
        also = [other for other, ids in self._listed.items() if name in ids and other != label]
        repeated = result.runs > 1 and result.status != "unscored"
        texts = ("id", "status", "category", "input", "actual", "reason")
        return _present(
            {
                **{text: getattr(result, text) for text in texts},
                **{
                    part: sent and getattr(sent, part)[len(start) :]
                    for part, start in self._starts.items()
                },
                "label": label,
                "also": also or None,
                "points": None if result.points == 1 else result.points,
                "judgeScore": result.judge_score,
                "runs": [result.passes, result.runs] if repeated else None,
                "again": findings.asked_again(name) or None,
                "lost": findings.lost(name) or None,
                "before": before and {"status": before.status, "answer": before.answer},
                "was": was,
                "accepted": self._accepted.get(name),
                "renamedFrom": self._renamed.get(name) if name in self._listed["renamed"] else None,
                "attempts": [_attempt(attempt, result) for attempt in self._attempts[name]],
            }
        )

    def _removed(self) -> Iterator[Json]:
        for name, old in self._old.items():
            gone = name in self._listed["removed"] or name in self._accepted
            if gone and name not in self._new:
                yield _present(
                    {
                        **dict.fromkeys(("status", "label"), "removed"),
                        **dict.fromkeys(("category", "actual", "reason"), ""),
                        "id": name,
                        "input": old.test.input,
                        "was": _earlier_test(old, None, with_answer=True),
                        "accepted": self._accepted.get(name),
                        "attempts": [],
                    }
                )

    def as_json(self) -> Json:
        """The data that the page's scripts read."""
        attempts = (attempt for case in self.cases for attempt in case["attempts"])
        kinds = {check["kind"] for attempt in attempts for check in attempt["checks"]}
        return {
            "starts": self._starts,
            "replayed": self._findings.run.summary["replayed"],
            "noCategory": NO_CATEGORY,
            "labels": {
                label: [label_name(label), _MEANINGS.get(label, "")]
                for label in (*LABELS, "removed", "renamed")
            },
            "wording": {kind: demand(kind) for kind in sorted(kinds)},
            "cases": self.cases,
        }
