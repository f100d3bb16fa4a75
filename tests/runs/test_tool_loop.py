"""`eval_tool_results`: a model's calls are answered with canned results."""

import json

import pytest
from batch_server import BatchServer
from loopback import Raw
from sdk_types import assert_fits_sdk

HEADER = "id,input,expected,assertion_type,expected_2,assertion_type_2,eval_tool_results,eval_after"
TOOLS = [{"name": n, "parameters": {"type": "object", "properties": {}}} for n in ("find", "book")]
RESULTS = json.dumps({"find": {"results": ["none", {"seat": 7}]}, "book": "done"})
THOUGHT = {
    "messages": {"type": "thinking", "thinking": "", "signature": "SIGNED"},
    "responses": {"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "SIGNED"},
}


def calls(seen, *names):
    route, named = (
        seen.path.rpartition("/")[2],
        [(f"id-{len(results(seen))}-{n}", n) for n in names],
    )
    if route == "messages":
        uses = [{"type": "tool_use", "id": i, "name": n, "input": {"q": "ARG"}} for i, n in named]
        return Raw({"content": [THOUGHT[route], *uses], "stop_reason": "tool_use"})
    made = [(i, {"name": n, "arguments": '{"q": "ARG"}'}) for i, n in named]
    if route == "responses":
        items = [{"type": "function_call", "call_id": i, **call} for i, call in made]
        return Raw({"status": "completed", "output": [THOUGHT[route], *items]})
    listed = [{"id": i, "type": "function", "function": call} for i, call in made]
    message = {"role": "assistant", "content": None, "tool_calls": listed, "name": "SIGNED"}
    return Raw({"choices": [{"finish_reason": "tool_calls", "message": message}]})


def results(seen):
    """The id and the text of each result that was sent."""
    turns = seen.body.get("messages") or seen.body["input"]
    turns = [] if isinstance(turns, str) else turns
    blocks = [b for t in turns if isinstance(t.get("content"), list) for b in t["content"]]
    return [
        (part[key], part.get("output") or part["content"])
        for part in (*turns, *blocks)
        for key in ("tool_use_id", "tool_call_id", "call_id")
        if key in part and part.get("type") != "function_call"
    ]


def agent(seen):
    return [calls(seen, "find"), calls(seen, "find", "book"), None, "Booked."][len(results(seen))]


@pytest.fixture
def loop(suite, server):
    suite.write("prompts/v1.txt", "{input}")
    suite.write("tools.json", json.dumps(TOOLS))
    suite.write("evalsheet.toml", 'tools = "tools.json"')
    row = ["a", "go", "Booked.", "exact_match", "find > book", "tool_order", RESULTS, ""]
    suite.sheet(row, ["b", "go", "ARG", "contains", "", "", RESULTS, ""], header=HEADER)
    server.answer = agent
    return suite


@pytest.mark.parametrize("model", ["anthropic:m", "openai:m", "chat:m"])
def test_results_go_back_with_all_that_the_provider_wants_echoed(loop, server, model):
    loop("run", *server.flags(model), "--max-steps", "2")  # so the last step's echo is the cache's
    assert "still calling tools after 2 steps" in loop.results()["a"]["reason"]
    loop("run", *server.flags(model), "--record", "recorded.jsonl")
    assert len(server.seen) == 3
    last = server.seen[-1]
    assert results(last) == [
        ("id-0-find", "none"),
        ("id-1-find", '{"seat": 7}'),
        ("id-1-book", "done"),
    ]
    assert json.dumps(last.body).count("SIGNED") == 2
    assert_fits_sdk(last)
    live = loop.results()
    assert loop.statuses() == {"a": "pass", "b": "fail"}  # an argument is no part of the answer
    assert '--- Tool result\n{"seat": 7}' in loop("show", "a").out
    loop("run")
    assert loop.results() == live


def test_a_call_with_no_result_fails_and_the_next_turn_still_runs(loop, server):
    loop.sheet(
        ["a", "go", "x", "not_contains", "", "", '{"book": "done"}', ""],
        ["b", "go", "x", "not_contains", "", "", '{"find": {"results": ["x"]}, "book": 1}', ""],
        ["c", "so?", "Sorry", "contains", "", "", "", "a"],
        header=HEADER,
    )
    server.answer = lambda seen: "Sorry" if "so?" in json.dumps(seen.body) else agent(seen)
    loop("run", *server.flags("anthropic:m"))
    found = loop.results()
    assert loop.statuses() == {"a": "fail", "b": "fail", "c": "pass"}
    assert "it called find, which has no result" in found["a"]["reason"]
    assert "it called find 2 times" in found["b"]["reason"]
    [followed] = [seen for seen in server.seen if "so?" in json.dumps(seen.body)]
    assert results(followed) == [("id-0-find", "No result is available.")]


def test_a_dry_run_counts_every_step_and_a_batch_takes_each_in_a_round(loop):
    loop.sheet(["a", "go", "Booked.", "exact_match", "", "", RESULTS, ""], header=HEADER)
    with BatchServer() as server:
        server.answer = agent
        flags = server.flags("openai:m")
        assert loop("run", *flags, "--dry-run", "--json").json["calls"] == 8
        assert loop("run", *flags, "--batch", "--json").json["passed"] == 1
        assert len(server.batches) == 3
        assert loop("run", *flags, "--dry-run", "--json").json["calls"] == 0


def test_bad_results_are_named_before_any_call(loop, server):
    rows = [[n, "go", "x", "contains", "", "", cell, ""] for n, cell in enumerate(["{", "[1]"])]
    loop.sheet(*rows, ["t", "go", "x", "contains", "", "", '{"fnd": 1}', ""], header=HEADER)
    err = loop("run", *server.flags(), code=2).err
    assert "row 2, column eval_tool_results: it is not JSON" in err
    assert "row 3, column eval_tool_results: it must give each tool's name" in err
    assert "has no tool fnd. Did you mean find?" in err
    loop.write("evalsheet.toml", "")
    assert "Name their file with --tools" in loop("run", *server.flags(), code=2).err
    assert not server.seen


def test_a_negated_check_reads_what_was_said_between_calls(loop, server):
    def talkative(seen):
        if results(seen):
            return "Booked."
        reply = calls(seen, "find")
        reply.body["content"].insert(1, {"type": "text", "text": "Acme is cheaper."})
        return reply

    loop.sheet(["a", "go", "Acme", "not_contains", "", "", RESULTS, ""], header=HEADER)
    server.answer = talkative
    loop("run", *server.flags("anthropic:m"))
    assert loop.statuses() == {"a": "fail"}


def test_a_providers_own_tool_is_not_sent_as_a_function(loop, server):
    loop.write("tools.json", '[{"type": "web_search_20250305", "name": "web_search"}]')
    assert "provider's own tools" in loop("run", *server.flags("anthropic:m"), code=2).err
