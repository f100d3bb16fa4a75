"""The steps that runner.py takes: `jobs`, `attempt` and `save`."""

import logging
import shlex
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from evalsheet.checks.loading import execute
from evalsheet.core.files import shown
from evalsheet.core.records import (
    Attempt,
    Job,
    Judging,
    Outcome,
    Reply,
    Request,
    Result,
    Run,
    Summary,
)
from evalsheet.core.secrets import hide_secrets
from evalsheet.core.starter import STARTER
from evalsheet.errors import NoVerdict
from evalsheet.models.calls import INTERRUPTED
from evalsheet.models.endpoint import filed_servers
from evalsheet.models.providers import FAKE
from evalsheet.models.responder import embedding_request
from evalsheet.runs import fingerprints, watching
from evalsheet.runs.plan import Plan
from evalsheet.runs.requests import each_call, question_about
from evalsheet.runs.scoring import (
    add_metrics,
    expense_of,
    metric_values,
    outcomes_of,
    result_of,
    summarise,
)
from evalsheet.runs.setup import Setup
from evalsheet.runs.watching import as_read
from evalsheet.store.journal import Journal
from evalsheet.store.recordings import record
from evalsheet.store.results import FORMAT, write_run
from evalsheet.usercode.sources import source_fingerprint

if TYPE_CHECKING:
    from evalsheet.runs.batching import Batches


log = logging.getLogger("evalsheet")

_LEFT_OUT = NoVerdict("the runner left this out")
# The fingerprints of earlier starters' scripts, which suites still hold unedited.
_EARLIER = {"59b799e91fcebeb890bde8298829224e"}


def attempt(plan: Plan, job: Job, reply: Reply | NoVerdict | None = None) -> Attempt:
    """Asks the model, and then runs the case's checks.

    Never raises: whatever goes wrong is this attempt's error. A given `reply` saves the call.
    """
    if reply is None:
        request, reply = plan.exchange(job)
    elif isinstance(reply, Reply):
        request = plan.exchange.request(job)
    else:
        request = plan.requests.of(job)  # its earlier turns are not worth a call
    if isinstance(reply, NoVerdict):
        return Attempt(job, request, None, [Outcome(job.case.checks[0], "error", str(reply))])
    said = reply
    judgings: list[Judging] = []

    def judge_and_keep(asked: Request) -> Reply:
        assert plan.judge
        judgings[-1].replies.append(hide_secrets(plan.judge(asked)))
        return judgings[-1].replies[-1]

    def ask_judge(kind: str, output: str, rubric: str) -> tuple[int, str]:
        question = question_about(job.case, request, said, kind, output, rubric)
        asked = plan.inputs.judge.request(question, job.repeat)
        judgings.append(judging := Judging(asked, question, []))
        judging.score, judging.reason = plan.inputs.judge.ask(judge_and_keep, asked)
        return judging.score, judging.reason

    outcomes = plan.inputs.grader.grade(job.case, reply, ask_judge, plan.embedder)
    return Attempt(job, request, reply, outcomes, judgings or ())


class Suite:
    """A validated suite, ready to run."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._plan = setup, setup.plan
        inputs = setup.plan.inputs
        self.workers = setup.calls.workers.threads
        self._turn = setup.calls.workers.job
        self._started = time.monotonic()
        self._batches: Batches | None = None
        # Read now, so that a file which is edited during the run makes the results stale.
        self._model_files = fingerprints.model_files(inputs.folder, inputs.settings)
        self._grading = fingerprints.grading(inputs, inputs.settings.judge)
        self._assertions = watching.as_read(inputs.folder / "assertions.py")
        self._runner = watching.as_read(inputs.folder / "runner.py")
        self._watched = watching.watched(inputs)
        # What the runner was handed, to tell whether it hands the same back.
        self._cases = {case.id: case for case in self._plan.cases}
        self._replies: dict[tuple[str, int], Reply | NoVerdict] = {}
        self._unaltered: dict[tuple[str, int], Attempt] = {}

    def jobs(self) -> list[Job]:
        """One for each case and repeat. With --batch, this is where their replies are awaited."""
        if self._plan.inputs.settings.batch and not self._batches:
            from evalsheet.runs.batching import Batches

            self._batches = Batches(self._plan, self._setup.calls, self._setup.on_batch_news)
            self._plan = self._batches.plan
            self._batches.fetch()
        return self._plan.jobs()

    def attempt(self, job: Job) -> Attempt:
        """Asks the model, then runs the case's checks. A failure becomes that one case's error."""
        return self.score(job, None)

    def call(self, job: Job) -> Reply | NoVerdict:
        """The first half of `attempt`: the model's reply, or why there is none. It never raises."""
        with self._turn():
            reply = self._plan.exchange(job).reply
        self._replies[job.case.id, job.repeat] = reply
        return reply

    def score(self, job: Job, reply: Reply | NoVerdict | None) -> Attempt:
        """The second half of `attempt`: runs the case's checks on a reply, cheapest first."""
        given = hide_secrets(reply) if isinstance(reply, Reply) else reply
        with self._turn():
            done = attempt(self._plan, job, given)
        key = job.case.id, job.repeat
        if reply in (None, self._replies.pop(key, None)) and job.case == self._cases.get(key[0]):
            self._unaltered[key] = done
        self._setup.on_scored()
        return done

    def save(self, attempts: Iterable[Attempt]) -> Run:
        """Writes the results. A job with no attempt is an error, never left out."""
        if self._setup.calls.halt.reason == INTERRUPTED:
            raise KeyboardInterrupt
        plan, settings = self._plan, self._plan.inputs.settings
        by_case, altered = self._by_case(attempts)
        ordered = [done for of_case in by_case.values() for done in of_case]
        if settings.record and ordered:
            self._record(ordered)
        if (relay := self._setup.calls.relay) and any(done.reply for done in ordered):
            relay.warn_if_unused()
        results = [result_of(case, by_case[case.id]) for case in plan.cases]
        expense = expense_of(ordered, self._setup.calls.price(plan.endpoint))
        spend = self._setup.calls.spend() | {
            "list_cost": expense.list_cost,
            "p95_seconds": expense.p95_seconds,
            "judge_skipped": sum(o.status == "skip" for a in ordered for o in a.outcomes),
            "flaky": [r.id for r in results if r.status != "error" and 0 < r.passes < r.runs],
            "seconds": round(time.monotonic() - self._started, 2),
        }
        outcomes = {case.id: outcomes_of(case, by_case[case.id]) for case in plan.cases}
        runner = self._runner if altered else {}
        code = watching.files_of_run(plan.inputs, self._setup.calls, self._assertions, runner)
        if any(touch.kind == "write" for touch in self._setup.calls.touched_by("model")):
            self._watched = watching.watched(plan.inputs)  # as when it builds its own index
        run = Run(results, self._summary(results, ordered, code), spend, outcomes)
        add_metrics(run, plan.cases)
        if plan.inputs.rules.stored:
            run.summary["rules"] = plan.inputs.rules.stored
        if served := sorted({a.reply.served for a in ordered if a.reply} - {""}):
            run.summary["served"] = served
        if altered:
            run.summary["altered"] = True
        if not filed_servers(plan.endpoint.name, self._setup.keys).items() <= plan.servers.items():
            run.summary["rerouted"] = True
        if self._setup.in_memory:
            run.summary["in_memory"] = True
        if not results:  # --failed found nothing to run, so the last results stay
            return run
        write_run(plan.inputs.folder / self._setup.out, run, settings.results_separator)
        local = {"outside": code.outside, "read": code.ignored, "watched": self._watched}
        Journal(plan.inputs.folder, self._setup.out).finish(
            run, self._setup.flags, ordered, local | {"servers": plan.servers}, expense
        )
        if self._batches:
            self._batches.finish()
        return run

    def _by_case(self, attempts: Iterable[Attempt]) -> tuple[dict[str, list[Attempt]], bool]:
        """Each case's attempts in order, and whether the runner changed any that it was given."""
        given = {(done.job.case.id, done.job.repeat): done for done in attempts}
        altered = any(done != self._unaltered.get(key) for key, done in given.items())
        by_case: dict[str, list[Attempt]] = {case.id: [] for case in self._plan.cases}
        for job in self._plan.jobs():
            done = given.get((job.case.id, job.repeat))
            by_case[job.case.id].append(done or attempt(self._plan, job, _LEFT_OUT))
        return by_case, altered

    def _summary(
        self, results: Sequence[Result], attempts: Sequence[Attempt], code: watching.Loaded
    ) -> Summary:
        plan, inputs = self._plan, self._plan.inputs
        judge = plan.judge.name if plan.judge else None
        columns = fingerprints.test_columns(
            inputs, [*plan.takes.columns, *inputs.grader.columns_read]
        )
        grading = self._grading | ({"judge": judge} if judge else {}) | code.grading
        if plan.embedder and plan.embedder.responder.name != FAKE.name:
            grading["embedder"] = plan.embedder.responder.name
        read = fingerprints.of_run(inputs, self._setup.keys, columns, self._model_files, grading)
        if code.models:
            read["imported"] = code.models
        if code.read:
            read["read"] = code.read
        if self._watched:
            read["watched"] = watching.shared_digest(inputs.folder, self._watched)
        return {
            "format": FORMAT,
            **summarise(results, metric_values(attempts)),  # type: ignore[typeddict-item]
            "model": plan.model.name,
            "replayed": plan.model.is_replay,
            "judge": judge,
            "judge_replayed": bool(plan.judge and plan.judge.is_replay),
            "partial": self._setup.partial,
            "settings": fingerprints.tracked_settings(inputs.folder, inputs.settings),
            "test_columns": columns,
            "fingerprints": read,
        }

    def _record(self, attempts: list[Attempt]) -> None:
        plan, inputs = self._plan, self._plan.inputs
        exchanges: list[tuple[str, Request, Reply]] = []
        if relay := self._setup.calls.relay:
            relay.settle()
        elif not plan.model.is_replay:
            calls = (call for a in attempts if a.reply for call in each_call(a.request, a.reply))
            exchanges += ((plan.endpoint.name, *call) for call in calls)
        if plan.judge and not plan.judge.is_replay:
            read = (j for a in attempts for j in a.judgings if j.score is not None)
            exchanges += ((plan.judge.name, j.request, j.replies[-1]) for j in read)
        if embedder := plan.embedder:
            name, vectors = embedder.responder.name, embedder.to_record.items()
            exchanges += ((name, embedding_request(text), each) for text, each in vectors)
        record(inputs.folder / inputs.settings.record, exchanges, relay.to_record if relay else ())
        if plan.model.is_replay:  # it may have just added to the file that it replays
            self._model_files = fingerprints.model_files(inputs.folder, inputs.settings)


def is_edited(script: str, source: bytes) -> bool:
    """Whether a suite's script differs from every starter's by more than comments and layout."""
    ours = (STARTER / script).read_bytes()
    if source == ours or b"evalsheet" not in source:
        return False
    known = {source_fingerprint(ours, docstrings=False), *_EARLIER}
    return source_fingerprint(source, docstrings=False) not in known


def starter_run(folder: Path) -> Callable[[Suite], Run]:
    """The `run` function of the starter's runner.py, so that the commands use the same loop."""
    if is_edited("runner.py", b"".join(as_read(folder / "runner.py").values())):
        path = shown(folder / "runner.py")
        log.warning(
            f"Ignoring {path}, which was edited. To use it, run: python {shlex.quote(path)}"
        )
    function: Callable[[Suite], Run] = execute(STARTER / "runner.py").run
    return function
