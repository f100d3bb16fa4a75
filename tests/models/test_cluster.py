"""`run --cluster`, on a real `dask scheduler` with two real `dask worker` processes."""

import json
import pickle
import signal
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import PureWindowsPath

import pytest
from harness import environment, require
from loopback import Raw, error, marked, success

from evalsheet.models.cluster import Shipped, portable_name
from evalsheet.models.endpoint import model_endpoint
from evalsheet.settings import merge

WORKERS_KEY = "sk-known-only-to-the-workers"
# The HTTP port would listen on every interface, even with no dashboard.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
APP = """
import os, pathlib, time
from parts.words import shout

def answer(prompt, category):
    if calls := os.environ.get("CALLS"):
        pathlib.Path(calls, f"{prompt} {os.getppid()} {os.getpid()}").touch()
        while category == "held" and not pathlib.Path(calls).with_name("go").exists():
            time.sleep(0.02)
    if category == "hangs":
        time.sleep(600)
    return shout(prompt) if category != "raises" else 1 / 0
"""
MODEL = ["--model", "python:app.py:answer"]


def until(found):
    for _ in range(3000):
        if value := found():
            return value
        time.sleep(0.02)
    raise AssertionError("it never happened")


class Cluster:
    def __init__(self, folder):
        require(find_spec("distributed"), "the dask extra")
        self.folder, self.workers = folder, []
        (folder / "calls").mkdir(parents=True)
        self.scheduler = self._dask("scheduler", "--port", "0", "--scheduler-file", "where.json")

    def _dask(self, *arguments):
        own = {"WORKERS_KEY": WORKERS_KEY, "CALLS": str(self.folder / "calls")}
        with (self.folder / "log").open("a") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments, *LOOPBACK],
                cwd=self.folder,
                env=environment(TMPDIR=str(self.folder), **own),
                stderr=log,
            )

    def _logged(self, words):
        return (self.folder / "log").read_text().count(words)

    @property
    def flags(self):
        until(lambda: self._logged("Scheduler at:"))
        where = self.folder / "where.json"
        until(lambda: where.exists() and where.read_text().rstrip().endswith("}"))
        return ["--cluster", json.loads(where.read_text())["address"]]

    def fill(self, size):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        expected = self._logged("Registered to:") + size - len(self.workers)
        while len(self.workers) < size:
            self.workers.append(self._dask("worker", self.flags[1], "--nthreads=1", "--no-nanny"))
        until(lambda: self._logged("Registered to:") >= expected)

    def calls(self):
        """The prompt, the worker and the child process of each call that has begun."""
        return [tuple(path.name.split()) for path in (self.folder / "calls").iterdir()]

    def copies(self):
        """The folders that hold a suite's code. A worker may be deleting one, so none is opened."""
        return {path for path in self.folder.iterdir() if path.name.startswith("evalsheet-")}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
def cluster(shared):
    shared.fill(2)
    for path in (*(shared.folder / "calls").iterdir(), shared.folder / "go"):
        path.unlink(missing_ok=True)
    return shared


@pytest.fixture
def app(suite):
    suite.write("app.py", APP)
    suite.write("parts/words.py", "def shout(text):\n    return text.upper()\n")
    return suite


def rows(number, category="x"):
    return [
        f"{category}{n},{category}{n},{category}{n},exact_match,{category}," for n in range(number)
    ]


def tracked(suite):
    return [(suite / "results" / name).read_bytes() for name in ("results.csv", "summary.json")]


def test_a_worker_killed_mid_run_loses_no_case_and_changes_no_byte(app, cluster):
    app.sheet(*rows(10), *rows(4, "held"), *rows(10, "y"), "wrong,q,z,exact_match,x,")
    app("run", *MODEL)
    local = tracked(app)
    (app / "results/results.csv").unlink()
    victim, survivor = cluster.workers

    def held_by(worker):
        return [c[0] for c in cluster.calls() if "held" in c[0] and c[1] == str(worker.pid)]

    with app.start("run", *MODEL, *cluster.flags) as run:
        try:
            [interrupted] = until(lambda: held_by(victim))
            victim.kill()
            victim.wait()
        finally:
            (cluster.folder / "go").touch()
        assert run.wait(120) == 0, run.stderr.read()
    assert tracked(app) == local
    assert interrupted in held_by(survivor)
    assert len({child for _, _, child in cluster.calls()}) == 2  # one a worker, for all its calls


def test_an_edited_file_is_never_stale_and_nothing_stays_on_the_workers(app, cluster):
    import psutil

    left_by_killed_workers = cluster.copies()
    app.sheet(*rows(12))
    assert app("run", *MODEL, *cluster.flags, "--json").json["passed"] == 12
    app.edit("parts/words.py", "text.upper()", "'edited'")
    app("run", *MODEL, *cluster.flags)
    assert {row["actual"] for row in app.results().values()} == {"edited"}
    until(lambda: not any(psutil.pid_exists(int(child)) for _, _, child in cluster.calls()))
    until(lambda: not cluster.copies() - left_by_killed_workers)


def test_ctrl_c_frees_the_workers(app, cluster):
    import psutil

    app.sheet(*rows(8, "held"))
    with app.start("run", *MODEL, *cluster.flags, "--timeout", 600) as run:
        until(lambda: len(cluster.calls()) == 2)
        run.send_signal(signal.SIGINT)
        assert run.wait(120) == 130
    app.sheet(*rows(4))
    assert app("run", *MODEL, *cluster.flags, "--json").json["passed"] == 4
    until(lambda: not any(psutil.Process(worker.pid).children() for worker in cluster.workers))


@pytest.mark.parametrize("when", ["loading", "answering"])
def test_sigterm_leaves_no_process_on_a_worker(suite, cluster, when):
    import psutil

    suite.write(
        "app.py",
        "import os, pathlib, subprocess, sys\n"
        "def answer(prompt):\n"
        "    helper = subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(200)'])\n"
        "    pathlib.Path(os.environ['CALLS'], f'{os.getpid()} {helper.pid}').touch()\n"
        "    helper.wait()\n" + "answer('')\n" * (when == "loading"),
    )
    suite.sheet(*rows(6))
    with suite.start("run", *MODEL, *cluster.flags, "--timeout", 600) as run:
        until(lambda: len(cluster.calls()) == (1 if when == "loading" else 2))
        started = [psutil.Process(int(pid)) for pids in cluster.calls() for pid in pids]
        run.terminate()
        assert run.wait(120) == 130

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    until(lambda: all(map(has_ended, started)))
    until(lambda: not any(psutil.Process(worker.pid).children() for worker in cluster.workers))


def test_modules_outside_the_suite_work_and_go_stale_as_in_a_local_run(suite, cluster):
    modules = {
        "in_parent": "",
        "in_src": "src/",
        "deep": "services/api/",
        "on_pythonpath": "libs/",
        "lazy": "services/api/",
        "by_name": "services/api/",
    }
    for name, folder in modules.items():
        suite.write(f"../{folder}{name}.py", f"NAME = '{name}'\n")
    suite.write("../src/deep.py", "NAME = 'never imported'\n")
    suite.write(
        "paths.py",
        "import pathlib, sys\nroot = pathlib.Path(__file__).resolve().parent.parent\n"
        "sys.path += ['..', str(root / 'src')]\n"
        'sys.path.insert(0, str(root / "services" / "api"))\n',
    )
    suite.write(
        "app.py",
        "import importlib, paths, in_parent, in_src, deep, on_pythonpath\n"
        "def answer(prompt):\n"
        "    import lazy\n"
        "    named = importlib.import_module('by_name')\n"
        "    found = in_parent, in_src, deep, on_pythonpath, lazy, named\n"
        "    return ' '.join(module.NAME for module in found)\n",
    )
    suite.env = {"PYTHONPATH": "../libs"}
    suite.sheet(f"a,q,{' '.join(modules)},exact_match,x,")
    suite.accept(*MODEL)
    local = tracked(suite)
    assert suite("run", *MODEL, *cluster.flags, "--json").json["passed"] == 1
    assert tracked(suite) == local
    suite("regress")
    for name in ("libs/on_pythonpath.py", "services/api/by_name.py"):
        suite.edit(f"../{name}", "NAME =", "NAME = OTHER =")
        assert name in suite("regress", code=2).err
        suite.edit(f"../{name}", "NAME = OTHER =", "NAME =")


def test_what_is_sent_holds_nothing_of_the_clients_system(app):
    assert portable_name(PureWindowsPath(r"C:\evals\app.py")) == "C/evals/app.py"
    assert portable_name(PureWindowsPath(r"\\host\share\app.py")) == "host/share/app.py"
    for model in ("python:app.py:answer", "openai:m"):
        deployment = Shipped(model_endpoint(app.path, merge({}, {"model": model}))).deployment
        assert b"pathlib" not in pickle.dumps([deployment.endpoint, deployment.import_path])
        assert all(type(name) is str for name in (deployment.folder, *deployment.files))


def test_a_secret_from_dotenv_fails_as_locally_and_reaches_no_file(suite, server, cluster):
    secret = "made-up-secret-0123456789"
    suite.write(".env", f"SHOP_TOKEN={secret}\n")
    suite.write(
        "app.py",
        "def answer(prompt):\n"
        f"    said = 'it is ' + {secret[::-1]!r}[::-1]\n"
        "    return said if prompt == 'q' else {}[said]\n",
    )
    suite.sheet("a,q,it is,contains,x,", "b,r,it is,contains,x,")
    server.answer = lambda seen: (
        f"it is {secret}" if seen.prompt == "q" else error(400, f"not {secret}")
    )
    for model in (MODEL, server.flags()):
        suite("run", *model, "--no-cache", code=3)
        local = tracked(suite)
        done = suite("run", *model, *cluster.flags, "--no-cache", "--record", "r.jsonl", code=3)
        assert suite.statuses() == {"a": "fail", "b": "error"} and secret not in done.text
        assert tracked(suite) == local
        files = [p for p in (*suite.path.rglob("*"), cluster.folder / "log") if p.is_file()]
        assert [path.name for path in files if secret.encode() in path.read_bytes()] == [".env"]


def test_an_adapters_warning_reaches_the_user(suite, server, cluster):
    suite.sheet(*rows(3))
    server.answer = lambda seen: Raw(success(seen.path, "x", tokens_in=4096))
    assert suite("run", *server.flags("ollama:m"), *cluster.flags).err.count("4096 tokens") == 1


def test_a_hung_or_failing_function_is_that_cases_error_as_in_a_local_run(app, cluster):
    app.sheet(*rows(1, "hangs"), *rows(1, "raises"), *rows(6))
    app("run", *MODEL, "--timeout", 1, code=3)
    local = tracked(app)
    assert app("run", *MODEL, "--timeout", 1, *cluster.flags, "--json", code=3).json["passed"] == 6
    assert "timeout" in app.results()["hangs0"]["reason"]
    assert tracked(app) == local


def test_a_package_outside_the_suite_is_sent_and_dotenv_is_not(suite, cluster):
    suite.write("../shop/__init__.py", "from . import setup\n")
    suite.write("../shop/setup.py", "NAME = 'shop'\n")
    suite.write(
        "../shop/app.py",
        "import os\nfrom . import setup\n"
        "def answer(prompt):\n"
        "    return f'{setup.NAME} {os.getenv(\"FROM_DOTENV\")} {os.listdir()}'\n",
    )
    suite.write(".env", "FROM_DOTENV=leaked\n")
    suite.sheet("a,q,shop None [],exact_match,x,")
    suite("run", "--model", f"python:{suite / '../shop/app.py'}:answer", *cluster.flags)
    assert suite.statuses() == {"a": "pass"}


def test_workers_use_their_own_key_while_cache_retries_and_caps_stay_here(suite, server, cluster):
    suite.sheet("a,[[yes]],polite,llm_rubric,x,", "b,[[no]],no,exact_match,x,")
    faults = iter([error(503)])
    server.answer = lambda seen: next(faults, None) or marked(seen)
    command = ["run", *server.flags(), "--judge", "chat:judge", *cluster.flags, "--json"]
    own_key = [*command, "--api-key-env", "WORKERS_KEY"]
    first = suite(*own_key).json
    assert (first["passed"], first["calls"], first["judge_calls"]) == (2, 3, 1)
    assert {seen.headers["authorization"] for seen in server.seen} == {f"Bearer {WORKERS_KEY}"}
    assert suite(*own_key).json["cached"] == 3 and len(server.seen) == 4

    server.answer = lambda seen: error(400, f"bad key {WORKERS_KEY}")
    done = suite(*own_key, "--no-cache", "--max-calls", 1, code=3)
    assert len(server.seen) == 5
    assert "bad key [secret]" in suite.read("results/results.csv") and WORKERS_KEY not in done.text

    done = suite(*command, "--api-key-env", "MY_KEY", env={"MY_KEY": "only-here"}, code=2)
    assert "On a worker" in done.err and "MY_KEY is not set" in done.err


def test_a_function_that_does_not_load_on_a_worker_is_exit_2(app, cluster):
    app.sheet(*rows(1))
    app.write("app.py", "open('tests.csv')\n" + APP)
    done = app("run", *MODEL, *cluster.flags, code=2)
    assert "On a worker" in done.err and "FileNotFoundError" in done.err


def test_a_cluster_without_workers_or_scheduler_is_a_clear_error(app, tmp_path):
    app.sheet(*rows(3, "held"))
    with Cluster(tmp_path / "cluster") as cluster:
        flags = cluster.flags
        assert "has no workers" in app("run", *MODEL, *flags, code=2).err
        cluster.fill(1)
        with app.start("run", *MODEL, *flags) as run:
            until(cluster.calls)
            cluster.scheduler.kill()
            out, _ = run.communicate(timeout=120)
        assert run.returncode == 3 and "was lost" in out
        assert set(app.statuses().values()) == {"error"}
    assert "no Dask scheduler answers" in app("run", *MODEL, *flags, code=2).err


def test_an_address_that_is_not_dasks_is_exit_2(app, server):
    app.sheet(*rows(1))
    for address in (server.origin, f"127.0.0.1:{server.server_port}"):
        assert "tcp://HOST:8786" in app("run", *MODEL, "--cluster", address, code=2).err


def test_without_the_extra_it_gives_the_install_command(app):
    app.sheet(*rows(1))
    without = "import sys, evalsheet.cli.main as m; sys.modules['distributed'] = None; m.main()"
    done = app.python("-c", without, "run", *MODEL, "--cluster", "127.0.0.1:9", code=2)
    assert 'pip install ".[dask]"' in done.err


def test_turns_and_files_reach_the_workers(suite, server, cluster):
    suite.write("note.txt", "[[from the file]]")
    header = "id,input,expected,assertion_type,eval_after,eval_files"
    suite.sheet("a,Read,from the file,contains,,note.txt", "b,[[b]],b,contains,a,", header=header)
    suite("run", *server.flags(), *cluster.flags)
    assert suite.statuses() == {"a": "pass", "b": "pass"}
    said = [turn["content"] for turn in server.seen[-1].body["messages"]]
    assert said == ["[[from the file]]\n\nRead", "from the file", "[[b]]"]
