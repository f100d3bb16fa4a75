"""A run from end to end: files, exit codes, flags and the scripts."""

import json

import pytest
from harness import HEADER
from loopback import error, marked

import evalsheet

ROWS = ("a,[[yes]],yes,exact_match,x,yes", "b,[[no]],yes,exact_match,y,no")


def test_results_have_the_documented_bytes(suite):
    suite.sheet(*ROWS)
    done = suite("run")
    assert (suite / "results/results.csv").read_bytes().decode() == (
        "\ufeffid,status,category,assertion_type,expected,actual,reason,judge_score,passes,runs,"
        "points,critical,input\n"
        "a,pass,x,exact_match,yes,yes,,,1,1,1,,[[yes]]\n"
        'b,fail,y,exact_match,yes,no,"expected ""yes"", got ""no""",,0,1,1,,[[no]]\n'
    )
    assert "Pass rate: 50% (1/2; 95% interval 9-91%)" in done.out
    assert "Replayed: no model was called" in done.out


def test_same_answers_give_the_same_bytes_at_any_number_of_workers(suite, server):
    suite.sheet(*(f"c{n},[[{n}]],{n % 7},exact_match,g{n % 3}," for n in range(60)))
    files = []
    for flags in (["--workers", 1], ["--workers", 16, "--no-cache"], []):
        suite("run", *server.flags(), *flags)
        files.append(
            [(suite / "results" / n).read_bytes() for n in ("results.csv", "summary.json")]
        )
    assert files[0] == files[1] == files[2]


def test_points_skips_and_min_score(suite):
    suite.sheet(
        "a,q,yes,exact_match,x,yes,3,",
        'b,q,yes,exact_match,x,no,"0,5",',
        "c,q,yes,exact_match,y,no,0,",
        "d,q,,,y,,9,not written yet",
        header=HEADER + ",points,skip",
    )
    summary = suite("run", "--json", "--min-score", 85).json
    assert (summary["passed"], summary["failed"], summary["skipped"]) == (1, 2, 1)
    assert summary["score"] == pytest.approx(100 * 3 / 3.5, abs=1e-3)
    done = suite("run", "--min-score", 86, code=1)
    assert "Points: x 3/3.5" in done.out and "UNDER --min-score 86" in done.out


def test_a_critical_failure_is_exit_1_and_an_error_wins_over_it(suite, server):
    suite.sheet(
        "a,[[no]],yes,exact_match,x,,x", "b,fine,ok,exact_match,x,,", header=HEADER + ",critical"
    )
    assert "FAILED a" in suite("run", *server.flags(), code=1).out
    server.answer = lambda seen: error(400) if seen.prompt == "fine" else marked(seen)
    suite("run", *server.flags(), "--no-cache", code=3)
    assert suite.statuses() == {"a": "fail", "b": "error"}


@pytest.mark.parametrize("flags", [["--only", "y"], ["--only", "b"], ["--tests", "other.csv"]])
def test_a_partial_run_leaves_the_tracked_results_alone(suite, flags):
    suite.sheet(*ROWS)
    suite.write("other.csv", f"{HEADER}\n{ROWS[1]}\n")
    suite.accept()
    before = suite.read("results/results.csv")
    suite("run", *flags)
    assert list(suite.results(".evalsheet/partial")) == ["b"]
    assert suite.read("results/results.csv") == before
    assert "A later run (partial) is not judged" in suite("regress").out
    suite("regress", "--out", ".evalsheet/partial", code=2)


def test_flags_win_over_the_settings_file(suite, server):
    suite.sheet(ROWS[0])
    suite.write("system.txt", "Be brief about {category}.")
    suite.write("evalsheet.toml", 'max_tokens = 200\nsystem = "system.txt"\nout = "elsewhere"\n')
    suite("run", *server.flags())
    suite("run", *server.flags(), "--max-tokens", 7)
    assert [seen.body["max_tokens"] for seen in server.seen] == [200, 7]
    assert server.seen[0].body["messages"][0] == {"role": "system", "content": "Be brief about x."}
    assert list(suite.results("elsewhere")) == ["a"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("max_token = 5", "Did you mean max_tokens?"),
        ("update = true", "one-off"),
        ('workers = "8"', "whole number"),
        ("workers = true", "whole number"),
        ("min_score = 0.95", "For 95%, write 95"),
        ("budget = nan", "number from 0"),
        ("model = fake", "line 1"),
        ("prices.m = 3", "USD a million"),
    ],
)
def test_a_bad_setting_is_refused(suite, line, message):
    suite.sheet(*ROWS)
    suite.write("evalsheet.toml", line + "\n")
    assert message in suite("run", code=2).err
    assert not (suite / "results").exists()


def test_the_key_comes_from_dot_env(suite, server):
    suite.sheet(ROWS[0])
    flags = [*server.flags(), "--api-key-env", "MINE"]
    assert "MINE is not set" in suite("run", *flags, code=2).err
    suite.write(".env", "\ufeffMINE='from-the-file'\r\n")
    suite("run", *flags)
    assert server.seen[0].headers["authorization"] == "Bearer from-the-file"


def test_replies_stay_text(suite, server):
    replies = ["=2+3", "@SUM(1)", "'=1", "\x1b[2J[bold]x\x07", "🙂"]
    suite.sheet(*([f"c{n}", f"[[{r}]]", "never", "exact_match"] for n, r in enumerate(replies)))
    suite.edit("tests.csv", "[[=2+3]],never", "[[=2+3]],'=2+3")
    done = suite("run", *server.flags(), env={"PYTHONIOENCODING": "cp1252"})
    assert "\x1b" not in done.out and "\\x1b[2J[bold]x\\x07" in done.out
    assert [row["actual"] for row in suite.results().values()][:3] == ["'=2+3", "'@SUM(1)", "''=1"]
    assert suite.statuses()["c0"] == "pass"
    assert suite("show", "c2", "--json").json["actual"] == "'=1"


def test_show_gives_the_whole_story(suite, server):
    suite.sheet("a,[[<think>hm</think>yes]],Says yes,llm_rubric,x,")
    suite.write("prompts/v1.txt", "Q: {input}")
    suite.accept(*server.flags(), "--judge", "chat:judge")
    out = suite("show", "a").out
    for part in (
        "Q: [[<think>",
        "\n<think>hm</think>yes\n",
        "judged 5/5: fine",
        "answer (pass)\nyes",
    ):
        assert part in out
    assert "Did you mean a?" in suite("show", "aa", code=2).err


def test_record_then_replay(suite, server):
    suite.sheet("a,[[yes]],Says yes,llm_rubric,x,", "b,[[no]],yes,exact_match,x,")
    missing = suite("run", code=2).err
    assert "a (row 2), b (row 3)" in missing and "--record" in missing
    suite("run", *server.flags(), "--judge", "chat:judge", "--record", "recorded.jsonl")
    live, calls = suite.read("results/results.csv"), len(server.seen)
    replay = suite("run", "--json").json
    assert (replay["model"], replay["judge"], replay["replayed"]) == ("chat:m", "chat:judge", True)
    assert suite.read("results/results.csv") == live and len(server.seen) == calls
    suite("run", "--max-tokens", 5, code=2)
    suite.edit("tests.csv", "Says yes", "Says maybe")
    assert "no verdict for a" in suite("run", code=2).err


def test_column_model_with_extract_needs_no_prompt(suite):
    suite.sheet(
        'a,q,(B),exact_match,x,"the answer is (A)? No, the answer is (B)."',
        "b,q,(B),exact_match,x,(B)",
        header="id,input,expected,assertion_type,category,Old Reply",
    )
    (suite / "prompts/v1.txt").unlink()
    suite("run", "--model", "column:Old Reply", "--extract", r"the answer is (\(\w\))")
    assert suite.statuses() == {"a": "pass", "b": "fail"}


def test_python_api_gives_a_dataframe(suite):
    suite.sheet("007,q,NA,exact_match,x,NA", ROWS[1])
    frame = evalsheet.run(suite.path, max_tokens=5).to_dataframe()
    assert frame[["id", "status", "actual"]].values.tolist() == [
        ["007", "pass", "NA"],
        ["b", "fail", "no"],
    ]
    with pytest.raises(evalsheet.InputError, match="Did you mean workers"):
        evalsheet.run(suite.path, worker=2)


def test_json_is_one_object_even_when_a_check_prints_or_the_input_is_bad(suite):
    suite.sheet("a,q,x,loud,x,yes")
    assert "is not a check" in suite("run", "--json", code=2).json["error"]
    suite.write(
        "assertions.py",
        "from evalsheet import check\nprint('hi')\n@check('loud')\n"
        "def loud(ctx):\n    print('ho')\n    return True\n",
    )
    summary = suite("run", "--json").json
    assert json.loads(suite.read("results/summary.json")).items() <= summary.items()


@pytest.mark.parametrize("flag", ["--out", "--record"])
def test_a_destination_that_cannot_be_written_is_found_before_any_call(suite, server, flag):
    suite.sheet(*ROWS)
    assert "cannot be written" in suite("run", *server.flags(), flag, "tests.csv/x", code=2).err
    assert not server.seen


def test_a_new_recording_leaves_no_old_repeat_to_excuse_a_break(suite, server):
    suite.sheet("a,[[yes]],yes,exact_match", "b,[[yes]] too,yes,exact_match")
    recording = (*server.flags(), "--record", "recorded.jsonl")
    suite.accept(*recording, "--repeat", 5)
    server.answer = lambda seen: "no"
    suite("run", *recording, "--no-cache", "--only", "a")
    assert len(suite.read("recorded.jsonl").splitlines()) == 1 + 5
    suite("run")
    assert suite("regress", "--confirm", "--json", code=1).json["broke"] == ["a"]
