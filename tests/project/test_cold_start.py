"""What a fork of the warm server could hide, and that it is otherwise like a new interpreter."""

import os
import signal

import pytest
from harness import Folder

from evalsheet.cli.main import COMMANDS

SEES_ITS_PROCESS = """
import atexit, os, sys
from evalsheet import check

@check("mine")
def mine(ctx):
    atexit.register(print, os.getcwd(), os.getenv("WORD"), list(sys.argv), hash("seed"))
    if ctx.actual == "die":
        os.kill(os.getpid(), 9)
    return True
"""


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_can_be_the_first_thing_imported(suite, command):
    suite.cold = True
    assert f"evalsheet {command}" in suite(command, "--help").out


@pytest.mark.parametrize("model", ["chat:m", "openai:m", "anthropic:m"])
def test_a_fork_writes_what_a_cold_start_writes(tmp_path, server, model):
    def loop(name, *, cold):
        suite = Folder(tmp_path / name)
        suite.cold = cold
        suite.write("prompts/v1.txt", "{input}")
        suite.sheet("a,[[é]],é,exact_match,x,", "b,[[no]],y.s,regex,x,")
        suite.accept(*server.flags(model))
        files = ("results/results.csv", "results/summary.json", "baseline.json")
        left = sorted(path.relative_to(suite.path) for path in suite.path.rglob("*"))
        verdict = suite("regress", "--json").json | {"p95_seconds": "varies"}
        return verdict, [suite.read(name) for name in files], left

    assert loop("forked", cold=Folder.cold) == loop("spawned", cold=True)


def test_each_command_has_a_process_and_a_hash_seed_of_its_own(suite):
    suite.write("assertions.py", SEES_ITS_PROCESS)
    suite.sheet("a,q,x,mine,x,yes")
    first, second = (suite("run", env=env).out.splitlines()[-1] for env in ({"WORD": "red"}, {}))
    assert first.startswith(f"{suite.path} red [") and second.startswith(f"{suite.path} None [")
    assert "__main__.py', 'run']" in first
    assert "PYTHONHASHSEED" in os.environ or first.split()[-1] != second.split()[-1]
    suite.sheet("a,q,x,mine,x,die")
    suite("run", code=-signal.SIGKILL)


def test_a_file_that_a_check_leaves_open_is_flushed_at_exit(suite):
    suite.cold = True
    suite.write(
        "assertions.py",
        "from evalsheet import check\nLOG = open('log.txt', 'w')\n"
        "@check('mine')\ndef mine(ctx):\n    return bool(LOG.write(ctx.actual))\n",
    )
    suite.sheet("a,q,x,mine,x,yes")
    suite("run")
    assert suite.read("log.txt") == "yes"


def test_a_forked_program_starts_as_a_cold_one_does(suite):
    suite.write("lib/words.py", "WORD = 'red'")
    suite.env = {"PYTHONPATH": "lib"}
    source = "import sys, words; print(words.WORD, __name__, sys.argv, sys.path); sys.exit(4)"
    assert suite.program(source, code=4) == suite.python("-c", source, code=4)
    suite.write("lib/sitecustomize.py", "print('customised')")
    assert suite.program("pass").out == "customised\n"
