"""What a model is given beside the cases: the prompt templates and the tool definitions."""

import logging
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from evalsheet.core.files import read_text, shown
from evalsheet.core.records import Json
from evalsheet.core.text import as_name, listed, parse_json, suggest
from evalsheet.errors import InputError

log = logging.getLogger("evalsheet")

_BRACES = re.compile(r"\{(\{ *[^\W\d]\w* *\})\}|\{([^{}\n]{1,200})\}")

_TOOL_KEYS = {"type", "name", "description", "parameters", "input_schema", "strict"}
_EXAMPLE = '[{"name": "add", "description": "…", "parameters": {"type": "object"}}]'


def leak(place: str, column: str) -> str:
    """The problem with handing this column to the system under test, if there is one."""
    if not column.startswith("expected"):
        return ""
    return f"{place} names {column}, so the answer key would leak to the model. Remove it."


class Template:
    """A text whose `{column}` is filled in one pass. Every other brace is left alone."""

    def __init__(self, text: str, columns: Collection[str], place: str) -> None:
        self.text = text
        self.columns: list[str] = []  # in order of use; one fewer than `between`
        self.between = [""]
        self._escaped: list[str] = []
        problems, end = [], 0
        for match in _BRACES.finditer(text):
            self.between[-1] += text[end : match.start()]
            end, name = match.end(), as_name(match[2] or "")
            if match[1]:
                self.between[-1] += match[1]
                self._escaped.append(as_name(match[1][1:-1]))
            elif problem := leak(place, name):
                problems.append(problem)
            elif name and name in columns:
                self.columns.append(name)
                self.between.append("")
            elif match[2].isidentifier():
                hint = (
                    suggest(name, columns) or f" The sheet has: {listed([*filter(None, columns)])}."
                )
                problems.append(
                    f"{place}: {match[0]} names no column.{hint} "
                    f"To send the braces as they are, write {{{match[0]}}}."
                )
            else:
                self.between[-1] += match[0]
        self.between[-1] += text[end:]
        if problems:
            raise InputError(*problems)
        for name in self._escaped:
            if name in columns and self.columns:
                log.warning(
                    f"{place}: {{{{{name}}}}} is not filled in. For the cell, write {{{name}}}."
                )
        if re.search(r'\{\{\s*"', text):
            log.warning(f'{place}: {{{{" is sent with both braces. JSON needs no escaping here.')

    def require_a_column(self, place: str) -> None:
        """Raises InputError if it uses no column, and so is the same for every case."""
        if not self.columns:
            name = self._escaped[0] if self._escaped else "input"
            raise InputError(
                f"{place} uses no column, so every case would send the same text. "
                f"Write {{{name}}}, with single braces, where the cell belongs."
            )

    def fill(self, cells: Mapping[str, object], encode: Callable[[object], str] = str) -> str:
        """The text with each column's cell, passed through `encode`, in its place."""
        parts = [self.between[0]]
        for column, text in zip(self.columns, self.between[1:], strict=True):
            parts += (encode(cells[column]), text)
        return "".join(parts)


def read_tools(path: Path) -> list[Json]:
    """The tools in a file written for any provider, as name, description, parameters and strict."""
    try:
        written = parse_json(read_text(path))
    except ValueError as error:
        raise InputError(f"{shown(path)} is not JSON ({error}). Write it as {_EXAMPLE}.") from None
    if not isinstance(written, list) or not written:
        raise InputError(f"{shown(path)} must be a list of tools, as {_EXAMPLE}.")
    tools: dict[str, Json] = {}
    for number, item in enumerate(written, 1):
        tool = item.get("function", item) if isinstance(item, dict) else None
        name = tool.get("name") if isinstance(tool, dict) else None
        if not (tool and isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
            raise InputError(
                f"{shown(path)}, tool {number}: give it a name of letters, digits, _ or -."
            )
        if "parameters" not in tool and re.search(r"_\d{8}$", str(tool.get("type"))):
            raise InputError(
                f"{shown(path)}, tool {name}: it is one of the provider's own tools, which cannot "
                f"be offered. Define a function in its place, as {_EXAMPLE}."
            )
        parameters = tool.get(
            "parameters", tool.get("input_schema", {"type": "object", "properties": {}})
        )
        if name in tools or tool.keys() - _TOOL_KEYS or not isinstance(parameters, dict):
            raise InputError(f"{shown(path)}, tool {name}: define it once, and as {_EXAMPLE}.")
        description = str(tool.get("description", ""))
        tools[name] = {"name": name, "description": description, "parameters": parameters}
        if tool.get("strict", item.get("strict")) is True:  # only when set: it enters the cache key
            tools[name]["strict"] = True
    return list(tools.values())
