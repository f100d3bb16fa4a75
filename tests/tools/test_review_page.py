"""Reviewing in the report page, in headless Chromium, opened from file://."""

import json

from harness import Folder
from reviewing import HOSTILE, apply, by_id, checked, judge_flags, unscored

MARKUP = "</script><img src=http://127.0.0.1:9/x onerror=\"document.title='ran'\">"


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
    page.keyboard.press("w")
    page.keyboard.type("12")
    page.select_option("#review-how", "number")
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
            page.keyboard.press("Enter")
    download(page, suite)
    assert len(apply(suite)["labelled"]) == 3
    figures = suite("calibrate", "labels.csv", "--json").json
    assert (figures["n"], figures["kappa"], figures["judge_calls"]) == (3, 1, 0)


def test_marks_survive_a_reload_and_never_reach_another_run(suite, tmp_path, visit):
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

    other = Folder(tmp_path / "other")
    other.write("prompts/v1.txt", "{input}")
    other.write("tests.csv", suite.read("tests.csv"))
    suite.edit("tests.csv", "Two.", "Three.")
    for folder in (suite, other):
        folder("run")
        folder("report")
        page.goto((folder / "results/report.html").as_uri())
        page.reload()
        assert start(page).inner_text("#review-count") == "0 of 2 marked, 2 left"


def test_a_slip_is_undone_by_touch(suite, visit):
    suite.sheet(unscored("a", "One."), checked("b", "no"))
    suite("run")
    phone = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True}
    page = start(visit(suite, **phone))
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
    cells = [cell for row in by_id(suite, "review.csv").values() for cell in row.values()]
    assert not [cell for cell in cells if cell.startswith(("=", "@", "-", "+"))]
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
