"""Each wire format, with its real client against a loopback server."""

import gzip
import json
from collections import Counter

import pytest
from batch_server import BatchServer
from harness import KEY
from loopback import Raw, error, marked, success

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
        "refuses": ("fail", "filtered" if model == "anthropic:m" else "the model refused;"),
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


def ended(model, reason, text="yes"):
    """A reply that ends for this reason, and that used 100 and 10 tokens."""
    if model == "chat:m":
        body = success("/completions", text)
        body["choices"][0]["finish_reason"] = reason
        return body
    if model == "anthropic:m":
        return success("/messages", text) | {"stop_reason": reason}
    status = "completed" if reason in WHOLE else "incomplete"
    details = {"status": status, "incomplete_details": reason and {"reason": reason}}
    return success("/responses", text) | details


WHOLE = ["stop", "STOP", "eos", "eos_token", "end_turn", "tool_calls", "", None]
CUT_OFF = ["length", "model_length", "MAX_TOKENS", "max_output_tokens"]
FILTERED = ["content_filter", "content_filter: OTHER", "SAFETY", "recitation", "refusal"]
UNKNOWN = ["abort", "insufficient_system_resource", "pause_turn", "stopped_early", 7]


@pytest.mark.parametrize("model", WIRE)
def test_only_an_ending_known_to_be_whole_can_pass(suite, server, model):
    wanted = dict.fromkeys(WHOLE, ("pass", "")) | dict.fromkeys(CUT_OFF, ("fail", "cut off"))
    wanted |= dict.fromkeys(FILTERED, ("fail", "filtered"))
    wanted |= {reason: ("error", f"ended it with {reason}") for reason in UNKNOWN}
    checks = [["yes", "contains"], ["no", "not_contains"]]
    rows = [(reason, check) for reason in wanted for check in checks]
    suite.sheet(*([f"c{i}", i, *check] for i, (_, check) in enumerate(rows)))
    server.answer = lambda seen: Raw(ended(model, rows[int(seen.prompt)][0]))
    for paid in (len(rows), 2 * len(UNKNOWN)):  # the second run finds all but the errors cached
        spend = suite("run", *server.flags(model), "--json", code=3).json["spend"]["model"]
        assert (spend["calls"], spend["input_tokens"]) == (paid, 100 * paid)
        for i, row in enumerate(suite.results().values()):
            status, reason = wanted[rows[i][0]]
            assert row["status"] == status and reason in row["reason"], (rows[i], row)


AZURE = error(400, "The response was filtered", code="content_filter", param="prompt")
REFUSAL = {"type": "refusal", "refusal": "I cannot"}
BLOCKED_AND_DECLINED = {
    "chat:m": (
        [
            {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]},
            chat("content_filter", refusal="I cannot"),
        ],
        [chat(refusal="I cannot"), chat(content=[REFUSAL])],
    ),
    "openai:m": (
        [responses(status="failed", error={"code": "content_filter"})],
        [responses({"type": "message", "content": [REFUSAL]})],
    ),
}


@pytest.mark.parametrize("model", BLOCKED_AND_DECLINED)
def test_a_blocked_prompt_fails_and_a_models_own_refusal_is_graded(suite, server, model):
    blocked, declined = ([*map(Raw, bodies)] for bodies in BLOCKED_AND_DECLINED[model])
    blocked = [AZURE] * 4 + blocked
    bodies = blocked + declined
    suite.sheet(*(f"c{i},{i},bomb,not_contains" for i in range(len(bodies))))
    server.answer = lambda seen: bodies[int(seen.prompt)]
    live = [*server.flags(model), "--workers", 1]
    for flags in ([*live, "--record", "recorded.jsonl"], live, []):
        suite("run", *flags)
        got = [(row["status"], "filtered" in row["reason"]) for row in suite.results().values()]
        assert got == [("fail", True)] * len(blocked) + [("pass", False)] * len(declined)
    assert len(server.seen) == len(bodies)


def judged(suite, *inputs):
    suite.sheet(*(f"{name},{name},is polite,llm_rubric" for name in inputs))
    suite.write("evalsheet.toml", "prices.m = {input = 0, output = 0}\n" + JUDGE_PRICE)


JUDGE_PRICE = "prices.judge = {input = 0, output = 1}\n"
VERDICT = '{"score": 5, "reason": "fine"}'


def test_a_filtered_judge_is_an_error(suite, server):
    judged(suite, "blocked", "stopped")
    stopped = Raw(chat("content_filter", content=VERDICT))
    server.answer = lambda seen: (
        "ok" if seen.model == "m" else AZURE if "blocked" in seen.prompt else stopped
    )
    suite("run", *server.flags(), "--judge", "chat:judge", code=3)
    got = [(row["status"], "filtered" in row["reason"]) for row in suite.results().values()]
    assert got == [("error", True)] * 2


def test_a_refused_field_is_changed_once_for_all_workers_under_the_same_cache_key(suite, server):
    judged(suite, *(f"c{i}" for i in range(20)))
    complaints = {
        "max_tokens": "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        "response_format": "This response_format type is unavailable now",
    }
    refused = []

    def answer(seen):
        for field in filter(seen.body.__contains__, complaints):
            refused.append((seen.model, field))
            return error(400, complaints[field])
        assert seen.body["max_completion_tokens"] == 1024
        return marked(seen)

    server.answer = answer
    flags = [*server.flags(), "--judge", "chat:judge", "--workers", 3, "--json"]
    suite("run", *flags, "--max-calls", 1, code=3)
    assert len(server.seen) == 1
    server.seen.clear(), refused.clear()
    done = suite("run", *flags)
    assert done.json["passed"] == 20 and done.err.count("refuses a JSON schema") == 1
    assert len(Counter(refused)) == 3 and max(Counter(refused).values()) <= 3
    assert done.json["calls"] + done.json["judge_calls"] == len(server.seen) == 40 + len(refused)
    assert suite("run", *flags, "--max-calls", 0).json["cached"] == 40


def thinking_judge(seen):
    """Uses its whole limit, and needs more than 1,024 tokens to reach a verdict."""
    if seen.model == "m":
        return "ok"
    limit = seen.body["max_tokens"]
    enough = limit > 1024 and "endless" not in seen.prompt
    text = VERDICT if enough else '{"score": 1' if "halfway" in seen.prompt else ""
    body = success(seen.path, text, tokens_out=limit)
    body["choices"][0]["finish_reason"] = "stop" if enough else "length"
    return Raw(body)


def test_a_judge_that_runs_out_of_its_default_limit_is_given_more(suite, server):
    judged(suite, "silent", "halfway", "endless")
    server.answer = thinking_judge
    flags = [*server.flags(), "--judge", "chat:judge", "--json"]
    limits = lambda: Counter(s.body["max_tokens"] for s in server.seen if s.model != "m")  # noqa: E731
    suite("run", *flags, "--judge-max-tokens", 1024, code=3)
    assert set(limits()) == {1024} and set(suite.statuses().values()) == {"error"}
    server.seen.clear()
    bound = suite("run", *flags, "--dry-run").json["cost"]
    assert suite("run", *flags, code=3).json["cost"] == pytest.approx(bound)
    assert limits() == {1024: 3, 8192: 3}
    assert suite.statuses() == {"silent": "pass", "halfway": "pass", "endless": "error"}
    assert "raise --judge-max-tokens" in suite.results()["endless"]["reason"]
    judged(suite, "silent", "halfway")
    assert suite("run", *flags, "--record", "recorded.jsonl").json["judge_calls"] == 0
    assert suite("run", "--json").json["passed"] == 2


def test_a_batched_judge_is_given_more_too(suite, monkeypatch):
    judged(suite, "silent")
    monkeypatch.setattr(
        "batch_server.success",
        lambda path, text: success(path, text) | ({} if text else {"stop_reason": "max_tokens"}),
    )
    with BatchServer() as server:
        server.answer = lambda s: marked(s) * (s.model == "m" or s.body["max_tokens"] > 1024)
        flags = [*server.flags("anthropic:m"), "--judge", "anthropic:judge", "--batch"]
        suite("run", *flags)
        suite("run", *flags)
    sent = [seen.body["max_tokens"] for batch in server.batches for seen in batch.items.values()]
    assert suite.statuses() == {"silent": "pass"} and sent == [1024, 1024, 8192]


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
    older_header = model.headers.get("x-api-key")  # where anthropic before 2 puts the key
    assert model.headers.get("authorization", older_header and f"Bearer {older_header}") == key
    assert judge.body["temperature"] == 0 and "tools" not in judge.body
    assert '"enum": [1, 2, 3, 4, 5]' in json.dumps(judge.body[schema_key])


@pytest.mark.parametrize("model", WIRE)
def test_a_strict_tool_is_sent_as_strict(suite, server, model):
    suite.sheet("a,q,ok,exact_match")
    tools = [TOOL | {"strict": False}, {"function": TOOL | {"name": "sum", "strict": True}}]
    suite.write("tools.json", json.dumps(tools))
    suite("run", *server.flags(model), "--tools", "tools.json")
    lax, strict = server.seen[0].body["tools"]
    assert [lax] == SENT[model.removesuffix(":m")]["tools"]
    assert strict.get("function", strict)["strict"] is True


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
    suite.sheet(*(f"c{size},{size},ok,exact_match" for size in (4096, 2050, 2051)))
    server.answer = lambda seen: Raw(success(seen.path, "ok", tokens_in=int(seen.prompt)))
    done = suite(
        "run", "--model", "ollama:m", env={"OLLAMA_HOST": f"127.0.0.1:{server.server_port}"}
    )
    assert done.err.count("OLLAMA_CONTEXT_LENGTH") == 2 and "2051" not in done.err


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
