"""Part 3: keyword search, vector search, and their fusion."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import bm25s  # type: ignore[import-untyped, unused-ignore]
import faiss
import numpy as np
from numpy.typing import NDArray

from assistant.contract import Chunk, SettingsError
from assistant.words import key_words

MIN_SCORE = 0.3  # a cosine; fused ranks cannot tell "best" from "good"
CANDIDATES = 20
RRF_K = 60

Embed = Callable[[Sequence[str]], NDArray[np.float32]]
Rerank = Callable[[str, Sequence[Chunk]], list[Chunk]]


def fuse(rankings: Sequence[Sequence[Chunk]]) -> list[Chunk]:
    """Reciprocal rank fusion. Ties keep the order of first appearance."""
    scores: dict[Chunk, float] = defaultdict(float)
    for ranking in rankings:
        for rank, chunk in enumerate(ranking, start=1):
            scores[chunk] += 1 / (RRF_K + rank)
    return sorted(scores, key=lambda chunk: -scores[chunk])


class Index:
    def __init__(self, chunks: Sequence[Chunk], embed: Embed, rerank: Rerank | None = None) -> None:
        self.chunks = [chunk for chunk in chunks if not chunk.superseded]
        if not self.chunks:
            raise SettingsError("there is no current document to search")
        self.embed = embed
        self.rerank = rerank
        texts = [chunk.text for chunk in self.chunks]
        self.bm25 = bm25s.BM25()
        self.bm25.index([key_words(text) for text in texts], show_progress=False)
        vectors = embed(texts)
        self.vectors = faiss.IndexFlatIP(vectors.shape[1])
        self.vectors.add(vectors)

    def by_keyword(self, question: str, k: int) -> list[Chunk]:
        words = key_words(question)
        if not words:
            return []
        scores = self.bm25.get_scores(words)
        best = np.argsort(-scores, kind="stable")[:k]
        return [self.chunks[place] for place in best if scores[place] > 0]

    def by_vector(self, question: str, k: int) -> list[Chunk]:
        return list(self._cosines(question))[:k]

    def search(self, question: str, k: int = 3) -> list[Chunk]:
        """The best chunks, or none if none is close enough to the question."""
        cosines = self._cosines(question)
        fused = fuse([list(cosines)[:CANDIDATES], self.by_keyword(question, CANDIDATES)])
        good = [chunk for chunk in fused if cosines[chunk] >= MIN_SCORE][:CANDIDATES]
        if good and self.rerank:
            good = self.rerank(question, good)
        return good[:k]

    def _cosines(self, question: str) -> dict[Chunk, float]:
        """Every chunk, nearest first: a keyword match needs its cosine too."""
        scores, places = self.vectors.search(self.embed([question]), len(self.chunks))
        return {self.chunks[p]: float(s) for p, s in zip(places[0], scores[0], strict=True)}
