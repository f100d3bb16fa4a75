"""From a source's records to the rows of a sheet, with a list of all that did not carry over."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from evalsheet.errors import InputError
from evalsheet.importing.promptfoo import CannotCarry, checks_of
from evalsheet.importing.sources import Record, Source
from evalsheet.sheets.cases import BadCheck, CheckReader, is_reserved, near_miss
from evalsheet.text import as_name, digest, lf, listed, nfc, quoted, suggest
from evalsheet.types import Check

# The header that shows a promptfoo CSV, or a data set that needs no flags.
USUAL_COLUMNS = ("input", "expected", "__expected", *(f"__expected{n}" for n in range(1, 10)))
_OF_PLAIN_TEXT = ("exact_match", "contains", "label")
_ONLY_NOTES = ("__description", "__metadata")  # promptfoo's other settings change its results


@dataclass(frozen=True)
class Mapping:
    """The source's column for each of ours. Blank where the user named none."""

    id: str = ""
    input: str = ""
    expected: str = ""
    category: str = ""


@dataclass(frozen=True)
class Loss:
    place: str
    column: str
    value: str
    why: str

    def __str__(self) -> str:
        value = f" {quoted(self.value, 50)}:" if self.value else ""
        return f"{self.place}, column {self.column}:{value} {self.why}"


@dataclass
class _Draft:
    record: Record
    checks: list[Check] = field(default_factory=list)
    lost: list[Loss] = field(default_factory=list)
    skip: str = ""

    def lose(self, column: str, why: str) -> None:
        self.lost.append(Loss(self.record.place, column, self.record.cells[column], why))


@dataclass(frozen=True)
class Converted:
    rows: list[list[str]]  # the header first
    skipped: int
    renamed: dict[str, str]
    lost: list[Loss]


def _completed(source: Source, given: Mapping, assertions: Sequence[str]) -> Mapping:
    columns = source.columns

    def present(*names: str) -> str:
        return next((name for name in names if name in columns), "")

    variables = [column for column in columns if assertions and not column.startswith("__")]
    longest = sorted(variables, key=lambda c: (-sum(len(r.cells[c]) for r in source.records), c))
    mapping = Mapping(
        given.id,
        given.input or present("input", *longest),
        given.expected or ("" if assertions else present("expected")),
        given.category or present("category", "__metadata:category"),
    )
    has = f" It has: {listed(columns)}."
    problems = [
        f"--{flag}: {source.name} has no column {name}.{suggest(name, columns) or has}"
        for flag, name in vars(mapping).items()
        if name and name not in columns
    ]
    if not mapping.input:
        problems.append(f"Name the column of {source.name} to ask with --input COLUMN.{has}")
    if not (mapping.expected or assertions):
        problems.append(f"Name the column of right answers with --expected COLUMN.{has}")
    if problems:
        raise InputError(*problems)
    return mapping


def _kept_names(columns: Sequence[str]) -> dict[str, str]:
    """A column whose name means something in a sheet becomes a note, so as not to change a test."""
    names: dict[str, str] = {}
    for column in columns:
        name = re.sub(r"""[\s!-/:-@\[-^`{-~]+""", "_", column).strip("_") or "unnamed"
        if column == "__provideroutput":
            name = "fake_reply"
        elif is_reserved(name) or near_miss(name) or column.startswith(("__", "eval_")):
            name = "note_" + name
        while name != column and (name in columns or name in names.values()):
            name = "note_" + name
        names[column] = name
    return names


def _draft(
    record: Record, mapping: Mapping, assertions: Sequence[str], kind: str, read_check: CheckReader
) -> _Draft:
    draft, cells = _Draft(record), record.cells
    kind = as_name(cells.get("assertion_type", "")) or kind
    for column in dict.fromkeys(filter(None, (mapping.expected, *assertions))):
        if not (text := lf(cells[column]).strip()):
            continue
        if column in record.nested and kind.startswith(_OF_PLAIN_TEXT):
            draft.lose(column, f"it is JSON; name one part ({column}.0) or --assertion-type json")
            continue
        try:
            typed = checks_of(text, cells) if column in assertions else [Check(kind, text)]
            draft.checks += [read_check(check) for check in typed]
        except (CannotCarry, BadCheck) as error:
            draft.lose(column, str(error).rstrip("."))
    for column, text in cells.items() if assertions else ():
        if not column.startswith("__") and text.startswith(("file://", "package:")):
            draft.lose(column, "it names a file or code; paste the text into the cell")
            draft.skip = "its text was not imported"
    if not cells[mapping.input].strip() and not assertions:
        draft.lose(mapping.input, "it is blank, so nothing is asked")
        draft.skip = "it has no input yet"
    if not draft.checks:
        draft.skip = "it has no check yet"
        if not draft.lost:
            draft.lose(mapping.expected or assertions[0], "it is blank, so nothing is checked")
    return draft


def _ids(source: Source, mapping: Mapping, assertions: Sequence[str]) -> list[str]:
    """Of the question and answer alone where that is enough, so that no row number gets in."""
    if mapping.id:
        ids = [nfc(record.cells[mapping.id]).strip() for record in source.records]
        times = Counter(ids)
        if bad := [
            r.place for r, n in zip(source.records, ids, strict=True) if not n or times[n] > 1
        ]:
            raise InputError(
                f"--id: {mapping.id} is blank or repeated in {listed(bad)}. Without --id, "
                "ids are made from the content."
            )
        return ids

    def made_from(record: Record, columns: Sequence[str]) -> str:
        texts = (nfc(lf(record.cells[column])).strip() for column in columns if column)
        return "case-" + digest(sorted(filter(None, texts)))[:10]

    variables = [column for column in source.columns if not column.startswith("__")]
    core = [*variables, *assertions] if assertions else [mapping.input, mapping.expected]
    short = [made_from(record, core) for record in source.records]
    times, seen, ids = Counter(short), Counter[str](), []
    for record, name in zip(source.records, short, strict=True):
        name = made_from(record, source.columns) if times[name] > 1 else name
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}-{seen[name]}")
    return ids


def _unused_settings(kept: dict[str, str]) -> Iterator[Loss]:
    for column, name in kept.items():
        if column.startswith("__") and not column.startswith(_ONLY_NOTES) and name != "fake_reply":
            yield Loss("header", column, "", f"it has no effect here, and is kept as {name}")


def convert(source: Source, given: Mapping, kind: str, read_check: CheckReader) -> Converted:
    """`kind` is the check for a data set's rows that name no assertion_type."""
    if not source.records:
        raise InputError(f"{source.name} has no cases to import.")
    assertions = [column for column in source.columns if column.startswith("__expected")]
    mapping = _completed(source, given, assertions)
    mapped = {*vars(mapping).values(), *assertions, "assertion_type" if mapping.expected else ""}
    kept = _kept_names([column for column in source.columns if column not in mapped])
    drafts = [_draft(record, mapping, assertions, kind, read_check) for record in source.records]

    most = max(len(draft.checks) for draft in drafts)
    rows = []
    for name, draft in zip(_ids(source, mapping, assertions), drafts, strict=True):
        cells = draft.record.cells
        row = {"id": name, "input": cells[mapping.input], "expected": "", "assertion_type": ""}
        row["category"] = cells[mapping.category] if mapping.category else ""
        for number in range(most):
            check = draft.checks[number] if number < len(draft.checks) else Check("", "")
            suffix = f"_{number + 1}" if number else ""
            row |= {"expected" + suffix: check.expected, "assertion_type" + suffix: check.kind}
        row |= {new: cells[old] for old, new in kept.items()}
        row["skip"] = draft.skip
        row["note_not_imported"] = "\n".join(loss.value for loss in draft.lost if loss.value)
        rows.append(row)
    unneeded = {c for c in ("skip", "note_not_imported") if not any(row[c] for row in rows)}
    header = [column for column in rows[0] if column not in unneeded]
    renamed = {old: new for new, old in vars(mapping).items() if old} | kept
    return Converted(
        [header, *([lf(row[column]) for column in header] for row in rows)],
        sum(bool(draft.skip) for draft in drafts),
        {old: new for old, new in renamed.items() if old != new},
        [*_unused_settings(kept), *(loss for draft in drafts for loss in draft.lost)],
    )
