"""evalsheet replaces only what it wrote."""

import pytest
from harness import ROOT
from loopback import error, marked

from evalsheet.store.outputs import kind_of

ROW = "a,[[yes]],yes,exact_match"
KINDS = {
    "results.csv": "results",
    "checks.csv": "checks",
    "summary.json": "summary",
    "baseline.json": "baseline",
    "recorded.jsonl": "recordings",
    "calibrations.json": "calibrations",
}
STORED = [
    path
    for folder in ("tests/released", "results", "examples")
    for name in KINDS
    for path in sorted((ROOT / folder).rglob(name))
    if not {".venv", ".evalsheet"} & set(path.relative_to(ROOT).parts)
    and "knowledge_assistant/recorded" not in path.as_posix()  # the example's own format
]


def test_every_releases_outputs_are_known_as_git_and_spreadsheets_leave_them(tmp_path):
    assert len(STORED) > 20
    for path in STORED:
        text = path.read_bytes()
        first, _, rest = text.partition(b"\n")
        forms = [text, text.replace(b"\n", b"\r\n"), b"<<<<<<< HEAD\n" + text]
        forms += [first + b"\n<<<<<<< HEAD\n" + rest, text.removeprefix(b"\xef\xbb\xbf")]
        forms += [first.replace(b",", b";") + b"\n" + rest] * (path.suffix == ".csv")
        for form in forms:
            (copy := tmp_path / "copy").write_bytes(form)
            assert kind_of(copy) == KINDS[path.name], (path, form[:80])


@pytest.mark.parametrize(
    "text",
    [
        "id,input,expected,assertion_type\n",
        "id,status\n1,done\n",
        '{"format": 1, "model": "gpt"}',
        '{"total": 3, "passed": 2}',
        "<!doctype html><title>GO team</title>",
        "# Notes\n<!-- evalsheet -->\n",
        '<?xml version="1.0"?>\n<testsuites tests="1">\n<testsuite name="pytest">',
    ],
)
def test_a_look_alike_is_not_ours(tmp_path, text):
    (tmp_path / "file").write_text(text)
    assert kind_of(tmp_path / "file") is None


@pytest.mark.parametrize("name", ["results.csv", "checks.csv", "summary.json", "report.html"])
def test_someones_own_file_stops_a_run_before_any_call(suite, server, name):
    suite.sheet(ROW)
    suite.write(f"results/{name}", "mine")
    refusal = suite("run", *server.flags(), code=2).err
    assert f"results/{name}" in refusal and "--out" in refusal and not server.seen
    suite("report", code=2)
    assert [(p.name, p.read_text()) for p in (suite / "results").iterdir()] == [(name, "mine")]


def test_a_page_of_someones_own_outlasts_a_report_and_a_matrix(suite, server):
    suite.sheet(ROW)
    suite("run", *server.flags())
    for page, command in (
        ("results/report.html", ["report"]),
        ("m/matrix.html", ["matrix", "--out", "m", *server.flags(), "--model", "chat:other"]),
    ):
        suite.write(page, "mine")
        assert "did not write" in suite(*command, code=2).err and suite.read(page) == "mine"
        suite.write(page, "")
        suite(*command)
        suite(*command)


@pytest.mark.parametrize(
    ("made", "flags"),
    [
        ("checks.csv", ["--tests", "checks.csv", "--out", "."]),
        ("out/results.csv", ["--tests", "out/results.csv", "--out", "out"]),
    ],
)
def test_an_output_never_replaces_the_sheet_even_one_that_we_wrote(suite, server, made, flags):
    suite.sheet(ROW)
    suite("run", *server.flags(), "--out", "out")
    if made == "checks.csv":
        (suite / "tests.csv").rename(suite / made)
    before = suite.read(made)
    assert "another of this suite's files" in suite("run", *server.flags(), *flags, code=2).err
    assert suite.read(made) == before


@pytest.mark.parametrize("path", ["results/results.csv", "baseline.json"])
def test_a_recording_takes_no_other_outputs_place(suite, server, path):
    suite.sheet(ROW)
    assert "--record" in suite("run", *server.flags(), "--record", path, code=2).err
    assert not server.seen


def test_a_verdict_replaces_only_an_empty_file_or_an_earlier_verdict(suite, server):
    suite.sheet(ROW)
    files = {"prompt.md": "{input}", "system.md": "", "README.md": "About"}
    for name, text in (files | {"empty.md": ""}).items():
        suite.write(name, text)
    suite.accept(*server.flags(), "--prompt", "prompt.md", "--system", "system.md")
    for flag in ("--markdown", "--junit"):
        for name in (*files, "baseline.json", "results/report.html", "results"):
            assert f"another file with {flag}" in suite("regress", flag, name, code=2).err
    assert {name: suite.read(name) for name in files} == files
    for _ in range(2):
        suite("regress", "--markdown", "empty.md", "--junit", "junit.xml")
    suite("regress", "--markdown", "junit.xml", code=2)

    suite.write("step", "## An earlier command's summary\n")
    for _ in range(2):
        suite("regress", "--markdown", "step", env={"GITHUB_STEP_SUMMARY": str(suite / "step")})
    assert suite.read("step") == "## An earlier command's summary\n\n" + suite.read("empty.md")


def test_a_refresh_during_an_outage_loses_no_reply_and_passes_none_off_as_fresh(suite, server):
    suite.sheet(ROW)
    suite("run", *server.flags())
    server.answer = lambda seen: error(401)
    for _ in range(2):
        suite("run", *server.flags(), "--no-cache", code=3)
    done = suite("run", *server.flags(), "--json")
    assert (done.json["passed"], done.json["cached"]) == (1, 1) and "are not fresh" in done.err

    server.answer = lambda seen: marked(seen).upper()
    assert not suite("run", *server.flags()).err and suite.results()["a"]["actual"] == "YES"
    assert suite("run", *server.flags(), "--json").json["calls"] == 0
