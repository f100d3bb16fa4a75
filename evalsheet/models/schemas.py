"""Reads `--schema FILE`, and tells which providers can enforce a schema as it is."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalsheet.core.files import read_text
from evalsheet.core.records import Json
from evalsheet.core.text import clip, parse_json
from evalsheet.errors import InputError

_HOLD_NAMED_SCHEMAS = ("properties", "$defs", "definitions")
_HOLD_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")
_ALLOW_KEYS = ("additionalProperties", "patternProperties", "unevaluatedProperties")
_NOTES = {"title", "description", "default", "examples", "$schema", "$id", "$comment"}
# What each provider documents that it enforces. It refuses a request with anything else.
_EVERYWHERE = _NOTES | {
    *("type", "enum", "const", "anyOf", "$ref", "$defs", "definitions", "format", "pattern"),
    *("properties", "required", "additionalProperties", "items", "minItems"),
}
_IN_STRICT_MODE = _EVERYWHERE | {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "maxItems"),
}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LOOKS_AROUND = re.compile(r"\(\?<?[=!]|\\[1-9]")
_MOST_PROPERTIES, _MOST_ENUM_VALUES, _MOST_LEVELS = 5000, 1000, 10


def read_schema(folder: Path, given: str) -> Json | None:
    """The schema of --schema. Raises InputError.

    `given` is a file's name, or the JSON itself, which is how a baseline holds it.
    """
    if not given:
        return None
    import jsonschema

    place = f"--schema {clip(given)}"
    try:
        schema = parse_json(given if given.startswith("{") else read_text(folder / given))
    except ValueError as error:
        raise InputError(f"{place} is not JSON ({error}). Correct it.") from None
    for wrapper in ("json_schema", "schema"):  # as it stands in a request to OpenAI
        schema = schema.get(wrapper, schema) if isinstance(schema, dict) else schema
    if not isinstance(schema, dict) or not schema:
        raise InputError(f'{place} must hold a JSON Schema, such as {{"type": "object"}}.')
    try:
        draft: Any = jsonschema.validators.validator_for(schema)
        draft.check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        problem = f"at {error.json_path}, {clip(error.message, 160)}"
        raise InputError(f"{place} is not a JSON Schema: {problem}.") from None
    return schema


def _parts_below(schema: Json) -> list[object]:
    named = [part for name in _HOLD_NAMED_SCHEMAS for part in schema.get(name, {}).values()]
    held = [schema[name] for name in _HOLD_SCHEMAS if name in schema]
    return named + [part for each in held for part in (each if isinstance(each, list) else [each])]


def parts_of(schema: object) -> Iterator[Json]:
    """The schema and each one inside it. `true` and `false` come as `{}`, which has no type."""
    yield (part := schema if isinstance(schema, dict) else {})
    for below in _parts_below(part):
        yield from parts_of(below)


def _levels(schema: object) -> int:
    part = schema if isinstance(schema, dict) else {}
    return ("properties" in part) + max(map(_levels, _parts_below(part)), default=0)


def _is_a(kind: str, part: Json) -> bool:
    kinds = part.get("type")
    return kind in (kinds if isinstance(kinds, list) else [kinds])


def _is_open(part: Json) -> bool:
    is_object = "properties" in part or _is_a("object", part)
    return is_object and part.get("additionalProperties") is not False


def _is_within(part: Json, keywords: set[str], formats: set[str]) -> bool:
    return (
        part.keys() <= keywords
        and ("format" not in part or part["format"] in formats)
        and not _LOOKS_AROUND.search(part.get("pattern", ""))
        and not _is_open(part)
    )


def _is_strict(part: Json) -> bool:
    if "$ref" in part:
        return len(part) == 1 and part["$ref"].startswith("#")
    return (
        _is_within(part, _IN_STRICT_MODE, _FORMATS)
        and ("type" in part or "anyOf" in part)
        and (not _is_a("array", part) or isinstance(part.get("items"), dict))
        and set(part.get("properties", ())) == set(part.get("required", ()))
    )


def fits_strict_mode(schema: Json) -> bool:
    """Whether OpenAI can enforce it: every object closed, with all its fields required."""
    parts = list(parts_of(schema))
    return (
        schema.get("type") == "object"
        and "anyOf" not in schema
        and all(map(_is_strict, parts))
        and sum(len(part.get("properties", ())) for part in parts) <= _MOST_PROPERTIES
        and sum(len(part.get("enum", ())) for part in parts) <= _MOST_ENUM_VALUES
        and _levels(schema) <= _MOST_LEVELS
    )


def fits_claude(schema: Json) -> bool:
    """Whether Anthropic can enforce it as it is."""
    return all(
        _is_within(part, _EVERYWHERE | {"allOf"}, _FORMATS | {"uri"})
        and part.get("minItems", 0) <= 1
        and not re.search(r"\\[bB]", part.get("pattern", ""))
        and not ("anyOf" in part and "type" in part)
        for part in parts_of(schema)
    )


def wants_other_keys(schema: Json) -> bool:
    """Whether some object is meant to have keys that it does not list, as a map is."""
    return any(
        any(part.get(name, False) is not False for name in _ALLOW_KEYS)
        or (_is_open(part) and not part.get("properties"))
        or (_is_open(part) and not part["properties"].keys() >= set(part.get("required", ())))
        for part in parts_of(schema)
    )
