"""The types and errors that the six parts share, so that no part imports another."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal, Protocol

Json = dict[str, Any]


class AssistantError(Exception):
    """Any expected failure. Its message never holds a key or a provider's own text."""


class SettingsError(AssistantError):
    """A setting or a document is wrong."""


class ClientError(AssistantError):
    """The model could not be asked."""


class AuthError(ClientError):
    """The provider refused the key."""


class RateLimitError(ClientError):
    """The provider wants fewer requests, or payment."""


class BadRequestError(ClientError):
    """The provider refused this request; sending it again will not help."""


class UnavailableError(ClientError):
    """The provider is down, unreachable or answering nonsense."""


class TimedOutError(ClientError):
    """The reply took longer than the request allowed."""


class NotRecordedError(ClientError):
    """The recordings hold no reply to this exact request."""


class BudgetError(ClientError):
    """The allowed number of model calls is used up."""


class ReplyError(AssistantError):
    """The model answered, but the answer is unusable. `stage` is the check that failed."""

    def __init__(self, stage: Literal["stream", "stop", "json", "schema", "rules"]) -> None:
        super().__init__(f"the reply failed the {stage} check")
        self.stage = stage


@dataclass(frozen=True)
class ToolSpec:
    name: str
    description: str
    parameters: Json


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: Any  # whatever the model sent; the dispatcher checks it
    id: str = ""


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # the call that a "tool" message answers


@dataclass(frozen=True)
class Request:
    system: str
    messages: tuple[Message, ...]
    max_tokens: int = 200
    schema: Json | None = None
    tools: tuple[ToolSpec, ...] = ()
    timeout: float = 180

    def fingerprint(self) -> str:
        """Equal for two requests exactly when they ask the model the same thing."""
        asked = asdict(self) | {"timeout": None}
        return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()


StopReason = Literal["end", "tools", "length", "refusal", "other"]


@dataclass(frozen=True)
class Stop:
    reason: StopReason


Event = str | ToolCall | Stop


class Client(Protocol):
    def stream(self, request: Request) -> Iterator[Event]:
        """Yield pieces of text and tool calls, then one Stop; or raise a ClientError."""


@dataclass(frozen=True)
class Reply:
    ending: Literal["complete", "empty", "interrupted", "error"]
    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    stop: StopReason | None = None
    error: ClientError | None = None


Rule = Callable[[Json], bool]


class Model(Protocol):
    """A client whose replies have been checked. Both methods raise ReplyError or ClientError."""

    def reply(self, request: Request) -> Reply: ...

    def json(self, request: Request, rules: Sequence[Rule] = ()) -> Json: ...


@dataclass(frozen=True)
class Chunk:
    id: str
    document: str
    text: str
    superseded: bool = False


Mode = Literal["answer", "agent"]
Ask = Callable[[str, Mode], Json]
MAX_QUESTION_CHARS = 1000
