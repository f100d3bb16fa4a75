"""`evalsheet matrix`."""

import json
import re
import threading

import pytest
from loopback import Raw, Server, error, marked

PRICES = """
prices."chat:cheap" = {input = 1, output = 1}
prices."chat:dear" = {input = 100, output = 100}
prices."chat:bad" = {input = 10, output = 10}
prices."chat:judge" = {input = 0, output = 0}
"""
WRONG_BELOW = {"cheap": 2, "bad": 12}  # each model fails that many of the first cases


def answer(seen):
    right = marked(seen)
    return "no" if right.isdigit() and int(right) < WRONG_BELOW.get(seen.model, 0) else right


@pytest.fixture
def matrix(suite, server):
    suite.sheet(*(f"c{i},[[{i}]],{i},exact_match" for i in range(20)))
    suite.write("prompts/v2.txt", "Please: {input}")
    suite.write("evalsheet.toml", PRICES)
    server.answer = answer

    def run(*flags, models=("bad", "cheap", "dear"), **options):
        named = (part for model in models for part in ("--model", f"chat:{model}"))
        return suite("matrix", *named, "--base-url", server.url, *flags, **options)

    return run


@pytest.fixture
def look(suite, browser):
    """Opens a matrix page. Any request or error in it fails the test."""
    trouble, pages = [], []

    def open_page(path, fragment="", **options):
        url = (suite / path).as_uri()
        pages.append(page := browser.new_page(**options))
        page.on("request", lambda made: made.url.startswith(url) or trouble.append(made.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda failure: trouble.append(failure))
        page.goto(url + fragment)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not trouble


def test_the_ranking_is_the_same_from_the_cache(matrix, suite, server):
    first, again = matrix("--json").json, matrix("--json").json
    dear, cheap, bad = first["runs"]
    assert [(r["model"], r["score"], r["cost_per_1000"], r["unbeaten"]) for r in first["runs"]] == [
        ("chat:dear", 100, 11, True),
        ("chat:cheap", 90, 0.11, True),
        ("chat:bad", 40, 1.1, False),
    ]
    assert (dear["best"], cheap["difference"], bad["difference"]) == (True, -10, -60)
    assert (cheap["clearly_worse"], bad["clearly_worse"]) == (False, True)
    assert (first["calls"], again["calls"], again["cost"], len(server.seen)) == (60, 0, 0, 60)
    assert [run | {"cost": 0} for run in first["runs"]] == again["runs"]
    assert not (suite / "results").exists()
    assert suite("compare", dear["out"], cheap["out"], "--json").json["broke"] == ["c0", "c1"]


def test_the_table_says_what_cannot_be_told_apart(matrix):
    out = matrix().out
    assert "too small to tell chat:cheap from chat:dear: they differ on 2 of its 20 cases" in out
    assert "chat:dear scores higher beyond chance than chat:bad." in out
    assert [line[0] for line in out.splitlines()[1:4]] == ["*", "*", " "]


def test_points_weigh_in_the_difference_as_in_the_score(matrix, suite):
    rows = ("a,[[0]],0,exact_match,3", "b,[[5]],5,exact_match,1")
    suite.sheet(*rows, header="id,input,expected,assertion_type,points")
    _, cheap = matrix("--json", "--repeat", "2", models=("dear", "cheap")).json["runs"]
    assert (cheap["score"], cheap["difference"], cheap["cost_per_1000"]) == (25, -75, 0.11)


def test_each_prompt_runs_with_each_model_and_the_gate_is_left_alone(matrix, suite, server):
    suite.accept(*server.flags("chat:dear"))
    suite.commit()
    runs = matrix("--prompt", "prompts/v1.txt", "--prompt", "prompts/v2.txt", "--json").json["runs"]
    assert (
        len({(run["prompt"], run["model"]) for run in runs}) == len({r["out"] for r in runs}) == 6
    )
    assert suite.git("status", "--porcelain") == ""
    suite("regress")


def test_everything_is_validated_before_the_first_call(matrix, suite, server):
    suite.write("prompts/v3.txt", "{inptu}")
    prompts = [part for n in (1, 3, 4) for part in ("--prompt", f"prompts/v{n}.txt")]
    err = matrix(*prompts, "--model", "gemini:g", models=["dear"], code=2).err
    assert "inptu" in err and "v4.txt" in err and "GEMINI_API_KEY" in err
    assert not server.seen


def test_one_cap_holds_for_all_and_a_second_run_resumes(matrix, server):
    stopped = matrix("--max-calls", "30", "--json", code=3).json["runs"]
    assert len(server.seen) == 30
    assert [(run["score"], run["best"]) for run in stopped] == [(40, True), *[(None, False)] * 2]
    assert matrix("--dry-run", "--json").json["calls"] == 30
    matrix()
    assert len(server.seen) == 60


def test_providers_run_at_once_under_one_judge_that_is_paid_once(suite, server):
    suite.sheet("a,[[yes]],Agrees.,llm_rubric")
    both = threading.Barrier(2, timeout=30)

    def meet(seen):
        if seen.model in ("a", "b"):
            both.wait()
            return "yes"
        return '{"score": 5, "reason": "fine"}'

    server.answer = meet
    urls = {"OPENAI_BASE_URL": server.url, "ANTHROPIC_BASE_URL": server.origin}
    out = suite("matrix", "--model", "openai:a", "--model", "anthropic:b", env=urls).out
    assert sorted(seen.model for seen in server.seen) == ["a", "b", "gpt-6-luna"]
    assert "The judge of all was openai:gpt-6-luna" in out


def test_a_key_goes_only_to_its_own_server(matrix, suite, server):
    with Server() as hosted:
        done = matrix("--model", "openai:m", models=["dear"], env={"OPENAI_BASE_URL": hosted.url})
        assert {seen.model for seen in hosted.seen} == {"m"}
    assert not any("authorization" in seen.headers for seen in server.seen)
    assert "does not get --base-url" in done.err and "cost of openai:m is unknown" in done.out


def test_variants(matrix, suite, server):
    variants = """
    [variants.careful]
    model = "chat:dear"
    prompt = "prompts/v2.txt"
    params = {seed = 7}
    [variants.quick]
    model = "chat:cheap"
    max-tokens = 5
    """
    suite.write("evalsheet.toml", PRICES + variants)
    assert [run["name"] for run in matrix("--json", models=()).json["runs"]] == ["careful", "quick"]
    sent = {(seen.model, seen.body.get("seed"), seen.body["max_tokens"]) for seen in server.seen}
    assert sent == {("dear", 7, 1024), ("cheap", None, 5)}
    assert len(matrix("--variant", "quick", "--json", models=["bad"]).json["runs"]) == 2
    assert "Did you mean" in matrix("--variant", "quik", code=2).err


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "nothing to compare"),
        ("variants = 3", "[variants.cheap]"),
        ('[variants.a]\nmodle = "fake"', "variants.a, modle: there is no such setting"),
        ('[variants.a]\njudge = "fake"', "variants.a, judge: every variant shares this"),
        ("[variants.a]\nmax_tokens = 0", "variants.a, max_tokens: 0 must be"),
    ],
)
def test_a_wrong_variant_is_named(matrix, suite, text, said):
    suite.write("evalsheet.toml", text)
    assert said in matrix(models=(), code=2).err


def test_an_outage_of_one_model_is_not_a_low_score(matrix, server):
    server.answer = lambda seen: error(401) if seen.model == "dear" else answer(seen)
    out = matrix(code=3).out
    assert "not ranked: 20 errors" in out and "The key was refused" in out
    assert "chat:cheap scores higher beyond chance than chat:bad." in out


def test_the_page_is_offline_and_has_the_disagreements_first(matrix, suite, look):
    markup = "<img src=x onerror=alert(1)>"
    suite.sheet(f"agreed,[[30]]{markup},30,exact_match", "split,[[0]],0,exact_match")
    page = look(matrix("--json").json["page"])
    assert page.locator("#rows .id").all_text_contents() == ["split", "agreed"]
    assert page.locator("#rows .marks .tag").all_text_contents()[:3] == [
        "1 pass",
        "2 fail",
        "3 fail",
    ]
    assert markup in page.locator("#rows tr").last.text_content()
    dots = [page.locator(".dot", has_text=name).bounding_box() for name in ("cheap", "bad", "dear")]
    assert dots[0]["x"] < dots[1]["x"] < dots[2]["x"] and dots[2]["y"] < dots[0]["y"]
    page.click("#rows tr:last-child")
    assert markup in page.text_content("#details") and page.locator("img").count() == 0


def test_a_link_opens_a_case_whole_in_every_run(matrix, suite, server, look):
    tool = {"name": "cancel", "description": "Cancels.", "parameters": {"type": "object"}}
    suite.write("tools.json", json.dumps([tool]))
    suite.sheet(
        "first,Hello,Hi,contains,,",
        ["second", "Do not cancel", "cancel", "not_tool_call", "first", '{"cancel": "gone"}'],
        header="id,input,expected,assertion_type,eval_after,eval_tool_results",
    )
    long = "Hi " + "word " * 4000 + "end"
    call = {"id": "c", "type": "function", "function": {"name": "cancel", "arguments": "{}"}}
    calling = Raw({"choices": [{"finish_reason": "tool_calls", "message": {"tool_calls": [call]}}]})
    server.answer = lambda seen: calling if (seen.model, seen.prompt[:2]) == ("bad", "Do") else long
    path = matrix("--tools", "tools.json", "--json").json["page"]
    page = look(path, "#case=second", viewport={"width": 390, "height": 844})
    runs = page.locator(".runs > article")
    assert runs.locator("h2 bdi").all_text_contents() == ["chat:cheap", "chat:dear", "chat:bad"]
    assert runs.locator(".check bdi").all_text_contents() == ["cancel"] * 3
    assert runs.locator(".exchange > :last-child .text").all_text_contents() == [long] * 3
    assert page.locator(".fault").all_text_contents() == ["Calls cancel {}"]
    assert runs.last.locator(".why").text_content() == "it called cancel {}"
    assert page.evaluate("[document.documentElement.scrollWidth, drawer.scrollWidth]") == [390, 390]
    page.click("#close")
    page.click("#rows >> text=first")
    assert page.url.endswith("#case=first")


def test_each_run_shows_its_own_prompt_and_many_cases_come_a_page_at_a_time(matrix, suite, look):
    suite.sheet(*(f"c{i},[[{i}]],{i},exact_match" for i in range(60)))
    prompts = ("--prompt", "prompts/v1.txt", "--prompt", "prompts/v2.txt")
    page = look(matrix(*prompts, "--json", models=["dear"]).json["page"])
    assert page.inner_text("#showing") == "Showing 50 of 60"
    page.fill("#search", "c59")
    page.click("#rows tr")
    assert page.locator(".prompt").all_text_contents() == ["[[59]]", "Please: [[59]]"]


def test_the_page_without_scripts_gives_the_terminals_choice(matrix, look):
    out = matrix().out
    page = look(".evalsheet/matrix/matrix.html", java_script_enabled=False)
    headline, *reasons = page.locator("#choice :is(h1, li)").all_text_contents()
    assert headline == "Take chat:cheap" and f"{headline}. {' '.join(reasons)}" in out.splitlines()
    assert "It costs $0.11 for 1,000 cases against $11.00, and scores 90% against 100%" in out
    assert page.locator("#failing dd").all_text_contents()[:2] == ["(none)", "c0, c1"]


def test_costs_have_one_precision(matrix, suite):
    suite.edit("evalsheet.toml", "input = 1, output = 1", "input = 0.03, output = 0.03")
    assert re.findall(r"\$\S+", matrix().out)[:3] == ["$11.0000", "$0.0033", "$1.1000"]


@pytest.mark.parametrize(
    ("models", "taken", "said"),
    [
        (["bad", "dear"], "chat:dear", "scores higher beyond chance than chat:bad"),
        (["cheap", "bad"], "chat:cheap", "scores higher beyond chance than chat:bad"),
        (["dear", "unpriced"], "chat:dear", "cost of chat:unpriced is unknown, and may be lower"),
        (["cheap", "unpriced"], "chat:cheap", "It is the cheapest of known cost"),
        (["bad", "unpriced"], "chat:unpriced", "Its cost is unknown"),
        (["unpriced", "other"], "chat:unpriced", "on score alone"),
        (["down", "bad"], "chat:bad", "Left out for errors: chat:down"),
        (["down"], None, "Left out for errors: chat:down"),
    ],
)
def test_the_choice_says_what_is_not_known(matrix, server, models, taken, said):
    server.answer = lambda seen: error(400) if seen.model == "down" else answer(seen)
    choice = matrix("--json", models=models, code=3 if "down" in models else 0).json["choice"]
    assert choice["name"] == taken and said in " ".join(choice["reasons"])


def test_a_failed_critical_case_or_fewer_points_on_more_cases_is_said(matrix, suite, server):
    rows = ("c,[[c]],c,exact_match,1,yes", "d,[[d]],d,exact_match,1,", "e,[[e]],e,exact_match,9,")
    suite.sheet(*rows, header="id,input,expected,assertion_type,points,critical")
    passes = {"cheap": "e", "dear": "cd"}
    server.answer = lambda seen: marked(seen) if marked(seen) in passes[seen.model] else "no"
    found = matrix("--json", models=passes).json
    assert [(run["critical"], run["unbeaten"]) for run in found["runs"]] == [
        (["c"], False),
        ([], True),
    ]
    assert found["choice"]["name"] == "chat:dear"
    assert "Left out for a failed critical case: chat:cheap." in found["choice"]["reasons"]
    assert "gate would block chat:cheap" in found["notes"][0]
    assert "passes more cases: where they differ, 2 against 1" in found["notes"][1]
