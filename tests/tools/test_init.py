"""`init --model`: the suite that it writes, and the commands that it prints, on a noisy model."""

import shlex
import tomllib
from itertools import count

import pytest
import yaml
from harness import KEY, Folder
from loopback import Raw

RIGHT = {"sun": "Yes", "France": "Paris", "12": "144"}
SHAKY = [f"shaky-{n}" for n in range(8)]


class Noisy:
    """A shaky case has 3 wrong replies in 15. `spoil` in the prompt, or `spoilt`, breaks a case."""

    def __init__(self):
        self.turns = {name: count(2 * number) for number, name in enumerate(SHAKY)}
        self.spoilt = False

    def reply(self, prompt):
        if "France" in prompt and (self.spoilt or "spoil" in prompt):
            return "Lyon"
        if turns := self.turns.get(prompt.split()[-1]):
            return "no" if next(turns) % 15 < 3 else "yes"
        return next(reply for word, reply in RIGHT.items() if word in prompt)


def follow(folder, *flags):
    """Inits a suite, adds the shaky cases, and runs the commands that init printed."""
    said = folder("init", "my suite", *flags).out.splitlines()
    *first, gate = (line.strip() for line in said if line.startswith("     "))
    assert shlex.split(first[0]) == ["cd", "my suite"]
    suite = Folder(folder / "my suite")
    assert not any((suite / n).exists() for n in ("baseline.json", "recorded.jsonl", "results"))
    rows = "".join(f"{name},{name},yes,exact_match,edge\n" for name in SHAKY)
    suite.write("tests.csv", suite.read("tests.csv") + rows)
    return suite, first[1:], gate


def run_all(suite, commands):
    for command in commands:
        suite(*shlex.split(command)[1:])


def verdict_of(suite, gate, code=0):
    run, regress = (shlex.split(command)[1:] for command in gate.split(" && "))
    suite(*run)
    return suite(*regress, "--json", code=code).json


def test_an_api_model_is_gated_through_its_noise(tmp_path, server):
    model = Noisy()
    server.answer = lambda seen: model.reply(seen.prompt)
    suite, first, gate = follow(Folder(tmp_path), *server.flags())
    assert not server.seen
    run_all(suite, first)
    assert [suite.statuses()[f"example-{n}"] for n in (1, 2, 3)] == ["pass"] * 3

    suite.write("prompts/v1.txt", "Be brief. {input}\n")
    assert verdict_of(suite, gate)["flaky"]
    suite.write("prompts/v1.txt", "spoil {input}\n")
    assert verdict_of(suite, gate, 1)["broke"] == ["example-2"]


def test_fresh_replies_to_the_same_request_do_not_block(tmp_path, server):
    model = Noisy()
    server.answer = lambda seen: model.reply(seen.prompt)
    suite, first, gate = follow(Folder(tmp_path), *server.flags())
    run_all(suite, first)
    (suite / ".evalsheet/cache.sqlite").unlink()  # as in a colleague's checkout
    assert verdict_of(suite, gate)["flaky"]


@pytest.mark.parametrize("kind", ["service", "function"])
def test_an_application_is_gated_with_no_old_version_to_ask(tmp_path, server, kind):
    model = Noisy()
    server.answer = lambda seen: Raw(model.reply(seen.body["prompt"]))
    spec = server.url if kind == "service" else "python:app.py:answer"
    suite, first, gate = follow(Folder(tmp_path), "--model", spec)
    if kind == "function":
        assert "call your application here" in suite("run", "--workers", 1, code=3).text
        suite.edit("evalsheet.toml", "allow_new", "workers = 2\nallow_new")  # each is a process
        suite.write(
            "app.py",
            "import json, urllib.request as web\n"
            "def answer(prompt):\n"
            "    body = json.dumps({'prompt': prompt}).encode()\n"
            f"    return web.urlopen({server.url!r}, body).read().decode()\n",
        )
    run_all(suite, first)
    assert verdict_of(suite, gate)["flaky"]
    model.spoilt = True
    assert verdict_of(suite, gate, 1)["broke"] == ["example-2"]


@pytest.mark.parametrize("spec", ["fake", "column:Bot reply"])
def test_replies_in_the_sheet_need_no_key(tmp_path, spec):
    suite = Folder(tmp_path)
    said = suite("init", "--model", spec, "--json").json
    run_all(suite, said["next"])
    suite.edit("tests.csv", "edge,144", "edge,145")
    assert verdict_of(suite, said["gate"], 1)["broke"] == ["example-3"]


def test_a_function_is_found_from_where_init_was_typed(tmp_path):
    project = Folder(tmp_path)
    project.write("src/bot.py", "def reply(prompt):\n    return 'Paris'\n")
    said = project("init", "evals", "--model", "python:src/bot.py:reply", "--json").json
    assert said["model"] == "python:../src/bot.py:reply" and "src/bot.py" not in said["files"]
    assert (
        "has no answer" in project("init", "b", "--model", "python:src/bot.py:answer", code=2).err
    )
    project("run", "--suite", "evals", "--workers", 1)
    assert Folder(project / "evals").statuses()["example-2"] == "pass"


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ("--model gemini:m", "GEMINI_API_KEY"),
        ("--model chat:m --base-url https://example.com/v1 --api-key-env OWN_KEY", "OWN_KEY"),
    ],
)
def test_it_names_the_key_for_here_and_for_ci(tmp_path, flags, key):
    suite = Folder(tmp_path)
    done = suite("init", *flags.split(), "--ci", "github")
    assert f"fill in {key}." in done.out and f"Add {key} to the repository's secrets" in done.out
    assert "replays" not in done.out and not (suite / ".env").exists()
    assert f"\n{key}=\n" in suite.read(".env.template") and ".env\n" in suite.read(".gitignore")
    assert key in yaml.safe_load(suite.read(".github/workflows/evalsheet.yml"))["env"]
    assert f"{key} is not set" in suite("run", code=2).err


def test_a_key_that_is_set_is_neither_asked_for_nor_written(tmp_path):
    suite = Folder(tmp_path)
    said = suite("init", "--model", "anthropic:m", "--ci", "github", "--json")
    assert ".env" not in str(said.json["to_do"]) and KEY not in said.text
    files = [*said.json["files"], said.json["workflow"]]
    assert not any(KEY in suite.read(name) for name in files)
    assert tomllib.loads(suite.read("evalsheet.toml"))["model"] == "anthropic:m"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model antropic:m", "anthropic"),
        ("--model chat:m", "--base-url http://HOST:PORT/v1"),
        ("--base-url http://127.0.0.1:9", "goes with --model"),
        ("--model fake --api-key-env MY_KEY", "does nothing for fake"),
        ("--model fake:gone.jsonl", "no recordings"),
        ("--model column:expected", "column:reply"),
        ("--model python:app.py", "python:app.py:answer"),
        ("--model python:../gone.py:answer", "no file"),
        ("--model python:runner.py:run", "no file"),
        ("--model http://127.0.0.1:9/ask?key=hunter2", "query"),
        pytest.param(
            "--model chat:m --base-url http://me:hunter2@127.0.0.1:9", "password", id="login"
        ),
        ("--model openai:m --api-key-env hf_hunter2", "seems to hold a key"),
        (f"--model openai:{KEY}", "seems to hold a key"),
        ("--model openai:m --ci github --install-from evalsheet", "--install-from"),
    ],
)
def test_a_refusal_writes_nothing(tmp_path, flags, message):
    done = Folder(tmp_path)("init", "new", *flags.split(), code=2)
    assert message in done.err and "hunter2" not in done.text and KEY not in done.text
    assert not list(tmp_path.iterdir())


def test_an_existing_suite_is_left_alone(suite):
    suite.sheet("a,q,ok,exact_match")
    assert "tests.csv" in suite("init", "--model", "fake", "--ci", "github", code=2).err
    assert sorted(path.name for path in suite.path.iterdir()) == ["prompts", "tests.csv"]


def test_a_workflow_is_not_written_for_a_new_starter_above_the_real_suite(suite):
    suite("init", "project/evals", "--model", "column:reply")
    assert "init project/evals --ci" in suite("init", "project", "--ci", "github", code=2).err
    assert [path.name for path in (suite / "project").iterdir()] == ["evals"]


def test_a_clouds_region_reaches_the_steps_the_template_and_the_workflow(suite):
    out = suite("init", "new", "--model", "vertex:m", "--ci", "github").out
    workflow = suite.read("new/.github/workflows/evalsheet.yml")
    for text in (out, suite.read("new/.env.template"), workflow):
        assert "CLOUD_ML_REGION" in text and "ANTHROPIC_VERTEX_PROJECT_ID" in text


def test_keys_that_git_would_commit_draw_a_warning(suite):
    suite.sheet("a,q,x,exact_match,,x")
    suite.commit()
    suite.write(".gitignore", "")
    suite.write(".env", "OPENAI_API_KEY=made-up")
    assert "git does not ignore .env" in suite("init", "--ci", "github").err
