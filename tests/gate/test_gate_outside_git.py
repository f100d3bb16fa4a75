"""Changes that reach the old version too, or that git does not show, in real repositories."""

import json
import shlex
import shutil

import pytest
from harness import ROOT, Folder
from loopback import Raw, marked

AGAINST = ("--against", "main")
STEADY, NOISY = [f"steady{n}" for n in range(6)], [f"noisy{n}" for n in range(6)]
# A noisy case fails two calls in five. The count is kept outside, since each run is a new process.
APP = """
import os, pathlib, zlib
import vendored

HOME = pathlib.Path(os.environ["OUTSIDE"])

def answer(question):
    with (HOME / question).open("a") as calls:
        calls.write(".")
        turn = calls.tell() + zlib.crc32(question.encode())
    lost = (HOME / "index").read_text(), os.environ.get("FORGET"), vendored.FORGET
    return "no" if question in lost or ("noisy" in question and turn % 5 in (0, 2)) else "yes"
"""


def rows(names):
    return [f"{name},{name},yes,exact_match" for name in names]


@pytest.fixture
def app(tmp_path):
    """On a branch. Main has the baseline that a plain run and update make."""
    suite = Folder(tmp_path / "repo")
    suite.env = {"OUTSIDE": str(tmp_path), "PYTHONPATH": str(tmp_path / "site-packages")}
    suite.write("../index", "")
    suite.write("../site-packages/vendored.py", "FORGET = None\n")
    suite.write("app.py", APP)
    suite.write("evalsheet.toml", 'model = "python:app.py:answer"\nworkers = 1\n')
    suite.sheet(*rows(STEADY + NOISY))
    suite.accept()
    suite.commit()
    suite.git("switch", "-qc", "work")
    return suite


def calls(app):
    return sum((app / f"../{name}").stat().st_size for name in STEADY + NOISY)


def gate(suite, code, *flags):
    suite("run")
    return suite("regress", "--json", *AGAINST, *flags, code=code).json


def test_an_index_a_variable_and_a_package_each_block_and_a_harmless_edit_does_not(app):
    app.edit("app.py", "def answer(question):", 'def answer(question):\n    "Reworded."')
    app.commit()
    harmless = [gate(app, 0) for _ in range(3)]
    assert any(verdict["flaky"] for verdict in harmless), "there was no noise to excuse"

    app.write("../index", "steady0")
    assert gate(app, 1)["broke"] == ["steady0"]
    app.write("../index", "")
    app.env["FORGET"] = "steady1"
    assert gate(app, 1)["broke"] == ["steady1"]
    del app.env["FORGET"]
    app.write("../site-packages/vendored.py", "FORGET = 'steady2'\n")
    verdict = gate(app, 1)
    assert verdict["broke"] == ["steady2"] and verdict["control"]["steady2"]["passes"] == 0

    [note] = [note for note in verdict["notes"] if "The old code fails steady2 too" in note]
    app.git("checkout", "-qf", "main")
    for command in note.partition("on the main branch: ")[2].split(" && "):
        app(*shlex.split(command)[1:])
    app.commit()
    app.git("switch", "-qf", "work")
    assert gate(app, 0)["broke"] == []


def test_a_record_is_made_once_announced_and_kept_while_its_test_is_unchanged(app):
    def records():
        return {c["id"]: c.get("record") for c in json.loads(app.read("baseline.json"))["cases"]}

    assert [records()[name] for name in STEADY] == [{"passes": 5, "runs": 5}] * 6
    app.sheet(*rows(STEADY))
    app("run")
    before = calls(app)
    assert not app("regress", "--update", "--reason", "too noisy").err and calls(app) == before

    app.sheet(*rows([*STEADY, "steady6"]))
    app("run")
    stored = app.read("baseline.json")
    capped = app("regress", "--update", "--max-calls", 2, code=3).err
    assert "1 case 5 more times" in capped and "--no-confirm" in capped
    assert app.read("baseline.json") == stored
    app("regress", "--update", "--no-confirm")
    assert records()["steady6"] is None
    assert "3 calls" in app("regress", "--update").err
    assert records()["steady6"] == {"passes": 5, "runs": 5}


def test_a_poor_record_is_named_and_made_again_once_the_case_passes(app):
    (app / "baseline.json").unlink()
    app("run")
    outage = app("regress", "--update", env={"FORGET": "steady0"}).err
    assert "failed most of those runs: steady0" in outage
    app("run")
    app("regress", "--update")
    app.env["FORGET"] = "steady0"
    app("run")
    assert app("regress", "--json", code=1).json["broke"] == ["steady0"]


def test_a_replay_is_no_run_of_an_application(app):
    app("run", "--record", "recorded.jsonl")
    app.write("prompts/v1.txt", "{input}")
    app.edit("app.py", 'else "yes"', 'else "no"')
    app("run", "--model", "fake")
    for flags in (AGAINST, (), ("--update", "--reason", "why")):
        assert "Run with --model python:app.py:answer" in app("regress", *flags, code=2).err


@pytest.fixture
def api(suite, server):
    suite.write("evalsheet.toml", f'model = "chat:m"\nbase_url = "{server.url}"\n')
    suite.sheet(*(f"{name},[[yes]] {name},yes,exact_match" for name in "abc"))
    suite.accept()
    suite.commit()
    suite.git("switch", "-qc", "work")
    return suite


def without_servers(suite):
    stored = json.loads(suite.read("baseline.json"))
    del stored["servers"]
    suite.write("baseline.json", json.dumps(stored | {"format": 2}))
    suite.commit()
    suite.git("branch", "-f", "main")


@pytest.mark.parametrize("is_released", [False, True])
def test_another_gateway_or_header_blocks_and_the_providers_drift_does_not(
    api, server, is_released
):
    if is_released:
        without_servers(api)
    server.answer = lambda seen: "no" if seen.prompt.endswith("a") else "yes"
    api.env["CONFIG"] = "pc-small-model"
    for flags in (
        ["--base-url", f"{server.origin}/eu/v1"],
        ["--header", "x-portkey-config: ${CONFIG}"],
    ):
        api("run", *flags)
        out = api("regress", *AGAINST, code=1).out
        assert "BROKE  a" in out and "made at another server, or with other headers" in out
    shutil.rmtree(api / ".evalsheet")
    api("regress", *AGAINST, "--committed", code=1)
    assert gate(api, 0)["drift"] == ["a"]
    assert "pc-small-model" not in api.read("baseline.json")


def test_a_route_that_a_variable_chose_blocks_in_a_shell_without_it_until_accepted(api, server):
    server.answer = lambda seen: "no" if seen.headers["x-route"] == "bad" else "yes"
    api.env["ROUTE"], header = "good", ("--header", "X-Route: ${ROUTE}")
    api.accept(*header)
    api.commit()
    api("run", *header, env={"ROUTE": "bad"})
    out = api("regress", "--against", "HEAD", env={"ROUTE": "bad"}, code=1).out
    assert "--header 'X-Route: ${ROUTE}' && evalsheet regress --update --reason" in out
    api("regress", "--against", "HEAD", code=1)
    api("regress", "--update", code=2)


def test_a_new_server_that_was_accepted_gets_the_benefit_of_the_doubt_again(api, server):
    elsewhere = ("--base-url", f"{server.origin}/eu/v1")
    api("run", *elsewhere)
    api("regress", *AGAINST, "--update", "--reason", "a gateway in Europe")
    server.answer = lambda seen: "no" if seen.prompt.endswith("a") else "yes"
    api("run", *elsewhere, "--no-cache")
    assert "ACCEPTED  the server" in api("regress", *AGAINST).out


@pytest.mark.parametrize(
    ("model", "variable", "flags"),
    [
        ("chat:m", "CONFIG", ["--header", "x-portkey-config: ${CONFIG}"]),
        ("openai:m", "OPENAI_CUSTOM_HEADERS", []),
        ("vertex:m", "ANTHROPIC_VERTEX_PROJECT_ID", []),
        ("vertex:m", "CLOUD_ML_REGION", []),
    ],
)
def test_what_routes_a_request_is_in_its_cache_key(suite, server, model, variable, flags):
    suite.sheet("a,q,ok,exact_match")
    suite.env = {"CLOUDSDK_AUTH_ACCESS_TOKEN": "made-up", "ANTHROPIC_VERTEX_PROJECT_ID": "p"}
    suite.env["CLOUD_ML_REGION"] = "r"
    reply = {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn"}
    server.answer = lambda seen: Raw(reply) if model.startswith("vertex") else "ok"
    line = "x-route: " * variable.endswith("HEADERS")
    for value, total in (("one", 1), ("one", 1), ("two", 2)):
        suite("run", *server.flags(model), *flags, env={variable: line + value})
        assert len(server.seen) == total


def test_a_second_ci_job_pays_for_no_sample_again(api, server, tmp_path):
    server.answer = lambda seen: "no" if seen.prompt == "New [[yes]] a" else marked(seen)
    api.write("prompts/v1.txt", "New {input}")
    api("ci", *AGAINST, code=1)
    paid = len(server.seen)
    shutil.rmtree(api / ".evalsheet/runs")  # the workflow keeps only the cache
    assert "passed 0 of 5" in api("ci", *AGAINST, code=1).out and len(server.seen) == paid


def test_a_check_that_a_variable_changed_is_not_drift(api):
    check = "check('exact_match')(lambda ctx: ctx.actual == os.environ.get('WANTED', 'yes'))"
    api.write("assertions.py", f"import os\nfrom evalsheet import check\n{check}\n")
    api("run")
    api("regress", "--update", "--reason", "our own check")
    api.commit()
    api.git("branch", "-f", "main")
    api.env["WANTED"] = "oui"
    assert "own answer to a, b, c fails now" in str(gate(api, 1)["notes"])


def test_a_hook_in_a_linked_worktree_gets_the_verdict_that_a_shell_gets(tmp_path):
    root, suite = Folder(tmp_path / "repo"), Folder(tmp_path / "repo/evals")
    suite.write("prompts/v1.txt", "{input}")
    suite.sheet("a,q,yes,exact_match,,yes", "b,r,yes,exact_match,,yes")
    suite.accept()
    root.commit()
    root.git("worktree", "add", "-q", "-b", "work", tmp_path / "linked")
    linked = Folder(tmp_path / "linked/evals")
    linked.sheet("b,r,yes,exact_match,,yes")
    (linked / "baseline.json").unlink()
    linked.accept()
    git_dir = linked.git("rev-parse", "--absolute-git-dir").strip()
    linked.env = {"GIT_DIR": git_dir, "GIT_INDEX_FILE": f"{git_dir}/index"}
    assert gate(linked, 1)["removed"] == ["a"]


def test_a_row_of_the_refs_sheet_is_never_lost_to_its_encoding_or_its_damage(suite):
    def sheet(*names):
        suite.sheet(*(f"{name},q{name},yes,exact_match,,yes" for name in names))
        suite.write("tests.csv", suite.read("tests.csv").encode("utf-16"))

    suite.write(".gitattributes", "tests.csv text working-tree-encoding=UTF-16\n")
    suite.write("evalsheet.toml", 'encoding = "utf-16"\n')
    sheet("a")
    suite.accept()
    sheet("a", "b")
    suite.commit()
    sheet("a")
    assert gate(suite, 1)["removed"] == ["b"]
    sheet("a", '"b')
    suite.commit()
    sheet("a")
    assert "The sheet at main cannot be read" in gate(suite, 2)["error"]


def test_a_rule_in_the_suites_own_script_holds_in_ci_and_a_branch_cannot_remove_it(api):
    script = (ROOT / "regress.py").read_text()
    rule = """found = decide(results, baseline, gate.rules, samples)
    found.blocks = __import__("policy").BLOCKS * bool(found.new)
    return found"""
    api.write(
        "regress.py", script.replace("return decide(results, baseline, gate.rules, samples)", rule)
    )
    api.write("policy.py", "BLOCKS = ['no new cases on Fridays']")
    api.commit()
    api.git("branch", "-f", "main")
    api.edit("tests.csv", "a,[[yes]] a", "d,[[yes]] d,yes,exact_match\na,[[yes]] a")
    assert "BLOCK: no new cases on Fridays" in api("ci", *AGAINST, code=1).out
    assert api("report", "--json").json["verdict"] == "BLOCK"
    api.write("policy.py", "BLOCKS = []")
    api("ci", *AGAINST, code=1)
    api.write("regress.py", script)
    (api / "policy.py").unlink()
    api("ci", *AGAINST, code=1)
    api.git("checkout", "-q", "tests.csv", "regress.py", "policy.py")
    api.edit("tests.csv", "a,[[yes]] a,yes,exact_match\n", "")  # which its script would let through
    assert gate(api, 1)["removed"] == ["a"]

    api.edit("regress.py", "    regress_command(", "    sys.exit(1)\n    regress_command(")
    assert "only `python regress.py` would run all of it" in api("ci", *AGAINST, code=2).err
    api.write("regress.py", script.replace("gate.results()", "1 / 0"))
    assert "regress.py, line 14 raised ZeroDivisionError" in api("regress", code=2).err
