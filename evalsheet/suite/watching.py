"""The data files that results depend on: those that a suite's code read, and those in `watch`."""

import glob
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from evalsheet import git
from evalsheet.errors import InputError
from evalsheet.imports import Touch, modified_at
from evalsheet.models.providers import parse_spec
from evalsheet.settings import FILE, Settings
from evalsheet.store.outputs import kind_of
from evalsheet.suite.inputs import Inputs
from evalsheet.text import digest, quoted

_NEVER_WATCHED = {".git", ".evalsheet", "__pycache__"}
_CHANGED_MEANWHILE = "changed during the run"  # no file has this fingerprint


def _is_ours(path: Path) -> bool:
    written = path / "summary.json" if path.is_dir() else path
    return bool(_NEVER_WATCHED.intersection(path.parts) or (written.is_file() and kind_of(written)))


def fingerprint(path: Path) -> str:
    """Of a file's content, with any line ends, or of a folder's names. Blank if it has none."""
    with suppress(OSError):
        if path.is_dir():
            names = (p.name for p in path.iterdir() if p.name[0] != "." and not _is_ours(p))
            return digest(sorted(names))
        if path.is_file() and path.stat().st_size:
            hashed = hashlib.sha256()
            with path.open(encoding="latin-1") as file:  # which maps each byte to itself
                while text := file.read(1 << 20):
                    hashed.update(text.encode("latin-1"))
            return hashed.hexdigest()[:32]
    return ""


class Repository:
    """The repository that a suite is in. Without git, it is the suite's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._top = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), None)

    @cached_property
    def unignored(self) -> set[Path]:
        top = self._top
        return {top / name for name in git.unignored_files(top)} if top else set()

    def name(self, path: Path | str) -> str:
        return Path(os.path.relpath(path, self._folder)).as_posix()

    def is_shared(self, name: str) -> bool:
        """Whether every checkout has this file, so that the tracked results may speak of it."""
        path = Path(os.path.normpath(self._folder / name))
        if self._top:
            return path in self.unignored
        return path.is_file() and path.is_relative_to(self._folder) and path.name != ".env"

    def files_read(self, touches: Collection[Touch], code: Collection[str]) -> dict[str, str]:
        """By name, the fingerprint of each file that was read or folder listed, and not written.

        `code` has the imported files, which have fingerprints of their own.
        """
        written = {touch.path for touch in touches if touch.kind == "write"}
        written |= {os.path.dirname(path) for path in written}
        # Python does not see what a database or another process writes.
        has_unseen_writers = any(touch.kind in ("database", "process") for touch in touches)
        first_seen: dict[str, int] = {}
        for kind, path, modified in sorted(touches):
            inside = Path(path).is_relative_to(self._top or self._folder)
            if kind in ("read", "database") and inside and not (path in written or path in code):
                first_seen.setdefault(path, modified)
        found = {}
        for path, modified in sorted(first_seen.items()):
            # A folder's time also moves when evalsheet writes in it.
            has_changed = modified != modified_at(path) and not os.path.isdir(path)
            if not (has_changed and has_unseen_writers) and not _is_ours(Path(path)):
                found[self.name(path)] = (
                    _CHANGED_MEANWHILE if has_changed else fingerprint(Path(path))
                )
        return found


def watches_everything(settings: Settings) -> bool:
    """evalsheet cannot see what a service reads, so without `watch` any file may matter."""
    return settings.watch is None and parse_spec(settings.model).provider.kind == "service"


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    for name in glob.iglob(pattern, root_dir=folder, recursive=True, include_hidden=True):
        path = Path(os.path.normpath(folder / name))
        yield from path.rglob("*") if path.is_dir() else [path]


def may_match(folder: Path, patterns: Iterable[str], path: Path) -> bool:
    """For a file that may have been deleted. It errs on the side of yes."""
    full = (os.path.normpath(Path(glob.escape(str(folder)), pattern)) for pattern in patterns)
    loose = [pattern.replace(f"**{os.sep}", "*") for pattern in full]
    return any(fnmatchcase(str(p), each) for p in (path, *path.parents) for each in loose)


def require_matches(folder: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not (pattern and "\0" not in pattern and any(_matches(folder, pattern))):
            raise InputError(
                f"--watch: {quoted(pattern)} matches no file, so it would watch nothing. "
                "It starts from the suite's folder."
            )


def watched_paths(inputs: Inputs) -> set[Path]:
    """Without evalsheet's own outputs, or the inputs of which only a part shapes the results."""
    folder, patterns = inputs.folder, inputs.settings.watch or ()
    paths = {path for pattern in patterns for path in _matches(folder, pattern)}
    if watches_everything(inputs.settings):
        paths = Repository(folder).unignored
    paths -= {Path(os.path.normpath(inputs.sheet)), folder / FILE, folder / "regress.py"}
    return {path for path in paths if path.is_file() and not _is_ours(path)}


def watched(inputs: Inputs) -> dict[str, str]:
    """By name, the fingerprint of each file that is watched even if no read of it is seen."""
    name = Repository(inputs.folder).name
    return {name(p): found for p in sorted(watched_paths(inputs)) if (found := fingerprint(p))}


def shared_digest(folder: Path, files: dict[str, str]) -> str:
    """One value for the summary, which would otherwise list a whole repository."""
    return digest(sorted((n, files[n]) for n in filter(Repository(folder).is_shared, files)))
