"""The columns that make a request more than one prompt: files, earlier turns and tool results."""

import hashlib
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from evalsheet.core import limits
from evalsheet.core.files import read_text, unreadable
from evalsheet.core.records import (
    AFTER,
    FILES,
    HISTORY,
    OF_REQUESTS,
    TOOL_RESULTS,
    Attachment,
    Case,
    Message,
)
from evalsheet.core.text import json_line, listed, nfc, parse_json, quoted, storable, suggest
from evalsheet.errors import InputError

_TEXT_SUFFIXES = (
    *(".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".log", ".eml", ".srt", ".vtt"),
    *(".csv", ".tsv", ".json", ".jsonl", ".xml", ".html", ".htm", ".yaml", ".yml", ".toml"),
    *(".py", ".js", ".ts", ".java", ".go", ".rs", ".c", ".h", ".cpp", ".sql", ".diff", ".patch"),
)
_BINARY_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf")
# A provider refuses a JPEG that is sent as a PNG, so the first bytes decide, not the name.
_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF.{4}WEBP",
    "application/pdf": rb".{0,1019}%PDF-",
}

_SPEAKER = re.compile(
    r"^[^\S\n]*(user|assistant)[^\S\n]*[:：][^\S\n]*", re.IGNORECASE | re.MULTILINE
)
_OTHER_SPEAKER = re.compile(
    r"(?:^[ \t]*(?:bot|chatbot|agent|ai|model|assist\w*)|\bassistant) ?:",
    re.IGNORECASE | re.MULTILINE,
)
_ROLES: dict[str, Any] = {"developer": "system"} | {r: r for r in ("system", "user", "assistant")}
_EXAMPLE_HISTORY = '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'

_EXAMPLE_RESULTS = '{"get_order": {"status": "sent"}, "search": {"results": ["first", "second"]}}'

FileReader = Callable[[str], Attachment]  # takes a name from the cell, and raises ValueError
Report = Callable[[int, str, str], None]  # takes a row's number, a column and the problem there
T = TypeVar("T")


def read_request_columns(cases: list[Case], read_file: FileReader, report: Report) -> list[Case]:
    """The cases with their files, earlier turns and tool results. A skipped row is not read."""
    cases = [case if case.skip else _with_cells(case, read_file, report) for case in cases]
    cases = _link_turns(cases, report)
    for case in (case for case in cases if case.files):
        if sum(file.size for turn in case.turns for file in turn.files) > limits.FILE_BYTES:
            most = f"{limits.FILE_BYTES / 1e6:g} MB"
            report(case.row, FILES, f"together they are too large: over {most}. Use fewer.")
    return cases


def _with_cells(case: Case, read_file: FileReader, report: Report) -> Case:
    def read(column: str, reader: Callable[[str], T], text: str) -> T | None:
        try:
            return reader(text)
        except ValueError as error:
            report(case.row, column, str(error))
            return None

    cells = {column: case.cells.get(column, "") for column in OF_REQUESTS}
    files = (read(FILES, read_file, name) for name in file_names(cells[FILES]))
    return replace(
        case,
        history=read(HISTORY, read_history, cells[HISTORY]) or (),
        files=tuple(filter(None, files)),
        tool_results=read(TOOL_RESULTS, _read_tool_results, cells[TOOL_RESULTS]),
    )


def _json_cell(cell: str, example: str) -> object:
    """The JSON in a cell. Raises ValueError, with the cause and the fix."""
    try:
        return parse_json(cell)
    except ValueError as error:
        if "“" in cell and '"' not in cell:
            raise ValueError('it has curly quotes. JSON needs straight ones: ".') from None
        raise ValueError(f"it is not JSON ({error}). Write it as {example}.") from None


# eval_files: files beside the sheet that go with a prompt


def read_attachment(folder: Path, name: str) -> Attachment:
    """The file of that name in the suite. Raises ValueError, with the cause and the fix."""
    path, place = _located(folder, name), quoted(name)
    if (suffix := path.suffix.lower()) not in (*_TEXT_SUFFIXES, *_BINARY_SUFFIXES):
        raise ValueError(
            f"{place} is of a type that cannot be sent. Save it as PNG, JPEG, GIF, WebP, PDF, or "
            "as text such as .txt, .md, .csv or .json."
        )
    is_text = suffix in _TEXT_SUFFIXES
    most = limits.FILE_BYTES if is_text or suffix == ".pdf" else limits.IMAGE_BYTES
    if (size := path.stat().st_size) > most:
        raise ValueError(
            f"{place} is too large: {size / 1e6:.1f} MB, where the limit is {most / 1e6:g} MB. "
            "Use a smaller copy."
        )
    try:
        content = _content(path, is_text)
    except InputError as error:
        raise ValueError(str(error)) from None
    if content.startswith(b"version https://git-lfs"):
        raise ValueError(f"{place} is a Git LFS pointer. Run `git lfs pull`.")
    kinds = (kind for kind, start in _SIGNATURES.items() if re.match(start, content, re.DOTALL))
    if not (media_type := "text/plain" if is_text else next(kinds, "")):
        raise ValueError(f"{place} does not hold an image or a PDF. Save it again as one.")
    return Attachment(name, media_type, _digest(content), len(content), str(path))


def found_again(folder: Path, files: Iterable[Attachment]) -> tuple[Attachment, ...]:
    """The files that a stored run names, ready to send. Raises InputError if one has changed."""
    found = []
    for file in dict.fromkeys(files):
        try:
            found.append(read_attachment(folder, file.name))
        except ValueError as error:
            raise InputError(f"The judge must see a file of that run, and {error}") from None
        if found[-1].digest != file.digest:
            raise InputError(
                f"The judge must see {file.name}, which has changed since that run. "
                "Restore it, or run again."
            )
    return tuple(found)


def with_content(file: Attachment) -> Attachment:
    """The file with its bytes. Raises InputError if it changed since the sheet was read."""
    content = _content(Path(file.path), file.is_text)
    if _digest(content) != file.digest:
        raise InputError(f"{file.name} changed during the run. Run again.")
    return replace(file, content=content)


def file_names(cell: str) -> list[str]:
    """The cell's paths, with forward slashes and without the quotes that "Copy as path" adds."""
    typed = (part.strip().strip('"') for part in re.split(r"[|\n]", cell))
    return list(dict.fromkeys(posixpath.normpath(n.replace("\\", "/")) for n in typed if n))


def _located(folder: Path, name: str) -> Path:
    place = quoted(name)
    path, root = Path(os.path.realpath(folder / name)), folder.resolve()
    if PureWindowsPath(name).anchor or not path.is_relative_to(root):
        raise ValueError(
            f"{place} is absolute, or leads outside the suite. Copy the file into the suite's "
            "folder, and give its path from there."
        )
    if any(part.startswith(".") for part in path.relative_to(root).parts):  # such as .env
        raise ValueError(f"{place} is a hidden file, or in a hidden folder. Use a copy of it.")
    if not os.path.isfile(path):
        beside = os.listdir(path.parent) if os.path.isdir(path.parent) else []
        if same := [other for other in beside if nfc(other) == path.name != other]:
            return _located(folder, posixpath.join(posixpath.dirname(name), same[0]))
        hint = suggest(path.name, beside) or " Give its path from the suite's folder."
        raise ValueError(f"there is no file {place}.{hint}")
    return path


def _content(path: Path, is_text: bool) -> bytes:
    """The file's bytes. Text gets LF line ends, so that it is the same file in any checkout."""
    try:
        return read_text(path).encode() if is_text else path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


# eval_after: the row that a row follows


def _link_turns(cases: Sequence[Case], report: Report) -> list[Case]:
    """The same cases, each with the one that it follows. A skipped row may be unfinished."""
    by_id = {case.id: case for case in cases}
    linked = {case.row: case for case in cases if case.skip or not _after(case)}
    for case in cases:
        waiting: dict[int, Case] = {}
        while case.row not in linked:
            if case.row in waiting:
                circle = [turn.id for turn in waiting.values()][[*waiting].index(case.row) :]
                problem = f"{listed(circle)} form a cycle. Clear the cell of the first turn."
                report(case.row, AFTER, problem)
                linked[case.row] = case
            elif (name := _after(case)) not in by_id:
                report(case.row, AFTER, f"no row has the id {quoted(name)}.{suggest(name, by_id)}")
                linked[case.row] = case
            else:
                waiting[case.row], case = case, by_id[name]
        for turn in reversed(waiting.values()):
            if turn.row not in linked:
                earlier = linked[by_id[_after(turn)].row]
                if problem := _problem(turn, earlier):
                    report(turn.row, AFTER, problem)
                linked[turn.row] = turn if problem else replace(turn, follows=earlier)
    return [linked[case.row] for case in cases]


def _after(case: Case) -> str:
    return nfc(case.cells.get(AFTER, "").strip())


def _problem(case: Case, earlier: Case) -> str:
    if case.history:
        return "the row has an eval_history too. Give that to the conversation's first row."
    if earlier.skip:
        return f"{quoted(earlier.id)} is skipped, so it has no reply. Skip this row too."
    if len(earlier.turns) == limits.TURNS:
        return f"the conversation has over {limits.TURNS} turns. Split it."
    return ""


# eval_history: the turns before a case's own


def read_history(cell: str) -> tuple[Message, ...]:
    """The turns in a cell, written as lines or JSON. Raises ValueError, with the cause and fix."""
    if not cell.lstrip().startswith(("[", "{")):
        turns = _from_lines(cell)
    elif isinstance(items := _json_cell(cell, _EXAMPLE_HISTORY), list):
        turns = [_from_json(number, item) for number, item in enumerate(items, 1)]
    else:
        raise ValueError(f"it must be a list of turns, as in {_EXAMPLE_HISTORY}.")
    for number, turn in enumerate(turns, 1):
        if not turn.text.strip():
            raise ValueError(f"turn {number} is empty. Write what was said, or remove it.")
        if turn.role == "system" and number > 1:
            raise ValueError(f"turn {number} is a system message. Only the first can be one.")
    return tuple(turns)


def _from_lines(cell: str) -> list[Message]:
    before, *parts = _SPEAKER.split(cell)
    if before.strip():
        raise ValueError(
            f"{quoted(before.strip(), 40)} belongs to no turn. Start each with User: or Assistant:"
        )
    turns = [
        Message(_ROLES[role.casefold()], text.strip())
        for role, text in zip(parts[::2], parts[1::2], strict=True)
    ]
    # Otherwise a misnamed reply would be sent as part of what the user said.
    for turn, after in zip_longest(turns, turns[1:]):
        unanswered = turn.role == "user" and (after is None or after.role == "user")
        if unanswered and (other := _OTHER_SPEAKER.search(turn.text)):
            raise ValueError(
                f"{quoted(other[0].strip())} is inside the user's turn. Start a reply on a line of "
                "its own, with Assistant:"
            )
    return turns


def _from_json(number: int, item: object) -> Message:
    role, text = (item.get("role"), item.get("content")) if isinstance(item, dict) else ("", "")
    if isinstance(text, list) and all(isinstance(part, dict) and "text" in part for part in text):
        text = "\n".join(str(part["text"]) for part in text)
    has_calls = isinstance(item, dict) and item.get("tool_calls")
    if str(role).lower() not in _ROLES or not isinstance(text, str) or has_calls:
        raise ValueError(
            f"turn {number} must be text from the user or the assistant, as in {_EXAMPLE_HISTORY}."
        )
    return Message(_ROLES[str(role).lower()], storable(text))


# eval_tool_results: what each tool is said to return


def _read_tool_results(cell: str) -> dict[str, str | tuple[str, ...]] | None:
    """Each tool's result, or its results in order. Raises ValueError, with the cause and fix."""
    if not cell.strip():
        return None
    if not isinstance(by_tool := _json_cell(cell, _EXAMPLE_RESULTS), dict):
        raise ValueError(f"it must give each tool's name and its result, as in {_EXAMPLE_RESULTS}.")
    found: dict[str, str | tuple[str, ...]] = {}
    for name, given in by_tool.items():
        in_order = given["results"] if isinstance(given, dict) and [*given] == ["results"] else None
        # An empty list gives no call a result, so it can only be a search that found nothing.
        is_sequence = isinstance(in_order, list) and in_order
        found[name] = tuple(map(_as_text, in_order or ())) if is_sequence else _as_text(given)
    return found


def _as_text(result: object) -> str:
    return storable(result if isinstance(result, str) else json_line(result))
