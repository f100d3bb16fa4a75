"""The records that every other module passes around: cases, requests, replies and results."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, NotRequired, Protocol, TypedDict

from evalsheet.core.text import digest, json_line

if TYPE_CHECKING:
    import pandas


Json = dict[str, Any]
Status = Literal["pass", "fail", "error", "skip", "unscored"]
NOT_GRADED = ("skip", "unscored")  # these are in no score
REVIEW = "review"  # the assertion_type of a case that has no check yet
# Stored files hold these names. "refused" was stopped by a filter or the provider, and like
# "cut_off" passes no check. "declined" is the model's own refusal, which is a whole reply.
Ending = Literal["complete", "cut_off", "refused", "declined"]
# The columns that make a request more than one prompt.
HISTORY, AFTER, FILES = "eval_history", "eval_after", "eval_files"
TOOL_RESULTS = "eval_tool_results"
OF_REQUESTS = (HISTORY, AFTER, FILES, TOOL_RESULTS)
APPLIES_TO = "eval_applies_to"  # the column that makes a row a rule
# The fields by which a request asks for a tier that has its own price, and a reply names it.
TIER_FIELDS = ("service_tier", "speed", "inference_geo")


@dataclass(frozen=True, slots=True)
class Rule:
    """A row whose checks are added to other cases."""

    id: str
    fingerprint: str  # of all but its id
    critical: bool = False


@dataclass(frozen=True, slots=True, order=True)
class Check:
    """One assertion of a case, as the sheet states it."""

    kind: str
    expected: str
    field: str = ""
    rule: Rule | None = dataclasses.field(default=None, compare=False)  # None if it is its own

    @property
    def is_critical(self) -> bool:
        """Whether it comes from a rule that is marked critical."""
        return bool(self.rule and self.rule.critical)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model asked for. Arguments that are not valid JSON stay text."""

    name: str
    arguments: object


@dataclass(frozen=True, slots=True)
class Attachment:
    """A file that goes with a prompt. Its bytes are held only while a request is being sent."""

    name: str  # its path inside the suite
    media_type: str
    digest: str
    size: int = 0
    path: str = ""
    content: bytes | None = field(default=None, compare=False, repr=False)

    @property
    def is_text(self) -> bool:
        """Whether it goes into the prompt as text."""
        return self.media_type == "text/plain"

    @property
    def is_image(self) -> bool:
        """Whether it is a picture."""
        return self.media_type.startswith("image/")

    @property
    def placeholder(self) -> str:
        """What a prompt holds in place of a text file, until it is sent."""
        return f"[the text of {self.name}, {self.digest[:8]}]"

    @property
    def mention(self) -> str:
        """What a transcript says of it. With its digest, a label is of this version alone."""
        return f"[attached: {self.name}, {self.digest[:8]}]"


def file_blocks(files: Sequence[Attachment]) -> list[str]:
    """Each text file's placeholder, in tags that give its name."""
    texts = (file for file in files if file.is_text)
    return [f"<file name={json_line(f.name)}>\n{f.placeholder}\n</file>" for f in texts]


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a transcript. A "tool" turn follows for each tool call, in the same order."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    files: tuple[Attachment, ...] = ()
    echo: str = field(default="", compare=False)  # see `Reply.echo`
    of_prompt: bool = field(default=False, compare=False)  # an example, which no judge is shown


@dataclass(frozen=True, slots=True)
class Case:
    """One row of the sheet. `cells` holds every column, by name."""

    id: str
    row: int
    input: str
    checks: tuple[Check, ...]  # its own, and then those of the rules that apply to it
    category: str
    critical: bool
    points: float
    skip: str
    cells: Mapping[str, str]
    history: tuple[Message, ...] = ()
    follows: "Case | None" = None
    files: tuple[Attachment, ...] = ()
    # For each tool, its one result or its results in order of call. None is no tool loop.
    tool_results: Mapping[str, str | tuple[str, ...]] | None = None

    @property
    def turns(self) -> "list[Case]":
        """The rows of its conversation, from the first to itself."""
        turns = [self]
        while earlier := turns[-1].follows:
            turns.append(earlier)
        return turns[::-1]

    @property
    def all_files(self) -> tuple[Attachment, ...]:
        """The files of its conversation, each once."""
        return tuple(dict.fromkeys(file for turn in self.turns for file in turn.files))

    @property
    def is_for_review(self) -> bool:
        """Whether it has no check yet. It goes by name, so assertions.py need not be loaded."""
        return all(check.kind == REVIEW for check in self.own_checks)

    @property
    def own_checks(self) -> tuple[Check, ...]:
        """The checks in its own row, without those that rules add."""
        has_rules = self.checks and self.checks[-1].rule
        return tuple(check for check in self.checks if not check.rule) if has_rules else self.checks


@dataclass(frozen=True, slots=True)
class Request:
    """All that one call sends to a model."""

    prompt: str
    system: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)  # see `Settings.request_options`
    schema: Json | None = None
    tools: Sequence[Json] = ()
    repeat: int = 0
    # Only the cells that this model takes apart from the prompt. Never an expected value.
    cells: Mapping[str, str] = field(default_factory=dict)
    rename_limit: bool = False  # the server asked for max_tokens under its newer name
    stands_for: "Request | None" = None  # the reply is cached as the reply to this other request
    users_schema: bool = False  # unlike a judge's, it is under test, and so is never dropped
    history: tuple[Message, ...] = ()  # the turns before the prompt
    files: tuple[Attachment, ...] = ()
    steps: tuple[Message, ...] = ()  # the tool calls and results since the prompt
    conversation: str = ""  # an id that the turns of one attempt share, for an application
    cache_up_to: Literal["", "tools", "system"] = ""  # for the provider's prompt cache

    @property
    def turns(self) -> list[Message]:
        """The conversation so far, without the system prompt."""
        return [*self.history, Message("user", self.prompt, files=self.files), *self.steps]

    @property
    def messages(self) -> list[Message]:
        """The system prompt, if any, and the turns."""
        return [Message("system", self.system), *self.turns] if self.system else self.turns

    @property
    def is_plain(self) -> bool:
        """Whether it is one prompt, with no other turn and no file."""
        return not (self.history or self.files or self.steps)

    @property
    def all_files(self) -> list[Attachment]:
        """The files of this turn and of the earlier ones."""
        return [*(file for turn in self.history for file in turn.files), *self.files]


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `input` includes the two cache counts, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_long: int | None = None  # the writes that last for hours. None is not reported
    tier: tuple[tuple[str, str], ...] = ()  # those of TIER_FIELDS that the reply gave


class Relayed(NamedTuple):
    """What the relay saw of an application's own model calls, in one attempt."""

    steps: tuple[Message, ...] | None  # what its models and tools said. None if none was read
    list_cost: float | None


@dataclass(frozen=True, slots=True)
class Reply:
    """What a model answered. To change one, use `dataclasses.replace(reply, text=…)`."""

    text: str  # the final answer, without any thinking
    raw: str = ""  # all the text that the model wrote, when that is not the same as `actual`
    ending: Ending = "complete"
    usage: Usage | None = None
    seconds: float = 0.0
    cost: float | None = None  # USD paid in this run; None is unknown
    cached: bool = False
    # As the API reported them. None for an application or a cell, whose JSON may list its own.
    tool_calls: tuple[ToolCall, ...] | None = None
    secrets: tuple[str, ...] = ()  # the variables whose values were hidden in `actual`
    served: str = ""  # the model that the provider says answered
    # JSON that only its adapter reads: what the provider wants sent back in a later request.
    echo: str = field(default="", compare=False)
    # After a tool loop, this is its last reply, with the usage and cost of all of them.
    steps: tuple[Message, ...] = ()  # the calls and results that came before it
    step_usages: tuple[Usage, ...] = ()  # of each of the loop's requests, which is what is priced
    unfinished: str = ""  # why the loop could not go on, which fails every check
    relayed: Relayed | None = None  # of an application under --relay
    # How many more such requests the rate limits would take now, if the headers say.
    room: int | None = field(default=None, compare=False, repr=False)

    @property
    def actual(self) -> str:
        """What checks see and results hold: the text, or JSON with the text and the tool calls."""
        return self.with_calls() if self.tool_calls else self.text

    @property
    def all_steps(self) -> tuple[Message, ...]:
        """What came before it: the steps of a tool loop, or those inside an application."""
        return self.steps or (self.relayed and self.relayed.steps) or ()

    @property
    def all_calls(self) -> list[ToolCall]:
        """Every tool call in order, including those of earlier steps."""
        return [
            *(call for step in self.all_steps for call in step.tool_calls),
            *(self.tool_calls or ()),
        ]

    @property
    def messages(self) -> list[Message]:
        """The reply as turns of a transcript: any tool calls and results, then the answer."""
        return [*self.steps, Message("assistant", self.text, self.tool_calls or (), echo=self.echo)]

    def with_calls(self) -> str:
        """The text and all the tool calls, as one JSON object."""
        calls = [{"name": c.name, "arguments": c.arguments} for c in self.all_calls]
        return json.dumps({"text": self.text, "tool_calls": calls}, ensure_ascii=False)


class Model(Protocol):
    """Request in, reply out. Raises NoVerdict when there is no reply."""

    def __call__(self, request: Request, /) -> Reply: ...


@dataclass(frozen=True, slots=True)
class Verdict:
    """What a check decided. `value` is averaged into a metric named after the check."""

    passed: bool
    reason: str = ""
    value: float | None = None

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True, slots=True)
class Outcome:
    """How one check went. `skip` is a paid check that was not run, because another had failed."""

    check: Check
    status: Status
    reason: str = ""
    value: float | None = None
    label: str | None = None  # of a classifier: the label that it gave, or "" for none of them
    wrong_keys: tuple[str, ...] | None = None  # the top-level keys that failed a `json` check


def deciding(outcomes: Sequence[Outcome]) -> Outcome:
    """The outcome that decides a case: the first not to pass, or else the costliest of its own."""
    if len(outcomes) == 1:
        return outcomes[0]
    unmet = [outcome for outcome in outcomes if outcome.status in ("fail", "error")]
    if len(unmet) > 1:  # a critical rule comes first, and one that gave no verdict is never hidden
        unmet.sort(
            key=lambda o: (not o.check.is_critical, o.status == "fail" and bool(o.check.rule))
        )
    if unmet:
        return unmet[0]
    made = [outcome for outcome in outcomes if outcome.status != "unscored"] or outcomes[:1]
    return next((o for o in reversed(made) if o.status == "skip" or not o.check.rule), made[-1])


def fails_a_critical_rule(outcomes: Sequence[Outcome]) -> bool:
    """Whether one of these is a failed check of a rule that is marked critical."""
    return any(o.status == "fail" and o.check.is_critical for o in outcomes)


class Job(NamedTuple):
    """One case to ask once. `repeat` counts from 0."""

    case: Case
    repeat: int


class Question(NamedTuple):
    """What the judge is to score. `kind` names its prompt."""

    kind: str
    input: str
    output: str
    rubric: str  # or the reference answer, or the source
    files: tuple[Attachment, ...] = ()  # those that went with the input


@dataclass(slots=True)
class Judging:
    """One question put to the judge. There are two replies if the first could not be read."""

    request: Request
    question: Question
    replies: list[Reply]
    score: int | None = None
    reason: str = ""

    @property
    def output(self) -> str:
        """The text that was judged."""
        return self.question.output

    @property
    def rubric(self) -> str:
        """What it was judged against."""
        return self.question.rubric


@dataclass(frozen=True, slots=True)
class Attempt:
    """One job done: what was sent, what came back, and the outcome of each check."""

    job: Job
    request: Request
    reply: Reply | None  # None if the call failed
    outcomes: Sequence[Outcome]
    judgings: Sequence[Judging] = ()

    @property
    def status(self) -> Status:
        """The status of the check that decided it: pass, fail, error, skip or unscored."""
        return deciding(self.outcomes).status

    @property
    def transcript(self) -> list[Message]:
        """Every message that was sent, and then those of the reply."""
        said = (*self.reply.all_steps, self.reply.messages[-1]) if self.reply else ()
        return [*self.request.messages, *said]


@dataclass(frozen=True, slots=True)
class Result:
    """One row of results.csv. Later releases only append fields."""

    id: str
    status: Status
    category: str
    assertion_type: str
    expected: str
    actual: str
    reason: str
    judge_score: int | None
    passes: int
    runs: int
    points: float
    critical: bool
    input: str


class Tally(TypedDict):
    """The counts and the score of some cases."""

    total: int
    passed: int
    failed: int
    errors: int
    skipped: int
    unscored: NotRequired[int]
    score: float | None
    points: float
    possible: float


def graded(tally: Tally) -> int:
    """How many cases the score is of."""
    return tally["passed"] + tally["failed"] + tally["errors"]


class Metric(TypedDict):
    """A metric's mean, and the number of cases behind it."""

    mean: float
    n: int


class LabelFigures(TypedDict):
    """How well a classifier gives one label."""

    precision: float
    recall: float
    f1: float
    n: int
    confusion: dict[str, int]  # how often each label was given, where this one was expected


Fingerprints = TypedDict(
    "Fingerprints",
    {
        "tests": str,
        "reply column": str,
        "prompt": str,
        "evalsheet.toml": str,
        "model files": dict[str, str],
        "grading": dict[str, str],
        "imported": NotRequired[dict[str, str]],  # each file of a `python:` model or judge
        "read": NotRequired[dict[str, str]],  # each other file of the repository that they read
        "watched": NotRequired[str],  # the repository's files that `watch` covers
        "results": NotRequired[str],  # of the files beside the summary, added as they are written
        "checks": NotRequired[str],
    },
)


class StoredRule(TypedDict):
    """A rule as summary.json holds it."""

    id: str
    applies_to: list[str]  # categories; empty for all
    critical: bool
    checks: list[list[str]]  # each one's assertion_type, expected and field


class Figures(Tally):
    """A run's tally, with its interval, categories and metrics."""

    interval: list[float] | None
    categories: dict[str, Tally]
    metrics: dict[str, Metric]


class Summary(Figures):
    """summary.json: the figures, and what was run to get them."""

    format: int
    model: str
    replayed: bool
    judge: str | None
    judge_replayed: bool
    partial: bool
    settings: Json
    test_columns: list[str]
    fingerprints: Fingerprints
    labels: NotRequired[dict[str, dict[str, LabelFigures]]]  # by field, then by label
    rules: NotRequired[list[StoredRule]]
    served: NotRequired[list[str]]
    altered: NotRequired[bool]  # the suite's own runner changed replies or attempts
    rerouted: NotRequired[bool]  # a flag or a variable chose the server or the headers of an API
    in_memory: NotRequired[bool]  # the model was a callable whose code is not all in files


@dataclass(frozen=True)
class Costs:
    """What a run's replies cost: a price, and each case's tokens.

    Tokens are kept apart from their price, so that a corrected price makes no version dearer.

    A case's tier is what its requests cost over that price, as long prompts do. 1 is left out.
    """

    model: str
    price: Sequence[float]  # in USD for a million tokens: in, out
    tokens: Mapping[str, Sequence[float]]  # by id, the mean of one reply: in, out, and any tier
    id: str  # of the run that measured the tokens


@dataclass(frozen=True)
class Expense:
    """The model's replies at list price, as in `Costs`, and their latency. None is unknown."""

    list_cost: float | None = None
    p95_seconds: float | None = None
    price: Sequence[float] | None = None
    tokens: Mapping[str, Sequence[float]] | None = None


@dataclass(frozen=True)
class Run:
    """A run's `results`, one for each case, its `summary`, and what it cost in `spend`."""

    results: Sequence[Result]
    summary: Summary
    spend: Json = field(default_factory=dict)
    # By id, each check over all repeats. Empty for results that have no checks.csv.
    outcomes: Mapping[str, Sequence[Outcome]] = field(default_factory=dict)

    def __repr__(self) -> str:
        from evalsheet.reports.notebook import headline

        return f"<Run of {headline(self)}>"

    def _repr_html_(self) -> str:
        from evalsheet.reports.notebook import run_table

        return run_table(self)

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row a case, with the columns of results.csv."""
        import pandas

        names = Result.__slots__
        rows = [[getattr(result, name) for name in names] for result in self.results]
        return pandas.DataFrame(rows, columns=list(names)).astype({"judge_score": "Int64"})


PART = "rule "  # before a rule's id, among the parts of the grading


def _fingerprint(rule: StoredRule) -> str:
    return digest([rule["applies_to"], rule["critical"], sorted(rule["checks"])])[:16]


class Rules:
    """The sheet's rule rows, and which checks they add to a case."""

    def __init__(self, stored: Sequence[StoredRule] = ()) -> None:
        self.stored = list(stored)
        self._rules = [Rule(r["id"], _fingerprint(r), r["critical"]) for r in stored]
        self._checks: dict[str, tuple[Check, ...]] = {}

    @property
    def grading(self) -> dict[str, str]:
        """Each rule's fingerprint, as a part of the grading."""
        return {
            PART + rule.id: rule.fingerprint for rule in sorted(self._rules, key=lambda r: r.id)
        }

    @property
    def read_category(self) -> bool:
        """Whether some rule applies only to certain categories."""
        return any(rule["applies_to"] for rule in self.stored)

    def checks_for(self, category: str) -> tuple[Check, ...]:
        """The checks that the rules add to a case of this category."""
        if category not in self._checks:
            self._checks[category] = tuple(
                Check(kind, expected, field, rule)
                for stored, rule in zip(self.stored, self._rules, strict=True)
                if not stored["applies_to"] or category.casefold() in stored["applies_to"]
                for kind, expected, field in stored["checks"]
            )
        return self._checks[category]
