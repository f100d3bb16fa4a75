"""--relay and --replay: an application's own calls, made with the official SDKs or plain HTTP."""

import json
import socket
import time

import pytest
from loopback import Raw, error, success

# It needs no SDK, so it starts quickly. `post` gives the text of the response.
PLAIN = """
import json, os, urllib.request, urllib.error

def post(body, route="/chat/completions", variable="OPENAI_BASE_URL", headers={}):
    sent = urllib.request.Request(os.environ[variable] + route, json.dumps(body).encode(), headers)
    return urllib.request.urlopen(sent).read().decode()

def chat(prompt, **more):
    body = {"model": "m", "max_tokens": 10, "messages": [{"role": "user", "content": prompt}]}
    return json.loads(post(body | more))["choices"][0]["message"]["content"]

"""
PRICES = "prices.m = {input = 1000, output = 1000}\n"  # so that a call costs $0.11
WEATHER = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"a": 1}'}}


@pytest.fixture
def app(suite, server):
    """Writes the application. Its provider is the loopback server."""

    def write(source, settings="", workers=1):
        suite.write("app.py", PLAIN + source)
        suite.write(
            "evalsheet.toml",
            f'model = "python:app.py:answer"\nrelay = true\nworkers = {workers}\n{settings}',
        )

    suite.env = dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), server.origin)
    suite.env["OPENAI_BASE_URL"] = server.url
    suite.sheet("a,[[one]],one,contains")
    return write


def events(*each, done=False):
    text = "".join(f"data: {json.dumps(event)}\n\n" for event in each) + "data: [DONE]\n\n" * done
    return Raw(text, headers={"content-type": "text/event-stream"})


def test_only_the_calls_that_changed_reach_the_provider(suite, server, app):
    source = "def answer(prompt):\n    return chat(f'[[{chat(prompt)}]] LAST')\n"
    app(source, PRICES)
    suite.sheet("a,[[one]],one,contains", "b,[[two]],two,contains")
    first = suite("run", "--json").json
    assert [first[key] for key in ("passed", "calls", "cost", "list_cost")] == [2, 4, 0.44, 0.44]
    second = suite("run", "--json").json
    assert [second[key] for key in ("calls", "cached", "cost", "list_cost")] == [0, 4, 0, 0.44]
    app(source.replace("LAST", "FINAL"), PRICES)
    assert suite("run", "--json").json["calls"] == 2 and len(server.seen) == 6
    assert suite("run", "--json", "--no-cache").json["calls"] == 4


def test_a_call_that_is_repeated_gets_a_new_reply_and_a_retry_does_not_count(suite, server, app):
    app(
        "def answer(prompt):\n"
        "    try:\n        chat(prompt)\n"
        "    except urllib.error.HTTPError as error:\n"
        "        assert error.code == 503 and b'overloaded' in error.read()\n        chat(prompt)\n"
        "    return 'one' + chat(prompt) + chat(prompt)\n"
    )
    server.answer = lambda seen: (
        str(len(server.seen)) if server.seen[1:] else error(503, "overloaded")
    )
    for _ in range(2):
        suite("run")
        assert suite.results()["a"]["actual"] == "one34" and len(server.seen) == 4
    suite("run", "--repeat", 2)
    assert len(server.seen) == 7


def test_state_at_the_provider_and_unknown_routes_are_never_cached(suite, server, app):
    app(
        "def answer(prompt):\n"
        "    post({'model': 'm', 'input': prompt, 'previous_response_id': 'r1'}, '/responses')\n"
        "    return post({'input': prompt}, '/audio/speech')\n",
        PRICES,
    )
    for count in (2, 4):
        assert suite("run", "--json").json["cost"] is None and len(server.seen) == count
    assert "--max-calls" in suite("run", "--budget", 10_000, code=3).out


def test_a_header_that_shapes_the_reply_is_part_of_the_key_and_the_key_is_in_no_file(
    suite, server, app
):
    source = (
        "def answer(prompt):\n"
        "    headers = {'Authorization': 'Bearer ' + 'sk-' + 'z' * 20, 'X-Route': 'a',\n"
        "               'traceparent': os.urandom(8).hex()}\n"
        "    return post({'model': 'm', 'messages': [{'content': prompt}]}, headers=headers)\n"
    )
    for route, count in (("a", 1), ("a", 1), ("b", 2)):
        app(source.replace("'a'", repr(route)))
        suite("run", "--record", "calls.jsonl")
        assert len(server.seen) == count
    assert server.seen[0].headers["authorization"] == "Bearer sk-" + "z" * 20
    assert not [p for p in suite.path.rglob("*") if p.is_file() and b"z" * 20 in p.read_bytes()]


@pytest.mark.parametrize("cap", [("--budget", 1), ("--max-calls", 5)])
def test_a_cap_holds_and_a_swallowed_refusal_is_still_an_error(suite, server, app, cap):
    app(
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def answer(prompt):\n"
        "    try:\n"
        "        return str([*ThreadPoolExecutor(4).map(chat, [prompt + n for n in 'abcd'])])\n"
        "    except urllib.error.HTTPError as error:\n"
        "        assert error.headers['x-should-retry'] == 'false'\n        return 'one'\n",
        PRICES,
        workers=4,
    )
    suite.sheet(*(f"c{n},[[one]]{n},one,contains" for n in range(8)))
    done = suite("run", "--json", *cap, code=3).json
    assert done["calls"] == len(server.seen) > 0
    assert done["cost"] <= 1 if cap[0] == "--budget" else done["calls"] == 5
    reasons = {row["reason"][:15] for row in suite.results().values() if row["status"] != "pass"}
    assert reasons == {"budget_exceeded"}


def test_an_application_that_goes_round_the_relay_is_never_free(suite, server, app):
    app("def answer(prompt):\n    return 'one'\n")
    suite.sheet("a,q,one,contains", "b,q,refund,not_tool_call")
    done = suite("run", "--json", code=3)
    assert done.json["cost"] is None and "no model call came through" in done.err
    assert [row["status"] for row in suite.results().values()] == ["pass", "error"]
    assert "cap cannot be kept" in suite("run", "--budget", 1, "--json", code=3).json["stopped"]
    assert "--relay" in suite("run", "--no-relay", "--budget", 1, code=2).err


def test_the_cost_gate_covers_an_application(suite, server, app):
    app("def answer(prompt):\n    return chat(prompt)\n", PRICES + "max_cost_growth = 50")
    suite("run")
    suite("regress", "--update", "--no-confirm")
    app(
        "def answer(prompt):\n    return chat(prompt) + chat(prompt)\n",
        PRICES + "max_cost_growth = 50",
    )
    suite("run")
    assert "from $110.00 to $220.00" in suite("regress", code=1).out


def test_the_gate_asks_again_past_the_cache(suite, server, app):
    app("def answer(prompt):\n    return chat(prompt)\n", PRICES)
    suite("run")
    assert "5 calls, $0.55" in suite("regress", "--update").out
    assert len(server.seen) == 6


def test_a_reply_that_comes_after_its_case_timed_out_is_kept(suite, server, app):
    app("def answer(prompt):\n    return chat(prompt)\n")
    server.answer = lambda seen: time.sleep(0.6) or "one"
    assert suite("run", "--timeout", 0.3, "--json", code=3).json["calls"] == 1
    assert suite("run", "--json").json["passed"] == len(server.seen) == 1


def test_only_its_own_path_reaches_the_provider_and_the_port_closes(suite, server, app):
    app(
        "def answer(prompt):\n"
        "    url = os.environ['OPENAI_BASE_URL']\n"
        "    os.environ['OTHER'] = url.replace(url.split('/')[3], 'guess')\n"
        "    try:\n        post({}, variable='OTHER')\n"
        "    except urllib.error.HTTPError as error:\n"
        "        return f'one {error.code} ' + url.split('/')[2]\n"
    )
    suite("run")
    _, status, address = suite.results()["a"]["actual"].split()
    assert status == "404" and not server.seen
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(address.split(":")[1])))


def test_a_gateway_in_the_applications_own_dotenv_is_not_passed_over(suite, server):
    suite.write("app/main.py", "def answer(prompt):\n    return prompt\n")
    suite.write("app/.env", f"OPENAI_BASE_URL={server.url}")
    suite.sheet("a,q,q,contains")
    done = suite(
        "run",
        "--model",
        "python:app/main.py:answer",
        "--relay",
        code=2,
        env={"OPENAI_BASE_URL": ""},
    )
    assert "sets OPENAI_BASE_URL" in done.err


def test_a_stream_is_priced_without_the_application_seeing_the_usage(suite, server, app):
    app(
        "def answer(prompt):\n"
        "    return json.dumps(post({'model': 'm', 'stream': True, 'messages': []}))\n",
        PRICES,
    )
    text = {"choices": [{"delta": {"content": "one"}, "finish_reason": "stop"}]}
    usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    server.answer = lambda seen: events(text, usage, done=True)
    for cost in (0.11, 0):
        assert suite("run", "--json").json["cost"] == cost
        assert json.loads(suite.results()["a"]["actual"]) == events(text, done=True).body
    assert [seen.body["stream_options"] for seen in server.seen] == [{"include_usage": True}]


def test_half_a_stream_is_not_cached(suite, server, app):
    app("def answer(prompt):\n    return json.dumps(post({'model': 'm', 'stream': True}))\n")
    server.answer = lambda seen: events({"choices": [{"delta": {"content": "one"}}]})
    suite("run")
    suite("run")
    assert len(server.seen) == 2


def test_gemini(suite, server, app):
    app(
        "def answer(prompt):\n"
        "    body = {'contents': [{'parts': [{'text': prompt}]}]}\n"
        "    route = '/v1beta/models/m:streamGenerateContent?alt=sse'\n"
        "    post(body, route, 'GOOGLE_GEMINI_BASE_URL')\n"
        "    return 'done'\n",
        PRICES,
    )
    suite.sheet('a,q,"weather {""a"": 1}",tool_call')
    call = {"content": {"parts": [{"functionCall": {"name": "weather", "args": {"a": 1}}}]}}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 4, "thoughtsTokenCount": 6}
    last = {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}
    server.answer = lambda seen: events({"candidates": [call]}, last)
    done = suite("run", "--json").json
    assert (done["passed"], done["cost"]) == (1, 0.11)
    assert server.seen[0].path == "/v1beta/models/m:streamGenerateContent?alt=sse"


def test_an_agent_on_openais_sdk_is_checked_shown_recorded_and_replayed(suite, server, app):
    source = (
        "import openai\n"
        "def answer(prompt):\n"
        "    ask = openai.OpenAI().chat.completions.create\n"
        "    turns = [{'role': 'user', 'content': prompt}]\n"
        "    while (said := ask(model='m', messages=turns).choices[0].message).tool_calls:\n"
        "        turns += [said, {'role': 'tool', 'tool_call_id': 'c1', 'content': 'sunny'}]\n"
        "    return said.content\n"
    )
    app(source)
    suite.sheet(
        "a,q,weather,tool_call", "b,q,refund,not_tool_call", "c,q,It is fine.,exact_match",
        "d,q,weather,not_tool_call", "e,q,Checking,not_contains",
    )  # fmt: skip
    calling = success("", "Checking")
    calling["choices"][0]["message"] |= {"role": "assistant", "tool_calls": [WEATHER]}
    server.answer = lambda seen: "It is fine." if seen.body["messages"][1:] else Raw(calling)
    suite("run", "--record", "calls.jsonl")
    live = suite.read("results/results.csv")
    assert [name for name, row in suite.results().items() if row["status"] != "pass"] == ["d"]
    shown = suite("show", "a").out
    assert shown.index("Calls weather") < shown.index("sunny") < shown.index("It is fine.")
    suite.env["OPENAI_API_KEY"] = ""
    assert suite("run", "--replay", "calls.jsonl", "--json").json["calls"] == 0
    assert suite.read("results/results.csv") == live and len(server.seen) == 2
    suite("regress", "--update")
    assert '"record"' not in suite.read("baseline.json")  # a replay says nothing of steadiness
    app(source.replace("sunny", "wet"))
    assert "--record calls.jsonl" in suite("run", "--replay", "calls.jsonl", code=3).out


def test_a_stream_of_anthropics_sdk(suite, server, app):
    app(
        "import anthropic\n"
        "def answer(prompt):\n"
        "    turns, client = [{'role': 'user', 'content': prompt}], anthropic.Anthropic()\n"
        "    with client.messages.stream(model='m', max_tokens=9, messages=turns) as stream:\n"
        "        return stream.get_final_message().content[0].name\n",
        PRICES,
    )
    suite.sheet('a,q,"weather {""a"": 1}",tool_call')
    block = {"type": "tool_use", "id": "t", "name": "weather", "input": {}}
    start = {"role": "assistant", "content": [], "usage": {"input_tokens": 100, "output_tokens": 1}}
    parts = ({"type": "input_json_delta", "partial_json": text} for text in ('{"a"', ": 1}"))
    stream = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": part} for part in parts),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use"},
            "usage": {"output_tokens": 10},
        },
        {"type": "message_stop"},
    ]
    text = "".join(f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in stream)
    server.answer = lambda seen: Raw(text, headers={"content-type": "text/event-stream"})
    for cost in (0.11, 0):
        done = suite("run", "--json").json
        assert (done["passed"], done["cost"]) == (1, cost)
    assert [seen.path for seen in server.seen] == ["/v1/messages"]


def test_a_lost_tool_call_is_the_applications_drop_and_no_change_of_a_check(suite, server, app):
    app("def answer(prompt):\n    chat(prompt)\n    return 'done'\n")
    suite.sheet("a,q,weather,tool_call")
    calling = success("", "")
    calling["choices"][0]["message"]["tool_calls"] = [WEATHER]
    server.answer = lambda seen: Raw(calling)
    suite("run")
    suite("regress", "--update")
    server.answer = lambda seen: "no"
    suite("run", "--no-cache")
    done = suite("regress", "--json", code=1).json
    assert (
        done["broke"] == ["a"]
        and len(server.seen) > 7
        and "changed its verdict" not in str(done["notes"])
    )


def test_the_next_run_finishes_a_refresh_that_was_cut_short(suite, server, app):
    app("def answer(prompt):\n    return chat(prompt)\n")
    suite.sheet(*(f"c{n},[[one]]{n},one,contains" for n in range(4)))
    suite("run")
    suite("run", "--no-cache", "--max-calls", 1, code=3)
    assert [suite("run", "--json").json["calls"] for _ in range(2)] == [3, 0]
    suite("run", "--no-cache", "--only", "c0")
    assert suite("run", "--json").json["calls"] == 0


@pytest.mark.parametrize(("status", "verdict"), [(401, "error"), (429, "pass")])
def test_a_fallback_is_graded_unless_the_key_was_refused(suite, server, app, status, verdict):
    app(
        "def answer(prompt):\n    try:\n        return chat(prompt)\n"
        "    except OSError:\n        return 'Sorry'\n"
    )
    suite.sheet("a,q,Acme,not_contains")
    server.answer = lambda seen: error(status)
    suite("run", code=None)
    assert suite.results()["a"]["status"] == verdict


def test_calls_made_while_loading_are_reported_by_a_dry_run(suite, server, app):
    app("chat('warm up')\ndef answer(prompt):\n    return chat(prompt)\n", PRICES)
    assert "budget_exceeded" in suite("run", "--dry-run", "--budget", 0.001, code=2).err
    assert "$0.11" in suite("run", "--dry-run").err


def test_exact_tool_calls_of_an_agent_that_returns_text(suite, server, app):
    def answer(seen):
        message = {"content": "ok", "tool_calls": [WEATHER] * int(seen.prompt)}
        return Raw({"choices": [{"finish_reason": "stop", "message": message}]})

    server.answer = answer
    app("def answer(prompt):\n    return chat(prompt)\n")
    suite.sheet(
        "none,0,none,tool_calls_exactly",
        "one,1,weather,tool_calls_exactly",
        "two,2,weather,tool_calls_exactly",
        "not,1,weather,not_tool_calls_exactly",
    )
    suite("run")
    assert suite.statuses() == {"none": "pass", "one": "pass", "two": "fail", "not": "fail"}
    assert suite.results()["two"]["reason"] == 'extra call: weather {"a": 1}'
