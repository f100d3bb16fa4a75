"""`regress --confirm` asks the old version beside the new one: an API, a function and a URL."""

import itertools
import json
import random
import re
import shutil
from collections import Counter

import pytest
from harness import HEADER, KEY, Folder
from loopback import Raw, Server, error, marked, success

import evalsheet
from evalsheet.gate.control import compare

YES, NO = "yes", "no"
NAMES = ("a", "b", "c", "d", *(f"more{n}" for n in range(8)))
AGAINST = ("--against", "main")
ONE_PROCESS = 'model = "python:app.py:answer"\nconfirm = true\nworkers = 1\n'
WORDS = ("broke", "worse", "unreliable", "flaky", "drift", "gaps", "renamed", "removed", "edited")


def script(server, old=(), new=()):
    """Each named case cycles through its replies to that prompt. The others say yes."""
    server.seen.clear()
    cycles = {
        f"{side} {name}": itertools.cycle(texts)
        for side, replies in (("Old", old), ("New", new))
        for name, texts in dict(replies).items()
    }

    def answer(seen):
        with server.lock:
            return next(cycles.get(seen.prompt.strip(), iter([YES])))

    server.answer = answer


def asked(server):
    return Counter(seen.prompt.strip() for seen in server.seen)


def found(verdict):
    return {word: verdict[word] for word in WORDS if verdict[word]}


def lines(suite):
    return {case["id"]: case for case in json.loads(suite.read("baseline.json"))["cases"]}


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def original(tmp_path_factory, server):
    folder = Folder(tmp_path_factory.mktemp("control"))
    folder.write("prompts/v1.txt", "Old {input}")
    settings = f'model = "chat:m"\nbase_url = "{server.url}"\ntemperature = 0.25\n'
    folder.write("evalsheet.toml", settings)
    rows = [f"{name},{name},yes,exact_match,x,,," for name in NAMES]
    rows.append("w,w,never,contains,x,,yes,contains")
    folder.sheet(*rows, header=HEADER + ",expected_2,assertion_type_2")
    script(server)
    folder.accept()
    folder.commit()
    folder.git("switch", "-q", "-c", "work")
    return folder


@pytest.fixture
def suite(original, tmp_path):
    """Its baseline is one run. `w` fails the first of its two checks, and the other cases pass."""
    return Folder(shutil.copytree(original.path, tmp_path / "suite"))


def change(suite, server, *failing, flags=()):
    suite.write("prompts/v1.txt", "New {input}")
    script(server, new=dict.fromkeys(failing, (NO,)))
    suite("run", *flags)
    server.seen.clear()


def test_each_drop_gets_its_word_and_no_sample_is_paid_for_twice(suite, server):
    change(suite, server, "a", "b", "c", "d", "w", flags=("--temperature", 0.5))
    assert "may be noise" not in suite("report").out and not server.seen
    script(server, old={"d": [NO]}, new={"a": [NO], "c": [NO, NO, YES], "d": [NO], "w": [NO]})
    verdict = suite("regress", "--json", *AGAINST, code=1).json
    words = {"broke": ["a", "c"], "worse": ["w"], "unreliable": ["c"], "flaky": ["b"]}
    assert found(verdict) == words | {"drift": ["d"]}
    calls = asked(server)
    assert {prompt[4:] for prompt in calls} == set("abcdw") and verdict["calls"] == calls.total()
    for name in "abcdw":
        runs = verdict["samples"][name]["runs"]
        assert calls[f"Old {name}"] == calls[f"New {name}"] == runs
    sent = {(seen.prompt[:3], seen.body["temperature"]) for seen in server.seen}
    assert sent == {("Old", 0.25), ("New", 0.5)}

    server.seen.clear()
    out = suite("regress", *AGAINST, code=1).out
    starts = [line.split()[:2] for line in out.splitlines() if re.match("[A-Z]+ ", line)]
    assert dict(starts) == {
        "BROKE": "a",
        "UNRELIABLE": "c",
        "WORSE": "w",
        "FLAKY": "b",
        "DRIFT": "d",
    }
    assert "newly failing: contains" in out
    assert suite("report", "--json", *AGAINST).json["verdict"] == "BLOCK"
    assert "would block" in suite("regress", "--update", code=2).err
    suite("regress", "--update", "--reason", "known")
    assert [lines(suite)[name]["status"] for name in "abc"] == ["fail", "pass", "fail"]
    assert not server.seen
    suite("regress", *AGAINST)


def test_a_fluke_is_go_for_the_report_and_the_update_too(suite, server):
    suite.edit("evalsheet.toml", "temperature", "confirm = false\ntemperature")
    change(suite, server, "a")
    out = suite("regress", code=1).out
    assert "may be noise" in out and "evalsheet regress --confirm" in out and not server.seen
    script(server)
    suite("regress", "--confirm")
    server.seen.clear()
    assert suite("report", "--json").json["verdict"] == "GO"
    before = lines(suite)
    suite("regress", "--update")
    assert lines(suite) == before and not server.seen
    assert json.loads(suite.read("baseline.json"))["version"]["prompt"] == "New {input}"

    suite("run")  # which takes the same failure from the cache
    assert found(suite("regress", "--confirm", "--json").json) == {"flaky": ["a"]}
    assert not server.seen

    script(server, new={"a": [NO]})  # and now it breaks for good
    suite("run", "--no-cache")
    verdict = suite("regress", "--confirm", "--json", code=1).json
    assert found(verdict) == {"broke": ["a"], "drift": ["a"]}


def test_emptying_a_column_that_only_the_old_prompt_reads_hides_no_break(suite, server):
    def sheet(fact):
        rows = (f"a,a,yes,exact_match,{fact}", "b,[[yes]],yes,exact_match,")
        suite.sheet(*rows, header="id,input,expected,assertion_type,fact")

    server.answer = marked
    sheet("[[yes]]")
    suite.write("prompts/v1.txt", "{fact} {input}")
    (suite / "baseline.json").unlink()
    suite.accept()
    sheet("")
    suite.write("prompts/v1.txt", "{input}")
    suite("run")
    assert found(suite("regress", "--json", code=1).json) == {"broke": ["a"]}


def test_a_cap_before_a_decision_is_no_verdict_and_its_samples_are_kept(suite, server):
    change(suite, server, "a")
    assert "--max-calls 5" in suite("regress", "--max-calls", 5, code=3).err
    assert len(server.seen) == 5
    verdict = suite("regress", "--json", code=1).json
    assert len(server.seen) == 2 * verdict["samples"]["a"]["runs"] == verdict["calls"] + 5

    suite("run", "--no-cache")  # new replies need new samples
    server.answer = lambda seen: error(400)
    assert "could not be asked again of the old version" in suite("regress", code=3).err


def test_repeats_find_a_case_that_still_passes_most_of_the_time(suite, server):
    suite.write("prompts/v1.txt", "New {input}")
    script(server, new={"a": [YES, NO]})
    assert "(35/39)" in suite("run", "--repeat", 3).out and suite.statuses()["a"] == "pass"
    assert found(suite("regress", "--json", code=1).json) == {"broke": ["a"], "unreliable": ["a"]}


def test_a_broad_drop_blocks_and_can_be_accepted(suite, server):
    change(suite, server, *NAMES)
    script(server, new=dict.fromkeys(NAMES, [NO] + [YES] * 59))
    verdict = suite("regress", "--json", *AGAINST, code=1).json
    assert verdict["broke"] == [] and "the suite as a whole dropped" in verdict["reasons"][0]
    suite("regress", *AGAINST, "--update", "--reason", "cheaper")
    assert "ACCEPTED  the suite's drop: cheaper" in suite("regress", *AGAINST).out


def test_an_unchanged_request_is_drift_and_a_new_served_model_is_named(suite, server):
    def serve(name, failing):
        def answer(seen):
            text = NO if seen.prompt.strip() == failing else YES
            return Raw(success(seen.path, text) | {"model": name})

        server.answer = answer
        suite("run", "--no-cache")
        server.seen.clear()

    serve("m-january", "")
    suite("regress", "--update")
    suite.commit()
    serve("m-june", "Old a")
    verdict = suite("regress", "--json", "--against", "HEAD").json
    assert found(verdict) == {"drift": ["a"]} and not server.seen
    assert "now serves m-june under this name; for the baseline it served m-january" in str(verdict)
    alone = suite("regress", "--json", code=1).json
    assert found(alone) == {"broke": ["a"], "drift": ["a"]} and "--against HEAD" in str(alone)


def test_a_gap_is_allowed_unless_the_old_version_passes_it(suite, server):
    suite.edit("tests.csv", "w,w", "hard,hard,42,exact_match,x,,,\nw,w")
    change(suite, server)
    assert found(suite("regress", "--json", code=1).json) == {"gaps": ["hard"]}
    assert suite("regress", "--allow-new-failures").out.startswith("GAP    hard")
    suite.edit("tests.csv", "w,w", "lost,lost,yes,exact_match,x,,,\nw,w")
    change(suite, server, "lost")
    verdict = suite("regress", "--allow-new-failures", "--json", code=1).json
    assert verdict["reasons"] == [
        "1 case that the baseline lacks failed, and passed with the old version: lost"
    ]


def test_a_retired_model_leaves_the_baselines_counts(suite, server):
    change(suite, server, "a", flags=("--model", "chat:next"))
    server.answer = lambda seen: error(404, "no such model") if seen.model == "m" else YES
    verdict = suite("regress", "--json", code=1).json
    assert verdict["broke"] == ["a"] and "because it does not answer" in verdict["notes"][0]


APP = "from words import WRONG\ndef answer(prompt):\n    return 'no' if prompt in WRONG else 'yes'"


def test_a_function_is_asked_as_it_is_at_the_ref(tmp_path):
    root = Folder(tmp_path)
    suite = Folder(tmp_path / "evals")
    suite.write("prompts/v1.txt", "{input}")
    suite.write("evalsheet.toml", 'model = "python:app.py:answer"\nconfirm = true\n')
    suite.write("app.py", APP)
    suite.write("words.py", "WRONG = []\n")
    suite.sheet(*(f"{name},{name},yes,exact_match,x," for name in "abc"))
    suite.accept()
    suite.write("words.py", "WRONG = ['b']\n")  # reaches main with no update
    root.commit()
    suite.write("words.py", "WRONG = ['a', 'b']\n")
    evalsheet.run(suite.path)
    status = root.git("status", "--porcelain")
    verdict = suite("regress", "--json", *AGAINST, code=1).json
    assert found(verdict) == {"broke": ["a", "b"]} and "old code fails b too" in str(verdict)
    assert verdict["control"]["a"]["passes"] == verdict["control"]["a"]["runs"] > 0
    assert root.git("status", "--porcelain") == status
    alone = suite("regress", "--json", code=1).json
    assert found(alone) == {"broke": ["a", "b"]} and "no --against REF" in alone["notes"][0]


READS_A_FOLDER = """
import glob, os, pathlib
def answer(q):
    folder = os.path.expanduser(os.environ["TEXTS"].removeprefix("file://"))
    with open(folder + "app.log", "a") as log:
        log.write(q)
    known = "".join(pathlib.Path(name).read_text() for name in glob.glob(folder + "*.txt"))
    return "yes" if q in known and q.upper() not in known else "no"
"""


@pytest.mark.parametrize(
    ("spelling", "change", "is_shared"),
    [
        ("{}/texts/", lambda suite: suite.write("texts/a.txt", ""), True),
        ("file://{}/texts/", lambda suite: suite.write("texts/new.txt", "A"), True),
        ("~/texts/", lambda suite: (suite / "texts/a.txt").unlink(), True),
        ("texts/", lambda suite: suite.write("texts/a.txt", ""), False),
        ("{}/texts/", lambda suite: suite.edit("app.py", "if q in", "if q > 'a' and q in"), False),
    ],
)
def test_old_code_that_reads_a_changed_file_excuses_nothing(tmp_path, spelling, change, is_shared):
    suite = Folder(tmp_path)
    suite.env = {"TEXTS": spelling.format(tmp_path)}
    if "~" in spelling:  # another HOME needs a new interpreter for each command
        suite.env["HOME"] = str(tmp_path)
    suite.write("prompts/v1.txt", "{input}")
    suite.write("evalsheet.toml", ONE_PROCESS)
    suite.write("app.py", READS_A_FOLDER)
    for name in "abc":
        suite.write(f"texts/{name}.txt", name)
    suite.sheet(*(f"{name},{name},yes,exact_match,x," for name in "abc"))
    suite.accept()
    suite.commit()
    change(suite)
    suite("run")
    verdict = suite("regress", "--json", *AGAINST, code=1).json
    assert found(verdict) == {"broke": ["a"]}
    assert ("The old code fails a too" in str(verdict["notes"])) == is_shared


def test_a_change_to_a_tracked_env_file_is_not_drift(tmp_path):
    suite = Folder(tmp_path)
    suite.write("prompts/v1.txt", "{input}")
    suite.write("evalsheet.toml", ONE_PROCESS)
    suite.write("app.py", "import os\ndef answer(q): return str(q in os.environ['KNOWN'])\n")
    suite.write(".env", "KNOWN=abc\n")
    suite.sheet(*(f"{name},{name},True,exact_match,x," for name in "abc"))
    suite.accept()
    suite.commit()
    suite.write(".env", "KNOWN=bc\n")
    suite("run")
    assert "The old code fails a too" in suite("regress", *AGAINST, code=1).out


def test_a_service_is_compared_with_the_deployed_one_and_no_secret_is_stored(tmp_path, server):
    suite, secret = Folder(tmp_path), "made-up-token-0123456789"
    suite.env = {"TOKEN": secret}
    suite.write("prompts/v1.txt", "{input}")
    suite.sheet(*(f"{name},{name},yes,exact_match,x," for name in "abc"))
    wrong = {"/new": "", "/deployed": "b", "/unrelated": "abc"}

    def answer(seen):
        text = NO if seen.body["q"] in wrong[seen.path.partition("?")[0]] else YES
        return Raw(text, headers={"content-type": "text/plain"})

    server.answer = answer
    request = ("--body", '{"q": {input}}', "--header", "Authorization: Bearer ${TOKEN}")
    suite.accept("--model", f"{server.origin}/new?key={secret}", *request)
    suite.commit()
    wrong["/new"] = "ab"
    suite("run", "--model", f"{server.origin}/new", *request)

    def gate(*flags):
        return suite("regress", "--json", "--confirm", *AGAINST, *flags, code=1).json

    assert "no --control URL" in str(gate()["notes"])
    deployed = gate("--control", f"{server.origin}/deployed?key={secret}")
    assert found(deployed) == {"broke": ["a", "b"]} and "fails b too" in str(deployed["notes"])
    for spoilt in ("unrelated", "new"):
        verdict = gate("--control", f"{server.origin}/{spoilt}")
        assert found(verdict) == {"broke": ["a", "b"]} and "fails a, b too" in str(verdict["notes"])
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert secret.encode() not in stored and KEY.encode() not in stored


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_stopping_early_keeps_false_alarms_rare_at_any_pass_rate(rate):
    rng = random.Random(rate)

    def ask(names):
        return {name: (rng.random() < rate, rng.random() < rate) for name in names}

    assert sum(compare("abc", ask).is_certain() for _ in range(1000)) <= 20


def merge_prompt(suite, text):
    """Onto main, with no update of the baseline."""
    suite.git("switch", "-q", "main")
    suite.write("prompts/v1.txt", text)
    suite.commit()
    suite.git("switch", "-q", "-C", "work")


@pytest.mark.parametrize("links", [{}, {"prompts": "texts", "evalsheet.toml": "shared.toml"}])
def test_the_old_version_is_the_commits_when_its_baseline_is_older(suite, server, links):
    for name, target in links.items():
        (suite / name).rename(suite / target)
        (suite / name).symlink_to(target)
    merge_prompt(suite, "New {input}")
    suite.write("prompts/v1.txt", "Old {input}")
    script(server, old={"a": [NO]})
    suite("run", "--no-cache")
    assert found(suite("regress", "--json", *AGAINST, code=1).json) == {"broke": ["a"]}


def test_a_break_that_was_merged_is_not_blamed_on_the_next_branch(suite, server):
    merge_prompt(suite, "New {input}")
    suite.write("README.md", "Nothing that the suite reads.")
    suite.commit()
    change(suite, server, "a")
    verdict = suite("regress", "--json", *AGAINST).json
    assert found(verdict) == {"drift": ["a"]} and not server.seen


def test_a_committed_change_is_not_its_own_control(suite, server):
    merge_prompt(suite, "New {input}")
    change(suite, server, "a")
    assert found(suite("regress", "--json", "--against", "HEAD", code=1).json) == {"broke": ["a"]}


def test_a_baseline_made_with_flags_stays_the_old_version(suite, server):
    suite.git("switch", "-q", "main")
    suite.write("prompts/v2.txt", "New {input}")
    script(server, old={"a": [NO]})
    suite("run", "--prompt", "prompts/v2.txt")
    suite("regress", "--update")
    suite.commit()
    suite.git("switch", "-q", "-C", "work")
    suite.write("README.md", "The workflow no longer passes --prompt.")
    suite.commit()
    suite("run", "--no-cache")
    assert found(suite("regress", "--json", *AGAINST, code=1).json) == {"broke": ["a"]}


def test_an_accepted_unreliable_case_is_not_worse_when_it_next_fails(suite, server):
    change(suite, server)
    script(server, new={"a": [YES, YES, NO]})
    suite("run", "--repeat", 3, "--no-cache")
    script(server, new={"a": [NO, NO, NO, YES]})
    assert suite("regress", "--json", *AGAINST, code=1).json["unreliable"] == ["a"]
    suite("regress", "--update", "--reason", "known", *AGAINST)
    script(server, new={"a": [NO]})
    suite("run", "--no-cache")
    assert found(suite("regress", "--json").json) == {}
