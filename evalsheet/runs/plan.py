"""What a run will ask, and of whom. Making a plan validates everything and calls nothing."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from evalsheet.checks.judge import has_a_score
from evalsheet.core import hints
from evalsheet.core.records import (
    Case,
    Job,
    Model,
    Reply,
    Request,
)
from evalsheet.core.secrets import hide_secrets
from evalsheet.core.snapshots import Baseline
from evalsheet.errors import InputError, Problems
from evalsheet.models.calls import Calls
from evalsheet.models.endpoint import Endpoint, embedder_endpoint, judge_endpoint, model_endpoint
from evalsheet.models.responder import Embedder, Responder
from evalsheet.runs.choosing import choose
from evalsheet.runs.inputs import Inputs, damage_since, load_inputs
from evalsheet.runs.requests import Answer, Exchanges, Requests, run_loop
from evalsheet.runs.takes import Takes, check_settings, what_it_takes
from evalsheet.runs.watching import require_matches
from evalsheet.settings import EMBEDDER, JUDGE, MODEL, Settings
from evalsheet.sheet.cases import misspelt_columns
from evalsheet.sheet.damage import Damage
from evalsheet.sheet.table import Table
from evalsheet.store.baseline import read_baseline
from evalsheet.store.recordings import Recordings

log = logging.getLogger("evalsheet")


@dataclass(frozen=True)
class Plan:
    """A validated suite, the cases that were chosen, and who answers for each role."""

    inputs: Inputs
    cases: Sequence[Case]  # those that were chosen, skipped ones too
    takes: Takes
    model: Responder
    judge: Responder | None
    embedder: Embedder | None
    baseline: Baseline | None
    damage: Sequence[Damage]
    no_key: Problems  # to be raised only if there is a call to make
    exchange: Exchanges = field(init=False)  # call it with a job, for the model's reply

    def __post_init__(self) -> None:
        object.__setattr__(self, "exchange", self.exchanges(partial(self.answer, self.model)))

    @property
    def endpoint(self) -> Endpoint:
        """Where the model is asked."""
        return self.model.endpoint

    @property
    def responders(self) -> dict[str, Responder]:
        """By role, those that the chosen cases need."""
        embedder = self.embedder.responder if self.embedder else None
        found = {MODEL: self.model, JUDGE: self.judge, EMBEDDER: embedder}
        return {role: each for role, each in found.items() if each}

    def jobs(self) -> list[Job]:
        """One for each case and repeat.

        First turns come first, so that workers do not wait while there is something to ask.
        """
        cases = [case for case in self.cases if not case.skip]
        if any(case.follows for case in cases):
            cases.sort(key=lambda case: len(case.turns))
        return [
            Job(case, repeat) for case in cases for repeat in range(self.inputs.settings.repeat)
        ]

    @property
    def servers(self) -> dict[str, str]:
        """By role, a fingerprint of each API's server. Empty unless the model is an API."""
        servers = {role: each.endpoint.server for role, each in self.responders.items()}
        return {role: at for role, at in servers.items() if at} if servers[MODEL] else {}

    @cached_property
    def requests(self) -> Requests:
        """What makes each job's request."""
        named = "conversation" in self.takes.extras
        return Requests(self.inputs, self.takes.columns, names_conversations=named)

    def answer(self, model: Model, case: Case, request: Request) -> Reply:
        """The reply of `model` to one turn of a case, after its tool loop if it has one."""

        def ask(request: Request) -> Reply:
            return hide_secrets(model(request))

        if case.tool_results is None:
            return ask(request)
        return run_loop(ask, request, case.tool_results, self.inputs.settings.max_steps)

    def exchanges(self, answer: Answer) -> Exchanges:
        """Something that takes each job through its turns, with `answer` for each reply."""
        remembers = "conversation" in self.takes.extras and "messages" not in self.takes.extras
        return Exchanges(self.requests, self.cases, answer, remembers=remembers)


def _selected(inputs: Inputs, failed: Sequence[str] | None) -> Sequence[Case]:
    cases, is_all = choose(inputs.cases, inputs.settings, failed), not inputs.settings.chooses_cases
    if cases and all(case.skip for case in cases):
        raise InputError("Every case is skipped, so nothing would be checked. Clear a skip cell.")
    scored = [case for case in cases if not (case.skip or inputs.grader.is_unscored(case))]
    if cases and not scored and "min_score" in inputs.settings.given and is_all:
        raise InputError("No case has a check yet, so there is no score for --min-score.")
    if scored and is_all and not any(case.points for case in scored):
        raise InputError("Every case has 0 points, so there is no score. Give some case a point.")
    return cases


def _baseline_for_hints(folder: Path) -> Baseline | None:
    try:
        return read_baseline(folder)
    except InputError as error:  # the gate will refuse it; a run can do without
        log.warning(str(error))
        return None


def _warn_of_damage(table: Table, damage: Sequence[Damage]) -> None:
    cells = "".join(f"\n  {cell}" for cell in damage[:50])
    more = f"\n  and {len(damage) - 50:,} more" if len(damage) > 50 else ""
    fix = f"Undo it with `{hints.command('check', '--repair')}`"
    fix = fix if table.separator else "Format these cells as Text, and type them again"
    log.warning(f"{table.name} has spreadsheet damage. {fix}.{cells}{more}")


def _graders(
    inputs: Inputs,
    cases: Sequence[Case],
    settings: Settings,
    baseline: Baseline | None,
    problems: Problems,
) -> Iterator[Endpoint]:
    """The judge and the embedder, each if some case needs it."""
    asked = [case for case in cases if not case.skip]
    with problems:
        if any(map(inputs.grader.needs_judge, asked)):
            live = baseline and not baseline.judge_replayed and baseline.grading.get(JUDGE)
            yield judge_endpoint(inputs.folder, settings, live or "")
    with problems:
        if any(map(inputs.grader.needs_embedder, asked)):
            yield embedder_endpoint(inputs.folder, settings)


def _require_a_use_for_the_budget(endpoints: Sequence[Endpoint], calls: Calls) -> None:
    application, *graders = endpoints
    if calls.is_relayed(application):
        return
    unseen = f"{application.name} makes its own model calls, and only --relay can see them"
    if not any(each.provider.is_api for each in graders):
        raise InputError(
            f"--budget would cap nothing: {unseen}. That takes a python: or exec: application."
        )
    log.warning(f"--budget caps only the grading: {unseen}.")


def _spec(endpoint: Endpoint | None) -> str:
    if endpoint is None:
        return ""
    return endpoint.model if endpoint.provider.kind == "service" else endpoint.name


def make_plan(
    folder: Path,
    settings: Settings,
    calls: Calls,
    *,
    calling: bool = True,
    graded_as: Settings | None = None,
    table: Table | None = None,
    failed: Sequence[str] | None = None,
) -> Plan:
    """Validate a suite, and open its models. Raises InputError with every problem.

    With `calling` off, no key is needed. `graded_as` has the settings of another run, whose judge
    and embedder this one takes. `table` stands in for the sheet, and `failed` has --failed's ids.
    """
    problems, no_key, endpoint = Problems(), Problems(), None
    with problems:
        endpoint = model_endpoint(folder, settings)
    inputs = load_inputs(folder, settings, problems, table)
    baseline = _baseline_for_hints(folder)
    damage = damage_since(baseline, inputs.cases) if baseline and not table else []
    if damage:
        _warn_of_damage(inputs.table, damage)
    cases: Sequence[Case] = ()
    takes = Takes()
    with problems:
        cases = _selected(inputs, failed)
    with problems:
        if endpoint:
            takes = what_it_takes(inputs, cases, endpoint, calls)
            check_settings(settings, endpoint)
    used = {*inputs.prompt.columns, *inputs.system.columns, *takes.columns}
    used |= inputs.grader.columns_read
    problems += misspelt_columns(inputs.table, used)
    at: dict[str, Endpoint] = {}
    if endpoint:
        graders = _graders(inputs, cases, graded_as or settings, baseline, problems)
        at = {each.role: each for each in (endpoint, *graders)}
    for each in at.values() if calling else ():
        with problems:
            calls.require_access(each)
        with no_key:
            calls.require_key(each)
    if settings.budget is not None and endpoint and endpoint.provider.is_application:
        with problems:
            _require_a_use_for_the_budget([*at.values()], calls)
    with problems:
        require_matches(folder, settings.watch or ())
    with problems:
        if settings.record:
            Recordings(folder / settings.record)
    if problems:
        raise InputError(*dict.fromkeys(problems + no_key))

    graded_by = replace(settings, judge=_spec(at.get(JUDGE)), embedder=_spec(at.get(EMBEDDER)))
    inputs = replace(inputs, settings=graded_by)
    model = calls.open(at[MODEL], systems=partial(Requests(inputs).systems, cases))
    judge = calls.open(at[JUDGE], has_a_score) if JUDGE in at else None
    embedder = None
    if EMBEDDER in at:
        records = bool(settings.record) and at[EMBEDDER].provider.makes_calls
        embedder = Embedder(calls.open(at[EMBEDDER]), records=records)
    if judge and at[JUDGE].provider.is_api and at[JUDGE].identity == at[MODEL].identity:
        log.warning(
            f"{at[MODEL].name} judges itself, and models favour their own answers. See --judge."
        )
    return Plan(inputs, cases, takes, model, judge, embedder, baseline, damage, no_key)
