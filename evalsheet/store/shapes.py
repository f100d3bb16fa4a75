"""Checks stored JSON against the shape that its reader declares."""

import json
import re
import sys
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from evalsheet.core.files import require_format

T = TypeVar("T")
_LARGEST = sys.float_info.max  # as a bound, it keeps out NaN and infinity

Count = Annotated[int, Meta(ge=0)]
# In these two a whole number stays an int, so that it is written back as it was read.
Number = int | Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
Amount = Count | Annotated[float, Meta(ge=0, le=_LARGEST)]


def shaped(value: object, shape: type[T]) -> T:
    """The value as that type, less unknown keys. Raises ValueError, naming the key at fault."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        cause = re.sub(r"Object missing required field `(.*?)`", r"'\1' is missing", str(error))
        raise ValueError(cause.replace(" - at `$.", " at `")) from None


def load(text: str, newest: int, place: str) -> dict[str, Any]:
    """A stored JSON object. Raises ValueError, or InputError if its format is past `newest`."""
    try:
        stored = json.loads(text)  # msgspec's parser refuses the NaN that `json` writes
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(stored, dict):
        raise ValueError("it is not a JSON object")
    require_format(stored.get("format"), newest, place)
    return stored
