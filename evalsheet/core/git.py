"""Reading a suite's files as they were at a commit."""

import os
import re
import subprocess
from pathlib import Path

from evalsheet.core.files import shown
from evalsheet.core.text import lf
from evalsheet.errors import InputError

# These hold only in the folder that git starts a hook in. From any other they name the wrong tree.
_SET_FOR_HOOKS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_PREFIX")


def _output(folder: Path, *arguments: str, stdin: bytes = b"", **variables: str) -> bytes | None:
    inherited = {name: value for name, value in os.environ.items() if name not in _SET_FOR_HOOKS}
    command, env = ["git", *arguments], inherited | variables
    try:
        done = subprocess.run(
            command, cwd=folder, env=env, input=stdin, capture_output=True, check=False
        )
    except FileNotFoundError:
        raise InputError("This needs git, which is not on the PATH. Install it.") from None
    return None if done.returncode else done.stdout


def _text(output: bytes | None) -> str | None:
    return None if output is None else lf(output.decode("utf-8-sig", errors="replace"))


def git(folder: Path, *arguments: str) -> str | None:
    """What the command printed, or None if it failed."""
    return _text(_output(folder, *arguments))


def is_shallow(folder: Path) -> bool | None:
    """Whether the clone lacks part of its history. None outside a repository."""
    said = git(folder, "rev-parse", "--is-shallow-repository")
    return None if said is None else said.strip() == "true"


def resolve_commit(folder: Path, ref: str) -> str:
    """The id of the commit that `ref` names. Raises InputError, with the likely cause."""
    found = git(folder, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    if found:
        return found.strip()
    shallow = is_shallow(folder)
    if shallow is None:
        raise InputError(
            f"{shown(folder)} is not in a git repository that git will open, so it has no commit "
            f"{ref}. See what `git status` says there."
        )
    if shallow:
        raise InputError(
            f"This shallow clone does not have {ref}. Fetch the history: `git fetch --unshallow "
            "origin '+refs/heads/*:refs/remotes/origin/*'`, or set `fetch-depth: 0` on "
            "actions/checkout (GitLab: `GIT_DEPTH: 0`)."
        )
    raise InputError(f"git knows no commit {ref}. Check the name, or run `git fetch` first.")


def enclosing(folder: Path) -> Path | None:
    """The root of the repository that the folder is in, if any. It does not need git."""
    return next((p for p in (folder, *folder.parents) if (p / ".git").exists()), None)


def top(folder: Path) -> Path:
    """The root of the repository, or the folder itself outside one."""
    return (folder / (git(folder, "rev-parse", "--show-cdup") or "").strip()).resolve()


def check_out(root: Path, commit: str, target: Path) -> None:
    """Copies a commit's files to a new folder, and leaves the repository and its index alone."""
    index = str(target.with_name("index"))
    for step in (("read-tree", commit), ("checkout-index", "--all", f"--prefix={target}/")):
        if _output(root, *step, GIT_INDEX_FILE=index) is None:
            raise InputError(f"git cannot check out commit {commit[:8]}.")


def renames(root: Path, commit: str) -> dict[Path, Path]:
    """Each file that has moved since that commit, and where it is now."""
    options = ("--find-renames=30%", "--diff-filter=R", "--name-status", "-z")
    fields = (git(root, "diff", *options, commit, "--") or "").split("\0")
    return {root / old: root / new for old, new in zip(fields[1::3], fields[2::3], strict=True)}


def moved_from(folder: Path, commit: str, name: str) -> str | None:
    """The folder, relative to this one, that had this file at that commit and has lost it."""
    for old, new in renames(top(folder), commit).items():
        if new == folder / name and old.name == name:
            return Path(os.path.relpath(old.parent, folder)).as_posix()
    return None


def _names(root: Path, command: str, *arguments: str) -> list[str]:
    if (output := _output(root, command, "-z", *arguments)) is None:
        raise InputError(f"`git {command}` failed in {shown(root)}.")
    return [os.fsdecode(name) for name in output.split(b"\0") if name]


def changed_files(root: Path, commit: str) -> list[str]:
    """What differs between that commit and the working tree, with both names of a moved file."""
    options = ("--name-only", "--no-renames", "--ignore-submodules=none")
    untracked = _names(root, "ls-files", "--others", "--exclude-standard")
    return _names(root, "diff", *options, commit, "--") + untracked


def tracked_files(root: Path) -> list[str]:
    """The files that git tracks, in submodules too."""
    return _names(root, "ls-files", "--recurse-submodules")


def unignored_files(root: Path) -> list[str]:
    """The files that git tracks or would add."""
    return tracked_files(root) + _names(root, "ls-files", "--others", "--exclude-standard")


def is_behind(folder: Path, commit: str) -> bool:
    """Whether that commit has history that HEAD lacks."""
    return bool(git(folder, "rev-list", "--max-count=1", f"HEAD..{commit}"))


def _look_up(folder: Path, commit: str, path: str, batch: str) -> tuple[str, bytes]:
    """A file's blob, following links in the repository, or blank. `--batch` adds the content."""
    name = os.fsencode(f"{commit}:./{path}\n")
    output = _output(folder, "cat-file", batch, "--follow-symlinks", stdin=name) or b""
    header, _, content = output.partition(b"\n")
    found = re.fullmatch(rb"([0-9a-f]+) blob (\d+)", header)
    return (found[1].decode(), content[: int(found[2])]) if found else ("", b"")


def read_bytes_at(folder: Path, commit: str, path: str) -> bytes | None:
    """The content of `path`, relative to `folder`, or None if that commit does not have it."""
    blob, found = _look_up(folder, commit, path, "--batch")
    content = found if blob else _output(folder, "cat-file", "blob", f"{commit}:./{path}")
    if content is None and git(folder, "ls-tree", commit, "--", path):  # unreadable is not absent
        raise InputError(
            f"git cannot read {path} at commit {commit[:8]}. If this is a partial clone, clone "
            "again without --filter."
        )
    return content


def read_at(folder: Path, commit: str, path: str) -> str | None:
    """As `read_bytes_at`, but as text with LF line ends."""
    return _text(read_bytes_at(folder, commit, path))


def read_blob(root: Path, blob: str, path: str) -> bytes:
    """A blob as a checkout would write it at `path`: with its line ends and LFS content."""
    content = _output(root, "cat-file", "--filters", f"--path={path}", blob)
    if content is None:
        raise InputError(f"git cannot read a version of {path}.")
    return content


def checked_out(folder: Path, commit: str, path: str) -> bytes | None:
    """A file of that commit as a checkout would write it, or None if it has no such file."""
    blob, _ = _look_up(folder, commit, path, "--batch-check")
    if not blob:
        return read_bytes_at(folder, commit, path)  # which tells absent from unreadable
    in_repository = os.path.relpath(folder / path, root := top(folder))
    return read_blob(root, blob, Path(in_repository).as_posix())
