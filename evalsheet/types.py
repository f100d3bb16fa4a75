"""The records that every other module passes around."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    import pandas

Json = dict[str, Any]
Status = Literal["pass", "fail", "error", "skip"]
# "mimicked" is complete too: the text has the look of tool calls, and the API reported none.
Ending = Literal["complete", "cut_off", "refused", "mimicked"]


@dataclass(frozen=True, slots=True, order=True)
class Check:
    """One assertion of a case, as the sheet states it."""

    kind: str
    expected: str
    field: str = ""


@dataclass(frozen=True, slots=True)
class Case:
    id: str
    row: int
    input: str
    checks: tuple[Check, ...]
    category: str
    critical: bool
    points: float
    skip: str
    cells: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Request:
    prompt: str
    system: str = ""
    max_tokens: int = 1024
    temperature: float | None = None
    schema: Json | None = None
    tools: Sequence[Json] = ()
    repeat: int = 0
    # Only the cells that this model takes apart from the prompt. Never an expected value.
    cells: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts. `input` includes the two cache counts, and `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    text: str  # the final answer, which is what gets graded
    raw: str = ""  # all that the model wrote, when that is more than `text`
    ending: Ending = "complete"
    usage: Usage | None = None
    seconds: float = 0.0
    cost: float | None = None  # USD paid in this run; None is unknown
    cached: bool = False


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


@dataclass(frozen=True)
class Run:
    """The two tracked files, as `results` and `summary`, and what making them took."""

    results: Sequence[Result]
    summary: Json
    spend: Json = field(default_factory=dict)

    def to_dataframe(self) -> "pandas.DataFrame":
        """One row a case, with the columns of results.csv."""
        import pandas

        names = Result.__slots__
        rows = [[getattr(result, name) for name in names] for result in self.results]
        return pandas.DataFrame(rows, columns=list(names)).astype({"judge_score": "Int64"})
