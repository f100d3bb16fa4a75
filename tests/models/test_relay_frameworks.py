"""An agent on a real framework, which knows nothing of the relay."""

from importlib.util import find_spec

from harness import require
from loopback import Raw

AGENT = '''
from pydantic_ai import Agent

def stock(item: str) -> str:
    """How many of an item are left."""
    return f"7 of {item}"

def answer(prompt):
    return Agent("openai-responses:m", tools=[stock]).run_sync(prompt).output
'''


def provider(seen):
    """Calls the tool, and then repeats its result. Each reply has new ids, as a real one does."""
    unique = str(id(seen))
    if result := seen.body["input"][-1].get("output"):
        content = [{"type": "output_text", "text": f"We have {result}.", "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    else:
        item = {"type": "function_call", "call_id": unique, "name": "stock"}
        item["arguments"] = '{"item": "rope"}'
    reply = {"id": unique, "object": "response", "created_at": 1, "model": "m"}
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    return Raw(reply | {"status": "completed", "output": [item | {"id": unique}], "usage": usage})


def test_pydantic_ai_is_priced_checked_cached_and_replayed(suite, server):
    require(find_spec("pydantic_ai"), "pydantic-ai-slim[openai], from the dev extra")
    suite.write("app.py", AGENT)
    suite.write(
        "evalsheet.toml",
        'model = "python:app.py:answer"\nrelay = true\nworkers = 1\n'
        "prices.m = {input = 1000, output = 1000}\n",
    )
    suite.sheet(
        "said,Any rope?,We have 7 of rope.,exact_match",
        'called,Any rope?,"stock {""item"": ""rope""}",tool_call',
        "forbidden,Any rope?,stock,not_tool_call",
    )
    suite.env["OPENAI_BASE_URL"], server.answer = server.url, provider
    statuses = {"said": "pass", "called": "pass", "forbidden": "fail"}

    first = suite("run", "--json", "--record", "calls.jsonl").json
    assert (first["calls"], first["cost"], suite.statuses()) == (2, 0.22, statuses)
    second = suite("run", "--json").json
    assert (second["calls"], second["cost"], suite.statuses()) == (0, 0, statuses)

    (suite / ".evalsheet/cache.sqlite").unlink()
    suite("run", "--replay", "calls.jsonl", env={"OPENAI_API_KEY": ""})
    assert suite.statuses() == statuses and len(server.seen) == 2
