"""Write the starter suite into a folder. It runs at once, with no key."""

import argparse
import shlex
from pathlib import Path

from evalsheet.cli import exits, terminal
from evalsheet.errors import InputError
from evalsheet.starter import FILES, STARTER
from evalsheet.text import listed

_IGNORED = ".env\n.evalsheet/\nresults/report.html\n__pycache__/\n"
_LISTS = (".gitignore", ".gitattributes", ".env.template")  # a project may have these already


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path(), metavar="DIR")
    parser.add_argument("--json", action="store_true", help="print one JSON object on stdout")


def _with_lines(existing: bytes, wanted: bytes) -> bytes:
    missing = [line for line in wanted.splitlines() if line not in existing.splitlines()]
    gap = b"\n" if missing and existing and not existing.endswith(b"\n") else b""
    return existing + gap + b"".join(line + b"\n" for line in missing)


def write_starter(folder: Path) -> list[str]:
    contents = {name: (STARTER / name).read_bytes() for name in FILES} | {
        ".gitignore": _IGNORED.encode()
    }
    taken = [n for n in (*contents, "tests.xlsx") if n not in _LISTS and (folder / n).exists()]
    if taken:
        raise InputError(
            f"{folder} already has {listed(taken)}, and init overwrites nothing. Name a new folder."
        )
    try:
        for name, content in contents.items():
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_with_lines(path.read_bytes(), content) if path.exists() else content)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder."
        ) from None
    return list(contents)


def execute(arguments: argparse.Namespace) -> int:
    written = write_starter(arguments.folder)
    if arguments.json:
        terminal.say_json({"files": written})
    else:
        move = "" if arguments.folder == Path() else f"cd {shlex.quote(str(arguments.folder))} && "
        terminal.say(
            f"Wrote a suite. Try it, with no key:\n  {move}evalsheet run && evalsheet regress"
        )
    return exits.OK
