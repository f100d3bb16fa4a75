"""Runs a suite and its gate once, and says how pytest is to report each case."""

import json
import logging
import sqlite3
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, TypedDict

from evalsheet import api
from evalsheet.cli import exits
from evalsheet.core.files import write_text
from evalsheet.core.records import NOT_GRADED, Result, Run
from evalsheet.core.secrets import redact
from evalsheet.core.text import clip, digest, visible
from evalsheet.errors import InputError, NoVerdict
from evalsheet.gate.decision import Decision
from evalsheet.reports.findings import Findings
from evalsheet.reports.junit import story
from evalsheet.tools.regress import gate_last_run

Kind = Literal["passed", "failed", "error", "xfailed", "skipped"]
_SECONDS_TO_WAIT = 7 * 86400  # for another worker's run, which may be waiting for a batch


class Outcomes(TypedDict):
    """A suite's verdict and each case's outcome, as JSON that xdist's workers can share."""

    code: int  # the gate's exit code
    text: str  # what the gate printed, or why there is no verdict
    warnings: list[str]
    cases: dict[str, tuple[Kind, str]]  # by id, with why


def _blamed(found: Decision) -> set[str]:
    if not found.blocks:  # the policy allows whatever broke
        return set()
    gaps = () if found.rules.allow_new_failures else found.gaps
    return {*found.critical, *found.broke, *found.worse, *found.confirmed, *found.edited, *gaps}


def _outcome(findings: Findings, result: Result, blamed: set[str]) -> tuple[Kind, str]:
    label, reason = findings.labels[result.id], clip(result.reason, 300)
    if result.status == "error":
        return "error", result.reason
    if result.id in blamed:
        details = (findings.lost(result.id), findings.asked_again(result.id))
        lines = [f"{label.upper()}: {reason}", story(findings, result), *filter(None, details)]
        return "failed", "\n".join(lines)
    if result.status in NOT_GRADED:
        return "skipped", reason or "it has no check yet"
    if result.status == "pass":
        return "passed", ""
    if findings.decision is None:
        return "skipped", f"it failed, and the gate gave no verdict: {reason}"
    return "xfailed", f"{label}: {reason}"


def _cases(findings: Findings, blamed: set[str]) -> dict[str, tuple[Kind, str]]:
    found = {result.id: _outcome(findings, result, blamed) for result in findings.run.results}
    return {name: (kind, visible(redact(why))) for name, (kind, why) in found.items()}


def _without_verdict(code: int, problem: str, run: Run | None = None) -> Outcomes:
    cases = _cases(Findings(run), set()) if run else {}
    text = visible(redact(problem))
    return {"code": code, "text": text, "warnings": [], "cases": cases}


def _run_and_gate(folder: Path, against: str | None) -> Outcomes:
    run, rules = None, {"against": against} if against else {}
    try:
        run = api.run(folder)
        decision = gate_last_run(folder, rules)
    except InputError as error:
        return _without_verdict(exits.BAD_INPUT, str(error), run)
    except NoVerdict as error:
        return _without_verdict(exits.NO_VERDICT, str(error), run)
    except Exception:
        return _without_verdict(
            exits.NO_VERDICT, f"{traceback.format_exc()}evalsheet crashed.", run
        )
    return {
        "code": exits.OF_VERDICTS[decision.verdict],
        "text": decision.text,
        "warnings": [],
        "cases": _cases(Findings(run, decision), _blamed(decision)),
    }


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collects the log's warnings, which pytest would show only if the first test failed."""
    said: list[str] = []

    class Keep(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if (message := visible(redact(record.getMessage()))) not in said:
                said.append(message)

    log = logging.getLogger("evalsheet")
    log.addHandler(handler := Keep(logging.WARNING))
    try:
        yield said
    finally:
        log.removeHandler(handler)


def outcomes_of(folder: Path, against: str | None, shared: Path) -> Outcomes:
    """The suite's outcomes. The first process to ask runs it, and the others wait in `shared`."""
    file = shared / f"{digest(str(folder))}.json"
    shared.mkdir(parents=True, exist_ok=True)  # a worker may be on another machine
    # An empty SQLite file is a lock that works on every system, and dies with its process.
    with closing(sqlite3.connect(file.with_suffix(".lock"), _SECONDS_TO_WAIT)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        if not file.exists():
            # If this process dies or a test's time limit stops it, no other starts the run again.
            stopped = _without_verdict(exits.NO_VERDICT, "The run was stopped before it finished.")
            write_text(file, json.dumps(stopped))
            with _warnings() as said:
                found = _run_and_gate(folder, against)
            write_text(file, json.dumps({**found, "warnings": said}))
        outcomes: Outcomes = json.loads(file.read_bytes())
    return outcomes
