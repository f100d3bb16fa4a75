"""Keys come from the environment, and reach no file or message."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace

from evalsheet.core.records import Reply, ToolCall
from evalsheet.errors import InputError

_HIDDEN = "[secret]"
HIDDEN_IN_REPLY = "[secret hidden by evalsheet]"  # no model says this by chance
_SECRET_NAME = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$")
# With the user's name, since a password such as "postgres" is a word of many messages too.
_LOGIN_IN_URL = re.compile(r"://([^\s/:@]*:[^\s/]+)@")
# A placeholder such as "unused" is a word too, and hiding it in a reply would change the grade.
_SHORTEST_IN_MESSAGES, _SHORTEST_IN_REPLIES = 6, 12
# Each value with its variable, longest first. They are kept until the next run starts, because
# a command prints its last error after its run has ended.
_known: list[tuple[str, str]] = []
_logins: set[str] = set()  # hidden in messages only: a reply may say "user:password" by chance


def _remember(variable: str, value: str) -> None:
    escaped = json.dumps(value)[1:-1]
    spellings = {value, escaped, escaped.replace("/", "\\/")}
    found = {*_known, *((spelling, variable) for spelling in spellings)}
    _known[:] = sorted(found, key=lambda secret: (-len(secret[0]), secret[1]))


def forget() -> None:
    """Forgets every secret, as a new run starts."""
    _known.clear()
    _logins.clear()


def find_in_environment() -> None:
    """Notes each variable that is named like a secret, and each login in a URL."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name):
            _remember(name, value.strip())
        _logins.update(_LOGIN_IN_URL.findall(value))


def is_secret(variable: str) -> bool:
    """Whether this variable's value has been noted as a secret."""
    return any(name == variable and value for value, name in _known)


def read_secret(variable: str) -> str:
    """The variable's value, fit for a header, or nothing if it is not set."""
    value = os.environ.get(variable, "").strip()
    _remember(variable, value)
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{variable} holds a line break or a non-ASCII character. Paste it again.")
    return value


def redact(message: str) -> str:
    """The message with every known secret hidden."""
    for value in (*sorted(_logins, key=len, reverse=True), *(value for value, _ in _known)):
        if len(value) >= _SHORTEST_IN_MESSAGES:
            message = message.replace(value, _HIDDEN)
    return message


def holds_a_secret(text: str, others: Iterable[str] = ()) -> bool:
    """Whether the text has one of the run's secrets, or one of these."""
    values = (*(value for value, _ in _known), *others)
    return any(len(value) >= _SHORTEST_IN_REPLIES and value in text for value in values)


def _hidden_in(part: object, secret: str) -> object:
    if isinstance(part, dict):
        return {_hidden_in(k, secret): _hidden_in(value, secret) for k, value in part.items()}
    if isinstance(part, list):
        return [_hidden_in(item, secret) for item in part]
    return str(part).replace(secret, HIDDEN_IN_REPLY) if secret in str(part) else part


def hide_secrets(reply: Reply) -> Reply:
    """The reply as it may be graded, shown and stored."""
    actual = reply.actual
    for value, name in _known:
        if len(value) >= _SHORTEST_IN_REPLIES and value in reply.echo:
            reply = replace(reply, echo="")  # an edited one would be refused
        if len(value) >= _SHORTEST_IN_REPLIES and (value in actual or value in reply.raw):
            calls = reply.tool_calls and tuple(
                ToolCall(str(_hidden_in(call.name, value)), _hidden_in(call.arguments, value))
                for call in reply.tool_calls
            )
            reply = replace(
                reply,
                text=reply.text.replace(value, HIDDEN_IN_REPLY),
                raw=reply.raw.replace(value, HIDDEN_IN_REPLY),
                tool_calls=calls,
                secrets=tuple(dict.fromkeys([*reply.secrets, *[name] * (value in actual)])),
            )
    return reply
