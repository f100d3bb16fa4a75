"""The cases, pictures and plot, as the page reads them."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import commonprefix
from pathlib import Path

from evalsheet.checks.wording import described, wording
from evalsheet.core.records import Attempt, Json, Message, Outcome, Reply, Result
from evalsheet.core.snapshots import Entry, Test
from evalsheet.core.text import dollars
from evalsheet.errors import InputError
from evalsheet.gate.pairing import classify
from evalsheet.reports.faults import Faults, whole_reason
from evalsheet.reports.figures import tool_call
from evalsheet.reports.findings import LABELS, Findings
from evalsheet.sheet.request_columns import read_attachment, with_content
from evalsheet.store.rebuilt import MISSING, Rebuilt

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
    "drift": "The old version fails it too, or was asked the same: the cause may lie elsewhere.",
    "accepted break": "It did better in the baseline, and the loss was accepted with a reason.",
    "unscored": "It has no check yet, so it is in no score.",
    "edited": "The test was changed, so it is not compared with the baseline.",
    "removed": "The baseline tests it, and this run does not.",
    "renamed": "It is the same test under another id, and keeps its history.",
}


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


def _is_same(one: str, other: str) -> bool:
    """White space around a reply is no difference: no check sees it, and nor does a reader."""
    return one.strip() == other.strip()


def _turn(turn: Message) -> Json:
    calls = [tool_call(call) for call in turn.tool_calls]
    files = [[file.name, file.digest] for file in turn.files]
    return _present(
        {"role": turn.role, "text": turn.text, "calls": calls or None, "files": files or None}
    )


def _exchange(attempt: Attempt) -> list[Json] | None:
    """Every turn, if there is more to it than one prompt and a reply in words."""
    reply = attempt.reply
    if attempt.request.is_plain and not (reply and (reply.all_steps or reply.tool_calls)):
        return None
    return [_turn(turn) for turn in attempt.transcript[bool(attempt.request.system) :]]


def _deciding(attempts: Sequence[Attempt], result: Result) -> int:
    """The position of the repeat whose reply the results hold."""
    seen = [(a.status, a.reply.actual if a.reply else "") for a in attempts]
    return seen.index(held) if (held := (result.status, result.actual)) in seen else 0


def _before(old: Entry, result: Result) -> Json:
    """The baseline's status, and its answer if that was another."""
    answer = None if _is_same(old.answer, result.actual) else old.answer
    return _present({"status": old.status, "answer": answer})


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
        self._faults = Faults(attempt for each in attempts.values() for attempt in each)
        self._answer = findings.run.summary["settings"].get("answer", "")
        self.cases = [self._case(result) for each in findings.groups.values() for result in each]
        self.cases += self._removed()

    def _check(self, outcome: Outcome, reply: Reply | None) -> Json:
        check, reason = outcome.check, whole_reason(outcome, reply, self._answer)
        stated = {"demand": wording(check.kind, check.field), "expected": check.expected}
        return _present(stated | {"status": outcome.status, "reason": reason or None})

    def _attempt(self, attempt: Attempt, result: Result) -> Json:
        reply, exchange = attempt.reply, _exchange(attempt)
        raw = (reply.raw or reply.actual) if reply else None
        shown = reply.actual if reply and exchange else result.actual
        judge = [
            {"score": j.score, "reason": j.reason}
            | {"calls": [[r.raw or r.actual, _call(r)] for r in j.replies]}
            for j in attempt.judgings
        ]
        is_rebuilt = isinstance(attempt, Rebuilt)
        return _present(
            {
                "status": attempt.status,
                "raw": None if raw is None or _is_same(raw, shown) else raw,
                "exchange": exchange,
                "faults": (exchange and self._faults.of(attempt)) or None,
                "rebuilt": is_rebuilt or None,
                "call": _call(reply) if reply and not is_rebuilt else None,
                "checks": [self._check(outcome, reply) for outcome in attempt.outcomes],
                "judge": judge or None,
            }
        )

    def _reason(self, result: Result, attempts: Sequence[Attempt]) -> str:
        gave = ((o, a.reply) for a in attempts for o in a.outcomes if o.reason == result.reason)
        return next((whole_reason(*each, self._answer) for each in gave), result.reason)

    def _case(self, result: Result) -> Json:
        findings, name = self._findings, result.id
        before, sent, label = findings.before(name), self._sent.get(name), findings.labels[name]
        before = before if result.status != "skip" else None
        old, new, was = self._old.get(name), self._new.get(name), None
        if old and (change := classify(old, new)) in ("edited", "removed"):
            was = _earlier_test(old, new if change == "edited" else None, with_answer=not before)
        also = [other for other, ids in self._listed.items() if name in ids and other != label]
        repeated = result.runs > 1 and result.status != "unscored"
        attempts = self._attempts[name]
        texts = ("id", "status", "category", "input", "actual")
        return _present(
            {
                **{text: getattr(result, text) for text in texts},
                **{
                    part: sent and getattr(sent, part)[len(start) :]
                    for part, start in self._starts.items()
                },
                "reason": self._reason(result, attempts),
                "label": label,
                "also": also or None,
                "points": None if result.points == 1 else result.points,
                "judgeScore": result.judge_score,
                "runs": [result.passes, result.runs] if repeated else None,
                "again": findings.asked_again(name) or None,
                "lost": findings.lost(name) or None,
                "before": before and _before(before, result),
                "was": was,
                "accepted": self._accepted.get(name),
                "renamedFrom": self._renamed.get(name) if name in self._listed["renamed"] else None,
                "attempts": [self._attempt(attempt, result) for attempt in attempts],
                "deciding": _deciding(attempts, result) or None,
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
        return {
            "starts": self._starts,
            "replayed": self._findings.run.summary["replayed"],
            "noCategory": NO_CATEGORY,
            "labels": {
                label: [label_name(label), _MEANINGS.get(label, "")]
                for label in (*LABELS, "removed", "renamed")
            },
            "missing": MISSING,
            "cases": self.cases,
        }
