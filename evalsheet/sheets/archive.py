"""Looks through an .xlsx archive before openpyxl does, since a small one can unpack to anything."""

import copy
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from evalsheet import limits
from evalsheet.errors import InputError
from evalsheet.files import shown

_MOST_ELEMENTS = 3_000_000
_MOST_HELD = 100_000  # openpyxl streams rows and strings, and holds anything else whole
_MOST_PARTS = 10_000
_CHUNK = 1 << 20


class Survey:
    """Raises InputError past a limit, and notes what openpyxl's streaming reader leaves out."""

    def __init__(self, path: Path) -> None:
        self.name = shown(path)
        self.has_formulas = False
        self.merged: dict[str, list[str]] = defaultdict(list)  # ranges, by part
        self._part = ""
        self._bytes = self._elements = self._held = self._chars = 0
        with zipfile.ZipFile(path) as archive:
            parts = archive.infolist()
            if len(parts) > _MOST_PARTS:
                self.refuse(f"{_MOST_PARTS:,} parts")
            if sum(part.file_size for part in parts) > limits.SHEET_BYTES:
                self.refuse("200 MB when unpacked")
            for part in parts:
                self._read(archive, part)

    def refuse(self, limit: str) -> NoReturn:
        raise InputError(
            f"{self.name} is over the limit of {limit}. Delete the rows, columns and tabs that "
            "are not used, or save the cases as CSV."
        )

    def _read(self, archive: zipfile.ZipFile, part: zipfile.ZipInfo) -> None:
        if part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise zipfile.BadZipFile("unusual compression")
        part = copy.copy(part)
        part.file_size = 2 * limits.SHEET_BYTES  # the stated size may be false
        parser = expat.ParserCreate(namespace_separator=" ")
        parser.buffer_text = True
        parser.StartElementHandler = self._element
        parser.CharacterDataHandler = self._text
        parser.StartDoctypeDeclHandler = self._doctype
        self._part, self._held, self._chars = part.filename, 0, 0
        parsing = not part.filename.endswith(("/calcChain.xml", ".svg"))  # never loaded
        start = self._bytes
        with archive.open(part) as file:
            while chunk := file.read(_CHUNK):
                self._bytes += len(chunk)
                if self._bytes > limits.SHEET_BYTES:
                    self.refuse("200 MB when unpacked")
                if parsing:
                    try:
                        parser.Parse(chunk)
                    except expat.ExpatError:  # a picture, or a fault that openpyxl will report
                        parsing = False
                    if parsing and self._bytes - start - parser.CurrentByteIndex > 8 * _CHUNK:
                        self.refuse("8 MB in one tag")

    def _element(self, name: str, attributes: dict[str, str]) -> None:
        name = name.rpartition(" ")[2]
        self._elements += 1
        self._held = 0 if name in ("row", "si") else self._held + 1
        if name not in ("r", "t"):  # those are the pieces of one text
            self._chars = 0
        if name == "f":
            self.has_formulas = True
        elif name == "mergeCell":
            self.merged[self._part].append(attributes.get("ref", ""))
        if self._elements > _MOST_ELEMENTS:
            self.refuse("3 million XML elements")
        if self._held > _MOST_HELD:
            self.refuse(f"{_MOST_HELD:,} XML elements in one row or list")

    def _text(self, text: str) -> None:
        self._chars += len(text)
        if self._chars > limits.CELL_CHARS:
            self.refuse("a million characters in a cell")

    def _doctype(self, *_: object) -> None:
        raise zipfile.BadZipFile("it declares a document type, which no spreadsheet does")
