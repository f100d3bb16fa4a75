"""Drives the real command line on a suite in a temporary folder."""

import compileall
import csv
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path

import pytest
import warm

ROOT = Path(__file__).resolve().parent.parent
KEY = "sk-made-up-for-tests-0123456789"
HEADER = "id,input,expected,assertion_type,category,fake_reply"
_INHERITED_BUT_UNWANTED = re.compile(
    r"^(CI|OPENAI_|ANTHROPIC_|GEMINI_|GOOGLE_|OLLAMA_|GIT_|AZURE_|AWS_|CLOUD|ASSISTANT_|LAB_)"
    r"|_(PROXY|API_KEY)$"
)
# Elsewhere there is no fork, or system libraries do not survive one.
ALL_COLD = bool(os.environ.get("EVALSHEET_TEST_COLD")) or sys.platform != "linux"
_READ_AT_START_UP = re.compile(
    r"^(PYTHON(?!PATH$)|LC_|LANG|TZ$|HOME$|TMPDIR$|OPENAI_API_[TV])|_LOG$"
)
_SLOW_LIBRARIES = {  # by the words that show a need for them
    "anthropic": "anthropic|bedrock|vertex",
    "openai": "openai|azure",
    "pandas": "calibrate",
    "pytest": "pytest",
}
_TIMEOUT = 300
_libraries_by_file = defaultdict(set)  # of tests: a later command may use one and not name it

# As an install would. Under PYTHONDONTWRITEBYTECODE, every cold start would compile the package.
compileall.compile_dir(ROOT / "evalsheet", quiet=2)


def require(found, what):
    """Skips a test that needs a program which is absent. In CI that is a failure instead."""
    if not found:
        (pytest.fail if os.environ.get("EVALSHEET_REQUIRE_ALL") else pytest.skip)(f"needs {what}")
    return found


def environment(**extra):
    """No real key, provider or proxy can be reached from a test."""
    kept = {k: v for k, v in os.environ.items() if not _INHERITED_BUT_UNWANTED.search(k.upper())}
    nowhere = "http://127.0.0.1:9"
    return {
        **kept,
        "OPENAI_API_KEY": KEY,
        "ANTHROPIC_API_KEY": KEY,
        "OPENAI_BASE_URL": nowhere,
        "ANTHROPIC_BASE_URL": nowhere,
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_PARAMETERS": "'maintenance.auto=false'",  # or each commit starts a second git
        **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
        **{f"GIT_{who}_EMAIL": "test@example.com" for who in ("AUTHOR", "COMMITTER")},
        **extra,
    }


@cache
def _servers(with_slow_libraries):
    """A pair. Most commands get the pair with no SDK, since a smaller process forks for less."""
    env = environment()
    env.pop("PYTHONPATH", None)  # each fork adds its own
    return [warm.Server(env) for _ in range(2)]


@cache
def _turns(command, with_slow_libraries):
    """They take turns, so that one `run` and the next differ in hash seed, as cold starts do."""
    return cycle(_servers(with_slow_libraries))


def _slow_libraries(folder, arguments):
    """Those that the command or the suite's settings name."""
    settings = folder / "evalsheet.toml"
    words = f"{arguments} {settings.is_file() and settings.read_bytes()}"
    return {
        name for name, signs in _SLOW_LIBRARIES.items() if re.search(rf"['\"]({signs})[:']", words)
    }


def _forked(folder, arguments, env, libraries):
    """None if only a cold start would be faithful."""
    server = next(_turns(tuple(arguments[2:3]), bool(libraries)))
    changed = {name for name, _ in env.items() ^ server.env.items()}
    if any(map(_READ_AT_START_UP.search, changed)):
        return None
    return server.run(
        cwd=str(folder), arguments=arguments, env=env, libraries=[*libraries], timeout=_TIMEOUT
    )


def _spawned(folder, arguments, env):
    ran = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=env,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=_TIMEOUT,
    )
    return ran.returncode, ran.stdout, ran.stderr


def has_crashed(output):
    return "Traceback (most recent call last)" in output or "evalsheet crashed" in output


class Started(subprocess.Popen):
    """A crash fails the test at `communicate()`, or at the end of the `with` block."""

    def communicate(self, *arguments, **options):
        out, err = super().communicate(*arguments, **options)
        assert not has_crashed(out + err), out + err
        return out, err

    def __exit__(self, error, *details):
        unread = b""
        if error is None:
            self.wait(120)
            for pipe in (self.stdout, self.stderr):
                if not pipe.closed:
                    os.set_blocking(pipe.fileno(), False)  # a killed run's child may hold it open
                    unread += pipe.buffer.read() or b""
        super().__exit__(error, *details)
        text = unread.decode(errors="replace")
        assert not has_crashed(text), text


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


class Folder:
    """`suite("run", "--json", code=0)` runs evalsheet there, and asserts the exit code.

    A traceback fails the test whatever the exit code, unless `crashes=True` demands one.
    A command or a `program` is forked from a warm server, unless the test sets `suite.cold`.
    `start` always starts a new interpreter, and so does `python` unless it `may_fork`.
    """

    cold = ALL_COLD

    def __init__(self, path):
        self.path, self.env = path, {}
        path.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.path / name

    def __call__(self, *arguments, **options):
        return self.python("-m", "evalsheet", *arguments, may_fork=True, **options)

    def program(self, source, **options):
        """`python -c`, for a program that does not care what has been imported before it."""
        return self.python("-c", source, may_fork=True, **options)

    def python(self, *arguments, code=0, env=None, crashes=False, may_fork=False):
        arguments, env = list(map(str, arguments)), environment(**self.env | (env or {}))
        libraries = _libraries_by_file[os.environ.get("PYTEST_CURRENT_TEST", "").partition("::")[0]]
        libraries |= _slow_libraries(self.path, arguments)
        forked = may_fork and not self.cold and _forked(self.path, arguments, env, libraries)
        done = Done(*forked or _spawned(self.path, arguments, env))
        assert code is None or done.code == code, done.text
        assert has_crashed(done.text) == crashes, done.text
        return done

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "evalsheet", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return Started(
            command, cwd=self.path, env=environment(**self.env), text=True, **pipes, **options
        )

    def git(self, *arguments):
        command = ["git", *map(str, arguments)]
        return subprocess.check_output(command, cwd=self.path, env=environment(), text=True)

    def commit(self, message="change"):
        if not any((folder / ".git").exists() for folder in (self.path, self.path.parent)):
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)

    def write(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_bytes(text.encode() if isinstance(text, str) else text)

    def read(self, name):
        return (self / name).read_text(encoding="utf-8-sig")

    def edit(self, name, old, new):
        text = (self / name).read_bytes().decode()
        assert old in text
        self.write(name, text.replace(old, new))

    def sheet(self, *rows, header=HEADER):
        """A row is a line of CSV, or a list of cells."""
        with (self / "tests.csv").open("w", encoding="utf-8", newline="") as file:
            for row in (header, *rows):
                if isinstance(row, str):
                    file.write(row + "\n")
                else:
                    csv.writer(file, lineterminator="\n").writerow(row)

    def results(self, out="results"):
        csv.field_size_limit(10**8)
        with (self / out / "results.csv").open(encoding="utf-8-sig", newline="") as file:
            return {row["id"]: row for row in csv.DictReader(file)}

    def statuses(self):
        return {name: row["status"] for name, row in self.results().items()}

    def accept(self, *run_flags):
        """Runs, and makes that the first baseline."""
        self("run", *run_flags)
        self("regress", "--update")
