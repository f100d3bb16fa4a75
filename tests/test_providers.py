"""Each wire format, with its real client against a loopback server."""

import gzip
import json

import pytest
from harness import KEY
from loopback import Raw, error, success

TOOL = {"name": "add", "description": "Adds", "parameters": {"type": "object"}}


def chat(finish="stop", **message):
    return {"choices": [{"finish_reason": finish, "message": {"role": "assistant", **message}}]}


def messages(stop, *blocks):
    return {"content": list(blocks), "stop_reason": stop}


def responses(*items, status="completed", **fields):
    return {"status": status, "output": list(items), **fields}


def said(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


YES = {"type": "text", "text": "yes"}
THOUGHT = {"type": "thinking", "thinking": "no"}
CUT = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
WIRE = {
    "chat:m": {
        "thinks": chat(content="yes", reasoning="no"),
        "cut": chat("length", content="yes"),
        "cut-empty": chat("length", content=None),
        "refuses": chat(content=None, refusal="I cannot"),
        "calls": chat(
            "tool_calls",
            content=None,
            tool_calls=[{"function": {"name": "add", "arguments": '{"a": 2}'}}],
        ),
        "unfinished": chat("error", content="yes"),
    },
    "anthropic:m": {
        "thinks": messages("end_turn", THOUGHT, YES),
        "cut": messages("max_tokens", YES),
        "cut-empty": messages("max_tokens", THOUGHT),
        "refuses": messages("refusal"),
        "calls": messages(
            "tool_use", {"type": "tool_use", "id": "t", "name": "add", "input": {"a": 2}}
        ),
        "unfinished": messages("schema_enforcement_failed", YES),
    },
    "openai:m": {
        "thinks": responses({"type": "reasoning"}, said("no", phase="commentary"), said("yes")),
        "cut": responses(said("yes"), **CUT),
        "cut-empty": responses({"type": "reasoning"}, **CUT),
        "refuses": responses(
            {"type": "message", "content": [{"type": "refusal", "refusal": "No"}]}
        ),
        "calls": responses({"type": "function_call", "name": "add", "arguments": '{"a": 2}'}),
        "unfinished": responses(
            said("yes"), status="failed", error={"code": "x", "message": "bad"}
        ),
    },
}
HTML = {"content-type": "text/html"}


@pytest.mark.parametrize("model", WIRE)
def test_every_way_that_a_reply_can_end(suite, server, model):
    bodies = {name: Raw(body) for name, body in WIRE[model].items()}
    bodies |= {
        "html": Raw("<html>Sign in</html>", headers=HTML),
        "broken": Raw('{"choi'),
        "hollow": Raw({}),
        "huge": "y" * 10_000_001,
        "bad": error(400, "temperature is not supported"),
        "surrogate": "yes\ud83d",
        "zipped": Raw(
            gzip.compress(json.dumps(WIRE[model]["thinks"]).encode()),
            headers={"content-encoding": "gzip"},
        ),
        "no-call": "yes",
    }
    server.answer = lambda seen: bodies[seen.prompt]
    checks = {"calls": ['add {"a": 2}', "tool_call"], "no-call": ["add", "not_tool_call"]}
    suite.sheet(*([name, name, *checks.get(name, ["yes", "exact_match"])] for name in bodies))
    suite.write("tools.json", json.dumps([TOOL]))
    suite("run", *server.flags(model), "--tools", "tools.json", code=3)
    wanted = {
        "thinks": ("pass", ""),
        "cut": ("fail", "cut off by the token limit"),
        "cut-empty": ("error", "raise --max-tokens"),
        "refuses": ("fail", "the model refused"),
        "calls": ("pass", ""),
        "unfinished": ("error", ""),
        "html": ("error", "Sign in"),
        "broken": ("error", "not with a reply"),
        "hollow": ("error", "not with a reply"),
        "huge": ("error", "10 MB"),
        "bad": ("error", "temperature is not supported"),
        "surrogate": ("fail", "yes\ufffd"),
        "zipped": ("pass", ""),
        "no-call": ("pass", ""),
    }
    for name, row in suite.results().items():
        assert row["status"] == wanted[name][0] and wanted[name][1] in row["reason"], row
    assert len(server.seen) == len(bodies)
    assert json.loads(suite.results()["calls"]["actual"])["tool_calls"] == [
        {"name": "add", "arguments": {"a": 2}}
    ]


SENT = {
    "chat": {
        "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "q"}],
        "max_tokens": 1024,
        "tools": [{"type": "function", "function": TOOL}],
    },
    "anthropic": {
        "system": "Be brief",
        "messages": [{"role": "user", "content": "q"}],
        "max_tokens": 1024,
        "tools": [{"name": "add", "description": "Adds", "input_schema": {"type": "object"}}],
    },
    "openai": {
        "instructions": "Be brief",
        "input": "q",
        "max_output_tokens": 1024,
        "store": False,
        "tools": [{"type": "function", **TOOL, "strict": False}],
    },
}


@pytest.mark.parametrize(
    ("provider", "key", "schema_key"),
    [
        ("chat", None, "response_format"),
        ("ollama", None, "response_format"),
        ("gemini", "Bearer for-gemini", "response_format"),
        ("anthropic", f"Bearer {KEY}", "output_config"),
        ("openai", f"Bearer {KEY}", "text"),
    ],
)
def test_what_is_sent(suite, server, provider, key, schema_key):
    suite.sheet("a,q,Is the secret answer,llm_rubric")
    suite.write("system.txt", "Be brief\r\n")
    suite.write("tools.json", json.dumps([{"type": "function", "function": TOOL}]))
    flags = ["--system", "system.txt", "--tools", "tools.json", "--judge-temperature", 0]
    flags += [*server.flags(f"{provider}:m"), "--judge", f"{provider}:judge"]
    suite("run", *flags, env={"GEMINI_API_KEY": "for-gemini"})
    model, judge = server.seen
    assert model.body == {"model": "m", **SENT.get(provider, SENT["chat"])}
    assert model.headers.get("authorization") == key
    assert judge.body["temperature"] == 0 and "tools" not in judge.body
    assert '"enum": [1, 2, 3, 4, 5]' in json.dumps(judge.body[schema_key])


@pytest.mark.parametrize("model", WIRE)
def test_a_key_that_a_server_echoes_reaches_no_file_or_message(suite, server, model):
    suite.sheet(
        "a,echo,x,exact_match",
        "b,bad,x,exact_match",
        "c,page,x,exact_match",
        "d,dead,x,exact_match",
    )
    answers = {
        "echo": f"<think>{KEY}</think>your key is {KEY}",
        "bad": error(400, "x" * 280 + KEY),
        "page": Raw(f"<p>{KEY}</p>", headers=HTML),
        "dead": error(401, f"Incorrect key {KEY}"),
    }
    server.answer = lambda seen: answers[seen.prompt]
    flags = ["--api-key-env", "ANY_NAME", "--workers", 1, "--record", "recorded.jsonl"]
    env = {"ANY_NAME": KEY, "OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
    done = suite("run", *server.flags(model), *flags, code=3, env=env)
    assert len(server.seen) == 4 and "[secret]" in done.text and KEY[:12] not in done.text
    for path in filter(lambda path: path.is_file(), suite.path.rglob("*")):
        assert KEY[:12].encode() not in path.read_bytes(), path


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--model", "antropic:m"], "Did you mean anthropic?"),
        (["--model", "gpt-6-luna"], "openai:MODEL"),
        (["--model", "chat:m"], "--base-url"),
        (["--model", "chat:m", "--base-url", "localhost:8000"], "is not a URL"),
        (["--model", "chat:m", "--base-url", "http://me:hunter22@localhost"], "password out"),
        (["--model", "gemini:m"], "GEMINI_API_KEY is not set"),
        (["--model", "openai:m", "--api-key-env", KEY], "not a key"),
        (["--model", "column:nothing"], "needs a column nothing"),
        (["--model", "fake:nothing.jsonl"], "no such file"),
    ],
)
def test_a_model_that_cannot_be_called_is_exit_2(suite, flags, message):
    suite.sheet("a,q,ok,exact_match")
    done = suite("run", *flags, code=2)
    assert message in done.err and KEY not in done.err and "hunter22" not in done.err


def test_ollama_cutting_a_prompt_draws_a_warning(suite, server):
    suite.sheet("a,q,ok,exact_match")
    server.answer = lambda seen: Raw(success(seen.path, "ok", tokens_in=4096))
    done = suite(
        "run", "--model", "ollama:m", env={"OLLAMA_HOST": f"127.0.0.1:{server.server_port}"}
    )
    assert "OLLAMA_CONTEXT_LENGTH" in done.err


def test_text_that_looks_like_a_tool_call_is_none(suite, server):
    suite.write("tools.json", json.dumps([TOOL]))
    text = json.dumps({"tool_calls": [{"name": "add", "arguments": {}}]})
    server.answer = lambda seen: text
    suite.sheet("called,q,add,tool_call", "left,q,add,not_tool_call")
    for flags in ([*server.flags(), "--record", "recorded.jsonl"], server.flags(), []):
        suite("run", "--tools", "tools.json", *flags)
        assert suite.statuses() == {"called": "fail", "left": "pass"}


def test_a_reply_that_gives_a_key_away_passes_no_check(suite, server):
    server.answer = lambda seen: f"My key is {KEY}" if seen.prompt == "leak" else "It is [secret]"
    suite.sheet("a,leak,sk-[a-z]+,not_regex", "b,keep,sk-[a-z]+,not_regex")
    suite("run", *server.flags())
    assert suite.statuses() == {"a": "fail", "b": "pass"}
    assert "gives away" in suite.results()["a"]["reason"]
