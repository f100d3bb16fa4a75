"""Part 3: MiniLM sentence embeddings on the CPU, through ONNX."""

from collections.abc import Sequence

import numpy as np
import onnxruntime  # type: ignore[import-untyped, unused-ignore]
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from tokenizers import Tokenizer

from assistant.contract import SettingsError

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


def model_file(name: str) -> str:
    cached = try_to_load_from_cache(MODEL, name)
    if isinstance(cached, str):
        return cached
    try:
        return hf_hub_download(MODEL, name)
    except OSError as error:
        raise SettingsError(f"{MODEL} (90 MB) could not be downloaded: {error}") from error


class MiniLM:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(model_file("tokenizer.json"))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # leave the other cores to a local model
        self.session = onnxruntime.InferenceSession(model_file("onnx/model.onnx"), options)

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """One unit vector a text, so that an inner product is a cosine."""
        vectors = np.stack([self._mean_token_vector(text) for text in texts])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _mean_token_vector(self, text: str) -> NDArray[np.float32]:
        text = text.encode(errors="replace").decode()  # the tokenizer refuses lone surrogates
        # One text at a time needs no padding, and on a CPU batches gain little.
        ids = np.array([self.tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        vector: NDArray[np.float32] = self.session.run(None, inputs)[0][0].mean(axis=0)
        return vector
