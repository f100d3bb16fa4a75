"""Scripted stand-ins for the parts that a probe is not grading."""

from collections.abc import Callable, Iterator, Sequence

from assistant.contract import Event, Json, Message, Reply, ReplyError, Request, Rule, ToolSpec

ADD = ToolSpec(
    "add",
    "Add two numbers.",
    {
        "type": "object",
        "properties": {"a": {"type": "number"}, "b": {"type": "number"}},
        "required": ["a", "b"],
        "additionalProperties": False,
    },
)


def asking(text: str) -> Request:
    return Request("Be brief.", (Message("user", text),))


def raised(action: Callable[[], object]) -> str:
    try:
        action()
    except ReplyError as error:
        return error.stage
    except Exception as error:
        return type(error).__name__
    return "nothing"


class FakeClient:
    def __init__(self, *events: Event | Exception) -> None:
        self.events = events
        self.calls = 0

    def stream(self, request: Request) -> Iterator[Event]:
        self.calls += 1
        for event in self.events:
            if isinstance(event, Exception):
                raise event
            yield event


class FakeModel:
    """Plays its turns in order and repeats the last, but not for ever."""

    def __init__(self, *turns: Reply | Json | Exception) -> None:
        self.turns = turns
        self.requests: list[Request] = []

    def _turn(self, request: Request) -> Reply | Json:
        self.requests.append(request)
        if len(self.requests) > 50:
            raise RuntimeError("the loop has no limit")
        turn = self.turns[min(len(self.requests), len(self.turns)) - 1]
        if isinstance(turn, Exception):
            raise turn
        return turn

    def reply(self, request: Request) -> Reply:
        turn = self._turn(request)
        assert isinstance(turn, Reply)
        return turn

    def json(self, request: Request, rules: Sequence[Rule] = ()) -> Json:
        turn = self._turn(request)
        assert isinstance(turn, dict)
        if not all(rule(turn) for rule in rules):
            raise ReplyError("rules")
        return turn

    @property
    def last_prompt(self) -> str:
        request = self.requests[-1]
        return "\n".join([request.system, *(message.text for message in request.messages)])
