"""The manual's examples run, print what it says that they print, and exit as it says.

A command must exit with 0, unless a comment after it says otherwise, as in `# exits 1`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, Folder, environment, has_crashed

from evalsheet.core.starter import FILES
from evalsheet.settings import OPTIONS, flag

BLOCK = re.compile(r"^```(\w+)(?: (file|append)=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)
EXITS = re.compile(r"\s# exits (\d+)")
NEEDS_NO_SHELL = re.compile(r"""evalsheet(?: +(?:[\w./:=,@%+-]|'[^']*'|"[^"$`\\]*")+)*(?: +#.*)?""")
LINK = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
PAGES += sorted([*ROOT.glob("examples/*/*.md"), *ROOT.glob("examples/*/lab/*.md")])
NAMES = [page.relative_to(ROOT).as_posix() for page in PAGES]
STAND_IN = "python:stand_in.py:reply"


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def clone(folder):
    """The root as git gives it, with this interpreter standing in for the installed .venv."""
    for name in (*FILES, "Makefile", "pyproject.toml", ".gitignore"):
        folder.write(name, (ROOT / name).read_bytes())
    folder.write(".venv/bin/python", f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    (folder / ".venv/bin/python").chmod(0o755)
    folder.write(".venv/bin/activate", "")
    folder.write(".venv/installed", "")
    folder.commit()


class Terminal:
    """Runs commands one after another. As in a reader's shell, a `cd` lasts.

    A page's first `evalsheet` command goes through bash. Later ones are forked if they can be.
    """

    def __init__(self, folder, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.folder, self.variables, self.may_fork = folder, {"PATH": path, **variables}, False

    def __call__(self, command):
        code = int(stated[1]) if (stated := EXITS.search(command)) else 0
        steps = command.split(" && ") if not code else [command]
        if self.may_fork and all(map(NEEDS_NO_SHELL.fullmatch, steps)):
            typed = (shlex.split(step, comments=True)[1:] for step in steps)
            return "".join(self.folder(*each, code=code, env=self.variables).text for each in typed)
        self.may_fork |= command.startswith("evalsheet")
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        bash, env = ["bash", "-o", "pipefail", "-c", command], environment(**self.variables)
        ran = subprocess.run(bash, cwd=self.folder.path, env=env, **options)
        assert ran.returncode == code and not has_crashed(ran.stdout), f"$ {command}\n{ran.stdout}"
        if moved := re.fullmatch(r"cd (\S+)", command):
            self.folder = Folder(self.folder / moved[1])
        return ran.stdout

    def follow(self, page):
        compared = 0
        for language, action, file, text in BLOCK.findall(page):
            if action:
                before = (self.folder / file).read_bytes() if action == "append" else b""
                self.folder.write(file, before + text.encode())
            steps = re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ()
            for command, *shown in map(str.splitlines, steps):
                printed = self(command)
                for line in shown:
                    assert line.removesuffix("…") in printed, f"$ {command}\n{printed}"
                    compared += 1
        assert compared


@pytest.mark.parametrize("name", [name for name in NAMES if "```console" in read(name)])
def test_examples(name, tmp_path, server):
    folder, page = Folder(tmp_path), read(name)
    untracked = shutil.ignore_patterns(".evalsheet")
    if name == "README.md":
        clone(folder)
    elif name.startswith("examples"):
        shutil.copytree((ROOT / name).parent, tmp_path, ignore=untracked, dirs_exist_ok=True)
    for example in re.findall(r"^\$ cd (examples/\w+)$", page, re.MULTILINE):
        shutil.copytree(ROOT / example, tmp_path / example, ignore=untracked)
    # The RAG guide's model repeats its context. Any other page must need no provider.
    server.answer = lambda seen: seen.body["instructions"]
    provider = {"OPENAI_BASE_URL": server.url} if name == "docs/guides/rag.md" else {}
    Terminal(folder, **provider).follow(page)


def test_the_tutorial_with_a_key(tmp_path, server):
    """The same steps through a provider's API, whose model answers as the stand-in does."""
    page, stand_in = read("docs/tutorial.md"), {}
    exec(next(text for *_, file, text in BLOCK.findall(page) if file == "stand_in.py"), stand_in)
    server.answer = lambda seen: stand_in["reply"](*seen.prompt.split("Message: "))
    terminal = Terminal(Folder(tmp_path), ANTHROPIC_BASE_URL=server.origin)
    terminal.follow(page.replace(STAND_IN, "anthropic:claude-haiku-5-5"))
    assert server.seen
    assert terminal.folder.git("status", "--porcelain") == ""
    assert "name: evalsheet-evals gate" in terminal.folder.read(
        "../.github/workflows/evalsheet-evals.yml"
    )


def test_the_tracked_results_are_those_of_a_run(tmp_path):
    folder = Folder(tmp_path)
    clone(folder)
    assert "Pass rate" in Terminal(folder)("make run")
    assert folder.git("status", "--porcelain") == ""


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.+)", BLOCK.sub("", read(page)), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", NAMES)
def test_links_lead_somewhere(name):
    for file, anchor in LINK.findall(BLOCK.sub("", read(name))):
        target = (ROOT / name).parent / file if file else ROOT / name
        assert target.exists(), file
        assert not anchor or anchors(target).count(anchor) == 1, f"{file}#{anchor}"


def test_the_readme_or_the_reference_lists_every_page():
    linked = {ROOT / file for file, _ in LINK.findall(read("README.md"))}
    linked |= {ROOT / "docs" / file for file, _ in LINK.findall(read("docs/reference.md"))}
    assert [page for page in MANUAL if page not in linked] == []


def test_the_reference_lists_every_setting():
    reference = read("docs/reference/commands.md")
    names = [name if option.kind is dict else flag(name) for name, option in OPTIONS.items()]
    assert [name for name in names if not re.search(f"`{name}[ `]", reference)] == []


@pytest.mark.parametrize(
    ("command", "common", "rare"),
    [("run", "--budget", "--tests"), ("regress", "--update", "--policy")],
)
def test_help_lists_the_common_flags_first(suite, command, common, rare):
    listed = re.findall(r"^  (--[\w-]+)", suite(command, "--help").out, re.MULTILINE)
    assert listed.index(common) < listed.index(rare)


def test_completion(suite):
    line = "evalsheet regress --pol"
    asked = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    suite(env=asked | {"_ARGCOMPLETE_STDOUT_FILENAME": "offered"})
    assert suite.read("offered").strip() == "--policy"
