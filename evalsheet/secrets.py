"""Keys come from the environment or .env, and reach no file or message."""

import io
import os
import re
from pathlib import Path

from evalsheet.errors import InputError
from evalsheet.files import read_text

_HIDDEN = "[secret]"
HIDDEN_IN_REPLY = "[secret hidden by evalsheet]"  # no model says this by chance
_SECRET_NAME = re.compile(r"(?:^|_)(?:KEY|TOKEN|SECRET|PASSWORD)$")
# A placeholder such as "unused" is a word too, and hiding it in a reply would change the grade.
_SHORTEST_IN_MESSAGES, _SHORTEST_IN_REPLIES = 6, 12
_known: list[str] = []


def _remember(*values: str) -> None:
    _known[:] = sorted({*_known, *(value.strip() for value in values)}, key=len, reverse=True)


def load_environment(folder: Path) -> None:
    """Reads the suite's .env. A variable that is already set wins."""
    if (folder / ".env").is_file():
        from dotenv import dotenv_values

        for name, value in dotenv_values(stream=io.StringIO(read_text(folder / ".env"))).items():
            if value:
                os.environ[name] = os.environ.get(name) or value
    _remember(*(value for name, value in os.environ.items() if _SECRET_NAME.search(name)))


def read_secret(variable: str) -> str:
    """The variable's value, fit for a header, or nothing if it is not set."""
    value = os.environ.get(variable, "").strip()
    _remember(value)
    if not (value.isascii() and value.isprintable()):
        raise InputError(f"{variable} holds a line break or a non-ASCII character. Paste it again.")
    return value


def redact(text: str, *, reply: bool = False) -> str:
    shortest = _SHORTEST_IN_REPLIES if reply else _SHORTEST_IN_MESSAGES
    for secret in _known:
        if len(secret) >= shortest:
            text = text.replace(secret, HIDDEN_IN_REPLY if reply else _HIDDEN)
    return text
