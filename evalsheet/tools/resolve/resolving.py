"""Settles each of a suite's conflicted files in turn, and stages those that it could."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from evalsheet.core import hints
from evalsheet.core.files import shown, state_folder, write_bytes
from evalsheet.core.records import Case, Json
from evalsheet.core.text import lf
from evalsheet.errors import InputError, Problems
from evalsheet.gate.freshness import fresh_inputs
from evalsheet.models.providers import RECORDINGS, parse_spec
from evalsheet.runs.inputs import load_inputs
from evalsheet.settings import FILE, merge, read_keys
from evalsheet.sheet.cases import find_sheet
from evalsheet.sheet.csv_text import MARKER
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.results import SUMMARY, read_run
from evalsheet.tools.resolve.conflict import Conflict, Three
from evalsheet.tools.resolve.sheet import OPENING, Clash, codec_of, merge_sheet, workbook_steps
from evalsheet.tools.resolve.stored import merge_baseline, merge_recordings, merge_results
from evalsheet.usercode import environment


@dataclass
class Resolution:
    """What was settled, and what is left for a person."""

    operation: str  # the git command that is waiting, if one is
    settled: list[Path] = field(default_factory=list)
    cells: list[Clash] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)  # what a person must do before resolve can go on
    unmerged: list[Path] = field(default_factory=list)  # in the whole repository
    stale: bool = False

    def _next(self) -> tuple[str, str]:
        """The words that lead up to the next command, and the command."""
        if self.steps:
            return "Then:", hints.command("resolve")
        if self.stale:
            return "The results are stale. Make them again, and commit them:", hints.command("run")
        if not self.settled:
            return "This suite has no conflict to settle.", ""
        return "Next:", f"git {self.operation} --continue" if self.operation else "git commit"

    def as_json(self) -> Json:
        """What `resolve --json` prints."""
        return {
            "settled": [*map(shown, self.settled)],
            "unmerged": [*map(shown, self.unmerged)],
            "cells": [cell._asdict() for cell in self.cells],
            "notes": [*self.notes, *self.steps],
            "stale": self.stale,
            "next": self._next()[1],
        }

    def lines(self) -> Iterator[str]:
        """What `resolve` prints."""
        if self.settled:
            yield f"Settled and staged: {', '.join(map(shown, self.settled))}."
        yield from (*self.notes, *(f"BOTH CHANGED  {cell}" for cell in self.cells), *self.steps)
        if self.unmerged and not self.steps:
            names = ", ".join(map(shown, self.unmerged))
            yield f"Still in conflict, for you to settle first: {names}."
        yield " ".join(self._next()).strip()


def _lines(content: bytes | None, encoding: str) -> list[str]:
    text = (content or b"").decode(codec_of(content or b"", encoding), "replace")
    return lf(text.removeprefix("\ufeff")).split("\n")


class _Resolver:
    def __init__(self, folder: Path, conflict: Conflict, keys: Json) -> None:
        self._folder, self._conflict, self._keys = folder, conflict, keys
        self._settings = merge(keys, {})
        self.found = Resolution(conflict.operation)

    @contextmanager
    def _or_by_hand(self, path: Path) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            why = error.problems[0].rstrip(".")
            self.found.steps.append(f"Settle {shown(path)} by hand and `git add` it: {why}.")

    def _stage(self, path: Path) -> None:
        self._conflict.mark_settled(path)
        self.found.settled.append(path)

    def _to_merge(self, path: Path, encoding: str = "utf-8") -> Three[bytes | None] | None:
        """The file's versions, or None if a person has settled it. Their edits are never lost."""
        versions = self._conflict.versions(path)
        if versions.ours is None or versions.theirs is None or not path.is_file():
            raise InputError("one side deleted or moved it")
        content = path.read_bytes()
        if content == versions.ours and (
            b"\0" in content or not self._conflict.merges_as_text(path)
        ):
            return versions
        lines = set(_lines(content, encoding))
        new = lines.difference(*(_lines(version, encoding) for version in versions))
        if OPENING in lines:
            return versions
        if not any(MARKER.match(line) for line in new):
            self._stage(path)
            self.found.notes.append(f"{shown(path)} had no markers left, so it was kept as it is.")
            return None
        if any(line and not MARKER.match(line) for line in new):
            raise InputError("it has been edited since the merge, and those edits would be lost")
        return versions

    def _workbook(self, path: Path) -> None:
        versions = self._conflict.versions(path)
        if versions.ours is None or versions.theirs is None:
            raise InputError("one side deleted or moved it")
        write_bytes(copy := state_folder(self._folder) / f"theirs{path.suffix}", versions.theirs)
        steps, self.found.cells = workbook_steps(versions, path)
        self.found.steps += [
            f"{shown(path)} is our workbook, and theirs is in {shown(copy)}. Bring their changes "
            "into ours, save it, and `git add` it:",
            *(f"  {step}" for step in steps),
        ]

    def _sheet(self, path: Path) -> None:
        encoding = self._settings.encoding
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            self._workbook(path)
        elif versions := self._to_merge(path, encoding):
            content, self.found.cells = merge_sheet(versions, path, encoding)
            if OPENING not in _lines(path.read_bytes(), encoding):  # or some may be chosen already
                write_bytes(path, content)
            if self.found.cells:
                self.found.steps.append(
                    f"The rest of {shown(path)} is merged. In a text editor, keep one version of "
                    "each marked row and delete the markers."
                )
            else:
                self._stage(path)

    def _stored(self, path: Path, merged: Callable[[Three[str]], str]) -> None:
        with self._or_by_hand(path):
            if path in self._conflict.unmerged and (versions := self._to_merge(path)):
                text = merged(versions.map(lambda content: "\n".join(_lines(content, "utf-8"))))
                crlf = b"\r\n" in (versions.ours or b"")
                write_bytes(path, (text.replace("\n", "\r\n") if crlf else text).encode())
                self._stage(path)

    def _recordings(self, name: str) -> None:
        path, notes = (self._folder / name).resolve(), self.found.notes
        self._stored(path, lambda texts: merge_recordings(texts, shown(path), notes))

    def _cases(self) -> Sequence[Case]:
        with suppress(InputError), environment.of_suite(self._folder):
            return load_inputs(self._folder, self._settings, Problems()).cases
        return ()

    def _are_stale(self) -> bool:
        out = self._settings.out
        with suppress(InputError):
            fresh_inputs(self._folder, self._keys, out, read_run(self._folder / out))
            return False
        return (self._folder / out / SUMMARY).exists()

    def settle(self) -> None:
        """Settles the sheet and the recordings, and then the baseline and the results."""
        folder, settings, found = self._folder, self._settings, self.found
        sheet = find_sheet(folder, settings.tests).resolve()
        with self._or_by_hand(sheet):
            if sheet in self._conflict.unmerged:
                self._sheet(sheet)
        specs = map(parse_spec, (settings.model, settings.judge))
        for name in {RECORDINGS, *(file for provider, file in specs if provider.kind == "replay")}:
            self._recordings(name)
        if sheet in self._conflict.unmerged:  # the baseline and the results follow what it says
            return
        self._stored(folder / BASELINE, lambda t: merge_baseline(t, self._cases(), found.notes))
        with self._or_by_hand(folder / settings.out):
            for path in merge_results(self._conflict, folder, self._keys):
                self._stage(path)
        found.stale = self._are_stale()


def resolve(folder: Path) -> Resolution:
    """Settles the suite's conflicts, with no calls. It can be run again after a person's edits."""
    if not (folder := folder.resolve()).is_dir():
        raise InputError(f"There is no folder {folder}. Name the suite's folder with --suite DIR.")
    conflict = Conflict(folder)
    if folder / FILE in conflict.unmerged:
        step = f"Settle {shown(folder / FILE)} by hand and `git add` it: it names the other files."
        return Resolution(conflict.operation, steps=[step], unmerged=list(conflict.unmerged))
    resolver = _Resolver(folder, conflict, read_keys(folder))
    if conflict.unmerged or conflict.operation == "merge":
        resolver.settle()
    resolver.found.unmerged = list(conflict.unmerged)
    return resolver.found
