"""The record of an attempt, and the one answer to what happened to a case."""

import json
import shutil

from harness import ROOT
from loopback import Raw

RUNNER = """
import json, sys
from pathlib import Path
from evalsheet import Attempt, Job, Message, Outcome, Reply, ToolCall, run_command

def run(suite):
    (job,) = suite.jobs()
    done = suite.attempt(job)
    assert (type(job), type(done), type(done.reply)) == (Job, Attempt, Reply)
    assert done.transcript == [
        Message("system", "Be brief"),
        Message("user", "q"),
        Message("assistant", "Adding.", (ToolCall("add", {"a": 2}),)),
    ]
    assert [(type(o), o.check.kind, o.status) for o in done.outcomes] == [
        (Outcome, "contains", "fail"),
        (Outcome, "tool_call", "pass"),
    ]
    return suite.save([done])

run_command(run, Path(__file__).parent)
"""


def test_a_runner_gets_the_transcript_and_tool_calls_as_data_from_any_source(suite, server):
    call = {"function": {"name": "add", "arguments": '{"a": 2}'}}
    message = {"content": "Adding.", "tool_calls": [call]}
    server.answer = lambda seen: Raw({"choices": [{"finish_reason": "stop", "message": message}]})
    header = "id,input,expected,assertion_type,expected_2,assertion_type_2"
    suite.sheet("a,q,add,tool_call,=sum,contains", header=header)
    suite.write("runner.py", RUNNER)
    suite.write("system.txt", "Be brief")
    suite.write("tools.json", '[{"name": "add"}]')
    suite.write("evalsheet.toml", 'system = "system.txt"\ntools = "tools.json"\n')
    for live_cached_or_replayed in (
        server.flags(),
        [*server.flags(), "--record", "recorded.jsonl"],
        [],
    ):
        suite.python("runner.py", *live_cached_or_replayed)
        calls = [{"name": "add", "arguments": {"a": 2}}]
        assert suite.results()["a"]["actual"] == json.dumps(
            {"text": "Adding.", "tool_calls": calls}
        )
    assert len(server.seen) == 1
    assert 'Calls add {"a": 2}' in suite("show", "a").out
    assert suite.read("results/checks.csv") == (
        "id,assertion_type,field,expected,status,value\n"
        "a,tool_call,,add,pass,\na,contains,,'=sum,fail,\n"
    )


def test_an_edited_test_is_edited_in_every_command(suite):
    header = "id,input,expected,assertion_type,expected_2,assertion_type_2,tone,reply"
    suite.write("prompts/v1.txt", "{tone} {input}")
    suite.write("evalsheet.toml", 'model = "column:reply"\n')
    suite.sheet(
        "loosened,q,yes,exact_match,,,calm,no",
        "second,q,x,contains,n,contains,calm,no",
        "cell,q,yes,exact_match,,,calm,no",
        "fixed,q,yes,exact_match,,,calm,no",
        header=header,
    )
    suite.accept()
    suite.commit()
    suite("run", "--out", "before")
    suite.sheet(
        "loosened,q,no,exact_match,,,calm,no",
        "second,q,o,contains,n,contains,calm,no",
        "cell,q,yes,exact_match,,,rude,yes",
        "fixed,q,yes,exact_match,,,calm,yes",
        header=header,
    )
    out = suite("run").out
    assert "EDITED  loosened, second, cell\n" in out and "FIXED  fixed\n" in out
    for command, code in (
        (["regress"], 1),
        (["compare", "HEAD", "results"], 0),
        (["compare", "before", "results"], 0),
    ):
        found = suite(*command, "--json", code=code).json
        assert (found["edited"], found["fixed"]) == (["loosened", "second", "cell"], ["fixed"])
    suite("report")
    assert suite.read("results/report.html").count('"label":"edited"') == 3
    shutil.rmtree(suite / ".evalsheet")
    out = suite("compare", "before", "results").out
    assert "EDITED loosened, second\n" in out and "an edited test may be paired" in out


def test_results_that_were_edited_or_damaged_are_refused(suite):
    suite.sheet("a,q,yes,exact_match,x,no")
    suite.accept()
    suite.edit("results/results.csv", "a,fail", "a,pass")
    suite.commit()
    for side in ("results", "HEAD"):
        assert "changed after the run" in suite("compare", side, side, code=2).err
    suite("run")
    whole = json.loads(suite.read("results/summary.json"))
    for key in ("fingerprints", "settings", "metrics", "test_columns", "model", "categories"):
        suite.write("results/summary.json", json.dumps(whole | {key: None}))
        assert "damaged" in suite("regress", code=2).err


def test_a_request_setting_needs_only_its_declaration(suite, server, tmp_path):
    shutil.copytree(ROOT / "evalsheet", tmp_path / "copy/evalsheet")
    for name in ("runner.py", "assertions.py"):
        shutil.copy(ROOT / name, tmp_path / "copy")
    declared = '    seed: int | None = _model(None, int, "N", "a seed", **_REQUEST)\n'
    suite.edit("../copy/evalsheet/settings.py", "    body: str =", declared + "    body: str =")
    suite.sheet("a,q,ok,exact_match")
    env = {"PYTHONPATH": str(tmp_path / "copy")}
    for flags in ([], ["--seed", 1], ["--seed", 1], ["--seed", 2, "--record", "recorded.jsonl"]):
        summary = suite("run", *server.flags(), *flags, "--json", env=env).json
    assert [seen.body.get("seed") for seen in server.seen] == [None, 1, 2]
    assert summary["settings"]["seed"] == 2
    suite("run", "--seed", 2, env=env)
    suite("run", "--seed", 1, env=env, code=2)
