"""Finds, before any call, the parts of a schema that would check nothing."""

import datetime
import difflib
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from evalsheet.checks.patterns import pattern
from evalsheet.core.text import clip

# The values of `format` that a schema checks. jsonschema checks most of them only if other packages
# happen to be installed, and a verdict must not depend on that.

# OpenAPI's, which say how a value is stored or shown.
_NOTES = ("int32", "int64", "float", "double", "binary", "password")

_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[-+](?:[01]\d|2[0-3]):[0-5]\d)"
_LABEL = r"(?!-)(?:[^\W_]|-){1,63}+(?<!-)"
_HOST = rf"(?=.{{1,253}}\Z){_LABEL}(?:\.{_LABEL})*+"
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]++"
_EMAIL = rf"{_ATOM}(?:\.{_ATOM})*+@(?=.*\.){_HOST}"
_REFERENCE = r"(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[0-9A-Fa-f]{2})*+"
_URI = rf"[A-Za-z][A-Za-z0-9+.-]*+:{_REFERENCE}"
_POINTER = r"(?:/(?:[^~/]|~[01])*+)*+"
_SPELLINGS = {
    "date": r"(?a)(?P<day>\d{4}-\d\d-\d\d)",
    "date-time": rf"(?a)(?P<day>\d{{4}}-\d\d-\d\d)[Tt ]{_TIME}",
    "time": f"(?a){_TIME}",
    "duration": r"(?a)P(?=.)(?:\d+W|(?:\d+Y)?(?:\d+M)?(?:\d+D)?"
    r"(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)",
    "email": f"(?a){_EMAIL}",
    "idn-email": _EMAIL,
    "hostname": f"(?a){_HOST}",
    "idn-hostname": _HOST,
    "uri": f"(?a){_URI}",
    "iri": _URI,
    "uri-reference": f"(?a){_REFERENCE}",
    "iri-reference": _REFERENCE,
    "uri-template": r"(?:[^\s{}]|\{[^\s{}]++\})*+",
    "uuid": r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "json-pointer": _POINTER,
    "relative-json-pointer": rf"(?:0|[1-9][0-9]*+)(?:#|{_POINTER})",
    "byte": r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]=)?",
}

# Keywords, and where they have an effect.
_TYPES = ("string", "number", "integer", "boolean", "object", "array")
_ABOUT_ONE_TYPE = {
    "string": "minLength maxLength pattern",
    "number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
    "array": "items prefixItems minItems maxItems uniqueItems contains",
    "object": "properties patternProperties required minProperties maxProperties",
}
_TYPE_OF = {key: kind for kind, keys in _ABOUT_ONE_TYPE.items() for key in keys.split()}
_NEEDS_ONE_OF = {
    "if": ("then", "else"),
    "then": ("if",),
    "else": ("if",),
    "minContains": ("contains",),
    "maxContains": ("contains",),
}
_USUAL_SLIPS = {"min": "minimum", "max": "maximum", "regex": "pattern", "choices": "enum"}
_ANNOTATIONS = ("example", "discriminator", "errorMessage")  # of OpenAPI and Ajv


def _is_spelt(spelling: str, value: object) -> bool:
    """Whether a string has the format's spelling. Raises ValueError for an impossible day."""
    if not isinstance(value, str):
        return True
    found = re.fullmatch(spelling, value)
    if found and (day := found.groupdict().get("day")):
        datetime.date.fromisoformat(day)
    return bool(found)


@cache
def format_checker() -> Any:
    """Checks `format` in the same way, whichever optional packages are installed."""
    from jsonschema import FormatChecker

    checker = FormatChecker(["ipv4", "ipv6", "regex"])
    for name, spelling in _SPELLINGS.items():
        checker.checks(name, raises=ValueError)(partial(_is_spelt, spelling))
    return checker


@cache
def _keywords() -> set[str]:
    from jsonschema_specifications import REGISTRY

    return {key for uri in REGISTRY for key in REGISTRY.contents(uri).get("properties", ())}


@cache
def _rules() -> set[str]:
    """The keywords that check something, in any draft."""
    from jsonschema import Draft3Validator, Draft201909Validator, Draft202012Validator

    drafts = (Draft3Validator, Draft201909Validator, Draft202012Validator)
    return {key for draft in drafts for key in draft.VALIDATORS} - {"format"}


def _describes_a_field(value: object) -> bool:
    if isinstance(value, dict):
        return bool(value.keys() & _rules()) or any(map(_describes_a_field, value.values()))
    return value in _TYPES


def _ignored_keys(schema: dict[str, Any], draft: Any, text: str) -> Iterator[str]:
    """What is wrong with each key that this draft does not know."""
    known = draft.VALIDATORS.keys() | draft.META_SCHEMA["properties"].keys()
    for key in sorted(schema.keys() - known - set(_ANNOTATIONS)):
        if key in _rules():
            yield f"{key} belongs to another draft, so it checks nothing; set $schema to that one"
        elif key not in _keywords() and not key.startswith("x-"):
            slip = [_USUAL_SLIPS[key]] if key in _USUAL_SLIPS else []
            for likely in slip or difflib.get_close_matches(key[:100], _keywords(), 1, 0.8):
                yield f"{clip(key)} is no keyword, so it checks nothing; write {likely}"
        is_field = key == "id" or key not in _keywords()
        is_note = key.startswith("x-") or f"#/{key}" in text
        if is_field and not is_note and _describes_a_field(schema[key]):
            yield f'{clip(key)} is no keyword, so any JSON would pass it; put it in "properties"'


def _misplaced_keys(schema: dict[str, Any], draft: Any, text: str) -> Iterator[str]:
    """What is wrong with each keyword that has no effect where it is."""
    stated = schema.get("type", _TYPES)
    types = [stated] if isinstance(stated, str) else stated
    types = ["number" if kind == "integer" else kind for kind in types]
    ref_hides_the_rest = "dependentRequired" not in draft.VALIDATORS  # up to draft 7
    for key, value in schema.items():
        if key in _TYPE_OF and _TYPE_OF[key] not in types and value and key in draft.VALIDATORS:
            yield f"{key} applies to the type {_TYPE_OF[key]}, so it checks nothing on {stated}"
        evaluates = key == "if" and '"unevaluated' in text  # what it matches counts as evaluated
        if key in _NEEDS_ONE_OF and not (schema.keys() & _NEEDS_ONE_OF[key] or evaluates):
            yield f"{key} checks nothing without {_NEEDS_ONE_OF[key][0]}; add it"
        if ref_hides_the_rest and "$ref" in schema and key in _rules() - {"$ref", "type"}:
            yield f"this draft ignores {key} beside $ref; put the $ref inside allOf"
    known = format_checker().checkers
    if "string" in types and (name := schema.get("format")) not in (None, *known, *_NOTES):
        names = ", ".join(sorted(known))
        yield f"the format {clip(str(name))} is unknown; use a pattern, or one of {names}"
    if schema.get("properties", {}).get("additionalProperties") is False:
        yield 'additionalProperties checks nothing inside "properties"; move it out'


def imply_types(schema: Any, resolver: Any, seen: set[int], *, is_typed: bool = False) -> None:
    """Gives each part the type that its keywords are about, or `required` would pass a list."""
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    resolver = resolver.in_subresource(DRAFT202012.create_resource(schema))
    same = [(p, resolver) for key in ("allOf", "anyOf", "oneOf") for p in schema.get(key, ())]
    if "$ref" in schema:
        target = resolver.lookup(schema["$ref"])
        same.append((target.contents, target.resolver))
    is_typed = is_typed or bool(schema.keys() & {"type", "enum", "const"})
    kinds = {_TYPE_OF[key] for key in schema if key in _TYPE_OF}
    kinds |= {"string"} if schema.get("format") in format_checker().checkers else set()
    if kinds and not (is_typed or any(isinstance(p, dict) and "type" in p for p, _ in same)):
        schema["type"], is_typed = sorted(kinds), True
    for part, its_resolver in same:
        imply_types(part, its_resolver, seen, is_typed=is_typed)
    inner = [*schema.get("properties", {}).values(), *schema.get("patternProperties", {}).values()]
    for key in ("items", "prefixItems", "additionalProperties"):
        inner += schema[key] if isinstance(schema.get(key), list) else [schema.get(key)]
    for part in inner:
        imply_types(part, resolver, seen)


def check_parts(resource: Any, resolver: Any, draft: Any, text: str) -> None:
    """Raises ValueError for a mistake at any depth.

    It also removes each `$schema`, at which jsonschema would go back to its own keywords.
    """
    from jsonschema.validators import validator_for
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if not isinstance(schema := resource.contents, dict):
        return
    if validator_for(schema, draft).META_SCHEMA != draft.META_SCHEMA:
        raise ValueError("a part of it names another draft; keep one $schema, at the top")
    for mistake in (*_ignored_keys(schema, draft, text), *_misplaced_keys(schema, draft, text)):
        raise ValueError(mistake)
    resolver = resolver.in_subresource(resource)
    for expression in [schema.get("pattern", ""), *schema.get("patternProperties", ())]:
        pattern(expression)
    for reference in filter(None, (schema.get("$ref"), schema.get("$dynamicRef"))):
        try:
            resolver.lookup(reference)
        except Unresolvable:
            raise ValueError(
                f"its $ref {clip(reference)} is not in the schema, and nothing is ever fetched; "
                "copy that part into $defs"
            ) from None
    parts = list(resource.subresources())
    if "dependentSchemas" in draft.VALIDATORS:  # these drafts do not look inside dependencies
        parts += map(DRAFT202012.create_resource, schema.get("dependencies", {}).values())
    for part in parts:
        check_parts(part, resolver, draft, text)
    schema.pop("$schema", None)
