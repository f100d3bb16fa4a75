"""Convert a log, a data set or a promptfoo CSV to a sheet."""

import argparse
import logging
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from evalsheet.checks.loading import load_registry, read_check
from evalsheet.cli import exits, flags, terminal
from evalsheet.core.files import shown
from evalsheet.core.records import Check
from evalsheet.core.starter import STARTER
from evalsheet.core.text import as_name, count, nfc, quoted
from evalsheet.errors import InputError
from evalsheet.sheet.cases import BadCheck, CheckReader
from evalsheet.sheet.csv_text import column_name
from evalsheet.sheet.writing import write_sheet
from evalsheet.tools.importing.convert import Checks, convert
from evalsheet.tools.importing.selection import Mapping, Selection, Tally
from evalsheet.tools.importing.sources import read_source
from evalsheet.usercode import environment

log = logging.getLogger("evalsheet")
_COLUMNS = {
    "input": "what to ask, or a list of messages (default: input or messages)",
    "expected": "the right answer, or a list of them (default: expected, or else rows to review)",
    "category": "the category (default: category)",
    "id": "the id (default: made from the content)",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s FILE [options]"
    parser.add_argument("file", type=Path, metavar="FILE", help="CSV, .xlsx, JSON or JSON Lines")
    flags.add_common(parser)
    parser.add_argument(
        "-o", "--output", default="tests.csv", metavar="PATH", help="the new sheet (tests.csv)"
    )
    parser.add_argument("--force", action="store_true", help="replace that file if it exists")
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


def _column(typed: str, arguments: argparse.Namespace) -> str:
    name = as_name(typed)
    if not arguments.no_header:
        return name
    if name == "0":
        raise InputError("With --no-header, the first column is 1, not 0.")
    return re.sub(r"\A[0-9]+", lambda number: column_name(number[0]), name)


def _mapping(arguments: argparse.Namespace) -> Mapping:
    named = {name: _column(getattr(arguments, name), arguments) for name in _COLUMNS}
    if arguments.no_header and column_name(1) not in named.values():
        named["input"] = named["input"] or column_name(1)
    return Mapping(**named)


def _selection(arguments: argparse.Namespace) -> Selection:
    where: dict[str, list[str]] = {}
    for condition in arguments.where:
        path, equals, value = condition.partition("=")
        if not (path.strip() and equals) or path.endswith(("!", "<", ">")):
            raise InputError(f"--where: {quoted(condition)} is not PATH=VALUE, as in rating=bad.")
        where.setdefault(_column(path, arguments), []).append(nfc(value).strip())
    if arguments.sample is not None and arguments.sample < 1:
        raise InputError(f"--sample: {arguments.sample} is too few. Give a number from 1 up.")
    if arguments.seed is not None and not arguments.sample:
        log.warning("--seed has no effect without --sample.")
    return Selection(where, arguments.sample or 0, arguments.seed or 0, arguments.keep_duplicates)


def _left_out(tally: Tally, cases: int) -> Iterator[str]:
    if tally.filtered_out:
        yield f"--where matched {tally.read - tally.filtered_out:,} of {tally.read:,} records."
    if tally.no_input:
        yield f"Left out {count(tally.no_input, 'record')} with nothing to ask."
    if tally.duplicates:
        yield f"Dropped {count(tally.duplicates, 'duplicate')}; --keep-duplicates keeps them."
    if cases < (rest := tally.read - tally.filtered_out - tally.no_input - tally.duplicates):
        yield f"Sampled {cases:,} of {rest:,} records."


def _require_kind(kind: str, reader: CheckReader) -> None:
    try:
        reader(Check(kind, ""))
    except BadCheck as bad:
        if bad.column == "assertion_type":
            raise InputError(f"--assertion-type: {bad}") from None


def _target(arguments: argparse.Namespace) -> Path:
    target: Path = arguments.suite / arguments.output
    if target.suffix.lower() != ".csv" or target.is_dir():
        raise InputError(f"-o: {shown(target)} must be a file whose name ends in .csv.")
    if target.resolve() == arguments.file.resolve():
        raise InputError(f"{shown(target)} is the file to import. Name another with -o PATH.")
    if target.exists() and not arguments.force:
        raise InputError(
            f"{shown(target)} exists. Name another file with -o PATH, or replace it with --force."
        )
    return target


def execute(arguments: argparse.Namespace) -> int:
    target = _target(arguments)
    with terminal.users_output_aside(), environment.of_suite(arguments.suite):
        registry = load_registry(arguments.suite)
    reader = partial(read_check, registry)
    if arguments.assertion_type:
        _require_kind(arguments.assertion_type, reader)
    mapping, selection = _mapping(arguments), _selection(arguments)
    wanted, header = [*mapping.wanted, *selection.where], not arguments.no_header
    source = read_source(
        arguments.file, wanted, arguments.encoding, mapping, selection, header=header
    )
    own = registry.checks.keys() - load_registry(STARTER).checks.keys()  # these may parse JSON
    checks = Checks(as_name(arguments.assertion_type), reader, {"json", "json_schema", *own})
    sheet = convert(source, mapping, checks)
    write_sheet(target, sheet.rows)

    cases = len(sheet.rows) - 1
    if arguments.json:
        lost = [vars(loss) for loss in sheet.lost]
        counts = {"cases": cases, "skipped": sheet.skipped, **vars(source.tally)}
        terminal.say_json(
            {"output": shown(target), **counts, "renamed": sheet.renamed, "not_imported": lost}
        )
        return exits.OK
    lines = [f"NOT IMPORTED  {loss}." for loss in sheet.lost]
    lines += (f"The column {old} is now {new}." for old, new in sheet.renamed.items())
    lines += _left_out(source.tally, cases)
    skipped = f", {sheet.skipped:,} of them skipped until you finish them" if sheet.skipped else ""
    lines.append(f"Wrote {shown(target)}: {count(cases, 'case')}{skipped}.")
    if sheet.to_review:
        lines.append("They have no check yet. Run them, and mark the replies in the report.")
    lines.append("In the prompt, write {input} and any other {column} with single braces.")
    terminal.say(lines)
    return exits.OK
