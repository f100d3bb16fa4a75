"""`regress --markdown` and `--junit`."""

import re
from xml.etree import ElementTree

import pytest
from harness import HEADER, Folder
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import error
from markdown_it import MarkdownIt

from evalsheet.core.records import Result, Run
from evalsheet.reports.findings import Findings
from evalsheet.reports.junit import junit_report
from evalsheet.reports.markdown import markdown_report
from evalsheet.runs.scoring import summarise

FILES = ("--markdown", "out.md", "--junit", "out.xml")
PIECES = ["@team", "#12", "GH-3", "`", "```", "\n", " ", "|", "\\", "<img src=x>", "![a](b)", "**"]
PIECES += ["www.example.com", "http://example.com", ":tada:", "\n/close", "\x1b", "\uffff", "]]>"]


def row(name, reply):
    return [name, "q", "yes", "exact_match", "typical", reply]


def junit_cases(text):
    """By name, the tags inside each test case."""
    cases = ElementTree.fromstring(text).iter("testcase")
    return {case.get("name"): [child.tag for child in case] for case in cases}


def failed_run(names, text):
    results = [
        Result(n, "fail", text, "x", text, text, text, None, 0, 1, 1, False, text) for n in names
    ]
    facts = {"model": text, "replayed": True, "judge": text, "judge_replayed": False}
    return Findings(Run(results, summarise(results, {text: [1]}) | facts))


def test_a_block_in_both_files(suite):
    suite.sheet(row("a", "yes"), row("b", "no"), row("c", "no"), row("d", "yes"))
    suite.accept()
    suite.sheet(row("a", "maybe"), row("b", "no"), row("c", "yes"), row("d", "yes"))
    suite("run")
    suite("regress", *FILES, code=1)
    text = suite.read("out.md")
    assert "BLOCK · Not ready to merge: 1 case broke" in text.splitlines()[1]
    assert "Before: `yes`\n  - Now: `maybe`" in text
    for label, name in (("Broke", "a"), ("Still failing", "b"), ("Fixed", "c")):
        assert f"**{label} (1)**\n\n```text\n{name}\n```" in text
    ending = text.rpartition("### ")[2]
    assert all(words in ending for words in ("Sample size: 4 cases", "A replay", "Single runs"))
    cases = junit_cases(suite.read("out.xml"))
    assert cases == {"a": ["failure"], "b": ["failure"], "c": [], "d": []}


def test_errors_and_skips_are_not_failures(suite, server):
    suite.sheet("a,[[y]],y,exact_match,,,", "b,q,,,,,later", header=HEADER + ",skip")
    suite.accept(*server.flags())
    server.answer = lambda seen: error(400, "no such model")
    suite("run", *server.flags(), "--no-cache", code=3)
    suite("regress", *FILES, code=3)
    assert junit_cases(suite.read("out.xml")) == {"a": ["error"], "b": ["skipped"]}
    assert 'tests="2" failures="0" errors="1" skipped="1"' in suite.read("out.xml")
    assert "NO VERDICT · 1 case could not be graded" in suite.read("out.md")


def test_a_deleted_test_is_red_until_it_is_accepted(suite):
    suite.sheet(row("a", "yes"), row("b", "no"))
    suite.accept()
    suite.commit()
    suite.sheet(row("a", "yes"))
    suite("run")
    suite("regress", *FILES, code=1)
    assert junit_cases(suite.read("out.xml")) == {"a": [], "gate": ["failure"]}
    suite("regress", "--update", "--reason", "asked by @team", *FILES)
    assert "GO · These results are now the baseline" in suite.read("out.md")
    suite("regress", "--against", "main", *FILES)
    assert "ACCEPTED b: asked by `@team`" in suite.read("out.md")
    assert junit_cases(suite.read("out.xml")) == {"a": []}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("prompts/v1.txt", "Now {input}", "stale"),
        ("baseline.json", "{", "baseline.json is damaged"),
        ("evalsheet.toml", 'markdown = "out.md"\njunit = "out.xml"\npolcy = 1', "no such setting"),
    ],
)
def test_no_decision_replaces_an_old_go(suite, name, text, cause):
    suite.sheet(row("a", "yes"))
    suite.write("evalsheet.toml", 'markdown = "out.md"\njunit = "out.xml"')
    suite.accept()
    assert "GO" in suite.read("out.md")
    suite.write(name, text)
    suite("regress", code=2)
    for file in ("out.md", "out.xml"):
        assert cause in suite.read(file) and "GO" not in suite.read(file)
    assert junit_cases(suite.read("out.xml")) == {"gate": ["error"]}


def test_a_crash_replaces_an_old_go(suite):
    suite.sheet(row("a", "yes"))
    suite("run")
    suite("regress", "--update", *FILES)
    suite.write(
        "regress.py", "import evalsheet as e, pathlib as p\ne.regress_command(len, p.Path())"
    )
    suite.python("regress.py", *FILES, code=3, crashes=True)
    assert "NO VERDICT" in suite.read("out.md") and "NO VERDICT" in suite.read("out.xml")


def test_a_flag_starts_from_the_current_folder_and_a_key_from_the_suite(suite):
    suite.sheet(row("a", "yes"))
    suite.accept()
    suite.write("evalsheet.toml", 'junit = "key.xml"')
    above = Folder(suite.path.parent)
    above("regress", "--suite", "suite", "--markdown", "new/flag.md")
    assert "GO" in above.read("new/flag.md") and "GO" in suite.read("key.xml")


@pytest.mark.parametrize("path", ["tests.csv", "prompts/v1.txt", "results", "out.xml"])
def test_a_path_that_would_lose_something_is_refused(suite, path):
    suite.sheet(row("a", "yes"))
    before = suite.read("tests.csv"), suite.read("prompts/v1.txt")
    (suite / "results").mkdir()
    assert path in suite("regress", "--markdown", path, "--junit", "out.xml", code=2).err
    assert (suite.read("tests.csv"), suite.read("prompts/v1.txt")) == before


def test_metrics_that_moved_and_an_unchecked_judge(suite, server):
    def sheet(found):
        reply = f'{{"retrieved": {found} }}'
        suite.sheet(["a", "q", "d1|d2 >= 1", "recall@2", "", reply], "b,q,Kind.,llm_rubric,,Hi")

    flags = (
        "--model",
        "column:fake_reply",
        "--judge",
        "chat:judge",
        "--judge-base-url",
        server.url,
    )
    sheet('["d1", "d2"]')
    suite.accept(*flags)
    sheet('["d1", "d9"]')
    suite("run", *flags)
    suite("regress", *FILES, code=1)
    text = suite.read("out.md")
    assert "| `recall@2` | 1.000 (n = 1) | 0.500 (n = 1) | -0.500 |" in text
    assert "has no calibration" in text.splitlines()[-1] and "A replay" not in text
    assert "(see `evalsheet calibrate`)" in text


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join))
def test_any_text_stays_text(text):
    findings = failed_run([text], text)
    assert len(junit_cases(junit_report(findings))) == 1
    body = markdown_report(findings).partition("\n")[2]
    tokens = MarkdownIt("commonmark").enable("table").parse(body)
    inline = [child for token in tokens for child in token.children or ()]
    assert not {"html_block", "html_inline", "image", "link_open"} & {
        token.type for token in tokens + inline
    }
    outside_code = " ".join(token.content for token in inline if token.type == "text")
    assert not re.search(r"[@#`]|GH-|example\.com|:tada:|/close", outside_code)
    assert "Limitations" in outside_code and "\x1b" not in body


@pytest.mark.parametrize(("cases", "all_fit"), [(4000, True), (10_000, False)])
def test_a_comment_fits_and_ids_go_last(cases, all_fit):
    names = [f"case-{n:05}" for n in range(cases)]
    text = markdown_report(failed_run(names, "আ" * 5000))
    listed = len(set(re.findall(r"case-\d+", text)))
    assert len(text.encode()) <= 64_000 and "### Limitations" in text
    assert (listed == cases) == all_fit
    assert all_fit or f"And {cases - listed:,} more, too many" in text
