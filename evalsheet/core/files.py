"""Reading users' text files, and writing ours whole or not at all."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from evalsheet.errors import InputError, NoVerdict


def shown(path: Path) -> str:
    """The path as the user would type it from the current folder."""
    try:
        return path.resolve().relative_to(Path.cwd().resolve()).as_posix()
    except ValueError:
        return str(path)


def read_text(path: Path) -> str:
    """A UTF-8 file's text, with any BOM dropped and line ends as LF. Raises InputError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{shown(path)} is not UTF-8 text. Save it again as UTF-8.") from None
    except OSError as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, error: OSError) -> InputError:
    """The error to raise for a file that cannot be read."""
    return InputError(f"Cannot read {shown(path)}: {error.strerror}. Check the path.")


@contextmanager
def replacing(path: Path, encoding: str = "utf-8") -> Iterator[IO[str]]:
    """A file that takes the place of `path` only once it is complete. It keeps its permissions."""
    target = path.resolve()  # so that a symbolic link stays one
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding=encoding, newline="") as file:
            yield file
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise NoVerdict(
            f"Cannot write {shown(path)}: {error.strerror}. Close any program that has it open, "
            "or make room on the disk, then run the same command again."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str | Iterable[str]) -> None:
    """Writes UTF-8, whole or not at all."""
    with replacing(path) as file:
        file.writelines([text] if isinstance(text, str) else text)


def write_bytes(path: Path, content: bytes) -> None:
    """Writes bytes, whole or not at all."""
    with replacing(path, "latin-1") as file:  # which maps each byte to itself
        file.write(content.decode("latin-1"))


def can_write_in(folder: Path) -> bool:
    """Whether files can be made in the folder, which need not exist yet."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def state_folder(folder: Path) -> Path:
    """A suite's untracked folder. It ignores itself, so no .gitignore needs editing."""
    state = folder / ".evalsheet"
    with suppress(OSError):  # each user of the folder says what its absence costs
        state.mkdir(exist_ok=True)
        if not (ignore := state / ".gitignore").exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    return state


def require_format(found: object, newest: int, name: str) -> None:
    """Raises InputError unless a stored file's format number is one that this release reads."""
    if type(found) is not int or found < 1:
        raise InputError(f"{name} has no format number. Restore it from git.")
    if found > newest:
        raise InputError(f"{name} has format {found}, from a later release. Upgrade evalsheet.")
