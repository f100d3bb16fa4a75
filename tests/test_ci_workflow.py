"""`init --ci github`: what it writes, and the workflow's own commands in a real repository."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from harness import Folder, environment, require
from loopback import Server

import evalsheet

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


def from_git(url, **more):
    return {"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}, **more}


@pytest.mark.parametrize(
    ("origin", "source", "warning"),
    [
        (from_git("https://user:hidden@example.com/team/evalsheet"), PINNED, ""),
        (
            from_git("ssh://git@example.com/tools", subdirectory="es"),
            f"git+ssh://git@example.com/tools@{COMMIT}#subdirectory=es",
            "",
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
    suite.write("evalsheet.toml", f'model = "chat:m"\nbase_url = "{server.url}"\n')
    suite.sheet(*ROWS)
    suite.accept("--repeat", 5)
    suite(*INIT, "--install-from", PINNED)
    root.commit()
    root.git("switch", "-q", "-c", "work")
    return root


@pytest.fixture
def branch(original, server, tmp_path):
    """The suite on a branch. The model says what the row marks, unless the prompt sways it."""

    def answer(seen):
        marked = seen.prompt.partition("[[")[2].partition("]]")[0]
        swayed = {"Better": {"no": "yes"}, "Worse": {"yes": "no"}}.get(seen.prompt.split()[0], {})
        return swayed.get(marked, marked)

    server.answer = answer
    return Folder(shutil.copytree(original.path, tmp_path / "repository") / "my evals")


def run_job(branch, tmp_path, job="gate"):
    """A fresh clone, the cache restored, and the job's shell steps but the install."""
    branch.commit()
    checkout, summary = tmp_path / "checkout", tmp_path / "summary.md"
    branch.git("clone", "-q", branch.path.parent, checkout)
    workflow, codes = workflow_of(checkout), {}
    variables = environment(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        CI="true",
        SUITE=workflow["env"]["SUITE"],
        GITHUB_BASE_REF="main",
        GITHUB_STEP_SUMMARY=str(summary),
        RUNNER_TEMP=str(tmp_path),
    )
    for step in workflow["jobs"][job]["steps"]:
        if step.get("uses", "").startswith("actions/cache/restore"):
            for file in branch.path.parent.glob(step["with"]["path"]):
                restored = checkout / file.relative_to(branch.path.parent)
                Folder(restored.parent).write(restored.name, file.read_bytes())
        elif "run" in step and step["name"] != "Install":
            assert "if" in step or not codes, "a failed run would skip this step"
            command = [require(shutil.which("bash"), "bash"), "-e", "-c", step["run"]]
            codes[step["name"]] = subprocess.run(command, cwd=checkout, env=variables).returncode
    assert codes["Post the summary"] == 0
    return codes["Run"], codes["Gate"], summary.read_text(encoding="utf-8")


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
    suite.edit("evalsheet.toml", "model", 'policy = "score"\ntolerance = 100\nmodel')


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
    run, gate, summary = run_job(branch, tmp_path)
    assert (run, gate) == (0, int(verdict == "BLOCK"))
    heading = next(line for line in summary.splitlines() if line.startswith("#"))
    assert verdict in heading and said in summary


def test_a_run_that_fails_never_falls_back_on_committed_results(branch, tmp_path):
    branch.write("assertions.py", "def def")
    run, gate, summary = run_job(branch, tmp_path)
    assert run and gate == 2 and "stale" in summary


def test_the_cache_holds_replies_and_no_run_markers(branch, server, tmp_path):
    server.seen.clear()
    assert run_job(branch, tmp_path)[:2] == (0, 0) and not server.seen
    steps = [step for job in workflow_of(branch / "..")["jobs"].values() for step in job["steps"]]
    cached = {step["with"]["path"] for step in steps if "/cache" in step.get("uses", "")}
    assert cached == {"my evals/.evalsheet/cache.sqlite*"}


def test_the_weekly_job_catches_a_model_that_drifted(branch, server, tmp_path):
    server.answer = lambda seen: "ok"
    run, gate, summary = run_job(branch, tmp_path, "drift")
    assert (run, gate) == (0, 1) and "failed now: a" in summary
