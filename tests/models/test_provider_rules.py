"""What each provider refuses, and what it writes that must not be taken at its word."""

import inspect
import json
import sys
from types import SimpleNamespace

import anthropic
import pytest
from loopback import Raw, error, marked, success

from evalsheet.core.records import Request
from evalsheet.models.adapters.anthropic import BedrockModel
from evalsheet.models.adapters.messages import body
from evalsheet.models.endpoint import Endpoint
from evalsheet.models.failures import never_fits
from evalsheet.models.providers import PROVIDERS
from evalsheet.models.replies import make_reply
from evalsheet.models.schemas import fits_strict_mode
from evalsheet.usercode import calling

TOO_LARGE = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 45000."
TEXT = {"type": "string"}


def holding(field, **more):
    closed = {"type": "object", "required": ["a"], "additionalProperties": False}
    return closed | {"properties": {"a": field}, **more}


def for_claude(schema):
    sent = body("m", Request("x", options={"max_tokens": 1}, schema=schema))
    return sent["output_config"]["format"]["schema"]


@pytest.mark.parametrize(
    ("message", "is_hopeless"),
    [
        (TOO_LARGE, True),
        ("Rate limit reached on tokens per min: Limit 6000, Used 0, Requested ~9000.", True),
        ("Rate limit reached on tokens per min: Limit 30000, Used 29000, Requested 2000.", False),
    ],
)
def test_a_rate_limit_is_hopeless_only_if_the_request_alone_is_over_it(message, is_hopeless):
    assert never_fits(message) == is_hopeless


@pytest.mark.parametrize("model", ["openai:m", "chat:m"])
def test_a_request_over_the_whole_rate_limit_is_that_cases_error_at_once(suite, server, model):
    suite.sheet("a,big,ok,exact_match", "b,[[ok]],ok,exact_match")
    refusal = error(429, TOO_LARGE, {"retry-after": 600}, code="rate_limit_exceeded")
    server.answer = lambda seen: refusal if seen.prompt == "big" else marked(seen)
    assert "slow down" not in suite("run", *server.flags(model), "--workers", 1, code=3).err
    assert suite.statuses() == {"a": "error", "b": "pass"} and len(server.seen) == 2


@pytest.mark.parametrize(
    ("field", "is_strict"),
    [
        (TEXT | {"format": "email", "description": "d", "pattern": "^a", "maxLength": 9}, True),
        ({"type": ["string", "null"], "enum": ["x", None]}, True),
        ({"anyOf": [{"$ref": "#/$defs/A"}, {"type": "null"}]}, True),
        (holding(TEXT, properties={"format": TEXT}, required=["format"]), True),
        (TEXT | {"format": "uri"}, False),
        (TEXT | {"pattern": "^(?!x)"}, False),
        ({"type": "array", "items": TEXT, "uniqueItems": True}, False),
        ({"type": "array"}, False),
        ({"$ref": "#/$defs/A", "description": "d"}, False),
        ({"type": ["object", "null"]}, False),
        (holding(TEXT, minProperties=1), False),
        (TEXT | {"enum": [str(n) for n in range(1001)]}, False),
        (True, False),
    ],
)
def test_strict_is_claimed_only_for_what_openai_enforces(field, is_strict):
    assert fits_strict_mode(holding(field, **{"$defs": {"A": TEXT}})) == is_strict


@pytest.mark.parametrize(
    "field",
    [
        holding(TEXT, additionalProperties=True),
        {"type": "object"},
        {"type": "object", "properties": {"b": TEXT}, "patternProperties": {"^x": TEXT}},
        {"type": "object", "properties": {"b": TEXT}, "required": ["c"]},
    ],
)
def test_an_object_that_is_meant_to_be_open_is_never_closed_for_claude(field):
    assert for_claude(holding(field)) == holding(field)


@pytest.mark.skipif(not hasattr(anthropic, "transform_schema"), reason="this SDK has no helper")
@pytest.mark.parametrize(
    "refused", [{"format": "iri"}, {"pattern": r"\bx"}, {"contentEncoding": "base64"}]
)
def test_what_claude_cannot_enforce_becomes_a_description(refused):
    assert for_claude(holding(TEXT | refused))["properties"]["a"].keys() == {"type", "description"}


def test_each_provider_gets_a_form_of_the_schema_that_it_takes(suite, server):
    suite.sheet("a,x,ok,exact_match")
    choice = {"type": ["string", "null"], "enum": ["x", None]}
    schema = holding(choice)
    schema["properties"]["b"], schema["required"] = TEXT | {"format": "uri"}, ["a", "b"]
    for model in ("openai:m", "anthropic:m"):
        suite("run", *server.flags(model), "--schema", json.dumps(schema))
    to_openai, to_claude = (seen.body for seen in server.seen)
    assert to_openai["text"]["format"]["strict"] is False
    assert to_openai["text"]["format"]["schema"] == schema
    fields = to_claude["output_config"]["format"]["schema"]["properties"]
    assert fields == {"a": {"enum": ["x", None]}, "b": schema["properties"]["b"]}


@pytest.mark.parametrize("given", [None, "", " ", "null", "{}", {}])
def test_a_call_with_no_arguments(given):
    assert make_reply("", tool_calls=[("find", given)]).tool_calls[0].arguments == {}


@pytest.fixture
def second_step(suite, server):
    """What is sent back after this first reply."""

    def run(model, first):
        server.answer = lambda seen: Raw(first) if len(server.seen) == 1 else "ok"
        suite.write("tools.json", '[{"name": "find"}]')
        header = "id,input,expected,assertion_type,eval_tool_results"
        suite.sheet(["a", "x", "ok", "exact_match", '{"find": "y"}'], header=header)
        suite("run", *server.flags(model), "--tools", "tools.json")
        assert suite.statuses() == {"a": "pass"}
        return (server.seen[1].body.get("messages") or server.seen[1].body["input"])[1:]

    return run


def test_claude_is_not_sent_its_own_empty_text(second_step):
    thought = {"type": "thinking", "thinking": "", "signature": "SIGNED"}
    call = {"type": "tool_use", "id": "1", "name": "find", "input": None}
    blocks = [thought, {"type": "text", "text": ""}, {"type": "text", "text": "\n"}, call]
    said, _ = second_step("anthropic:m", {"content": blocks, "stop_reason": "tool_use"})
    assert said["content"] == [thought, call | {"input": {}}]


def test_a_call_with_no_id_gets_one_and_keeps_its_signature(second_step):
    signed = {"google": {"thought_signature": "SIGNED"}}
    calls = [{"id": "", "function": {"name": "find", "arguments": a}} for a in ("", None)]
    calls[0]["extra_content"] = signed
    said, *results = second_step("chat:m", {"choices": [{"message": {"tool_calls": calls}}]})
    ids = [call["id"] for call in said["tool_calls"]]
    assert ids == [result["tool_call_id"] for result in results] and len({"", *ids}) == 3
    assert said["tool_calls"][0]["extra_content"] == signed
    assert [call["function"]["arguments"] for call in said["tool_calls"]] == ["{}", "{}"]


def test_the_same_holds_for_responses(second_step):
    thought = {"type": "reasoning", "encrypted_content": "SIGNED"}
    call = {"type": "function_call", "name": "find"}
    echoed, said, result = second_step("openai:m", {"output": [thought, call]})
    assert (echoed, said["arguments"]) == (thought, "{}") and said["call_id"] == result["call_id"]


DATED = "/openai/responses?api-version="


@pytest.mark.parametrize(
    ("url", "inherited", "asked"),
    [
        (
            "/openai/v1?api-version=preview",
            "2024-02-01",
            "/openai/v1/responses?api-version=preview",
        ),
        ("/gw/openai/v1/", "2025-04-01-preview", "/gw/openai/v1/responses"),
        ("", "2024-02-01", DATED + "2025-04-01-preview"),
        ("", "2025-03-01-preview", DATED + "2025-03-01-preview"),
        ("", "preview", "/openai/v1/responses?api-version=preview"),
        (DATED + "2025-03-01-preview&a=b", "preview", DATED + "2025-03-01-preview&a=b"),
    ],
)
def test_azure_is_asked_at_the_route_that_was_named(suite, server, url, inherited, asked):
    suite.sheet("a,x,ok,exact_match")
    server.answer = lambda seen: Raw(success("/responses", "ok"))
    env = {"AZURE_OPENAI_API_KEY": "made-up-token", "OPENAI_API_VERSION": inherited}
    suite("run", "--model", "azure:d", "--base-url", server.origin + url, env=env)
    assert [(seen.path, seen.headers["api-key"]) for seen in server.seen] == [
        (asked, "made-up-token")
    ]


def test_ollama_may_not_cut_a_text_to_embed_it(suite, server):
    def ollama(seen):
        if len(seen.body["input"]) > 20 and seen.body.get("truncate") is False:
            return Raw({"error": "the input length exceeds the context length"}, 400)
        return Raw({"embeddings": [[1, 0]], "prompt_eval_count": 5})

    server.answer = ollama
    suite.sheet("a,x,yes >= 0.8,similar,,yes indeed", f"b,x,yes >= 0.8,similar,,{'yes ' * 9}and no")
    suite("run", "--embedder", "ollama:e", "--embedder-base-url", server.url, code=3)
    assert suite.statuses() == {"a": "pass", "b": "error"}
    assert "exceeds the context length" in suite.results()["b"]["reason"]
    assert {seen.path for seen in server.seen} == {"/api/embed"}


def test_annotations_are_never_evaluated(monkeypatch):
    """Before Python 3.14, a stand-in plays its `inspect.signature`."""
    is_lazy, scope, signature = sys.version_info >= (3, 14), {}, inspect.signature
    exec(f"def f(prompt, city: {'OnlyForTheChecker' if is_lazy else 'str'}): pass", scope)

    def as_in_3_14(function, annotation_format=None):
        if annotation_format != "string":
            raise NameError("OnlyForTheChecker")
        return signature(function)

    with monkeypatch.context() as patch:
        if not is_lazy:
            formats = SimpleNamespace(Format=SimpleNamespace(STRING="string"))
            patch.setitem(sys.modules, "annotationlib", formats)
            patch.setattr(calling, "sys", SimpleNamespace(version_info=(3, 14)))
            patch.setattr(calling, "inspect", SimpleNamespace(signature=as_in_3_14))
        assert calling.keywords(scope["f"]) == {"city": True}


def test_an_empty_bedrock_key_does_not_hide_other_credentials(monkeypatch, server, tmp_path):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setattr(Endpoint, "key", lambda self: "")  # as when boto3 is installed
    endpoint = Endpoint(PROVIDERS["bedrock"], "m", tmp_path, url=server.origin)
    assert BedrockModel._client(None, endpoint).api_key is None  # so the SDK signs. Nothing is sent
