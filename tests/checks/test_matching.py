"""The checks that pair things in any order: `tool_calls_exactly` and `json_unordered`."""

import itertools
import json
import random

from evalsheet.checks.matching import unpaired


def called(*calls):
    return json.dumps({"tool_calls": [{"name": name, "arguments": a} for name, a in calls]})


ONE, TWO, REFUND = ("get", {"id": 1}), ("get", {"id": 2}), ("refund", {"sum": 9})
EXACTLY, NOT_EXACTLY = "tool_calls_exactly", "not_tool_calls_exactly"
# kind, expected, reply, and the reason if it fails
CASES = [
    (EXACTLY, 'refund\nget {"id": 1}', called(ONE, REFUND), ""),
    (EXACTLY, 'get\n\nget {"id": 1}', called(ONE, TWO), ""),
    (EXACTLY, "any\nget", called(ONE, REFUND), ""),
    (EXACTLY, "get", called(ONE, REFUND), 'extra call: refund {"sum": 9}'),
    (EXACTLY, "get", called(ONE, ONE), "extra call: get"),
    (EXACTLY, "get\nget", called(ONE), "missing call: get"),
    (EXACTLY, 'get {"id": 1}', called(TWO), 'get {"id": 2}; missing call: get {"id": 1}'),
    (EXACTLY, "none", called(), ""),
    (EXACTLY, "None", called(*[ONE] * 7), "and 2 more"),
    (EXACTLY, "none", "I called nothing", "not JSON"),
    (NOT_EXACTLY, "none", called(ONE), ""),
    (NOT_EXACTLY, "get\nrefund", called(REFUND, ONE), "not to hold"),
    (NOT_EXACTLY, 'get {"id": 1}', called(("get", "{broken")), "arguments"),
    ("json_unordered", '{"a": [[1, 2], [3]]}', '{"a": [[3], [2, 1]], "b": 0}', ""),
    ("json_unordered", '[{}, {"a": 1}]', '[{"a": 1}, {"a": 2}]', ""),
    ("json_unordered", '{"a": [1, 1, 2]}', '{"a": [2, 2, 1]}', "a: expected the item 1, got 2"),
    ("json_unordered", "[1]", "[1, 1]", "expected [1], got [1, 1]"),
    ("json_unordered", "[1, 0]", "[false, true]", "expected the item 1"),
    ("not_json_unordered", "[1, 2]", "[2, 1]", "not to hold"),
    ("not_json_unordered", "[1, 2]", '{"a": [2, 1]}', "expected a list"),
    ("not_json_unordered", "[1, 2]", "[2, 3]", ""),
]


def test_each_verdict_and_reason(suite):
    suite.sheet(*([n, "q", case[1], case[0], "", case[2]] for n, case in enumerate(CASES)))
    suite("run")
    for case, row in zip(CASES, suite.results().values(), strict=True):
        assert row["status"] == ("fail" if case[3] else "pass") and case[3] in row["reason"], row
    assert "findings" in suite("audit", "--json", code=None).json


def test_calls_that_cannot_be_read_are_refused(suite):
    suite.write("tools.json", '[{"name": "get"}]')
    cells = ["none\nget", 'get {\n"id": 1}', "get, refund", "get\ngot"]
    suite.sheet(*([n, "q", cell, EXACTLY] for n, cell in enumerate(cells)))
    err = suite("run", "--tools", "tools.json", code=2).err
    assert "the only line" in err and err.count("one whole call a line") == 2
    assert "no tool got" in err


def test_as_many_are_paired_as_brute_force_finds():
    rng = random.Random(1)
    for _ in range(500):
        wanted, given = rng.randrange(6), rng.randrange(6)
        fits = {(w, g) for w in range(wanted) for g in range(given) if rng.random() < 0.4}
        most = max(len(fits & {*enumerate(order)}) for order in itertools.permutations(range(5)))
        missing, extra = unpaired(wanted, given, lambda *pair, fits=fits: pair in fits)
        assert (len(missing), len(extra)) == (wanted - most, given - most)
