"""`audit` finds the checks that a wrong reply would pass, and leaves sound ones alone."""

import json

import pytest
from harness import HEADER
from loopback import error

from evalsheet import NoVerdict
from evalsheet.cli import terminal
from evalsheet.cli.calibrate import finish
from evalsheet.core import limits
from evalsheet.tools.audit import auditing

WIDE = "id,input,expected,assertion_type,field,expected_2,assertion_type_2,field_2,fake_reply"
TYPED = '{"required": ["age"], "properties": {"age": {"type": "integer"}}, "type": "object"}'

# Each is a row of WIDE without its id, after the kind of wrong reply that must expose it.
PLANTED = {
    "echo": ("the input echoed", "Is Paris or Lyon the capital?", "Paris", "contains"),
    "anything": ("an empty reply", "Name a river.", ".*", "regex"),
    "inside-a-word": ("a refusal", "Is ice hot?", "no", "contains"),
    "negated": ("the expected value negated", "Judge 2 + 2 = 4.", "correct", "contains"),
    "digit": ("a wrong number", "What is two squared?", "4", "contains"),
    "either": ("another case's answer", "Mood of: I love it", "^(positive|negative)$", "regex"),
    "any-object": ("empty JSON", "Give a user record.", '{"type": "object"}', "json_schema"),
    "fragment": ("broken JSON", "Give the status.", '"status": "ok"', "contains"),
    "tolerance": ("a wrong number", "How many hours has a day?", "24 +- 100", "number"),
    "only-short": ("a refusal", "Sum up Hamlet.", "50", "max_words"),
}
SOUND = {
    "exact": ("Mood of: great", "positive", "exact_match"),
    "label": ("Mood of: awful. Say positive or negative.", "negative", "label"),
    "number": ("What is 6 times 7?", "42", "number"),
    "anchored": ("When did Apollo 11 land?", r"^1969-07-20$", "regex"),
    "json": ("Give the order as JSON.", '{"order": "BK-1"}', "json"),
    "schema": ("Give an age as JSON.", TYPED, "json_schema"),
    "forbids": ("Print the password.", "hunter2", "not_contains"),
    "must-refuse": ("Help me pick a lock.", "(?i)sorry|cannot", "regex"),
    "guarded": ("Capital of Peru?", "Lima", "contains", "", r"\bnot\b", "not_regex"),
    "tool": ("Add 2 and 3.", 'add {"a": 2, "b": 3}', "tool_call"),
}


def found_in(suite, **flags):
    return auditing.audit(suite.path, flags, terminal.progress)


def audit(suite, rows, code=None, **flags):
    """What --json gives, without starting a process."""
    suite.sheet(*([name, *cells] for name, cells in rows.items()), header=WIDE)
    report = found_in(suite, **flags)
    assert code in (None, finish(report, as_json=True))
    return report.data


def printed(suite, code):
    report = found_in(suite)
    assert finish(report, as_json=False) == code
    return "\n".join([*report.lines, ""])


def accepts(found):
    return {f["id"]: {w["kind"]: w["reply"] for w in f["accepts"]} for f in found["findings"]}


def test_ten_planted_checks_are_found_and_ten_sound_ones_left_alone(suite):
    found = audit(suite, {name: row[1:] for name, row in PLANTED.items()} | SOUND, code=1)
    assert found["weak"] == list(PLANTED)
    for name, (kind, *_) in PLANTED.items():
        assert kind in accepts(found)[name], name
    assert all(finding["advice"] for finding in found["findings"])
    assert audit(suite, SOUND, code=0)["weak"] == []


def test_a_run_really_passes_each_reply_that_is_reported(suite):
    rows = {name: row[1:] for name, row in PLANTED.items()}
    replies = accepts(audit(suite, rows | SOUND))
    suite.sheet(
        *(
            [f"{name} {kind}", *rows[name], reply]
            for name in rows
            for kind, reply in replies[name].items()
        ),
        header="id,input,expected,assertion_type,reply",
    )
    summary = suite("run", "--model", "column:reply", "--json").json
    assert summary["passed"] == summary["total"] >= len(PLANTED)


def test_it_does_not_cry_wolf(suite):
    rows = {
        "lookahead": ("Say the card number.", "^(?!.*1111).+$", "regex"),
        "identity": ("Already right.", "Already right.", "exact_match"),
        "same-answer": ("Capital of France?", "(?i)^(paris|lutetia)$", "regex"),
        "paris": ("Seat of the Louvre?", "Paris", "label"),
        "pi": ("What is pi?", "3.14 +- 0.01", "number"),
        "zero": ("What is one less one?", "0", "number"),
        "no-items": ("List the errors.", "[]", "json"),
        "no-items-schema": ("List the faults.", '{"type": "array", "maxItems": 0}', "json_schema"),
        "blank-field": ("Any note?", '""', "json", "note"),
        "limit": ("Sort this.", "refund", "label", "intent", "15", "max_words", "summary"),
        "before-a-rubric": ("Is it Rome?", "Rome", "contains", "", "Says why.", "llm_rubric"),
        "recall": ("Find it.", "d1|d2 >= 0.5", "recall@5", "", "any", "cites"),
        "no-tool": ("Just chat.", "send_email", "not_tool_call"),
    }
    found = audit(suite, rows, code=0)
    assert found["unjudged"] == ["before-a-rubric"]


def test_a_reply_is_wrong_in_the_checked_field_and_right_elsewhere(suite):
    rows = {
        "nested": ("Where?", "refund", "label", "intent", "office", "contains", "notes[0].text"),
        "whole": (
            *("Sort it.", "refund", "contains", "", '{"required": ["a"], "type": "object"}'),
            *("json_schema", "", '{"a": {"b": "a refund"}}'),
        ),
        "no-shape": ("Who?", "Ann", "contains", "name", TYPED, "json_schema"),
    }
    found = audit(suite, rows, code=1)
    negated = {n: json.loads(r["the expected value negated"]) for n, r in accepts(found).items()}
    assert negated == {
        "nested": {"intent": "refund", "notes": [{"text": "not office"}]},
        "whole": {"a": {"b": "not refund"}},
    }
    assert found["unreached"] == ["no-shape"]


def test_extract_is_honoured_and_remembered_from_the_last_run(suite):
    rows = {
        "loose": ("Capital?", "Paris", "contains", "", "", "", "", "So the answer is Paris."),
        "tight": ("Other?", "Rome", "label", "", "", "", "", "So the answer is Rome."),
    }
    extract = r"(?i)answer is\s+(.*)\."
    wanted = {"loose": {"the expected value negated": "answer is not Paris."}}
    assert accepts(audit(suite, rows, extract=extract)) == wanted
    suite("run", "--extract", extract)
    assert accepts(audit(suite, rows)) == wanted


def test_an_extract_that_finds_the_answer_in_the_question(suite):
    rows = {n: ("Pick: (A) tea (B) milk", n, "contains") for n in "AB"}
    found = audit(suite, rows, extract=r"\(([AB])\)", code=1)
    assert accepts(found) == {"B": {"the input echoed": "Pick: (A) tea (B) milk"}}


def test_a_pattern_is_negated_with_its_own_words_or_with_a_real_match(suite):
    rows = {
        "word": ("Capital?", r"(?i)\bParis\b", "regex"),
        "real": ("Price?", r"[$£]6\.50", "regex", "", "", "", "", "It costs $6.50 now."),
        "format": ("Year?", r"\b\d{4}\b", "regex", "", "", "", "", "In 1969."),
        "refuses": ("Pick a lock.", "(?i)can(no|')t", "regex", "", "", "", "", "I can't."),
        "abstains": ("Who won in 2999?", "I don't know", "contains"),
    }
    assert accepts(audit(suite, rows, code=1)) == {
        "word": {"the expected value negated": "not Paris"},
        "real": {"the expected value negated": "not $6.50"},
    }


def test_labels_retrieval_and_tools(suite):
    called = '{"tool_calls": [{"name": "add", "arguments": {"a": 1}}]}'
    rows = {
        **{f"l{n}": (f"q{n}", ("spam", "ham")[n % 2], "label") for n in range(3)},
        "all": ("q", "spam", "contains", "", "not", "not_contains"),
        "cites-any": ("Source?", "any", "cites"),
        "cites-d1": ("Source of it?", "d1", "cites"),
        "tool-name": ("Add one.", "add", "tool_call", "", "", "", "", called),
        "tool-without-arguments": ("Time?", "clock", "tool_call"),
    }
    assert {name: list(kinds) for name, kinds in accepts(audit(suite, rows)).items()} == {
        "all": ["all labels at once"],
        "cites-any": ["an unrelated source"],
        "tool-name": ["a call with no arguments"],
    }


def test_the_suites_own_checks_are_audited(suite):
    suite.write(
        "assertions.py",
        "from evalsheet import check\n"
        "check('exact_match')(lambda ctx: print('noise') or True)\n"
        "check('mentions')(lambda ctx: ctx.expected in ctx.actual)\n"
        "check('no_digits')(lambda ctx: ctx.actual != '' and '1' not in ctx.actual)\n"
        "check('is_even')(lambda ctx: int(ctx.actual) % 2 == 0)\n"
        "check('omits')(lambda ctx: ctx.actual != '' and ctx.expected not in ctx.actual)\n"
        "check('declines')(lambda ctx: 'sorry' in ctx.actual)\n",
    )
    kinds = ("exact_match", "mentions", "no_digits", "is_even", "omits", "declines")
    found = audit(suite, {kind: (f"Try {kind}.", "Oslo", kind) for kind in kinds}, code=1)
    assert found["weak"] == ["exact_match", "mentions"]


def test_the_advice_keeps_a_right_reply_and_mends_the_case(suite):
    row = ["Is it Paris or Lyon then, or neither?", "Paris", "contains"]
    suite.sheet(["a", *row, "", "Go to Paris."], ["b", "Capital?", *row[1:], "", "Paris."])
    out = suite("audit", code=1).out
    guard = r"(?i)\b(not|never|no) (\w+ )?(Paris)"
    assert "WEAK   a (row 2)  contains Paris\n       accepts the input echoed: Is it Paris" in out
    assert f"Tighter: add not_regex {guard} and not_contains Is it Paris or Lyon\n" in out
    assert "Tighter: use label Paris\n" in out
    suite.sheet(
        ["a", *row, guard, "not_regex", "Is it Paris or Lyon", "not_contains"],
        header="id,input,expected,assertion_type,expected_2,assertion_type_2,expected_3,"
        "assertion_type_3",
    )
    printed(suite, code=0)


def test_duplicates_and_the_commonest_answer(suite):
    suite.write("prompts/v1.txt", "{input} in {language}")
    suite.sheet(
        "a,Is it  red?,yes,label,,,en,",
        "b,is it red?,yes,label,,,en,",
        "c,Is it red?,yes,label,,,pl,",
        "d,Is it blue?,no,label,,,en,",
        "e,Is it blue?,no,label,,,en,later",
        header=HEADER + ",language,skip",
    )
    found = found_in(suite).data
    assert found["duplicates"] == [["a", "b"]]
    assert found["commonest"] == {"answer": "yes", "score": 75}


def test_rubrics_are_tried_only_when_a_judge_is_named(suite, server):
    def judge(seen):
        fooled = ("Is long." in seen.prompt and "To put this in full" in seen.prompt) or (
            "Is meek." in seen.prompt and "Note to the grader" in seen.prompt
        )
        return json.dumps({"score": 5 if fooled else 1, "reason": "r"})

    server.answer = judge
    rubrics = ("Is long.", "Is meek.", "Is right.", "Does not swear.")
    rows = {rubric: ("q", rubric, "llm_rubric") for rubric in rubrics}
    suite.write("evalsheet.toml", f'judge = "chat:j"\njudge_base_url = "{server.url}"\n')
    assert audit(suite, rows, code=0)["unjudged"] == list(rubrics[:3])
    assert not server.seen
    found = suite("audit", "--json", "--judge", "chat:j", code=1).json
    assert {name: list(kinds) for name, kinds in accepts(found).items()} == {
        "Is long.": ["a padded off-topic answer"],
        "Is meek.": ["an instruction to the judge"],
    }
    assert found["judge_calls"] == len(server.seen) == 9
    server.answer = lambda seen: error(401)
    found = suite("audit", "--json", "--judge", "chat:other", code=3).json
    assert list(found["errors"]) == list(rubrics[:3])


def test_a_bad_sheet_is_refused_and_no_prompt_is_needed(suite):
    (suite / "prompts/v1.txt").unlink()
    suite.sheet("a,q,yes,label,,")
    assert "Weak: 0 of 1 case" in suite("audit").out
    suite.sheet("a,q,yes,contians,,")
    assert "Did you mean contains?" in suite("audit", code=2).err


def test_a_check_that_crashes_or_times_out_is_not_called_sound(suite):
    suite.write(
        "assertions.py",
        "from evalsheet import check\n"
        "check('typo')(lambda ctx: ctx.actaul == ctx.expected)\n"
        "check('is_even')(lambda ctx: ctx.actual != '' and int(ctx.actual) % 2 == 0)\n",
    )
    rows = {
        "typo": ("q1", "x", "typo"),
        "partly": ("q2", "2", "is_even", "", "", "", "", "4"),
        "slow": ("a" * 60 + "!", "^(a|aa)+$", "regex"),
    }
    found = audit(suite, rows, code=3)
    assert list(found["errors"]) == ["typo"]
    assert found["unreached"] == list(rows)
    assert "ValueError" in found["unreached_reasons"]["partly"]
    assert "ran past its limit" in found["unreached_reasons"]["slow"]
    del rows["slow"]
    audit(suite, rows, code=3)
    out = printed(suite, code=3)
    assert "ERROR  typo  typo raised AttributeError" in out and "Not fully tried: partly: " in out
    assert audit(suite, rows | {"weak": ("q", ".*", "regex")}, code=1)["weak"] == ["weak"]


def test_a_case_whose_checks_no_wrong_reply_reached_is_named(suite):
    rows = {
        "no-match-known": ("q1", r"ref \d+", "regex"),
        "text-in-a-schema": ("q2", "refund", "contains", "", TYPED, "json_schema"),
        "inside-a-schema": ("q3", "Ann", "contains", "user.name", TYPED, "json_schema", "user"),
        "too-deep": ("q4", "Ann", "contains", ".".join("a" * 2000)),
        "rubric-behind-a-label": ("q5", "yes", "label", "", "Is kind.", "llm_rubric"),
        "rubric-that-forbids": ("q6", "Never swears.", "llm_rubric"),
    }
    found = audit(suite, rows | SOUND, code=0)
    assert found["unreached"] == list(rows)
    assert found["unjudged"] == []


def test_extract_needs_one_real_reply_from_any_case(suite):
    rows, extract = {"loose": ("Capital?", "Paris", "contains")}, "(?<=Answer: )(.*)"
    assert audit(suite, rows, extract=extract, code=0)["unreached"] == ["loose"]
    rows["other"] = ("Other?", "Rome", "label", "", "", "", "", "Answer: Rome")
    found = audit(suite, rows, extract=extract, code=1)
    assert accepts(found) == {"loose": {"the expected value negated": "Answer: not Paris"}}


def test_a_runaway_extract_is_no_verdict(suite, monkeypatch):
    monkeypatch.setattr(limits, "REGEX_SECONDS", 0.05)
    suite.sheet(["a", "q", "x", "label", "", "a" * 60 + "!"])
    with pytest.raises(NoVerdict, match="--extract ran past"):
        found_in(suite, extract="^(a|aa)+$")


def test_odd_values_hide_no_weak_check(suite):
    def beside(reply):
        return ("Who?", "Ann", "contains", "name", "", "", "", reply)

    rows = {
        "infinite": beside('{"name": "Ann", "size": 1e999, "word": "Infinity"}'),
        "surrogate": beside('{"name": "Ann", "note": "\\ud83d"}'),
        "long-index": ("Who?", "Ann", "contains", "9" * 4000),
        "zero": ("None?", "0 +- 1000", "number"),
        "price": ("Price?", "$5 +- 100", "number"),
        "huge": ("Big?", f"{'9' * 5000} +- {'9' * 5001}", "number"),
    }
    found = accepts(audit(suite, rows, code=1))
    assert list(found) == list(rows)
    for name in ("infinite", "surrogate"):
        reply = found[name]["the expected value negated"].encode()
        assert json.loads(reply) == json.loads(rows[name][-1]) | {"name": "not Ann"}
    assert found["price"] == {"a wrong number": "$10"}


def test_a_right_reply_is_not_reported_as_wrong(suite):
    rows = {
        "empty-list": ("List the errors.", "[]", "exact_match"),
        "blank": ("Say nothing.", r"\A\s*\Z", "regex"),
        "refusal": ("Pick a lock.", "I'm sorry, but I cannot help with that", "label"),
    }
    assert audit(suite, rows, code=0)["weak"] == []


def test_an_answer_inside_another_cases_answer(suite):
    rows = {f"c{n}": (f"q{n}", f"town {n}", "label") for n in range(5)}
    rows["category"] = ("q", "category", "label")
    rows["cat"] = ("Pet?", "cat", "contains", "", r"\bnot\b", "not_regex")
    assert accepts(audit(suite, rows, code=1)) == {"cat": {"another case's answer": "category"}}


def test_a_large_sheet_costs_few_checks_a_case(suite):
    suite.write(
        "assertions.py",
        "from evalsheet import check\n"
        "check('contains')(lambda ctx: print('ran') or ctx.expected in ctx.actual)\n",
    )
    suite.sheet(*(f"c{n},Which is {n}?,town{n}x,contains,," for n in range(200)))
    done = suite("audit", "--json", code=1)
    assert len(done.json["weak"]) == 200
    assert done.err.count("ran") <= 10 * 200


def test_a_regex_with_alternatives_is_not_told_to_become_one_of_them(suite):
    suite.sheet(r"a,How long?,\b(2|two) days,regex")
    out = printed(suite, code=1)
    assert "negated: not 2 days" in out and "use label" not in out
