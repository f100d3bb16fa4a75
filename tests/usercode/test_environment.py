"""A run's .env, import path and modules end with it."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Folder

import evalsheet

CHECKS = """
import os
import helper
from evalsheet import check

@check("mine")
def mine(ctx):
    import lazy
    note = (ctx.folder / "note.txt").read_text()
    return {helper.WORD, lazy.WORD, os.environ["SUITE_WORD"], note} == {ctx.actual}
"""


def write_words(suite, word):
    for name in ("helper.py", "lazy.py"):
        suite.write(name, f"WORD = {word!r}\n")
    suite.write("note.txt", word)
    suite.write(".env", f"SUITE_WORD={word}\nSUITE_KEY=key-of-{word}\n")
    suite.sheet(f"a,[[{word}]],x,mine")


@pytest.fixture
def suites(tmp_path, server):
    found = {word: Folder(tmp_path / word) for word in ("red", "tan")}
    for word, suite in found.items():
        suite.write("prompts/v1.txt", "{input}")
        suite.write("assertions.py", CHECKS)
        keys = f'model = "chat:m"\nbase_url = "{server.url}"\napi_key_env = "SUITE_KEY"\n'
        suite.write("evalsheet.toml", keys)
        write_words(suite, word)
    return found


def passed(suite):
    return evalsheet.run(suite.path).summary["passed"]


@pytest.mark.parametrize("threads", [1, 2])
def test_two_suites_in_one_process_have_their_own_keys_and_modules(suites, server, threads):
    before = dict(os.environ), list(sys.path)
    with ThreadPoolExecutor(threads) as pool:
        assert list(pool.map(passed, suites.values())) == [1, 1]
    sent = {seen.prompt: seen.headers["authorization"] for seen in server.seen}
    assert sent == {"[[red]]": "Bearer key-of-red", "[[tan]]": "Bearer key-of-tan"}
    assert (dict(os.environ), sys.path) == before
    assert not {"helper", "lazy"} & sys.modules.keys()


def test_an_edit_between_two_runs_is_seen_even_within_the_second(suites):
    assert passed(suites["red"]) == 1
    write_words(suites["red"], "sky")
    assert passed(suites["red"]) == 1


def test_the_callers_own_module_is_neither_used_nor_lost(suites):
    code = "import evalsheet, helper, lazy; print(evalsheet.run('../tan').summary['passed'])"
    assert (
        suites["red"].python("-c", f"{code}; import helper; print(helper.WORD)").out == "1\nred\n"
    )


def test_a_module_named_like_a_library_does_not_replace_it(suite, tmp_path):
    suite.write("regex.py", "raise ImportError\n")
    suite.sheet("a,q,y.s,regex,,yes")
    assert Folder(tmp_path)("run", "--suite", suite.path, "--json").json["passed"] == 1
