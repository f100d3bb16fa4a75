"""The merge that git has stopped in, each side's files, and three-way merges of values."""

import os
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from evalsheet.core import git
from evalsheet.core.files import shown
from evalsheet.errors import InputError, NoVerdict

T = TypeVar("T")
U = TypeVar("U")
K = TypeVar("K", bound=Hashable)
# The ref that marks each operation, and its command. A rebase may also set CHERRY_PICK_HEAD.
_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "REVERT_HEAD": "revert",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REBASE_HEAD": "rebase",
}


class Three(NamedTuple, Generic[T]):
    """One thing in the common ancestor and on each side. In a rebase, "ours" is the upstream."""

    base: T
    ours: T
    theirs: T

    def map(self, function: Callable[[T], U]) -> "Three[U]":
        """The function's result for each of the three."""
        return Three(function(self.base), function(self.ours), function(self.theirs))

    @property
    def clashes(self) -> bool:
        """Whether both sides changed it, and differently."""
        return self.ours != self.theirs and self.base not in (self.ours, self.theirs)

    @property
    def merged(self) -> T:
        """The side that changed. Ours, if both did."""
        return self.theirs if self.ours == self.base else self.ours


def _keeps_order(side: Sequence[K], base: Sequence[K]) -> bool:
    shared = set(side) & set(base)
    return [key for key in side if key in shared] == [key for key in base if key in shared]


def merged_order(keys: Three[list[K]]) -> list[K]:
    """The keys of both sides. A side that was sorted leads; new keys follow their neighbours."""
    base, lead, other = keys
    if _keeps_order(lead, base) and not _keeps_order(other, base):
        lead, other = other, lead
    in_lead, in_other = set(lead), set(other)
    after: dict[K | None, list[K]] = {}
    anchor: K | None = None
    for key in other:
        if key in in_lead:
            anchor = key
        else:
            after.setdefault(anchor, []).append(key)
    order, waiting = [], after.get(None, [])
    for key in lead:
        if key in in_other:  # where both sides added at one place, the lead's come first
            order += waiting
            waiting = after.get(key, [])
        order.append(key)
    return order + waiting


class Conflict:
    """The merge, rebase, revert or cherry-pick that git has stopped in."""

    def __init__(self, folder: Path) -> None:
        self.root = git.top(folder)
        listing = git.git(self.root, "ls-files", "--unmerged", "-z")
        if listing is None:
            raise InputError(f"{shown(folder)} is not in a git repository, so it has no conflict.")
        self.unmerged: dict[Path, dict[int, str]] = {}  # each file's blob at each index stage
        for entry in filter(None, listing.split("\0")):
            facts, name = entry.split("\t", 1)
            _, blob, stage = facts.split()
            self.unmerged.setdefault(self.root / name, {})[int(stage)] = blob
        self._stages = dict(self.unmerged)
        ref = next(
            (ref for ref in _OPERATIONS if self._line("rev-parse", "-q", "--verify", ref)), ""
        )
        self.operation = _OPERATIONS.get(ref, "")  # blank after a squash or `git stash pop`
        self.commits: Three[str] | None = None
        if self.operation == "merge":
            self.commits = Three(self._line("merge-base", "HEAD", ref), "HEAD", ref)
        elif self.operation == "revert":
            self.commits = Three(ref, "HEAD", f"{ref}^")
        elif ref:
            self.commits = Three(f"{ref}^", "HEAD", ref)

    def _line(self, *arguments: str) -> str:
        return (git.git(self.root, *arguments) or "").strip()

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def versions(self, path: Path) -> Three[bytes | None]:
        """The file on each side, as a checkout would write it. None where a side lacks it."""
        name = self._name(path)
        if stages := self._stages.get(path):
            blobs = Three(1, 2, 3).map(stages.get)
            return blobs.map(lambda blob: git.read_blob(self.root, blob, name) if blob else None)
        if self.commits:
            return self.commits.map(
                lambda at: git.read_bytes_at(self.root, at, name) if at else None
            )
        before = git.read_bytes_at(self.root, "HEAD", name)
        return Three(before, before, path.read_bytes() if path.is_file() else None)

    def merges_as_text(self, path: Path) -> bool:
        """Whether git merges the file by lines. If not, it leaves our side, with no markers."""
        driver = self._line("check-attr", "merge", "--", self._name(path)).rpartition(" ")[2]
        return driver in ("unspecified", "set", "text")

    def mark_settled(self, path: Path) -> None:
        """Stages the file."""
        if git.git(self.root, "--literal-pathspecs", "add", "-f", "--", self._name(path)) is None:
            raise NoVerdict(f"git cannot stage {shown(path)}. See what `git add` says about it.")
        self.unmerged.pop(path, None)
