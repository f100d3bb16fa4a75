"""The `json_schema` check. It fetches nothing, and its patterns run under the regex timeout."""

import json
import logging
from functools import lru_cache
from typing import Any

from evalsheet.checks.registry import Context, Traits, built_in
from evalsheet.checks.schema_formats import format_checker
from evalsheet.checks.schema_keywords import with_our_keywords
from evalsheet.checks.schema_mistakes import check_parts, imply_types
from evalsheet.checks.structure import expected_json, reply_json
from evalsheet.text import clip, json_line
from evalsheet.types import Json, Verdict

log = logging.getLogger("evalsheet")


@lru_cache(maxsize=256)
def _validator(text: str, *, as_meant: bool = True) -> Any:
    import jsonschema
    import referencing.jsonschema
    from jsonschema_specifications import REGISTRY

    schema = expected_json(text)
    if not isinstance(schema, dict | bool):
        raise ValueError('a schema is an object, such as {"type": "object"}')
    try:
        draft: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        draft.check_schema(schema, format_checker=None)
        dialect = referencing.jsonschema.specification_with(draft.META_SCHEMA["$schema"])
        resource = dialect.create_resource(schema)
        ours = with_our_keywords(draft)
        stated = set(schema) if isinstance(schema, dict) else set()
        resolver, formats = REGISTRY.resolver_with_root(resource), format_checker()
        check_parts(resource, resolver, ours, text)
        if isinstance(schema, dict) and schema.get("format") not in formats.checkers:
            stated.discard("format")
        if schema not in ({}, True, False) and not stated & ours.VALIDATORS.keys():
            raise ValueError("it has no keyword that is checked, so any JSON would pass; use json")
        if as_meant:
            imply_types(schema, resolver, set())
        validator = ours(schema, registry=referencing.Registry(), format_checker=formats)
        validator.is_valid(None)
    except jsonschema.SchemaError as error:
        raise ValueError(f"at {error.json_path}, {clip(error.message, 160)}") from None
    except (RecursionError, TypeError, AttributeError):
        raise ValueError("it refers to itself without end, or its $schema is not a URL") from None
    return validator


def _first_error(validator: Any, value: object) -> str:
    errors = ((error.json_path, error.message) for error in validator.iter_errors(value))
    first = min(errors, default=None)
    return f"at {first[0]}: {clip(first[1], 160)}" if first else ""


@lru_cache(maxsize=256)
def _tool_validator(name: str, text: str) -> Any:
    """A tool's schema is written for a provider, so it may check nothing, or be in a dialect."""
    import jsonschema
    import referencing

    schema = json.loads(text, object_hook=_with_null_if_nullable)
    try:
        draft: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        draft.check_schema(schema, format_checker=None)
    except (jsonschema.SchemaError, TypeError, AttributeError):
        log.warning(f"--tools: {name} has no valid JSON Schema, so its arguments are not checked.")
        draft, schema = jsonschema.Draft202012Validator, {}
    return with_our_keywords(draft)(schema, registry=referencing.Registry())


def _with_null_if_nullable(part: Json) -> Json:
    """OpenAPI's way to allow null, which providers accept."""
    if part.get("nullable") is True and isinstance(part.get("type"), str):
        return part | {"type": sorted({part["type"], "null"})}
    return part


def argument_error(name: str, schema: Json, arguments: Json) -> str:
    """The first way in which a call breaks its tool's schema, if it does."""
    return _first_error(_tool_validator(name, json_line(schema)), arguments)


def _may_fit(ctx: Context) -> bool:
    """A reply of a type that the schema says nothing about passes neither way."""
    return not _first_error(_validator(ctx.expected, as_meant=False), reply_json(ctx.actual))


@built_in("json_schema", Traits("schema", json_field=True), _validator, _may_fit)
def json_schema(ctx: Context) -> Verdict:
    error = _first_error(_validator(ctx.expected), reply_json(ctx.actual))
    return Verdict(not error, error)
