"""Reviewing in the report page, in headless Chromium, opened from file://."""

import itertools
import json
import re

import pytest
from harness import HEADER, Folder
from reviewing import HOSTILE, apply, by_id, checked, judge_flags, rows_of, unscored

from evalsheet.checks.loading import load_registry, read_check
from evalsheet.core.records import Check
from evalsheet.sheet.cases import BadCheck

MARKUP = "</script><img src=http://127.0.0.1:9/x onerror=\"document.title='ran'\">"

PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}


def expect(page, selector):
    from playwright import sync_api  # `make test-floors` does not install it

    sync_api.expect.set_options(timeout=30_000)
    return sync_api.expect(page.locator(selector))


def start(page):
    page.click("#start-review")
    page.wait_for_selector("#review[open]")
    return page


def at(page, name):
    page.wait_for_selector(f"#review-case h2 bdi:text-is('{name}')")


def download(page, suite):
    with page.expect_download() as started:
        page.click("#review-download")
    assert started.value.suggested_filename == "review.csv"
    started.value.save_as(suite / "review.csv")
    return by_id(suite, "review.csv")


def cells(row, *columns):
    """Without the apostrophe that keeps a spreadsheet from changing a number."""
    return [row[column].removeprefix("'") for column in columns]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def remake(page, suite):
    """Runs the suite, and opens its new page in the same tab."""
    suite("run")
    suite("report")
    page.goto("about:blank")
    page.goto((suite / "results/report.html").as_uri())
    return start(page)


def add(page, question, answer=""):
    page.fill("#add-input", question)
    page.fill("#add-expected", answer)
    page.click("#add-form .primary")


@pytest.fixture
def tab(browser):
    """Like `visit`, but its pages share one storage."""
    context, trouble = browser.new_context(), []
    context.on("weberror", lambda failure: trouble.append(failure.error))

    def open_tab(suite):
        suite("run")
        suite("report")
        page = context.new_page()
        page.goto((suite / "results/report.html").as_uri())
        return start(page)

    yield open_tab
    context.close()
    assert not trouble


def test_a_log_becomes_a_gated_suite_and_the_marks_calibrate_the_judge(suite, server, visit):
    answers = {"Open on Sunday?": "No.", "Price of a bell?": "It is 9.", "Card?": "Cards are fine."}
    log = [{"messages": [{"role": "user", "content": text}]} for text in [*answers, "Card?"]]
    suite.write("log.jsonl", "".join(json.dumps(record) + "\n" for record in log))

    def answer(seen):
        if "judge" in seen.model:
            return json.dumps({"reason": "so it is", "score": 1 if "Nope" in seen.prompt else 5})
        return answers.get(seen.prompt, "Yes.")

    server.answer = answer
    suite.write(
        "evalsheet.toml", f'model = "chat:m"\njudge = "chat:judge"\nbase_url = "{server.url}"\n'
    )
    suite("import", "log.jsonl", "--sample", "10")
    suite("run")
    sunday, bell, card = by_id(suite)

    page = start(visit(suite))
    assert "Open on Sunday?" in page.inner_text("#review-case")
    page.keyboard.press("r")
    at(page, bell)
    press(page, "w", "Enter")
    page.keyboard.type("12")
    page.press("#review-expected", "Enter")
    at(page, card)
    assert page.inner_text("#review-count") == "2 of 3 marked, 1 left"
    page.keyboard.press("r")
    page.click("#review-add")
    page.fill("#add-input", "Do you deliver?")
    page.fill("#add-expected", "Yes, we deliver.")
    page.click("#add-form .primary")
    download(page, suite)
    done = apply(suite)
    assert done["edited"] == [sunday, bell, card] and len(done["added"]) == 1

    suite.accept()
    assert [*suite.statuses().values()] == ["pass", "fail", "pass", "pass"]
    answers |= {"Open on Sunday?": "We are closed then.", "Card?": "Nope."}
    suite("run", "--no-cache")
    assert f"BROKE  {card}" in suite("regress", code=1).out

    page = start(visit(suite))
    for name, key in ((sunday, "r"), (bell, "w"), (card, "w"), (done["added"][0], "r")):
        at(page, name)
        assert "so it is" not in page.inner_text("#review-case")
        page.keyboard.press(key)
        if key == "w":
            assert ("The judge gave it 1 of 5" in page.inner_text("#review")) == (name == card)
            page.keyboard.press("ArrowRight")
    download(page, suite)
    assert len(apply(suite)["labelled"]) == 3
    figures = suite("calibrate", "labels.csv", "--json").json
    assert (figures["n"], figures["kappa"], figures["judge_calls"]) == (3, 1, 0)


def test_marks_survive_a_reload(suite, visit):
    suite.sheet(unscored("a", "One."), unscored("b", "Two."))
    suite("run")
    page = start(visit(suite))
    page.keyboard.press("r")
    at(page, "b")
    page.fill("#review-note", "ask legal")
    page.reload()
    at(page, "b")
    assert page.inner_text("#review-count") == "1 of 2 marked, 1 left"
    assert page.input_value("#review-note") == "ask legal"
    page.go_back()
    page.wait_for_selector("#review", state="hidden")


def test_a_slip_is_undone_by_touch(suite, visit):
    suite.sheet(unscored("a", "One."), checked("b", "no"))
    suite("run")
    page = start(visit(suite, **PHONE))
    page.tap("#review-right")
    at(page, "b")
    page.tap("#review-undo")
    at(page, "a")
    assert page.inner_text("#review-count") == "0 of 2 marked, 2 left"
    assert page.evaluate("document.getElementById('review').scrollWidth") <= 375
    download(page, suite)
    assert "Nothing to change" in suite("review", "--apply", "review.csv").out


def test_text_stays_text_in_the_page_and_the_download(suite, server, visit):
    texts = [*HOSTILE, MARKUP]
    names = ["__proto__", *(f"c{n}" for n in range(1, len(texts)))]
    suite.sheet(*([name, f"q{n}", "", "review", "typical", ""] for n, name in enumerate(names)))
    server.answer = lambda seen: texts[int(seen.prompt[1:])]
    suite("run", *server.flags())
    page = start(visit(suite))
    for name, text in zip(names, texts, strict=True):
        at(page, name)
        assert text in page.inner_text("#review-case")
        page.select_option("#review-how", "contains")
        page.fill("#review-expected", text)
        page.fill("#review-note", text)
        page.click("#review-right")
    download(page, suite)
    assert page.title() != "ran"
    written = [cell for row in by_id(suite, "review.csv").values() for cell in row.values()]
    assert not [cell for cell in written if cell.startswith(("=", "@", "-", "+"))]
    assert [*apply(suite)["notes"].values()] == texts
    assert suite("run", *server.flags(), "--json").json["passed"] == len(texts)


def test_the_judges_score_is_hidden_until_the_case_is_marked(suite, server, visit):
    suite.sheet(checked("a", "Hello", "is polite", "llm_rubric"))
    suite("run", *judge_flags(server))
    page = start(visit(suite))
    assert "is polite" in page.inner_text("#review") and "of 5" not in page.inner_text("#review")
    page.keyboard.press("w")
    assert "The judge gave it 5 of 5" in page.inner_text("#review-grading")
    page.click("#review-undo")
    assert "of 5" not in page.inner_text("#review")


def test_a_correction_goes_with_its_verdict_and_a_draft_is_not_lost(suite, visit):
    suite.sheet(unscored("a", "One."), unscored("b", "Two."))
    suite("run")
    page = start(visit(suite))
    page.click("#review-wrong")
    page.fill("#review-expected", "Another thing")
    page.click("#review-right")
    at(page, "b")
    page.click("#review-add")
    page.fill("#add-input", "A new question")
    download(page, suite)
    assert len(apply(suite)["added"]) == 1
    assert by_id(suite)["a"]["expected"] == "One."


def test_a_page_that_is_made_again_keeps_each_mark_with_its_reply(suite, tab):
    rows = [unscored(f"c{n}", f"Reply {n}.") for n in range(15)]
    suite.sheet(*rows)
    page = tab(suite)
    press(page, *"r" * 15)
    page.click("#review-add")
    add(page, "Added")
    page.fill("#add-input", "Half a")

    suite.sheet(unscored("new", "New."), unscored("c0", "Changed."), *rows[1:])
    remake(page, suite)
    expect(page, "#review-count").to_have_text("14 of 16 marked, 2 left")
    expect(page, "#review-outdated").to_contain_text("1 reply has changed")
    press(page, "ArrowRight")
    expect(page, "#review-changed").to_be_visible()
    marks = download(page, suite)
    assert [row["verdict"] for row in marks.values()] == ["", "", *["right"] * 14, ""]
    assert [*marks.values()][-1]["input"] == "Added"
    page.click("#review-add")
    expect(page, "#add-input").to_have_value("Half a")

    suite.sheet(*rows)
    remake(page, suite)
    expect(page, "#review-count").to_have_text("15 of 15 marked, 0 left")
    expect(page, "#review-outdated").to_be_hidden()
    download(page, suite)
    assert len(apply(suite)["edited"]) == 15


def test_marks_that_a_new_page_cannot_show_can_still_be_downloaded(suite, tab):
    suite.sheet(unscored("a", "One."), unscored("b", "Two."))
    page = tab(suite)
    press(page, "r")
    download(page, suite)
    page.keyboard.type("w9")
    suite.sheet(checked("a", "One.", "One"), checked("b", "Two.", "Two"), unscored("c", "Three."))
    remake(page, suite)
    expect(page, "#review-stranded").to_contain_text("1 mark from an earlier page")
    with page.expect_download() as started:
        page.click("#stranded-download")
    started.value.save_as(suite / "review.csv")
    expect(page, "#review-stranded").to_be_hidden()
    assert "edited after" in apply(suite, code=1)["refused"]["b"]
    assert json.loads(suite.read("reviewed.jsonl"))["expected"] == "9"


@pytest.mark.parametrize("order", [["1.csv 2.csv"], ["2.csv 1.csv"], ["2.csv", "1.csv"]])
def test_a_reviewers_later_download_wins_in_any_order(suite, tab, order):
    suite.sheet(unscored("a", "One."), unscored("b", "Two."))
    page = tab(suite)

    def save(name):
        download(page, suite)
        (suite / "review.csv").rename(suite / name)

    page.keyboard.type("w9\nr")
    save("1.csv")
    press(page, "ArrowLeft", "x", "ArrowLeft")
    page.fill("#review-expected", "12")
    save("2.csv")
    for files in order:
        suite("review", "--apply", *files.split())
    assert [cells(row, "expected") for row in rows_of(suite, "tests.csv")] == [["12"], [""]]
    page.fill("#review-expected", "9")
    download(page, suite)
    assert apply(suite)["edited"] == ["a"]


def test_two_people_in_two_browsers_disagree_and_lose_nothing(suite, server, visit):
    suite.sheet(*(checked(name, f"Hi {name}", "is polite", "llm_rubric") for name in "ab"))
    suite("run", *judge_flags(server))
    for keys, code in (("rr", 0), ("rw", 1)):
        press(page := start(visit(suite)), *keys)
        download(page, suite)
        done = apply(suite, code=code)
    assert (done["disagreed"], done["reviewers"]["agreement"]) == (["b"], 0.5)
    assert [row["human"] for row in rows_of(suite, "labels.csv")] == ["pass", "pass"]


def test_an_added_case_that_reached_the_sheet_is_not_in_a_download_twice(suite, server, tab):
    suite.sheet(unscored("a", "One."))
    suite.write("evalsheet.toml", f'model = "chat:m"\nbase_url = "{server.url}"\n')
    page = tab(suite)
    page.click("#review-add")
    add(page, "Added")
    download(page, suite)
    (name,) = apply(suite)["added"]
    remake(page, suite)
    press(page, "ArrowRight", "w", "Enter", "9")
    download(page, suite)
    assert [row["id"] for row in rows_of(suite, "review.csv")] == ["a", name]
    assert apply(suite)["edited"] == [name]


@pytest.mark.parametrize(("folder", "question"), [("x/suite", "Another"), ("other", "Question")])
def test_nothing_leaks_into_another_suite(suite, tmp_path, tab, folder, question):
    suite.sheet(unscored("a", "One."))
    page = tab(suite)
    press(page, "r")
    page.click("#review-add")
    add(page, "Added")
    page.fill("#add-input", "Half a")

    (tmp_path / "x").mkdir()
    other = Folder(tmp_path / folder)
    other.write("prompts/v1.txt", "{input}")
    other.write("tests.csv", suite.read("tests.csv").replace("Question", question))
    remake(page, other)
    expect(page, "#review-outdated").to_be_hidden()
    assert [row["verdict"] for row in download(page, other).values()] == [""]
    page.click("#review-add")
    expect(page, "#add-input").to_have_value("")
    page.fill("#add-input", "Its own")
    remake(page, suite).click("#review-add")
    expect(page, "#add-input").to_have_value("Half a")


def test_the_marks_of_the_released_page_show_and_can_be_cleared(suite, tab):
    suite.sheet(unscored("a", "One."), unscored("b", "Two."))
    page = tab(suite)
    store = "marks => localStorage.setItem(report.review.key, JSON.stringify(marks))"
    released = [
        ["a", {"verdict": "wrong", "assertion_type": "contains", "expected": "9", "note": "hm"}],
        ["added-1x", {"input": "Added", "assertion_type": "matches_reference", "expected": ""}],
    ]
    page.evaluate(store, released)
    page.reload()
    marks = download(page, suite)
    assert cells(marks["a"], *released[0][1]) == ["wrong", "contains", "9", "hm"]
    assert marks["added-1x"]["input"] == "Added"
    page.click("#review-clear")
    page.evaluate(store, [*released, ["b", {"verdict": "right"}]])
    page.reload()
    assert [row["verdict"] for row in download(page, suite).values()] == ["", "right", ""]


def test_two_tabs_of_two_versions_share_their_marks_and_erase_none(suite, tab):
    rows = [unscored("a", "One."), unscored("b", "Two.")]
    suite.sheet(*rows)
    old = tab(suite)
    suite.sheet(*rows, unscored("c", "Three."))
    new = tab(suite)
    old.fill("#review-note", "ask legal")
    expect(new, "#review-note").to_have_value("ask legal")
    press(new, "w", "Enter", "9", "Enter", "r")
    expect(old, "#review-count").to_have_text("2 of 2 marked, 0 left")
    expect(old, "#review-expected").to_have_value("9")
    old.click("#review-undo")
    press(new, "ArrowLeft", "ArrowLeft")
    at(new, "a")
    expect(new, "#review-note").to_have_value("")
    columns = ("verdict", "expected", "note")
    assert cells(download(old, suite)["a"], *columns) == ["wrong", "9", ""]

    old.click("#review-redo")
    expect(new, "#review-note").to_have_value("ask legal")
    new.fill("#review-note", "legal agrees")
    expect(old, "#review-note").to_have_value("legal agrees")
    old.click("#review-undo")
    assert cells(download(old, suite)["a"], *columns) == ["wrong", "9", "legal agrees"]
    assert apply(suite)["edited"] == ["a", "b"]


def test_a_browser_that_stores_nothing_says_so_and_still_downloads(suite, visit):
    suite.sheet(unscored("a", "One."))
    suite("run")
    page = start(visit(suite))
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full') } }")
    press(page, "r")
    expect(page, "#review-warning").to_be_visible()
    assert download(page, suite)["a"]["verdict"] == "right"


def test_each_browser_signs_every_row_with_an_id_of_its_own(suite, visit):
    suite.sheet(unscored("a", "One."))
    suite("run")
    page = start(visit(suite))
    page.click("#review-add")
    add(page, "Added")
    (reviewer,) = {row["reviewer"] for row in download(page, suite).values()}
    assert re.fullmatch("browser-[0-9a-z]+", reviewer)
    page.reload()
    assert download(page, suite)["a"]["reviewer"] == reviewer
    assert download(start(visit(suite)), suite)["a"]["reviewer"] != reviewer


def test_undo_can_be_redone_a_mark_cleared_and_a_draft_left(suite, tab):
    suite.sheet(unscored("a", "One."))
    page = tab(suite)
    press(page, "w", "Enter", "9", "Escape", "x")
    expect(page, "#review-count").to_have_text("0 of 1 marked, 1 left")
    expect(page, "#review-expected").to_have_value("")
    press(page, "u")
    expect(page, "#review-expected").to_have_value("9")
    press(page, "Shift+U")
    expect(page, "#review-clear").to_be_disabled()

    page.click("#review-add")
    add(page, "Added", "billing")
    before = download(page, suite)
    page.click("#review-undo")
    expect(page, "#added li").to_have_count(0)
    expect(page, "#add-input").to_have_value("Added")
    page.click("#review-redo")
    page.click("#added button")
    expect(page, "#added li").to_have_count(0)
    page.click("#review-undo")
    assert download(page, suite) == before

    page.fill("#add-input", "Half a")
    page.select_option("#add-how", "llm_rubric")
    page.fill("#add-expected", "polite")
    page.click("#add-cancel")
    assert download(page, suite) == before
    expect(page, "#review-status").to_contain_text("draft of a new case is not in it")
    page.close()
    page = tab(suite)
    page.click("#review-add")
    added = [*download(page, suite).values()][-1]
    assert cells(added, "input", "assertion_type", "expected") == ["Half a", "llm_rubric", "polite"]
    assert len(apply(suite)["added"]) == 2


def test_after_w_a_correction_can_be_typed_and_u_and_r_are_still_keys(suite, tab):
    suite.sheet(*(unscored(name, "One.") for name in "abcdefghij"))
    page = tab(suite)
    press(page, "w", "u")
    expect(page, "#review-count").to_have_text("0 of 10 marked, 10 left")
    press(page, "w", "r")
    for text in (
        "Refunds take a week.",
        "Use the form.",
        "no",
        "1 or 2",
        "\nr",
        "run",
        "urgent",
        "unknown",
        "refund",
    ):
        page.keyboard.type(f"w{text}\n")
    assert [cells(row, "verdict", "expected") for row in download(page, suite).values()] == [
        ["right", ""],
        ["wrong", "Refunds take a week."],
        ["wrong", "Use the form."],
        ["wrong", "no"],
        ["wrong", "1 or 2"],
        ["wrong", "r"],
        ["wrong", "run"],
        ["wrong", "urgent"],
        ["wrong", "unknown"],
        ["wrong", "refund"],
    ]


def test_a_word_that_starts_with_u_goes_to_its_own_case_when_w_changed_nothing(suite, tab):
    suite.sheet(unscored("a", "One."), unscored("b", "Two."), unscored("c", "Three."))
    page = tab(suite)
    press(page, "w", "ArrowRight", "r", "ArrowLeft", "ArrowLeft")
    page.keyboard.type("wunknown")
    marks = [cells(row, "verdict", "expected") for row in download(page, suite).values()]
    assert marks == [["wrong", "unknown"], ["right", ""], ["", ""]]


def test_what_is_no_number_is_pointed_out_at_once_and_still_downloaded(suite, tab):
    suite.sheet(unscored("a", "A long reply.\n" * 50))
    page = tab(suite)
    for prefix in ("review", "add"):
        page.select_option(f"#{prefix}-how", "number")
        page.fill(f"#{prefix}-expected", "2")
        expect(page, f"#{prefix}-problem").to_be_hidden()
        page.keyboard.type(" days")
        expect(page, f"#{prefix}-problem").to_be_in_viewport()
        page.click("#review-add")
    page.fill("#add-input", "How long?")
    typed = [cells(row, "assertion_type", "expected") for row in download(page, suite).values()]
    assert typed == [["number", "2 days"]] * 2


def test_the_page_and_the_check_agree_on_what_a_number_is(suite, tab):
    suite.sheet(unscored("a", "One."))
    starts = ["", " ", "-", "+", "−", "\u2013", "—", "- ", "$", "-$", "€ ", "USD ", "~", "+-"]
    values = ["9", "007", "0.5", ".5", "5.", ".", "", "two", "1/2", "½", "1.2.3", "1e3", "1e-1234"]
    values += ["1,250.5", "1,25", "0,250", "12,50,000", "1.250,5", "1'250", "1_250", "1,250'000"]
    values += ["1 250", "1\u00a0250", "٣٫٥", "１２．５", "１，２５０", "\u200f9", "3-5", "1\n2"]
    ends = ["", " ", " days", "%", "€", "k", " +- 0.1", "+/-1", " ± 1", " +- 1%", " +-", "+-1+-1"]
    texts = [*map("".join, itertools.product(starts, values, ends))]
    registry = load_registry(suite / ".")

    def is_accepted(text):
        try:
            return bool(read_check(registry, Check("number", text.strip())))
        except BadCheck:
            return False

    in_page = tab(suite).evaluate("texts => texts.map(isNumber)", texts)
    assert any(in_page) and not all(in_page)
    assert not [text for text, ok in zip(texts, in_page, strict=True) if ok != is_accepted(text)]


def test_a_short_correction_is_offered_a_free_check_until_one_is_chosen(suite, tab):
    sentence = "It goes to the sales team."
    steps = [
        (unscored("a", sentence), "9", "number"),
        (unscored("b", sentence), "billing", "contains"),
        (unscored("c", "sales"), "billing", "label"),
        (unscored("d", sentence), "It goes to billing.", "matches_reference"),
        (checked("e", "3", "4", "label"), "5", "label"),
        (checked("f", "sales", "legal", "exact_match"), "billing", "exact_match"),
        (checked("g", sentence, "4", "number"), "2 days", "contains"),
        (checked("h", sentence, "sales", "not_contains"), "billing", "contains"),
    ]
    suite.sheet(*(row for row, _, _ in steps), unscored("chosen", sentence))
    page = tab(suite)
    for _, text, kind in steps:
        page.fill("#review-expected", text)
        expect(page, "#review-how").to_have_value("keep" if kind == "exact_match" else kind)
        press(page, "Enter")
    page.select_option("#review-how", "not_contains")
    page.fill("#review-expected", "9")
    page.click("#review-add")
    add(page, "How many?", "9")
    download(page, suite)
    apply(suite)
    kinds = [row["assertion_type"] for row in by_id(suite).values()]
    assert kinds == [*(kind for _, _, kind in steps), "not_contains", "number"]


def test_a_case_can_be_added_when_every_case_passes(suite, visit):
    suite.sheet(checked("a", "yes"))
    suite("run")
    page = start(visit(suite, **PHONE))
    add(page, "Do you deliver?", "yes")
    page.reload()
    expect(page, "#review-count").to_have_text("1 case added")
    assert [*download(page, suite)] == apply(suite)["added"]
    page.tap("#review-close")
    expect(page, "#invitation-text").to_have_text("1 case added.")


def test_the_reviewer_sees_and_chooses_which_check_is_corrected(suite, tab):
    case = [*checked("a", "yes, 3"), "4", "number", ""]
    rule = ["polite", "", "Acme", "not_contains", "", "", "", "", "all"]
    suite.sheet(case, rule, header=HEADER + ",expected_2,assertion_type_2,eval_applies_to")
    page = tab(suite)
    suite("review")
    exported = by_id(suite, "review.csv")["a"]["checked_now"]
    columns = ("check", "assertion_type", "expected", "note")
    press(page, "w", "1", "Backspace", "5", "Escape")
    expect(page, ".check[aria-pressed=true]").to_have_count(0)
    expect(page, "#review-target").to_contain_text("replaces check 2. Should give the number: 4")
    row = download(page, suite)["a"]
    assert cells(row, *columns, "checked_now") == ["", "number", "5", "", exported]

    page.click(".check >> nth=0")
    expect(page, "#review-target").to_contain_text("replaces check 1. Should contain: yes")
    assert cells(download(page, suite)["a"], *columns) == ["1", "contains", "5", ""]
    press(page, "3")
    expect(page, "#review-target").to_contain_text("cannot be corrected")
    assert cells(download(page, suite)["a"], *columns) == ["3", "", "", "Should have been: 5"]
    press(page, "3")
    assert download(page, suite)["a"] | {"marked_at": ""} == row | {"marked_at": ""}
    assert apply(suite)["edited"] == ["a"]
    assert cells(by_id(suite)["a"], "expected", "expected_2") == ["yes", "5"]


def test_a_correction_stays_with_its_check_when_the_page_proposes_another(suite, server, tab):
    case = [*checked("a", "Hello", "is polite", "llm_rubric"), "is brief", "llm_rubric"]
    suite.sheet(case, header=HEADER + ",expected_2,assertion_type_2")

    def judge_fails(rubric):
        judge = f"chat:judge-{rubric.split()[1]}"
        suite.write("evalsheet.toml", f'judge = "{judge}"\njudge_base_url = "{server.url}"\n')
        server.answer = lambda seen: json.dumps(
            {"reason": "so", "score": 1 if rubric in seen.prompt else 5}
        )

    judge_fails("is brief")
    page = tab(suite)
    press(page, "w", "Enter", "9")
    expect(page, "#review-target").to_contain_text("replaces check 2")
    judge_fails("is polite")
    row = download(remake(page, suite), suite)["a"]
    assert row["fingerprint"].startswith("v1-judged-0-")
    assert cells(row, "verdict", "check", "expected") == ["wrong", "2", "9"]
