"""The untracked record of a run: whether it finished in this checkout, and each call in full."""

import json
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from evalsheet.core.files import state_folder, write_text
from evalsheet.core.records import (
    Attempt,
    Case,
    Check,
    Expense,
    Job,
    Json,
    Judging,
    Outcome,
    Question,
    Reply,
    Request,
    Result,
    Run,
    Usage,
)
from evalsheet.core.snapshots import cells_of
from evalsheet.core.text import digest, json_line
from evalsheet.errors import NoVerdict
from evalsheet.settings import ROLES, settings_of
from evalsheet.store import legacy
from evalsheet.store.exchanges import message_json, stored_message, stored_reply

log = logging.getLogger("evalsheet")
FORMAT = 1
PARTIAL = ".evalsheet/partial"
_URL_FLAGS = {name for role in ROLES for name in settings_of(role)[:2]}  # a spec, and a base URL


class Journal:
    """The record of the last run that wrote the results folder `out`."""

    def __init__(self, folder: Path, out: str) -> None:
        self._folder = folder
        target = (folder / out).resolve()
        inside = target.relative_to(folder) if target.is_relative_to(folder) else target
        name = f"{target.name}-{digest(inside.as_posix())[:8]}"
        self._marker = folder / ".evalsheet" / "runs" / f"{name}.json"
        self._calls = self._marker.with_name(f"{name}.jsonl")
        self._started = self._marker.with_name(f"{name}.started")
        self.last_gate = self._marker.with_name(f"{name}.samples")

    def start(self) -> None:
        """Notes an unfinished run with an empty file, which even a full disk has room for."""
        state_folder(self._folder)
        with suppress(OSError):
            self._started.parent.mkdir(exist_ok=True)
            self._started.touch()

    def finish(
        self,
        run: Run,
        flags: Mapping[str, object],
        attempts: Iterable[Attempt],
        local: Json,
        expense: Expense,
    ) -> None:
        """Records a finished run: its attempts, its flags and its expense.

        `local` has what is true only of this checkout: its servers, and files not in git.
        """

        def line(attempt: Attempt) -> str:
            cells = cells_of(attempt.job.case, run.summary["test_columns"])
            return json_line(attempt_json(attempt) | ({"cells": cells} if cells else {})) + "\n"

        with suppress(OSError):
            self.last_gate.unlink()
        self._write(self._calls, map(line, attempts))
        # A URL's query may hold a secret, so such a flag is recorded as lost.
        kept = {n: None if n in _URL_FLAGS and "?" in str(v) else v for n, v in flags.items()}
        marker = {"format": FORMAT, "finished": True, "summary": digest(run.summary), "flags": kept}
        self._write(self._marker, json.dumps(marker | local | {"expense": vars(expense)}))
        with suppress(OSError):
            self._started.unlink()

    @property
    def unfinished(self) -> bool:
        """Whether the last run started and never finished."""
        return os.path.exists(self._started) or legacy.marks_unfinished(self._read_marker())

    @property
    def written_at(self) -> float:
        """When the attempts were last written, in seconds since the epoch, or 0 if never."""
        return self._calls.stat().st_mtime if self._calls.exists() else 0.0

    def later_run(self) -> str:
        """The name of another results folder that a run has written since, if there is one."""
        if not (written_at := self.written_at):
            return ""
        later = [p for p in self._calls.parent.glob("*.jsonl") if p.stat().st_mtime > written_at]
        return min(later).name.rpartition("-")[0] if later else ""

    def flags_of(self, run: Run) -> Json | None:
        """The flags that made these results, or None if they were not made in this checkout."""
        return self.local_facts(run).get("flags")

    def is_of_later_release(self, run: Run) -> bool:
        """Whether these results were made in this checkout, by a release after the first."""
        return not legacy.is_first_releases(self.local_facts(run))

    def local_facts(self, run: Run) -> Json:
        """All that `finish` noted of these results. Empty if they were made elsewhere."""
        marker = self._read_marker()
        return marker if marker.get("summary") == digest(run.summary) else {}

    def expense_of(self, run: Run) -> Expense:
        """The run's cost and latency, which vary too much to be kept in tracked files."""
        return Expense(**self.local_facts(run).get("expense", {}))

    def attempts_of(self, run: Run) -> Iterator[Attempt]:
        """The run's attempts in full, or none if it was not made in this checkout."""
        if self.local_facts(run):
            results = {result.id: result for result in run.results}
            damage = (OSError, ValueError, LookupError, TypeError)
            with suppress(*damage), self._calls.open(encoding="utf-8") as file:
                for line in map(json.loads, file):
                    yield _read_attempt(line, results[line["id"]])

    def _write(self, path: Path, text: str | Iterable[str]) -> None:
        state_folder(self._folder)
        try:
            write_text(path, text)
        except NoVerdict:
            log.warning("The .evalsheet folder cannot be written, so this run's details are lost.")
            with suppress(OSError):
                path.unlink()  # an earlier run's must not pass for this one's

    def _read_marker(self) -> Json:
        with suppress(OSError, ValueError, AttributeError):
            marker: Json = json.loads(self._marker.read_text(encoding="utf-8"))
            if marker.get("format") == FORMAT:
                return marker
        return {}


def attempt_json(attempt: Attempt) -> Json:
    """A line of the journal, which is also what `show --json` prints."""
    request = attempt.request
    is_plain = request.is_plain and not (attempt.reply and attempt.reply.all_steps)
    return {
        "id": attempt.job.case.id,
        "repeat": attempt.job.repeat,
        "system": request.system,
        "prompt": request.prompt,
        "reply": attempt.reply and _reply(attempt.reply),
        "checks": [
            {
                "kind": o.check.kind,
                "expected": o.check.expected,
                "field": o.check.field,
                "status": o.status,
                "reason": o.reason,
            }
            for o in attempt.outcomes
        ],
        "judge": [
            {
                "prompt": j.request.prompt,
                "output": j.output,
                "rubric": j.rubric,
                "score": j.score,
                "reason": j.reason,
                "replies": [_reply(reply) for reply in j.replies],
            }
            | ({"kind": j.question.kind} if j.question.kind != "rubric" else {})
            | ({"input": j.question.input} if j.question.input != attempt.job.case.input else {})
            for j in attempt.judgings
        ],
    } | ({} if is_plain else {"transcript": [*map(message_json, attempt.transcript)]})


def case_of(result: Result, outcomes: Sequence[Outcome], cells: Mapping[str, str]) -> Case:
    """The case as it was run, for when the sheet may have changed since."""
    checks = tuple(outcome.check for outcome in outcomes)
    r = result
    return Case(r.id, 0, r.input, checks, r.category, r.critical, r.points, "", cells)


def _read_attempt(line: Json, result: Result) -> Attempt:
    outcomes = [
        Outcome(Check(c["kind"], c["expected"], c["field"]), c["status"], c["reason"])
        for c in line["checks"]
    ]
    job = Job(case_of(result, outcomes, line.get("cells", {})), line["repeat"])
    reply = line["reply"] and _read_reply(line["reply"])
    request = Request(line["prompt"], line["system"])
    if turns := [*map(stored_message, line.get("transcript", ()))][bool(request.system) :]:
        prompt = max(n for n, turn in enumerate(turns) if turn.role == "user")
        request = replace(request, history=tuple(turns[:prompt]), files=turns[prompt].files)
        reply = reply and replace(reply, steps=tuple(turns[prompt + 1 : -1]))
    files = tuple(dict.fromkeys(request.all_files))
    judgings = [
        Judging(
            Request(j["prompt"]),
            Question(
                j.get("kind", "rubric"),
                j.get("input", result.input),
                j["output"],
                j["rubric"],
                files,
            ),
            [_read_reply(reply) for reply in j["replies"]],
            j["score"],
            j["reason"],
        )
        for j in line["judge"]
    ]
    return Attempt(job, request, reply, outcomes, judgings)


def _reply(reply: Reply) -> Json:
    return {
        "raw": reply.raw or reply.actual,
        "tokens": reply.usage and [reply.usage.input, reply.usage.output],
        "cost": reply.cost,
        "seconds": round(reply.seconds, 4),
        "cached": reply.cached,
    } | ({"actual": reply.actual} if reply.raw else {})


def _read_reply(stored: Json) -> Reply:
    reply = stored_reply(stored["actual" if "actual" in stored else "raw"], "complete")
    usage = stored["tokens"] and Usage(*stored["tokens"])
    facts = {name: stored[name] for name in ("seconds", "cost", "cached")}
    return replace(reply, raw=stored["raw"] if "actual" in stored else "", usage=usage, **facts)
