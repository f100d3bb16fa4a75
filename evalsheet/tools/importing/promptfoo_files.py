"""Reads a promptfoo config and the data files that it names, and lists what is left behind."""

import glob
import json
import re
from pathlib import Path
from typing import Any

from evalsheet.core.files import read_text, shown
from evalsheet.core.text import parse_json, quoted
from evalsheet.errors import InputError
from evalsheet.sheet.yaml_text import parse_yaml
from evalsheet.tools.importing.convert import Loss
from evalsheet.tools.importing.promptfoo import CannotCarry

FILE = "file://"
_CODE = re.compile(r"\.(?:[cm]?[jt]s|py|rb|go|sh)(?::[\w.]+)?\Z|\A(?:package|exec|python):")
_MEDIA = re.compile(r"(?i)\.(?:pdf|png|jpe?g|gif|webp|bmp|svg|mp[34]|wav|ogg|webm|mov|xlsx?)\Z")


class Config:
    """A config's `values`, and the losses and differences that its conversion has met so far."""

    def __init__(self, path: Path) -> None:
        self.name, self.folder = shown(path), path.parent
        self.lost: list[Loss] = []
        self.notes: dict[str, list[str]] = {}  # the places of each
        self.values = self.table(data_in(path), "the top")

    def lose(self, place: str, key: str, value: object, why: object) -> Loss:
        """Lists something that does not carry over."""
        self.lost.append(loss := Loss(place, key, as_cell(value), str(why).rstrip("."), "key"))
        return loss

    def note(self, place: str, difference: str) -> None:
        """Lists something that carries over with a difference."""
        self.notes.setdefault(difference, []).append(place)

    def table(self, value: Any, place: str) -> dict[str, Any]:
        """The value as a mapping, with any `$ref` followed. Raises InputError if it is none."""
        if isinstance(value, dict) and "$ref" in value:
            value = self._referred(str(value["$ref"]), place)
        if value is not None and not isinstance(value, dict):
            raise InputError(
                f"{self.name}, {place}: {quoted(as_cell(value))} must be `key: value` lines."
            )
        return {str(key): part for key, part in (value or {}).items()}

    def paths(self, reference: str, folder: Path | None = None) -> list[Path]:
        """The data files that a path or a glob names. Raises CannotCarry for code and the like."""
        name, folder = reference.removeprefix(FILE), folder or self.folder
        if "://" in name or "{{" in name:
            raise CannotCarry("it is not a plain path; save the data in a file and name that")
        found = [name] if (folder / name).exists() else sorted(glob.glob(name, root_dir=folder))
        if any(map(_CODE.search, [name, *found])):
            raise CannotCarry("it is code, which is never run")
        if any(map(_MEDIA.search, [name, *found])):
            raise CannotCarry("it is not a text file")
        if not found:
            raise InputError(f"{self.name}: {quoted(reference)} names no file. Check the path.")
        return [folder / each for each in found]

    def loaded(self, value: Any) -> Any:
        """What is in the file that the value names, or else the value."""
        if not (isinstance(value, str) and value.startswith((FILE, "package:"))):
            return value
        path, *others = self.paths(value)
        if others:
            raise CannotCarry("it names several files")
        is_data = path.suffix in (".json", ".yaml", ".yml")
        return data_in(path) if is_data else read_text(path).strip()

    def _referred(self, reference: str, place: str) -> Any:
        file, _, pointer = reference.partition("#")
        try:
            value: Any = data_in(self.paths(file)[0]) if file else getattr(self, "values", {})
            for step in filter(None, pointer.split("/")):
                value = value[int(step) if isinstance(value, list) else step]
        except (LookupError, TypeError, ValueError, CannotCarry):
            raise InputError(
                f"{self.name}, {place}: $ref {quoted(reference)} leads nowhere. Check its spelling."
            ) from None
        return value


def data_in(path: Path) -> Any:
    """The value in a YAML, JSON or JSON Lines file. Raises InputError."""
    text = read_text(path)
    try:
        if path.suffix == ".jsonl":
            return [parse_json(line) for line in text.split("\n") if line.strip()]
        return parse_json(text) if path.suffix == ".json" else parse_yaml(text, shown(path))
    except ValueError as error:
        raise InputError(f"{shown(path)} is not JSON ({error}). Correct it.") from None


def as_cell(value: object) -> str:
    """A value as JavaScript prints it, with lists and objects as JSON."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is None or isinstance(value, bool | int | float | list | dict):
        written = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)
        return "" if value is None else written
    return str(value)


def as_list(value: Any) -> list[Any]:
    """The items of a key that takes one or several."""
    return value if isinstance(value, list) else [] if value is None else [value]
