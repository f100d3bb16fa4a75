"""Rules: rows whose checks are added to every case, or to a category."""

import json

import pytest

HEADER = "id,input,expected,assertion_type,category,fake_reply,eval_applies_to,critical"
CASES = [
    "a,q,yes,contains,Billing,yes indeed,,",
    "b,q2,yes,contains,shipping,yes but Acme is cheaper,,",
    "c,q3,yes,contains,shipping,no,,",
]
RULE = "rivals,,Acme,not_contains,,,all,"


def sheet(suite, *rows):
    suite.sheet(*rows, header=HEADER)


def gate(suite, *flags, code, ran=0):
    suite("run", code=ran)
    return suite("regress", "--json", *flags, code=code).json


def test_a_rule_is_added_to_its_cases_and_is_no_case_itself(suite):
    sheet(suite, *CASES, RULE, "sorry,,indeed,not_contains,,,billing | Shipping,")
    assert suite("run", "--json").json["total"] == 3
    results = suite.results()
    assert results["a"]["reason"].startswith("rule sorry: ")
    assert results["b"]["reason"].startswith("rule rivals: ")
    assert not results["c"]["reason"].startswith("rule")
    sheet(suite, *CASES, "sorry,,indeed,not_contains,,,shipping,")
    suite("run")
    assert suite.statuses() == {"a": "pass", "b": "pass", "c": "fail"}
    assert suite.results()["b"]["assertion_type"] == "contains"


def test_adding_a_rule_edits_no_case_and_its_failures_are_gaps(suite):
    sheet(suite, *CASES)
    suite.accept()
    before = suite.read("baseline.json").splitlines()
    suite.commit()
    sheet(suite, *CASES, RULE)
    found = gate(suite, code=1)
    assert (found["gaps"], found["edited"], found["broke"], found["new"]) == (["b"], [], [], [])
    assert found["reasons"] == ["1 case failed a new rule: b"]
    for policy in ("cases", "score"):
        suite("regress", "--allow-new-failures", "--policy", policy)
    compared = suite("compare", "HEAD", "results", "--json").json
    assert (compared["gaps"], compared["edited"], compared["broke"]) == (["b"], [], [])
    suite("regress", "--update", "--allow-new-failures")
    assert len(set(suite.read("baseline.json").splitlines()) - set(before)) == 2  # b, and grading
    assert gate(suite, code=0)["gaps"] == []
    against = gate(suite, "--against", "HEAD", "--allow-new-failures", code=0)
    assert against["gaps"] == ["b"] and "no accepted reason" not in str(against["notes"])


def test_a_new_rule_hides_no_break(suite):
    sheet(suite, *CASES)
    suite.accept()
    sheet(suite, CASES[0], "b,q2,yes,contains,shipping,Acme,,", CASES[2], RULE)
    assert gate(suite, "--allow-new-failures", code=1)["broke"] == ["b"]


def test_a_rule_in_the_baseline_breaks_and_worsens_cases(suite):
    sheet(suite, *CASES, RULE)
    suite.accept()
    rows = ["a,q,yes,contains,Billing,yes Acme,,", "b,q2,yes,contains,shipping,Acme,,"]
    sheet(suite, *rows, "c,q3,yes,contains,shipping,Acme,,", RULE)
    found = gate(suite, "--allow-new-failures", code=1)
    assert (found["broke"], found["worse"], found["gaps"]) == (["a"], ["b", "c"], [])


@pytest.mark.parametrize(
    "changed",
    [[], ["rivals,,Globex,not_contains,,,all,"], ["rivals,,Acme,not_contains,,,billing,"]],
)
def test_removing_or_editing_a_rule_needs_a_reason(suite, changed):
    sheet(suite, *CASES, RULE)
    suite.accept()
    suite.commit()
    sheet(suite, *CASES, *changed)
    found = gate(suite, code=1)
    assert (found["grading"], found["edited"]) == (["rule rivals"], [])
    suite("regress", "--update", code=2)
    suite("regress", "--update", "--reason", "we sell Acme now")
    suite("regress")
    assert (
        suite("regress", "--against", "HEAD", "--json").json["accepted"][0]["id"] == "rule rivals"
    )


def test_a_rule_that_never_reached_the_baseline_cannot_be_deleted_unseen(suite):
    sheet(suite, *CASES)
    suite.accept()
    sheet(suite, *CASES, RULE)
    suite.commit()
    sheet(suite, *CASES)
    assert gate(suite, "--against", "HEAD", code=1)["grading"] == ["rule rivals"]
    suite("regress", "--against", "HEAD", "--update", "--reason", "not needed")
    suite("regress", "--against", "HEAD")


def test_renaming_a_rule_is_free_and_leaving_its_category_is_an_edit(suite):
    rule = "rivals,,Acme,not_contains,,,shipping,"
    sheet(suite, *CASES, rule)
    suite.accept()
    sheet(suite, *CASES, rule.replace("rivals", "competitors"))
    gate(suite, code=0)
    sheet(suite, CASES[0], CASES[1].replace("shipping", "Billing"), CASES[2], rule)
    assert gate(suite, code=1)["edited"] == ["b"]


def test_a_pasted_check_can_move_into_a_rule(suite):
    header = (
        "id,input,expected,assertion_type,fake_reply,expected_2,assertion_type_2,eval_applies_to"
    )
    suite.sheet("a,q,yes,contains,yes,Acme,not_contains,", header=header)
    suite.accept()
    suite.sheet("a,q,yes,contains,yes,,,", "rivals,,Acme,not_contains,,,,all", header=header)
    gate(suite, code=0)
    suite.edit("tests.csv", "contains,yes,,,", "contains,yes Acme,,,")
    assert gate(suite, "--allow-new-failures", code=1)["broke"] == ["a"]


def test_a_critical_rule_blocks_on_one_repeat_and_spares_other_failures(suite, server):
    replies = iter(["yes", "yes", "yes Acme"])
    server.answer = lambda seen: next(replies) if "q1" in seen.prompt else "no"
    sheet(suite, "a,q1,yes,contains,,,,", "c,q3,yes,contains,,,,", RULE + "yes")
    suite.accept(*server.flags())
    suite("run", *server.flags(), "--repeat", 3, "--workers", 1, code=1)
    assert [(r["status"], r["critical"]) for r in suite.results().values()] == [
        ("fail", "yes"),
        ("fail", ""),
    ]
    assert suite("regress", "--json", code=1).json["critical"] == ["a"]


def test_the_control_blames_a_change_for_a_new_rule_that_the_old_version_meets(suite, server):
    server.answer = lambda seen: (
        "yes Acme" if "new" in seen.prompt or "q2" in seen.prompt else "yes"
    )
    suite.write("prompts/v1.txt", "old {input}")
    rows = ["a,q1,yes,contains,,,,", "b,q2,yes,contains,,,,"]
    sheet(suite, *rows)
    suite.accept(*server.flags())
    sheet(suite, *rows, RULE)
    suite.write("prompts/v1.txt", "new {input}")
    suite("run", *server.flags())
    found = suite("regress", "--confirm", "--allow-new-failures", "--json", code=1).json
    assert found["reasons"] == ["1 case failed a new rule, and passed with the old version: a"]


def test_a_rules_failure_does_not_keep_the_judge_from_a_case(suite, server):
    server.answer = lambda seen: json.dumps({"score": 1, "reason": "rude"})
    sheet(suite, "a,q,is polite,llm_rubric,,Acme,,", RULE)
    suite("run", "--judge", "chat:judge", "--judge-base-url", server.url)
    assert suite.results()["a"]["reason"] == "judged 1/5: rude"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("r,,x,not_contains,,,biling,", 'no case has the category "biling". Did you mean Billing?'),
        ("r,hello,x,not_contains,,,all,", "row 5, column input: a rule sends nothing"),
        ("a,,x,not_contains,,,all,", "is the id of row 2 too"),
        ("r,,,not_contains,,,all,", "it is blank"),
    ],
)
def test_a_bad_rule_is_refused(suite, row, message):
    sheet(suite, *CASES, row)
    assert message in suite("run", code=2).err


def test_a_list_of_forbidden_words_in_another_form_draws_a_warning(suite):
    forms = ["Acme, Globex", "Acme; Globex", "Acme\nGlobex", '["Acme","Globex"]', "(Acme|Globex)"]
    checks = [
        (form, "not_contains_any") for form in [*forms, '"Acme"|"Globex"', "Acme, Inc|Globex"]
    ]
    checks.append(("Acme|Globex", "not_contains"))
    rows = ([f"c{n}", "q", *check] for n, check in enumerate(checks))
    suite.sheet(*rows, header="id,input,expected,assertion_type")
    warnings = suite("check").err
    assert warnings.count("split only at |") == 6 and "use not_contains_any" in warnings
