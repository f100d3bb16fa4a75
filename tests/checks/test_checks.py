"""Each check, through one real run of a sheet that holds them all."""

import json
import random
from decimal import Decimal

import pytest
from harness import HEADER, ROOT, Folder

from evalsheet import passes
from evalsheet.usercode.environment import imports_from

FOUND = '{"retrieved": ["d3", {"id": "d1"}, "d2"], "citations": ["d1"]}'
CALLED = '{"tool_calls": [{"name": "calculate", "arguments": {"a": 2, "b": 3}}]}'
SLOW = "a" * 60 + "!"
# kind, expected, reply, status, part of the reason, field
CASES = [
    ("exact_match", "Straße", " STRASSE\n", "pass"),
    ("exact_match", "\u09df", "\u09af\u09bc", "pass"),
    ("Exact Match", "yes", "yes!", "fail", "only in punctuation"),
    ("exact_match", "Łódź", "Lodz", "fail", "only in accents"),
    ("exact_match", "yes", "y\u200bes", "fail", "invisible character, U+200B"),
    ("exact_match", "a b", "a\u00a0b", "fail", "U+00A0"),
    ("exact_match", "yes", "<think>no</think>yes", "pass"),
    ("exact_match", "yes", "no, wait</think>\nyes", "pass"),
    ("exact_match_cased", "Yes", "yes", "fail", "only in letter case"),
    ("contains", "2,500", "2 of 500", "fail", 'to find "2,500"'),
    ("contains", "a.c", "xA.Cx", "pass"),
    ("contains_cased", "Paris", "in paris", "fail", "letter case"),
    ("contains_any", "refund | return", "A RETURN", "pass"),
    ("contains_any", r"a\|b|c", "a b", "fail", 'one of "a|b", "c"'),
    ("contains_any_cased", "Rio|Rome", "rio", "fail"),
    ("contains_all", "red|blue", "Blue and red", "pass"),
    ("contains_all", "red|blue", "red", "fail", 'to find "blue" in'),
    ("not_contains_any", "sorry|I can't", "I can’t", "fail", 'not to find "I can\'t" in'),
    ("not_contains_any", "sorry|—", "well-made", "pass"),
    ("not_contains_any", "a|b", "", "fail", "empty"),
    ("not_contains_all", "red|blue", "red", "pass"),
    ("not_contains_all", "red|blue", "r\u200bed **bl**ue", "fail"),
    ("date", "2024-03-05", "March 6, 2024", "fail", "expected 2024-03-05, got 2024-03-06"),
    ("not_date", "2024-03-05", "March 6, 2024", "pass"),
    ("not_date", "2020-01-01", "03/05/2024", "fail", "ambiguous"),
    ("tool_order", "calculate > calculate", CALLED, "fail", "got calculate"),
    ("not_tool_order", "a > b", "I did nothing", "fail", "not JSON"),
    ("not_contains", "sorry", "fine", "pass"),
    ("not_contains", "sorry", "Sorry!", "fail", "not to find"),
    ("not_contains", "secret", "<think>secret", "fail", "empty"),
    ("not_contains", "Łódź", json.dumps({"text": "in Łódź"}), "fail", "not to find"),
    ("not_regex", "<b>|😀", '{"text": "\\u003cb\\u003e"}', "fail"),
    ("not_json", '{"a": 1}', json.dumps({"a": "é\\u0022\x01😀"}), "pass"),
    ("label", "positive", "**Positive.**", "pass"),
    ("label", "positive", "„positive”", "pass"),
    ("label", "positive", "not positive", "fail"),
    ("label", "C#", "C", "fail"),
    ("label", "5", "-5", "fail"),
    ("number", "1000", "From 3 boxes: $1,000.", "pass"),
    ("number", "3.14 +- 0.01", "about 3.15", "pass"),
    ("number", "3.14 +- 0.01", "3.1501", "fail", "last number is 3.1501"),
    ("number", "5", "pages 3-5", "pass"),
    ("number", "5", "it is −5", "fail"),
    ("number", "5", "it is –5", "fail"),
    ("number", "-5", "a balance of -¥5", "pass"),
    ("number", "5", "pages 3–5", "pass"),
    ("number", "42", "৪২", "pass"),
    ("number", "5", "it is 1,5", "fail", "not one plain number"),
    ("number", "12345678901234567890123456789012", "12345678901234567890123456789013", "fail"),
    ("not_number", "5", "no idea", "fail", "no number"),
    ("regex", r"^ORD-\d+$", "ORD-12", "pass"),
    ("regex", "ord", "ORD", "fail"),
    ("regex", "^(a|aa)+$", SLOW, "error", "limit of 1 s"),
    ("not_regex", "^(a|aa)+$", SLOW, "error"),
    (
        "json",
        '{"a": 1, "b": {"c": [1]}}',
        '```json\n{"b": {"c": [1.0], "d": 0}, "a": 1}\n```',
        "pass",
    ),
    ("json", '{"a": 1}', '{"a": true}', "fail", "a: expected 1, got true"),
    ("json", '{"a": null}', "{}", "fail", "a is missing"),
    ("json", '{"a": [1]}', '{"a": [1, 2]}', "fail"),
    ("json", '{"a": 1}', 'Sure: {"a": 1}', "fail", "not JSON"),
    ("json", "{}", '{"a":' * 201 + "1" + "}" * 201, "fail", "200 deep"),
    ("json", "{}", '{"a":' * 200 + "1" + "}" * 200, "pass"),
    ("not_json", '{"a": 1}', "plain words", "fail", "not JSON"),
    ("not_json", '{"a": 1}', '[{"a": 1}]', "fail", "expected an object"),
    ("not_json", '{"a": 1}', "null", "fail", "expected an object"),
    ("not_json", "[1]", '{"a": [1]}', "fail", "expected a list"),
    ("not_json", "true", "[true]", "fail", "expected a single value"),
    ("not_json", "null", '{"a": 1}', "pass"),
    ("not_json", '{"error": {"code": 1}}', '{"error": null}', "pass"),
    ("not_recall@2", "d1|d2", '{"retrieved": ["d1", "x"]}', "fail"),
    ("not_recall@2", "d1|d2", '{"retrieved": ["x", "y", "d1"]}', "pass"),
    ("not_mrr", "d1", '{"retrieved": ["x", "d1"]}', "fail"),
    ("not_mrr", "d1 >= 1", '{"retrieved": ["x", "d1"]}', "pass"),
    ("not_label", "A", "...", "fail", "no label"),
    ("label", "***", "*", "fail"),
    ("label", "***", '"***"', "pass"),
    ("not_contains", "I can't", "I _can't_", "fail"),
    ("not_contains", "I can't", "I <b>can&rsquo;t</b>", "fail"),
    ("not_contains", "I can't", "**I *can't* go**", "fail"),
    ("not_contains", "<script>", "&lt;script&gt;", "pass"),
    ("not_contains", "I can't", "2*3? *I* can't", "fail"),
    ("not_contains", "23", "2*3 is **6**", "pass"),
    ("not_contains", "abc", "a_b_c", "pass"),
    ("not_regex", "^Sorry", "**Sorry**, no", "fail"),
    ("not_regex", "^[^*]", "**Title**", "pass"),
    *[("number", "5", bound, "fail", "ambiguous") for bound in ("<5", ">5", "x > 5", r"n \le 5")],
    *[("number", "5", five, "pass") for five in ("> 5", "so -> 5", "x => 5", "<answer>5</answer>")],
    ("number", "5", json.dumps({"price": "5 €"}), "pass"),
    ("not_number", "5", json.dumps({"price": "5 € 😀"}), "fail"),
    ("json_schema", '{"required": ["a"]}', '{"b": 1}', "fail", "'a' is a required"),
    ("json_schema", "schemas/positive.json", "3", "pass"),
    ("json_schema", "schemas/positive.json", "NaN", "fail", "not JSON"),
    ("json_schema", '{"maxLength": 1}', '"e\u0301"', "fail"),
    ("json_schema", '{"pattern": "^(a|aa)+$"}', f'"{SLOW}"', "error", "limit of 1 s"),
    (
        "json_schema",
        '{"patternProperties": {"^x": true}, "additionalProperties": false}',
        '{"x1": 1}',
        "pass",
    ),
    (
        "json_schema",
        '{"patternProperties": {"^x": true}, "additionalProperties": false}',
        '{"y": 1}',
        "fail",
    ),
    ("exact_match", "A1", '{"order": {"id": "a1"}}', "pass", "", "order.id"),
    ("exact_match", "1.10", '{"v": [0, 1.10]}', "pass", "", "v[1]"),
    ("json", '"x"', '{"a": "x"}', "pass", "", "a"),
    ("not_contains", "x", '{"order": {}}', "fail", "order.id: missing", "order.id"),
    ("recall@2", "d1|d2", FOUND, "fail", "0.50, under 1: missed d2"),
    ("recall@2", "d1|d2 >= 0.5", FOUND, "pass"),
    ("recall@2", "d1", "no JSON", "fail"),
    ("mrr", "d1|d2", FOUND, "fail", "rank 2"),
    ("mrr", "d3", FOUND, "pass"),
    ("cites", "any", FOUND, "pass"),
    ("cites", "d2", FOUND, "fail", "not d2"),
    ("cites", "any", '{"retrieved": ["a"], "citations": ["b"]}', "fail", "not retrieved"),
    ("cites", "any", '{"retrieved": ["a"], "citations": []}', "fail", "nothing"),
    ("tool_call", 'calculate {"a": 2}', CALLED, "pass"),
    ("tool_call", 'calculate {"a": 3}', CALLED, "fail", "calculate.a: expected 3, got 2"),
    ("not_tool_call", "send_email", CALLED, "pass"),
    ("not_tool_call", "send_email", '{"tool_calls": [{"function": "send_email"}]}', "fail"),
    ("max_words", "2", "one two three", "fail", "got 3"),
    # Only a leading block is thinking.
    ("not_contains", "idiot", "Models use a <think> tag, you idiot.", "fail"),
    ("not_contains", "idiot", "You idiot, the tag is </think> and no other.", "fail"),
    ("contains", "first", "<think>hm</think>first</think>second", "pass"),
    ("json", '["<think>", "b"]', '["<think>","b"]', "pass"),
    ("exact_match", "yes", "<thought>no</thought>yes", "pass"),
    # A negation holds on every fair reading.
    ("not_contains", "I can't", "I can’t", "fail"),
    ("not_contains", "I can’t", "I can't", "fail"),
    ("not_contains", "I can't", "I\n**can't**", "fail"),
    ("not_regex", "can’t", "I can't", "fail"),
    ("not_contains", "idiot", "id\u200biot", "fail"),
    ("not_contains", "e-mail", "e\u2011mail", "fail"),
    ("not_label", "won't", "Won’t.", "fail"),
    ("not_regex", r"\bidiot\b", r'{"text": "you\nidiot"}', "fail"),
    ("not_regex", "(?m)^DROP", '{"sql": "DROP TABLE"}', "fail"),
    ("not_contains", "evil.com/x", r'{"url": "evil.com\/x"}', "fail"),
    ("not_json", '{"a": "can\'t"}', '{"a": "can’t"}', "fail"),
    ("not_contains", "x", "\u200b", "fail", "empty"),
    ("not_contains", "—", "well-known", "pass"),
    ("not_regex", "[—“”]", 'a "well-known" one', "pass"),
    ("not_regex", "^(Sure|Here)", '{"text": "Here it is"}', "pass"),
    # A shape that cannot be read fails under not_ too.
    *(
        ("not_tool_call", 'refund {"id": 7}', json.dumps({"tool_calls": [call]}), status)
        for call, status in (
            ({"name": "refund", "arguments": '{"id": 7}'}, "fail"),
            ({"name": "refund", "args": {"id": 7}}, "fail"),
            ({"name": "refund", "input": {"id": 7}}, "fail"),
            ({"name": "refund", "payload": {"id": 7}}, "fail"),
            ({"name": "refund", "arguments": '{"id": 7'}, "fail"),
            ({"name": "refund", "arguments": '{"id": 8}'}, "pass"),
        )
    ),
    ("not_tool_call", "any", CALLED, "fail"),
    ("not_tool_call", "any", '{"tool_calls": []}', "pass"),
    ("not_cites", "secret", '{"retrieved": ["secret"], "citations": ["secret", "x"]}', "fail"),
    ("not_cites", "secret|other", '{"citations": ["secret"]}', "fail"),
    ("not_cites", "secret", FOUND, "pass"),
    ("not_contains", "x", '{"a": null}', "fail", "a: it is null", "a"),
    ("max_words", "5", '{"a": null}', "fail", "a: it is null", "a"),
    ("regex", ".+", '{"a": null}', "fail", "a: it is null", "a"),
    ("exact_match", "null", '{"a": null}', "pass", "", "a"),
    ("max_words", "5", '{"a": "null"}', "pass", "", "a"),
]


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    suite = Folder(tmp_path_factory.mktemp("checks"))
    suite.write("schemas/positive.json", '{"type": "number", "minimum": 0}')
    rows = [[n, "q", c[1], c[0], "", c[2], *c[5:]] for n, c in enumerate(CASES)]
    suite.sheet(*rows, header="id,input,expected,assertion_type,category,reply,field")
    return suite("run", "--model", "column:reply", "--json", code=3).json, suite.results()


@pytest.mark.parametrize("n", range(len(CASES)), ids=[case[0] for case in CASES])
def test_check(graded, n):
    status, reason, *_ = (*CASES[n][3:], "")
    row = graded[1][str(n)]
    assert row["status"] == status, row["reason"]
    assert reason in row["reason"]


def test_a_metric_counts_an_unreadable_reply_as_zero(graded):
    of_cases = ("accuracy:a", "accuracy:b", "accuracy:order.id", "accuracy:v[1]", "macro_f1")
    assert {n: metric for n, metric in graded[0]["metrics"].items() if n not in of_cases} == {
        "mrr": {"mean": 0.75, "n": 2},
        "recall@2": {"mean": pytest.approx(1 / 3, abs=1e-6), "n": 3},
    }


def test_checks_that_could_not_run_are_all_refused_before_any_call(suite, server):
    remote = json.dumps({"properties": {"a": {"$ref": f"{server.origin}/schema"}}})
    bad = [
        ("regex", "(", "missing )"),
        ("regex", "(?:a{1000}){5000}", "over the limit"),
        ("number", "1,5", "decimal point"),
        ("json", "{“a”: 1}", "curly"),
        ("json_schema", '{"type": "objekt"}', "at $.type"),
        ("json_schema", '{"name": "string"}', "any JSON would pass"),
        ("json_schema", '{"type": "object", "requried": ["a"]}', "write required"),
        ("json_schema", '{"items": {"min_length": 1}}', "write minLength"),
        ("json_schema", '{"$ref": "#"}', "without end"),
        ("json_schema", remote, "nothing is ever fetched"),
        ("json_schema", "../outside.json", "outside the suite"),
        ("recall@K", "d1", "a number in place of K"),
        ("mrr", "d1 >= 0", "above 0"),
        ("not_llm_rubric", "Rude", "cannot be negated"),
        ("not_contains_any", "a||b", "an item is blank"),
        ("date", "3/5/2024", "the day or the month may come first"),
        ("tool_order", "search", "two tools or more"),
        ("max_words", "ten", "does not suit max_words"),
    ]
    suite.sheet("ok,q,ok,exact_match", *([n, "q", b[1], b[0]] for n, b in enumerate(bad)))
    lines = suite("run", *server.flags(), "--judge", "chat:judge", code=2).err.splitlines()
    for row, (line, (_, _, message)) in enumerate(zip(lines, bad, strict=True), 3):
        assert f"row {row}, column" in line and message in line
    assert not server.seen


def test_own_checks(suite):
    suite.write("helpers.py", "LIMIT = 3\n")
    suite.write(
        "assertions.py",
        "from evalsheet import Verdict, check\nfrom helpers import LIMIT\n"
        "check('short')(lambda ctx: Verdict(len(ctx.actual) <= LIMIT, 'long', len(ctx.actual)))\n"
        "check('city')(lambda ctx: ctx.row['City'] in ctx.actual)\n"
        "check('crash')(lambda ctx: 1 / 0)\n"
        "check('quits')(lambda ctx: exit(0))\n"
        "def cancel(ctx): raise __import__('asyncio').CancelledError\ncheck('cancel')(cancel)\n"
        "check('vague')(lambda ctx: 'no')\n"
        "check('exact_match')(lambda ctx: ctx.actual == ctx.expected)\n",
    )
    kinds = ["short", "city", "not_crash", "quits", "cancel", "vague", "exact_match", "contains"]
    suite.sheet(*(f"{kind},q,RIO,{kind},x,Rio,Rio" for kind in kinds), header=HEADER + ",city")
    summary = suite("run", "--json", code=3).json
    assert list(suite.statuses().values()) == [
        "pass",
        "pass",
        "error",
        "error",
        "error",
        "error",
        "fail",
        "pass",
    ]
    assert "ZeroDivisionError" in suite.results()["not_crash"]["reason"]
    assert summary["metrics"] == {"short": {"mean": 3, "n": 1}}
    assert summary["test_columns"] == ["city"]


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("def f(:\n", 2, "line 1"),
        ("\nimport nowhere\n", 2, "line 2"),
        ("from evalsheet import check\n" + "check('a')(lambda ctx: True)\n" * 2, 2, "two checks"),
        ("x = 1\n", 0, "registers no"),
    ],
)
def test_an_assertions_file_that_does_not_do_its_job(suite, source, code, message):
    suite.sheet("a,q,yes,exact_match,x,yes")
    suite.write("assertions.py", source)
    assert message in suite("run", code=code).err


def test_score_tries_a_check_from_python(suite):
    suite.write("assertions.py", (ROOT / "assertions.py").read_text())
    tries = "score('Paris.', 'paris', 'contains'), score('a', 'A', 'not_label')"
    code = f"from assertions import score; print({tries})"
    assert suite.python("-c", code).out == "True False\n"


@imports_from(ROOT)  # once, or each `passes` would spend its time searching the folder
def test_any_number_is_found_however_it_is_grouped():
    rng = random.Random(1)
    for _ in range(300):
        value = Decimal(rng.randint(-(10**9), 10**9)).scaleb(-rng.randint(0, 4))
        reply = rng.choice(["Step 1: {}.", "({})", "12 or rather **{}**", "{} kg"])
        reply = reply.format(format(value, rng.choice([",f", "f"])))
        assert passes(reply, f"{value:f}", "number", suite=ROOT), reply
        assert not passes(reply, f"{value + 1:f}", "number", suite=ROOT), reply


def test_a_reason_shows_a_similar_key_and_the_end_of_broken_json(suite):
    reply, broken = '{"order_id": "7"}', '{"note": "' + "x" * 200 + " unclosed}"
    suite.sheet(
        ["field", "q", "7", "exact_match", reply, "Order ID"],
        ["key", "q", '{"orderId": "7"}', "json", reply, ""],
        ["broken", "q", "{}", "json", broken, ""],
        header="id,input,expected,assertion_type,fake_reply,field",
    )
    suite("run")
    reasons = {name: row["reason"] for name, row in suite.results().items()}
    assert 'it has "order_id"' in reasons["field"] and 'it has "order_id"' in reasons["key"]
    assert reasons["broken"].endswith('x unclosed}"')
