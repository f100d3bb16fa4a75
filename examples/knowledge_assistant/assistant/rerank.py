"""Part 3, optional: a cross-encoder, which reads the question and a chunk together."""

from collections.abc import Sequence
from importlib import import_module

from assistant.contract import Chunk, SettingsError

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"


class CrossEncoder:
    def __init__(self) -> None:
        try:
            library = import_module("sentence_transformers")
        except ImportError as error:
            raise SettingsError("reranking needs pip install -r requirements-rerank.txt") from error
        self.model = library.CrossEncoder(MODEL, device="cpu")

    def __call__(self, question: str, chunks: Sequence[Chunk]) -> list[Chunk]:
        scores = self.model.predict([(question, chunk.text) for chunk in chunks], batch_size=1)
        return [chunks[place] for place in (-scores).argsort(kind="stable")]
