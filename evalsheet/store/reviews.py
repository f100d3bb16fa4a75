"""reviewed.jsonl: each mark that `review --apply` has read, and whether it was applied.

It is the base of the merge: it tells a mark that is new from one that the sheet's owner has since
overruled. It also keeps the verdicts, corrections and notes that went into no other file.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from statistics import fmean

from msgspec import Struct, to_builtins
from msgspec.structs import astuple, replace

from evalsheet.core.files import read_text, shown
from evalsheet.core.records import Json
from evalsheet.core.text import json_line
from evalsheet.errors import InputError
from evalsheet.store.shapes import Count, load, shaped

FILE, FORMAT = "reviewed.jsonl", 1


class Reviewed(Struct, omit_defaults=True):
    """One person's mark on one case."""

    id: str
    reviewer: str  # as the file names them, or else the file's own name
    applied: bool
    verdict: str = ""
    check: Count = 0  # its number from 1, if the mark names one
    assertion_type: str = ""
    expected: str = ""
    note: str = ""
    input: str = ""  # only of a case that the mark adds
    file: str = ""  # the name of the file that it came in, if that is not `reviewer`
    marked_at: str = ""  # when the page took it, in UTC
    judged: bool = False
    replaced: Count = 0  # the number of the check that it replaced
    was: str = ""  # that check's assertion_type
    labelled: bool = False  # it wrote a label
    # Fingerprints: of the case and the reply that were marked, and of the case that the mark made.
    case: str = ""
    reply: str = ""
    made: str = ""

    @property
    def who(self) -> str:
        """The reviewer, for a message. A browser's name for them says little without the file's."""
        return f"{self.reviewer} ({self.file})" if self.file else self.reviewer

    @property
    def identity(self) -> tuple[object, ...]:
        """What is the same whenever this mark is read again."""
        return astuple(replace(self, file="", labelled=False, replaced=0, was="", made=""))


def read_reviews(folder: Path) -> list[Reviewed]:
    """The suite's marks, each case's oldest first. Raises InputError if the file is damaged."""
    path, marks = folder / FILE, []
    for number, line in enumerate(read_text(path).split("\n") if path.exists() else (), 1):
        try:
            if line.strip():
                marks.append(shaped(load(line, FORMAT, shown(path)), Reviewed))
        except ValueError:
            raise InputError(
                f"{shown(path)}, line {number}: this is no mark of a review. Delete the line. "
                "After a merge conflict, keep the other lines of both sides."
            ) from None
    return marks


def reviews_text(marks: Iterable[Reviewed]) -> str:
    """The file. It is sorted by case, so that two branches seldom add to the same place."""
    by_case = sorted(marks, key=lambda mark: mark.id)
    return "".join(json_line({"format": FORMAT, **to_builtins(mark)}) + "\n" for mark in by_case)


def agreement_among(marks: Sequence[Reviewed]) -> Json | None:
    """How often two people's latest verdicts on a reply agree. None if no reply has two."""
    verdicts = defaultdict[tuple[str, str, str], dict[str, str]](dict)
    for mark in sorted(marks, key=lambda mark: mark.marked_at):
        if mark.verdict and mark.reply:
            verdicts[mark.id, mark.case, mark.reply][mark.reviewer] = mark.verdict
    if not (shared := [said for said in verdicts.values() if len(said) > 1]):
        return None
    each = (fmean(a == b for a, b in combinations(said.values(), 2)) for said in shared)
    names = sorted({name for said in shared for name in said})
    return {"agreement": fmean(each), "replies": len(shared), "names": names}
