"""`evalsheet import` from start to end: reads the options, then the source, and writes a sheet."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from evalsheet.checks.loading import load_registry, read_check
from evalsheet.core.files import shown, write_text
from evalsheet.core.records import Check, Json
from evalsheet.core.starter import STARTER
from evalsheet.core.text import as_name, count, nfc, quoted
from evalsheet.errors import InputError
from evalsheet.sheet.cases import BadCheck
from evalsheet.sheet.csv_text import column_name
from evalsheet.sheet.writing import write_sheet
from evalsheet.tools.importing.appending import append
from evalsheet.tools.importing.convert import Checks, Converted, convert
from evalsheet.tools.importing.selection import Mapping, Selection, Tally
from evalsheet.tools.importing.sources import read_source
from evalsheet.usercode import environment

log = logging.getLogger("evalsheet")
_JSON_CONFIG = "promptfooconfig.json"


@dataclass(frozen=True)
class Options:
    """The command's flags, as the user typed them."""

    file: Path
    suite: Path
    output: str
    force: bool
    append: bool
    encoding: str
    id: str
    input: str
    expected: str
    category: str
    assertion_type: str
    no_header: bool
    where: Sequence[str]
    sample: int | None
    seed: int | None
    keep_duplicates: bool


@dataclass(frozen=True)
class Imported:
    """The sheet that was written, and what was left out of it."""

    path: Path
    sheet: Converted
    tally: Tally
    present: int | None = None  # with --append, how many cases the sheet had already
    files: Sequence[Path] = ()  # the rest of the suite, for a promptfoo config

    def as_json(self) -> Json:
        """What --json prints."""
        return {
            "output": shown(self.path),
            "cases": self.sheet.cases,
            "skipped": self.sheet.skipped,
            **vars(self.tally),
            "renamed": self.sheet.renamed,
            "not_imported": [
                {key: value for key, value in vars(loss).items() if key != "part"}
                for loss in self.sheet.lost
            ],
            **({} if self.present is None else {"already_there": self.present}),
            **({"files": [*map(shown, self.files)]} if self.files else {}),
        }

    def lines(self) -> Iterator[str]:
        """What was imported and what was not, for a terminal."""
        sheet, tally = self.sheet, self.tally
        yield from (f"NOT IMPORTED  {loss}." for loss in sheet.lost)
        yield from (f"The column {old} is now {new}." for old, new in sheet.renamed.items())
        matched = tally.read - tally.filtered_out
        if tally.filtered_out:
            yield f"--where matched {matched:,} of {tally.read:,} records."
        if tally.no_input:
            yield f"Left out {count(tally.no_input, 'record')} with nothing to ask."
        if tally.duplicates:
            yield f"Dropped {count(tally.duplicates, 'duplicate')}; --keep-duplicates keeps them."
        taken = sheet.cases + (self.present or 0)
        if taken < (rest := matched - tally.no_input - tally.duplicates):
            yield f"Sampled {taken:,} of {rest:,} records."
        skipped = f", {sheet.skipped:,} of them skipped until you finish them" * bool(sheet.skipped)
        if self.present:
            yield f"Left out {count(self.present, 'case')} that the sheet has already."
        verb = "Wrote" if self.present is None else "Added to"
        yield f"{verb} {shown(self.path)}: {count(sheet.cases, 'case')}{skipped}."
        if self.files:
            yield f"Wrote {', '.join(map(shown, self.files))}."
            if sheet.to_review:
                yield f"With no check yet, {count(sheet.to_review, 'case')} will run unscored."
            if sheet.skipped:
                yield "To run a skipped case with the checks that it has, clear its skip cell."
            return
        if sheet.to_review:
            yield "They have no check yet. Run them, and mark the replies in the report."
        yield "In the prompt, write {input} and any other {column} with single braces."


def import_file(options: Options) -> Imported:
    """Converts the file to a sheet. Raises InputError, and then writes nothing."""
    if options.file.suffix.lower() in (".yaml", ".yml") or options.file.name == _JSON_CONFIG:
        return _import_config(options)
    target, checks = _target(options), _checks(options)
    mapping, selection = _mapping(options), _selection(options)
    wanted = [*mapping.wanted, *selection.where]
    source = read_source(
        options.file, wanted, options.encoding, mapping, selection, header=not options.no_header
    )
    sheet = convert(source, mapping, checks)
    if options.append and target.exists():
        added = append(target, sheet)
        return Imported(target, added, source.tally, sheet.cases - added.cases)
    write_sheet(target, sheet.rows)
    return Imported(target, sheet, source.tally)


def _import_config(options: Options) -> Imported:
    # Only a config needs Jinja and YAML.
    from evalsheet.tools.importing.promptfoo_config import convert_config

    for name, value in vars(options).items():
        if value and name not in ("file", "suite", "output", "encoding"):
            raise InputError(
                f"--{name.replace('_', '-')} does not apply to a promptfoo config, which becomes a "
                "whole new suite. Leave it out, and name a folder with --suite DIR."
            )
    sheet, texts = convert_config(options.file, options.output, _checks(options).read)
    files = {options.suite / name: text for name, text in texts.items()}
    if taken := [shown(p) for p in (options.suite / options.output, *files) if os.path.lexists(p)]:
        raise InputError(
            f"The import would overwrite {', '.join(taken)}. Name a new folder with --suite DIR."
        )
    write_sheet(target := _target(options), sheet.rows)
    for path, text in files.items():
        write_text(path, text)
    return Imported(target, sheet, Tally(read=sheet.cases), files=[*files])


def _target(options: Options) -> Path:
    target = options.suite / options.output
    if target.suffix.lower() != ".csv" or target.is_dir():
        raise InputError(f"-o: {shown(target)} must be a file whose name ends in .csv.")
    if target.resolve() == options.file.resolve():
        raise InputError(f"{shown(target)} is the file to import. Name another with -o PATH.")
    if options.append and options.force:
        raise InputError("--append keeps the sheet and --force replaces it. Give only one.")
    if target.exists() and not (options.force or options.append):
        raise InputError(
            f"{shown(target)} exists. Name another file with -o PATH, add to it with --append, "
            "or replace it with --force."
        )
    return target


def _checks(options: Options) -> Checks:
    with environment.of_suite(options.suite):
        registry = load_registry(options.suite)
    try:
        if options.assertion_type:
            read_check(registry, Check(options.assertion_type, ""))
    except BadCheck as bad:
        if bad.column == "assertion_type":
            raise InputError(f"--assertion-type: {bad}") from None
    own = registry.checks.keys() - load_registry(STARTER).checks.keys()  # these may parse JSON
    take_json = {"json", "json_unordered", "json_schema", *own}
    return Checks(as_name(options.assertion_type), partial(read_check, registry), take_json)


def _column(typed: str, options: Options) -> str:
    name = as_name(typed)
    if not options.no_header:
        return name
    if name == "0":
        raise InputError("With --no-header, the first column is 1, not 0.")
    return re.sub(r"\A[0-9]+", lambda number: column_name(number[0]), name)


def _mapping(options: Options) -> Mapping:
    named = {name: _column(getattr(options, name), options) for name in vars(Mapping())}
    if options.no_header and column_name(1) not in named.values():
        named["input"] = named["input"] or column_name(1)
    return Mapping(**named)


def _selection(options: Options) -> Selection:
    where: dict[str, list[str]] = {}
    for condition in options.where:
        path, equals, value = condition.partition("=")
        if not (path.strip() and equals) or path.endswith(("!", "<", ">")):
            raise InputError(f"--where: {quoted(condition)} is not PATH=VALUE, as in rating=bad.")
        where.setdefault(_column(path, options), []).append(nfc(value).strip())
    if options.sample is not None and options.sample < 1:
        raise InputError(f"--sample: {options.sample} is too few. Give a number from 1 up.")
    if options.seed is not None and not options.sample:
        log.warning("--seed has no effect without --sample.")
    return Selection(where, options.sample or 0, options.seed or 0, options.keep_duplicates)
