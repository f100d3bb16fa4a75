"""The sheet as it was at a commit."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from evalsheet import git
from evalsheet.errors import Problems
from evalsheet.settings import Settings
from evalsheet.sheets.attachments import read_attachment
from evalsheet.sheets.cases import REQUIRED, CaseReader, require_columns
from evalsheet.sheets.request_columns import FileReader
from evalsheet.sheets.table import read_table
from evalsheet.text import as_name, nfc
from evalsheet.types import Attachment, Case, Check


def _canonical(typed: Check) -> Check:
    """As `read_check` gives it, but without running that commit's assertions.py."""
    kind = as_name(typed.kind)
    is_schema = kind.endswith("json_schema")
    return Check(kind, typed.expected if is_schema else nfc(typed.expected), nfc(typed.field))


def _files_at(folder: Path, commit: str, place: str, scratch: str) -> FileReader:
    @cache
    def changed() -> list[str]:
        options = ("--name-only", "--relative", "--no-renames", "-z")
        return (git.git(folder, "diff", *options, commit, "--") or "").split("\0")

    @cache
    def read(name: str) -> Attachment:
        if (place == "." and name not in changed()) or name.startswith(("/", "..")):
            return read_attachment(folder, name)
        if (content := git.checked_out(folder, commit, f"{place}/{name}")) is None:
            return read_attachment(folder, name)
        (copy := Path(scratch, f"file{Path(name).suffix}")).write_bytes(content)
        return replace(read_attachment(copy.parent, copy.name), name=name)

    return read


def cases_at(folder: Path, commit: str, settings: Settings, place: str = ".") -> Sequence[Case]:
    """Empty if that commit has no sheet. Raises InputError if its sheet cannot be read."""
    for name in [settings.tests] if settings.tests else ["tests.csv", "tests.xlsx"]:
        if (content := git.checked_out(folder, commit, f"{place}/{name}")) is None:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            (copy := Path(scratch, Path(name).name)).write_bytes(content)
            require_columns(table := read_table(copy, REQUIRED, settings.encoding))
            Problems(table.problems).raise_if_any()
            return CaseReader(table, _canonical, _files_at(folder, commit, place, scratch)).read()
    return ()
