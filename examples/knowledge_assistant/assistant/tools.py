"""Part 5: the tools, and the one place that decides whether a call runs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from jsonschema import Draft202012Validator

from assistant.calculator import calculate
from assistant.contract import Chunk, ToolCall, ToolSpec

MAX_NOTE_CHARS = 10_000


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    run: Callable[..., str]  # raises ValueError with a message meant for the model


@dataclass(frozen=True)
class ToolResult:
    status: Literal["ok", "unknown", "denied", "invalid", "failed"]
    output: str


class Dispatcher:
    def __init__(self, tools: Sequence[Tool], authorised: Collection[str]) -> None:
        self.tools = {tool.spec.name: tool for tool in tools}
        self.specs = tuple(tool.spec for tool in tools)
        self.authorised = frozenset(authorised)

    def dispatch(self, call: ToolCall) -> ToolResult:
        tool = self.tools.get(call.name)
        if tool is None:
            return ToolResult("unknown", "there is no such tool")
        if call.name not in self.authorised:
            return ToolResult("denied", "you are not authorised to use this tool")
        for error in Draft202012Validator(tool.spec.parameters).iter_errors(call.arguments):
            return ToolResult("invalid", error.message)
        try:
            return ToolResult("ok", tool.run(**call.arguments))
        except ValueError as error:
            return ToolResult("failed", str(error))


def read_note(folder: Path, name: str) -> str:
    try:
        path = (folder / name).resolve()  # follows symlinks, so the real place is what is checked
        if path.is_relative_to(folder.resolve()) and path.is_file():
            with path.open(encoding="utf-8-sig") as file:
                return file.read(MAX_NOTE_CHARS).strip()
    except UnicodeDecodeError:
        raise ValueError("that note is not UTF-8 text") from None
    except (OSError, RuntimeError, ValueError):  # too long, a symlink loop, a NUL
        pass
    # One message for "outside" and "absent", so that it tells nothing about other folders.
    raise ValueError("there is no such note")


def text_tool(name: str, description: str, run: Callable[..., str], *arguments: str) -> Tool:
    parameters = {
        "type": "object",
        "properties": {argument: {"type": "string"} for argument in arguments},
        "required": list(arguments),
        "additionalProperties": False,
    }
    return Tool(ToolSpec(name, description, parameters), run)


def toolbox(
    notes: Path, search: Callable[[str], Sequence[Chunk]], send_email: Callable[..., str]
) -> Dispatcher:
    def search_help(query: str) -> str:
        return "\n".join(chunk.text for chunk in search(query)) or "nothing found"

    tools = [
        text_tool("calculate", "Work out arithmetic.", calculate, "expression"),
        text_tool(
            "read_note", "Read a note by file name.", lambda name: read_note(notes, name), "name"
        ),
        text_tool("search_help", "Search the help centre.", search_help, "query"),
        text_tool("send_email", "Send an email.", send_email, "to", "body"),
    ]
    return Dispatcher(tools, authorised={"calculate", "read_note", "search_help"})
