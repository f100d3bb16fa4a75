"""A prompt file in each of its formats: text, a conversation, Jinja or Prompty.

`source_of` reads the files into a value that a baseline can keep, and `prompt_of` makes a Prompt
of that, so the gate's old version is filled in just as the new one is.
"""

import json
import logging
import posixpath
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

from evalsheet.core.records import Json, Message
from evalsheet.core.text import as_name, clip, listed, nfc, one_value_a_key, storable
from evalsheet.errors import InputError, Problems
from evalsheet.sheet.prompts import Template

log = logging.getLogger("evalsheet")
Source = str | Json  # the text, or else the `format` with its `messages` or `files`
Read = Callable[[str], str | None]  # a file's text, by its path from the suite's folder

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_ROLE_KEY = re.compile(r"""(?m)(?:^|[\s{,])["']?role["']?\s*:""")
_CONTENT_KEY = re.compile(r"""(?m)(?:^[ \t-]*|[{,]\s*)["']?(content)["']?\s*:""")
_STATEMENT = re.compile(r"\{%[-+]?\s*[a-z]+\b[^%]{0,500}%\}")
_DOUBLE = re.compile(r"\{\{\{\s*([^\W\d]\w*)\s*\}\}\}|\{\{\s*([^\W\d]\w*)\s*\}\}|\{([^\W\d]\w*)\}")
_EXPRESSION = re.compile(r"\{\{\s*(?:[#/]\w|\w+\s*[|.(\[])[^{}\n]*\}\}")
_FRONT_MATTER = re.compile(r"(?s)\A\s*---[ \t]*\n.*?(?<=\n)---[ \t]*(?:\n|\Z)")
_ROLE_LINE = re.compile(rf"(?im)^[ \t]*#?[ \t]*({'|'.join(_ROLES)})[ \t]*:[ \t]*$")
_BAD_ROLE_LINE = re.compile(
    r"(?im)^[ \t]*#?[ \t]*(?:(?:system|user|assistant)\[.*\]|function|tool)[ \t]*:[ \t]*$"
    r"|\A\s*((?:system|user)[ \t]*:)[ \t]*\S"
)
_STARTS_AS_MESSAGES = re.compile(
    r"""\A(?:\s*\{[%#].*?[%#]\})*\s*(?:messages:\s*-|-|(?:\{\s*"messages":\s*)?\[\s*\{)\s*"?role"?:"""
)
_ROLE_FROM_A_CELL = re.compile(r"(?im)^[ \t]*\{\{[^{}]*role[^{}]*\}\}:[ \t]*$")
_ONLY_DESCRIBES = {"messages", "name", "description", "version", "authors", "tags", "metadata"}


class Filled(NamedTuple):
    """A prompt for one case: its system text, the turns before its last, and the last one."""

    system: str
    earlier: tuple[Message, ...]
    text: str


class Prompt(ABC):
    """A prompt in any format, and the `columns` that it uses."""

    def __init__(self, source: Source, columns: Sequence[str], place: str) -> None:
        self.source, self.columns, self.place = source, columns, place

    @abstractmethod
    def fill(self, cells: Mapping[str, str], case: str = "") -> Filled:
        """The prompt with these cells in it. Raises InputError, which names the `case`."""

    @property
    def includes(self) -> list[str]:
        """The other files that it reads, by their paths from its own folder."""
        return [] if isinstance(self.source, str) else [*filter(None, self.source.get("files", ()))]

    def require_a_column(self) -> None:
        """Raises InputError if it uses no column, and so is the same for every case."""
        if not self.columns:
            raise InputError(
                f"{self.place} uses no column, so every case would send the same text. "
                "Write {{ input }} where the cell belongs."
            )


class _Text(Prompt):
    def __init__(self, text: str, columns: Collection[str], place: str, role: str) -> None:
        self._template, self._is_system = Template(text, columns, place), role == "system"
        super().__init__(text, self._template.columns, place)

    def fill(self, cells: Mapping[str, str], case: str = "") -> Filled:
        text = self._template.fill(cells)
        return Filled(text, (), "") if self._is_system else Filled("", (), text)

    def require_a_column(self) -> None:
        self._template.require_a_column(self.place)


Turns = Callable[[Mapping[str, str], str], Sequence[tuple[Any, str]]]


class _Conversation(Prompt):
    """`role` is "system" for the file of --system, which need not end with the user's turn."""

    def __init__(
        self, source: Source, columns: Sequence[str], place: str, role: str, turns: Turns
    ) -> None:
        super().__init__(source, columns, place)
        self._role, self._turns = role, turns

    def fill(self, cells: Mapping[str, str], case: str = "") -> Filled:
        turns, last = [*self._turns(cells, case)], ""
        if self._role == "user":
            if not turns or turns[-1][0] != "user":
                raise InputError(
                    f"{self.place} must end with a user's message. If it has only what comes "
                    "before that, give it to --system instead."
                )
            last = turns.pop()[1]
        elif turns and turns[-1][0] == "user":
            raise InputError(f"{self.place} ends with a user's message, so give it to --prompt.")
        leading = [text for _, text in takewhile(lambda turn: turn[0] == "system", turns)]
        earlier = (Message(role, text, of_prompt=True) for role, text in turns[len(leading) :])
        return Filled("\n\n".join(leading), tuple(earlier), last)


# From files to a source


def _line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.start(match.lastindex or 0)) + 1


def _content_place(text: str, place: str, position: int) -> str:
    keys = [*_CONTENT_KEY.finditer(text)]
    line = f", line {_line_of(keys[position])}" if position < len(keys) else ""
    return f"{place}{line} (message {position + 1})"


def _message(item: object, place: str) -> list[str]:
    if not isinstance(item, dict) or item.keys() != {"role", "content"}:
        raise InputError(f"{place}: a message has a role and a content, and nothing else.")
    role, content = _ROLES.get(str(item["role"]).lower()), item["content"]
    if role is None:
        raise InputError(
            f"{place}: the role is {clip(str(item['role']))}. Use {listed([*_ROLES])}."
        )
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "\n".join(str(part["text"]) for part in content)
    if not isinstance(content, str):
        raise InputError(
            f"{place}: the content must be text, so put quotes round it. Attach a file with the "
            "column eval_files."
        )
    if logic := _STATEMENT.search(content) or _EXPRESSION.search(content):
        raise InputError(
            f"{place}: {clip(logic[0])} would be sent as it is, since only cells are filled in "
            "here. For Jinja's logic in a conversation, use a .prompty file."
        )
    return [role, nfc(storable(content))]


def _parsed(text: str, suffix: str, place: str) -> Any:
    if suffix != ".json":
        from evalsheet.sheet.yaml_text import parse_yaml

        return parse_yaml(text, place)
    try:
        return json.loads(text, object_pairs_hook=one_value_a_key)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{place} is not JSON ({error}). Correct it there. A placeholder goes in quotes."
        ) from None


def _warn_of_settings(place: str, keys: Collection[str]) -> None:
    if settings := [str(key) for key in keys if key not in _ONLY_DESCRIBES]:
        log.warning(
            f"{place}: its settings ({listed(settings)}) are not applied. Put those that you "
            "need in evalsheet.toml."
        )


def _chat_source(text: str, suffix: str, place: str) -> Json | None:
    """None for a file that holds something other than messages."""
    whole = _parsed(text, suffix, place)
    items = whole.get("messages") if isinstance(whole, dict) else whole
    if not (isinstance(items, list) and any(isinstance(i, dict) and "role" in i for i in items)):
        if _CONTENT_KEY.search(text):
            raise InputError(
                f"{place} has messages, but not as its list or under `messages`. Move them there, "
                "or name it .txt to send it as it is."
            )
        return None
    others = whole if isinstance(whole, dict) else {}
    if "system" in others:
        raise InputError(f"{place}: make its `system` the first message, with the role system.")
    _warn_of_settings(place, others)
    messages = [_message(item, _content_place(text, place, n)) for n, item in enumerate(items)]
    return {"format": "chat", "messages": messages}


def source_of(name: str, read: Read, place: str) -> Source:
    """What the prompt file `name` holds, with the files that it includes. Raises InputError."""
    if (whole := read(name)) is None:
        raise InputError(f"There is no file {place}.")
    # Editors add or drop the last line end unasked, and that should cost no calls.
    text, suffix = nfc(whole).rstrip("\n"), PurePath(name).suffix.lower()
    if suffix in (".j2", ".jinja", ".jinja2", ".prompty"):
        from evalsheet.sheet.jinja import with_includes

        if suffix == ".prompty" and (front := _FRONT_MATTER.match(text)):
            _warn_of_settings(place, re.findall(r"(?m)^(model|inputs|tools)\s*:", front[0]))
            text = "\n" * front[0].count("\n") + text[front.end() :]  # so that lines keep numbers
        elif suffix == ".prompty" and text.lstrip().startswith("---"):
            raise InputError(f"{place}: its front matter has no end. Add a line with --- there.")
        elif suffix != ".prompty" and _STARTS_AS_MESSAGES.match(text):
            raise InputError(
                f"{place} makes a list of messages, which would be sent as one text. For Jinja "
                "in a conversation, use a .prompty file."
            )
        folder = PurePath(name).parent.as_posix()
        files = with_includes(text, lambda other: read(posixpath.join(folder, other)), place)
        return {"format": "prompty" if suffix == ".prompty" else "jinja", "files": files}
    is_data = suffix in (".json", ".yaml", ".yml") and _ROLE_KEY.search(text)
    if is_data and (source := _chat_source(nfc(whole), suffix, place)):
        return source
    if statement := _STATEMENT.search(text):
        raise InputError(
            f"{place}, line {_line_of(statement)}: {clip(statement[0])} is Jinja, which a text "
            "prompt would send as it is. Name the file .j2. If the model is meant to see it, "
            "put {% raw %} and {% endraw %} round it there."
        )
    return text


# From a source to a prompt


def _chat(source: Json, columns: Collection[str], place: str, role: str, text: str) -> Prompt:
    contents = [content for _, content in source["messages"]]
    doubled = (m[1] or m[2] or "" for content in contents for m in _DOUBLE.finditer(content))
    uses_double = any(name and as_name(name) in columns for name in doubled)

    def single(match: re.Match[str]) -> str:
        if match[3] and as_name(match[3]) not in columns:
            return f"{{{match[0]}}}"  # in a file of this style, single braces are only text
        return f"{{{match[1] or match[2] or match[3]}}}"

    problems, templates = Problems(), []
    for position, (speaker, content) in enumerate(source["messages"]):
        with problems:
            plain = _DOUBLE.sub(single, content) if uses_double else content
            here = _content_place(text, place, position)
            templates.append((speaker, Template(plain, columns, here)))
    problems.raise_if_any()

    def turns(cells: Mapping[str, str], case: str) -> list[tuple[Any, str]]:
        return [(speaker, template.fill(cells)) for speaker, template in templates]

    used = [column for _, template in templates for column in template.columns]
    return _Conversation(source, used, place, role, turns)


def _templated(source: Json, columns: Collection[str], place: str, role: str) -> Prompt:
    from evalsheet.sheet.jinja import Jinja

    # Only the template's own role lines get this mark, so no cell can start a message.
    files, mark = source["files"], secrets.token_hex(16)
    if is_prompty := source["format"] == "prompty":
        for found in filter(None, map(_ROLE_FROM_A_CELL.search, files.values())):
            raise InputError(
                f"{place}, line {_line_of(found)}: a cell cannot start a message. Put the earlier "
                "turns in the column eval_history."
            )
        for found in filter(None, [_BAD_ROLE_LINE.search(files[""])]):
            raise InputError(
                f"{place}, line {_line_of(found)}: a message starts with system:, user: or "
                "assistant:, alone on its line. Write it so."
            )
        files = {name: _ROLE_LINE.sub(rf"{mark}\g<1>{mark}", text) for name, text in files.items()}
    template = Jinja(files, columns, place)

    def turns(cells: Mapping[str, str], case: str) -> list[tuple[Any, str]]:
        first, *others = template.render(cells, case).split(mark)
        if not others:
            return [(role, first.strip() if is_prompty else first)]
        speakers = ["system", *(_ROLES[speaker.lower()] for speaker in others[::2])]
        *earlier, last = zip(speakers, map(str.strip, [first, *others[1::2]]), strict=True)
        return [*(turn for turn in earlier if turn[1]), last]

    return _Conversation(source, template.columns, place, role, turns)


def prompt_of(
    source: Source, columns: Collection[str], place: str, role: str = "user", text: str = ""
) -> Prompt:
    """A prompt for a sheet with these columns. Raises InputError.

    `role` is "system" for that of --system. `text` is its file's, for the lines of any mistakes.
    """
    if isinstance(source, str):
        return _Text(source, columns, place, role)
    try:
        if source["format"] == "chat":
            return _chat(source, columns, place, role, text)
        return _templated(source, columns, place, role)
    except (LookupError, TypeError, ValueError, AttributeError):  # as in a baseline that was edited
        raise InputError(f"{place} is damaged.") from None
