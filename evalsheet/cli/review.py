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
from evalsheet.gate.freshness import fresh_inputs
from evalsheet.runs.inputs import files_of
from evalsheet.runs.requests import input_for_judge
from evalsheet.settings import merge, read_keys
from evalsheet.store.results import outputs_in, read_run
from evalsheet.tools.review.applying import plan_update, update_json, update_lines
from evalsheet.tools.review.marks import FILE, items_of, read_marks, write_review
from evalsheet.tools.show import attempts_by_case
from evalsheet.usercode import environment

_OF_APPLY = {"as_seen": "--as-seen", "preview": "--dry-run", "file_encoding": "--encoding"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-o PATH]\n       %(prog)s --apply FILE [--dry-run]"
    flags.add_common(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help=f"(default: {FILE})")
    parser.add_argument("--force", action="store_true", help="replace that file, marks and all")
    group = parser.add_argument_group("Taking a review back")
    group.add_argument("--apply", type=Path, metavar="FILE", help="change the sheet as it says")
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
    keys, path = read_keys(folder), arguments.output or folder / FILE
    settings = merge(keys, flags.given(arguments))
    run = read_run(folder / settings.out)
    with terminal.users_output_aside():
        inputs = fresh_inputs(folder, keys, settings.out, run)
        items = list(items_of(run, inputs.cases))
        attempts = attempts_by_case(folder, keys, settings.out, run, {i.case.id for i in items})
    kept = [
        *files_of(folder, vars(inputs.settings)),
        *(o.path for o in outputs_in(folder / settings.out)),
    ]
    kept += (Path(file.path) for case in inputs.cases for file in case.files)
    if path.resolve() in map(Path.resolve, kept) or path.suffix.lower() not in (".csv", ".tsv"):
        raise InputError(f"-o: {shown(path)} cannot be the review. Name a new .csv file.")
    if path.exists() and not arguments.force:
        raise InputError(
            f"{shown(path)} exists, and may hold someone's marks. Name another file with -o, or "
            "add --force to replace it."
        )
    exchanges: dict[str, str] = {}
    for case, result, _ in items:
        for made in attempts[case.id]:
            if made.reply and made.reply.actual == result.actual:
                said = input_for_judge(case, made.request, made.reply)
                exchanges |= {case.id: said} if said != case.input else {}
    write_review(path, items, exchanges, settings.results_separator)
    if arguments.json:
        terminal.say_json({"path": shown(path), "n": len(items)})
    else:
        apply = hints.command("review", "--apply", shlex.quote(shown(path)))
        terminal.say(
            [
                f"Wrote {count(len(items), 'case')} to {shown(path)}.",
                "Under verdict write right or wrong, and under expected what it should have been.",
                f"Then run: {apply}",
            ]
        )
    return exits.OK


def _apply(arguments: argparse.Namespace, folder: Path) -> int:
    path = arguments.apply if arguments.apply.exists() else folder / arguments.apply
    marks = read_marks(path, arguments.file_encoding or "utf-8")
    with terminal.users_output_aside(), environment.of_suite(folder):
        update = plan_update(folder, flags.given(arguments), marks, as_seen=arguments.as_seen)
    if not arguments.preview:
        update.write()
    if arguments.json:
        terminal.say_json(update_json(update) | {"dry_run": arguments.preview})
    else:
        terminal.say(list(update_lines(update, written=not arguments.preview)))
    return exits.BLOCKED if update.changes.refused else exits.OK


def execute(arguments: argparse.Namespace) -> int:
    folder = arguments.suite.resolve()
    if arguments.apply and (arguments.output or arguments.force):
        raise InputError("-o and --force are for writing a review, and --apply reads one.")
    if arguments.apply:
        return _apply(arguments, folder)
    if stray := [flag for name, flag in _OF_APPLY.items() if getattr(arguments, name)]:
        raise InputError(f"{stray[0]} goes with --apply FILE.")
    return _export(arguments, folder)
