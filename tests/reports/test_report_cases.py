"""How the report page shows one case, and the cases behind a cell of a confusion matrix."""

import json
import shutil

import pytest
from loopback import Raw

from evalsheet.checks.tools import calls_at_fault
from evalsheet.core.records import (
    Attempt,
    Case,
    Check,
    Job,
    Message,
    Outcome,
    Relayed,
    Reply,
    Request,
    ToolCall,
)
from evalsheet.core.text import quoted
from evalsheet.reports.faults import Faults, whole_reason

PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True}
TWO_CHECKS = "id,input,expected,assertion_type,expected_2,assertion_type_2,fake_reply"
LONG = "I am sorry, but I cannot see the earlier messages, so I do not know which order that was."
# The left edge of each of these words, in the element's text.
LEFT_EDGES = """(element, words) => words.map((word) => {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (!walker.nextNode().data.includes(word));
  const range = new Range(), start = walker.currentNode.data.indexOf(word);
  range.setStart(walker.currentNode, start);
  range.setEnd(walker.currentNode, start + word.length);
  return range.getBoundingClientRect().left;
})"""


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def opened(page, name):
    if page.is_visible("#close"):
        page.click("#close")
    page.click(f"#rows >> text='{name}'")
    return page


def calling(*names):
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": '{"id": 7}'}}
        for name in names
    ]
    return Raw({"choices": [{"finish_reason": "tool_calls", "message": {"tool_calls": calls}}]})


@pytest.fixture
def chat(suite, server):
    """Three turns. The second makes a forbidden call, and the third has forgotten the first."""
    names, schema = ("find", "cancel"), {"type": "object"}
    tools = [{"name": name, "description": name, "parameters": schema} for name in names]
    results = '{"find": "found", "cancel": "gone"}'
    suite.write("tools.json", json.dumps(tools))
    suite.sheet(
        "one,Hello,Hi,contains,,,,",
        ["two", "Look only", "find", "tool_call", "cancel", "not_tool_call", "one", results],
        "three,Which order?,7,contains,,,two,",
        header=TWO_CHECKS.replace("fake_reply", "eval_after,eval_tool_results"),
    )
    replies = {"Hello": "Hi", "Look only": calling(*names), "gone": "Done", "Which order?": LONG}
    server.answer = lambda seen: replies[seen.prompt]
    suite("run", *server.flags(), "--tools", "tools.json")
    return suite


def test_the_call_or_turn_that_failed_is_marked_and_its_reason_is_whole(chat, visit):
    page = visit(chat)
    reasons = ['it called cancel {"id": 7}', 'expected to find "7" in this reply']
    assert texts(page, ".card .why") == reasons
    assert texts(opened(page, "two"), ".fault") == ['Calls cancel {"id": 7}']
    assert texts(opened(page, "three"), "li.fault .text") == [LONG]
    assert texts(page, ".blame") == [
        "✕ This call failed a check in two",
        "✕ This reply failed a check",
    ]
    assert page.text_content("#details").count(LONG) == 1
    page.click(".blame a")
    assert texts(page, "#details .why") == reasons[:1]
    assert texts(opened(page, "one"), ".fault") == []


def test_a_review_does_not_mark_the_turn(chat, visit):
    page = visit(chat)
    page.click("#start-review")
    assert page.is_visible("#review .exchange") and texts(page, "#review .fault") == []


def test_a_checkout_without_the_calls_says_so_and_has_every_check(chat, visit):
    assert texts(opened(visit(chat), "two"), ".missing") == []
    shutil.rmtree(chat / ".evalsheet")
    page = opened(visit(chat), "two")
    assert "Not recorded here: any tool calls" in page.inner_text(".missing")
    assert "The whole exchange" not in page.inner_text("#details")
    assert texts(page, ".check") == [
        "FailedShould not call the tool: cancel",
        "PassedShould call the tool: find",
    ]
    assert texts(page, "#details .why") == ["it made calls that this check forbids"]
    assert "Not recorded here" in chat("show", "two").out


@pytest.mark.parametrize(
    ("kind", "expected", "positions"),
    [
        ("not_tool_call", 'get {"id": 2}', [2]),
        ("not_tool_call", "any", [0, 1, 2]),
        ("tool_call", 'get {"id": 3}', [0, 2]),
        ("tool_call", "absent", []),
        ("tool_call", 'get {"id": 1}', []),
        ("tool_calls_exactly", 'get {"id": 2}\npay', [0]),
        ("not_tool_order", "pay > pay", [1]),
        ("not_tool_call", "a suite's own spelling", []),
        ("contains", "get", []),
    ],
)
def test_the_calls_at_fault(kind, expected, positions):
    calls = [ToolCall("get", {"id": 1}), ToolCall("pay", {}), ToolCall("get", {"id": 2})]
    assert calls_at_fault(Check(kind, expected), calls) == positions


def test_an_applications_earlier_turn_is_marked_though_its_steps_are_not_in_the_history():
    def attempt(name, request, reply, status):
        case = Case(name, 0, "", (), "", False, 1, "", {})
        return Attempt(Job(case, 0), request, reply, [Outcome(Check("contains", "x"), status)])

    steps = (Message("assistant", "", (ToolCall("get", {}),)), Message("tool", "got"))
    first = attempt("first", Request("a"), Reply("b", relayed=Relayed(steps, None)), "fail")
    history = (Message("user", "a"), Message("assistant", "b"))
    second = attempt("second", Request("c", history=history), Reply("x"), "pass")
    faults = Faults([first, second])
    assert (faults.of(first), faults.of(second)) == ([{"turn": 3}], [{"turn": 1, "case": "first"}])


@pytest.mark.parametrize(
    ("field", "answer", "reply", "called"),
    [
        ("", "", f"{LONG} No. ", "this reply"),
        ("text", "", json.dumps({"text": f"{LONG} No."}), "the reply's text"),
        ("", "text", json.dumps({"text": f"{LONG} No."}), "the reply's text"),
    ],
)
def test_no_quotation_in_a_reason_is_cut_short(field, answer, reply, called):
    stored = f"expected {quoted(LONG)}, got {quoted(LONG)}"
    outcome = Outcome(Check("exact_match", LONG, field), "fail", stored)
    assert whole_reason(outcome, Reply(reply), answer) == f'expected "{LONG}", got {called}'


def test_each_failed_check_is_shown_and_comes_before_a_long_reply(suite, visit):
    long = "word " * 3999 + "last."
    suite.sheet(["a", long, "yes", "exact_match", "yes", "contains", long], header=TWO_CHECKS)
    suite("run")
    page = visit(suite, **PHONE)
    assert texts(page, ".card .expected") == ["Should be exactly: yes", "Should contain: yes"]
    reasons = opened(page, "a").locator("#details .why").all()
    assert len(reasons) == 2 and all(0 < each.bounding_box()["y"] < 400 for each in reasons)
    assert texts(page, "#details section pre") == [long]


def test_the_repeat_that_decided_comes_first(suite, server, visit):
    suite.sheet("a,q,yes,contains,,")
    replies = iter(["yes", "no", "no"])
    server.answer = lambda seen: next(replies)
    suite("run", *server.flags(), "--repeat", 3, "--workers", 1)
    page = opened(visit(suite), "a")
    assert texts(page, ".check .tag") == ["Failed", "Passed", "Failed"]
    assert texts(page, "#details section pre") == ["no", "yes"]


def test_a_reply_that_gained_a_space_is_shown_once(suite, server, visit):
    suite.sheet("a,q,yes,contains,,")
    server.answer = lambda seen: "yes"
    suite.accept(*server.flags())
    server.answer = lambda seen: "yes "
    suite("run", *server.flags(), "--no-cache")
    assert texts(opened(visit(suite), "a"), "#details section pre") == ["yes"]


@pytest.mark.parametrize("scripts", [True, False])
def test_a_reason_that_quotes_arabic_reads_in_order(suite, visit, scripts):
    suite.sheet(["a", "q", 'شكرا "لك" 5', "exact_match", "", 'قال "نعم" ثم سكت'])
    suite("run")
    page = visit(suite, java_script_enabled=scripts)
    reason = opened(page, "a").locator("#details .why") if scripts else page.locator(".card .why")
    from_the_left = ["expected", "5", "لك", "شكرا", "got", "سكت", "نعم", "قال"]
    edges = reason.evaluate(LEFT_EDGES, from_the_left)
    assert edges == sorted(edges)


def test_a_cell_opens_its_cases_and_a_long_label_can_be_read(suite, visit):
    long = "billing_dispute_about_a_charge_that_was_made_twice & more"
    given = [(long, long), (long, "Other."), (long, "other"), ("other", "dunno"), ("Other", long)]
    suite.sheet(*([f"c{n}", "q", e, "label", "", said] for n, (e, said) in enumerate(given)))
    suite("run")
    page = visit(suite, **PHONE)
    fit = "all => all.every((each) => each.scrollWidth <= each.clientWidth)"
    assert page.locator("#confusion th, #confusion bdi, html").evaluate_all(fit)
    found = []
    for cell in page.locator(".cell:has(a)").all():
        cell.tap(position={"x": 30, "y": 5})
        found.append(texts(page, "#rows .id"))
    assert found == [["c0"], ["c1", "c2"], ["c4"], ["c3"]]
    page.reload()
    assert texts(page, "#labels [aria-pressed=true]") == ['Expected "Other", got another reply 1']
    page.click("#labels >> text=All 5")
    assert len(texts(page, "#rows .id")) == 5
