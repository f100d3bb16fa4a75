"""Paths into a logged record, and its list of messages as a history, a question and a reply."""

import ast
import json
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evalsheet.core.text import Written, as_name, digest, json_line, nfc, storable

key_name = lru_cache(maxsize=4096)(as_name)  # a log repeats its keys on every line
_INDEX = re.compile(r"-?[0-9]{1,9}")
_JSON_START = re.compile(r"""\s*+(?:\[\s*+[\[{"']|\{\s*+["']|\[-?[0-9])""")

_ROLES = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "bot", "model", "agent"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "function_call", "observation", "ipython"), "tool"),
}
_ROLE_KEYS = ("role", "from", "speaker", "type")
_CONTENT_KEYS = ("content", "value", "text", "parts", "tool_calls", "function_call")
_SYSTEM_KEYS = ("system", "systemInstruction", "system_instruction")
_TEXT_BLOCK = re.compile(r"(?:input_|output_)?text|refusal")
_THINKING_BLOCK = re.compile(r"(?:redacted_)?thinking|reasoning")
_TOOL_BLOCK = re.compile(
    r"\w*(?:tool_use|tool_result|_call(?:_output|_response)?)|function_?(?:[Cc]all|[Rr]esponse)"
)
# Bare strings are turns only under one of these names. Any other list of them is just data.
_LIST_OF_TURNS = re.compile(r"(?:\w+_)?(?:turns|messages|conversations?|dialog(?:ue)?|chat)")
_OPENING = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from)["']\s*:""")
_LABELLED = re.compile(r"\s*(\w+): ?(.*)", re.DOTALL)

Turn = tuple[str, str]  # role and text


# Paths into a record, such as `answers.0.text` or `messages[-1].content`


@lru_cache(maxsize=256)
def steps(path: str) -> tuple[str, ...]:
    """The keys and indexes that a path is made of."""
    return tuple(re.sub(r"\[(-?\d+)\]", r".\1", path).removeprefix(".").split("."))


def find(value: Any, path: str) -> list[Any]:
    """The part at the path, in a list that is empty if there is none."""
    if isinstance(value, dict) and path in value:  # a name may itself hold a dot
        return [value[path]]
    route = steps(path)
    while route:
        key, route = _first_key(value := unpacked(value), route)
        if key is None:
            return []
        value = value[key]
    return [value]


def without(value: Any, route: tuple[str, ...]) -> Any:
    """A copy that lacks the part at the end of the route."""
    whole = unpacked(value)
    key, rest = _first_key(whole, route)
    if key is None:
        return value
    copy = whole.copy()
    if rest:
        copy[key] = without(whole[key], rest)
    else:
        del copy[key]
    return copy


def unpacked(value: Any) -> Any:
    """The list or object in a cell, as JSON or pandas writes it. Any other value is unchanged."""
    if isinstance(value, str) and value.startswith(('"[', '"{')):  # encoded twice
        with suppress(ValueError):
            if not isinstance(inner := unpacked(json.loads(value)), str):
                return inner
    if isinstance(value, str) and _JSON_START.match(value):
        with suppress(ValueError, RecursionError):
            return json.loads(value, parse_float=Written)
        unreadable = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            # Python would join NumPy's ['a' 'b'] into one string.
            if "{" in value[:10] or not re.search(r"""["']\s+["']""", value):
                return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


def _first_key(value: Any, route: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """The longest key that the route starts with, since a key may hold dots, and the rest."""
    for end in range(len(route), 0, -1):
        if (key := _key(value, ".".join(route[:end]))) is not None:
            return key, route[end:]
    return None, ()


def _key(value: Any, step: str) -> Any:
    """The key or index that the step names, or None."""
    if isinstance(value, dict):
        return step if step in value else next((k for k in value if key_name(k) == step), None)
    if isinstance(value, list) and _INDEX.fullmatch(step) and -len(value) <= int(step) < len(value):
        return int(step)
    return None


# Messages


@dataclass(frozen=True)
class Conversation:
    """A logged list of messages, as the history, the last question and the reply to it."""

    history: tuple[Turn, ...]
    input: str  # the user's last message; blank if there is none, or it has no text
    reply: str  # the assistant's last text after that
    system: str
    attachments: tuple[str, ...]  # a digest of each image or file up to the input
    used_tools: bool
    has_unknown: bool  # a message with no content, or in a role that we do not know
    roles_assumed: bool


def read_conversation(value: Any, path: str) -> Conversation | None:
    """The conversation in a value found at that path, or None if it is no list of messages."""
    if not (messages := _listed_messages(value, path)):
        return None
    turns: list[Turn] = []
    attachments: list[str] = []
    asked, reply = -1, ""
    for role, blocks in messages:
        role, text = role or "user", _text(blocks)
        attached = [mark for kind, mark in blocks if kind == "attachment"]
        if role == "user" and (text or attached):  # Anthropic gives tool results this role too
            asked, reply = len(turns), ""
            attachments += attached
            turns.append((role, text))
        elif role == "assistant" and text:
            reply = text
            if turns and turns[-1][0] == role:  # the parts of one reply, around its tool calls
                text = turns.pop()[1] + "\n\n" + text
            turns.append((role, text))
    systems = (_text(blocks) for role, blocks in messages if role == "system")
    return Conversation(
        history=tuple(turn for turn in turns[: max(asked, 0)] if turn[1]),
        input=turns[asked][1] if asked >= 0 else "",
        reply=reply,
        system="\n\n".join(filter(None, systems)),
        attachments=tuple(attachments),
        used_tools=any(role == "tool" or ("tool", "") in blocks for role, blocks in messages),
        has_unknown=any(role == "unknown" for role, _ in messages),
        roles_assumed=sum(not role for role, _ in messages) > 1,
    )


def history_cell(history: tuple[Turn, ...]) -> str:
    """The turns as `User:` and `Assistant:` lines, or as JSON if those would read back wrong."""
    if any(re.search(r"(?im)^\s*(?:user|assistant|system)\s*:", text) for _, text in history):
        return json_line([{"role": role, "content": text} for role, text in history])
    return "\n".join(f"{role.title()}: {text}" for role, text in history)


def is_message(value: Any) -> bool:
    """Whether the value is a message, with a role that we know and some content."""
    if not isinstance(value, dict) or not _role(value):
        return False
    return not value.keys().isdisjoint(_CONTENT_KEYS)


def is_reply(value: Any) -> bool:
    """Whether the value is a message from the assistant."""
    return is_message(value) and _role(value) == "assistant"


def is_broken(text: str) -> bool:
    """Whether the text starts as a list of messages, and is not one. Exports cut long cells."""
    return bool(_OPENING.match(text)) and unpacked(text) is text


def text_of(value: Any) -> str | None:
    """The text of one message, or of a list of content blocks. None for any other value."""
    blocks = []
    if is_message(value):
        blocks = _content(value)
    elif isinstance(value, list) and all(isinstance(b, dict) and "type" in b for b in value):
        blocks = _blocks(value)
    return None if any(kind == "attachment" for kind, _ in blocks) else _text(blocks) or None


def messages_key(value: Any) -> str:
    """The key under which a whole request has its messages. Blank for any other value."""
    keys = ("messages", "contents") if isinstance(value, dict) else ()
    return next((key for key in keys if isinstance(unpacked(value.get(key)), list)), "")


def logged_reply(value: Any) -> str:
    """The text of a reply that was logged apart from the messages."""
    whole = unpacked(value)
    if isinstance(whole, dict):
        [whole] = find(whole, "choices.0.message") or [whole]
    if isinstance(whole, list) and whole and is_reply(whole[-1]):
        whole = whole[-1]
    return text_of(whole) or str(value)


def _listed_messages(value: Any, path: str) -> list[tuple[str, list[Turn]]]:
    value, system = unpacked(value), None
    if key := messages_key(value):
        system = next((value[name] for name in _SYSTEM_KEYS if name in value), None)
        system = system.get("parts", system) if isinstance(system, dict) else system
        value, path = unpacked(value[key]), "messages"
    elif is_message(value) and "role" in value:
        value = [value]
    if not isinstance(value, list):
        return []
    named_as_turns = bool(_LIST_OF_TURNS.fullmatch(steps(path)[-1]))
    messages = [_messages(item, named_as_turns) for item in value]
    if any(map(is_message, value)):  # as raw JSON, the list would show the model the reply
        messages = [some or [("unknown", [])] for some in messages]
    if not all(messages) or not (messages or named_as_turns):
        return []
    return [("system", _blocks(system)), *(message for some in messages for message in some)]


def _messages(item: Any, named_as_turns: bool) -> list[tuple[str, list[Turn]]]:
    """The messages that one item of the list stands for; none if it is not a turn."""
    if is_message(item):
        return [(_role(item), _content(item))]
    if isinstance(item, dict) and "type" in item:  # the Responses API lists these beside messages
        kind, _ = block = _block(item)
        return [("assistant", [block])] if kind in ("tool", "thinking") else []
    if isinstance(item, dict):  # {"user": …, "assistant": …}
        said = {_ROLES[key.lower()]: text for key, text in item.items() if key.lower() in _ROLES}
        is_turn = named_as_turns or {"user", "assistant"} <= said.keys()
        order = ("system", "user", "tool", "assistant") if is_turn else ()
        return [(role, _blocks(said[role])) for role in order if role in said]
    if named_as_turns and isinstance(item, str):
        label = _LABELLED.fullmatch(item)
        role = _ROLES.get(label[1].lower(), "") if label else ""
        return [(role, _blocks(label[2] if label and role else item))]
    if named_as_turns and isinstance(item, list) and len(item) == 2:
        if isinstance(item[0], str) and item[0] in _ROLES:  # ["user", "Hello"]
            return [(_ROLES[item[0]], _blocks(item[1]))]
        return [("user", _blocks(item[0])), ("assistant", _blocks(item[1]))]
    return []


def _role(message: dict[str, Any]) -> str:
    for key in _ROLE_KEYS:
        if isinstance(name := message.get(key), str):
            return _ROLES.get(name.strip().lower(), "")
    return "user" if message.keys() == {"parts"} else ""  # Gemini's default


def _content(message: dict[str, Any]) -> list[Turn]:
    content = next((message[key] for key in _CONTENT_KEYS[:4] if key in message), None)
    called = message.get("tool_calls") or message.get("function_call")
    return _blocks(content) + [("tool", "")] * bool(called)


def _blocks(content: Any) -> list[Turn]:
    return [_block(block) for block in (content if isinstance(content, list) else [content])]


def _block(block: Any) -> Turn:
    """What a piece of content is (text, tool, thinking or attachment), and its text or digest."""
    if isinstance(block, str):
        return "text", block
    if not isinstance(block, dict):
        return "text", "" if block is None else json_line(block)
    kind = str(block.get("type") or next(iter(block), ""))
    text = block.get("text", block.get("refusal", block.get("content")))
    if block.get("thought") is True:
        return "thinking", ""
    if _TEXT_BLOCK.fullmatch(kind) and isinstance(text, str):
        return "text", text
    if _THINKING_BLOCK.fullmatch(kind):
        return "thinking", ""
    return ("tool", "") if _TOOL_BLOCK.fullmatch(kind) else ("attachment", digest(block))


def _text(blocks: list[Turn]) -> str:
    texts = (text for kind, text in blocks if kind == "text" and text.strip())
    return nfc(storable("\n\n".join(texts))).strip()
