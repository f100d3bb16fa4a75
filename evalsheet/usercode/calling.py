"""How a user's function is called: what it takes, and how its result or its error becomes text.

A `python:` model's process loads this file by its path, so it imports no other file of ours.
"""

import dataclasses
import datetime
import enum
import inspect
import json
import math
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

MESSAGES_FIRST = "(messages first)"  # among the keywords, if that is its first parameter's name
_WRITTEN_AS_TEXT = (("decimal", "Decimal"), ("uuid", "UUID"), ("pathlib", "PurePath"))


def keywords(function: Callable[..., Any]) -> dict[str, bool]:
    """The parameters after the prompt, and whether each is required."""
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # it would evaluate names that only a type checker imports
        import annotationlib

        options["annotation_format"] = annotationlib.Format.STRING
    try:
        signature = inspect.signature(function, **options)
    except ValueError:  # some functions that are written in C have none
        return {}
    try:
        first = signature.bind_partial("prompt").arguments
    except TypeError:
        raise TypeError("the function must take the prompt as its first argument") from None
    return {
        name: parameter.default is parameter.empty
        for name, parameter in signature.parameters.items()
        if name not in first
        and parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    } | ({MESSAGES_FIRST: False} if "messages" in first else {})


def _is_instance(value: object, module: str, name: str) -> bool:
    """Like `isinstance`, but imports nothing: a module that is not loaded has no instances."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _as_json(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _as_json(value.value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"the function returned {value}, which JSON cannot hold. Return None")
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {_as_json(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, set | frozenset):  # sorted, so that the same answer gives the same bytes
        return sorted(map(_as_json, value), key=json.dumps)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: _as_json(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if any(_is_instance(value, *kind) for kind in _WRITTEN_AS_TEXT):
        return str(value)
    if _is_instance(value, "pydantic.main", "BaseModel") and hasattr(value, "model_dump"):
        return _sets_sorted(value.model_dump(mode="json"), value.model_dump())
    if any(_is_instance(value, name, "BaseModel") for name in ("pydantic.main", "pydantic.v1")):
        return _as_json(value.dict())
    if any(_is_instance(value, "numpy", name) for name in ("ndarray", "generic")):
        is_nanoseconds = value.dtype.name == "datetime64[ns]"  # `tolist` would give an integer
        return _as_json((value.astype("datetime64[us]") if is_nanoseconds else value).tolist())
    raise _unfit(value)


def _sets_sorted(dumped: Any, original: Any) -> Any:
    """Sorts the sets in Pydantic's output, whose order differs from one process to the next."""
    if isinstance(dumped, list) and isinstance(original, set | frozenset):
        return sorted(dumped, key=json.dumps)
    if isinstance(dumped, list) and isinstance(original, list | tuple):
        pairs = zip(dumped, original, strict=True) if len(dumped) == len(original) else None
        return [_sets_sorted(*pair) for pair in pairs] if pairs else dumped
    if isinstance(dumped, dict) and isinstance(original, dict):
        return {key: _sets_sorted(item, original.get(key)) for key, item in dumped.items()}
    return dumped


def _unfit(value: object) -> TypeError:
    return TypeError(
        "the function must return text, or data such as a dict, a dataclass or a Pydantic model, "
        f"not {type(value).__name__}"
    )


def as_text(value: object) -> str:
    """A function's result as a reply: text as it is, a date as 2026-03-01, other data as JSON."""
    if (data := _as_json(value)) is None:
        raise _unfit(None)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False, allow_nan=False)


def describe(error: BaseException) -> str:
    """An error's type and message, with the last place in its traceback outside evalsheet."""
    frames = traceback.extract_tb(error.__traceback__)
    package = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
    theirs = [frame for frame in frames if not frame.filename.startswith(package)]
    place = (
        f" ({os.path.basename(theirs[-1].filename)}, line {theirs[-1].lineno})" if theirs else ""
    )
    return f"{type(error).__name__}: {error}{place}"
