"""Write a suite into a folder: the starter, which needs no key, or with --model your own."""

import argparse
import os
import shlex
from contextlib import suppress
from pathlib import Path

from evalsheet.cli import exits, flags, terminal
from evalsheet.core import git
from evalsheet.core.files import shown, write_bytes, write_text
from evalsheet.core.records import Json
from evalsheet.core.starter import FILES, STARTER
from evalsheet.core.text import listed
from evalsheet.errors import InputError
from evalsheet.settings import FILE, OPTIONS, flag, merge, read_keys
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.tools.ci.workflow import Workflow, plan_workflow
from evalsheet.tools.init import SETTINGS, OwnSuite, plan_suite

_IGNORED = ".env\n.evalsheet/\nresults/report.html\nreview.csv\n__pycache__/\n"
_LISTS = (".gitignore", ".gitattributes", ".env.template")  # a project may have these already
_SIGNS_OF_A_SUITE = ("tests.csv", "tests.xlsx", FILE)
_GATE = "evalsheet run && evalsheet regress"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), metavar="DIR")
    for name in SETTINGS:
        option = OPTIONS[name]
        purpose = "write a small suite for this model, not the starter: " * (name == "model")
        parser.add_argument(
            flag(name),
            metavar=option.metavar,
            default=argparse.SUPPRESS,
            help=purpose + option.help,
        )
    parser.add_argument(
        "--ci",
        choices=["github"],
        help="also write a workflow that gates pull requests; in a suite, write only that",
    )
    parser.add_argument(
        "--install-from",
        metavar="SOURCE",
        help="where the workflow gets evalsheet: git+URL@COMMIT, or the URL or path of a wheel "
        "(default: where this copy came from)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")


def _with_lines(existing: bytes, wanted: bytes) -> bytes:
    missing = [line for line in wanted.splitlines() if line not in existing.splitlines()]
    gap = b"\n" if missing and existing and not existing.endswith(b"\n") else b""
    return existing + gap + b"".join(line + b"\n" for line in missing)


def _write_suite(folder: Path, files: dict[str, bytes]) -> list[str]:
    contents = files | {".gitignore": _IGNORED.encode()}
    names = dict.fromkeys([*contents, "tests.xlsx", BASELINE])
    taken = [name for name in names if name not in _LISTS and (folder / name).exists()]
    if taken:
        raise InputError(
            f"{folder} already has {listed(taken)}, and init overwrites nothing. Name a new folder."
        )
    try:
        for name, content in contents.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, _with_lines(path.read_bytes(), content) if path.exists() else content)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder."
        ) from None
    return list(contents)


def _move_to(folder: Path) -> list[str]:
    return [] if folder == Path() else [f"cd {shlex.quote(str(folder))}"]


def _workflow_lines(workflow: Workflow) -> list[str]:
    return [
        f"Wrote {shown(workflow.path)}. Commit it, and make its gate job a required check.",
        *workflow.advice,
        "So that no pull request approves its own change to the gate, add to .github/CODEOWNERS:",
        *(f"  {line}" for line in workflow.codeowners),
    ]


def _steps(folder: Path, own: OwnSuite) -> tuple[list[str], Json]:
    first = [*_move_to(folder), *own.first]
    why = " (repeats show which cases vary)" * ("--repeat" in own.first[0])
    steps = [
        *own.to_do,
        "\n       ".join([f"Make the first baseline{why}, and commit the suite:", *first]),
        f"After each change, see whether it broke a case:\n       {_GATE}",
    ]
    lines = [f"Wrote a suite for {own.settings.model}. Next:"]
    lines += (f"  {number}. {step}" for number, step in enumerate(steps, 1))
    return lines, {"model": own.settings.model, "to_do": own.to_do, "next": first, "gate": _GATE}


def _require_partners(arguments: argparse.Namespace) -> None:
    if arguments.install_from is not None and not arguments.ci:
        raise InputError("--install-from goes with --ci github.")
    if (given := flags.given(arguments)) and "model" not in given:
        raise InputError(f"{flag(next(iter(given)))} goes with --model SPEC.")


def _is_suite(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _SIGNS_OF_A_SUITE)


def _require_no_suite_below(folder: Path) -> None:
    """A workflow for a new starter would stay green, whatever happened to the real suite."""
    found = (path for depth in ("*/", "*/*/") for path in folder.glob(f"{depth}{FILE}"))
    if below := sorted(path.parent for path in (*found, *folder.glob("*/tests.csv"))):
        raise InputError(
            f"There is no suite here, but there is one in {below[0]}. To gate that one: "
            f"evalsheet init {shlex.quote(str(below[0]))} --ci github"
        )


def _warnings_of_keys(folder: Path) -> list[str]:
    with suppress(InputError):  # there is no git
        if git.git(folder, "ls-files", "--others", "--exclude-standard", "--", ".env"):
            return [f"git does not ignore {shown(folder / '.env')}. Add it to .gitignore."]
    return []


def execute(arguments: argparse.Namespace) -> int:
    folder: Path = arguments.folder
    _require_partners(arguments)
    own = plan_suite(folder, given) if (given := flags.given(arguments)) else None
    workflow = None
    if arguments.ci:
        if not (own or _is_suite(folder)):
            _require_no_suite_below(folder)
        settings = own.settings if own else merge(read_keys(folder) if folder.is_dir() else {}, {})
        workflow = plan_workflow(folder, settings, arguments.install_from)
    written: list[str] = []
    lines: list[str] = []
    facts: Json = {}
    if own:
        written = _write_suite(folder, own.files)
        lines, facts = _steps(folder, own)
    elif not (workflow and _is_suite(folder)):
        written = _write_suite(folder, {name: (STARTER / name).read_bytes() for name in FILES})
        lines = [
            "Wrote a suite. Try it, with no key:",
            f"  {' && '.join([*_move_to(folder), _GATE])}",
        ]
    if workflow:
        write_text(workflow.path, workflow.text)
        lines += _workflow_lines(workflow)
        facts |= {"workflow": shown(workflow.path), "codeowners": workflow.codeowners}
        for warning in (*workflow.warnings, *_warnings_of_keys(folder)):
            terminal.complain(f"warning: {warning}")
    terminal.say_json({"files": written, **facts}) if arguments.json else terminal.say(lines)
    return exits.OK
