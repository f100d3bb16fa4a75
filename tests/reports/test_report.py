"""`evalsheet report`: its verdict in each state of a suite, and the page in headless Chromium."""

import re
import shutil

import pytest
from harness import HEADER, ROOT, Folder
from loopback import error, marked

MARKUP = (
    "</script><script>document.title='ran'</script><!-- <script> "
    "<img src=http://127.0.0.1:9/x onerror=\"document.title='ran'\"> {{ 7 * 7 }} &lt; </pre>"
)


def row(name, reply, category="typical"):
    return [name, f"Question {name}", "yes", "contains", category, reply]


def verdict(suite):
    return re.search(r'id="verdict">(.*?)<', suite.read("results/report.html"))[1]


def ids(page):
    return page.locator("#rows .id").all_text_contents()


def test_no_baseline_and_no_git(suite):
    suite.sheet(row("a", "yes"), row("b", "no"))
    assert "no results" in suite("report", code=2).err
    suite("run")
    assert suite("report", "--json", env={"PATH": ""}).json["verdict"] == "NO BASELINE"
    assert "<h1>1 of 2 cases passed</h1>" in suite.read("results/report.html")
    suite.write("prompts/v1.txt", "Now {input}")
    assert "stale" in suite("report", code=2).err


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("prompts/v1.txt", "{input}", "Now {input}", "stale"),
        ("tests.csv", "contains", "contians", "no longer loads"),
        ("results/results.csv", "pass,", "fail,", "changed after the run"),
        ("baseline.json", '"cases"', "", "baseline.json is damaged"),
        ("evalsheet.toml", "workers", "wrokers", "no such setting"),
    ],
)
def test_never_go_for_results_that_cannot_be_trusted(suite, name, old, new, cause):
    suite.sheet(row("a", "yes"))
    suite.write("evalsheet.toml", 'out = "results"\nworkers = 2')
    suite.accept()
    suite("report")
    assert verdict(suite) == "GO"
    suite.edit(name, old, new)
    assert cause in suite("report", code=2).err
    assert verdict(suite) == "NO VERDICT" and cause in suite.read("results/report.html")


def test_an_outage_and_an_unfinished_run_are_no_verdict(suite, server):
    suite.sheet(row("a", "yes"))
    suite.accept()
    suite("run", "--prompt", "missing.txt", code=2)
    assert "did not finish" in suite("report", code=2).err
    server.answer = lambda seen: error(400, "down")
    suite("run", *server.flags(), code=3)
    suite("report")
    assert verdict(suite) == "NO VERDICT"


def test_it_follows_the_rules_of_the_gate_and_pays_only_when_told(suite, server):
    suite.sheet("a,[[yes]],yes,exact_match,,")
    suite.accept(*server.flags(), "--repeat", 5)
    server.answer = lambda seen: "no"
    suite("run", *server.flags(), "--no-cache")
    server.answer, calls = marked, len(server.seen)
    assert suite("report", "--json", "--policy", "significant").json["verdict"] == "GO"
    suite.write("evalsheet.toml", "confirm = true")
    assert suite("report", "--json").json["verdict"] == "BLOCK"
    assert "--confirm" in suite("report", "--policy", "significant", code=2).err
    assert len(server.seen) == calls
    assert "GO  No drop was confirmed" in suite("report", "--confirm").out


def test_search_filters_and_marked_differences(suite, visit):
    many = [row(f"ok-{n}", "yes") for n in range(70)]
    suite.sheet(*many, row("old", "no"), row("mended", "no", "edge"), row("x", "I say yes today"))
    suite.accept()
    suite.sheet(*many, row("old", "no"), row("mended", "yes", "edge"), row("x", "I say no today"))
    suite("run")
    page = visit(suite)
    assert page.inner_text("#verdict") == "BLOCK"
    assert page.locator(".card :is(del, ins)").all_text_contents() == ["yes", "no"]
    assert page.locator("#failing dd").all_text_contents() == ["x", "old"]
    assert "Sample size: 73 cases" in page.inner_text("main > :last-child")
    assert ids(page)[:3] == ["x", "old", "mended"] and len(ids(page)) == 50
    page.click("#more")
    assert len(ids(page)) == 73 and not page.is_visible("#more")
    page.click("#labels >> text=Reply changed 2")
    assert ids(page) == ["x", "mended"]
    page.select_option("#category", "edge")
    assert ids(page) == ["mended"]
    page.select_option("#category", "")
    page.click("#labels >> text=All 73")
    page.fill("#search", "QUESTION ok-69")
    assert ids(page) == ["ok-69"]
    page.fill("#search", "nowhere")
    assert page.inner_text("#showing") == "No case matches."


def test_the_drawer_here_and_in_a_fresh_clone(suite, server, visit, tmp_path):
    suite.write("prompts/v1.txt", "Answer kindly: {input}")
    suite.write("system.txt", "Be brief.")
    suite.write("evalsheet.toml", 'prices."chat:m" = {input = 1000, output = 1000}')
    suite.sheet("a,[[<think>hm</think>hello]],Is kind.,llm_rubric,,", "b,[[x]],x,contains,,")
    suite.accept(*server.flags(), "--judge", "chat:judge", "--system", "system.txt")
    page = visit(suite)
    assert "has no calibration" in page.inner_text("#limitations")
    page.click("#rows tr")
    sent = "Answer kindly: [[<think>hm</think>hello]]"
    assert page.inner_text("#details .prompt") == sent
    details = page.inner_text("#details")
    assert all(words in details for words in ("Be brief.", "5 of 5", "fine", "Reply in full"))
    assert re.search(
        r"Tokens and cost\s+\d+ tokens in, \d+ out · [\d.]+ s · \$0\.\d*[1-9]", details
    )
    page.keyboard.press("Escape")
    assert not page.is_visible("#drawer")

    (suite / "results/report.html").unlink()
    suite.commit()
    suite.git("clone", "-q", ".", tmp_path / "clone")
    page = visit(clone := Folder(tmp_path / "clone"))
    assert page.inner_text("#verdict") == "GO"
    assert "not made in this checkout" in page.inner_text("#limitations")
    page.click("#rows tr")
    assert page.inner_text("#details .prompt") == sent and "Not recorded" in page.inner_text(
        "#details"
    )
    assert "--committed" in clone("report", env={"CI": "true"}, code=2).err


def test_markup_stays_text_and_fits_a_phone(suite, visit):
    def sheet(reply):
        first = [MARKUP, MARKUP, "yes", "contains", MARKUP, reply, ""]
        suite.sheet(first, [*row("long" * 40, "no"), MARKUP], header=HEADER + ",skip")

    sheet(f"yes {MARKUP}")
    suite.accept()
    suite.commit(MARKUP)
    sheet(f"{MARKUP} \x1b \u202e")
    suite("run")
    page = visit(suite, viewport={"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert ids(page)[0].startswith(MARKUP[:100]) and page.text_content("#failing dd") == MARKUP
    assert MARKUP in page.locator("#history title").first.text_content()
    page.click(".card .id")
    assert page.text_content("#details .now") == f"{MARKUP} \\u001b \\u202e"
    page.click("#close")
    page.click("#rows tr:last-child")
    assert MARKUP in page.text_content("#details")
    assert page.title() == "BLOCK · suite"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


def test_the_plot_the_metrics_and_the_page_without_scripts(suite, visit):
    def run(found):
        suite.sheet(["a", "q", "d1|d2", "recall@2", "", f'{{"retrieved": ["d1", "{found}"]}}'])
        suite("run")

    run("d2")
    suite("regress", "--update")
    suite.commit("First")
    run("d9")
    page = visit(suite, java_script_enabled=False)
    assert page.inner_text("#verdict") == "BLOCK" and page.inner_text("#failing dd") == "a"
    assert page.locator("#metrics td").last.inner_text() == "-0.500"
    assert page.locator("#history text.value").all_text_contents() == ["100%", "0%"]
    assert page.locator("#history circle.pending").count() == 1
    suite.commit("Second")
    assert visit(suite).locator("#history circle:not(.pending)").count() == 2


def test_the_drawer_shows_turns_calls_and_pictures(tmp_path, visit):
    def opened(example, name):
        suite = Folder(shutil.copytree(ROOT / "examples" / example, tmp_path / example))
        suite("run")
        page = visit(suite)
        page.click(f"#rows >> text='{name}'")
        return page

    speakers = opened("support_chat", "return-3").locator(".exchange h4").all_text_contents()
    assert speakers == ["User", "Assistant"] * 3
    steps = opened("order_agent", "status").locator(".exchange pre").all_text_contents()
    assert steps == [
        'Calls get_order {"id": "BK-17"}',
        '{"status": "shipped", "arrives": "Thursday"}',
    ]
    picture = opened("invoices", "photo").locator(".exchange img")
    assert picture.evaluate("image => image.decode().then(() => image.naturalWidth)") == 360
