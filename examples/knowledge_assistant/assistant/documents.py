"""Part 3: Markdown pages, cut into chunks that an answer can cite."""

import re
import textwrap
from pathlib import Path

from assistant.contract import Chunk, SettingsError

MAX_CHUNK_CHARS = 600  # well inside the 256 tokens that MiniLM reads of English
SUPERSEDED = re.compile(r"^status:\s*superseded\b", re.IGNORECASE | re.MULTILINE)


def load_chunks(folder: Path) -> list[Chunk]:
    """One chunk a paragraph, led by the page's title. `returns.md` gives `returns#1` onwards."""
    chunks = []
    for path in sorted(folder.glob("*.md")):
        try:
            page = path.read_text(encoding="utf-8-sig").strip()
        except UnicodeDecodeError:
            raise SettingsError(f"{path.name} is not UTF-8: save it as UTF-8") from None
        title = path.stem
        if page.startswith("# "):
            title, _, page = page.removeprefix("# ").partition("\n")
        superseded = bool(SUPERSEDED.search(page))
        pieces = [
            piece
            for paragraph in re.split(r"\n\s*\n", page)
            for piece in textwrap.wrap(paragraph.strip(), MAX_CHUNK_CHARS)
        ]
        for number, piece in enumerate(pieces, start=1):
            chunks.append(
                Chunk(f"{path.stem}#{number}", path.stem, f"{title}: {piece}", superseded)
            )
    return chunks
