"""`init --ci github`: what it writes, and the workflow's own commands in a real repository."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from harness import KEY, ROOT, Folder, environment, has_crashed, require
from loopback import Server

import evalsheet
from evalsheet.settings import merge
from evalsheet.tools.ci.workflow import unreachable

COMMIT = "0123456789abcdef0123456789abcdef01234567"
URL = "https://example.com/team/evalsheet"
PINNED = f"git+{URL}@{COMMIT}"
INIT = ("init", "--ci", "github")
WORKFLOW = ".github/workflows/evalsheet.yml"
ROWS = ("a,[[yes]],yes,exact_match,x,", "b,[[no]],yes,exact_match,x,", "c,[[ok]],ok,label,x,")


def workflow_of(root):
    (path,) = (root / ".github/workflows").iterdir()
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def files_of(folder):
    return {path: path.read_bytes() for path in folder.path.rglob("*") if path.is_file()}


def test_in_an_empty_folder_it_writes_a_suite_and_a_workflow(tmp_path):
    folder = Folder(tmp_path / "new")
    done = folder(*INIT, "--install-from", PINNED)
    assert (folder / "tests.csv").exists() and not done.err
    assert workflow_of(folder)["env"]["EVALSHEET_SOURCE"] == PINNED
    guarded = "tests.csv baseline.json evalsheet.toml runner.py assertions.py regress.py"
    for name in (*guarded.split(), "recorded.jsonl", WORKFLOW):
        assert f"  /{name} @OWNER\n" in done.out


def test_in_a_suite_it_adds_only_the_workflow_and_overwrites_nothing(suite):
    suite.sheet(*ROWS)
    suite.write("evalsheet.toml", 'api_key_env = "OWN_KEY"\nheader = ["X-Token: ${APP_TOKEN}"]\n')
    before = files_of(suite)
    assert suite(*INIT, "--json").json["workflow"] == WORKFLOW
    after = files_of(suite)
    assert after == before | {suite / WORKFLOW: after[suite / WORKFLOW]}
    for name in ("OWN_KEY", "APP_TOKEN", "ANTHROPIC_API_KEY"):
        assert workflow_of(suite)["env"][name] == f"${{{{ secrets.{name} }}}}"
    assert "overwrites nothing" in suite(*INIT, "--install-from", PINNED, code=2).err
    assert files_of(suite) == after


def test_each_suite_of_a_repository_gets_a_workflow_that_passes_actionlint(tmp_path):
    actionlint = require(shutil.which("actionlint"), "actionlint")
    root = Folder(tmp_path / "repository")
    root.commit()
    for name, flags in ((".", ()), ("my evals: $ą/'one'", ("--install-from", PINNED))):
        Folder(root / name).sheet(*ROWS)
        root(*INIT, name, *flags)
    assert len(list((root / ".github/workflows").iterdir())) == 2
    linted = subprocess.run([actionlint], cwd=root.path, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_the_workflow_has_what_the_judge_and_the_embedder_need_and_no_unused_clouds_key(suite):
    suite.sheet(*ROWS)
    settings = 'model = "openai:m"\njudge = "vertex:j"\nembedder = "chat:e"\n'
    settings += 'embedder_api_key_env = "EMBED_KEY"\nembedder_base_url = "http://localhost:1/v1"'
    suite.write("evalsheet.toml", settings)
    suite.commit()
    done = suite(*INIT, "--install-from", PINNED)
    for name in ("OPENAI_API_KEY", "GOOGLE_CREDENTIALS", "EMBED_KEY", "CLOUD_ML_REGION"):
        assert f"Add {name}" in done.out
    assert "the embedder is at" in done.err
    workflow = workflow_of(suite)
    assert workflow["env"]["EMBED_KEY"] == "${{ secrets.EMBED_KEY }}"
    assert not workflow["env"].keys() & {"AWS_BEARER_TOKEN_BEDROCK", "CLOUDSDK_AUTH_ACCESS_TOKEN"}
    for job in workflow["jobs"].values():
        steps = json.dumps(job["steps"])
        assert steps.index("google-github-actions/auth") < steps.index("evalsheet ci")
        assert "anthropic[vertex]" in steps
    actionlint = require(shutil.which("actionlint"), "actionlint")
    linted = subprocess.run([actionlint], cwd=suite.path, capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


def test_an_application_does_not_see_a_secret_that_the_repository_lacks(suite):
    suite.sheet("a,x,None,exact_match")
    suite.write("app.py", "import os\ndef f(p): return str(os.getenv('AWS_BEARER_TOKEN_BEDROCK'))")
    suite.write("evalsheet.toml", 'model = "python:app.py:f"')
    suite.accept()
    suite("ci", env={"AWS_BEARER_TOKEN_BEDROCK": ""})
    assert suite.statuses() == {"a": "pass"}


def test_the_gitlab_job_gates_a_fork_against_the_project_that_it_would_join(suite, tmp_path):
    guide = (ROOT / "docs/guides/ci.md").read_text(encoding="utf-8")
    job = yaml.safe_load(re.findall(r"```yaml\n(.*?)```", guide, re.DOTALL)[-1])["evalsheet"]
    suite.sheet("a,x,yes,exact_match,,yes")
    suite.commit()
    suite.git("clone", "-q", "--bare", ".", tmp_path / "fork.git")  # before there was a baseline
    suite.accept()
    suite.commit()
    suite.git("clone", "-q", "--bare", ".", tmp_path / "project.git")
    suite.git("remote", "add", "origin", tmp_path / "fork.git")
    suite.sheet("a,x,yes,exact_match,,no")
    suite.commit()
    env = environment(
        PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        CI_MERGE_REQUEST_PROJECT_URL=(tmp_path / "project").as_uri(),
        CI_MERGE_REQUEST_TARGET_BRANCH_NAME="main",
    )
    _install, *lines = job["script"]
    script = ["sh", "-ec", "\n".join(lines)]
    ran = subprocess.run(script, cwd=suite.path, env=env, capture_output=True, text=True)
    assert ran.returncode == 1 and "BLOCK" in ran.stdout, ran.stdout + ran.stderr


def from_git(url, **more):
    return {"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}, **more}


@pytest.mark.parametrize(
    ("origin", "source", "warning"),
    [
        (from_git("https://user:hidden@example.com/team/evalsheet"), PINNED, ""),
        (
            from_git("ssh://git@example.com/tools", subdirectory="es"),
            f"git+ssh://git@example.com/tools@{COMMIT}#subdirectory=es",
            "SSH key",
        ),
        (
            {"url": f"{URL}.whl?token=hidden", "archive_info": {"hashes": {"sha256": "ab"}}},
            f"{URL}.whl#sha256=ab",
            "",
        ),
        ({"url": "SUITE/vendor/e.whl", "archive_info": {}}, "./vendor/e.whl", ""),
        (from_git("file:///clones/es"), f"git+file:///clones/es@{COMMIT}", "on this machine"),
        ({"url": "file:///hidden", "dir_info": {}}, "${{ vars.EVALSHEET_SOURCE }}", "no address"),
        (None, "${{ vars.EVALSHEET_SOURCE }}", "no address"),
    ],
)
def test_it_pins_the_source_that_pip_noted(suite, tmp_path, origin, source, warning):
    site = Folder(tmp_path / "site" / "evalsheet-0.1.0.dist-info")
    site.write("METADATA", "Metadata-Version: 2.1\nName: evalsheet\nVersion: 0.1.0\n")
    if origin:
        site.write("direct_url.json", json.dumps(origin).replace("SUITE", suite.path.as_uri()))
    suite.sheet(*ROWS)
    done = suite(*INIT, env={"PYTHONPATH": str(site.path.parent)})
    assert workflow_of(suite)["env"]["EVALSHEET_SOURCE"] == source
    assert warning in done.err if warning else not done.err
    assert "hidden" not in suite.read(WORKFLOW) + done.text


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("evalsheet", "on no index"),
        (f"git+https://hidden@example.com/es@{COMMIT}", "out of the URL"),
        ("..", "Copy it into the repository"),
        (URL + "/${{secrets.KEY}}", "as plain text"),
    ],
)
def test_a_source_that_is_unsafe_or_out_of_reach_is_refused(tmp_path, source, named):
    folder = Folder(tmp_path / "new")
    refusal = folder(*INIT, "--install-from", source, code=2).err
    assert named in refusal and "hidden" not in refusal and not files_of(folder)


class Ran(NamedTuple):
    code: int
    summary: str
    output: str
    report: Path


@pytest.fixture(scope="module")
def server():
    with Server() as running:
        yield running


@pytest.fixture(scope="module")
def original(tmp_path_factory, server):
    root = Folder(tmp_path_factory.mktemp("repository"))
    root.commit()
    suite = Folder(root / "my evals")
    suite.write("prompts/v1.txt", "{input}\n")
    suite.env["OWN_KEY"] = KEY
    keys = f'model = "chat:m"\nbase_url = "{server.url}"\napi_key_env = "OWN_KEY"\n'
    suite.write("evalsheet.toml", keys)
    suite.sheet(*ROWS)
    suite.accept("--repeat", 5)
    suite(*INIT, "--install-from", PINNED)
    root.commit()
    root.git("switch", "-q", "-c", "work")
    return root


@pytest.fixture
def branch(original, server, tmp_path, monkeypatch):
    """The suite on a branch. The model says what the row marks, unless the prompt sways it."""

    def answer(seen):
        marked = seen.prompt.partition("[[")[2].partition("]]")[0]
        swayed = {"Better": {"no": "yes"}, "Worse": {"yes": "no"}}.get(seen.prompt.split()[0], {})
        return swayed.get(marked, marked)

    server.answer = answer
    monkeypatch.setenv("OWN_KEY", KEY)
    return Folder(shutil.copytree(original.path, tmp_path / "repository") / "my evals")


def run_job(branch, tmp_path, job="gate", cache=True, **more):
    """A fresh clone, the cache restored, and the job's shell steps but the install."""
    branch.commit()
    checkout, summary = Path(tempfile.mkdtemp(dir=tmp_path)), tmp_path / "summary.md"
    summary.write_text("")
    branch.git("clone", "-q", branch.path.parent, checkout)
    workflow, failed = workflow_of(checkout), None
    Folder(tmp_path / "bin").write("gh", f'#!/bin/sh\necho "$@" > "{tmp_path}/gh.txt"\n')
    (tmp_path / "bin/gh").chmod(0o755)
    folders = (tmp_path / "bin", Path(sys.executable).parent, os.environ["PATH"])
    suite = workflow["env"]["SUITE"]
    variables = environment(
        **dict.fromkeys(workflow["env"], "") | {"SUITE": suite} | more,  # as for a fork
        PATH=os.pathsep.join(map(str, folders)),
        CI="true",
        GITHUB_BASE_REF="main",
        GITHUB_REF_NAME="work",
        GITHUB_STEP_SUMMARY=str(summary),
        RUNNER_TEMP=str(tmp_path),
    )
    output = ""
    for step in workflow["jobs"][job]["steps"]:
        paths = step.get("with", {}).get("path", "").replace("${{ env.SUITE }}", suite).splitlines()
        if cache and step.get("uses", "").startswith("actions/cache/restore"):
            for file in (file for path in paths for file in branch.path.parent.glob(path)):
                restored = checkout / file.relative_to(branch.path.parent)
                Folder(restored.parent).write(restored.name, file.read_bytes())
        elif step.get("uses", "").startswith("actions/upload-artifact"):
            report = checkout / paths[0]
        elif "run" in step and step["name"] != "Install" and ("if" in step or not failed):
            command = [require(shutil.which("bash"), "bash"), "-e", "-c", step["run"]]
            own = {name: value for name, value in step.get("env", {}).items() if "$" not in value}
            ran = subprocess.run(
                command, cwd=checkout, env=variables | own, capture_output=True, text=True
            )
            failed, output = failed or ran.returncode, output + ran.stdout + ran.stderr
    assert not has_crashed(output), output
    return Ran(failed, summary.read_text(encoding="utf-8"), output, report)


def improve(suite):
    suite.write("prompts/v1.txt", "Better {input}")


def worsen(suite):
    suite.write("prompts/v1.txt", "Worse {input}")


def delete_a_test(suite):
    suite.sheet(ROWS[0], ROWS[2])


def rebuild_the_baseline(suite):
    worsen(suite)
    (suite / "baseline.json").unlink()
    evalsheet.run(suite.path)
    suite("regress", "--update")


def loosen_the_policy(suite):
    worsen(suite)
    suite.edit("evalsheet.toml", "model =", 'policy = "score"\ntolerance = 100\nmodel =')


def make_the_run_exit_1(suite):
    worsen(suite)
    suite.edit("evalsheet.toml", "model", "min_score = 100\nmodel")


def accept_an_edit(suite):
    suite.edit("tests.csv", "[[no]],yes", "[[no]],no")
    evalsheet.run(suite.path)
    suite("regress", "--update", "--reason", "the old answer was wrong")


@pytest.mark.parametrize(
    ("change", "verdict", "said"),
    [
        (improve, "GO", "new or fixed: b"),
        (worsen, "BLOCK", "failed now: a"),
        (delete_a_test, "BLOCK", "removed or skipped: b"),
        (rebuild_the_baseline, "BLOCK", "failed now: a"),
        (loosen_the_policy, "BLOCK", "failed now: a"),
        (make_the_run_exit_1, "BLOCK", "failed now: a"),
        (accept_an_edit, "GO", "the old answer was wrong"),
    ],
)
def test_the_workflows_own_commands_gate_a_pull_request(branch, tmp_path, change, verdict, said):
    change(branch)
    ran = run_job(branch, tmp_path, OWN_KEY=KEY)
    assert ran.code == int(verdict == "BLOCK"), ran.output
    heading = next(line for line in ran.summary.splitlines() if line.startswith("#"))
    assert verdict in heading and said in ran.summary
    assert f'id="verdict">{verdict}<' in ran.report.read_text(encoding="utf-8")


def test_a_run_that_fails_never_falls_back_on_committed_results(branch, tmp_path):
    branch.write("assertions.py", "def def")
    ran = run_job(branch, tmp_path)
    assert ran.code == 2 and "NO VERDICT" in ran.summary and "failed to load" in ran.summary


def test_a_change_that_the_suite_cannot_see_needs_no_call_and_no_key(branch, server, tmp_path):
    server.seen.clear()
    branch.write("../src/shop.py", "PRICE = 3\n")
    ran = run_job(branch, tmp_path, cache=False)
    assert (ran.code, server.seen) == (0, []) and "Nothing that the suite reads" in ran.summary
    worsen(branch)
    ran = run_job(branch, tmp_path, cache=False)
    assert (ran.code, server.seen) == (2, [])
    assert "missing key is the only cause" in ran.summary and "prompts/v1.txt" in ran.summary


@pytest.mark.parametrize(
    ("model", "code", "changed", "runs"),
    [
        ("python:app.py:f", "import rules", "rules.py", True),
        ("python:app.py:f", "import rules", "other.py", False),
        ("python:app.py:f", "import os", "../data/prices.csv", True),
        ("python:app.py:f", "import os", "../README.md", False),
        ("URL", "", "../README.md", True),
    ],
)
def test_what_counts_as_a_change_to_an_application(branch, server, model, code, changed, runs):
    branch.write("evalsheet.toml", f'model = "{model.replace("URL", server.url)}"')
    branch.write("app.py", f"{code}\ndef f(prompt): return 'yes'")
    branch.write("rules.py", "")
    branch.commit()
    branch.write(changed, "A = 1\n")
    assert ("has to run" in branch("ci", "--against", "HEAD", code=None).err) == runs


def test_the_cache_holds_replies_and_batches_and_no_run_markers(branch, server, tmp_path):
    server.seen.clear()
    branch.edit("tests.csv", "label,x", "label,y")
    ran = run_job(branch, tmp_path)
    assert ran.code == 0 and "has to run" in ran.output and not server.seen
    steps = [step for job in workflow_of(branch / "..")["jobs"].values() for step in job["steps"]]
    cached = " ".join(step["with"]["path"] for step in steps if "/cache" in step.get("uses", ""))
    assert set(re.findall(r"/\.evalsheet/(\S+)", cached)) == {"cache.sqlite*", "batches"}


def test_a_merge_queue_is_gated_against_its_own_base(branch, tmp_path):
    improve(branch)
    branch("ci", "--update")
    branch.commit()
    base = branch.git("rev-parse", "HEAD").strip()
    branch.write("prompts/v1.txt", "As before {input}")
    assert run_job(branch, tmp_path, OWN_KEY=KEY).code == 0
    assert "failed now: b" in run_job(branch, tmp_path, OWN_KEY=KEY, QUEUE_BASE=base).summary


def test_a_suite_that_is_added_or_moved_gets_go_with_a_note(branch, tmp_path):
    branch.git("-C", "..", "mv", "my evals", "moved")
    moved = Folder(branch.path.with_name("moved"))
    ran = run_job(moved, tmp_path, OWN_KEY=KEY)
    assert ran.code == 0 and "point the CI job at" in ran.summary, ran.output
    added = Folder(moved.path.with_name("added"))
    moved.git("branch", "-f", "main")
    added.write("prompts/v1.txt", "{input}")
    added.sheet("p,Hello,yes,contains,,no", "q,Bye,yes,contains,,yes")
    assert "is new since main" in added("ci", "--against", "main").out


def test_after_a_merge_it_offers_a_baseline_with_the_fixes_and_new_rows(branch, tmp_path):
    improve(branch)
    branch.sheet(*ROWS, "d,[[up]],up,exact_match,x,", "hard,[[x]],y,exact_match,x,")
    ran = run_job(branch, tmp_path, "baseline", OWN_KEY=KEY)
    assert ran.code == 0 and "Merge the updated baseline" in ran.summary, ran.output
    assert (tmp_path / "gh.txt").read_text().startswith("pr create --base work")
    offer = branch.git("branch", "--list", "*-baseline").strip()
    assert branch.git("diff", "--name-only", "work", offer) == "my evals/baseline.json\n"
    cases = json.loads(branch.git("show", f"{offer}:./baseline.json"))["cases"]
    assert [case["id"] for case in cases if case["status"] == "pass"] == ["a", "b", "c", "d"]

    branch.git("branch", "-D", offer)
    worsen(branch)
    assert run_job(branch, tmp_path, "baseline", OWN_KEY=KEY).code
    assert not branch.git("branch", "--list", "*-baseline")


def test_the_weekly_job_catches_a_model_that_drifted(branch, server, tmp_path):
    server.answer = lambda seen: "ok"
    ran = run_job(branch, tmp_path, "drift", OWN_KEY=KEY)
    assert ran.code == 1 and "failed now: a" in ran.summary


@pytest.mark.parametrize(
    ("keys", "warned"),
    [
        ('model = "ollama:m"', True),
        ('model = "http://app.internal/ask"', True),
        ('model = "openai:m"\njudge = "chat:j"\njudge_base_url = "http://localhost:1/v1"', True),
        ('model = "openai:m"', False),
    ],
)
def test_a_model_that_a_hosted_runner_cannot_reach_gets_a_warning(keys, warned):
    warnings = unreachable(merge(tomllib.loads(keys), {}))
    assert ("cannot reach" in " ".join(warnings)) == warned
