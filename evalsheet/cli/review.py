"""Write the unscored, failed and judged cases to review.csv, or apply a review to the sheet.

The report page can fill in the same file. No model is called.
"""

import argparse
import shlex
from pathlib import Path

from evalsheet.cli import exits, flags, terminal
from evalsheet.core import hints
from evalsheet.core.files import shown
from evalsheet.core.text import count
from evalsheet.errors import InputError
from evalsheet.tools.review.applying import apply_reviews
from evalsheet.tools.review.marks import FILE, export_review, read_files

_OF_APPLY = {"as_seen": "--as-seen", "preview": "--dry-run", "file_encoding": "--encoding"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the command's flags."""
    parser.usage = "%(prog)s [-o PATH]\n       %(prog)s --apply FILE ... [--dry-run]"
    flags.add_common(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help=f"(default: {FILE})")
    parser.add_argument(
        "--force",
        action="store_true",
        help="replace that file, marks and all; with --apply, overrule earlier marks and labels",
    )
    group = parser.add_argument_group("Taking a review back")
    group.add_argument(
        "--apply",
        type=Path,
        metavar="FILE",
        action="extend",
        nargs="+",
        help="merge its marks into the sheet (repeatable)",
    )
    group.add_argument(
        "--dry-run", dest="preview", action="store_true", help="only say what would change"
    )
    group.add_argument(
        "--as-seen", action="store_true", help="use the reply in FILE if the last run has another"
    )
    group.add_argument(
        "--encoding", dest="file_encoding", metavar="NAME", help="of FILE (default: utf-8)"
    )
    flags.add_settings(parser, {"Files": ("out", "results_separator")})


def _export(arguments: argparse.Namespace, folder: Path) -> int:
    path = arguments.output or folder / FILE
    with terminal.users_output_aside():
        cases = export_review(folder, flags.given(arguments), path, force=arguments.force)
    lines = [
        f"Wrote {count(cases, 'case')} to {shown(path)}.",
        "Under verdict write right or wrong, and under expected what it should have been.",
        f"Then run: {hints.command('review', '--apply', shlex.quote(shown(path)))}",
    ]
    terminal.answer(arguments.json, {"path": shown(path), "n": cases}, lines)
    return exits.OK


def _apply(arguments: argparse.Namespace, folder: Path) -> int:
    paths = [(path if path.exists() else folder / path).resolve() for path in arguments.apply]
    reviews = read_files(paths, arguments.file_encoding or "utf-8")
    options = {"as_seen": arguments.as_seen, "force": arguments.force, "dry_run": arguments.preview}
    with terminal.users_output_aside():
        update = apply_reviews(folder, flags.given(arguments), reviews, **options)
    terminal.answer(arguments.json, update.as_json(), update.lines())
    return exits.OK if update.is_whole else exits.BLOCKED


def execute(arguments: argparse.Namespace) -> int:
    """Runs the command, and gives its exit code."""
    folder = arguments.suite.resolve()
    if arguments.apply and arguments.output:
        raise InputError("-o is for writing a review, and --apply reads one.")
    if arguments.apply:
        return _apply(arguments, folder)
    if stray := [flag for name, flag in _OF_APPLY.items() if getattr(arguments, name)]:
        raise InputError(f"{stray[0]} goes with --apply FILE.")
    return _export(arguments, folder)
