"""What a run will ask, and of whom. Making a plan validates everything and calls nothing."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from evalsheet.checks.grading import Similarity
from evalsheet.checks.judge import has_a_score
from evalsheet.core import hints
from evalsheet.core.records import (
    AFTER,
    HISTORY,
    TOOL_RESULTS,
    Case,
    Job,
    Model,
    Question,
    Reply,
    Request,
)
from evalsheet.core.secrets import hide_secrets
from evalsheet.core.snapshots import Baseline
from evalsheet.core.text import listed, nfc, quoted, suggest
from evalsheet.errors import InputError, NoVerdict, Problems
from evalsheet.models.adapters.replay import FakeModel
from evalsheet.models.calls import Calls, Role
from evalsheet.models.endpoint import Endpoint, embedder_endpoint, judge_endpoint, model_endpoint
from evalsheet.models.prices import output_limit
from evalsheet.models.replies import cosine
from evalsheet.models.wrappers import Cached
from evalsheet.runs.inputs import Inputs, damage_since, load_inputs
from evalsheet.runs.requests import Answer, Exchange, Exchanges, Requests, input_for_judge, run_loop
from evalsheet.runs.watching import require_matches
from evalsheet.settings import JUDGE, MODEL, Settings, flag
from evalsheet.sheet.cases import misspelt_columns
from evalsheet.sheet.damage import Damage
from evalsheet.sheet.prompts import leak
from evalsheet.store.baseline import read_baseline
from evalsheet.store.recordings import Recordings
from evalsheet.usercode.calling import MESSAGES_FIRST

log = logging.getLogger("evalsheet")


# How alike two texts are, by their embeddings.

# Stored requests all have max_tokens. The other key keeps a text apart from the same prompt.
_OPTIONS = {"max_tokens": 1, "embedding": True}


def embedding_request(text: str) -> Request:
    return Request(text, options=_OPTIONS)


class Embedder:
    def __init__(self, endpoint: Endpoint, calls: Calls) -> None:
        self.endpoint, self.model = endpoint, calls.open(endpoint, "embedder")
        self.to_record: dict[str, Reply] = {}
        self._records = bool(calls.settings.record) and endpoint.provider.makes_calls

    @property
    def name(self) -> str:
        return self.model.name if isinstance(self.model, FakeModel) else self.endpoint.name

    def _vector(self, text: str) -> str:
        try:
            reply = self.model(embedding_request(text))
        except NoVerdict as error:
            raise NoVerdict(f"{error} (embedder)") from None
        if self._records:
            self.to_record[text] = reply
        return reply.text

    def __call__(self, one: str, other: str) -> float:
        return cosine(self._vector(one), self._vector(other))

    def if_known(self, one: str, other: str) -> float:
        """Calls nothing. Texts whose embeddings are not at hand count as alike."""
        if isinstance(cache := self.model, Cached):
            a, b = (cache.stored(cache.key(embedding_request(text))) for text in (one, other))
            return cosine(a.text, b.text) if a and b else 1.0
        return 1.0 if self.endpoint.provider.makes_calls else self(one, other)


# Whether the model can be given all that the suite would send it.

# The settings that only some kinds of model use. A replay looks its replies up by them.
_USED_BY = {
    **dict.fromkeys(("max_tokens", "temperature", "param", "params", "schema"), ("api", "replay")),
    "header": ("api", "service"),
    "body": ("service",),
}


class Takes(NamedTuple):
    """What a model is given apart from the prompt."""

    columns: Sequence[str] = ()
    extras: Collection[str] = ()  # an application's: system, messages, files or conversation


def _rows(cases: Iterator[Case]) -> str:
    return listed([f"{case.id} (row {case.row})" for case in cases], 5)


def _for_an_application(
    inputs: Inputs, cases: Sequence[Case], endpoint: Endpoint, takes: Takes
) -> Iterator[str]:
    settings, name, extras = inputs.settings, endpoint.name, set(takes.extras)
    is_function = endpoint.provider.is_python
    if settings.tools or (settings.system and not extras & {"system", "messages"}):
        yield f"{name} would never get --system or --tools. Remove them."
    if settings.record and set(takes.columns) - {"input"}:
        yield f"--record cannot replay {name}, which takes other columns."
    fix = "Give the function a parameter named {}" if is_function else "Put {{{}}} in --body"
    if "messages" not in extras:
        remembers = "conversation" in extras
        if rows := _rows(c for c in cases if c.history or (c.follows and not remembers)):
            yield f"{name} would never get the earlier turns of {rows}. {fix.format('messages')}."
    carrier = "files" if is_function else "messages"
    if carrier not in extras and (rows := _rows(c for c in cases if _binary_types(c))):
        yield f"{name} would never get the images or PDFs of {rows}. {fix.format(carrier)}."


def _binary_types(case: Case) -> set[str]:
    return {file.media_type for file in case.files if not file.is_text}


def _tool_problems(inputs: Inputs, cases: Sequence[Case]) -> Iterator[str]:
    offered = [tool["name"] for tool in inputs.tools]
    for case in (case for case in cases if case.tool_results is not None):
        place = inputs.table.place(case.row, TOOL_RESULTS)
        if not inputs.settings.tools:
            yield f"{place}: the model is offered no tools. Name their file with --tools."
            return
        for name in case.tool_results or ():
            if offered and name not in offered:
                hint = suggest(name, offered) or f" It has: {listed(offered)}."
                yield f"{place}: {inputs.settings.tools} has no tool {name}.{hint}"


def what_it_takes(
    inputs: Inputs, cases: Sequence[Case], endpoint: Endpoint, calls: Calls, role: Role = "model"
) -> Takes:
    """Raises InputError if some of what these cases send would not reach the model."""
    columns, provider = inputs.table.columns, endpoint.provider
    named: dict[str, bool] = {}  # each column that the model asks for, and whether it must exist
    extras: Collection[str] = ()
    if reply_column := endpoint.spec.reply_column:
        named = {reply_column: provider.kind == "column"}
    elif provider.is_python:
        named = dict(calls.keywords_of(endpoint, role))
        extras = [name for name in ("messages", "files") if name in named and name not in columns]
        named = {name: required for name, required in named.items() if name not in extras}
        # In a suite without conversations, the first argument is the prompt whatever its name.
        if MESSAGES_FIRST in named and {AFTER, HISTORY} & {*columns}:
            extras = [*extras, "messages", "conversation"]
    elif provider.kind == "service":
        from evalsheet.models.adapters.service import Body

        body = Body(endpoint.body, columns)
        named, extras = dict.fromkeys(body.columns, True), body.extras
    takes = Takes([name for name in named if name in columns], extras)
    problems = [problem for name in named if (problem := leak(endpoint.name, name))]
    problems += [
        f"{endpoint.name} needs a column {name}, which the sheet lacks.{suggest(name, columns)}"
        for name, required in named.items()
        if required and name not in columns
    ]
    if provider.is_application:
        problems += _for_an_application(inputs, cases, endpoint, takes)
    if role == "model":
        problems += _tool_problems(inputs, cases)
    with_pdfs = (case for case in cases if "application/pdf" in _binary_types(case))
    if not provider.pdf_part and (rows := _rows(with_pdfs)):
        problems.append(f"{endpoint.name} takes no PDF. Give {rows} its text, or images of it.")
    if provider.kind == "column" and inputs.settings.record:
        problems.append("--record: the replies of a column are in the sheet already.")
    if problems:
        raise InputError(*problems)
    return takes


def check_settings(settings: Settings, endpoint: Endpoint) -> None:
    for name, kinds in _USED_BY.items():
        if name in settings.given and endpoint.provider.kind not in kinds:
            named = flag("param" if name == "params" else name)
            log.warning(f"{named} does not apply to {endpoint.name}.")
    limits = (output_limit(settings.request_options(group)) for group in (MODEL, JUDGE))
    if settings.budget is not None and None in limits:
        raise InputError("--budget needs a limit on a reply's tokens, and a parameter removes it.")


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
    judge = calls.open(judge_at, "judge", has_a_score) if judge_at else None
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
