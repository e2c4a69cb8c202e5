"""Sentence embeddings from a transformer in ONNX format."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from stream_alp.array_types import Floats
from stream_alp.errors import InvalidSettingsError, MissingExtraError
from stream_alp.features.embedding import Embedder
from stream_alp.settings import Settings
from stream_alp_connectors.embeddings.cache import CachingEmbedder
from stream_alp_connectors.embeddings.model_files import resolve_model_files

DEFAULT_MODEL = Settings().embedding_model
MAX_TOKENS = 128
# Far more than `MAX_TOKENS` tokens need. It bounds the time to tokenize a long text.
_MAX_CHARACTERS = 32 * MAX_TOKENS
_MAX_THREADS = 4

# The library reads this on import, and reports usage otherwise.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@cache
def load_onnx_embedder(model: str) -> Embedder:
    """Return a caching function from texts to unit vectors.

    `model` is a directory or a Hub name. With the suffix `#PIN`, only those weights are accepted.
    Raise `InvalidSettingsError` if the model or the `embeddings` extra is unavailable.
    """
    try:
        return CachingEmbedder(OnnxEmbedder(model))
    except ImportError:
        raise MissingExtraError("--features embeddings", "embeddings") from None


class OnnxEmbedder:
    """Embeds each text separately with the model `source`. Thread-safe.

    An 8-bit model scales its activations over the whole batch. Batching would make an embedding
    depend on the other texts, and workers would disagree.
    """

    def __init__(self, source: str) -> None:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        # For Windows builds, and for programs that imported the library before this module.
        onnxruntime.disable_telemetry_events()
        self._source = source
        model_file, tokenizer_file, _ = resolve_model_files(source)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            tokenizer = Tokenizer.from_file(tokenizer_file)
            tokenizer.padding = None
            tokenizer.truncation = Truncation(MAX_TOKENS)
            self._tokenizer = tokenizer.compile()
            self._session = onnxruntime.InferenceSession(model_file, options)
            self._input_names = [node.name for node in self._session.get_inputs()]
            self._dimension = len(self._embed_text(""))
        except Exception as error:  # ONNX Runtime's errors have no narrower base class.
            cause = str(error).partition("\n")[0]
            raise InvalidSettingsError(
                f"{model_file} is not a usable embedding model: {cause}"
            ) from None
        self._executor = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))

    @property
    def pin(self) -> str:
        """Identifies the weights that the source resolves to now."""
        return resolve_model_files(self._source).pin

    def __call__(self, texts: Sequence[str]) -> Floats:
        embeddings = list(self._executor.map(self._embed_text, texts))
        return np.array(embeddings, np.float32).reshape(len(texts), self._dimension)

    def _embed_text(self, text: str) -> Floats:
        # The tokenizer rejects lone surrogates.
        prefix = text[:_MAX_CHARACTERS].encode(errors="replace").decode()
        ids = np.array([self._tokenizer.encode(prefix).ids], np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
        outputs = self._session.run(None, {name: inputs[name] for name in self._input_names})[0]
        # Some models pool their token embeddings themselves, and return one row.
        mean: Floats = np.atleast_2d(outputs[0]).mean(axis=0, dtype=np.float32)
        return mean / max(float(np.linalg.norm(mean)), 1e-12)
