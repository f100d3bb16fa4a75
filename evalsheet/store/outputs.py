"""Every output is written and removed here, so that none replaces a file that is not ours.

A file is known as ours by how it starts, whichever release wrote it.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from evalsheet.core.files import replacing, shown
from evalsheet.errors import InputError

Kind = Literal[
    "results", "checks", "summary", "baseline", "recordings", "calibrations",
    "labels", "review", "reviewed", "page", "markdown", "junit",
]  # fmt: skip
PAGE = "report.html"
_HEAD_BYTES = 4096
_CONFLICT = re.compile(r"(?m)^<{7} .*\n")


# A spreadsheet may have quoted a header's names, or changed its separator.
_ID, _COMMA = '"?id', '"?[,;\t]"?'
_FORMAT = r'\{\s*"format": \d+,\s*'
_STARTS: dict[Kind, str] = {
    "results": _COMMA.join([_ID, "status", "category", "assertion_type", "expected", "actual"]),
    "checks": _COMMA.join([_ID, "assertion_type", "field", "expected", "status", "value"]),
    "summary": _FORMAT + r'"total": \d+,\s*"passed"',
    "baseline": _FORMAT + r'"model": ".*",\s*"(?:served|replayed)"',
    "recordings": _FORMAT + r'"model": ".*", "reply"',
    "calibrations": _FORMAT + '"calibrations"',
    "labels": _COMMA.join([_ID, "input", "output", "rubric", "human"]),
    "review": _COMMA.join([_ID, "input", "actual", "verdict"]),
    "reviewed": _FORMAT + r'"id": ".*", "reviewer"',
    "page": r"\s*<!doctype html>[^\0]*?img-src data:; script-src 'sha256-[^\0]*?<title>.* · ",
    "markdown": "<!-- evalsheet -->",
    "junit": r'<\?xml .*\s*<testsuites .*\s*<testsuite name="evalsheet"',
}


def kind_of(path: Path) -> Kind | None:
    """Which of our outputs the file is. None if it is not ours, or cannot be read."""
    if not os.path.isfile(path):  # opening a pipe would wait for ever
        return None
    with suppress(OSError), path.open("rb") as file:
        head = _CONFLICT.sub("", file.read(_HEAD_BYTES).decode("utf-8", "replace")).lstrip("\ufeff")
        return next((kind for kind, start in _STARTS.items() if re.match(start, head)), None)
    return None


@dataclass(frozen=True)
class Output:
    """A file that a command writes. `fix` tells the user how to choose another."""

    path: Path
    kind: Kind
    fix: str = "Move it away"

    def require_free(self, others: Iterable[Path] = ()) -> None:
        """Raises InputError unless it is absent, empty or ours, and is none of the `others`."""
        path = self.path
        if any(_is_same(path, other) for other in others):
            problem = "is another of this suite's files"
        elif os.path.exists(path) and not path.is_file():
            problem = "is not a file"
        elif os.path.exists(path) and path.stat().st_size and kind_of(path) != self.kind:
            problem = "holds something that evalsheet did not write there"
        else:
            return
        raise InputError(f"{shown(path)} {problem}, and would be overwritten. {self.fix}.")

    @contextmanager
    def writing(self) -> Iterator[IO[str]]:
        """A file that takes this one's place once it is complete."""
        if not self.path.is_dir():  # which no file can replace
            self.require_free()
        with replacing(self.path) as file:
            yield file

    def write(self, text: str | Iterable[str]) -> None:
        """Replaces the file with this text."""
        with self.writing() as file:
            file.writelines([text] if isinstance(text, str) else text)

    def discard(self) -> None:
        """Deletes the file, if it is ours and of this kind."""
        with suppress(OSError):
            if kind_of(self.path) == self.kind:
                self.path.unlink()


class JobSummary(Output):
    """GitHub's summary of a step, to which earlier commands may have written."""

    def require_free(self, others: Iterable[Path] = ()) -> None:
        """Refuses nothing, because `write` keeps what others wrote."""
        return

    def write(self, text: str | Iterable[str]) -> None:
        """Puts the text after what other commands wrote, in place of our earlier verdict."""
        theirs = ""
        with suppress(OSError):
            theirs = self.path.read_text("utf-8", "replace").partition(_STARTS["markdown"])[0]
        super().write([theirs.rstrip() + "\n\n" * bool(theirs.strip()), *text])


def verdict_file(path: Path, kind: Kind) -> Output:
    """The output that --markdown or --junit names."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    is_summary = kind == "markdown" and summary and _is_same(path, Path(summary))
    return (JobSummary if is_summary else Output)(path, kind, f"Name another file with --{kind}")


def in_results(out: Path, name: str, kind: Kind) -> Output:
    """An output in the results folder."""
    return Output(out / name, kind, "Name another folder with --out DIR, or move that file away")


def page_in(out: Path) -> Output:
    """The report.html of a results folder."""
    return in_results(out, PAGE, "page")


def discard_go_page(out: Path) -> None:
    """Deletes a report that says GO, after a gate that did not.

    Any other page may show this very verdict, and stays.
    """
    with suppress(OSError):
        with (out / PAGE).open("rb") as file:
            says_go = b"<title>GO " in file.read(2000)
        if says_go:
            page_in(out).discard()


def _is_same(one: Path, other: Path) -> bool:
    with suppress(OSError, ValueError):
        if os.path.exists(one) or os.path.exists(other):
            return one.samefile(other)
        return os.path.realpath(one) == os.path.realpath(other)
    return False
