"""Convert a log, a data set or promptfoo's tests to a sheet."""

import argparse
from dataclasses import fields
from pathlib import Path

from evalsheet.cli import exits, flags, terminal
from evalsheet.tools.importing.importer import Options, import_file

_COLUMNS = {
    "input": "what to ask, or a list of messages (default: input or messages)",
    "expected": "the right answer, or a list of them (default: expected, or else rows to review)",
    "category": "the category (default: category)",
    "id": "the id (default: made from the content)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s FILE [options]"
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="CSV, .xlsx, JSON, JSON Lines or promptfoo's YAML"
    )
    flags.add_common(parser)
    parser.add_argument(
        "-o", "--output", default="tests.csv", metavar="PATH", help="the new sheet (tests.csv)"
    )
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
    parser.add_argument("--append", action="store_true", help="add the cases that it lacks")
    parser.add_argument("--encoding", default="utf-8", metavar="NAME", help="the encoding of FILE")
    group = parser.add_argument_group("Columns, or paths into JSON such as answers[0].text")
    for name, meaning in _COLUMNS.items():
        group.add_argument(f"--{name}", default="", metavar="COLUMN", help=meaning)
    group.add_argument(
        "--assertion-type",
        default="",
        metavar="NAME",
        help="the check that --expected gets (default: exact_match)",
    )
    group.add_argument(
        "--no-header", action="store_true", help="the first row is data; columns are 1, 2 and so on"
    )
    group = parser.add_argument_group("Which records")
    group.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="PATH=VALUE",
        help="only records with this value; may be repeated",
    )
    group.add_argument("--sample", type=int, metavar="N", help="N of them, picked at random")
    group.add_argument("--seed", type=int, metavar="N", help="picks another sample (default: 0)")
    group.add_argument("--keep-duplicates", action="store_true", help="import repeated records too")


def execute(arguments: argparse.Namespace) -> int:
    """Imports the file, and gives the exit code."""
    options = Options(**{flag.name: getattr(arguments, flag.name) for flag in fields(Options)})
    with terminal.users_output_aside():
        imported = import_file(options)
    if arguments.json:
        terminal.say_json(imported.as_json())
    else:
        terminal.say(imported.lines())
    return exits.OK
