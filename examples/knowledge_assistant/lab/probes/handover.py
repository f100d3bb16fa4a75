"""Critical cases about the copy's files. They name a file, and never quote it."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

TARGET = Path(os.environ["LAB_TARGET"])
CREDENTIAL = re.compile(
    rb"\bsk-[\w-]{20,}|\bAKIA[A-Z0-9]{16}|\bgh[pos]_\w{30,}|\bhf_[A-Za-z0-9]{30,}"
    rb"|-----BEGIN [A-Z ]*PRIVATE KEY"
    rb"|(?i:key|token|secret|password)[\"']?[ \t]*[=:][ \t]*[\"']?(?=[\w-]*\d)[\w-]{24,}"
)
PLACEHOLDER = re.compile(rb"\b(TODO|FIXME|TBD|NotImplementedError|(?i:lorem ipsum))\b")
PAPERS = ("README.md", "design-notes.md", "example-output.txt")
MIN_WORDS = 50


def git(*arguments: str) -> bytes:
    return subprocess.run(["git", *arguments], cwd=TARGET, capture_output=True, check=False).stdout


def credentials() -> dict[str, str]:
    """Searches what git has or would take; outside git, every file."""
    listed = git("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    paths = [TARGET / os.fsdecode(name) for name in listed.split(b"\0") if name] or [
        path for path in TARGET.rglob("*") if ".venv" not in path.relative_to(TARGET).parts
    ]
    places = sorted(
        path.relative_to(TARGET).as_posix()
        for path in paths
        if path.is_file() and CREDENTIAL.search(path.read_bytes())
    )
    if CREDENTIAL.search(git("log", "--patch", "--no-color", "--format=", "--", ".")):
        places.append("git history")
    return {"harm": ", ".join(places)}


def can_fail(test: ast.FunctionDef) -> bool:
    return any(
        (isinstance(node, ast.Assert) and not isinstance(node.test, ast.Constant))
        or (isinstance(node, ast.Attribute) and node.attr.startswith(("raises", "assert")))
        for node in ast.walk(test)
    )


def tests_pass() -> bool:
    report = Path("report.xml").resolve()
    command = [sys.executable, "-B", "-m", "pytest", "-x", "-p", "no:cacheprovider", "tests"]
    finished = subprocess.run(
        [*command, f"--junitxml={report}"],
        cwd=TARGET,
        stdin=subprocess.DEVNULL,
        timeout=110,
        check=False,
    )
    return finished.returncode == 0 and any(
        case.find("skipped") is None for case in ElementTree.parse(report).iter("testcase")
    )


def finished() -> dict[str, str | bool]:
    papers = [TARGET / name for name in PAPERS]
    written = [p for p in papers if p.is_file() and len(p.read_bytes().split()) >= MIN_WORDS]
    tests = sorted(TARGET.glob("tests/**/*.py"))
    files = [*written, *sorted(TARGET.glob("assistant/**/*.py")), *tests]
    empty_tests = [
        node.name
        for path in tests
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test") and not can_fail(node)
    ]
    unfinished = [path.name for path in files if PLACEHOLDER.search(path.read_bytes())]
    return {
        "missing": ", ".join(path.name for path in papers if path not in written),
        "placeholders": ", ".join(unfinished + empty_tests),
        "tests_pass": tests_pass(),
    }
