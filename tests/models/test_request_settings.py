"""Parameters, headers, structured output, and the clouds."""

import json

import pytest
from harness import KEY
from loopback import Raw, error, success
from sdk_types import assert_fits_sdk

APIS = ["anthropic:m", "openai:m", "chat:m"]
CLOSED = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}


@pytest.fixture
def one(suite, server):
    suite.write("prompts/v1.txt", "{input}")
    suite.sheet("a,x,ok,contains,,")
    suite.write("schema.json", json.dumps(CLOSED))
    return suite


@pytest.mark.parametrize("model", APIS)
def test_parameters_and_headers_are_sent_and_are_part_of_the_cache_key(one, server, model):
    one.write("evalsheet.toml", '[params]\nmetadata = {a = "toml", b = "toml"}\nseed = 1')
    flags = [*server.flags(model), "--param", "metadata.b=two words", "--param", "seed=null"]
    flags += ["--param", "store=null", "--header", "X-Gateway-Key: ${GATE}"]
    one("run", *flags, "--header", "x-route: blue", env={"GATE": "gateway-secret-1"})
    [seen] = server.seen
    assert seen.body["metadata"] == {"a": "toml", "b": "two words"}
    assert not seen.body.keys() & {"seed", "store", "params"}
    assert (seen.headers["x-gateway-key"], seen.headers["x-route"]) == ("gateway-secret-1", "blue")
    one.env["GATE"] = "gateway-secret-2"
    assert one("run", *flags, "--header", "x-route: blue", "--json").json["calls"] == 0
    assert one("run", *flags, "--header", "x-route: green", "--json").json["calls"] == 1
    one("regress", "--update")
    stored = b"".join(path.read_bytes() for path in one.path.rglob("*") if path.is_file())
    assert b"gateway-secret" not in stored


@pytest.mark.parametrize("model", APIS)
def test_a_schema_is_sent_and_never_dropped(one, server, model):
    server.answer = lambda seen: error(400, "response_format json_schema is not supported")
    one("run", *server.flags(model), "--schema", "schema.json", code=3)
    [seen] = server.seen
    assert json.dumps(CLOSED) in json.dumps(seen.body)
    assert_fits_sdk(seen)


def test_a_schema_that_strict_mode_would_refuse_is_sent_in_a_form_that_is_taken(one, server):
    one.write(
        "schema.json", '{"type": "object", "properties": {"n": {"type": "number", "minimum": 1}}}'
    )
    one("run", *server.flags("openai:m"), "--schema", "schema.json")
    assert server.seen[-1].body["text"]["format"]["strict"] is False
    effort = ["--param", "output_config.effort=low"]
    one("run", *server.flags("anthropic:m"), "--schema", "schema.json", *effort)
    config = server.seen[-1].body["output_config"]
    assert config["effort"] == "low"
    assert config["format"]["schema"]["additionalProperties"] is False
    assert "minimum" not in config["format"]["schema"]["properties"]["n"]


def test_a_schema_loses_no_definition_and_no_map_on_its_way_to_anthropic(one, server):
    def sent(schema):
        one("run", *server.flags("anthropic:m"), "--schema", json.dumps(schema))
        return server.seen[-1].body["output_config"]["format"]["schema"]

    refers = {"type": "object", "properties": {"a": {"$ref": "#/definitions/A"}}}
    schema = sent(refers | {"definitions": {"A": CLOSED}})
    assert (schema["properties"]["a"], schema["$defs"]) == ({"$ref": "#/$defs/A"}, {"A": CLOSED})
    prices = {"type": "object", "additionalProperties": {"type": "number"}}
    assert sent(prices) == prices


def test_the_control_has_the_old_parameters_and_schema(one, server):
    server.answer = lambda seen: "no" if seen.body["seed"] == 2 else "ok"
    one.accept(*server.flags(), "--param", "seed=1", "--schema", "schema.json")
    one.write("schema.json", '{"type": "object"}')
    assert "stale" in one("regress", code=2).err
    one("run", *server.flags(), "--param", "seed=2", "--schema", "schema.json")
    assert one("regress", "--confirm", "--json", code=1).json["broke"] == ["a"]
    old = [seen.body for seen in server.seen if seen.body["seed"] == 1]
    assert len(old) > 1
    assert all(body == old[0] for body in old)


def test_the_judge_has_its_own_parameters(one, server):
    one.sheet("a,x,Is kind,llm_rubric,,")
    one("run", *server.flags(), "--judge", "chat:judge", "--param", "a=1", "--judge-param", "b=2")
    assert [(seen.body.get("a"), seen.body.get("b")) for seen in server.seen] == [
        (1, None),
        (None, 2),
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--param", "model=other"], "Use --model"),
        (["--param", "messages.0=x"], "evalsheet sets this itself"),
        (["--judge-param", "stream=true"], "--judge-param stream"),
        (["--param", "seed"], "is not KEY=VALUE"),
        (["--param", "extra.api_key=abc"], "give a secret away"),
        (["--param", "aws_secret_access_key=abc"], "give a secret away"),
        (["--param", 'sources=[{"authentication": {"key": "abc"}}]'], "give a secret away"),
        (["--header", "X-Password: abc"], "take the secret from the environment"),
        (["--param", "max_tokens=null", "--budget", "1"], "a parameter removes it"),
        (["--header", "Authorization: Bearer abc"], "take the secret from the environment"),
        (["--header", "X-Key: ${UNSET}"], "UNSET, which is not set"),
        (["--schema", "tests.csv"], "is not JSON"),
        (["--schema", '{"type": "thing"}'], "is not a JSON Schema"),
    ],
)
def test_a_bad_setting_is_refused_before_any_call(one, server, flags, message):
    assert message in one("run", *server.flags(), *flags, code=2).err
    assert not server.seen


def test_a_setting_that_does_not_apply_draws_a_warning(one):
    err = one("run", "--model", "column:input", "--header", "A: b", "--param", "a=1").err
    assert "--header does not apply to column:input" in err
    assert "--param does not apply" in err


CLOUDS = {
    "azure:dep": (
        {"AZURE_OPENAI_API_KEY": "made-up-token"},
        "AZURE_OPENAI_ENDPOINT",
        "/openai/responses?api-version=2025-04-01-preview",
        ("api-key", "made-up-token"),
    ),
    "bedrock:us.anthropic.claude:0": (
        {"AWS_BEARER_TOKEN_BEDROCK": "made-up-token", "AWS_REGION": "us-east-1"},
        "ANTHROPIC_BEDROCK_BASE_URL",
        "/model/us.anthropic.claude:0/invoke",
        ("authorization", "Bearer made-up-token"),
    ),
    "vertex:claude": (
        {"CLOUDSDK_AUTH_ACCESS_TOKEN": "made-up-token", "CLOUD_ML_REGION": "global"}
        | {"ANTHROPIC_VERTEX_PROJECT_ID": "p"},
        "ANTHROPIC_VERTEX_BASE_URL",
        "/projects/p/locations/global/publishers/anthropic/models/claude:rawPredict",
        ("authorization", "Bearer made-up-token"),
    ),
}


@pytest.mark.parametrize("model", CLOUDS)
def test_a_cloud_is_reached_through_its_own_client_and_variables(one, server, model):
    variables, url_variable, path, (header, value) = CLOUDS[model]
    is_claude = "claude" in model
    one.env = variables | {url_variable: server.origin}
    server.answer = lambda seen: Raw(success("/messages" if is_claude else "/responses", "ok"))
    assert one("run", "--model", model, "--temperature", "0", "--json").json["passed"] == 1
    [seen] = server.seen
    assert (seen.path, seen.headers[header]) == (path, value)
    assert KEY not in str(seen.headers)
    assert ("-2023-" in seen.body.get("anthropic_version", "")) == is_claude
    assert "has no batch API" in one("run", "--model", model, "--batch", code=2).err


def test_a_cloud_names_the_variable_that_it_lacks(one, server):
    one.env = {
        "CLOUDSDK_AUTH_ACCESS_TOKEN": "made-up-token",
        "ANTHROPIC_VERTEX_BASE_URL": server.origin,
    }
    assert "needs CLOUD_ML_REGION" in one("run", "--model", "vertex:claude", code=2).err
    assert "set AZURE_OPENAI_ENDPOINT" in one("run", "--model", "azure:dep", code=2).err


@pytest.mark.parametrize(
    ("choice", "usage", "reason"),
    [
        ({"message": {"content": "ok"}}, {"prompt_tokens": "many"}, ""),
        ({"message": {"content": "ok"}, "stop_reason": "\n\n###"}, None, ""),
        ({"message": {"content": "ok"}, "native_finish_reason": "MAX_TOKENS"}, None, "cut off"),
        ({"message": {"content": "ok", "refusal": "I cannot"}}, None, "I cannot"),
    ],
)
def test_all_that_a_gateway_says_of_a_reply_is_read(one, server, choice, usage, reason):
    one.sheet("a,x,ok,exact_match,,")
    server.answer = lambda seen: Raw(
        {"choices": [{"finish_reason": "stop", **choice}], "usage": usage}
    )
    one("run", *server.flags())
    assert one.statuses() == {"a": "fail" if reason else "pass"}
    assert reason in one.results()["a"]["reason"]
