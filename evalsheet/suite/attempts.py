"""One attempt at a case, and how the attempts at a case become its row of the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evalsheet.checks.grading import Outcome, deciding
from evalsheet.types import Case, Reply, Request, Result, Status


class Job(NamedTuple):
    case: Case
    repeat: int


@dataclass(slots=True)
class Judging:
    """One rubric put to the judge. There are two replies if the first could not be read."""

    request: Request
    output: str
    rubric: str
    replies: list[Reply]
    score: int | None = None
    reason: str = ""


@dataclass(frozen=True, slots=True)
class Attempt:
    job: Job
    reply: Reply | None
    outcomes: list[Outcome]
    judgings: Sequence[Judging] = ()

    @property
    def status(self) -> Status:
        return deciding(self.outcomes).status


def failed_attempt(job: Job, reason: str) -> Attempt:
    return Attempt(job, None, [Outcome(job.case.checks[0], "error", reason)])


def result_of(case: Case, attempts: Sequence[Attempt]) -> Result:
    """A case passes when most of its runs do, and a critical one when all do."""
    statuses = [attempt.status for attempt in attempts]
    passes, runs = statuses.count("pass"), len(statuses)
    status: Status = "skip"
    outcome, answer, judge_score = Outcome(case.checks[0], "skip", case.skip), "", None
    if attempts:
        enough = passes == runs if case.critical else 2 * passes > runs
        status = "error" if "error" in statuses else "pass" if enough else "fail"
        shown = attempts[statuses.index(status)]
        outcome, answer = deciding(shown.outcomes), shown.reply.text if shown.reply else ""
        judge_score = shown.judgings[-1].score if shown.judgings else None
    return Result(
        case.id,
        status,
        case.category,
        outcome.check.kind,
        outcome.check.expected,
        answer,
        outcome.reason,
        judge_score,
        passes,
        runs,
        case.points,
        case.critical,
        case.input,
    )
