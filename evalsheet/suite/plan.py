"""What a run will ask, and of whom. Making a plan validates everything and calls nothing."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from evalsheet import hints
from evalsheet.checks.grading import Similarity
from evalsheet.errors import InputError, NoVerdict, Problems
from evalsheet.judge.rubric import is_readable
from evalsheet.models.adapters.fake import FakeModel
from evalsheet.models.calls import Calls, Role
from evalsheet.models.endpoint import Endpoint, embedder_endpoint, judge_endpoint, model_endpoint
from evalsheet.secrets import hide_secrets
from evalsheet.settings import Settings
from evalsheet.sheets.cases import misspelt_columns
from evalsheet.sheets.damage import Damage
from evalsheet.snapshots import Baseline
from evalsheet.store.baseline import read_baseline
from evalsheet.store.recordings import Recordings
from evalsheet.suite.embedder import Embedder
from evalsheet.suite.exchanges import Answer, Exchange, Exchanges
from evalsheet.suite.fit import Takes, check_settings, what_it_takes
from evalsheet.suite.inputs import Inputs, damage_since, load_inputs
from evalsheet.suite.requests import Requests, input_for_judge
from evalsheet.suite.tool_loop import run_loop
from evalsheet.suite.watching import require_matches
from evalsheet.text import listed, nfc, quoted, suggest
from evalsheet.types import Case, Job, Model, Question, Reply, Request

log = logging.getLogger("evalsheet")


@dataclass(frozen=True)
class Plan:
    inputs: Inputs
    cases: Sequence[Case]  # those that --only selects, skipped ones too
    takes: Takes
    endpoint: Endpoint
    model: Model
    judge_endpoint: Endpoint | None
    judge: Model | None
    embedder: Embedder | None
    baseline: Baseline | None
    damage: Sequence[Damage]
    no_key: Problems  # to be raised only if there is a call to make
    exchange: Exchanges = field(init=False)  # with the model itself

    def jobs(self) -> list[Job]:
        """First turns come first, so that workers do not wait while there is something to ask."""
        cases = [case for case in self.cases if not case.skip]
        if any(case.follows for case in cases):
            cases.sort(key=lambda case: len(case.turns))
        return [
            Job(case, repeat) for case in cases for repeat in range(self.inputs.settings.repeat)
        ]

    @property
    def servers(self) -> dict[str, str]:
        """As `Snapshot.servers` has them."""
        roles = {"model": self.endpoint, "judge": self.judge_endpoint}
        roles["embedder"] = self.embedder.endpoint if self.embedder else None
        found = {role: at.server for role, at in roles.items() if at and at.server}
        return found if "model" in found else {}

    @cached_property
    def requests(self) -> Requests:
        named = "conversation" in self.takes.extras
        return Requests(self.inputs, self.takes.columns, names_conversations=named)

    def answering(self, model: Model) -> Answer:
        def ask(request: Request) -> Reply:
            return hide_secrets(model(request))

        def answer(case: Case, request: Request) -> Reply:
            if case.tool_results is None:
                return ask(request)
            return run_loop(ask, request, case.tool_results, self.inputs.settings.max_steps)

        return answer

    def exchanges(self, answer: Answer) -> Exchanges:
        remembers = "conversation" in self.takes.extras and "messages" not in self.takes.extras
        return Exchanges(self.requests, self.cases, answer, remembers=remembers)

    def __post_init__(self) -> None:
        object.__setattr__(self, "exchange", self.exchanges(self.answering(self.model)))

    def known_exchanges(
        self, look_up: Callable[[Request], Reply | None]
    ) -> Iterator[tuple[Job, Exchange]]:
        """Takes each job as far as the replies that `look_up` has, and calls nothing."""

        def model(request: Request) -> Reply:
            if (reply := look_up(request)) is None:
                raise NoVerdict
            return reply

        exchange = self.exchanges(self.answering(model))
        return ((job, exchange(job)) for job in self.jobs())

    def judge_requests(
        self, job: Job, exchange: Exchange, similarity: Similarity | None = None
    ) -> list[Request]:
        """What the judge would be asked about this reply, if it passed every rubric."""
        asked: list[Request] = []
        (request, reply), grader = exchange, self.inputs.grader
        if isinstance(reply, Reply) and (grader.needs_judge(job.case) or similarity):
            said = input_for_judge(job.case, request, reply)

            def note(kind: str, output: str, rubric: str) -> tuple[int, str]:
                question = Question(kind, said, output, rubric)
                asked.append(self.inputs.judge.request(question, job.repeat))
                return 5, ""

            known = self.embedder.if_known if self.embedder else None
            grader.grade(job.case, reply, note, similarity or known)
        return asked


def _selected(inputs: Inputs) -> Sequence[Case]:
    only = {nfc(name.strip()) for name in inputs.settings.only}
    known = {name for case in inputs.cases for name in (case.id, case.category)} if only else set()
    if unknown := sorted(only - known):
        raise InputError(
            *(f"--only: {quoted(n)} is no id or category.{suggest(n, known)}" for n in unknown)
        )
    cases = inputs.cases
    if only:
        named = (case for case in cases if {case.id, case.category} & only)
        rows = {turn.row for case in named for turn in case.turns}
        cases = [case for case in cases if case.row in rows]
    if cases and all(case.skip for case in cases):
        raise InputError("Every case is skipped, so nothing would be checked. Clear a skip cell.")
    scored = [case for case in cases if not (case.skip or inputs.grader.is_unscored(case))]
    if cases and not scored and "min_score" in inputs.settings.given and not only:
        raise InputError("No case has a check yet, so there is no score for --min-score.")
    if scored and not only and not any(case.points for case in scored):
        raise InputError("Every case has 0 points, so there is no score. Give some case a point.")
    return cases


def _require_replies(plan: Plan) -> None:
    """A replay knows beforehand which replies it lacks, so it says so in one message."""
    no_reply: dict[str, None] = {}
    no_verdict: dict[str, None] = {}
    no_vector: dict[str, None] = {}
    replayed_judge = plan.judge if isinstance(plan.judge, FakeModel) else None
    embedder = (
        plan.embedder if plan.embedder and isinstance(plan.embedder.model, FakeModel) else None
    )

    def similarity(one: str, other: str) -> float:
        assert embedder
        try:
            return embedder(one, other)
        except NoVerdict:
            no_vector[place] = None
            raise

    for job, exchange in plan.known_exchanges(plan.model):
        place = f"{job.case.id} (row {job.case.row})"
        if isinstance(exchange.reply, NoVerdict):
            no_reply[place] = None
        elif replayed_judge or embedder:
            asked = plan.judge_requests(job, exchange, similarity if embedder else None)
            try:
                if replayed_judge and asked:
                    replayed_judge(asked[0])
            except NoVerdict:
                no_verdict[place] = None
    problems = []
    if no_reply:
        problems.append(
            f"The fake model has no reply for {listed(list(no_reply), 50)}: nothing was "
            "recorded for that prompt and input. Type a reply in the fake_reply column, or ask a "
            "real model with --model SPEC, adding --record recorded.jsonl to keep its replies."
        )
    if no_verdict:
        problems.append(
            f"The fake judge has no verdict for {listed(list(no_verdict), 50)}. Use a "
            "free check there, or a real judge with --judge SPEC, adding --record recorded.jsonl "
            "to keep its verdicts."
        )
    if no_vector:
        problems.append(
            f"No embeddings were recorded for {listed(list(no_vector), 50)}. Name an embedding "
            "model with --embedder SPEC, adding --record recorded.jsonl to keep them."
        )
    if problems:
        raise InputError(*problems)


def _baseline_for_hints(folder: Path) -> Baseline | None:
    try:
        return read_baseline(folder)
    except InputError as error:  # the gate will refuse it; a run can do without
        log.warning(str(error))
        return None


def make_plan(
    folder: Path,
    settings: Settings,
    calls: Calls,
    *,
    calling: bool = True,
    graded_as: Settings | None = None,
) -> Plan:
    """With `calling` off, a key or a recording that is missing is no problem.

    `graded_as` has the settings of another run, whose judge and embedder this one takes.
    """
    problems, endpoint, judge_at, embedder_at = Problems(), None, None, None
    with problems:
        endpoint = model_endpoint(folder, settings)
    inputs = load_inputs(folder, settings, problems)
    baseline = _baseline_for_hints(folder)
    damage = damage_since(baseline, inputs.cases) if baseline else []
    if damage:
        cells = "".join(f"\n  {cell}" for cell in damage[:50])
        more = f"\n  and {len(damage) - 50:,} more" if len(damage) > 50 else ""
        fix = f"Undo it with `{hints.command('check', '--repair')}`"
        fix = fix if inputs.table.separator else "Format these cells as Text, and type them again"
        log.warning(f"{inputs.table.name} has spreadsheet damage. {fix}.{cells}{more}")
    cases: Sequence[Case] = ()
    takes = Takes()
    with problems:
        cases = _selected(inputs)
    with problems:
        if endpoint:
            takes = what_it_takes(inputs, cases, endpoint, calls)
            check_settings(settings, endpoint)
    used = {*inputs.prompt.columns, *inputs.system.columns, *takes.columns}
    used |= inputs.grader.columns_read
    problems += misspelt_columns(inputs.table, used)
    with problems:
        if endpoint and any(inputs.grader.needs_judge(case) for case in cases if not case.skip):
            live = baseline and not baseline.judge_replayed and baseline.grading.get("judge")
            judge_at = judge_endpoint(folder, graded_as or settings, live or "")
    with problems:
        if endpoint and any(inputs.grader.needs_embedder(case) for case in cases if not case.skip):
            embedder_at = embedder_endpoint(folder, graded_as or settings)
    roles: dict[Role, Endpoint | None] = {"model": endpoint, "judge": judge_at}
    roles["embedder"] = embedder_at
    no_key = Problems()
    for role, asked in roles.items():
        if calling and asked:
            with problems:
                calls.require_access(asked, role)
            with no_key:
                calls.require_key(asked)
    with problems:
        require_matches(folder, settings.watch or ())
    with problems:
        if settings.record:
            Recordings(folder / settings.record)
    if problems:
        raise InputError(*dict.fromkeys(problems + no_key))
    assert endpoint

    judge_spec = judge_at and (
        judge_at.model if judge_at.provider.kind == "service" else judge_at.name
    )
    embedder_spec = embedder_at.name if embedder_at else ""
    inputs = replace(
        inputs, settings=replace(settings, judge=judge_spec or "", embedder=embedder_spec)
    )
    model = calls.open(endpoint, "model", systems=partial(Requests(inputs).systems, cases))
    judge = calls.open(judge_at, "judge", is_readable) if judge_at else None
    helpers = judge_at, judge, Embedder(embedder_at, calls) if embedder_at else None
    plan = Plan(inputs, cases, takes, endpoint, model, *helpers, baseline, damage, no_key)
    if calling and isinstance(model, FakeModel):
        _require_replies(plan)
        if settings.repeat > 1:
            log.warning(
                "A reply that was typed or recorded once repeats itself: it shows no flakiness."
            )
    if judge_at and judge_at.provider.is_api and judge_at.identity == endpoint.identity:
        log.warning(
            f"{endpoint.name} judges itself, and models favour their own answers. See --judge."
        )
    return plan
