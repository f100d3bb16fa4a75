"""`regress --confirm` with no old version to ask, so that the baseline's counts decide."""

import itertools
import json
import shutil
from collections import Counter

import pytest
from harness import HEADER, Folder
from loopback import Server, error

YES, NO = "yes", "no"
NAMES = ("a", "b", "shaky", "vital", *(f"more{n}" for n in range(8)))


def script(server, **replies):
    """Each named case cycles through its replies. The others say yes."""
    server.seen.clear()
    cycles = {name: itertools.cycle(texts) for name, texts in replies.items()}

    def answer(seen):
        with server.lock:
            return next(cycles.get(seen.prompt.split()[-1], iter([YES])))

    server.answer = answer


def asked(server):
    return Counter(seen.prompt for seen in server.seen)


def as_format_1(suite):
    """That format does not hold the prompt."""
    baseline = json.loads(suite.read("baseline.json"))
    del baseline["version"]
    suite.write("baseline.json", json.dumps(baseline | {"format": 1}))


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def original(tmp_path_factory, server):
    folder = Folder(tmp_path_factory.mktemp("noisy"))
    folder.write("prompts/v1.txt", "{input}")
    folder.write("prompts/v2.txt", "Now {input}")
    rows = (f"{name},{name},yes,exact_match,x,,{'x' * (name == 'vital')}" for name in NAMES)
    folder.sheet(*rows, header=HEADER + ",critical")
    script(server, shaky=[YES, NO])
    folder.accept(*server.flags(), "--repeat", 5)
    as_format_1(folder)
    return folder


@pytest.fixture
def suite(original, tmp_path):
    """In its baseline `shaky` passed 3 times of 5, and the other cases 5."""
    return Folder(shutil.copytree(original.path, tmp_path / "suite"))


def run_failing(suite, server, *names, flags=(), code=0):
    script(server, **{name: [NO] for name in names})
    suite("run", *server.flags(), "--prompt", "prompts/v2.txt", *flags, code=code)
    server.seen.clear()


def test_a_real_break_blocks_and_a_fluke_costs_one_round(suite, server):
    run_failing(suite, server, "a", "b", "shaky", flags=("--temperature", 0.5))
    kept = ("baseline.json", "results/results.csv", "results/summary.json")
    before = [(suite / name).read_bytes() for name in kept]
    script(server, a=[NO])
    verdict = suite("regress", "--confirm", "--json", code=1).json
    assert (verdict["broke"], verdict["flaky"]) == (["a"], ["b", "shaky"])
    assert "does not hold its prompt" in verdict["notes"][0]
    assert verdict["samples"]["a"] == {"passes": 0, "runs": 11}
    assert verdict["samples"]["b"] == verdict["samples"]["shaky"] == {"passes": 4, "runs": 4}
    assert asked(server) == {"Now a": 11, "Now b": 4, "Now shaky": 4} and verdict["calls"] == 19
    assert {seen.body["temperature"] for seen in server.seen} == {0.5}
    assert [(suite / name).read_bytes() for name in kept] == before

    loosest = ("--policy", "score", "--tolerance", 100)
    assert "failed again when re-asked: a" in suite("regress", "--confirm", *loosest, code=1).out


def test_a_fluke_is_go_and_its_samples_neither_come_from_the_cache_nor_enter_it(suite, server):
    run_failing(suite, server, "a")
    script(server)
    assert "a" in suite("regress", "--no-confirm", "--json", code=1).json["broke"]
    assert not server.seen
    out = suite("regress", "--confirm").out
    assert "Not protected, because flaky: a." in out and "GO: no drop was confirmed" in out
    suite("run", *server.flags(), "--prompt", "prompts/v2.txt")
    assert suite.statuses()["a"] == "fail"
    run_failing(suite, server, "a", flags=["--no-cache"])  # which drops the samples too
    script(server, a=[YES] + [NO] * 10)  # one lucky pass excuses nothing
    assert "passed 1 of 11" in suite("regress", "--confirm", code=1).out


def test_a_cap_or_an_outage_gives_no_verdict(suite, server):
    run_failing(suite, server, "a")
    refusal = suite("regress", "--confirm", "--max-calls", 6, code=3).err
    assert "--max-calls 6" in refusal and len(server.seen) == 6
    server.answer = lambda seen: error(400)
    assert "a could not be asked again" in suite("regress", "--confirm", code=3).err


def test_the_caps_of_the_last_run_hold(suite, server):
    prices = 'prices."chat:m" = {input = 100, output = 0}\n'  # a call costs one cent
    suite.write("evalsheet.toml", prices)
    run_failing(suite, server, "a", "b", flags=("--budget", 0.15))
    assert "--budget 0.15" in suite("regress", "--confirm", "--workers", 1, code=3).err
    assert 0 < len(server.seen) <= 15


def test_a_critical_case_is_never_excused(suite, server):
    run_failing(suite, server, "vital", code=1)
    script(server)
    verdict = suite("regress", "--confirm", "--json", code=1).json
    assert (verdict["critical"], verdict["flaky"], server.seen) == (["vital"], [], [])


def test_a_thin_baseline_says_so_and_excuses_nothing(suite, server):
    run_failing(suite, server)
    (suite / "baseline.json").unlink()
    suite("regress", "--update")
    as_format_1(suite)
    run_failing(suite, server, "a", flags=("--no-cache",))
    script(server)
    assert "has under 5 runs" in suite("regress", "--confirm", code=1).out and not server.seen


def test_a_broad_drop_blocks_though_each_case_is_excused(suite, server):
    run_failing(suite, server, *NAMES[4:])
    script(server)
    verdict = suite("regress", "--confirm", "--json", code=1).json
    assert verdict["broke"] == [] and "the suite as a whole" in verdict["reasons"][0]


def test_results_from_elsewhere_are_not_excused_by_another_prompt(suite, server):
    suite.write("evalsheet.toml", f'base_url = "{server.url}"\nprompt = "prompts/v1.txt"\n')
    run_failing(suite, server, "a")
    shutil.rmtree(suite / ".evalsheet")
    script(server)
    assert "another --prompt" in suite("regress", "--confirm", code=2).err and not server.seen
