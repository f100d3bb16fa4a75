"""`exec:`, `--answer`, and a service's streamed reply through the command line."""

import sys

import pytest
from loopback import Raw

PYTHON = f"exec:{sys.executable} -S app.py"


def test_the_prompt_is_stdin_and_a_failure_is_that_cases_error(suite):
    suite.write(
        "app.py",
        "import sys, time\nsaid = input()\n"
        "if said == 'crash':\n    sys.exit('no database')\n"
        "if said == 'hang':\n    time.sleep(60)\n"
        "print(said.upper())\n",
    )
    suite.sheet("a,héllo,HÉLLO,exact_match_cased", "b,crash,x,contains", "c,hang,x,contains")
    suite("run", "--model", PYTHON, "--timeout", 1, code=3)
    a, b, c = suite.results().values()
    assert a["status"] == "pass" and c["reason"].startswith("timeout")
    assert b["reason"] == "the command ended with exit 1: no database"


@pytest.mark.parametrize(
    ("command", "said"),
    [("nothing-here", "no program"), ("cat | wc", "no shell"), ("cat 'x", "cannot be split")],
)
def test_a_command_that_cannot_run_is_refused(suite, command, said):
    suite.sheet("a,q,q,contains")
    assert said in suite("run", "--model", f"exec:{command}", code=2).err


def test_answer_picks_a_part_and_is_part_of_the_grading(suite):
    header = "id,input,expected,assertion_type,field"
    suite.sheet("a,hi,hi,contains,", "b,hi,Acme,contains,by", header=header)
    flags = ("--model", "exec:cat", "--body", '{"data": {"answer": {input}}, "by": "Acme"}')
    suite("run", *flags)
    suite("regress", "--update", "--no-confirm")
    assert suite("run", *flags, "--answer", "data.answer", "--json").json["passed"] == 2
    assert suite("regress", "--json", code=1).json["grading"] == ["answer"]
    suite.sheet("a,hi,Acme,not_contains")
    assert suite("run", *flags, "--answer", "data.answer", "--json").json["passed"] == 1
    assert suite("run", *flags, "--answer", "data.text", "--json").json["failed"] == 1


def test_the_gate_runs_a_commands_old_version_and_watches_its_files(suite):
    suite.write("app.py", "print('yes')")
    suite.write("evalsheet.toml", f'model = "exec:{sys.executable} -S {suite / "app.py"}"')
    suite.sheet("a,q,yes,exact_match")
    suite("run")
    suite("regress", "--update")
    suite.commit()
    suite("run")
    suite.write("app.py", "print('no')")
    assert "app.py changed" in suite("regress", code=2).err
    suite("run")
    done = suite("regress", "--against", "HEAD", code=1).out
    assert "BROKE" in done and "outside git" not in done


def test_a_word_that_is_split_across_events_is_found(suite, server):
    stream = 'data: {"token": "Ac"}\n\ndata: {"token": "me"}\n\n'
    server.answer = lambda seen: Raw(stream, headers={"content-type": "text/event-stream"})
    suite.sheet("a,q,Acme,not_contains")
    assert "--answer" in suite("run", "--model", server.url, code=3).out
    assert suite("run", "--model", server.url, "--answer", "token", "--json").json["failed"] == 1


def test_the_audit_puts_its_wrong_replies_where_answer_reads(suite):
    suite.sheet("a,It takes 5 days,5,contains")
    suite("run", "--model", "exec:cat", "--body", '{"a": {input}}', "--answer", "a")
    assert suite("audit", "--json", code=1).json["weak"]


def test_retrieval_checks_read_beside_the_answer(suite):
    suite.sheet("a,hi,d1,recall@1", "b,hi,hi,exact_match")
    flags = ("--model", "exec:cat", "--body", '{"a": {input}, "retrieved": ["d1"]}')
    assert suite("run", *flags, "--answer", "a", "--json").json["passed"] == 2
