"""Whether a branch changes anything that a suite reads. When in doubt, it does."""

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from evalsheet.core import git
from evalsheet.core.files import read_text
from evalsheet.core.records import Json
from evalsheet.core.snapshots import PLUG_IN
from evalsheet.core.text import listed
from evalsheet.errors import InputError, Problems
from evalsheet.gate.own_rules import SCRIPT, has_own_rules
from evalsheet.models.providers import RECORDINGS, Spec, parse_spec
from evalsheet.runs import fingerprints, watching
from evalsheet.runs.fingerprints import function_and_roots
from evalsheet.runs.inputs import DEFAULT_PROMPT, Inputs, load_inputs
from evalsheet.settings import FILE, merge, read_keys
from evalsheet.store.baseline import FILE as BASELINE
from evalsheet.store.baseline import read_baseline
from evalsheet.store.outputs import kind_of
from evalsheet.store.results import read_run
from evalsheet.store.revision import Revision
from evalsheet.usercode import environment
from evalsheet.usercode.sources import covered_files, imported_names, local_modules

# Modules that reach no file, process or network, unless through one of the names below.
_SELF_CONTAINED = {
    *("__future__", "abc", "base64", "bisect", "calendar", "collections", "contextlib", "copy"),
    *("csv", "dataclasses", "datetime", "decimal", "difflib", "enum", "evalsheet", "fractions"),
    *("functools", "hashlib", "heapq", "html", "itertools", "json", "math", "operator", "pathlib"),
    *("random", "re", "statistics", "string", "textwrap", "time", "typing", "unicodedata", "uuid"),
}
_LISTS_FILES = "r?i?glob|iterdir|listdir|scandir|f?walk"
_REACHES_OUT = re.compile(
    rf"\b(?:{_LISTS_FILES}|open|read_\w+|readlink|exists|is_file|is_dir|l?stat|exec|eval|getattr"
    r"|__import__|__builtins__)\b"
)
_ABOUT_THE_PROJECT = re.compile(
    r"\.github/.*|(?:README|LICEN[CS]E|CHANGELOG|CONTRIBUTING|CODE_OF_CONDUCT|SECURITY)(?:\.\w+)?"
)
SCRIPTS = ("runner.py", "assertions.py", "regress.py")
_SIGNS_OF_A_SUITE = ("tests.csv", "tests.xlsx", FILE)
_ALWAYS = (*_SIGNS_OF_A_SUITE, BASELINE, RECORDINGS, *SCRIPTS, ".gitattributes")
_CI_FILE = re.compile(r"\.github/workflows/.*|\.gitlab-ci\.yml")
_ACTIONS_VERSION = re.compile(r"(?m)^([ -]*uses: *[\w./-]+)@.*")


def _identifiers(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.alias):
            yield node.name


class Code:
    """A Python file, with the local modules that it imports. The code is read, never run."""

    def __init__(self, start: Path, roots: Sequence[Path]) -> None:
        self.files = covered_files(start, roots)
        trees = [ast.parse(path.read_bytes()) for path in self.files]
        imports = [each for tree in trees for each in imported_names(tree)]
        self._modules = {part for name, _ in imports for part in name.split(".")}
        local = {p.stem for p in self.files} | {p.parent.name for p in self.files}
        packages = {name.partition(".")[0] for name, dots in imports if not dots}
        names = " ".join(name for tree in trees for name in _identifiers(tree))
        self.is_self_contained = not (
            packages - _SELF_CONTAINED - local or _REACHES_OUT.search(names)
        )
        sources = (path.read_bytes() for path in local_modules([start], roots))
        self._text = b"\n".join(sources).decode(errors="replace")

    def may_read(self, name: str) -> bool:
        """Whether the code could read this path of the repository, which may have been deleted."""
        path = PurePosixPath(name)
        if self.is_self_contained:
            module = path.parent.name if path.stem == "__init__" else path.stem
            return path.suffix == ".py" and module in self._modules
        # It could read any data file, and any lock file could change the packages that it runs on.
        if not _ABOUT_THE_PROJECT.fullmatch(name):
            return True
        clues = [path.parts[0].removesuffix(path.suffix), *filter(None, [path.suffix])]
        return bool(re.search("|".join([_LISTS_FILES, *map(re.escape, clues)]), self._text))


def _named_files(inputs: Inputs, keys: Json, specs: Sequence[Spec]) -> Iterator[str]:
    """The files that the suite names. Any setting or eval_ cell counts, so that none is missed."""
    yield from (*_ALWAYS, *inputs.grader.registry.schemas)
    yield from (f"prompts/judge_{name}.txt" for name in inputs.judge.prompts)
    yield (prompt := inputs.settings.prompt or DEFAULT_PROMPT)
    for name, file in ((prompt, inputs.prompt), (inputs.settings.system, inputs.system)):
        yield from (str(Path(name).parent / other) for other in file.includes)
    yield from (spec.target for spec in specs if spec.provider.kind == "replay")
    yield from (value for value in keys.values() if isinstance(value, str))
    for case in inputs.cases:
        for column, text in case.cells.items():
            if column.startswith("eval_"):
                yield from (part.strip() for part in re.split(r"[|\n]", text))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(str(path).replace("\0", "")))


def _changes_evalsheet(root: Path, commit: str, name: str) -> bool:
    """Whether this changes a copy of evalsheet, or a job that runs it beyond actions' versions."""
    if not _CI_FILE.fullmatch(name):
        return any(re.match(r"evalsheet(?:$|-\d)", part) for part in name.split("/"))
    now = read_text(root / name) if (root / name).is_file() else ""
    old, new = (
        _ACTIONS_VERSION.sub(r"\1", t) for t in (git.read_at(root, commit, name) or "", now)
    )
    return old != new and "evalsheet" in old + new


def _read_last_time(folder: Path, out: str) -> Iterator[Path]:
    with suppress(InputError):
        stored = read_run(folder / out).summary["fingerprints"]
        yield from (_real(folder / name) for name in watching.data_files(stored))


def _why(folder: Path, ref: str) -> str:
    commit, root = git.resolve_commit(folder, ref), git.top(folder)
    keys, problems, baseline = read_keys(folder), Problems(), read_baseline(folder)
    with environment.of_suite(folder):
        inputs = load_inputs(folder, settings := merge(keys, {}), problems)
    problems.raise_if_any()
    judged_live = baseline and not baseline.judge_replayed and baseline.grading.get("judge")
    named = (settings.model, settings.judge or judged_live, settings.embedder)
    specs = [parse_spec(spec) for spec in named if spec]
    if any(spec.provider.is_opaque for spec in specs[1:]):
        return "git cannot see what is behind the judge's URL or command"
    if settings.replay or not any(spec.provider.makes_calls for spec in specs):
        return "it makes no calls"
    plug_ins = fingerprints.of_plug_ins(inputs)
    then = Revision(folder, commit).baseline
    stored = then.grading if then else {}
    if plug_ins != {part: was for part, was in stored.items() if was and part.startswith(PLUG_IN)}:
        return "a plug-in is not the one that made the baseline"
    functions = (spec.target for spec in specs if spec.provider.kind == "function")
    code = [Code(*function_and_roots(folder, target)) for target in functions]
    if (folder / "assertions.py").exists():
        code.append(Code(folder / "assertions.py", [folder]))
    if has_own_rules(folder):
        code.append(Code(folder / SCRIPT, [folder]))
    read = {_real(folder / name) for name in set(_named_files(inputs, keys, specs))}
    read.update(*(each.files for each in code), _read_last_time(folder, settings.out))
    everything = watching.watches_everything(settings)
    read.update(() if everything else watching.watched_paths(inputs))
    changed = [
        name
        for name in git.changed_files(root, commit)
        # A submodule or a link to a folder stands for all that is in it.
        if any(path.is_relative_to(_real(root / name)) for path in (*read, folder / ".env"))
        or any(each.may_read(name) for each in code)
        or watching.may_match(folder, settings.watch or (), root / name)
        or (everything and not kind_of(root / name))
        or _changes_evalsheet(root, commit, name)
    ]
    if changed:
        return f"{listed(changed)} changed since {ref}"
    tracked = {root / name for name in git.tracked_files(root)}
    unseen = sorted(os.path.relpath(p, folder) for p in read - tracked if os.path.isfile(p))
    return f"git does not track {listed(unseen)}" if unseen else ""


def why_run(folder: Path, ref: str) -> str:
    """Why the suite has to run, or blank if it would be run and gated exactly as at `ref`."""
    try:
        return _why(folder.resolve(), ref)
    except InputError:  # the run or the gate will say what is wrong
        return f"it cannot be compared with {ref}"


def is_suite(folder: Path) -> bool:
    """Whether the folder has a sheet or an evalsheet.toml."""
    return any(os.path.exists(folder / name) for name in _SIGNS_OF_A_SUITE)


def moved_to(folder: Path, ref: str) -> Path | None:
    """Where the suite that was in `folder` at `ref` is now, if it has left."""
    if is_suite(folder := folder.resolve()):
        return None
    root = git.top(next(path for path in (folder, *folder.parents) if path.is_dir()))
    renames = git.renames(root, git.resolve_commit(root, ref))
    found = (renames.get(folder / name) for name in _SIGNS_OF_A_SUITE)
    return next((path.parent for path in found if path and path.name in _SIGNS_OF_A_SUITE), None)
