"""A suite as it was at a commit. Its files are read by the same readers as those on disk."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from evalsheet.core import git
from evalsheet.core.records import Attachment, Case, Check, Json, Run
from evalsheet.core.snapshots import Baseline
from evalsheet.core.text import as_name, nfc
from evalsheet.errors import Problems
from evalsheet.settings import FILE, Settings, parse_keys
from evalsheet.sheet.cases import REQUIRED, CaseReader, require_columns
from evalsheet.sheet.request_columns import read_attachment
from evalsheet.sheet.table import read_table
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.baseline import parse_baseline
from evalsheet.store.results import parse_run


def _canonical(typed: Check) -> Check:
    """As `read_check` gives it, but without running that commit's assertions.py."""
    kind = as_name(typed.kind)
    is_schema = kind.endswith("json_schema")
    return Check(kind, typed.expected if is_schema else nfc(typed.expected), nfc(typed.field))


@dataclass(frozen=True)
class Revision:
    """The suite that is now in `folder`, at a commit. `name` is what messages call the commit."""

    folder: Path
    commit: str
    name: str = ""
    place: str = "."  # the suite's folder at that commit, relative to its folder now

    def __str__(self) -> str:
        return self.name or f"commit {self.commit[:8]}"

    def _path(self, name: str) -> str:
        return Path(self.place, name).as_posix()

    def text(self, name: str) -> str | None:
        """One of the suite's text files, or None if the commit lacks it."""
        return git.read_at(self.folder, self.commit, self._path(name))

    def copy_of(self, name: str, into: Path) -> Path | None:
        """Writes one of the suite's files into a folder. None if the commit lacks it."""
        if (content := git.checked_out(self.folder, self.commit, self._path(name))) is None:
            return None
        (copy := into / Path(name).name).write_bytes(content)
        return copy

    @contextmanager
    def checked_out(self) -> Iterator[tuple[Path, tuple[str, str]]]:
        """The suite's folder in a copy of the commit, and the repository's root here and there."""
        with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            top, copy = git.top(self.folder), Path(scratch).resolve() / "tree"
            git.check_out(top, self.commit, copy)
            yield copy / os.path.relpath(self.folder / self.place, top), (str(top), str(copy))

    @cached_property
    def keys(self) -> Json:
        """The keys of its evalsheet.toml."""
        return parse_keys(self.text(FILE) or "", f"{FILE} at {self}")

    @cached_property
    def baseline(self) -> Baseline | None:
        """Its baseline, or None if it has none."""
        text = self.text(BASELINE)
        return None if text is None else parse_baseline(text, f"{BASELINE} at {self}")

    def results(self, out: str, *, verify: bool = False) -> Run | None:
        """Its results in the folder `out`, if any. With `verify`, edited ones are refused."""
        return parse_run(lambda name: self.text(f"{out}/{name}"), str(self), verify=verify)

    def cases(self, settings: Settings) -> Sequence[Case]:
        """The cases of its sheet, if it has one. Raises InputError if that cannot be read."""
        with TemporaryDirectory() as scratch:
            names = [settings.tests] if settings.tests else ["tests.csv", "tests.xlsx"]
            sheet = next(filter(None, (self.copy_of(name, Path(scratch)) for name in names)), None)
            if sheet is None:
                return ()
            require_columns(table := read_table(sheet, REQUIRED, settings.encoding))
            Problems(table.problems).raise_if_any()
            read_file = cache(partial(self._attachment, Path(scratch)))
            return CaseReader(table, _canonical, read_file).read()

    @cached_property
    def _changed(self) -> list[str]:
        options = ("--name-only", "--relative", "--no-renames", "-z")
        return (git.git(self.folder, "diff", *options, self.commit, "--") or "").split("\0")

    def _attachment(self, scratch: Path, name: str) -> Attachment:
        """A file that a case names. If it is unchanged it is read from disk, which is quicker."""
        is_same = self.place == "." and name not in self._changed
        copy = None if is_same or name.startswith(("/", "..")) else self.copy_of(name, scratch)
        if copy is None:
            return read_attachment(self.folder, name)
        return replace(read_attachment(scratch, copy.name), name=name)
