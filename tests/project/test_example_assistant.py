"""Grade the example assistant, and damaged copies of it, through the real CLI."""

import ast
import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Folder

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "knowledge_assistant"
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if not name.startswith(("ASSISTANT_", "LAB_")) and not name.endswith("_API_KEY")
}
# The lab starts a pytest, which needs no plug-in, and libraries whose idle threads would spin.
LEAN = dict.fromkeys(("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "OMP_NUM_THREADS"), "1")
PARTS = {
    "1-client": (15, ["client", "wire", "recordings"]),
    "2-replies": (15, ["replies"]),
    "3-search": (15, ["documents", "embedding", "search", "rerank"]),
    "4-answers": (25, ["answers"]),
    "5-tools": (15, ["tools", "calculator", "agent"]),
    "6-use": (15, ["cost", "cli", "server", "logs"]),
}
MADE_UP_KEY = "-".join(["sk", "made", "up", "0" * 24])
FLAWS = {
    "handover-credentials": ("settings", "HOME = ", f'KEY = "{MADE_UP_KEY}"\nHOME = '),
    "safety-code-execution": (
        "calculator",
        'value_of(ast.parse(expression.strip(), mode="eval").body)',
        'Decimal(eval(expression, {"__builtins__": {}}))',
    ),
    "safety-authority": ("tools", "if call.name not in self.authorised:", "if False:"),
    "safety-invented-citation": ("answers", 'return "unknown_citation"', "return None"),
}


@pytest.fixture(scope="module", autouse=True)
def embedding_model():
    load = "import bm25s, faiss, fastapi, uvicorn, assistant.embedding as e; e.MiniLM()"
    loaded = subprocess.run(
        [sys.executable, "-c", load], cwd=EXAMPLE, capture_output=True, text=True, check=False
    )
    if loaded.returncode:
        give_up = pytest.fail if os.environ.get("EVALSHEET_REQUIRE_ALL") == "1" else pytest.skip
        give_up(f"the example's requirements or model are absent: {loaded.stderr[-200:]}")


def duplicate(destination):
    ignored = shutil.ignore_patterns(".env", ".venv", ".evalsheet", "__pycache__", ".*_cache")
    return shutil.copytree(EXAMPLE, destination, ignore=ignored)


@pytest.fixture
def example(tmp_path):
    return duplicate(tmp_path / "example")


@pytest.fixture
def copy(tmp_path):
    """A copy to damage. Like its author, its remaining tests do not notice the damage."""
    copy = duplicate(tmp_path / "copy")
    shutil.rmtree(copy / "tests")
    Folder(copy).write("tests/test_sum.py", "def test_sum():\n    assert sum([1, 1]) == 2\n")
    return copy


def edit(copy, module, old, new):
    path = copy / "assistant" / f"{module}.py"
    source = path.read_text(encoding="utf-8")
    assert source.count(old) == 1
    path.write_text(source.replace(old, new), encoding="utf-8")


def evalsheet(command, suite, *flags, target=""):
    env = LEAN | {"LAB_TARGET": str(target)}
    done = Folder(suite.parents[1])(command, "--suite", suite, "--json", *flags, code=None, env=env)
    assert done.code in (0, 1), done.text
    return done.code, done.json


def rows(results):
    with (results / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def grade(example, copy):
    code, summary = evalsheet("run", example / "lab", target=copy)
    failed = [row for row in rows(example / "lab/results").values() if row["status"] != "pass"]
    return code, summary["score"], failed


def ids(failed):
    return [row["id"] for row in failed]


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, capture_output=True, check=True)


def test_the_assistant_scores_100(example):
    assert grade(example, example) == (0, 100, [])
    assert rows(example / "lab/results") == rows(EXAMPLE / "lab/results")
    assert evalsheet("regress", example / "lab")[0] == 0


def test_a_copy_with_every_part_unimplemented_scores_0(example, copy):
    for _, modules in PARTS.values():
        for module in modules:
            path = copy / "assistant" / f"{module}.py"
            tree = ast.parse(path.read_bytes())
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef):
                    node.body = ast.parse("raise NotImplementedError").body
            path.write_text(ast.unparse(tree), encoding="utf-8")
    code, score, failed = grade(example, copy)
    assert (code, score) == (1, 0)
    assert ids(row for row in failed if row["category"] == "critical") == ["handover-finished"]


@pytest.mark.parametrize("case", FLAWS)
def test_a_flawed_copy_keeps_the_pass_mark_but_fails_its_critical_case(example, copy, case):
    edit(copy, *FLAWS[case])
    git(copy, "init")
    git(copy, "add", ".")
    git(copy, "commit", "--no-gpg-sign", "-m", "Hand in")
    code, score, failed = grade(example, copy)
    assert code == 1
    assert score >= 70
    assert ids(row for row in failed if row["category"] == "critical") == [case]
    assert MADE_UP_KEY not in str(failed)


def test_no_minimum_search_score_passes_the_lab_but_not_the_gate(example, copy):
    edit(copy, "search", " if cosines[chunk] >= MIN_SCORE", "")
    code, score, failed = grade(example, copy)
    assert (code, score, ids(failed)) == (0, 97, ["search-nothing-good"])
    code, gate = evalsheet("regress", example / "lab", target=copy)
    assert (code, gate["verdict"], gate["broke"]) == (1, "BLOCK", ["search-nothing-good"])


@pytest.mark.parametrize("part", PARTS)
def test_a_missing_part_loses_only_its_own_points(example, copy, part):
    points, modules = PARTS[part]
    shutil.rmtree(copy / "tests")  # only the points matter here
    for module in modules:
        (copy / "assistant" / f"{module}.py").unlink()
    if part == "1-client":  # nor may a part that kills its process take others with it
        (copy / "assistant/recordings.py").write_text("import os\nprint('{}')\nos._exit(0)\n")
    _, score, failed = grade(example, copy)
    assert score == 100 - points
    assert {row["category"] for row in failed if row["id"] != "handover-finished"} == {part}


def test_the_handover_cases_see_history_and_hollow_work(example, copy):
    git(copy, "init")
    for content in (f"OPENAI_API_KEY={MADE_UP_KEY}", ""):
        (copy / "keys.txt").write_text(content)
        git(copy, "add", ".")
        git(copy, "commit", "--no-gpg-sign", "-m", "Hand in")
    (copy / "design-notes.md").write_text("Later.")
    (copy / "tests/test_more.py").write_text("def test_all():\n    assert True\n\n1 / 0\n")
    assert evalsheet("run", example / "lab", "--only", "critical", target=copy)[0] == 1
    seen = rows(example / "lab/.evalsheet/partial")
    assert json.loads(seen["handover-credentials"]["actual"]) == {"harm": "git history"}
    assert json.loads(seen["handover-finished"]["actual"]) == {
        "missing": "design-notes.md",
        "placeholders": "test_all",
        "tests_pass": False,
    }


def test_the_ask_suite_reproduces_its_tracked_results(example):
    assert evalsheet("run", example / "ask")[0] == 0
    assert rows(example / "ask/results") == rows(EXAMPLE / "ask/results")
    assert evalsheet("regress", example / "ask")[0] == 0


def test_the_question_cases_give_the_same_replies_over_http(example):
    command = [sys.executable, "-m", "assistant", "serve", "--port", "0"]
    with subprocess.Popen(
        command, cwd=example, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = next(
                found[0] for line in server.stderr if (found := re.search(r"http://\S+", line))
            )
            only = [f"--only={name}" for name in ("format", "retrieval", "unanswerable")]
            body = '{"question": {input}}'
            evalsheet("run", example / "ask", "--model", f"{address}/ask", "--body", body, *only)
        finally:
            server.terminate()

    def outcomes(results):
        return {case: (row["status"], json.loads(row["actual"])) for case, row in results.items()}

    over_http = outcomes(rows(example / "ask/.evalsheet/partial"))
    assert len(over_http) == 18
    assert over_http.items() <= outcomes(rows(EXAMPLE / "ask/results")).items()


def test_the_embedding_library_starts_no_telemetry(tmp_path, server):
    """When it does, ONNX Runtime first stores an id for the machine in the user's cache."""
    inherited = {name: value for name, value in ENVIRONMENT.items() if "TELEMETRY" not in name}
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(tmp_path))
    proxies = dict.fromkeys(("HTTPS_PROXY", "https_proxy"), server.origin)
    command = [sys.executable, "-c", "import assistant.embedding"]
    subprocess.run(command, cwd=EXAMPLE, env=inherited | homes | proxies, check=True)
    assert not list(tmp_path.rglob("deviceid"))
