"""Tool checks against a model that is offered tools, and what `audit` makes of the newer checks."""

import json

from loopback import Raw

SEAT = {"seat": {"type": "integer"}, "note": {"type": "string", "nullable": True}}
TOOLS = [
    {"name": "search"},
    {"name": "book", "parameters": {"type": "object", "properties": SEAT, "required": ["seat"]}},
    {"name": "odd", "parameters": {"type": "OBJECT"}},
]
SEARCH, BOOK, BAD = ("search", {}), ("book", {"seat": 1, "note": None}), ("book", {"seat": "1"})
# kind, expected, calls, and the reason if it fails
CASES = [
    ("tool_call", "book", [BOOK], ""),
    ("tool_call", "book", [BOOK, BAD], "break its schema at $.seat"),
    ("tool_call", "search", [SEARCH, BAD], ""),
    ("tool_call", "odd", [("odd", {})], ""),
    ("tool_call", "any", [], "any tool"),
    ("tool_call", "any", [("book", {})], "'seat' is a required"),
    ("tool_call", "any", [("fly", {})], "not in --tools"),
    ("not_tool_call", "book", [BAD], "not to hold"),
    ("not_tool_call", "any", [("fly", {})], "not to hold"),
    ("tool_order", "search > book", [SEARCH, ("odd", {}), BOOK], ""),
    ("tool_order", "search -> book", [BOOK, SEARCH], "got book > search"),
    ("tool_order", "search > book", [SEARCH, BAD], "break its schema"),
    ("tool_order", "search > book", [], "got no call"),
    ("not_tool_order", "book > search", [BAD, SEARCH], "not to hold"),
    ("not_tool_order", "book > search", [SEARCH, BOOK], ""),
]


def test_order_and_arguments(suite, server):
    def answer(seen):
        made = CASES[int(seen.prompt)][2]
        calls = [{"function": {"name": name, "arguments": json.dumps(a)}} for name, a in made]
        message = {"content": "ok", "tool_calls": calls}
        return Raw({"choices": [{"finish_reason": "stop", "message": message}]})

    server.answer = answer
    suite.write("tools.json", json.dumps(TOOLS))
    suite.sheet(*([n, n, case[1], case[0]] for n, case in enumerate(CASES)))
    flags = [*server.flags(), "--tools", "tools.json"]
    assert "odd has no valid JSON Schema" in suite("run", *flags).err
    for case, row in zip(CASES, suite.results().values(), strict=True):
        assert row["status"] == ("fail" if case[3] else "pass") and case[3] in row["reason"], row
    suite.sheet("a,q,search > bok,not_tool_order")
    assert "no tool bok" in suite("run", *flags, code=2).err


def test_audit_tries_lists_dates_and_orders(suite):
    suite.sheet(
        "any,Tea or coffee?,tea|chai,contains_any",
        "all,Name two colours,red|blue,contains_all",
        "echo,Is it due on 5 March 2024?,2024-03-05,date",
        "day,When is it due?,2024-03-31,date",
        "order,Book it,search > book,tool_order",
        "other,Name a drink,chai,label",
    )
    found = suite("audit", "--json", code=1).json
    accepts = {f["id"]: {wrong["kind"] for wrong in f["accepts"]} for f in found["findings"]}
    assert accepts == {
        "any": {"the input echoed", "the expected value negated"},
        "all": {"the expected value negated"},
        "echo": {"the input echoed"},
    }
    assert "(tea|chai)" in found["findings"][0]["advice"] and not found["unreached"]
