"""Fingerprints of the files that a run really imported or read, which its source does not show.

They stand beside those of `fingerprints.py`, which must stay as they are for stored baselines.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from evalsheet import environment
from evalsheet.imports import Sources
from evalsheet.models.calls import Calls
from evalsheet.models.providers import parse_spec
from evalsheet.sources import covered_files, source_fingerprint
from evalsheet.suite import watching
from evalsheet.suite.fingerprints import function_and_roots
from evalsheet.suite.inputs import Inputs
from evalsheet.types import Fingerprints, Json

_CODE, _DATA = "code:", "file:"  # before a file's name, among the parts of the grading


class Loaded(NamedTuple):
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
    with suppress(OSError):
        return {str(path.resolve()): path.read_bytes()}
    return {}


def of_run(inputs: Inputs, calls: Calls, assertions: Sources, runner: Sources) -> Loaded:
    """`assertions` and `runner` are those two files, if they shaped the results."""
    folder, judge = inputs.folder, parse_spec(inputs.settings.judge)
    models = calls.imported_by("model") | calls.imported_by("judge") | runner
    grading: Sources = {}
    if assertions:
        imported = environment.imported_by(folder) | assertions
        grading |= _not_yet_covered(imported, folder / "assertions.py", [folder])
    if judge.provider.kind == "function":
        imported = calls.imported_by("judge")
        grading |= _not_yet_covered(imported, *function_and_roots(folder, judge.target))
    top = next((p for p in (folder, *folder.parents) if (p / ".git").exists()), folder.anchor)
    outside = {p: s for p, s in (models | grading).items() if not Path(p).is_relative_to(top)}

    def inside(sources: Sources) -> list[tuple[str, bytes]]:
        paths = sources.keys() - outside.keys()
        return sorted((Path(os.path.relpath(p, folder)).as_posix(), sources[p]) for p in paths)

    repository = watching.Repository(folder)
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
    """Those that the model, the judge or a check read, with their fingerprints."""
    return stored.get("read", {}) | _named(stored["grading"], _DATA)


def changed(folder: Path, stored: Fingerprints, local: Json) -> Iterator[str]:
    """The files that are no longer as the run had them. `local` is from its journal."""
    models = stored.get("imported", {}) | local.get("outside", {})
    for files, fingerprint in (
        (models, _of_model),
        (_named(stored["grading"], _CODE), _of_grading),
    ):
        for name, then in files.items():
            if [fingerprint(source) for source in as_read(folder / name).values()] != [then]:
                yield name
    for name, then in (data_files(stored) | local.get("read", {})).items():
        if watching.fingerprint(folder / name) != then:
            yield name
