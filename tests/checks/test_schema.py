"""`json_schema` enforces all of a schema, or refuses it."""

import json

import pytest
from harness import ROOT

from evalsheet import passes
from evalsheet.core import limits
from evalsheet.errors import InputError, NoVerdict

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
TEXT = {"type": "string"}
CLOSED = {"unevaluatedProperties": False}
HAS_A = {"properties": {"a": {"const": 1}}, "required": ["a"]}
RUNAWAY = "^(a|aa)+$"


def holds(schema, value):
    return passes(json.dumps(value), json.dumps(schema), "json_schema", suite=ROOT)


@pytest.mark.parametrize(
    ("schema", "right", "wrong"),
    [
        ({"multipleOf": 0.01}, 19.99, 19.995),
        (HAS_A, {"a": 1}, []),
        ({"allOf": [HAS_A]}, {"a": 1}, "a"),
        ({"anyOf": [HAS_A, {"required": ["b"]}]}, {"b": 1}, None),
        ({"$ref": "#/$defs/a", "$defs": {"a": HAS_A}}, {"a": 1}, []),
        ({"type": "array", "items": HAS_A}, [{"a": 1}], [7]),
        ({"properties": {"age": {"minimum": 0}}}, {"age": 1}, {"age": "old"}),
        ({"type": ["object", "null"], "allOf": [HAS_A]}, None, {}),
        ({"properties": {"email": {"format": "email"}}}, {"email": "a@b.co"}, {"email": "none"}),
        ({"format": "email"}, "a.b+c@d.example", "a b@c"),
        ({"format": "date"}, "2024-02-29", "2023-02-29"),
        ({"format": "date-time"}, "2024-03-05T10:00:00.5+01:00", "2024-03-05"),
        ({"format": "time"}, "10:00:00Z", "25:00:00Z"),
        ({"format": "duration"}, "P1DT2H", "PT"),
        ({"format": "uri"}, "https://a.example/b?c=%20#d", "not a link"),
        ({"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000", "123"),
        ({"format": "hostname"}, "a-b.example", "-a.example"),
        ({"format": "ipv4"}, "192.0.2.1", "192.0.2.256"),
        ({"type": "integer", "format": "int32"}, 1, "1"),
        ({**CLOSED, "if": HAS_A}, {"a": 1}, {"a": 2}),
        ({**CLOSED, "allOf": [{"if": HAS_A}]}, {"a": 1}, {"a": 1, "b": 1}),
        ({"multipleOf": 0.1}, 0.3, 1e-7),
        ({"dependencies": {"a": ["b"]}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"dependencies": {"b": HAS_A}}, {"a": 1, "b": 1}, {"b": 1}),
        ({**DRAFT_7, "dependencies": {"b": HAS_A, "c": ["d"]}}, {"a": 1, "b": 1}, {"c": 1}),
        ({"uniqueItems": True}, [1, True, [1], [True], {"a": 0}, {"a": False}], [[1], [1.0]]),
        ({"uniqueItems": True}, [{"a": 1}, {"a": 2}], [{"a": 1, "b": 2}, {"b": 2, "a": 1}]),
        ({**CLOSED, "patternProperties": {r"^\p{Lu}": True}}, {"Ł": 1}, {"ł": 1}),
        ({**CLOSED, "$ref": "#/$defs/a", "$defs": {"a": HAS_A}}, {"a": 1}, {"a": 1, "b": 1}),
        ({**CLOSED, "anyOf": [HAS_A, True]}, {"a": 1}, {"a": 2}),
        ({**CLOSED, "if": HAS_A, "then": {"properties": {"b": True}}}, {"a": 1, "b": 1}, {"b": 1}),
        ({**CLOSED, "allOf": [{"additionalProperties": TEXT}]}, {"b": "x"}, {"b": 1}),
        ({"$ref": "#/parts/a", "parts": {"a": TEXT}, "example": TEXT, "x-ui": TEXT}, "x", 1),
        ({"type": ["integer", "null"], "minimum": 1, "nullable": True}, None, 0),
        ({**DRAFT_7, "type": "array", "items": [TEXT], "additionalItems": False}, ["x"], ["x", 1]),
    ],
)
def test_verdicts(schema, right, wrong):
    assert holds(schema, right) and not holds(schema, wrong)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "object", "name": TEXT}, 'put it in "properties"'),
        ({"type": "object", "id": TEXT}, 'put it in "properties"'),
        ({"type": "object", "fields": {"name": TEXT}}, 'put it in "properties"'),
        ({"items": {"name": "string"}}, 'put it in "properties"'),
        ({"type": "object", "items": TEXT}, "applies to the type array"),
        ({"type": "array", "minLength": 1}, "applies to the type string"),
        ({"type": "number", "min": 1}, "write minimum"),
        ({"properties": {"additionalProperties": False}}, "move it out"),
        ({"type": "object", "then": HAS_A}, "without if"),
        ({"format": "int32"}, "any JSON would pass"),
        ({**TEXT, "format": "phone"}, "use a pattern"),
        ({"type": "object", "if": HAS_A}, "without then"),
        ({"dependencies": {"a": {"requried": ["b"]}}}, "write required"),
        ({**DRAFT_7, "type": "array", "prefixItems": [TEXT]}, "another draft"),
        ({**DRAFT_7, "$ref": "#/definitions/a", "definitions": {"a": {}}, **HAS_A}, "beside"),
        ({"items": {**DRAFT_7, **TEXT}}, "another draft"),
    ],
)
def test_a_part_that_would_check_nothing_is_refused(schema, message):
    with pytest.raises(InputError, match=message):
        holds(schema, {})


@pytest.mark.parametrize(
    "schema",
    [
        {**CLOSED, "patternProperties": {RUNAWAY: True}},
        {"propertyNames": {**DRAFT_2020, "pattern": RUNAWAY}},
    ],
)
def test_a_runaway_pattern_is_stopped(schema, monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.05)
    with pytest.raises(NoVerdict, match="limit of 1 s"):
        holds(schema, {"a" * 60 + "!": 1})


def test_a_reply_of_a_type_that_the_schema_ignores_fails_its_negation_too():
    assert not passes('[{"a": 1}]', json.dumps(HAS_A), "not_json_schema", suite=ROOT)
    assert passes('{"a": 2}', json.dumps(HAS_A), "not_json_schema", suite=ROOT)


def test_long_replies_are_graded():
    """In quadratic time, each would take many minutes."""
    assert holds({"uniqueItems": True}, [{"id": n} for n in range(30_000)])
    assert not passes("```json" + "\n" * 1_000_000 + "{}", "{}", "json", suite=ROOT)
