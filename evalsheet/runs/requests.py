"""From a case to its reply: the request, its earlier turns, and any tool loop."""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from evalsheet.core.records import (
    FILES,
    TOOL_RESULTS,
    Case,
    Job,
    Message,
    Model,
    Question,
    Reply,
    Request,
    ToolCall,
    Usage,
    file_blocks,
)
from evalsheet.core.secrets import redact
from evalsheet.core.stats import total_if_known
from evalsheet.core.text import count, digest, json_line, storable
from evalsheet.errors import InputError, NoVerdict
from evalsheet.runs.inputs import Inputs
from evalsheet.settings import MODEL
from evalsheet.sheet.prompt_files import Filled

_NO_CELLS: Mapping[str, str] = {}  # shared, since every request is kept until the run is saved
_NO_RESULT = Message("tool", "No result is available.")

Answer = Callable[[Case, Request], Reply]  # one turn, tool loop included. Raises NoVerdict


def text_of_files(case: Case) -> str:
    """The placeholders of a case's text files. Several are told apart by their names."""
    texts = [file for file in case.files if file.is_text]
    return texts[0].placeholder if len(texts) == 1 else "\n\n".join(file_blocks(texts))


def _cells(case: Case) -> Mapping[str, str]:
    return {**case.cells, FILES: text_of_files(case)} if case.files else case.cells


def history_after(request: Request, reply: Reply) -> tuple[Message, ...]:
    """The whole exchange, as the next turn's history.

    Every provider wants each tool call answered.
    """
    return (*request.turns, *reply.messages, *[_NO_RESULT] * len(reply.tool_calls or ()))


class Requests:
    """Makes the request of each job, from the templates and the case's cells."""

    def __init__(
        self, inputs: Inputs, cell_columns: Sequence[str] = (), *, names_conversations: bool = False
    ) -> None:
        self._inputs, self._columns = inputs, cell_columns
        self.names_conversations = names_conversations
        self._options = inputs.settings.request_options(MODEL)
        self._places_files = FILES in (*inputs.prompt.columns, *inputs.system.columns)

    def _filled(self, case: Case) -> Filled:
        """The case's prompt, with what the file of --system puts before it."""
        cells, inputs, name = _cells(case), self._inputs, f"{case.id} (row {case.row})"
        filled = inputs.prompt.fill(cells, name)
        if not (inputs.system.source or (case.follows and filled.system)):
            return filled
        if case.follows:  # a later turn need not repeat the cells that set the conversation up
            given = (pair for turn in case.turns for pair in _cells(turn).items())
            cells = {**cells, **{column: text for column, text in given if text.strip()}}
            filled = filled._replace(system=inputs.prompt.fill(cells, name).system)
        before = inputs.system.fill(cells, name)
        if before.system and filled.system:
            raise InputError(
                f"{inputs.prompt.place} has a system message, and so has {inputs.system.place}. "
                "Remove --system, or that message."
            )
        return Filled(before.system or filled.system, before.earlier + filled.earlier, filled.text)

    def parts_before(self, cases: Sequence[Case]) -> set[str]:
        """Whether the prompt files add a "system" text, or earlier "messages", to these cases.

        It fills each case in, so that a mistake raises InputError before any call.
        """
        if all(isinstance(each.source, str) for each in (self._inputs.prompt, self._inputs.system)):
            return set()
        found = set()
        for filled in (self._filled(case) for case in cases if not case.skip):
            found |= {
                part for part, has in zip(("system", "messages"), filled, strict=False) if has
            }
        return found

    def systems(self, cases: Sequence[Case]) -> Iterator[str]:
        """The system prompt of each call. A tool loop counts as two, which most of them reach."""
        for case in (case for case in cases if not case.skip):
            calls = self._inputs.settings.repeat * (1 if case.tool_results is None else 2)
            yield from [self._filled(case).system] * calls

    def of(self, job: Job, earlier: tuple[Message, ...] = (), conversation: str = "") -> Request:
        """The request of one job, after the `earlier` turns of its conversation."""
        inputs, case = self._inputs, job.case
        system, examples, prompt = self._filled(case)
        if case.files and (texts := text_of_files(case)) and not self._places_files:
            prompt = f"{texts}\n\n{prompt}"
        return Request(
            prompt,
            system,
            self._options,
            inputs.schema,
            inputs.tools,
            job.repeat,
            {column: case.cells[column] for column in self._columns} or _NO_CELLS,
            users_schema=inputs.schema is not None,
            history=earlier or examples + case.history,
            files=case.files,
            conversation=conversation,
        )


def _lines(turns: Sequence[Message]) -> Iterator[str]:
    for turn in turns:
        speaker = "Tool result" if turn.role == "tool" else turn.role.capitalize()
        if said := " ".join([turn.text, *(file.mention for file in turn.files)]).strip():
            yield f"{speaker}: {said}"
        for call in turn.tool_calls:
            yield f"Assistant calls {call.name}: {json_line(call.arguments)}"


def input_for_judge(case: Case, request: Request, reply: Reply | None) -> str:
    """What the judge is told was asked: the input, or all that led up to the reply.

    The prompt under test is left out.
    """
    turns = [*(t for t in request.turns if not t.of_prompt), *(reply.steps if reply else ())]
    if len(turns) == 1 and not case.files:
        return case.input
    prompts = [position for position, turn in enumerate(turns) if turn.role == "user"]
    for position, turn in zip(reversed(prompts), reversed(case.turns), strict=False):
        turns[position] = replace(turns[position], text=turn.input)
    # Indented, so that no line of a turn can pass for the start of another.
    return "\n".join(line.replace("\n", "\n  ") for line in _lines(turns))


def question_about(
    case: Case, request: Request, reply: Reply | None, kind: str, output: str, rubric: str
) -> Question:
    """What one of the case's checks asks the judge about this exchange."""
    return Question(kind, input_for_judge(case, request, reply), output, rubric, case.all_files)


# Answers a model's tool calls with the case's canned results, until it gives its reply.


def _total(replies: Sequence[Reply], steps: tuple[Message, ...], unfinished: str) -> Reply:
    usages = tuple(reply.usage for reply in replies if reply.usage)
    total = Usage(sum(usage.input for usage in usages), sum(usage.output for usage in usages))
    return replace(
        replies[-1],
        usage=total if len(usages) == len(replies) else None,
        cost=total_if_known(reply.cost for reply in replies),
        seconds=sum(reply.seconds for reply in replies),
        cached=all(reply.cached for reply in replies),
        steps=steps,
        step_usages=usages,
        unfinished=unfinished,
    )


def _result(call: ToolCall, number: int, results: Mapping[str, str | tuple[str, ...]]) -> str:
    """Raises LookupError, with the reason."""
    given = results.get(call.name)
    if given is None:
        raise LookupError(f"it called {call.name}, which has no result in {TOOL_RESULTS}")
    if not isinstance(given, str) and number > len(given):
        raise LookupError(
            f"it called {call.name} {number} times, and {TOOL_RESULTS} has no result for that "
            f"call, only {len(given)}"
        )
    return given if isinstance(given, str) else given[number - 1]


def run_loop(
    model: Model, request: Request, results: Mapping[str, str | tuple[str, ...]], max_steps: int
) -> Reply:
    """Answers the model's tool calls with canned results, until it replies or cannot go on."""
    replies: list[Reply] = []
    made = Counter[str]()
    while True:
        replies.append(reply := model(request))
        if not reply.tool_calls or reply.ending != "complete" or reply.secrets:
            return _total(replies, request.steps, "")
        answers = []
        try:
            for call in reply.tool_calls:
                made[call.name] += 1
                answers.append(Message("tool", _result(call, made[call.name], results)))
        except LookupError as lack:
            return _total(replies, request.steps, str(lack))
        if len(replies) == max_steps:
            why = f"it was still calling tools after {count(max_steps, 'step')}; see --max-steps"
            return _total(replies, request.steps, why)
        request = replace(request, steps=(*request.steps, *reply.messages, *answers))


def each_call(request: Request, reply: Reply) -> Iterator[tuple[Request, Reply]]:
    """What was sent and what came back at each step that led to this reply."""
    for position, step in enumerate(reply.steps):
        if step.role == "assistant":
            said = Reply(step.text, tool_calls=step.tool_calls)
            yield replace(request, steps=reply.steps[:position]), said
    yield replace(request, steps=reply.steps), replace(reply, steps=())


# Conversations. A run and a look ahead both go through this, each with its own way to answer.


class Exchange(NamedTuple):
    """What was sent for a job, and the reply or why there is none."""

    request: Request
    reply: Reply | NoVerdict


def _first_branches(cases: Sequence[Case]) -> dict[str, str]:
    """For each turn, the last turn of the first conversation that passes through it."""
    followed = {case.follows.id for case in cases if case.follows}
    branches: dict[str, str] = {}
    for last in (case for case in cases if case.id not in followed):
        for turn in last.turns:
            branches.setdefault(turn.id, last.id)
    return branches


class Exchanges:
    """Call it with a job for its exchange. Each earlier turn is asked first, and only once.

    `remembers` is for a service that keeps the turns itself, and so cannot share one between two
    branches. Each later branch gets a conversation of its own, from the first turn on.
    """

    def __init__(
        self, requests: Requests, cases: Sequence[Case], answer: Answer, *, remembers: bool = False
    ) -> None:
        self._requests, self._answer = requests, answer
        self._followed = {case.follows.id: case.follows for case in cases if case.follows}
        self._branches = _first_branches(cases) if remembers else {}
        self._salt = os.urandom(8).hex()  # so that no conversation is taken up by a later run
        self._done: dict[tuple[str, int, str], Exchange] = {}
        self._locks: dict[tuple[str, int, str], threading.Lock] = {}

    def __call__(self, job: Job) -> Exchange:
        """Never raises."""
        return self._turn(job, self._earlier(job), job)

    def request(self, job: Job) -> Request:
        """What a job would send, once its earlier turns have been asked."""
        return self._request(job, self._earlier(job), job)

    def _earlier(self, job: Job) -> Exchange | None:
        """A worker asks for what it needs itself, and holds one lock at a time: no deadlock."""
        exchange = None
        for turn in job.case.turns[:-1] if job.case.follows else ():
            exchange = self._turn(Job(turn, job.repeat), exchange, job)
            if isinstance(exchange.reply, NoVerdict):
                why = NoVerdict(f"{exchange.reply} (in its earlier turn {turn.id})")
                return Exchange(exchange.request, why)
        return exchange

    def _request(self, job: Job, earlier: Exchange | None, goal: Job) -> Request:
        conversation = ""
        if self._requests.names_conversations:
            branch = self._branches.get(goal.case.id) or job.case.turns[0].id
            conversation = digest([self._salt, branch, job.repeat])
        if earlier and isinstance(earlier.reply, Reply):
            return self._requests.of(
                job, history_after(earlier.request, earlier.reply), conversation
            )
        return self._requests.of(job, (), conversation)

    def _turn(self, job: Job, earlier: Exchange | None, goal: Job) -> Exchange:
        if self._followed.get(job.case.id) != job.case:
            return self._ask(job, earlier, goal)
        key = job.case.id, job.repeat, self._branches.get(goal.case.id, "")
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._done:
                self._done[key] = self._ask(job, earlier, goal)
            return self._done[key]

    def _ask(self, job: Job, earlier: Exchange | None, goal: Job) -> Exchange:
        request = self._request(job, earlier, goal)
        if earlier and isinstance(earlier.reply, NoVerdict):
            return Exchange(request, earlier.reply)
        try:
            return Exchange(request, self._answer(job.case, request))
        except NoVerdict as failure:  # without its traceback, which would hold every frame
            return Exchange(request, NoVerdict(str(failure)))
        except Exception as error:  # one case must never lose the others
            return Exchange(
                request, NoVerdict(storable(redact(f"{type(error).__name__}: {error}")))
            )
