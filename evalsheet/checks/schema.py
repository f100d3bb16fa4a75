"""The `json_schema` check. It fetches nothing, and its patterns run under the time limit."""

import json
import logging
import math
from collections.abc import Hashable, Iterator
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any

from evalsheet.checks.patterns import pattern
from evalsheet.checks.registry import Context, Traits, Ungradable, built_in
from evalsheet.checks.schema_mistakes import check_parts, format_checker, imply_types
from evalsheet.checks.structure import expected_json, reply_json
from evalsheet.core import limits
from evalsheet.core.records import Json, Verdict
from evalsheet.core.text import clip, json_line

log = logging.getLogger("evalsheet")


# The keywords that replace jsonschema's own. It matches patterns with `re`, which cannot be
# interrupted, divides in binary floating point, and compares every pair of items to find a repeat.


def _error(message: str) -> Exception:
    from jsonschema import ValidationError

    return ValidationError(message)


def _found(text: str, string: str) -> bool:
    return pattern(text).search(string, timeout=limits.REGEX_SECONDS) is not None


def _pattern(validator: Any, text: str, value: Any, schema: Any) -> Iterator[Any]:
    if isinstance(value, str) and not _found(text, value):
        yield _error(f"{value!r} does not match {text!r}")


def _pattern_properties(validator: Any, rules: Any, value: Any, schema: Any) -> Iterator[Any]:
    for key in value if isinstance(value, dict) else ():
        for text, rule in rules.items():
            if _found(text, key):
                yield from validator.descend(value[key], rule, path=key)


def _multiple_of(validator: Any, step: Any, value: Any, schema: Any) -> Iterator[Any]:
    if isinstance(value, float) and math.isinf(value):
        raise Ungradable("a number in the reply is too large to check")
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield _error(f"{value!r} is not a multiple of {step}")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("list", *map(_hashable, value))
    return isinstance(value, bool), value  # Python holds that True == 1, and JSON does not


def _unique_items(validator: Any, unique: bool, value: Any, schema: Any) -> Iterator[Any]:
    if unique and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield _error(f"{value!r} has non-unique elements")


def _named_keys(value: dict[str, Any], schema: Any) -> set[str]:
    names, texts = schema.get("properties", ()), schema.get("patternProperties", ())
    return {key for key in value if key in names or any(_found(text, key) for text in texts)}


def _parts_that_apply(validator: Any, value: dict[str, Any], schema: Any) -> Iterator[Any]:
    """A validator for each subschema that applies to this same object."""
    from referencing.jsonschema import lookup_recursive_ref

    resolver = validator._resolver  # jsonschema has no public way to follow a reference
    targets = [resolver.lookup(schema[key]) for key in ("$ref", "$dynamicRef") if key in schema]
    targets += [lookup_recursive_ref(resolver)] if "$recursiveRef" in schema else []
    for target in targets:
        yield validator.evolve(schema=target.contents, _resolver=target.resolver)

    def holds(part: Any) -> bool:
        return next(validator.descend(value, part), None) is None

    parts = [p for key in ("allOf", "anyOf", "oneOf") for p in schema.get(key, ()) if holds(p)]
    parts += [part for key, part in schema.get("dependentSchemas", {}).items() if key in value]
    if "if" in schema:
        parts += [schema["if"], schema.get("then")] if holds(schema["if"]) else [schema.get("else")]
    yield from (validator.evolve(schema=part) for part in parts if part)


def _evaluated_keys(validator: Any, value: dict[str, Any], schema: Any) -> set[str]:
    if "additionalProperties" in schema:
        return set(value)
    keys = _named_keys(value, schema)
    for part in _parts_that_apply(validator, value, schema):
        if isinstance(part.schema, dict):
            takes_all = "unevaluatedProperties" in part.schema
            keys |= set(value) if takes_all else _evaluated_keys(part, value, part.schema)
    return keys


@cache
def _with_our_keywords(draft: Any) -> Any:
    """The draft's validator class, with the keywords above in place of its own."""
    from jsonschema import Draft7Validator, validators

    stock = draft.VALIDATORS

    def additional(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            named = _named_keys(value, schema)
            rest = {key: item for key, item in value.items() if key not in named}
            yield from stock["additionalProperties"](validator, rule, rest, {})

    def unevaluated(validator: Any, rule: Any, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, dict):
            evaluated = _evaluated_keys(validator, value, schema)
            rest = {key: item for key, item in value.items() if key not in evaluated}
            yield from stock["unevaluatedProperties"](validator, rule, rest, {})

    ours = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": additional,
        "unevaluatedProperties": unevaluated,
        "multipleOf": _multiple_of,
        "divisibleBy": _multiple_of,
        "uniqueItems": _unique_items,
    }
    keywords = {name: keyword for name, keyword in ours.items() if name in stock}
    if "dependencies" not in stock:  # newer drafts split it in two, and would ignore it
        keywords["dependencies"] = Draft7Validator.VALIDATORS["dependencies"]
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


# Validating replies, and the arguments of tool calls


@lru_cache(maxsize=256)
def _validator(text: str, *, as_meant: bool = True) -> Any:
    """A validator for a sheet's schema. Raises ValueError for one with a mistake.

    With `as_meant`, a part with no type gets the one that its keywords are about.
    """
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
        ours = _with_our_keywords(draft)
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
    """A lenient validator: a tool's schema may check nothing, or be in a provider's dialect."""
    import jsonschema
    import referencing

    schema = json.loads(text, object_hook=_with_null_if_nullable)
    try:
        draft: Any = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        draft.check_schema(schema, format_checker=None)
    except (jsonschema.SchemaError, TypeError, AttributeError):
        log.warning(f"--tools: {name} has no valid JSON Schema, so its arguments are not checked.")
        draft, schema = jsonschema.Draft202012Validator, {}
    return _with_our_keywords(draft)(schema, registry=referencing.Registry())


def _with_null_if_nullable(part: Json) -> Json:
    """OpenAPI's way to allow null, which providers accept."""
    if part.get("nullable") is True and isinstance(part.get("type"), str):
        return part | {"type": sorted({part["type"], "null"})}
    return part


def argument_error(name: str, schema: Json, arguments: Json) -> str:
    """The first way in which a call breaks its tool's schema, if it does."""
    return _first_error(_tool_validator(name, json_line(schema)), arguments)


def _may_fit(ctx: Context) -> bool:
    """What `not_json_schema` forbids: a reply that fits the schema as it is written."""
    return not _first_error(_validator(ctx.expected, as_meant=False), reply_json(ctx.actual))


@built_in("json_schema", Traits("schema", json_field=True), _validator, _may_fit)
def json_schema(ctx: Context) -> Verdict:
    """The reply is JSON that is valid under the schema."""
    error = _first_error(_validator(ctx.expected), reply_json(ctx.actual))
    return Verdict(not error, error)
