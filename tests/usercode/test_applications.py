"""A Python function or an HTTP service as the model."""

import json
import os
import random
import signal

import pytest
from harness import KEY
from loopback import Raw

from evalsheet.core.records import Request
from evalsheet.models.adapters.service import Body

APP = """
import asyncio, os, re, sys
from neighbour import WORD
print("loading")

async def answer(prompt, city, mood="calm", **others):
    print("thinking"); os.system("echo from a child")
    await asyncio.sleep(0)
    assert not others
    if prompt == "hang":
        open("hung.pid", "w").write(str(os.getpid()))
        re.match("(a+)+$", "a" * 99 + "!")
    if prompt == "raise":
        raise KeyError(os.environ["OPENAI_API_KEY"])
    if prompt == "exit":
        sys.exit(0)
    if prompt == "die":
        os._exit(7)
    return None if prompt == "none" else {"text": f"{WORD} {city} {mood}"}
"""
MODEL = ("--model", "python:app/main.py:answer")


@pytest.fixture
def app(suite):
    suite.write("app/main.py", APP)
    suite.write("app/neighbour.py", 'WORD = "hi"\n')
    return suite


def sheet(suite, *prompts):
    rows = (f"{prompt},{prompt},hi Łódź calm,exact_match,text,Łódź" for prompt in prompts)
    suite.sheet(*rows, header="id,input,expected,assertion_type,field,city")


def test_a_function_that_hangs_crashes_or_exits_costs_only_its_case(app):
    sheet(app, "first", "hang", "raise", "exit", "die", "none", "last")
    done = app("run", *MODEL, "--timeout", 2, "--workers", 2, "--json", code=3)
    assert (done.json["passed"], done.json["errors"]) == (2, 5) and "thinking" in done.err
    reasons = {name: row["reason"] for name, row in app.results().items()}
    assert "raise --timeout" in reasons["hang"] and "exit 7" in reasons["die"]
    assert reasons["raise"] == "KeyError: '[secret]' (main.py, line 14)"
    assert "SystemExit" in reasons["exit"] and "NoneType" in reasons["none"]
    with pytest.raises(ProcessLookupError):
        os.kill(int(app.read("hung.pid")), 0)


def test_a_change_to_a_neighbour_is_stale_and_never_hidden_by_the_cache(app):
    sheet(app, "a")
    app.accept(*MODEL)
    app.edit("app/neighbour.py", "hi", "ho")
    assert "app/main.py (or what it imports) changed" in app("regress", code=2).err
    app("run", *MODEL)
    assert app("regress", "--json", code=1).json["broke"] == ["a"]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def answer(prompt, expected): ...", "answer key would leak"),
        ("def answer(prompt, town): ...", "needs a column town"),
        ("def answer(): ...", "first argument"),
        ("def other(prompt): ...", "no function answer"),
        ("import nowhere", "No module named 'nowhere' (main.py, line 1)"),
    ],
)
def test_a_function_that_cannot_be_called_is_exit_2(app, source, message):
    sheet(app, "a")
    app.write("app/main.py", source)
    assert message in app("run", *MODEL, code=2).err


def test_a_service_gets_prompt_and_input_and_is_asked_every_time(suite, server):
    suite.sheet("a,hi,yes,exact_match")
    suite.write("prompts/v1.txt", "Say {input}")
    server.answer = lambda seen: Raw("yes", headers={"content-type": "text/plain"})
    for _ in range(2):
        summary = suite("run", "--model", f"{server.origin}/ask?token=in-the-query", "--json").json
    assert [(seen.path, seen.body) for seen in server.seen] == 2 * [
        ("/ask?token=in-the-query", {"prompt": "Say hi", "input": "hi"})
    ]
    assert (summary["passed"], summary["model"]) == (1, f"{server.origin}/ask")
    assert not any(b"in-the-query" in p.read_bytes() for p in suite.path.rglob("*") if p.is_file())


def test_headers_take_secrets_from_the_environment(suite, server):
    suite.sheet("a,hi,yes,exact_match")
    server.answer = lambda seen: Raw(seen.headers["x-api-key"])
    flags = ["--model", server.origin, "--header"]
    assert KEY not in suite("run", *flags, f"X-Api-Key: {KEY}", code=2).text
    assert "MINE, which is not set" in suite("run", *flags, "X-Api-Key: ${MINE}", code=2).err
    suite("run", *flags, "X-Api-Key: ${MINE}", code=2, env={"MINE": "a\nX-Admin: 1"})
    suite("run", *flags, "X-Api-Key: ${MINE}", env={"MINE": "a-long-made-up-value"})
    assert [seen.headers["x-api-key"] for seen in server.seen] == ["a-long-made-up-value"]
    assert suite.results()["a"]["actual"] == "[secret hidden by evalsheet]"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('{"q": {expected}}', "leak"),
        ('{"q": {inptu}}', "Did you mean input"),
        ("q={input}", "not JSON"),
    ],
)
def test_a_bad_body_is_exit_2(suite, server, body, message):
    suite.sheet("a,hi,yes,exact_match")
    assert message in suite("run", "--model", server.origin, "--body", body, code=2).err


def test_no_cell_can_break_out_of_the_body():
    body = Body('{"q": {input}, "said": "a \\"{input}\\" b", "in": {"p": {prompt}}}', ["input"])
    rng = random.Random(3)
    for _ in range(500):
        cell = "".join(
            rng.choices(['"', "\\", "}", "{input}", "\n", ', "admin": true', "ż", "\0"], k=6)
        )
        sent = json.loads(body.fill(Request(cell, cells={"input": cell})))
        assert sent == {"q": cell, "said": f'a "{cell}" b', "in": {"p": cell}}


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_no_process_outlives_a_run_that_is_stopped(suite, stop):
    suite.write(
        "app.py",
        "import subprocess, sys\ndef answer(q):\n    child = subprocess.Popen(['sleep', '300'])\n"
        "    print('started', flush=True)\n    child.wait()\n",
    )
    suite.sheet("a,q,yes,exact_match")
    not_ignored = lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)  # noqa: E731
    with suite.start("run", "--model", "python:app.py:answer", preexec_fn=not_ignored) as run:
        assert run.stderr.readline() == "started\n"
        run.send_signal(stop)
        run.communicate(timeout=30)  # stderr stays open for as long as any of them lives
    assert run.returncode == (-9 if stop == signal.SIGKILL else 130)
