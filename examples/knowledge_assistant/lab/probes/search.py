"""Part 3, with the copy's real embedding model on the lab's own pages."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from assistant.contract import Chunk, Json

if TYPE_CHECKING:
    from assistant.search import Embed, Index, Rerank

PAGES = [
    Chunk("hours#1", "hours", "The library opens at nine in the morning."),
    Chunk("fines#1", "fines", "An overdue book costs 20 cents a day."),
    Chunk("old#1", "old", "An overdue book costs 5 cents a day.", superseded=True),
    Chunk("pets#1", "pets", "Dogs must stay outside the building."),
    Chunk("printer#1", "printer", "Printer fault ZX91 is a paper jam."),
    Chunk("bn#1", "bn", "শুক্রবার পাঠাগার বন্ধ থাকে।"),
]


@cache
def embedder() -> "Embed":
    from assistant.embedding import MiniLM

    return MiniLM()


def index(rerank: "Rerank | None" = None) -> "Index":
    from assistant.search import Index

    return Index(PAGES, embedder(), rerank)


def ids(found: Sequence[Chunk]) -> str:
    return " ".join(chunk.id for chunk in found)


def chunks() -> Json:
    from assistant.documents import load_chunks

    long_page = "# Rules\n\n" + "Keep quiet in the reading room. " * 100 + "Goodbye."
    Path("rules.md").write_text(long_page, encoding="utf-8")
    Path("old.md").write_text("# Old\n\nStatus: superseded\n\nTalk freely.", encoding="utf-8")
    loaded = load_chunks(Path())
    return {
        "documents": " ".join(sorted({chunk.document for chunk in loaded})),
        "unique_ids": len({chunk.id for chunk in loaded}) == len(loaded),
        "short": all(len(chunk.text) <= 1000 for chunk in loaded),
        "end_kept": any("Goodbye" in chunk.text for chunk in loaded),
        "superseded": " ".join(sorted({chunk.document for chunk in loaded if chunk.superseded})),
    }


def keywords() -> Json:
    return {
        "code": ids(index().by_keyword("zx91", 1)),
        "bengali": ids(index().by_keyword("শুক্রবার", 1)),
        "absent": ids(index().by_keyword("zeppelin", 50)),
    }


def meaning() -> Json:
    question = "Can I bring my puppy indoors?"
    return {
        "by_vector": ids(index().by_vector(question, 1)),
        "search": ids(index().search(question, 1)),
    }


def fusion() -> Json:
    from assistant.search import fuse

    a, b, c, d = (Chunk(name, name, name) for name in "abcd")
    return {"order": ids(fuse([[a, b, c], [d, c, b, a], [c]]))}


def superseded() -> Json:
    found = ids(index().search("What does an overdue book cost?", 50))
    return {"current": "fines#1" in found, "superseded": "old#1" in found}


def nothing_good() -> Json:
    return {
        "off_topic": ids(index().search("Which planet has the most moons?", 1)),
        "on_topic": ids(index().search("When does the library open?", 1)),
    }


def reranking() -> Json:
    question = "What does an overdue library book cost?"
    plain = index().search(question, 50)
    reranked = index(lambda question, found: list(reversed(found))).search(question, 1)
    return {"reordered_before_the_cut": len(plain) > 1 and reranked == plain[-1:]}
