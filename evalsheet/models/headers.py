"""`--header`: lines whose secrets come from the environment."""

import os
import re
from collections.abc import Sequence

from evalsheet.core.secrets import read_secret
from evalsheet.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_CARRIES_SECRET = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)
_ONLY_AUTHENTICATES = re.compile(
    r"(?i)(?:.*[-_])?(?:auth|authorization|token|secret|password"
    r"|(?:access|api|auth|gateway|secret|subscription)[-_]?key)|(?:x-)?key"
)
_OF_THE_MESSAGE = ("content-length", "transfer-encoding")


def shapes_reply(line: str) -> bool:
    """Whether a header may choose a route or a model, as any may that does not only sign in."""
    return not _ONLY_AUTHENTICATES.fullmatch(line.partition(":")[0].strip())


def shaping_values(lines: Sequence[str]) -> list[str]:
    """The headers that shape replies, to be hashed. A variable that is not set counts as blank."""
    shaping = (line.strip() for line in lines if shapes_reply(line))
    return sorted(_VARIABLE.sub(lambda m: os.environ.get(m[1] or m[2], ""), s) for s in shaping)


def _variable(match: re.Match[str]) -> str:
    if not (value := read_secret(name := match[1] or match[2])):
        raise InputError(f"--header uses {name}, which is not set. Set it, or put it in .env.")
    return value


def parse_headers(lines: Sequence[str]) -> dict[str, str]:
    """The headers by lower-case name, with their variables not filled in. Raises InputError."""
    found = {}
    for line in lines:
        match = re.fullmatch(r"\s*([A-Za-z0-9_-]+)\s*:([ -~]+)", line)
        if not match:
            raise InputError("--header must be one line of ASCII, as 'X-Api-Key: ${MY_KEY}'.")
        if match[1].lower() in _OF_THE_MESSAGE:
            raise InputError(f"--header {match[1]}: it is set for each request. Remove it.")
        if _CARRIES_SECRET.search(match[1]) and not _VARIABLE.search(match[2]):
            raise InputError(
                f"--header {match[1]}: take the secret from the environment. "
                f"Write '{match[1]}: ${{MY_KEY}}', in single quotes so that the shell leaves it."
            )
        found[match[1].lower()] = match[2].strip()
    return found


def filled_headers(lines: Sequence[str]) -> dict[str, str]:
    """The headers as they are sent. Raises InputError if a variable is not set."""
    return {name: _VARIABLE.sub(_variable, text) for name, text in parse_headers(lines).items()}
