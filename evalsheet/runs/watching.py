"""The files that results depend on: those that a suite's code imported or read, and `watch`'s."""

import glob
import hashlib
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from evalsheet.core import git
from evalsheet.core.records import Fingerprints, Json
from evalsheet.core.text import digest, quoted
from evalsheet.errors import InputError
from evalsheet.models.calls import Calls
from evalsheet.models.providers import parse_spec
from evalsheet.runs.fingerprints import function_and_roots
from evalsheet.runs.inputs import Inputs
from evalsheet.settings import FILE, Settings
from evalsheet.store.outputs import kind_of
from evalsheet.usercode import environment
from evalsheet.usercode.sources import covered_files, source_fingerprint
from evalsheet.usercode.tracing import Sources, Touch, modified_at

_NEVER_WATCHED = {".git", ".evalsheet", "__pycache__"}
_CHANGED_MEANWHILE = "changed during the run"  # no file has this fingerprint

_CODE, _DATA = "code:", "file:"  # before a file's name, among the parts of the grading


def _is_ours(path: Path) -> bool:
    written = path / "summary.json" if path.is_dir() else path
    return bool(_NEVER_WATCHED.intersection(path.parts) or (written.is_file() and kind_of(written)))


def fingerprint(path: Path) -> str:
    """A fingerprint of a file's content, with any line ends, or of a folder's names.

    Blank if it has none.
    """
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
        self._top = git.enclosing(folder)

    @cached_property
    def unignored(self) -> set[Path]:
        """The files that git holds or would hold."""
        top = self._top
        return {top / name for name in git.unignored_files(top)} if top else set()

    def name(self, path: Path | str) -> str:
        """A path as results name it: from the suite's folder, with slashes."""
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
    """Whether every file is watched, as for a command or service with no `watch`."""
    return settings.watch is None and parse_spec(settings.model).provider.is_opaque


def _matches(folder: Path, pattern: str) -> Iterator[Path]:
    for name in glob.iglob(pattern, root_dir=folder, recursive=True, include_hidden=True):
        path = Path(os.path.normpath(folder / name))
        yield from path.rglob("*") if path.is_dir() else [path]


def may_match(folder: Path, patterns: Iterable[str], path: Path) -> bool:
    """Whether a file, which may be deleted by now, matches a pattern.

    It errs on the side of yes.
    """
    full = (os.path.normpath(Path(glob.escape(str(folder)), pattern)) for pattern in patterns)
    loose = [pattern.replace(f"**{os.sep}", "*") for pattern in full]
    return any(fnmatchcase(str(p), each) for p in (path, *path.parents) for each in loose)


def require_matches(folder: Path, patterns: Iterable[str]) -> None:
    """Raises InputError for a `watch` pattern that matches no file."""
    for pattern in patterns:
        if not (pattern and "\0" not in pattern and any(_matches(folder, pattern))):
            raise InputError(
                f"--watch: {quoted(pattern)} matches no file, so it would watch nothing. "
                "It starts from the suite's folder."
            )


def watched_paths(inputs: Inputs) -> set[Path]:
    """The files that `watch` covers.

    Without evalsheet's own outputs, or the inputs of which only a part shapes the results.
    """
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
    """One fingerprint for those of these files that every checkout has."""
    return digest(sorted((n, files[n]) for n in filter(Repository(folder).is_shared, files)))


# Fingerprints of the files that a run really imported or read, which its source does not show. They
# stand beside those of `fingerprints.py`, which must stay as they are for stored baselines.


class Loaded(NamedTuple):
    """Fingerprints of the files that a run imported or read, each by name."""

    models: dict[str, str]  # a change makes the results stale
    grading: dict[str, str]  # and is also a change of grading
    outside: dict[str, str]  # not in the repository, so only this checkout knows of them
    read: dict[str, str]  # the data files of `models`
    ignored: dict[str, str]  # data files and folders that git does not hold, known only here too


def _reads_docstrings(source: bytes) -> bool:
    return b"__doc__" in source or b"getdoc" in source


def _of_model(source: bytes) -> str:
    """Docstrings count, since frameworks make prompts and tool descriptions of them."""
    return source_fingerprint(source, docstrings=True)


def _of_grading(source: bytes) -> str:
    return source_fingerprint(source, docstrings=_reads_docstrings(source))


def _not_yet_covered(sources: Sources, start: Path, roots: list[Path]) -> Sources:
    covered = covered_files(start, roots) if len(sources) > 1 else {start.resolve()}
    return {p: s for p, s in sources.items() if Path(p) not in covered or _reads_docstrings(s)}


def as_read(path: Path) -> Sources:
    """A file's bytes under its full path, or nothing if it cannot be read."""
    with suppress(OSError):
        return {str(path.resolve()): path.read_bytes()}
    return {}


def files_of_run(inputs: Inputs, calls: Calls, assertions: Sources, runner: Sources) -> Loaded:
    """The files that the run's code imported or read.

    `assertions` and `runner` are those two files, if they shaped the results.
    """
    folder, judge = inputs.folder, parse_spec(inputs.settings.judge)
    models = calls.imported_by("model") | calls.imported_by("judge") | runner
    grading: Sources = {}
    if assertions:
        imported = environment.imported_by(folder) | assertions
        grading |= _not_yet_covered(imported, folder / "assertions.py", [folder])
    if judge.provider.kind == "function":
        imported = calls.imported_by("judge")
        grading |= _not_yet_covered(imported, *function_and_roots(folder, judge.target))
    top = git.enclosing(folder) or folder.anchor
    outside = {p: s for p, s in (models | grading).items() if not Path(p).is_relative_to(top)}

    def inside(sources: Sources) -> list[tuple[str, bytes]]:
        paths = sources.keys() - outside.keys()
        return sorted((Path(os.path.relpath(p, folder)).as_posix(), sources[p]) for p in paths)

    repository = Repository(folder)
    code = {*models, *assertions, *environment.imported_by(folder)}
    by_graders = calls.touched_by("judge") | (inputs.grader.registry.touches or set())
    asked, graded = (
        repository.files_read(t, code) for t in (calls.touched_by("model"), by_graders)
    )
    return Loaded(
        {name: _of_model(source) for name, source in inside(models)},
        {_CODE + name: _of_grading(source) for name, source in inside(grading)}
        | {_DATA + name: graded[name] for name in filter(repository.is_shared, graded)},
        {path: _of_model(source) for path, source in outside.items()},
        {name: asked[name] for name in filter(repository.is_shared, asked)},
        {name: found for name, found in (asked | graded).items() if not repository.is_shared(name)},
    )


def _named(grading: Mapping[str, str], prefix: str) -> dict[str, str]:
    return {
        part.removeprefix(prefix): then for part, then in grading.items() if part.startswith(prefix)
    }


def data_files(stored: Fingerprints) -> dict[str, str]:
    """The files that the model, the judge or a check read, with their fingerprints."""
    return stored.get("read", {}) | _named(stored["grading"], _DATA)


def changed_files(folder: Path, stored: Fingerprints, local: Json) -> Iterator[str]:
    """The files that are no longer as the run had them. `local` is from its journal."""
    models = stored.get("imported", {}) | local.get("outside", {})
    for files, of_source in (
        (models, _of_model),
        (_named(stored["grading"], _CODE), _of_grading),
    ):
        for name, then in files.items():
            if [of_source(source) for source in as_read(folder / name).values()] != [then]:
                yield name
    for name, then in (data_files(stored) | local.get("read", {})).items():
        if fingerprint(folder / name) != then:
            yield name
